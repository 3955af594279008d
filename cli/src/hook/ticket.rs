//! What the review of a command leaves for its run.
//!
//! A ticket is a file in toolgate's state folder, which no sandbox reads or writes. The model may
//! learn its name, but whatever the model runs is sandboxed first, so it can neither make a ticket
//! nor use one that the user turned down. Using a ticket removes it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolgate_engine::setup::make_private_dir;
use toolgate_engine::{Builder, Clearance, ESCAPE_FIELD, Options, Setup, ToolUse};

use super::rules;
use crate::common;

const FORMAT: u32 = 1;
const FOLDER: &str = "tickets";
/// A prompt may wait overnight for its answer.
const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// The variables that say where the policy and the log are. A client's shell may have other values
/// for them than its hooks do.
const LOCATORS: [&str; 6] = [
    "HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "XDG_CACHE_HOME",
    "XDG_RUNTIME_DIR",
];
/// The fields that toolgate's Bash acts on. Timeouts and backgrounding stay with the client.
const FIELDS: [&str; 4] = ["command", "description", "permissions", ESCAPE_FIELD];

const SPENT: &str = "this command's ticket is used up, or out of reach. \
    Run the command itself, not the line that toolgate made of it";
const NESTED: &str = "toolgate cannot write its state folder. \
    If the agent's own sandbox is on, the user must turn it off: toolgate's takes its place";

#[derive(Serialize, Deserialize)]
pub struct Ticket {
    version: u32,
    session: String,
    options: Options,
    locators: Vec<(String, PathBuf)>,
    rules: Vec<rules::Layer>,
    pub request: ToolUse,
    pub clearance: Clearance,
}

impl Ticket {
    pub fn new(
        setup: &Setup,
        session: &str,
        rules: &[rules::Layer],
        request: &ToolUse,
        clearance: Clearance,
    ) -> Self {
        // Only Bash was judged with the last two.
        let fields = FIELDS.iter().take(if request.name == "Bash" {
            FIELDS.len()
        } else {
            2
        });
        let present = |name: &&str| Some(((*name).to_owned(), request.input.get(name)?.clone()));
        let input = fields
            .filter_map(present)
            .filter(|(_, value)| !value.is_null());
        let locator = |(name, value): &(OsString, OsString)| {
            let name = name.to_str().filter(|name| LOCATORS.contains(name))?;
            Some((name.to_owned(), value.into()))
        };
        Self {
            version: FORMAT,
            session: session.to_owned(),
            options: setup.options.clone(),
            locators: setup.env.iter().filter_map(locator).collect(),
            rules: rules.to_vec(),
            request: ToolUse::new(&request.id, "Bash", input.collect()),
            clearance,
        }
    }

    pub fn command(&self) -> &str {
        self.request
            .input
            .get("command")
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    /// Stores the ticket under a name that cannot be guessed.
    pub fn issue(&self, setup: &Setup) -> Result<PathBuf> {
        let mut name = [0; 12];
        getrandom::fill(&mut name)?;
        let folder = setup.dirs.state.join(FOLDER);
        let path = folder.join(hex::encode(name));
        let create = || {
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&path)
        };
        let file = match create() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                make_private_dir(&folder).and_then(|()| create())
            }
            other => other,
        };
        let bytes = serde_json::to_vec(self)?;
        file.and_then(|mut file| file.write_all(&bytes))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// Uses up the ticket at `path`, which must be for `command`. Returns it, and its session.
    pub fn redeem(path: &Path, command: &str) -> Result<(Self, Builder)> {
        let bytes = fs::read(path).context(SPENT)?;
        let ticket: Self = serde_json::from_slice(&bytes).ok().context(SPENT)?;
        ensure!(
            ticket.version == FORMAT,
            "the ticket is from another release of toolgate"
        );

        let mut env: Vec<_> = std::env::vars_os().collect();
        env.retain(|(name, _)| !LOCATORS.iter().any(|locator| name == locator));
        env.extend(
            ticket
                .locators
                .iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        let setup = common::load_in(&ticket.options, env)?;
        let folder = setup.dirs.state.join(FOLDER);
        ensure!(path.parent() == Some(&folder) && !has_expired(path), SPENT);
        // Of two that race for it, only one can remove it.
        fs::remove_file(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!(SPENT),
            _ => anyhow!(error).context(NESTED),
        })?;
        ensure!(
            ticket.command() == command,
            "this is not the command that was reviewed"
        );
        sweep(&folder);

        let cwd = std::env::current_dir().context("the current directory")?;
        let builder = super::session(setup, &ticket.rules, cwd, &ticket.session);
        Ok((ticket, builder.spans_processes()))
    }
}

fn has_expired(ticket: &Path) -> bool {
    let written = ticket.metadata().and_then(|file| file.modified());
    written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > LIFETIME))
}

/// Clears away the tickets of commands that were turned down. One that stays does no harm.
fn sweep(folder: &Path) {
    let tickets = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    for ticket in tickets.filter(|ticket| has_expired(ticket)) {
        let _ = fs::remove_file(ticket);
    }
}
