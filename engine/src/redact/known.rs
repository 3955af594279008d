//! The credentials that a session knows of, kept up to date without a walk of the workspace.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use toolgate_policy::grant::protected::is_env_name;
use toolgate_policy::grant::{Base, Ruling};
use toolgate_policy::{Access, Grant};
use toolgate_sandboxes::secrets::env_file::{self, Credential};
use toolgate_sandboxes::{indexed_paths, values_from_git};

use super::replace::Replacer;
use crate::system::{Stamp, open_regular, stamp};

// A command can make env files and write the index, so all that comes from them is bounded.
const MAX_FILES: usize = 256;
const MAX_PER_FILE: usize = 512;
const MAX_FILE_BYTES: u64 = 256 << 10;
const MAX_INDEX_BYTES: u64 = 256 << 20;
/// A command could find a shorter value by printing its guesses and seeing which one changes.
const SHORTEST: usize = 12;

/// Shared by a session and its subagents.
#[derive(Default)]
pub(crate) struct KnownCredentials(Mutex<State>);

#[derive(Default)]
struct State {
    files: BTreeMap<PathBuf, EnvFile>,
    /// Those that come from elsewhere than an env file.
    added: Vec<Credential>,
    /// git's index, as it was when last read.
    index: Option<Stamp>,
    latest: Arc<Replacer>,
}

#[derive(Default)]
struct EnvFile {
    stamp: Option<Stamp>,
    /// Newest first. One that has left the file stays, since it may still be valid, and in git's history.
    credentials: Vec<Credential>,
}

impl KnownCredentials {
    /// Adds a value and its dummy, which must be as long. Each line is replaced by itself.
    pub(crate) fn add(&self, real: &[u8], mut dummy: &[u8]) {
        let added = &mut self.0.lock().added;
        for line in real.split_inclusive(|byte| *byte == b'\n') {
            let real = line.trim_ascii_end().to_vec();
            let mut dummy = dummy.split_off(..line.len()).unwrap_or_default().to_vec();
            dummy.resize(real.len(), b'x');
            let credential = Credential { real, dummy };
            if credential.real.len() >= SHORTEST && !added.contains(&credential) {
                added.push(credential);
            }
        }
    }

    /// Starts to watch a path that a call has used, if it is an env file.
    pub(crate) fn note_path(&self, path: &Path, grant: &Grant) {
        if may_be_env_file(path.as_os_str().as_bytes()) {
            self.0.lock().watch(path, grant);
        }
    }

    /// What to replace for a call, which is all but the values of the env files that its grant names.
    pub(super) fn replacer(&self, grant: &Grant) -> Arc<Replacer> {
        for login in values_from_git() {
            self.add(&login.real, &login.dummy);
        }
        let state = &mut *self.0.lock();
        state.discover(grant);
        for (path, file) in &mut state.files {
            file.refresh(path, &grant.places.workspace);
        }
        let (named, hidden): (Vec<_>, Vec<_>) = state
            .files
            .iter()
            .partition(|(path, _)| grant.names(path, path, Access::Read));
        let visible = named.iter().flat_map(|(_, file)| &file.credentials);
        let visible: HashSet<_> = visible.map(|it| &it.real).collect();
        let all = state
            .added
            .iter()
            .chain(hidden.iter().flat_map(|(_, file)| &file.credentials));
        let wanted = all.filter(|it| !visible.contains(&it.real));
        if !wanted.clone().eq(&state.latest.credentials) {
            state.latest = Arc::new(Replacer::new(wanted.cloned().collect()));
        }
        Arc::clone(&state.latest)
    }
}

impl State {
    /// Looks for env files at the top of the workspace, and in git's index if that has changed.
    fn discover(&mut self, grant: &Grant) {
        let workspace = &grant.places.workspace;
        for entry in fs::read_dir(workspace).into_iter().flatten().flatten() {
            if may_be_env_file(entry.file_name().as_bytes()) {
                self.watch(&entry.path(), grant);
            }
        }
        let with_index = |dir| Some((dir, index_path(dir)?));
        let Some((top, path)) = workspace.ancestors().find_map(with_index) else {
            return;
        };
        if has_changed(&path, &mut self.index) {
            for name in indexed_paths(&read(&path, MAX_INDEX_BYTES), may_be_env_file) {
                self.watch(&top.join(OsStr::from_bytes(&name)), grant);
            }
        }
    }

    fn watch(&mut self, path: &Path, grant: &Grant) {
        let workspace = &grant.places.workspace;
        let has_room = self.files.len() < MAX_FILES || path.parent() == Some(workspace);
        if self.files.contains_key(path) || !has_room || !path.starts_with(workspace) {
            return;
        }
        // Samples such as `.env.example` are the ones that the plainest sandbox may read.
        let plain = Grant::builtin(Base::Readonly, Arc::clone(&grant.places), Arc::default());
        if plain.path(path, Access::Read) != Ruling::Granted {
            self.files.insert(path.to_owned(), EnvFile::default());
        }
    }
}

impl EnvFile {
    fn refresh(&mut self, path: &Path, workspace: &Path) {
        // A forged index could name another project's file, through a link to its folder.
        let is_inside = |dir: &Path| {
            dir.canonicalize()
                .is_ok_and(|dir| dir.starts_with(workspace))
        };
        if has_changed(path, &mut self.stamp) && path.parent().is_some_and(is_inside) {
            let content = read(path, MAX_FILE_BYTES);
            // The commit that a `build.env` names must not be replaced in git's log.
            if env_file::is_plain(path.as_os_str().as_bytes(), &content) {
                return;
            }
            let mut credentials = env_file::credentials(&content);
            credentials.truncate(MAX_PER_FILE);
            self.credentials.retain(|old| !credentials.contains(old));
            self.credentials.splice(..0, credentials);
            self.credentials.truncate(MAX_PER_FILE);
        }
    }
}

fn may_be_env_file(path: &[u8]) -> bool {
    is_env_name(path.rsplit(|byte| *byte == b'/').next().unwrap_or_default())
}

/// Where the index is if `dir` is the top of a checkout. In a worktree, `.git` is a file that says where.
fn index_path(dir: &Path) -> Option<PathBuf> {
    let git = dir.join(".git");
    if git.metadata().ok()?.is_dir() {
        return Some(git.join("index"));
    }
    let pointer = read(&git, 4096);
    let target = pointer.strip_prefix(b"gitdir:")?.trim_ascii();
    Some(dir.join(OsStr::from_bytes(target)).join("index"))
}

fn has_changed(path: &Path, last: &mut Option<Stamp>) -> bool {
    let now = path.metadata().as_ref().ok().map(stamp);
    std::mem::replace(last, now) != now
}

/// The start of a regular file, or nothing.
fn read(path: &Path, limit: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Ok(file) = open_regular(path) {
        // What was read before an error still counts.
        let _ = file.take(limit).read_to_end(&mut bytes);
    }
    bytes
}
