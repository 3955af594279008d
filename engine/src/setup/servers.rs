//! The `[mcp_servers.NAME]` tables of `config.toml`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use toolgate_policy::Places;
use toolgate_policy::tools::MCP_PREFIX;

use crate::program;

/// A server's name, which can stand between the two `__` of a tool's name without ambiguity.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct ServerName(String);

impl TryFrom<String> for ServerName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        if name.split('_').all(is_word) {
            return Ok(Self(name));
        }
        Err("a server's name is letters, digits and `-`, with single `_` between them")
    }
}

impl ServerName {
    /// What the names of its tools start with.
    pub fn prefix(&self) -> String {
        format!("{MCP_PREFIX}{self}__")
    }
}

impl fmt::Display for ServerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A server that speaks MCP on its standard input and output.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerSettings {
    /// The program.
    #[serde(deserialize_with = "program::command")]
    pub command: String,
    /// Its arguments.
    #[serde(default)]
    pub args: Vec<String>,
    /// Variables set over those that its sandbox passes on.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The sandbox of the policy that it runs in.
    #[serde(default = "readonly")]
    pub sandbox: String,
    /// How long one call may take.
    #[serde(default = "seconds::<120>", deserialize_with = "program::seconds")]
    pub timeout: Duration,
    /// How long it may take to start and list its tools.
    #[serde(default = "seconds::<30>", deserialize_with = "program::seconds")]
    pub startup_timeout: Duration,
    /// Whether it is the administrator's.
    #[serde(skip)]
    pub(crate) is_managed: bool,
}

fn readonly() -> String {
    "readonly".to_owned()
}

fn seconds<const N: u64>() -> Duration {
    Duration::from_secs(N)
}

impl fmt::Debug for ServerSettings {
    // `env` may hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut settings = f.debug_struct("ServerSettings");
        settings
            .field("command", &self.command)
            .finish_non_exhaustive()
    }
}

impl ServerSettings {
    /// The program and the scripts that it names.
    pub(crate) fn code(&self, places: &Places) -> Vec<PathBuf> {
        let words = std::iter::once(&self.command).chain(&self.args);
        program::code_in(words.map(String::as_str), places)
    }
}
