//! The text of a reply that is still arriving, kept in a file for the remote page to show.

use std::fs::{self, File};
use std::io::Write;

use super::Sessions;
use crate::api::text_of;
use crate::stored::open_log;
use crate::{Entry, Event, Secret};

/// Nothing is written unless the page is being served. A failure only means that the text shows
/// later, once it is in the transcript.
pub(super) struct Draft {
    sessions: Sessions,
    id: String,
    secret: Secret,
    file: Option<File>,
}

impl Draft {
    pub(super) fn new(sessions: Sessions, id: &str) -> Self {
        Self {
            sessions,
            id: id.to_owned(),
            secret: Secret::of_this_process(),
            file: None,
        }
    }

    pub(super) fn follow(&mut self, event: Event<'_>) {
        match event {
            Event::Stream(raw) if text_of(raw, "type") == "message_start" => {
                let _ = fs::remove_file(self.sessions.draft(&self.id));
                let is_watched = self.sessions.remote_page().is_held();
                let file = is_watched.then(|| open_log(&self.sessions.draft(&self.id)));
                self.file = file.and_then(Result::ok);
            }
            Event::Entry(Entry::Reply(_)) => self.discard(),
            _ => {
                if let (Some(file), Some(text)) = (&mut self.file, event.text()) {
                    let _ = file.write_all(self.secret.redact(text.to_owned()).as_bytes());
                }
            }
        }
    }

    pub(super) fn discard(&mut self) {
        if self.file.take().is_some() {
            let _ = fs::remove_file(self.sessions.draft(&self.id));
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.discard();
    }
}
