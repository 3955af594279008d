//! The client's own `deny` and `ask` rules. It sees only the rewritten command, so they are added to
//! the policy, as layers that can only tighten it.

mod claude;
mod codex;
mod others;
pub mod own_asks;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytes;
use serde_json::Value;
use toolgate_engine::Setup;
use toolgate_policy::{Rule, Source};

use super::Client;
use super::caller::Caller;

/// The rules of one of the client's files, as a policy.
#[derive(Clone, Debug)]
pub struct Layer {
    name: String,
    text: String,
}

impl Layer {
    /// Whether `rule` is one of its own.
    pub fn has(&self, rule: &Rule) -> bool {
        *rule.file == self.name
    }

    pub fn source(&self) -> Source {
        Source::new(&self.name, &self.text, toolgate_policy::Layer::Untrusted)
    }
}

/// The rules that `client`, started in `project`, has. A file that cannot be understood is an
/// error, since its denials would vanish. opencode's are `sent` with each event. Its `arguments`
/// are those of the hook's caller, unless they are given.
pub fn load(
    client: Client,
    project: &Path,
    sent: &[Value],
    arguments: Option<&[String]>,
    setup: &Setup,
) -> Result<Vec<Layer>> {
    Ok(load_all(client, project, sent, arguments, setup)?.0)
}

/// The same, and the blocks of `ask` rules from `install` that Claude Code has loaded.
pub fn load_all(
    client: Client,
    project: &Path,
    sent: &[Value],
    arguments: Option<&[String]>,
    setup: &Setup,
) -> Result<(Vec<Layer>, Vec<own_asks::Block>)> {
    let mut blocks = Vec::new();
    let user = client.user_folder(&setup.sources.places.home);
    // The clients also look upward from where they were started.
    let inside = |folder: &&Path| *folder == project || folder.starts_with(setup.workspace());
    let mut roots: Vec<_> = project.ancestors().take_while(inside).collect();
    if !roots.contains(&setup.workspace()) {
        roots.push(setup.workspace());
    }
    let arguments = || match arguments {
        Some(given) => given.to_vec(),
        None => {
            (client.project().and_then(|_| Caller::find())).map_or_else(Vec::new, |it| it.arguments)
        }
    };
    let mut layers = match client {
        Client::Claude => claude::load(&user, project, &roots, &arguments(), setup, &mut blocks)?,
        Client::Codex => codex::load(&user, &roots)?,
        Client::Gemini => others::gemini(&user, project)?,
        Client::Opencode => others::opencode(sent)?,
        Client::Copilot => others::copilot(&arguments())?,
    };
    layers.retain(|layer| !layer.text.is_empty());
    Ok((layers, blocks))
}

/// The text of a settings file, if there is one.
pub fn read(path: &Path) -> Result<Option<String>> {
    let decode = |bytes: Vec<u8>| io::read_to_string(DecodeReaderBytes::new(bytes.as_slice()));
    let text = match crate::common::read_settings(path) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(None),
        bytes => bytes.and_then(|bytes| bytes.map(decode).transpose()),
    };
    let text = text.with_context(|| path.display().to_string())?;
    Ok(text.map(|text| text.trim_start_matches('\u{feff}').to_owned()))
}

/// Settings that may have comments, or be empty. An error calls them `name`.
pub fn parse(text: &str, name: &str) -> Result<Value> {
    let settings = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
    let settings = settings.with_context(|| format!("{name} is not valid JSON"))?;
    Ok(settings.value.map(Value::from).unwrap_or_default())
}

/// The files in `folder` whose names have this ending, in order.
fn files_in(folder: &Path, ending: &str) -> Result<Vec<PathBuf>> {
    let entries = match folder.read_dir() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        other => other.and_then(|entries| {
            entries
                .map(|entry| Ok(entry?.path()))
                .collect::<Result<Vec<_>, _>>()
        }),
    };
    let mut files = entries.with_context(|| folder.display().to_string())?;
    files.retain(|file| file.extension().is_some_and(|found| found == ending));
    files.sort();
    Ok(files)
}
