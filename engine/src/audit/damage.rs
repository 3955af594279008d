//! What can be wrong with a log, and where.

use std::path::PathBuf;

use super::line::{MAX_LINE, VERSION};
use crate::system::FileError;

/// Why a log cannot be read, or fails verification.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// A file cannot be opened or read.
    #[error("cannot read {0}")]
    Io(FileError),
    /// Something is wrong at one line. A [`Reader`] can go on past it.
    #[error("{}: line {line}: {cause}", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// The line, counted from 1.
        line: u64,
        /// What is wrong there.
        cause: Damage,
    },
}

/// What is wrong with a line of a log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Damage {
    /// The log has no record.
    #[error("the log is empty")]
    Empty,
    /// The line is not framed as a record.
    #[error("this is not a toolgate audit record, or it has been reformatted")]
    Foreign,
    /// The line is longer than any record.
    #[error("the line is longer than {} MiB, which no record is", MAX_LINE >> 20)]
    TooLong,
    /// The record is in a format that this version does not know.
    #[error("the record has format {0}, and this toolgate knows only formats up to {VERSION}")]
    Version(u64),
    /// The line is incomplete, and the next record is not a `torn` mark that matches its bytes.
    #[error("the line is cut short, and the next record does not account for it")]
    Unmarked,
    /// The record does not match its own hash.
    #[error("record {0} has been edited: it does not match its hash")]
    Edited(u64),
    /// The record's sequence number is not the next one.
    #[error(
        "expected record {expected} but found record {found}: records have been removed, added or reordered"
    )]
    OutOfOrder {
        /// The number that was due.
        expected: u64,
        /// The number on the line.
        found: u64,
    },
    /// The record's `prev` is not the hash of the record before it.
    #[error("record {0} does not follow from the record before it: one of them has been replaced")]
    Unlinked(u64),
    /// The record marks a torn line that is not there.
    #[error("record {0} marks a torn line, which has been removed")]
    TornLineRemoved(u64),
    /// The record's members are not those of its format.
    #[error("record {0} is malformed: {1}")]
    Malformed(u64, String),
    /// The first records of the chain are missing.
    #[error("the log begins at record {0}: what came before has been removed or moved")]
    LostBeginning(u64),
    /// The log ends before a saved head.
    #[error("the log ends at record {last}, but it once reached record {saved}: its end is lost")]
    LostEnd {
        /// The last record that is there.
        last: u64,
        /// The record that the saved head names.
        saved: u64,
    },
    /// The record is not the one that a saved head names.
    #[error(
        "record {0} is not the one that the saved head names: the log has been rewritten at or before it"
    )]
    Rewritten(u64),
    /// The record has no seal.
    #[error("record {0} is not sealed")]
    Unsealed(u64),
    /// The record's seal was not made with the key.
    #[error("record {0} has a seal that this key did not make")]
    BadSeal(u64),
}

/// The position of a line, for error messages.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub path: PathBuf,
    pub line: u64,
}

impl Place {
    pub fn damaged(&self, cause: Damage) -> ReadError {
        ReadError::Damaged {
            path: self.path.clone(),
            line: self.line.max(1),
            cause,
        }
    }
}
