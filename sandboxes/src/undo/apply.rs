//! Puts paths back, through a sandbox that may write what the calls could.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::{OFlag, RenameFlags};
use nix::sys::stat::{Mode, SFlag, mknodat};
use nix::sys::time::TimeSpec;
use nix::unistd::{AccessFlags, eaccess, getegid, geteuid};
use rustc_hash::{FxHashMap, FxHashSet};
use toolgate_policy::grant::beneath;
use toolgate_policy::grant::protected::env_stem;
use toolgate_policy::grant::protected::is_env_name;

use crate::fs::{Metadata, PathError, Sandbox, SandboxSession};
use crate::journal::{Change, Entry, JournalError, Label, State, Stored};
use crate::sys::{self, Identity, Kind};

/// The path at which an undo stopped, and why.
type Failure = (PathBuf, PathError);

/// Puts back these entries of these changes, in order. Returns the undo's own change, which is marked
/// as interrupted if there is a failure too.
pub fn apply(
    session: &SandboxSession,
    changes: &[(Change, Vec<Entry>)],
    label: Label,
) -> Result<(Change, Option<Failure>), JournalError> {
    let writable = changes
        .iter()
        .flat_map(|(change, entries)| writable(change, entries));
    let writable: Vec<_> = writable.collect();
    let sandbox = session.sandbox_for_user(writable.iter().map(PathBuf::as_path));
    // Nothing is replaced that could not be saved first.
    let journal = sandbox.journal();
    journal.describe(label, Some(Arc::new(|_, _| false)));
    let mut steps = changes
        .iter()
        .map(|(change, entries)| Restorer::new(&sandbox, change, entries).run());
    let failure = steps.find_map(Result::err).or_else(|| {
        // A file that has become a vetted one since the call is refused only when it is closed.
        sandbox.finish();
        let mut refused = sandbox.recorder().report().refused.into_iter();
        let refusal = refused.find(|refusal| !Path::new(&refusal.target).exists())?;
        Some((refusal.target.clone().into(), PathError::Refused(refusal)))
    });
    Ok((journal.finish_undo(failure.is_some())?, failure))
}

/// What the undo of `change` may write besides the workspace: what the call was granted, and the
/// protected paths that it changed, both where they belong and where they may be parked.
fn writable(change: &Change, entries: &[Entry]) -> Vec<PathBuf> {
    let mut paths: Vec<_> = (change.header.granted.iter().map(|it| it.0.clone())).collect();
    // A plain `build.env` may have been written as an ordinary file, by a guarded agent or an earlier version.
    let is_guarded = |entry: &&Entry| entry.guarded || env_stem(sys::bytes(&entry.path)).is_some();
    for Entry { path, .. } in entries.iter().filter(is_guarded) {
        paths.push(path.clone());
        for moved in path.ancestors() {
            let parked = parking_place(change, entries, moved).zip(beneath(path, moved));
            paths.extend(parked.map(|(parked, inner)| sys::join(&parked, sys::as_path(inner))));
        }
    }
    paths
}

/// Where the entry at `path` waits while it is moved back: in the nearest folder that stays as it is.
fn parking_place(change: &Change, entries: &[Entry], path: &Path) -> Option<PathBuf> {
    let number = position(entries, path)?;
    let mut above = path.ancestors().skip(1);
    let unchanged = above.find(|dir| position(entries, dir).is_none())?;
    Some(unchanged.join(format!("{}{}-{number}", sys::PARKED, change.id())))
}

fn position(entries: &[Entry], path: &Path) -> Option<usize> {
    entries.binary_search_by_key(&path, |it| &it.path).ok()
}

/// Takes one change back.
struct Restorer<'a> {
    sandbox: &'a Sandbox,
    change: &'a Change,
    entries: &'a [Entry],
    /// For each object that is moved back, where it is and where it belongs.
    moves: BTreeMap<&'a Path, &'a Path>,
    /// The directories that hold, at any depth, something that stays where it is. They can be
    /// neither moved nor replaced, so what else is in them goes back one by one.
    anchored: FxHashSet<&'a Path>,
    /// The temporary path of each object that is being moved back, by its destination. Moves go
    /// through one so that swapped names can be restored.
    parked: FxHashMap<&'a Path, PathBuf>,
    /// The directories that were made writable meanwhile, with the modes that they had.
    unlocked: BTreeMap<PathBuf, u32>,
    /// The first name that each old inode was put back under, for its other names to link to.
    first_names: FxHashMap<Identity, &'a Path>,
}

impl<'a> Restorer<'a> {
    fn new(sandbox: &'a Sandbox, change: &'a Change, entries: &'a [Entry]) -> Self {
        let mut restorer = Self {
            sandbox,
            change,
            entries,
            moves: BTreeMap::new(),
            anchored: FxHashSet::default(),
            parked: FxHashMap::default(),
            unlocked: BTreeMap::new(),
            first_names: FxHashMap::default(),
        };
        for entry in entries {
            let is_dir = entry.after.as_ref().is_some_and(|it| it.kind == Kind::Dir);
            let above = entry.path.ancestors();
            if is_dir && restorer.holds_other_files(&entry.path) {
                restorer.anchored.extend(above);
            } else if entry.has_stayed() {
                restorer.anchored.extend(above.skip(1));
            }
        }
        // A directory goes back whole only if all of the change does, or it would take other files along.
        let is_whole =
            entries.len() == change.summary.paths && entries.iter().all(|entry| !entry.uncertain);
        let is_anchored = |dir: &PathBuf| restorer.anchored.contains(dir.as_path());
        let mut moves = BTreeMap::new();
        for entry in entries {
            if let Some(before) = &entry.before
                && let Some(Stored::Moved(now)) = &before.stored
                && (before.kind == Kind::File || is_whole)
                && restorer.entry(now).is_some_and(|it| it.after.is_some())
                && !(before.kind == Kind::Dir && [now, &entry.path].into_iter().any(is_anchored))
            {
                moves.entry(now.as_path()).or_insert(entry.path.as_path());
            }
        }
        Self { moves, ..restorer }
    }

    fn entry(&self, path: &Path) -> Option<&'a Entry> {
        self.entries.get(position(self.entries, path)?)
    }

    /// The entries for paths that existed before the change, each with what was there.
    fn befores(&self) -> impl Iterator<Item = (&'a Entry, &'a State)> + use<'a> {
        self.entries
            .iter()
            .filter_map(|it| Some((it, it.before.as_ref()?)))
    }

    /// Whether a directory holds anything that is no part of the change. One that cannot be listed may.
    fn holds_other_files(&self, dir: &Path) -> bool {
        let is_known = |child: &sys::Entry| self.entry(&dir.join(&child.name)).is_some();
        !sys::list(dir).is_ok_and(|all| all.iter().all(is_known))
    }

    fn run(mut self) -> Result<(), Failure> {
        let at = |path: &Path| {
            let path = path.to_owned();
            |error| (path, error)
        };
        for entry in self.entries {
            self.unlock(sys::split(&entry.path).0)
                .map_err(at(&entry.path))?;
        }
        for entry in self.entries.iter().rev() {
            self.clear(entry).map_err(at(&entry.path))?;
        }
        let arriving: FxHashSet<_> = self.moves.values().copied().collect();
        for (entry, before) in self.befores() {
            let (path, is_moved) = (&entry.path, arriving.contains(entry.path.as_path()));
            self.build(path, before, is_moved).map_err(at(path))?;
            if before.kind == Kind::File && is_env_name(sys::split(path).1) {
                // If this fails the file is read through a stand-in, which is safe.
                let _ = (self.sandbox.session().own_env_files()).carry_over(path, before.inode.1);
            }
        }
        self.renew_times();
        // Modes are set last and deepest first, since a directory's mode can bar access to its
        // entries.
        let mut modes = std::mem::take(&mut self.unlocked);
        modes.retain(|dir, _| self.entry(dir).is_none());
        for (entry, before) in self.befores() {
            if !matches!(before.kind, Kind::Symlink | Kind::Socket) {
                modes.insert(entry.path.clone(), before.mode);
            }
        }
        modes
            .iter()
            .rev()
            .try_for_each(|(path, mode)| self.set_mode(path, *mode).map_err(at(path)))
    }

    fn unlock(&mut self, dir: &Path) -> Result<(), PathError> {
        if eaccess(dir, AccessFlags::W_OK | AccessFlags::X_OK) == Err(nix::errno::Errno::EACCES)
            && let Some((state, _)) = State::look(dir)?
            && state.kind == Kind::Dir
        {
            self.unlocked.insert(dir.to_owned(), state.mode);
            self.set_mode(dir, state.mode | 0o700)?;
        }
        Ok(())
    }

    /// Removes or parks what the call left at a path, unless it stays there or moves with its
    /// directory.
    fn clear(&mut self, entry: &'a Entry) -> Result<(), PathError> {
        let (path, Some(after)) = (entry.path.as_path(), &entry.after) else {
            return Ok(());
        };
        let ((dir, name), is_dir) = (sys::split(path), after.kind == Kind::Dir);
        let was_dir = entry.before.as_ref().is_some_and(|it| it.kind == Kind::Dir);
        match self.moves.get(path).map(|home| (*home, sys::split(home))) {
            Some((home, _)) if home == path => Ok(()),
            Some((_, (home_dir, home_name)))
                if name == home_name && self.moves.get(dir) == Some(&home_dir) =>
            {
                Ok(())
            }
            Some((home, _)) => {
                let parked = parking_place(self.change, self.entries, path)
                    .ok_or(io::Error::from(io::ErrorKind::NotFound))?;
                self.rename(path, &parked)?;
                self.parked.insert(home, parked);
                Ok(())
            }
            // A directory stays where there was one before, unless it can and must make way for a
            // move.
            None if is_dir
                && was_dir
                && (self.anchored.contains(path) || !self.is_displaced(path)) =>
            {
                Ok(())
            }
            None => self.sandbox.remove(path.into(), is_dir),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), PathError> {
        let flags = RenameFlags::RENAME_NOREPLACE;
        self.sandbox.rename(from.into(), to.into(), flags)
    }

    fn set(&self, path: &Path, metadata: Metadata) -> Result<(), PathError> {
        self.sandbox.set_metadata(path.into(), false, &metadata)
    }

    /// Whether `path` or a directory above it must make way: it is moved away, or another is moved
    /// back there.
    fn is_displaced(&self, path: &Path) -> bool {
        let leaves = |dir: &Path| self.moves.get(dir).is_some_and(|home| *home != dir);
        let moved_to = |dir: &Path| self.entry(dir).and_then(Entry::moved_to);
        (path.ancestors()).any(|dir| leaves(dir) || moved_to(dir).is_some_and(leaves))
    }

    /// Puts back what was at a path.
    fn build(&mut self, path: &'a Path, before: &State, is_moved: bool) -> Result<(), PathError> {
        let (sandbox, at) = (self.sandbox, path.into());
        if let Some(parked) = self.parked.get(path) {
            self.rename(parked, path)?;
        }
        let first_name = (before.kind == Kind::File)
            .then(|| *self.first_names.entry(before.inode).or_insert(path));
        match (before.kind, first_name) {
            _ if is_moved => return Ok(()),
            (Kind::Dir, _) if sys::is_dir(path) => return Ok(()),
            (Kind::Dir, _) => sandbox.make_dir(at, Mode::S_IRWXU)?,
            (Kind::Symlink, _) => sandbox.symlink(&before.target, at)?,
            (Kind::Fifo, _) => sandbox.make_node(at, |dir, name| {
                Ok(mknodat(dir, name, SFlag::S_IFIFO, Mode::S_IRUSR, 0)?)
            })?,
            (Kind::File, Some(first)) if first != path => {
                return sandbox.link(first.into(), false, at);
            }
            (Kind::File, _) => {
                let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
                let mut kept = self.change.open(before)?;
                let mut file =
                    File::from(sandbox.open(at, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
                match before.stored {
                    Some(Stored::File(_)) => sys::copy(kept.get_ref(), &file)?,
                    _ => drop(io::copy(&mut kept, &mut file)?),
                }
            }
            // A socket's file is nothing without its server.
            _ => return Ok(()),
        }
        // Only root can restore another user's ownership. For anyone else the file stays theirs.
        if before.owner != (geteuid().as_raw(), getegid().as_raw()) {
            let _ = self.set(path, Metadata::Owner(before.owner.0, before.owner.1));
        }
        Ok(())
    }

    /// Gives restored files the current time, in their old order, so that `make` rebuilds what was
    /// built from the undone version. Restored build output keeps its old time, and so is rebuilt
    /// too.
    fn renew_times(&self) {
        let mut files: Vec<_> = self.befores().collect();
        files.retain(|(entry, before)| {
            // A file whose time alone changed is dated too, so that earlier changes can trace that time.
            let has_same_time = entry.after.as_ref().map(|it| it.modified) == Some(before.modified);
            before.kind == Kind::File && !(entry.is_unwritten() && has_same_time)
        });
        files.sort_by_key(|(_, before)| before.modified);
        for (time, (entry, before)) in (crate::journal::now()..).zip(files) {
            const SECOND: i64 = 1_000_000_000;
            let is_built = entry.regenerable.is_some();
            let time = if is_built { before.modified } else { time };
            let time = TimeSpec::new(time.div_euclid(SECOND), time.rem_euclid(SECOND));
            let times = Metadata::Times([TimeSpec::UTIME_OMIT, time]);
            // A protected file that came back with its directory keeps its time.
            if self.set(&entry.path, times).is_ok() {
                self.sandbox.journal().note_restored(&entry.path, before);
            }
        }
    }

    fn set_mode(&self, path: &Path, mode: u32) -> Result<(), PathError> {
        let Some((now, _)) = State::look(path)?.filter(|(now, _)| now.mode != mode) else {
            return Ok(());
        };
        // A file does not get its set-user-ID or set-group-ID bit back.
        let is_dir = now.kind == Kind::Dir;
        let mode = if is_dir { mode } else { mode & 0o1777 };
        self.set(path, Metadata::Mode(Mode::from_bits_truncate(mode)))
    }
}
