//! `toolgate policy learn` and `toolgate policy replay`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use toolgate_engine::audit::Reader;
use toolgate_engine::history::{self, Filter, Repeated, Replay, Walk};
use toolgate_engine::{Setup, count, visible};

use super::filter::FilterFlags;
use super::{progress, status};
use crate::common::Flags;

// The past calls that a policy is learned from, or tried on.
#[derive(Debug, clap::Args)]
pub struct History {
    /// The log [default: this workspace's calls in the one that toolgate writes]
    #[arg(conflicts_with = "audit")]
    file: Option<PathBuf>,
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    flags: Flags,
}

impl History {
    fn open(&self) -> Result<(Setup, Walk, Filter)> {
        let setup = self.flags.setup()?;
        // Every workspace on the machine shares the configured log.
        let is_shared = self.file.is_none() && self.flags.audit.is_none();
        let filter = Filter {
            workspace: is_shared.then(|| setup.workspace().to_owned()),
            ..self.filter.filter()
        };
        let reader = Reader::open(self.file.as_ref().unwrap_or(&setup.log))?;
        Ok((setup, progress::walk(reader), filter))
    }
}

pub fn learn(args: &History) -> Result<ExitCode> {
    let (setup, mut walk, filter) = args.open()?;
    let policy = history::learn(&setup, &mut walk, &filter)?;
    io::stdout().write_all(policy.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

#[derive(Debug, clap::Args)]
pub struct ReplayArgs {
    #[command(flatten)]
    history: History,
    /// Print each change as a line of JSON
    #[arg(long)]
    json: bool,
    /// Exit with 1 if anything would change
    #[arg(long)]
    exit_code: bool,
}

pub fn replay(args: &ReplayArgs) -> Result<ExitCode> {
    let (setup, mut walk, filter) = args.history.open()?;
    let mut found = history::replay(&setup, &mut walk, &filter)?;
    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        for repeated in found.changes()? {
            crate::show::write_json(&mut out, &serde_json::to_vec(&repeated?)?)?;
        }
    } else {
        print(&mut out, &mut found)?;
    }
    out.flush()?;
    let fails = args.exit_code && found.changed > 0;
    Ok(status(&walk).max(fails.into()).into())
}

fn print(out: &mut impl Write, found: &mut Replay) -> Result<()> {
    use std::cmp::Ordering::{Equal, Greater, Less};
    let headings = [
        (Less, "Looser"),
        (Greater, "Stricter"),
        (Equal, "In another sandbox"),
    ];
    for (direction, heading) in headings {
        let mut is_begun = false;
        for repeated in found.changes()? {
            let Repeated { times, change, .. } = repeated?;
            let (was, now) = (change.was, change.now);
            if now.cmp(&was) != direction {
                continue;
            }
            if !std::mem::replace(&mut is_begun, true) {
                writeln!(out, "{heading}:")?;
            }
            let shift = match change.sandboxes {
                Some((old, new)) => format!("{old} → {new}"),
                None => format!("{was:5} → {now:5}"),
            };
            let mut rule = change.rule.unwrap_or("no rule".into());
            if times > 1 {
                rule += &format!(", {times} times");
            }
            let line = format!("{shift}  {}  {}  ({rule})", change.tool, change.subject);
            writeln!(out, "  {}", visible(&line))?;
        }
        if is_begun {
            writeln!(out)?;
        }
    }
    let (changed, all) = (found.changed, count(found.replayed, "call"));
    writeln!(out, "{changed} of {all} would be judged differently.")?;
    Ok(())
}
