//! A compiled policy.

use std::sync::Arc;

use sha2::{Digest as _, Sha256};

use crate::compile::{self, Compiled};
use crate::decision::{Decision, Rule};
use crate::error::LoadError;
use crate::grant::{Grant, Places, Secret};
use crate::programs::{NO_ADDITIONS, Programs};
use crate::rules::READONLY;
use crate::source::Sources;

/// Rules compiled for matching. Clones share them.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) compiled: Arc<Compiled>,
    read_only: bool,
}

impl Policy {
    /// Compiles the layers into one policy.
    pub fn load(sources: &Sources) -> Result<Self, LoadError> {
        Ok(Self {
            compiled: Arc::new(compile::compile(sources)?),
            read_only: false,
        })
    }

    /// The sandbox with this name, built in or declared.
    pub fn sandbox(&self, name: &str) -> Option<Arc<Grant>> {
        let place = self
            .compiled
            .sandboxes
            .iter()
            .rposition(|sandbox| sandbox.name == name)?;
        Some(Arc::clone(self.sandbox_at(place)))
    }

    /// The `env` patterns and secrets of every sandbox: the variables whose values the log must not hold.
    pub fn granted_variables(&self) -> &[String] {
        &self.programs().passed
    }

    /// The secrets of every sandbox.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.compiled
            .sandboxes
            .iter()
            .flat_map(|sandbox| &sandbox.secrets)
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

    /// The SHA-256 of every text that went in, with its standing and the default, in hexadecimal.
    pub fn digest(&self) -> &str {
        self.compiled.digest.get_or_init(|| {
            let mut hash = Sha256::new_with_prefix([self.compiled.default.0 as u8]);
            for file in &self.compiled.files {
                hash.update([file.layer as u8]);
                hash.update((file.text.len() as u64).to_le_bytes());
                hash.update(file.text.as_bytes());
            }
            hex::encode(hash.finalize())
        })
    }

    pub(crate) fn programs(&self) -> &Programs {
        self.compiled.knowledge.first().unwrap_or(&NO_ADDITIONS)
    }

    pub(crate) fn sandbox_at(&self, place: usize) -> &Arc<Grant> {
        let [readonly, _] = &self.compiled.builtin;
        self.compiled
            .sandboxes
            .get(place)
            .filter(|_| !self.read_only)
            .unwrap_or(readonly)
    }

    /// Everything that either gives. Most lines use one sandbox, or that and `readonly`, and copy nothing.
    pub(crate) fn unite(&self, one: Option<Arc<Grant>>, other: &Arc<Grant>) -> Arc<Grant> {
        let readonly = self.sandbox_at(READONLY);
        match one {
            Some(one) if Arc::ptr_eq(&one, other) || Arc::ptr_eq(other, readonly) => one,
            Some(one) if !Arc::ptr_eq(&one, readonly) => Arc::new(one.union(other)),
            _ => Arc::clone(other),
        }
    }
}
