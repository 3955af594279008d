//! `fallocate`, which takes any amount of the disk at one stroke, and so is checked beforehand.

use std::ffi::c_int;

use nix::errno::Errno;
use nix::sys::stat::stat;

use super::reply::{Answer, Reply};
use super::request::Request;
use crate::disk::allocated;
use crate::process::End;
use crate::process::limits::passed_on_disk;

/// The modes that take no space.
const FREEING: c_int =
    libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_COLLAPSE_RANGE | libc::FALLOC_FL_INSERT_RANGE;

impl Request<'_> {
    pub fn allocate(&self, fd: u64, mode: c_int, offset: u64, length: u64) -> Answer {
        let is_valid = (offset | length).cast_signed() >= 0;
        if let Ok(file) = stat(&self.descriptor(fd))
            && is_valid
            && mode & FREEING == 0
        {
            // Only new space counts, since programs often ask again for space that the file has already.
            let more = length.min((offset + length).saturating_sub(allocated(&file)));
            let processes = || self.supervisor.tree.members(usize::MAX);
            let status = self
                .sandbox()
                .disk
                .check(Some((more, file.st_dev)), processes);
            if let Some(limit) = passed_on_disk(status) {
                self.supervisor.control.end(End::Limit(limit));
                return Err(Errno::ENOSPC.into());
            }
        }
        Ok(Reply::Continue)
    }
}
