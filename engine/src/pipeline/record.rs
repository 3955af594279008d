//! Builds a call's records and appends them to the audit log.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use toolgate_policy::Decision;
use toolgate_policy::tools::holds_content;
use toolgate_sandboxes::Report;

use super::state::CallState;
use crate::audit::{AuditError, Changed, Decided, Durability, Ended, Event, Respondent, digest};
use crate::message::Holding;
use crate::program::SOCKET_VARIABLE;
use crate::system::variable;
use crate::tool::Output;

/// What a run did. Its lists are short enough for a record and a result.
pub(super) struct Effects {
    pub(super) report: Report,
    pub(super) changed: Changed,
    pub(super) held: Option<HeldPaths>,
}

impl Effects {
    /// The effects of a change that had no sandbox report.
    pub(super) fn of(changed: Changed) -> Self {
        Self {
            report: Report::default(),
            changed,
            held: None,
        }
    }
}

/// The protected paths whose changes were held, what became of those changes, and a note for the model.
pub(super) struct HeldPaths {
    pub(super) paths: Vec<String>,
    pub(super) holding: Holding,
    pub(super) note: String,
}

/// Records the call's current decision.
pub(super) fn decision(state: &CallState, durability: Durability) -> Result<(), AuditError> {
    append(state, Event::Decision(decided(state)), durability)
}

/// Records a call that is about to start in `sandbox`.
pub(super) fn start(
    state: &CallState,
    sandbox: &str,
    tier: Option<String>,
    durability: Durability,
) -> Result<(), AuditError> {
    let record = Decided {
        sandbox: Some(sandbox.to_owned()),
        // Only commands, servers and plugins have an environment, and they all have a tier.
        variables: tier.as_ref().map(|_| variables(state)).unwrap_or_default(),
        tier,
        ..decided(state)
    };
    append(state, Event::Decision(record), durability)
}

/// Records what a run did.
pub(super) fn outcome(
    state: &CallState,
    output: &Output,
    effects: &Effects,
    duration: Duration,
) -> Result<(), AuditError> {
    let record = ended(state, output, effects, duration);
    append(state, Event::Outcome(record), Durability::Written)
}

pub(super) fn ended(
    state: &CallState,
    output: &Output,
    effects: &Effects,
    took: Duration,
) -> Ended {
    let Effects {
        report, changed, ..
    } = effects;
    // A wrapped program's requests on toolgate's own socket are logged as calls, not as connections.
    let setup = state.call.session.setup();
    let socket = variable(&setup.env, SOCKET_VARIABLE);
    let connections = (report.connections.iter()).filter(|to| socket != Some(to.target.as_ref()));
    Ended {
        call: state.call.number,
        tool_use_id: None,
        status: output.status,
        exit_code: output.exit_code,
        approver: output.answered_by.clone().map(|who| Respondent {
            reason: None,
            ..who
        }),
        duration_us: took.as_micros().try_into().unwrap_or(u64::MAX),
        output: output
            .streamed
            .clone()
            .unwrap_or_else(|| digest(output.text.as_bytes())),
        programs: as_text(&report.programs),
        stand_ins: as_text(&report.stand_ins),
        changed: changed.paths.clone(),
        changed_count: changed.count,
        change: changed.id.clone(),
        change_digest: changed.digest.clone(),
        unsaved: changed.unsaved.clone(),
        refused_count: report.refused_count,
        connections: connections.cloned().collect(),
        used: report.used.iter().cloned().collect(),
        refused: report.refused.clone(),
        truncated: report.truncated,
    }
}

fn decided(state: &CallState) -> Decided {
    Decided {
        call: state.call.number,
        tool_use_id: state.request.id.clone(),
        tool: state.request.name.clone(),
        input: loggable_input(state),
        cwd: state.call.cwd.clone(),
        kind: state.ruling.kind,
        wanted: state.ruling.wanted.clone(),
        verdict: state.ruling.verdict.decision,
        allowed: state.decision <= Decision::Try,
        by: state.by,
        approver: state.approver.clone().filter(|_| state.by.is_approver()),
        variables: Vec::new(),
        rule: state.rule(),
        reason: state.reason.clone(),
        policy: state.judge.policy.digest().to_owned(),
        sandbox: None,
        tier: None,
        module: state.about.as_ref().and_then(|about| about.module.clone()),
    }
}

/// The variables that are set, and that the call's sandbox passes on by an `env` grant.
fn variables(state: &CallState) -> Vec<String> {
    let (setup, grant) = (state.call.session.setup(), &state.ruling.verdict.grant);
    let names = setup.env.iter().filter_map(|(name, _)| name.to_str());
    let granted =
        names.filter(|name| state.decision != Decision::Try && grant.passes_variable(name));
    // A secret's variable holds a dummy, even if `env` names it too.
    let granted = granted.filter(|name| grant.secrets.iter().all(|it| it.name != *name));
    granted.map(String::from).collect()
}

/// Masks credentials in `event`, and appends it to the log.
pub(super) fn append(
    state: &CallState,
    mut event: Event,
    durability: Durability,
) -> Result<(), AuditError> {
    let session = &state.call.session;
    session.setup().conceal(&mut event, &state.judge.policy);
    session
        .shared
        .log
        .append(&session.origin, &event, durability)
}

/// A tool's input, with each file content replaced by its digest.
pub(super) fn loggable_input(state: &CallState) -> Value {
    let input = state.logged_input.as_ref().unwrap_or(&state.request.input);
    let Value::Object(fields) = input else {
        return input.clone();
    };
    let logged = |(name, value): (&String, &Value)| {
        let value = match value {
            _ if !holds_content(&state.request.name, name) => value.clone(),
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
