//! The `/commands`. They are handled here, and are not sent to the model.

use std::fmt::Write;

use toolgate_agent::{Agent, Error};
use toolgate_engine::changes::Viewer;
use toolgate_engine::undo::{OnConflict, Target};
use toolgate_engine::{head, visible, visible_lines};

use self::Command::Report;
use crate::changes::{session, undo};
use crate::show::age;
use crate::style::{self, BAD, BOLD, DIM};

/// A command.
#[derive(Clone, Copy)]
pub enum Command {
    /// A command that changes nothing, and the function that makes its text.
    Report(fn(&Agent) -> String),
    Compact,
    Undo,
    Plan,
    Clear,
    Background,
    RemoteControl,
    Exit,
}

/// Each command's name and its line in `/help`.
const COMMANDS: [(&str, &str, Command); 14] = [
    ("context", "What fills the context window", Report(context)),
    ("diff", "What this session has changed", Report(diff)),
    (
        "undo",
        "Take back its latest change; or `all`, or a change's id",
        Command::Undo,
    ),
    ("tasks", "The background jobs", Report(tasks)),
    (
        "policy",
        "The policy in force, and its sandboxes",
        Report(policy),
    ),
    ("hooks", "The hooks in force", Report(hooks)),
    ("plan", "Turn plan mode on or off", Command::Plan),
    (
        "compact",
        "Replace the conversation with a summary; say what to keep after it",
        Command::Compact,
    ),
    (
        "clear",
        "Start a new conversation, and end the jobs",
        Command::Clear,
    ),
    (
        "bg",
        "Go on in the background; say what to do after it",
        Command::Background,
    ),
    (
        "remote-control",
        "Share this session with your paired devices, or stop sharing it",
        Command::RemoteControl,
    ),
    ("help", "This list", Report(help)),
    ("exit", "Leave, as Ctrl-D does", Command::Exit),
    ("quit", "The same", Command::Exit),
];

/// What a typed line is.
pub enum Line<'a> {
    /// A prompt for the model. It may name a skill.
    Prompt,
    /// A command, and what follows its name.
    Command(Command, &'a str),
    /// It looks like a command, and there is none with this name.
    Unknown(&'a str),
}

pub fn parse<'a>(line: &'a str, agent: &Agent) -> Line<'a> {
    let Some(line) = line.strip_prefix('/') else {
        return Line::Prompt;
    };
    let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    match COMMANDS.iter().find(|(known, ..)| *known == name) {
        Some((.., command)) => Line::Command(*command, rest.trim()),
        // A prompt may start with an absolute path or a skill's name.
        None if name.contains(['/', '.'])
            || agent.skills().iter().any(|skill| skill.name == name) =>
        {
            Line::Prompt
        }
        None => Line::Unknown(name),
    }
}

/// Whether a line starts with one of these commands.
pub fn is_command(line: &str) -> bool {
    let name = line
        .strip_prefix('/')
        .and_then(|line| line.split_whitespace().next());
    COMMANDS.iter().any(|(known, ..)| Some(*known) == name)
}

/// Runs a `/command` under `-p`, and returns its output. `None` if the line is a prompt for the model.
pub async fn run_unattended(line: &str, agent: &mut Agent) -> Result<Option<String>, Error> {
    let text = match parse(line.trim(), agent) {
        Line::Prompt => return Ok(None),
        Line::Command(Report(report), _) => report(agent),
        Line::Command(Command::Compact, focus) => compact(agent, focus).await?,
        Line::Command(..) => {
            return Err(Error::NotAPrompt(
                "that command is for an interactive session".to_owned(),
            ));
        }
        Line::Unknown(name) => return Err(Error::NotAPrompt(unknown(name))),
    };
    Ok(Some(anstream::adapter::strip_str(&text).to_string()))
}

pub fn unknown(name: &str) -> String {
    let name = visible(name);
    format!("there is no command or skill /{name}; /help lists them")
}

pub async fn compact(agent: &mut Agent, focus: &str) -> Result<String, Error> {
    let before = agent.budget().messages;
    Ok(match agent.compact(focus).await? {
        true => format!(
            "The messages went from about {before} tokens to about {}.\n",
            agent.budget().messages
        ),
        false => "There is nothing to compact.\n".to_owned(),
    })
}

/// Takes changes back, and says how that went.
pub async fn undo(agent: &mut Agent, which: &str) -> Result<String, Error> {
    let session = agent.engine.id().to_owned();
    let target = match which {
        "" => Target::LatestOf(session),
        "all" => Target::Session(session),
        id => Target::Change(id.to_owned()),
    };
    let undone = async {
        let plan = undo::plan(&agent.engine, &target, OnConflict::Stop)?;
        anyhow::Ok((undo::carry_out(&agent.engine, plan.clone()).await?, plan))
    };
    match undone.await {
        Ok((text, plan)) => agent.tell_of_undo(&plan).and(Ok(text)),
        Err(error) => Ok(failure(&error)),
    }
}

fn diff(agent: &Agent) -> String {
    let viewer = Viewer::new(&agent.engine.judge());
    session::diff(&viewer, agent.engine.id()).unwrap_or_else(|error| failure(&error))
}

pub fn failure(error: &dyn std::fmt::Display) -> String {
    style::labelled(BAD, &error.to_string())
}

fn help(agent: &Agent) -> String {
    let skills = agent.skills();
    let commands = COMMANDS.iter().map(|(name, about, _)| (*name, *about));
    let skills = skills.iter().map(|it| (&*it.name, &*it.description));
    let mut text = String::new();
    for (name, about) in commands.chain(skills) {
        let (name, about) = (visible(name), visible(head(about, 100)));
        let _ = writeln!(text, "  {BOLD}/{name:<14}{BOLD:#} {about}");
    }
    text + &format!(
        "  {DIM}Ctrl-C stops the model or the running call, and keeps the conversation.{DIM:#}\n"
    )
}

fn context(agent: &Agent) -> String {
    let budget = agent.budget();
    let percent = budget.total.saturating_mul(100) / budget.window;
    let mut text = format!(
        "{BOLD}About {} of {} tokens ({percent}%){BOLD:#} for {}; compacted at {}\n",
        budget.total,
        budget.window,
        visible(agent.model()),
        budget.limit
    );
    let messages = [("Messages", &Vec::new(), budget.messages)];
    let lists = [("System prompt", &budget.system), ("Tools", &budget.tools)];
    let lists =
        lists.map(|(title, parts)| (title, parts, parts.iter().map(|(_, tokens)| tokens).sum()));
    for (title, parts, tokens) in lists.into_iter().chain(messages) {
        let _ = writeln!(text, "{tokens:>9}  {title}");
        for (name, tokens) in parts {
            let _ = writeln!(text, "{DIM}{tokens:>9}    {}{DIM:#}", visible(name));
        }
    }
    if !budget.deferred.is_empty() {
        let names = visible(&budget.deferred.join(", ")).into_owned();
        let _ = writeln!(text, "{:>9}  Deferred tools, not counted: {names}", "-");
    }
    let used = agent.spending().usage();
    let (written, cached) = (used.output_tokens, used.cache_read_input_tokens);
    let read = used.total() - written;
    text + &format!(
        "{DIM}So far: {read} tokens read, {cached} of them from the cache, and {written} written{DIM:#}\n"
    )
}

fn tasks(agent: &Agent) -> String {
    let mut text = String::new();
    for job in agent.engine.jobs() {
        let state = job.end.as_deref().unwrap_or("running");
        let (id, age, what) = (job.id, age(job.age), visible(&job.description));
        let _ = writeln!(text, "  {BOLD}{id:<4}{BOLD:#} {state:<13} {age:>4}  {what}");
    }
    or_none(text, "background tasks")
}

fn policy(agent: &Agent) -> String {
    let (setup, judge) = (agent.engine.setup(), agent.engine.judge());
    let mut text = String::new();
    for layer in &setup.sources.layers {
        let standing = format!("{:?}", layer.layer).to_lowercase();
        let name = visible(&layer.name);
        let _ = writeln!(text, "{BOLD}{name}{BOLD:#} {DIM}{standing}{DIM:#}");
        let lines = (1..).zip(layer.text.lines());
        for (number, line) in lines.filter(|(_, line)| !line.trim().is_empty()) {
            let _ = writeln!(text, "{DIM}{number:>4}{DIM:#}  {}", visible_lines(line));
        }
    }
    if let Some(default) = setup.options.default {
        let _ = writeln!(text, "{BOLD}--default{BOLD:#} {default}");
    }
    let built_in = ["readonly", "workspace"].map(|name| judge.policy().sandbox(name));
    for grant in built_in.into_iter().flatten() {
        let _ = writeln!(text, "{BOLD}sandbox {}{BOLD:#}", grant.name);
        for line in grant.describe() {
            let _ = writeln!(text, "      {}", visible(&line));
        }
    }
    if judge.policy().is_read_only() {
        text += "This session only reads now: everything runs in readonly.\n";
    }
    let log = setup.log.to_string_lossy();
    text + &format!("{DIM}log: {}{DIM:#}\n", visible(&log))
}

fn hooks(agent: &Agent) -> String {
    let setup = agent.engine.setup();
    let hooks = setup.config.hooks.iter();
    let lines = hooks.map(|hook| format!("  {}\n", visible(&hook.to_string())));
    or_none(lines.collect(), "hooks")
}

fn or_none(list: String, what: &str) -> String {
    match list.is_empty() {
        true => format!("There are no {what}.\n"),
        false => list,
    }
}
