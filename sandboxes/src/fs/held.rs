//! What is left of a call's drafts when it ends: changes for a person to accept.

use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::readlink;
use serde::{Deserialize, Serialize};
use toolgate_policy::Access;
use toolgate_policy::grant::{resolve, within};

use super::drafts::{Draft, StandIn, Table, Version, fingerprint};
use super::sandbox::Sandbox;
use crate::content::Format;
use crate::fault::{Cause, Fault};
use crate::journal::{Change, HELD_FILE, text};
use crate::report::MAX_ENTRIES;
use crate::secrets::env_file::{self, Unmergeable};
use crate::sys::{self, Kind};

const UNSHOWN: Cause = Cause::protected(
    "a link there is held only if it leads to at most 200 files of the workspace, with no link among them",
);

const CHANGING: Cause = Cause::protected("another program changed it as the call ended");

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
    pub(super) restored: Option<Shape>,
    /// The fingerprint of what was there when the call began to change it.
    pub(super) base: Option<String>,
}

/// A file that a held link leads to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reached {
    /// Its real path.
    #[serde(with = "text")]
    pub path: PathBuf,
    /// What it holds, without secrets.
    pub shape: Shape,
    pub(super) fingerprint: Option<String>,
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

impl Held {
    /// The held changes that were kept with `change`, and still wait for a person.
    pub fn waiting_in(change: &Change) -> io::Result<Vec<Self>> {
        match std::fs::read(change.dir.join(HELD_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            text => Ok(serde_json::from_slice(&text?)?),
        }
    }

    /// Drops the held changes that were kept with `change`.
    pub fn discard(change: &Change) -> io::Result<()> {
        std::fs::remove_file(change.dir.join(HELD_FILE))
    }

    /// Turns an edit of a stand-in into an edit of the env file whose content is `real`.
    fn merge_env_file(&mut self, real: &[u8]) -> Result<(), Unmergeable> {
        let Some(Shape::File(shown, _)) = &mut self.before else {
            return Ok(());
        };
        // Merging comes before the comparison below. Otherwise a refusal would tell a command
        // whether it had been shown the real file.
        let merged = match &mut self.after {
            Some(Shape::File(edited, mode)) => {
                Some((env_file::restore(edited, shown, real)?, edited, *mode))
            }
            _ => None,
        };
        if shown == real {
            return Ok(());
        }
        // The diff is made against the plain stand-in, since a command could forge git's version to
        // hide lines from it.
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
            // A placeholder that cannot be removed is in the journal, so `undo` removes it.
            let _ = self.change(None, || self.remove_placeholder(path));
        }
        let mut table = std::mem::take(&mut *self.drafts.lock());
        // A directory's removal is dropped if the directory is no longer empty.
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

    /// The held change for one draft, unless the draft changes nothing. It is compared with what
    /// the call was shown, never with the real file, or a command could test guesses at a secret.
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
        match self.restore_secrets(&mut held, stand_in.is_some()) {
            Ok(()) => Some(held),
            Err(cause) => {
                let refused = cause.at(&held.path, Access::Write);
                self.recorder().refused(refused.into());
                None
            }
        }
    }

    /// Works out what would be stored for a change that was made to a copy without secrets.
    fn restore_secrets(&self, held: &mut Held, is_env_file: bool) -> Result<(), Cause> {
        let unmergeable = |why: Unmergeable| Cause::Protected(why.to_string().into());
        if let Some(Shape::File(shown, _)) = &held.before
            && let Some(real) = sys::read(&held.path).or(Err(CHANGING))?
        {
            if is_env_file {
                held.merge_env_file(&real).map_err(unmergeable)?;
            } else if let Some(Shape::File(edited, mode)) = &held.after
                && real != *shown
            {
                let format = self.format_at(&held.path).ok_or(CHANGING)?;
                held.restored = Some(Shape::File(format.restore(edited, &real), *mode));
            }
        }
        held.check_dummies().map_err(unmergeable)
    }

    fn format_at(&self, path: &Path) -> Option<&'static dyn Format> {
        let object = self.planner().object(path.into(), Kind::File, Access::Read);
        self.planner().shown_as(&object.ok()?).ok()?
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
}

/// What is at a real path, with a file's content as `read` gives it.
pub(super) fn shape_of(path: &Path, read: impl Fn(&Path) -> Option<Vec<u8>>) -> Option<Shape> {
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
pub(super) fn reached_paths(
    link: &Path,
    target: &Path,
    workspace: &Path,
) -> Result<Vec<PathBuf>, Fault> {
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
