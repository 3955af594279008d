//! Conversations on disk. Each has a folder with `about.json` and `transcript.jsonl`, which only grows.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use toolgate_engine::setup::{Dirs, make_private_dir};
use toolgate_engine::system::AtPath;

use super::{Entry, Removable};
use crate::api::raw;
use crate::stored::{self, StoreError, Versioned};

const ABOUT: &str = "about.json";
const TRANSCRIPT: &str = "transcript.jsonl";

/// What a conversation is found by.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct About {
    pub(super) name: Option<String>,
    pub(super) workspace: String,
}

impl About {
    fn is_in(&self, workspace: &Path) -> bool {
        self.workspace == workspace.to_string_lossy()
    }
}

/// All of a user's saved conversations. No sandbox can read them.
#[derive(Clone, Debug)]
pub struct Archive(PathBuf);

impl Archive {
    /// The archive in toolgate's state folder.
    pub fn new(dirs: &Dirs) -> Self {
        Self(dirs.state.join("conversations"))
    }

    /// The folder that holds them.
    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// The transcript of the conversation `id`.
    pub fn transcript(&self, id: &str) -> PathBuf {
        self.0.join(id).join(TRANSCRIPT)
    }

    /// The id of the conversation that was last active in `workspace`.
    pub fn latest(&self, workspace: &Path) -> Result<String, StoreError> {
        let dated = |id: String| Some((self.transcript(&id).metadata().ok()?.modified().ok()?, id));
        let ids = stored::names_in(&self.0)?;
        let mut all: Vec<_> = ids.into_iter().filter_map(dated).collect();
        all.sort_by_key(|(changed, _)| *changed);
        let is_here = |id: &String| self.about(id).is_ok_and(|about| about.is_in(workspace));
        let latest = all.into_iter().map(|(_, id)| id).rfind(is_here);
        latest.ok_or_else(|| StoreError::NoneHere(workspace.to_owned()))
    }

    /// The id that `wanted` stands for. A name that is used in `workspace` hides the same one elsewhere.
    pub fn find(&self, wanted: &str, workspace: &Path) -> Result<String, StoreError> {
        let (mut all, mut here) = (Vec::new(), Vec::new());
        for id in stored::names_in(&self.0)? {
            let about = self.about(&id).unwrap_or_default();
            if about.is_in(workspace) && about.name.as_deref() == Some(wanted) {
                here.push((id.clone(), about.name.clone()));
            }
            all.push((id, about.name));
        }
        let among = if here.is_empty() { all } else { here };
        stored::choose("conversation", wanted, among)
    }

    /// The name of the conversation `id`, if it has one.
    pub fn name(&self, id: &str) -> Option<String> {
        self.about(id).ok()?.name
    }

    fn about(&self, id: &str) -> Result<About, StoreError> {
        stored::read(&self.0.join(id).join(ABOUT))
    }
}

/// The writing end of one transcript. Nothing is on disk until its first entry.
pub(super) struct Transcript {
    pub(super) path: PathBuf,
    pub(super) about: About,
    /// The conversation's folder, held open for its exclusive lock.
    lock: Option<File>,
    file: Option<File>,
}

impl Transcript {
    pub(super) fn new(archive: &Archive, id: &str, about: About) -> Self {
        Self {
            path: archive.transcript(id),
            about,
            lock: None,
            file: None,
        }
    }

    pub(super) fn rename(&mut self, name: &str) {
        self.about.name = Some(name.to_owned());
        // The next `append` reopens the transcript, which writes `about.json`.
        self.file = None;
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn lock(&mut self) -> Result<(), StoreError> {
        let folder = self.folder();
        let opened = make_private_dir(folder).and_then(|()| File::open(folder));
        let lock = opened.at(folder)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                let id = folder.file_name().unwrap_or_default();
                return Err(StoreError::InUse(id.display().to_string()));
            }
            locked => locked.map_err(Into::into).at(folder)?,
        }
        self.lock = Some(lock);
        Ok(())
    }

    /// Locks and reads the transcript. If it has damaged lines, they are dropped, the original is
    /// kept as a copy, and a warning for the user is returned too.
    pub(super) fn load(&mut self) -> Result<(Vec<Entry>, Option<String>), StoreError> {
        self.lock()?;
        let bytes = fs::read(&self.path).at(&self.path)?;
        let mut lines = (1..).zip(bytes.split(|byte| *byte == b'\n'));
        stored::parse::<IgnoredAny>(lines.next().map_or(&[], |(_, first)| first), &self.path)?;
        let (mut entries, mut damaged) = (Vec::new(), Vec::new());
        for (number, line) in lines.filter(|(_, line)| !line.trim_ascii().is_empty()) {
            match serde_json::from_slice(line) {
                Ok(entry) if damaged.is_empty() => entries.push(entry),
                Ok(entry) => entries.extend(without_thinking(entry)),
                Err(_) => {
                    damaged.push(number);
                    entries.push(Entry::Note(LOST.to_owned()));
                    entries.dedup();
                }
            }
        }
        let Some(first) = damaged.first() else {
            if !bytes.ends_with(b"\n") {
                self.rewrite(&entries)?;
            }
            return Ok((entries, None));
        };
        let copy = self
            .folder()
            .join(format!("damaged-{}", stored::random_digits(6)));
        stored::replace(&copy, &bytes)?;
        self.rewrite(&entries)?;
        let warning = format!(
            "the transcript is damaged at line {first} ({} in all); going on with the rest. The file as it was is kept as {}",
            damaged.len(),
            copy.display()
        );
        Ok((entries, Some(warning)))
    }

    fn rewrite(&self, entries: &[Entry]) -> Result<(), StoreError> {
        let mut text = format!("{}\n", raw(&Versioned::new(())));
        text.extend(entries.iter().map(|entry| format!("{}\n", raw(entry))));
        stored::replace(&self.path, text.as_bytes())
    }

    /// Adds a line, which ends in a line feed.
    pub(super) fn append(&mut self, line: &str) -> Result<(), StoreError> {
        let file = match self.file.take() {
            Some(file) => file,
            None => self.open()?,
        };
        let file = self.file.insert(file);
        Ok(file.write_all(line.as_bytes()).at(&self.path)?)
    }

    fn open(&mut self) -> Result<File, StoreError> {
        if self.lock.is_none() {
            self.lock()?;
            self.rewrite(&[])?;
        }
        stored::write(&self.folder().join(ABOUT), &self.about)?;
        let file = File::options().append(true).open(&self.path);
        Ok(file.at(&self.path)?)
    }

    /// Waits until what was appended would outlast a power cut.
    pub(super) fn sync(&self) -> Result<(), StoreError> {
        let synced = self.file.iter().try_for_each(File::sync_data);
        Ok(synced.at(&self.path)?)
    }
}

const LOST: &str = "Part of the saved conversation was lost here. Work may have been done that you \
    cannot see, so check before you repeat anything.";

/// Thinking is bound to all that came before it, so the API would refuse any that follows a gap.
fn without_thinking(mut entry: Entry) -> Option<Entry> {
    if let Entry::Reply(reply) = &mut entry {
        Removable::Thinking.take_from(&mut reply.content);
        if reply.content.is_empty() {
            return None;
        }
    }
    Some(entry)
}
