//! Starting a session. The checks run here in the client, where the user can still see an error.

use std::sync::Arc;

use toolgate_engine::hooks::Hooks;
use toolgate_engine::{Setup, head};

use super::client::prompt;
use super::launch::Launch;
use super::protocol::Request;
use super::{Client, Error, Place, Record, Worktree};
use crate::stored::random_digits;
use crate::{Archive, Choices, Conversation, Endpoint, Secret};

/// How much of a task is taken for a name, if it is given none.
const NAME_WORDS: usize = 4;
const NAME_CHARS: usize = 32;

/// What a session is to do.
#[derive(Clone, Debug)]
pub enum Work {
    /// A task for the model.
    Task(String),
    /// More of a saved conversation. It works in place, where its changes so far are.
    Continue {
        /// The conversation.
        id: String,
        /// What to say first.
        prompt: Option<String>,
    },
    /// One Bash line, with no model.
    Command(String),
}

/// A session to be started.
#[derive(Debug)]
pub struct Dispatch {
    /// Its workspace, policy and environment.
    pub setup: Setup,
    /// What it is to do.
    pub work: Work,
    /// Its name; the first words of its work if `None`.
    pub name: Option<String>,
    /// Its model and tools.
    pub choices: Choices,
    /// Whether it starts in plan mode.
    pub plan: bool,
    /// Whether to do without a worktree.
    pub in_place: bool,
}

impl Dispatch {
    fn record(&self) -> Result<Record, Error> {
        let secret = Secret::from_env(&self.setup.env);
        let (saved, text) = match &self.work {
            Work::Task(text) | Work::Command(text) => (None, Some(text)),
            Work::Continue { id, prompt } => (Some(id), prompt.as_ref()),
        };
        let mut first = text.map(|text| prompt(text, &secret)).transpose()?;
        let words = first.iter().flat_map(|it| it.text.split_whitespace());
        let words = Vec::from_iter(words.take(NAME_WORDS)).join("-");
        let words = Some(head(&words, NAME_CHARS).to_lowercase()).filter(|it| !it.is_empty());
        let saved_name = || Archive::new(&self.setup.dirs).name(saved?);
        let id = random_digits(8);
        let name = self.name.clone().or_else(saved_name).or(words);
        let name = name.unwrap_or_else(|| id.clone());
        Ok(Record {
            session_id: saved.cloned().unwrap_or_else(Conversation::new_id),
            command: first
                .take_if(|_| matches!(self.work, Work::Command(_)))
                .map(|line| line.text),
            unread: first.into_iter().collect(),
            ..Record::new(id, name, &self.setup)
        })
    }

    /// Moves the session to the `WorktreeCreate` hook's folder or to a new worktree, if it can have either.
    async fn isolate(&self, record: &mut Record, launch: &mut Launch) -> Result<(), Error> {
        if self.in_place || matches!(self.work, Work::Continue { .. }) {
            return Ok(());
        }
        let hooks = Hooks::new(Arc::new(self.setup.clone()), &record.session_id);
        let (place, workspace) = if let Some(folder) = hooks.create_worktree(&record.id).await? {
            (Place::Supplied(folder.clone()), folder)
        } else if let Some((worktree, workspace)) = Worktree::create(&self.setup, &record.id)? {
            (Place::Worktree(worktree), workspace)
        } else {
            return Ok(());
        };
        launch.move_to(self.setup.workspace(), workspace);
        record.place = place;
        record.cwd = launch.options.cwd.clone().unwrap_or_default();
        Ok(())
    }
}

impl Client {
    /// Starts a session, and returns once its worker is running.
    pub async fn dispatch(&self, dispatch: Dispatch) -> Result<Record, Error> {
        let mut record = dispatch.record()?;
        (record.unread.iter_mut()).for_each(|prompt| prompt.device = self.device_name());
        if record.command.is_none() {
            Endpoint::from_env(&dispatch.setup.env).map_err(crate::Error::from)?;
        }
        let (others, _) = self.sessions.list()?;
        let is_same = |it: &&Record| it.session_id == record.session_id && it.state.is_live();
        if let Some(Record { id, .. }) = others.iter().find(is_same) {
            return Err(Error::Refused(format!(
                "that conversation is background session {id} already; use `toolgate agents reply {id}`"
            )));
        }
        let mut launch = Launch::new(&dispatch.setup, dispatch.choices.clone(), dispatch.plan)?;
        dispatch.isolate(&mut record, &mut launch).await?;
        let request = Request::Dispatch {
            record: Box::new(record.clone()),
            launch: Box::new(launch),
            env: dispatch.setup.env,
        };
        let started = async { self.connect().await?.request(&request).await }.await;
        if started.is_err()
            && let Place::Worktree(worktree) = &record.place
            && self.sessions.read(&record.id).is_err()
        {
            // No session was created, so the worktree is unused and nothing else would remove it.
            let _ = worktree.remove();
        }
        started.map(|()| record)
    }
}
