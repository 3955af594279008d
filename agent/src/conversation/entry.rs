//! The things that happen in a conversation. A transcript is a list of them, one a line.

use serde::{Deserialize, Serialize};
use toolgate_engine::{Notification, ToolResult};

use super::removable::Removable;
use crate::api::Reply;
use crate::context::Part;

/// One thing that happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Entry {
    /// The current system prompt. Once the model has replied, a change is sent as a note instead,
    /// so that the prompt cache and earlier thinking stay valid.
    Context(Vec<Part>),
    /// The user spoke.
    Prompt(Prompt),
    /// The model replied.
    Reply(Reply),
    /// A call ended.
    Result(Box<ToolResult>),
    /// A call gets no result from the engine: it was cut off, or was running at a crash.
    Unanswered {
        /// The call.
        id: String,
        /// What the model is told.
        text: String,
    },
    /// A background job sent news.
    News(Notification),
    /// toolgate tells the model something.
    Note(String),
    /// These deferred tools are offered in full from now on.
    Loaded(Vec<String>),
    /// A call of `ToolSearch` found these deferred tools, and its result is references to them.
    Referenced {
        /// The call.
        id: String,
        /// Their names.
        tools: Vec<String>,
    },
    /// The API refused something in the messages so far, and it is left out of them from now on.
    Removed(Removable),
    /// The directory that the model had moved to is out of reach, and calls now start in this one.
    Moved(String),
    /// The user took changes back. This is what the model is told of it.
    Undone(String),
    /// Plan mode began or ended.
    Planning(bool),
    /// All before this is replaced by a summary, except prompts that have had no reply.
    Summary(String),
    /// The prompts that have had no reply are dropped, since no request can hold them.
    Withdrawn,
    /// The model had nothing more to do.
    Rested {
        /// Whether jobs were still running, whose news would give it more.
        jobs: bool,
    },
    /// A new process resumed the session, and the old process's jobs have ended.
    JobsLost,
}

/// What a user said.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prompt {
    /// A unique id, so that a prompt which is delivered again after a crash is added only once.
    pub id: String,
    /// As it was typed.
    pub text: String,
    /// The instructions of the skill that it names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skill: Option<String>,
    /// The paired device that sent it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
}

impl Prompt {
    /// A prompt with a fresh id.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            id: crate::stored::random_digits(12),
            text: text.into(),
            skill: None,
            device: None,
        }
    }
}
