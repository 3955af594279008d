//! A compiled policy.

use std::path::Path;
use std::sync::Arc;

use crate::compile::{self, Compiled};
use crate::decision::{Decision, Rule};
use crate::error::LoadError;
use crate::grant::{Access, Grant, Places, Ruling, Secret};
use crate::programs::Programs;
use crate::rules::READONLY;
use crate::snapshot::{self, Snapshot};
use crate::source::{Layer, Source, Sources};

/// Rules compiled for matching. Clones share them.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) compiled: Arc<Compiled>,
    read_only: bool,
    /// Set for `test` blocks: a protected path is refused, although a real call could get a stand-in or a held change.
    pub(crate) is_literal: bool,
}

impl Policy {
    /// Compiles the layers into one policy.
    pub fn load(sources: &Sources) -> Result<Self, LoadError> {
        Ok(Self {
            compiled: Arc::new(compile::compile(sources)?),
            read_only: false,
            is_literal: false,
        })
    }

    /// The sandbox with this name, built in or declared.
    pub fn sandbox(&self, name: &str) -> Option<Arc<Grant>> {
        let sandboxes = &self.compiled.sandboxes;
        let place = sandboxes.iter().rposition(|it| it.name == name)?;
        Some(Arc::clone(self.sandbox_at(place)))
    }

    /// The `env` patterns and secrets of every sandbox: the variables whose values the log must not hold.
    pub fn granted_variables(&self) -> &[String] {
        &self.programs().passed
    }

    /// The secrets of every sandbox.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.compiled.sandboxes.iter().flat_map(|it| &it.secrets)
    }

    /// The managed layer's sandbox with this name, even if a nearer layer has declared another.
    pub fn managed_sandbox(&self, name: &str) -> Option<Arc<Grant>> {
        let sandboxes = &self.compiled.sandboxes;
        let place = sandboxes.iter().position(|it| it.name == name)?;
        Some(Arc::clone(self.sandbox_at(place)))
    }

    /// The built-in `readonly` sandbox, under this policy's resource rules.
    pub fn readonly(&self) -> Arc<Grant> {
        Arc::clone(self.sandbox_at(READONLY))
    }

    /// This policy as `--read-only` has it: everything runs in `readonly`, and what needs more is denied.
    #[must_use]
    pub fn read_only(&self) -> Self {
        Self {
            read_only: true,
            ..self.clone()
        }
    }

    /// What `grant` says about a call's use of a file.
    pub(crate) fn ruling_on(&self, grant: &Grant, path: &Path, access: Access) -> Ruling {
        match grant.path(path, access) {
            ruling if self.is_literal => ruling,
            ruling => grant.inside(ruling, path, access),
        }
    }

    /// Whether this came from [`Policy::read_only`].
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// What `./` and `~/` stand for.
    pub fn places(&self) -> &Places {
        &self.compiled.places
    }

    /// The verdict for calls that no rule matches, and the statement that set it.
    pub fn default_decision(&self) -> (Decision, Option<&Rule>) {
        let (decision, rule) = &self.compiled.default;
        (*decision, rule.as_ref())
    }

    /// The SHA-256, in hexadecimal, of the default and of every source text with its layer.
    pub fn digest(&self) -> &str {
        self.compiled.digest.get_or_init(|| {
            let files = self.compiled.files.iter();
            let texts = files.map(|file| (file.layer, &*file.text));
            snapshot::digest(self.compiled.default.0, texts)
        })
    }

    /// The texts behind [`Policy::digest`].
    pub fn snapshot(&self) -> Snapshot {
        let files = self.compiled.files.iter();
        Snapshot {
            default: self.compiled.default.0,
            files: files
                .map(|file| Source::new(&*file.name, &*file.text, file.layer))
                .collect(),
        }
    }

    /// The managed layer alone, allowing whatever it has no rule for; `None` if there is no such layer.
    pub fn managed(&self) -> Option<Self> {
        let compile = || {
            let mut layers = self.compiled.layers.clone();
            layers.retain(|source| source.layer == Layer::Managed);
            let sources = self.sources((!layers.is_empty()).then_some(layers)?, Decision::Allow);
            // Recompiling fails only if an included file has changed. Fail closed: ask about everything.
            let cautious = |_| compile::compile(&self.sources(Vec::new(), Decision::Ask));
            compile::compile(&sources)
                .or_else(cautious)
                .ok()
                .map(Arc::new)
        };
        Some(Self {
            compiled: self.compiled.managed.get_or_init(compile).clone()?,
            ..self.clone()
        })
    }

    /// Sources for compiling `layers` with this policy's workspace, home and own files.
    pub(crate) fn sources(&self, layers: Vec<Source>, default: Decision) -> Sources {
        Sources {
            places: self.places().clone(),
            layers,
            default: Some(default),
            own: self.compiled.denials.own.clone(),
        }
    }

    pub(crate) fn programs(&self) -> &Programs {
        &self.compiled.knowledge.all
    }

    /// The sandbox at this index. Under `--read-only`, every index gives `readonly`.
    pub(crate) fn sandbox_at(&self, place: usize) -> &Arc<Grant> {
        let sandbox = self.compiled.sandboxes.get(place);
        let [readonly, _] = &self.compiled.builtin;
        sandbox.filter(|_| !self.read_only).unwrap_or(readonly)
    }

    /// The union of two grants. Nothing is copied if they are the same, or if one is `readonly`.
    pub(crate) fn unite(&self, one: Option<Arc<Grant>>, other: &Arc<Grant>) -> Arc<Grant> {
        let readonly = self.sandbox_at(READONLY);
        match one {
            Some(one) if Arc::ptr_eq(&one, other) || Arc::ptr_eq(other, readonly) => one,
            Some(one) if !Arc::ptr_eq(&one, readonly) => Arc::new(one.union(other)),
            _ => Arc::clone(other),
        }
    }
}
