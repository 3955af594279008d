//! Safe wrappers for the system calls that nix does not have: by way of rustix where that can
//! make the call as a command gave it, and raw otherwise.
#![allow(unsafe_code, reason = "these are the wrappers")]

mod listener;
pub mod raw;

use std::ffi::{CString, c_int, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::num::NonZero;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::Result;
use nix::errno::Errno;
use nix::unistd::Pid;
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType};
use rustix::process::{self, PidfdFlags, PidfdGetfdFlags};
use rustix::thread::{self, CapabilitySet};

pub use listener::{Listener, Notification};
use raw::input;

/// The supervisor answers commands with nix's errors.
fn errno(error: rustix::io::Errno) -> Errno {
    Errno::from_raw(error.raw_os_error())
}

fn number(fd: impl AsFd) -> usize {
    fd.as_fd().as_raw_fd() as usize
}

/// A handle on one process, which no later process with the same id can be mistaken for.
#[derive(Debug)]
pub struct PidFd(pub OwnedFd);

impl PidFd {
    /// Opens a pidfd for the process that has this id now.
    pub fn open(pid: Pid) -> Result<Self> {
        // A command chooses the id, and rustix takes only a positive one.
        let pid = process::Pid::from_raw(pid.as_raw().max(0)).ok_or(Errno::EINVAL)?;
        process::pidfd_open(pid, PidfdFlags::empty())
            .map(Self)
            .map_err(errno)
    }

    /// Sends the process a signal. rustix has no safe way to name 0 or a real-time signal, and commands
    /// send both.
    pub fn signal(&self, signal: c_int) -> Result<()> {
        let arguments = [number(&self.0), signal as usize];
        // SAFETY: the only address, that of the signal's details, is null.
        unsafe { raw::call(libc::SYS_pidfd_send_signal, &arguments) }.map(drop)
    }

    /// A copy of one of the process's descriptors.
    pub fn copy_descriptor(&self, fd: RawFd) -> Result<OwnedFd> {
        if fd < 0 {
            return Err(Errno::EBADF);
        }
        process::pidfd_getfd(&self.0, fd, PidfdGetfdFlags::empty()).map_err(errno)
    }
}

/// The structures in which the kernel gives a file's status.
#[derive(Clone, Copy, Debug)]
pub enum Status {
    Stat,
    Statx,
}

/// The status of what `fd` holds, as the bytes of that structure.
pub fn status_of(fd: &OwnedFd, form: Status) -> Result<Vec<u8>> {
    let mut bytes = vec![
        0_u8;
        match form {
            Status::Stat => size_of::<libc::stat>(),
            Status::Statx => size_of::<libc::statx>(),
        }
    ];
    let (fd, path, into) = (
        number(fd),
        c"".as_ptr() as usize,
        bytes.as_mut_ptr() as usize,
    );
    let (empty, wanted) = (
        libc::AT_EMPTY_PATH as usize,
        (libc::STATX_BASIC_STATS | libc::STATX_BTIME) as usize,
    );
    // SAFETY: the path is a static string, and `bytes` has the size of the structure that each call writes.
    unsafe {
        match form {
            Status::Stat => raw::call(libc::SYS_fstat, &[fd, into]),
            Status::Statx => raw::call(libc::SYS_statx, &[fd, path, empty, wanted, into]),
        }
    }
    .and(Ok(bytes))
}

/// The Landlock ABI of this kernel; 0 if it has none.
pub fn landlock_abi() -> u8 {
    const VERSION: usize = 1;
    // SAFETY: asked for its version, the call takes a null address and makes no descriptor.
    let version = unsafe { raw::call(libc::SYS_landlock_create_ruleset, &[0, 0, VERSION]) };
    version.map_or(0, |version| u8::try_from(version).unwrap_or(u8::MAX))
}

/// Whether a seccomp filter can hand calls to a supervisor.
pub fn has_user_notification() -> bool {
    let operation = libc::SECCOMP_GET_ACTION_AVAIL as usize;
    let action = libc::SECCOMP_RET_USER_NOTIF;
    // SAFETY: the call reads the four bytes of `action`.
    unsafe { raw::call(libc::SYS_seccomp, &[operation, 0, input(&action)]) }.is_ok()
}

/// Whether a call that the supervisor has received is safe from signals, as from Linux 5.19.
pub fn has_uninterrupted_serving() -> bool {
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let arguments = [libc::SECCOMP_SET_MODE_FILTER as usize, flags as usize, 0];
    // SAFETY: the kernel checks the flags, then fails on the null address, and installs nothing.
    unsafe { raw::call(libc::SYS_seccomp, &arguments) == Err(Errno::EFAULT) }
}

/// Whether this process is in one of toolgate's sandboxes, whose filter answers `EBUSY` to any
/// request for a supervisor.
pub fn is_sandboxed() -> bool {
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    let arguments = [libc::SECCOMP_SET_MODE_FILTER as usize, flags as usize, 0];
    // SAFETY: elsewhere the kernel fails on the null address, and installs nothing.
    unsafe { raw::call(libc::SYS_seccomp, &arguments) == Err(Errno::EBUSY) }
}

/// Whether `close_range` exists and is permitted.
pub fn has_close_range() -> bool {
    let none = u32::MAX as usize;
    // SAFETY: no descriptor has this number.
    unsafe { raw::call(libc::SYS_close_range, &[none, none]) }.is_ok()
}

/// Gives up, for this thread and all that it starts, every capability but `keep`.
///
/// The bounding set stays. Without a capability there, a program whose file asks for it would not start.
pub fn keep_only_capabilities(keep: CapabilitySet) -> Result<()> {
    let mut sets = thread::capabilities(None).map_err(errno)?;
    sets.effective &= keep;
    sets.permitted &= keep;
    sets.inheritable = CapabilitySet::empty();
    thread::set_capabilities(None, sets).map_err(errno)
}

/// `socket`, with the numbers that a command gave.
pub fn socket(domain: c_int, kind: c_int, protocol: c_int) -> Result<OwnedFd> {
    let domain = AddressFamily::from_raw(domain.try_into().map_err(|_| Errno::EAFNOSUPPORT)?);
    let protocol = NonZero::new(protocol as u32).map(Protocol::from_raw);
    let kind = SocketType::from_raw(kind as u32);
    rustix::net::socket_with(domain, kind, SocketFlags::CLOEXEC, protocol).map_err(errno)
}

/// `bind`, with the bytes that a command gave. Typed addresses would refuse or alter some of them.
pub fn bind(socket: impl AsFd, address: &[u8]) -> Result<()> {
    let arguments = [number(&socket), input(address), address.len()];
    // SAFETY: the kernel reads as many bytes as the slice has.
    unsafe { raw::call(libc::SYS_bind, &arguments) }.map(drop)
}

/// `connect`, with the bytes that a command gave.
pub fn connect(socket: impl AsFd, address: &[u8]) -> Result<()> {
    let arguments = [number(&socket), input(address), address.len()];
    // SAFETY: the kernel reads as many bytes as the slice has.
    unsafe { raw::call(libc::SYS_connect, &arguments) }.map(drop)
}

/// The hop limit that marks a datagram as sent by a supervisor.
pub const OWN_HOP_LIMIT: u8 = 3;

/// Locks a packet filter onto a socket, which drops everything but loopback datagrams with
/// [`OWN_HOP_LIMIT`]. The socket may share a port with a program outside, whose datagrams it must not
/// get.
pub fn receive_only_from_supervisor(socket: impl AsFd) -> Result<()> {
    use libc::{BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, SKF_AD_OFF, SKF_NET_OFF};
    use libc::{SO_ATTACH_FILTER, SO_LOCK_FILTER};
    const LOOPBACK_INDEX: c_int = 1;
    let step = |code: u32, k: c_int, jt, jf| libc::sock_filter {
        code: code as u16,
        jt,
        jf,
        k: k as u32,
    };
    let load = |at| step(BPF_LD | BPF_B | BPF_ABS, at, 0, 0);
    let skip = |value, if_equal, if_not| step(BPF_JMP | BPF_JEQ, value, if_equal, if_not);
    let mut steps = [
        load(SKF_AD_OFF + libc::SKF_AD_IFINDEX),
        skip(LOOPBACK_INDEX, 0, 8),
        load(SKF_AD_OFF + libc::SKF_AD_PROTOCOL),
        skip(libc::ETH_P_IP, 0, 2),
        // The hop limit's place in an IPv4 header, and then in an IPv6 one.
        load(SKF_NET_OFF + 8),
        skip(OWN_HOP_LIMIT.into(), 3, 4),
        skip(libc::ETH_P_IPV6, 0, 3),
        load(SKF_NET_OFF + 7),
        skip(OWN_HOP_LIMIT.into(), 0, 1),
        step(BPF_RET, -1, 0, 0),
        step(BPF_RET, 0, 0, 0),
    ];
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    let (fd, level, locked) = (number(&socket), libc::SOL_SOCKET as usize, 1_i32);
    let option = |name: c_int, value, size| [fd, level, name as usize, value, size];
    let attach = option(SO_ATTACH_FILTER, input(&program), size_of_val(&program));
    let lock = option(SO_LOCK_FILTER, input(&locked), size_of_val(&locked));
    // SAFETY: each option is given with its own size, and the instructions outlive the call.
    unsafe { raw::call(libc::SYS_setsockopt, &attach).and(raw::call(libc::SYS_setsockopt, &lock)) }
        .map(drop)
}

/// The path, under `/dev/pts`, of the terminal that `master` controls.
pub fn terminal_path(master: impl AsFd) -> Result<CString> {
    rustix::pty::ptsname(master, Vec::new()).map_err(errno)
}

/// The three kinds of System V object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ipc {
    /// A shared memory segment.
    Memory,
    /// A set of semaphores.
    Semaphores,
    /// A message queue.
    Queue,
}

impl Ipc {
    /// `shmget`, `semget` or `msgget`. A queue has no size.
    pub fn get(self, key: c_int, size: usize, flags: c_int) -> Result<c_int> {
        let (key, flags) = (key as usize, flags as usize);
        let (call, arguments) = match self {
            Self::Memory => (libc::SYS_shmget, [key, size, flags]),
            Self::Semaphores => (libc::SYS_semget, [key, size, flags]),
            Self::Queue => (libc::SYS_msgget, [key, flags, 0]),
        };
        // SAFETY: none of the three takes an address.
        unsafe { raw::call(call, &arguments) }.map(|id| id as c_int)
    }

    /// Whether the object `id` is known to have been made by another process. The kernel records the
    /// creator of shared memory only. Fails with `EINVAL` if there is no such object.
    pub fn is_foreign(self, id: c_int) -> Result<bool> {
        // The `_STAT_ANY` commands ignore the object's mode, which a command controls.
        let mut status = [0 as c_int; 64];
        let (index, into) = (id as usize, raw::output(&mut status));
        let (call, arguments) = match self {
            Self::Memory => (libc::SYS_shmctl, [index, 15, into, 0]),
            Self::Semaphores => (libc::SYS_semctl, [index, 0, 20, into]),
            Self::Queue => (libc::SYS_msgctl, [index, 13, into, 0]),
        };
        // SAFETY: each call writes one status structure, and `status` is larger than any of them.
        if unsafe { raw::call(call, &arguments) }? != index {
            return Err(Errno::EINVAL);
        }
        let creator = status.get(offset_of!(libc::shmid_ds, shm_cpid) / size_of::<c_int>());
        Ok(self == Self::Memory && creator != Some(&Pid::this().as_raw()))
    }

    /// Removes an object.
    pub fn remove(self, id: c_int) -> Result<()> {
        let call = match self {
            Self::Memory => libc::SYS_shmctl,
            Self::Semaphores => libc::SYS_semctl,
            Self::Queue => libc::SYS_msgctl,
        };
        // SAFETY: the other arguments are zero, which is `IPC_RMID`, and that takes no address.
        unsafe { raw::call(call, &[id as usize]) }.map(drop)
    }
}

/// Memory for a cloned task to run on.
#[derive(Debug)]
pub struct Stack(Box<[MaybeUninit<u128>]>);

impl Stack {
    /// A stack of this many bytes.
    pub fn new(bytes: usize) -> Self {
        Self(Box::new_uninit_slice(bytes / size_of::<u128>()))
    }

    /// Where a task starts on it. Stacks grow down.
    pub fn top(&mut self) -> *mut c_void {
        self.0.as_mut_ptr_range().end.cast()
    }
}

/// Runs `work` with a working directory and a umask of its own, which it may change.
///
/// Threads share both, and `unshare` is refused in containers. So this clones a task that shares
/// all else, and waits for it. The calling thread must have its signals blocked.
pub fn with_private_fs<T>(work: impl FnOnce() -> T) -> Result<T> {
    extern "C" fn enter(task: *mut c_void) -> c_int {
        // SAFETY: `with_private_fs` passes its own `&mut dyn FnMut()`, and sleeps until this returns.
        let task = unsafe { &mut *task.cast::<&mut dyn FnMut()>() };
        c_int::from(catch_unwind(AssertUnwindSafe(task)).is_err())
    }

    let (mut work, mut result) = (Some(work), None);
    let mut task: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
    let mut stack = Stack::new(1 << 20);
    let thread = libc::CLONE_THREAD | libc::CLONE_SIGHAND | libc::CLONE_VM | libc::CLONE_FILES;
    // SAFETY: `CLONE_VFORK` suspends this thread until the task has ended, so the task has this
    // thread's borrows and thread-local storage to itself, and its stack outlives it.
    let cloned = unsafe {
        libc::clone(
            enter,
            stack.top(),
            thread | libc::CLONE_VFORK,
            (&raw mut task).cast(),
        )
    };
    Errno::result(cloned)?;
    result.ok_or(Errno::EIO)
}
