//! What is left of a call's drafts when it ends: changes for a person to accept.

use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::readlink;
use nix::sys::stat::Mode;
use serde::{Deserialize, Serialize};
use toolgate_policy::Access;

use super::drafts::{Draft, Table, Version, fingerprint};
use super::facts::Metadata;
use super::sandbox::Sandbox;
use super::session::SandboxSession;
use crate::content::Format;
use crate::fault::{Fault, PathError};
use crate::journal::{Change, HELD_FILE, Label, Outcome, text};
use crate::secrets::env_file;
use crate::sys::{self, Kind};

/// A change to one protected path, which has not been made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    /// The real path.
    #[serde(with = "text")]
    pub path: PathBuf,
    /// What is there, as the call saw it: without secrets.
    pub before: Option<Shape>,
    /// What the call put there.
    pub after: Option<Shape>,
    /// What would be stored, where that has secrets that `after` has dummies for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    restored: Option<Shape>,
    /// The fingerprint of what was there when the call began to change it.
    base: Option<String>,
}

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    /// A file, with its content and its mode.
    File(#[serde(with = "text::bytes")] Vec<u8>, u32),
    /// A file that the call could not read.
    Hidden,
    /// A directory.
    Dir,
    /// A symbolic link to this.
    Symlink(#[serde(with = "text")] PathBuf),
}

/// Why held changes were not made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HeldError {
    /// The real file is no longer what the diff was made from.
    #[error("{} has changed meanwhile, so nothing was applied", .0.display())]
    Changed(PathBuf),
    /// One could not be made. Those before it were.
    #[error("{} could not be changed: {}", .0.display(), .1)]
    Failed(PathBuf, PathError),
    /// They could not be read or recorded.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Held {
    /// Those of `change` that still wait for a person.
    pub fn waiting_in(change: &Change) -> io::Result<Vec<Self>> {
        match std::fs::read(change.dir.join(HELD_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            text => Ok(serde_json::from_slice(&text?)?),
        }
    }

    /// Ends their wait.
    pub fn discard(change: &Change) -> io::Result<()> {
        std::fs::remove_file(change.dir.join(HELD_FILE))
    }
}

impl Sandbox {
    /// Keeps changes with this call's own in the journal, until a person accepts or drops them.
    pub fn keep_held(&self, held: &[Held]) {
        self.journal.keep_held(serde_json::to_vec(held).ok());
    }

    /// Ends the drafts: takes the placeholders away, and returns what differs from the host's files.
    pub fn take_held(&self) -> Vec<Held> {
        if !self.drafts.holds() {
            return Vec::new();
        }
        self.settle_drafts(true);
        let paths: Vec<_> = self.drafts.lock().all.keys().cloned().collect();
        for path in paths.iter().rev() {
            // One that stays is in the journal, as an empty file that the call made.
            let _ = self.change(None, || self.retract(path));
        }
        let mut table = std::mem::take(&mut *self.drafts.lock());
        let is_refilled = |path: &&PathBuf| {
            matches!(table.version(path), Some(Version::Removed))
                && sys::is_dir(path)
                && !table.has_emptied(path)
        };
        for path in paths.iter().filter(is_refilled).collect::<Vec<_>>() {
            table.forget(path);
        }
        self.unsettle_index(paths);
        let Table {
            all, mut stand_ins, ..
        } = table;
        let held = all
            .into_iter()
            .map(|(path, draft)| self.held(stand_ins.remove(&path), path, draft));
        held.flatten().collect()
    }

    /// A change is told from none by what the call was shown, or it could test guesses at a secret.
    fn held(&self, stand_in: Option<Vec<u8>>, path: PathBuf, draft: Draft) -> Option<Held> {
        let mut before = sys::stat(&path).ok().map(|stat| match Kind::of(&stat) {
            Kind::Dir => Shape::Dir,
            Kind::Symlink => {
                readlink(&path).map_or(Shape::Hidden, |target| Shape::Symlink(target.into()))
            }
            _ => (stand_in.clone().or_else(|| self.content_shown(&path).ok()))
                .map_or(Shape::Hidden, |shown| {
                    Shape::File(shown, stat.st_mode & 0o777)
                }),
        });
        let after = match draft.version {
            Version::File(bytes, mode) => Some(Shape::File(bytes, mode.bits() & 0o777)),
            Version::Dir => Some(Shape::Dir),
            Version::Symlink(target) => Some(Shape::Symlink(target)),
            Version::Removed => None,
            Version::Open(..) => return None,
        };
        if before == after {
            return None;
        }
        let mut restored = None;
        if let Some(Shape::File(shown, _)) = &mut before
            && let Some(real) = sys::read(&path).ok()?.filter(|real| real != shown)
        {
            if let Some(Shape::File(edited, mode)) = &after {
                let bytes = match stand_in {
                    Some(_) => env_file::restore(edited, shown, &real),
                    None => self.format_at(&path)?.restore(edited, &real),
                };
                restored = Some(Shape::File(bytes, *mode));
            }
            // A command can forge what git has, and so hide lines from a diff against that.
            if stand_in.is_some() {
                *shown = env_file::stand_in(&real);
            }
        }
        Some(Held {
            path,
            before,
            after,
            restored,
            base: draft.base,
        })
    }

    fn format_at(&self, path: &Path) -> Option<&'static dyn Format> {
        let object = self.planner().object(path.into(), Kind::File, Access::Read);
        self.planner().shown_as(&object.ok()?).ok()?
    }

    /// Makes changes that a person has accepted, as part of this call's change.
    pub fn apply_held(&self, held: &[Held]) -> Result<(), HeldError> {
        let mut owners = self
            .session()
            .owners_sandbox(held.iter().map(|held| held.path.as_path()));
        owners.journal = std::sync::Arc::clone(&self.journal);
        owners.make_held(held)
    }

    fn make_held(&self, all: &[Held]) -> Result<(), HeldError> {
        let is_stale = |held: &&Held| !fingerprint(&held.path).is_ok_and(|now| now == held.base);
        if let Some(stale) = all.iter().find(is_stale) {
            return Err(HeldError::Changed(stale.path.clone()));
        }
        let failed = |path: &Path, cause| HeldError::Failed(path.to_owned(), cause);
        for Held {
            path,
            before,
            after,
            ..
        } in all.iter().rev()
        {
            if let (None, _) | (Some(Shape::File(..) | Shape::Hidden), Some(Shape::File(..))) =
                (before, after)
            {
                continue;
            }
            let removed = self.remove(path.as_path().into(), *before == Some(Shape::Dir));
            removed.map_err(|cause| failed(path, cause))?;
        }
        for held in all {
            let shape = held.restored.as_ref().or(held.after.as_ref());
            self.put(&held.path, shape)
                .map_err(|cause| failed(&held.path, cause))?;
        }
        Ok(())
    }

    fn put(&self, path: &Path, shape: Option<&Shape>) -> Result<(), PathError> {
        // The path was real when it was judged. A link on the way now would take the change elsewhere.
        sys::pin_dir(sys::split(path).0)
            .map(drop)
            .or_else(|errno| shape.map_or(Ok(()), |_| Err(Fault::from(errno))))?;
        match shape {
            None | Some(Shape::Hidden) => Ok(()),
            Some(Shape::Dir) => self.make_dir(path.into(), Mode::from_bits_truncate(0o777)),
            Some(Shape::Symlink(target)) => self.symlink(target, path.into()),
            Some(Shape::File(bytes, mode)) => {
                self.save(path, path.symlink_metadata().ok().as_ref(), bytes)?;
                self.set_metadata(
                    path.into(),
                    false,
                    &Metadata::Mode(Mode::from_bits_truncate(*mode)),
                )
            }
        }
    }
}

impl SandboxSession {
    /// Makes changes that waited for a person, as a change of their own with this label.
    pub fn apply_held(&self, held: &[Held], label: Label) -> Result<Outcome, HeldError> {
        let owners = self.owners_sandbox(held.iter().map(|held| held.path.as_path()));
        owners.journal().describe(label, None);
        let made = owners.make_held(held);
        let outcome = owners.journal().finish(&[]);
        made.and(Ok(outcome))
    }
}
