//! The `[mcp_servers.NAME]` tables of `config.toml`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toolgate_policy::Places;
use toolgate_policy::tools::MCP_PREFIX;
use url::Url;

use crate::program;
use crate::text::web_url;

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

/// A server that speaks MCP on its standard input and output, or over HTTP.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, remote = "Self")]
pub struct ServerSettings {
    /// The program; empty if there is a `url`.
    #[serde(default, deserialize_with = "program::command")]
    pub command: String,
    /// Its arguments.
    #[serde(default)]
    pub args: Vec<String>,
    /// Variables set over those that its sandbox passes on.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The address of a server that speaks Streamable HTTP.
    #[serde(default, deserialize_with = "address")]
    pub url: Option<Url>,
    /// The headers that it is sent. `$NAME` in one stands for a `secret` of its sandbox.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// The sandbox of the policy that it runs in, or whose network reaches it.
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

impl<'de> Deserialize<'de> for ServerSettings {
    fn deserialize<D: Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
        let it = Self::deserialize(table)?;
        let mistake = match (&it.url, it.command.is_empty()) {
            (None, true) | (Some(_), false) => "a server needs either a `command` or a `url`",
            (None, _) if !it.headers.is_empty() => "`headers` is for a server with a `url`",
            (Some(_), _) if !(it.args.is_empty() && it.env.is_empty()) => {
                "`args` and `env` are for a server with a `command`"
            }
            _ => return Ok(it),
        };
        Err(D::Error::custom(mistake))
    }
}

fn address<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Url>, D::Error> {
    let mistake = match web_url(&String::deserialize(field)?) {
        None => "expected an address that starts with https:// or http://",
        Some(url) if url.username().is_empty() && url.password().is_none() => return Ok(Some(url)),
        Some(_) => "a login goes in a `secret` of the server's sandbox, and not in its address",
    };
    Err(D::Error::custom(mistake))
}

fn readonly() -> String {
    "readonly".to_owned()
}

fn seconds<const N: u64>() -> Duration {
    Duration::from_secs(N)
}

impl fmt::Debug for ServerSettings {
    // `env`, `headers` and `url` may hold secrets.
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
        let words = words.filter(|word| !word.is_empty());
        program::code_in(words.map(String::as_str), places)
    }
}
