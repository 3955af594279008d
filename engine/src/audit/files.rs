//! The files of one log: the live one, and beside it those that were rotated away.
//!
//! A rotated file is named after its last record, as in `audit.jsonl.000000183042`.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Wide enough for names to sort in order, and to tell them from a `.1` that another tool made.
const DIGITS: usize = 12;

/// A file's device and inode, which reveal that another file has taken its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileId(u64, u64);

impl From<&Metadata> for FileId {
    fn from(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }
}

pub(super) fn rotated_name(log: &Path, last_seq: u64) -> PathBuf {
    log.with_added_extension(format!("{last_seq:0DIGITS$}"))
}

/// The live file of the log that `file` belongs to.
pub(crate) fn live_name(file: &Path) -> PathBuf {
    let live = file.with_extension("");
    match last_seq(&live, file) {
        Some(_) => live,
        None => file.to_owned(),
    }
}

/// The number in the name of `file`, if it was rotated away from `log`.
fn last_seq(log: &Path, file: &Path) -> Option<u64> {
    let seq = file.extension()?.to_str()?.parse().ok()?;
    (rotated_name(log, seq) == file).then_some(seq)
}

/// The rotated files, oldest first, each with the number of its last record.
pub(super) fn rotated(log: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder_of(log))? {
        let path = log.with_file_name(entry?.file_name());
        found.extend(last_seq(log, &path).map(|seq| (seq, path)));
    }
    found.sort();
    Ok(found)
}

pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}
