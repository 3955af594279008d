//! A conversation: a list of entries, each saved as it is added. Resuming replays them into the same state.

mod entry;
mod follower;
mod history;
mod images;
mod removable;
mod transcript;

use std::path::Path;

use toolgate_engine::Setup;

pub use entry::{Entry, Prompt};
pub use follower::Follower;
use history::INTERRUPTED;
pub(crate) use history::{History, JOBS_LOST};
pub use history::{error_block, result_block};
pub use removable::Removable;
pub use transcript::Archive;
use transcript::{About, Transcript};

use crate::api::{Secret, raw};
use crate::stored::{StoreError, random_digits};

/// One conversation. Its folder is locked while it exists, so no other process can resume it.
pub struct Conversation {
    id: String,
    /// The last summary, if there is one, and the entries since.
    entries: Vec<Entry>,
    pub(crate) history: History,
    /// `None` for a subagent, whose conversation is not saved.
    transcript: Option<Transcript>,
    secret: Secret,
    /// What the user should be told about how it was read.
    pub warning: Option<String>,
}

impl Conversation {
    /// An empty conversation in the workspace of `setup`.
    pub fn new(setup: &Setup) -> Self {
        Self::with_id(setup, Self::new_id())
    }

    /// A fresh id, in the form of a random UUID, which other programs expect.
    pub fn new_id() -> String {
        let [a, b, c, d, e] = [8, 4, 3, 3, 12].map(random_digits);
        format!("{a}-{b}-4{c}-a{d}-{e}")
    }

    pub(crate) fn with_id(setup: &Setup, id: String) -> Self {
        let archive = Archive::new(&setup.dirs);
        let about = About {
            name: archive.name(&id),
            workspace: setup.workspace().to_string_lossy().into_owned(),
        };
        Self {
            transcript: Some(Transcript::new(&archive, &id, about)),
            ..Self::unsaved(id, Secret::from_env(&setup.env))
        }
    }

    pub(crate) fn unsaved(id: String, secret: Secret) -> Self {
        Self {
            id,
            entries: Vec::new(),
            history: History::default(),
            transcript: None,
            secret,
            warning: None,
        }
    }

    /// Resumes the saved conversation `id`. A call that was running when it stopped is answered
    /// as interrupted, and is not run again.
    pub fn resume(setup: &Setup, id: &str) -> Result<Self, StoreError> {
        let mut conversation = Self::with_id(setup, id.to_owned());
        if let Some(transcript) = &mut conversation.transcript {
            let (entries, warning) = transcript.load()?;
            conversation.warning = warning;
            for entry in entries {
                conversation.apply(entry);
            }
        }
        for id in conversation.history.open_calls() {
            let text = INTERRUPTED.to_owned();
            conversation.add(Entry::Unanswered { id, text })?;
        }
        if conversation.history.had_jobs {
            conversation.add(Entry::JobsLost)?;
        }
        Ok(conversation)
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The name that it can be resumed by.
    pub fn name(&self) -> Option<&str> {
        self.transcript.as_ref()?.about.name.as_deref()
    }

    /// Gives it a name, which is saved with its next entry.
    pub fn set_name(&mut self, name: &str) {
        if let Some(transcript) = &mut self.transcript {
            transcript.rename(name);
        }
    }

    /// Its transcript, unless it is a subagent's.
    pub fn path(&self) -> Option<&Path> {
        Some(&self.transcript.as_ref()?.path)
    }

    /// What has happened since the last summary.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Whether the user has said anything in it.
    pub fn has_begun(&self) -> bool {
        !self.history.prompts.is_empty()
    }

    /// Whether the model has answered everything in it.
    pub fn is_at_rest(&self) -> bool {
        self.history.at_rest || !self.has_begun()
    }

    /// Redacts the API key from an entry, appends it to the transcript, and only then applies it.
    pub(crate) fn add(&mut self, mut entry: Entry) -> Result<(), StoreError> {
        let mut line = format!("{}\n", raw(&entry));
        if self.secret.is_in(&line) {
            line = self.secret.redact(line);
            let withheld =
                || Entry::Note("Something that held the API key is left out here.".into());
            entry = serde_json::from_str(&line).unwrap_or_else(|_| withheld());
        }
        if let Some(transcript) = &mut self.transcript {
            transcript.append(&line)?;
        }
        self.apply(entry);
        Ok(())
    }

    fn apply(&mut self, entry: Entry) {
        self.history.apply(&entry);
        if matches!(entry, Entry::Summary(_)) {
            self.entries.clear();
        }
        self.entries.push(entry);
    }

    pub(crate) fn sync(&self) -> Result<(), StoreError> {
        self.transcript.as_ref().map_or(Ok(()), Transcript::sync)
    }
}
