//! `Agent`: the same loop with a fresh context, in a child session of the engine.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use toolgate_engine::setup::Effort;
use toolgate_engine::{About, Narrowing, Output, Permit, Tool, ToolError, WeakEngine};

use crate::agent::Shared;
use crate::settings::model_named;
use crate::{Agent, Conversation, Prompt};

const DESCRIPTION: &str = "Hands a task to a subagent, and returns its report. It starts with none of \
    this conversation, so tell it all it needs. It has your permissions or fewer. Use it for wide searches \
    and for work that stands alone; several calls in one reply run side by side.";

/// The tools that a subagent lacks: it cannot start subagents, or address the user.
const WITHHELD: [&str; 4] = [
    "Agent",
    "AskUserQuestion",
    "ExitPlanMode",
    "PushNotification",
];
/// How long a subagent that has answered waits for a notification from its running jobs.
const JOB_TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) struct Subagent(pub(crate) Arc<Shared>, pub(crate) WeakEngine);

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Input {
    /// The task, in three to five words.
    description: String,
    /// The whole task, and what the report should hold.
    prompt: String,
    /// `Explore` and `Plan` can only read.
    subagent_type: Option<Role>,
    /// Another model than yours.
    model: Option<Model>,
    effort: Option<Effort>,
    /// Go on meanwhile, and be notified of the report.
    run_in_background: Option<bool>,
    #[schemars(skip)]
    isolation: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
enum Role {
    #[serde(rename = "general-purpose")]
    General,
    Explore,
    Plan,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Model {
    Opus,
    Sonnet,
    Haiku,
}

impl Subagent {
    fn new_agent(&self, input: &Input, permit: &Permit) -> Result<Agent, ToolError> {
        let parent = super::engine(&self.1)?;
        let names = parent.definitions().into_iter().map(|tool| tool.name);
        let tools = names.filter(|name| !WITHHELD.contains(&name.as_str()));
        let engine = parent.child(&Narrowing {
            // A subagent that starts in plan mode stays read-only, even after plan mode ends.
            read_only: parent.is_read_only()
                || matches!(input.subagent_type, Some(Role::Explore | Role::Plan)),
            tools: Some(tools.collect()),
        })?;
        let mut settings = self.0.settings.clone();
        let managed = &parent.setup().managed.model;
        let model = input.model.filter(|_| managed.name.is_none());
        let named = |model| model_named(&format!("{model:?}").to_lowercase());
        settings.model = model.map_or(settings.model, named);
        settings.effort = managed.effort.or(input.effort).or(settings.effort);
        let conversation =
            Conversation::unsaved(engine.id().to_owned(), self.0.client.secret().clone());
        let (shared, call) = (Arc::clone(&self.0), Some(permit.id().to_owned()));
        Ok(Agent::new(shared, settings, engine, conversation, call))
    }
}

impl Tool for Subagent {
    type Input = Input;

    fn about(&self) -> About {
        About::new("Agent", DESCRIPTION)
    }

    fn validate(&self, input: &Input) -> Result<(), ToolError> {
        match input.isolation {
            _ if input.prompt.trim().is_empty() => Err(ToolError::new("`prompt` is empty")),
            Some(_) => Err(ToolError::new(
                "`isolation` is not offered: a subagent works in this workspace",
            )),
            None => Ok(()),
        }
    }

    async fn run(&self, input: &Input, permit: &Permit) -> Result<Output, ToolError> {
        let mut agent = self.new_agent(input, permit)?;
        agent.say(Prompt::new(&input.prompt))?;
        if input.run_in_background == Some(true) {
            permit.continue_in_background(&input.description)?;
        }
        // Spawn a task, because cancelling drops this future and the subagent's calls must still be logged.
        let cancel = permit.cancellation().clone();
        let report = self.0.subagents.spawn(async move {
            let report = agent.finish(&cancel, JOB_TIMEOUT).await;
            agent.shutdown().await;
            report.map(|report| {
                let (id, turns) = (agent.engine.id(), agent.turns);
                let tokens = agent.conversation.history.tokens();
                format!("{report}\n\n<usage>agent: {id}, turns: {turns}, tokens: {tokens}</usage>")
            })
        });
        let failed = |error| {
            ToolError::new(format!(
                "The subagent did not finish, and may have done part of the task: {error}"
            ))
        };
        report.await?.map(Output::text).map_err(failed)
    }
}
