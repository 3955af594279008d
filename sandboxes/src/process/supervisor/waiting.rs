//! Calls that would block a worker, such as opening a FIFO. Each is tried again until it does not.

use std::time::{Duration, Instant};

use super::Supervisor;
use super::reply::Attempt;
use crate::process::sys::Notification;
use crate::process::tree::Fields;

/// A call is tried again after a tenth of the time it has waited, within these bounds.
const RETRY_AFTER: (Duration, Duration) = (Duration::from_micros(200), Duration::from_millis(20));

/// The kernel's own errno for a call that a signal interrupted. It restarts the call or fails it
/// with `EINTR`, as the handler asks.
const ERESTARTSYS: i32 = 512;

/// One such call.
pub struct Waiting {
    notification: Notification,
    since: Instant,
    due: Instant,
    attempt: Attempt,
}

impl Supervisor {
    pub(super) fn postpone(&self, notification: Notification, attempt: Attempt) {
        let (mut all, now) = (self.waiting.lock(), Instant::now());
        // It may be what another waits for, as at the two ends of a FIFO.
        for other in all.iter_mut() {
            other.due = other.due.min(now + RETRY_AFTER.0);
        }
        all.push(Waiting {
            notification,
            since: now,
            due: now,
            attempt,
        });
    }

    /// Tries those that are due, and says how long it is until the next is.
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
                waiting.due =
                    now + ((now - waiting.since) / 10).clamp(RETRY_AFTER.0, RETRY_AFTER.1);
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
