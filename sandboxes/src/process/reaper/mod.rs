//! The reaper: a small process that every process of a call descends from, and that ends them all.
//!
//! It is a subreaper, so no descendant can leave it, and the kernel signals it when the thread that
//! made it dies, so it acts even if the engine is killed. It shares the engine's memory, which
//! makes it as cheap as a thread however large the engine is, and needs no helper program.
//!
//! ```text
//! engine thread ──clone──▶ reaper ──clone──▶ first process: confine, await the command, execve
//! ```
#![allow(unsafe_code, reason = "clones processes that share this one's memory")]

mod exec;
mod first;
mod reap;

use std::ffi::c_void;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::sync::{Arc, OnceLock};

use nix::errno::Errno;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{Pid, getpid};
use seccompiler::sock_filter;

use super::sys::raw::{self, input};
use super::sys::{Listener, PidFd, Stack};
use super::tree::Tree;
use super::{End, LaunchError};
pub use exec::Exec;

const STACK_BYTES: usize = 64 << 10;

/// What the first process confines itself with.
#[derive(Debug)]
pub struct Restrictions {
    /// A Landlock ruleset.
    pub ruleset: Option<OwnedFd>,
    /// A seccomp filter.
    pub filter: &'static [sock_filter],
}

/// The steps of a launch that can fail outside the engine's threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Reap = 1,
    Landlock,
    Seccomp,
    Prepare,
    Enter,
    Execute,
}

/// A word that one process waits on and another changes.
#[derive(Debug)]
struct Futex(AtomicU32);

impl Futex {
    fn set(&self, value: u32) {
        self.0.store(value, SeqCst);
        let wake = [input(&self.0), libc::FUTEX_WAKE as usize, i32::MAX as usize];
        // SAFETY: the address is that of a live atomic word.
        let _ = unsafe { raw::call(libc::SYS_futex, &wake) };
    }

    fn wait_while(&self, value: u32) {
        while self.0.load(SeqCst) == value {
            let wait = [input(&self.0), libc::FUTEX_WAIT as usize, value as usize];
            // SAFETY: the address is that of a live atomic word, and the timeout is null.
            let _ = unsafe { raw::call(libc::SYS_futex, &wait) };
        }
    }
}

/// The first process's exit status, or its negated signal; `i32::MIN` while it runs.
#[derive(Debug)]
pub struct FirstExit(AtomicI32);

impl Default for FirstExit {
    fn default() -> Self {
        Self(i32::MIN.into())
    }
}

impl FirstExit {
    /// How it ended, if it has.
    pub fn end(&self) -> Option<End> {
        match self.0.load(SeqCst) {
            i32::MIN => None,
            status @ 0.. => Some(End::Exited(status)),
            signal => Some(End::Signalled(-signal)),
        }
    }
}

/// The first process is confining itself.
const STARTING: u32 = 1;
/// The first process is confined, and has not yet called `execve`. When it does, or dies, the kernel
/// writes 0 here (`CLONE_CHILD_CLEARTID`).
const READY: u32 = 2;

/// Memory through which the engine's thread, the reaper and the first process talk. The two
/// processes may neither lock nor allocate, so it holds only atomics and values that are set once.
#[derive(Debug)]
struct Shared {
    engine: Pid,
    ruleset: Option<RawFd>,
    filter: Option<&'static [sock_filter]>,
    first_stack: usize,
    stage: Futex,
    listener: AtomicI32,
    exec_ready: Futex,
    exec: OnceLock<Exec>,
    /// The [`Step`] that failed in the high half, and its errno in the low one.
    failure: AtomicU32,
    status: FirstExit,
    stragglers: AtomicBool,
}

impl Shared {
    fn fail(&self, step: Step, errno: Errno) {
        self.failure
            .store((step as u32) << 16 | errno as u32, SeqCst);
    }

    fn failure(&self) -> Option<LaunchError> {
        let failure = self.failure.load(SeqCst);
        let (step, errno) = (failure >> 16, Errno::from_raw((failure & 0xffff) as i32));
        let failed = |candidate: Step| step == candidate as u32;
        Some(match self.exec.get() {
            _ if step == 0 => return None,
            _ if failed(Step::Seccomp) && errno == Errno::EBUSY => LaunchError::Nested,
            _ if failed(Step::Seccomp) => LaunchError::step("install the seccomp filter", errno),
            _ if failed(Step::Landlock) => LaunchError::step("enter the Landlock domain", errno),
            Some(exec) if failed(Step::Enter) => LaunchError::Directory(exec.cwd(), errno.into()),
            Some(exec) if failed(Step::Execute) => {
                LaunchError::Program(exec.program(), errno.into())
            }
            _ => LaunchError::step("start a process", errno),
        })
    }
}

/// A handle on a reaper. Dropping it ends the call's processes, and waits until they are gone.
///
/// It must stay on the thread that made it, and that thread must have all signals blocked.
#[derive(Debug)]
pub struct Reaper {
    /// The call's processes.
    pub tree: Tree,
    shared: Arc<Shared>,
    stacks: Vec<Stack>,
    reaped: bool,
}

impl Reaper {
    /// Starts a reaper, and under it a first process that is confined and waits for its command.
    pub fn start(
        restrictions: Option<Restrictions>,
    ) -> Result<(Self, Option<Listener>), LaunchError> {
        let (mut stack, mut first_stack) = (Stack::new(STACK_BYTES), Stack::new(STACK_BYTES));
        let ruleset = restrictions.as_ref().and_then(|it| it.ruleset.as_ref());
        let shared = Arc::new(Shared {
            engine: getpid(),
            ruleset: ruleset.map(AsRawFd::as_raw_fd),
            filter: restrictions.as_ref().map(|it| it.filter),
            first_stack: first_stack.top().expose_provenance(),
            stage: Futex(STARTING.into()),
            listener: (-1).into(),
            exec_ready: Futex(0.into()),
            exec: OnceLock::new(),
            failure: 0.into(),
            status: FirstExit::default(),
            stragglers: false.into(),
        });
        // With no exit signal among the flags, an embedding program's `wait` never sees the reaper.
        let flags =
            libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_PIDFD | libc::CLONE_CHILD_CLEARTID;
        let mut pidfd: RawFd = -1;
        // SAFETY: `reap::run` uses only its stack and the shared state, and both are freed only after
        // the reaper has been reaped. It inherits this thread's mask, so no handler runs in it.
        let pid = Errno::result(unsafe {
            libc::clone(
                reap::run,
                stack.top(),
                flags,
                Arc::as_ptr(&shared).cast_mut().cast(),
                &raw mut pidfd,
                std::ptr::null_mut::<c_void>(),
                shared.stage.0.as_ptr(),
            )
        })
        .map_err(|errno| LaunchError::step("start a process", errno))?;
        let reaper = Self {
            tree: Tree {
                reaper: Pid::from_raw(pid),
                // SAFETY: `CLONE_PIDFD` made this descriptor for us alone.
                pidfd: Arc::new(PidFd(unsafe { OwnedFd::from_raw_fd(pidfd) })),
            },
            shared,
            stacks: vec![stack, first_stack],
            reaped: false,
        };
        reaper.shared.stage.wait_while(STARTING);
        let listener = reaper.take_listener();
        if reaper.shared.stage.0.load(SeqCst) == READY {
            return Ok((reaper, listener));
        }
        Err(reaper.shared.failure().unwrap_or(LaunchError::Lost))
    }

    fn take_listener(&self) -> Option<Listener> {
        let fd = self.shared.listener.swap(-1, SeqCst);
        // SAFETY: the first process made it in the table that it shares with us, and never uses it.
        (fd >= 0).then(|| Listener::new(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Tells the first process what to become. Its descriptors must stay open until it has.
    pub fn start_command(&self, exec: Exec) {
        self.shared.exec.get_or_init(|| exec);
        self.shared.exec_ready.set(1);
    }

    /// Waits until the first process has become the command, or has failed to.
    pub fn await_start(&self) -> Result<(), LaunchError> {
        self.shared.stage.wait_while(READY);
        self.shared.failure().map_or(Ok(()), Err)
    }

    /// Waits for the reaper. Returns how the first process exited, or `None` if the reaper killed it, and
    /// whether it left other processes running.
    pub fn finish(mut self) -> (Option<End>, bool) {
        let end = match self.reap() {
            true => self.shared.status.end(),
            false => Some(End::Failed("the command's reaper was killed".into())),
        };
        (end, self.shared.stragglers.load(SeqCst))
    }

    /// Waits for the reaper, and returns whether it exited by itself, having killed its descendants.
    fn reap(&mut self) -> bool {
        self.reaped = true;
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::__WALL;
        let status = loop {
            match waitid(Id::PIDFd(self.tree.pidfd.0.as_fd()), flags) {
                Err(Errno::EINTR) => {}
                status => break status,
            }
        };
        let finished = matches!(status, Ok(WaitStatus::Exited(..)));
        if !finished {
            // The first process may still be running on this memory, so the memory is leaked.
            std::mem::forget((Arc::clone(&self.shared), std::mem::take(&mut self.stacks)));
        }
        finished
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        if !self.reaped {
            // It fails only if the reaper has already gone.
            let _ = self.tree.pidfd.signal(libc::SIGTERM);
            self.reap();
        }
    }
}

/// Makes a system call whose arguments are all plain numbers.
///
/// # Safety
///
/// As for [`raw::call`].
unsafe fn call(number: libc::c_long, arguments: &[libc::c_int]) -> nix::Result<usize> {
    let argument = |index: usize| arguments.get(index).map_or(0, |&value| value as usize);
    // SAFETY: the conditions are the caller's.
    unsafe { raw::call(number, &[argument(0), argument(1), argument(2)]) }
}

/// Replaces the calling process's mask of blocked signals.
fn block_signals(mask: u64) -> nix::Result<usize> {
    let arguments = [
        libc::SIG_SETMASK as usize,
        input(&mask),
        0,
        size_of::<u64>(),
    ];
    // SAFETY: the kernel's signal set is these eight bytes.
    unsafe { raw::call(libc::SYS_rt_sigprocmask, &arguments) }
}
