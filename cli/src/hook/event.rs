//! What a client sends before a call, and after one.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use toolgate_engine::ToolUse;
use toolgate_engine::audit::digest;
use toolgate_engine::json::{self, Excess};
use toolgate_policy::tools::{Effect, MCP_PREFIX, ToolSpec};

use super::dialect::Translation;
use super::{Client, wrapper};

/// One event, with its tool and input in toolgate's names. The aliases are Copilot CLI's.
#[derive(Debug, Deserialize)]
pub struct Event {
    #[serde(skip)]
    pub client: Client,
    #[serde(rename = "hook_event_name")]
    name: Option<EventName>,
    #[serde(default = "unnamed", alias = "sessionId")]
    pub session_id: String,
    pub cwd: Option<PathBuf>,
    pub transcript_path: Option<PathBuf>,
    #[serde(alias = "toolName")]
    pub tool_name: String,
    #[serde(alias = "toolArgs")]
    tool_input: Value,
    tool_use_id: Option<String>,
    permission_mode: Option<String>,
    #[serde(default)]
    duration_ms: Value,
    #[serde(default)]
    timestamp: Value,
    /// Copilot CLI's own events have no name, so only this field marks one as coming after the call.
    #[serde(rename = "toolResult")]
    result: Option<IgnoredAny>,
    mcp_context: Option<McpTool>,
    /// opencode's rules for commands, which its plugin passes on.
    #[serde(default)]
    pub opencode_rules: Vec<Value>,
    /// The JSON limit that the event exceeds, if any. The other fields then hold only an outline.
    #[serde(skip)]
    pub excess: Option<Excess>,
    /// The command as it was received, if it is a line that the hook has already rewritten.
    #[serde(skip)]
    pub wrapped: Option<String>,
    #[serde(skip)]
    pub translation: Option<Translation>,
}

#[derive(Debug, Deserialize)]
enum EventName {
    PreToolUse,
    PostToolUse,
    BeforeTool,
    AfterTool,
}

#[derive(Debug, Deserialize)]
struct McpTool {
    server_name: String,
    tool_name: String,
}

fn unnamed() -> String {
    "unnamed".to_owned()
}

impl Event {
    /// Reads an event from `client`, or from a client that has loaded that one's hooks.
    pub fn parse(text: &str, client: Client) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let excess = json::check(text.as_bytes()).err();
        let event = match excess {
            None => serde_json::from_str(text),
            Some(_) => serde_json::from_value(json::outline(text.as_bytes())),
        };
        let mut event: Self = event.context("the input is not a PreToolUse event")?;
        event.excess = excess;
        // The variable alone is not enough: Copilot CLI may have started another agent.
        let is_copilot = !event.timestamp.is_null() && std::env::var_os("COPILOT_CLI").is_some();
        event.client = match client {
            Client::Claude if is_copilot => Client::Copilot,
            _ => client,
        };
        // Fail if the event is in another client's format: that client would ignore the answer and run the call.
        let is_in_own_form = match event.name {
            Some(EventName::BeforeTool | EventName::AfterTool) => event.client == Client::Gemini,
            Some(_) => event.client != Client::Gemini,
            None => event.client == Client::Copilot || event.timestamp.is_null(),
        };
        ensure!(
            is_in_own_form,
            "this is {}'s hook, and the event is from another agent; see `toolgate install --help`",
            client.title()
        );
        if let Some(McpTool {
            server_name,
            tool_name,
        }) = &event.mcp_context
        {
            event.tool_name = format!("{MCP_PREFIX}{server_name}__{tool_name}");
        }
        let line = event.tool_input.get("command").and_then(Value::as_str);
        event.wrapped = line
            .filter(|it| wrapper::command_in(event.client, it).is_some())
            .map(String::from);
        let cwd = event.cwd.clone().map_or_else(std::env::current_dir, Ok);
        event.translation = Translation::apply(
            event.client,
            &mut event.tool_name,
            &mut event.tool_input,
            &cwd.unwrap_or_default(),
        );
        Ok(event)
    }

    pub fn request(&self) -> ToolUse {
        let id = self.tool_use_id.clone().unwrap_or_else(|| self.made_id());
        ToolUse::new(&id, &self.tool_name, self.tool_input.clone())
    }

    /// Derives an id for a call that has none. A write's id omits the timestamp, so that the events
    /// before and after it match.
    fn made_id(&self) -> String {
        let writes = ToolSpec::find(&self.tool_name).is_some_and(|it| it.effect == Effect::Writes);
        let mut call = json!([
            self.tool_name,
            self.tool_input,
            (!writes).then_some(&self.timestamp)
        ]);
        call.sort_all_objects();
        let digest = digest(call.to_string().as_bytes());
        let digits = digest.rsplit(':').next().unwrap_or_default();
        format!("call_{digits:.16}")
    }

    /// The line of a command.
    pub fn command(&self) -> Option<&str> {
        ToolSpec::find(&self.tool_name).filter(|spec| spec.effect == Effect::Runs)?;
        self.tool_input.get("command")?.as_str()
    }

    /// How long the call took, if it is over.
    pub fn took(&self) -> Option<Duration> {
        let is_over = self.result.is_some()
            || matches!(
                self.name,
                Some(EventName::PostToolUse | EventName::AfterTool)
            );
        is_over.then(|| Duration::from_millis(self.duration_ms.as_u64().unwrap_or(0)))
    }

    /// In plan mode the user expects no change, whatever the policy would allow.
    pub fn is_planning(&self) -> bool {
        self.permission_mode.as_deref() == Some("plan")
    }
}
