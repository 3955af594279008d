//! The end of a reviewed call whose writing the client did itself.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use toolgate_sandboxes::Report;

use super::call::Call;
use super::record::{self, Effects};
use super::state::CallState;
use crate::audit::{Changed, Status};
use crate::message::ToolUse;
use crate::session::Session;
use crate::tool::Output;

/// Completes the call's change, if it made one, and pins that in the log.
pub(crate) fn note(session: &Arc<Session>, request: ToolUse, took: Duration) -> io::Result<()> {
    let state = CallState::new(&Arc::new(Call::new(session)), request);
    let store = state.judge.sandboxes.journal();
    let completed = store.complete(&session.origin.session, &state.request.id);
    let Some(outcome) = completed.map_err(io::Error::other)? else {
        return Ok(());
    };
    let effects = Effects {
        report: Report::default(),
        changed: Changed::of(outcome),
        held: None,
    };
    let output = Output::ended(Status::Ok, "");
    record::clients_outcome(&state, &output, &effects, took).map_err(io::Error::other)
}
