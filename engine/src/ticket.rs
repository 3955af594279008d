//! Carries a command from the process that [reviewed](Engine::review) it to the one that runs it.
//!
//! A ticket is a file in toolgate's state folder, which no sandbox reads or writes. The model may learn
//! a ticket's name, but everything that the model runs is sandboxed first, so it can neither forge a
//! ticket nor use one that the user turned down. Using a ticket removes it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolgate_policy::tools::{Operand, ToolSpec};

use crate::setup::make_private_dir;
use crate::system::random_hex;
use crate::{
    Builder, Clearance, ESCAPE_FIELD, Engine, Layer, Options, Setup, SetupError, Source, ToolUse,
};

const FORMAT: u32 = 1;
const FOLDER: &str = "tickets";
/// A prompt may wait overnight for its answer.
const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// The variables that say where the policy and the log are. A client's shell may have other values
/// for them than its hooks do.
const FOLDER_VARIABLES: [&str; 6] = [
    "HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "XDG_CACHE_HOME",
    "XDG_RUNTIME_DIR",
];
/// The fields that toolgate's Bash acts on. Timeouts and backgrounding stay with the client.
const FIELDS: [&str; 4] = ["command", "description", "permissions", ESCAPE_FIELD];

/// Why a ticket could not be issued or redeemed. Nothing has run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TicketError {
    /// It could not be stored at this path.
    #[error("cannot write {}", .0.display())]
    Write(PathBuf, #[source] io::Error),
    /// It is missing, malformed, expired, or not in the state folder.
    #[error(
        "this command's ticket is used up, or out of reach. \
         Run the command itself, not the line that toolgate made of it"
    )]
    Spent(#[source] Option<io::Error>),
    /// It has another format.
    #[error("the ticket is from another release of toolgate")]
    Version,
    /// It could not be removed, and so could be used again.
    #[error(
        "toolgate cannot write its state folder. If the agent's own sandbox is on, \
         the user must turn it off: toolgate's takes its place"
    )]
    Remove(#[source] io::Error),
    /// It was issued for another command, and has been used up all the same.
    #[error("this is not the command that was reviewed")]
    OtherCommand,
    /// The current directory is gone.
    #[error("the current directory")]
    Directory(#[source] io::Error),
    /// The policy or the settings no longer load.
    #[error(transparent)]
    Setup(#[from] SetupError),
}

/// Rules that the guarded agent has in its own settings.
#[derive(Serialize, Deserialize)]
struct Rules {
    name: String,
    text: String,
}

/// A reviewed command, and all that another process needs to run it as it was reviewed.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    version: u32,
    session: String,
    options: Options,
    /// The values of [`FOLDER_VARIABLES`] at the review.
    locators: Vec<(String, PathBuf)>,
    rules: Vec<Rules>,
    /// The call to make.
    pub request: ToolUse,
    /// What to make it with, as [`CallOptions::clearance`](crate::CallOptions::clearance).
    pub clearance: Clearance,
}

impl Ticket {
    /// The ticket for a call that was reviewed in a [`session`] with these `rules`. They come back
    /// as untrusted layers, which can only tighten the policy.
    pub fn new(
        setup: &Setup,
        session: &str,
        rules: impl IntoIterator<Item = Source>,
        request: &ToolUse,
        clearance: Clearance,
    ) -> Self {
        let locator = |(name, value): &(OsString, OsString)| {
            let name = name
                .to_str()
                .filter(|name| FOLDER_VARIABLES.contains(name))?;
            Some((name.to_owned(), value.into()))
        };
        let saved = |it: Source| Rules {
            name: it.name.to_string(),
            text: it.text.to_string(),
        };
        Self {
            version: FORMAT,
            session: session.to_owned(),
            options: setup.options.clone(),
            locators: setup.env.iter().filter_map(locator).collect(),
            rules: rules.into_iter().map(saved).collect(),
            request: ToolUse::new(&request.id, "Bash", as_bash_input(request)),
            clearance,
        }
    }

    /// The command that was reviewed.
    pub fn command(&self) -> &str {
        let command = self.request.input.get("command");
        command.and_then(Value::as_str).unwrap_or_default()
    }

    /// Stores the ticket under a name that cannot be guessed.
    pub fn issue(&self, setup: &Setup) -> Result<PathBuf, TicketError> {
        let folder = setup.dirs.state.join(FOLDER);
        let name = random_hex::<12>().map_err(|cause| TicketError::Write(folder.clone(), cause))?;
        let path = folder.join(name);
        let mut how = File::options();
        how.write(true).create_new(true).mode(0o600);
        let file = match how.open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                make_private_dir(&folder).and_then(|()| how.open(&path))
            }
            other => other,
        };
        match file.and_then(|mut file| file.write_all(&serde_json::to_vec(self)?)) {
            Ok(()) => Ok(path),
            Err(cause) => Err(TicketError::Write(path, cause)),
        }
    }

    /// Uses up the ticket at `path`, which must be for `command`. Returns it, and its session in
    /// the current directory.
    pub fn redeem(path: &Path, command: &str) -> Result<(Self, Builder), TicketError> {
        let bytes = fs::read(path).map_err(|cause| TicketError::Spent(Some(cause)))?;
        let ticket: Self = serde_json::from_slice(&bytes).map_err(|_| TicketError::Spent(None))?;
        if ticket.version != FORMAT {
            return Err(TicketError::Version);
        }

        let mut env: Vec<_> = std::env::vars_os().collect();
        env.retain(|(name, _)| !FOLDER_VARIABLES.iter().any(|locator| name == locator));
        for (name, value) in &ticket.locators {
            env.push((name.into(), value.into()));
        }
        let mut setup = Setup::load_in(&ticket.options, env)?;
        // The agent runs this program unconfined for every command, so no command may replace it.
        setup.sources.own.frozen.extend(std::env::current_exe());
        // This catches a copy, not a forgery, since a ticket names its own state folder. The model
        // could redeem a forged ticket only inside a sandbox, which the command would not leave.
        let folder = setup.dirs.state.join(FOLDER);
        if path.parent() != Some(&folder) || has_expired(path) {
            return Err(TicketError::Spent(None));
        }
        // Removal is atomic, so of two processes that race for a ticket only one goes on.
        fs::remove_file(path).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => TicketError::Spent(None),
            _ => TicketError::Remove(cause),
        })?;
        if ticket.command() != command {
            return Err(TicketError::OtherCommand);
        }
        sweep(&folder);

        let cwd = std::env::current_dir().map_err(TicketError::Directory)?;
        let rules = ticket
            .rules
            .iter()
            .map(|it| Source::new(&it.name, &it.text, Layer::Untrusted));
        let builder = session(setup, rules, cwd, &ticket.session);
        Ok((ticket, builder.spans_processes()))
    }
}

/// The input with which toolgate's Bash runs a guarded agent's command.
pub fn as_bash_input(request: &ToolUse) -> Value {
    // Only a tool that was judged with `permissions` and the escape may carry them over.
    let can_ask = ToolSpec::built_in(&request.name).is_some_and(|it| it.operand == Operand::Line);
    let fields = FIELDS.iter().take(if can_ask { FIELDS.len() } else { 2 });
    let present = |name: &&str| Some(((*name).to_owned(), request.input.get(name)?.clone()));
    let input = fields
        .filter_map(present)
        .filter(|(_, value)| !value.is_null());
    input.collect()
}

/// A guarded agent's session, with its own `rules`, as both the review and the run of its commands see it.
pub fn session(
    mut setup: Setup,
    rules: impl IntoIterator<Item = Source>,
    cwd: PathBuf,
    id: &str,
) -> Builder {
    setup.sources.layers.extend(rules);
    // `cwd` is kept even outside the workspace: a call must be judged and run where the client thinks it is.
    setup.cwd = cwd;
    Engine::builder(setup).interface("hook").session(id)
}

fn has_expired(ticket: &Path) -> bool {
    let written = ticket.metadata().and_then(|file| file.modified());
    written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > LIFETIME))
}

/// The tickets of a session that have not been used, each with its path.
pub fn waiting(setup: &Setup, session: &str) -> Vec<(PathBuf, Ticket)> {
    let read = |path: PathBuf| {
        let ticket: Ticket = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
        (ticket.session == session).then_some((path, ticket))
    };
    tickets_in(&setup.dirs.state.join(FOLDER))
        .filter_map(read)
        .collect()
}

fn tickets_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// Removes expired tickets, which are left by commands that the user turned down. A failure is harmless.
fn sweep(folder: &Path) {
    for ticket in tickets_in(folder).filter(|ticket| has_expired(ticket)) {
        let _ = fs::remove_file(ticket);
    }
}
