//! Finds, in a tool's input, the thing that rules are matched against.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolgate_policy::tools::{Operand, ToolSpec};
use toolgate_policy::{Access, Call, Host, Permissions, Target};
use toolgate_sandboxes::net::is_private;
use url::Url;

use crate::text::web_url;

/// The name of Bash's field that asks for no sandbox.
pub const ESCAPE_FIELD: &str = "dangerouslyDisableSandbox";

const MAX_URL_BYTES: usize = 8000;

/// Why a call cannot be judged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InputError {
    /// The session has no tool with this name. The list has those that it has.
    #[error("There is no tool `{0}`. The tools are: {tools}.", tools = .1.join(", "))]
    NoSuchTool(String, Vec<String>),
    /// A field is absent or null.
    #[error("missing field `{0}`")]
    Missing(&'static str),
    /// A field cannot be used: its name, and what is wrong with it.
    #[error("`{0}` {1}")]
    Field(&'static str, &'static str),
    /// Bash's `permissions` has the wrong shape.
    #[error("`permissions`: {0}")]
    Permissions(serde_json::Error),
    /// A path cannot be resolved.
    #[error("{0}: {1}")]
    Path(PathBuf, std::io::Error),
    /// A path could lead a guarded agent to either of two files.
    #[error("`{0}` could mean {1} or {2}; name one of them")]
    Ambiguous(PathBuf, PathBuf, PathBuf),
    /// A path means something else in a guarded agent's process than it does here.
    #[error("{0} leads into the agent's own process")]
    OwnProcess(PathBuf),
    /// The directory that a command was to start in is gone: that directory, and the one that the next
    /// call starts in.
    #[error("The working directory {0} is gone, so nothing ran. The next call starts in {1}.")]
    DirectoryGone(PathBuf, PathBuf),
    /// The tool, or the reader of a guarded agent's calls, turned the input down in these words.
    #[error("{0}")]
    Rejected(String),
}

/// What a call acts on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    /// A Bash line.
    Line {
        /// The line.
        text: String,
        /// Whether it asks to run with no sandbox.
        escape: bool,
        /// What it asks for beyond its sandbox.
        wanted: Permissions,
    },
    /// A file or directory.
    Path {
        /// As the input spells it. In a [`Ruling`](crate::Ruling), the real path.
        path: PathBuf,
        /// What the tool does with it.
        access: Access,
    },
    /// A network endpoint.
    Host {
        /// A name, or an address without brackets.
        host: String,
        /// The TCP port.
        port: u16,
    },
    /// Nothing but the tool's name is judged.
    None,
}

impl Subject {
    /// The subject of a call. Only the fields that rules can match are read, so this also works on
    /// input for another program's tool, and on input from the log.
    pub fn of(tool: &str, input: &Value) -> Result<Self, InputError> {
        let operand = ToolSpec::built_in(tool).map_or(Operand::None, |spec| spec.operand);
        Self::of_operand(operand, input)
    }

    /// As [`Subject::of`], for any tool with this operand. A patch has no single subject.
    pub fn of_operand(operand: Operand, input: &Value) -> Result<Self, InputError> {
        let request = |field| present(input, field).filter(|_| operand == Operand::Line);
        Ok(match operand {
            Operand::Line | Operand::FixedLine => Self::Line {
                text: required(input, "command")?.to_owned(),
                escape: request(ESCAPE_FIELD).is_some_and(|value| value != false),
                wanted: request("permissions")
                    .map_or(Ok(Permissions::default()), Permissions::deserialize)
                    .map_err(InputError::Permissions)?,
            },
            Operand::File(field, access) => Self::Path {
                path: required(input, field)?.into(),
                access,
            },
            Operand::Tree | Operand::Glob => Self::Path {
                path: search_root(operand, input)?,
                access: Access::Read,
            },
            Operand::Url => {
                let url = address(required(input, "url")?)?;
                let host = url.host_str().unwrap_or_default();
                Self::Host {
                    host: host.trim_matches(['[', ']']).to_owned(),
                    port: url.port_or_known_default().unwrap_or_default(),
                }
            }
            Operand::Patch => {
                return Err(InputError::Field(
                    "command",
                    "is a patch, which may name many files",
                ));
            }
            Operand::None => Self::None,
        })
    }

    /// This subject as a policy is asked about it.
    pub fn as_call<'a>(&'a self, tool: &'a str, cwd: &'a Path) -> Call<'a> {
        let target = match self {
            Self::Line { text, .. } => Target::Line { text, cwd },
            Self::Path { path, access } => Target::Path {
                path,
                access: *access,
            },
            Self::Host { host, port } => Target::Host { host, port: *port },
            Self::None => Target::None,
        };
        Call { tool, target }
    }
}

fn present<'a>(input: &'a Value, field: &str) -> Option<&'a Value> {
    input.get(field).filter(|value| !value.is_null())
}

fn required<'a>(input: &'a Value, field: &'static str) -> Result<&'a str, InputError> {
    let value = present(input, field).ok_or(InputError::Missing(field))?;
    match value.as_str() {
        None => Err(InputError::Field(field, "must be a string")),
        Some(text) if text.contains('\0') => Err(InputError::Field(field, "holds a NUL character")),
        Some(text) => Ok(text),
    }
}

/// Where a search starts. A `Glob` pattern can itself lead elsewhere, as `/etc/*.conf` does.
fn search_root(operand: Operand, input: &Value) -> Result<PathBuf, InputError> {
    let optional = |field| present(input, field).map_or(Ok(""), |_| required(input, field));
    let path = Path::new(optional("path")?);
    let pattern = match operand {
        Operand::Glob => optional("pattern")?,
        _ => "",
    };
    Ok(match split_pattern(pattern).0 {
        "" if path == Path::new("") => ".".into(),
        "" => path.to_owned(),
        start if start.starts_with("~/") => start.into(),
        start => path.join(start),
    })
}

/// Cuts a pattern into the directory that it starts with, which is what the policy judges, and the rest.
pub(crate) fn split_pattern(pattern: &str) -> (&str, &str) {
    let plain = pattern.split(['*', '?', '[', '{', '\\']).next();
    let slash = plain.unwrap_or_default().rfind('/');
    pattern.split_at(slash.map_or(0, |at| at + 1))
}

/// Normalizes a URL to the one that will be requested, so that the policy judges that one.
pub(crate) fn address(text: &str) -> Result<Url, InputError> {
    let invalid = |problem| InputError::Field("url", problem);
    if text.len() > MAX_URL_BYTES {
        return Err(invalid("is longer than 8000 bytes"));
    }
    let not_web = invalid("must be a whole address that starts with https:// or http://");
    let mut url = web_url(text).ok_or(not_web)?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(invalid("must not hold a user name or a password"));
    }
    url.set_fragment(None);
    // `http` is upgraded, except for local servers, which seldom have certificates.
    if local_host(&url).is_none() {
        url.set_scheme("https")
            .map_err(|()| invalid("cannot use https"))?;
    }
    Ok(url)
}

/// The host, if its spelling shows that it is not on the public internet.
pub(crate) fn local_host(url: &Url) -> Option<Host> {
    Host::parse(url.host_str()?)
        .filter(|host| is_private(host) || matches!(host, Host::Name(name) if !name.contains('.')))
}
