//! What the sessions of one workspace share: whose turn it is to make a change, and which
//! entries of `/tmp` and `/dev/shm` their commands made.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use super::sys;

/// The first word of every line. The rest is an inode, its birth time and its path in hexadecimal.
const VERSION: &str = "1";

/// The size past which entries that no longer exist are dropped from the file.
const COMPACT_AT: u64 = 256 << 10;

/// In place of an inode, marks a line as a promise. Its time is then when that was made.
const PROMISE: u64 = 0;
/// How long a promise holds: time enough for a person to answer a prompt.
const PROMISE_HOLDS: Duration = Duration::from_secs(10 * 60);
/// How far the clock that dates files may lag behind the system's.
const CLOCK_LAG: Duration = Duration::from_millis(50);

/// Tells an entry from a later one with the same name: its inode number and its birth time.
type Stamp = (u64, u128);

/// Whose an entry of a shared directory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Own,
    Foreign,
    Vacant,
}

/// The record of one workspace. Without its file, as under a read-only home, it lasts for one session.
#[derive(Debug)]
pub(super) struct Ledger {
    path: PathBuf,
    file: OnceLock<File>,
    turn: Mutex<()>,
    entries: Mutex<FxHashMap<PathBuf, Stamp>>,
}

/// The right to change names in the workspace, until it is dropped.
#[derive(Debug)]
pub(super) struct Turn<'a> {
    locked: Option<&'a File>,
    _in_session: MutexGuard<'a, ()>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some(file) = self.locked {
            let _ = file.unlock();
        }
    }
}

impl Ledger {
    pub(super) fn new(path: PathBuf) -> Self {
        Self {
            path,
            file: OnceLock::new(),
            turn: Mutex::default(),
            entries: Mutex::default(),
        }
    }

    /// Opens the file, if it exists or `create` is set.
    pub(super) fn open(&self, create: bool) -> Option<&File> {
        if let Some(file) = self.file.get() {
            return Some(file);
        }
        let open = || {
            File::options()
                .read(true)
                .append(true)
                .create(create)
                .mode(0o600)
                .open(&self.path)
        };
        let make_dir = || {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(sys::split(&self.path).0)
        };
        let file = open()
            .or_else(|error| {
                if create {
                    make_dir().and_then(|()| open())
                } else {
                    Err(error)
                }
            })
            .ok()?;
        Some(self.file.get_or_init(|| file))
    }

    pub(super) fn take_turn(&self, across_sessions: bool) -> Turn<'_> {
        let in_session = self.turn.lock();
        let file = across_sessions.then(|| self.open(true)).flatten();
        Turn {
            locked: file.filter(|file| lock(file)),
            _in_session: in_session,
        }
    }

    pub(super) fn standing(&self, entry: &Path) -> Standing {
        let mut entries = self.entries.lock();
        let stamp = match stamp(entry) {
            Ok(stamp) => stamp,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Standing::Vacant,
            Err(_) => return Standing::Foreign,
        };
        if entries.get(entry) != Some(&stamp) {
            entries.extend(self.recorded());
        }
        if entries.get(entry) == Some(&stamp) || self.was_promised(entry, stamp) {
            Standing::Own
        } else {
            Standing::Foreign
        }
    }

    /// Counts as this workspace's own what this user is about to put at `entry` from outside any sandbox.
    pub(super) fn promise(&self, entry: &Path) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let from = now.unwrap_or_default().saturating_sub(CLOCK_LAG);
        if let Some(mut file) = self.open(true) {
            // If this fails the entry will be foreign, which is safe.
            let _ = file.write_all(line(entry, (PROMISE, from.as_nanos())).as_bytes());
        }
    }

    fn was_promised(&self, entry: &Path, (_, born): Stamp) -> bool {
        let is_kept = |(path, (inode, from)): (PathBuf, Stamp)| {
            let span = from..from.saturating_add(PROMISE_HOLDS.as_nanos());
            inode == PROMISE && path == entry && span.contains(&born)
        };
        let is_ours = |file: std::fs::Metadata| file.uid() == nix::unistd::geteuid().as_raw();
        self.lines().into_iter().any(is_kept) && entry.symlink_metadata().is_ok_and(is_ours)
    }

    /// Runs `make`, and records what it put at `entry` as this workspace's own. The caller has the turn.
    pub(super) fn claim<T, E>(
        &self,
        entry: &Path,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        // Held throughout, so that no other thread finds the entry made but not yet claimed.
        let mut entries = self.entries.lock();
        let made = make()?;
        if let Ok(stamp) = stamp(entry) {
            entries.insert(entry.to_owned(), stamp);
            // If this fails, later sessions find the entry foreign, which is safe.
            let _ = self.record(entry, stamp, &mut entries);
        }
        Ok(made)
    }

    fn record(
        &self,
        entry: &Path,
        made: Stamp,
        entries: &mut FxHashMap<PathBuf, Stamp>,
    ) -> io::Result<()> {
        let Some(mut file) = self.file.get() else {
            return Ok(());
        };
        file.write_all(line(entry, made).as_bytes())?;
        // The second bound keeps a great many live entries from being rewritten at every claim.
        if file.metadata()?.len() > COMPACT_AT && entries.len().is_multiple_of(64) {
            entries.extend(self.recorded());
            entries.retain(|path, known| stamp(path).is_ok_and(|found| found == *known));
            let lines: String = entries
                .iter()
                .map(|(path, stamp)| line(path, *stamp))
                .collect();
            file.set_len(0)?;
            file.write_all(lines.as_bytes())?;
        }
        Ok(())
    }

    /// What every session has recorded, oldest first.
    fn recorded(&self) -> impl Iterator<Item = (PathBuf, Stamp)> {
        let lines = self.lines().into_iter();
        lines.filter(|(_, (inode, _))| *inode != PROMISE)
    }

    fn lines(&self) -> Vec<(PathBuf, Stamp)> {
        let mut text = String::new();
        if let Some(mut file) = self.open(false) {
            let _ = file.rewind().and_then(|()| file.read_to_string(&mut text));
        }
        text.lines().filter_map(parse_line).collect()
    }
}

fn lock(file: &File) -> bool {
    loop {
        match file.lock() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome.is_ok(),
        }
    }
}

fn stamp(entry: &Path) -> io::Result<Stamp> {
    let metadata = entry.symlink_metadata()?;
    let born = metadata
        .created()
        .ok()
        .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok((metadata.ino(), born.unwrap_or_default().as_nanos()))
}

fn line(entry: &Path, (inode, born): Stamp) -> String {
    format!(
        "{VERSION} {inode} {born} {}\n",
        hex::encode(sys::bytes(entry))
    )
}

fn parse_line(line: &str) -> Option<(PathBuf, Stamp)> {
    let [VERSION, inode, born, path] = line.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let path = sys::as_path(&hex::decode(path).ok()?).to_owned();
    Some((path, (inode.parse().ok()?, born.parse().ok()?)))
}
