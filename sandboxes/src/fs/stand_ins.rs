//! Copies that are read in place of files: stand-ins for env files above all.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{FileStat, fstat};
use toolgate_policy::Access;
use toolgate_policy::grant::protected::{ENV_FILE, is_env_name};

use super::caller::Caller;
use super::drafts::{StandIn, open_copy};
use super::facts::{Object, Opened};
use super::reader::Reader;
use crate::fault::{Cause, Fault};
use crate::secrets::env_file;
use crate::sys::{self, Kind};

/// How many of the latest copies are known by their inodes.
const REMEMBERED_COPIES: usize = 256;

impl Reader {
    /// What is read in place of the env file that `file` holds.
    pub(super) fn stand_in(
        &self,
        object: &Object,
        file: OwnedFd,
        caller: Option<&dyn Caller>,
    ) -> Result<OwnedFd, Fault> {
        let (path, stat, planner) = (object.path.as_path(), fstat(&file)?, &self.0.planner);
        let refusal = || Fault::from(Cause::protected(ENV_FILE).at(path, Access::Read));
        if Kind::of(&stat) != Kind::File {
            return Err(refusal());
        }
        // The file is read once, so that the bytes that are found to hide nothing are the bytes that
        // a command gets.
        let real = sys::read_pinned(&file)?;
        let shown = if planner
            .hides_nothing(object, &stat, &real)
            .ok_or_else(refusal)?
        {
            real
        } else if let Some(git) = caller.filter(|caller| caller.is_git()) {
            self.pass_over_env_file(path, git)?;
            // git runs toolgate's filter on this, which replaces it with what the index has. A git that
            // only reads may not have been told of a link's target.
            match is_env_name(sys::split(path).1) {
                true => env_file::stand_in(&real),
                false => self.stand_in_for(path, &real).text,
            }
        } else {
            self.recorder().stand_in(path);
            let StandIn { text, committed } = self.stand_in_for(path, &real);
            if let Some(why) = env_file::unreadable(&real).filter(|_| committed.is_none()) {
                let cause = Cause::Protected(format!("{why}, so its stand-in is blank").into());
                self.recorder().refused(cause.at(path, Access::Read).into());
            }
            text
        };
        self.copy_of(path, &shown, &stat)
    }

    fn stand_in_for(&self, path: &Path, real: &[u8]) -> StandIn {
        let history = &self.0.planner.session.history;
        let committed = history.committed(self.options(), self.grant(), path);
        StandIn {
            committed: committed.as_ref().map(Vec::len),
            text: committed.map_or_else(
                || env_file::stand_in(real),
                |it| env_file::tracked(real, &it),
            ),
        }
    }

    /// What a command would read now of the user's env file at a real path, if one is there.
    pub(super) fn current_stand_in(&self, path: &Path) -> Option<StandIn> {
        Some(self.stand_in_for(path, &self.0.planner.hidden_env_file(path).ok()??))
    }

    /// A file that reads as `content`, and has the mode of the one with this status.
    pub(super) fn copy_of(
        &self,
        path: &Path,
        content: &[u8],
        stat: &FileStat,
    ) -> Result<OwnedFd, Fault> {
        let (ours, theirs) = open_copy(content, sys::mode_of(stat), OFlag::O_RDONLY)?;
        self.note_copy(ours, path).and(Ok(theirs))
    }

    pub(super) fn note_copy(&self, copy: impl AsFd, path: &Path) -> Result<(), Fault> {
        let mut copies = self.0.copies.lock();
        copies.truncate(REMEMBERED_COPIES - 1);
        copies.push_front((sys::identity(&fstat(copy)?), path.to_owned()));
        Ok(())
    }

    /// Whether `file`, which has just been opened, is a copy in memory.
    pub fn is_copy(&self, file: impl AsFd) -> bool {
        let is_any = !self.0.copies.lock().is_empty();
        is_any && fstat(file).is_ok_and(|stat| self.original_of(&stat).is_some())
    }

    /// The real path that the copy with this status stands for.
    pub(super) fn original_of(&self, copy: &FileStat) -> Option<PathBuf> {
        let copies = self.0.copies.lock();
        let found = copies
            .iter()
            .find(|(known, _)| *known == sys::identity(copy));
        found.map(|(_, path)| path.clone())
    }

    /// Opens the regular file at a real path as the call reads it.
    pub(super) fn open_shown(&self, path: &Path) -> Result<OwnedFd, Fault> {
        match self.read(path.into(), OFlag::O_NONBLOCK | OFlag::O_NOCTTY, None)? {
            Opened::File(file) if Kind::of(&fstat(&file)?) == Kind::File => Ok(file),
            _ => Err(Errno::EINVAL.into()),
        }
    }

    pub(super) fn content_shown(&self, path: &Path) -> Result<Vec<u8>, Fault> {
        Ok(sys::read_pinned(self.open_shown(path)?)?)
    }
}
