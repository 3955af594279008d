//! What a rule can be about.

use crate::source::File;
use crate::syntax::Token;
use crate::{Access, LoadError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Bash,
    Monitor,
    /// A tool that acts on a path.
    File(Access),
    /// A tool that reads many paths: denying it one says nothing about the others.
    Search,
    Fetch,
    /// A tool with nothing to match but its name.
    Plain,
    Path(Access),
    Net,
    Exec,
    Unsandboxed,
    Grant,
}

const SUBJECTS: &[(&str, Subject)] = &[
    ("Bash", Subject::Bash),
    ("Monitor", Subject::Monitor),
    ("Read", Subject::File(Access::Read)),
    ("Write", Subject::File(Access::Write)),
    ("Edit", Subject::File(Access::Write)),
    ("Glob", Subject::Search),
    ("Grep", Subject::Search),
    ("WebFetch", Subject::Fetch),
    ("WebSearch", Subject::Plain),
    ("ToolSearch", Subject::Plain),
    ("AskUserQuestion", Subject::Plain),
    ("TaskOutput", Subject::Plain),
    ("TaskStop", Subject::Plain),
    ("TaskList", Subject::Plain),
    ("Skill", Subject::Plain),
    ("Agent", Subject::Plain),
    ("Task", Subject::Plain),
    ("ExitPlanMode", Subject::Plain),
    ("read", Subject::Path(Access::Read)),
    ("write", Subject::Path(Access::Write)),
    ("net", Subject::Net),
    ("exec", Subject::Exec),
    ("unsandboxed", Subject::Unsandboxed),
    ("grant", Subject::Grant),
];

/// Whether a rule can name this tool.
pub fn is_tool(name: &str) -> bool {
    Subject::named(name).is_some_and(Subject::is_tool)
}

impl Subject {
    pub fn named(name: &str) -> Option<Self> {
        let is_valid = |rest: &str| {
            !rest.is_empty()
                && rest
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"_-.*".contains(&byte))
        };
        let is_external = ["mcp__", "plugin__"]
            .iter()
            .any(|prefix| name.strip_prefix(prefix).is_some_and(is_valid));
        let known = SUBJECTS
            .iter()
            .find(|(own, _)| *own == name)
            .map(|&(_, subject)| subject);
        known.or(is_external.then_some(Self::Plain))
    }

    pub fn read(file: &File, token: &Token) -> Result<Self, LoadError> {
        let name = file.read(token);
        Self::named(&name).ok_or_else(|| {
            let fault = token.fault(format!("there is no tool or resource named `{name}`"));
            file.error(match () {
                () if name.starts_with("mcp") => {
                    fault.help("write `mcp__SERVER` or `mcp__SERVER__TOOL`")
                }
                () if name.starts_with("plugin") => fault.help("write `plugin__NAME`"),
                () => fault.suggest(&name, SUBJECTS.iter().map(|(name, _)| *name)),
            })
        })
    }

    /// The names of the built-in tools.
    pub fn tools() -> impl Iterator<Item = &'static str> {
        SUBJECTS
            .iter()
            .filter(|(_, subject)| subject.is_tool())
            .map(|(name, _)| *name)
    }

    pub fn is_tool(self) -> bool {
        matches!(
            self,
            Self::Bash | Self::Monitor | Self::File(_) | Self::Search | Self::Fetch | Self::Plain
        )
    }

    pub fn takes_commands(self) -> bool {
        matches!(
            self,
            Self::Bash | Self::Monitor | Self::Exec | Self::Unsandboxed
        )
    }

    /// The one name of a tool that has two.
    pub fn canonical(name: &str) -> &str {
        if name == "Task" { "Agent" } else { name }
    }
}
