//! One trapped call, and the process behind it.

use std::cell::OnceCell;
use std::ffi::{OsString, c_int};
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::stat::{FileStat, stat};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use super::Supervisor;
use super::proc_files::link_to;
use super::reply::Failure;
use crate::fs::{At, Caller};
use crate::process::filter::COPY_DESCRIPTORS;
use crate::process::sys::Notification;
use crate::process::tree::Fields;
use crate::{Op, Refusal, Sandbox};

/// The registers that name a path: a directory's descriptor, and a string's address.
pub type PathArguments = (u64, u64);

/// A call that is being served.
pub struct Request<'a> {
    pub supervisor: &'a Supervisor,
    pub notification: Notification,
    status: OnceCell<nix::Result<Fields>>,
}

impl<'a> Request<'a> {
    pub fn new(supervisor: &'a Supervisor, notification: Notification) -> Self {
        Self {
            supervisor,
            notification,
            status: OnceCell::new(),
        }
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.supervisor.context.sandbox
    }

    /// Notes a refusal that no grant could lift.
    pub fn refuse(&self, op: Op, target: impl ToString, why: impl ToString) -> Failure {
        let (target, why) = (target.to_string(), why.to_string());
        self.sandbox().recorder().refused(Refusal {
            op,
            target,
            why,
            grantable: false,
        });
        Failure::Refused(op)
    }

    /// The calling thread's `/proc/PID/status`.
    pub fn status(&self) -> nix::Result<&Fields> {
        let status = self
            .status
            .get_or_init(|| Fields::read(self.notification.thread, "status"));
        status.as_ref().map_err(|&errno| errno)
    }

    /// What the kernel says about one of the caller's descriptors.
    pub fn descriptor_info(&self, fd: u64) -> nix::Result<Fields> {
        Fields::read(self.notification.thread, &format!("fdinfo/{}", fd as c_int))
            .map_err(|_| Errno::EBADF)
    }

    /// Fails unless the notification is still valid. Call it after reading anything by the thread's id,
    /// which could have been reused.
    pub fn ensure_valid(&self) -> nix::Result<()> {
        self.supervisor
            .listener
            .is_waiting(&self.notification)
            .then_some(())
            .ok_or(Errno::ESRCH)
    }

    /// Copies from the caller's memory.
    pub fn read(&self, address: u64, into: &mut [u8]) -> nix::Result<()> {
        let remote = RemoteIoVec {
            base: address as usize,
            len: into.len(),
        };
        let local = &mut [IoSliceMut::new(into)];
        let copied = process_vm_readv(self.notification.thread, local, &[remote])?;
        (copied == remote.len).then_some(()).ok_or(Errno::EFAULT)
    }

    /// Copies into the caller's memory.
    pub fn write(&self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        let remote = RemoteIoVec {
            base: address as usize,
            len: bytes.len(),
        };
        self.ensure_valid()?;
        process_vm_writev(self.notification.thread, &[IoSlice::new(bytes)], &[remote]).map(drop)
    }

    /// Copies `N` 64-bit numbers.
    pub fn numbers<const N: usize>(&self, address: u64) -> nix::Result<[i64; N]> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut())?;
        Ok(words.map(i64::from_ne_bytes))
    }

    /// Copies a string of fewer than `limit` bytes, without its null.
    pub fn string(&self, address: u64, limit: usize) -> nix::Result<Vec<u8>> {
        // No piece crosses a page's edge, since the next page may not be mapped.
        const PAGE: u64 = 4096;
        const USUAL_LENGTH: usize = 256;
        let mut text = Vec::new();
        while text.len() < limit {
            let (start, from) = (text.len(), address.wrapping_add(text.len() as u64));
            text.resize(
                start + USUAL_LENGTH.max(start).min((PAGE - from % PAGE) as usize),
                0,
            );
            let piece = text.split_at_mut(start).1;
            self.read(from, piece)?;
            if let Some(end) = memchr::memchr(0, piece).filter(|end| start + end < limit) {
                text.truncate(start + end);
                return Ok(text);
            }
        }
        Err(Errno::ENAMETOOLONG)
    }

    /// Copies a path.
    pub fn path(&self, address: u64) -> nix::Result<PathBuf> {
        Ok(OsString::from_vec(self.string(address, libc::PATH_MAX as usize)?).into())
    }

    /// Copies a path, and makes it absolute.
    pub fn absolute_path(&self, (dir, address): PathArguments) -> nix::Result<PathBuf> {
        self.make_absolute(dir, self.path(address)?)
    }

    /// Copies the path of a call that takes `AT_` flags, and makes it absolute. Also returns whether a
    /// final symlink is followed, as it must be for `AT_EMPTY_PATH`.
    pub fn absolute_path_with(
        &self,
        (dir, address): PathArguments,
        flags: u64,
        follow: bool,
    ) -> nix::Result<(PathBuf, bool)> {
        let path = self.path(address)?;
        if path.as_os_str().is_empty() && flags as c_int & libc::AT_EMPTY_PATH != 0 {
            return Ok((self.descriptor(dir), true));
        }
        Ok((self.make_absolute(dir, path)?, follow))
    }

    /// Makes `path` absolute, starting from the caller's directory `dir` if need be.
    pub fn make_absolute(&self, dir: u64, path: PathBuf) -> nix::Result<PathBuf> {
        let path = match path.as_os_str().as_encoded_bytes() {
            [] => return Err(Errno::ENOENT),
            [b'/', ..] => path,
            _ => self.directory(dir as c_int)?.join(path),
        };
        self.ensure_valid()?;
        Ok(path)
    }

    /// The path of a directory that the caller has open, or of its working directory.
    pub fn directory(&self, fd: c_int) -> nix::Result<PathBuf> {
        let thread = self.notification.thread;
        let path = match self.supervisor.proc_files.target(thread, fd) {
            Err(Errno::ENOENT) => return Err(Errno::EBADF),
            path => path?,
        };
        match path.as_encoded_bytes() {
            name if name.ends_with(b" (deleted)") && stat(&link_to(thread, fd))?.st_nlink == 0 => {
                Err(Errno::ENOENT)
            }
            [b'/', ..] => Ok(path.into()),
            _ => Err(Errno::ENOTDIR),
        }
    }

    /// The symlink in `/proc` for the caller's descriptor `fd`.
    pub fn descriptor(&self, fd: u64) -> PathBuf {
        link_to(self.notification.thread, fd as c_int)
    }

    /// Gives the caller a copy of `fd` under one of these numbers, if it has one to spare.
    pub fn add_fd_among(
        &self,
        numbers: std::ops::Range<c_int>,
        fd: &OwnedFd,
        close_on_exec: bool,
    ) -> Option<c_int> {
        let is_free =
            |number: &c_int| std::fs::symlink_metadata(self.descriptor(*number as u64)).is_err();
        let _numbering = self.supervisor.numbering.lock();
        // A descriptor that another thread opens under the chosen number meanwhile would be replaced. The
        // kernel gives out the lowest free number, so that cannot happen while one below both ranges is
        // free.
        let spare = numbers
            .rev()
            .find(is_free)
            .filter(|_| is_free(&(COPY_DESCRIPTORS.start - 1)))?;
        self.supervisor
            .listener
            .add_fd(&self.notification, fd, Some(spare), close_on_exec)
            .ok()
    }

    /// An absolute path as the sandbox takes it.
    pub fn at<'p>(&'p self, path: &'p Path) -> At<'p> {
        At {
            dir: None,
            path,
            caller: Some(self),
        }
    }
}

impl std::fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.notification.fmt(f)
    }
}

impl Caller for Request<'_> {
    fn thread(&self) -> Pid {
        self.notification.thread
    }

    fn process(&self) -> Pid {
        self.status()
            .ok()
            .and_then(|status| status.pid("Tgid"))
            .unwrap_or(self.notification.thread)
    }

    fn descriptor_name(&self, fd: c_int) -> Option<PathBuf> {
        let name = self.supervisor.proc_files.target(self.thread(), fd);
        name.ok().map(PathBuf::from)
    }

    fn owns_process(&self, pid: Pid) -> bool {
        pid == self.notification.thread || pid == self.process() || self.supervisor.tree.holds(pid)
    }

    fn owns_terminal(&self, stat: &FileStat) -> bool {
        self.supervisor.terminals.lock().holds(stat)
    }
}
