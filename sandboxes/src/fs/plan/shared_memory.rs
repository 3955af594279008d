//! The semaphores and shared memory that a read-only call makes.
//!
//! They are files in `/dev/shm`, but only as a way for a program's processes to find each other. So
//! they are no change: a call can use those that it made, and they end with it.

use std::path::{Path, PathBuf};

use nix::unistd::{UnlinkatFlags, unlinkat};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use toolgate_policy::grant::name_matches;

use crate::scratch::shared::SHARED_MEMORY;
use crate::sys::{self, Identity};

/// The names that `sem_open`, Python's `multiprocessing` and PyTorch choose. A file with another
/// name may be meant to stay.
const NAMES: &[&str] = &["sem.*", "psm_*", "pym-*", "torch_*"];

/// The shared memory files that one call has made and not removed, with their inodes.
#[derive(Debug, Default)]
pub struct SharedMemory(Mutex<FxHashMap<PathBuf, Identity>>);

impl SharedMemory {
    pub fn could_be_at(path: &Path) -> bool {
        let (dir, name) = sys::split(path);
        let is_listed = |name| NAMES.iter().any(|pattern| name_matches(pattern, name));
        dir.as_os_str() == SHARED_MEMORY && str::from_utf8(name).is_ok_and(is_listed)
    }

    /// Notes what the call has just put at `path`, or taken away.
    pub fn note(&self, path: &Path) {
        let mut made = self.0.lock();
        match identity(path) {
            Some(identity) => made.insert(path.to_owned(), identity),
            None => made.remove(path),
        };
    }

    pub fn has(&self, path: &Path) -> bool {
        let made = self.0.lock().get(path).copied();
        made.is_some() && made == identity(path)
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        for (path, made) in self.0.get_mut().drain() {
            let (dir, name) = sys::split(&path);
            if let (Ok(dir), true) = (sys::pin_dir(dir), identity(&path) == Some(made)) {
                let _ = unlinkat(dir, name, UnlinkatFlags::NoRemoveDir);
            }
        }
    }
}

fn identity(path: &Path) -> Option<Identity> {
    sys::stat(path).ok().map(|stat| sys::identity(&stat))
}
