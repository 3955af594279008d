//! `toolgate audit`, and the two `toolgate policy` commands that read the log.

mod calls;
mod export;
mod filter;
pub mod learn;
mod past;
pub mod replay;
mod report;
mod show;
mod verify;
mod walk;
mod words;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use toolgate_engine::Setup;

use crate::common::{Flags, is_broken_pipe};
use crate::style;
use calls::Call;
use filter::Filter;
use walk::{Faults, Walk};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print what ran, who allowed it and what it touched
    Show(show::Args),
    /// Check that no record has been edited, removed or reordered
    Verify(verify::Args),
    /// Print the value to keep elsewhere, which exposes a lost or rewritten end
    Head(LogFile),
    /// Print a self-contained HTML page, or a Markdown summary
    Report(report::Args),
    /// Send new records to an OpenTelemetry collector
    Export(export::Args),
    /// Make a private key for sealing records, and print its public key
    Keygen {
        /// Where to put the private key
        file: PathBuf,
    },
}

pub fn main(command: &Command) -> Result<ExitCode> {
    let status = match command {
        Command::Show(args) => show::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Head(log) => verify::head(log),
        Command::Report(args) => report::run(args),
        Command::Export(args) => export::run(args),
        Command::Keygen { file } => verify::keygen(file),
    };
    // These commands run no call, so they have no use for the statuses that tell a call's fate.
    match status {
        Err(error) if !is_broken_pipe(&error) => {
            style::error(&error);
            Ok(ExitCode::FAILURE)
        }
        other => other.map(ExitCode::from),
    }
}

// The log that a command reads.
#[derive(Debug, clap::Args)]
pub struct LogFile {
    /// The log [default: the one that toolgate writes from here]
    file: Option<PathBuf>,
    /// The same as FILE, as other commands spell it
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    audit: Option<PathBuf>,
    /// The workspace whose settings say where the log is
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl LogFile {
    fn path(&self) -> Result<PathBuf> {
        match self.file.as_ref().or(self.audit.as_ref()) {
            Some(path) => Ok(path.clone()),
            None => Ok(Flags {
                workspace: self.workspace.clone(),
                ..Flags::default()
            }
            .setup()?
            .log),
        }
    }
}

// The past calls that a policy is learned from, or tried on.
#[derive(Debug, clap::Args)]
struct History {
    /// The log [default: this workspace's calls in the one that toolgate writes]
    #[arg(conflicts_with = "audit")]
    file: Option<PathBuf>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    flags: Flags,
}

impl History {
    fn each_call(
        &self,
        setup: &Setup,
        mut visit: impl FnMut(Call) -> Result<()>,
    ) -> Result<Faults> {
        // Every workspace on the machine shares the configured log.
        let is_shared = self.file.is_none() && self.flags.audit.is_none();
        let mut walk = Walk::open(self.file.as_ref().unwrap_or(&setup.log))?;
        let chosen = |call: Call| {
            let is_foreign = is_shared && call.origin.workspace != setup.workspace();
            if is_foreign || !self.filter.admits_call(&call) {
                Ok(())
            } else {
                visit(call)
            }
        };
        calls::each_call(&mut walk, |_| (), chosen)?;
        Ok(walk.faults)
    }
}
