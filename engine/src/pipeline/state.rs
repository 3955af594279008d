//! The state of one call's decision, which each step of the pipeline updates.

use std::sync::Arc;

use serde_json::Value;
use toolgate_policy::Decision;
use toolgate_sandboxes::Refusal;

use super::call::Call;
use crate::audit::{Decider, Respondent};
use crate::judge::{Judge, Ruling};
use crate::message::ToolUse;
use crate::session::Session;
use crate::subject::Subject;
use crate::tool::About;

/// A call on its way to being allowed or denied.
#[derive(Clone)]
pub(super) struct CallState {
    pub(super) call: Arc<Call>,
    pub(super) request: ToolUse,
    /// For a review: what the client wants logged in place of the request's input.
    pub(super) logged_input: Option<Value>,
    /// Whether a hook changed the input.
    pub(super) is_rewritten: bool,
    /// `None` if the engine has no such tool.
    pub(super) about: Option<Arc<About>>,
    /// The policy in force when the call was decided.
    pub(super) judge: Judge,
    /// The policy's ruling on the call.
    pub(super) ruling: Ruling,
    /// The current decision. Hooks, a trial and the approver can move it away from the policy's verdict.
    pub(super) decision: Decision,
    /// Who made the current decision.
    pub(super) by: Decider,
    /// Who answered, once the approver has been asked.
    pub(super) approver: Option<Respondent>,
    /// The reason for the current decision.
    pub(super) reason: String,
    /// What the sandbox has refused so far: during a trial, or when a file tool's path was judged.
    pub(super) refused: Vec<Refusal>,
    /// What the `PreToolUse` hooks want the model to be told.
    pub(super) notes: Vec<String>,
}

impl CallState {
    /// A call that stands denied until it is given a ruling.
    pub(super) fn new(call: &Arc<Call>, request: ToolUse) -> Self {
        let judge = call.session.judge();
        Self {
            call: Arc::clone(call),
            about: call.session.tools.about(&request.name),
            request,
            logged_input: None,
            is_rewritten: false,
            ruling: judge.unjudged(),
            judge,
            decision: Decision::Deny,
            by: Decider::Engine,
            approver: None,
            reason: String::new(),
            refused: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// As [`CallState::new`], for a call that has no approver and takes no turn in the queue.
    pub(super) fn outside_queue(session: &Arc<Session>, request: ToolUse) -> Self {
        Self::new(&Arc::new(Call::new(session)), request)
    }

    /// Starts the decision afresh from what the policy said.
    pub(super) fn set_ruling(&mut self, ruling: Ruling) {
        let decision = match (ruling.verdict.decision, &ruling.subject) {
            (decision, Subject::Line { .. }) => decision,
            // Only a command has a trial run. Any other call is asked about.
            (Decision::Try, _) => Decision::Ask,
            (decision, _) => decision,
        };
        self.set_decision(decision, Decider::Rule, ruling.verdict.reason.clone());
        self.refused = ruling.refusal.iter().cloned().collect();
        self.ruling = ruling;
    }

    pub(super) fn set_decision(&mut self, decision: Decision, by: Decider, reason: String) {
        (self.decision, self.by, self.reason) = (decision, by, reason);
    }

    /// The deciding rule, as `file:line`.
    pub(super) fn rule(&self) -> Option<String> {
        self.ruling.verdict.rule.as_ref().map(ToString::to_string)
    }
}
