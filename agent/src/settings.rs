//! Which model is used and how, from the caller's choices, the environment and `config.toml`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toolgate_engine::Setup;
use toolgate_engine::setup::Effort;

use crate::api::{is_anthropics, variable};

/// The variable that names a model. It ranks between the caller's choice and `config.toml`.
pub const MODEL_VARIABLE: &str = "ANTHROPIC_MODEL";

/// A healthy stream may be silent for 300 seconds while the model thinks.
const TIMEOUT_SECONDS: u64 = 330;

const ALIASES: [(&str, &str); 4] = [
    ("opus", "claude-opus-5-6"),
    ("sonnet", "claude-sonnet-5-6"),
    ("haiku", "claude-haiku-5-5"),
    ("fable", "claude-fable-5-2"),
];

/// What a caller chooses for one agent. These are the command line's flags.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choices {
    /// The model, or an alias such as `sonnet`.
    pub model: Option<String>,
    /// How hard it thinks.
    pub effort: Option<Effort>,
    /// The most replies to one prompt.
    pub max_turns: Option<u32>,
    /// The only tools that exist.
    pub tools: Option<Vec<String>>,
}

/// Every setting, with its default filled in.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) model: String,
    pub(crate) helper: String,
    pub(crate) effort: Option<Effort>,
    pub(crate) thinking: bool,
    pub(crate) defer_loading: bool,
    pub(crate) max_tokens: u32,
    pub(crate) context_window: u64,
    pub(crate) max_turns: Option<u32>,
    pub(crate) retries: u32,
    pub(crate) timeout: Duration,
}

impl Settings {
    pub(crate) fn new(choices: &Choices, setup: &Setup) -> Self {
        let config = &setup.config.model;
        let from_env = variable(&setup.env, MODEL_VARIABLE);
        let managed = &setup.managed.model;
        let ranked = [&managed.name, &choices.model, &from_env, &config.name];
        let model = ranked.into_iter().flatten().next();
        let context_window = config.context_window.map_or(200_000, u32::from);
        Self {
            model: model_named(model.map_or("opus", |name| name)),
            helper: model_named(config.helper.as_deref().unwrap_or("haiku")),
            effort: managed.effort.or(choices.effort).or(config.effort),
            thinking: config.thinking.unwrap_or(true),
            defer_loading: config
                .defer_loading
                .unwrap_or_else(|| is_anthropics(&setup.env)),
            max_tokens: config
                .max_tokens
                .map_or((context_window / 4).clamp(1, 32_000), u32::from),
            context_window: context_window.into(),
            max_turns: choices.max_turns,
            retries: config.retries.unwrap_or(2),
            timeout: Duration::from_secs(config.timeout.map_or(TIMEOUT_SECONDS, u64::from)),
        }
    }

    /// The size, in tokens, at which a conversation is compacted: a whole reply must still fit.
    pub(crate) fn compaction_threshold(&self) -> u64 {
        let room = self.context_window.saturating_sub(self.max_tokens.into());
        room.max(self.context_window / 2) * 9 / 10
    }

    /// A request's options. The top-level `cache_control` keeps a cache breakpoint at the last message.
    pub(crate) fn request_options(&self) -> Value {
        let mut options = Map::new();
        options.insert("cache_control".into(), json!({"type": "ephemeral"}));
        if self.thinking {
            options.insert("thinking".into(), json!({"type": "adaptive"}));
        }
        if let Some(effort) = self.effort {
            options.insert("output_config".into(), json!({"effort": effort}));
        }
        options.into()
    }
}

pub(crate) fn model_named(name: &str) -> String {
    let alias = ALIASES.iter().find(|(alias, _)| *alias == name);
    alias.map_or(name, |(_, model)| model).to_owned()
}
