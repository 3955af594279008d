//! `toolgate agent`: the built-in coding agent, headless, at a terminal or in the background.

pub mod background;
mod commands;
mod event_printer;
mod headless;
mod interactive;
pub mod keyboard;
mod person;
pub mod view;

use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use nix::poll::{PollFd, PollFlags, poll};
use toolgate_agent::background::{Dispatch, Work};
use toolgate_agent::{Archive, Choices, Conversation};
use toolgate_engine::Setup;
use toolgate_engine::setup::Effort;

pub use self::commands::is_command;
use self::headless::Format;
use crate::common::{Flags, ToolFlags, block_on, one_of};
use crate::style;

/// The longest prompt on standard input: more than any model's window holds.
const MAX_PROMPT_BYTES: u64 = 8 << 20;

const INPUT_WAIT_SECONDS: u16 = 3;

const EXAMPLES: &str = "\
Needs ANTHROPIC_API_KEY. ANTHROPIC_BASE_URL names another server that speaks the Messages API.

With -p it exits with 0, 1 (it did not finish), 125 (it did not start) or 126 (--fail-on-deny).

Examples:
  toolgate agent
  toolgate agent -p 'Review the last commit' --read-only --fail-on-deny
  toolgate agent --continue
  toolgate agent --bg --name flaky 'Find out why the login test is flaky'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What to do. With -p, piped input is added to it
    prompt: Vec<String>,

    /// Do the task with nobody to ask, print the answer and exit
    #[arg(short, long)]
    print: bool,

    /// The model: an id, or opus, sonnet, haiku or fable [default: opus]
    #[arg(long)]
    model: Option<String>,

    /// How hard the model thinks
    #[arg(long, value_parser = one_of::<Effort>(&["low", "medium", "high", "xhigh", "max"]))]
    effort: Option<Effort>,

    /// Stop after this many replies to one prompt
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_turns: Option<u32>,

    #[command(flatten)]
    tools: ToolFlags,

    /// Only read, until you accept a plan
    #[arg(long)]
    plan: bool,

    /// Go on with this workspace's last conversation
    #[arg(short, long = "continue", conflicts_with = "resume")]
    continue_last: bool,

    /// Go on with a saved conversation
    #[arg(short, long, value_name = "NAME|ID")]
    resume: Option<String>,

    /// Name the conversation, for --resume and `toolgate agents`
    #[arg(short, long, value_parser = name)]
    name: Option<String>,

    /// Share the session with the devices that are paired with `toolgate remote`
    #[arg(long, conflicts_with_all = ["print", "bg"])]
    remote_control: bool,

    /// What -p prints
    #[arg(
        long,
        value_enum,
        default_value = "text",
        requires = "print",
        help_heading = "With -p"
    )]
    output_format: Format,

    /// Put the API's own stream events in stream-json too
    #[arg(long, requires = "print", help_heading = "With -p")]
    include_partial_messages: bool,

    /// Show each call on standard error
    #[arg(long, help_heading = "With -p")]
    verbose: bool,

    /// Exit with 126, after a summary, if any call was denied or its sandbox refused something
    #[arg(long, requires = "print", help_heading = "With -p")]
    fail_on_deny: bool,

    /// How long to wait for news of jobs that the model leaves running
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = crate::run::duration, requires = "print", help_heading = "With -p")]
    wait_for_jobs: Duration,

    /// Work in the background: print an id for `toolgate agents`, and return
    #[arg(
        long,
        visible_alias = "background",
        conflicts_with = "print",
        help_heading = "In the background"
    )]
    bg: bool,

    /// Run one command, with no model
    #[arg(
        long,
        value_name = "LINE",
        allow_hyphen_values = true,
        requires = "bg",
        help_heading = "In the background"
    )]
    #[arg(conflicts_with_all = ["prompt", "print", "plan", "continue_last", "resume", "tools"])]
    exec: Option<String>,

    /// Work in this workspace, not in a worktree
    #[arg(long, requires = "bg", help_heading = "In the background")]
    in_place: bool,

    #[command(flatten)]
    flags: Flags,
}

fn name(text: &str) -> Result<String> {
    let name = text.trim();
    ensure!(
        (1..=100).contains(&name.chars().count()),
        "a name has 1 to 100 characters"
    );
    ensure!(
        !name.contains(char::is_control),
        "a name is one line of plain text"
    );
    Ok(name.to_owned())
}

impl Args {
    fn choices(&self) -> Choices {
        Choices {
            model: self.model.clone(),
            effort: self.effort,
            max_turns: self.max_turns,
            tools: self.tools.names(),
        }
    }

    /// The id of the saved conversation to go on with, if there is to be one.
    fn saved(&self, setup: &Setup) -> Result<Option<String>> {
        let archive = Archive::new(&setup.dirs);
        Ok(match &self.resume {
            Some(wanted) => Some(archive.find(wanted, setup.workspace())?),
            None if self.continue_last => Some(archive.latest(setup.workspace())?),
            None => None,
        })
    }

    fn conversation(&self, setup: &Setup) -> Result<Conversation> {
        let mut conversation = match self.saved(setup)? {
            Some(id) => Conversation::resume(setup, &id)?,
            None => Conversation::new(setup),
        };
        self.name
            .iter()
            .for_each(|name| conversation.set_name(name));
        Ok(conversation)
    }

    fn dispatch(&self, setup: Setup, prompt: Option<String>) -> Result<Dispatch> {
        let work = match (&self.exec, self.saved(&setup)?, prompt) {
            (Some(line), ..) => Work::Command(line.clone()),
            (None, Some(id), prompt) => Work::Continue { id, prompt },
            (None, None, Some(task)) => Work::Task(task),
            (None, None, None) => anyhow::bail!("--bg needs a task, or --exec LINE"),
        };
        Ok(Dispatch {
            setup,
            work,
            name: self.name.clone(),
            choices: self.choices(),
            plan: self.plan,
            in_place: self.in_place,
        })
    }
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let setup = args.flags.setup()?;
    let prompt = Some(args.prompt.join(" ")).filter(|prompt| !prompt.trim().is_empty());
    if args.bg {
        block_on(background::dispatch(args.dispatch(setup, prompt)?))?;
        Ok(ExitCode::SUCCESS)
    } else if args.print {
        let prompt = with_piped_input(prompt)?;
        block_on(headless::run(args, setup, prompt))
    } else {
        block_on(interactive::run(args, setup, prompt))
    }
}

/// The prompt, followed by whatever is piped in, as in `git diff | toolgate agent -p Review`.
fn with_piped_input(prompt: Option<String>) -> Result<String> {
    let mut bytes = Vec::new();
    if !io::stdin().is_terminal() && (prompt.is_none() || has_input()?) {
        let input = DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .build(io::stdin());
        let read = input.take(MAX_PROMPT_BYTES + 1).read_to_end(&mut bytes);
        let length = read.context("standard input cannot be read")?;
        ensure!(
            length as u64 <= MAX_PROMPT_BYTES,
            "the prompt is longer than {} MiB",
            MAX_PROMPT_BYTES >> 20
        );
    }
    let text = String::from_utf8_lossy(&bytes);
    let whole = format!(
        "{}\n\n{}",
        prompt.unwrap_or_default(),
        text.replace("\r\n", "\n")
    );
    ensure!(
        !whole.trim().is_empty(),
        "-p needs a prompt, as an argument or on standard input"
    );
    Ok(whole.trim().to_owned())
}

/// Whether standard input becomes readable in time. A CI runner may leave it open and never write.
fn has_input() -> Result<bool> {
    let input = io::stdin();
    let ready = poll(
        &mut [PollFd::new(input.as_fd(), PollFlags::POLLIN)],
        INPUT_WAIT_SECONDS * 1000,
    )?;
    if ready == 0 {
        style::warning(&format!(
            "nothing came on standard input in {INPUT_WAIT_SECONDS} s, so it is not read; `</dev/null` skips the wait"
        ));
    }
    Ok(ready > 0)
}
