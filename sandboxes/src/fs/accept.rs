//! Applies held changes that a person has accepted: exactly as they were shown, and all or none.

use std::io;
use std::path::{Path, PathBuf};

use nix::sys::stat::Mode;

use super::drafts::fingerprint;
use super::facts::Metadata;
use super::held::{Held, Shape, reached_paths, shape_of};
use super::sandbox::Sandbox;
use super::session::SandboxSession;
use crate::fault::{Fault, PathError};
use crate::journal::{Label, Outcome};
use crate::sys::{self, Kind};

/// Why held changes were not made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HeldError {
    /// The real file is no longer what the diff was made from.
    #[error("{} has changed meanwhile, so nothing was applied", .0.display())]
    Changed(PathBuf),
    /// One could not be made, so the others were taken back.
    #[error("{} could not be changed, so nothing was applied: {}", .0.display(), .1)]
    Failed(PathBuf, PathError),
    /// They could not be read or recorded.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl SandboxSession {
    /// Makes changes that waited for a person, as a change of their own with this label.
    pub fn apply_held(&self, held: &[Held], label: Label) -> Result<Outcome, HeldError> {
        let sandbox = self.sandbox_for_user(held.iter().map(|held| held.path.as_path()));
        sandbox.journal().describe(label, None);
        let made = sandbox.make_held(held);
        let outcome = sandbox.journal().finish(&[]);
        made.and(Ok(outcome))
    }
}

impl Sandbox {
    /// Makes changes that a person has accepted, as part of this call's change.
    pub fn apply_held(&self, held: &[Held]) -> Result<(), HeldError> {
        let mut sandbox = self
            .session()
            .sandbox_for_user(held.iter().map(|held| held.path.as_path()));
        sandbox.journal = std::sync::Arc::clone(&self.journal);
        sandbox.make_held(held)
    }

    /// Makes all of the changes, or none.
    fn make_held(&self, all: &[Held]) -> Result<(), HeldError> {
        let is_as_shown = |held: &Held| -> Result<bool, Fault> {
            let reached = match &held.after {
                Some(Shape::Symlink(target)) => {
                    reached_paths(&held.path, target, self.workspace())?
                }
                _ => Vec::new(),
            };
            let is_same =
                |path, known: &Option<String>| fingerprint(path).is_ok_and(|now| now == *known);
            Ok(is_same(&held.path, &held.base)
                && reached
                    .iter()
                    .eq(held.reaches.iter().map(|reached| &reached.path))
                && held
                    .reaches
                    .iter()
                    .all(|reached| is_same(&reached.path, &reached.fingerprint)))
        };
        if let Some(stale) = all.iter().find(|held| !is_as_shown(held).unwrap_or(false)) {
            return Err(HeldError::Changed(stale.path.clone()));
        }
        let real: Vec<_> = all
            .iter()
            .map(|held| shape_of(&held.path, |path| sys::read(path).ok()?))
            .collect();
        let paths = || all.iter().map(|held| held.path.as_path());
        let wanted = all
            .iter()
            .map(|held| held.restored.as_ref().or(held.after.as_ref()));
        self.reshape(paths().zip(wanted).collect())
            .inspect_err(|_| {
                // Roll back. If that fails too, the journal has the old states.
                let _ = self.reshape(paths().zip(real.iter().map(Option::as_ref)).collect());
            })
    }

    /// Makes each path hold what is `wanted`. The paths are sorted, so removing goes from the last
    /// to the first, and creating from the first to the last.
    fn reshape(&self, wanted: Vec<(&Path, Option<&Shape>)>) -> Result<(), HeldError> {
        let failed = |path: &Path, cause| HeldError::Failed(path.to_owned(), cause);
        for (path, shape) in wanted.iter().rev() {
            match (sys::stat(path).map(|stat| Kind::of(&stat)), shape) {
                (Err(_), _)
                | (_, Some(Shape::Hidden))
                | (Ok(Kind::File), Some(Shape::File(..)))
                | (Ok(Kind::Dir), Some(Shape::Dir)) => {}
                (Ok(kind), _) => self
                    .remove((*path).into(), kind == Kind::Dir)
                    .map_err(|cause| failed(path, cause))?,
            }
        }
        let put =
            |(path, shape): (&Path, _)| self.put(path, shape).map_err(|cause| failed(path, cause));
        wanted.into_iter().try_for_each(put)
    }

    fn put(&self, path: &Path, shape: Option<&Shape>) -> Result<(), PathError> {
        // The path was real when it was judged. A link on the way now would take the change elsewhere.
        sys::pin_dir(sys::split(path).0)
            .map(drop)
            .or_else(|errno| shape.map_or(Ok(()), |_| Err(Fault::from(errno))))?;
        match shape {
            None | Some(Shape::Hidden) => Ok(()),
            Some(Shape::Dir) if sys::is_dir(path) => Ok(()),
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
