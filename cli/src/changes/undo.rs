//! `toolgate undo`, and what is said of an undo wherever it is asked for.

use std::collections::BTreeMap;
use std::fmt::{Display, Write as _};
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use toolgate_engine::undo::{Obstacle, OnConflict, Target, Undo};
use toolgate_engine::{Engine, count, visible};

use super::JournalFlags;
use super::draw::{call, name};
use crate::common::{Interrupts, block_on, failing_with_1};
use crate::style::{BAD, DIM, GOOD, WARY};

/// The most paths that are listed as put back, unless it is a dry run.
const SHORT_LIST: usize = 12;

const MORE: &str = "\
If a path has changed since the call, nothing is undone: those paths are named, and the status is 1.
An undo is itself a change, so `toolgate undo` with its id takes it back.";

#[derive(clap::Args)]
#[command(after_help = MORE)]
pub struct Args {
    /// The change whose id starts with this [default: the latest call that is not undone]
    #[arg(conflicts_with = "session")]
    id: Option<String>,

    /// Every call of the session whose id starts with this, and of its subagents
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    session: Option<String>,

    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Leave the paths that cannot be put back, and do the rest
    #[arg(long)]
    skip_conflicts: bool,

    /// Put back paths that have changed since too. What they hold is kept in the undo's change
    #[arg(long, conflicts_with = "skip_conflicts")]
    force: bool,

    #[command(flatten)]
    flags: JournalFlags,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    failing_with_1(block_on(run(args)))
}

async fn run(args: &Args) -> Result<u8> {
    let target = match (&args.id, &args.session) {
        (Some(id), _) => Target::Change(id.clone()),
        (None, Some(id)) => Target::Session(id.clone()),
        (None, None) => Target::Latest,
    };
    let on_conflict = match (args.force, args.skip_conflicts) {
        (true, _) => OnConflict::Overwrite,
        (_, true) => OnConflict::Skip,
        _ => OnConflict::Stop,
    };
    let engine = Engine::builder(args.flags.setup()?)
        .interface("undo")
        .build()?;
    let undo = plan(&engine, &target, on_conflict)?;
    let text = if args.dry_run {
        describe(&undo, engine.workspace(), true)
    } else {
        // Half an undo helps nobody, so Ctrl-C lets it finish.
        let _held = Interrupts::catch()?;
        carry_out(&engine, Arc::clone(&undo)).await?
    };
    write!(anstream::stdout(), "{text}")?;
    Ok((args.force && !undo.obstacles.is_empty()).into())
}

/// Works out an undo. It is an error if a conflict stops it, or if it has been done already.
pub fn plan(engine: &Engine, target: &Target, on_conflict: OnConflict) -> Result<Arc<Undo>> {
    let undo = engine.plan_undo(target, on_conflict)?;
    if on_conflict == OnConflict::Stop && !undo.obstacles.is_empty() {
        let paths = count(undo.obstacles.len(), "path");
        let mut text = format!("nothing was undone, because {paths} cannot be put back:\n");
        for (path, why) in &undo.obstacles {
            writeln!(text, "  {}: {why}", name(path, engine.workspace()))?;
        }
        let which = match (target, undo.changes.last()) {
            (Target::Session(id), _) => format!("--session {id}"),
            (_, Some((change, _))) => change.id().to_owned(),
            (_, None) => String::new(),
        };
        text += &format!("`toolgate undo {which}` with --skip-conflicts does the rest");
        if undo.obstacles.iter().any(|it| it.1 == Obstacle::Changed) {
            text += ", and with --force overwrites what has changed";
        }
        bail!(text);
    }
    if let [(change, entries)] = undo.changes.as_slice()
        && let Some(by) = change.undone_by.as_ref().filter(|_| entries.is_empty())
    {
        bail!("{} has been undone already, by {by}", change.id());
    }
    Ok(Arc::new(undo))
}

/// Carries out an undo, and says what it did.
pub async fn carry_out(engine: &Engine, undo: Arc<Undo>) -> Result<String> {
    let done = engine.undo(None, Arc::clone(&undo)).await?;
    let mut text = describe(&undo, engine.workspace(), false);
    if let Some(id) = done.id.filter(|_| done.count > 0) {
        writeln!(text, "{DIM}`toolgate undo {id}` takes this back.{DIM:#}")?;
    }
    Ok(text)
}

fn describe(undo: &Undo, workspace: &Path, is_dry_run: bool) -> String {
    let (verb, limit) = match is_dry_run {
        true => ("Would undo", usize::MAX),
        false => ("Undid", SHORT_LIST),
    };
    let (mut text, mut paths) = (String::new(), BTreeMap::new());
    for (change, entries) in &undo.changes {
        let (id, call) = (visible(change.id()), call(change));
        text += &format!("{verb} {WARY}{id}{WARY:#}  {call}\n");
        for entry in entries {
            let is_gits = entry.path.iter().any(|name| name == ".git");
            paths.insert((is_gits, &entry.path), entry.before.is_some());
        }
    }
    for ((_, path), is_restored) in paths.iter().take(limit) {
        let (style, word) = match is_restored {
            true => (GOOD, "restore"),
            false => (BAD, "remove "),
        };
        let _ = writeln!(text, "  {style}{word}{style:#}  {}", name(path, workspace));
    }
    if let more @ 1.. = paths.len().saturating_sub(limit) {
        let _ = writeln!(text, "  {DIM}… and {more} more{DIM:#}");
    }
    let mut leave = |path: &Path, why: &dyn Display| {
        let name = name(path, workspace);
        text += &format!("  {WARY}leave{WARY:#}    {name}: {why}\n");
    };
    for (path, why) in &undo.obstacles {
        leave(path, why);
    }
    for folder in &undo.regenerable {
        leave(folder, &"its tool can make it again");
    }
    text
}
