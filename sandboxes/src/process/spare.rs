//! A sandbox built ahead of its command.
//!
//! Building one takes about as long as starting the shell does. Calls come in bursts, mostly under
//! one grant, so while each runs a cell like its own is built, and waits a moment for the next.

use std::sync::Arc;

use parking_lot::Mutex;

use super::LaunchError;
use super::cell::{Cell, Plan};
use super::control::PATIENCE;

/// A session's spare cell.
#[derive(Debug, Default)]
pub struct Spare(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    cell: Option<(Plan, Cell)>,
    has_seen_a_call: bool,
}

impl Spare {
    /// The spare cell if it was built to `plan`, or else a new one.
    pub fn take(&self, plan: Option<&Plan>) -> Result<Cell, LaunchError> {
        let spare = self.0.lock().cell.take();
        match spare {
            Some((built, cell)) if Some(&built) == plan && cell.claim() => Ok(cell),
            _ => Cell::start(plan.cloned()),
        }
    }

    /// Builds the next, once a call under `plan` has started. A session that makes only one call pays nothing.
    pub fn renew(&self, plan: Plan) {
        let mut state = self.0.lock();
        if std::mem::replace(&mut state.has_seen_a_call, true) {
            // If it cannot be built now, the next call will find out why.
            state.cell = Cell::start_spare(plan.clone())
                .ok()
                .map(|cell| (plan, cell));
        }
    }
}

impl Drop for Spare {
    /// Waits, or a program that is exiting would leave the keeper for `init` to reap.
    fn drop(&mut self) {
        if let Some((_, cell)) = self.0.get_mut().cell.take() {
            let control = Arc::clone(cell.control());
            drop(cell);
            control.await_over(PATIENCE);
        }
    }
}
