//! `toolgate audit`, and the two `toolgate policy` commands that read the log.

mod export;
mod filter;
mod path_filter;
pub mod policy;
mod progress;
mod report;
mod show;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use toolgate_engine::Setup;
use toolgate_engine::history::Walk;

use crate::common::{Flags, failing_with_1};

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
    failing_with_1(status)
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
            None => Ok(self.setup()?.log),
        }
    }

    fn setup(&self) -> Result<Setup> {
        let flags = Flags {
            workspace: self.workspace.clone(),
            ..Flags::default()
        };
        flags.setup()
    }
}

/// How often a log that is being followed is polled.
const POLL: Duration = Duration::from_millis(100);

/// The exit status: 1 if the log was damaged, although the command showed what it could.
fn status(walk: &Walk) -> u8 {
    u8::from(walk.faults.count > 0)
}
