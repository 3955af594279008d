//! A command's output as the engine reads it, and the means to end the command from that side.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use nix::fcntl::OFlag;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio_util::sync::CancellationToken;

use crate::audit::Status;
use crate::capture::Capture;
use crate::pipeline::Permit;
use crate::redact::Redactor;
use crate::terminal::Pty;
use crate::tool::Output;

/// A pipe's largest capacity, and so the most that can be left to read once the line has ended.
const PIPE_BYTES: usize = 1 << 20;
const CHUNK_BYTES: usize = 64 << 10;

/// What a running line and the readers of its output share.
pub(crate) struct Control {
    /// Cancelled when the line should end.
    pub(super) stopping: CancellationToken,
    /// Cancelled when it has.
    pub(super) ended: CancellationToken,
    /// Whether the processes that the shell leaves running are kept.
    pub(super) lingers: bool,
    /// The sandbox's `limit output`.
    limit: Option<u64>,
    written: AtomicU64,
    excess: OnceLock<String>,
    /// `None` if the output goes to the caller's own streams, and not to a model; or if a person
    /// has let the command out of the sandbox, and so granted it every file.
    redactor: Option<Arc<Redactor>>,
}

impl Control {
    pub(crate) fn new(permit: &Permit) -> Arc<Self> {
        Self::lingering(permit, false)
    }

    pub(super) fn lingering(permit: &Permit, lingers: bool) -> Arc<Self> {
        let is_for_model = permit.streams().is_none_or(|streams| streams.is_for_model);
        Arc::new(Self {
            stopping: permit.cancellation().child_token(),
            ended: CancellationToken::new(),
            lingers,
            limit: permit.grant().limits.output,
            written: AtomicU64::new(0),
            excess: OnceLock::new(),
            redactor: (is_for_model && !permit.is_escape()).then(|| Arc::clone(permit.redactor())),
        })
    }

    /// Ends the line because it wrote too much. `note` tells the model so.
    pub(crate) fn stop_for_excess(&self, note: String) {
        let _ = self.excess.set(note);
        self.stopping.cancel();
    }

    /// Completes `output` once all of it has been read, with its `digest`. It is marked if too much was
    /// written, even by a line that then exited before it could be stopped.
    pub(crate) fn complete(&self, mut output: Output, digest: String) -> Output {
        if let Some(note) = self.excess.get()
            && output.status != Status::NeedsMore
        {
            output.status = Status::Limit;
            output.exit_code = None;
            output.notes = vec![note.clone()];
        }
        output.streamed = Some(digest);
        output
    }

    /// How many of `len` more bytes are within the limit.
    fn admit(&self, len: usize) -> usize {
        let Some(limit) = self.limit else {
            return len;
        };
        let room = limit.saturating_sub(self.written.fetch_add(len as u64, Ordering::Relaxed));
        if room < len as u64 {
            self.stop_for_excess(super::passed(&format!("output {limit}B")));
        }
        room.min(len as u64) as usize
    }
}

/// The reading end of a pipe that a command writes to.
pub(crate) struct OutputPipe {
    pipe: Receiver,
    control: Arc<Control>,
    buffer: Vec<u8>,
    /// What has been read. Its first `settled` bytes have been given out, and the rest waits to be redacted.
    pending: Vec<u8>,
    settled: usize,
    has_ended: bool,
    /// How much more to read once the line has ended.
    leftover: usize,
}

impl OutputPipe {
    /// A new pipe, and the end to give to the command.
    pub(crate) fn new(control: &Arc<Control>) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
        nix::fcntl::fcntl(&reader, nix::fcntl::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((Self::over(reader, control)?, writer))
    }

    /// The output of a command's terminal, and the end to give to the command.
    pub(crate) fn of_terminal(pty: &Pty, control: &Arc<Control>) -> io::Result<(Self, OwnedFd)> {
        let output = Self::over(pty.ours.try_clone()?.into(), control)?;
        Ok((output, pty.commands.try_clone()?))
    }

    fn over(reader: OwnedFd, control: &Arc<Control>) -> io::Result<Self> {
        Ok(Self {
            pipe: Receiver::from_owned_fd_unchecked(reader)?,
            control: Arc::clone(control),
            buffer: Vec::with_capacity(CHUNK_BYTES),
            pending: Vec::new(),
            settled: 0,
            has_ended: false,
            leftover: PIPE_BYTES,
        })
    }

    /// The same pipe, to be read on for the processes that outlast its line.
    pub(super) fn resume(self, control: &Arc<Control>) -> Self {
        Self {
            control: Arc::clone(control),
            has_ended: false,
            leftover: PIPE_BYTES,
            ..self
        }
    }

    /// The next bytes, with known credentials replaced. Cancel-safe.
    pub(crate) async fn next(&mut self) -> Option<&[u8]> {
        let Some(redactor) = self.control.redactor.clone() else {
            return self.read().await;
        };
        self.pending.drain(..std::mem::take(&mut self.settled));
        while self.settled == 0 && !self.has_ended {
            let len = self.read().await.map_or(0, <[u8]>::len);
            self.has_ended = len == 0;
            self.pending.extend_from_slice(self.buffer.split_at(len).0);
            self.settled = redactor.piece(&mut self.pending, self.has_ended);
        }
        self.pending
            .get(..self.settled)
            .filter(|bytes| !bytes.is_empty())
    }

    pub(crate) fn is_terminal(&self) -> bool {
        rustix::termios::isatty(&self.pipe)
    }

    /// Reads to the end, into `capture`.
    pub(crate) async fn copy_to(mut self, capture: &Capture) {
        while let Some(bytes) = self.next().await {
            capture.push(bytes);
        }
    }

    /// The output ends with the line, not with the pipe: something that outlives the line may have
    /// been handed the other end.
    async fn read(&mut self) -> Option<&[u8]> {
        self.buffer.clear();
        let reading = self.pipe.read_buf(&mut self.buffer);
        let len = match self.control.ended.run_until_cancelled(reading).await {
            Some(read) => read.ok()?,
            None => self.read_leftover()?,
        };
        let admitted = self.control.admit(len);
        self.buffer
            .get(..admitted)
            .filter(|bytes| !bytes.is_empty())
    }

    /// Asks the kernel directly, since the runtime may not have heard of the last write yet.
    fn read_leftover(&mut self) -> Option<usize> {
        let waiting = self.leftover.min(CHUNK_BYTES / 4);
        self.buffer.resize(waiting, 0);
        let len = nix::unistd::read(&self.pipe, &mut self.buffer).ok()?;
        self.leftover -= len;
        Some(len)
    }
}
