//! The `path_` calls, each decoded and handed on.

use std::io;
use std::sync::Arc;

use nix::fcntl::OFlag;

use super::Call;
use super::abi::{self, DESCRIPTOR_FLAGS, RIGHT_TO_LIST, RIGHT_TO_READ, RIGHT_TO_WRITE};
use super::abi::{NewTimes, Slice};
use crate::wasi::files::{Named, access_mode};

const OPEN_FLAGS: [(u32, OFlag); 4] = [
    (1, OFlag::O_CREAT),
    (2, OFlag::O_DIRECTORY),
    (4, OFlag::O_EXCL),
    (8, OFlag::O_TRUNC),
];

/// A directory's descriptor, then the address and length of a path from there.
type PathAt = (u32, u32, u32);
/// The same, with flags after the descriptor that say whether to follow a final symlink.
type Lookup = (u32, u32, u32, u32);

impl Call<'_> {
    fn named(&mut self, (fd, path, length): PathAt) -> io::Result<Named> {
        let (dir, path) = (self.dir(fd)?, self.memory.path((path, length))?);
        Ok(Named { dir, path })
    }

    fn looked_up(&mut self, (fd, flags, path, length): Lookup) -> io::Result<(Named, bool)> {
        Ok((self.named((fd, path, length))?, flags & 1 != 0))
    }

    pub fn path_open(
        &mut self,
        path: Lookup,
        how: u32,
        rights: u64,
        _inherited: u64,
        flags: u32,
        result: u32,
    ) -> io::Result<()> {
        let (named, follow) = self.looked_up(path)?;
        let reads = rights & (RIGHT_TO_READ | RIGHT_TO_LIST) != 0;
        let flags = access_mode(reads, rights & RIGHT_TO_WRITE != 0)
            | decode(how, &OPEN_FLAGS)
            | decode(flags, &DESCRIPTOR_FLAGS);
        let (files, keep) = (&mut self.guest.files, |file| Ok(Arc::new(file)));
        let file = files.open(named, follow, flags, keep, |file| file)?;
        self.memory
            .put_size(result, self.guest.descriptors.add(file)?)
    }

    pub fn path_filestat_get(&mut self, path: Lookup, result: u32) -> io::Result<()> {
        let (named, follow) = self.looked_up(path)?;
        let metadata = self.guest.files.open_path(named, follow)?.metadata()?;
        self.memory.put_words(result, &abi::filestat(&metadata))
    }

    pub fn path_filestat_set_times(&mut self, path: Lookup, times: NewTimes) -> io::Result<()> {
        let (named, follow) = self.looked_up(path)?;
        self.guest
            .files
            .set_times_at(named, follow, abi::times(times)?)
    }

    pub fn path_readlink(&mut self, path: PathAt, buffer: Slice, result: u32) -> io::Result<()> {
        let named = self.named(path)?;
        let target = self.guest.files.read_link(named)?;
        self.memory.fill(buffer, target.as_bytes(), result)
    }

    pub fn path_create_directory(&mut self, path: PathAt) -> io::Result<()> {
        let named = self.named(path)?;
        self.guest.files.make_dir(named)
    }

    pub fn path_remove_directory(&mut self, path: PathAt) -> io::Result<()> {
        let named = self.named(path)?;
        self.guest.files.remove(named, true)
    }

    pub fn path_unlink_file(&mut self, path: PathAt) -> io::Result<()> {
        let named = self.named(path)?;
        self.guest.files.remove(named, false)
    }

    pub fn path_rename(&mut self, from: PathAt, to: PathAt) -> io::Result<()> {
        let (from, to) = (self.named(from)?, self.named(to)?);
        self.guest.files.rename(from, to)
    }

    pub fn path_link(&mut self, from: Lookup, to: PathAt) -> io::Result<()> {
        let ((from, follow), to) = (self.looked_up(from)?, self.named(to)?);
        self.guest.files.link(from, follow, to)
    }

    pub fn path_symlink(&mut self, target: Slice, path: PathAt) -> io::Result<()> {
        let (target, named) = (self.memory.path(target)?, self.named(path)?);
        self.guest.files.symlink(&target, named)
    }
}

fn decode(bits: u32, table: &[(u32, OFlag)]) -> OFlag {
    let set = table.iter().filter(|(bit, _)| bits & bit != 0);
    set.map(|&(_, flag)| flag).collect()
}
