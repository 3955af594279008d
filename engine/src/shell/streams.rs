//! Connects a command to its caller's own input and output.
//!
//! The command gets pipes or a terminal of its own, never the caller's terminal or socket. A trial may
//! be followed by a second run, so its input is kept for replay and its output is held back.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::sync::Arc;
use std::time::Duration;

use nix::fcntl::{F_GETFL, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};

use super::{Control, OutputPipe, Shell, Terminal, input_pipe, no_input};
use crate::audit::Status;
use crate::pipeline::{Permit, Streams};
use crate::terminal::{Console, Pty};
use crate::text::finish_digest;
use crate::tool::{Output, ToolError};
use crate::writer::send;

/// The most input, and the most output, that is kept on disk during a trial.
const MAX_SPOOL_BYTES: u64 = 1 << 30;
const CHUNK_BYTES: usize = 64 << 10;
/// Ctrl-D twice: the first flushes an unfinished line, and the second signals EOF.
const END_OF_INPUT: &[u8] = b"\x04\x04";

impl Streams {
    /// Runs the permitted line on these streams.
    pub(crate) async fn run(
        &self,
        permit: &Permit,
        timeout: Option<Duration>,
    ) -> Result<Output, ToolError> {
        let may_rerun = permit.may_run_again();
        let control = Control::new(permit);
        let position = (&self.input).stream_position().ok();
        let pty = self.has_terminal.then(Pty::open).transpose()?.map(Arc::new);
        let ((stdin, feed), (reader, stdout)) = match &pty {
            Some(pty) => (
                (pty.slave.try_clone()?, Some(pty.keys()?)),
                OutputPipe::of_terminal(pty, &control)?,
            ),
            None => (self.connect_input(may_rerun)?, OutputPipe::new(&control)?),
        };
        let mut relays = vec![(reader, &self.output)];
        // If both outputs go to one file, a single pipe keeps them in order.
        let stderr = if is_same_file(&self.output, &self.errors)? {
            stdout.try_clone()?
        } else {
            let (reader, stderr) = OutputPipe::new(&control)?;
            relays.push((reader, &self.errors));
            stderr
        };
        let console = self.console.as_deref();
        // A person is at the keyboard only if the caller's input and output are both terminals.
        let interactive = (console.zip(pty.as_deref())).filter(|_| self.is_interactive());
        let terminal = match (interactive, &pty) {
            (Some(_), _) => Terminal::Person,
            (None, Some(_)) => Terminal::Program,
            (None, None) => Terminal::None,
        };
        let keys = interactive.map(|_| &self.input);
        let _attached = console
            .map(|it| it.attach(pty.as_ref(), keys))
            .transpose()?;

        let stdio = [stdin, stdout, stderr];
        let shell = Shell::start(permit, &control, stdio, terminal, timeout).await?;
        let hasher = Mutex::new(Sha256::new());
        let relaying = relays.into_iter().map(|(reader, to)| {
            let console = console.filter(|_| to.is_terminal());
            relay(reader, to, console, may_rerun, &control, &hasher)
        });
        let feeding = async {
            let fed = match (interactive, feed) {
                (Some((console, pty)), _) => console.forward_keys(&self.input, pty).await,
                (None, Some(pipe)) => self.copy_input(pipe, may_rerun).await,
                (None, None) => Ok(()),
            };
            // A command is free not to read its input.
            if let Err(error) = fed
                && error.kind() != io::ErrorKind::BrokenPipe
            {
                let note = format!("The command was ended, because its input was lost: {error}");
                control.abort(note);
            }
        };
        let (output, held, _) = tokio::join!(
            shell.finish(permit),
            futures_util::future::join_all(relaying),
            control.ended.run_until_cancelled(feeding),
        );
        if output.status != Status::NeedsMore {
            for (mut held, destination) in held.into_iter().flatten() {
                let sending = async {
                    held.rewind()?;
                    send(destination, held).await
                };
                if let Err(error) = sending.await
                    && error.kind() != io::ErrorKind::BrokenPipe
                {
                    control.abort(format!("The command ran, but its output was lost: {error}"));
                }
            }
        } else if let Some(position) = position {
            // The second run must read a seekable input from where the trial began.
            (&self.input).seek(SeekFrom::Start(position))?;
        }
        Ok(control.complete(output, finish_digest(hasher.into_inner())))
    }

    /// The command's standard input, and the other end of it if the engine must feed that.
    fn connect_input(&self, may_rerun: bool) -> io::Result<(OwnedFd, Option<Sender>)> {
        let metadata = self.input.metadata()?;
        let kind = metadata.file_type();
        let mode = OFlag::from_bits_truncate(fcntl(&self.input, F_GETFL)?) & OFlag::O_ACCMODE;
        let untouched = !may_rerun && self.spooled_input.lock().is_none();
        // Passing the descriptor itself consumes only what the command reads. A file can be rewound
        // after a trial, but a pipe cannot.
        if mode == OFlag::O_RDONLY && (kind.is_file() || (kind.is_fifo() && untouched)) {
            return Ok((self.input.try_clone()?.into(), None));
        }
        // A directory's descriptor is never passed in. Device 1:3 is `/dev/null`.
        if kind.is_dir()
            || (kind.is_char_device() && metadata.rdev() == nix::sys::stat::makedev(1, 3))
        {
            return Ok((no_input()?, None));
        }
        input_pipe()
    }

    /// Feeds the command any input that a trial consumed, and then whatever arrives.
    async fn copy_input(&self, mut pipe: Sender, may_rerun: bool) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        let taken = self.spooled_input.lock().take();
        let mut offset = 0;
        while let Some(file) = &taken
            && let len @ 1.. = file.read_at(&mut buffer, offset)?
        {
            pipe.write_all(buffer.split_at(len).0).await?;
            offset += len as u64;
        }
        // epoll refuses regular files and most devices, and reads from those do not block.
        let waitable = Receiver::from_file_unchecked(self.input.try_clone()?).ok();
        loop {
            let len = match &waitable {
                Some(input) => self.read_when_ready(input, &mut buffer).await?,
                None => (&self.input).read(&mut buffer)?,
            };
            let bytes = buffer.split_at(len).0;
            if bytes.is_empty() && self.has_terminal {
                return pipe.write_all(END_OF_INPUT).await;
            } else if bytes.is_empty() {
                return Ok(());
            }
            if may_rerun && !self.input.metadata()?.is_file() {
                spool(&mut self.spooled_input.lock(), bytes)?;
            }
            pipe.write_all(bytes).await?;
        }
    }

    /// The input is shared with the caller's shell, so it is never made non-blocking. `input` only
    /// reports readiness.
    async fn read_when_ready(&self, input: &Receiver, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            input.readable().await?;
            let _keyboard = self.keyboard.lock().await;
            let read = input.try_io(|| match self.has_input()? {
                true => (&self.input).read(buffer),
                false => Err(io::ErrorKind::WouldBlock.into()),
            });
            match read {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return read,
            }
        }
    }

    /// Whether a read would neither block nor, in a background job, stop this process with `SIGTTIN`.
    fn has_input(&self) -> io::Result<bool> {
        let foreground = nix::unistd::tcgetpgrp(&self.input).ok();
        let mut input = [PollFd::new(self.input.as_fd(), PollFlags::POLLIN)];
        let is_ours = foreground.is_none_or(|group| group == nix::unistd::getpgrp());
        Ok(is_ours && poll(&mut input, PollTimeout::ZERO)? > 0)
    }
}

/// Copies one of the command's output pipes to the caller. If the destination takes no more, the
/// pipe is closed, and the command gets its `SIGPIPE`.
///
/// With `may_rerun`, the output is spooled and returned, to be sent once it is known that no second run
/// follows. Output for a terminal is sent at once: there the prompt marks where the trial's output
/// ends.
async fn relay<'a>(
    mut reader: OutputPipe,
    destination: &'a Arc<File>,
    console: Option<&Console>,
    may_rerun: bool,
    control: &Control,
    hasher: &Mutex<Sha256>,
) -> Option<(File, &'a Arc<File>)> {
    let (holding, mut held) = (may_rerun && !destination.is_terminal(), None);
    while let Some(bytes) = reader.next().await {
        let sending = async {
            if holding {
                spool(&mut held, bytes)
            } else if let Some(console) = console {
                console.show(destination, bytes).await
            } else {
                send(destination, io::Cursor::new(bytes.to_vec())).await
            }
        };
        // The bytes are hashed while another thread writes them.
        let (sent, ()) = tokio::join!(sending, async { hasher.lock().update(bytes) });
        if let Err(error) = sent {
            // Closing a pty's master would not give the command a `SIGPIPE`, so it is aborted instead.
            if error.kind() != io::ErrorKind::BrokenPipe || reader.is_terminal() {
                let note = format!("The command was ended, because its output was lost: {error}");
                control.abort(note);
            }
            break;
        }
    }
    Some((held?, destination))
}

/// Appends to an anonymous temporary file, which is created on first use.
fn spool(file: &mut Option<File>, bytes: &[u8]) -> io::Result<()> {
    let file = match file {
        Some(file) => file,
        None => file.insert(tempfile::tempfile()?),
    };
    if file.stream_position()? > MAX_SPOOL_BYTES {
        return Err(io::Error::other(
            "a trial keeps at most 1 GiB; allow the command with a rule",
        ));
    }
    file.write_all(bytes)
}

pub(crate) fn is_same_file(a: &File, b: &File) -> io::Result<bool> {
    let (a, b) = (a.metadata()?, b.metadata()?);
    Ok((a.dev(), a.ino()) == (b.dev(), b.ino()))
}
