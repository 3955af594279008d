//! Lets the calls of one session find each other's processes and listeners when each call runs in
//! a toolgate process of its own, as under the hook.
//!
//! They share one file, which no sandbox may reach. Each line is a format version, a session, a
//! call's reaper with its start time, and one resource that the call has. A line counts only
//! while that reaper lives, so nothing has to be taken out when a call ends, or is killed.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::unistd::Pid;

use crate::lock;
use crate::process::sys::PidFd;
use crate::process::tree::{Tree, start_time};

const VERSION: u32 = 1;
/// Emptying the file takes microseconds, so a process that holds the exclusive lock this long has been stopped.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// The device, inode and creation time of a socket's file. Inode numbers alone are reused.
pub type FileId = (u64, u64, Option<SystemTime>);

/// Something that a call has, and that the session's other calls may reach.
#[derive(Clone, Copy, Debug)]
pub enum Resource {
    /// Its processes.
    Processes,
    /// A TCP port that it has listened on.
    Port(u16),
    /// A listening socket, by its inode.
    Listener(u64),
    /// The file of a Unix socket.
    SocketFile(FileId),
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Processes => write!(f, "processes"),
            Self::Port(port) => write!(f, "port:{port}"),
            Self::Listener(inode) => write!(f, "listener:{inode}"),
            Self::SocketFile((device, inode, born)) => {
                let born = born.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
                let born = born.unwrap_or_default().as_nanos();
                write!(f, "file:{device}:{inode}:{born}")
            }
        }
    }
}

/// Joins the calls of launchers in several processes into one session.
#[derive(Debug)]
pub struct Registry {
    /// Opened in advance, since Landlock would keep a supervisor's thread from opening it.
    file: File,
    /// What this session's lines start with.
    prefix: String,
}

impl Registry {
    /// Opens the file at `path`, which several sessions may share, for the one with this id.
    pub fn open(path: &Path, session: &str) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).append(true).create(true).mode(0o600);
        let file = options.open(path)?;
        // Everyone who has it open holds a shared lock, so whoever is alone can empty it.
        let awake = lock::Awake::new();
        if file.try_lock().is_ok() && file.metadata()?.len() > 0 {
            file.set_len(0)?;
        }
        lock::wait(|| file.try_lock_shared(), || LOCK_TIMEOUT)?;
        drop(awake);
        let prefix = format!("{VERSION} {} ", hex::encode(session));
        Ok(Self { file, prefix })
    }

    /// Records that the call under `reaper` has `resource`. An error fails closed: other calls cannot
    /// reach the resource.
    pub(super) fn add(&self, reaper: Pid, resource: Resource) {
        if let Some(born) = start_time(reaper) {
            let line = format!("{}{reaper} {born} {resource}\n", self.prefix);
            let _ = (&self.file).write_all(line.as_bytes());
        }
    }

    /// The session's running calls that have `resource`.
    pub(super) fn holders(&self, resource: Resource) -> Vec<Tree> {
        let suffix = format!(" {resource}\n");
        let holder = |line: &str| {
            let call = line.strip_prefix(&self.prefix)?.strip_suffix(&suffix)?;
            let (reaper, born) = call.split_once(' ')?;
            let reaper = Pid::from_raw(reaper.parse().ok()?);
            // The pidfd is opened before the start time is checked, so it cannot be for a later process
            // with this id.
            let pidfd = Arc::new(PidFd::open(reaper).ok()?);
            (start_time(reaper)? == born.parse::<u64>().ok()?).then_some(Tree { reaper, pidfd })
        };
        let text = self.text().unwrap_or_default();
        text.split_inclusive('\n').filter_map(holder).collect()
    }

    fn text(&self) -> io::Result<String> {
        let length = usize::try_from(self.file.metadata()?.len()).map_err(io::Error::other)?;
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, 0)?;
        String::from_utf8(bytes).map_err(io::Error::other)
    }
}
