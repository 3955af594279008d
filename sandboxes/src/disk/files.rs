//! The files that a call has opened for writing, and how much they have grown.
//!
//! They are identified by inode, and found again under the names that the call has used, or through its
//! processes' descriptors once they are unlinked. Files that only other programs write are never counted.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{FileStat, makedev, stat};
use nix::unistd::Pid;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::sys::{self, Identity, Kind};

#[derive(Debug, Default)]
pub struct Files {
    /// The least space that each file took when the call opened it.
    before: FxHashMap<Identity, u64>,
    /// The paths that the call has written to or made, and whether each was the target of a rename. A
    /// renamed path may be a directory that holds some of the files.
    names: FxHashMap<OsString, bool>,
}

/// How much the files on one device have grown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Growth {
    pub bytes: u64,
    /// Whether some files could not be measured, so that the growth may be larger.
    pub is_partial: bool,
}

impl Files {
    pub fn opened(&mut self, path: &Path, file: &FileStat) {
        let before = self.before.entry(sys::identity(file)).or_insert(u64::MAX);
        *before = allocated(file).min(*before);
        self.named(path);
    }

    pub fn named(&mut self, path: &Path) {
        self.names.entry(path.into()).or_default();
    }

    pub fn removed(&mut self, path: &Path) {
        self.names.remove(path.as_os_str());
    }

    /// Returns whether the call has used the name `to` before.
    pub fn moved_to(&mut self, to: PathBuf) -> bool {
        self.names.insert(to.into(), true).is_some()
    }

    /// The growth on each device.
    pub fn measure(&self, processes: &[Pid]) -> FxHashMap<u64, Growth> {
        let mut tally = Tally {
            before: &self.before,
            seen: FxHashSet::default(),
            devices: FxHashMap::default(),
        };
        let mut is_partial = false;
        for (path, was_moved) in &self.names {
            is_partial |= tally.count_at(path.as_ref(), *was_moved).is_err();
        }
        processes.iter().for_each(|&pid| tally.count_open(pid));
        processes.iter().for_each(|&pid| tally.find_mapped(pid));
        for (device, _) in self.before.keys().filter(|_| is_partial) {
            tally.devices.entry(*device).or_default().is_partial = true;
        }
        tally.devices
    }
}

struct Tally<'a> {
    before: &'a FxHashMap<Identity, u64>,
    seen: FxHashSet<Identity>,
    devices: FxHashMap<u64, Growth>,
}

impl Tally<'_> {
    fn count(&mut self, file: &FileStat) {
        let identity = sys::identity(file);
        if let Some(before) = self.before.get(&identity)
            && self.seen.insert(identity)
        {
            let growth = self.devices.entry(file.st_dev).or_default();
            growth.bytes += allocated(file).saturating_sub(*before);
        }
    }

    fn count_at(&mut self, path: &Path, with_contents: bool) -> nix::Result<()> {
        let mut pending = vec![path.to_owned()];
        while let Some(path) = pending.pop() {
            let listed = sys::stat_in(AT_FDCWD, &path).and_then(|found| {
                self.count(&found);
                match with_contents && Kind::of(&found) == Kind::Dir {
                    true => sys::list(&path),
                    false => Ok(Vec::new()),
                }
            });
            match listed {
                Err(errno) if is_gone(errno) => {}
                listed => pending.extend(listed?.into_iter().map(|entry| path.join(entry.name))),
            }
        }
        Ok(())
    }

    /// Counts what a process is writing to, or keeps from being freed.
    fn count_open(&mut self, pid: Pid) {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd"));
        for link in descriptors.into_iter().flatten().flatten() {
            // The link's own mode tells how the file was opened.
            let writes = || link.metadata().is_ok_and(|it| !it.permissions().readonly());
            if let Ok(file) = stat(&link.path())
                && (file.st_nlink == 0 || writes())
            {
                self.count(&file);
            }
        }
    }

    /// Marks a device's growth as partial if a process maps one of the files after it was unlinked and
    /// closed. Only root can `stat` such a file.
    fn find_mapped(&mut self, pid: Pid) {
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        let identity = |line: &str| {
            let mut columns = line.strip_suffix(" (deleted)")?.split(' ').skip(3);
            let (major, minor) = columns.next()?.split_once(':')?;
            let number = |digits| u64::from_str_radix(digits, 16).ok();
            let device = makedev(number(major)?, number(minor)?);
            Some((device, columns.next()?.parse().ok()?))
        };
        for file in String::from_utf8_lossy(&maps).lines().filter_map(identity) {
            if self.before.contains_key(&file) && !self.seen.contains(&file) {
                self.devices.entry(file.0).or_default().is_partial = true;
            }
        }
    }
}

/// The space that a file takes, which leaves its holes out.
pub fn allocated(file: &FileStat) -> u64 {
    file.st_blocks.unsigned_abs().saturating_mul(512)
}

fn is_gone(errno: Errno) -> bool {
    sys::is_absence(errno) || errno == Errno::ELOOP
}
