//! Keeps open the few entries of `/proc` that a call's threads are asked about again and again.
//! Finding such an entry by its path costs more than reading it.

use std::collections::VecDeque;
use std::ffi::{OsString, c_int};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, readlinkat};
use nix::sys::stat::Mode;
use nix::sys::uio::pread;
use nix::unistd::Pid;
use parking_lot::Mutex;

use crate::process::tree::Fields;

/// How many entries stay open. Each running call has its own, and all count against the engine's limit on
/// descriptors.
const KEPT: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Entry {
    /// The symlink for a descriptor, or for `AT_FDCWD`.
    Link(Pid, c_int),
    Status(Pid),
}

/// Open entries, the newest first. Only descriptors are cached, so each read gives the current value.
#[derive(Debug, Default)]
pub struct ProcFiles(Mutex<VecDeque<(Entry, Arc<OwnedFd>)>>);

impl ProcFiles {
    /// What the kernel calls the object behind a thread's descriptor.
    pub fn target(&self, thread: Pid, fd: c_int) -> nix::Result<OsString> {
        self.read(Entry::Link(thread, fd), |link| readlinkat(link, ""))
    }

    /// A thread's umask.
    pub fn umask(&self, thread: Pid) -> nix::Result<Mode> {
        self.read(Entry::Status(thread), |status| {
            // `Umask` is on the second line.
            let mut start = [0; 128];
            pread(status, &mut start, 0)?;
            let mask = Fields::from(start.as_slice()).number("Umask", 8);
            Ok(Mode::from_bits_truncate(
                mask.ok_or(Errno::ESRCH)? as libc::mode_t
            ))
        })
    }

    fn read<T>(&self, entry: Entry, read: impl Fn(&OwnedFd) -> nix::Result<T>) -> nix::Result<T> {
        let kept = self.0.lock().iter().find(|(it, _)| *it == entry).cloned();
        // An open entry fails once its thread is gone, even if another has that id by now.
        if let Some(Ok(answer)) = kept.map(|(_, file)| read(&file)) {
            return Ok(answer);
        }
        let (path, flags) = match entry {
            Entry::Link(thread, fd) => (link_to(thread, fd), OFlag::O_PATH | OFlag::O_NOFOLLOW),
            Entry::Status(thread) => (format!("/proc/{thread}/status").into(), OFlag::O_RDONLY),
        };
        let file = Arc::new(open(&path, flags | OFlag::O_CLOEXEC, Mode::empty())?);
        let mut kept = self.0.lock();
        kept.truncate(KEPT - 1);
        kept.push_front((entry, Arc::clone(&file)));
        drop(kept);
        read(&file)
    }
}

/// The symlink for a thread's descriptor, or for its working directory.
pub fn link_to(thread: Pid, fd: c_int) -> PathBuf {
    match fd {
        libc::AT_FDCWD => format!("/proc/{thread}/cwd").into(),
        fd => format!("/proc/{thread}/fd/{fd}").into(),
    }
}
