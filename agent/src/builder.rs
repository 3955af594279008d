//! Starting an agent: its client, its engine, and the tools that need a model.

use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::task::TaskTracker;
use toolgate_engine::tools::{WebFetch, WebSearch};
use toolgate_engine::{Approver, Engine, Setup};

use crate::agent::Shared;
use crate::api::{Client, Endpoint, KEY_VARIABLE};
use crate::tools::{ExitPlanMode, Helper, LoadSkill, Subagent};
use crate::{Agent, Choices, Conversation, Entry, Error, Event, Observer, Settings};

/// Chooses how an [`Agent`] meets its host.
#[must_use]
pub struct Builder {
    setup: Setup,
    conversation: Conversation,
    choices: Choices,
    approver: Option<Arc<dyn Approver>>,
    observer: Arc<dyn Observer>,
    durable: bool,
}

impl Agent {
    /// Starts to make an agent, with no approver and no front end. The key and the server's
    /// address are those in the environment of `setup`.
    pub fn builder(setup: Setup, conversation: Conversation) -> Builder {
        Builder {
            setup,
            conversation,
            choices: Choices::default(),
            approver: None,
            observer: Arc::new(()),
            durable: false,
        }
    }
}

impl Builder {
    /// Sets the model, the tools and the limit on turns.
    pub fn choices(mut self, choices: Choices) -> Self {
        self.choices = choices;
        self
    }

    /// Sets who is asked.
    pub fn approver(mut self, approver: Arc<dyn Approver>) -> Self {
        self.approver = Some(approver);
        self
    }

    /// Sets who is shown the work.
    pub fn observer(mut self, observer: Arc<dyn Observer>) -> Self {
        self.observer = observer;
        self
    }

    /// Waits for the disk before calls run, so that not even a power cut makes the model forget one.
    pub fn durable(mut self) -> Self {
        self.durable = true;
        self
    }

    /// Resumes in the folder that the model last moved to. If that is gone, the model is told, so
    /// that it does not run a command meant for one folder in another.
    fn return_to_directory(&mut self) -> Result<(), Error> {
        let Some(last) = &self.conversation.history.cwd else {
            return Ok(());
        };
        let is_usable = |real: &PathBuf| real.is_dir() && real.starts_with(self.setup.workspace());
        if let Some(real) = last.canonicalize().ok().filter(is_usable) {
            self.setup.cwd = real;
            return Ok(());
        }
        let instead = self.setup.cwd.display().to_string();
        Ok(self.conversation.add(Entry::Moved(instead))?)
    }

    /// Starts the engine, and any MCP servers.
    pub async fn start(mut self) -> Result<Agent, Error> {
        self.return_to_directory()?;
        let settings = Settings::new(&self.choices, &self.setup);
        let shared = Arc::new(Shared {
            client: Client::new(
                Endpoint::from_env(&self.setup.env)?,
                settings.retries,
                settings.timeout,
            )?,
            settings: settings.clone(),
            observer: self.observer,
            subagents: TaskTracker::new(),
            durable: self.durable,
        });
        let mut engine = Engine::builder(self.setup)
            .interface("agent")
            .session(self.conversation.id())
            .transcript(self.conversation.path().unwrap_or("".as_ref()))
            .after_calls(self.conversation.history.calls_made)
            .withhold(KEY_VARIABLE)
            .move_slow_commands()
            .tool(WebFetch::with_reader(Helper(Arc::clone(&shared))))
            .tool(WebSearch::new(Helper(Arc::clone(&shared))));
        if let Some(names) = &self.choices.tools {
            engine = engine.only_tools(names);
        }
        if let Some(approver) = self.approver {
            engine = engine.approver(approver);
        }
        let engine = engine.build()?;
        engine.add_tool(Subagent(Arc::clone(&shared), engine.downgrade()));
        engine.add_tool(LoadSkill(engine.downgrade()));
        engine.add_tool(ExitPlanMode(engine.downgrade()));
        if engine.has_tool("Bash") {
            engine
                .tier()
                .map_err(|error| Error::NoSandbox(error.to_string()))?;
        }
        let warnings = engine.add_extensions().await;
        for warning in warnings.iter().chain(&self.conversation.warning.take()) {
            shared.observer.observe(None, Event::Remark(warning));
        }
        if let Some(name) = engine.missing_tools().into_iter().next() {
            return Err(Error::NoSuchTool(name));
        }
        engine.set_read_only(self.conversation.history.planning);
        Ok(Agent::new(
            shared,
            settings,
            engine,
            self.conversation,
            None,
        ))
    }
}
