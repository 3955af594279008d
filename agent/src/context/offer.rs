//! The tools that a request offers. The model knows a deferred one by name until it is loaded.

use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use toolgate_engine::{Definition, Engine};

use super::tokens_in;
use crate::api::raw;

/// A session's tools, with the list for requests kept ready.
///
/// Changing the list invalidates earlier thinking and the prompt cache. With `by_reference`, deferred
/// tools are therefore listed from the start with `defer_loading`, which hides them until a result
/// refers to them. For a server that lacks that, each is appended when it is loaded.
#[derive(Default)]
pub(crate) struct OfferedTools {
    all: Vec<Definition>,
    loaded: Vec<String>,
    by_reference: bool,
    /// The tools whose schemas the API has refused.
    loosened: Vec<String>,
    list: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct Offered<'a> {
    #[serde(flatten)]
    tool: &'a Definition,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    defer_loading: bool,
}

impl OfferedTools {
    pub(crate) fn new(engine: &Engine, loaded: &[String], by_reference: bool) -> Self {
        let mut offer = Self {
            all: engine.definitions(),
            ..Self::default()
        };
        offer.load(loaded, by_reference);
        offer
    }

    /// Sets which deferred tools are loaded.
    pub(crate) fn load(&mut self, names: &[String], by_reference: bool) {
        (self.loaded, self.by_reference) = (names.to_vec(), by_reference);
        self.relist();
    }

    fn relist(&mut self) {
        let offered = self.offered().into_iter().map(|tool| Offered {
            tool,
            defer_loading: tool.deferred && self.by_reference,
        });
        let offered: Vec<_> = offered.collect();
        self.list = (!offered.is_empty()).then(|| raw(&offered));
    }

    fn offered(&self) -> Vec<&Definition> {
        match self.by_reference {
            true => self.all.iter().collect(),
            false => self.shown().collect(),
        }
    }

    /// The tools that the model sees in full, with loaded ones last and in that order.
    fn shown(&self) -> impl Iterator<Item = &Definition> {
        let deferred = |name: &String| {
            self.all
                .iter()
                .find(|tool| tool.deferred && tool.name == *name)
        };
        let always = self.all.iter().filter(|tool| !tool.deferred);
        always.chain(self.loaded.iter().filter_map(deferred))
    }

    /// Lets the tool at this place in the list take any object, and moves its schema into its
    /// description. Returns its name, unless that was done before.
    pub(crate) fn loosen(&mut self, place: usize) -> Option<String> {
        let name = self.offered().get(place)?.name.clone();
        if self.loosened.contains(&name) {
            return None;
        }
        let tool = self.all.iter_mut().find(|tool| tool.name == name)?;
        let schema = std::mem::replace(&mut tool.input_schema, json!({"type": "object"}));
        tool.description += &format!("\n\nIts input has this JSON Schema: {schema}");
        self.loosened.push(name.clone());
        self.relist();
        Some(name)
    }

    pub(crate) fn list(&self) -> Option<&RawValue> {
        self.list.as_deref()
    }

    /// Each tool that the model sees in full, and about how many tokens it takes.
    pub(crate) fn sizes(&self) -> Vec<(String, u64)> {
        self.shown()
            .map(|tool| (tool.name.clone(), tokens_in(raw(tool).get())))
            .collect()
    }

    /// Every deferred tool, loaded or not.
    pub(crate) fn deferred(&self) -> impl Iterator<Item = &str> {
        self.all
            .iter()
            .filter(|tool| tool.deferred)
            .map(|tool| tool.name.as_str())
    }

    /// The deferred tools that are still only names.
    pub(crate) fn unloaded(&self) -> impl Iterator<Item = &str> {
        self.deferred()
            .filter(|name| self.loaded.iter().all(|loaded| loaded != name))
    }
}
