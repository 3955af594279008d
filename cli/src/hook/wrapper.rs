//! The line that a client runs in place of the model's, and what happens when it does.

use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use toolgate_engine::ticket::Ticket;
use toolgate_engine::wrap::{self, Asked};
use toolgate_engine::{CallOptions, Options, Streams};
use toolgate_policy::{Line, Word};

use super::Client;
use crate::common::exit;
use crate::style::{self, BAD, DIM};

// The arguments that [`line`] writes. Nobody else has a use for them.
#[derive(clap::Args)]
#[group(id = "wrapped")]
pub struct Args {
    #[arg(
        short = 'c',
        long,
        hide = true,
        allow_hyphen_values = true,
        requires = "ticket"
    )]
    line: Option<String>,

    #[arg(long, hide = true, requires = "line")]
    ticket: Option<PathBuf>,

    /// Write the directory that the command ends in to descriptor 3
    #[arg(long, hide = true, requires = "line")]
    tell_cwd: bool,
}

/// The command is spelled out, although the ticket has it, so that whoever is asked can read it.
pub fn line(client: Client, command: &str, ticket: &Path) -> Result<String> {
    let program = std::env::current_exe()?;
    let (program, ticket) = (quote_path(&program)?, quote_path(ticket)?);
    // Gemini CLI stops a command with `-c` once any tool's output has had that in it.
    let flag = if client == Client::Gemini {
        "--line"
    } else {
        "-c"
    };
    let run = format!(
        "{program} hook {flag} {} --ticket {ticket}",
        quote(command)?
    );
    if !client.keeps_directory() || !Line::parse(command).may_change_directory() {
        return Ok(run);
    }
    // The client's shell follows the sandboxed one, and ends with the same status.
    Ok(format!(
        "{{ tg_cwd=$({run} --tell-cwd 3>&1 >&4); tg_status=$?; }} 4>&1; \
         cd \"${{tg_cwd:-.}}\"; (exit $tg_status)"
    ))
}

/// The command in a line that [`line`] wrote for a client that does not keep its directory.
pub fn command_in(client: Client, text: &str) -> Option<String> {
    let parsed = text.contains(" --ticket ").then(|| Line::parse(text))?;
    let words: Vec<_> = parsed
        .commands()
        .flat_map(|it| it.words())
        .map(Word::text)
        .collect();
    let [_, _, _, command, _, ticket] = words[..] else {
        return None;
    };
    (line(client, command, ticket.as_ref()).ok()? == text).then(|| command.to_owned())
}

/// One pair of single quotes is the easiest to read, where that will do.
fn quote(text: &str) -> Result<String> {
    if text.contains('\'') {
        return Ok(shlex::try_quote(text)?.into_owned());
    }
    Ok(format!("'{text}'"))
}

fn quote_path(path: &Path) -> Result<String> {
    Ok(shlex::try_quote(&text_of(path)?)?.into_owned())
}

/// A path as a client's settings or shell must be given it.
pub fn text_of(path: &Path) -> Result<String> {
    let text = path.to_str().map(String::from);
    text.with_context(|| format!("{} is not UTF-8", path.display()))
}

/// The flags that `install` was given, for the hook in a file that stands for the workspace `below`.
pub fn hook_flags(options: &Options, below: Option<&str>) -> Result<Vec<String>> {
    let mut flags = Vec::new();
    for (flag, path) in [("--policy", &options.policy), ("--audit", &options.audit)] {
        if let Some(path) = path {
            flags.extend([flag.into(), text_of(path)?]);
        }
    }
    flags.extend(
        options
            .default
            .iter()
            .flat_map(|it| ["--default".into(), it.to_string()]),
    );
    flags.extend(
        options
            .tier
            .iter()
            .flat_map(|it| ["--tier".into(), it.to_string()]),
    );
    flags.extend(options.read_only.then(|| "--read-only".into()));
    flags.extend(
        below
            .iter()
            .flat_map(|top| ["--below", top])
            .map(String::from),
    );
    Ok(flags)
}

impl Args {
    /// Runs the command, if these are the arguments of a rewritten one.
    pub fn run(&self) -> Option<Result<ExitCode>> {
        Some(run(
            self.line.as_ref()?,
            self.ticket.as_ref()?,
            self.tell_cwd,
        ))
    }
}

fn run(command: &str, ticket: &Path, tell_cwd: bool) -> Result<ExitCode> {
    // Opened first, while that number cannot be a file of toolgate's own.
    let shell = tell_cwd.then(|| File::options().append(true).open("/dev/fd/3"));
    let shell = shell.transpose().context("descriptor 3")?;
    let (result, status) = if let Some((socket, number)) = wrap::ticket_at(ticket) {
        crate::run::forward(socket, Asked::Ticket(number, command.to_owned()))?
    } else {
        let (ticket, builder) = match Ticket::redeem(ticket, command).map_err(anyhow::Error::from) {
            Ok(redeemed) => redeemed,
            Err(error) => {
                style::remark(BAD, &format!("nothing ran: {error:#}"));
                return Ok(exit::DENIED.into());
            }
        };
        let options = CallOptions {
            streams: Some(Streams::inherited(Default::default())?.for_model()),
            clearance: Some(ticket.clearance),
            ..CallOptions::default()
        };
        let (_, result, status) = crate::run::stream(builder, ticket.request, options)?;
        (result, status)
    };
    if result.is_error && result.meta.refused.iter().any(|refusal| refusal.grantable) {
        style::remark(
            DIM,
            "if the task needs that, tell the user, who can grant it in the policy. Do not look for a way around it.",
        );
    }
    if let (Some(mut shell), Some(cwd)) = (shell, result.meta.cwd) {
        // The slash keeps a name that ends in a line break whole.
        shell.write_all(&[cwd.as_os_str().as_bytes(), b"/"].concat())?;
    }
    Ok(status.into())
}
