//! `Bash`: runs a line in its sandbox.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_policy::Line;

use crate::audit::Status;
use crate::capture::Capture;
use crate::pipeline::{Channel, Permit};
use crate::shell::{Control, OutputPipe, Shell, Terminal, no_input};
use crate::terminal::Pty;
use crate::tool::{
    About, MAX_OUTPUT_CHARS, Output, ToolError, bail, ensure, not_started, schema_of,
};
use crate::toolbox::Tool;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_TIMEOUT: Duration = Duration::from_secs(600);
/// A bare `sleep` this long is a model polling for something.
const LONG_SLEEP: Duration = Duration::from_secs(25);
/// How much of its output a background command's last notification carries.
const NOTIFIED_CHARS: usize = 2000;

const DESCRIPTION: &str = "\
Runs a line in bash, inside a sandbox, and returns stdout and stderr together.

Use it for builds, tests, git and other programs. To read, search or change files, prefer Read, Glob, Grep and Edit.
- The working directory carries over to the next call; variables, functions and aliases do not.
- There is no terminal and no input, so pass whatever flags make a program non-interactive. \
For a debugger or a REPL set `tty` and `run_in_background`, and type with TaskInput.
- Every process ends when the line does, `&` or not. For a server or a long build set `run_in_background`; \
you are notified when it ends, so never wait with `sleep`.
- Of output over 30,000 characters you get both ends, and the path of a file with the rest.
- An env file reads as a stand-in: real keys, dummy secrets. A change to it or to another protected path, such as a git hook, \
is held until the user accepts it; the result says whether they did.
- The sandbox reads the workspace and the system, and may write the workspace and $TMPDIR. It hides keys and credentials, \
and has no network unless the policy grants it. The result lists whatever it refused. \
If the task needs that, repeat the call with exactly that in `permissions`; do not look for a way around a refusal.";

pub(super) struct Bash;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Input {
    /// The line to run.
    command: String,
    /// What it does, in a few plain words. Whoever approves the call reads this.
    #[serde(default)]
    description: String,
    /// The time limit in milliseconds: 120000 by default and 600000 at most. A background call has none by default.
    timeout: Option<u64>,
    /// Answer at once with a task id, and notify when the line ends.
    run_in_background: Option<bool>,
    /// With `run_in_background`: give it a terminal, which TaskInput types into.
    tty: Option<bool>,
    /// Ask the user for more than the sandbox gives, for this call alone.
    #[serde(rename = "permissions")]
    _permissions: Option<Permissions>,
    /// Ask the user to run this with no sandbox at all. A last resort, for when `permissions` cannot help.
    #[serde(rename = "dangerouslyDisableSandbox")]
    escape: Option<bool>,
}

// The judge reads `permissions` from the raw input. This type only validates it and gives its schema.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Permissions {
    /// Files or folders to read.
    #[serde(rename = "read")]
    _read: Vec<String>,
    /// Files or folders to change.
    #[serde(rename = "write")]
    _write: Vec<String>,
    /// Hosts to reach, as `name` or `name:port`.
    #[serde(rename = "net")]
    _net: Vec<String>,
}

impl Tool for Bash {
    type Input = Input;

    fn about(&self) -> About {
        About::new("Bash", DESCRIPTION)
    }

    /// Models must describe their commands, because the approver reads that. Scripts need not.
    fn schema(&self) -> Value {
        let mut schema = schema_of::<Input>();
        if let Some(required) = schema.get_mut("required") {
            *required = json!(["command", "description"]);
        }
        schema
    }

    fn validate(&self, input: &Input) -> Result<(), ToolError> {
        ensure!(
            input.timeout != Some(0),
            "`timeout` is in milliseconds, and must be above 0"
        );
        if input.tty == Some(true) {
            let is_background = input.run_in_background == Some(true);
            ensure!(is_background, "`tty` needs `run_in_background`");
            // One approval would otherwise let everything that is typed later run with no sandbox.
            let escapes = input.escape == Some(true);
            ensure!(!escapes, "a command with `tty` always runs in a sandbox");
        }
        Ok(())
    }

    async fn run(&self, input: &Input, permit: &Permit) -> Result<Output, ToolError> {
        let asked = input.timeout.map(Duration::from_millis);
        let relay = permit.relay();
        if let Some(relay) = relay {
            relay.begin().await;
        }
        let ran = if let Some(streams) = permit.streams() {
            streams.run(permit, asked).await
        } else if let Some(relay) = relay
            && let Some(subprocess) = &relay.subprocess
        {
            subprocess.run(permit, relay, asked).await
        } else if input.run_in_background == Some(true) {
            permit.session().jobs.check_room()?;
            captured(input, permit, asked, Some(Duration::ZERO)).await
        } else {
            let timeout = asked.unwrap_or(DEFAULT_TIMEOUT).min(MAX_TIMEOUT);
            refuse_long_sleep(&input.command, permit, timeout)?;
            if permit.session().shared.move_slow_commands && has_job_tools(permit) {
                captured(input, permit, None, Some(timeout)).await
            } else {
                captured(input, permit, Some(timeout), None).await
            }
        };
        Ok(ran.unwrap_or_else(not_started))
    }
}

/// Runs the line with its output captured. It becomes a job if it is still running after `detach_after`.
async fn captured(
    input: &Input,
    permit: &Permit,
    timeout: Option<Duration>,
    detach_after: Option<Duration>,
) -> Result<Output, ToolError> {
    let capture = Capture::new(&permit.session().overflow_files, MAX_OUTPUT_CHARS);
    let control = Control::new(permit);
    let pty = (input.tty == Some(true)).then(Pty::for_text);
    let pty = pty.transpose()?.map(Arc::new);
    let (terminal, stdin) = match &pty {
        Some(pty) => (Terminal::Program, pty.slave.try_clone()?),
        None => (Terminal::None, no_input()?),
    };
    let (mut reader, pipe) = match &pty {
        Some(pty) => OutputPipe::of_terminal(pty, &control)?,
        None => OutputPipe::new(&control)?,
    };
    let stdio = [stdin, pipe.try_clone()?, pipe];
    let shell = Shell::start(permit, &control, stdio, terminal, timeout).await?;
    let reading = async {
        let keep = |bytes: &[u8]| capture.push(bytes);
        match permit.relay() {
            Some(relay) => reader.relay_to(relay, Channel::Stdout, keep).await,
            None => reader.copy_to(&capture).await,
        }
    };
    let mut running = std::pin::pin!(async { tokio::join!(shell.finish(permit), reading).0 });

    let in_time = match detach_after {
        None => Some(running.as_mut().await),
        Some(wait) if wait.is_zero() || permit.is_detached() => None,
        Some(wait) => tokio::time::timeout(wait, running.as_mut()).await.ok(),
    };
    let output = match in_time {
        Some(output) => output,
        None => {
            let preface = match detach_after {
                Some(wait) if !wait.is_zero() => {
                    let so_far = capture.last(NOTIFIED_CHARS);
                    format!("{so_far}\n\nStill going after {wait:?}. ")
                }
                _ => String::new(),
            };

            match permit.detach(&input.description, Some(&capture), preface.trim_start()) {
                Ok(job) => pty
                    .iter()
                    .for_each(|pty| job.set_terminal(pty, permit.allowed_by_policy())),
                Err(error) => control.abort(format!("The command was ended. {error}")),
            }
            running.await
        }
    };
    let mut output = control.complete(output, capture.digest());
    if permit.is_detached() {
        output.text = capture.last(NOTIFIED_CHARS);
        return Ok(output);
    }
    output.text = match (output.exit_code, capture.text()) {
        (Some(0), text) if text.is_empty() => "(Bash completed with no output)".to_owned(),
        (Some(code @ 1..), text) => format!("Exit code {code}\n{text}"),
        (_, text) => text,
    };
    carry_directory(permit, &mut output);
    Ok(output)
}

/// A `cd` carries over to the next call, as long as it stays in the workspace.
fn carry_directory(permit: &Permit, output: &mut Output) {
    let is_final = output.status != Status::NeedsMore;
    let Some(moved) = output.cwd.as_ref().filter(|_| is_final) else {
        return;
    };
    let session = permit.session();
    if moved.starts_with(session.workspace()) {
        moved.clone_into(&mut session.cwd.lock());
    } else {
        let back = permit.cwd().display();
        output.note(format!(
            "The shell left the workspace; the next call starts in {back} again."
        ));
    }
}

fn has_job_tools(permit: &Permit) -> bool {
    permit.session().tools.about("TaskOutput").is_some()
}

fn refuse_long_sleep(line: &str, permit: &Permit, timeout: Duration) -> Result<(), ToolError> {
    let longest = timeout.min(permit.grant().limits.time.unwrap_or(timeout));
    let is_long = |sleep: Duration| sleep.min(longest) >= LONG_SLEEP;
    if bare_sleep(line).is_some_and(is_long) && has_job_tools(permit) {
        bail!(
            "A long `sleep` only holds up the conversation, so it was not run. Start the work with \
             `run_in_background` and you will be notified when it ends; wait for a task with \
             TaskOutput and `block`; or watch for an event with Monitor."
        );
    }
    Ok(())
}

/// How long a line that is nothing but `sleep` would take.
fn bare_sleep(line: &str) -> Option<Duration> {
    const UNITS: [(char, f64); 4] = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86400.0)];
    // The prefix test spares every other line a second parse.
    let line = line.trim().trim_end_matches([';', ' ']);
    let parsed = line.starts_with("sleep").then(|| Line::parse(line))?;
    let command = parsed.commands().next()?;
    if command.name() != Some("sleep") || command.span() != (0..line.len()) || parsed.opens_files()
    {
        return None;
    }
    let seconds = command.arguments().iter().map(|word| {
        let word = word.literal()?;
        let unit = UNITS
            .iter()
            .find_map(|(unit, scale)| Some((word.strip_suffix(*unit)?, *scale)));
        let (number, scale) = unit.unwrap_or((word, 1.0));
        Some(number.parse::<f64>().ok().filter(|number| *number >= 0.0)? * scale)
    });
    let seconds = seconds.sum::<Option<f64>>()?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_that_does_nothing_else_is_a_bare_sleep() {
        let seconds = |line| bare_sleep(line).map(|sleep| sleep.as_secs());
        assert_eq!(seconds(" sleep 1m  30s;\n"), Some(90));
        assert_eq!(seconds("sleep infinity"), Some(u64::MAX));
        for line in [
            "sleep 60 && make",
            "sleep $n",
            "sleep 60 &",
            "sleep 60 > log",
            "sleep 60\nmake",
            "sleep -1",
            "sleeper 60",
        ] {
            assert_eq!(seconds(line), None, "{line}");
        }
    }
}
