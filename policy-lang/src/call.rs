//! What a policy is asked about.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::grant::{Access, Places};

/// One tool call, reduced to what rules can match.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// The tool's name, such as `Bash` or `mcp__tracker__close`.
    pub tool: &'a str,
    /// What the call acts on.
    pub target: Target<'a>,
}

/// What a call acts on.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// A Bash line. Bash's rules judge it, whichever tool carries it.
    Line {
        /// The line as the shell will get it.
        text: &'a str,
        /// The directory that the shell starts in.
        cwd: &'a Path,
    },
    /// A file or directory.
    Path {
        /// Absolute, with every symlink resolved.
        path: &'a Path,
        /// What the tool does with it.
        access: Access,
    },
    /// A network endpoint.
    Host {
        /// A name, or an address without brackets.
        host: &'a str,
        /// The TCP port.
        port: u16,
    },
    /// Nothing that a pattern could match: only the tool's name counts.
    None,
}

/// A request for more than a call's sandbox gives, for that call alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Permissions {
    /// Paths to read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
    /// Paths to write.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<String>,
    /// Hosts to reach.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub net: Vec<String>,
    /// Whether to sign commits and tags with the user's key.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sign: bool,
}

impl Permissions {
    /// Each path that is asked for, as it was written.
    pub(crate) fn paths(&self) -> impl Iterator<Item = (&String, Access)> {
        let read = self.read.iter().map(|path| (path, Access::Read));
        read.chain(self.write.iter().map(|path| (path, Access::Write)))
    }

    /// Whether nothing is asked for.
    pub fn is_empty(&self) -> bool {
        self.read.is_empty() && self.write.is_empty() && self.net.is_empty() && !self.sign
    }
}

impl Access {
    /// The policy keyword for this access.
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
        }
    }
}

impl Places {
    /// The absolute path that a tool's input spells: `~` is the home, and the rest starts from `cwd`.
    pub fn anchor(&self, path: &Path, cwd: &Path) -> PathBuf {
        let in_home = path.strip_prefix("~").map(|rest| self.home.join(rest));
        in_home.unwrap_or_else(|_| cwd.join(path))
    }
}
