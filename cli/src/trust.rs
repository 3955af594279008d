//! `toolgate trust`: pins the workspace's own policy and configuration.

use std::io::{self, IsTerminal, Write};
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

    /// Show what trusting would change, and trust nothing
    #[arg(long, conflicts_with = "revoke")]
    dry_run: bool,

    /// Do not wait for a yes on the terminal
    #[arg(short, long)]
    yes: bool,

    /// The audit log [default: $XDG_STATE_HOME/toolgate/audit.jsonl]
    #[arg(long, value_name = "FILE")]
    audit: Option<PathBuf>,

    /// The workspace [default: the nearest folder upward with .toolgate]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let setup = Setup::load(&Options {
        workspace: args.workspace.clone(),
        audit: args.audit.clone(),
        ..Options::default()
    })?;
    let folder = setup.dirs.project.to_string_lossy();
    let folder = visible(&folder);
    let mut out = anstream::stdout();
    if args.revoke {
        let was_trusted = setup.revoke_trust()?;
        let state = if was_trusted {
            "is no longer"
        } else {
            "was not"
        };
        writeln!(out, "{folder} {state} trusted.")?;
        return Ok(ExitCode::SUCCESS);
    }
    let trusting = setup.review_trust()?;
    if trusting.files().is_empty() {
        writeln!(
            out,
            "{folder} has no policy or config.toml to trust. `toolgate init` writes a policy."
        )?;
        return Ok(ExitCode::FAILURE);
    }
    crate::policy::diff::print(&mut out, &trusting.diff)?;
    for effect in &trusting.settings {
        writeln!(out, "config.toml {}", visible(effect))?;
    }
    if args.dry_run {
        return Ok(ExitCode::SUCCESS);
    }
    let loosens = !(trusting.diff.looser.is_empty() && trusting.settings.is_empty());
    if loosens && !args.yes && io::stdin().is_terminal() && io::stdout().is_terminal() {
        write!(out, "Trust this? [y/N] ")?;
        out.flush()?;
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            writeln!(out, "Nothing was trusted.")?;
            return Ok(ExitCode::FAILURE);
        }
    }
    let files = trusting.pin()?;
    writeln!(out, "Trusted, for as long as they do not change:")?;
    for file in files {
        writeln!(out, "  {}", visible(&file))?;
    }
    Ok(ExitCode::SUCCESS)
}
