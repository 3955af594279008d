//! The clients that have their own names for toolgate's tools and their fields.
//!
//! A call is put into toolgate's names before anything reads it, so that rules, hooks and the log
//! see one vocabulary. Input that goes back to the client is put into its names again.

use std::path::Path;

use serde_json::{Map, Value, json};
use toolgate_engine::ESCAPE_FIELD;

use super::{Client, wrapper};

/// The client's name for a field, and toolgate's.
type Fields = &'static [(&'static str, &'static str)];
/// The client's names for a tool, toolgate's, and the fields that are named differently.
type Alias = (&'static [&'static str], &'static str, Fields);

#[rustfmt::skip]
const GEMINI: &[Alias] = &[
    (&["run_shell_command"], "Bash",      &[]),
    (&["read_file"],         "Read",      &[]),
    (&["write_file"],        "Write",     &[]),
    (&["replace"],           "Edit",      &[]),
    (&["list_directory"],    "LS",        &[("dir_path", "path")]),
    (&["glob"],              "Glob",      &[("dir_path", "path")]),
    (&["grep_search", "search_file_content"], "Grep", &[("dir_path", "path"), ("include_pattern", "glob")]),
    (&["web_fetch"],         "WebFetch",  &[]),
    (&["google_web_search"], "WebSearch", &[]),
    (&["invoke_agent"],      "Agent",     &[]),
    (&["activate_skill"],    "Skill",     &[]),
    (&["ask_user"],          "AskUserQuestion", &[]),
    (&["exit_plan_mode"],    "ExitPlanMode",    &[]),
];

#[rustfmt::skip]
const OPENCODE: &[Alias] = &[
    (&["bash"],        "Bash",        &[]),
    (&["read"],        "Read",        &[("filePath", "file_path")]),
    (&["write"],       "Write",       &[("filePath", "file_path")]),
    (&["edit"],        "Edit",        &[("filePath", "file_path"), ("oldString", "old_string"), ("newString", "new_string"), ("replaceAll", "replace_all")]),
    (&["apply_patch", "patch"], "apply_patch", &[("patchText", "command")]),
    (&["glob"],        "Glob",        &[]),
    (&["grep"],        "Grep",        &[("include", "glob")]),
    (&["webfetch"],    "WebFetch",    &[]),
    (&["websearch"],   "WebSearch",   &[]),
    (&["task"],        "Agent",       &[]),
    (&["skill"],       "Skill",       &[]),
    (&["question"],    "AskUserQuestion", &[]),
];

/// When Copilot CLI runs a hook from Claude Code's settings, it uses Claude Code's tool names and its own fields.
#[rustfmt::skip]
const COPILOT: &[Alias] = &[
    (&["bash", "Bash"],         "Bash",        &[]),
    (&["view", "Read"],         "Read",        &[("path", "file_path")]),
    (&["create", "Write"],      "Write",       &[("path", "file_path"), ("file_text", "content")]),
    (&["edit", "Edit"],         "Edit",        &[("path", "file_path"), ("old_str", "old_string"), ("new_str", "new_string")]),
    (&["apply_patch"],          "apply_patch", &[("input", "command")]),
    (&["glob", "Glob"],         "Glob",        &[("paths", "path")]),
    (&["grep", "rg", "Grep"],   "Grep",        &[("paths", "path")]),
    (&["web_fetch"],            "WebFetch",    &[]),
    (&["web_search"],           "WebSearch",   &[]),
    (&["task"],                 "Agent",       &[]),
    (&["skill"],                "Skill",       &[]),
    (&["ask_user"],             "AskUserQuestion", &[]),
];

/// How one call was put into toolgate's names.
#[derive(Debug)]
pub struct Translation {
    fields: Fields,
    /// Whether [`make_exact`] changed the input. The client must then be given it, so that it runs what was judged.
    pub is_revised: bool,
}

impl Translation {
    /// Renames a call, if its tool has another name in toolgate.
    pub fn apply(client: Client, tool: &mut String, input: &mut Value, cwd: &Path) -> Option<Self> {
        let aliases = match client {
            Client::Claude | Client::Codex => return None,
            Client::Gemini => GEMINI,
            Client::Opencode => OPENCODE,
            Client::Copilot => COPILOT,
        };
        // Copilot CLI sends a patch bare, and older releases send all input as text.
        if let Value::String(text) = input {
            match toolgate_engine::json::from_str(text) {
                Ok(parsed) => *input = parsed,
                Err(_) if matches!(tool.as_str(), "apply_patch" | "Edit") => {
                    (*tool, *input) = ("apply_patch".into(), json!({"input": text}));
                }
                Err(_) => {}
            }
        }
        let mut aliases = aliases.iter();
        let &(_, ours, fields) = aliases.find(|(names, ..)| names.contains(&tool.as_str()))?;
        *tool = ours.to_owned();
        let theirs = input.clone();
        rename(input, fields.iter().copied());
        if let Value::Object(input) = input {
            make_exact(client, input, cwd);
        }
        let mut translation = Self {
            fields,
            is_revised: false,
        };
        translation.is_revised = translation.undo(input.clone()) != theirs;
        Some(translation)
    }

    /// `input` in the client's names.
    pub fn undo(&self, mut input: Value) -> Value {
        rename(
            &mut input,
            self.fields.iter().map(|&(theirs, ours)| (ours, theirs)),
        );
        input
    }
}

fn rename<'a>(input: &mut Value, pairs: impl Iterator<Item = (&'a str, &'a str)>) {
    let Value::Object(fields) = input else { return };
    for (from, to) in pairs {
        if let Some(value) = fields.shift_remove(from) {
            fields.insert(to.to_owned(), value);
        }
    }
}

/// Removes from `input` whatever the client might read differently from toolgate.
fn make_exact(client: Client, input: &mut Map<String, Value>, cwd: &Path) {
    // These clients have no way to ask for a wider sandbox, so the model cannot mean that.
    input.retain(|name, _| ![ESCAPE_FIELD, "permissions"].contains(&name.as_str()));
    for (name, value) in input {
        match (name.as_str(), value) {
            // Paths are made absolute, since clients differ on relative ones. Gemini CLI drops a
            // leading `@`, and searches the project for a file that it does not find.
            ("file_path" | "path", Value::Array(paths)) => {
                paths.iter_mut().for_each(|it| anchor(it, cwd))
            }
            ("file_path" | "path", path) => anchor(path, cwd),
            // If the hook is installed twice, the second gets the first's rewrite. Judge the original command.
            ("command", Value::String(line)) => {
                if let Some(command) = wrapper::command_in(client, line) {
                    *line = command;
                }
            }
            _ => {}
        }
    }
}

fn anchor(path: &mut Value, cwd: &Path) {
    if let Value::String(text) = path {
        *text = cwd.join(&*text).to_string_lossy().into_owned();
    }
}
