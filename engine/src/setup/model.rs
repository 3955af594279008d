//! The `[model]` table of `config.toml`, which the agent reads.

use std::num::{NonZeroU32, NonZeroU64};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The `[model]` table. The agent has a default for whatever is left out.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    /// The model.
    pub name: Option<String>,
    /// The small model that answers `WebFetch`'s prompt.
    pub helper: Option<String>,
    /// How hard the model thinks.
    pub effort: Option<Effort>,
    /// Whether to ask for thinking.
    pub thinking: Option<bool>,
    /// Whether the server knows `defer_loading` and `tool_reference`.
    pub defer_loading: Option<bool>,
    /// The most tokens in one reply.
    pub max_tokens: Option<NonZeroU32>,
    /// The most tokens in a conversation.
    pub context_window: Option<NonZeroU32>,
    /// How often a failed request is made again.
    pub retries: Option<u32>,
    /// How many seconds of silence make a reply a stalled one.
    pub timeout: Option<NonZeroU64>,
}

/// How hard a model thinks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(
    missing_docs,
    reason = "the names say it all, and comments would swell the schema"
)]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl ModelSettings {
    /// These settings, with a `lower` layer filling in what they leave out.
    pub(super) fn or(self, lower: Self) -> Self {
        Self {
            name: self.name.or(lower.name),
            helper: self.helper.or(lower.helper),
            effort: self.effort.or(lower.effort),
            thinking: self.thinking.or(lower.thinking),
            defer_loading: self.defer_loading.or(lower.defer_loading),
            max_tokens: self.max_tokens.or(lower.max_tokens),
            context_window: self.context_window.or(lower.context_window),
            retries: self.retries.or(lower.retries),
            timeout: self.timeout.or(lower.timeout),
        }
    }
}
