//! `toolgate trust`: pins the workspace's own policy and configuration.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use toolgate_engine::{Options, Setup, visible};

const MORE: &str = "\
Until it is trusted, a workspace's policy can only tighten and its config.toml is ignored: both came
with the repository, and can start programs. Read them first. Any change to them withdraws the trust.";

#[derive(clap::Args)]
#[command(after_help = MORE)]
pub struct Args {
    /// Withdraw the trust
    #[arg(long)]
    revoke: bool,

    /// The workspace [default: the nearest folder upward with .toolgate]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let setup = Setup::load(&Options {
        workspace: args.workspace.clone(),
        ..Options::default()
    })?;
    let folder = setup.dirs.project.to_string_lossy();
    let folder = visible(&folder);
    let mut out = anstream::stdout();
    if args.revoke {
        let state = if setup.revoke_trust()? {
            "is no longer"
        } else {
            "was not"
        };
        writeln!(out, "{folder} {state} trusted.")?;
        return Ok(ExitCode::SUCCESS);
    }
    let files = setup.trust()?;
    if files.is_empty() {
        writeln!(
            out,
            "{folder} has no policy or config.toml to trust. `toolgate init` writes a policy."
        )?;
        return Ok(ExitCode::FAILURE);
    }
    writeln!(out, "Trusted, for as long as they do not change:")?;
    for file in files {
        writeln!(out, "  {}", visible(&file))?;
    }
    Ok(ExitCode::SUCCESS)
}
