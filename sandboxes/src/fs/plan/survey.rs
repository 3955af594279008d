//! Searches the workspace for what makes other paths protected: a symlink with a protected name,
//! and a nested repository whose hooks or configuration lie outside it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use parking_lot::Mutex;
use toolgate_policy::grant::protected::{ENV_FILE, env_stem, may_start_with};
use toolgate_policy::grant::{Case, Ruling, beneath, resolve, within};
use toolgate_policy::{Access, Grant};

use crate::content::git;
use crate::fault::{Fault, looked};
use crate::fs::facts::Alias;
use crate::fs::session::Shared;
use crate::protection::{Extent, Protection, follow, is_in_package};
use crate::secrets::env_file;
use crate::sys::{self, Identity, Kind};

/// A long call searches again after this time, to see what the host has done meanwhile...
const FRESH_FOR: Duration = Duration::from_secs(1);
/// ...or after this many times as long as the search took.
const FRESH_FOR_SEARCHES: u32 = 200;

const LINK: &str = "it is a link to a protected path";

/// What one search found.
#[derive(Debug, Default)]
pub struct Survey {
    /// Each real path that a protected name leads to, with that name.
    links: Vec<(PathBuf, Alias)>,
    pub protections: Vec<Protection>,
    /// The files that cannot be read as they are, and have other names too.
    pub protected_inodes: Vec<(Identity, Protection)>,
    pub env_files: Vec<PathBuf>,
    /// The directories that their owner cannot search. No command can do that to one that hides a protection.
    unsearchable: Vec<PathBuf>,
    /// The `.git` of each nested repository.
    repositories: Vec<PathBuf>,
}

impl Survey {
    /// The protected names that lead to `path`.
    pub fn aliases<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = Alias> + 'a {
        self.links.iter().filter_map(|(target, alias)| {
            Some(Alias {
                path: sys::join(&alias.path, sys::as_path(beneath(path, target)?)),
                ..*alias
            })
        })
    }

    /// The real paths that protected names lead to.
    pub fn link_targets(&self) -> impl Iterator<Item = &Path> {
        self.links.iter().map(|(target, _)| target.as_path())
    }

    /// The directory above `path` that could not be searched.
    pub fn unsearchable_above(&self, path: &Path) -> Option<PathBuf> {
        let mut unsearchable = self.unsearchable.iter();
        unsearchable
            .find(|dir| within(path, dir) && path != *dir)
            .cloned()
    }

    /// Whether something protected is reached through `path`.
    pub fn leads_through(&self, path: &Path) -> bool {
        self.links.iter().any(|(target, _)| within(target, path))
            || self
                .protections
                .iter()
                .any(|protection| protection.is_beyond(path))
    }
}

/// One call's latest survey for one kind of access.
#[derive(Debug, Default)]
pub struct SurveyCache(Mutex<Option<(Arc<Survey>, Instant)>>);

impl SurveyCache {
    /// The survey, and whether it is a new one.
    ///
    /// For reading, only the top of the workspace is searched, and the dot-directories there that
    /// hold secrets: a call that only reads must cost no more in a large workspace than in a small one.
    /// The few reads that a deeper link could bear on ask for the survey for writing.
    pub fn get(
        &self,
        session: &Shared,
        grant: &Grant,
        access: Access,
    ) -> Result<(Arc<Survey>, bool), Fault> {
        let (mut latest, began) = (self.0.lock(), Instant::now());
        let survey = match latest.take() {
            Some((survey, until)) if began < until => {
                return Ok((Arc::clone(&latest.insert((survey, until)).0), false));
            }
            earlier => match (Search::run(session, grant, access), earlier) {
                // What a test has made unreadable since holds nothing that was not seen before.
                (Err(Fault::Unreadable(_)), Some((earlier, _))) => earlier,
                (survey, _) => Arc::new(survey?),
            },
        };
        let until = Instant::now() + FRESH_FOR.max(began.elapsed() * FRESH_FOR_SEARCHES);
        *latest = Some((Arc::clone(&survey), until));
        Ok((survey, true))
    }

    pub fn is_made(&self) -> bool {
        self.0.lock().is_some()
    }

    /// Has the next use search again. The survey is kept, in case that fails.
    pub fn expire(&self) {
        self.expire_if(|_| true);
    }

    /// Expires it if a change to `path` may have opened a locked directory, or moved a repository.
    pub fn note_changed(&self, path: &Path, moves_dir: bool) {
        self.expire_if(|survey| {
            survey.unsearchable.iter().any(|dir| dir == path)
                || (moves_dir && survey.repositories.iter().any(|git| sys::pin(git).is_err()))
        });
    }

    fn expire_if(&self, is_stale: impl Fn(&Survey) -> bool) {
        if let Some((survey, until)) = &mut *self.0.lock()
            && is_stale(survey)
        {
            *until = Instant::now();
        }
    }
}

struct Search<'a> {
    session: &'a Shared,
    grant: &'a Grant,
    access: Access,
    found: Survey,
    /// The directories still to be listed, each with the name that it was reached by if that is not its own.
    pending: Vec<(PathBuf, Option<PathBuf>)>,
}

impl<'a> Search<'a> {
    fn run(session: &'a Shared, grant: &'a Grant, access: Access) -> Result<Survey, Fault> {
        let mut search = Self {
            session,
            grant,
            access,
            found: Survey::default(),
            pending: vec![(grant.places.workspace.clone(), None)],
        };
        search.follow_policy()?;
        // The saved listings only make the search faster, so it goes on without them.
        if access == Access::Write {
            let _ = session.listings.load();
        }
        let mut visited = 0;
        while let Some((dir, name)) = search.pending.pop() {
            match search.visit(&dir, name.as_deref()) {
                // Test suites leave such directories behind, and work elsewhere must go on.
                Err(Fault::Unreadable(unsearchable))
                    if access == Access::Write
                        && name.is_none()
                        && within(&dir, &unsearchable)
                        && !within(&grant.places.workspace, &unsearchable) =>
                {
                    search.found.unsearchable.push(unsearchable)
                }
                visited => visited?,
            }
            visited += 1;
        }
        if access == Access::Write {
            let _ = session.listings.save(visited);
        }
        Ok(search.found)
    }

    /// Follows the paths that `deny` rules name, and toolgate's own, as they lead now.
    fn follow_policy(&mut self) -> Result<(), Fault> {
        let (denials, writes) = (&self.grant.denials, self.access == Access::Write);
        let denied = denials
            .read
            .iter()
            .chain(denials.write.iter().filter(|_| writes));
        let roots = denied
            .flat_map(|denial| &denial.patterns)
            .flat_map(|pattern| pattern.roots());
        let own = [&denials.own.frozen, &denials.own.secret, &denials.own.logs];
        let own = own.into_iter().flatten().filter(|_| writes);
        for path in roots
            .chain(own)
            .filter(|path| sys::without_symlinks(path).is_none())
        {
            self.follow(path, path, true)?;
        }
        Ok(())
    }

    fn visit(&mut self, dir: &Path, reached_as: Option<&Path>) -> Result<(), Fault> {
        let names = match self.session.listings.of(dir) {
            // No program can use what lies this deep, and what was found cannot be moved here.
            Err(Errno::ENAMETOOLONG) => return Ok(()),
            names => looked(dir, names)?.unwrap_or_default(),
        };
        let is_top = dir == self.grant.places.workspace;
        let is_deep = self.access == Access::Write && reached_as.is_none();
        for (name, kind) in names.iter() {
            let bytes = name.as_encoded_bytes();
            if name == ".git" {
                if is_deep && !is_top {
                    self.look_into_repository(dir)?;
                }
                continue;
            }
            let may_matter = may_start_with(bytes) || env_stem(bytes).is_some();
            if is_in_package(bytes) || (is_top && !is_deep && !may_matter) {
                continue;
            }
            let path = dir.join(name);
            let alias = reached_as.map(|above| above.join(name));
            if kind == Kind::Dir && is_deep {
                self.pending.push((path, None));
                continue;
            }
            let name = alias.as_ref().unwrap_or(&path);
            let protection = self.protection(name, kind);
            let is_relevant =
                || protection.is_some() || self.grant.leads_to_protected(name, Case::Exact);
            let is_plain = || self.is_plain_env_file(&path, name);
            match kind {
                Kind::Dir
                    if is_relevant() && (self.access == Access::Write || protection.is_none()) =>
                {
                    self.pending.push((path, alias))
                }
                Kind::Symlink if is_relevant() && !is_plain() => self.follow(&path, name, false)?,
                Kind::File
                    if let Some(protection) = protection
                        && protection.extent == Extent::Tree(Access::Read) =>
                {
                    let is_env_file = protection.why == ENV_FILE;
                    let stat = looked(&path, sys::stat_in(AT_FDCWD, &path))?
                        .filter(|stat| stat.st_nlink > 1 && !(is_env_file && is_plain()));
                    self.found
                        .protected_inodes
                        .extend(stat.map(|stat| (sys::identity(&stat), protection)));
                    self.found.env_files.extend(is_env_file.then_some(path));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether `name`, by which `path` was reached, protects nothing: it is only a plain `build.env`.
    fn is_plain_env_file(&self, path: &Path, name: &Path) -> bool {
        let rule = |access| self.grant.rule(name, false, access, Case::Exact);
        let is_plain = |content: Vec<u8>| env_file::is_plain(sys::bytes(name), &content);
        // A command's link must not tell it anything of a file that it may not read.
        let is_plain_at = |real: &Path| {
            matches!(
                self.grant.rule(real, false, Access::Read, Case::Exact),
                Ruling::Granted | Ruling::Protected(ENV_FILE)
            ) && sys::read(real).is_ok_and(|content| content.is_none_or(is_plain))
        };
        env_stem(sys::bytes(name)).is_some()
            && rule(Access::Read) == Ruling::Protected(ENV_FILE)
            && matches!(
                rule(Access::Write),
                Ruling::Protected(ENV_FILE) | Ruling::Unmentioned
            )
            && is_plain_at(&resolve(path))
    }

    fn protection(&self, path: &Path, kind: Kind) -> Option<Protection> {
        let from = |access| match self
            .grant
            .rule(path, kind == Kind::Dir, access, Case::Exact)
        {
            Ruling::Protected(why) => Some(Protection {
                path: path.to_owned(),
                extent: Extent::Tree(access),
                why,
            }),
            _ => None,
        };
        from(Access::Read).or_else(|| from(self.access))
    }

    /// Notes that `name` stands for whatever `link` leads to.
    fn follow(&mut self, link: &Path, name: &Path, applies_deny_rules: bool) -> Result<(), Fault> {
        let (target, kept) = follow(link, LINK)?;
        self.found.protections.extend(kept);
        let is_known = self
            .found
            .links
            .iter()
            .any(|(known, alias)| *known == target && within(name, &alias.path));
        if !is_known && target != name && !within(&self.grant.places.workspace, &target) {
            let path = name.to_owned();
            self.found.links.push((
                target.clone(),
                Alias {
                    path,
                    applies_deny_rules,
                },
            ));
            // What lies outside the workspace is neither listed by a supervisor nor written by a command.
            if !applies_deny_rules && within(&target, &self.grant.places.workspace) {
                self.pending.push((target, Some(name.to_owned())));
            }
        }
        Ok(())
    }

    /// Finds what the repository at `top` protects outside itself. Inside, a path finds it by looking upward.
    fn look_into_repository(&mut self, top: &Path) -> Result<(), Fault> {
        let (host, workspace) = (self.session.host()?, &self.grant.places.workspace);
        let git_dirs = git::git_dirs(top)?;
        self.found.repositories.push(top.join(".git"));
        // git works in the directory that `core.worktree` names, whether or not that has a `.git`.
        for other in git::named_worktrees(&git_dirs)?
            .iter()
            .filter(|other| *other != top)
        {
            let mut there = host.git_settings.in_repository(&git_dirs, other)?;
            there.retain(|protection| !git_dirs.iter().any(|dir| within(&protection.path, dir)));
            self.found.protections.extend(there);
        }
        let mut outside = host.git_settings.in_repository(&git_dirs, top)?;
        outside.retain(|protection| {
            !within(&protection.path, top)
                && !git_dirs.iter().any(|dir| within(&protection.path, dir))
                && !host.protections.contains(protection)
        });
        if !outside.is_empty() {
            let shared = host.git_settings.in_repository(&host.git_dirs, workspace)?;
            outside.retain(|protection| !shared.contains(protection));
        }
        // Anywhere else, its relative paths would lead elsewhere.
        let stays = outside.first().map(|protection| Protection {
            path: top.join(".git"),
            extent: Extent::Name,
            why: protection.why,
        });
        self.found
            .protections
            .extend(outside.into_iter().chain(stays));
        Ok(())
    }
}
