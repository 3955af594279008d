//! The threads that serve a call: usually one, and up to one for each CPU while the command's threads
//! make system calls in parallel.
//!
//! For one caller, one worker on the same CPU is fastest. Callers that run side by side would queue
//! for it, so then each worker keeps to a CPU of its own. A lone worker never sleeps while it is
//! pinned, or its answer would drag the next caller to that CPU, however busy that is.

use std::cell::LazyCell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::thread::{self, Scope};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::{Supervisor, affinity};
use crate::process::End;
use crate::process::sys::{self, Notification};

/// The kernel wakes every idle worker for each call, so many would only cost time.
const MAX_WORKERS: usize = 4;

/// What a notification adds to [`Workers::overlap`] if it comes from another thread than the previous one
/// did. One from the same thread subtracts 1.
const PER_ALTERNATION: u32 = 8;
/// The overlap at which more workers start. They stop at 0.
const PARALLEL: u32 = 256;

/// How a call's workers share the listener.
#[derive(Debug, Default)]
pub struct Workers {
    /// Held while a notification is received. It holds the thread that sent the latest one.
    receiving: Mutex<Option<Pid>>,
    /// A score of how often recent notifications have alternated between threads.
    overlap: AtomicU32,
    /// How many workers are running besides the first.
    extra: AtomicUsize,
}

impl Workers {
    fn are_several(&self) -> bool {
        self.extra.load(SeqCst) > 0
    }

    /// Whether a worker may stay pinned while its caller runs. A lone worker with several callers may
    /// not: the other callers would wait for its CPU while another is idle.
    pub fn may_stay_pinned(&self) -> bool {
        self.are_several() || self.overlap.load(SeqCst) == 0
    }
}

/// What one wait for a trapped call came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// No process is left.
    Over,
    /// An `execve` was served.
    Executed,
    /// Another call was served, or none.
    Other,
}

impl Supervisor {
    /// Runs `first` as the first worker, and returns once all workers have stopped. `first` is given a
    /// function that serves one notification, and waits for it no longer than its argument.
    pub fn work(
        &self,
        first: impl FnOnce(&mut dyn FnMut(Option<Duration>) -> io::Result<Turn>) -> io::Result<()>,
    ) {
        thread::scope(|scope| {
            // Before Linux 5.19 there is only one worker: a signal could restart a call that one worker
            // is serving, and another would carry it out again.
            let may_share = LazyCell::new(sys::has_uninterrupted_serving);
            self.end_call_on_failure(|| {
                first(&mut |timeout| {
                    let is_parallel = self.workers.overlap.load(SeqCst) == PARALLEL;
                    if is_parallel && !self.workers.are_several() && *may_share {
                        affinity::unpin();
                        for cpu in affinity::other_cpus().take(MAX_WORKERS - 1) {
                            self.start_worker(scope, cpu);
                        }
                        affinity::pin(None);
                        // With one CPU no worker starts, and this avoids trying again at every notification.
                        self.workers.overlap.store(PARALLEL / 2, SeqCst);
                    }
                    self.turn(timeout)
                })
            });
        });
    }

    /// Starts a worker on `cpu`. It inherits this thread's Landlock domain and capabilities.
    fn start_worker<'a>(&'a self, scope: &'a Scope<'a, '_>, cpu: usize) {
        let Workers { overlap, extra, .. } = &self.workers;
        // A worker stays while blocked calls are queued, because it may be the only one that retries them.
        let is_needed = || overlap.load(SeqCst) > 0 || !self.waiting.lock().is_empty();
        let work = move || {
            affinity::pin(Some(cpu));
            self.end_call_on_failure(|| {
                while is_needed() && self.turn(None)? != Turn::Over {}
                Ok(())
            });
            extra.fetch_sub(1, SeqCst);
        };
        extra.fetch_add(1, SeqCst);
        let worker = thread::Builder::new().name("supervisor".into());
        // If the thread cannot be spawned, the remaining workers take its share.
        if worker.spawn_scoped(scope, work).is_err() {
            extra.fetch_sub(1, SeqCst);
        }
    }

    /// Runs `work`, and ends the call if it fails or panics. That stops the other workers too.
    fn end_call_on_failure(&self, work: impl FnOnce() -> io::Result<()>) {
        struct Ending<'a>(&'a Supervisor, Option<String>);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                if let Some(cause) = self.1.take() {
                    let reason = End::Failed(format!("the supervisor failed: {cause}"));
                    self.0.control.end(reason);
                }
            }
        }
        let mut ending = Ending(self, Some("it panicked".into()));
        ending.1 = work().err().map(|error| error.to_string());
    }

    fn turn(&self, timeout: Option<Duration>) -> io::Result<Turn> {
        let timeout = timeout.into_iter().chain(self.retry_waiting()).min();
        let watched = [self.tree.pidfd.0.as_fd(), self.listener.as_fd()];
        let is_shared = self.workers.are_several();
        let mut polled = [PollFlags::empty(); 2];
        if !is_shared && affinity::is_pinned() {
            // The caller has usually made its next call already. Polling first saves unpinning the worker
            // to sleep.
            polled = ready(watched, Some(Duration::ZERO))?;
        }
        if polled.iter().all(PollFlags::is_empty) {
            if !is_shared {
                affinity::unpin();
            }
            polled = ready(watched, timeout)?;
        }
        let [reaper, listener] = polled;
        // A listener hangs up once no process is left under its filter.
        if !reaper.is_empty() || !(listener.is_empty() || listener.contains(PollFlags::POLLIN)) {
            return Ok(Turn::Over);
        }
        let received = match listener.is_empty() {
            true => None,
            false => self.receive(is_shared)?,
        };
        let Some(notification) = received else {
            return Ok(Turn::Other);
        };
        self.serve(notification);
        Ok(match notification.number {
            libc::SYS_execve => Turn::Executed,
            _ => Turn::Other,
        })
    }

    /// Receiving blocks if another worker has taken the notification, and before Linux 6.11 it goes on
    /// blocking when no process is left. So workers receive one at a time, and each polls again first.
    fn receive(&self, is_shared: bool) -> io::Result<Option<Notification>> {
        let mut latest = self.workers.receiving.lock();
        if is_shared {
            let [listener] = ready([self.listener.as_fd()], Some(Duration::ZERO))?;
            if !listener.contains(PollFlags::POLLIN) {
                return Ok(None);
            }
        }
        let Ok(notification) = self.listener.receive() else {
            return Ok(None);
        };
        let overlap = self.workers.overlap.load(SeqCst);
        let overlap = match latest.replace(notification.thread) == Some(notification.thread) {
            true => overlap.saturating_sub(1),
            false => PARALLEL.min(overlap + PER_ALTERNATION),
        };
        self.workers.overlap.store(overlap, SeqCst);
        Ok(Some(notification))
    }
}

/// Waits for input on any of `watched`, and says what each has.
pub fn ready<const N: usize>(
    watched: [BorrowedFd<'_>; N],
    timeout: Option<Duration>,
) -> io::Result<[PollFlags; N]> {
    let mut polled = watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    match ppoll(&mut polled, timeout.map(Into::into), None) {
        Ok(_) | Err(Errno::EINTR) => {
            Ok(polled.map(|fd| fd.revents().unwrap_or(PollFlags::empty())))
        }
        Err(errno) => Err(errno.into()),
    }
}
