//! Runs a permitted line in bash, for the tools that take one.

mod pipe;
mod streams;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use toolgate_sandboxes::process::{Command, End, Outcome, Running};

pub(crate) use pipe::{Control, OutputPipe};

use crate::audit::Status;
use crate::pipeline::Permit;
use crate::program::{bash_arguments, find_bash};
use crate::subject::Subject;
use crate::tool::{Fault, Output, ToolError};

/// Nobody is there to page through output, edit a message or type a password.
const NON_INTERACTIVE: [(&str, &str); 8] = [
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    // After a commit git tidies up in the background, where the call's end would kill it holding a lock.
    ("GIT_CONFIG_PARAMETERS", "'gc.autoDetach=false'"),
];

/// A line that is running.
pub(crate) struct Shell {
    running: Running,
    control: Arc<Control>,
}

/// The result of a line that did not start.
pub(crate) fn not_started(cause: ToolError) -> Output {
    Output {
        fault: Some(Fault::BeforeStart),
        ..Output::ended(Status::Error, format!("Nothing ran: {cause}"))
    }
}

impl Shell {
    /// Starts the line that `permit` was issued for. No other line can be started with it.
    pub(crate) async fn start(
        permit: &Permit,
        control: &Arc<Control>,
        stdio: [OwnedFd; 3],
        timeout: Option<Duration>,
    ) -> Result<Self, ToolError> {
        let Subject::Line { text, .. } = permit.subject() else {
            return Err(ToolError::new("this call was not judged as a command"));
        };
        let setup = permit.session().setup();
        let mut env = match permit.is_escape() {
            true => setup.env.clone(),
            false => Vec::new(),
        };
        let denials = &permit.grant().denials;
        env.retain(|(name, _)| denials.of_variable(&name.to_string_lossy()).is_none());
        // The last value of a variable is the one that a command gets.
        env.extend(NON_INTERACTIVE.map(|(name, value)| (name.into(), value.into())));
        env.push(("PWD".into(), permit.cwd().into()));
        let command = Command {
            program: find_bash(&setup.env)?,
            argv: bash_arguments(text),
            cwd: permit.cwd().to_owned(),
            env,
            stdio,
            timeout,
        };
        let launcher = &permit.session().shared.launcher;
        let running = launcher.spawn(command, permit.confinement()).await?;
        let control = Arc::clone(control);
        Ok(Self { running, control })
    }

    /// Waits until no process is left, and says how the line ended. The text is the caller's to fill in.
    pub(crate) async fn finish(mut self, permit: &Permit) -> Output {
        let stopping = &self.control.stopping;
        let mut outcome = match stopping.run_until_cancelled(self.running.wait()).await {
            Some(outcome) => outcome,
            None => {
                self.running.stop();
                self.running.wait().await
            }
        };
        self.control.ended.cancel();
        outcome.cwd.take_if(|cwd| cwd == permit.cwd());
        conclude(outcome)
    }
}

/// Standard input with nothing in it.
pub(crate) fn no_input() -> io::Result<OwnedFd> {
    File::open("/dev/null").map(OwnedFd::from)
}

fn conclude(outcome: Outcome) -> Output {
    let (status, exit_code) = match outcome.end {
        End::Exited(0) => (Status::Ok, Some(0)),
        End::Exited(code) => (Status::Error, Some(code)),
        End::Signalled(signal) => (Status::Error, Some(128 + signal)),
        End::TimedOut(_) => (Status::TimedOut, None),
        End::Limit(_) => (Status::Limit, None),
        End::NeedsMore => (Status::NeedsMore, None),
        End::Stopped => (Status::Stopped, None),
        End::Failed(_) => (Status::Error, None),
    };
    let note = match &outcome.end {
        End::TimedOut(after) => Some(format!(
            "Timed out: the time limit of {after:?} passed, and every process was ended."
        )),
        End::Limit(limit) => Some(passed(limit)),
        End::Stopped => Some("Stopped before it finished.".to_owned()),
        End::Failed(cause) => Some(format!(
            "The sandbox failed, and the command was ended: {cause}"
        )),
        _ => None,
    };
    let exited = exit_code.is_some();
    let stragglers = (exited && outcome.stragglers).then(|| {
        "A process was still running when the shell exited, and was ended. \
         To keep one, run it as a background call."
            .to_owned()
    });
    Output {
        exit_code,
        notes: note.into_iter().chain(stragglers).collect(),
        cwd: outcome.cwd.filter(|_| exited),
        fault: matches!(outcome.end, End::Failed(_)).then_some(Fault::WhileRunning),
        ..Output::ended(status, "")
    }
}

fn passed(limit: &str) -> String {
    format!("The command passed the sandbox's `limit {limit}`, and was ended.")
}
