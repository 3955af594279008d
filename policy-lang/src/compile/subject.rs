//! What a rule can be about.

use crate::error::LoadError;
use crate::grant::Access;
use crate::source::File;
use crate::syntax::Token;
use crate::tools::{MCP_PREFIX, Operand, PLUGIN_PREFIX, TOOLS, ToolSpec, is_extension};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Bash,
    Monitor,
    /// A tool that acts on a path.
    File(Access),
    /// A tool that reads a tree. Unlike a deny of `Read`, a deny of it does not hide the path from sandboxes.
    Search,
    Fetch,
    /// A tool with nothing to match but its name.
    Plain,
    Path(Access),
    Net,
    Socket,
    Env,
    Exec,
    Unsandboxed,
    Grant,
}

/// The subjects that are not tools.
const RESOURCES: &[(&str, Subject)] = &[
    ("read", Subject::Path(Access::Read)),
    ("write", Subject::Path(Access::Write)),
    ("net", Subject::Net),
    ("socket", Subject::Socket),
    ("env", Subject::Env),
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
        if let Some(spec) = ToolSpec::built_in(name) {
            return Some(match spec.operand {
                Operand::Line => Self::Bash,
                Operand::FixedLine => Self::Monitor,
                Operand::File(_, access) => Self::File(access),
                Operand::Tree | Operand::Glob => Self::Search,
                Operand::Url => Self::Fetch,
                Operand::Patch | Operand::None => Self::Plain,
            });
        }
        let is_valid = |next: char| next.is_ascii_alphanumeric() || "_-.*".contains(next);
        let prefixes = [MCP_PREFIX, PLUGIN_PREFIX];
        if is_extension(name) && !prefixes.contains(&name) && name.chars().all(is_valid) {
            return Some(Self::Plain);
        }
        Some(RESOURCES.iter().find(|(own, _)| *own == name)?.1)
    }

    pub fn read(file: &File, token: &Token) -> Result<Self, LoadError> {
        let name = file.read(token);
        Self::named(&name).ok_or_else(|| {
            let fault = token.fault(format!("there is no tool or resource named `{name}`"));
            let known = Self::tools().chain(RESOURCES.iter().map(|(name, _)| *name));
            file.error(if name.starts_with("mcp") {
                fault.help("write `mcp__SERVER` or `mcp__SERVER__TOOL`")
            } else if name.starts_with("plugin") {
                fault.help("write `plugin__NAME`")
            } else {
                fault.suggest(&name, known)
            })
        })
    }

    /// The names of the built-in tools.
    pub fn tools() -> impl Iterator<Item = &'static str> {
        TOOLS
            .iter()
            .filter(|spec| !spec.is_foreign)
            .map(|spec| spec.name)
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
}
