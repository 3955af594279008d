//! What the sessions of one workspace share, through one file: a lock on changing names, which
//! entries of `/tmp` and `/dev/shm` their commands made, and where the workspace's symlinks lead.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use nix::fcntl::AT_FDCWD;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use toolgate_policy::grant::{SHARED_DIRS, beneath, within};

use crate::lock::{self, FileLock};
use crate::state_file::StateFile;
use crate::sys::{self, Kind};

/// The shared directory where semaphores and shared memory are kept.
pub const SHARED_MEMORY: &str = "/dev/shm";

/// The first word of every line. The rest is an inode, its birth time and its path in hexadecimal.
const VERSION: &str = "1";

/// The size past which entries that no longer exist are dropped from the file.
const COMPACT_AT: u64 = 256 << 10;

/// In place of an inode, marks a reservation. Its time is then when that was made.
const RESERVED: u64 = 0;
/// In place of an inode, marks a [`Linked`]. Its path is then the link, a NUL and the target.
const LINKED: u64 = u64::MAX;
/// How long a reservation holds: time enough for a person to answer a prompt.
const RESERVATION_HOLDS: Duration = Duration::from_secs(10 * 60);
/// How far the clock that dates files may lag behind the system's.
const CLOCK_LAG: Duration = Duration::from_millis(50);

/// Tells an entry from a later one with the same name: its inode number and its birth time.
type Stamp = (u64, u128);

/// Who made an entry of `/tmp` or `/dev/shm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Workspace,
    OtherProgram,
    /// It does not exist.
    Nobody,
}

/// A symlink that is seen from the workspace, and a path that it leads to or through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Linked {
    pub link: PathBuf,
    pub target: PathBuf,
}

impl Linked {
    /// Whether a symlink is still there; an error counts as yes. A link that a command moves is recorded
    /// again under its new name.
    fn exists(&self) -> bool {
        match sys::stat_in(AT_FDCWD, &self.link) {
            Ok(stat) => Kind::of(&stat) == Kind::Symlink,
            Err(errno) => !sys::is_absence(errno),
        }
    }

    fn joined(&self) -> PathBuf {
        sys::as_path(&[sys::bytes(&self.link), sys::bytes(&self.target)].join(&0)).to_owned()
    }

    fn from_joined(joined: &Path) -> Option<Self> {
        let mut paths = sys::bytes(joined).split(|byte| *byte == 0);
        let mut next = || paths.next().map(|path| sys::as_path(path).to_owned());
        let (link, target) = (next()?, next()?);
        Some(Self { link, target })
    }
}

/// The top-level entry of a shared directory that `path` is or lies under.
pub fn entry_of(path: &Path) -> Option<&Path> {
    let rest = SHARED_DIRS
        .iter()
        .find_map(|dir| beneath(path, Path::new(dir)))?;
    let below = rest.len() - memchr::memchr(b'/', rest).unwrap_or(rest.len());
    let (entry, _) = sys::bytes(path).split_at(sys::bytes(path).len() - below);
    (!rest.is_empty()).then(|| sys::as_path(entry))
}

/// The record of one workspace. Without its file, as under a read-only home, it lasts for one session.
#[derive(Debug)]
pub struct WorkspaceRecord {
    pub file: StateFile,
    lock: Mutex<()>,
    known: Mutex<Known>,
}

#[derive(Debug, Default)]
struct Known {
    entries: FxHashMap<PathBuf, Stamp>,
    reservations: Vec<(PathBuf, u128)>,
    linked: Vec<Linked>,
    /// The file's length and time when it was last read.
    version: Option<(u64, i64, i64)>,
}

/// The right to change names in the workspace, until it is dropped.
#[derive(Debug)]
pub struct ChangeLock<'a> {
    _across_sessions: Option<FileLock<&'a File>>,
    _in_session: MutexGuard<'a, ()>,
}

impl WorkspaceRecord {
    pub fn new(path: PathBuf) -> Self {
        Self {
            file: StateFile::new(path),
            lock: Mutex::default(),
            known: Mutex::default(),
        }
    }

    /// Waits until no other change is under way, so that no rename moves a directory between
    /// another change's decision and its execution.
    ///
    /// The wait fails once it has lasted longer than `patience` says.
    pub fn lock(
        &self,
        across_sessions: bool,
        patience: impl Fn() -> Duration,
    ) -> io::Result<ChangeLock<'_>> {
        let mut since = None;
        let _in_session = loop {
            // The wait is timed, since the mutex's holder may itself be waiting for another session.
            if let Some(guard) = self.lock.try_lock_for(lock::RETRY) {
                break guard;
            }
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            lock::go_on_waiting(waited, &patience)?;
        };
        let file = match across_sessions {
            true => self.file.open(true)?,
            false => None,
        };
        Ok(ChangeLock {
            _across_sessions: file.map(|it| FileLock::take(it, patience)).transpose()?,
            _in_session,
        })
    }

    pub fn owner(&self, entry: &Path) -> Owner {
        let mut known = self.known.lock();
        let stamp = match stamp(entry) {
            Ok(stamp) => stamp,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Owner::Nobody,
            Err(_) => return Owner::OtherProgram,
        };
        // If the file cannot be read the entry counts as another program's, which is safe.
        if known.entries.get(entry) != Some(&stamp) && self.refresh(&mut known).is_err() {
            return Owner::OtherProgram;
        }
        let fulfils = |(path, from): &(PathBuf, u128)| {
            let is_ours = |file: std::fs::Metadata| file.uid() == nix::unistd::geteuid().as_raw();
            path == entry
                && (*from..from.saturating_add(RESERVATION_HOLDS.as_nanos())).contains(&stamp.1)
                && entry.symlink_metadata().is_ok_and(is_ours)
        };
        if known.entries.get(entry) == Some(&stamp) || known.reservations.iter().any(fulfils) {
            Owner::Workspace
        } else {
            Owner::OtherProgram
        }
    }

    /// Claims `entry` in advance, for a program of this user's that is about to make it outside any sandbox.
    pub fn reserve(&self, entry: &Path) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let from = now.unwrap_or_default().saturating_sub(CLOCK_LAG);
        // If this fails the entry will count as another program's, which is safe.
        let _ = self.append(entry, (RESERVED, from.as_nanos()));
    }

    /// Runs `make`, and records what it put at `entry` as this workspace's own. The caller has the lock.
    pub fn claim<T, E>(&self, entry: &Path, make: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        // The mutex is held throughout, so that no other thread finds the entry made but not yet claimed.
        let mut known = self.known.lock();
        let made = make()?;
        if let Ok(stamp) = stamp(entry) {
            known.entries.insert(entry.to_owned(), stamp);
            // If this fails, later sessions take the entry for another program's, which is safe.
            let _ = self
                .append(entry, stamp)
                .and_then(|()| self.compact(&mut known));
        }
        Ok(made)
    }

    /// Records a symlink that is about to be made. The caller has the lock.
    pub fn add_linked(&self, linked: &Linked) -> io::Result<()> {
        let mut known = self.known.lock();
        // Another session's compaction may have dropped this link from the file while it did not exist.
        self.refresh(&mut known)?;
        if !known.linked.contains(linked) {
            self.append(&linked.joined(), (LINKED, 0))?;
            known.linked.push(linked.clone());
        }
        Ok(())
    }

    /// The targets of the recorded links that still exist, if they hold `path` or lie under it.
    pub fn linked_around(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let mut known = self.known.lock();
        self.refresh(&mut known)?;
        let around = known.linked.iter().filter(|linked| {
            (within(path, &linked.target) || within(&linked.target, path)) && linked.exists()
        });
        Ok(around.map(|linked| linked.target.clone()).collect())
    }

    fn append(&self, path: &Path, stamp: Stamp) -> io::Result<()> {
        self.file.append(line(path, stamp).as_bytes())
    }

    fn compact(&self, known: &mut Known) -> io::Result<()> {
        // The second condition keeps a great many live entries from being rewritten at every claim.
        if let Some(mut file) = self.file.open(true)?
            && file.metadata()?.len() > COMPACT_AT
            && known.entries.len().is_multiple_of(64)
        {
            self.refresh(known)?;
            let Known {
                entries, linked, ..
            } = known;
            entries.retain(|path, made| stamp(path).is_ok_and(|found| found == *made));
            linked.retain(Linked::exists);
            let linked = linked.iter().map(|it| line(&it.joined(), (LINKED, 0)));
            let entries = entries.iter().map(|(path, stamp)| line(path, *stamp));
            let lines: String = linked.chain(entries).collect();
            file.set_len(0)?;
            file.write_all(lines.as_bytes())?;
        }
        Ok(())
    }

    /// Reads the file again if it has changed, to learn what other sessions have recorded.
    fn refresh(&self, known: &mut Known) -> io::Result<()> {
        let Some(file) = self.file.open(false)? else {
            return Ok(());
        };
        let now = file.metadata()?;
        let version = Some((now.len(), now.ctime(), now.ctime_nsec()));
        if known.version == version {
            return Ok(());
        }
        let mut text = vec![0; usize::try_from(now.len()).map_err(io::Error::other)?];
        file.read_exact_at(&mut text, 0)?;
        known.version = version;
        known.reservations.clear();
        known.linked.clear();
        let text = String::from_utf8_lossy(&text);
        for (path, stamp) in text.lines().filter_map(parse_line) {
            match stamp {
                (RESERVED, from) => known.reservations.push((path, from)),
                (LINKED, _) => known.linked.extend(Linked::from_joined(&path)),
                stamp => _ = known.entries.insert(path, stamp),
            }
        }
        Ok(())
    }
}

fn stamp(entry: &Path) -> io::Result<Stamp> {
    let metadata = entry.symlink_metadata()?;
    let born = metadata
        .created()
        .unwrap_or(UNIX_EPOCH)
        .duration_since(UNIX_EPOCH);
    Ok((metadata.ino(), born.unwrap_or_default().as_nanos()))
}

fn line(entry: &Path, (inode, born): Stamp) -> String {
    let path = hex::encode(sys::bytes(entry));
    format!("{VERSION} {inode} {born} {path}\n")
}

fn parse_line(line: &str) -> Option<(PathBuf, Stamp)> {
    let [VERSION, inode, born, path] = line.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let path = sys::as_path(&hex::decode(path).ok()?).to_owned();
    Some((path, (inode.parse().ok()?, born.parse().ok()?)))
}
