//! git's objects, and the files that can name them.
//!
//! An object never changes, so it is always as its call left it. But a commit that was made later
//! may need it, and removing it would then corrupt the repository.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::content::git;
use crate::journal::Entry;
use crate::sys::{self, Kind};

/// The folders of a git directory that hold objects: git's own, and those of Git LFS.
const STORES: [&str; 2] = ["objects", "lfs"];

/// The folders of a git directory whose files can name objects.
const REFERRERS: [&str; 4] = ["refs", "logs", "reftable", "worktrees"];

/// The paths that `entries` add to object stores, by git directory.
pub fn added_by<'a>(entries: impl Iterator<Item = &'a Entry>) -> BTreeMap<PathBuf, Vec<PathBuf>> {
    let mut added = BTreeMap::<_, Vec<_>>::new();
    for Entry { path, .. } in entries.filter(|entry| entry.before.is_none()) {
        let is_store = |dir: &&Path| STORES.iter().any(|name| dir.ends_with(name));
        let mut holders = path.ancestors().filter(is_store).filter_map(Path::parent);
        if let Some(git_dir) = holders.find(|dir| git::is_git_dir(dir)) {
            added
                .entry(git_dir.to_owned())
                .or_default()
                .push(path.clone());
        }
    }
    added
}

/// The files of a git directory that can name objects: its refs and their logs, and those at its
/// top, such as `HEAD`, `index` and `packed-refs`.
pub fn referrers(git_dir: &Path) -> nix::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in sys::list(git_dir)? {
        let path = git_dir.join(&entry.name);
        if entry.kind != Kind::Dir {
            files.push(path);
        } else if REFERRERS.iter().any(|name| entry.name == *name) {
            let inner = sys::tree(&path)?.into_iter();
            let inner = inner.filter(|(_, kind)| *kind != Kind::Dir);
            files.extend(inner.map(|(name, _)| path.join(name)));
        }
    }
    Ok(files)
}
