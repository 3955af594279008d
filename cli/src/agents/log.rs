//! What a session has said and done, read from its files as they grow.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use toolgate_agent::background::{Ask, Client, Record, State, Topic};
use toolgate_agent::{Archive, Entry, Follower};
use toolgate_engine::setup::Dirs;
use toolgate_engine::{visible, visible_lines};

use crate::agent::view::View;
use crate::approver::terminal;
use crate::style::{BAD, DIM, GOOD, WARY};

/// How often a viewer looks at a session's files.
pub const REFRESH: Duration = Duration::from_millis(100);

pub struct Log {
    id: String,
    file: Follower,
    /// Draws the transcript. `None` for an `--exec` session, whose file is plain output.
    view: Option<View>,
    /// Prompts that are on the screen already, since they were typed there.
    pub typed: Vec<String>,
}

impl Log {
    pub fn new(record: &Record) -> Result<Self> {
        let dirs = Dirs::of_this_user()?;
        let path = match record.command {
            Some(_) => toolgate_agent::background::Sessions::new(&dirs).output(&record.id),
            None => Archive::new(&dirs).transcript(&record.session_id),
        };
        Ok(Self {
            id: record.id.clone(),
            file: Follower::new(path),
            view: record.command.is_none().then(|| View::new(&record.cwd)),
            typed: Vec::new(),
        })
    }

    pub fn has_news(&self) -> bool {
        self.file.has_more()
    }

    /// What has been added since the last call, drawn.
    pub fn news(&mut self, record: &Record) -> Result<String> {
        let Some(view) = &mut self.view else {
            // While it runs, the rest of a line or of a character may be still to come.
            let bytes = match record.state.is_live() {
                true => self.file.lines()?,
                false => self.file.rest()?,
            };
            let shown = |line| format!("{}\n", visible_lines(line));
            return Ok(String::from_utf8_lossy(&bytes).lines().map(shown).collect());
        };
        let mut text = String::new();
        for entry in self.file.entries()? {
            let is_echo = |typed: &mut String| matches!(&entry, Entry::Prompt(prompt) if prompt.text == *typed);
            if self.typed.extract_if(.., is_echo).next().is_none() {
                text += &view.replay(&entry);
            }
        }
        Ok(text)
    }

    /// `toolgate agents logs`.
    pub async fn print(mut self, client: &Client, follow: bool) -> Result<()> {
        let mut shown = String::new();
        loop {
            // Read the record before the file, so that the file has everything that led to the record's state.
            let record = client.sessions.get(&self.id)?;
            let (mut text, status_line) = (self.news(&record)?, status_line(&record));
            if status_line != shown {
                text += &status_line;
                shown = status_line;
            }
            write!(anstream::stdout(), "{text}")?;
            if !follow || !record.state.is_live() {
                return Ok(());
            }
            tokio::time::sleep(REFRESH).await;
        }
    }
}

/// What a session waits for.
pub fn request(ask: &Ask) -> String {
    match &ask.topic {
        Topic::Approval(request) => terminal::request(request),
        Topic::Question(question) => terminal::menu(question) + "\n",
    }
}

/// What follows a log: the request that it waits on, or how it ended.
pub fn status_line(record: &Record) -> String {
    let (state, how) = (record.state, visible(&record.last_action));
    match (&record.waiting, state) {
        (Some(ask), _) => format!(
            "{}{WARY}── blocked on request {} ──{WARY:#}\n",
            request(ask),
            visible(&ask.token)
        ),
        (None, State::Working | State::Blocked) => String::new(),
        (None, State::Done) => format!("{GOOD}── done ──{GOOD:#}\n"),
        (None, State::Stopped) => format!("{DIM}── stopped ──{DIM:#}\n"),
        (None, State::Failed) => format!("{BAD}── failed:{BAD:#} {how}\n"),
    }
}
