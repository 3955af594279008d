//! Imported Bash rules that are about no one command, such as `Bash(> /dev/sda)` or
//! `Bash(run_in_background:true)`. The policy language cannot express them, and dropping a deny
//! would fail open, so they are matched against the call's input as text.

use serde_json::Value;

use crate::grant::name_matches;
use crate::verdict::Verdict;

/// A rule that denies a command by its input.
#[derive(Clone, Debug)]
pub struct InputRule {
    /// The rule, as Claude Code's settings have it.
    pub rule: String,
    /// The name of those settings.
    pub origin: String,
}

impl InputRule {
    /// Denies `verdict` if the rule matches `input`: the field that it names, or else any part of the line.
    pub fn apply(&self, input: &Value, verdict: &mut Verdict) {
        let inside = self
            .rule
            .split_once('(')
            .map_or("", |(_, rest)| rest.trim_end());
        let inside = inside.strip_suffix(')').unwrap_or(inside);
        let field = |name| match input.get(name)? {
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        let anywhere = format!("*{}*", inside.strip_suffix(":*").unwrap_or(inside).trim());
        let named = inside
            .split_once(':')
            .and_then(|(name, value)| Some((value, field(name)?)));
        let (pattern, text) = named.unwrap_or((&anywhere, field("command").unwrap_or_default()));
        if name_matches(pattern, &text) {
            verdict.overrule(
                None,
                format!("It matches `{}` in {}", self.rule, self.origin),
            );
        }
    }
}
