//! `toolgate policy replay`: the past calls that a policy would judge differently.

use std::collections::hash_map::{Entry, HashMap};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use toolgate_engine::{Judge, Options, Setup, visible};
use toolgate_policy::Decision;

use super::History;
use super::calls::Call;
use super::past::Past;
use super::words::{self, count};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    history: History,
    /// Print each change as a line of JSON
    #[arg(long)]
    json: bool,
    /// Exit with 1 if anything would change
    #[arg(long)]
    exit_code: bool,
}

/// A call that would be judged differently.
#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
struct Change {
    tool: String,
    subject: String,
    was: Decision,
    now: Decision,
    /// The sandbox then and now, if that is all that differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    sandboxes: Option<(String, String)>,
    rule: Option<String>,
    reason: String,
}

#[derive(Serialize)]
struct Repeated {
    /// The first record that it applies to.
    seq: u64,
    times: u64,
    #[serde(flatten)]
    change: Change,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let setup = args.history.flags.setup()?;
    let mut judges = Judges::new(&setup)?;
    let (mut replayed, mut changes) = (0, HashMap::new());
    let faults = args.history.each_call(&setup, |call| {
        let (workspace, judge) = judges.for_workspace(&call.origin.workspace)?;
        if let Some(past) = Past::of(&call, workspace) {
            replayed += 1;
            if let Some(change) = change(&call, &past, judge) {
                changes.entry(change).or_insert((call.seq, 0)).1 += 1;
            }
        }
        Ok(())
    })?;
    let mut changes: Vec<_> = changes
        .into_iter()
        .map(|(change, (seq, times))| Repeated { seq, times, change })
        .collect();
    changes.sort_by_key(|repeated| repeated.seq);

    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        for repeated in &changes {
            super::show::write_json(&mut out, &serde_json::to_vec(repeated)?)?;
        }
    } else {
        print(&mut out, &changes, replayed)?;
    }
    out.flush()?;
    Ok(faults
        .status()
        .max(u8::from(args.exit_code && !changes.is_empty()))
        .into())
}

/// The policy as it applies to each workspace in the log.
struct Judges<'a> {
    setup: &'a Setup,
    here: Judge,
    elsewhere: HashMap<PathBuf, Judge>,
}

impl<'a> Judges<'a> {
    fn new(setup: &'a Setup) -> Result<Self> {
        Ok(Self {
            setup,
            here: Judge::new(setup)?,
            elsewhere: HashMap::new(),
        })
    }

    /// A workspace that is not on this machine, such as a CI runner's, is taken to be this one.
    fn for_workspace<'b>(&'b mut self, recorded: &'b Path) -> Result<(&'b Path, &'b Judge)> {
        if recorded == self.setup.workspace() || !recorded.is_dir() {
            return Ok((self.setup.workspace(), &self.here));
        }
        let judge = match self.elsewhere.entry(recorded.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                // The policy on trial is this workspace's, wherever the call was made.
                let options = Options {
                    workspace: Some(recorded.to_owned()),
                    project: Some(self.setup.workspace().to_owned()),
                    ..self.setup.options.clone()
                };
                place.insert(Judge::new(&Setup::load(&options)?)?)
            }
        };
        Ok((recorded, judge))
    }
}

fn change(call: &Call, past: &Past, judge: &Judge) -> Option<Change> {
    let was = &call.first;
    let (now, sandbox, rule, reason) = match past.ruling(judge) {
        Ok(ruling) => {
            let rule = ruling.verdict.rule.as_ref().map(ToString::to_string);
            (
                ruling.verdict.decision,
                ruling.sandbox().to_owned(),
                rule,
                ruling.verdict.reason,
            )
        }
        Err(reason) => (Decision::Deny, String::new(), None, reason),
    };
    // A trial's record names `readonly`, not the sandbox that the policy had for it.
    let is_comparable = now == was.verdict && matches!(now, Decision::Allow | Decision::Ask);
    let sandboxes = was
        .sandbox
        .clone()
        .filter(|old| is_comparable && *old != sandbox)
        .map(|old| (old, sandbox));
    (now != was.verdict || sandboxes.is_some()).then(|| Change {
        tool: was.tool.clone(),
        subject: words::subject(&was.tool, &was.input).into_owned(),
        was: was.verdict,
        now,
        sandboxes,
        rule,
        reason,
    })
}

fn print(out: &mut impl Write, changes: &[Repeated], replayed: u64) -> io::Result<()> {
    use std::cmp::Ordering::{Equal, Greater, Less};
    let headings = [
        (Less, "Looser"),
        (Greater, "Stricter"),
        (Equal, "In another sandbox"),
    ];
    for (direction, heading) in headings {
        let group = changes
            .iter()
            .filter(|it| it.change.now.cmp(&it.change.was) == direction);
        let mut group = group.peekable();
        if group.peek().is_none() {
            continue;
        }
        writeln!(out, "{heading}:")?;
        for Repeated { times, change, .. } in group {
            let Change {
                tool,
                subject,
                was,
                now,
                sandboxes,
                rule,
                ..
            } = change;
            let shift = match sandboxes {
                Some((old, new)) => format!("{old} → {new}"),
                None => format!("{was:5} → {now:5}"),
            };
            let repeats = if *times > 1 {
                format!(", {times} times")
            } else {
                String::new()
            };
            let rule = rule.as_deref().unwrap_or("no rule");
            writeln!(
                out,
                "  {}",
                visible(&format!("{shift}  {tool}  {subject}  ({rule}{repeats})"))
            )?;
        }
        writeln!(out)?;
    }
    let changed: u64 = changes.iter().map(|repeated| repeated.times).sum();
    writeln!(
        out,
        "{changed} of {} would be judged differently.",
        count(replayed, "call")
    )
}
