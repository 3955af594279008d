//! `toolgate policy`: testing, checking, laying out and showing policies.

pub mod diff;
mod fmt;
pub mod import;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use toolgate_engine::{count, visible, visible_lines};
use toolgate_policy::{Layer, PRESETS, PROGRAMS, Policy};

use crate::audit;
use crate::common::Flags;
use crate::style::{BAD, DIM, GOOD};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the policy's test blocks; exit with 1 if one fails
    Test(Draft),

    /// Find rules that can never apply, allows that amount to "anything", and credentials that could leak; exit with 1 if there are any
    Lint(Draft),

    /// Lay out policy files, keeping their comments
    Fmt(fmt::Args),

    /// Print the policy that is in force, with each rule's origin
    Show(ShowArgs),

    /// Say what a new policy allows and forbids that an old one did not
    Diff(diff::Args),

    /// Print a Claude Code settings file as a policy
    Import(import::Args),

    /// List the past calls that the policy would judge differently
    Replay(audit::policy::ReplayArgs),

    /// Print the smallest policy that would have let the approved work in a log run unprompted
    Learn(audit::policy::History),
}

// A policy that is being written.
#[derive(clap::Args)]
pub struct Draft {
    /// The same as --policy [default: every layer, with the workspace's taken as trusted]
    #[arg(conflicts_with = "policy")]
    file: Option<PathBuf>,

    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
pub struct ShowArgs {
    /// Print a preset, or what is known of programs, as it is written
    #[arg(long, value_name = "NAME", value_parser = preset_names())]
    preset: Option<String>,

    /// Print the policy that a record of the log names, by its digest or the start of that
    #[arg(long, conflicts_with = "preset")]
    digest: Option<String>,

    #[command(flatten)]
    flags: Flags,
}

fn preset_names() -> Vec<&'static str> {
    PRESETS
        .iter()
        .map(|preset| preset.name)
        .chain(["programs"])
        .collect()
}

pub fn main(command: &Command) -> Result<ExitCode> {
    match command {
        Command::Test(draft) => test(&draft.load()?),
        Command::Lint(draft) => lint(&draft.load()?),
        Command::Fmt(args) => fmt::main(args),
        Command::Show(args) => show(args),
        Command::Diff(args) => diff::main(args),
        Command::Import(args) => import::main(args),
        Command::Replay(args) => audit::policy::replay(args),
        Command::Learn(args) => audit::policy::learn(args),
    }
}

impl Draft {
    /// Loads the policy with the workspace's layer taken as trusted. That is safe because nothing
    /// runs, and lets a fresh checkout be tested.
    fn load(&self) -> Result<Policy> {
        let mut flags = self.flags.clone();
        flags.policy = self.file.clone().or(flags.policy);
        let mut setup = flags.setup()?;
        for source in &mut setup.sources.layers {
            if source.layer == Layer::Untrusted {
                source.layer = Layer::Trusted;
            }
        }
        Ok(setup.policy()?)
    }
}

fn test(policy: &Policy) -> Result<ExitCode> {
    let results = policy.run_tests();
    let mut out = anstream::stdout().lock();
    let mut failed = 0;
    for result in &results {
        let (style, word) = match result.failures.is_empty() {
            true => (GOOD, "ok    "),
            false => (BAD, "FAILED"),
        };
        failed += usize::from(!result.failures.is_empty());
        let (name, cases) = (visible(&result.name), result.cases);
        let score = format!("{} of {cases}", cases - result.failures.len());
        writeln!(out, "{style}{word}{style:#} {name} {DIM}({score}){DIM:#}")?;
        for failure in &result.failures {
            writeln!(out, "\n{}\n", visible_lines(&failure.to_string()))?;
        }
    }
    match results.len() {
        0 => writeln!(
            out,
            "The policy has no tests. Add one: test \"name\" {{ deny Bash \"git push -f\" }}"
        )?,
        total => writeln!(out, "{} passed, {failed} failed", total - failed)?,
    }
    Ok(status(failed == 0))
}

fn lint(policy: &Policy) -> Result<ExitCode> {
    let findings = policy.lint();
    let mut out = anstream::stdout().lock();
    for finding in &findings {
        writeln!(out, "{}\n", finding.warning())?;
    }
    match findings.len() {
        0 => writeln!(out, "No findings.")?,
        found => writeln!(out, "{}", count(found, "finding"))?,
    }
    Ok(status(findings.is_empty()))
}

fn show(args: &ShowArgs) -> Result<ExitCode> {
    let text = match (&args.preset, &args.digest) {
        (_, Some(digest)) => {
            let setup = args.flags.setup()?;
            let Some(policy) = setup.policy_with(digest)? else {
                let log = setup.log.display();
                bail!("no policy with that digest is kept beside {log}");
            };
            policy.to_string()
        }
        (Some(name), _) => PRESETS
            .iter()
            .find(|preset| preset.name == name)
            .map_or(PROGRAMS, |preset| preset.text)
            .to_owned(),
        (None, None) => args.flags.setup()?.policy()?.to_string(),
    };
    write!(anstream::stdout(), "{}", visible_lines(&text))?;
    Ok(ExitCode::SUCCESS)
}

fn status(is_fine: bool) -> ExitCode {
    u8::from(!is_fine).into()
}
