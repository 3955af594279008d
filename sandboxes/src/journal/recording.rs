//! Saves the old state of each path that a call touches, before it is touched.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use nix::errno::Errno;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::Serialize;
use toolgate_policy::Grant;

use super::change::{
    Change, Entry, FORMAT, Granted, HELD_FILE, Header, Label, Outcome, REFUSED_FILE,
};
use super::conclude::{self, HEARTBEAT, now};
use super::contents::Contents;
use super::state::{State, Stored};
use super::store::Store;
use crate::observer::{Fate, Observer, Touch};
use crate::regenerable::Regenerable;
use crate::report::Refusal;
use crate::sys::{self, Identity, Kind};

/// Asked, once a call, whether it may go on although the old state of this path cannot be saved for this reason.
pub type AskUnsaved = Arc<dyn Fn(&Path, &io::Error) -> bool + Send + Sync>;

/// Observes one call. It writes nothing until the call touches a file.
pub struct Journal {
    store: Arc<Store>,
    grant: Arc<Grant>,
    ask: Mutex<Option<AskUnsaved>>,
    recording: Mutex<Recording>,
}

impl std::fmt::Debug for Journal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Journal").finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Recording {
    label: Label,
    entries: Vec<Entry>,
    by_path: FxHashMap<OsString, usize>,
    /// The entries whose old content is so far only in its own inode, wherever that is now.
    unsaved_inodes: FxHashMap<Identity, Vec<usize>>,
    /// The entries that were saved by a link for the operation under way.
    linked: Vec<(Identity, Vec<usize>)>,
    regenerable: Regenerable,
    folder: Option<Folder>,
    /// Its held changes, if they wait for a person.
    held: Option<Vec<u8>>,
    /// The first thing that could not be saved, and whether the call may go on even so.
    failure: Option<(String, bool)>,
    /// Whether a path that was at risk could not even be looked at, and so has no entry to tell of it.
    has_gap: bool,
}

/// A change that is being written.
struct Folder {
    header: Header,
    log: Arc<File>,
    contents: Contents,
}

impl Journal {
    pub(crate) fn new(store: Arc<Store>, grant: Arc<Grant>) -> Self {
        Self {
            store,
            grant,
            ask: Mutex::default(),
            recording: Mutex::default(),
        }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// Says whose changes these are, and who is asked before one that could not be undone.
    pub fn describe(&self, label: Label, ask: Option<AskUnsaved>) {
        self.recording.lock().label = label;
        *self.ask.lock() = ask;
    }

    /// Has the text of the call's held changes kept with its change.
    pub(crate) fn keep_held(&self, text: Option<Vec<u8>>) {
        self.recording.lock().held = text;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.recording.lock().entries.is_empty()
    }

    /// Whether the call has touched this path.
    pub(crate) fn has(&self, path: &Path) -> bool {
        self.recording.lock().by_path.contains_key(path.as_os_str())
    }

    /// Takes what `other` has noted, for a process that outlives single calls.
    pub fn take_over(&self, other: &Self) {
        let (mut ours, theirs) = (
            self.recording.lock(),
            std::mem::take(&mut *other.recording.lock()),
        );
        *ours = Recording {
            label: std::mem::take(&mut ours.label),
            ..theirs
        };
    }

    /// Ends the change. `refused` is kept with it, for a call that was refused more than a result lists.
    pub fn finish(&self, refused: &[Refusal]) -> Outcome {
        let mut recording = std::mem::take(&mut *self.recording.lock());
        let contents = recording.folder.as_mut().map(|folder| &mut folder.contents);
        let entries = conclude::compare(
            std::mem::take(&mut recording.entries),
            &self.grant.places.workspace,
            contents,
            None,
        );
        let mut outcome = Outcome {
            paths: entries.iter().map(|entry| entry.path.clone()).collect(),
            ..Outcome::default()
        };
        let (cause, went_on) = recording.failure.clone().unzip();
        outcome.unsaved = cause
            .clone()
            .filter(|_| recording.has_gap && went_on == Some(true));
        if entries.is_empty() && refused.is_empty() && recording.held.is_none() {
            // If it stays, it is found empty and removed later.
            let _ = recording
                .folder
                .map(|folder| sys::remove_tree(&folder.contents.dir));
        } else if self.store.bounds.is_enabled || recording.held.is_some() {
            match self.publish(&mut recording, &entries, refused) {
                Ok(change) => {
                    if change.summary.unsaved > 0 {
                        outcome.unsaved =
                            cause.or(Some("another program moved a file meanwhile".into()));
                    }
                    outcome.change = Some(change);
                }
                Err(error) => {
                    outcome.unsaved = (!entries.is_empty())
                        .then(|| format!("the journal cannot be written: {error}"))
                }
            }
        }
        outcome
    }

    /// Ends an undo. It is kept even if it changed nothing, since it marks others as undone, unless it `is_partial`.
    pub(crate) fn finish_undo(&self, is_partial: bool) -> io::Result<Change> {
        let mut recording = std::mem::take(&mut *self.recording.lock());
        let entries = std::mem::take(&mut recording.entries);
        let contents = &mut self.folder(&mut recording)?.contents;
        let entries =
            conclude::compare(entries, &self.grant.places.workspace, Some(contents), None);
        let mut change = self.publish(&mut recording, &entries, &[])?;
        change.summary.interrupted = is_partial;
        change.write().and(Ok(change))
    }

    /// Saves what a program outside the sandbox is about to change, and leaves the change open for
    /// [`Store::recover`] to end. Returns why it cannot be wholly undone, if it cannot.
    pub(crate) fn hand_over(&self, touches: &[Touch]) -> Option<String> {
        // It never fails, since nobody is asked.
        let _ = self.before(touches);
        let recording = std::mem::take(&mut *self.recording.lock());
        recording.failure.map(|(cause, _)| cause)
    }

    /// Notes that the file at `path`, under each of its names, is the one that `before` describes, with a new time.
    pub(crate) fn note_restored(&self, path: &Path, before: &State) {
        let recording = &mut *self.recording.lock();
        let inode = sys::stat(path).map(|stat| sys::identity(&stat));
        let names = inode
            .ok()
            .and_then(|inode| recording.unsaved_inodes.get(&inode));
        for at in names
            .into_iter()
            .flatten()
            .chain(recording.by_path.get(path.as_os_str()))
        {
            if let Some(entry) = recording.entries.get_mut(*at) {
                entry.after = Some(State {
                    restored: Some(before.modified),
                    ..before.clone()
                });
            }
        }
    }

    fn publish(
        &self,
        recording: &mut Recording,
        entries: &[Entry],
        refused: &[Refusal],
    ) -> io::Result<Change> {
        let (label, held) = (recording.label.clone(), recording.held.take());
        let folder = self.folder(recording)?;
        if let Some(held) = held {
            std::fs::write(folder.contents.dir.join(HELD_FILE), held)?;
        }
        if !refused.is_empty() {
            let file = File::create(folder.contents.dir.join(REFUSED_FILE))?;
            refused
                .iter()
                .try_for_each(|refusal| write_line(&file, refusal))?;
        }
        let header = Header {
            label,
            ..folder.header.clone()
        };
        let change = conclude::publish(header, entries, &folder.contents, &self.store.dir, None)?;
        // The change is safe whether or not this succeeds, and the next one tries again.
        let _ = self.store.prune(&change);
        Ok(change)
    }

    /// An undo promises that it can be taken back, so it saves even with the journal off.
    fn keeps_contents(&self, recording: &Recording) -> bool {
        self.store.bounds.is_enabled || !recording.label.undoes.is_empty()
    }

    fn folder<'a>(&self, recording: &'a mut Recording) -> io::Result<&'a mut Folder> {
        if let Some(folder) = recording.folder.take() {
            return Ok(recording.folder.insert(folder));
        }
        // What earlier calls left open must be settled before this one changes the same files.
        let _ = self.store.recover();
        // An undo needs those contents.
        if recording.label.undoes.is_empty() && recording.failure.is_none() {
            self.store.make_room();
        }
        let (id, (dir, log)) = self.store.begin()?;
        let header = Header {
            format: FORMAT,
            id,
            workspace: self.grant.places.workspace.clone(),
            granted: self
                .grant
                .write
                .iter()
                .map(|pattern| Granted(pattern.root().to_owned()))
                .collect(),
            started: now(),
            label: recording.label.clone(),
        };
        write_line(&log, &header)?;
        let log = Arc::new(log);
        let beating = Arc::downgrade(&log);
        std::thread::Builder::new()
            .name("journal".into())
            .spawn(move || beat(&beating))?;
        let contents = Contents::new(dir, self.store.bounds.max_bytes);
        Ok(recording.folder.insert(Folder {
            header,
            log,
            contents,
        }))
    }

    /// Notes one touch, and saves the content that it puts at risk.
    fn note(
        &self,
        recording: &mut Recording,
        Touch {
            path, is_guarded, ..
        }: &Touch,
        fate: Fate,
    ) -> io::Result<()> {
        let is_first = !recording.by_path.contains_key(path.as_os_str());
        let is_at_risk = matches!(fate, Fate::Overwritten | Fate::Unlinked);
        let needs_look = fate != Fate::Absent
            && (is_first || (is_at_risk && !recording.unsaved_inodes.is_empty()));
        let found = match needs_look {
            true => State::look(path).inspect_err(|_| recording.has_gap |= is_at_risk)?,
            false => None,
        };
        let mut changed = Vec::new();
        if is_first {
            let at = recording.entries.len();
            let before = found.as_ref().map(|(state, _)| State {
                stored: Some(Stored::Moved(path.clone())),
                ..state.clone()
            });
            if let Some(before) = &before {
                recording
                    .unsaved_inodes
                    .entry(before.inode)
                    .or_default()
                    .push(at);
            }
            // For a new path this is settled at the end, when its folder has been marked.
            let regenerable = before.as_ref().and_then(|before| {
                recording.regenerable.depth_of(
                    path,
                    before.kind == Kind::Dir,
                    &self.grant.places.workspace,
                )
            });
            recording.entries.push(Entry {
                path: path.clone(),
                before,
                after: None,
                guarded: *is_guarded,
                regenerable,
                uncertain: false,
                last_touched: None,
            });
            recording.by_path.insert(path.into(), at);
            changed.push(at);
        }
        let mut saved = Ok(());
        if let Some((state, stat)) = found.filter(|_| is_at_risk)
            && let Some(holders) = recording.unsaved_inodes.remove(&state.inode)
        {
            let is_last_name = fate == Fate::Unlinked && stat.st_nlink == 1;
            saved = self.save(
                recording,
                path,
                state,
                &holders,
                (fate == Fate::Unlinked, is_last_name),
            );
            changed = holders;
        }
        if !self.keeps_contents(recording) || changed.is_empty() {
            return saved;
        }
        let log = self.folder(recording).map(|it| Arc::clone(&it.log));
        let mut entries = changed.iter().filter_map(|at| recording.entries.get(*at));
        let logged = log.and_then(|log| entries.try_for_each(|entry| write_line(&log, entry)));
        logged.and(saved)
    }

    /// Saves the content at `path` as the old content of the entries that are its `holders`.
    fn save(
        &self,
        recording: &mut Recording,
        path: &Path,
        mut state: State,
        holders: &[usize],
        (is_unlinked, is_last_name): (bool, bool),
    ) -> io::Result<()> {
        let is_regenerable = holders.iter().all(|at| {
            recording
                .entries
                .get(*at)
                .is_some_and(|entry| entry.regenerable.is_some())
        });
        let depth = holders
            .first()
            .and_then(|at| recording.entries.get(*at)?.regenerable);
        let is_tools = depth.is_some_and(|depth| recording.regenerable.has_made(path, depth));
        let mut is_linked = false;
        let mut keep = || -> io::Result<Option<Stored>> {
            if state.kind != Kind::File || !self.keeps_contents(recording) {
                return Ok(None);
            }
            let contents = &mut self.folder(recording)?.contents;
            // A package's file is often linked from a store, and is not worth a copy.
            if (is_last_name || (is_unlinked && is_regenerable))
                && let Ok(stored) = contents.link(path, is_regenerable)
            {
                is_linked = true;
                return Ok(Some(stored));
            }
            match is_regenerable {
                // Tools replace their files. One that is written in place may have been moved in.
                true if is_tools && is_unlinked => Ok(None),
                true if is_tools => Ok(contents.copy(path, &mut state).ok()),
                _ => contents.copy(path, &mut state).map(Some),
            }
        };
        let kept = keep();
        for at in holders {
            if let Some(entry) = recording.entries.get_mut(*at)
                && let Some(before) = &mut entry.before
            {
                before.stored = kept.as_ref().ok().cloned().flatten();
                (before.size, before.digest, before.staged) =
                    (state.size, state.digest.clone(), state.staged.clone());
                // Only a file that its tool did not make fails here, and its loss is to be reported.
                entry.regenerable.take_if(|_| kept.is_err());
            }
        }
        if is_linked || kept.is_err() || state.kind != Kind::File {
            recording.linked.push((state.inode, holders.to_vec()));
        }
        kept.map(drop)
    }

    /// Takes back what was done for an operation that did not happen: its files are still in use.
    fn roll_back(recording: &mut Recording) {
        for (inode, holders) in std::mem::take(&mut recording.linked) {
            for at in &holders {
                let Some(entry) = recording.entries.get_mut(*at) else {
                    continue;
                };
                let stored = entry
                    .before
                    .as_mut()
                    .and_then(|before| before.stored.replace(Stored::Moved(entry.path.clone())));
                if let Some(folder) = &recording.folder {
                    folder.contents.discard(stored);
                    let _ = write_line(&folder.log, entry);
                }
            }
            recording.unsaved_inodes.insert(inode, holders);
        }
    }
}

impl Observer for Journal {
    fn before(&self, touches: &[Touch]) -> io::Result<()> {
        let recording = &mut *self.recording.lock();
        // What is moved into a folder that a tool can make again may be lost there unsaved.
        let workspace = &self.grant.places.workspace;
        let is_regenerable = |recording: &mut Recording, touch: &Touch| {
            (recording.regenerable)
                .depth_of(&touch.path, false, workspace)
                .is_some()
        };
        let is_moving_in = touches.iter().any(|touch| touch.fate == Fate::Kept)
            && (touches.iter()).any(|to| to.fate != Fate::Kept && is_regenerable(recording, to));
        for touch in touches {
            let fate = match touch.fate {
                Fate::Kept if is_moving_in && !is_regenerable(recording, touch) => {
                    Fate::Overwritten
                }
                fate => fate,
            };
            let Err(error) = self.note(recording, touch, fate) else {
                continue;
            };
            let ask = || {
                let may_go_on = self
                    .ask
                    .lock()
                    .clone()
                    .is_none_or(|ask| ask(&touch.path, &error));
                (
                    format!("{} could not be saved: {error}", touch.path.display()),
                    may_go_on,
                )
            };
            if !recording.failure.get_or_insert_with(ask).1 {
                Self::roll_back(recording);
                return Err(Errno::EACCES.into());
            }
        }
        Ok(())
    }

    fn after(&self, touches: &[Touch], succeeded: bool) {
        let recording = &mut *self.recording.lock();
        if !succeeded {
            Self::roll_back(recording);
        }
        recording.linked.clear();
        let time = Some(SystemTime::now());
        for touch in touches {
            let at = recording.by_path.get(touch.path.as_os_str());
            if let Some(entry) = at.and_then(|at| recording.entries.get_mut(*at)) {
                entry.last_touched = time;
            }
        }
    }
}

fn write_line(mut file: &File, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    file.write_all(&line)
}

/// Keeps a log's time current for as long as its call runs.
fn beat(log: &Weak<File>) {
    loop {
        std::thread::sleep(HEARTBEAT);
        let Some(log) = log.upgrade() else { return };
        let _ = log.set_modified(SystemTime::now());
    }
}
