//! Notices a client that ran a command as the model wrote it, and not as the hook rewrote it.
//!
//! No hook can make a client take its rewrite. But once a client is seen to have dropped one, it
//! gets no more commands until the user has looked into it.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use toolgate_engine::Setup;

use super::Client;

/// The file whose presence stops the client's commands.
fn marker(client: Client, setup: &Setup) -> PathBuf {
    let name = format!("{}-dropped-a-rewrite", client.name());
    setup.dirs.state.join(name)
}

/// Stops the client's commands.
pub fn note(client: Client, setup: &Setup) -> io::Result<()> {
    fs::write(marker(client, setup), "")
}

/// Why the client's commands are stopped, if they are.
pub fn objection(client: Client, setup: &Setup) -> Option<String> {
    let is_stopped = marker(client, setup).try_exists().unwrap_or(true);
    is_stopped.then(|| {
        format!(
            "{} ran a command with no sandbox, in place of toolgate's rewrite of it, so it may run no more. \
             Tell the user, who can update it, take out any other hook that rewrites commands, and then run `toolgate install {}`.",
            client.title(),
            client.name()
        )
    })
}

/// Lets the client run commands again.
pub fn forget(client: Client, setup: &Setup) -> io::Result<()> {
    match fs::remove_file(marker(client, setup)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
