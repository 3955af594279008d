//! Recognising git directories.

use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use toolgate_policy::Places;
use toolgate_policy::grant::protected::is_one_of;
use toolgate_policy::grant::{resolve, within};

use super::config::Config;
use crate::fault::{Fault, looked};
use crate::sys::{self, Kind};
use crate::unconfined::look;

/// Any two of these can make a directory serve git, whatever it is called.
const MARKERS: &[&str] = &["HEAD", "objects", "commondir", "worktrees"];

pub fn is_git_dir(dir: &Path) -> bool {
    is_named_git_dir(dir) || has_git_layout(dir)
}

/// Whether `dir` is `.git`, or one of the directories that `.git` keeps for submodules and worktrees.
pub fn is_named_git_dir(dir: &Path) -> bool {
    let names: Vec<_> = sys::bytes(dir).rsplit(|byte| *byte == b'/').collect();
    let Some(depth) = names.iter().position(|name| is_one_of(name, &[".git"])) else {
        return false;
    };
    match names.split_at(depth).0 {
        [] => true,
        // Directories under `refs` and `logs` do not count, or a branch called `config` would be taken
        // for a configuration.
        [inner @ .., _name, nest] => {
            is_one_of(nest, &["modules", "worktrees"])
                && !inner.iter().any(|name| is_one_of(name, &["refs", "logs"]))
        }
        _ => false,
    }
}

/// Whether `dir` lies where git keeps a submodule's directory.
pub fn is_submodule_dir(dir: &Path) -> bool {
    dir.iter().any(|name| name == "modules")
}

/// Whether making this name can help to make a git directory.
pub fn is_marker(name: &[u8]) -> bool {
    is_one_of(name, MARKERS)
}

/// Whether what is in `dir` makes it a git directory.
pub fn has_git_layout(dir: &Path) -> bool {
    has_markers(dir, None)
}

/// Whether `dir` holds two markers, or would with `added`.
fn has_markers(dir: &Path, added: Option<&[u8]>) -> bool {
    let is_there = |marker: &&&str| {
        added.is_some_and(|name| is_one_of(name, &[marker]))
            || !sys::stat_in(AT_FDCWD, &dir.join(marker)).is_err_and(sys::is_absence)
    };
    MARKERS.iter().filter(is_there).nth(1).is_some()
}

/// Whether making `path` would turn its directory into a git directory.
pub fn completes_git_dir(path: &Path) -> bool {
    let (dir, name) = sys::split(path);
    is_marker(name) && !is_git_dir(dir) && has_markers(dir, Some(name))
}

/// Whether making `path` would make a repository, bare or not.
pub fn makes_repository(path: &Path) -> bool {
    is_one_of(sys::split(path).1, &[".git"]) || completes_git_dir(path)
}

/// Whether `dir` lies where git keeps a linked worktree, so that `../..` is a guarded directory.
pub fn may_have_common_dir(dir: &Path) -> bool {
    sys::split(sys::split(dir).0).1 == b"worktrees"
}

/// The directory that the content of a `.git` file in `worktree` names.
pub fn pointer_target(worktree: &Path, content: &[u8]) -> Option<PathBuf> {
    let mut named = content.strip_prefix(b"gitdir: ")?;
    while let [rest @ .., b'\r' | b'\n'] = named {
        named = rest;
    }
    (!named.contains(&0)).then(|| resolve(&worktree.join(sys::as_path(named))))
}

/// A git directory, and then the one that it shares if it is a linked worktree's.
pub fn with_common_dir(git_dir: PathBuf) -> Vec<PathBuf> {
    let common =
        may_have_common_dir(&git_dir).then(|| sys::split(sys::split(&git_dir).0).0.to_owned());
    std::iter::once(git_dir).chain(common).collect()
}

/// The git directories of the repository whose top is `worktree`; none if it is not one.
pub fn git_dirs(worktree: &Path) -> Result<Vec<PathBuf>, Fault> {
    let dot_git = worktree.join(".git");
    let found = looked(&dot_git, sys::stat_in(AT_FDCWD, &dot_git))?;
    let git_dir = match found.as_ref().map(Kind::of) {
        Some(Kind::Dir) => return Ok(vec![dot_git]),
        Some(Kind::Symlink) => Some(resolve(&dot_git)),
        Some(Kind::File) => looked(&dot_git, look(&dot_git, sys::read))?
            .flatten()
            .and_then(|content| pointer_target(worktree, &content)),
        _ => None,
    };
    Ok(git_dir.map(with_common_dir).unwrap_or_default())
}

/// The directories that `core.worktree` names in the repository's own git directory.
pub fn named_worktrees(git_dirs: &[PathBuf]) -> Result<Vec<PathBuf>, Fault> {
    let Some(own) = git_dirs.first() else {
        return Ok(Vec::new());
    };
    let mut named = Vec::new();
    for file in ["config", "config.worktree"].map(|name| resolve(&own.join(name))) {
        let content = looked(&file, look(&file, sys::read))?.flatten();
        let config = Config::parse(&content.unwrap_or_default());
        named.extend(config.all("core.worktree").map(|item| item.path_from(own)));
    }
    Ok(named)
}

/// The git directories of the repository that the workspace is in, if they really are that repository's.
pub fn workspace_dirs(places: &Places) -> Result<Vec<PathBuf>, Fault> {
    // A repository of the whole home, as for dotfiles, is not the workspace's.
    let is_top = |dir: &&Path| *dir == places.workspace || !within(&places.home, dir);
    for top in places.workspace.ancestors().take_while(is_top) {
        let dirs = git_dirs(top)?;
        if !dirs.is_empty() {
            let is_own = belong_to(&dirs, top);
            return Ok(if is_own { dirs } else { Vec::new() });
        }
    }
    Ok(Vec::new())
}

/// Whether `git_dirs` belong to `worktree`. A `.git` file that came with a download could name any
/// directory, so that directory must point back.
fn belong_to(git_dirs: &[PathBuf], worktree: &Path) -> bool {
    let read = |path: PathBuf| sys::read(&path).ok().flatten().unwrap_or_default();
    let leads_to = |git_dir: &Path, named: &[u8], path: &Path| {
        resolve(&git_dir.join(sys::as_path(named.trim_ascii_end()))) == path
    };
    match git_dirs {
        [own] if within(own, worktree) => true,
        [own, common] => {
            has_git_layout(common)
                && leads_to(own, &read(own.join("gitdir")), &worktree.join(".git"))
        }
        [own] if has_git_layout(own) => {
            let config = Config::parse(&read(own.join("config")));
            let value = |key| config.all(key).last()?.value.as_deref();
            match value("core.worktree") {
                Some(named) => leads_to(own, named, worktree),
                // `--separate-git-dir` records no way back. Its directory is accepted if it is neither
                // bare nor another checkout's `.git`.
                None => !is_named_git_dir(own) && value("core.bare") == Some(b"false"),
            }
        }
        _ => false,
    }
}
