//! Runs a line whose output is relayed to its caller.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use toolgate_sandboxes::process::{End, Outcome};

use super::{Control, OutputPipe, Shell, Terminal, conclude, input_pipe, no_input};
use crate::capture::Capture;
use crate::pipeline::{Channel, Permit, Relay, Subprocess};
use crate::text::finish_digest;
use crate::tool::{MAX_OUTPUT_CHARS, Output, ToolError};

/// The most bytes that UTF-8 spends on one character.
const CHAR_BYTES: usize = 4;

impl OutputPipe {
    /// Reads to the end, and gives each piece to both `keep` and the relay.
    pub(crate) async fn relay_to(&mut self, relay: &Relay, channel: Channel, keep: impl Fn(&[u8])) {
        let mut waiting = Vec::new();
        while let Some(bytes) = self.next().await {
            keep(bytes);
            waiting.extend_from_slice(bytes);
            let rest = waiting.split_off(whole_characters(&waiting));
            let piece = std::mem::replace(&mut waiting, rest);
            relay.send(channel, piece).await;
        }
        relay.send(channel, waiting).await;
    }
}

/// The length of `bytes` without any incomplete UTF-8 character at its end.
fn whole_characters(bytes: &[u8]) -> usize {
    let is_cut = |start: &usize| {
        let error = str::from_utf8(bytes.split_at(*start).1).err();
        error.is_some_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    let mut starts = bytes.len().saturating_sub(CHAR_BYTES - 1)..bytes.len();
    starts.find(is_cut).unwrap_or(bytes.len())
}

impl Subprocess {
    /// Runs the permitted line. With `linger`, `timeout` bounds only the shell, not the processes that
    /// it leaves.
    pub(crate) async fn run(
        &self,
        permit: &Permit,
        relay: &Relay,
        timeout: Option<Duration>,
    ) -> Result<Output, ToolError> {
        let mut control = Control::lingering(permit, self.linger);
        let (stdin, feed) = match self.stdin.is_empty() {
            true => (no_input()?, None),
            false => input_pipe()?,
        };
        let (reader, stdout) = OutputPipe::new(&control)?;
        let mut pipes = vec![(reader, Channel::Stdout)];
        let stderr = if self.merge_stderr {
            stdout.try_clone()?
        } else {
            let (reader, stderr) = OutputPipe::new(&control)?;
            pipes.push((reader, Channel::Stderr));
            stderr
        };
        let (call_timeout, shell_timeout) = match self.linger {
            true => (None, timeout),
            false => (timeout, None),
        };
        let stdio = [stdin, stdout, stderr];
        let mut shell = Shell::start(permit, &control, stdio, Terminal::None, call_timeout).await?;

        let hasher = Mutex::new(Sha256::new());
        let hash = |bytes: &[u8]| hasher.lock().update(bytes);
        let relaying = pipes.iter_mut();
        let relaying = relaying.map(|(pipe, channel)| pipe.relay_to(relay, *channel, hash));
        // A command is free not to read its input.
        let feeding = async { feed?.write_all(&self.stdin).await.ok() };
        let (left_behind, ..) = tokio::join!(
            shell.until_exit(shell_timeout),
            join_all(relaying),
            control.ended.run_until_cancelled(feeding),
        );

        let output = match left_behind.filter(|_| !control.stopping.is_cancelled()) {
            None => shell.finish(permit).await,
            Some(end) => {
                control = Control::new(permit);
                shell.control = Arc::clone(&control);
                let pipes = pipes.into_iter().map(|(pipe, _)| pipe.resume(&control));
                shell.linger(permit, end, pipes).await
            }
        };
        Ok(control.complete(output, finish_digest(hasher.into_inner())))
    }
}

impl Shell {
    /// Waits until the shell has exited or been ended. Returns its exit only if it left processes running.
    async fn until_exit(&mut self, timeout: Option<Duration>) -> Option<End> {
        let exit = self.running.left_behind(timeout);
        let exit = self.control.stopping.run_until_cancelled(exit).await;
        if exit.is_none() {
            self.stop().await;
        }
        self.control.ended.cancel();
        exit.flatten()
    }

    /// Answers the caller with the shell's exit, then waits as a background job for the processes that it left.
    async fn linger(
        self,
        permit: &Permit,
        end: End,
        pipes: impl Iterator<Item = OutputPipe>,
    ) -> Output {
        let capture = Capture::new(&permit.session().overflow_files, MAX_OUTPUT_CHARS);
        let exit = conclude(Outcome {
            end,
            stragglers: false,
            cwd: None,
        });
        if let Err(error) = permit.answer_early(&exit, &capture) {
            let note = format!("The processes that it left running were ended. {error}");
            self.control.abort(note);
        }
        let reading = join_all(pipes.map(|pipe| pipe.copy_to(&capture)));
        tokio::join!(self.finish(permit), reading).0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_start_of_a_character_waits_for_more() {
        let text = "aé€😀".as_bytes();
        let whole = (0..=text.len()).map(|len| whole_characters(&text[..len]));
        assert!(whole.eq([0, 1, 1, 3, 3, 3, 6, 6, 6, 6, 10]));
        assert_eq!(whole_characters(b"a\xff"), 2);
        assert_eq!(whole_characters(b"\x80\x80\x80"), 3);
    }
}
