//! `toolgate hook`: the `PreToolUse` hook of Claude Code and Codex.
//!
//! The client carries out its own calls, so the hook only reviews them. A command is the exception:
//! it is rewritten to come back here with a [`ticket`], and is then run in its sandbox.

mod client;
mod reading;
mod rules;
mod search;
mod wrapper;

use std::io::{Read, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use serde_json::Value;
use toolgate_engine::audit::Kind;
use toolgate_engine::json::{self, Excess};
use toolgate_engine::ticket::{self, Ticket};
use toolgate_engine::{ClientCall, Decision, Engine, Options, Review, Subject, ToolResult};
use toolgate_policy::Basis;

pub use self::client::Client;
use self::client::{Answer, Event};
use crate::common::{self, Flags, block_on};
use crate::style::{self, BAD};

/// The only status that makes every client refuse the call.
const BLOCK: u8 = 2;
const MAX_EVENT_BYTES: u64 = 64 << 20;

const MORE: &str = "\
Reads one PreToolUse event on standard input, and prints the verdict. Any failure exits with 2, which
blocks the call. The PostToolUse event of a file tool completes its change in the journal.
`toolgate install claude` and `toolgate install codex` set this up.";

#[derive(clap::Args)]
#[command(after_help = MORE)]
pub struct Args {
    /// The agent that is calling
    #[arg(long, value_enum, default_value_t)]
    client: Client,

    #[command(flatten)]
    wrapped: wrapper::Args,

    #[command(flatten)]
    flags: Flags,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    if let Some(ran) = args.wrapped.run() {
        return ran;
    }
    Ok(blocking_on_failure(|| respond(args)))
}

/// Runs `respond`. However that fails, the process ends with the status that blocks the call.
fn blocking_on_failure(respond: impl FnOnce() -> Result<()>) -> ExitCode {
    // A panic's usual status would let the call through.
    std::panic::set_hook(Box::new(|panic| {
        style::remark(
            BAD,
            &format!("the call is blocked, because the hook {panic}"),
        );
        std::process::exit(BLOCK.into());
    }));
    match respond() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            style::error(&error.context("the call is blocked"));
            BLOCK.into()
        }
    }
}

fn respond(args: &Args) -> Result<()> {
    let (event, excess) = read_event()?;
    if let Some(took) = event.took() {
        let guard = Guard::new(args, &event);
        // The call is over, so there is nothing to block.
        if let Err(error) = guard.and_then(|it| Ok(it.engine.carried_out(event.request(), took)?)) {
            style::error(&error.context("the call's change was not recorded"));
        }
        return Ok(());
    }
    let guard = Guard::new(args, &event)?;
    if let Some(excess) = excess {
        guard.engine.refuse_unread(event.request(), &excess);
        return Err(excess.into());
    }
    let answer = guard
        .answer()
        .unwrap_or_else(|Denied(reason)| Answer::denial(reason));
    if let Some(reply) = args.client.reply(answer) {
        let mut out = std::io::stdout().lock();
        out.write_all(format!("{reply}\n").as_bytes())?;
        out.flush()?;
    }
    Ok(())
}

/// The event. If it passes a limit, only its outline, and that limit.
fn read_event() -> Result<(Event, Option<Excess>)> {
    let mut text = String::with_capacity(4096);
    let mut input = std::io::stdin().lock().take(MAX_EVENT_BYTES);
    input
        .read_to_string(&mut text)
        .context("the event cannot be read")?;
    ensure!(input.limit() > 0, "the event is larger than 64 MiB");
    let text = text.trim_start_matches('\u{feff}');
    let excess = json::check(text.as_bytes()).err();
    let event = match excess {
        None => serde_json::from_str(text),
        Some(_) => serde_json::from_value(json::outline(text.as_bytes())),
    };
    Ok((
        event.context("the input is not a PreToolUse event")?,
        excess,
    ))
}

/// Why a call goes no further.
struct Denied(String);

impl From<Box<ToolResult>> for Denied {
    fn from(result: Box<ToolResult>) -> Self {
        Self(result.content.text().into_owned())
    }
}

/// The review of one event.
struct Guard<'a> {
    client: Client,
    event: &'a Event,
    engine: Engine,
    rules: Vec<rules::Layer>,
}

impl<'a> Guard<'a> {
    fn new(args: &Args, event: &'a Event) -> Result<Self> {
        let client = args.client;
        // A client whose directory has been removed goes back to where it started, once it may run something.
        let cwd = event.cwd.as_ref().and_then(|cwd| cwd.canonicalize().ok());
        let project = client
            .project()
            .or_else(|| cwd.clone())
            .map_or_else(std::env::current_dir, Ok)?;
        let cwd = cwd.unwrap_or_else(|| project.clone());
        let mut options = Options {
            cwd: Some(project.clone()),
            ..args.flags.options()
        };
        options.read_only |= event.is_planning() && reading::can_change(&event.tool_name);
        let setup = common::load(&options)?;
        setup.warnings.iter().for_each(|text| style::warning(text));
        let rules = rules::load(client, &project, &setup)?;
        let builder = ticket::session(
            setup,
            rules.iter().map(rules::Layer::source),
            cwd,
            &event.session_id,
        )
        .transcript(event.transcript_path.clone().unwrap_or_default());
        Ok(Self {
            client,
            event,
            engine: builder.build()?,
            rules,
        })
    }

    fn answer(&self) -> Result<Answer, Denied> {
        let review = self.review()?;
        let mut answer = Answer {
            decision: review.decision(),
            reason: explain(&review),
            input: review
                .is_rewritten()
                .then(|| review.request().input.clone()),
            notes: review.notes().to_vec(),
        };
        if answer.decision == Some(Decision::Ask) && !self.client.can_ask() {
            let reason = how_to_allow(&review);
            return Err(review.refuse(reason).into());
        }
        if review.request().name == "Grep" {
            match search::without_hidden_files(&review, &self.engine) {
                Ok(Some(search)) => {
                    answer.input = Some(search.input);
                    answer.notes.push(search.note);
                }
                Ok(None) => {}
                Err(error) => return Err(review.refuse(format!("{error:#}")).into()),
            }
        }
        let is_command = matches!(review.ruling().subject, Subject::Line { .. });
        let request = review.request().clone();
        let clearance = review.conclude()?;
        if is_command {
            let setup = self.engine.setup();
            let rules = self.rules.iter().map(rules::Layer::source);
            let ticket = Ticket::new(&setup, self.engine.id(), rules, &request, clearance);
            let wrapped = ticket
                .issue(&setup)
                .map_err(anyhow::Error::from)
                .and_then(|path| wrapper::line(self.client, ticket.command(), &path));
            let wrapped = wrapped.map_err(|error| Denied(format!("Nothing ran: {error:#}")))?;
            answer.input = Some(with_field(request.input, "command", wrapped));
        }
        Ok(answer)
    }

    fn review(&self) -> Result<Review, Denied> {
        let read = |request: &_| {
            let rules = self.rules.iter().flat_map(|layer| &layer.input_rules);
            Ok(ClientCall {
                input_rules: rules.cloned().collect(),
                ..reading::read(request, self.event, &self.engine)?
            })
        };
        let mut reviewing = std::pin::pin!(self.engine.review(self.event.request(), read));
        // Only toolgate's own hooks are ever waited for, and a runtime takes time to start.
        if self.engine.setup().config.hooks.is_empty()
            && let Some(reviewed) = reviewing.as_mut().now_or_never()
        {
            return Ok(reviewed?);
        }
        let reviewed = block_on(reviewing.map(Ok));
        Ok(reviewed.map_err(|error| Denied(format!("{error:#}")))??)
    }
}

fn with_field(mut input: Value, name: &str, value: String) -> Value {
    if let Value::Object(fields) = &mut input {
        fields.insert(name.to_owned(), value.into());
    }
    input
}

/// What the person who is asked should know.
fn explain(review: &Review) -> String {
    let ruling = review.ruling();
    let reason = review.reason().trim_end_matches('.');
    match (&ruling.subject, ruling.kind) {
        (_, Kind::Unsandboxed) => format!(
            "This would run with NO sandbox, and with every file, variable and host that you have. {reason}."
        ),
        (Subject::Line { .. }, _) => {
            format!("{reason}. It runs in the sandbox `{}`.", ruling.sandbox())
        }
        _ => format!("{reason}."),
    }
}

/// The denial that takes the place of a question, for a client that cannot put one.
fn how_to_allow(review: &Review) -> String {
    let ruling = review.ruling();
    let is_asked_by_rule = ruling.verdict.basis == Basis::Rule(Decision::Ask);
    let asking = ruling.verdict.rule.as_ref().filter(|_| is_asked_by_rule);
    let remedy = match (asking, review.suggestion()) {
        (Some(rule), _) => format!("change the rule at {rule}, or do this themselves"),
        (None, Some(rule)) => format!("add `{rule}` to .toolgate/policy and run `toolgate trust`"),
        (None, None) => "add a rule for it to .toolgate/policy and run `toolgate trust`".to_owned(),
    };
    format!(
        "{}. That needs approval, which Codex does not let a hook ask for. Tell the user, who can {remedy}.",
        review.reason().trim_end_matches('.')
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The handler ends its process, so the test runs itself again in one of its own.
    #[test]
    fn a_panic_blocks_the_call() {
        const IS_CHILD: &str = "TOOLGATE_TEST_PANICS";
        if std::env::var_os(IS_CHILD).is_some() {
            blocking_on_failure(|| panic!("a bug"));
        }
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        child.args(["a_panic_blocks_the_call", "--nocapture"]);
        let done = child.env(IS_CHILD, "1").output().unwrap();
        assert_eq!(done.status.code(), Some(2), "{done:?}");
        assert!(String::from_utf8_lossy(&done.stderr).contains("the call is blocked"));
    }
}
