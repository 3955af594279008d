//! Changes that a person asks of toolgate itself. No policy judges them, and the log has them as it has a call.

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;
use toolgate_policy::Decision;
use toolgate_sandboxes::Report;
use toolgate_sandboxes::journal::{Label, Outcome};

use super::call::Call;
use super::effects;
use super::record::{self, Effects};
use super::state::CallState;
use crate::audit::{AuditError, Changed, Decider, Durability, Respondent, Status};
use crate::message::ToolUse;
use crate::session::Session;
use crate::tool::Output;

/// Runs `work` under the name `tool`, once earlier calls have ended and the log says that it starts.
pub(crate) async fn act<E>(
    session: &Arc<Session>,
    tool: &str,
    input: Value,
    who: Option<Respondent>,
    work: impl FnOnce(Label) -> Result<Outcome, E> + Send + 'static,
) -> Result<Changed, E>
where
    E: From<std::io::Error> + std::fmt::Display + Send + 'static,
{
    act_because(session, tool, input, who, "The user asked for it.", work).await
}

/// [`act`], with the reason that the log gives.
pub(super) async fn act_because<E>(
    session: &Arc<Session>,
    tool: &str,
    input: Value,
    who: Option<Respondent>,
    reason: &str,
    work: impl FnOnce(Label) -> Result<Outcome, E> + Send + 'static,
) -> Result<Changed, E>
where
    E: From<std::io::Error> + std::fmt::Display + Send + 'static,
{
    let unlogged = |error: AuditError| std::io::Error::other(error);
    let _turn = session.queue.join(false).await;
    let call = Arc::new(Call::new(session));
    let mut state = CallState::new(&call, ToolUse::new(tool, tool, input));
    state.ruling.verdict.decision = Decision::Allow;
    state.approver = who;
    state.settle(Decision::Allow, Decider::Person, reason.to_owned());
    record::decision(&state, Durability::Synced).map_err(unlogged)?;

    let (label, started) = (effects::label(&state), Instant::now());
    let done = tokio::task::spawn_blocking(move || work(label)).await;
    let done = done.map_err(std::io::Error::other)?.map(Changed::of);
    let output = match &done {
        Ok(_) => Output::ended(Status::Ok, ""),
        Err(error) => Output::ended(Status::Error, error.to_string()),
    };
    let effects = Effects {
        report: Report::default(),
        held: None,
        changed: done.as_ref().ok().cloned().unwrap_or_default(),
    };
    record::outcome(&state, &output, &effects, started.elapsed()).map_err(unlogged)?;
    done
}
