//! The append-only, hash-chained log of every call.

mod record;

use std::path::{Path, PathBuf};

pub use record::{Decided, Decider, Ended, Event, Kind, Origin, Status};

/// The `[audit]` table of `config.toml`.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Where the log is, unless `--audit` says otherwise.
    pub path: Option<PathBuf>,
}

impl Settings {
    /// The files, other than the log, that no sandbox may read: signing keys.
    pub fn secrets(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}

/// Why the log could not be written.
#[derive(Debug, thiserror::Error)]
#[error("audit")]
pub struct AuditError;

/// How far a record must have gone before [`Log::append`] returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// To the kernel: it survives a kill.
    Written,
    /// To the disk: it survives a power cut.
    Synced,
}

/// A log open for appending. Many threads and processes may share one.
#[derive(Debug)]
pub struct Log;

impl Log {
    /// Opens the log, making it and its folder if need be.
    pub fn open(path: &Path, settings: &Settings) -> Result<Self, AuditError> {
        todo!()
    }

    /// Adds one record to the chain.
    pub fn append(
        &self,
        origin: &Origin,
        event: &Event,
        durability: Durability,
    ) -> Result<(), AuditError> {
        todo!()
    }
}
