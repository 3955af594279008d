//! What a tool is.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde_json::Value;
use toolgate_policy::Grant;
use toolgate_sandboxes::Sandbox;

use crate::audit::Status;
use crate::{Engine, Image, Permit, Subject};

/// The most characters in a result's text, unless the tool says otherwise.
pub const MAX_OUTPUT_CHARS: usize = 30_000;

/// Something that a model can call. The engine runs it only with a [`Permit`].
///
/// A policy knows the built-in tools by name, and any `plugin__…` or `mcp__…`; a host's own tool
/// takes one of those two prefixes so that rules can name it.
pub trait Tool: Send + Sync + 'static {
    /// Its input. The doc comments of its fields are their descriptions in the schema.
    type Input: DeserializeOwned + JsonSchema + Send + Sync + 'static;

    /// Its name and nature.
    fn about(&self) -> About;

    /// The JSON Schema of its input.
    fn schema(&self) -> Value {
        schema_of::<Self::Input>()
    }

    /// Rejects input that has the right type and still cannot work, before anyone is asked about it.
    fn validate(&self, _input: &Self::Input) -> Result<(), ToolError> {
        Ok(())
    }

    /// What the call would do, such as a diff, for whoever is asked to approve it; or why it is
    /// bound to fail. Changes nothing.
    fn preview(
        &self,
        _input: &Self::Input,
        _context: PreviewContext<'_>,
    ) -> Result<Option<String>, ToolError> {
        Ok(None)
    }

    /// Does the work. When a call is cancelled this future is dropped, unless the call's subject is
    /// a line or a write: those watch [`Permit::cancellation`] or run to their end.
    fn run(
        &self,
        input: &Self::Input,
        permit: &Permit,
    ) -> impl Future<Output = Result<Output, ToolError>> + Send;
}

/// A call that has been judged, and has yet to be approved.
#[derive(Clone, Copy)]
pub struct PreviewContext<'a> {
    /// What it acts on.
    pub subject: &'a Subject,
    /// The sandbox that it would run in.
    pub sandbox: &'a Sandbox,
    /// The session.
    pub engine: &'a Engine,
}

/// The schema of `T` as models are shown it: self-contained, and with nothing but the fields.
pub fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
        settings
            .transforms
            .push(Box::new(RecursiveTransform(drop_rust_format)));
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.remove("description");
    schema.to_value()
}

/// A number's `format` names its Rust type, such as `uint`, which strict validators refuse.
fn drop_rust_format(schema: &mut Schema) {
    let format = schema.get("format").and_then(Value::as_str);
    if format.is_some_and(|format| format.starts_with("uint") || format.starts_with("int")) {
        schema.remove("format");
    }
}

/// A tool's name and nature.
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
    /// The sandbox that the process behind it runs in, whichever a rule names, for an MCP server.
    pub sandbox: Option<Arc<Grant>>,
}

impl About {
    /// A tool that may change things, and is always shown in full.
    pub fn new(
        name: impl Into<Cow<'static, str>>,
        description: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            read_only: false,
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
#[derive(Clone, Debug)]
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
    /// The digest of the whole output, if the tool streamed it and `text` is already bounded.
    pub(crate) streamed: Option<String>,
    /// Where a shell moved to.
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

    /// Output with any status.
    pub fn ended(status: Status, text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            images: Vec::new(),
            status,
            exit_code: None,
            notes: Vec::new(),
            streamed: None,
            cwd: None,
            fault: None,
        }
    }
}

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
