//! What goes into the engine and what comes out. Each type serialises as its JSON Lines message.

use std::borrow::Cow;
use std::path::PathBuf;

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Value, json};
use toolgate_policy::Decision;
use toolgate_sandboxes::Refusal;

/// Adds to a struct's schema the `type` that serde writes for it, which schemars leaves out.
pub(crate) fn tagged(name: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| {
        if let Some(Value::Object(properties)) = schema.get_mut("properties") {
            properties.shift_insert(0, "type".into(), json!({"type": "string", "const": name}));
        }
        if let Some(Value::Array(required)) = schema.get_mut("required") {
            required.insert(0, "type".into());
        }
    }
}

/// A model's request to use a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename = "tool_use")]
#[schemars(rename = "Call")]
pub struct ToolUse {
    /// What the result will be matched by.
    #[serde(deserialize_with = "id")]
    pub id: String,
    /// The tool.
    #[serde(deserialize_with = "name")]
    pub name: String,
    /// Its input.
    #[serde(default = "no_input")]
    pub input: Value,
}

// Inside a tagged message, serde's own error does not say which field has the wrong type.
fn id<'de, D: Deserializer<'de>>(field: D) -> Result<String, D::Error> {
    String::deserialize(field).map_err(|error| de::Error::custom(format!("`id`: {error}")))
}

fn name<'de, D: Deserializer<'de>>(field: D) -> Result<String, D::Error> {
    String::deserialize(field).map_err(|error| de::Error::custom(format!("`name`: {error}")))
}

fn no_input() -> Value {
    Value::Object(serde_json::Map::new())
}

impl ToolUse {
    /// A request to use the tool `name`.
    pub fn new(id: impl Into<String>, name: impl Into<String>, input: Value) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            input,
        }
    }

    /// The part of the input that says most about the call: its command, path, pattern or address.
    /// It is the model's text, so pass it through [`visible`](crate::visible) before a terminal sees it.
    pub fn gist(&self) -> Cow<'_, str> {
        const FIELDS: &[&str] = &[
            "command",
            "file_path",
            "pattern",
            "url",
            "query",
            "task_id",
            "skill",
            "plan",
            "message",
            "description",
            "change",
        ];
        let text = FIELDS.iter().find_map(|key| self.input.get(key)?.as_str());
        let text = text.or_else(|| self.input.pointer("/questions/0/question")?.as_str());
        text.map_or_else(|| self.input.to_string().into(), Cow::from)
    }
}

/// The answer to a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename = "tool_result")]
#[schemars(rename = "ToolResult", transform = tagged("tool_result"))]
pub struct ToolResult {
    /// The request's id.
    pub tool_use_id: String,
    /// Whether the call was denied or failed.
    pub is_error: bool,
    /// What the model is told.
    pub content: Content,
    /// What the host is told.
    pub meta: Meta,
}

/// A result's content, as the Messages API takes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Content {
    /// Text alone.
    Text(String),
    /// Text and images.
    Blocks(Vec<Block>),
}

impl Content {
    /// The text, without any images.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::Blocks(blocks) => {
                let texts = blocks.iter().filter_map(|block| match block {
                    Block::Text { text } => Some(text.as_str()),
                    Block::Image { .. } => None,
                });
                texts.collect::<Vec<_>>().join("\n").into()
            }
        }
    }
}

/// One part of a result's content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    /// Text.
    Text {
        /// The text.
        text: String,
    },
    /// An image.
    Image {
        /// Its bytes.
        source: Image,
    },
}

/// An image in a result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename = "base64")]
#[schemars(rename = "Image", transform = tagged("base64"))]
pub struct Image {
    /// Its type, such as `image/png`.
    pub media_type: String,
    /// Its bytes, in Base64.
    pub data: String,
}

/// How a call was decided, and what it did. The default is a denial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Meta {
    /// How it ended: `allow` or `deny`.
    pub decision: Decision,
    /// What the policy said, which may also be `try` or `ask`.
    pub verdict: Decision,
    /// The deciding rule, as `file:line`.
    pub rule: Option<String>,
    /// The sandbox that it ran in; `none` after an escape.
    pub sandbox: Option<String>,
    /// What enforced that sandbox: `landlock`, `seccomp` or `wasi`.
    pub tier: Option<String>,
    /// A command's exit status.
    pub exit_code: Option<i32>,
    /// Whether it ran out of time.
    pub timed_out: bool,
    /// What the sandbox refused.
    pub refused: Vec<Refusal>,
    /// The paths that it made, changed or removed.
    pub changed: Vec<String>,
    /// The env files that it read stand-ins for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stand_ins: Vec<String>,
    /// The protected paths whose changes were held.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<String>,
    /// What became of those changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holding: Option<Holding>,
    /// How many things it was refused. `refused` lists the first 200, and the journal the rest.
    #[serde(default)]
    pub refused_count: usize,
    /// How many paths it changed. `changed` lists the first 200, and the journal all.
    #[serde(default)]
    pub changed_count: usize,
    /// The id of its change in the journal, if it made or held any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<String>,
    /// Why that change cannot be wholly undone, if it cannot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsaved: Option<String>,
    /// Whether `refused` or `changed` was cut short.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// Whether toolgate itself failed: it had no sandbox, or could not write the log.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
    /// The job that a background call goes on as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
    /// The directory that a command moved to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
}

impl Meta {
    /// How the call was decided, in a word: `allowed`, `tried`, `approved` or `denied`.
    pub fn outcome(&self) -> &'static str {
        match (self.decision, self.verdict, self.sandbox.as_deref()) {
            (Decision::Allow, Decision::Allow, _) => "allowed",
            (Decision::Allow, Decision::Try, Some("readonly")) => "tried",
            (Decision::Allow, ..) => "approved",
            _ => "denied",
        }
    }
}

/// What became of a call's held changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Holding {
    /// They were accepted, and made.
    Applied,
    /// They were turned down, or could not be made.
    Dropped,
    /// Nobody answered, so they are in the journal.
    Waiting,
}

/// News of a background job: it ended, or a `Monitor` saw lines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename = "notification")]
#[non_exhaustive]
#[schemars(rename = "Notification", transform = tagged("notification"))]
pub struct Notification {
    /// The job.
    pub task_id: String,
    /// What the model is told.
    pub text: String,
}
