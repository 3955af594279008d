//! Plans a rename. A directory takes everything in it along, so everything in it is a step.

use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{RenameFlags, readlink};
use nix::sys::stat::{FileStat, fstat};
use toolgate_policy::Access;
use toolgate_policy::grant::beneath;

use super::objects::{Planner, Surroundings};
use super::repositories::Enclosing;
use crate::content::{Writing, git};
use crate::fault::{Cause, Fault};
use crate::fs::decide;
use crate::fs::facts::{ChildMove, Effect, Entry, Inode, Object, Operation, Place, Plan};
use crate::scratch::shared::Owner;
use crate::sys::{self, Kind};

const SEALED: Cause = Cause::protected(
    "its repository's hooks and settings were not vetted, so it must stay in a temporary folder",
);

impl Planner {
    pub fn rename(
        &self,
        from: Entry,
        to: Entry,
        mut flags: RenameFlags,
    ) -> Result<Plan<'static>, Fault> {
        let is_exchange = flags.contains(RenameFlags::RENAME_EXCHANGE);
        let (stat, replaced) = (from.find()?.ok_or(Errno::ENOENT)?, to.find()?);
        match replaced {
            Some(_) if flags.contains(RenameFlags::RENAME_NOREPLACE) => {
                return Err(Errno::EEXIST.into());
            }
            None if is_exchange => return Err(Errno::ENOENT.into()),
            _ => {}
        }
        let kind = Kind::of(&stat);
        let source = self.target(from.path.as_path().into(), kind, Some(&stat))?;
        let target = self.target(to.path.as_path().into(), kind, replaced.as_ref())?;
        if is_exchange && (source.is_own_shared_memory || target.is_own_shared_memory) {
            return Err(Errno::EINVAL.into());
        }
        // A temporary repository's hook is stored commented out, and reads as written only at its
        // own path. `EXDEV` makes `mv` copy what it reads instead.
        let is_sealed = source.vetting.is_some()
            && source.place.is_own_temporary()
            && git::sealed::shown_as(&from.path).is_some();
        if is_sealed && kind == Kind::File && target.vetting.is_none() {
            return Err(Errno::EXDEV.into());
        }
        let mut plan = Plan::new(&to.path, Operation::StoreOnly);
        // A rename onto a vetted file becomes a store of the vetted bytes, and a removal of the
        // source.
        if target.vetting.is_some() && kind == Kind::File && !is_exchange {
            plan.add(source.clone(), Effect::Read);
            if from.path != to.path {
                plan.add(source, Effect::Remove);
                let written = sys::read(&from.path)?.unwrap_or_default();
                self.add_store(&mut plan, target, &written, sys::mode_of(&stat))?;
                plan.operation = Operation::Remove(from, kind);
            }
            return Ok(plan);
        }
        // Another program could create this entry of `/tmp` after the check, and its file must not be replaced.
        if target.place == Place::Shared(Owner::Nobody) {
            flags |= RenameFlags::RENAME_NOREPLACE;
        }
        let crosses_mounts = fstat(&from.dir)?.st_dev != fstat(&to.dir)?.st_dev;
        self.add_move(&mut plan, (source, &stat), target, crosses_mounts)?;
        if let Some(other) = replaced.filter(|_| is_exchange) {
            let source = self.target(to.path.as_path().into(), Kind::of(&other), Some(&other))?;
            let target = self.target(from.path.as_path().into(), Kind::of(&other), Some(&stat))?;
            self.add_move(&mut plan, (source, &other), target, crosses_mounts)?;
        }
        plan.operation = Operation::Rename(from, to, flags);
        Ok(plan)
    }

    fn add_move(
        &self,
        plan: &mut Plan<'_>,
        (source, stat): (Object, &FileStat),
        target: Object,
        crosses_mounts: bool,
    ) -> Result<(), Fault> {
        let (from, to, kind) = (source.path.clone(), target.path.clone(), source.kind);
        let dir_leads_to_protected = source.leads_to_protected || target.leads_to_protected;
        let may_move = [&source, &target]
            .iter()
            .all(|end| decide::write(&self.grant, end).is_ok());
        plan.add(source.clone(), Effect::MoveAway);
        plan.add(source, Effect::Read);
        self.add_creation(plan, target, Effect::Create)?;
        match kind {
            _ if !may_move => Ok(()),
            _ if crosses_mounts => Err(Errno::EXDEV.into()),
            Kind::Dir => self.add_contents(plan, &from, &to, dir_leads_to_protected),
            Kind::Symlink => self.add_symlink(plan, &to, Path::new(&readlink(&from)?), None),
            _ if stat.st_nlink > 1 && self.crosses_state(&from, &to) => Err(Errno::EXDEV.into()),
            _ => {
                self.hard_links.note_moved(stat, &to);
                Ok(())
            }
        }
    }

    /// Whether just one of two paths is a program's state. No file may have a name on each side, or a
    /// command could change what a later run trusts. `EXDEV` tells the program to copy it instead.
    pub(super) fn crosses_state(&self, from: &Path, to: &Path) -> bool {
        self.grant.is_lasting_state(from) != self.grant.is_lasting_state(to)
    }

    /// Adds a step for everything under the directory `from`, which is moving to `to`.
    fn add_contents(
        &self,
        plan: &mut Plan<'_>,
        from: &Path,
        to: &Path,
        dir_leads_to_protected: bool,
    ) -> Result<(), Fault> {
        let will_be_git_dir = |dir: &Path| match beneath(dir, to) {
            Some(inner) => {
                git::is_named_git_dir(dir)
                    || git::has_git_layout(&sys::join(from, sys::as_path(inner)))
            }
            None => git::is_git_dir(dir),
        };
        // The repositories that enclose each end keep their protections. Those inside the directory
        // move with it.
        let (enclosing_from, enclosing_to) = (
            self.enclosing_dir(sys::split(from).0)?,
            self.enclosing_dir(sys::split(to).0)?,
        );
        let before = Surroundings {
            enclosing: Some(&enclosing_from),
            ..Surroundings::CURRENT
        };
        let mut enclosing_to = Enclosing::clone(&enclosing_to);
        let user = &self.session.host()?.git_settings;
        // In a new git directory, the user's relative `core.hooksPath` starts to count.
        let activated = |old: &Path, new: &Path| match will_be_git_dir(new) && !git::is_git_dir(old)
        {
            true => user.protections(Some(new)),
            false => Ok(Vec::new()),
        };
        enclosing_to.protections.extend(activated(from, to)?);

        for (inner, kind) in sys::tree(from)? {
            let (old_path, new_path) = (from.join(&inner), to.join(&inner));
            match kind {
                Kind::Dir if git::is_named_git_dir(&new_path) => enclosing_to
                    .protections
                    .extend(activated(&old_path, &new_path)?),
                Kind::File if let Ok(stat) = sys::stat(&old_path) => {
                    if stat.st_nlink > 1 && self.crosses_state(&old_path, &new_path) {
                        return Err(Errno::EXDEV.into());
                    }
                    self.hard_links.note_moved(&stat, &new_path)
                }
                _ => {}
            }
            let after = Surroundings {
                enclosing: Some(&enclosing_to),
                is_git_dir: &will_be_git_dir,
            };
            let mut old = self.object_in(before, old_path.as_path().into(), kind, Access::Write)?;
            let mut new = self.object_in(after, new_path.as_path().into(), kind, Access::Write)?;
            self.add_content(before, &mut old, kind)?;
            // Only that something is there matters for an object that is carried.
            old.inode = Some(Inode {
                kind,
                is_empty: false,
                is_public: true,
                protected_link: None,
            });
            new.inode = sys::stat(&new_path).ok().and(old.inode.clone());

            // A temporary repository's unvetted hook or setting stays where it is. Elsewhere it
            // would be inert, and under another of git's names it would take effect unvetted.
            let is_sealed =
                || old.place.is_own_temporary() && git::sealed::shown_as(&old_path).is_some();
            if old.vetting.is_some() && old.vetting != new.vetting && is_sealed() {
                plan.add(old.clone(), Effect::Forbidden(SEALED));
            }
            let is_in_whole_repository = inner.iter().any(|name| name == ".git");
            let is_portable = new.is_written(Writing::Portable);
            if is_portable && old.vetting.is_none() {
                self.add_vetting_unchanged(plan, after, &old_path, new.clone())?;
            }
            // `commondir` always says `../..`, which must still be a git directory that is vetted.
            let loses_common_dir =
                inner.ends_with("commondir") && !git::may_have_common_dir(sys::split(&new_path).0);
            old.is_inert &= !loses_common_dir;
            let formats = [self.shown_as(&old)?, self.shown_as(&new)?];
            let keeps_filter = old.has_credentials
                && formats.iter().all(Option::is_some)
                && (!inner.ends_with("config") || git::is_named_git_dir(sys::split(&new_path).0))
                && crate::content::for_reading(&new_path).is_some();
            let moved = ChildMove {
                to: new,
                is_in_whole_repository,
                dir_leads_to_protected,
                keeps_filter,
            };
            plan.add(old, Effect::MoveWithParent(Box::new(moved)));
            if kind == Kind::Symlink {
                self.add_symlink(
                    plan,
                    &new_path,
                    Path::new(&readlink(&old_path)?),
                    Some((to, from)),
                )?;
            }
        }
        Ok(())
    }
}
