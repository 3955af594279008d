//! The supervisor's end of a seccomp filter.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use nix::Result;
use nix::errno::Errno;
use nix::unistd::Pid;

use super::number;
use super::raw::{self, input, output};

/// A system call that waits for an answer.
#[derive(Clone, Copy, Debug)]
pub struct Notification {
    id: u64,
    /// The thread that made it.
    pub thread: Pid,
    /// Which call it is.
    pub number: libc::c_long,
    /// Its arguments. Unlike the memory they point to, they cannot change.
    pub arguments: [u64; 6],
}

/// What a call returns, or its errno.
type Returned = std::result::Result<i64, i32>;

/// Receives trapped calls, and answers them.
#[derive(Debug)]
pub struct Listener(OwnedFd);

impl Listener {
    /// Takes over a filter's descriptor.
    pub fn new(fd: OwnedFd) -> Self {
        // Caller and supervisor take turns, so each is best woken on the CPU that the other is
        // leaving. Kernels before 6.6 refuse the flag, and are only slower.
        const SYNC_WAKE_UP: usize = 1;
        let listener = Self(fd);
        // SAFETY: this request takes its flags by value.
        let _ = unsafe { listener.request(libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        listener
    }

    /// The next call. Fails if its thread was interrupted since the listener became readable.
    pub fn receive(&self) -> Result<Notification> {
        // SAFETY: the structure holds only integers, and the kernel wants them zero.
        let mut notification: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request writes one `seccomp_notif`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, output(&mut notification)) }?;
        Ok(Notification {
            id: notification.id,
            thread: Pid::from_raw(notification.pid as i32),
            number: notification.data.nr.into(),
            arguments: notification.data.args,
        })
    }

    /// Whether the notification is still valid, which proves that its thread's id has not been reused.
    pub fn is_waiting(&self, notification: &Notification) -> bool {
        // SAFETY: this request reads one 64-bit id.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, input(&notification.id)) }.is_ok()
    }

    /// Installs a copy of `fd` in the caller, and returns its number there: `at`, which replaces any
    /// descriptor with that number, or else the lowest that is free.
    pub fn add_fd(
        &self,
        notification: &Notification,
        fd: impl AsFd,
        at: Option<RawFd>,
        close_on_exec: bool,
    ) -> Result<RawFd> {
        let addfd = libc::seccomp_notif_addfd {
            id: notification.id,
            flags: at.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: number(&fd) as u32,
            newfd: at.unwrap_or(0) as u32,
            newfd_flags: if close_on_exec {
                libc::O_CLOEXEC as u32
            } else {
                0
            },
        };
        // SAFETY: this request reads one `seccomp_notif_addfd`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, input(&addfd)) }
            .map(|fd| fd as RawFd)
    }

    /// Ends the call with a result. Fails if it no longer waits.
    pub fn answer(&self, notification: &Notification, result: Returned) -> Result<()> {
        self.send(notification, result, 0)
    }

    /// Lets the kernel carry the call out. Fails if it no longer waits.
    pub fn let_continue(&self, notification: &Notification) -> Result<()> {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.send(notification, Ok(0), flags)
    }

    fn send(&self, notification: &Notification, result: Returned, flags: u32) -> Result<()> {
        let mut response = libc::seccomp_notif_resp {
            id: notification.id,
            val: result.unwrap_or(0),
            error: result.err().map_or(0, |errno| -errno),
            flags,
        };
        // SAFETY: this request takes one `seccomp_notif_resp`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, output(&mut response)) }.map(drop)
    }

    /// # Safety
    ///
    /// `argument` must be what `request` takes.
    unsafe fn request(&self, request: libc::Ioctl, argument: usize) -> Result<usize> {
        loop {
            // SAFETY: the condition is the caller's.
            match unsafe { raw::call(libc::SYS_ioctl, &[number(self), request as usize, argument]) }
            {
                Err(Errno::EINTR) => {}
                result => return result,
            }
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
