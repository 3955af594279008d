//! Looking through trees of files, for tools that search.
//!
//! A search passes by much that it was never asked for, so what is refused here is not noted.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{FileStat, Mode, fstat};
use toolgate_policy::Access;

use super::fault::{Bar, Expect, Fault};
use super::judge::{OUTSIDE, Zone};
use super::sys::{self, Kind};
use super::{Call, PathError, Sandbox, procfs};

/// A directory that may be listed, held open so that its files cost one look-up each.
#[derive(Debug)]
pub struct Folder<'a> {
    call: &'a Call,
    path: &'a Path,
    dir: OwnedFd,
}

impl Sandbox {
    /// The directory at a real path. A symlink anywhere in the path gives `ELOOP`.
    pub fn folder<'a>(&'a self, path: &'a Path) -> Result<Folder<'a>, PathError> {
        let call = &*self.0;
        let open = || {
            let judged = call.searchable(path, Kind::Dir);
            judged.map_err(|bar| bar.unless_futile(path, Access::Read, Expect::Present))?;
            let dir = sys::pin_dir(path)?;
            Ok(Folder { call, path, dir })
        };
        open().map_err(unnoted)
    }
}

impl Folder<'_> {
    /// Every name in it, in no order, those of refused files included.
    pub fn names(&self) -> std::io::Result<Vec<(OsString, Kind)>> {
        Ok(sys::list(self.path, usize::MAX)?)
    }

    /// The status of the regular file at `path`, which is directly in this folder, if it may be read.
    pub fn stat(&self, path: &Path) -> Result<FileStat, PathError> {
        let stat = || {
            let (zone, name) = self.admit(path)?;
            self.check(zone, path, sys::stat_in(&self.dir, name)?)
        };
        stat().map_err(unnoted)
    }

    /// Opens the regular file at `path`, which is directly in this folder, and gives its size.
    pub fn open(&self, path: &Path) -> Result<(File, u64), PathError> {
        const FLAGS: OFlag = OFlag::O_NOFOLLOW
            .union(OFlag::O_NONBLOCK)
            .union(OFlag::O_NOCTTY)
            .union(OFlag::O_CLOEXEC);
        let open = || {
            let (zone, name) = self.admit(path)?;
            let file = openat(&self.dir, name, FLAGS, Mode::empty())?;
            let stat = self.check(zone, path, fstat(&file)?)?;
            procfs::check_elsewhere(path, &file)?;
            let file = self.call.without_credentials(path, zone, file)?;
            Ok((file.into(), stat.st_size.unsigned_abs()))
        };
        open().map_err(unnoted)
    }

    fn admit<'p>(&self, path: &'p Path) -> Result<(Zone, &'p Path), Fault> {
        let (parent, name) = sys::split(path);
        if sys::bytes(parent) != sys::bytes(self.path) {
            return Err(Errno::EINVAL.into());
        }
        let zone = self.call.searchable(path, Kind::File);
        let zone = zone.map_err(|bar| bar.at(path, Access::Read))?;
        Ok((zone, sys::as_path(name)))
    }

    fn check(&self, zone: Zone, path: &Path, stat: FileStat) -> Result<FileStat, Fault> {
        if Kind::of(&stat) != Kind::File {
            return Err(Errno::ENOENT.into());
        }
        self.call.check_object(zone, path, &stat, Access::Read)?;
        Ok(stat)
    }
}

impl Call {
    /// Only places that hold plain files are searched: not `/proc`, and not devices.
    fn searchable(&self, path: &Path, kind: Kind) -> Result<Zone, Bar> {
        match self.readable(path, kind)? {
            zone @ (Zone::Granted | Zone::Scratch | Zone::System) => Ok(zone),
            _ => Err(OUTSIDE),
        }
    }
}

fn unnoted(fault: Fault) -> PathError {
    match fault {
        Fault::Barred { path, access, bar } => PathError::Refused(bar.refusal(&path, access)),
        Fault::Os(error) => PathError::Os(error),
    }
}
