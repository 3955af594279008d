//! Runs a permitted line in bash, for the tools that take one.

mod pipe;
mod relayed;
mod streams;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::unix::pipe::Sender;
use toolgate_sandboxes::process::{Command, DISK_RESERVE, End, Outcome, Running};

pub(crate) use pipe::{Control, OutputPipe};
pub(crate) use streams::is_same_file;

use crate::audit::Status;
use crate::pipeline::Permit;
use crate::program::{bash_arguments, find_bash};
use crate::subject::Subject;
use crate::terminal::JOB_CONTROL;
use crate::tool::{Fault, Output, ToolError, bail};

/// Nobody is there to page through output, edit a message or type a password.
const NON_INTERACTIVE: [(&str, &str); 7] = [
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
];
/// After a commit, git runs `gc` in the background, where the call's end would kill it while it holds a lock.
const NO_DETACHING: (&str, &str) = ("GIT_CONFIG_PARAMETERS", "'gc.autoDetach=false'");

const STOPPED: &str = "Stopped before it finished.";
const DISK_FULL: &str = "The command was ended by `limit disk`, because it was filling a disk that \
    is nearly full. What it wrote is still there.";
const STRAGGLERS: &str = "A process was still running when the shell exited, and was ended. \
    To keep one, run it as a background call.";

/// Who types at a command's terminal, if it has one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Terminal {
    None,
    /// A model, or a script that sends its keys down a pipe.
    Program,
    /// A person, who has pagers, editors and Ctrl-Z.
    Person,
}

/// A line that is running.
pub(crate) struct Shell {
    running: Running,
    control: Arc<Control>,
}

impl Shell {
    /// Starts the line that `permit` was issued for. No other line can be started with it.
    pub(crate) async fn start(
        permit: &Permit,
        control: &Arc<Control>,
        stdio: [OwnedFd; 3],
        terminal: Terminal,
        timeout: Option<Duration>,
    ) -> Result<Self, ToolError> {
        let Subject::Line { text, .. } = permit.subject() else {
            bail!("this call was not judged as a command");
        };
        let setup = permit.session().setup();
        let mut argv = bash_arguments(text);
        if terminal == Terminal::Person {
            let monitor = ["bash", "--norc", "--noediting", "-ic", "--", JOB_CONTROL];
            argv.splice(..0, monitor.map(Into::into));
        }
        let command = Command {
            program: find_bash(&setup.env)?,
            argv,
            cwd: permit.cwd().to_owned(),
            env: environment(permit, &setup.env, terminal),
            stdio,
            has_terminal: terminal != Terminal::None,
            timeout,
        };
        let launcher = &permit.session().shared.launcher;
        let confinement = permit.confinement();
        let running = match control.lingers {
            true => launcher.spawn_lingering(command, confinement).await?,
            false => launcher.spawn(command, confinement).await?,
        };
        let control = Arc::clone(control);
        Ok(Self { running, control })
    }

    async fn stop(&mut self) -> Outcome {
        self.running.stop();
        self.running.wait().await
    }

    /// Waits until no process is left, and reports how the line ended. The caller fills in the text.
    pub(crate) async fn finish(mut self, permit: &Permit) -> Output {
        let stopping = &self.control.stopping;
        let waited = stopping.run_until_cancelled(self.running.wait()).await;
        let mut outcome = match waited {
            Some(outcome) => outcome,
            None => self.stop().await,
        };
        self.control.ended.cancel();
        outcome.cwd.take_if(|cwd| cwd == permit.cwd());
        // JSON, and so a result or a log record, cannot hold a path that is not UTF-8.
        let unnameable = outcome.cwd.take_if(|cwd| cwd.to_str().is_none());
        let mut output = conclude(outcome);
        if unnameable.is_some() {
            output.note("The shell moved to a folder whose name is not UTF-8; the next call does not start there.");
        }
        output
    }
}

/// The variables that the engine gives a command, on top of those that its sandbox passes on.
fn environment(
    permit: &Permit,
    own: &[(OsString, OsString)],
    terminal: Terminal,
) -> Vec<(OsString, OsString)> {
    let has_person = terminal == Terminal::Person;
    let is_preference = |name: &OsStr| NON_INTERACTIVE.iter().any(|(known, _)| name == *known);
    // An escape gets every variable, and a person keeps their pager and editor. `deny env` binds both.
    let denials = &permit.grant().denials;
    let is_passed = |(name, _): &&(OsString, OsString)| {
        (permit.is_escape() || (has_person && is_preference(name)))
            && denials.of_variable(&name.to_string_lossy()).is_none()
    };
    let mut env: Vec<_> = own.iter().filter(is_passed).cloned().collect();
    // Of two values for one variable, the command gets the last.
    let mut set = |(name, value): (&str, &str)| env.push((name.into(), value.into()));
    if has_person {
        // A pager that saved its history in the home would end every trial with a question.
        set(("LESSHISTFILE", "-"));
    } else {
        NON_INTERACTIVE.into_iter().for_each(&mut set);
    }
    if terminal == Terminal::Program && permit.streams().is_none() {
        set(("TERM", "dumb"));
    }
    set(NO_DETACHING);
    env.push(("PWD".into(), permit.cwd().into()));
    env
}

/// Standard input with nothing in it.
pub(crate) fn no_input() -> io::Result<OwnedFd> {
    File::open("/dev/null").map(OwnedFd::from)
}

/// Standard input that the engine feeds, and the end to write to.
fn input_pipe() -> io::Result<(OwnedFd, Option<Sender>)> {
    let (reader, writer) = io::pipe()?;
    Ok((reader.into(), Some(Sender::from_owned_fd(writer.into())?)))
}

fn conclude(outcome: Outcome) -> Output {
    let (status, exit_code, note) = match &outcome.end {
        End::Exited(0) => (Status::Ok, Some(0), None),
        End::Exited(code) => (Status::Error, Some(*code), None),
        End::Signalled(signal) => (Status::Error, Some(128 + signal), None),
        End::NeedsMore => (Status::NeedsMore, None, None),
        End::Stopped => (Status::Stopped, None, Some(STOPPED.to_owned())),
        End::Limit(it) if it == DISK_RESERVE => (Status::Limit, None, Some(DISK_FULL.to_owned())),
        End::Limit(limit) => (Status::Limit, None, Some(limit_exceeded(limit))),
        End::TimedOut(after) => {
            let note = format!(
                "Timed out: the time limit of {after:?} passed, and every process was ended."
            );
            (Status::TimedOut, None, Some(note))
        }
        End::Failed(cause) => {
            let note = format!("The sandbox failed, and the command was ended: {cause}");
            (Status::Error, None, Some(note))
        }
    };
    let exited = exit_code.is_some();
    let stragglers = (exited && outcome.stragglers).then(|| STRAGGLERS.to_owned());
    Output {
        exit_code,
        notes: note.into_iter().chain(stragglers).collect(),
        cwd: outcome.cwd.filter(|_| exited),
        fault: matches!(outcome.end, End::Failed(_)).then_some(Fault::WhileRunning),
        ..Output::ended(status, "")
    }
}

fn limit_exceeded(limit: &str) -> String {
    format!("The command passed the sandbox's `limit {limit}`, and was ended.")
}
