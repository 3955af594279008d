//! Puts file contents into a change's folder, by the cheapest way that is safe.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::statvfs;

use super::change::PACK_FILE;
use super::state::{self, State, Stored};
use crate::disk::RESERVE;
use crate::sys;

/// Files up to this size share one file, since making an inode costs more than copying them.
pub const MAX_PACKED: u64 = 1 << 20;

/// The folder for saved files, and the one for files that a tool can make again, which is pruned
/// first.
pub const FOLDERS: [&str; 2] = ["files", "regenerable"];

/// The saved contents of one change.
#[derive(Debug)]
pub struct Contents {
    pub dir: PathBuf,
    pack: Option<File>,
    packed: u64,
    files: usize,
    /// The space that copies have taken, and the most that they may.
    copied: u64,
    limit: u64,
}

impl Contents {
    pub fn new(dir: PathBuf, limit: u64) -> Self {
        let packed = dir.join(PACK_FILE).metadata().map_or(0, |pack| pack.len());
        Self {
            dir,
            pack: None,
            packed,
            files: 0,
            copied: 0,
            limit,
        }
    }

    pub fn packed(&self) -> u64 {
        self.packed
    }

    /// Gives the file at `path` a second name here. That takes no space, and is right only for a
    /// file that is about to lose its last name, since nothing can change it after that.
    pub fn link(&mut self, path: &Path, is_regenerable: bool) -> io::Result<Stored> {
        self.add_file(is_regenerable, |kept| fs::hard_link(path, kept))
    }

    /// Copies the file at `path`, which `state` describes.
    pub fn copy(&mut self, path: &Path, state: &mut State) -> io::Result<Stored> {
        if state.size <= MAX_PACKED
            && let Some(content) = state.read(path, MAX_PACKED)?
        {
            return self.pack(&content);
        }
        let (from, size) = (state::open(path)?, state.size);
        let room = self.check_room(size);
        let mut is_shared = false;
        let stored = self.add_file(false, |kept| {
            let to = File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(kept)?;
            // A reflink shares its blocks, and needs no room.
            is_shared = rustix::fs::ioctl_ficlone(&to, &from).is_ok();
            let copied = match &room {
                _ if is_shared => Ok(()),
                Ok(()) => sys::copy(&from, &to),
                Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
            };
            copied.inspect_err(|_| drop(fs::remove_file(kept)))
        })?;
        self.copied += if is_shared { 0 } else { size };
        Ok(stored)
    }

    pub fn pack(&mut self, content: &[u8]) -> io::Result<Stored> {
        let (at, size) = (self.packed, content.len() as u64);
        self.check_limit(size)?;
        let pack = match &self.pack {
            Some(pack) => pack,
            None => {
                let path = self.dir.join(PACK_FILE);
                self.pack.insert(
                    File::options()
                        .write(true)
                        .create(true)
                        .truncate(false)
                        .mode(0o600)
                        .open(path)?,
                )
            }
        };
        pack.write_all_at(content, at)?;
        self.packed += size;
        self.copied += size;
        Ok(Stored::Pack(at))
    }

    /// Drops content that is no longer needed.
    pub fn discard(&self, stored: Option<Stored>) {
        if let Some(Stored::File(name)) = stored {
            // If this fails, the file is removed when the change is pruned.
            let _ = fs::remove_file(self.dir.join(name));
        }
    }

    fn check_limit(&self, size: u64) -> io::Result<()> {
        if self.copied + size > self.limit {
            return Err(io::Error::new(
                io::ErrorKind::QuotaExceeded,
                "a copy would pass the journal's `max_bytes`",
            ));
        }
        Ok(())
    }

    fn check_room(&self, size: u64) -> io::Result<()> {
        self.check_limit(size)?;
        if free_space(&self.dir)? < size + RESERVE {
            return Err(io::Error::new(
                io::ErrorKind::StorageFull,
                "the disk has no room for a copy",
            ));
        }
        Ok(())
    }

    fn add_file(
        &mut self,
        is_regenerable: bool,
        mut make: impl FnMut(&Path) -> io::Result<()>,
    ) -> io::Result<Stored> {
        let [usual, regenerable] = FOLDERS;
        let folder = if is_regenerable { regenerable } else { usual };
        self.files += 1;
        let name = format!("{folder}/{}", self.files);
        let kept = self.dir.join(&name);
        match make(&kept) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                sys::make_private_dir(&self.dir.join(folder))?;
                make(&kept)?;
            }
            made => made?,
        }
        Ok(Stored::File(name))
    }
}

/// The bytes that this user may still write where `dir` is.
pub fn free_space(dir: &Path) -> io::Result<u64> {
    let disk = statvfs(dir)?;
    Ok(disk.blocks_available().saturating_mul(disk.fragment_size()))
}

/// Whether the disk that holds `dir` is so full that old contents should go.
pub fn is_nearly_full(dir: &Path) -> bool {
    free_space(dir).is_ok_and(|free| free < RESERVE)
}
