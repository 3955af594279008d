//! What is left of a call's drafts when it ends: changes for a person to accept.

use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::readlink;
use nix::sys::stat::Mode;
use serde::{Deserialize, Serialize};
use toolgate_policy::Access;
use toolgate_policy::grant::{resolve, within};

use super::drafts::{Draft, StandIn, Table, Version, fingerprint};
use super::facts::Metadata;
use super::sandbox::Sandbox;
use super::session::SandboxSession;
use crate::content::Format;
use crate::fault::{Cause, Fault, PathError};
use crate::journal::{Change, HELD_FILE, Label, Outcome, text};
use crate::report::MAX_ENTRIES;
use crate::secrets::env_file::{self, Unmergeable};
use crate::sys::{self, Kind};

const UNSHOWN: Cause = Cause::protected(
    "a link there is held only if it leads to at most 200 files of the workspace, with no link among them",
);

/// A change to one protected path, which has not been made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    /// The real path.
    #[serde(with = "text")]
    pub path: PathBuf,
    /// What is there, as the call saw it: without secrets.
    pub before: Option<Shape>,
    /// What would be there, likewise.
    pub after: Option<Shape>,
    /// For a new link, the files that it leads to, which would take effect under its name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reaches: Vec<Reached>,
    /// What a person should know that a diff of the two does not show.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// What would be stored, where that has secrets that `after` has dummies for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    restored: Option<Shape>,
    /// The fingerprint of what was there when the call began to change it.
    base: Option<String>,
}

/// A file that a held link leads to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reached {
    /// Its real path.
    #[serde(with = "text")]
    pub path: PathBuf,
    /// What it holds, without secrets.
    pub shape: Shape,
    fingerprint: Option<String>,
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
    /// One could not be made, so the others were taken back.
    #[error("{} could not be changed, so nothing was applied: {}", .0.display(), .1)]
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

    /// Makes a change to what stood in for the env file `real` a change to that file.
    fn merge_env_file(&mut self, real: &[u8]) -> Result<(), Unmergeable> {
        let Some(Shape::File(shown, _)) = &mut self.before else {
            return Ok(());
        };
        // This comes first, or a refusal would tell a command whether it was shown the real file.
        let merged = match &mut self.after {
            Some(Shape::File(edited, mode)) => {
                Some((env_file::restore(edited, shown, real)?, edited, *mode))
            }
            _ => None,
        };
        if shown == real {
            return Ok(());
        }
        // A command can forge what git has, and so hide lines from a diff against that.
        *shown = env_file::stand_in(real);
        let lost = match merged {
            Some((restored, edited, mode)) => {
                *edited = restored.preview;
                self.restored = Some(Shape::File(restored.text, mode));
                restored.lost
            }
            None => env_file::hidden(real),
        };
        self.warnings
            .extend(lost.iter().map(|part| format!("loses {part}")));
        Ok(())
    }

    /// Warns of dummies that come from another file's stand-in.
    fn check_dummies(&mut self) -> Result<(), Unmergeable> {
        let Some(Shape::File(new, _)) = self.restored.as_ref().or(self.after.as_ref()) else {
            return Ok(());
        };
        let keys = env_file::keys_with_dummies(new);
        // `sed -i` reads the stand-in through a link, and puts its copy in the link's place.
        if !keys.is_empty() && matches!(self.before, Some(Shape::Symlink(_))) {
            return Err(Unmergeable::Dummy);
        }
        let warning = |key| format!("has a dummy, not a real value, for {key}");
        self.warnings.extend(keys.into_iter().map(warning));
        Ok(())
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
        self.flush_drafts(true);
        let paths: Vec<_> = self.drafts.lock().all.keys().cloned().collect();
        for path in paths.iter().rev() {
            // One that stays is in the journal, as an empty file that the call made.
            let _ = self.change(None, || self.remove_placeholder(path));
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
            mut all,
            mut stand_ins,
            checked_out,
            ..
        } = table;
        for (path, stand_in) in stand_ins.iter().filter(|it| checked_out.contains(it.0)) {
            if let Some(Version::File(bytes, _)) = all.get_mut(path).map(|it| &mut it.version) {
                *bytes = stand_in.keeping_additions(std::mem::take(bytes));
            }
        }
        let held = all
            .into_iter()
            .map(|(path, draft)| self.held(stand_ins.remove(&path), path, draft));
        held.flatten().collect()
    }

    /// A change is told from none by what the call was shown, or it could test guesses at a secret.
    fn held(&self, stand_in: Option<StandIn>, path: PathBuf, draft: Draft) -> Option<Held> {
        let before = shape_of(&path, |path| {
            let text = stand_in.as_ref().map(|it| it.text.clone());
            text.or_else(|| self.content_shown(path).ok())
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
        let reaches = match &after {
            Some(Shape::Symlink(target)) => {
                self.recorded(None, self.reached(&path, target)).ok()?
            }
            _ => Vec::new(),
        };
        let mut held = Held {
            path,
            before,
            after,
            reaches,
            warnings: Vec::new(),
            restored: None,
            base: draft.base,
        };
        let mut merged = Ok(());
        if let Some(Shape::File(shown, _)) = &held.before
            && let Some(real) = sys::read(&held.path).ok()?
        {
            if stand_in.is_some() {
                merged = held.merge_env_file(&real);
            } else if let Some(Shape::File(edited, mode)) = &held.after
                && real != *shown
            {
                let bytes = self.format_at(&held.path)?.restore(edited, &real);
                held.restored = Some(Shape::File(bytes, *mode));
            }
        }
        if let Err(why) = merged.and_then(|()| held.check_dummies()) {
            let refused = Cause::Protected(why.to_string().into()).at(&held.path, Access::Write);
            self.recorder().refused(refused.into());
            return None;
        }
        Some(held)
    }

    fn format_at(&self, path: &Path) -> Option<&'static dyn Format> {
        let object = self.planner().object(path.into(), Kind::File, Access::Read);
        self.planner().shown_as(&object.ok()?).ok()?
    }

    /// Makes changes that a person has accepted, as part of this call's change.
    pub fn apply_held(&self, held: &[Held]) -> Result<(), HeldError> {
        let mut sandbox = self
            .session()
            .sandbox_for_user(held.iter().map(|held| held.path.as_path()));
        sandbox.journal = std::sync::Arc::clone(&self.journal);
        sandbox.make_held(held)
    }

    fn reached(&self, link: &Path, target: &Path) -> Result<Vec<Reached>, Fault> {
        let describe = |path: PathBuf| {
            let shape =
                shape_of(&path, |path| self.content_shown(path).ok()).unwrap_or(Shape::Hidden);
            Ok(Reached {
                fingerprint: fingerprint(&path)?,
                shape,
                path,
            })
        };
        reached_paths(link, target, self.workspace())?
            .into_iter()
            .map(describe)
            .collect()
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
                // What cannot be put back here is in the journal.
                let _ = self.reshape(paths().zip(real.iter().map(Option::as_ref)).collect());
            })
    }

    /// Gives each path its shape. They are in order, so a directory comes before what is in it.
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

/// What is at a real path, with a file's content as `read` gives it.
fn shape_of(path: &Path, read: impl Fn(&Path) -> Option<Vec<u8>>) -> Option<Shape> {
    let stat = sys::stat(path).ok()?;
    let shape = match Kind::of(&stat) {
        Kind::Dir => Some(Shape::Dir),
        Kind::Symlink => readlink(path)
            .ok()
            .map(|target| Shape::Symlink(target.into())),
        _ => read(path).map(|bytes| Shape::File(bytes, stat.st_mode & 0o777)),
    };
    Some(shape.unwrap_or(Shape::Hidden))
}

/// What a link with this target would lead to. It is refused if a diff could not show all of that.
fn reached_paths(link: &Path, target: &Path, workspace: &Path) -> Result<Vec<PathBuf>, Fault> {
    let root = resolve(&sys::split(link).0.join(target));
    let is_near = within(&root, workspace);
    let mut inner = if is_near && sys::is_dir(&root) {
        sys::tree(&root)?
    } else {
        Vec::new()
    };
    if !is_near || inner.len() > MAX_ENTRIES || inner.iter().any(|(_, kind)| *kind == Kind::Symlink)
    {
        return Err(UNSHOWN.at(link, Access::Write).into());
    }
    inner.retain(|(_, kind)| *kind != Kind::Dir);
    let mut paths: Vec<_> = inner
        .into_iter()
        .map(|(inner, _)| root.join(inner))
        .collect();
    paths.extend(sys::find(&root)?.map(|_| root));
    paths.sort();
    Ok(paths)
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
