//! The folder that holds the daemon's socket and lock, and a folder for each session.
//!
//! The socket is here, and not under `$XDG_RUNTIME_DIR`, because that goes away at logout while the
//! daemon goes on, and differs between one user's logins.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use toolgate_engine::setup::{Dirs, make_private_dir};
use toolgate_engine::system::AtPath;

use super::{ProcessLock, Record};
use crate::stored::{self, StoreError};

const RECORD: &str = "state.json";

/// All of a user's background sessions. Reading them needs no daemon. No sandbox can read them.
#[derive(Clone, Debug)]
pub struct Sessions {
    state: PathBuf,
    root: PathBuf,
}

impl Sessions {
    /// The sessions in toolgate's state folder.
    pub fn new(dirs: &Dirs) -> Self {
        Self {
            state: dirs.state.clone(),
            root: dirs.state.join("background"),
        }
    }

    /// The folder that has a folder for each [`Share`](super::Share).
    pub fn shares_folder(dirs: &Dirs) -> PathBuf {
        dirs.state.join("shared")
    }

    /// The one session of a share.
    pub(super) fn of_share(dirs: &Dirs, id: &str) -> Self {
        Self {
            state: dirs.state.clone(),
            root: Self::shares_folder(dirs).join(id),
        }
    }

    /// The sessions of every live share. The folder of a dead share is removed.
    pub fn of_shares(dirs: &Dirs) -> Result<Vec<Self>, StoreError> {
        let mut alive = Vec::new();
        for id in stored::names_in(&Self::shares_folder(dirs))? {
            let sessions = Self::of_share(dirs, &id);
            // Check the record before the lock: a share locks first, so one that is starting is never removed.
            let has_record = sessions.folder(&id).join(RECORD).exists();
            if sessions.has_daemon() {
                alive.push(sessions);
            } else if has_record {
                let _ = fs::remove_dir_all(&sessions.root);
            }
        }
        Ok(alive)
    }

    pub(super) fn is_share(&self) -> bool {
        self.root.parent() != Some(&self.state)
    }

    /// The folder that holds them.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn folder(&self, id: &str) -> PathBuf {
        self.root.join("sessions").join(id)
    }

    /// What a session's command has printed.
    pub fn output(&self, id: &str) -> PathBuf {
        self.folder(id).join("output.log")
    }

    /// The text so far of a reply that is arriving. It is kept only while the remote page is served.
    pub fn draft(&self, id: &str) -> PathBuf {
        self.folder(id).join("draft.txt")
    }

    /// The daemon's log.
    pub fn daemon_log(&self) -> PathBuf {
        self.root.join("daemon.log")
    }

    /// The daemon's socket.
    pub fn socket(&self) -> PathBuf {
        self.root.join("daemon.sock")
    }

    /// Calls `use_it` with a name for the socket that fits a socket address, however long the real one is.
    pub(super) fn with_short_socket<T>(
        &self,
        use_it: impl FnOnce(PathBuf) -> io::Result<T>,
    ) -> io::Result<T> {
        let folder = File::open(&self.root)?;
        use_it(format!("/proc/self/fd/{}/daemon.sock", folder.as_raw_fd()).into())
    }

    /// Makes the folder, and keeps everyone else out of it.
    pub(super) fn prepare(&self) -> Result<(), StoreError> {
        let made = make_private_dir(&self.root)
            .and_then(|()| fs::set_permissions(&self.root, Permissions::from_mode(0o700)));
        Ok(made.at(&self.root)?)
    }

    pub(super) fn daemon(&self) -> ProcessLock {
        ProcessLock(self.root.join("daemon.lock"))
    }

    pub(super) fn remote_page(&self) -> ProcessLock {
        ProcessLock::of_remote_page(&self.state)
    }

    /// Whether a daemon is alive, or for a shared session its own process.
    pub fn has_daemon(&self) -> bool {
        self.daemon().is_held()
    }

    /// The ids of all sessions. A folder with no record is one that is being made or removed.
    pub(super) fn ids(&self) -> Result<Vec<String>, StoreError> {
        let mut ids = stored::names_in(&self.root.join("sessions"))?;
        ids.retain(|id| self.folder(id).join(RECORD).exists());
        Ok(ids)
    }

    /// A session as its daemon last wrote it.
    pub(super) fn read(&self, id: &str) -> Result<Record, StoreError> {
        let mut record: Record = stored::read(&self.folder(id).join(RECORD))?;
        // The folder's name is the one that counts, should the folder have been copied.
        id.clone_into(&mut record.id);
        Ok(record)
    }

    pub(super) fn write(&self, record: &Record) -> Result<(), StoreError> {
        stored::write(&self.folder(&record.id).join(RECORD), record)
    }

    /// A session as it is now: one that a dead daemon left running has failed.
    pub fn get(&self, id: &str) -> Result<Record, StoreError> {
        let mut record = self.read(id)?;
        if record.state.is_live() && !self.has_daemon() {
            // Read again: the daemon may have recorded the end just before it exited.
            record = self.read(id)?;
            if record.state.is_live() {
                record.mark_orphaned();
            }
        }
        Ok(record)
    }

    /// Every session, the newest first, and what is wrong with those that cannot be read.
    pub fn list(&self) -> Result<(Vec<Record>, Vec<StoreError>), StoreError> {
        let (mut records, mut faults) = (Vec::new(), Vec::new());
        for id in self.ids()? {
            match self.get(&id) {
                Ok(record) => records.push(record),
                Err(fault) => faults.push(fault),
            }
        }
        records.sort_by_key(|record| std::cmp::Reverse(record.started));
        Ok((records, faults))
    }

    /// The id that a user means: an id, a name, the start of an id, or a conversation's id.
    pub fn find(&self, wanted: &str) -> Result<String, StoreError> {
        let label = |record: Record| match record.session_id == wanted {
            true => record.session_id,
            false => record.name,
        };
        let labelled = |id: String| (id.clone(), self.read(&id).ok().map(label));
        let all = self.ids()?.into_iter().map(labelled).collect();
        stored::choose("background session", wanted, all)
    }

    pub(super) fn delete(&self, id: &str) -> Result<(), StoreError> {
        let folder = self.folder(id);
        // The record goes first, so that no list shows half a session.
        let deleted =
            fs::remove_file(folder.join(RECORD)).and_then(|()| fs::remove_dir_all(&folder));
        Ok(deleted.at(&folder)?)
    }
}
