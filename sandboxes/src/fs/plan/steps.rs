//! The steps that several kinds of request share: changing an inode in place, creating a name, and
//! storing a vetted file.

use std::path::Path;

use nix::sys::stat::{FileStat, Mode};
use toolgate_policy::Access;
use toolgate_policy::grant::protected::GIT_HOOKS;
use toolgate_policy::grant::within;

use super::objects::{Planner, Surroundings};
use super::symlinks::IN_GIT_DIR;
use crate::content::{Context, git};
use crate::fault::{Cause, Fault};
use crate::fs::decide;
use crate::fs::facts::{Effect, Object, Plan, Vetted};
use crate::scratch::shared::entry_of;
use crate::sys::{self, Kind};

const SHARED_REPOSITORY: Cause = Cause::never("it would make a shared directory a git repository");

impl Planner {
    /// Adds a change to the inode itself, which every hard link to it would see. If the call may
    /// not write all of those links, the file is first replaced by a private copy.
    pub(super) fn add_in_place(
        &self,
        plan: &mut Plan<'_>,
        object: Object,
        stat: &FileStat,
        effect: Effect,
    ) -> Result<(), Fault> {
        let is_shared = Kind::of(stat) == Kind::File
            && stat.st_nlink > 1
            && decide::write(&self.grant, &object).is_ok();
        plan.add(object.clone(), effect.clone());
        if !is_shared {
            return Ok(());
        }
        match self.other_names(&object.path, stat)? {
            Some(others) => others
                .into_iter()
                .for_each(|other| plan.add(other, effect.clone())),
            None => {
                plan.unshares = true;
                plan.add(object, Effect::Remove);
            }
        }
        Ok(())
    }

    /// The other names of the file at `path`, if they can all be found and the call may write them all.
    pub fn other_names(&self, path: &Path, stat: &FileStat) -> Result<Option<Vec<Object>>, Fault> {
        let scratch = self.session.scratch.roots().into_iter().flatten();
        let mut roots = scratch
            .chain([self.grant.places.workspace.as_path()])
            .chain(entry_of(path));
        let root = roots
            .find(|root| within(path, root))
            .unwrap_or(sys::split(path).0);
        let Some(names) = self.hard_links.names(stat, root) else {
            return Ok(None);
        };
        let others = names.iter().filter(|name| *name != path);
        let others = others.map(|name| self.target(name.as_path().into(), Kind::File, Some(stat)));
        let others = others.collect::<Result<Vec<_>, _>>()?;
        let is_free = |other: &Object| {
            !other.has_credentials
                && decide::direct_access(&self.grant, other, Access::Write).is_ok()
        };
        Ok(others.iter().all(is_free).then_some(others))
    }

    /// Adds storing what a command has `written` for a vetted object.
    pub(super) fn add_store(
        &self,
        plan: &mut Plan<'_>,
        object: Object,
        written: &[u8],
        mode: Mode,
    ) -> Result<(), Fault> {
        let mut old = sys::read(&object.path)?.unwrap_or_default();
        if let Some(removed) = self
            .removed
            .lock()
            .get(&object.path)
            .filter(|_| old.is_empty())
        {
            old.clone_from(removed);
        }
        let mode = object
            .counterpart
            .as_deref()
            .map(sys::stat)
            .transpose()?
            .map_or(mode, |stat| sys::mode_of(&stat));
        let verdict = self.vet(Surroundings::CURRENT, &object, &old, written)?;
        let path = object.path.clone();
        let verdict = verdict.map(|bytes| plan.vetted.push(Vetted { path, bytes, mode }));
        self.add_creation(plan, object, Effect::Store(verdict))
    }

    /// Adds vetting the existing file at `from`, which is about to become the vetted `object`
    /// because its directory moves or turns into a git directory.
    pub(super) fn add_vetting_unchanged(
        &self,
        plan: &mut Plan<'_>,
        surroundings: Surroundings<'_>,
        from: &Path,
        object: Object,
    ) -> Result<(), Fault> {
        let refusal = object
            .vetting
            .map_or(decide::OUTSIDE, |vetting| vetting.cause());
        // The format must accept the bytes unaltered. If they were rewritten here, an undo would
        // restore the unvetted ones.
        let verdict = match object.kind == Kind::File && self.is_shown_whole(from, Kind::File)? {
            true => {
                let stored = sys::read(from)?.unwrap_or_default();
                let vetted = self.vet(surroundings, &object, b"", &stored)?;
                vetted.and_then(|bytes| (bytes == stored).then_some(bytes).ok_or(refusal))
            }
            false => Err(refusal),
        };
        let (path, stat) = (from.to_owned(), sys::stat(from)?);
        let verdict = verdict.map(|bytes| {
            plan.vetted.push(Vetted {
                path,
                bytes,
                mode: sys::mode_of(&stat),
            })
        });
        let inode = Some(self.inode(&object, &stat)?);
        plan.add(
            Object {
                path: from.to_owned(),
                inode,
                ..object
            },
            Effect::Store(verdict),
        );
        Ok(())
    }

    /// Adds the creation of `object`. If that turns a directory into a repository, git would start
    /// to act on the files that are there already, so they are vetted too.
    pub(super) fn add_creation(
        &self,
        plan: &mut Plan<'_>,
        object: Object,
        effect: Effect,
    ) -> Result<(), Fault> {
        let path = object.path.clone();
        let dir = sys::split(&path).0;
        let is_new = object.inode.is_none() && decide::write(&self.grant, &object).is_ok();
        let forbid =
            |plan: &mut Plan<'_>, cause| plan.add(object.clone(), Effect::Forbidden(cause));
        plan.add(object.clone(), effect);
        if !is_new || !git::makes_repository(&path) && object.vetting.is_none() {
            return Ok(());
        }
        if entry_of(&path) == Some(&path) {
            forbid(plan, SHARED_REPOSITORY);
        } else if git::makes_repository(&path) && self.would_activate(&[], dir) {
            // With a relative `core.hooksPath` of the user's, hooks could have been laid out beforehand.
            forbid(plan, Cause::protected(GIT_HOOKS));
        } else if git::completes_git_dir(&path) {
            let is_git_dir = |candidate: &Path| candidate == dir;
            let surroundings = Surroundings {
                is_git_dir: &is_git_dir,
                ..Surroundings::CURRENT
            };
            for (inner, kind) in sys::tree(dir)? {
                let inner = dir.join(inner);
                let object =
                    self.object_in(surroundings, inner.as_path().into(), kind, Access::Write)?;
                if kind == Kind::Symlink {
                    plan.add(object, Effect::Forbidden(IN_GIT_DIR));
                } else if object.vetting.is_some() && !inner.ends_with(".git") {
                    self.add_vetting_unchanged(plan, surroundings, &inner, object)?;
                }
            }
        }
        Ok(())
    }
}
