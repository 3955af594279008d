//! `toolgate init`: a first policy that fits the project.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use toolgate_engine::init::{Draft, tracked};
use toolgate_engine::setup::{CONFIG_FILE, POLICY_FILE};
use toolgate_engine::{Options, Setup, visible};
use toolgate_policy::grant::Ruling;
use toolgate_policy::grant::protected::ENV_FILE;
use toolgate_policy::{Access, Grant};
use toolgate_sandboxes::secrets::env_file;

use crate::style;

/// The most protected files that are listed.
const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Let only known tools run unasked, and grant no network
    #[arg(long)]
    strict: bool,

    /// The workspace [default: the git root, else here]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let setup = Setup::load(&Options {
        workspace: args.workspace.clone(),
        ..Options::default()
    })?;
    let (workspace, folder) = (setup.workspace(), &setup.dirs.project);
    let path = folder.join(POLICY_FILE);
    if path.symlink_metadata().is_ok() {
        let path = path.display();
        style::warning(&format!("{path} is there already, and was left as it is"));
        return Ok(ExitCode::FAILURE);
    }
    // A repository could point it at the user's own folder, whose policy holds everywhere without `trust`.
    if folder.is_symlink() {
        let folder = folder.display();
        style::warning(&format!("{folder} is a symlink, so nothing was written"));
        return Ok(ExitCode::FAILURE);
    }
    let draft = match args.strict {
        true => Draft::strict(&setup),
        false => Draft::everyday(&setup),
    };
    fs::create_dir_all(folder)
        .and_then(|()| File::create_new(&path)?.write_all(draft.text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))?;

    let mut out = anstream::stdout().lock();
    // Trust would cover an existing `config.toml` too, which `init` did not write.
    let and_then = if folder.join(CONFIG_FILE).symlink_metadata().is_ok() {
        format!(". Read it and {CONFIG_FILE}, then run `toolgate trust`.")
    } else if !draft.unvouched.is_empty() {
        let hosts = Vec::from_iter(draft.unvouched.iter().map(|it| visible(it))).join(", ");
        format!(
            ", and did NOT trust it: only this repository's own files name {hosts}.\nTake out any host that you do not know, then run `toolgate trust`. After that:"
        )
    } else {
        setup.trust()?;
        " and trusted it. After a change, run `toolgate policy test` and `toolgate trust`.".into()
    };
    writeln!(out, "Wrote {}{and_then}", visible(&path.to_string_lossy()))?;
    if !args.strict {
        writeln!(
            out,
            "\nWork in the workspace runs unasked. Pushes, publishing, deploys, other hosts and paths, and escapes ask."
        )?;
    }
    for grant in &draft.grants {
        writeln!(out, "  {}", visible(grant))?;
    }
    if workspace.join(".claude/settings.json").exists() {
        writeln!(
            out,
            "\nTo bring your Claude Code rules:\n{}",
            crate::policy::import::EXAMPLE
        )?;
    }
    list_protected(&mut out, workspace, &setup.policy()?.readonly())?;
    Ok(ExitCode::SUCCESS)
}

/// Commands cannot use these files freely, which surprises a user whose tests read or write one.
fn list_protected(out: &mut impl Write, workspace: &Path, grant: &Grant) -> Result<()> {
    let is_plain = |path: &Path| {
        let name = path.as_os_str().as_encoded_bytes();
        path.is_file() && fs::read(path).is_ok_and(|content| env_file::is_plain(name, &content))
    };
    let protection = |name: &Path| {
        let ruling = |access| grant.path(&workspace.join(name), access);
        let (effect, why) = match (ruling(Access::Read), ruling(Access::Write)) {
            (Ruling::Protected(ENV_FILE), _) if is_plain(&workspace.join(name)) => return None,
            (Ruling::Protected(ENV_FILE), _) => (
                "commands read git's version, and their changes wait for your yes",
                ENV_FILE,
            ),
            (Ruling::Protected(why), _) => ("commands cannot read it", why),
            (_, Ruling::Protected(why)) => ("commands cannot change it without your yes", why),
            _ => return None,
        };
        Some(format!("{}: {effect} ({why})", name.display()))
    };
    let tracked = tracked(workspace);
    let found: Vec<_> = tracked.iter().filter_map(|it| protection(it)).collect();
    if found.is_empty() {
        return Ok(());
    }
    writeln!(out, "\ngit tracks files that are protected:")?;
    for line in found.iter().take(MAX_LISTED) {
        writeln!(out, "  {}", visible(line))?;
    }
    if let more @ 1.. = found.len().saturating_sub(MAX_LISTED) {
        writeln!(out, "  and {more} more")?;
    }
    writeln!(
        out,
        "A sandbox that names one lifts its protection: sandbox tests from workspace {{ read \"./.env.test\" }}, or `write` to change it unasked"
    )?;
    Ok(())
}
