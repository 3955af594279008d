//! The `[[hooks]]` tables of `config.toml`.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use regex::Regex;
use serde::Deserialize;
use toolgate_policy::Places;

use crate::program;

/// A point at which hooks are called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub enum Event {
    /// A call has been decided, and was not denied.
    PreToolUse,
    /// A call has run.
    PostToolUse,
    /// The user's attention is needed.
    Notification,
    /// The agent is about to end its turn.
    Stop,
    /// A background session needs a checkout of its own.
    WorktreeCreate,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// One hook. Displays as one line.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    /// When it is called.
    pub event: Event,
    /// A line for bash; or, with `args`, a program.
    #[serde(deserialize_with = "program::command")]
    pub command: String,
    /// The program's arguments. With these, no shell is involved.
    pub args: Option<Vec<String>>,
    /// How long it may take.
    #[serde(default = "a_minute", deserialize_with = "program::seconds")]
    pub timeout: Duration,
    #[serde(default)]
    matcher: Matcher,
    /// Whether it is the administrator's.
    #[serde(skip)]
    pub(crate) is_managed: bool,
}

fn a_minute() -> Duration {
    Duration::from_secs(60)
}

impl Hook {
    /// Whether the hook runs for `event` on a tool or notification with any of `names`. If `names`
    /// is empty, the matcher is ignored.
    pub(crate) fn applies(&self, event: Event, names: &[&str]) -> bool {
        let matches = |name: &&str| self.matcher.matches(name);
        self.event == event && (names.is_empty() || names.iter().any(matches))
    }

    /// The programs and scripts that it names.
    pub(crate) fn code(&self, places: &Places) -> Vec<PathBuf> {
        match &self.args {
            None => program::code_in_line(&self.command, places),
            Some(args) => {
                let words = std::iter::once(&self.command).chain(args);
                program::code_in(words.map(String::as_str), places)
            }
        }
    }
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.event)?;
        match &self.matcher {
            Matcher::All => {}
            Matcher::Names(names) => write!(f, " on {}", names.join("|"))?,
            Matcher::Pattern(pattern) => write!(f, " on {pattern}")?,
        }
        write!(f, ": {}", self.command)?;
        let mut args = self.args.iter().flatten();
        args.try_for_each(|argument| write!(f, " {argument}"))
    }
}

/// Which tools, or which kinds of notification, a hook is for.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
enum Matcher {
    #[default]
    All,
    Names(Vec<String>),
    Pattern(Regex),
}

impl TryFrom<String> for Matcher {
    type Error = regex::Error;

    fn try_from(text: String) -> Result<Self, regex::Error> {
        let in_a_list = |c: char| c.is_alphanumeric() || "_-|, ".contains(c);
        match text.trim() {
            "" | "*" => Ok(Self::All),
            list if list.chars().all(in_a_list) => Ok(Self::Names(
                list.split(['|', ',']).map(|n| n.trim().into()).collect(),
            )),
            pattern => Regex::new(pattern).map(Self::Pattern),
        }
    }
}

impl Matcher {
    fn matches(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Names(names) => names.iter().any(|listed| listed == name),
            Self::Pattern(pattern) => pattern.is_match(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matcher_is_everything_a_list_of_names_or_a_regex() {
        let matches =
            |matcher: &str, name| Matcher::try_from(matcher.to_owned()).unwrap().matches(name);
        assert!(matches("*", "Bash") && matches("", "Bash"));
        assert!(matches("Edit | Write", "Write") && !matches("Edit|Write", "NotebookEdit"));
        assert!(
            matches("mcp__.*__close", "mcp__tracker__close_all") && !matches("^Edit", "MultiEdit")
        );
        assert!(Matcher::try_from("(".to_owned()).is_err());
    }
}
