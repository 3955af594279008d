//! `toolgate init`: a first policy that fits the project.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};
use toolgate_engine::setup::{CONFIG_FILE, POLICY_FILE};
use toolgate_engine::{Options, Setup, visible};
use toolgate_policy::grant::Ruling;
use toolgate_policy::{Access, Grant};

use crate::style;

/// The most protected files that are listed.
const MAX_LISTED: usize = 20;

/// A kind of project: the files that give it away, its statement, what that does, and an example.
struct Kind {
    markers: &'static [&'static str],
    statement: &'static str,
    remark: &'static str,
    example: &'static str,
}

#[rustfmt::skip]
const KINDS: &[Kind] = &[
    Kind { markers: &[".git"], statement: "use git", example: "git commit -m fix",
           remark: "local work; pushing and destroying history ask" },
    Kind { markers: &["Cargo.toml"], statement: "use cargo", example: "cargo test",
           remark: "build, test, lint" },
    Kind { markers: &["package.json"], statement: "use npm", example: "npm test",
           remark: "the build, test and lint scripts" },
    Kind { markers: &["pyproject.toml", "setup.py", "setup.cfg", "requirements.txt"], statement: "use python", example: "pytest",
           remark: "test, lint, check types" },
    Kind { markers: &["go.mod", "go.work"], statement: "use go", example: "go test ./...",
           remark: "build, test, vet" },
    Kind { markers: &["Makefile", "GNUmakefile"], statement: "allow Bash \"make\", \"make all|build|test|check|lint\"", example: "make test",
           remark: "the usual targets" },
];

#[derive(clap::Args)]
pub struct Args {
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
        style::warning(&format!(
            "{} is there already, and was left as it is",
            path.display()
        ));
        return Ok(ExitCode::FAILURE);
    }
    let is_present = |kind: &&Kind| {
        kind.markers
            .iter()
            .any(|marker| workspace.join(marker).exists())
    };
    let text = policy(&KINDS.iter().filter(is_present).collect::<Vec<_>>());
    let write = || {
        fs::create_dir_all(folder)
            .and_then(|()| File::create_new(&path)?.write_all(text.as_bytes()))
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;

    let mut out = anstream::stdout().lock();
    let shown = path.to_string_lossy();
    // Trust would cover an existing `config.toml` too, which `init` did not write.
    if folder.join(CONFIG_FILE).symlink_metadata().is_ok() {
        writeln!(
            out,
            "Wrote {}. Read it and {CONFIG_FILE}, then run `toolgate trust`.",
            visible(&shown)
        )?;
    } else {
        setup.trust()?;
        writeln!(
            out,
            "Wrote {} and trusted it. After a change, run `toolgate policy test` and `toolgate trust`.",
            visible(&shown)
        )?;
    }
    if workspace.join(".claude/settings.json").exists() {
        writeln!(
            out,
            "To bring your Claude Code rules: toolgate policy import .claude/settings.json >> .toolgate/policy"
        )?;
    }
    list_protected(&mut out, workspace, &setup.policy()?.readonly())?;
    Ok(ExitCode::SUCCESS)
}

fn policy(kinds: &[&Kind]) -> String {
    let statements: String = kinds
        .iter()
        .map(|kind| format!("{}  # {}\n", kind.statement, kind.remark))
        .collect();
    let examples: String = kinds
        .iter()
        .map(|kind| format!("    allow Bash \"{}\"\n", kind.example))
        .collect();
    format!(
        include_str!("init.policy"),
        statements = statements,
        examples = examples
    )
}

/// Commands will be refused these files, which surprises a user whose tests read one.
fn list_protected(out: &mut impl Write, workspace: &Path, grant: &Grant) -> Result<()> {
    let protection = |name: &Path| {
        [(Access::Read, "read"), (Access::Write, "change")]
            .into_iter()
            .find_map(|(access, verb)| {
                let Ruling::Protected(why) = grant.path(&workspace.join(name), access) else {
                    return None;
                };
                Some(format!(
                    "{}: commands cannot {verb} it ({why})",
                    name.display()
                ))
            })
    };
    let names = tracked(workspace);
    let names = names
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty());
    let found: Vec<_> = names
        .filter_map(|name| protection(Path::new(OsStr::from_bytes(name))))
        .collect();
    if found.is_empty() {
        return Ok(());
    }
    writeln!(out, "\ngit tracks files that are protected:")?;
    found
        .iter()
        .take(MAX_LISTED)
        .try_for_each(|line| writeln!(out, "  {}", visible(line)))?;
    if let more @ 1.. = found.len().saturating_sub(MAX_LISTED) {
        writeln!(out, "  and {more} more")?;
    }
    writeln!(
        out,
        "A sandbox that names one lifts its protection: sandbox tests from workspace {{ read \"./.env.test\" }}"
    )?;
    Ok(())
}

/// The files that git tracks, each ended by a NUL. Outside a repository there are none.
fn tracked(workspace: &Path) -> Vec<u8> {
    // The repository's configuration could name a program for git to start.
    let mut git = Command::new("git");
    git.args(["-c", "core.fsmonitor=false", "ls-files", "-z"])
        .current_dir(workspace)
        .stdin(Stdio::null());
    git.output().map(|output| output.stdout).unwrap_or_default()
}
