//! Finds, in a tool's input, the thing that rules are matched against.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use toolgate_policy::{Access, Call, Permissions, Target};

/// The name of Bash's field that asks for no sandbox.
pub const ESCAPE_FIELD: &str = "dangerouslyDisableSandbox";

/// What a call acts on.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// The subject of a call. Only the fields that rules can match are read, so this also serves
    /// for input that another program will run, and for input as the log keeps it.
    pub fn of(tool: &str, input: &Value) -> Result<Self, String> {
        let path = |field, access| {
            let path = required(input, field)?.into();
            Ok(Self::Path { path, access })
        };
        match tool {
            "Bash" => Ok(Self::Line {
                text: required(input, "command")?.to_owned(),
                escape: present(input, ESCAPE_FIELD).is_some_and(|value| value != false),
                wanted: present(input, "permissions")
                    .map_or(Ok(Permissions::default()), Permissions::deserialize)
                    .map_err(|error| format!("`permissions`: {error}"))?,
            }),
            "Monitor" => Ok(Self::Line {
                text: required(input, "command")?.to_owned(),
                escape: false,
                wanted: Permissions::default(),
            }),
            "Read" => path("file_path", Access::Read),
            "Write" | "Edit" => path("file_path", Access::Write),
            "Glob" | "Grep" => Ok(Self::Path {
                path: search_root(tool, input)?,
                access: Access::Read,
            }),
            "WebFetch" => endpoint(required(input, "url")?),
            _ => Ok(Self::None),
        }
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

fn required<'a>(input: &'a Value, field: &str) -> Result<&'a str, String> {
    let value = present(input, field).ok_or_else(|| format!("missing field `{field}`"))?;
    match value.as_str() {
        None => Err(format!("`{field}` must be a string")),
        Some(text) if text.contains('\0') => Err(format!("`{field}` holds a NUL character")),
        Some(text) => Ok(text),
    }
}

/// Where a search starts. A `Glob` pattern can itself lead elsewhere, as `/etc/*.conf` does.
fn search_root(tool: &str, input: &Value) -> Result<PathBuf, String> {
    let optional = |field| present(input, field).map_or(Ok(""), |_| required(input, field));
    let path = Path::new(optional("path")?);
    let root = match tool {
        "Glob" => match crate::tools::split_pattern(optional("pattern")?).0 {
            "" => path.to_owned(),
            start if start.starts_with("~/") => start.into(),
            start => path.join(start),
        },
        _ => path.to_owned(),
    };
    Ok(if root == Path::new("") {
        ".".into()
    } else {
        root
    })
}

fn endpoint(address: &str) -> Result<Subject, String> {
    let url = crate::address::address(address)?;
    let host = url.host_str().unwrap_or_default();
    Ok(Subject::Host {
        host: host.trim_matches(['[', ']']).to_owned(),
        port: url.port_or_known_default().unwrap_or_default(),
    })
}
