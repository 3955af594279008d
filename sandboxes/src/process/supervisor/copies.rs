//! Stand-ins and drafts are files in memory. They are given descriptors on which `fstat` is trapped,
//! so that they pass for the files that they stand for.

use std::ffi::c_int;
use std::mem::offset_of;

use super::reply::{Answer, DONE, Reply};
use super::request::Request;
use crate::process::sys::{Status, status_of};

impl Request<'_> {
    /// Serves `fstat`, and `newfstatat` or `statx` with `AT_EMPTY_PATH`. Writes the original's status,
    /// with the copy's size, to `address`.
    pub fn stat_copy(&self, fd: u64, flags: u64, form: Status, address: u64) -> Answer {
        let copy = nix::sys::stat::stat(&self.descriptor(fd)).ok();
        let copy = copy.filter(|_| flags as c_int & libc::AT_EMPTY_PATH != 0);
        let Some((original, size)) =
            copy.and_then(|copy| self.sandbox().original_status(&copy, self))
        else {
            return Ok(Reply::Continue);
        };
        let mut status = status_of(&original, form)?;
        let size_at = match form {
            Status::Stat => offset_of!(libc::stat, st_size),
            Status::Statx => offset_of!(libc::statx, stx_size),
        };
        if let Some((size, field)) = size.zip(status.get_mut(size_at..size_at + 8)) {
            field.copy_from_slice(&size.to_ne_bytes());
        }
        self.write(address, &status)?;
        DONE
    }
}
