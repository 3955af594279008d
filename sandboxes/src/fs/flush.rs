//! What a draft leaves on the host: a placeholder while it lasts, and its content if its format passes that.

use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::stat::{FileStat, Mode, fstat};
use toolgate_policy::Access;
use toolgate_policy::grant::protected::GIT_HOOKS;

use super::decide;
use super::drafts::{Deferral, Version, fingerprint};
use super::plan::Placeholder;
use super::sandbox::Sandbox;
use crate::fault::{Cause, Fault};
use crate::sys::{self, Kind};

/// The largest draft that is stored or held.
const MAX_DRAFT_BYTES: u64 = 16 << 20;
/// The bits of a mode that let a file be run.
const EXECUTABLE: Mode = Mode::from_bits_truncate(0o111);

impl Sandbox {
    pub(super) fn set_placeholder(
        &self,
        path: &Path,
        placeholder: Placeholder,
    ) -> Result<FileStat, Fault> {
        let entry = self.entry(path.into(), Errno::EINVAL)?;
        self.run(self.planner().placeholder(entry, placeholder)?)?;
        Ok(sys::stat(path)?)
    }

    /// The placeholder at `path`, unless someone else has written to it or replaced it.
    pub(super) fn placeholder(&self, path: &Path) -> Option<FileStat> {
        let (made, now) = (
            self.drafts.lock().all.get(path)?.placeholder?,
            sys::stat(path).ok()?,
        );
        let version = |stat: &FileStat| {
            (Kind::of(stat) == Kind::File).then_some((
                stat.st_size,
                stat.st_mtime,
                stat.st_mtime_nsec,
            ))
        };
        (sys::identity(&made) == sys::identity(&now) && version(&made) == version(&now))
            .then_some(now)
    }

    /// Whether what the host has at a real path only stands for a draft.
    pub(crate) fn is_placeholder(&self, path: &Path) -> bool {
        self.drafts.any() && self.placeholder(path).is_some()
    }

    /// Gives a placeholder the draft's length, in zeros, and its execute bits, so that `stat`
    /// agrees with what is read. git would otherwise see a change, and commit it.
    fn match_placeholder(&self, path: &Path, length: usize, runs: Mode) -> Result<(), Fault> {
        let Some(mut now) = self.placeholder(path) else {
            return Ok(());
        };
        if now.st_size.unsigned_abs() != length as u64 {
            now = self.set_placeholder(path, Placeholder::Length(length as i64))?;
        }
        let mode = (sys::mode_of(&now) - EXECUTABLE) | (runs & EXECUTABLE);
        if Kind::of(&now) == Kind::File && sys::mode_of(&now) != mode {
            now = self.set_placeholder(path, Placeholder::Mode(mode))?;
        }
        if let Some(draft) = self.drafts.lock().all.get_mut(path) {
            draft.placeholder = Some(now);
        }
        Ok(())
    }

    pub(super) fn remove_placeholder(&self, path: &Path) -> Result<(), Fault> {
        if self.placeholder(path).is_some() {
            let entry = self.entry(path.into(), Errno::EINVAL)?;
            self.run(self.planner().placeholder(entry, Placeholder::Gone)?)?;
        }
        Ok(())
    }

    /// Stores or holds the drafts that have been closed or, with `all`, every one.
    pub(super) fn flush_drafts(&self, all: bool) {
        if !self.drafts.any() || self.drafts.deferral.get() == Some(&Deferral::Trial) {
            return;
        }
        for path in self.drafts.closed(all) {
            self.flush_draft(&path, true);
        }
    }

    /// Stores or holds one draft. The command's `write` has returned already, so a refusal shows
    /// only in the report.
    pub(super) fn flush_draft(&self, path: &Path, is_closed: bool) {
        let Ok(_lock) = self.lock_changes() else {
            return;
        };
        if self
            .recorded(None, self.store_or_hold(path, is_closed))
            .is_err()
        {
            let _ = self.remove_placeholder(path);
            self.drafts.lock().forget(path);
        }
    }

    fn store_or_hold(&self, path: &Path, is_closed: bool) -> Result<(), Fault> {
        let (ours, stored) = match self.drafts.lock().version(path) {
            Some(Version::Open(ours, stored)) => (ours.try_clone()?, stored.clone()),
            _ => return Ok(()),
        };
        let stat = fstat(&ours)?;
        if stat.st_size.unsigned_abs() > MAX_DRAFT_BYTES {
            return Err(decide::TOO_LARGE.at(path, Access::Write).into());
        }
        let (mut bytes, mode) = (
            vec![0; stat.st_size.unsigned_abs() as usize],
            sys::mode_of(&stat),
        );
        ours.read_exact_at(&mut bytes, 0)?;
        let is_stored = stored.as_ref() == Some(&bytes) || self.store(path, &bytes, mode)?;
        if is_stored {
            self.drafts.lock().forget(path);
        }
        match (is_stored, is_closed) {
            (true, true) => Ok(()),
            (true, false) => Ok(self
                .drafts
                .set(path, Version::Open(ours, Some(bytes)), None)?),
            (false, true) => Ok(self.drafts.set(path, Version::File(bytes, mode), None)?),
            (false, false) => Ok(()),
        }
    }

    /// Stores `bytes` if the file's format passes them. Returns false if they are to be held instead.
    fn store(&self, path: &Path, bytes: &[u8], mode: Mode) -> Result<bool, Fault> {
        let (planner, is_new) = (self.planner(), self.placeholder(path).is_some());
        let object = self.object_at(path, Kind::File)?;
        let is_vetted = object.is_vetted();
        if is_vetted && object.kind == Kind::File && decide::write(self.grant(), &object).is_ok() {
            self.match_placeholder(path, 0, Mode::empty())?;
            let stored = match is_new && bytes.is_empty() {
                true => return Ok(true),
                false => self.run(planner.store(path, bytes, mode)?),
            };
            let Err(fault) = stored else { return Ok(true) };
            // The command removed the old file in order to replace it. The new content was refused,
            // so the old is put back.
            let removed = planner.removed(path).filter(|_| is_new);
            if let Some(old) = removed {
                self.run(planner.store(path, &old, mode)?)?;
                let base = fingerprint(path)?;
                self.drafts
                    .lock()
                    .all
                    .entry(path.to_owned())
                    .and_modify(|draft| (draft.base, draft.placeholder) = (base, None));
            }
            if !self.holds(&fault, path, Kind::File) {
                return Err(fault);
            }
        } else if !self.drafts.holds() {
            return self.run(planner.store(path, bytes, mode)?).and(Ok(true));
        }
        // The host's git would try to run a hook's placeholder, and fail.
        let is_hook = decide::direct_access(self.grant(), &object, Access::Write)
            == Err(Cause::protected(GIT_HOOKS));
        let runs = if is_hook { Mode::empty() } else { mode };
        self.match_placeholder(path, bytes.len(), runs)
            .and(Ok(false))
    }
}
