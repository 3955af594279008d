//! What each client is given so that it calls the hook, and runs nothing if the hook fails.

use anyhow::Result;
use serde_json::{Value, json};

use crate::hook::{Client, text_of};

/// Gemini CLI and Copilot CLI run a call whose hook has timed out, so they are given weeks.
/// In milliseconds this is just under the most that their timers take.
const PATIENCE_SECONDS: u32 = 2_000_000;
const FAILED: &str = "toolgate: the call is blocked, because the hook failed";

/// A way to start `toolgate hook`.
pub struct HookCommand {
    /// An absolute path: a bare name could be taken by a file in the workspace.
    program: String,
    /// What follows `hook` and the name of the client.
    flags: Vec<String>,
}

/// What makes a client call the hook.
pub enum Entry {
    /// A group for each of two events, to go under `hooks` in a file of its settings.
    Groups([(&'static str, Value); 2]),
    /// The text of a file that holds nothing else.
    File(String),
}

impl HookCommand {
    /// This very program, with these flags.
    pub fn new(flags: Vec<String>) -> Result<Self> {
        let program = text_of(&std::env::current_exe()?)?;
        Ok(Self { program, flags })
    }

    pub fn entry(&self, client: Client) -> Result<Entry> {
        let line = self.line(client)?;
        let groups =
            |[before, after]: [&'static str; 2], matcher: &str, [pre, post]: [Value; 2]| {
                Entry::Groups([
                    (before, json!({"matcher": "*", "hooks": [pre]})),
                    (after, json!({"matcher": matcher, "hooks": [post]})),
                ])
            };
        let (program, args) = (&self.program, self.arguments(client));
        let copilot = self.line(Client::Copilot)?;
        Ok(match client {
            // Copilot CLI reads this file too. It ignores `args`, and prefers `bash` to `command`.
            Client::Claude => groups(
                ["PreToolUse", "PostToolUse"],
                "Bash|Write|Edit|MultiEdit|NotebookEdit",
                [
                    json!({"type": "command", "command": program, "args": args, "onFailure": "block", "bash": or_denial(&copilot), "timeoutSec": PATIENCE_SECONDS}),
                    json!({"type": "command", "command": program, "args": args, "bash": copilot}),
                ],
            ),
            // Releases that do not know `onFailure` still block on this status.
            Client::Codex => groups(
                ["PreToolUse", "PostToolUse"],
                "Bash|apply_patch",
                [
                    json!({"type": "command", "command": format!("{line} || exit 2"), "onFailure": "block"}),
                    json!({"type": "command", "command": line}),
                ],
            ),
            // It blocks only on this status, and only if something was printed.
            Client::Gemini => groups(
                ["BeforeTool", "AfterTool"],
                "^(run_shell_command|write_file|replace)$",
                [
                    json!({"type": "command", "command": format!("{line} || {{ echo '{FAILED}' >&2; exit 2; }}"), "timeout": PATIENCE_SECONDS * 1000}),
                    json!({"type": "command", "command": line}),
                ],
            ),
            Client::Opencode => Entry::File(include_str!("opencode.js").replace(
                r#"["toolgate", ["hook"]]"#,
                &json!([program, args]).to_string(),
            )),
            Client::Copilot => {
                let hooks = json!({
                    "preToolUse": [
                        {"type": "command", "bash": or_denial(&format!("{line} --asks-next")), "timeoutSec": PATIENCE_SECONDS},
                        {"type": "command", "bash": or_denial(&line), "timeoutSec": PATIENCE_SECONDS, "matcher": "bash"},
                    ],
                    "postToolUse": [{"type": "command", "bash": line, "matcher": "bash|create|edit|apply_patch"}],
                });
                Entry::File(format!("{:#}\n", json!({"version": 1, "hooks": hooks})))
            }
        })
    }

    /// The group that stops Claude Code's prompt while its `ask` rules are out of date.
    pub fn before_prompt(&self, client: Client) -> Option<(&'static str, Value)> {
        let args = [self.arguments(client), vec!["--before-prompt".to_owned()]].concat();
        // Copilot CLI runs `bash`, and has nothing to check.
        let hook = json!({"type": "command", "command": self.program, "args": args, "onFailure": "block", "bash": "true"});
        (client == Client::Claude).then(|| ("UserPromptSubmit", json!({"hooks": [hook]})))
    }

    fn arguments(&self, client: Client) -> Vec<String> {
        let mut args = vec!["hook".to_owned()];
        if client != Client::Claude {
            args.extend(["--client".to_owned(), client.name()]);
        }
        [args, self.flags.clone()].concat()
    }

    fn line(&self, client: Client) -> Result<String> {
        let args = self.arguments(client);
        Ok(shlex::try_join(
            [&self.program].into_iter().chain(&args).map(String::as_str),
        )?)
    }
}

/// Some releases of Copilot CLI run a call whose hook has failed, and all obey a denial.
fn or_denial(line: &str) -> String {
    let denial = json!({"permissionDecision": "deny", "permissionDecisionReason": FAILED});
    format!("reply=$({line}) || reply='{denial}'; printf %s \"$reply\"")
}
