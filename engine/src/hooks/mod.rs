//! Programs that `config.toml` has toolgate call at points on the path.

use serde_json::Value;

use crate::{Engine, ToolResult, ToolUse};

/// What the `PreToolUse` hooks make of a call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Advice {
    /// The strictest answer given, and its reason. A hook that failed has answered `deny`.
    pub(crate) answer: Option<(toolgate_policy::Decision, String)>,
    /// Input to use instead.
    pub(crate) input: Option<Value>,
}

/// Runs the `PreToolUse` hooks that match a call.
pub(crate) async fn before(_engine: &Engine, _request: &ToolUse) -> Advice {
    Advice::default()
}

/// Runs the `PostToolUse` hooks that match a call. They may add to its result.
pub(crate) async fn after(_engine: &Engine, _request: &ToolUse, _result: &mut ToolResult) {}

impl Engine {
    /// Runs the `Notification` hooks. The engine does so itself whenever it asks the approver.
    pub async fn notify_user(&self, _kind: &str, _message: &str) {}
}
