//! What is known of a session: its `state.json`.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use toolgate_engine::{ApprovalRequest, Question, Setup};

use super::Worktree;
use crate::Prompt;

pub(super) const ORPHANED: &str = "The daemon ended while this was running.";

/// Where a session stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// The model or a command is at work.
    Working,
    /// It waits for a person.
    Blocked,
    /// It has finished.
    Done,
    /// It ended in an error or a crash.
    Failed,
    /// A person stopped it.
    Stopped,
}

impl State {
    /// Whether a worker is running.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Working | Self::Blocked)
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Where a session works.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// In the workspace that it was dispatched from.
    InPlace,
    /// In a worktree that toolgate made, and removes.
    Worktree(Worktree),
    /// In a folder that the `WorktreeCreate` hook gave, which toolgate never removes.
    Supplied(PathBuf),
}

/// Something that a session needs a person for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    /// An answer must quote this token, so that it cannot apply to a later request than the one shown.
    pub token: String,
    /// What is asked.
    pub topic: Topic,
}

/// What is asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// Whether a call may run.
    Approval(Box<ApprovalRequest>),
    /// One of the model's questions.
    Question(Question),
}

/// One background session. Its text may be the model's: show it through [`visible`](toolgate_engine::visible).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Its short id.
    pub id: String,
    /// The id of its conversation, and of its session in the audit log.
    pub session_id: String,
    /// Its name, which others may share.
    pub name: String,
    /// Where it stands.
    pub state: State,
    /// The directory that it starts in.
    pub cwd: PathBuf,
    /// What kind of place that is.
    pub place: Place,
    /// The line that it runs, if it has no model.
    pub command: Option<String>,
    /// When it was dispatched.
    pub started: Timestamp,
    /// What it last did, or how it ended.
    pub last_action: String,
    /// How many of its calls were denied.
    pub denials: u64,
    /// What it is blocked on.
    pub waiting: Option<Ask>,
    /// The prompts that are not in its transcript yet.
    pub unread: Vec<Prompt>,
    /// The workspace that it was started from, if that was recorded.
    #[serde(default)]
    pub workspace: Option<PathBuf>,
    /// For a shared session, the command that runs it, such as `agent` or `exec`.
    #[serde(default)]
    pub interface: Option<String>,
    /// How often the model has asked for the user to be notified.
    #[serde(default)]
    pub user_calls: u64,
}

impl Record {
    /// A session that is starting in place, with no conversation yet.
    pub(super) fn new(id: String, name: String, setup: &Setup) -> Self {
        Self {
            id,
            session_id: String::new(),
            name,
            state: State::Working,
            cwd: setup.cwd.clone(),
            place: Place::InPlace,
            command: None,
            started: Timestamp::now(),
            last_action: "Starting".to_owned(),
            denials: 0,
            waiting: None,
            unread: Vec::new(),
            workspace: Some(setup.workspace().to_owned()),
            interface: None,
            user_calls: 0,
        }
    }

    /// Marks a session whose daemon died under it.
    pub(super) fn mark_orphaned(&mut self) {
        self.end(State::Failed, ORPHANED.to_owned());
    }

    pub(super) fn end(&mut self, state: State, how: String) {
        (self.state, self.last_action, self.waiting) = (state, how, None);
    }
}
