//! Finds the repositories that hold a path, by looking only at the directories above it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::content::git::{self, Settings};
use crate::fault::Fault;
use crate::protection::Protection;
use crate::sys;

/// The most directories that are remembered. Others are looked at again.
const MAX_DIRECTORIES: usize = 50_000;

/// The repositories that hold one directory.
#[derive(Clone, Debug, Default)]
pub struct Enclosing {
    /// What they run or include.
    pub protections: Vec<Protection>,
    /// The top directory of the innermost one.
    pub top: Option<PathBuf>,
}

/// What one call has found so far.
#[derive(Debug, Default)]
pub struct Repositories {
    by_directory: Mutex<FxHashMap<OsString, Arc<Enclosing>>>,
    /// The checkouts whose `.git` this call has removed, most likely on the way to removing the rest.
    removed: Mutex<FxHashSet<PathBuf>>,
}

impl Repositories {
    pub fn enclosing(&self, dir: &Path, user: &Settings) -> Result<Arc<Enclosing>, Fault> {
        let mut known = self.by_directory.lock();
        if known.len() > MAX_DIRECTORIES {
            known.clear();
        }
        let mut unknown = Vec::new();
        let nearest = sys::ancestors(dir).find_map(|dir| {
            let found = known.get(dir.as_os_str()).cloned();
            unknown.extend(found.is_none().then_some(dir));
            found
        });
        let mut enclosing = nearest.unwrap_or_default();
        for dir in unknown.into_iter().rev() {
            let git_dirs = git::git_dirs(dir)?;
            if !git_dirs.is_empty() {
                Arc::make_mut(&mut enclosing)
                    .protections
                    .extend(user.in_repository(&git_dirs, dir)?);
            }
            // A bare repository, or a submodule's directory, which no `.git` above it names.
            if !dir.ends_with(".git") && git::is_git_dir(dir) {
                let git_dirs = git::with_common_dir(dir.to_owned());
                Arc::make_mut(&mut enclosing)
                    .protections
                    .extend(user.in_repository(&git_dirs, dir)?);
            }
            if !git_dirs.is_empty() || self.removed.lock().contains(dir) {
                Arc::make_mut(&mut enclosing).top = Some(dir.to_owned());
            }
            known.insert(dir.into(), Arc::clone(&enclosing));
        }
        Ok(enclosing)
    }

    /// Empties the cache, after a repository may have been moved or made.
    pub fn forget(&self) {
        self.by_directory.lock().clear();
    }

    pub fn note_removed(&self, top: &Path) {
        self.removed.lock().insert(top.to_owned());
    }
}
