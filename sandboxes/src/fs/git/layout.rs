//! Recognising git directories, and the files in them that git takes orders from.

use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use toolgate_policy::Places;
use toolgate_policy::grant::protected::{GIT_CONFIG, GIT_HOOKS, is_one_of};
use toolgate_policy::grant::{resolve, within};

use super::config::Config;
use crate::fs::fault::Bar;
use crate::fs::sys::{self, Kind};

/// Any two of these can make a directory serve git, whatever it is called.
pub(super) const MARKERS: &[&str] = &["HEAD", "objects", "commondir", "worktrees"];

/// What a path is to git.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::fs) enum Role {
    /// A hook, or a `hooks` that is not a directory.
    Hook,
    /// `config` or `config.worktree`.
    Config,
    /// The next content of a configuration file, which the host's git may be about to rename into place.
    Lock,
    /// `commondir`, which says where a linked worktree's configuration and hooks are.
    CommonDir,
    /// A `.git` that is not a directory, and says where the git directory is.
    Pointer,
    /// Another checkout's copy of a file that is protected for this reason.
    Checkout(&'static str),
}

impl Role {
    /// Why it cannot be written freely.
    pub(in crate::fs) fn bar(self) -> Bar {
        Bar::Protected(match self {
            Self::Hook => GIT_HOOKS,
            Self::Config | Self::Lock => GIT_CONFIG,
            Self::CommonDir | Self::Pointer => {
                "it tells git where to find its configuration and hooks"
            }
            Self::Checkout(why) => why,
        })
    }

    /// What a grant must name in order to lift the protection of `path`.
    pub(in crate::fs) fn protected_path(self, path: &Path) -> &Path {
        match self {
            Self::Hook => path
                .ancestors()
                .find(|dir| dir.ends_with("hooks"))
                .unwrap_or(path),
            _ => path,
        }
    }
}

/// The role of a real path. The file system is consulted only for the few names that can have one.
pub(in crate::fs) fn role(
    path: &Path,
    kind: Kind,
    is_git_dir: impl Fn(&Path) -> bool,
) -> Option<Role> {
    let (dir, name) = sys::split(path);
    let by_name = [
        (Role::Pointer, &[".git"][..]),
        (Role::Config, &["config", "config.worktree"]),
        (Role::Lock, &["config.lock", "config.worktree.lock"]),
        (Role::CommonDir, &["commondir"]),
        (Role::Hook, &["hooks"]),
    ];
    let named = by_name
        .into_iter()
        .find(|(_, names)| kind != Kind::Dir && is_one_of(name, names));
    let mut above = dir;
    while !name.ends_with(b".sample")
        && let (parent, last @ [_, ..]) = sys::split(above)
    {
        if is_one_of(last, &["hooks"]) && is_git_dir(parent) {
            return Some(Role::Hook);
        }
        above = parent;
    }
    named
        .map(|(role, _)| role)
        .filter(|role| matches!(role, Role::Pointer | Role::CommonDir) || is_git_dir(dir))
}

pub(in crate::fs) fn is_git_dir(dir: &Path) -> bool {
    is_named_git_dir(dir) || has_git_layout(dir, None)
}

/// Whether `dir` is `.git`, or one of the directories that `.git` keeps for submodules and worktrees.
pub(in crate::fs) fn is_named_git_dir(dir: &Path) -> bool {
    let names: Vec<_> = sys::bytes(dir).rsplit(|byte| *byte == b'/').collect();
    let Some(depth) = names.iter().position(|name| is_one_of(name, &[".git"])) else {
        return false;
    };
    match names.split_at(depth).0 {
        [] => true,
        // A branch may be called `config`.
        [inner @ .., _name, nest] => {
            is_one_of(nest, &["modules", "worktrees"])
                && !inner.iter().any(|name| is_one_of(name, &["refs", "logs"]))
        }
        _ => false,
    }
}

/// Whether `dir` holds two markers, or would with `added`.
pub(in crate::fs) fn has_git_layout(dir: &Path, added: Option<&[u8]>) -> bool {
    let is_there = |marker: &&&str| {
        added.is_some_and(|name| is_one_of(name, &[marker]))
            || !sys::stat_in(AT_FDCWD, &dir.join(marker)).is_err_and(sys::is_absence)
    };
    MARKERS.iter().filter(is_there).nth(1).is_some()
}

/// Whether making `path` would turn its directory into a git directory.
pub(super) fn completes_git_dir(path: &Path) -> bool {
    let (dir, name) = sys::split(path);
    is_one_of(name, MARKERS) && !is_git_dir(dir) && has_git_layout(dir, Some(name))
}

/// Whether making `path` would make a repository, bare or not.
pub(in crate::fs) fn makes_repository(path: &Path) -> bool {
    is_one_of(sys::split(path).1, &[".git"]) || completes_git_dir(path)
}

/// Whether `path` would make git take the directory that holds it for a repository.
pub(in crate::fs) fn would_capture(path: &Path) -> bool {
    let (dir, name) = sys::split(path);
    role(path, Kind::File, is_git_dir).is_some()
        || (is_one_of(name, MARKERS) && has_git_layout(dir, Some(name)))
}

/// Whether `path` is where a repository keeps other git directories.
pub(in crate::fs) fn nests_git_dirs(path: &Path) -> bool {
    let (dir, name) = sys::split(path);
    is_one_of(name, &["modules", "worktrees"]) && is_git_dir(dir)
}

/// Whether `dir` lies where git keeps a linked worktree, so that `../..` is a guarded directory.
pub(in crate::fs) fn may_have_common_dir(dir: &Path) -> bool {
    sys::split(sys::split(dir).0).1 == b"worktrees"
}

/// The directory that the content of a `.git` file in `worktree` names.
pub(super) fn pointer_target(worktree: &Path, content: &[u8]) -> Option<PathBuf> {
    let mut named = content.strip_prefix(b"gitdir: ")?;
    while let [rest @ .., b'\r' | b'\n'] = named {
        named = rest;
    }
    (!named.contains(&0)).then(|| resolve(&worktree.join(sys::as_path(named))))
}

/// A git directory, and then the one that it shares if it is a linked worktree's.
pub(super) fn with_common_dir(git_dir: PathBuf) -> Vec<PathBuf> {
    let common =
        may_have_common_dir(&git_dir).then(|| sys::split(sys::split(&git_dir).0).0.to_owned());
    std::iter::once(git_dir).chain(common).collect()
}

/// The git directories of the repository whose top is `worktree`; none if it is not one.
pub(super) fn git_dirs(worktree: &Path) -> Vec<PathBuf> {
    let dot_git = worktree.join(".git");
    let git_dir = match sys::stat_in(AT_FDCWD, &dot_git).map(|stat| Kind::of(&stat)) {
        Ok(Kind::Dir) => return vec![dot_git],
        Ok(Kind::Symlink) => Some(resolve(&dot_git)),
        Ok(Kind::File) => sys::read(&dot_git)
            .ok()
            .flatten()
            .and_then(|content| pointer_target(worktree, &content)),
        _ => None,
    };
    git_dir.map(with_common_dir).unwrap_or_default()
}

/// The git directories of the repository that the workspace is in, if they really are that repository's.
pub(in crate::fs) fn workspace_dirs(places: &Places) -> Vec<PathBuf> {
    // A repository of the whole home, as for dotfiles, is not the workspace's.
    let tops = places
        .workspace
        .ancestors()
        .take_while(|dir| *dir == places.workspace || !within(&places.home, dir));
    let found = tops
        .map(|top| (top, git_dirs(top)))
        .find(|(_, dirs)| !dirs.is_empty());
    found
        .filter(|(top, dirs)| belong_to(dirs, top))
        .map(|(_, dirs)| dirs)
        .unwrap_or_default()
}

/// A `.git` file that came with a download could name any directory, so that must point back.
fn belong_to(git_dirs: &[PathBuf], worktree: &Path) -> bool {
    let read = |path: PathBuf| sys::read(&path).ok().flatten().unwrap_or_default();
    let leads_to = |git_dir: &Path, named: &[u8], path: &Path| {
        resolve(&git_dir.join(sys::as_path(named.trim_ascii_end()))) == path
    };
    match git_dirs {
        [own] if within(own, worktree) => true,
        [own, common] => {
            has_git_layout(common, None)
                && leads_to(own, &read(own.join("gitdir")), &worktree.join(".git"))
        }
        [own] if has_git_layout(own, None) => {
            let config = Config::parse(&read(own.join("config")));
            let value = |key: &[u8]| {
                config
                    .settings()
                    .filter(|item| item.key == key)
                    .last()
                    .and_then(|item| item.value.as_deref())
            };
            match value(b"core.worktree") {
                Some(named) => leads_to(own, named, worktree),
                // `--separate-git-dir` leaves no way back, but makes nothing that another checkout has.
                None => !is_named_git_dir(own) && value(b"core.bare") == Some(b"false"),
            }
        }
        _ => false,
    }
}
