//! Runs one hook, and reads its answer.

use std::io;
use std::path::PathBuf;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::Receiver;
use toolgate_sandboxes::process::{Confinement, End};

use super::reply::Reply;
use super::{Event, Hook, HookError, Hooks};
use crate::json;
use crate::program::{self, PROJECT_VARIABLES, Program};
use crate::text::head;

/// Room for an `updatedInput` with a large file in it.
const MAX_OUTPUT_BYTES: u64 = 16 << 20;
/// How much of a hook's own words an error quotes.
const QUOTED_CHARS: usize = 2000;

/// The only variables that a managed hook inherits, and those that are set for it.
const KEPT_FOR_MANAGED: [&str; 5] = ["HOME", "USER", "LOGNAME", "LANG", "TZ"];
const SET_FOR_MANAGED: [(&str, &str); 2] = [
    (
        "PATH",
        "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    ),
    ("PYTHONNOUSERSITE", "1"),
];

impl Hooks {
    /// Gives `input` to `hook`, and waits until it and all its descendants have ended.
    pub(super) async fn call(&self, hook: &Hook, input: &str) -> Result<Reply, HookError> {
        let answer = match self.run_process(hook, input).await {
            Ok((end, output, errors)) => interpret(hook.event, &end, output.trim(), errors.trim()),
            Err(error) => Err(error.to_string()),
        };
        answer.map_err(|cause| HookError::of(hook, cause))
    }

    async fn run_process(&self, hook: &Hook, text: &str) -> io::Result<(End, String, String)> {
        let program = self.program(hook)?;
        let mut piped = program.start(&self.launcher, Confinement::None).await?;
        let mut input = piped.input;
        let feeding = async move {
            // A hook is free not to read its input.
            let _ = input.write_all(text.as_bytes()).await;
            Ok(())
        };
        let ending = async { Ok(piped.running.wait().await.end) };
        let (end, output, errors, ()) =
            tokio::try_join!(ending, read(piped.output), read(piped.errors), feeding)?;
        Ok((end, output, errors))
    }

    /// A hook runs unconfined. So it starts in the project's root, where its scripts were pinned, and
    /// its search paths leave out every folder where a command could have planted code.
    fn program(&self, hook: &Hook) -> io::Result<Program> {
        let places = self.setup.project_places();
        let workspaces = [places.workspace.as_path(), self.setup.workspace()];
        let mut env = self.setup.env.clone();
        // Through `PATH`, `BASH_ENV` and their like, the user would choose what a managed hook runs.
        if hook.is_managed {
            env.retain(|(name, _)| KEPT_FOR_MANAGED.iter().any(|kept| name == kept));
            env.extend(SET_FOR_MANAGED.map(|(name, value)| (name.into(), value.into())));
        }
        let folders = program::search_path(&env, &workspaces);
        let (path, argv) = match &hook.args {
            None => (
                program::find_bash(&env)?,
                program::bash_arguments(&hook.command),
            ),
            Some(args) => {
                let path = program::find(&hook.command, &folders, &places)?;
                let argv = program::argv(&path, args, &places);
                (path, argv)
            }
        };

        // The last value of a variable is the one that the hook gets.
        for name in PROJECT_VARIABLES.into_iter().chain(["PWD"]) {
            env.push((name.into(), places.workspace.clone().into()));
        }
        let search_path = match folders.as_slice() {
            // An empty PATH means the current directory.
            [] => "/usr/bin:/bin".into(),
            folders => std::env::join_paths(folders).map_err(io::Error::other)?,
        };
        env.push(("PATH".into(), search_path));
        if !self.has_protected_python(hook) {
            env.push(("PYTHONSAFEPATH".into(), "1".into()));
        }
        Ok(Program {
            path,
            argv,
            env,
            cwd: places.workspace,
            timeout: Some(hook.timeout),
        })
    }

    /// Whether the hook's Python scripts are all in folders that commands cannot add to. Python imports
    /// from the script's folder, or else from the current one, which is safe only then.
    fn has_protected_python(&self, hook: &Hook) -> bool {
        let places = self.setup.project_places();
        let mut scripts = hook.code(&places);
        scripts.retain(|script| script.extension().is_some_and(|ending| ending == "py"));
        let is_protected = |script: &PathBuf| {
            let is_under = |folder| script.starts_with(places.workspace.join(folder));
            !is_under("") || is_under(".toolgate") || is_under(".claude/hooks")
        };
        !scripts.is_empty() && scripts.iter().all(is_protected)
    }
}

async fn read(stream: Receiver) -> io::Result<String> {
    let mut bytes = Vec::new();
    let mut stream = stream.take(MAX_OUTPUT_BYTES);
    stream.read_to_end(&mut bytes).await?;
    if stream.limit() == 0 {
        return Err(io::Error::other("it printed 16 MiB or more"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn interpret(event: Event, end: &End, output: &str, errors: &str) -> Result<Reply, String> {
    let errors = head(errors, QUOTED_CHARS);
    let how = match end {
        End::Exited(0) => return parse(event, output.trim_start_matches('\u{feff}')),
        End::Exited(2) => return Ok(Reply::blocking(errors)),
        End::Exited(status) => format!("it exited with status {status}"),
        End::Signalled(signal) => format!("signal {signal} ended it"),
        End::TimedOut(limit) => format!("it took longer than {limit:?}"),
        End::Failed(cause) | End::Limit(cause) => cause.clone(),
        End::NeedsMore | End::Stopped => "it was stopped".to_owned(),
    };
    Err(match errors {
        "" => how,
        _ => format!("{how}: {errors}"),
    })
}

fn parse(event: Event, output: &str) -> Result<Reply, String> {
    let mut reply = Reply::default();
    match event {
        _ if output.is_empty() => {}
        _ if output.starts_with('{') => {
            return json::from_str(output)
                .map_err(|error| format!("its answer cannot be read: {error}"));
        }
        // Plain text may be a refusal in the wrong form, so it must not pass for consent.
        Event::PreToolUse => {
            return Err(format!("its answer is not JSON: {}", head(output, 200)));
        }
        Event::WorktreeCreate => {
            reply.specific.worktree_path = output.lines().last().map(String::from)
        }
        // These hooks are often formatters or test runners, whose output is not an answer.
        Event::PostToolUse | Event::Notification | Event::Stop => {}
    }
    Ok(reply)
}
