//! What the pipeline tells the log.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use toolgate_policy::grant::name_matches;
use toolgate_sandboxes::Report;

use super::state::CallState;
use crate::audit::{AuditError, Decided, Durability, Ended, Event, digest};
use crate::{Decision, Output, Permit, Subject, ToolUse};

/// Input fields that hold a file's content, in the tools of the agents that toolgate guards.
const CONTENT_FIELDS: [&str; 5] = ["content", "old_string", "new_string", "new_source", "edits"];

/// Records a call that goes no further.
pub(super) fn denial(state: &CallState) -> Result<(), AuditError> {
    append(state, Event::Decision(decided(state)), Durability::Written)
}

/// Records a call that is about to start. If it can change anything, the record reaches the disk first.
pub(super) fn start(permit: &Permit) -> Result<(), AuditError> {
    let state = &permit.state;
    let changes = match state.ruling.subject {
        Subject::Line { .. } => permit.is_escape() || permit.grant().can_change(),
        _ => state.tool.as_ref().is_none_or(|tool| !tool.about.read_only),
    };
    let record = Decided {
        sandbox: Some(permit.sandbox().to_owned()),
        tier: permit.tier.clone(),
        ..decided(state)
    };
    let durability = if changes {
        Durability::Synced
    } else {
        Durability::Written
    };
    append(state, Event::Decision(record), durability)
}

/// Records a call that a client is left to carry out. A command gets its own record when it starts.
pub(super) fn handover(state: &CallState) -> Result<(), AuditError> {
    append(state, Event::Decision(decided(state)), Durability::Written)
}

/// Records that a running command may reach one more host.
pub(super) fn host_approval(state: &CallState) -> Result<(), AuditError> {
    append(state, Event::Decision(decided(state)), Durability::Synced)
}

/// Records what a run did.
pub(super) fn outcome(
    permit: &Permit,
    output: &Output,
    report: &Report,
    duration: Duration,
) -> Result<(), AuditError> {
    let record = Ended {
        call: permit.state.call.number,
        status: output.status,
        exit_code: output.exit_code,
        duration_us: duration.as_micros().try_into().unwrap_or(u64::MAX),
        output: output
            .streamed
            .clone()
            .unwrap_or_else(|| digest(output.text.as_bytes())),
        programs: as_text(&report.programs),
        changed: as_text(&report.changed),
        connections: report.connections.iter().cloned().collect(),
        refused: report.refused.clone(),
        truncated: report.truncated,
    };
    append(&permit.state, Event::Outcome(record), Durability::Written)
}

fn decided(state: &CallState) -> Decided {
    Decided {
        call: state.call.number,
        tool_use_id: state.request.id.clone(),
        tool: state.request.name.clone(),
        input: without_contents(&state.request),
        cwd: state.call.cwd.clone(),
        kind: state.ruling.kind,
        wanted: state.ruling.wanted.clone(),
        verdict: state.ruling.verdict.decision,
        allowed: state.decision <= Decision::Try,
        by: state.by,
        rule: state.rule(),
        reason: state.reason.clone(),
        policy: state.judge.policy.digest().to_owned(),
        sandbox: None,
        tier: None,
        module: state
            .tool
            .as_ref()
            .and_then(|tool| tool.about.module.clone()),
    }
}

fn append(state: &CallState, mut event: Event, durability: Durability) -> Result<(), AuditError> {
    // What one sandbox printed, a model can repeat in a call that runs in another, or in none.
    let (engine, granted) = (&state.call.engine, state.judge.policy.granted_variables());
    if !granted.is_empty() {
        let setup = engine.setup();
        let variables = setup
            .env
            .iter()
            .map(|(name, value)| (name.to_string_lossy(), value.to_string_lossy()));
        event.conceal(
            &variables
                .filter(|(name, _)| granted.iter().any(|pattern| name_matches(pattern, name)))
                .collect::<Vec<_>>(),
        );
    }
    engine
        .session
        .shared
        .log
        .append(engine.origin(), &event, durability)
}

/// A tool's input, with the digests of file contents in their place.
pub(super) fn without_contents(request: &ToolUse) -> Value {
    let Value::Object(fields) = &request.input else {
        return request.input.clone();
    };
    let holds_content = |field: &str| match request.name.as_str() {
        // A call that misspells `content` is recorded too.
        "Write" | "Edit" => !matches!(field, "file_path" | "path" | "replace_all"),
        _ => CONTENT_FIELDS.contains(&field),
    };
    let logged = |(name, value): (&String, &Value)| {
        let value = match value {
            _ if !holds_content(name) => value.clone(),
            Value::String(text) => digest(text.as_bytes()).into(),
            other => digest(other.to_string().as_bytes()).into(),
        };
        (name.clone(), value)
    };
    Value::Object(fields.iter().map(logged).collect())
}

pub(super) fn as_text<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<String> {
    paths
        .into_iter()
        .map(|path| path.display().to_string())
        .collect()
}
