//! What the engine tells the sandboxes about the machine.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use toolgate_policy::Places;
use toolgate_policy::grant::resolve;

use crate::sys;

/// What a [`SandboxSession`](crate::SandboxSession) is made from.
#[derive(Clone)]
pub struct SessionOptions {
    /// The workspace and the home.
    pub places: Places,
    /// Where toolgate keeps what it must remember. No sandbox reaches it.
    pub state_dir: PathBuf,
    /// Where the caches that toolgate owns for package managers go.
    pub cache_dir: PathBuf,
    /// The environment that commands' variables are picked from.
    pub env: Vec<(OsString, OsString)>,
}

impl std::fmt::Debug for SessionOptions {
    /// Leaves out the environment, which holds secrets.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SessionOptions")
            .field("places", &self.places)
            .finish_non_exhaustive()
    }
}

impl SessionOptions {
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        let (_, value) = self.env.iter().find(|(known, _)| known == name)?;
        Some(value)
    }

    /// The absolute path that a variable holds.
    pub(crate) fn path_in(&self, name: &str) -> Option<&Path> {
        self.variable(name)
            .map(Path::new)
            .filter(|path| path.is_absolute())
    }

    /// The path in a variable, or else `default` under the home.
    pub(crate) fn path_in_or(&self, name: &str, default: &str) -> PathBuf {
        self.path_in(name)
            .map_or_else(|| self.places.home.join(default), Path::to_owned)
    }

    /// [`Places::resolve_trusted`], in one system call where there is no symlink.
    pub(crate) fn real(&self, path: &Path) -> PathBuf {
        sys::without_symlinks(path).unwrap_or_else(|| self.places.resolve_trusted(path))
    }

    /// The workspace's package caches.
    pub(crate) fn caches_dir(&self) -> PathBuf {
        self.real(&self.cache_dir).join(self.workspace_key())
    }

    pub(crate) fn workspace_key(&self) -> String {
        workspace_key(&self.places.workspace)
    }
}

/// A short name that no other workspace has.
fn workspace_key(workspace: &Path) -> String {
    let digest = Sha256::digest(sys::bytes(workspace));
    hex::encode(digest.get(..8).unwrap_or_default())
}

/// Removes the package caches and the records of a workspace that is gone for good, given its real
/// path. Its journal stays until it is pruned, since the log refers to it.
pub fn forget_workspace(workspace: &Path, state_dir: &Path, cache_dir: &Path) -> io::Result<()> {
    let key = workspace_key(workspace);
    sys::remove_tree_if_present(&resolve(cache_dir).join(&key))?;
    let record = state_dir.join("workspaces").join(key);
    for extension in ["", "listings", "env"] {
        match std::fs::remove_file(record.with_extension(extension)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed?,
        }
    }
    Ok(())
}
