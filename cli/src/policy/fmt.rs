//! `toolgate policy fmt`.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use toolgate_engine::setup::{POLICY_FILE, PROJECT_FOLDER, replace_file};
use toolgate_engine::{Options, Setup, visible};
use toolgate_policy::{Layer, Source, format};

use crate::style;

#[derive(clap::Args)]
pub struct Args {
    /// The files, or - for standard input [default: the workspace's policy]
    files: Vec<PathBuf>,

    /// Change nothing; exit with 1 if a file is not laid out
    #[arg(long)]
    check: bool,

    /// The same as naming the file
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,

    /// The workspace [default: the nearest folder upward with .toolgate]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let mut files: Vec<_> = args.files.iter().chain(&args.policy).cloned().collect();
    if files.is_empty() {
        let setup = Setup::load(&Options {
            workspace: args.workspace.clone(),
            ..Options::default()
        })?;
        files.push(setup.dirs.project.join(POLICY_FILE));
    }
    let mut is_tidy = true;
    for path in &files {
        is_tidy &= match path == Path::new("-") {
            true => filter(args.check)?,
            false => file(path, args.check)?,
        };
    }
    Ok(super::status(is_tidy || !args.check))
}

/// Formats standard input to standard output, and says whether it was laid out already.
fn filter(check: bool) -> Result<bool> {
    let text = io::read_to_string(io::stdin()).context("standard input")?;
    let source = Source::new("standard input", text, Layer::Trusted);
    let tidy = format(&source)?;
    if !check {
        io::stdout().write_all(tidy.as_bytes())?;
    }
    Ok(tidy == source.text)
}

/// Formats a file in place, and says whether it was laid out already.
fn file(path: &Path, check: bool) -> Result<bool> {
    let source = Source::read(path, Layer::Trusted)?;
    let tidy = format(&source)?;
    if tidy == source.text {
        return Ok(true);
    }
    if !check {
        replace(path, &tidy).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let state = if check { "not" } else { "now" };
    writeln!(
        anstream::stdout(),
        "{} is {state} laid out",
        visible(&source.name)
    )?;
    if !check && path.iter().any(|part| part == PROJECT_FOLDER) {
        style::warning("any change withdraws a workspace's trust; run `toolgate trust` again");
    }
    Ok(false)
}

/// Swaps the whole file at once: a policy that was cut short would still load, without its last denials.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    replace_file(&path, text.as_bytes(), path.metadata()?.mode())
}
