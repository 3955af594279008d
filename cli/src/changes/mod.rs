//! `toolgate changes` and `toolgate undo`: the journal, for a person.

pub mod draw;
mod held;
mod json;
mod list;
pub mod session;
pub mod undo;

use std::process::ExitCode;

use anyhow::Result;
use toolgate_engine::Judge;
use toolgate_engine::changes::Viewer;

use crate::common::{Flags, block_on, failing_with_1};
use crate::style;

const EXAMPLES: &str = "\
Examples:
  toolgate changes                       The latest calls that changed files, newest first
  toolgate changes 3f9a --diff           Every path of one change, and its lines
  toolgate changes --session 81c2 --diff All that one session did";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    list: list::Args,

    #[command(flatten)]
    flags: JournalFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Apply the changes to protected paths that a call left waiting
    Accept {
        /// The change whose id starts with this
        id: String,
    },
    /// Drop the changes to protected paths that a call left waiting
    Drop {
        /// The change whose id starts with this
        id: String,
    },
    /// Drop every change that is kept for this workspace. None can be undone afterwards
    Clear,
}

// The flags of the commands that use the journal. They run no call, so they take no others.
#[derive(clap::Args)]
#[command(next_help_heading = "Workspace")]
struct JournalFlags {
    /// Use this policy in place of all but the managed one
    #[arg(long, value_name = "FILE", global = true)]
    policy: Option<std::path::PathBuf>,

    /// The workspace [default: the nearest folder upward with .toolgate, else the git root, else here]
    #[arg(long, value_name = "DIR", global = true)]
    workspace: Option<std::path::PathBuf>,

    /// The audit log [default: $XDG_STATE_HOME/toolgate/audit.jsonl]
    #[arg(long, value_name = "FILE", global = true)]
    audit: Option<std::path::PathBuf>,
}

impl JournalFlags {
    fn setup(&self) -> Result<toolgate_engine::Setup> {
        Flags {
            policy: self.policy.clone(),
            workspace: self.workspace.clone(),
            audit: self.audit.clone(),
            ..Flags::default()
        }
        .setup()
    }

    fn viewer(&self) -> Result<Viewer> {
        Ok(Viewer::new(&Judge::new(&self.setup()?)?))
    }
}

pub fn main(args: &Args) -> Result<ExitCode> {
    failing_with_1(match &args.command {
        None => list::run(&args.list, &args.flags),
        Some(Command::Accept { id }) => block_on(held::settle(id, true, &args.flags)),
        Some(Command::Drop { id }) => block_on(held::settle(id, false, &args.flags)),
        Some(Command::Clear) => clear(&args.flags),
    })
}

fn clear(flags: &JournalFlags) -> Result<u8> {
    flags.viewer()?.store().clear()?;
    style::note("this workspace's changes were dropped");
    Ok(0)
}
