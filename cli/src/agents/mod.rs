//! `toolgate agents`: watching and steering background sessions.

mod attach;
mod board;
mod log;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use toolgate_agent::background::{Answer, Ask, Client, Place, Record, Sessions, State, Topic};
use toolgate_engine::{Approval, head, visible};

use self::log::Log;
use crate::agent::background::client;
use crate::approver::terminal;
use crate::common::{Flags, block_on};
use crate::show::{age, write_json};
use crate::style::{self, BOLD};

const EXAMPLES: &str = "\
With no command it shows the board. The policy flags apply to what is dispatched from there.

Examples:
  toolgate agent --bg --name flaky 'Find out why the login test is flaky'
  toolgate agents
  toolgate agents approve flaky
  toolgate agents reply flaky 'Now add a regression test'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    /// Print the sessions as a JSON list
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
struct Target {
    /// The session: its name, its id, or the start of that
    #[arg(value_name = "ID|NAME")]
    session: String,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print what a session has said and done
    Logs {
        #[command(flatten)]
        target: Target,
        /// Go on printing until it has ended
        #[arg(short, long)]
        follow: bool,
    },
    /// Join its conversation; leaving does not stop it
    Attach(Target),
    /// Tell it something, or answer its question
    Reply {
        #[command(flatten)]
        target: Target,
        /// What to say
        #[arg(required = true, allow_hyphen_values = true)]
        text: Vec<String>,
    },
    /// Show the call that it is blocked on, and let that call run
    Approve {
        #[command(flatten)]
        target: Target,
        /// Also save the rule that it suggests
        #[arg(long)]
        always: bool,
        /// Save it in the workspace's policy, and not in your own
        #[arg(long, requires = "always")]
        share: bool,
        /// Only if it still waits on this request, as `logs` or --json named it
        #[arg(long, value_name = "TOKEN")]
        request: Option<String>,
    },
    /// Refuse the call that it is blocked on
    Deny {
        #[command(flatten)]
        target: Target,
        /// What the model is told
        reason: Vec<String>,
    },
    /// End its calls and its worker, and keep all else
    Stop(Target),
    /// Go on from its saved conversation
    Respawn(Target),
    /// Delete it and its worktree, and keep its transcript
    Rm {
        #[command(flatten)]
        target: Target,
        /// Delete uncommitted and unmerged work too
        #[arg(short, long)]
        force: bool,
    },
}

pub fn main(args: Args) -> Result<ExitCode> {
    let client = client()?;
    match args.command {
        Some(command) => block_on(steer(&client, command))?,
        None if !args.json && io::stdin().is_terminal() && io::stdout().is_terminal() => {
            block_on(board::run(&client, &args.flags))?
        }
        None => list(&client.sessions, args.json)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(sessions: &Sessions, as_json: bool) -> Result<()> {
    let (records, faults) = sessions.list()?;
    for fault in faults {
        let remedy = "`toolgate agents rm --force ID` drops that session";
        style::warning(&format!("{fault}; {remedy}"));
    }
    let mut out = io::stdout().lock();
    if as_json {
        let list = serde_json::to_vec_pretty(&Value::from_iter(records.iter().map(summary)))?;
        return Ok(write_json(&mut out, &list)?);
    }
    for [state, name, id, age, denials, action] in records.iter().map(cells) {
        let action = head(&action, 80);
        writeln!(
            out,
            "{id}  {state:<7}  {name:<24}  {age:>4}  {denials:>9}  {action}"
        )?;
    }
    Ok(())
}

fn summary(record: &Record) -> Value {
    let branch = match &record.place {
        Place::Worktree(worktree) => Some(&worktree.branch),
        Place::InPlace | Place::Supplied(_) => None,
    };
    json!({
        "id": record.id,
        "session_id": record.session_id,
        "name": record.name,
        "state": record.state,
        "cwd": record.cwd,
        "branch": branch,
        "started": record.started,
        "last_action": record.last_action,
        "denials": record.denials,
        "waiting": record.waiting,
    })
}

/// A session's row: its state, name, id, age, denials and last action.
fn cells(record: &Record) -> [String; 6] {
    let action = match record.waiting.as_ref().map(|ask| &ask.topic) {
        Some(Topic::Question(question)) => question.question.clone(),
        Some(Topic::Approval(request)) => {
            let call = toolgate_engine::ToolUse::new("", "", request.input.clone());
            format!("Approve {}? {}", request.name, head(&call.gist(), 200))
        }
        None => record.last_action.clone(),
    };
    let elapsed = jiff::Timestamp::now().duration_since(record.started);
    let denials = match record.denials {
        0 => String::new(),
        denials => format!("{denials} denied"),
    };
    let age = age(elapsed.try_into().unwrap_or_default());
    [
        record.state.to_string(),
        record.name.clone(),
        record.id.clone(),
        age,
        denials,
        action,
    ]
    .map(|cell| visible(&cell).into_owned())
}

impl Command {
    fn target(&self) -> &str {
        match self {
            Self::Logs { target, .. }
            | Self::Attach(target)
            | Self::Reply { target, .. }
            | Self::Approve { target, .. }
            | Self::Deny { target, .. }
            | Self::Stop(target)
            | Self::Respawn(target)
            | Self::Rm { target, .. } => &target.session,
        }
    }
}

async fn steer(client: &Client, command: Command) -> Result<()> {
    let id = client.sessions.find(command.target()).inspect_err(|_| {
        // The name that was meant may be in a record that cannot be read.
        let (_, faults) = client.sessions.list().unwrap_or_default();
        for fault in faults {
            style::warning(&fault.to_string());
        }
    })?;
    let record = || client.sessions.get(&id);
    let outcome = match command {
        Command::Logs { follow, .. } => return Log::new(&record()?)?.print(client, follow).await,
        Command::Attach(_) => return attach::run(client, &id).await,
        Command::Reply { text, .. } => reply(client, &record()?, &text.join(" ")).await?,
        Command::Approve {
            always,
            share,
            request,
            ..
        } => {
            let record = record()?;
            let (ask, name) = (awaited(&record)?, &record.name);
            let verdict = match &ask.topic {
                _ if request.is_some_and(|token| token != ask.token) => {
                    bail!("{name} now waits on another request; `toolgate agents logs` shows it")
                }
                Topic::Question(_) => {
                    bail!("{name} asks a question; answer it with `toolgate agents reply`")
                }
                Topic::Approval(request) if always && request.suggestion.is_none() => {
                    bail!("no rule can be saved for this call; approve it without --always")
                }
                Topic::Approval(_) if share => Approval::Share,
                Topic::Approval(_) if always => Approval::Always,
                Topic::Approval(_) => Approval::Once,
            };
            show_and_answer(client, &record, verdict).await?
        }
        Command::Deny { reason, .. } => {
            let reason = Some(reason.join(" ")).filter(|reason| !reason.is_empty());
            show_and_answer(client, &record()?, Approval::No(reason)).await?
        }
        Command::Stop(_) => stop(client, &id).await?,
        Command::Respawn(_) => respawn(client, &record()?).await?,
        Command::Rm { force, .. } => remove(client, &id, force).await?,
    };
    writeln!(anstream::stdout(), "{BOLD}{}{BOLD:#}", visible(&outcome))?;
    Ok(())
}

async fn show_and_answer(client: &Client, record: &Record, verdict: Approval) -> Result<String> {
    write!(anstream::stdout(), "{}", log::request(awaited(record)?))?;
    answer(client, record, verdict).await
}

/// Gives a verdict on the request that `record` shows, and says which.
async fn answer(client: &Client, record: &Record, verdict: Approval) -> Result<String> {
    let is_no = matches!(verdict, Approval::No(_));
    let (token, answer) = (&awaited(record)?.token, Answer::Verdict(verdict));
    client.answer(&record.id, token, answer).await?;
    Ok(if is_no { "Denied." } else { "Approved." }.to_owned())
}

fn awaited(record: &Record) -> Result<&Ask> {
    let (name, state) = (&record.name, record.state);
    let idle = || format!("{name} is {state}, and waits for no answer");
    record.waiting.as_ref().with_context(idle)
}

/// Sends `text` as a prompt, or as the answer to what the session waits on. A reply denies a waiting call
/// and never approves it, since a script may have sent the reply before that call was made.
async fn reply(client: &Client, record: &Record, text: &str) -> Result<String> {
    let Some(ask) = &record.waiting else {
        client.say(&record.id, text).await?;
        return Ok(format!("Sent to {}.", record.name));
    };
    let (words, outcome) = match &ask.topic {
        Topic::Question(question) => (
            terminal::choose(question, text.trim()).map_err(anyhow::Error::msg)?,
            "Answered.",
        ),
        Topic::Approval(_) => (
            text.to_owned(),
            "The waiting call was denied, with your words as the reason.",
        ),
    };
    client
        .answer(&record.id, &ask.token, Answer::Words(words))
        .await?;
    Ok(outcome.to_owned())
}

async fn stop(client: &Client, id: &str) -> Result<String> {
    client.stop(id).await?;
    let record = client.sessions.get(id)?;
    Ok(format!("{} is {}.", record.name, record.state))
}

async fn respawn(client: &Client, record: &Record) -> Result<String> {
    Ok(match record.state {
        State::Done if record.command.is_none() => {
            format!("{} is done; a reply gives it more to do.", record.name)
        }
        State::Working | State::Blocked => format!("{} is running already.", record.name),
        _ => {
            client.respawn(&record.id).await?;
            format!("{} goes on.", record.name)
        }
    })
}

async fn remove(client: &Client, id: &str, force: bool) -> Result<String> {
    let Some(record) = client.remove(id, force).await? else {
        return Ok(format!(
            "Removed {id}. Any worktree of it is left; `git worktree list` shows it."
        ));
    };
    let mut text = format!("Removed {}.", record.name);
    if let Place::Supplied(folder) = &record.place {
        text += &format!(" {} is the hook's, and is left as it is.", folder.display());
    }
    if record.command.is_none() {
        text += &format!(
            " Its conversation is kept: toolgate agent --resume {}",
            record.session_id
        );
    }
    Ok(text)
}
