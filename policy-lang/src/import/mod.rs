//! Claude Code's `permissions` and `sandbox` settings, as a policy.
//!
//! Where the two languages differ, an allow comes out narrower and a deny or an ask wider. What
//! cannot be carried over becomes a comment, and every such change comes with a [`Warning`].

mod bash;
mod paths;
mod sandbox;

use serde_json::Value;

use crate::compile::{Subject, is_tool};
use crate::decision::Decision;
use crate::grant::name_matches;
use crate::host::HostPattern;
use crate::syntax::quote_string;

/// How to read a settings file.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// What a rule's leading `/` stands for, as a policy path: `.`, `~/.claude` or an absolute folder.
    pub root: &'a str,
    /// Leave out everything that loosens.
    pub restrictions_only: bool,
}

/// The result of an import.
#[derive(Clone, Debug, Default)]
pub struct Imported {
    /// A policy that loads.
    pub text: String,
    /// What was changed or left out.
    pub warnings: Vec<Warning>,
}

/// A setting that could not be carried over as it was.
#[derive(Clone, Debug)]
pub struct Warning {
    /// The setting as written.
    pub rule: String,
    /// The tool that it is about, or the name of the setting.
    pub tool: String,
    /// Which list it was in.
    pub decision: Decision,
    /// What became of it, and why.
    pub message: String,
    /// Whether it is a deny or an ask that the policy does not enforce.
    pub lost: bool,
}

/// The settings do not have the shape that Claude Code documents.
#[derive(Debug, thiserror::Error)]
#[error("`{key}` should be {expected}")]
pub struct ImportError {
    key: String,
    expected: &'static str,
}

/// What one entry becomes.
enum Outcome {
    /// An equivalent rule, without its leading `allow`, `ask` or `deny`.
    Same(String),
    /// A rule that covers more than the entry did, and the reason.
    Wider(String, &'static str),
    Dropped(&'static str),
}

struct Importer<'a> {
    options: &'a Options<'a>,
    imported: Imported,
    /// What follows an allow of Bash: the sandbox that the settings describe, if they do.
    bash_sandbox: &'static str,
    /// The grants that file tools need for allowed paths outside the workspace.
    file_grants: Vec<String>,
}

/// Translates the parsed JSON of a settings file.
pub fn claude(settings: &Value, options: &Options<'_>) -> Result<Imported, ImportError> {
    if !settings.is_object() {
        return Err(ImportError {
            key: "the file".into(),
            expected: "a JSON object",
        });
    }
    let mut importer = Importer {
        options,
        imported: Imported::default(),
        bash_sandbox: "",
        file_grants: Vec::new(),
    };
    importer.mode(settings);
    importer.sandbox(settings)?;
    for decision in [Decision::Allow, Decision::Ask, Decision::Deny] {
        let entries = strings(settings, &format!("permissions.{decision}"))?;
        if !entries.is_empty() && importer.wants(decision) {
            importer.line("");
            for entry in entries {
                importer.entry(decision, entry);
            }
        }
    }
    if !importer.file_grants.is_empty() {
        let grants = importer.file_grants.join("\n    ");
        let block = format!("\nsandbox imported_files from workspace {{\n    {grants}\n}}");
        importer.line(&block);
    }
    importer.imported.text = importer.imported.text.trim_start().to_owned();
    Ok(importer.imported)
}

/// The list of strings at a dotted path, which is empty if it is absent.
fn strings<'a>(settings: &'a Value, key: &str) -> Result<Vec<&'a str>, ImportError> {
    let fail = |expected| ImportError {
        key: key.to_owned(),
        expected,
    };
    let mut value = settings;
    for name in key.split('.') {
        value = match value {
            Value::Object(fields) => fields.get(name).unwrap_or(&Value::Null),
            Value::Null => value,
            _ => return Err(fail("inside an object")),
        };
    }
    match value {
        Value::Null => Ok(Vec::new()),
        _ => value
            .as_array()
            .and_then(|items| items.iter().map(Value::as_str).collect())
            .ok_or_else(|| fail("a list of strings")),
    }
}

impl Importer<'_> {
    fn wants(&self, decision: Decision) -> bool {
        decision != Decision::Allow || !self.options.restrictions_only
    }

    fn line(&mut self, line: &str) {
        self.imported.text.extend([line, "\n"]);
    }

    fn mode(&mut self, settings: &Value) {
        let mode = settings
            .pointer("/permissions/defaultMode")
            .and_then(Value::as_str);
        match mode.filter(|_| !self.options.restrictions_only) {
            None | Some("default" | "manual") => {}
            Some("acceptEdits") => self.line("allow Edit, Write \"./**\""),
            Some("dontAsk") => self.line("default deny"),
            Some("bypassPermissions") => self.line("default allow"),
            Some(other) => {
                let why = "toolgate has no such mode; see `default try` and --read-only";
                self.record(Decision::Allow, "defaultMode", other, Outcome::Dropped(why));
            }
        }
    }

    fn entry(&mut self, decision: Decision, entry: &str) {
        // A rule pasted from a web page may have no-break spaces where plain ones are meant.
        let entry = &entry.replace('\u{a0}', " ");
        let (tool, specifier) = match entry.trim().split_once('(') {
            Some((tool, rest)) => (tool.trim_end(), Some(rest)),
            None => (entry.trim(), None),
        };
        let outcome = match specifier.map(|rest| rest.strip_suffix(')').ok_or(rest)) {
            None | Some(Ok("" | "*")) => whole_tool(decision, tool),
            Some(Ok(specifier)) => self.specified(decision, tool, specifier),
            Some(Err(_)) if decision == Decision::Allow => {
                Outcome::Dropped("its parenthesis is not closed")
            }
            Some(Err(rest)) => self
                .specified(decision, tool, rest)
                .noting("its parenthesis is not closed"),
        };
        self.record(decision, tool, entry, outcome);
    }

    fn specified(&mut self, decision: Decision, tool: &str, specifier: &str) -> Outcome {
        let allows = decision == Decision::Allow;
        match tool {
            "Bash" | "Monitor" => bash::translate(tool, specifier, decision),
            "Write" | "Glob" | "Grep" if allows => {
                Outcome::Dropped("Claude Code ignores a path for this tool")
            }
            "Read" | "Glob" | "Grep" => self.path_rule(tool, "read  ", specifier, allows),
            "Edit" | "Write" => self.path_rule("Edit, Write", "write ", specifier, allows),
            "MultiEdit" | "NotebookEdit" if !allows => {
                self.path_rule("Edit, Write", "write ", specifier, allows)
            }
            "WebFetch" if specifier == "domain:*" => Outcome::Same(tool.into()),
            "WebFetch" if let Some(domain) = specifier.strip_prefix("domain:") => {
                host_rule(tool, domain, allows)
            }
            _ if allows => Outcome::Dropped("toolgate cannot match this tool's input"),
            _ => whole_tool(decision, tool)
                .noting("toolgate cannot match this tool's input, so the rule covers every call"),
        }
    }

    fn path_rule(&mut self, tools: &str, grant: &str, specifier: &str, allows: bool) -> Outcome {
        let Some(path) = paths::from_rule(specifier, self.options.root, allows) else {
            return Outcome::Dropped("it is not a path that toolgate can match");
        };
        let quoted = quote_string(&path);
        if allows && !paths::is_in_workspace(&path) {
            self.file_grants.push(format!("{grant} {quoted}"));
            return Outcome::Same(format!("{tools} {quoted} in imported_files"));
        }
        Outcome::Same(format!("{tools} {quoted}"))
    }

    fn record(&mut self, decision: Decision, tool: &str, written: &str, outcome: Outcome) {
        let (rule, message) = match outcome {
            Outcome::Same(rule) => (Some(rule), None),
            Outcome::Wider(rule, why) => (Some(rule), Some(format!("made wider: {why}"))),
            Outcome::Dropped(why) => (None, Some(format!("not carried over: {why}"))),
        };
        if let Some(message) = message {
            let shown: String = written.chars().take(120).collect();
            let more = written.get(shown.len()..).filter(|rest| !rest.is_empty());
            let more = more.map_or("", |_| "…");
            self.line(&format!("# {decision} {shown:?}{more} was {message}"));
            let lost = rule.is_none() && decision != Decision::Allow;
            self.imported.warnings.push(Warning {
                rule: written.into(),
                tool: tool.into(),
                decision,
                message,
                lost,
            });
        }
        if let Some(rule) = rule {
            let is_confined = decision != Decision::Deny
                && matches!(tool, "Bash" | "Monitor")
                && rule.starts_with(tool);
            let sandbox = if is_confined { self.bash_sandbox } else { "" };
            self.line(&format!("{decision:5} {rule}{sandbox}"));
        }
    }
}

impl Outcome {
    fn noting(self, why: &'static str) -> Self {
        match self {
            Self::Same(rule) => Self::Wider(rule, why),
            other => other,
        }
    }
}

fn whole_tool(decision: Decision, tool: &str) -> Outcome {
    let is_server = tool.starts_with("mcp__")
        && tool
            .strip_suffix("__*")
            .is_some_and(|server| !server.contains('*') && server != "mcp");
    if tool.contains('*') && !is_server && decision == Decision::Allow {
        return Outcome::Dropped("Claude Code ignores a wildcard in the name of an allowed tool");
    }
    let mut matching: Vec<_> = Subject::tools().chain(["mcp__*"]).collect();
    matching.retain(|name| name_matches(tool, name));
    match tool {
        "Edit" => Outcome::Same("Edit, Write".into()),
        _ if is_tool(tool) => Outcome::Same(tool.into()),
        _ if matching.is_empty() => Outcome::Dropped("toolgate has no such tool"),
        _ => Outcome::Same(matching.join(", ")),
    }
}

fn host_rule(subject: &str, host: &str, allows: bool) -> Outcome {
    let rule = |host: &str| {
        HostPattern::parse(host).ok()?;
        Some(format!("{subject} {}", quote_string(host)))
    };
    let parent = host
        .rsplit_once('*')
        .and_then(|(_, rest)| rest.split_once('.'))
        .map(|(_, parent)| format!("*.{parent}"));
    match (rule(host.trim()), parent.as_deref().and_then(rule)) {
        (Some(rule), _) => Outcome::Same(rule),
        (None, Some(rule)) if !allows => {
            Outcome::Wider(rule, "a wildcard can only stand for whole names")
        }
        (None, _) => Outcome::Dropped("it is not a host that toolgate can match"),
    }
}
