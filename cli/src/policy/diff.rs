//! `toolgate policy diff`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use toolgate_engine::visible;
use toolgate_policy::{Diff, Layer, Source};

use crate::style::{BAD, GOOD};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  toolgate policy diff <(git show main:.toolgate/policy) .toolgate/policy --exit-code"
)]
pub struct Args {
    /// The policy as it was; /dev/null if there was none
    old: PathBuf,

    /// The policy as it would be
    new: PathBuf,

    /// Exit with 1 if the new one allows anything that the old one did not
    #[arg(long)]
    exit_code: bool,

    /// Print one JSON object, with the lists `looser` and `stricter`
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let read = |path| Source::read(path, Layer::Trusted);
    let places = toolgate_engine::setup::places_here()?;
    let diff = Diff::of_files(&read(&args.old)?, &read(&args.new)?, &places)?;
    let mut out = anstream::stdout().lock();
    match args.json {
        true => crate::show::write_json(&mut out, &serde_json::to_vec(&diff)?)?,
        false => print(&mut out, &diff)?,
    }
    Ok(u8::from(args.exit_code && !diff.looser.is_empty()).into())
}

/// Lists what is looser, then what is stricter.
pub fn print(out: &mut impl Write, diff: &Diff) -> io::Result<()> {
    for (heading, sign, style, lines) in [
        ("Looser", '+', BAD, &diff.looser),
        ("Stricter", '-', GOOD, &diff.stricter),
    ] {
        if !lines.is_empty() {
            writeln!(out, "{heading}:")?;
        }
        for line in lines {
            writeln!(out, "  {style}{sign}{style:#} {}", visible(line))?;
        }
    }
    if *diff == Diff::default() {
        writeln!(out, "No change in what is allowed.")?;
    }
    Ok(())
}
