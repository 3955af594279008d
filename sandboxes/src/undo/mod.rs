//! Takes changes back.
//!
//! An undo first checks every path against what its call left there. Then it makes its changes
//! through a sandbox, like a call: so it follows no link out of where the call could write, it cannot
//! plant what a command could not, and it is itself journalled.

mod apply;
mod check;
mod git_objects;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use self::check::DryRun;
pub use self::check::Obstacle;
use crate::fs::{PathError, SandboxSession};
use crate::journal::{Change, Entry, JournalError, Label, Outcome};

/// Which changes to take back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The latest call that has not been undone.
    Latest,
    /// The same, among the calls of the session whose id starts so.
    LatestOf(String),
    /// The change whose id starts so.
    Change(String),
    /// Every call of the session whose id starts so.
    Session(String),
}

/// What to do about a path that is no longer as its call left it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnConflict {
    /// Change nothing at all.
    #[default]
    Stop,
    /// Leave that path, and do the rest.
    Skip,
    /// Put it back too. What it holds now is kept in the undo's own change.
    Overwrite,
}

/// What an undo will do. Making one changes nothing.
#[derive(Debug)]
pub struct Undo {
    session: SandboxSession,
    on_conflict: OnConflict,
    /// The changes, newest first, each with the paths that will be put back.
    pub changes: Vec<(Change, Vec<Entry>)>,
    /// The paths that will not be, and why.
    pub obstacles: Vec<(PathBuf, Obstacle)>,
    /// The folders that are left as they are, since a tool can make them again.
    pub regenerable: Vec<PathBuf>,
}

/// Why an undo did not happen.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UndoError {
    /// No change is left to take back.
    #[error("there is nothing to undo")]
    Nothing,
    /// Several sessions' ids start so.
    #[error("`{0}` is the start of more than one session's id")]
    AmbiguousSession(String),
    /// Some paths cannot be put back, so nothing was changed.
    #[error("nothing was undone, because {} cannot be put back", match .0.len() { 1 => "a path".into(), n => format!("{n} paths") })]
    Obstacles(Vec<(PathBuf, Obstacle)>),
    /// A path could not be changed.
    #[error("{} could not be put back ({cause}); {}", path.display(), if *.is_rolled_back { "nothing was undone" } else { "run `toolgate undo` again to finish" })]
    Failed {
        /// The path.
        path: PathBuf,
        /// Why.
        cause: PathError,
        /// Whether what had been done until then was taken back.
        is_rolled_back: bool,
    },
    /// The journal cannot be read.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// It could not be started or recorded.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Undo {
    /// Works out how to take `target` back.
    pub fn plan(
        session: &SandboxSession,
        target: &Target,
        on_conflict: OnConflict,
    ) -> Result<Self, UndoError> {
        let store = session.journal();
        let (all, unreadable) = store.changes()?;
        let calls = all.iter().rev().filter(|change| {
            !change.is_undo() && change.undone_by.is_none() && change.summary.paths > 0
        });
        if let Target::Session(id) = target {
            let labels = all.iter().map(|change| &change.header.label);
            let sessions = labels.flat_map(|label| label.parent.iter().chain([&label.session]));
            let named: BTreeSet<_> = sessions.filter(|session| session.starts_with(id)).collect();
            if named.len() > 1 {
                return Err(UndoError::AmbiguousSession(id.clone()));
            }
        }
        let of_session = |id| calls.clone().filter(move |it| it.is_of_session(id));
        let chosen: Vec<_> = match target {
            Target::Change(id) => vec![store.change(id)?],
            // An unreadable change might be the one that is meant, so nothing is guessed.
            _ if let Some(error) = unreadable.into_iter().next() => return Err(error.into()),
            Target::Latest => calls.take(1).cloned().collect(),
            Target::LatestOf(id) => of_session(id).take(1).cloned().collect(),
            Target::Session(id) => of_session(id).cloned().collect(),
        };
        // An undo that was killed is rolled back first, and then done again from the start.
        let is_chosen = |id: &String| chosen.iter().any(|change| change.id() == id);
        let is_unfinished = |change: &&Change| {
            let is_related = change.header.label.undoes.iter().any(is_chosen);
            is_related && change.summary.interrupted && change.undone_by.is_none()
        };
        let mut changes: Vec<_> = all.iter().rev().filter(is_unfinished).cloned().collect();
        changes.extend(chosen);
        Self::of(session, changes, &all, on_conflict)
    }

    fn of(
        session: &SandboxSession,
        chosen: Vec<Change>,
        all: &[Change],
        on_conflict: OnConflict,
    ) -> Result<Self, UndoError> {
        if chosen.is_empty() {
            return Err(UndoError::Nothing);
        }
        let overwrites = on_conflict == OnConflict::Overwrite;
        let mut dry_run = DryRun::new(session.journal(), all, &chosen, overwrites)?;
        let mut changes = Vec::new();
        for change in chosen {
            let entries = dry_run.take_back(&change)?;
            changes.push((change, entries));
        }
        Ok(Self {
            session: session.clone(),
            on_conflict,
            changes,
            obstacles: dry_run.obstacles.into_iter().collect(),
            regenerable: dry_run.regenerable.into_iter().collect(),
        })
    }

    /// The paths that it puts back, some perhaps more than once.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let entries = self.changes.iter().flat_map(|(_, entries)| entries);
        entries.map(|entry| entry.path.as_path())
    }

    /// Carries it out, and returns its own change. `label` says who asked.
    pub fn run(&self, mut label: Label) -> Result<Outcome, UndoError> {
        if self.on_conflict == OnConflict::Stop && !self.obstacles.is_empty() {
            return Err(UndoError::Obstacles(self.obstacles.clone()));
        }
        label.undoes = self.changes.iter().map(|(it, _)| it.id().into()).collect();
        let (done, failure) = apply::apply(&self.session, &self.changes, label.clone())?;
        let Some((path, cause)) = failure else {
            return Ok(Outcome {
                paths: done.entries()?.into_iter().map(|it| it.path).collect(),
                change: Some(done),
                unsaved: None,
            });
        };
        let roll_back = || {
            let back = Self::of(&self.session, vec![done.clone()], &[], OnConflict::Stop).ok()?;
            label.undoes = vec![done.id().to_owned()];
            let (_, failure) = apply::apply(&self.session, &back.changes, label).ok()?;
            Some(failure.is_none() && back.obstacles.is_empty())
        };
        Err(UndoError::Failed {
            path,
            cause,
            is_rolled_back: roll_back() == Some(true),
        })
    }
}
