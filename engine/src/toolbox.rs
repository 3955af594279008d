//! The tools of a session, with their input types erased.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::Value;

use crate::{About, Output, Permit, PreviewContext, Tool, ToolError};

/// A tool as a model is told of it. Serialises as the Messages API takes it.
#[derive(Clone, Debug, PartialEq, Serialize)]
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

/// A tool, whatever its input type.
pub(crate) struct RegisteredTool {
    pub(crate) about: About,
    tool: Arc<dyn Erased>,
}

/// A tool together with input that it has accepted.
pub(crate) trait Invocation: Send + Sync {
    fn preview(&self, context: PreviewContext<'_>) -> Result<Option<String>, ToolError>;
    fn run<'a>(&'a self, permit: &'a Permit) -> BoxFuture<'a, Result<Output, ToolError>>;
}

trait Erased: Send + Sync {
    fn schema(&self) -> Value;
    fn accept(self: Arc<Self>, input: &Value) -> Result<Box<dyn Invocation>, String>;
}

impl<T: Tool> Erased for T {
    fn schema(&self) -> Value {
        Tool::schema(self)
    }

    fn accept(self: Arc<Self>, input: &Value) -> Result<Box<dyn Invocation>, String> {
        if !input.is_object() {
            return Err("`input` must be a JSON object".to_owned());
        }
        let input = serde_path_to_error::deserialize(input).map_err(in_json_terms)?;
        self.validate(&input).map_err(|error| error.to_string())?;
        Ok(Box::new((self, input)))
    }
}

/// How serde ends a message about a value of the wrong type, and what a model needs to hear.
const EXPECTATIONS: &[(&str, &str)] = &[
    ("usize", "a whole number, 0 or more"),
    ("u64", "a whole number, 0 or more"),
    ("u32", "a whole number, 0 or more"),
    ("a sequence", "an array"),
    ("a map", "an object"),
    ("struct ", "an object"),
];

fn in_json_terms(error: impl std::fmt::Display) -> String {
    let message = error.to_string();
    let reworded = message
        .rsplit_once(", expected ")
        .and_then(|(fault, rust)| {
            let (_, json) = EXPECTATIONS
                .iter()
                .find(|(start, _)| rust.starts_with(start))?;
            Some(format!("{fault}, expected {json}"))
        });
    reworded.unwrap_or(message)
}

impl<T: Tool> Invocation for (Arc<T>, T::Input) {
    fn preview(&self, context: PreviewContext<'_>) -> Result<Option<String>, ToolError> {
        self.0.preview(&self.1, context)
    }

    fn run<'a>(&'a self, permit: &'a Permit) -> BoxFuture<'a, Result<Output, ToolError>> {
        Box::pin(self.0.run(&self.1, permit))
    }
}

impl RegisteredTool {
    /// Checks `input` against the tool's type and its own validation.
    pub(crate) fn accept(&self, input: &Value) -> Result<Box<dyn Invocation>, String> {
        Arc::clone(&self.tool).accept(input)
    }
}

/// The tools that exist, in the order that models are shown them.
#[derive(Clone, Default)]
pub(crate) struct Toolbox {
    entries: Vec<Arc<RegisteredTool>>,
    /// If set, no other tool is taken in.
    only: Option<Vec<String>>,
}

/// The tool that `name` stands for: models know `Agent` by an older name too.
pub(crate) fn canonical(name: &str) -> &str {
    if name == "Task" { "Agent" } else { name }
}

impl Toolbox {
    /// Adds a tool, in place of any with its name.
    pub(crate) fn add(&mut self, tool: impl Tool) {
        let about = tool.about();
        if !self.admits(&about.name) {
            return;
        }
        let tool = Arc::new(tool);
        let entry = Arc::new(RegisteredTool { about, tool });
        let mut entries = self.entries.iter_mut();
        match entries.find(|old| old.about.name == entry.about.name) {
            Some(old) => *old = entry,
            None => self.entries.push(entry),
        }
    }

    /// Keeps only those of `names` that are admitted already, now and from now on.
    pub(crate) fn restrict(&mut self, names: &[String]) {
        let names = names.iter().map(|name| canonical(name));
        let only: Vec<_> = names.filter(|n| self.admits(n)).map(String::from).collect();
        self.entries
            .retain(|entry| only.iter().any(|name| *name == entry.about.name));
        self.only = Some(only);
    }

    /// Whether a tool with this name would be taken in.
    pub(crate) fn admits(&self, name: &str) -> bool {
        let listed = |only: &Vec<String>| only.iter().any(|listed| listed == name);
        self.only.as_ref().is_none_or(listed)
    }

    /// Whether some tool whose name starts with `prefix` would be taken in.
    #[cfg(feature = "mcp")]
    pub(crate) fn admits_any(&self, prefix: &str) -> bool {
        let listed = |only: &Vec<String>| only.iter().any(|name| name.starts_with(prefix));
        self.only.as_ref().is_none_or(listed)
    }

    /// The names that were asked for and that no tool has.
    pub(crate) fn missing(&self) -> Vec<String> {
        let asked = self.only.iter().flatten();
        asked.filter(|n| self.get(n).is_none()).cloned().collect()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Arc<RegisteredTool>> {
        self.entries.iter().find(|entry| entry.about.name == name)
    }

    /// The tool with this name, or a message that lists those there are.
    pub(crate) fn find(&self, name: &str) -> Result<Arc<RegisteredTool>, String> {
        self.get(name).cloned().ok_or_else(|| {
            let names: Vec<_> = self.entries.iter().map(|e| &*e.about.name).collect();
            let name = crate::text::head(name, 100);
            format!(
                "There is no tool `{name}`. The tools are: {}.",
                names.join(", ")
            )
        })
    }

    pub(crate) fn definitions(&self) -> Vec<Definition> {
        // A deferred tool could never be loaded without the tool that loads it.
        let can_defer = self.get("ToolSearch").is_some();
        let define = |entry: &Arc<RegisteredTool>| Definition {
            name: entry.about.name.to_string(),
            description: entry.about.description.to_string(),
            input_schema: entry.tool.schema(),
            read_only: entry.about.read_only,
            deferred: entry.about.deferred && can_defer,
        };
        self.entries.iter().map(define).collect()
    }
}
