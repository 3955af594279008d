//! A compiled policy.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Call, Decision, Grant, Permissions, Places, Verdict};

/// Where a policy text stands among the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// The administrator's: nothing loosens its default.
    Managed,
    /// The user's own, a trusted workspace's, or the one named with `--policy`.
    Trusted,
    /// A workspace's that has not been trusted: it can only tighten.
    Untrusted,
}

/// One policy text.
#[derive(Clone, Debug)]
pub struct Source {
    /// What messages and verdicts call it.
    pub name: String,
    /// The file it came from, against which `use "file"` is resolved.
    pub path: Option<PathBuf>,
    /// The policy.
    pub text: String,
    /// Its standing.
    pub layer: Layer,
}

impl Source {
    /// Reads a policy file.
    pub fn read(path: &Path, layer: Layer) -> Result<Self, LoadError> {
        todo!()
    }

    /// The embedded default: `use readonly` and `default try`.
    pub fn embedded() -> Self {
        todo!()
    }

    /// Every file that this source includes, at any depth.
    pub fn includes(&self, places: &Places) -> Result<Vec<PathBuf>, LoadError> {
        todo!()
    }
}

/// Everything that a policy is compiled from.
#[derive(Clone, Debug)]
pub struct Sources {
    /// What `./` and `~/` stand for.
    pub places: Places,
    /// The texts, from the farthest to the nearest.
    pub layers: Vec<Source>,
    /// A default that is nearer than any layer's.
    pub default: Option<Decision>,
    /// toolgate's own files and folders, which no grant reaches. Policy files and what they include are added.
    pub own: crate::grant::OwnFiles,
}

/// A policy that cannot be loaded. Displays as an annotated excerpt of its source.
#[derive(Debug, thiserror::Error)]
#[error("policy")]
pub struct LoadError;

/// Rules compiled for matching. Clones share them.
#[derive(Clone, Debug)]
pub struct Policy;

impl Policy {
    /// Compiles the layers into one policy.
    pub fn load(sources: &Sources) -> Result<Self, LoadError> {
        todo!()
    }

    /// Judges a call.
    pub fn decide(&self, call: &Call<'_>) -> Verdict {
        todo!()
    }

    /// Judges a Bash line that asks to run with no sandbox. Never `try`.
    pub fn decide_escape(&self, line: &str, cwd: &Path) -> Verdict {
        todo!()
    }

    /// Judges a request for more than `grant` gives: `deny`, or `ask` with the wider grant.
    pub fn decide_grant(&self, grant: &Arc<Grant>, wanted: &Permissions, cwd: &Path) -> Verdict {
        todo!()
    }

    /// The short rule that would allow calls like this one, unless it would hold a secret or amount to "anything".
    pub fn suggest(&self, call: &Call<'_>) -> Option<String> {
        todo!()
    }

    /// The sandbox with this name, built in or declared.
    pub fn sandbox(&self, name: &str) -> Option<Arc<Grant>> {
        todo!()
    }

    /// The built-in `readonly` sandbox, under this policy's resource rules.
    pub fn readonly(&self) -> Arc<Grant> {
        todo!()
    }

    /// This policy as `--read-only` has it: everything runs in `readonly`, and what needs more is denied.
    pub fn read_only(&self) -> Self {
        todo!()
    }

    /// Whether this came from [`Policy::read_only`].
    pub fn is_read_only(&self) -> bool {
        todo!()
    }

    /// The SHA-256 of every text that went in, in hexadecimal.
    pub fn digest(&self) -> &str {
        todo!()
    }
}
