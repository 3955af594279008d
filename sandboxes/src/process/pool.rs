//! Confines a thread ahead of its command.
//!
//! Confining takes about as long as starting the shell. Calls come in bursts, mostly under one grant, so
//! while each runs, another thread is confined in the same way and waits for the next.

use std::sync::Arc;

use parking_lot::Mutex;

use super::LaunchError;
use super::call_thread::{CallThread, Plan};
use super::control::EXIT_TIMEOUT;

/// Holds at most one confined thread, ready for the next call.
#[derive(Debug, Default)]
pub struct Pool(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    thread: Option<(Plan, CallThread)>,
    has_seen_a_call: bool,
}

impl Pool {
    /// The pooled thread if it was built to `plan`, or else a new one.
    pub fn take(&self, plan: Option<&Plan>) -> Result<CallThread, LaunchError> {
        let pooled = self.0.lock().thread.take();
        match pooled {
            Some((built, thread)) if Some(&built) == plan && thread.claim() => Ok(thread),
            _ => CallThread::start(plan.cloned(), false),
        }
    }

    /// Starts a thread for the next call, except after a session's first call, which is often its only one.
    pub fn refill(&self, plan: Plan) {
        if std::mem::replace(&mut self.0.lock().has_seen_a_call, true) {
            self.fill(plan);
        }
    }

    pub fn fill(&self, plan: Plan) {
        // If it cannot be built now, the next call will find out why.
        let started = CallThread::start(Some(plan.clone()), true);
        self.0.lock().thread = started.ok().map(|thread| (plan, thread));
    }

    /// Whether the pool has no thread that is still waiting for a command.
    pub fn is_empty(&self) -> bool {
        let state = self.0.lock();
        state.thread.as_ref().is_none_or(|(_, it)| it.is_claimed())
    }
}

impl Drop for Pool {
    /// Waits for the pooled thread, so that an exiting program does not leave its reaper to `init`.
    fn drop(&mut self) {
        if let Some((_, thread)) = self.0.get_mut().thread.take() {
            let control = Arc::clone(thread.control());
            drop(thread);
            control.await_over(EXIT_TIMEOUT);
        }
    }
}
