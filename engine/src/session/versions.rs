//! Tracks each file's content as a session last saw it, so that `Write` and `Edit` never overwrite an
//! unseen change.

use std::collections::HashMap;
use std::fs::Metadata;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use parking_lot::Mutex;

/// The largest file that is ever held in memory whole.
pub(crate) const MAX_WHOLE_BYTES: u64 = 64 << 20;

/// One state of a file's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    /// A keyed hash of the content, so that a new mtime alone does not count as a change.
    Content(u64),
    /// The size and time of a file that is too large to hash on every `Read`.
    Large(u64, Option<SystemTime>),
}

impl Version {
    /// The version of the file that `content` reads.
    pub(crate) fn of_file(content: impl Read, metadata: &Metadata) -> io::Result<Self> {
        if metadata.len() > MAX_WHOLE_BYTES {
            return Ok(Self::Large(metadata.len(), metadata.modified().ok()));
        }
        let mut content = BufReader::with_capacity(1 << 16, content.take(MAX_WHOLE_BYTES));
        let mut hasher = hasher();
        while let chunk @ [_, ..] = content.fill_buf()? {
            hasher.write(chunk);
            let len = chunk.len();
            content.consume(len);
        }
        Ok(Self::Content(hasher.finish()))
    }

    pub(crate) fn of(content: &[u8]) -> Self {
        let mut hasher = hasher();
        hasher.write(content);
        Self::Content(hasher.finish())
    }
}

fn hasher() -> impl Hasher {
    static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEYS.build_hasher()
}

/// The files that one session has read or written, by real path.
#[derive(Default)]
pub(crate) struct FileVersions(Mutex<HashMap<PathBuf, Version>>);

impl FileVersions {
    pub(crate) fn note(&self, path: &Path, version: Version) {
        self.0.lock().insert(path.to_owned(), version);
    }

    pub(crate) fn forget<'a>(&self, paths: impl Iterator<Item = &'a Path>) {
        let mut versions = self.0.lock();
        paths.for_each(|path| _ = versions.remove(path));
    }

    pub(crate) fn last(&self, path: &Path) -> Option<Version> {
        self.0.lock().get(path).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_the_same_however_the_bytes_arrive() {
        let metadata = tempfile::tempfile().unwrap().metadata().unwrap();
        let in_pieces = Version::of_file(b"abc".chain(&b"defghijklm"[..]), &metadata).unwrap();
        assert_eq!(in_pieces, Version::of(b"abcdefghijklm"));
        assert_ne!(in_pieces, Version::of(b"abcdefghijklM"));
    }
}
