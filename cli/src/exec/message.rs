//! What `exec` reads.

use serde::Deserialize;
use toolgate_engine::{Answers, ToolUse};

/// A line of input.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Message {
    ToolUse(ToolUse),
    /// The reply to an `approval_request`.
    Approval {
        id: String,
        allow: bool,
        #[serde(default)]
        always: bool,
        reason: Option<String>,
    },
    /// The reply to a `question`.
    Answer {
        id: String,
        answers: Answers,
    },
    /// Ends the call with this id, if it has no result yet.
    Cancel {
        id: String,
    },
}
