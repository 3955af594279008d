//! A parallel walk that lists and opens everything through the sandbox.
//!
//! The `ignore` crate's own walker opens directories and ignore files by name, following symlinks,
//! so only its matchers are used. No symlink is followed here, and a refused folder is never listed.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::Scope;
use rayon::prelude::*;
use tokio_util::sync::CancellationToken;
use toolgate_policy::Withheld;
use toolgate_sandboxes::Reader;
use toolgate_sandboxes::fs::{Folder, Kind, PathError};

use super::ignores::Ignores;
use crate::pipeline::Permit;
use crate::text::count;
use crate::tool::ToolError;
use crate::tools::blocking::check;
use crate::tools::files::failure;

/// Version control's own folders, which hold nothing that a search is after.
const UNSEARCHED: [&str; 6] = [".git", ".hg", ".svn", ".bzr", ".jj", ".sl"];
/// The fewest files that are worth handing to another thread, in a folder that has many.
const BATCH: usize = 16;

/// What a search does with the entries that a walk finds. Paths are real and absolute.
pub(super) trait Visitor: Sync {
    /// Whether to enter a directory, or to visit anything else.
    fn wants(&self, path: &Path, kind: Kind) -> bool;

    /// Looks at an entry of `folder`.
    fn visit(&self, folder: &Folder<'_>, path: &Path, kind: Kind) -> Result<(), PathError>;
}

/// Where one call searches, and what it may not read there.
pub(super) struct SearchScope {
    pub(super) sandbox: Reader,
    /// The real path that was judged.
    pub(super) root: PathBuf,
    /// What results are relative to.
    pub(super) cwd: PathBuf,
    withheld: Withheld,
}

impl SearchScope {
    pub(super) fn of(tool: &str, permit: &Permit) -> Self {
        let judge = permit.session().judge();
        Self {
            sandbox: Reader::clone(permit.walls()),
            root: permit.path().to_owned(),
            cwd: permit.cwd().to_owned(),
            withheld: judge.policy().withheld(tool, permit.path()),
        }
    }
}

/// Walks from a root that is a directory. Returns a note for each kind of entry that had to be left out.
pub(super) fn walk(
    scope: &SearchScope,
    visitor: &impl Visitor,
    stop: &CancellationToken,
) -> Result<Vec<String>, ToolError> {
    let root = &scope.root;
    let walk = Walk {
        sandbox: &scope.sandbox,
        withheld: &scope.withheld,
        visitor,
        stop,
        refused: AtomicUsize::new(0),
        failed: AtomicUsize::new(0),
    };
    let ignores = Ignores::above(&scope.sandbox, root);
    rayon::scope(|scope| walk.enter(scope, root, ignores)).map_err(|e| failure(root, e))?;
    check(stop)?;
    let notes = [
        (
            walk.refused.into_inner(),
            "denied, protected or in need of approval",
        ),
        (walk.failed.into_inner(), "unreadable"),
    ];
    let notes = notes.into_iter().filter(|(paths, _)| *paths > 0);
    let note = |(paths, why)| format!("Left out: {} ({why}).", count(paths, "path"));
    Ok(notes.map(note).collect())
}

struct Walk<'a, V> {
    sandbox: &'a Reader,
    withheld: &'a Withheld,
    visitor: &'a V,
    stop: &'a CancellationToken,
    refused: AtomicUsize,
    failed: AtomicUsize,
}

impl<V: Visitor> Walk<'_, V> {
    fn enter<'s>(&'s self, scope: &Scope<'s>, dir: &Path, outer: Ignores) -> Result<(), PathError> {
        check(self.stop)?;
        let folder = self.sandbox.folder(dir)?;
        let names = folder.names()?;
        let has = |wanted: &str| names.iter().any(|(name, _)| name == wanted);
        let ignores = outer.within(self.sandbox, dir, has);

        let mut files = Vec::with_capacity(names.len());
        for (name, kind) in names {
            let path = joined(dir, name.as_ref());
            if UNSEARCHED.iter().any(|unsearched| name == *unsearched)
                || !self.visitor.wants(&path, kind)
                || ignores.hides(&path, kind == Kind::Dir)
            {
                continue;
            }
            if kind == Kind::Dir {
                let ignores = ignores.clone();
                scope.spawn(move |scope| self.tally(self.enter(scope, &path, ignores)));
            } else if self.withheld.covers(&path) {
                self.refused.fetch_add(1, Ordering::Relaxed);
            } else {
                files.push((path, kind));
            }
        }
        // Batches shrink in a small folder, whose few files may each be huge.
        let batch = (files.len() / BATCH).clamp(1, BATCH);
        files.par_chunks(batch).try_for_each(|files| {
            for (path, kind) in files {
                self.tally(self.visitor.visit(&folder, path, *kind));
            }
            Ok(check(self.stop)?)
        })
    }

    fn tally(&self, outcome: Result<(), PathError>) {
        let count = match outcome {
            Ok(()) => return,
            Err(PathError::Os(error)) if error.kind() == ErrorKind::NotFound => return,
            Err(PathError::Os(_)) => &self.failed,
            Err(PathError::Refused(_)) => &self.refused,
        };
        count.fetch_add(1, Ordering::Relaxed);
    }
}

/// `dir.join(name)`, in one allocation.
fn joined(dir: &Path, name: &Path) -> PathBuf {
    let mut path = PathBuf::with_capacity(dir.as_os_str().len() + name.as_os_str().len() + 1);
    path.extend([dir, name]);
    path
}
