//! Works out which paths an undo can put back, without changing any.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Bound::{Excluded, Unbounded};
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::git_objects;
use crate::journal::{Change, Entry, JournalError, State, Store, Stored, Verb};
use crate::sys::{self, Kind};

/// Why a path cannot be put back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// Someone has changed it since.
    #[error("it has changed since")]
    Changed,
    /// Another call is changing it, or did so while this one ran.
    #[error("another call changed it too, or still has it open")]
    Shared,
    /// It is a folder that the call made, and holds something that stays.
    #[error("it holds files that are not the call's")]
    NotEmpty,
    /// It needs another path that cannot be put back: its folder, or where it was moved to.
    #[error("its folder, or the place that it was moved to, has changed")]
    Dependent,
    /// What it holds was moved there from a path that cannot be put back.
    #[error("it holds the only copy of a file that cannot go back")]
    OnlyCopy,
    /// It lies in a folder that cannot be searched.
    #[error("its folder is closed")]
    Closed,
    /// Its old content was never saved, or has been dropped to make room.
    #[error("its old content is not in the journal")]
    Unsaved,
    /// Its old content is not as it was saved.
    #[error("its old content in the journal is damaged")]
    Damaged,
}

/// Simulates an undo, one change after another.
pub struct DryRun<'a> {
    all: &'a [Change],
    chosen: Vec<String>,
    overwrites: bool,
    /// What the simulated undos have put at each path so far, with the start time of the change
    /// that it is from.
    after: BTreeMap<PathBuf, (Option<State>, i64)>,
    running: FxHashSet<PathBuf>,
    /// For each file that an undo has put back, its new time and the one that it had.
    restored: Option<FxHashMap<(PathBuf, i64), i64>>,
    pub obstacles: BTreeMap<PathBuf, Obstacle>,
    /// The build folders that are left as they are.
    pub regenerable: BTreeSet<PathBuf>,
}

impl<'a> DryRun<'a> {
    pub fn new(
        store: &Store,
        all: &'a [Change],
        chosen: &[Change],
        overwrites: bool,
    ) -> Result<Self, JournalError> {
        let running = store.running()?.into_iter().flat_map(|(_, all)| all);
        Ok(Self {
            all,
            chosen: chosen.iter().map(|change| change.id().to_owned()).collect(),
            overwrites,
            after: BTreeMap::new(),
            running: running.map(|entry| entry.path).collect(),
            restored: None,
            obstacles: BTreeMap::new(),
            regenerable: BTreeSet::new(),
        })
    }

    /// The entries of `change` that can be put back next, each with what is there now as its `after`.
    pub fn take_back(&mut self, change: &Change) -> Result<Vec<Entry>, JournalError> {
        let (shared, started) = (self.shared_with(change)?, change.header.started);
        let (mut active, mut blocked) = (BTreeMap::new(), Vec::new());
        for mut entry in change.entries()? {
            let now = match self.now(&entry) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    blocked.push((entry, Obstacle::Closed));
                    continue;
                }
                now => now?,
            };
            let is_as_left = !entry.uncertain
                && self.is_like(&entry.path, now.as_ref(), entry.after.as_ref())?;
            // If a call that started before this one is being undone too, its older state wins.
            let planned = self.after.get(&entry.path);
            let is_covered = planned.is_some_and(|(_, other)| *other < started);
            if !is_as_left
                && (is_covered || self.is_like(&entry.path, now.as_ref(), entry.before.as_ref())?)
            {
                continue;
            }
            // git renews the time of each object that it reuses. With nothing else to put back,
            // such a file is no reason to refuse the undo.
            let is_contested = self.running.contains(&entry.path) || shared.contains(&entry.path);
            if entry.is_unwritten()
                && entry.verb() == Verb::Touched
                && (!is_as_left || is_contested)
            {
                continue;
            }
            let obstacle = match &entry.before {
                _ if self.running.contains(&entry.path) => Some(Obstacle::Shared),
                _ if !self.overwrites && !is_as_left => Some(Obstacle::Changed),
                _ if !self.overwrites && shared.contains(&entry.path) => Some(Obstacle::Shared),
                Some(before) if before.kind == Kind::File => check_saved(change, before),
                _ => None,
            };
            entry.uncertain = !is_as_left;
            if !is_as_left {
                entry.after = now;
            }
            match obstacle {
                Some(obstacle) => blocked.push((entry, obstacle)),
                None => _ = active.insert(entry.path.clone(), entry),
            }
        }
        self.keep_objects_in_use(started, &mut active)?;
        self.spread_obstacles(blocked, &mut active)?;
        for (path, entry) in &active {
            self.after
                .insert(path.clone(), (entry.before.clone(), started));
        }
        Ok(active.into_values().collect())
    }

    /// Takes new git objects out of `active` if their repository has been changed since `started` by
    /// anything that stays. A later commit, branch or stash may need them, and spare ones do no harm.
    fn keep_objects_in_use(
        &mut self,
        started: i64,
        active: &mut BTreeMap<PathBuf, Entry>,
    ) -> Result<(), JournalError> {
        let repositories = git_objects::added_by(active.values());
        for (git_dir, objects) in repositories {
            let referrers = git_objects::referrers(&git_dir);
            let mut is_in_use = referrers.is_err();
            for path in referrers.unwrap_or_default() {
                let goes_back = active.get(&path).is_some_and(|entry| !entry.uncertain);
                is_in_use = is_in_use || (!goes_back && self.is_written_since(&path, started)?);
            }
            if is_in_use {
                objects.iter().for_each(|path| _ = active.remove(path));
            }
        }
        Ok(())
    }

    /// Whether the content of the file at `path` dates from after `time`. An undo's new time does not count.
    fn is_written_since(&mut self, path: &Path, time: i64) -> Result<bool, JournalError> {
        let Some(State { mut modified, .. }) = self.state(path)? else {
            return Ok(false);
        };
        for _ in 0..=self.all.len() {
            if modified < time {
                return Ok(false);
            }
            match self.restored()?.get(&(path.to_owned(), modified)) {
                Some(earlier) => modified = *earlier,
                None => break,
            }
        }
        Ok(true)
    }

    /// Records the `blocked` entries, and takes out of `active` those that depend on one, until
    /// no more are found.
    fn spread_obstacles(
        &mut self,
        mut blocked: Vec<(Entry, Obstacle)>,
        active: &mut BTreeMap<PathBuf, Entry>,
    ) -> io::Result<()> {
        let mut only_copies = FxHashSet::default();
        loop {
            let mut staying = Vec::new();
            for (entry, obstacle) in blocked.drain(..) {
                active.remove(&entry.path);
                match entry.regenerable_root() {
                    Some(root) => _ = self.regenerable.insert(root.to_owned()),
                    None => _ = self.obstacles.entry(entry.path.clone()).or_insert(obstacle),
                }
                staying.push(entry);
            }
            // Half of a build folder, put back, would be worse than none.
            let is_left = |_: &PathBuf, entry: &mut Entry| {
                let root = entry.regenerable_root();
                root.is_some_and(|root| self.regenerable.contains(root))
            };
            staying.extend(active.extract_if(.., is_left).map(|(_, entry)| entry));
            only_copies.extend(
                staying
                    .iter()
                    .filter_map(Entry::moved_to)
                    .map(Path::to_owned),
            );
            for entry in active.values() {
                let is_file = entry.after.as_ref().is_some_and(|it| it.kind == Kind::File);
                let obstacle = match self.dependency(entry, active) {
                    _ if is_file && only_copies.contains(&entry.path) => Some(Obstacle::OnlyCopy),
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        Some(Obstacle::Closed)
                    }
                    obstacle => obstacle?,
                };
                blocked.extend(obstacle.map(|obstacle| (entry.clone(), obstacle)));
            }
            if blocked.is_empty() {
                return Ok(());
            }
        }
    }

    /// The paths of the other calls that ran at the same time as `change`'s, unless they are being undone too.
    fn shared_with(&self, change: &Change) -> Result<FxHashSet<PathBuf>, JournalError> {
        let is_within = |other: &&Change| {
            other.summary.ended > change.header.started
                && other.header.started < change.summary.ended
                && other.undone_by.is_none()
                && !self.chosen.iter().any(|id| id == other.id())
        };
        let mut paths = FxHashSet::default();
        for other in self.all.iter().filter(is_within) {
            paths.extend(other.entries()?.into_iter().map(|entry| entry.path));
        }
        Ok(paths)
    }

    /// What would be at an entry's path at this point of the undo. The file is hashed if the entry
    /// has a digest to compare with.
    fn now(&self, entry: &Entry) -> io::Result<Option<State>> {
        let mut now = self.state(&entry.path)?;
        let mut known = entry.before.iter().chain(&entry.after);
        if let Some(now) = &mut now
            && known.any(|state| state.digest.is_some())
            && !self.after.contains_key(&entry.path)
        {
            // One that cannot be read is compared by its size and its time.
            let _ = now.read(&entry.path, 0);
        }
        Ok(now)
    }

    fn state(&self, path: &Path) -> io::Result<Option<State>> {
        match self.after.get(path) {
            Some((state, _)) => Ok(state.clone()),
            None => Ok(State::look(path)?.map(|(state, _)| state)),
        }
    }

    fn is_like(
        &mut self,
        path: &Path,
        now: Option<&State>,
        known: Option<&State>,
    ) -> Result<bool, JournalError> {
        let (Some(now), Some(known)) = (now, known) else {
            return Ok(now.is_none() && known.is_none());
        };
        // A file with no digest is recognised by its modification time, which each undo renews. So
        // its time is traced back through earlier undos.
        let mut now = now.clone();
        for _ in 0..=self.all.len() {
            if now.is_like(known)
                || now.kind != Kind::File
                || (now.digest.is_some() && known.digest.is_some())
            {
                break;
            }
            match self.restored()?.get(&(path.to_owned(), now.modified)) {
                Some(earlier) => now.modified = *earlier,
                None => break,
            }
        }
        Ok(now.is_like(known))
    }

    fn restored(&mut self) -> Result<&FxHashMap<(PathBuf, i64), i64>, JournalError> {
        let mut times = self.restored.take();
        if times.is_none() {
            let times = times.insert(FxHashMap::default());
            for undo in self.all.iter().filter(|change| change.is_undo()) {
                let restored = |Entry { path, after, .. }| {
                    let after: State = after?;
                    Some(((path, after.modified), after.restored?))
                };
                times.extend(undo.entries()?.into_iter().filter_map(restored));
            }
        }
        Ok(self.restored.insert(times.unwrap_or_default()))
    }

    /// What keeps `entry` from going back, given that only the `active` entries will.
    fn dependency(
        &self,
        entry: &Entry,
        active: &BTreeMap<PathBuf, Entry>,
    ) -> io::Result<Option<Obstacle>> {
        let is_dir = |state: Option<&State>| state.is_some_and(|state| state.kind == Kind::Dir);
        if let Some(before) = &entry.before {
            let parent = sys::split(&entry.path).0;
            let has_folder = match active.get(parent) {
                Some(parent) => is_dir(parent.before.as_ref()),
                None => is_dir(self.state(parent)?.as_ref()),
            };
            let has_source = match &before.stored {
                Some(Stored::Moved(to)) if before.kind == Kind::File => {
                    active.get(to).is_some_and(|source| !source.uncertain)
                }
                _ => true,
            };
            if !has_folder || !has_source {
                return Ok(Some(Obstacle::Dependent));
            }
        }
        if is_dir(entry.after.as_ref()) && !is_dir(entry.before.as_ref()) {
            let dir = &entry.path;
            let real = sys::list(dir).unwrap_or_default().into_iter();
            let real = real.map(|child| dir.join(child.name));
            let later = self.after.range::<PathBuf, _>((Excluded(dir), Unbounded));
            let planned = later.map_while(|(path, _)| path.starts_with(dir).then(|| path.clone()));
            for child in real.chain(planned) {
                if !active.contains_key(&child) && self.state(&child)?.is_some() {
                    return Ok(Some(Obstacle::NotEmpty));
                }
            }
        }
        Ok(None)
    }
}

fn check_saved(change: &Change, before: &State) -> Option<Obstacle> {
    match (&before.stored, change.is_intact(before)) {
        (Some(Stored::Moved(_)), _) | (_, Ok(true)) => None,
        (None, _) => Some(Obstacle::Unsaved),
        _ if change.summary.pruned => Some(Obstacle::Unsaved),
        _ => Some(Obstacle::Damaged),
    }
}
