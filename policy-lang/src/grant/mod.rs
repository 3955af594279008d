//! The terms on which a call runs: what its sandbox gives, and what holds whatever it gives.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::{ExecRules, HostPattern, Rule};

/// The two directories that path patterns are anchored to. Both have their symlinks resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Places {
    /// What `./` stands for.
    pub workspace: PathBuf,
    /// What `~/` stands for.
    pub home: PathBuf,
}

/// What is done to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Reading content, or listing a directory.
    Read,
    /// Making, changing, moving or removing.
    Write,
}

/// Why a path or host pattern cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct PatternError {
    /// What is wrong.
    pub message: String,
    /// What to write instead.
    pub help: Option<String>,
}

/// A set of paths: `./x`, `~/x`, `/x` or `**/x`. Naming a directory covers what is in it. Displays as written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathPattern;

impl PathPattern {
    /// Reads a pattern.
    pub fn parse(text: &str, places: &Places) -> Result<Self, PatternError> {
        todo!()
    }

    /// The pattern for one absolute path, whatever characters it holds.
    pub fn exact(path: &Path) -> Self {
        todo!()
    }

    /// Whether it covers an absolute path whose symlinks are resolved.
    pub fn matches(&self, path: &Path) -> bool {
        todo!()
    }

    /// The path that it names, if it has no wildcard.
    pub fn literal(&self) -> Option<&Path> {
        todo!()
    }

    /// The deepest directory that holds everything it covers.
    pub fn root(&self) -> &Path {
        todo!()
    }
}

impl std::fmt::Display for PathPattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        todo!()
    }
}

/// One `deny` of paths or hosts.
#[derive(Clone, Debug)]
pub struct Denial<P> {
    /// What is denied.
    pub patterns: Vec<P>,
    /// What is left out of that.
    pub except: Vec<P>,
    /// Where it was written.
    pub rule: Rule,
}

/// toolgate's own files and folders, with their symlinks resolved. Nothing lifts their protection.
#[derive(Clone, Debug, Default)]
pub struct OwnFiles {
    /// Never written: policies, configuration, hook programs, compiled code.
    pub frozen: Vec<PathBuf>,
    /// Neither read nor written: keys, sockets, transcripts.
    pub secret: Vec<PathBuf>,
    /// Audit logs. Each is secret, as is every sibling whose name starts with its own and a dot.
    pub logs: Vec<PathBuf>,
}

/// What holds in every sandbox of a policy.
#[derive(Clone, Debug, Default)]
pub struct Denials {
    /// Paths that are neither read nor changed.
    pub read: Vec<Denial<PathPattern>>,
    /// Paths that are not changed.
    pub write: Vec<Denial<PathPattern>>,
    /// Hosts that are not reached.
    pub net: Vec<Denial<HostPattern>>,
    /// Programs that are not started.
    pub exec: ExecRules,
    /// toolgate's own files.
    pub own: OwnFiles,
}

/// The built-in sandbox that a grant adds to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Base {
    /// Reads the workspace and the system; writes only a private `$TMPDIR`.
    Readonly,
    /// Also writes the workspace.
    Workspace,
}

/// Bounds on one call. `None` leaves the sandbox's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// Wall-clock time.
    pub time: Option<Duration>,
    /// Bytes of memory, over all its processes.
    pub memory: Option<u64>,
    /// Processes alive at once.
    pub processes: Option<u64>,
    /// Bytes of output.
    pub output: Option<u64>,
}

/// One sandbox of a policy, or the union of several.
#[derive(Clone, Debug)]
pub struct Grant {
    /// Its name; a union's is its members', joined with `+`.
    pub name: String,
    /// What it adds to.
    pub base: Base,
    /// More paths to read.
    pub read: Vec<PathPattern>,
    /// More paths to read and write.
    pub write: Vec<PathPattern>,
    /// Hosts to reach.
    pub net: Vec<HostPattern>,
    /// Unix sockets to connect to.
    pub sockets: Vec<PathPattern>,
    /// More variables to pass on, by name; `*` matches any run of characters.
    pub env: Vec<String>,
    /// Its bounds.
    pub limits: Limits,
    /// The workspace and the home.
    pub places: Arc<Places>,
    /// What holds whatever is granted.
    pub denials: Arc<Denials>,
}

/// What a grant says about a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    /// A `deny` rule covers it.
    Denied(Rule),
    /// It is protected, for the reason given. A grant that names it literally would lift this.
    Protected(&'static str),
    /// It is one of toolgate's own files.
    Own,
    /// It is in the workspace, or a pattern grants it.
    Granted,
    /// The policy is silent. The host decides: system directories, toolchains and `/tmp` are the sandbox's to know.
    Unmentioned,
}

impl Grant {
    /// The built-in sandbox `base`, with nothing added.
    pub fn builtin(base: Base, places: Arc<Places>, denials: Arc<Denials>) -> Self {
        todo!()
    }

    /// Everything that either gives. A `readonly` that adds nothing leaves no trace in the name.
    pub fn union(&self, other: &Self) -> Self {
        todo!()
    }

    /// Judges an absolute path whose symlinks are resolved.
    pub fn path(&self, path: &Path, access: Access) -> Ruling {
        todo!()
    }

    /// Whether it has an `env`, `net` or `socket` grant, or lifts a protection, that `other` lacks.
    pub fn has_privilege_beyond(&self, other: &Self) -> bool {
        todo!()
    }

    /// Whether a call under it can change anything beyond its private `$TMPDIR`.
    pub fn can_change(&self) -> bool {
        todo!()
    }

    /// What it allows, in a few short lines for an approval prompt.
    pub fn describe(&self) -> Vec<String> {
        todo!()
    }
}
