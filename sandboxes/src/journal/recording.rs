//! One call's change while it is being made, from its first touch until it is published.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::Serialize;
use toolgate_policy::Grant;

use super::change::{
    Change, Entry, FORMAT, Granted, HELD_FILE, Header, Label, Outcome, REFUSED_FILE,
};
use super::conclude::{self, HEARTBEAT, now};
use super::contents::Contents;
use super::state::State;
use super::store::Store;
use crate::observer::{Observer, Touch};
use crate::regenerable::Regenerable;
use crate::report::Refusal;
use crate::sys::{self, Identity};

/// Asked, once a call, whether it may go on although the old state of this path cannot be saved for this reason.
pub type AskUnsaved = Arc<dyn Fn(&Path, &io::Error) -> bool + Send + Sync>;

/// Observes one call. It writes nothing until the call touches a file.
pub struct Journal {
    store: Arc<Store>,
    pub(super) grant: Arc<Grant>,
    pub(super) ask: Mutex<Option<AskUnsaved>>,
    pub(super) recording: Mutex<Recording>,
}

impl std::fmt::Debug for Journal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Journal").finish_non_exhaustive()
    }
}

#[derive(Default)]
pub(super) struct Recording {
    label: Label,
    pub entries: Vec<Entry>,
    pub by_path: FxHashMap<OsString, usize>,
    /// The inodes whose content has not been saved, because it has not been at risk yet, each with
    /// the entries that have it as their old content.
    pub unsaved_inodes: FxHashMap<Identity, Vec<usize>>,
    /// What the operation under way has taken out of `unsaved_inodes` without copying it. It goes
    /// back if the operation fails.
    pub linked: Vec<(Identity, Vec<usize>)>,
    pub regenerable: Regenerable,
    pub folder: Option<Folder>,
    /// The call's held changes as JSON, if they wait for a person.
    held: Option<Vec<u8>>,
    /// The first thing that could not be saved, and whether the call may go on even so.
    pub failure: Option<(String, bool)>,
    /// Whether a path that was at risk could not even be looked at, and so has no entry to tell of it.
    pub has_gap: bool,
}

/// A change that is being written.
pub(super) struct Folder {
    header: Header,
    pub log: Arc<File>,
    pub contents: Contents,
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
            // A folder that cannot be removed now is removed by the next recovery.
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

    /// Ends an undo's change. That is kept even if empty, because it marks other changes as undone.
    /// One that `is_partial` marks none.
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
        // `before` fails only when an approver refuses, and none is asked here.
        let _ = self.before(touches);
        let recording = std::mem::take(&mut *self.recording.lock());
        recording.failure.map(|(cause, _)| cause)
    }

    /// Notes that an undo has restored the file that `before` describes at `path`, with a new
    /// modification time. The old time is kept, so that earlier changes still recognise the file.
    pub(crate) fn note_restored(&self, path: &Path, before: &State) {
        let recording = &mut *self.recording.lock();
        let inode_at = |path: &Path| sys::stat(path).ok().map(|stat| sys::identity(&stat));
        let inode = inode_at(path);
        // The file's other hard links have the new time too, unless it has been moved away from them.
        let others = inode.and_then(|inode| recording.unsaved_inodes.get(&inode));
        let own = recording.by_path.get(path.as_os_str());
        for at in others.into_iter().flatten().chain(own) {
            if let Some(entry) = recording.entries.get_mut(*at)
                && (entry.path == path || inode_at(&entry.path) == inode)
            {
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
        // A failure to prune does not affect this change, and the next change tries again.
        let _ = self.store.prune(&change);
        Ok(change)
    }

    /// Whether old contents are saved. An undo can always be taken back, so it saves them even with
    /// the journal off.
    pub(super) fn keeps_contents(&self, recording: &Recording) -> bool {
        self.store.bounds.is_enabled || !recording.label.undoes.is_empty()
    }

    /// The change's folder, which is created on first use.
    pub(super) fn folder<'a>(&self, recording: &'a mut Recording) -> io::Result<&'a mut Folder> {
        if let Some(folder) = recording.folder.take() {
            return Ok(recording.folder.insert(folder));
        }
        // What earlier calls left open must be settled before this one changes the same files.
        let _ = self.store.recover();
        // Not during an undo, which needs the contents that this would drop.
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
        let weak_log = Arc::downgrade(&log);
        std::thread::Builder::new()
            .name("journal".into())
            .spawn(move || heartbeat(&weak_log))?;
        let contents = Contents::new(dir, self.store.bounds.max_bytes);
        Ok(recording.folder.insert(Folder {
            header,
            log,
            contents,
        }))
    }
}

pub(super) fn write_line(mut file: &File, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    file.write_all(&line)
}

/// Updates a log's modification time until its call ends. After a kill, that time says when the
/// call was last running.
fn heartbeat(log: &Weak<File>) {
    loop {
        std::thread::sleep(HEARTBEAT);
        let Some(log) = log.upgrade() else { return };
        let _ = log.set_modified(SystemTime::now());
    }
}
