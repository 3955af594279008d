//! Protected paths that no name gives away: what `.env` links to, or where `core.hooksPath` points.
//!
//! They are found when a call first needs them, by looking only at the top of the workspace and
//! at the directories above a path that is being written.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use nix::sys::stat::FileStat;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use toolgate_policy::Access;
use toolgate_policy::grant::{Ruling, resolve, within};

use super::sys::{self, Identity, Kind};
use super::{Call, git};

/// The most directories whose repositories are remembered.
const MAX_DIRECTORIES: usize = 50_000;

/// One protected path. It covers what is in it.
#[derive(Clone, Debug)]
pub(super) struct Guard {
    pub(super) path: PathBuf,
    /// The least that is refused.
    pub(super) from: Access,
    pub(super) why: &'static str,
}

impl Guard {
    pub(super) fn covers(&self, path: &Path, access: Access) -> bool {
        self.applies_to(access) && within(path, &self.path)
    }

    fn applies_to(&self, access: Access) -> bool {
        self.from == Access::Read || access == Access::Write
    }
}

/// What one call has found so far.
#[derive(Debug, Default)]
pub(super) struct Guards {
    /// The protected names at the top of the workspace that are also reached some other way.
    symlinked: OnceLock<Vec<Guard>>,
    hard_linked: OnceLock<Vec<(Identity, Guard)>>,
    /// The checkouts whose `.git` this call has removed, most likely on the way to removing the rest.
    pub(super) former_checkouts: Mutex<FxHashSet<PathBuf>>,
    by_directory: Mutex<FxHashMap<OsString, Arc<[Guard]>>>,
}

impl Guards {
    /// For when a repository has been moved or made.
    pub(super) fn forget_repositories(&self) {
        self.by_directory.lock().clear();
    }
}

impl Call {
    /// The targets of protected symlinks at the top of the workspace.
    pub(super) fn linked_guards(&self) -> &[Guard] {
        self.guards.symlinked.get_or_init(|| {
            let links = self.protected_at_top(Kind::Symlink).into_iter();
            links
                .map(|link| Guard {
                    path: resolve(&link.path),
                    ..link
                })
                .collect()
        })
    }

    /// Why the file at `path` is protected, if it is a hard link to a protected one at the top of the workspace.
    pub(super) fn hard_link_guard(
        &self,
        path: &Path,
        stat: &FileStat,
        access: Access,
    ) -> Option<&'static str> {
        let (_, guard) = self
            .hard_linked()
            .iter()
            .find(|(identity, _)| *identity == sys::identity(stat))?;
        (guard.applies_to(access) && guard.path != path).then_some(guard.why)
    }

    /// What the repositories that hold `dir` run or include.
    pub(super) fn repository_guards(&self, dir: &Path) -> Arc<[Guard]> {
        let mut known = self.guards.by_directory.lock();
        if known.len() > MAX_DIRECTORIES {
            known.clear();
        }
        let mut unknown = Vec::new();
        let nearest = dir.ancestors().find_map(|dir| {
            let found = known.get(dir.as_os_str()).cloned();
            unknown.extend(found.is_none().then_some(dir));
            found
        });
        let mut guards = nearest.unwrap_or_default();
        for dir in unknown.into_iter().rev() {
            let more = git::worktree_guards(
                dir,
                &self.session.host().git_settings,
                &self.grant.places.home,
            );
            if !more.is_empty() {
                guards = guards.iter().cloned().chain(more).collect();
            }
            known.insert(dir.into(), Arc::clone(&guards));
        }
        guards
    }

    fn hard_linked(&self) -> &[(Identity, Guard)] {
        self.guards.hard_linked.get_or_init(|| {
            let shared = |guard: Guard| {
                let stat = sys::stat_in(nix::fcntl::AT_FDCWD, &guard.path).ok()?;
                (stat.st_nlink > 1).then(|| (sys::identity(&stat), guard))
            };
            let files = self.protected_at_top(Kind::File).into_iter();
            files.filter_map(shared).collect()
        })
    }

    /// The protected names of one kind at the top of the workspace, and in its directories such as `.vscode`.
    fn protected_at_top(&self, wanted: Kind) -> Vec<Guard> {
        let (workspace, listings) = (&self.grant.places.workspace, self.session.listings());
        let mut paths = Vec::new();
        for (name, kind) in listings.of(workspace).iter() {
            let is_dotfile = name.as_encoded_bytes().starts_with(b".") && name != ".git";
            if !is_dotfile || (*kind == Kind::File && wanted != Kind::File) {
                continue;
            }
            let path = workspace.join(name);
            if *kind != Kind::File && self.grant.shelters(&path) {
                // Whatever is in a directory that is a symlink has another name, as if it were one too.
                let is_link = *kind == Kind::Symlink;
                let names = listings.of(&if is_link {
                    resolve(&path)
                } else {
                    path.clone()
                });
                let is_wanted = |inner| wanted == if is_link { Kind::Symlink } else { inner };
                let inside = names.iter().filter(|(_, inner)| is_wanted(*inner));
                paths.extend(inside.map(|(name, _)| path.join(name)));
            }
            paths.extend((*kind == wanted).then_some(path));
        }
        paths
            .iter()
            .filter_map(|path| self.protection(path))
            .collect()
    }

    fn protection(&self, path: &Path) -> Option<Guard> {
        [Access::Read, Access::Write].into_iter().find_map(|from| {
            match self.grant.path(path, from) {
                Ruling::Protected(why) => Some(Guard {
                    path: path.to_owned(),
                    from,
                    why,
                }),
                _ => None,
            }
        })
    }
}
