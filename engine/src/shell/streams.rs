//! Connects a command to its caller's own input and output.
//!
//! The command gets pipes, never a terminal or a socket. A trial that a second run may follow
//! neither uses up the input nor leaves output that the second run would repeat.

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

use super::{Control, OutputPipe, Shell, no_input};
use crate::audit::Status;
use crate::pipeline::{Permit, Streams};
use crate::text::finish_digest;
use crate::tool::{Output, ToolError};

/// The most input, and the most output, that is kept on disk during a trial.
const MAX_SPOOL_BYTES: u64 = 1 << 30;
const CHUNK_BYTES: usize = 64 << 10;

impl Streams {
    /// Runs the permitted line on these streams.
    pub(crate) async fn run(
        &self,
        permit: &Permit,
        timeout: Option<Duration>,
    ) -> Result<Output, ToolError> {
        let provisional = permit.may_run_again();
        let control = Control::new(permit);
        let position = (&self.input).stream_position().ok();
        let (stdin, feed) = self.connect_input(provisional)?;
        let (reader, stdout) = OutputPipe::new(&control)?;
        let mut relays = vec![(reader, &self.output)];
        // One pipe for both keeps their order where they meet again.
        let stderr = if is_same_file(&self.output, &self.errors)? {
            stdout.try_clone()?
        } else {
            let (reader, stderr) = OutputPipe::new(&control)?;
            relays.push((reader, &self.errors));
            stderr
        };

        let shell = Shell::start(permit, &control, [stdin, stdout, stderr], timeout).await?;
        let hasher = Mutex::new(Sha256::new());
        let relaying = relays
            .into_iter()
            .map(|(reader, to)| relay(reader, to, provisional, &control, &hasher));
        let feeding = self.feed(feed, provisional, &control);
        let (mut output, held, _) = tokio::join!(
            shell.finish(permit),
            futures_util::future::join_all(relaying),
            control.ended.run_until_cancelled(feeding),
        );
        control.mark_excess(&mut output);
        output.streamed = Some(finish_digest(hasher.into_inner()));

        if output.status != Status::NeedsMore {
            for (mut held, destination) in held.into_iter().flatten() {
                if held.rewind().is_ok() {
                    let _ = send(destination, held).await;
                }
            }
        } else if let Some(position) = position {
            (&self.input).seek(SeekFrom::Start(position))?;
        }
        Ok(output)
    }

    /// The command's standard input, and the other end of it if the engine must feed that.
    fn connect_input(&self, provisional: bool) -> io::Result<(OwnedFd, Option<Sender>)> {
        let metadata = self.input.metadata()?;
        let kind = metadata.file_type();
        let mode = OFlag::from_bits_truncate(fcntl(&self.input, F_GETFL)?) & OFlag::O_ACCMODE;
        let untouched = !provisional && self.taken.lock().is_none();
        // Handed over as it is, input is used up only as far as the command reads it.
        if mode == OFlag::O_RDONLY && (kind.is_file() || (kind.is_fifo() && untouched)) {
            return Ok((self.input.try_clone()?.into(), None));
        }
        if kind.is_dir()
            || (kind.is_char_device() && metadata.rdev() == nix::sys::stat::makedev(1, 3))
        {
            return Ok((no_input()?, None));
        }
        let (reader, writer) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
        Ok((reader, Some(Sender::from_owned_fd(writer)?)))
    }

    async fn feed(&self, pipe: Option<Sender>, provisional: bool, control: &Control) {
        let Some(pipe) = pipe else { return };
        match self.copy_input(pipe, provisional).await {
            // A command is free not to read its input.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                control.stop_for_excess(format!(
                    "The command was ended, because its input was lost: {error}"
                ));
            }
            _ => {}
        }
    }

    /// Gives the command what a trial took before it, and then whatever arrives.
    async fn copy_input(&self, mut pipe: Sender, provisional: bool) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        let taken = self.taken.lock().take();
        let mut offset = 0;
        while let Some(len @ 1..) = taken
            .as_ref()
            .map(|t| t.read_at(&mut buffer, offset))
            .transpose()?
        {
            pipe.write_all(buffer.split_at(len).0).await?;
            offset += len as u64;
        }
        // Files and most devices cannot be waited on, and never need to be.
        let waitable = Receiver::from_file_unchecked(self.input.try_clone()?).ok();
        loop {
            let len = match &waitable {
                Some(input) => self.read_when_ready(input, &mut buffer).await?,
                None => (&self.input).read(&mut buffer)?,
            };
            let bytes = buffer.split_at(len).0;
            if bytes.is_empty() {
                return Ok(());
            }
            if provisional && !self.input.metadata()?.is_file() {
                spool(&mut self.taken.lock(), bytes)?;
            }
            pipe.write_all(bytes).await?;
        }
    }

    /// The input is shared with the caller's shell, so it is never made non-blocking: `input` only
    /// says when to look.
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

    /// Whether a read would neither block nor, in a shell's background job, stop this process.
    fn has_input(&self) -> io::Result<bool> {
        let foreground = nix::unistd::tcgetpgrp(&self.input).ok();
        let mut input = [PollFd::new(self.input.as_fd(), PollFlags::POLLIN)];
        Ok(
            foreground.is_none_or(|group| group == nix::unistd::getpgrp())
                && poll(&mut input, PollTimeout::ZERO)? > 0,
        )
    }
}

/// Copies one of the command's output pipes to the caller. If the destination takes no more, the
/// pipe is closed, and the command gets its `SIGPIPE`.
///
/// A `provisional` run's output is held back and returned, to be sent once it is known that no second
/// run follows. A terminal is not made to wait: there the prompt marks where the trial's output ends.
async fn relay<'a>(
    mut reader: OutputPipe,
    destination: &'a Arc<File>,
    provisional: bool,
    control: &Control,
    hasher: &Mutex<Sha256>,
) -> Option<(File, &'a Arc<File>)> {
    let (holding, mut held) = (provisional && !destination.is_terminal(), None);
    while let Some(bytes) = reader.next().await {
        hasher.lock().update(bytes);
        let sent = if holding {
            spool(&mut held, bytes)
        } else {
            send(destination, io::Cursor::new(bytes.to_vec())).await
        };
        if let Err(error) = sent {
            if error.kind() != io::ErrorKind::BrokenPipe {
                control.stop_for_excess(format!(
                    "The command was ended, because its output was lost: {error}"
                ));
            }
            break;
        }
    }
    Some((held?, destination))
}

/// Adds to a file that has no name, and is made on first need.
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

/// Writes from another thread, so that a slow reader holds up neither a timeout nor a signal.
async fn send(destination: &Arc<File>, mut source: impl Read + Send + 'static) -> io::Result<()> {
    let mut destination = BlockingWriter(Arc::clone(destination));
    tokio::task::spawn_blocking(move || io::copy(&mut source, &mut destination).map(drop)).await?
}

/// Waits for room even in a pipe that the caller has made non-blocking, as Node does.
struct BlockingWriter(Arc<File>);

impl Write for BlockingWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let room = PollFd::new(self.0.as_fd(), PollFlags::POLLOUT);
                    poll(&mut [room], PollTimeout::NONE)?;
                }
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn is_same_file(a: &File, b: &File) -> io::Result<bool> {
    let (a, b) = (a.metadata()?, b.metadata()?);
    Ok((a.dev(), a.ino()) == (b.dev(), b.ino()))
}
