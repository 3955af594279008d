//! A client's settings file, edited so that all else in it stays as it was.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Value, json};
use toolgate_engine::setup::replace_file;
use toolgate_policy::grant::resolve;

use crate::common::read_settings;

pub const BEFORE: &str = "PreToolUse";
pub const AFTER: &str = "PostToolUse";

pub struct Settings {
    /// With its symlinks resolved, so that a link into someone's dotfiles stays a link.
    path: PathBuf,
    text: String,
    before: Value,
    now: Value,
}

impl Settings {
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_settings(path)?.unwrap_or_default();
        let before = match text.trim() {
            "" => json!({}),
            _ => serde_json::from_str(&text).context("it is not valid JSON")?,
        };
        ensure!(before.is_object(), "it does not hold a JSON object");
        Ok(Self {
            path: resolve(&std::path::absolute(path)?),
            text,
            now: before.clone(),
            before,
        })
    }

    pub fn is_on(&self, pointer: &str) -> bool {
        self.now.pointer(pointer) == Some(&Value::Bool(true))
    }

    pub fn has_other_hooks(&self) -> bool {
        self.groups(BEFORE)
            .iter()
            .flat_map(handlers)
            .any(|handler| !is_ours(handler))
    }

    fn groups(&self, event: &str) -> &[Value] {
        list(self.now.pointer(&format!("/hooks/{event}")))
    }

    /// Takes out every toolgate hook for `event`, and puts `group` where the first one was, or else last.
    pub fn replace_hook(&mut self, event: &str, group: Option<Value>) -> Result<()> {
        let has_ours = |group: &Value| handlers(group).iter().any(is_ours);
        let place = self.groups(event).iter().position(has_ours);
        if place.is_none() && group.is_none() {
            return Ok(());
        }
        let wrong = |what: &str| format!("{} is left as it is: {what}", self.path.display());
        let top = self
            .now
            .as_object_mut()
            .with_context(|| wrong("it is not an object"))?;
        let hooks = top.entry("hooks").or_insert(json!({})).as_object_mut();
        let hooks = hooks.with_context(|| wrong("`hooks` is not an object"))?;
        let groups = hooks.entry(event).or_insert(json!([])).as_array_mut();
        let groups = groups.with_context(|| wrong(&format!("`hooks.{event}` is not a list")))?;

        groups.retain_mut(|group| match group.get_mut("hooks") {
            Some(Value::Array(handlers)) if !handlers.is_empty() => {
                handlers.retain(|handler| !is_ours(handler));
                !handlers.is_empty()
            }
            _ => true,
        });
        if let Some(group) = group {
            groups.insert(place.unwrap_or(groups.len()), group);
        }
        if groups.is_empty() {
            hooks.shift_remove(event);
        }
        if hooks.is_empty() {
            top.shift_remove("hooks");
        }
        Ok(())
    }

    /// Replaces the file in one step, if anything has changed, and says whether it had.
    pub fn save(&self) -> Result<bool> {
        if self.now == self.before {
            return Ok(false);
        }
        let write = || {
            fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
            let mode = self.path.metadata().map_or(0o644, |old| old.mode());
            replace_file(&self.path, self.render()?.as_bytes(), mode)?;
            anyhow::Ok(true)
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// The settings, with the indentation and line endings that the file had.
    fn render(&self) -> Result<String> {
        let mut indents = self
            .text
            .lines()
            .filter_map(|line| line.strip_suffix(line.trim_start()));
        let indent = indents.find(|indent| !indent.is_empty()).unwrap_or("  ");
        let mut writer = serde_json::Serializer::with_formatter(
            Vec::new(),
            PrettyFormatter::with_indent(indent.as_bytes()),
        );
        self.now.serialize(&mut writer)?;
        let text = String::from_utf8(writer.into_inner())? + "\n";
        Ok(if self.text.contains("\r\n") {
            text.replace('\n', "\r\n")
        } else {
            text
        })
    }
}

fn handlers(group: &Value) -> &[Value] {
    list(group.get("hooks"))
}

fn list(value: Option<&Value>) -> &[Value] {
    value.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Whether an entry runs `toolgate hook`, from wherever toolgate was when it was written.
fn is_ours(handler: &Value) -> bool {
    let command = handler
        .get("command")
        .and_then(Value::as_str)
        .unwrap_or_default();
    let words = match handler.pointer("/args/0").and_then(Value::as_str) {
        Some(first) => vec![command.to_owned(), first.to_owned()],
        None => {
            let line = toolgate_policy::Line::parse(command);
            let words = line.commands().take(1).flat_map(|command| command.words());
            words.map(|word| word.text().to_owned()).collect()
        }
    };
    let is_toolgate = |program: &Path| {
        program.ends_with("toolgate") || std::env::current_exe().is_ok_and(|own| own == program)
    };
    matches!(words.as_slice(), [program, first, ..] if first == "hook" && is_toolgate(program.as_ref()))
}
