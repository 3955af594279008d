//! What the sandbox needs to know about one kind of file.

use std::path::Path;

use toolgate_policy::Places;

use crate::fault::Cause;
use crate::protection::Protection;

/// One kind of file. The defaults describe an ordinary one.
pub trait Format: std::fmt::Debug + Send + Sync {
    /// What a command reads in place of `stored`, if that differs.
    fn show(&self, _path: &Path, _stored: &[u8]) -> Option<Vec<u8>> {
        None
    }

    /// Puts what [`Self::show`] left out of `stored` back into an `edited` copy.
    fn restore(&self, edited: &[u8], _stored: &[u8]) -> Vec<u8> {
        edited.to_vec()
    }

    /// Whether [`Self::show`] leaves credentials out. While it does, the file cannot be moved or linked,
    /// which would expose them under another name, nor overwritten, which would lose them.
    fn hides(&self) -> bool {
        false
    }

    /// Whether a command is told that it did not see all of a project's own file in this format,
    /// since it may be about to copy or commit it.
    fn is_reported(&self) -> bool {
        false
    }

    /// Whether [`Self::show`] leaves so little that it can stand in for a protected file.
    fn stands_in(&self) -> bool {
        false
    }

    /// Whether a file at `path` that is too large to examine is just an ordinary one.
    fn may_be_large(&self, _path: &Path) -> bool {
        false
    }

    /// How it is written, if not freely.
    fn vetting(&self) -> Option<Vetting> {
        None
    }

    /// What is stored when a command makes this edit, or why it may not.
    fn vet(&self, edit: &Edit<'_>) -> Result<Vec<u8>, Cause> {
        Ok(edit.new.to_vec())
    }

    /// Whether the file at `path` does nothing on the host, so that it may be removed or moved.
    fn is_inert(&self, _path: &Path, _stored: &[u8], _context: &dyn Context) -> bool {
        true
    }
}

/// The terms on which a file that the host acts on is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vetting {
    /// Why it is not written freely.
    pub why: &'static str,
    pub writing: Writing,
}

impl Vetting {
    pub const fn new(why: &'static str, writing: Writing) -> Self {
        Self { why, writing }
    }

    /// Stores what the command wrote if it `passes`, and refuses it otherwise.
    pub fn admit(self, edit: &Edit<'_>, passes: bool) -> Result<Vec<u8>, Cause> {
        passes.then(|| edit.new.to_vec()).ok_or(self.cause())
    }
    pub const fn cause(self) -> Cause {
        Cause::protected(self.why)
    }
}

/// How new content reaches such a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writing {
    /// Not at all.
    Never,
    /// It is a lock file, which the host's git may be about to rename into place. A command can
    /// make a new one and write that; one that it did not make is out of its reach.
    Lock,
    /// Once [`Format::vet`] has passed it, by a rename or into a file that is new or empty.
    ByRename,
    /// As [`Writing::ByRename`], and also by rewriting the file.
    InPlace,
    /// As [`Writing::InPlace`], and the file can also arrive in a directory that is moved, or be copied
    /// for a hard link.
    Portable,
}

/// A change to one file.
#[derive(Clone, Copy)]
pub struct Edit<'a> {
    pub path: &'a Path,
    /// What is stored now; empty for a new file.
    pub old: &'a [u8],
    /// What the command wrote.
    pub new: &'a [u8],
    pub context: &'a dyn Context,
}

/// What a format may ask about the call.
pub trait Context {
    fn places(&self) -> &Places;

    /// Whether the call may change what is in the real directory `dir`.
    fn may_write(&self, dir: &Path) -> bool;

    /// Whether `dir` holds the workspace, or is one of the workspace's git directories.
    fn is_the_workspaces(&self, dir: &Path) -> bool;

    /// What the repositories that hold `dir` protect; `None` if that is unknown.
    fn protections_in(&self, dir: &Path) -> Option<Vec<Protection>>;

    /// Whether files that exist already would become hooks, or configuration, if `top` became a
    /// checkout of the repository in `git_dirs`.
    fn would_activate(&self, git_dirs: &[std::path::PathBuf], top: &Path) -> bool;
}
