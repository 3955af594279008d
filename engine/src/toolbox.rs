//! The [`Tool`] trait, and the registry that holds a session's tools with their input types erased.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use toolgate_policy::tools::canonical;

use crate::pipeline::{Accepted, Invocation, Permit, PreviewContext, ToolSource};
use crate::subject::InputError;
use crate::text::head;
use crate::tool::{About, Definition, Output, ToolError, ToolList, schema_of};

/// Something that a model can call. The engine runs it only with a [`Permit`].
///
/// A policy knows the built-in tools by name, and any `plugin__…` or `mcp__…`; a host's own tool
/// takes one of those two prefixes so that rules can name it.
pub trait Tool: Send + Sync + 'static {
    /// Its input. The doc comments of its fields are their descriptions in the schema.
    type Input: DeserializeOwned + JsonSchema + Send + Sync + 'static;

    /// Its name, description and properties.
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

/// A tool's properties, and the tool with its input type erased.
type Entry = (Arc<About>, Arc<dyn Erased>);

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

/// The Rust types that serde's "expected …" messages name, each with the JSON term for a model.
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
    if let Some((fault, rust)) = message.rsplit_once(", expected ")
        && let Some((_, json)) = EXPECTATIONS.iter().find(|it| rust.starts_with(it.0))
    {
        return format!("{fault}, expected {json}");
    }
    message
}

impl<T: Tool> Invocation for (Arc<T>, T::Input) {
    fn preview(&self, context: PreviewContext<'_>) -> Result<Option<String>, ToolError> {
        self.0.preview(&self.1, context)
    }

    fn run<'a>(&'a self, permit: &'a Permit) -> BoxFuture<'a, Result<Output, ToolError>> {
        Box::pin(self.0.run(&self.1, permit))
    }
}

/// The tools that exist, in the order that models are shown them.
#[derive(Default)]
pub(crate) struct Toolbox(RwLock<Contents>);

#[derive(Clone, Default)]
struct Contents {
    entries: Vec<Entry>,
    /// If set, only tools with these names can be added.
    only: Option<Vec<String>>,
}

impl Contents {
    fn admits(&self, is_wanted: impl Fn(&String) -> bool) -> bool {
        self.only
            .as_ref()
            .is_none_or(|only| only.iter().any(is_wanted))
    }

    fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|(about, _)| about.name == name)
    }
}

impl Toolbox {
    /// A copy that changes independently, for a child session.
    pub(crate) fn duplicate(&self) -> Self {
        Self(RwLock::new(self.0.read().clone()))
    }

    /// Adds a tool, in place of any with its name.
    pub(crate) fn add(&self, tool: impl Tool) {
        let (about, mut contents) = (Arc::new(tool.about()), self.0.write());
        if !contents.admits(|name| *name == about.name) {
            return;
        }
        let entries = &mut contents.entries;
        match entries.iter_mut().find(|(old, _)| old.name == about.name) {
            Some(old) => *old = (about, Arc::new(tool)),
            None => entries.push((about, Arc::new(tool))),
        }
    }

    /// Limits the tools, present and future, to `names`. It cannot widen an earlier restriction.
    pub(crate) fn restrict(&self, names: &[String]) {
        let mut contents = self.0.write();
        let mut only: Vec<_> = names
            .iter()
            .map(|name| canonical(name).to_owned())
            .collect();
        only.retain(|name| contents.admits(|listed| listed == name));
        contents
            .entries
            .retain(|(about, _)| only.iter().any(|name| *name == about.name));
        contents.only = Some(only);
    }

    /// Whether the restriction admits any tool whose name starts with `prefix`.
    #[cfg(feature = "mcp")]
    pub(crate) fn admits_any(&self, prefix: &str) -> bool {
        self.0.read().admits(|name| name.starts_with(prefix))
    }

    /// The names that were asked for and that no tool has.
    pub(crate) fn missing(&self) -> Vec<String> {
        let contents = self.0.read();
        let asked = contents.only.iter().flatten();
        asked
            .filter(|name| contents.get(name).is_none())
            .cloned()
            .collect()
    }
}

impl ToolSource for Toolbox {
    fn accept(&self, name: &str, input: &Value) -> Result<Accepted, InputError> {
        let contents = self.0.read();
        let Some((about, tool)) = contents.get(name).cloned() else {
            let known = contents.entries.iter().map(|it| it.0.name.to_string());
            let name = head(name, 100).to_owned();
            return Err(InputError::NoSuchTool(name, known.collect()));
        };
        drop(contents);
        Ok((about, tool.accept(input).map_err(InputError::Rejected)?))
    }
}

impl ToolList for Toolbox {
    fn about(&self, name: &str) -> Option<Arc<About>> {
        Some(Arc::clone(&self.0.read().get(name)?.0))
    }

    fn definitions(&self) -> Vec<Definition> {
        let contents = self.0.read();
        // A deferred tool could never be loaded without the tool that loads it.
        let can_defer = contents.get("ToolSearch").is_some();
        let define = |(about, tool): &Entry| Definition {
            name: about.name.to_string(),
            description: about.description.to_string(),
            input_schema: crate::schema::for_a_model(tool.schema()),
            read_only: about.read_only,
            deferred: about.deferred && can_defer,
        };
        contents.entries.iter().map(define).collect()
    }
}
