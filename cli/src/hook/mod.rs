//! `toolgate hook`: what a guarded agent, the client, runs before and after each tool call.
//!
//! The client carries out its own calls, so the hook only reviews them. A command is the exception:
//! it is rewritten to come back here with a [`ticket`], and is then run in its sandbox.

mod caller;
mod client;
mod dialect;
pub mod dropped;
mod event;
mod mentions;
mod outdated;
mod outside;
mod reading;
pub mod rules;
pub mod search;
mod wrapper;

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;
use serde_json::Value;
use toolgate_engine::audit::Kind;
use toolgate_engine::ticket::{self, Ticket};
use toolgate_engine::wrap::SOCKET_VARIABLE;
use toolgate_engine::{Decision, Engine, Options, Review, Subject, ToolResult, ToolUse};
use toolgate_policy::Basis;
use toolgate_policy::grant::resolve;

use self::client::Answer;
pub use self::client::Client;
use self::event::Event;
use self::outdated::Installed;
pub use self::outside::{HOOKED_VARIABLE, Outside};
pub use self::wrapper::{hook_flags, text_of};
use crate::common::{self, Flags, block_on};
use crate::style::{self, BAD};

/// The only status that makes every client refuse the call.
const BLOCK: u8 = 2;
const MAX_EVENT_BYTES: u64 = 64 << 20;

const MORE: &str = "\
Reads the event that comes before a tool call on standard input, and prints the verdict. Any failure
blocks the call. The event after a call completes a file tool's change in the journal, and shows
whether a command ran as it was rewritten. `toolgate install` sets this up.";

#[derive(clap::Args)]
#[command(after_help = MORE)]
pub struct Args {
    /// The agent that is calling
    #[arg(long, value_enum, default_value_t)]
    client: Client,

    /// Do nothing unless the agent was started in a subfolder of DIR
    #[arg(long, value_name = "DIR")]
    below: Option<PathBuf>,

    /// The hook runs once more for a command, without this flag, and can put a question then
    #[arg(long, hide = true)]
    asks_next: bool,

    /// The event is the user's prompt, and not a call
    #[arg(long, hide = true)]
    before_prompt: bool,

    /// The socket of the `toolgate wrap` that answers
    #[arg(long, hide = true)]
    via: Option<PathBuf>,

    #[command(flatten)]
    wrapped: wrapper::Args,

    #[command(flatten)]
    flags: Flags,
}

impl Args {
    fn installed(&self) -> Installed<'_> {
        Installed {
            options: self.flags.options(),
            below: self.below.as_deref(),
        }
    }
}

pub fn main(args: &Args) -> Result<ExitCode> {
    if let Some(ran) = args.wrapped.run() {
        return ran;
    }
    let what = if args.before_prompt { "prompt" } else { "call" };
    Ok(blocking_on_failure(what, || respond(args)))
}

/// Runs `respond`. However that fails, the process ends with the status that blocks `what`.
fn blocking_on_failure(what: &'static str, respond: impl FnOnce() -> Result<()>) -> ExitCode {
    // A panic's usual status would let the call through.
    std::panic::set_hook(Box::new(move |panic| {
        style::remark(
            BAD,
            &format!("the {what} is blocked, because the hook {panic}"),
        );
        std::process::exit(BLOCK.into());
    }));
    match respond() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            style::error(&error.context(format!("the {what} is blocked")));
            BLOCK.into()
        }
    }
}

fn respond(args: &Args) -> Result<()> {
    let text = read_input()?;
    if let (Some(top), Some(project)) = (&args.below, args.client.project()) {
        let project = resolve(&project);
        if project == *top || !project.starts_with(top) {
            return Ok(());
        }
    }
    let around = std::env::var_os(SOCKET_VARIABLE).map(PathBuf::from);
    if args.before_prompt {
        // Under `wrap`, the sandbox keeps the client from what is denied.
        return around.map_or_else(|| check_prompt(args), |_| Ok(()));
    }
    let event = Event::parse(&text, args.client)?;
    match (&args.via, around) {
        (Some(socket), _) => return print(outside::forward(socket, &event, text)?),
        (None, Some(_)) if std::env::var_os(HOOKED_VARIABLE).is_some() => return Ok(()),
        (None, Some(socket)) => return print(outside::forward(&socket, &event, text)?),
        (None, None) => {}
    }
    if let Some(took) = event.took() {
        return conclude(args, &event, took);
    }
    let answer = match Guard::new(args, &event) {
        Ok(guard) if let Some(excess) = event.excess => {
            guard.engine.refuse_unread(event.request(), &excess);
            return Err(excess.into());
        }
        // A denial alone would give the model another turn.
        Ok(guard) if let Some(why) = guard.outdated(args)? => {
            guard.engine.refuse_unread(event.request(), &why);
            let shown = format!("toolgate: {why}");
            let denial = event.client.reply(Answer::denial(why));
            let stop = denial.map(|it| with_field(it, "continue", false));
            return print(stop.map(|it| with_field(it, "stopReason", shown)));
        }
        Ok(guard) => guard
            .answer()
            .unwrap_or_else(|Denied(why)| Answer::denial(why)),
        // Of a hook that fails, Copilot CLI shows only the status.
        Err(error) if event.client == Client::Copilot => Answer::denial(format!("{error:#}")),
        Err(error) => return Err(error),
    };
    print(event.client.reply(answer))
}

/// Fails if the model must not get the user's prompt.
fn check_prompt(args: &Args) -> Result<()> {
    let project = (args.client.project()).map_or_else(std::env::current_dir, Ok)?;
    let setup = common::load(&Options {
        cwd: Some(project.clone()),
        ..args.flags.options()
    })?;
    let (_, blocks) = rules::load_all(args.client, &project, &[], Some(&[]), &setup)?;
    let why = outdated::objection(&setup.policy()?, &[], &blocks, &args.installed())?;
    why.map_or(Ok(()), |why| bail!(why))
}

fn print(reply: Option<impl std::fmt::Display>) -> Result<()> {
    if let Some(reply) = reply {
        let mut out = std::io::stdout().lock();
        out.write_all(format!("{reply}\n").as_bytes())?;
        out.flush()?;
    }
    Ok(())
}

/// Handles the event after a call.
fn conclude(args: &Args, event: &Event, took: Duration) -> Result<()> {
    if let Some(command) = event.command() {
        if event.wrapped.is_some() {
            return Ok(());
        }
        let setup = common::load(&args.flags.options())?;
        // If its ticket is still there, the client has run the command without toolgate.
        let waiting = ticket::waiting(&setup, &event.session_id);
        if waiting.iter().any(|(_, it)| it.command() == command) {
            dropped::note(event.client, &setup)?;
            bail!(dropped::objection(event.client, &setup).unwrap_or_default());
        }
        return Ok(());
    }
    let guard = Guard::new(args, event);
    // The call is over, so there is nothing to block.
    if let Err(error) = guard.and_then(|it| Ok(it.engine.carried_out(event.request(), took)?)) {
        style::error(&error.context("the call's change was not recorded"));
    }
    Ok(())
}

fn read_input() -> Result<String> {
    let mut text = String::with_capacity(4096);
    let mut input = std::io::stdin().lock().take(MAX_EVENT_BYTES);
    input
        .read_to_string(&mut text)
        .context("the event cannot be read")?;
    ensure!(input.limit() > 0, "the event is larger than 64 MiB");
    Ok(text)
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
    blocks: Vec<rules::own_asks::Block>,
    asks_next: bool,
}

impl<'a> Guard<'a> {
    fn new(args: &Args, event: &'a Event) -> Result<Self> {
        let client = event.client;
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
        let (rules, blocks) =
            rules::load_all(client, &project, &event.opencode_rules, None, &setup)?;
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
            blocks,
            asks_next: args.asks_next,
        })
    }

    /// Why the client's turn must end, if it must.
    fn outdated(&self, args: &Args) -> Result<Option<String>> {
        let judge = self.engine.judge();
        outdated::objection(judge.policy(), &self.rules, &self.blocks, &args.installed())
    }

    fn answer(&self) -> Result<Answer, Denied> {
        if let Some(answer) = self.answer_again() {
            return Ok(answer);
        }
        self.answer_to(self.review()?, |review, answer| {
            self.objection(review, answer)
        })
    }

    fn answer_to(
        &self,
        review: Review,
        objection: impl Fn(&Review, &Answer) -> Option<String>,
    ) -> Result<Answer, Denied> {
        let translation = self.event.translation.as_ref();
        let is_revised = review.is_rewritten() || translation.is_some_and(|it| it.is_revised);
        let is_command = matches!(review.ruling().subject, Subject::Line { .. });
        let mut answer = Answer {
            decision: review.decision(),
            reason: explain(&review),
            input: is_revised.then(|| review.request().input.clone()),
            notes: review.notes().to_vec(),
            is_command,
        };
        if review.request().name == "Grep" {
            match search::without_hidden_files(self.client, &review, &self.engine) {
                Ok(Some(search)) => {
                    answer.input = Some(search.input);
                    answer.notes.push(search.note);
                }
                Ok(None) => {}
                Err(error) => return Err(review.refuse(format!("{error:#}")).into()),
            }
        }
        if let Some(reason) = objection(&review, &answer) {
            return Err(review.refuse(reason).into());
        }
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
        if let Some(translation) = translation {
            answer.input = answer.input.map(|input| translation.undo(input));
        }
        Ok(answer)
    }

    /// Copilot CLI drops a rewrite that comes with a question. But it gives each hook what the one
    /// before has made of a command, so the first rewrites it and the next one asks, here.
    fn answer_again(&self) -> Option<Answer> {
        let line = self.event.wrapped.as_ref();
        let line = line.filter(|_| self.client == Client::Copilot && !self.asks_next)?;
        let waiting = ticket::waiting(&self.engine.setup(), &self.event.session_id);
        let (path, ticket) = waiting.into_iter().find(|(path, ticket)| {
            wrapper::line(self.client, ticket.command(), path).is_ok_and(|it| it == *line)
        })?;
        // A further hook need not ask again: after a no, the first one issues a new ticket.
        let is_asked = || {
            File::create_new(path.with_extension("asked"))
                .is_err_and(|error| error.kind() == ErrorKind::AlreadyExists)
        };
        let question = ticket.clearance.question();
        Some(Answer {
            decision: match question {
                Some(_) => (!is_asked()).then_some(Decision::Ask),
                None => Some(Decision::Allow),
            },
            is_command: true,
            ..Answer::denial(question.unwrap_or_else(|| "It has been judged.".into()))
        })
    }

    /// Why this client may not go on with a call that the policy does not deny.
    fn objection(&self, review: &Review, answer: &Answer) -> Option<String> {
        let is_command = answer.is_command;
        let can_ask = || match self.client {
            Client::Copilot if is_command => self.asks_next,
            Client::Copilot => answer.input.is_none(),
            client => client.can_ask(),
        };
        let is_stuck = answer.decision == Some(Decision::Ask) && !can_ask();
        let is_stopped = || dropped::objection(self.client, &self.engine.setup());
        (self.client.unfitness())
            .or_else(|| is_command.then(is_stopped).flatten())
            .or_else(|| is_stuck.then(|| how_to_allow(self.client, review)))
    }

    fn request(&self) -> ToolUse {
        let mut request = self.event.request();
        if self.client == Client::Copilot && self.event.translation.is_none() {
            request.name =
                reading::as_mcp_tool(&request.name, &self.engine).unwrap_or(request.name);
        }
        request
    }

    fn review(&self) -> Result<Review, Denied> {
        let read = |request: &_| reading::read(request, self.event, &self.engine);
        let mut reviewing = std::pin::pin!(self.engine.review(self.request(), read));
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

fn with_field(mut input: Value, name: &str, value: impl Into<Value>) -> Value {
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
fn how_to_allow(client: Client, review: &Review) -> String {
    let ruling = review.ruling();
    let is_asked_by_rule = ruling.verdict.basis == Basis::Rule(Decision::Ask);
    let asking = ruling.verdict.rule.as_ref().filter(|_| is_asked_by_rule);
    let remedy = match (asking, review.suggestion()) {
        (Some(rule), _) => format!("change the rule at {rule}, or do this themselves"),
        (None, Some(rule)) => format!("add `{rule}` to .toolgate/policy and run `toolgate trust`"),
        (None, None) => "add a rule for it to .toolgate/policy and run `toolgate trust`".to_owned(),
    };
    format!(
        "{}. That needs approval, which {} does not let a hook ask for here. Tell the user, who can {remedy}.",
        review.reason().trim_end_matches('.'),
        client.title()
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
            blocking_on_failure("call", || panic!("a bug"));
        }
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        child.args(["a_panic_blocks_the_call", "--nocapture"]);
        let done = child.env(IS_CHILD, "1").output().unwrap();
        assert_eq!(done.status.code(), Some(2), "{done:?}");
        assert!(String::from_utf8_lossy(&done.stderr).contains("the call is blocked"));
    }
}
