//! The ways to ask a person.

pub mod terminal;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
pub use terminal::Terminal;
use toolgate_agent::background::RemoteApprover;
use toolgate_engine::{Approver, Setup, Streams};

/// Who answers when the policy says to ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    /// Nobody: what needs approval is denied at once
    None,
    /// The person at the terminal
    Terminal,
    /// The program at the other end of standard input and output
    Stdio,
    /// The devices that are paired with `toolgate remote`; no answer in time is a no
    Remote,
}

/// The paired devices, as an approver. `interface` is the command that asks.
pub fn remote(setup: &Setup, interface: &str) -> Result<Arc<dyn Approver>> {
    Ok(Arc::new(RemoteApprover::new(setup, interface)?))
}

/// The streams that a command inherits, and the approver to use while it runs. `kind` defaults to the
/// terminal, if there is one. `tty` defaults to whether standard input and output are both terminals.
pub fn for_command(
    kind: Option<Kind>,
    tty: Option<bool>,
    setup: &Setup,
    interface: &str,
) -> Result<(Streams, Option<Arc<dyn Approver>>)> {
    let keyboard = Arc::default();
    let mut streams = Streams::inherited(Arc::clone(&keyboard))?;
    if tty.unwrap_or(streams.is_interactive()) {
        streams = streams.with_terminal();
    }
    let terminal = || {
        let terminal = Terminal::open(keyboard).context("--approver terminal needs a terminal")?;
        anyhow::Ok(streams.interrupted_by(Arc::new(terminal), setup))
    };
    let approver = match kind {
        None => terminal().ok(),
        Some(Kind::None) => None,
        Some(Kind::Terminal) => Some(terminal()?),
        Some(Kind::Remote) => Some(remote(setup, interface)?),
        Some(Kind::Stdio) => bail!(
            "`{interface}` gives its input and output to the command; use `exec --approver stdio`"
        ),
    };
    Ok((streams, approver))
}
