//! What one call did, and what it was refused.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most entries of one list that a result or a record of the log holds.
pub const MAX_ENTRIES: usize = 200;

/// The most refusals that are remembered for the journal. More are only counted.
const MAX_REFUSALS: usize = 100_000;

/// The kind of thing that was refused.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    /// Reading a file or listing a directory.
    Read,
    /// Making, changing, moving or removing a file.
    Write,
    /// Reaching a host or a socket.
    Connect,
    /// Starting a program.
    Exec,
    /// Reaching into a process outside the sandbox.
    Signal,
    /// Signing with the user's key.
    Sign,
}

impl std::fmt::Display for Op {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Connect => "connect",
            Self::Exec => "exec",
            Self::Signal => "signal",
            Self::Sign => "sign",
        })
    }
}

/// One thing that the sandbox refused.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    thiserror::Error,
)]
#[error("{op} {target}: {why}")]
pub struct Refusal {
    /// What was tried.
    pub op: Op,
    /// The path, `host:port`, command or process.
    pub target: String,
    /// The cause, in a few words: the rule, the protection, or "outside the sandbox".
    pub why: String,
    /// Whether a grant request could lift it.
    #[serde(skip)]
    pub grantable: bool,
}

/// A connection that was made or refused.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Connection {
    /// `host:port` as the command named it, or a socket's path.
    pub target: String,
    /// The address that a name led to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// Whether the policy let it through.
    pub allowed: bool,
}

/// A use of a `secret`, `only`, `ssh` or `sign` grant. Each `target` is a `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "grant", rename_all = "lowercase")]
pub enum Use {
    /// A request carried a secret's real value.
    Secret {
        /// The secret.
        name: String,
        /// Its source as the policy writes it, unless that is a variable.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        from: Option<String>,
        /// Where it went.
        target: String,
    },
    /// An `only` let a request through.
    Only {
        /// The pattern that it matched.
        request: String,
        /// Where it went.
        target: String,
    },
    /// ssh was connected to a host.
    Ssh {
        /// The host.
        target: String,
    },
    /// A commit or a tag was signed.
    Sign,
}

/// What a call did. Each list is bounded and free of repeats.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// What the sandbox refused, in order.
    pub refused: Vec<Refusal>,
    /// How many things were refused, including any that the list leaves out.
    pub refused_count: usize,
    /// The env files that it read stand-ins for.
    pub stand_ins: BTreeSet<PathBuf>,
    /// The programs that were started.
    pub programs: BTreeSet<PathBuf>,
    /// The connections that were made or refused.
    pub connections: BTreeSet<Connection>,
    /// The credentials that were used for it, and the `only` patterns that it needed.
    pub used: BTreeSet<Use>,
    /// What the caller should be told, though nothing was refused.
    pub hints: BTreeSet<String>,
    /// Whether a list was cut short.
    pub truncated: bool,
}

/// Collects a [`Report`] from every thread that serves one call.
#[derive(Debug, Default)]
pub struct Recorder {
    report: Mutex<Report>,
    seen: Mutex<BTreeSet<Refusal>>,
}

impl Recorder {
    /// Notes a refusal.
    pub fn refused(&self, refusal: Refusal) {
        let (mut seen, mut report) = (self.seen.lock(), self.report.lock());
        if seen.len() == MAX_REFUSALS {
            // The set is full, so repeats of a refusal that is not in it are counted each time.
            report.refused_count += usize::from(!seen.contains(&refusal));
        } else if seen.insert(refusal.clone()) {
            report.refused_count += 1;
            report.refused.push(refusal);
        }
    }

    /// Notes a program that started.
    pub fn started(&self, program: &Path) {
        self.note(|report| &mut report.programs, program.to_owned());
    }

    /// Notes a connection.
    pub fn connection(&self, connection: Connection) {
        self.note(|report| &mut report.connections, connection);
    }

    pub(crate) fn stand_in(&self, path: &Path) {
        self.note(|report| &mut report.stand_ins, path.to_owned());
    }

    pub(crate) fn used(&self, used: Use) {
        self.note(|report| &mut report.used, used);
    }

    pub(crate) fn hint(&self, hint: String) {
        self.note(|report| &mut report.hints, hint);
    }

    /// Moves the notes of `other` here, replacing this recorder's own. It is for a process that outlives
    /// single calls.
    pub fn take_over(&self, other: &Self) {
        let noted = std::mem::take(&mut *other.report.lock());
        other.seen.lock().clear();
        *self.report.lock() = noted;
    }

    /// Everything noted so far.
    pub fn report(&self) -> Report {
        self.report.lock().clone()
    }

    fn note<T: Ord>(&self, list: fn(&mut Report) -> &mut BTreeSet<T>, entry: T) {
        let mut report = self.report.lock();
        let entries = list(&mut report);
        if entries.len() < MAX_ENTRIES {
            entries.insert(entry);
        } else if !entries.contains(&entry) {
            report.truncated = true;
        }
    }
}
