//! Ends a call that will not run. Each of these endings is logged as a denial.

use toolgate_policy::Decision;

use super::record;
use super::state::CallState;
use crate::audit::{Decider, Durability, Kind};
use crate::judge::sentence;
use crate::message::{Content, Meta, ToolResult, ToolUse};
use crate::session::Denial;
use crate::text::head;
use crate::tool::MAX_OUTPUT_CHARS;

/// The result of a pipeline step. The error is the final result of a call that goes no further.
pub(super) type Step<T> = Result<T, Box<ToolResult>>;

pub(super) const CANCELLED: &str = "The call was cancelled before it started.";

impl CallState {
    /// Waits for a step before the run, unless the call is cancelled first.
    pub(super) async fn unless_cancelled<T>(&self, step: impl Future<Output = T>) -> Step<T> {
        let done = self.call.cancel.run_until_cancelled(step).await;
        done.ok_or_else(|| self.abandon(CANCELLED.into()))
    }

    /// Ends a call that is not permitted.
    pub(super) fn deny(&self, by: Decider, reason: String) -> Box<ToolResult> {
        let text = format!("Denied: {}", sentence(&reason)) + advice_on_denial(self, by);
        self.note_denial(reason.clone());
        self.end(by, reason, &text)
    }

    /// Counts the call among the session's denials, as `--fail-on-deny` lists them.
    pub(super) fn note_denial(&self, reason: String) {
        let input = record::loggable_input(self);
        self.call.session.note_denial(Denial {
            request: ToolUse::new(&self.request.id, &self.request.name, input),
            rule: self.rule(),
            reason,
        });
    }

    /// Denies a call that cannot be judged, such as one with invalid input.
    pub(super) fn reject(&self, reason: String) -> Box<ToolResult> {
        self.note_denial(reason.clone());
        self.abandon(reason)
    }

    /// Ends a call that was cancelled or is bound to fail. It does not count for `--fail-on-deny`.
    pub(super) fn abandon(&self, reason: String) -> Box<ToolResult> {
        self.end(Decider::Engine, reason.clone(), &reason)
    }

    /// Ends a call because toolgate itself failed.
    pub(super) fn fail(&self, reason: String) -> Box<ToolResult> {
        let mut result = self.abandon(reason);
        result.meta.failed = true;
        result
    }

    fn end(&self, by: Decider, reason: String, text: &str) -> Box<ToolResult> {
        let mut state = self.clone();
        state.set_decision(Decision::Deny, by, reason);
        let mut result = denied(state.request.id.clone(), text);
        result.meta.verdict = state.ruling.verdict.decision;
        result.meta.rule = state.rule();
        // The call is denied even if the log cannot be written; `failed` tells the caller of that error.
        result.meta.failed = record::decision(&state, Durability::Written).is_err();
        result.meta.refused = state.refused;
        Box::new(result)
    }
}

/// What follows the reason in a denial.
fn advice_on_denial(state: &CallState, by: Decider) -> &'static str {
    let for_a_model = state.call.streams.is_none();
    if for_a_model && !by.is_approver() && state.ruling.kind == Kind::Unsandboxed {
        " Run it in the sandbox, and ask for what it lacks with `permissions`."
    } else if by == Decider::Engine
        && state.decision == Decision::Ask
        && state.ruling.kind == Kind::Call
        && state.call.session.setup().has_untrusted_policy()
    {
        " The workspace's policy allows nothing until the user has run `toolgate trust`."
    } else {
        ""
    }
}

/// The result of a call whose task panicked.
pub(super) fn panicked(id: String) -> ToolResult {
    let text =
        "toolgate failed while it handled this call. The audit log shows whether it started.";
    let mut result = denied(id, text);
    result.meta.failed = true;
    result
}

fn denied(tool_use_id: String, text: &str) -> ToolResult {
    ToolResult {
        tool_use_id,
        is_error: true,
        content: Content::Text(head(text, MAX_OUTPUT_CHARS).to_owned()),
        meta: Meta::default(),
    }
}
