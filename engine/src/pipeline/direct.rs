//! Logs changes that none of the engine's tools makes: those that a person asks of toolgate itself,
//! such as an undo, and those of a guarded agent's own tools. They get the same records as a call.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use toolgate_policy::Decision;
use toolgate_sandboxes::journal::{Label, Outcome};

use super::effects;
use super::record::{self, Effects};
use super::state::CallState;
use crate::audit::{AuditError, Changed, Decider, Durability, Event, Respondent, Status};
use crate::message::ToolUse;
use crate::session::Session;
use crate::tool::Output;

/// Runs `work` under the name `tool`, after earlier calls have ended and its start is logged. No policy
/// judges it.
pub(crate) async fn act<E>(
    session: &Arc<Session>,
    tool: &str,
    input: Value,
    who: Option<Respondent>,
    reason: &str,
    work: impl FnOnce(Label) -> Result<Outcome, E> + Send + 'static,
) -> Result<Changed, E>
where
    E: From<io::Error> + std::fmt::Display + Send + 'static,
{
    let unlogged = |error: AuditError| io::Error::other(error);
    let _turn = session.queue.join(false).await;
    let mut state = CallState::outside_queue(session, ToolUse::new(tool, tool, input));
    state.ruling.verdict.decision = Decision::Allow;
    state.approver = who;
    state.set_decision(Decision::Allow, Decider::Person, reason.to_owned());
    record::decision(&state, Durability::Synced).map_err(unlogged)?;

    let (label, started) = (effects::label(&state), Instant::now());
    let done = tokio::task::spawn_blocking(move || work(label)).await;
    let done = done.map_err(io::Error::other)?.map(Changed::of);
    let output = match &done {
        Ok(_) => Output::text(""),
        Err(error) => Output::ended(Status::Error, error.to_string()),
    };
    let effects = Effects::of(done.as_ref().ok().cloned().unwrap_or_default());
    record::outcome(&state, &output, &effects, started.elapsed()).map_err(unlogged)?;
    done
}

/// Closes the journal entry of a reviewed call that the client has carried out, and logs the outcome if
/// there was a change. The process that reviewed the call logged the decision.
pub(crate) fn carried_out(
    session: &Arc<Session>,
    request: ToolUse,
    took: Duration,
) -> io::Result<()> {
    let state = CallState::outside_queue(session, request);
    let store = state.judge.sandboxes.journal();
    let completed = store.complete(&session.origin.session, &state.request.id);
    let Some(outcome) = completed.map_err(io::Error::other)? else {
        return Ok(());
    };
    let effects = Effects::of(Changed::of(outcome));
    let mut ended = record::ended(&state, &Output::text(""), &effects, took);
    ended.tool_use_id = Some(state.request.id.clone());
    record::append(&state, Event::Outcome(ended), Durability::Written).map_err(io::Error::other)
}
