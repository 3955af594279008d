//! Lets any thread end a call, and wait until it is over.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::End;
use super::sys::PidFd;

/// How long a destructor waits for processes that the kernel is slow to end.
pub const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// Ends one call, and remembers the first reason given.
#[derive(Debug, Default)]
pub struct Control {
    state: Mutex<State>,
    over: Condvar,
}

#[derive(Debug, Default)]
struct State {
    reaper: Option<Arc<PidFd>>,
    reason: Option<End>,
    over: bool,
}

impl State {
    fn tell_reaper(&self) {
        if let (Some(reaper), Some(_)) = (&self.reaper, &self.reason) {
            // It fails only if the reaper has already gone.
            let _ = reaper.signal(libc::SIGTERM);
        }
    }
}

impl Control {
    /// Sets the reaper to signal. If the call has been ended already, the reaper is told at once.
    pub fn attach(&self, reaper: Arc<PidFd>) {
        let mut state = self.state.lock();
        state.reaper = Some(reaper);
        state.tell_reaper();
    }

    /// Tells the reaper to end every process of the call.
    pub fn end(&self, reason: End) {
        let mut state = self.state.lock();
        state.reason.get_or_insert(reason);
        state.tell_reaper();
    }

    /// Whether [`Control::end`] has been called.
    pub fn is_ending(&self) -> bool {
        self.state.lock().reason.is_some()
    }

    /// Why the call ended. `own` is how its first process exited, if it did so by itself.
    pub fn reason(&self, own: Option<End>) -> End {
        match (self.state.lock().reason.clone(), own) {
            // A command that finished as it was being stopped has simply finished.
            (None | Some(End::Stopped | End::TimedOut(_)), Some(own)) => own,
            (Some(reason), _) => reason,
            (None, None) => End::Stopped,
        }
    }

    /// Declares that no process is left.
    pub fn set_over(&self) {
        let mut state = self.state.lock();
        (state.over, state.reaper) = (true, None);
        self.over.notify_all();
    }

    /// Waits at most `timeout` for [`Control::set_over`], and returns whether the call is over.
    pub fn await_over(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        self.over
            .wait_while_for(&mut state, |state| !state.over, timeout);
        state.over
    }
}
