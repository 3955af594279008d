//! What a hook answers, in Claude Code's JSON.

use serde::Deserialize;
use serde_json::{Map, Value};
use toolgate_policy::Decision;

use crate::text::head;

/// How much of a hook's own words reaches the model.
const MAX_CHARS: usize = 10_000;

/// A hook's answer. Unknown fields are ignored; a known field with an unknown value is a failure.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Reply {
    #[serde(rename = "continue")]
    should_continue: Option<bool>,
    stop_reason: Option<String>,
    decision: Option<Answer>,
    reason: Option<String>,
    #[serde(rename = "hookSpecificOutput")]
    pub(super) specific: Specific,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Specific {
    permission_decision: Option<Answer>,
    permission_decision_reason: Option<String>,
    pub(super) updated_input: Option<Map<String, Value>>,
    additional_context: Option<String>,
    pub(super) worktree_path: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Answer {
    #[serde(alias = "approve")]
    Allow,
    /// `defer` puts a call off until someone has looked at it, which here is to ask.
    #[serde(alias = "defer")]
    Ask,
    #[serde(alias = "block")]
    Deny,
}

impl Reply {
    /// What exit status 2 stands for.
    pub(super) fn blocking(reason: &str) -> Self {
        Self {
            decision: Some(Answer::Deny),
            reason: Some(reason.to_owned()),
            ..Self::default()
        }
    }

    /// Whether it has `"continue": false`, which stops the agent altogether.
    pub(super) fn halts(&self) -> bool {
        self.should_continue == Some(false)
    }

    /// The strictest of `continue`, `decision` and `permissionDecision`.
    pub(super) fn decision(&self) -> Option<Decision> {
        let halt = self.halts().then_some(Answer::Deny);
        let strictest = halt.max(self.decision.max(self.specific.permission_decision));
        strictest.map(|answer| match answer {
            Answer::Allow => Decision::Allow,
            Answer::Ask => Decision::Ask,
            Answer::Deny => Decision::Deny,
        })
    }

    /// The reason that it gives.
    pub(super) fn reason(&self) -> Option<&str> {
        let reasons = [
            &self.specific.permission_decision_reason,
            &self.reason,
            &self.stop_reason,
        ];
        let mut given = reasons.into_iter().flatten().map(|reason| reason.trim());
        let reason = given.find(|reason| !reason.is_empty())?;
        Some(head(reason, MAX_CHARS))
    }

    /// What it wants the model to be told.
    pub(super) fn note(&self) -> Option<String> {
        let note = self.specific.additional_context.as_deref()?.trim();
        (!note.is_empty()).then(|| head(note, MAX_CHARS).to_owned())
    }
}
