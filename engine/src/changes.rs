//! The journal's changes for display: merged file by file, and without the content of any secret.

use std::collections::HashMap;
use std::collections::btree_map::{BTreeMap, Entry as Slot};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolgate_sandboxes::Reader;
pub use toolgate_sandboxes::fs::{Held, HeldError};
use toolgate_sandboxes::journal::{
    Change, Entry, JournalError, Kind, Side, State, Store, Stored, Verb,
};

pub use crate::diff::held_diff;
use crate::diff::hunks;
use crate::judge::Judge;
use crate::redact::Redactor;

/// The largest file whose lines are compared.
const MAX_COMPARED: u64 = 8 << 20;

/// Reads one workspace's changes. It shows only what the `readonly` sandbox could read of each file.
pub struct Viewer {
    store: Arc<Store>,
    reader: Reader,
    redactor: Redactor,
}

/// What happened to one path, over one change or several.
#[derive(Debug)]
#[non_exhaustive]
pub struct FileChange<'a> {
    /// The path, with its first state and its last.
    pub entry: Entry,
    /// Where it was before, if it was moved here.
    pub from: Option<PathBuf>,
    /// The first and the last change that touched the path, which store its before and after content.
    holders: [&'a Change; 2],
    /// If the first change only moved the file or set its mode, no content was saved then. This is the
    /// later entry that saved it.
    saved_later: Option<(Entry, &'a Change)>,
}

/// How a path's content differs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Difference {
    /// The content is the same, or the path has none, as with a directory.
    None,
    /// By these hunks of a unified diff.
    Lines(String),
    /// It is not text.
    Binary,
    /// It is too large to compare.
    Large,
    /// It is a secret, or differs only in its credentials.
    Hidden,
    /// One side is not in the journal.
    NotKept,
}

impl Difference {
    /// How many lines were added, and how many removed.
    pub fn counts(&self) -> Option<(usize, usize)> {
        let Self::Lines(hunks) = self else {
            return None;
        };
        let count = |sign| hunks.lines().filter(|line| line.starts_with(sign)).count();
        Some((count('+'), count('-')))
    }
}

impl FileChange<'_> {
    /// What happened to it.
    pub fn verb(&self) -> Verb {
        match (&self.from, self.entry.verb()) {
            (Some(_), _) => Verb::Renamed,
            // The file was moved over an existing one, whose own entry shows the new content.
            (None, Verb::Renamed) => Verb::Deleted,
            (None, verb) => verb,
        }
    }

    /// Whether both sides are the same inode, and no change has written to it.
    fn has_same_content(&self) -> bool {
        let states = self.entry.before.as_ref().zip(self.entry.after.as_ref());
        self.saved_later.is_none()
            && states.is_some_and(|(old, new)| {
                is_uncopied(old) && (old.inode, old.size) == (new.inode, new.size)
            })
    }

    /// What is there now, or else what was.
    pub fn kind(&self) -> Option<Kind> {
        let Entry { before, after, .. } = &self.entry;
        after.as_ref().or(before.as_ref()).map(|state| state.kind)
    }

    /// The folder under which a short list counts this path instead of naming it: `.git`, or one that a
    /// tool can regenerate. Git's hooks and configuration are always named.
    pub fn bulk(&self) -> Option<&Path> {
        let path = &self.entry.path;
        let git = path.ancestors().find(|dir| dir.ends_with(".git"));
        let is_notable =
            |git: &Path| path.starts_with(git.join("hooks")) || path.ends_with("config");
        match git {
            Some(git) => (!is_notable(git)).then_some(git),
            None => self
                .entry
                .regenerable_root()
                .filter(|_| !self.entry.guarded),
        }
    }
}

/// The net effect of `changes`, which are oldest first, in the order of the paths.
pub fn files(changes: &[Change]) -> Result<Vec<FileChange<'_>>, JournalError> {
    let mut files = BTreeMap::<PathBuf, FileChange>::new();
    // The inodes that a change moved without saving their content, each with its first path.
    let mut unsaved_inodes = HashMap::new();
    for change in changes {
        for entry in change.entries()? {
            match &entry.before {
                Some(before) if is_uncopied(before) => {
                    unsaved_inodes
                        .entry(before.inode)
                        .or_insert_with(|| entry.path.clone());
                }
                Some(before) => {
                    let first = unsaved_inodes.remove(&before.inode);
                    if let Some(file) = first.and_then(|path| files.get_mut(&path)) {
                        file.saved_later
                            .get_or_insert_with(|| (entry.clone(), change));
                    }
                }
                None => {}
            }
            match files.entry(entry.path.clone()) {
                Slot::Vacant(slot) => {
                    slot.insert(FileChange {
                        entry,
                        from: None,
                        holders: [change; 2],
                        saved_later: None,
                    });
                }
                Slot::Occupied(slot) => {
                    let file = slot.into_mut();
                    file.entry.after = entry.after;
                    file.holders = [file.holders[0], change];
                }
            }
        }
    }
    merge_renames(&mut files);
    let has_existed = |file: &FileChange| file.kind().is_some() || file.entry.uncertain;
    Ok(files.into_values().filter(has_existed).collect())
}

/// Joins each file that was moved away with the new file at its destination.
fn merge_renames(files: &mut BTreeMap<PathBuf, FileChange>) {
    let moves = files.values().filter(|file| file.entry.after.is_none());
    let moves = moves.filter_map(|file| Some((&file.entry, file.entry.moved_to()?)));
    let moves: Vec<_> = moves
        .map(|(entry, to)| (entry.path.clone(), to.to_owned()))
        .collect();
    for (from, to) in moves {
        let is_new = |file: &FileChange| file.entry.before.is_none() && file.entry.after.is_some();
        if files.get(&to).is_some_and(is_new)
            && let Some(source) = files.remove(&from)
            && let Some(file) = files.get_mut(&to)
        {
            (file.entry.before, file.from) = (source.entry.before, Some(from));
            file.holders = [source.holders[0], file.holders[1]];
            file.saved_later = source.saved_later;
        }
    }
}

/// Whether the journal saved no copy of this state, because the content is still in the same inode.
fn is_uncopied(state: &State) -> bool {
    matches!(state.stored, Some(Stored::Moved(_)))
}

impl Viewer {
    /// A viewer under the policy of `judge`.
    pub fn new(judge: &Judge) -> Self {
        let grant = judge.policy.readonly();
        Self {
            store: Arc::clone(judge.sandboxes.journal()),
            redactor: Redactor::new(&Arc::default(), &grant),
            reader: judge.sandboxes.reader(grant),
        }
    }

    /// The workspace's changes.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The workspace.
    pub fn workspace(&self) -> &Path {
        &self.reader.grant().places.workspace
    }

    /// Compares a file's two sides. The text is untrusted, and not yet safe for a terminal.
    pub fn difference(&self, file: &FileChange) -> Difference {
        if file.has_same_content() || matches!(file.entry.verb(), Verb::Mode | Verb::Touched) {
            return Difference::None;
        }
        let sides = || {
            Ok([
                self.side(file, Side::Before)?,
                self.side(file, Side::After)?,
            ])
        };
        let [(old, is_old_whole), (new, is_new_whole)] = match sides() {
            Ok(sides) => sides,
            Err(difference) => return difference,
        };
        match old == new {
            true if is_old_whole && is_new_whole => Difference::None,
            true => Difference::Hidden,
            false if old.contains(&0) || new.contains(&0) => Difference::Binary,
            false => Difference::Lines(hunks(&old, &new)),
        }
    }

    /// What may be shown of one side, and whether that is all of it.
    fn side(&self, file: &FileChange, side: Side) -> Result<(Vec<u8>, bool), Difference> {
        let [first, last] = file.holders;
        let (entry, holder) = match (side, &file.saved_later) {
            (Side::Before, Some((entry, change))) => (entry, *change),
            (Side::Before, None) => (&file.entry, first),
            (Side::After, _) => (&file.entry, last),
        };
        let state = match side {
            Side::Before => &entry.before,
            Side::After => &entry.after,
        };
        let content = match state {
            Some(state) if state.kind == Kind::Symlink => {
                return Ok((state.target.as_os_str().as_bytes().to_vec(), true));
            }
            Some(state) if state.kind == Kind::File && state.size > MAX_COMPARED => {
                return Err(Difference::Large);
            }
            Some(state) if state.kind == Kind::File => holder.content(entry, side),
            _ => return Ok((Vec::new(), true)),
        };
        let content = content.ok_or(Difference::NotKept)?;
        // The content is filtered under every name that it had, so that renaming a secret does not reveal it.
        let mut names = file.from.iter().chain([&entry.path, &file.entry.path]);
        let shown = names.try_fold(content.clone(), |text, path| self.reader.show(path, text));
        let mut shown = shown.ok_or(Difference::Hidden)?;
        self.redactor.piece(&mut shown, true);
        let is_whole = shown == content;
        Ok((shown, is_whole))
    }
}
