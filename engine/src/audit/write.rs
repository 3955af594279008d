//! Appending to the log.
//!
//! Writers serialize on `flock`. An append is four system calls (lock, `stat`, `write`, unlock),
//! and one read more if another process has written since. `fdatasync` runs outside the lock, so
//! that it blocks no other writer and concurrent syncs share one flush.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::libc::{ELOOP, O_NOFOLLOW};
use nix::unistd::Uid;
use parking_lot::Mutex;
use serde::{Serialize, Serializer};
use toolgate_sandboxes::lock::FileLock;
use toolgate_sandboxes::make_private_dir;

use super::files::{self, FileId};
use super::line::{self, Head, MAX_LINE};
use super::seal::{KeyError, SigningKey};
use super::tail::{self, Tail};
use super::{Event, Origin, Settings, account};
use crate::system::{AtPath, FileError, if_present};

/// A write takes microseconds, so a writer that keeps the lock this long is stopped or stuck.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// At least this much is preallocated past the log's end, so that the calls which fill a disk, and
/// those which empty it again, are still recorded.
const SPARE_BYTES: u64 = 256 << 10;

/// Why the log could not be written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AuditError {
    /// The file cannot be opened or added to.
    #[error("cannot write the audit log {0}")]
    Io(FileError),
    /// Records are to be sealed, and the key cannot be read.
    #[error(transparent)]
    Key(#[from] KeyError),
}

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
pub struct Log {
    path: PathBuf,
    size_limit: u64,
    key: Option<SigningKey>,
    writer: Writer,
    live: Mutex<Live>,
    /// A second log that gets every record too.
    copy: Option<Box<Log>>,
}

/// The account and the process that are writing.
#[derive(Debug, Serialize)]
struct Writer {
    user: String,
    uid: u32,
    pid: u32,
}

/// The open log file. Another process may since have rotated it away.
#[derive(Debug)]
struct Live {
    file: Arc<File>,
    identity: FileId,
    is_private: bool,
    /// The offset up to which disk space has been preallocated.
    allocated: u64,
    /// The file's size after our last record, and that record's head. If the size is unchanged, no
    /// other process has written and the tail need not be read.
    last_write: Option<(u64, Head)>,
}

/// A record's members, except the chain's, which [`line::write`] adds.
#[derive(Serialize)]
struct Fields<'a, T> {
    #[serde(serialize_with = "to_the_microsecond")]
    time: Timestamp,
    #[serde(flatten)]
    writer: &'a Writer,
    #[serde(flatten)]
    origin: &'a Origin,
    #[serde(flatten)]
    event: &'a T,
}

impl Log {
    /// Opens the log, making it and its folder if need be.
    pub fn open(path: &Path, settings: &Settings) -> Result<Self, AuditError> {
        let key = settings.seal_key.as_deref().map(SigningKey::read);
        let key = key.transpose()?;
        let writer = Writer {
            user: account::name(),
            uid: Uid::effective().as_raw(),
            pid: std::process::id(),
        };
        let (path, live) = open_through_link(path, &writer)
            .at(path)
            .map_err(AuditError::Io)?;
        Ok(Self {
            path,
            size_limit: settings.size_limit(),
            key,
            writer,
            live: Mutex::new(live),
            copy: None,
        })
    }

    /// Also writes every record to `other`, in a chain of its own, unless that is the same file.
    #[must_use]
    pub fn copied_to(mut self, other: Self) -> Self {
        if other.live.lock().identity != self.live.get_mut().identity {
            self.copy = Some(Box::new(other));
        }
        self
    }

    /// Adds one record to the chain.
    pub fn append(
        &self,
        origin: &Origin,
        event: &Event,
        durability: Durability,
    ) -> Result<(), AuditError> {
        let written = match self.write(origin, event) {
            // `compose` reports a record over the size limit this way.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => event
                .abridged()
                .map_or(Err(error), |abridged| self.write(origin, &abridged)),
            written => written,
        };
        written.at(&self.path).map_err(AuditError::Io)?;
        if let Some(copy) = &self.copy {
            copy.append(origin, event, durability)?;
        }
        match durability {
            Durability::Written => Ok(()),
            Durability::Synced => self.sync(),
        }
    }

    /// Waits until every record appended so far is on the disk.
    pub fn sync(&self) -> Result<(), AuditError> {
        // If the file has been rotated away since, whoever did that synced it first.
        let file = Arc::clone(&self.live.lock().file);
        file.sync_data().at(&self.path).map_err(AuditError::Io)
    }

    fn write(&self, origin: &Origin, event: &impl Serialize) -> io::Result<()> {
        let mut live = self.live.lock();
        loop {
            let lock = FileLock::take(Arc::clone(&live.file), || LOCK_TIMEOUT)?;
            if let Some(size) = live.size_if_still_at(&self.path)? {
                let tail = live.tail(size)?;
                if !self.rotate_if_full(&live.file, size, &tail)? {
                    let (lines, head) = self.compose(&tail, origin, event)?;
                    live.make_private()?;
                    (&*live.file).write_all(&lines)?;
                    let end = size + lines.len() as u64;
                    live.last_write = Some((end, head));
                    live.preallocate(end);
                    return Ok(());
                }
            }
            // The file has been rotated or removed, so retry on the one that now has the log's name.
            drop(lock);
            *live = Live::open(&self.path, &self.writer)?;
        }
    }

    /// Rotation is one rename, so no kill can leave it half done. Whoever next finds the log's
    /// name free or its file empty takes up the chain from the newest rotated file.
    fn rotate_if_full(&self, file: &File, size: u64, tail: &Tail) -> io::Result<bool> {
        let is_due = size >= self.size_limit && !tail.unterminated && tail.mark.is_none();
        let Some(head) = tail.head.filter(|_| is_due) else {
            return Ok(false);
        };
        let rotated = files::rotated_name(&self.path, head.seq());
        if rotated.try_exists()? {
            return Ok(false);
        }
        file.sync_data()?;
        fs::rename(&self.path, rotated)?;
        Ok(true)
    }

    /// The bytes that mend `tail` if it is torn and then record `event`, and the new head.
    fn compose(
        &self,
        tail: &Tail,
        origin: &Origin,
        event: &impl Serialize,
    ) -> io::Result<(Vec<u8>, Head)> {
        let mut head = match tail.head {
            Some(head) => head,
            None => self.begin_file()?,
        };
        let mut lines = Vec::new();
        if tail.unterminated {
            lines.push(b'\n');
        }
        if let Some(mark) = &tail.mark {
            head = line::write(
                &mut lines,
                head,
                &self.fields(origin, mark),
                self.key.as_ref(),
            )?;
        }
        head = line::write(
            &mut lines,
            head,
            &self.fields(origin, event),
            self.key.as_ref(),
        )?;
        if lines.len() > MAX_LINE {
            let limit = MAX_LINE >> 20;
            let why = format!("the record is larger than {limit} MiB");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        Ok((lines, head))
    }

    fn fields<'a, T>(&'a self, origin: &'a Origin, event: &'a T) -> Fields<'a, T> {
        Fields {
            time: Timestamp::now(),
            writer: &self.writer,
            origin,
            event,
        }
    }

    /// Syncs the directory, so that a new file's name is durable, and returns the head that the
    /// file's first record follows.
    fn begin_file(&self) -> io::Result<Head> {
        File::open(files::folder_of(&self.path))?.sync_all()?;
        Ok(tail::rotated_head(&self.path)?.unwrap_or(Head::START))
    }
}

/// Follows a symlink only to a file that exists: a dangling one, planted in a repository, must not
/// choose where a file full of an agent's text is made.
fn open_through_link(path: &Path, writer: &Writer) -> io::Result<(PathBuf, Live)> {
    let mut path = std::path::absolute(path)?;
    let live = match Live::open(&path, writer) {
        Err(error) if error.raw_os_error() == Some(ELOOP) => {
            path = if_present(path.canonicalize())?
                .ok_or_else(|| io::Error::other("it is a symlink to a file that does not exist"))?;
            Live::open(&path, writer)
        }
        other => other,
    }?;
    Ok((path, live))
}

impl Live {
    fn open(path: &Path, writer: &Writer) -> io::Result<Self> {
        let mut how = File::options();
        how.read(true)
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(O_NOFOLLOW);
        let file = match if_present(how.open(path))? {
            Some(file) => file,
            None => make_private_dir(files::folder_of(path)).and_then(|()| how.open(path))?,
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if metadata.uid() != writer.uid {
            return Err(io::Error::other("it belongs to another user"));
        }
        Ok(Self {
            file: Arc::new(file),
            identity: FileId::from(&metadata),
            is_private: metadata.mode() & 0o077 == 0,
            allocated: metadata.blocks() * 512,
            last_write: None,
        })
    }

    /// The file's size, unless it has been rotated, moved or removed.
    fn size_if_still_at(&self, path: &Path) -> io::Result<Option<u64>> {
        let metadata = if_present(fs::symlink_metadata(path))?;
        Ok(metadata
            .filter(|now| FileId::from(now) == self.identity)
            .map(|now| now.len()))
    }

    fn tail(&self, size: u64) -> io::Result<Tail> {
        match self.last_write {
            Some((end, head)) if end == size => Ok(Tail {
                head: Some(head),
                ..Tail::default()
            }),
            _ => Tail::read(&self.file, size),
        }
    }

    /// Preallocates more space past `end` if little is left. The file's length stays as it is.
    fn preallocate(&mut self, end: u64) {
        if self.allocated < end + SPARE_BYTES {
            let (keep_size, room) = (FallocateFlags::FALLOC_FL_KEEP_SIZE, 2 * SPARE_BYTES);
            // Not every file system supports `fallocate`, and the log works without it.
            let _ = fallocate(&*self.file, keep_size, end as i64, room as i64);
            self.allocated = end + room;
        }
    }

    /// Sets mode 0600. This waits for the first write, so that a file named by mistake keeps its mode.
    fn make_private(&mut self) -> io::Result<()> {
        if !self.is_private {
            self.file.set_permissions(Permissions::from_mode(0o600))?;
            self.is_private = true;
        }
        Ok(())
    }
}

/// Serializes a time at a fixed width, so that times sort as text.
fn to_the_microsecond<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.6}"))
}
