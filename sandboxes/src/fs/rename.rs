//! Renaming. A directory takes everything in it along, so everything in it is judged.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{RenameFlags, renameat2};
use nix::sys::stat::fstat;
use nix::unistd::{UnlinkatFlags, unlinkat};
use toolgate_policy::Access;
use toolgate_policy::grant::beneath;
use toolgate_policy::grant::protected::GIT_CONFIG;

use super::entries::{Entry, FOUNDATION, SHELTER, ordinary};
use super::fault::{Bar, Expect, Fault};
use super::git::{self, Role};
use super::guards::Guard;
use super::judge::{Terms, Zone};
use super::sys::{self, Kind};
use super::{At, Call, PathError, Sandbox};

impl Sandbox {
    /// `renameat2`.
    pub fn rename(&self, from: At<'_>, to: At<'_>, flags: RenameFlags) -> Result<(), PathError> {
        let call = &self.0;
        call.serve(from.caller, || {
            if !(RenameFlags::RENAME_EXCHANGE | RenameFlags::RENAME_NOREPLACE).contains(flags) {
                return Err(Errno::EINVAL.into());
            }
            let _turn = call.take_turn();
            call.rename(
                &call.entry(from, Errno::EBUSY)?,
                &call.entry(to, Errno::EBUSY)?,
                flags,
            )
        })
    }
}

impl Call {
    fn rename(&self, from: &Entry, to: &Entry, mut flags: RenameFlags) -> Result<(), Fault> {
        let keeps_target = flags.contains(RenameFlags::RENAME_NOREPLACE);
        if keeps_target && from.stat().and(to.stat()).is_ok() {
            return Err(Errno::EEXIST.into());
        }
        let (source, target) = self.check_move(from, to)?;
        let is_exchange = flags.contains(RenameFlags::RENAME_EXCHANGE);
        if is_exchange && (self.check_move(to, from)?.1.vetted.is_some() || target.vetted.is_some())
        {
            return Err(Bar::Protected(GIT_CONFIG).at(&to.path, Access::Write));
        }
        if target.zone == Zone::Vacant {
            flags |= RenameFlags::RENAME_NOREPLACE;
        }
        let rename = || match target.vetted {
            Some(_) if from.path == to.path => Ok(()),
            Some(role) => {
                self.copy_vetted(&sys::pin(&from.path)?, &to.path, role)?;
                Ok(unlinkat(&from.dir, &from.name, UnlinkatFlags::NoRemoveDir)?)
            }
            None => Ok(renameat2(&from.dir, &from.name, &to.dir, &to.name, flags)?),
        };
        if is_exchange {
            self.before_making(&from.path)?;
        }
        self.creating(&to.path, rename)?;
        if is_exchange {
            self.creating(&from.path, || Ok(()))?;
        }
        if is_exchange || from.stat().is_ok() {
            self.note_changed(&from.path, source);
        } else {
            self.note_removed(&from.path, source);
        }
        self.note_changed(&to.path, target.zone);
        Ok(())
    }

    /// Judges taking what is at `from` and putting it at `to`.
    fn check_move(&self, from: &Entry, to: &Entry) -> Result<(Zone, Terms), Fault> {
        let stat = from.stat()?;
        let kind = Kind::of(&stat);
        let leaving = from.barred(Expect::Either);
        let source = self
            .disposable(&from.path, kind)
            .and_then(ordinary)
            .map_err(&leaving)?;
        self.readable(&from.path, kind).map_err(&leaving)?;
        self.check_object(source, &from.path, &stat, Access::Write)?;
        if source == Zone::Vacant {
            return Err(Errno::ENOENT.into());
        }

        let arriving = to.barred(Expect::Either);
        let target = self.admit(&to.path, kind).map_err(&arriving)?;
        if target.vetted.is_none() {
            self.keep_credentials(&to.path).map_err(&arriving)?;
        }
        if kind == Kind::Dir {
            if let Some(entry) = [from, to]
                .into_iter()
                .find(|entry| self.is_foundation(&entry.path))
            {
                return Err(FOUNDATION.at(&entry.path, Access::Write));
            }
            if fstat(&from.dir)?.st_dev != fstat(&to.dir)?.st_dev {
                return Err(Errno::EXDEV.into());
            }
            Move::new(self, &from.path, &to.path).check_contents()?;
            self.guards.forget_repositories();
        }
        Ok((source, target))
    }
}

/// One directory on its way from one real path to another.
struct Move<'a> {
    call: &'a Call,
    from: &'a Path,
    to: &'a Path,
    /// What the repositories around each end protect. Those inside the directory move with it.
    guards: [Arc<[Guard]>; 2],
    /// Whether the directory's own name, old or new, is part of a protected path.
    is_shelter: bool,
}

impl<'a> Move<'a> {
    fn new(call: &'a Call, from: &'a Path, to: &'a Path) -> Self {
        let guards = [from, to].map(|end| call.repository_guards(sys::split(end).0));
        let is_shelter = call.shelters(from) || call.shelters(to);
        Self {
            call,
            from,
            to,
            guards,
            is_shelter,
        }
    }

    fn check_contents(&self) -> Result<(), Fault> {
        let mut pending = vec![PathBuf::new()];
        while let Some(dir) = pending.pop() {
            let listing: PathBuf = self.from.components().chain(dir.components()).collect();
            for (name, kind) in sys::list(&listing, usize::MAX)? {
                let inner = dir.join(name);
                self.check_entry(&inner, kind)?;
                if kind == Kind::Dir {
                    pending.push(inner);
                }
            }
        }
        Ok(())
    }

    fn check_entry(&self, inner: &Path, kind: Kind) -> Result<(), Fault> {
        let call = self.call;
        let (old, new) = (self.from.join(inner), self.to.join(inner));
        for (path, guards) in [&old, &new].into_iter().zip(&self.guards) {
            let heed = |guards| {
                call.heed(guards, path, Access::Write)
                    .map_err(|bar| bar.at(path, Access::Write))
            };
            heed(guards).and(heed(call.linked_guards()))?;
        }
        let old_role = git::role(&old, kind, git::is_git_dir);
        let new_role = git::role(&new, kind, |dir| self.will_be_git_dir(dir));
        self.check_git_file(inner, old_role, new_role)?;

        let terms = |path, role| call.writable_by_name(path, kind, role);
        let bars = |path, role| (call.readable(path, kind).err(), terms(path, role).err());
        match (bars(&old, old_role), bars(&new, new_role)) {
            ((None, None), (_, None)) => {}
            (before, after) if before == after && self.carries(&before) => return Ok(()),
            ((Some(bar), _) | (_, Some(bar)), _) => return Err(bar.at(&old, Access::Write)),
            (_, (_, Some(bar))) => return Err(bar.at(&new, Access::Write)),
        }
        if kind == Kind::Symlink && !call.shelters(&old) {
            terms(&new, new_role)
                .and_then(|terms| call.check_kind(&new, kind, terms))
                .map_err(|bar| bar.at(&new, Access::Write))?;
        } else if kind == Kind::Symlink && self.is_shelter && call.shelters(&new) {
            return Err(SHELTER.at(&new, Access::Write));
        }
        if call.keeps_its_filter(&old, &new) {
            return Ok(());
        }
        call.keep_credentials(&old)
            .map_err(|bar| bar.at(&old, Access::Write))
    }

    /// Whether an entry takes its protection along: it has that by a name which lies wholly inside the directory.
    fn carries(&self, (read, write): &(Option<Bar>, Option<Bar>)) -> bool {
        !self.is_shelter
            && [read, write]
                .into_iter()
                .flatten()
                .all(|bar| matches!(bar, Bar::Protected(_)))
    }

    /// A whole repository may move. Otherwise git's files move only if they do nothing, and none is made by moving.
    fn check_git_file(
        &self,
        inner: &Path,
        old: Option<Role>,
        new: Option<Role>,
    ) -> Result<(), Fault> {
        let (old_path, new_path) = (self.from.join(inner), self.to.join(inner));
        let is_whole = inner.iter().any(|name| name == ".git");
        let refusal = |role: Role, path: &Path| Err(role.bar().at(path, Access::Write));
        match (old, new) {
            (None, None) => Ok(()),
            (None, Some(role)) | (_, Some(role @ Role::Lock)) => refusal(role, &new_path),
            _ if is_whole => Ok(()),
            (_, Some(Role::CommonDir)) if !git::may_have_common_dir(sys::split(&new_path).0) => {
                refusal(Role::CommonDir, &new_path)
            }
            (Some(role), _) if self.call.is_inert(&old_path, role) => Ok(()),
            (Some(role), _) => refusal(role, &old_path),
        }
    }

    fn will_be_git_dir(&self, dir: &Path) -> bool {
        match beneath(dir, self.to) {
            Some(inner) => {
                git::is_named_git_dir(dir)
                    || git::has_git_layout(&self.from.join(sys::as_path(inner)), None)
            }
            None => git::is_git_dir(dir),
        }
    }
}
