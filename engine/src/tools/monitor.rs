//! `Monitor`: a background command whose lines of output arrive as notifications.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};

use crate::capture::Capture;
use crate::pipeline::Permit;
use crate::shell::{Control, OutputPipe, Shell, Terminal, no_input};
use crate::tool::{About, MAX_OUTPUT_CHARS, Output, ToolError, bail, not_started};
use crate::toolbox::Tool;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const MAX_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// Lines that arrive within this long of the first make one notification.
const BATCH: Duration = Duration::from_millis(200);
/// The most of one line that a notification carries.
const MAX_LINE_BYTES: usize = 2000;
/// More than this many lines, or bytes of lines, within `FLOOD_WINDOW` is a flood.
const FLOOD_LINES: usize = 1000;
const FLOOD_BYTES: usize = MAX_OUTPUT_CHARS;
const FLOOD_WINDOW: Duration = Duration::from_secs(10);

const DESCRIPTION: &str = "\
Runs a bash line in the background and notifies you of each line that it prints to stdout, and of its end.

Use it to react to events as they happen, such as errors in a log. For one notification when something finishes, \
use Bash with `run_in_background`.
- Print only lines that you would act on, failures included. A flood of lines stops the monitor.
- Pipes hold output back: use `grep --line-buffered` and the like.
- stderr raises no notification; TaskOutput shows it.
- Bash's rules and sandbox apply. TaskStop ends it early.";

pub(super) struct Monitor;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Input {
    /// The line to run. Each line of its stdout is an event.
    #[serde(rename = "command")]
    _command: String,
    /// What is being watched, in a few words. Every notification carries it.
    #[serde(default)]
    description: String,
    /// When to end it, in milliseconds: 300000 by default and 1800000 at most.
    timeout_ms: Option<u64>,
}

impl Tool for Monitor {
    type Input = Input;

    fn about(&self) -> About {
        About::new("Monitor", DESCRIPTION).deferred()
    }

    async fn run(&self, input: &Input, permit: &Permit) -> Result<Output, ToolError> {
        permit.session().jobs.check_room()?;
        Ok(watch(input, permit).await.unwrap_or_else(not_started))
    }
}

async fn watch(input: &Input, permit: &Permit) -> Result<Output, ToolError> {
    let session = permit.session();
    let timeout = input
        .timeout_ms
        .map_or(DEFAULT_TIMEOUT, Duration::from_millis)
        .min(MAX_TIMEOUT);
    let capture = Capture::new(&session.overflow_files, MAX_OUTPUT_CHARS);
    let control = Control::new(permit);
    let (events, stdout) = OutputPipe::new(&control)?;
    let (errors, stderr) = OutputPipe::new(&control)?;
    let stdio = [no_input()?, stdout, stderr];
    let shell = Shell::start(permit, &control, stdio, Terminal::None, Some(timeout)).await?;

    let job = permit.detach(&input.description, Some(&capture), "");
    let relaying = async {
        let flood = match &job {
            Ok(job) => {
                let title = format!("Monitor {} ({}):", job.id, job.summary().description);
                let notify = |lines: &str| session.jobs.notify(job, format!("{title}\n{lines}"));
                relay(events, &capture, notify).await.err()
            }
            Err(error) => Some(error.clone()),
        };
        if let Some(cause) = flood {
            control.abort(cause.to_string());
        }
    };
    let keeping_errors = errors.copy_to(&capture);
    let (output, (), ()) = tokio::join!(shell.finish(permit), relaying, keeping_errors);
    Ok(control.complete(output, capture.digest()))
}

/// Sends the lines of `events` on in batches, until they end or flood.
async fn relay(
    mut events: OutputPipe,
    capture: &Capture,
    notify: impl Fn(&str),
) -> Result<(), ToolError> {
    let mut lines = Lines::new(Instant::now());
    let send = |lines: &mut Lines| lines.take().into_iter().for_each(|batch| notify(&batch));
    loop {
        let next = match lines.due {
            Some(due) => timeout_at(due, events.next()).await,
            None => Ok(events.next().await),
        };
        match next {
            Err(_batch_is_due) => send(&mut lines),
            Ok(Some(bytes)) => {
                capture.push(bytes);
                lines
                    .push(bytes, Instant::now())
                    .inspect_err(|_| send(&mut lines))?;
            }
            Ok(None) => {
                let last = if lines.partial.is_empty() { "" } else { "\n" };
                let ended = lines.push(last.as_bytes(), Instant::now());
                send(&mut lines);
                return ended;
            }
        }
    }
}

/// Cuts output into lines, and gathers those into the next batch.
struct Lines {
    partial: Vec<u8>,
    batch: Vec<String>,
    /// When to send the batch, if it has any lines.
    due: Option<Instant>,
    window: Instant,
    lines_in_window: usize,
    bytes_in_window: usize,
}

impl Lines {
    fn new(now: Instant) -> Self {
        Self {
            partial: Vec::new(),
            batch: Vec::new(),
            due: None,
            window: now,
            lines_in_window: 0,
            bytes_in_window: 0,
        }
    }

    fn push(&mut self, bytes: &[u8], now: Instant) -> Result<(), ToolError> {
        if now >= self.window + FLOOD_WINDOW {
            (self.window, self.lines_in_window, self.bytes_in_window) = (now, 0, 0);
        }
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let room = MAX_LINE_BYTES - self.partial.len();
            self.partial
                .extend_from_slice(piece.get(..room).unwrap_or(piece));
            if piece.ends_with(b"\n") {
                self.end_line(now)?;
            }
        }
        Ok(())
    }

    fn end_line(&mut self, now: Instant) -> Result<(), ToolError> {
        self.lines_in_window += 1;
        self.bytes_in_window += self.partial.len();
        if self.lines_in_window > FLOOD_LINES || self.bytes_in_window > FLOOD_BYTES {
            bail!(
                "The monitor was stopped by a flood: more than {FLOOD_LINES} lines or {FLOOD_BYTES} bytes \
                 in {FLOOD_WINDOW:?}. Start it again with a filter that lets through only what you would act on."
            );
        }
        let line = String::from_utf8_lossy(&self.partial);
        let cut = if line.ends_with('\n') { "" } else { "…" };
        self.batch.push(format!("{}{cut}", line.trim_end()));
        self.partial.clear();
        self.due.get_or_insert(now + BATCH);
        Ok(())
    }

    fn take(&mut self) -> Option<String> {
        self.due.take()?;
        Some(std::mem::take(&mut self.batch).join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_whole_however_the_bytes_arrive() {
        let now = Instant::now();
        let mut lines = Lines::new(now);
        for byte in "één\r\ntwee\ndrie".bytes() {
            lines.push(&[byte], now).unwrap();
        }
        assert_eq!(lines.due, Some(now + BATCH));
        assert_eq!(lines.take().as_deref(), Some("één\ntwee"));
        assert_eq!(lines.take(), None);
    }

    #[test]
    fn a_steady_stream_is_no_flood_and_a_burst_is() {
        let start = Instant::now();
        let mut lines = Lines::new(start);
        for second in 0..100 {
            lines
                .push(&b"tick\n".repeat(50), start + Duration::from_secs(second))
                .unwrap();
        }
        let burst = b"x\n".repeat(FLOOD_LINES + 1);
        assert!(
            lines
                .push(&burst, start + Duration::from_secs(200))
                .is_err()
        );
    }
}
