//! Starting an agent: its client, its engine, and the tools that need a model.

use std::sync::Arc;

use tokio_util::task::TaskTracker;
use toolgate_engine::tools::{WebFetch, WebSearch};
use toolgate_engine::{Approver, Engine, Setup};

use crate::agent::Shared;
use crate::api::{Client, Endpoint, KEY_VARIABLE};
use crate::tools::{ExitPlanMode, Helper, LoadSkill, PushNotification, Subagent};
use crate::{Agent, Choices, Conversation, Entry, Error, Event, Observer, Settings};

/// What the embedding program gives an [`Agent`]. The default has no approver and no front end.
#[derive(Default)]
pub struct Host {
    /// The model, the tools and the limit on turns.
    pub choices: Choices,
    /// Whether to start in plan mode.
    pub plan: bool,
    /// Answers approval requests and the model's questions.
    pub approver: Option<Arc<dyn Approver>>,
    /// Receives each [`Event`].
    pub observer: Option<Arc<dyn Observer>>,
    /// Whether to sync the transcript before calls run, so that a power cut cannot erase the record of one.
    pub durable: bool,
}

/// Resumes in the folder that the model last moved to. If that is gone, the model is told, so
/// that it does not run a command meant for one folder in another.
fn return_to_directory(setup: &mut Setup, conversation: &mut Conversation) -> Result<(), Error> {
    let Some(last) = &conversation.history.cwd else {
        return Ok(());
    };
    match last.canonicalize() {
        Ok(real) if real.is_dir() && real.starts_with(setup.workspace()) => setup.cwd = real,
        _ => conversation.add(Entry::Moved(setup.cwd.display().to_string()))?,
    }
    Ok(())
}

impl Agent {
    /// Starts the engine, and any MCP servers. The key and the server's address are those in the
    /// environment of `setup`.
    pub async fn start(
        mut setup: Setup,
        mut conversation: Conversation,
        host: Host,
    ) -> Result<Self, Error> {
        return_to_directory(&mut setup, &mut conversation)?;
        let settings = Settings::new(&host.choices, &setup);
        let endpoint = Endpoint::from_env(&setup.env)?;
        let shared = Arc::new(Shared {
            client: Client::new(endpoint, settings.retries, settings.timeout)?,
            settings: settings.clone(),
            observer: host.observer,
            subagents: TaskTracker::new(),
            durable: host.durable,
        });
        let mut engine = Engine::builder(setup)
            .interface("agent")
            .session(conversation.id())
            .transcript(conversation.path().unwrap_or("".as_ref()))
            .after_calls(conversation.history.calls_made)
            .withhold(KEY_VARIABLE)
            .move_slow_commands()
            .tool(WebFetch::with_reader(Helper(Arc::clone(&shared))))
            .tool(WebSearch::new(Helper(Arc::clone(&shared))));
        if let Some(names) = &host.choices.tools {
            engine = engine.only_tools(names);
        }
        let has_person = host.approver.is_some();
        if let Some(approver) = host.approver {
            engine = engine.approver(approver);
        }
        let engine = engine.build()?;
        engine.add_tool(Subagent(Arc::clone(&shared), engine.downgrade()));
        engine.add_tool(LoadSkill(engine.downgrade()));
        engine.add_tool(ExitPlanMode(engine.downgrade()));
        if let Some(observer) = shared.observer.clone().filter(|_| has_person) {
            engine.add_tool(PushNotification(observer));
        }
        if engine.has_tool("Bash") {
            engine
                .tier()
                .map_err(|error| Error::NoSandbox(error.to_string()))?;
        }
        let mut warnings = engine.add_extensions().await;
        warnings.extend(conversation.warning.take());
        engine.set_read_only(host.plan || conversation.history.planning);
        let agent = Self::new(shared, settings, engine, conversation, None);
        for warning in &warnings {
            agent.emit(Event::Remark(warning));
        }
        match agent.engine.missing_tools().into_iter().next() {
            Some(name) => Err(Error::NoSuchTool(name)),
            None => Ok(agent),
        }
    }
}
