//! Vetted files that a command is writing. It writes into memory, and what it wrote is vetted and
//! stored once it has closed the file.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use parking_lot::Mutex;

use crate::sys;

/// The most drafts that one call may have open at once.
const MAX_DRAFTS: usize = 64;

#[derive(Debug, Default)]
pub struct Drafts {
    /// Whether there are any, which every operation asks.
    any: AtomicBool,
    open: Mutex<Vec<Draft>>,
}

#[derive(Debug)]
pub struct Draft {
    pub path: PathBuf,
    /// Whether an empty file was made at `path` for it.
    pub is_new: bool,
    /// The command's description of this file holds a lock, which goes when its last copy is closed.
    pub content: File,
}

impl Drafts {
    /// Starts a draft that holds `content`, and opens it for the command.
    pub fn open(
        &self,
        path: &Path,
        is_new: bool,
        content: &[u8],
        flags: OFlag,
    ) -> io::Result<OwnedFd> {
        let mut open = self.open.lock();
        if open.len() == MAX_DRAFTS {
            return Err(Errno::EMFILE.into());
        }
        let content = sys::memory_file(content)?;
        let theirs = File::from(sys::reopen(&content, flags)?);
        theirs.lock_shared()?;
        open.push(Draft {
            path: path.to_owned(),
            is_new,
            content,
        });
        self.any.store(true, Ordering::Release);
        Ok(theirs.into())
    }

    pub fn any(&self) -> bool {
        self.any.load(Ordering::Acquire)
    }

    /// Takes the drafts that have been closed or, with `all`, every one.
    pub fn take(&self, all: bool) -> Vec<Draft> {
        let mut open = self.open.lock();
        let taken = open
            .extract_if(.., |draft| all || draft.content.try_lock().is_ok())
            .collect();
        self.any.store(!open.is_empty(), Ordering::Release);
        taken
    }
}
