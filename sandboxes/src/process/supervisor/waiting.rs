//! Calls that would block a worker, such as opening a FIFO. Each is tried again until it does not.

use std::time::{Duration, Instant};

use super::Supervisor;
use super::reply::Attempt;
use crate::process::sys::Notification;
use crate::process::tree::Fields;

/// A call is tried again after a tenth of the time it has waited, within these bounds.
const MIN_RETRY: Duration = Duration::from_micros(200);
const MAX_RETRY: Duration = Duration::from_millis(20);

/// The kernel's own errno for a call that a signal interrupted. It restarts the call or fails it
/// with `EINTR`, as the handler asks.
const ERESTARTSYS: i32 = 512;

/// A blocked call.
pub struct Waiting {
    notification: Notification,
    since: Instant,
    due: Instant,
    attempt: Attempt,
}

impl Supervisor {
    pub(super) fn postpone(&self, notification: Notification, attempt: Attempt) {
        let (mut all, now) = (self.waiting.lock(), Instant::now());
        // The new call may unblock a queued one, as at the two ends of a FIFO, so all are retried soon.
        for other in all.iter_mut() {
            other.due = other.due.min(now + MIN_RETRY);
        }
        all.push(Waiting {
            notification,
            since: now,
            due: now,
            attempt,
        });
    }

    /// Retries the blocked calls that are due, and returns the time until the next one is.
    pub(super) fn retry_waiting(&self) -> Option<Duration> {
        let is_due = |waiting: &mut Waiting| waiting.due <= Instant::now();
        let due: Vec<_> = self.waiting.lock().extract_if(.., is_due).collect();
        for mut waiting in due {
            let (notification, now) = (waiting.notification, Instant::now());
            if !self.listener.is_waiting(&notification) {
                continue;
            } else if let Some(answer) = (waiting.attempt)().transpose() {
                self.deliver(notification, answer);
            } else if has_signal(&notification) {
                self.fail(&notification, ERESTARTSYS);
            } else {
                waiting.due = now + ((now - waiting.since) / 10).clamp(MIN_RETRY, MAX_RETRY);
                self.waiting.lock().push(waiting);
            }
        }
        let next = self.waiting.lock().iter().map(|waiting| waiting.due).min();
        next.map(|due| due.saturating_duration_since(Instant::now()))
    }
}

/// Whether the kernel has chosen the calling thread to take a signal.
///
/// Any other thread would see `ERESTARTSYS` as its errno, so a signal that is pending for the whole
/// process is not enough. The caller sleeps in state `S` until a signal wakes it, and then in `D`.
fn has_signal(notification: &Notification) -> bool {
    Fields::read(notification.thread, "status").is_ok_and(|status| {
        let set = |name| status.number(name, 16).unwrap_or(0);
        let is_pending = (set("SigPnd") | set("ShdPnd")) & !set("SigBlk") != 0;
        is_pending && status.word("State") == Some("D")
    })
}
