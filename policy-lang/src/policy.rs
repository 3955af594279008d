//! A compiled policy.

use std::path::Path;
use std::sync::Arc;

use sha2::{Digest as _, Sha256};

use crate::compile::{self, Compiled};
use crate::rules::READONLY;
use crate::{
    Call, Decision, Grant, LoadError, Permissions, Places, Rule, Sources, Target, Verdict,
};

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

    /// Judges a call.
    pub fn decide(&self, call: &Call<'_>) -> Verdict {
        match call.target {
            Target::Line { text, cwd } => self
                .judge_line(call.tool, text, cwd, None)
                .verdict(self, text),
            _ => self.judge_tool(call).0,
        }
    }

    /// Judges a Bash line that asks for `wanted` too, and so may redirect there. The request itself
    /// is for [`Policy::decide_grant`], and the verdict's sandbox does not have it yet.
    pub fn decide_wanting(&self, line: &str, cwd: &Path, wanted: &Permissions) -> Verdict {
        self.judge_line("Bash", line, cwd, Some(wanted))
            .verdict(self, line)
    }

    /// Judges a Bash line that asks to run with no sandbox. Never `try`.
    pub fn decide_escape(&self, line: &str, cwd: &Path) -> Verdict {
        self.judge_escape(line, cwd).verdict(self, line)
    }

    /// Judges a request for more than `grant` gives: `deny`, or `ask` with the wider grant.
    pub fn decide_grant(&self, grant: &Arc<Grant>, wanted: &Permissions, cwd: &Path) -> Verdict {
        self.judge_grant(grant, wanted, cwd)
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

    /// The `env` patterns of every sandbox: the variables whose values the log must not hold.
    pub fn granted_variables(&self) -> &[String] {
        &self.programs().passed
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
