//! A call, and where its decision stands.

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
    /// What the log gets in place of the request's input.
    pub(super) logged_input: Option<Value>,
    /// Whether a hook changed the input.
    pub(super) is_rewritten: bool,
    /// `None` if the engine has no such tool.
    pub(super) about: Option<Arc<About>>,
    /// The policy that it was decided by.
    pub(super) judge: Judge,
    /// What that policy said.
    pub(super) ruling: Ruling,
    /// Where it stands after the hooks, a trial and the approver.
    pub(super) decision: Decision,
    /// Who put it there.
    pub(super) by: Decider,
    /// Who answered, if that was the approver.
    pub(super) approver: Option<Respondent>,
    /// Why.
    pub(super) reason: String,
    /// What the sandbox refused on the way: to a trial, or to a path as it was judged.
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
            // Only a command can be stopped at its first change.
            (Decision::Try, _) => Decision::Ask,
            (decision, _) => decision,
        };
        self.settle(decision, Decider::Rule, ruling.verdict.reason.clone());
        self.refused = ruling.refusal.iter().cloned().collect();
        self.ruling = ruling;
    }

    /// Moves the decision on.
    pub(super) fn settle(&mut self, decision: Decision, by: Decider, reason: String) {
        (self.decision, self.by, self.reason) = (decision, by, reason);
    }

    /// The deciding rule, as `file:line`.
    pub(super) fn rule(&self) -> Option<String> {
        self.ruling.verdict.rule.as_ref().map(ToString::to_string)
    }
}
