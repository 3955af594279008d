//! The listings that every call looks through for links, kept for as long as their directories stay the same.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::FileStat;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::sys::{self, Identity, Kind};

/// The most names that are looked at in one directory.
const MAX_NAMES: usize = 4000;

/// How far apart two changes must be in order to get different times: a few of the kernel's ticks.
const TICKS: Duration = Duration::from_millis(25);
/// The same, on a file system that keeps whole seconds, or only even ones.
const COARSE_TICKS: Duration = Duration::from_secs(3);

pub(super) type Names = Arc<[(OsString, Kind)]>;

/// One state of a directory. Adding, removing or renaming an entry moves its time on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stamp {
    identity: Identity,
    changed: Duration,
}

impl Stamp {
    fn of(stat: &FileStat) -> Option<Self> {
        let seconds = stat.st_ctime.try_into().ok()?;
        Some(Self {
            identity: sys::identity(stat),
            changed: Duration::new(seconds, stat.st_ctime_nsec.try_into().ok()?),
        })
    }

    /// Whether any change after `now` is sure to show as another stamp.
    fn is_settled(self, now: SystemTime) -> bool {
        let is_coarse = self.changed.subsec_nanos() == 0;
        let margin = if is_coarse { COARSE_TICKS } else { TICKS };
        now.duration_since(UNIX_EPOCH)
            .is_ok_and(|now| now.saturating_sub(self.changed) > margin)
    }
}

/// What a session has listed.
#[derive(Debug, Default)]
pub(super) struct Listings(Mutex<FxHashMap<PathBuf, (Stamp, Names)>>);

impl Listings {
    /// The names in the real directory `dir`; none if it cannot be listed.
    pub(super) fn of(&self, dir: &Path) -> Names {
        self.as_of(dir, SystemTime::now())
    }

    fn as_of(&self, dir: &Path, now: SystemTime) -> Names {
        let stat = sys::stat_in(AT_FDCWD, dir).ok();
        let stamp = stat.as_ref().and_then(Stamp::of);
        if let Some((known, names)) = self.0.lock().get(dir)
            && Some(*known) == stamp
        {
            return Arc::clone(names);
        }
        let Ok(names) = sys::list(dir, MAX_NAMES).map(Names::from) else {
            return Names::default();
        };
        if let Some(stamp) = stamp.filter(|stamp| stamp.is_settled(now)) {
            let listing = (stamp, Arc::clone(&names));
            self.0.lock().insert(dir.to_owned(), listing);
        }
        names
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_is_kept_once_its_directory_has_settled_and_until_it_changes() {
        let scratch = tempfile::tempdir().unwrap();
        let dir = scratch.path().canonicalize().unwrap();
        let stamp = || Stamp::of(&sys::stat(&dir).unwrap()).unwrap();
        std::fs::write(dir.join("first"), "").unwrap();
        let (listings, before) = (Listings::default(), stamp());
        let is_kept = |now| Arc::ptr_eq(&listings.as_of(&dir, now), &listings.as_of(&dir, now));
        let later = UNIX_EPOCH + before.changed + 2 * COARSE_TICKS;
        assert!(!is_kept(UNIX_EPOCH + before.changed));
        assert!(is_kept(later));

        std::fs::write(dir.join("second"), "").unwrap();
        while stamp() == before {
            tempfile::NamedTempFile::new_in(&dir).unwrap();
        }
        assert_eq!(listings.as_of(&dir, later).len(), 2);
    }
}
