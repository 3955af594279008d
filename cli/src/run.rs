//! `toolgate run`: one Bash call, on the caller's own input and output.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use toolgate_engine::wrap::{self, Asked};
use toolgate_engine::{
    Builder, CallOptions, Decision, ESCAPE_FIELD, Engine, Op, Options, Permissions, Refusal,
    ToolResult, ToolUse,
};

use crate::approver::{self, Kind};
use crate::common::{Flags, Interrupts, block_on, exit, without_nulls};
use crate::style::{self, BAD, WARY};
use crate::{denials, show};

/// The most refusals that are listed. The log has the rest.
const LISTED_REFUSALS: usize = 8;

const EXAMPLES: &str = "\
Exits with the command's status, or with 124 (timed out), 125 (toolgate failed) or 126 (denied).

Examples:
  toolgate run -c 'git status && git diff | head'
  toolgate run --default allow -- cargo test
  toolgate run --write ~/notes -c 'cp report.md ~/notes/'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A line for bash
    #[arg(
        short = 'c',
        value_name = "LINE",
        allow_hyphen_values = true,
        required_unless_present = "argv"
    )]
    line: Option<String>,

    /// A program and its arguments, which no shell expands
    #[arg(trailing_var_arg = true, conflicts_with = "line")]
    argv: Vec<String>,

    /// End the command after this long, such as 90s or 10m [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,

    /// What the command is for, for the prompt and the log
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,

    /// Ask to read this path too
    #[arg(long, value_name = "PATH")]
    read: Vec<String>,

    /// Ask to change this path too
    #[arg(long, value_name = "PATH")]
    write: Vec<String>,

    /// Ask to reach this host too
    #[arg(long, value_name = "HOST")]
    net: Vec<String>,

    /// Ask to run with no sandbox
    #[arg(long)]
    unsandboxed: bool,

    /// Give the command a terminal of its own [default: if input and output are terminals]
    #[arg(long, overrides_with = "no_tty")]
    tty: bool,

    /// Give the command pipes
    #[arg(long, overrides_with = "tty")]
    no_tty: bool,

    /// Who answers when the policy says to ask: terminal, remote or none [default: the terminal, if there is one]
    #[arg(long, value_enum, hide_possible_values = true)]
    approver: Option<Kind>,

    /// Sum up a denial for CI, and exit with 126 even if only the sandbox refused something
    #[arg(long)]
    fail_on_deny: bool,

    #[command(flatten)]
    flags: Flags,
}

/// A number of seconds, or a number with a unit.
pub fn duration(text: &str) -> Result<Duration> {
    let text = match text.parse::<f64>() {
        Ok(_) => &format!("{text}s"),
        Err(_) => text,
    };
    Ok(text.parse::<jiff::SignedDuration>()?.try_into()?)
}

impl Args {
    fn input(&self) -> Result<Value> {
        let command = match &self.line {
            Some(line) => line.clone(),
            None => shlex::try_join(self.argv.iter().map(String::as_str))?,
        };
        let wanted = Permissions {
            read: self.read.clone(),
            write: self.write.clone(),
            net: self.net.clone(),
            sign: false,
        };
        let milliseconds =
            |timeout: Duration| u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX);
        Ok(without_nulls(json!({
            "command": command,
            "description": self.description,
            "timeout": self.timeout.map(milliseconds),
            "permissions": (!wanted.is_empty()).then_some(wanted),
            ESCAPE_FIELD: self.unsandboxed.then_some(true),
        })))
    }
}

pub fn main(args: Args) -> Result<ExitCode> {
    if let Some(socket) = std::env::var_os(wrap::SOCKET_VARIABLE) {
        return run_under_wrap(&args, socket.as_ref());
    }
    let setup = args.flags.setup()?;
    let tty = (args.tty || args.no_tty).then_some(args.tty);
    let (streams, approver) = approver::for_command(args.approver, tty, &setup, "run")?;
    let mut builder = Engine::builder(setup).interface("run");
    if let Some(approver) = approver {
        builder = builder.approver(approver);
    }
    let options = CallOptions {
        streams: Some(streams),
        ..CallOptions::default()
    };
    let (engine, result, status) =
        stream(builder, ToolUse::new("run", "Bash", args.input()?), options)?;
    if result.is_error
        && result.meta.decision != Decision::Deny
        && let Some(flag) = result.meta.refused.iter().find_map(flag_for)
    {
        style::note(&format!("to ask for that, use: {flag} …"));
    }
    let denied = args.fail_on_deny && denials::report(&engine);
    Ok(if denied { exit::DENIED } else { status }.into())
}

/// Handles `run` inside a wrapped program's sandbox, by forwarding it to the `toolgate wrap` outside.
fn run_under_wrap(args: &Args, socket: &Path) -> Result<ExitCode> {
    let read_only = args.flags.read_only;
    let is_plain = args.flags.options()
        == Options {
            read_only,
            ..Options::default()
        };
    anyhow::ensure!(
        is_plain && args.approver.is_none() && !args.tty && !args.fail_on_deny,
        "under `toolgate wrap` the policy, the log and the approver are that command's, and there is no --tty or --fail-on-deny"
    );
    let (id, input) = ("run".to_owned(), args.input()?);
    let command = wrap::Command {
        id,
        input,
        read_only,
    };
    Ok(forward(socket, Asked::Command(command))?.1.into())
}

/// Has the `toolgate wrap` at `socket` run a command, and reports on it as [`stream`] does.
pub fn forward(socket: &Path, asked: Asked) -> Result<(ToolResult, u8)> {
    let result = wrap::forward_command(socket, asked).context("asking the toolgate outside")?;
    explain(&result, &std::env::current_dir().unwrap_or_default());
    let status = status_of(&result);
    Ok((result, status))
}

/// Makes one streaming call, says on standard error what toolgate did to it, and finds the status to exit with.
pub fn stream(
    builder: Builder,
    request: ToolUse,
    mut options: CallOptions,
) -> Result<(Engine, ToolResult, u8)> {
    block_on(async {
        let mut interrupts = Interrupts::catch()?;
        let engine = builder.build()?;
        let cancel = options.cancel.insert(CancellationToken::new()).clone();
        let call = engine.call_with(request, options);
        let (result, signal) = interrupts.cancelling(&cancel, call).await;
        let status = signal.unwrap_or_else(|| status_of(&result));
        engine.shutdown().await;
        explain(&result, engine.workspace());
        Ok((engine, result, status))
    })
}

/// The status to exit with after a command.
pub fn status_of(result: &ToolResult) -> u8 {
    let meta = &result.meta;
    match meta.exit_code {
        _ if meta.failed => exit::FAILED,
        _ if meta.decision == Decision::Deny => exit::DENIED,
        _ if meta.timed_out => exit::TIMED_OUT,
        Some(code) => u8::try_from(code).unwrap_or(exit::FAILED),
        // It passed a limit, and was killed.
        None => exit::SIGNALLED + 9,
    }
}

/// Says on standard error what toolgate did to a command.
pub fn explain(result: &ToolResult, workspace: &Path) {
    let meta = &result.meta;
    let denied = meta.decision == Decision::Deny;
    let text = result.content.text();
    if !text.is_empty() {
        style::remark(if denied || meta.failed { BAD } else { WARY }, &text);
    }
    if denied {
        return;
    }
    for refusal in meta.refused.iter().take(LISTED_REFUSALS) {
        style::remark(WARY, &show::refusal(refusal, workspace));
    }
    if let Some(more @ 1..) = meta.refused.len().checked_sub(LISTED_REFUSALS) {
        style::warning(&format!(
            "and {more} more; `toolgate audit show` lists them"
        ));
    }
}

/// The start of a `toolgate run` line that would ask for what was refused, if it can be granted.
fn flag_for(refusal: &Refusal) -> Option<String> {
    let flag = match refusal.op {
        Op::Read => "--read",
        Op::Write => "--write",
        Op::Connect => "--net",
        Op::Exec | Op::Signal | Op::Sign => return None,
    };
    let target = shlex::try_quote(&refusal.target).ok()?;
    refusal
        .grantable
        .then(|| format!("toolgate run {flag} {}", toolgate_engine::visible(&target)))
}
