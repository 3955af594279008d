//! A sandbox built ahead of its command.
//!
//! Building one takes about as long as starting the shell does. Calls come in bursts, mostly under
//! one grant, so as each ends a cell like its own is built, and waits a moment for the next.

use std::path::PathBuf;

use nix::sys::stat::stat;
use nix::unistd::{Gid, Uid, getegid, geteuid};
use parking_lot::Mutex;

use super::LaunchError;
use super::cell::{Cell, Plan};

/// Everything that a cell took from the world as it was built. Landlock binds a rule to an inode,
/// so a cell does not fit a plan with the same paths if one of those has since been made or replaced.
#[derive(Debug, PartialEq, Eq)]
struct Fit {
    plan: Plan,
    inodes: Vec<Option<(u64, u64)>>,
    user: (Uid, Gid),
}

impl Fit {
    fn now(plan: Plan) -> Self {
        let inode =
            |(path, _): &(PathBuf, _)| stat(path).ok().map(|root| (root.st_dev, root.st_ino));
        Self {
            inodes: plan.roots.iter().map(inode).collect(),
            user: (geteuid(), getegid()),
            plan,
        }
    }
}

/// A session's spare cell.
#[derive(Debug, Default)]
pub struct Spare(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    cell: Option<(Fit, Cell)>,
    has_seen_a_call: bool,
}

impl Spare {
    /// The spare cell if it fits `plan`, or else a new one.
    pub fn take(&self, plan: &Plan) -> Result<Cell, LaunchError> {
        let spare = self.0.lock().cell.take();
        match spare {
            Some((fit, cell))
                if fit.plan == *plan && fit == Fit::now(plan.clone()) && cell.claim() =>
            {
                Ok(cell)
            }
            _ => Cell::start(Some(plan.clone())),
        }
    }

    /// Builds the next, after a call under `plan`. A session that makes only one call pays nothing.
    pub fn renew(&self, plan: Plan) {
        let mut state = self.0.lock();
        if std::mem::replace(&mut state.has_seen_a_call, true) && plan.searchable.is_none() {
            // If it cannot be built now, the next call will find out why.
            let fit = Fit::now(plan);
            state.cell = Cell::start_spare(fit.plan.clone())
                .ok()
                .map(|cell| (fit, cell));
        }
    }
}
