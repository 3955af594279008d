//! The tools that a request offers. A deferred one is only a name until it is loaded.

use serde_json::value::RawValue;
use toolgate_engine::{Definition, Engine};

use super::tokens_in;
use crate::api::raw;

/// A session's tools, with the list for requests kept ready.
#[derive(Default)]
pub(crate) struct Offer {
    all: Vec<Definition>,
    loaded: Vec<String>,
    list: Option<Box<RawValue>>,
}

impl Offer {
    pub(crate) fn new(engine: &Engine, loaded: &[String]) -> Self {
        let mut offer = Self {
            all: engine.definitions(),
            ..Self::default()
        };
        offer.load(loaded);
        offer
    }

    /// Offers exactly these deferred tools in full.
    pub(crate) fn load(&mut self, names: &[String]) {
        self.loaded = names.to_vec();
        let offered: Vec<_> = self.offered().collect();
        self.list = (!offered.is_empty()).then(|| raw(&offered));
    }

    /// Loaded tools come last, in the order they were loaded, so that the list too only grows.
    fn offered(&self) -> impl Iterator<Item = &Definition> {
        let deferred = |name: &String| {
            self.all
                .iter()
                .find(|tool| tool.deferred && tool.name == *name)
        };
        let always = self.all.iter().filter(|tool| !tool.deferred);
        always.chain(self.loaded.iter().filter_map(deferred))
    }

    pub(crate) fn list(&self) -> Option<&RawValue> {
        self.list.as_deref()
    }

    /// Each tool in the list, and about how many tokens it takes.
    pub(crate) fn sizes(&self) -> Vec<(String, u64)> {
        self.offered()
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
