//! Waiting for the workspace's lock, which another session may keep for any length of time.

use std::time::Duration;

use toolgate_policy::Access;

use super::sandbox::Sandbox;
use crate::fault::{Cause, PathError};
use crate::scratch::shared::ChangeLock;

/// How long a call waits if nothing else would end it.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(20);

impl Sandbox {
    /// Has `patience` take the place of [`LOCK_TIMEOUT`].
    pub(crate) fn set_patience(&self, patience: impl Fn() -> Duration + Send + Sync + 'static) {
        self.patience.0.get_or_init(|| Box::new(patience));
    }

    /// Waits until no other change is under way. Giving up is recorded as a refusal.
    pub(super) fn lock_changes(&self) -> Result<ChangeLock<'_>, PathError> {
        let patience = || self.patience.0.get().map_or(LOCK_TIMEOUT, |ask| ask());
        let record = &self.planner().session.record;
        record
            .lock(self.grant().can_change(), patience)
            .or_else(|error| {
                let cause = Cause::Never(error.to_string().into());
                self.recorded(None, Err(cause.at(self.workspace(), Access::Write).into()))
            })
    }
}
