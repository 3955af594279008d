//! The messages, in both directions.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Mutex;

use crate::{
    Answers, ApprovalRequest, Channel, Definition, Notification, Progress, Question, ToolResult,
    ToolUse,
};

/// The protocol's version. New messages and fields leave it as it is; a change to an old one raises it.
pub const VERSION: u32 = 1;

/// A line of input.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Incoming {
    /// Asks about the session, for a client that stays connected and matches results by id. From now
    /// on no result waits for an earlier one, and the end of input cancels the calls that are open.
    Hello,
    /// Asks for the tools.
    ListTools {
        /// What the answer will be matched by.
        id: String,
    },
    /// A call.
    ToolUse(ToolUse),
    /// A call whose command's output also comes in `output` messages while it runs.
    StreamToolUse(ToolUse),
    /// A `Bash` call for a program to read. Its output comes whole in `output` messages, and its result
    /// has only toolgate's remarks. It has no default timeout, starts where the session did, and runs
    /// beside other such calls.
    Run {
        /// What the result will be matched by.
        id: String,
        /// As for `Bash`.
        input: Value,
        /// The command's standard input, in Base64.
        #[serde(default, deserialize_with = "from_base64")]
        #[schemars(with = "String", default = "String::new")]
        stdin: Vec<u8>,
        /// Whether standard error goes where standard output does, which keeps their order.
        #[serde(default)]
        merge_stderr: bool,
        /// Whether the processes that it leaves running go on as a background job. If not, they are ended.
        #[serde(default)]
        linger: bool,
    },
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

fn from_base64<'de, D: Deserializer<'de>>(field: D) -> Result<Vec<u8>, D::Error> {
    let decoded = BASE64_STANDARD.decode(String::deserialize(field)?);
    decoded.map_err(|error| de::Error::custom(format!("`stdin` is not Base64: {error}")))
}

/// What a client is told of its session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Hello {
    /// The version of the protocol.
    pub version: u32,
    /// The version of toolgate.
    pub toolgate: &'static str,
    /// The session's id, as the log has it.
    pub session: String,
    /// The workspace.
    pub workspace: String,
    /// Where the session started, and so where each `run` does.
    pub cwd: String,
}

/// A line of output.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outgoing<'a> {
    /// The answer to `hello`.
    Hello(Hello),
    /// The answer to `list_tools`.
    Tools {
        /// The request's id.
        id: String,
        /// The tools, as the Messages API takes them.
        tools: Vec<Definition>,
    },
    /// A piece of a command's output, with known credentials replaced as in a result.
    Output {
        /// The call's id.
        id: &'a str,
        /// Where the command wrote it.
        channel: Channel,
        /// What it wrote.
        #[serde(flatten)]
        bytes: Bytes<'a>,
    },
    /// The call's output so far was that of a trial which was stopped. Its command now starts again.
    Rerun {
        /// The call's id.
        id: &'a str,
    },
    /// A line of input was bad. The session goes on.
    Error {
        /// What was wrong.
        message: String,
        /// The call that the line was meant to be, which gets no result.
        #[serde(skip_serializing_if = "Option::is_none")]
        tool_use_id: Option<String>,
    },
    /// A call waits for an `answer`.
    Question {
        /// The call's id.
        id: &'a str,
        /// What the user is asked.
        questions: &'a [Question],
    },
    // Each of these has a `type` of its own.
    /// A call's result.
    #[serde(untagged)]
    Result(#[schemars(with = "ToolResult")] Labelled),
    /// News of a background job.
    #[serde(untagged)]
    Notification(Notification),
    /// A call waits for an `approval`.
    #[serde(untagged)]
    ApprovalRequest(&'a ApprovalRequest),
}

/// A call's result, which is all that is serialised, and what [`Sink::label`] made of the call.
#[derive(Debug, Serialize)]
#[serde(transparent)]
pub struct Labelled(pub Box<ToolResult>, #[serde(skip)] pub String);

/// A piece of output.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Bytes<'a> {
    /// Bytes that are UTF-8.
    Text(&'a str),
    /// Any others.
    Base64(String),
}

impl<'a> Outgoing<'a> {
    /// The message for the progress of the call `id`.
    pub(super) fn progress(id: &'a str, news: &'a Progress) -> Self {
        let Progress::Output(channel, bytes) = news else {
            return Self::Rerun { id };
        };
        let bytes = match str::from_utf8(bytes) {
            Ok(text) => Bytes::Text(text),
            Err(_) => Bytes::Base64(BASE64_STANDARD.encode(bytes)),
        };
        let channel = *channel;
        Self::Output { id, channel, bytes }
    }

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

    /// A label to keep until the call's result comes, for a sink that shows calls and results together.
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
