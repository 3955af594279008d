//! Files that a trial opens to read and write. Databases are opened so even for a query, so the
//! trial gets a copy, and needs more only if that ends up different.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::fcntl::OFlag;
use nix::sys::stat::{FileStat, Mode, fstat};
use toolgate_policy::Access;

use super::decide::READ_ONLY;
use super::drafts::{Deferral, Draft, Version, open_copy};
use super::sandbox::Sandbox;
use crate::fault::Fault;
use crate::sys::{self, Kind};

/// The most that is copied for one trial. Opening more stops it.
const MAX_COPY_BYTES: i64 = 256 << 20;

/// SQLite creates these files beside a database even for a query. The `-shm` file is a cache, so
/// changes to it are ignored.
const LOG: &[u8] = b"-wal";
const SHARED_INDEX: &[u8] = b"-shm";

impl Sandbox {
    /// A copy of the file at a real path, if this is a trial that may have one.
    pub(super) fn open_for_trial(
        &self,
        path: &Path,
        flags: OFlag,
    ) -> Result<Option<OwnedFd>, Fault> {
        let is_trial = self.drafts.deferral.get() == Some(&Deferral::Trial);
        if !is_trial || flags & (OFlag::O_ACCMODE | OFlag::O_TRUNC | OFlag::O_EXCL) != OFlag::O_RDWR
        {
            return Ok(None);
        }
        let mut suffixes = [LOG, SHARED_INDEX].into_iter();
        let database = suffixes.find_map(|suffix| sys::bytes(path).strip_suffix(suffix));
        let is_companion =
            database.is_some_and(|database| self.drafts.any_within(sys::as_path(database)));
        let (content, mode) = match sys::find(path)? {
            None if is_companion => (Vec::new(), Mode::S_IRUSR | Mode::S_IWUSR),
            Some(stat)
                if stat.st_size <= MAX_COPY_BYTES - self.copied_bytes()
                    && self.planner().is_shown_whole(path, Kind::File)? =>
            {
                (read_all(self.open_shown(path)?)?, sys::mode_of(&stat))
            }
            _ => return Ok(None),
        };
        if self.drafts.check_room().is_err() {
            return Ok(None);
        }
        let (ours, theirs) = open_copy(&content, mode, flags)?;
        self.note_copy(&ours, path)?;
        self.drafts.add_copy(path, ours);
        Ok(Some(theirs))
    }

    fn copied_bytes(&self) -> i64 {
        let size = |draft: &Draft| match &draft.version {
            Version::Open(copy, _) => {
                fstat(copy).map_or(0, |stat| stat.st_size.min(MAX_COPY_BYTES))
            }
            _ => 0,
        };
        self.drafts.lock().all.values().map(size).sum()
    }

    /// Whether a trial has changed any of its copies. Each changed copy is recorded as a refusal.
    pub fn has_changed_copies(&self) -> bool {
        let copies = std::mem::take(&mut *self.drafts.lock()).all;
        let mut has_changed = false;
        for (path, Draft { version, .. }) in copies {
            let Version::Open(copy, _) = version else {
                continue;
            };
            let stored = match sys::open(&path, OFlag::O_NONBLOCK, Mode::empty()) {
                Err(errno) if sys::is_absence(errno) => Some(Vec::new()),
                opened => opened.ok().and_then(|file| read_all(file).ok()),
            };
            let written = sys::reopen(&copy, OFlag::O_RDONLY)
                .ok()
                .and_then(|file| read_all(file).ok());
            let mode = |stat: FileStat| stat.st_mode & 0o777;
            let has_new_mode =
                sys::stat(&path).is_ok_and(|stat| fstat(&copy).map(mode) != Ok(mode(stat)));
            if !sys::bytes(&path).ends_with(SHARED_INDEX)
                && (written.is_none() || written != stored || has_new_mode)
            {
                self.recorder()
                    .refused(READ_ONLY.at(&path, Access::Write).into());
                has_changed = true;
            }
        }
        has_changed
    }
}

fn read_all(file: OwnedFd) -> std::io::Result<Vec<u8>> {
    let mut content = Vec::new();
    let mut file = std::fs::File::from(file).take(MAX_COPY_BYTES.unsigned_abs() + 1);
    file.read_to_end(&mut content).and(Ok(content))
}
