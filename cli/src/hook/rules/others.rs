//! The rules for commands that Gemini CLI, opencode and Copilot CLI have.
//!
//! Their patterns mean what Claude Code's do, so each is spelled as one of those and imported.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::claude::{split_rules, translate, values_of};
use super::{Layer, files_in, parse, read};

const GEMINI_MANAGED: &str = "/etc/gemini-cli";
const GEMINI_SHELL: &str = "run_shell_command";

/// A layer of command patterns. One paired with `true` denies, and one paired with `false` asks.
fn layer(name: &str, patterns: impl IntoIterator<Item = (String, bool)>) -> Result<Layer> {
    let (mut deny, mut ask) = (Vec::new(), Vec::new());
    for (pattern, denies) in patterns {
        (if denies { &mut deny } else { &mut ask }).push(format!("Bash({pattern})"));
    }
    translate(
        name,
        json!({"permissions": {"deny": deny, "ask": ask}}),
        Path::new("."),
    )
}

/// A file of Gemini CLI's `policies` folder.
#[derive(Deserialize)]
struct GeminiPolicy {
    #[serde(default)]
    rule: Vec<GeminiRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GeminiRule {
    tool_name: Value,
    decision: String,
    command_prefix: Value,
    command_regex: Option<String>,
    args_pattern: String,
}

/// The `deny` and `ask_user` rules of Gemini CLI's policies, and `tools.exclude` in its settings.
pub fn gemini(user: &Path, project: &Path) -> Result<Vec<Layer>> {
    let folders = [
        PathBuf::from(GEMINI_MANAGED),
        user.to_owned(),
        project.join(".gemini"),
    ];
    let mut layers = Vec::new();
    for folder in folders {
        for file in files_in(&folder.join("policies"), "toml")? {
            let name = file.display().to_string();
            let patterns = gemini_policy(&read(&file)?.unwrap_or_default());
            layers.push(layer(
                &name,
                patterns.with_context(|| format!("{name} cannot be enforced"))?,
            )?);
        }
        let file = folder.join("settings.json");
        let name = file.display().to_string();
        let settings = parse(&read(&file)?.unwrap_or_default(), &name)?;
        let excluded = strings(settings.pointer("/tools/exclude").unwrap_or_default());
        let prefixes = excluded.filter_map(|rule| inside(rule, GEMINI_SHELL));
        layers.push(layer(&name, prefixes.map(|it| (format!("{it} *"), true)))?);
    }
    Ok(layers)
}

fn gemini_policy(text: &str) -> Result<Vec<(String, bool)>> {
    let mut patterns = Vec::new();
    for rule in toml::from_str::<GeminiPolicy>(text)?.rule {
        let mut tools = strings(&rule.tool_name);
        let is_for_shell =
            rule.tool_name.is_null() || tools.any(|it| it == GEMINI_SHELL || it == "*");
        if rule.decision == "allow" || !is_for_shell {
            continue;
        }
        // Other `argsPattern`s need no translation: Gemini CLI still finds their text in the rewritten line.
        ensure!(
            rule.command_regex.is_none() && !rule.args_pattern.contains("command"),
            "toolgate does not match commands by regular expression; use `commandPrefix`, or move the rule into toolgate's policy"
        );
        let denies = rule.decision == "deny";
        patterns.extend(strings(&rule.command_prefix).map(|it| (format!("{it} *"), denies)));
    }
    Ok(patterns)
}

/// The `bash` tables of opencode's `permission` settings. `*` is skipped, since opencode matches
/// that against the rewritten command itself.
pub fn opencode(tables: &[Value]) -> Result<Vec<Layer>> {
    let rules = tables.iter().filter_map(Value::as_object).flatten();
    let rules = rules.filter(|(pattern, action)| *pattern != "*" && *action != "allow");
    let patterns = rules.map(|(pattern, action)| (pattern.replace('?', "*"), action == "deny"));
    Ok(vec![layer("opencode's permission.bash", patterns)?])
}

/// The rules of `--deny-tool`.
pub fn copilot(arguments: &[String]) -> Result<Vec<Layer>> {
    let lists = values_of(arguments, &["--deny-tool"], usize::MAX);
    let patterns = lists
        .into_iter()
        .flat_map(split_rules)
        .filter_map(|rule| match rule {
            "shell" => Some("*".to_owned()),
            _ => inside(rule, "shell").map(|it| format!("{} *", it.trim_end_matches(":*"))),
        });
    Ok(vec![layer("--deny-tool", patterns.map(|it| (it, true)))?])
}

/// What `tool(…)` has in its parentheses.
fn inside<'a>(rule: &'a str, tool: &str) -> Option<&'a str> {
    rule.strip_prefix(tool)?
        .strip_prefix('(')?
        .strip_suffix(')')
}

/// A setting that is one string or a list of them.
fn strings(value: &Value) -> impl Iterator<Item = &str> {
    let items = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str)
}
