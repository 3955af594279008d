//! Claude Code's `permissions.deny` and `permissions.ask`, from its files and its command line.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use toolgate_engine::Setup;
use toolgate_policy::{import, quote_string};

use super::{Layer, files_in, own_asks, read};

const MANAGED: &str = "/etc/claude-code";
/// The tools whose rules bear on what a command may do. The client still sees all other calls whole.
const BEARING: [&str; 6] = ["Bash", "Monitor", "Read", "Edit", "Write", "WebFetch"];
/// The fields of a command's input that a rule can name, and that the rewrite leaves as they were.
const KEPT_FIELDS: [&str; 3] = ["run_in_background:", "timeout:", "description:"];

pub fn load(
    user: &Path,
    project: &Path,
    roots: &[&Path],
    arguments: &[String],
    setup: &Setup,
    blocks: &mut Vec<own_asks::Block>,
) -> Result<Vec<Layer>> {
    let managed = Path::new(MANAGED);
    // Each file, and what a leading `/` in its rules stands for.
    let mut files = vec![
        (managed.join("managed-settings.json"), project),
        (user.join("settings.json"), user),
    ];
    let drop_ins = files_in(&managed.join("managed-settings.d"), "json")?;
    files.extend(drop_ins.into_iter().map(|file| (file, project)));
    for root in roots {
        let names = [".claude/settings.json", ".claude/settings.local.json"];
        files.extend(names.map(|name| (root.join(name), *root)));
    }
    let mut layers = Vec::new();
    for (file, root) in files {
        let Some((name, mut settings)) = parse_file(&file, setup)? else {
            continue;
        };
        let (own, is_users) = (own_asks::strip(&mut settings), root == user);
        // Above the folder that it was started in, Claude Code reads only the local settings.
        if is_users || root == project || file.ends_with("settings.local.json") {
            blocks.extend(
                own.into_iter()
                    .map(|rules| own_asks::Block { rules, is_users }),
            );
        }
        layers.push(translate(&name, settings, root)?);
    }
    layers.extend(from_flags(arguments, project, setup)?);
    Ok(layers)
}

/// The name and the content of a settings file, if it has any.
fn parse_file(file: &Path, setup: &Setup) -> Result<Option<(String, Value)>> {
    let Some(text) = read(file)?.filter(|text| !text.trim().is_empty()) else {
        return Ok(None);
    };
    let name = file.strip_prefix(setup.workspace()).unwrap_or(file);
    let name = name.display().to_string();
    let settings = toolgate_engine::json::from_str(&text)
        .with_context(|| format!("{name} is not valid JSON"))?;
    Ok(Some((name, settings)))
}

pub(super) fn translate(name: &str, mut settings: Value, root: &Path) -> Result<Layer> {
    own_asks::strip(&mut settings);
    let bears = |rule: &Value| {
        let specified = rule.as_str().and_then(|rule| rule.split_once('('));
        specified.is_none_or(|(tool, rest)| match tool.trim() {
            // A `!` rule is an exception to another. Dropping it is safe, since the other then denies more.
            "Read" | "Edit" if rest.trim_start().starts_with('!') => false,
            "Bash" | "Monitor" => {
                !KEPT_FIELDS.iter().any(|it| rest.starts_with(it)) || rest.ends_with(":*)")
            }
            tool => BEARING.contains(&tool),
        })
    };
    for list in ["/permissions/deny", "/permissions/ask"] {
        if let Some(Value::Array(rules)) = settings.pointer_mut(list) {
            rules.retain(bears);
        }
    }
    let options = import::Options {
        root: &root.to_string_lossy(),
        restrictions_only: true,
    };
    let imported = import::claude(&settings, &options).with_context(|| name.to_owned())?;
    let mut text = imported.text;
    for lost in imported.warnings.into_iter().filter(|warning| warning.lost) {
        match lost.tool.as_str() {
            // The rule cannot be translated, so fail closed: every command asks.
            "Bash" | "Monitor" => {
                let why = format!("toolgate cannot match the rule `{}`", lost.rule);
                text += &format!("ask Bash because {}\n", quote_string(&why));
            }
            "Read" | "Edit" => bail!(
                "{name}: the rule `{}` was {}; change it or take it out",
                lost.rule,
                lost.message
            ),
            _ => {}
        }
    }
    Ok(Layer {
        name: format!("{name} (imported)"),
        text,
    })
}

/// The rules of `--disallowedTools` and `--settings`.
fn from_flags(arguments: &[String], project: &Path, setup: &Setup) -> Result<Vec<Layer>> {
    let spellings = ["--disallowedTools", "--disallowed-tools"];
    let lists = values_of(arguments, &spellings, usize::MAX);
    let denied: Vec<_> = lists.into_iter().flat_map(split_rules).collect();
    let settings = json!({"permissions": {"deny": denied}});
    let mut layers = vec![translate("--disallowedTools", settings, project)?];
    for value in values_of(arguments, &["--settings"], 1) {
        match toolgate_engine::json::from_str(value) {
            Ok(settings) => layers.push(translate("--settings", settings, project)?),
            Err(_) => {
                let file = project.join(value);
                if let Some((name, settings)) = parse_file(&file, setup)? {
                    layers.push(translate(
                        &name,
                        settings,
                        file.parent().unwrap_or(project),
                    )?);
                }
            }
        }
    }
    Ok(layers)
}

/// What follows each use of a flag, up to `most` values or the next flag.
pub(super) fn values_of<'a>(
    arguments: &'a [String],
    spellings: &[&str],
    most: usize,
) -> Vec<&'a str> {
    let (mut values, mut room) = (Vec::new(), 0);
    for argument in arguments.iter().take_while(|argument| *argument != "--") {
        match argument.split_once('=') {
            Some((flag, value)) if spellings.contains(&flag) => values.push(value),
            _ if spellings.contains(&argument.as_str()) => room = most,
            _ if argument.starts_with('-') => room = 0,
            _ if room > 0 => {
                values.push(argument);
                room -= 1;
            }
            _ => {}
        }
    }
    values
}

/// Cuts a list of rules at the commas and spaces that are outside parentheses.
pub(super) fn split_rules(list: &str) -> Vec<&str> {
    let mut depth = 0_usize;
    let is_separator = |c: char| {
        match c {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && matches!(c, ',' | ' ')
    };
    list.split(is_separator)
        .filter(|rule| !rule.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_takes_a_list_in_any_of_its_spellings() {
        let line = [
            "claude",
            "--deny",
            "Bash(a b, c),Edit Read",
            "Grep",
            "-p",
            "hi",
            "--deny=Glob",
        ]
        .map(String::from);
        let rules: Vec<_> = values_of(&line, &["--deny"], usize::MAX)
            .into_iter()
            .flat_map(split_rules)
            .collect();
        assert_eq!(rules, ["Bash(a b, c)", "Edit", "Read", "Grep", "Glob"]);
    }
}
