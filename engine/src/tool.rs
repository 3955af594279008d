//! What a tool says of itself, and what it returns.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Serialize;
use serde_json::Value;
use toolgate_policy::Grant;
use toolgate_policy::tools::{Effect, ToolSpec};

use crate::audit::{Respondent, Status};
use crate::message::Image;

/// The most characters in a result's text, unless the tool says otherwise.
pub const MAX_OUTPUT_CHARS: usize = 30_000;

/// A tool as a model is told of it. Serialises as the Messages API takes it.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Definition {
    /// Its name.
    pub name: String,
    /// What it is for.
    pub description: String,
    /// The JSON Schema of its input.
    pub input_schema: Value,
    /// Whether it changes nothing.
    #[serde(skip)]
    pub read_only: bool,
    /// Whether to show only its name until `ToolSearch` loads it.
    #[serde(skip)]
    pub deferred: bool,
}

/// A session's tools, for code that may list them but not run them.
pub(crate) trait ToolList: Send + Sync {
    fn about(&self, name: &str) -> Option<Arc<About>>;
    fn definitions(&self) -> Vec<Definition>;
}

/// The schema of `T` as models are shown it: self-contained, and with nothing but the fields.
pub fn schema_of<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    (settings.inline_subschemas, settings.meta_schema) = (true, None);
    let settings = settings.with_transform(RecursiveTransform(drop_rust_format));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.remove("description");
    schema.to_value()
}

/// schemars puts a number's Rust type, such as `uint`, in `format`, and strict validators refuse that.
pub(crate) fn drop_rust_format(schema: &mut Schema) {
    let format = schema.get("format").and_then(Value::as_str);
    if format.is_some_and(|format| format.starts_with("uint") || format.starts_with("int")) {
        schema.remove("format");
    }
}

/// A tool's name, description and properties. Start from [`About::new`], since fields are added.
#[derive(Clone, Debug)]
pub struct About {
    /// What models and rules call it.
    pub name: Cow<'static, str>,
    /// For a model: what it is for, when not to use it, its traps.
    pub description: Cow<'static, str>,
    /// Whether it changes nothing, and so may run beside other such calls.
    pub read_only: bool,
    /// Whether a model sees only its name until `ToolSearch` loads it.
    pub deferred: bool,
    /// The most characters in its result. The middle of a longer one goes to a file.
    pub max_chars: usize,
    /// The digest of the WASI module behind it, for a plugin.
    pub module: Option<String>,
    /// For an MCP server's tool: the sandbox of the server's process, which replaces the one that a rule names.
    pub sandbox: Option<Arc<Grant>>,
}

impl About {
    /// A tool that is always shown in full. It may change things, unless [`ToolSpec`] knows otherwise.
    pub fn new(
        name: impl Into<Cow<'static, str>>,
        description: impl Into<Cow<'static, str>>,
    ) -> Self {
        let name = name.into();
        let only_reads = |spec: &ToolSpec| matches!(spec.effect, Effect::Reads | Effect::Fetches);
        Self {
            read_only: ToolSpec::built_in(&name).is_some_and(only_reads),
            name,
            description: description.into(),
            deferred: false,
            max_chars: MAX_OUTPUT_CHARS,
            module: None,
            sandbox: None,
        }
    }

    /// Marks it as changing nothing.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        self.read_only = true;
        self
    }

    /// Marks it as rarely used.
    #[must_use]
    pub fn deferred(mut self) -> Self {
        self.deferred = true;
        self
    }
}

/// What a tool made. The engine bounds it, and adds what the sandbox refused.
#[derive(Clone, Debug, Default)]
pub struct Output {
    /// The text for the model.
    pub text: String,
    /// Images for the model.
    pub images: Vec<Image>,
    /// How it ended. Anything but [`Status::Ok`] is an error result.
    pub status: Status,
    /// A program's exit status.
    pub exit_code: Option<i32>,
    /// Remarks that follow the text, and are never cut from it.
    pub notes: Vec<String>,
    /// Who answered, for the log, if the tool itself put something to the approver.
    pub answered_by: Option<Respondent>,
    /// The digest of the whole output, if the tool streamed it and `text` is already bounded.
    pub(crate) streamed: Option<String>,
    /// Whether `text` is a job's output, which was already redacted under that job's own grant.
    pub(crate) is_redacted: bool,
    /// The directory that the shell ended in, if it changed.
    pub(crate) cwd: Option<PathBuf>,
    /// Whether, and when, the sandbox itself failed.
    pub(crate) fault: Option<Fault>,
}

/// When toolgate's own machinery failed a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// Nothing ran.
    BeforeStart,
    /// The command was ended with its sandbox.
    WhileRunning,
}

impl Output {
    /// A success.
    pub fn text(text: impl Into<String>) -> Self {
        Self::ended(Status::Ok, text)
    }

    /// This output, as the result of an answer from `who`.
    #[must_use]
    pub fn answered_by(mut self, who: Respondent) -> Self {
        self.answered_by = Some(who);
        self
    }

    /// Adds a remark.
    pub(crate) fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Output with any status.
    pub fn ended(status: Status, text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            status,
            ..Self::default()
        }
    }
}

/// The result of a command that did not start.
pub(crate) fn not_started(cause: ToolError) -> Output {
    Output {
        fault: Some(Fault::BeforeStart),
        ..Output::ended(Status::Error, format!("Nothing ran: {cause}"))
    }
}

/// Returns a [`ToolError`] with a formatted message.
macro_rules! bail {
    ($($message:tt)+) => {
        return Err($crate::ToolError::new(format!($($message)+)))
    };
}

/// Returns a [`ToolError`] with a formatted message, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            $crate::tool::bail!($($message)+);
        }
    };
}

pub(crate) use {bail, ensure};

/// Why a call failed, in words that tell the model how to mend it. Any error converts into one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolError(String);

impl ToolError {
    /// An error with this text.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl<E: std::error::Error> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

impl std::fmt::Display for ToolError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
