//! The messages, in both directions.

use std::io;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Mutex;

use crate::{Answers, ApprovalRequest, Notification, Question, ToolResult, ToolUse};

/// A line of input.
#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Incoming {
    /// A call.
    ToolUse(ToolUse),
    /// The reply to an `approval_request`.
    Approval {
        /// The call's id.
        id: String,
        /// Yes or no.
        allow: bool,
        /// Whether a yes also saves the suggested rule.
        #[serde(default)]
        always: bool,
        /// Whether that rule goes in the workspace's policy, and not in the user's own.
        #[serde(default)]
        share: bool,
        /// Who answered, for the log.
        by: Option<String>,
        /// Why, for the log. The model is told the reason for a no.
        reason: Option<String>,
    },
    /// The reply to a `question`.
    Answer {
        /// The call's id.
        id: String,
        /// The answer to each question.
        answers: Answers,
    },
    /// Ends a call, if it has no result yet.
    Cancel {
        /// The call's id.
        id: String,
    },
}

/// A line of output.
#[derive(Debug)]
#[non_exhaustive]
pub enum Outgoing<'a> {
    /// A call's result, with what [`Sink::label`] made of the call. The label is not serialised.
    Result(Box<ToolResult>, String),
    /// News of a background job.
    Notification(Notification),
    /// What was wrong with a line of input.
    Error(String),
    /// What was wrong with a line that was meant to be the call with this id. The call gets no result.
    BadCall {
        /// The call's id.
        id: String,
        /// What was wrong.
        message: String,
    },
    /// A call that waits for an [`Incoming::Approval`].
    ApprovalRequest(&'a ApprovalRequest),
    /// The id and the questions of a call that waits for an [`Incoming::Answer`].
    Question(&'a str, &'a [Question]),
}

impl Serialize for Outgoing<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Result(result, _) => result.serialize(to),
            Self::Notification(news) => news.serialize(to),
            Self::Error(message) => json!({"type": "error", "message": message}).serialize(to),
            Self::BadCall { id, message } => {
                json!({"type": "error", "message": message, "tool_use_id": id}).serialize(to)
            }
            Self::ApprovalRequest(request) => request.serialize(to),
            Self::Question(id, questions) => {
                json!({"type": "question", "id": id, "questions": questions}).serialize(to)
            }
        }
    }
}

impl Outgoing<'_> {
    /// The message as JSON, with a line feed.
    pub fn to_line(&self) -> io::Result<Vec<u8>> {
        let mut line = serde_json::to_vec(self)?;
        line.push(b'\n');
        Ok(line)
    }
}

/// Where output goes. Any async writer behind a [`Mutex`] is one, and is given JSON Lines.
pub trait Sink: Send + Sync + 'static {
    /// Writes one message whole. Several may be sent at once.
    fn send(&self, message: Outgoing<'_>) -> impl Future<Output = io::Result<()>> + Send;

    /// What to keep of a call until its result comes, for a sink that shows the two together.
    fn label(&self, _request: &ToolUse) -> String {
        String::new()
    }
}

impl<W: AsyncWrite + Unpin + Send + 'static> Sink for Mutex<W> {
    async fn send(&self, message: Outgoing<'_>) -> io::Result<()> {
        let (line, mut out) = (message.to_line()?, self.lock().await);
        out.write_all(&line).await?;
        out.flush().await
    }
}
