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

/// The most names that are looked at in one directory.
const MAX_NAMES: usize = 4000;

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
    top: OnceLock<Top>,
    /// The checkouts whose `.git` this call has removed, most likely on the way to removing the rest.
    pub(super) former_checkouts: Mutex<FxHashSet<PathBuf>>,
    by_directory: Mutex<FxHashMap<OsString, Arc<[Guard]>>>,
}

/// The protected names at the top of the workspace that are also reached some other way.
#[derive(Debug, Default)]
struct Top {
    symlinked: Vec<Guard>,
    hard_linked: Vec<(Identity, Guard)>,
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
        &self.top().symlinked
    }

    /// Why the file at `path` is protected, if it is a hard link to a protected one at the top of the workspace.
    pub(super) fn hard_link_guard(
        &self,
        path: &Path,
        stat: &FileStat,
        access: Access,
    ) -> Option<&'static str> {
        let (_, guard) = self
            .top()
            .hard_linked
            .iter()
            .find(|(identity, _)| *identity == sys::identity(stat))?;
        (guard.applies_to(access) && guard.path != path).then_some(guard.why)
    }

    /// Whether [`Self::hard_link_guard`] can ever find anything.
    pub(super) fn knows_hard_links(&self) -> bool {
        !self.top().hard_linked.is_empty()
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
            let more =
                git::worktree_guards(dir, &self.site.host().git_settings, &self.grant.places.home);
            if !more.is_empty() {
                guards = guards.iter().cloned().chain(more).collect();
            }
            known.insert(dir.into(), Arc::clone(&guards));
        }
        guards
    }

    fn top(&self) -> &Top {
        self.guards.top.get_or_init(|| {
            let workspace = &self.grant.places.workspace;
            let mut top = Top::default();
            for (name, kind) in sys::list(workspace, MAX_NAMES).into_iter().flatten() {
                if !name.as_encoded_bytes().starts_with(b".") || name == ".git" {
                    continue;
                }
                let path = workspace.join(name);
                self.look_at(&path, kind, &mut top);
                if kind != Kind::File && self.grant.shelters(&path) {
                    self.look_inside(&path, kind, &mut top);
                }
            }
            top
        })
    }

    /// Looks at the protected names in a directory such as `.vscode`, which may itself be a symlink.
    fn look_inside(&self, dir: &Path, kind: Kind, top: &mut Top) {
        let real = resolve(dir);
        for (name, inner) in sys::list(&real, MAX_NAMES).into_iter().flatten() {
            self.look_at(
                &dir.join(name),
                if kind == Kind::Symlink { kind } else { inner },
                top,
            );
        }
    }

    fn look_at(&self, path: &Path, kind: Kind, top: &mut Top) {
        let protection = [Access::Read, Access::Write].into_iter().find_map(|from| {
            match self.grant.path(path, from) {
                Ruling::Protected(why) => Some(Guard {
                    path: path.to_owned(),
                    from,
                    why,
                }),
                _ => None,
            }
        });
        match (protection, kind) {
            (Some(guard), Kind::Symlink) => top.symlinked.push(Guard {
                path: resolve(path),
                ..guard
            }),
            (Some(guard), Kind::File) => {
                let shared = sys::stat_in(nix::fcntl::AT_FDCWD, path)
                    .ok()
                    .filter(|stat| stat.st_nlink > 1);
                top.hard_linked
                    .extend(shared.map(|stat| (sys::identity(&stat), guard)));
            }
            _ => {}
        }
    }
}
