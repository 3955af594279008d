//! `TaskInput`: types into the terminal of a background job.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep, timeout};

use super::tasks::report;
use crate::pipeline::Permit;
use crate::tool::{About, MAX_OUTPUT_CHARS, Output, ToolError, bail};
use crate::toolbox::Tool;

/// A terminal truncates a line at 4,095 bytes, and then what ran would differ from what was judged.
const MAX_TEXT_BYTES: usize = 4000;
/// How long the job must print nothing for its response to count as complete.
const QUIET_PERIOD: Duration = Duration::from_millis(300);
/// The longest wait for room in the terminal, and then for the answer.
const MAX_WAIT: Duration = Duration::from_secs(5);

pub(super) struct TaskInput;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Input {
    /// The task's id.
    task_id: String,
    /// One or more lines to type. Enter is pressed after the last.
    text: Option<String>,
    /// A key to press instead.
    key: Option<Key>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Key {
    CtrlC,
    CtrlD,
}

impl Input {
    /// The bytes to type. Only whole lines without editing keys are accepted, so the job reads exactly
    /// what was judged.
    fn keys(&self) -> Result<String, ToolError> {
        match (&self.text, self.key) {
            (None, Some(Key::CtrlC)) => Ok("\x03".into()),
            (None, Some(Key::CtrlD)) => Ok("\x04".into()),
            (Some(text), None) if text.len() > MAX_TEXT_BYTES => {
                bail!("`text` is longer than 4000 bytes; send it in parts, or write it to a file")
            }
            (Some(text), None) if text.contains(|c: char| c.is_control() && c != '\n') => bail!(
                "`text` holds a control character; indent with spaces, and use `key` for Ctrl-C or Ctrl-D"
            ),
            (Some(text), None) => Ok(format!("{}\n", text.strip_suffix('\n').unwrap_or(text))),
            _ => bail!("give either `text` or `key`"),
        }
    }
}

impl Tool for TaskInput {
    type Input = Input;

    fn about(&self) -> About {
        let description = "Types into a background task that was started with `tty`, such as a debugger or a \
            REPL, and returns what it prints in answer. TaskOutput reads whatever comes later.";
        About::new("TaskInput", description).deferred()
    }

    fn validate(&self, input: &Input) -> Result<(), ToolError> {
        input.keys().map(drop)
    }

    async fn run(&self, input: &Input, permit: &Permit) -> Result<Output, ToolError> {
        let job = permit.session().jobs.find(&input.task_id)?;
        let no_terminal = "That task has ended, or was not started with `tty`.";
        let mut keys = job.terminal().ok_or(ToolError::new(no_terminal))?.keys()?;
        timeout(MAX_WAIT, keys.write_all(input.keys()?.as_bytes()))
            .await
            .map_err(|_| ToolError::new("The task is not reading its input."))??;
        let started = Instant::now();
        while started.elapsed() < MAX_WAIT {
            let before = job.unread();
            sleep(QUIET_PERIOD).await;
            if job.unread() == before || job.unread() > MAX_OUTPUT_CHARS as u64 {
                break;
            }
        }
        report(&job, "")
    }
}
