//! Looking through trees of files, for tools that search.
//!
//! A search meets many files that the caller never asked for, so refusals here are not recorded.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{FileStat, Mode, fstat};
use toolgate_policy::Access;

use super::decide::{self, OUTSIDE, Reading, Zone};
use super::facts::Object;
use super::procfs;
use super::reader::Reader;
use crate::fault::{Fault, PathError};
use crate::sys::{self, Kind};

/// A directory that may be listed, held open so that its files cost one look-up each.
#[derive(Debug)]
pub struct Folder<'a> {
    reader: &'a Reader,
    path: &'a Path,
    dir: OwnedFd,
}

impl Reader {
    /// The directory at a real path. A symlink anywhere in the path gives `ELOOP`.
    pub fn folder<'a>(&'a self, path: &'a Path) -> Result<Folder<'a>, PathError> {
        let dir = sys::pin_dir(path).map_err(Fault::from)?;
        self.searchable(path, Kind::Dir)?;
        Ok(Folder {
            reader: self,
            path,
            dir,
        })
    }

    /// Only places that hold plain files are searched: not `/proc`, and not devices.
    fn searchable(&self, path: &Path, kind: Kind) -> Result<(Object, Reading), Fault> {
        let object = self.0.planner.object(path.into(), kind, Access::Read)?;
        match decide::read(self.grant(), &object) {
            Ok(
                reading @ (Reading::Object(Zone::Granted | Zone::Scratch | Zone::System)
                | Reading::EnvFile),
            ) => Ok((object, reading)),
            other => Err(other.err().unwrap_or(OUTSIDE).at(path, Access::Read).into()),
        }
    }
}

impl Folder<'_> {
    /// Every name in it, in no order, those of refused files included.
    pub fn names(&self) -> std::io::Result<Vec<(OsString, Kind)>> {
        let entries = sys::list(self.path)?.into_iter();
        Ok(entries.map(|entry| (entry.name, entry.kind)).collect())
    }

    /// The status of the regular file at `path`, which is directly in this folder, if it may be read.
    pub fn stat(&self, path: &Path) -> Result<FileStat, PathError> {
        let look = |name: &Path| Ok(((), sys::stat_in(&self.dir, name)?));
        Ok(self.admit(path, look)?.3)
    }

    /// Opens the regular file at `path`, which is directly in this folder, and gives its size.
    pub fn open(&self, path: &Path) -> Result<(File, u64), PathError> {
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let (object, reading, file, stat) = self.admit(path, |name| {
            let file = openat(&self.dir, name, flags, Mode::empty())?;
            fstat(&file).map(|stat| (file, stat))
        })?;
        procfs::check_elsewhere(path, &file)?;
        let file = match reading {
            Reading::EnvFile => self.reader.stand_in(&object, file, None)?,
            _ => self.reader.filtered(&object, file)?.0,
        };
        Ok((file.into(), stat.st_size.unsigned_abs()))
    }

    /// Judges `path`, has `look` find it by its last name, and judges what was found.
    fn admit<T>(
        &self,
        path: &Path,
        look: impl FnOnce(&Path) -> nix::Result<(T, FileStat)>,
    ) -> Result<(Object, Reading, T, FileStat), Fault> {
        let (parent, name) = sys::split(path);
        if sys::bytes(parent) != sys::bytes(self.path) {
            return Err(Errno::EINVAL.into());
        }
        let (object, reading) = self.reader.searchable(path, Kind::File)?;
        let zone = match reading {
            Reading::Object(zone) => zone,
            _ => Zone::Granted,
        };
        let (found, stat) = look(sys::as_path(name))?;
        if Kind::of(&stat) != Kind::File {
            return Err(Errno::ENOENT.into());
        }
        self.reader
            .check_inode(&object, zone, &stat, Access::Read)?;
        Ok((object, reading, found, stat))
    }
}
