//! Handing work to a background session.

use std::io::{self, Write};

use anyhow::{Context, Result};
use toolgate_agent::background::{Client, Dispatch, Place, Record, Sessions};
use toolgate_engine::setup::Dirs;

use crate::style;

/// A client of this user's daemon. It reads no policy and no settings.
pub fn client() -> Result<Client> {
    let program = std::env::current_exe().context("toolgate cannot find its own program")?;
    Ok(Client::new(Sessions::new(&Dirs::of_this_user()?), program))
}

/// Starts a session. Only its id goes to standard output.
pub async fn dispatch(dispatch: Dispatch) -> Result<()> {
    let client = client()?;
    let record = client.dispatch(dispatch).await?;
    writeln!(io::stdout(), "{}", record.id)?;
    style::note(&describe_place(&record));
    let handle = match client.sessions.find(&record.name) {
        Ok(_) => shlex::try_quote(&record.name)?,
        Err(_) => record.id.as_str().into(),
    };
    style::note(&format!(
        "watch it with `toolgate agents`, or `toolgate agents attach {handle}`"
    ));
    Ok(())
}

pub fn describe_place(record: &Record) -> String {
    let (name, cwd) = (&record.name, record.cwd.display());
    match &record.place {
        Place::InPlace => format!("{name} has no worktree, so it edits in place, in {cwd}"),
        Place::Supplied(_) => format!("{name} works in {cwd}, which the WorktreeCreate hook gave"),
        Place::Worktree(worktree) => format!(
            "{name} works on the branch {}, from your last commit, in {cwd}",
            worktree.branch
        ),
    }
}
