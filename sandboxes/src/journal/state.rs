//! What is at a path at one moment.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, readlink};
use nix::sys::stat::{FileStat, Mode};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::text;
use crate::content::git;
use crate::sys::{self, Identity, Kind};

/// The largest file that gets a digest. A larger one is known by its size and its time.
pub const MAX_DIGESTED: u64 = 64 << 20;

/// One object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct State {
    /// What it is.
    pub kind: Kind,
    /// Its permission bits.
    pub mode: u32,
    /// Its user and group.
    pub owner: (u32, u32),
    /// Its length.
    pub size: u64,
    /// When its content last changed, in nanoseconds since 1970.
    pub modified: i64,
    /// When its status last changed, for a file that is too large for a digest. No command can set that back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed: Option<i64>,
    /// Its device and inode number, by which a move is recognised.
    pub inode: Identity,
    /// Where a symlink leads.
    #[serde(with = "text", default, skip_serializing_if = "text::is_empty")]
    pub target: PathBuf,
    /// `sha256:` and the digest of a file's content, if that was read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// For git's index, the digest of what is staged. `git status` rewrites the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staged: Option<String>,
    /// For a file that an undo put back, the time that it had before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored: Option<i64>,
    /// Where a file's content is kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored: Option<Stored>,
}

/// Where a file's content is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stored {
    /// At this offset in the change's pack of small files.
    Pack(u64),
    /// In this file of the change's folder.
    File(String),
    /// Still in the same inode, which the call left at this path.
    Moved(#[serde(with = "text")] PathBuf),
}

impl State {
    /// What is at a real path, and its status. A path that leads through a symlink holds nothing of its own.
    pub(crate) fn look(path: &Path) -> io::Result<Option<(Self, FileStat)>> {
        let stat = match sys::find(path) {
            Ok(Some(stat)) => stat,
            Ok(None) | Err(Errno::ELOOP) => return Ok(None),
            Err(errno) => return Err(errno.into()),
        };
        let kind = Kind::of(&stat);
        let state = Self {
            kind,
            mode: sys::mode_of(&stat).bits(),
            owner: (stat.st_uid, stat.st_gid),
            size: stat.st_size.unsigned_abs(),
            modified: nanoseconds(stat.st_mtime, stat.st_mtime_nsec),
            changed: (stat.st_size.unsigned_abs() > MAX_DIGESTED)
                .then(|| nanoseconds(stat.st_ctime, stat.st_ctime_nsec)),
            inode: sys::identity(&stat),
            target: if kind == Kind::Symlink {
                readlink(path)?.into()
            } else {
                PathBuf::new()
            },
            digest: None,
            staged: None,
            restored: None,
            stored: None,
        };
        Ok(Some((state, stat)))
    }

    /// Takes the digest of the file that this describes from `source`, unless it is too large.
    /// Returns its content, if that has at most `wanted` bytes.
    pub(crate) fn read(&mut self, source: &Path, wanted: u64) -> io::Result<Option<Vec<u8>>> {
        if self.kind != Kind::File || self.size > MAX_DIGESTED {
            return Ok(None);
        }
        let mut file = open(source)?.take(self.size);
        let start = wanted.max(git::INDEX_SIGNATURE.len() as u64);
        let mut content = Vec::with_capacity(self.size.min(start) as usize);
        file.by_ref().take(start).read_to_end(&mut content)?;
        if content.starts_with(git::INDEX_SIGNATURE) {
            file.read_to_end(&mut content)?;
            self.staged = git::staged(&content).map(|staged| digest(&staged));
        }
        let mut hasher = Sha256::new_with_prefix(&content);
        let rest = match file.limit() {
            0 => 0,
            _ => io::copy(&mut BufReader::with_capacity(64 << 10, file), &mut hasher)?,
        };
        self.size = content.len() as u64 + rest;
        self.digest = Some(finish(hasher));
        Ok((self.size <= wanted).then_some(content))
    }

    /// Whether two states differ in nothing that an undo puts back.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.kind == other.kind && self.mode == other.mode && self.has_content_of(other)
    }

    pub(crate) fn has_content_of(&self, other: &Self) -> bool {
        match (self.kind, &self.digest, &other.digest) {
            (Kind::File, Some(ours), Some(theirs)) => {
                ours == theirs || (self.staged.is_some() && self.staged == other.staged)
            }
            (Kind::File, ..) => (self.size, self.modified) == (other.size, other.modified),
            _ => self.target == other.target,
        }
    }
}

/// Opens the file at exactly `path`, and never waits for a FIFO that has taken its place.
pub fn open(path: &Path) -> io::Result<File> {
    Ok(sys::open(path, OFlag::O_NONBLOCK | OFlag::O_NOCTTY, Mode::empty())?.into())
}

pub fn digest(content: &[u8]) -> String {
    finish(Sha256::new_with_prefix(content))
}

fn finish(hasher: Sha256) -> String {
    format!("sha256:{}", hex::encode(hasher.finalize()))
}

pub fn nanoseconds(seconds: i64, nanoseconds: i64) -> i64 {
    seconds
        .saturating_mul(1_000_000_000)
        .saturating_add(nanoseconds)
}
