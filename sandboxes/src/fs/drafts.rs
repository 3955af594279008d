//! One call's private versions of paths that it may not change freely.
//!
//! A command writes such a file in memory. Once it has closed the file, the draft is stored if its
//! format passes it, and is otherwise held until the call ends.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::fcntl::{OFlag, readlink};
use nix::sys::stat::{FileStat, Mode, fchmod};
use parking_lot::{Mutex, MutexGuard};
use sha2::{Digest, Sha256};

use crate::sys::{self, Kind};

/// The most drafts that one call may have, the most of them that are open, and their size together.
const MAX_DRAFTS: usize = 10_000;
const MAX_OPEN: usize = 64;
const MAX_BYTES: usize = 64 << 20;

/// What becomes of a change that the sandbox cannot simply make. By default it is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deferral {
    /// A change to a protected path is held for a person to accept.
    Hold,
    /// A trial gets a copy of a file that it opens to read and write, and may never write it.
    Trial,
}

#[derive(Debug, Default)]
pub struct Drafts {
    pub deferral: OnceLock<Deferral>,
    /// Whether the call has ever had a draft. Every operation asks, so this needs no lock.
    any: AtomicBool,
    table: Mutex<Table>,
}

#[derive(Debug, Default)]
pub struct Table {
    pub all: BTreeMap<PathBuf, Draft>,
    /// The paths whose drafts are [`Version::Open`].
    pub open: BTreeSet<PathBuf>,
    /// The paths whose drafts were last written by git.
    pub checked_out: BTreeSet<PathBuf>,
    /// For each of the user's env files that has a draft, the stand-in that the draft began from.
    /// It is kept because a stand-in follows git's index, which may change.
    pub stand_ins: BTreeMap<PathBuf, StandIn>,
}

/// What is read in place of one of the user's env files.
#[derive(Debug)]
pub struct StandIn {
    pub text: Vec<u8>,
    /// For a tracked file, the length of the part of `text` that git has. The rest stands for the
    /// lines that the user added.
    pub committed: Option<usize>,
}

impl StandIn {
    /// Appends the user's uncommitted lines to `written`, the content that git checked out. git saw
    /// the file as unchanged, so it would otherwise drop those lines without stashing them.
    pub fn keeping_additions(&self, mut written: Vec<u8>) -> Vec<u8> {
        let added = self.committed.and_then(|length| self.text.get(length..));
        if let Some(added @ [first, ..]) = added {
            if *first != b'\n' && written.last().is_some_and(|last| *last != b'\n') {
                written.push(b'\n');
            }
            written.extend(added);
        }
        written
    }
}

#[derive(Debug)]
pub struct Draft {
    pub version: Version,
    /// The [`fingerprint`] of what the host had there when the draft began.
    pub base: Option<String>,
    /// The status of the placeholder at a new path, as toolgate last left it. A placeholder is
    /// needed because `stat` and listings are not trapped.
    pub placeholder: Option<FileStat>,
}

/// What the call sees at a path.
#[derive(Debug)]
pub enum Version {
    /// The command still has it open. Each of its open file descriptions holds a shared `flock`, so
    /// the file can be locked exclusively once all are closed. The bytes are what has been stored
    /// of it so far, if anything.
    Open(File, Option<Vec<u8>>),
    File(Vec<u8>, Mode),
    Dir,
    Symlink(PathBuf),
    Removed,
}

impl Drafts {
    pub fn any(&self) -> bool {
        self.any.load(Ordering::Acquire)
    }

    pub fn holds(&self) -> bool {
        self.deferral.get() == Some(&Deferral::Hold)
    }

    pub fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    /// Whether there is a draft at `path`, or under it.
    pub fn any_within(&self, path: &Path) -> bool {
        let is_next = |table: &Table| {
            let next = table.all.range(path.to_owned()..).next();
            next.is_some_and(|(next, _)| next.starts_with(path))
        };
        self.any() && is_next(&self.lock())
    }

    /// Fails if one more draft would pass a limit.
    pub fn check_room(&self) -> nix::Result<()> {
        let table = self.lock();
        let size = |draft: &Draft| match &draft.version {
            Version::File(bytes, _) => bytes.len(),
            _ => 0,
        };
        match table.all.values().map(size).sum::<usize>() {
            _ if table.open.len() >= MAX_OPEN => Err(Errno::EMFILE),
            bytes if bytes > MAX_BYTES || table.all.len() >= MAX_DRAFTS => Err(Errno::ENOSPC),
            _ => Ok(()),
        }
    }

    /// Sets the draft at `path`. An existing draft keeps its base and its placeholder.
    pub fn set(
        &self,
        path: &Path,
        version: Version,
        placeholder: Option<FileStat>,
    ) -> io::Result<()> {
        let mut table = self.lock();
        let is_open = matches!(version, Version::Open(..));
        let (base, placeholder) = match table.forget(path) {
            Some(known) => (known.base, known.placeholder),
            None if placeholder.is_some() => (None, placeholder),
            None => (fingerprint(path)?, None),
        };
        table.open.extend(is_open.then(|| path.to_owned()));
        table.all.insert(
            path.to_owned(),
            Draft {
                version,
                base,
                placeholder,
            },
        );
        self.any.store(true, Ordering::Release);
        Ok(())
    }

    /// Adds a trial's copy of a file, which stays open until the trial ends.
    pub fn add_copy(&self, path: &Path, copy: File) {
        let (mut table, version) = (self.lock(), Version::Open(copy, None));
        let base = sys::pin(path).ok().map(|_| String::new());
        table.open.insert(path.to_owned());
        table.all.insert(
            path.to_owned(),
            Draft {
                version,
                base,
                placeholder: None,
            },
        );
        self.any.store(true, Ordering::Release);
    }

    /// The open drafts that have been closed or, with `all`, every one.
    pub fn closed(&self, all: bool) -> Vec<PathBuf> {
        let table = self.lock();
        let is_closed = |path: &&PathBuf| match table.version(path) {
            Some(Version::Open(file, _)) => all || file.try_lock().is_ok(),
            _ => false,
        };
        table.open.iter().filter(is_closed).cloned().collect()
    }
}

impl Table {
    pub fn version(&self, path: &Path) -> Option<&Version> {
        self.all.get(path).map(|draft| &draft.version)
    }

    pub fn is_file(&self, path: &Path) -> bool {
        matches!(
            self.version(path),
            Some(Version::Open(..) | Version::File(..))
        )
    }

    pub fn forget(&mut self, path: &Path) -> Option<Draft> {
        self.open.remove(path);
        self.all.remove(path)
    }

    /// Whether the call has removed all that the host has in the directory at `path`.
    pub fn has_emptied(&self, path: &Path) -> bool {
        let is_gone = |child: &sys::Entry| {
            let child_path = path.join(&child.name);
            matches!(self.version(&child_path), Some(Version::Removed))
                && (child.kind != Kind::Dir || self.has_emptied(&child_path))
        };
        sys::list(path).is_ok_and(|children| children.iter().all(is_gone))
    }
}

/// A file in memory with this content and mode, and a descriptor of it for the command.
pub fn open_copy(content: &[u8], mode: Mode, flags: OFlag) -> io::Result<(File, OwnedFd)> {
    let ours = sys::memory_file(content)?;
    let theirs = reopen_draft(&ours, flags)?;
    fchmod(&ours, mode & Mode::from_bits_truncate(0o777))?;
    Ok((ours, theirs))
}

/// Opens a draft again for the command, with the shared lock that marks it as open.
pub fn reopen_draft(ours: &File, flags: OFlag) -> io::Result<OwnedFd> {
    let theirs = File::from(sys::reopen(ours, flags.difference(OFlag::O_DIRECT))?);
    // `closed` leaves our description locked if it found the draft closed.
    ours.unlock()?;
    // This fails only if the command holds an exclusive lock, which marks the draft as open too.
    let _ = theirs.try_lock_shared();
    Ok(theirs.into())
}

/// The mode and a digest of what is at `path`, by which a later change is noticed. `None` if
/// nothing is there.
pub fn fingerprint(path: &Path) -> io::Result<Option<String>> {
    let Some(stat) = sys::find(path)? else {
        return Ok(None);
    };
    let content = match Kind::of(&stat) {
        Kind::Symlink => readlink(path)?.into_encoded_bytes(),
        Kind::File => sys::read(path)?.unwrap_or_default(),
        _ => Vec::new(),
    };
    Ok(Some(format!(
        "{:o} {}",
        stat.st_mode,
        hex::encode(Sha256::digest(content))
    )))
}
