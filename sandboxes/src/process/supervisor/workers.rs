//! The threads that serve a call: one, and one for each CPU while the command's threads call in parallel.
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
const MOST_WORKERS: usize = 4;

/// What a call adds to [`Workers::overlap`] if its thread is not that of the call before. Any other takes 1 away.
const PER_ALTERNATION: u32 = 8;
/// The overlap at which more workers start. They stop at 0.
const PARALLEL: u32 = 256;

/// How a call's workers share the listener.
#[derive(Debug, Default)]
pub struct Workers {
    /// Held while a call is taken from the listener. It has the thread that made the latest.
    receiving: Mutex<Option<Pid>>,
    /// How much the latest calls have alternated between threads.
    overlap: AtomicU32,
    /// How many are running beside the first.
    more: AtomicUsize,
}

impl Workers {
    /// Whether the first is not alone.
    fn are_several(&self) -> bool {
        self.more.load(SeqCst) > 0
    }

    /// Whether a worker may stay pinned while its caller runs. If a lone one did so among several
    /// callers, the others would wait for it with a CPU to spare.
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
    /// Runs `first` as the first worker, which calls the function that it is given for each turn, with
    /// the longest that it may wait. Returns once all workers have stopped.
    pub fn work(
        &self,
        first: impl FnOnce(&mut dyn FnMut(Option<Duration>) -> io::Result<Turn>) -> io::Result<()>,
    ) {
        thread::scope(|scope| {
            // Otherwise a signal could restart a call that one worker is doing, and another would do it again.
            let may_share = LazyCell::new(sys::has_uninterrupted_serving);
            self.ending_on_failure(|| {
                first(&mut |timeout| {
                    let is_parallel = self.workers.overlap.load(SeqCst) == PARALLEL;
                    if is_parallel && !self.workers.are_several() && *may_share {
                        affinity::unpin();
                        for cpu in affinity::other_cpus().take(MOST_WORKERS - 1) {
                            self.start_worker(scope, cpu);
                        }
                        affinity::pin(None);
                        // With one CPU, this keeps it from trying again at every call.
                        self.workers.overlap.store(PARALLEL / 2, SeqCst);
                    }
                    self.turn(timeout)
                })
            });
        });
    }

    /// A new thread has the confinement of the one that starts it.
    fn start_worker<'a>(&'a self, scope: &'a Scope<'a, '_>, cpu: usize) {
        let Workers { overlap, more, .. } = &self.workers;
        // A call that it has postponed may be timed by nobody else.
        let is_needed = || overlap.load(SeqCst) > 0 || !self.waiting.lock().is_empty();
        let work = move || {
            affinity::pin(Some(cpu));
            self.ending_on_failure(|| {
                while is_needed() && self.turn(None)? != Turn::Over {}
                Ok(())
            });
            more.fetch_sub(1, SeqCst);
        };
        more.fetch_add(1, SeqCst);
        let worker = thread::Builder::new().name("supervisor".into());
        // Without it, the others do its share.
        if worker.spawn_scoped(scope, work).is_err() {
            more.fetch_sub(1, SeqCst);
        }
    }

    /// If any worker fails or panics, the call ends, and with it the other workers.
    fn ending_on_failure(&self, work: impl FnOnce() -> io::Result<()>) {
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
            // The caller has usually run since the answer, and made its next call.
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

    /// Receiving blocks if another worker has taken the call, and before Linux 6.11 it goes on
    /// blocking when no process is left. So each worker looks again, and they do so one at a time.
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
