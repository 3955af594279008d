//! `toolgate changes`: which changes are shown, and what is said of the store.

use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use indicatif::HumanBytes;
use toolgate_engine::changes::{self, Held, Viewer};
use toolgate_engine::count;
use toolgate_engine::journal::{Bounds, Change};

use super::draw::{self, Detail};
use super::{JournalFlags, held, json};
use crate::show;
use crate::style::{self, BAD, DIM};

/// How many changes are listed when nothing else chooses them.
const LATEST: usize = 20;

#[derive(clap::Args)]
#[group(id = "list")]
pub struct Args {
    /// Show every path of the change whose id starts with this
    #[arg(conflicts_with_all = ["session", "max_count"])]
    id: Option<String>,

    /// Only the session whose id starts with this, and its subagents
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    session: Option<String>,

    /// Only the latest N [default: 20; all with --session or --json]
    #[arg(short = 'n', long, value_name = "N")]
    max_count: Option<usize>,

    /// Show the lines that changed
    #[arg(long)]
    diff: bool,

    /// Print each change with all of its paths, as JSON Lines
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, flags: &JournalFlags) -> Result<u8> {
    let viewer = flags.viewer()?;
    let (all, mut errors) = match &args.id {
        Some(id) => (vec![viewer.store().change(id)?], Vec::new()),
        None => viewer.store().changes()?,
    };
    let is_chosen = |change: &&Change| args.session.iter().all(|id| change.is_of_session(id));
    let chosen: Vec<_> = all.iter().rev().filter(is_chosen).collect();
    if let Some(id) = &args.session {
        ensure!(
            !chosen.is_empty(),
            "no change of a session `{id}` is kept for this workspace"
        );
    }
    let usual = (args.session.is_none() && !args.json).then_some(LATEST);
    let limit = args.max_count.or(usual).unwrap_or(usize::MAX);
    let mut out = anstream::AutoStream::new(
        Box::new(BufWriter::new(std::io::stdout())) as Box<dyn Write>,
        anstream::AutoStream::choice(&std::io::stdout()),
    );
    for change in chosen.iter().take(limit) {
        // One damaged list must not hide the others.
        if let Err(error) = show_one(&mut out, args, &viewer, change) {
            errors.push(error.downcast()?);
        }
    }
    if args.id.is_none() && !args.json {
        if let earlier @ 1.. = chosen.len().saturating_sub(limit) {
            let all = chosen.len();
            writeln!(
                out,
                "{DIM}… and {earlier} earlier; -n {all} lists all.{DIM:#}"
            )?;
        }
        let holdings = holdings(&all, &viewer.store().bounds);
        writeln!(out, "{DIM}{holdings}{DIM:#}")?;
    }
    out.flush()?;
    for error in &errors {
        style::remark(BAD, &error.to_string());
    }
    Ok((!errors.is_empty()).into())
}

fn show_one(out: &mut impl Write, args: &Args, viewer: &Viewer, change: &Change) -> Result<()> {
    let files = changes::files(std::slice::from_ref(change))?;
    if args.json {
        return json::write(out, viewer, change, &files, args.diff);
    }
    let detail = Detail {
        every_path: args.id.is_some(),
        lines: args.diff,
    };
    write!(out, "{}", draw::heading(change))?;
    if !files.is_empty() {
        draw::files(out, viewer, &files, detail)?;
    } else if Held::waiting_in(change)?.is_empty() {
        writeln!(out, " {DIM}The call itself changed nothing.{DIM:#}")?;
    }
    held::draw(out, change, viewer.workspace(), args.diff)?;
    if detail.every_path {
        for refusal in change.refusals()? {
            let refusal = show::refusal(&refusal, viewer.workspace());
            writeln!(out, " {BAD}✗{BAD:#} {refusal}")?;
        }
    }
    Ok(writeln!(out)?)
}

/// What the store holds of this workspace, and its bounds.
fn holdings(all: &[Change], bounds: &Bounds) -> String {
    let bytes = all.iter().map(|change| change.summary.bytes).sum();
    let held = format!(
        "The journal holds {} of this workspace, in {}.",
        count(all.len(), "change"),
        HumanBytes(bytes)
    );
    if !bounds.is_enabled {
        return held + " It keeps no new ones: `[journal] enabled` is false.";
    }
    format!(
        "{held} It keeps changes for {}, and {} for all workspaces.",
        count(bounds.max_age.as_secs() / (24 * 60 * 60), "day"),
        HumanBytes(bounds.max_bytes)
    )
}
