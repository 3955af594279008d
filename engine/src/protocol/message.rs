//! The messages, in both directions.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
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
#[derive(Debug)]
#[non_exhaustive]
pub enum Outgoing<'a> {
    /// The answer to [`Incoming::Hello`].
    Hello(Hello),
    /// The id of an [`Incoming::ListTools`], and the tools.
    Tools(String, Vec<Definition>),
    /// The id of a call whose output was asked for, and news of its command.
    Progress(&'a str, Progress),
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

/// A line of output.
// It is `Outgoing` as it is written, and so what the schema describes.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", rename = "Outgoing")]
pub(super) enum Written<'a> {
    /// The answer to `hello`.
    Hello(&'a Hello),
    /// The answer to `list_tools`.
    Tools {
        /// The request's id.
        id: &'a str,
        /// The tools, as the Messages API takes them.
        tools: &'a [Definition],
    },
    /// A piece of a command's output, with known credentials replaced as in a result.
    Output {
        /// The call's id.
        id: &'a str,
        /// Where the command wrote it.
        channel: Channel,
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
        message: &'a str,
        /// The call that the line was meant to be, which gets no result.
        #[serde(skip_serializing_if = "Option::is_none")]
        tool_use_id: Option<&'a str>,
    },
    /// A call waits for an `answer`.
    Question {
        /// The call's id.
        id: &'a str,
        /// What the user is asked.
        questions: &'a [Question],
    },
    // Each of these has a `type` of its own.
    #[serde(untagged)]
    Result(&'a ToolResult),
    #[serde(untagged)]
    Notification(&'a Notification),
    #[serde(untagged)]
    ApprovalRequest(&'a ApprovalRequest),
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Bytes<'a> {
    /// Bytes that are UTF-8.
    Text(&'a str),
    /// Any others.
    Base64(String),
}

impl Serialize for Outgoing<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let written = match self {
            Self::Hello(hello) => Written::Hello(hello),
            Self::Tools(id, tools) => Written::Tools { id, tools },
            Self::Progress(id, Progress::Rerun) => Written::Rerun { id },
            Self::Progress(id, Progress::Output(channel, bytes)) => Written::Output {
                id,
                channel: *channel,
                bytes: match str::from_utf8(bytes) {
                    Ok(text) => Bytes::Text(text),
                    Err(_) => Bytes::Base64(BASE64_STANDARD.encode(bytes)),
                },
            },
            Self::Result(result, _) => Written::Result(result),
            Self::Notification(news) => Written::Notification(news),
            Self::Error(message) => Written::Error {
                message,
                tool_use_id: None,
            },
            Self::BadCall { id, message } => Written::Error {
                message,
                tool_use_id: Some(id),
            },
            Self::ApprovalRequest(request) => Written::ApprovalRequest(request),
            Self::Question(id, questions) => Written::Question { id, questions },
        };
        written.serialize(to)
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
