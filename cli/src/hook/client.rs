//! What the two clients send, what they accept, and where they keep their settings.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_engine::{Decision, ToolUse};

/// An agent that toolgate can guard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Client {
    /// Claude Code
    #[default]
    Claude,
    /// Codex
    Codex,
}

/// A `PreToolUse` event, or the `PostToolUse` of a file tool.
#[derive(Debug, Deserialize)]
pub struct Event {
    #[serde(rename = "hook_event_name")]
    name: Option<EventName>,
    #[serde(default = "unnamed")]
    pub session_id: String,
    pub cwd: Option<PathBuf>,
    pub transcript_path: Option<PathBuf>,
    pub tool_name: String,
    tool_input: Value,
    #[serde(default = "unnamed")]
    tool_use_id: String,
    permission_mode: Option<String>,
    #[serde(default)]
    duration_ms: Value,
}

#[derive(Debug, Deserialize)]
enum EventName {
    PreToolUse,
    PostToolUse,
}

fn unnamed() -> String {
    "unnamed".to_owned()
}

impl Event {
    pub fn request(&self) -> ToolUse {
        ToolUse::new(&self.tool_use_id, &self.tool_name, self.tool_input.clone())
    }

    /// How long the call took, if it is over.
    pub fn took(&self) -> Option<Duration> {
        let took = Duration::from_millis(self.duration_ms.as_u64().unwrap_or(0));
        matches!(self.name, Some(EventName::PostToolUse)).then_some(took)
    }

    /// In plan mode the user expects no change, whatever the policy would allow.
    pub fn is_planning(&self) -> bool {
        self.permission_mode.as_deref() == Some("plan")
    }
}

/// What the client is told.
pub struct Answer {
    /// `None` leaves the call to the client's own rules.
    pub decision: Option<Decision>,
    pub reason: String,
    /// The input to use instead.
    pub input: Option<Value>,
    /// What the model should be told.
    pub notes: Vec<String>,
}

impl Answer {
    pub fn denial(reason: String) -> Self {
        Self {
            decision: Some(Decision::Deny),
            reason,
            input: None,
            notes: Vec::new(),
        }
    }
}

impl Client {
    /// Whether it puts a hook's `ask` to the user. Codex runs the call instead.
    pub fn can_ask(self) -> bool {
        self == Self::Claude
    }

    /// The matcher for its tools that write files themselves.
    pub fn file_tools(self) -> &'static str {
        match self {
            Self::Claude => "Write|Edit|MultiEdit|NotebookEdit",
            Self::Codex => "apply_patch",
        }
    }

    /// Whether a `cd` carries over to its next command.
    pub fn keeps_directory(self) -> bool {
        self == Self::Claude
    }

    /// The folder that it was started in, if that is known. An event's `cwd` is the model's choice.
    pub fn project(self) -> Option<PathBuf> {
        match self {
            Self::Claude => folder_in("CLAUDE_PROJECT_DIR"),
            Self::Codex => std::env::current_dir().ok(),
        }
    }

    /// The folder of its settings in a project.
    pub fn folder_name(self) -> &'static str {
        match self {
            Self::Claude => ".claude",
            Self::Codex => ".codex",
        }
    }

    /// The folder of the user's own settings.
    pub fn user_folder(self, home: &Path) -> PathBuf {
        let variable = match self {
            Self::Claude => "CLAUDE_CONFIG_DIR",
            Self::Codex => "CODEX_HOME",
        };
        folder_in(variable).unwrap_or_else(|| home.join(self.folder_name()))
    }

    /// The answer as this client takes it; `None` for silence.
    pub fn reply(self, answer: Answer) -> Option<Value> {
        // Codex is given no field that it is not known to take, since a failure there runs the call.
        let notes =
            (self == Self::Claude && !answer.notes.is_empty()).then(|| answer.notes.join("\n\n"));
        let decision = match (self, answer.decision, &answer.input) {
            // To Codex an `allow` without new input, or new input without `allow`, is a failure.
            (Self::Codex, Some(Decision::Allow), None) => return None,
            (_, None, None) if notes.is_none() => return None,
            (Self::Codex, None, Some(_)) => Some(Decision::Allow),
            (_, decision, _) => decision,
        };
        let fields = [
            ("hookEventName", Some(json!("PreToolUse"))),
            (
                "permissionDecision",
                decision.map(|decision| json!(decision)),
            ),
            (
                "permissionDecisionReason",
                decision.map(|_| json!(format!("toolgate: {}", answer.reason))),
            ),
            ("updatedInput", answer.input),
            ("additionalContext", notes.map(Value::from)),
        ];
        let present = fields
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)));
        Some(json!({"hookSpecificOutput": present.collect::<Value>()}))
    }
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute())
}
