//! Profiles: the policy files that declare a wrapped agent's own sandbox.

use std::path::Path;

use toolgate_policy::grant::PathPattern;
use toolgate_policy::{Layer, Source, quote_string};
use url::Url;

use crate::setup::{Setup, SetupError};
use crate::system;

/// The sandbox that a profile declares.
pub const PROFILE_SANDBOX: &str = "agent";

/// A built-in profile.
#[derive(Debug)]
pub struct Profile {
    /// The agent's name, and that of its program.
    pub name: &'static str,
    text: &'static str,
    /// Variables that move one of the agent's folders: the variable, the path prefix in `text` that it
    /// replaces, and a suffix for its value.
    folders: &'static [(&'static str, &'static str, &'static str)],
    /// Variables that hold an API's URL, each with the host in `text` that it replaces.
    hosts: &'static [(&'static str, &'static str)],
}

const ANTHROPIC: (&str, &str) = ("ANTHROPIC_BASE_URL", "api.anthropic.com");
const OPENAI: (&str, &str) = ("OPENAI_BASE_URL", "api.openai.com");
const GOOGLE: (&str, &str) = (
    "GOOGLE_GEMINI_BASE_URL",
    "generativelanguage.googleapis.com",
);

/// Every built-in profile.
pub const PROFILES: &[Profile] = &[
    Profile {
        name: "claude",
        text: include_str!("../../profiles/claude.policy"),
        folders: &[
            ("CLAUDE_CONFIG_DIR", "~/.claude.json", "/.claude.json"),
            ("CLAUDE_CONFIG_DIR", "~/.claude", ""),
        ],
        hosts: &[ANTHROPIC],
    },
    Profile {
        name: "codex",
        text: include_str!("../../profiles/codex.policy"),
        folders: &[("CODEX_HOME", "~/.codex", "")],
        hosts: &[OPENAI],
    },
    Profile {
        name: "gemini",
        text: include_str!("../../profiles/gemini.policy"),
        folders: &[("GEMINI_CLI_HOME", "~/.gemini", "/.gemini")],
        hosts: &[GOOGLE],
    },
    Profile {
        name: "opencode",
        text: include_str!("../../profiles/opencode.policy"),
        folders: &[
            ("XDG_CONFIG_HOME", "~/.config", ""),
            ("XDG_DATA_HOME", "~/.local/share", ""),
            ("XDG_STATE_HOME", "~/.local/state", ""),
        ],
        hosts: &[ANTHROPIC, OPENAI],
    },
    Profile {
        name: "copilot",
        text: include_str!("../../profiles/copilot.policy"),
        folders: &[("COPILOT_HOME", "~/.copilot", "")],
        hosts: &[("COPILOT_PROVIDER_BASE_URL", "api.githubcopilot.com")],
    },
];

impl Profile {
    /// The profile with this name.
    pub fn find(name: &str) -> Option<&'static Self> {
        PROFILES.iter().find(|profile| profile.name == name)
    }

    /// The profile's text, adjusted for the environment, followed by the user's own additions if there are any.
    pub fn sources(&self, setup: &Setup) -> Result<Vec<Source>, SetupError> {
        let variable = |name: &str| system::variable(&setup.env, name)?.to_str();
        let mut text = self.text.to_owned();
        for (name, usual, rest) in self.folders {
            if let Some(folder) = variable(name).filter(|it| Path::new(it).is_absolute()) {
                let moved = quote_string(&PathPattern::escape(&format!("{folder}{rest}")));
                let start = moved.strip_suffix('"').unwrap_or(&moved);
                text = text.replace(&format!("\"{usual}"), start);
            }
        }
        for (name, usual) in self.hosts {
            if let Some(endpoint) = variable(name).and_then(endpoint) {
                text = text.replace(&quote_string(usual), &quote_string(&endpoint));
            }
        }
        let mut sources = vec![Source::new(
            format!("profile {}", self.name),
            text,
            Layer::Trusted,
        )];
        let own = setup
            .dirs
            .config
            .join(format!("profiles/{}.policy", self.name));
        if own.symlink_metadata().is_ok() {
            sources.push(Source::read(&own, Layer::Trusted)?);
        }
        Ok(sources)
    }
}

fn endpoint(address: &str) -> Option<String> {
    let url = Url::parse(address).ok()?;
    Some(format!(
        "{}:{}",
        url.host_str()?,
        url.port_or_known_default()?
    ))
}
