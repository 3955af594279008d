//! The locks on files that toolgate's processes share: the log, and a workspace's record.
//!
//! A stopped process keeps its locks. So Ctrl-Z takes effect only once this process holds none.
//! `SIGSTOP`, a debugger and a frozen container cannot be deferred, so every wait can also time out.

use std::borrow::Borrow;
use std::ffi::c_int;
use std::fs::{File, TryLockError};
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use nix::sys::signal::{
    SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal, raise, sigaction,
};

/// No wait is given up sooner than this. A holder that is running nearly always lets go within it.
const MIN_WAIT: Duration = Duration::from_secs(1);
/// The longest pause between two tries.
pub(crate) const RETRY: Duration = Duration::from_millis(2);

/// Set this, as from a signal handler, to cut waits short until a lock is next taken. A wait that times
/// out sets it too, so that recording the failure does not wait as long again.
pub static HURRY: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// A callback that gives a call's current timeout for locks. It is set once the call has started.
#[derive(Default)]
pub(crate) struct Patience(pub OnceLock<Box<dyn Fn() -> Duration + Send + Sync>>);

impl std::fmt::Debug for Patience {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Patience").finish_non_exhaustive()
    }
}

/// The exclusive lock on a file, held until this is dropped.
#[derive(Debug)]
pub struct FileLock<F: Borrow<File>> {
    file: F,
    _awake: Awake,
}

impl<F: Borrow<File>> FileLock<F> {
    /// Takes the lock. `patience` gives the timeout, and is called again before each retry.
    pub fn take(file: F, patience: impl Fn() -> Duration) -> io::Result<Self> {
        let _awake = wait(|| file.borrow().try_lock(), patience)?;
        Ok(Self { file, _awake })
    }
}

impl<F: Borrow<File>> Drop for FileLock<F> {
    fn drop(&mut self) {
        // If unlocking fails, closing the file releases the lock.
        let _ = self.file.borrow().unlock();
    }
}

/// Repeats `attempt` until it gets its lock. A blocking `flock` could not time out.
pub(crate) fn wait(
    attempt: impl Fn() -> Result<(), TryLockError>,
    patience: impl Fn() -> Duration,
) -> io::Result<Awake> {
    let mut since = None;
    loop {
        let awake = Awake::new();
        match attempt() {
            Ok(()) => {
                HURRY.store(false, SeqCst);
                return Ok(awake);
            }
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) => drop(awake),
        }
        let waited = since.get_or_insert_with(Instant::now).elapsed();
        go_on_waiting(waited, &patience)?;
        std::thread::sleep((waited / 2).min(RETRY));
    }
}

/// Fails if a wait that has lasted `waited` has timed out.
pub(crate) fn go_on_waiting(waited: Duration, patience: impl Fn() -> Duration) -> io::Result<()> {
    if waited < MIN_WAIT || (!HURRY.load(SeqCst) && waited < patience()) {
        return Ok(());
    }
    HURRY.store(true, SeqCst);
    Err(io::Error::new(
        io::ErrorKind::TimedOut,
        "another process keeps it locked; if that is a stopped toolgate, resume or end it",
    ))
}

/// The two flags below in the low bits, and the number of [`Awake`] values in the rest.
static SUSPENSION: AtomicUsize = AtomicUsize::new(0);
/// Ctrl-Z has come, and waits for the last lock to be released.
const WANTED: usize = 1;
/// A thread is suspending the process, so no lock may be taken.
const UNDER_WAY: usize = 2;
const ONE_AWAKE: usize = 4;

/// Defers Ctrl-Z until it is dropped.
#[derive(Debug)]
pub(crate) struct Awake(());

impl Awake {
    pub fn new() -> Self {
        let join = |state| (state & UNDER_WAY == 0).then_some(state + ONE_AWAKE);
        while SUSPENSION.fetch_update(SeqCst, SeqCst, join).is_err() {
            std::thread::sleep(RETRY);
        }
        Self(())
    }
}

impl Drop for Awake {
    fn drop(&mut self) {
        SUSPENSION.fetch_sub(ONE_AWAKE, SeqCst);
        suspend_if_due();
    }
}

/// Has `SIGTSTP` suspend this process only at a moment when it holds no lock. A program that can
/// be suspended from a terminal calls it once, unless it handles that signal itself.
pub fn suspend_between_locks() {
    if let Some(inherited) = handle_with(SigHandler::Handler(on_request))
        && matches!(inherited.handler(), SigHandler::SigIgn)
    {
        handle_with(SigHandler::SigIgn);
    }
}

extern "C" fn on_request(_: c_int) {
    SUSPENSION.fetch_or(WANTED, SeqCst);
    suspend_if_due();
}

/// If Ctrl-Z is pending and no lock is held, stops the process, and returns once it is continued. This
/// also runs in a signal handler, so it is async-signal-safe.
fn suspend_if_due() {
    let claimed = SUSPENSION.compare_exchange(WANTED, UNDER_WAY, SeqCst, SeqCst);
    if claimed.is_err() {
        return;
    }
    handle_with(SigHandler::SigDfl);
    if let Ok(mask) = SigSet::from(Signal::SIGTSTP).thread_swap_mask(SigmaskHow::SIG_UNBLOCK) {
        let _ = raise(Signal::SIGTSTP);
        let _ = mask.thread_set_mask();
    }
    handle_with(SigHandler::Handler(on_request));
    SUSPENSION.store(0, SeqCst);
}

#[allow(unsafe_code, reason = "only a handler can put a suspension off")]
fn handle_with(handler: SigHandler) -> Option<SigAction> {
    let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the only function that is passed is `on_request`, which uses atomics and calls that
    // are safe in a handler. The handler that is returned is never called.
    unsafe { sigaction(Signal::SIGTSTP, &action) }.ok()
}
