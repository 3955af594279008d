//! The agents that toolgate can guard: where each keeps its settings, and what it takes for an answer.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toolgate_engine::Decision;

use super::caller::Caller;

/// Earlier releases of Copilot CLI honour `allow` and drop the rewritten command, run a call whose
/// hook has failed, or let the model type into a shell that outlives the command.
const OLDEST_COPILOT: [u32; 3] = [1, 0, 62];

/// An agent that toolgate can guard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Client {
    /// Claude Code
    #[default]
    Claude,
    /// Codex
    Codex,
    /// Gemini CLI
    Gemini,
    /// opencode
    Opencode,
    /// GitHub Copilot CLI
    Copilot,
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
    /// Whether `input` is a command that comes back to toolgate to be run.
    pub is_command: bool,
}

impl Answer {
    pub fn denial(reason: String) -> Self {
        Self {
            decision: Some(Decision::Deny),
            reason,
            input: None,
            notes: Vec::new(),
            is_command: false,
        }
    }
}

impl Client {
    /// Its name on the command line.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Its name in a sentence.
    pub fn title(self) -> &'static str {
        match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
            Self::Opencode => "opencode",
            Self::Copilot => "Copilot CLI",
        }
    }

    /// Whether the client puts a hook's `ask` to the user. Codex would run the call instead,
    /// opencode's plugins cannot ask, and Gemini CLI would wait for ever if it has nobody to ask.
    pub fn can_ask(self) -> bool {
        match self {
            Self::Claude | Self::Copilot => true,
            Self::Codex | Self::Opencode => false,
            Self::Gemini => Caller::find().is_some_and(|gemini| gemini.is_interactive()),
        }
    }

    /// Why the running release of the client cannot be guarded at all; `None` if it can.
    pub fn unfitness(self) -> Option<String> {
        if self != Self::Copilot {
            return None;
        }
        // Copilot CLI updates itself into a folder named for the release, so its binary's version may be stale.
        let release = |variable| {
            let value = std::env::var(variable).ok()?;
            let numbers = value.rsplit('/').next()?.split(['.', '-']).take(3);
            let numbers: Option<Vec<u32>> = numbers.map(|it| it.parse().ok()).collect();
            numbers?.try_into().ok()
        };
        let running: Option<[u32; 3]> = release("COPILOT_CLI_RESOLVED_DIST_DIR")
            .or_else(|| release("COPILOT_CLI_BINARY_VERSION"));
        let [major, minor, patch] = OLDEST_COPILOT;
        (running < Some(OLDEST_COPILOT)).then(|| {
            format!(
                "Only Copilot CLI {major}.{minor}.{patch} or later can be guarded, and the caller is not known to be that. Tell the user to update it."
            )
        })
    }

    /// Whether a `cd` carries over to its next command.
    pub fn keeps_directory(self) -> bool {
        self == Self::Claude
    }

    /// The folder that the client was started in, if known. An event's `cwd` will not do: the model chooses it.
    pub fn project(self) -> Option<PathBuf> {
        match self {
            Self::Claude => folder_in("CLAUDE_PROJECT_DIR"),
            _ => std::env::current_dir().ok(),
        }
    }

    /// The folder of its settings in a project.
    pub fn folder_name(self) -> &'static str {
        match self {
            Self::Claude => ".claude",
            Self::Codex => ".codex",
            Self::Gemini => ".gemini",
            Self::Opencode => ".opencode",
            Self::Copilot => ".github",
        }
    }

    /// The folder of the user's own settings.
    pub fn user_folder(self, home: &Path) -> PathBuf {
        let at = |variable, default| folder_in(variable).unwrap_or_else(|| home.join(default));
        match self {
            Self::Claude => at("CLAUDE_CONFIG_DIR", ".claude"),
            Self::Codex => at("CODEX_HOME", ".codex"),
            Self::Gemini => at("GEMINI_CLI_HOME", "").join(".gemini"),
            Self::Opencode => at("XDG_CONFIG_HOME", ".config").join("opencode"),
            Self::Copilot => at("COPILOT_HOME", ".copilot"),
        }
    }

    /// The answer as this client takes it; `None` for silence.
    pub fn reply(self, answer: Answer) -> Option<Value> {
        let decision = match (self, answer.decision, &answer.input) {
            // To Codex an `allow` without new input, or new input without `allow`, is a failure.
            (Self::Codex, Some(Decision::Allow), None) => None,
            (Self::Codex, None, Some(_)) => Some(Decision::Allow),
            // On `allow` Copilot CLI skips its own denials, and toolgate enforces only those about commands.
            (Self::Copilot, Some(Decision::Allow), _) if !answer.is_command => None,
            // Copilot CLI drops a rewrite that comes with `ask`, so the next hook asks instead.
            (Self::Copilot, Some(Decision::Ask), Some(_)) => None,
            (_, decision, _) => decision,
        };
        let reason = decision.map(|_| format!("toolgate: {}", answer.reason));
        // Codex is given no field that it is not known to take, since a failure there runs the call.
        let takes_notes = !matches!(self, Self::Codex | Self::Gemini) && !answer.notes.is_empty();
        let notes = takes_notes.then(|| answer.notes.join("\n\n"));
        if decision.is_none() && answer.input.is_none() && notes.is_none() {
            return None;
        }
        Some(match self {
            Self::Gemini => without_nulls(json!({
                "decision": decision,
                "reason": reason,
                // Its prompt shows this, and not the reason.
                "systemMessage": reason.as_ref().filter(|_| decision == Some(Decision::Ask)),
                "hookSpecificOutput": answer.input.map(|input| json!({"tool_input": input})),
            })),
            Self::Copilot => without_nulls(json!({
                "permissionDecision": decision,
                "permissionDecisionReason": reason,
                "modifiedArgs": answer.input,
                "additionalContext": notes,
            })),
            Self::Claude | Self::Codex | Self::Opencode => json!({
                "hookSpecificOutput": without_nulls(json!({
                    "hookEventName": "PreToolUse",
                    "permissionDecision": decision,
                    "permissionDecisionReason": reason,
                    "updatedInput": answer.input,
                    "additionalContext": notes,
                }))
            }),
        })
    }
}

fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// The absolute path that a variable holds.
pub(super) fn folder_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute())
}
