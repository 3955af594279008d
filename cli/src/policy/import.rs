//! `toolgate policy import`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytes;
use toolgate_engine::{head, json};
use toolgate_policy::grant::resolve;
use toolgate_policy::import::{self, Options};

use crate::style;

/// The largest settings file, in bytes.
const MAX_BYTES: u64 = 2 << 20;

const HEADER: &str = "\
# Imported from Claude Code's settings, where read-only commands need no rule.
# To have the same under --policy, add `use readonly`.
";

/// The rules get a file of their own, since one file cannot have two defaults.
pub const EXAMPLE: &str = "  toolgate policy import .claude/settings.json > .toolgate/claude.policy
  echo 'use \"claude.policy\"' >> .toolgate/policy
  toolgate trust";

#[derive(clap::Args)]
#[command(after_help = format!("Example:\n{EXAMPLE}"))]
pub struct Args {
    /// A settings.json or settings.local.json
    file: PathBuf,

    /// Leave out everything that loosens
    #[arg(long)]
    restrictions_only: bool,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let options = Options {
        root: root(&args.file)?,
        restrictions_only: args.restrictions_only,
    };
    let read = || {
        let mut settings = settings(&args.file)?;
        crate::hook::rules::own_asks::strip(&mut settings);
        anyhow::Ok(import::claude(&settings, &options)?)
    };
    let imported = read().with_context(|| format!("cannot import {}", args.file.display()))?;
    write!(io::stdout(), "{HEADER}\n{}", imported.text)?;
    for warning in &imported.warnings {
        let first_line = head(warning.rule.lines().next().unwrap_or_default(), 80);
        let is_cut = first_line.len() < warning.rule.len();
        let more = if is_cut { "…" } else { "" };
        style::warning(&format!(
            "{} `{first_line}{more}` was {}",
            warning.decision, warning.message
        ));
    }
    if imported.text.is_empty() {
        style::warning("the file has no `permissions` or `sandbox` to import");
    }
    Ok(ExitCode::SUCCESS)
}

fn settings(path: &Path) -> Result<serde_json::Value> {
    let text = io::read_to_string(DecodeReaderBytes::new(
        File::open(path)?.take(MAX_BYTES + 1),
    ))?;
    ensure!(
        text.len() as u64 <= MAX_BYTES,
        "it is longer than the limit of 2 MiB"
    );
    json::from_str(text.trim_start_matches('\u{feff}')).context("it is not JSON")
}

/// What a leading `/` in the file's rules stands for: the project, or `~/.claude` in the user's own settings.
fn root(file: &Path) -> Result<&'static str> {
    let folder = std::path::absolute(file)?.parent().map(resolve);
    let is_users =
        std::env::home_dir().is_some_and(|home| folder == Some(resolve(&home.join(".claude"))));
    Ok(if is_users { "~/.claude" } else { "." })
}
