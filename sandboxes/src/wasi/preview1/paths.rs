//! The `path_` calls, each decoded and handed on.
#![expect(
    clippy::too_many_arguments,
    reason = "the specification gives the parameters"
)]

use std::io;
use std::sync::Arc;

use nix::fcntl::OFlag;

use super::Call;
use super::abi::{self, FLAG_APPEND, RIGHT_TO_LIST, RIGHT_TO_READ, RIGHT_TO_WRITE};
use crate::wasi::files::{Named, access_mode};

const OPEN_FLAGS: [(u32, OFlag); 4] = [
    (1, OFlag::O_CREAT),
    (2, OFlag::O_DIRECTORY),
    (4, OFlag::O_EXCL),
    (8, OFlag::O_TRUNC),
];
const DESCRIPTOR_FLAGS: [(u32, OFlag); 3] = [
    (FLAG_APPEND, OFlag::O_APPEND),
    (2, OFlag::O_DSYNC),
    (16, OFlag::O_SYNC),
];

impl Call<'_> {
    fn named(&mut self, fd: u32, path: u32, length: u32) -> io::Result<Named> {
        let (dir, path) = (self.file(fd)?, self.memory.path(path, length)?);
        Ok(Named { dir, path })
    }

    pub fn path_open(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        length: u32,
        how: u32,
        rights: u64,
        _inherited: u64,
        flags: u32,
        result: u32,
    ) -> io::Result<()> {
        let named = self.named(fd, path, length)?;
        let reads = rights & (RIGHT_TO_READ | RIGHT_TO_LIST) != 0;
        let flags = access_mode(reads, rights & RIGHT_TO_WRITE != 0)
            | decode(how, &OPEN_FLAGS)
            | decode(flags, &DESCRIPTOR_FLAGS);
        let keep = |file| Ok(Arc::new(file));
        let file = self
            .guest
            .files
            .open(named, follows(lookup), flags, keep, |file| file)?;
        self.memory
            .put_size(result, self.guest.descriptors.add(file))
    }

    pub fn path_filestat_get(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        length: u32,
        result: u32,
    ) -> io::Result<()> {
        let named = self.named(fd, path, length)?;
        let file = self.guest.files.glance(named, follows(lookup))?;
        self.memory
            .put_words(result, &abi::filestat(&file.metadata()?))
    }

    pub fn path_filestat_set_times(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        length: u32,
        accessed: u64,
        modified: u64,
        which: u32,
    ) -> io::Result<()> {
        let named = self.named(fd, path, length)?;
        let times = abi::times(accessed, modified, which);
        self.guest.files.set_times_at(named, follows(lookup), times)
    }

    pub fn path_readlink(
        &mut self,
        fd: u32,
        path: u32,
        length: u32,
        buffer: u32,
        size: u32,
        result: u32,
    ) -> io::Result<()> {
        let named = self.named(fd, path, length)?;
        let target = self.guest.files.read_link(named)?;
        self.memory.fill(buffer, size, target.as_bytes(), result)
    }

    pub fn path_create_directory(&mut self, fd: u32, path: u32, length: u32) -> io::Result<()> {
        let named = self.named(fd, path, length)?;
        self.guest.files.make_dir(named)
    }

    pub fn path_remove_directory(&mut self, fd: u32, path: u32, length: u32) -> io::Result<()> {
        let named = self.named(fd, path, length)?;
        self.guest.files.remove(named, true)
    }

    pub fn path_unlink_file(&mut self, fd: u32, path: u32, length: u32) -> io::Result<()> {
        let named = self.named(fd, path, length)?;
        self.guest.files.remove(named, false)
    }

    pub fn path_rename(
        &mut self,
        fd: u32,
        path: u32,
        length: u32,
        to_fd: u32,
        to: u32,
        to_length: u32,
    ) -> io::Result<()> {
        let from = self.named(fd, path, length)?;
        let to = self.named(to_fd, to, to_length)?;
        self.guest.files.rename(from, to)
    }

    pub fn path_link(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        length: u32,
        to_fd: u32,
        to: u32,
        to_length: u32,
    ) -> io::Result<()> {
        let from = self.named(fd, path, length)?;
        let to = self.named(to_fd, to, to_length)?;
        self.guest.files.link(from, follows(lookup), to)
    }

    pub fn path_symlink(
        &mut self,
        target: u32,
        target_length: u32,
        fd: u32,
        path: u32,
        length: u32,
    ) -> io::Result<()> {
        let target = self.memory.path(target, target_length)?;
        let named = self.named(fd, path, length)?;
        self.guest.files.symlink(&target, named)
    }
}

fn follows(lookup: u32) -> bool {
    lookup & 1 != 0
}

fn decode(bits: u32, table: &[(u32, OFlag)]) -> OFlag {
    let set = table.iter().filter(|(bit, _)| bits & bit != 0);
    set.map(|&(_, flag)| flag).collect()
}
