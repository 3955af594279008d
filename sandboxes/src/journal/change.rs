//! One call's change, as it is kept.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::state::{self, MAX_DIGESTED, State, Stored, digest};
use super::text;
use crate::report::Refusal;
use crate::sys::Kind;

/// The version of a change's folder.
pub const FORMAT: u32 = 1;
pub const HEADER_FILE: &str = "change.json";
pub const LIST_FILE: &str = "list.jsonl";
pub const REFUSED_FILE: &str = "refused.jsonl";
pub const HELD_FILE: &str = "held.json";
pub const PACK_FILE: &str = "pack";

/// Why the journal cannot do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JournalError {
    /// No change has this id.
    #[error("no change `{0}` is kept for this workspace; `toolgate changes` lists those that are")]
    Unknown(String),
    /// Several changes' ids start so.
    #[error("`{0}` is the start of more than one change's id")]
    Ambiguous(String),
    /// A change's folder is not as it was written.
    #[error("the journal is damaged: {}: {cause}", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A later release wrote it.
    #[error("{} is in format {format} of the journal, which needs a newer toolgate", path.display())]
    Newer {
        /// The file.
        path: PathBuf,
        /// Its format.
        format: u32,
    },
    /// The store cannot be used.
    #[error("the journal cannot be used: {0}")]
    Io(#[from] io::Error),
}

pub fn damaged(path: &Path) -> impl Fn(&dyn std::fmt::Display) -> JournalError {
    move |cause| JournalError::Damaged {
        path: path.to_owned(),
        cause: cause.to_string(),
    }
}

/// Who made a change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Label {
    /// The session's id.
    pub session: String,
    /// The session that started that one, for a subagent.
    pub parent: Option<String>,
    /// The call's number within its session.
    pub call: u64,
    /// The `tool_use` block's id.
    pub tool_use_id: String,
    /// The tool.
    pub tool: String,
    /// Its command or its path. It is the model's text.
    pub text: String,
    /// Whether a program outside the sandbox does the writing, such as a guarded agent's own file tool.
    pub is_outside: bool,
    /// For an undo, the changes that it takes back.
    pub undoes: Vec<String>,
}

/// What is known of a change when it begins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Header {
    /// The version of its folder.
    pub format: u32,
    /// What commands call it.
    pub id: String,
    /// The workspace.
    #[serde(with = "text")]
    pub workspace: PathBuf,
    /// What the call could write besides its workspace.
    pub granted: Vec<Granted>,
    /// When it first touched a file, in nanoseconds since 1970.
    pub started: i64,
    /// Who made it.
    #[serde(flatten)]
    pub label: Label,
}

/// A tree that a call could write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Granted(#[serde(with = "text")] pub PathBuf);

/// What is known of a change when it has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// When it ended, in nanoseconds since 1970.
    pub ended: i64,
    /// How many paths it changed.
    pub paths: usize,
    /// How many of those cannot be put back.
    pub unsaved: usize,
    /// The space that its saved contents take.
    pub bytes: u64,
    /// The digest of its list of paths, which the audit log pins.
    pub digest: String,
    /// Whether toolgate was killed during the call, so that the list was completed later.
    pub interrupted: bool,
    /// Whether its contents have been dropped to make room. Its list stays.
    pub pruned: bool,
}

/// One path of a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// The real path.
    #[serde(with = "text")]
    pub path: PathBuf,
    /// What was there before the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<State>,
    /// What the call left there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<State>,
    /// Whether the path was protected or vetted, and the change allowed even so.
    #[serde(default, skip_serializing_if = "text::is_false")]
    pub guarded: bool,
    /// How many names up the folder is that a tool can make again, if it lies in one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regenerable: Option<usize>,
    /// Whether `after` may not be the call's doing: it came later, or could not be looked at.
    #[serde(default, skip_serializing_if = "text::is_false")]
    pub uncertain: bool,
    /// When the call's latest operation on it ended. It is known only while the call runs.
    #[serde(skip)]
    pub(super) last_touched: Option<SystemTime>,
}

/// What happened to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verb {
    /// It was made, or something was moved there.
    Added,
    /// It was removed.
    Deleted,
    /// What was there is now at [`Entry::moved_to`].
    Renamed,
    /// Its content, its kind or its target changed.
    Modified,
    /// Only its mode changed.
    Mode,
    /// Only its time, its owner or its inode changed.
    Touched,
}

impl Entry {
    /// What happened to it.
    pub fn verb(&self) -> Verb {
        match (&self.before, &self.after) {
            (None, _) => Verb::Added,
            (_, None) if self.moved_to().is_some() => Verb::Renamed,
            (_, None) if !self.uncertain => Verb::Deleted,
            (Some(before), Some(after))
                if before.kind == after.kind
                    && (self.is_unwritten() || before.has_content_of(after)) =>
            {
                match before.mode == after.mode {
                    true => Verb::Touched,
                    false => Verb::Mode,
                }
            }
            _ => Verb::Modified,
        }
    }

    /// Whether the same inode is still here, and the call changed only its metadata.
    pub(crate) fn has_stayed(&self) -> bool {
        let stored = self.before.as_ref().and_then(|it| it.stored.as_ref());
        matches!(stored, Some(Stored::Moved(to)) if *to == self.path)
    }

    /// Whether it is a file that [has stayed](Self::has_stayed), and that nobody resized meanwhile.
    pub(crate) fn is_unwritten(&self) -> bool {
        let sides = self.before.as_ref().zip(self.after.as_ref());
        self.has_stayed()
            && sides.is_some_and(|(before, after)| {
                before.kind == Kind::File && before.size == after.size
            })
    }

    /// Where what was here is now, if it was moved and its content is the same.
    pub fn moved_to(&self) -> Option<&Path> {
        match &self.before.as_ref()?.stored {
            Some(Stored::Moved(to)) if *to != self.path => Some(to),
            _ => None,
        }
    }

    /// Whether it held a file whose content was not kept.
    pub fn is_unsaved(&self) -> bool {
        self.before
            .as_ref()
            .is_some_and(|before| before.kind == Kind::File && before.stored.is_none())
    }

    /// The folder that holds it and that a tool can make again.
    pub fn regenerable_root(&self) -> Option<&Path> {
        self.path.ancestors().nth(self.regenerable?)
    }
}

/// Before a change, or after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// As the call found it.
    Before,
    /// As the call left it.
    After,
}

/// What one call changed.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// Every path, in order, without those that came and went.
    pub paths: Vec<PathBuf>,
    /// The change, if one was kept.
    pub change: Option<Change>,
    /// Why it cannot be wholly undone, if it cannot.
    pub unsaved: Option<String>,
}

/// One call's change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// How it began.
    #[serde(flatten)]
    pub header: Header,
    /// How it ended.
    #[serde(flatten)]
    pub summary: Summary,
    /// The undo that took it back, unless that has been undone in turn.
    #[serde(skip)]
    pub undone_by: Option<String>,
    #[serde(skip)]
    pub(crate) dir: PathBuf,
}

impl Change {
    pub(super) fn read(dir: &Path) -> Result<Self, JournalError> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let path = dir.join(HEADER_FILE);
        let damaged = damaged(&path);
        let text = std::fs::read(&path).map_err(|error| damaged(&error))?;
        let Version { format } = serde_json::from_slice(&text).map_err(|error| damaged(&error))?;
        if format > FORMAT {
            return Err(JournalError::Newer {
                path: path.clone(),
                format,
            });
        }
        let change = serde_json::from_slice(&text).map_err(|error| damaged(&error))?;
        Ok(Self {
            dir: dir.to_owned(),
            ..change
        })
    }

    /// Writes its header, whole or not at all.
    pub(super) fn write(&self) -> io::Result<()> {
        let draft = self.dir.join("change.new");
        std::fs::write(&draft, serde_json::to_vec(self)?)?;
        std::fs::rename(draft, self.dir.join(HEADER_FILE))
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.header.id
    }

    /// Whether it is an undo.
    pub fn is_undo(&self) -> bool {
        !self.header.label.undoes.is_empty()
    }

    /// Whether a session whose id starts with `id`, or a subagent of one, made it.
    pub fn is_of_session(&self, id: &str) -> bool {
        let Label {
            session, parent, ..
        } = &self.header.label;
        parent
            .iter()
            .chain([session])
            .any(|session| session.starts_with(id))
    }

    /// Every path that it changed, in order.
    pub fn entries(&self) -> Result<Vec<Entry>, JournalError> {
        let path = self.dir.join(LIST_FILE);
        let text = std::fs::read(&path).map_err(|error| damaged(&path)(&error))?;
        if digest(&text) != self.summary.digest {
            return Err(damaged(&path)(&"it does not match its digest"));
        }
        lines(&path, &text)
    }

    /// Everything that the call was refused, if that was more than a result lists.
    pub fn refusals(&self) -> Result<Vec<Refusal>, JournalError> {
        let path = self.dir.join(REFUSED_FILE);
        match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            text => lines(&path, &text?),
        }
    }

    /// The content of a file on one side of the change. `None` if that is too large, or is neither
    /// kept nor still in the file. It may hold secrets: show it through [`Reader::show`](crate::Reader::show).
    pub fn content(&self, entry: &Entry, side: Side) -> Option<Vec<u8>> {
        let state = if side == Side::Before {
            &entry.before
        } else {
            &entry.after
        };
        let state = state
            .as_ref()
            .filter(|state| state.kind == Kind::File && state.size <= MAX_DIGESTED)?;
        let mut content = Vec::new();
        if let Ok(mut kept) = self.open(state) {
            kept.read_to_end(&mut content).ok()?;
            return state
                .digest
                .as_ref()
                .is_none_or(|known| *known == digest(&content))
                .then_some(content);
        }
        let path = entry
            .moved_to()
            .filter(|_| side == Side::Before)
            .unwrap_or(&entry.path);
        let (mut now, _) = State::look(path).ok()??;
        now.read(path, u64::MAX)
            .ok()?
            .filter(|_| now.has_content_of(state))
    }

    /// Opens the content that is kept for a file.
    pub(crate) fn open(&self, state: &State) -> io::Result<io::Take<File>> {
        let (name, at) = match &state.stored {
            Some(Stored::Pack(at)) => (PACK_FILE, *at),
            Some(Stored::File(name)) => (name.as_str(), 0),
            _ => return Err(io::ErrorKind::NotFound.into()),
        };
        let mut file = state::open(&self.dir.join(name))?;
        if file.metadata()?.len() < at.saturating_add(state.size) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        file.seek(io::SeekFrom::Start(at))?;
        Ok(file.take(state.size))
    }

    /// Whether the content that is kept for a file is what was saved.
    pub(crate) fn is_intact(&self, state: &State) -> io::Result<bool> {
        let (mut kept, mut content) = (self.open(state)?, Vec::new());
        let Some(known) = &state.digest else {
            return Ok(true);
        };
        kept.read_to_end(&mut content)?;
        Ok(*known == digest(&content))
    }
}

fn lines<T: serde::de::DeserializeOwned>(path: &Path, text: &[u8]) -> Result<Vec<T>, JournalError> {
    let items = serde_json::Deserializer::from_slice(text).into_iter();
    items
        .collect::<Result<_, _>>()
        .map_err(|error| damaged(path)(&error))
}
