//! Who names a path, and how.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use nix::sys::stat::FileStat;
use nix::unistd::Pid;

/// The sandboxed thread on whose behalf a path is used.
pub trait Caller: std::fmt::Debug {
    /// The thread itself.
    fn thread(&self) -> Pid;
    /// Its process.
    fn process(&self) -> Pid;
    /// Whether a process or thread belongs to the same call.
    fn owns_process(&self, pid: Pid) -> bool;
    /// Whether a device is a pseudo-terminal that this call made.
    fn owns_terminal(&self, stat: &FileStat) -> bool;

    /// The target of `/proc/THREAD/fd/FD`, if the caller has a fast way to read it.
    fn descriptor_name(&self, _fd: i32) -> Option<PathBuf> {
        None
    }

    /// Whether its process is named git. Any program can take that name, so no guarantee may depend
    /// on this.
    fn is_git(&self) -> bool {
        let name = std::fs::read(format!("/proc/{}/comm", self.thread()));
        name.is_ok_and(|name| name == b"git\n" || name.starts_with(b"git-"))
    }

    /// Its working directory.
    fn working_directory(&self) -> Option<PathBuf> {
        std::fs::read_link(format!("/proc/{}/cwd", self.thread())).ok()
    }
}

/// A path as a caller names it.
#[derive(Clone, Copy, Debug)]
pub struct At<'a> {
    /// What a relative path starts from; the workspace if `None`.
    pub dir: Option<BorrowedFd<'a>>,
    /// The path.
    pub path: &'a Path,
    /// The thread that `/proc/self` and `/dev/fd` refer to. With `None`, such paths are refused.
    pub caller: Option<&'a dyn Caller>,
}

impl<'a> From<&'a Path> for At<'a> {
    fn from(path: &'a Path) -> Self {
        Self {
            dir: None,
            path,
            caller: None,
        }
    }
}
