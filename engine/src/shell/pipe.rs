//! Reads a command's output, enforcing `limit output` and redacting credentials.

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
    /// Cancelled when the line has ended.
    pub(super) ended: CancellationToken,
    /// Whether the processes that the shell leaves running are kept.
    pub(super) lingers: bool,
    /// The sandbox's `limit output`.
    limit: Option<u64>,
    written: AtomicU64,
    /// Why the engine aborted the line, if it did.
    abort_note: OnceLock<String>,
    /// `None` if no model reads the output, or if the command is an approved escape, which may read
    /// every file anyway.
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
            abort_note: OnceLock::new(),
            redactor: (is_for_model && !permit.is_escape()).then(|| Arc::clone(permit.redactor())),
        })
    }

    /// Ends the line from the engine's side, as for too much output. `note` tells the model why.
    pub(crate) fn abort(&self, note: String) {
        let _ = self.abort_note.set(note);
        self.stopping.cancel();
    }

    /// Finishes `output` once all of it has been read, adding its `digest`. An abort is reported even
    /// if the line exited before it could be stopped.
    pub(crate) fn complete(&self, mut output: Output, digest: String) -> Output {
        if let Some(note) = self.abort_note.get()
            && output.status != Status::NeedsMore
        {
            output.status = Status::Limit;
            output.exit_code = None;
            output.notes = vec![note.clone()];
        }
        output.streamed = Some(digest);
        output
    }

    /// Counts `len` more bytes, and returns how many are within the limit. Passing the limit aborts the line.
    fn admit(&self, len: usize) -> usize {
        let Some(limit) = self.limit else {
            return len;
        };
        let room = limit.saturating_sub(self.written.fetch_add(len as u64, Ordering::Relaxed));
        if room < len as u64 {
            self.abort(super::limit_exceeded(&format!("output {limit}B")));
        }
        room.min(len as u64) as usize
    }
}

/// The reading end of a pipe that a command writes to.
pub(crate) struct OutputPipe {
    pipe: Receiver,
    control: Arc<Control>,
    buffer: Vec<u8>,
    /// Bytes that have been read. The first `released` have been returned to the caller. The rest is
    /// held back because it may be the start of a credential.
    pending: Vec<u8>,
    released: usize,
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
        let output = Self::over(pty.master.try_clone()?.into(), control)?;
        Ok((output, pty.slave.try_clone()?))
    }

    fn over(reader: OwnedFd, control: &Arc<Control>) -> io::Result<Self> {
        Ok(Self {
            pipe: Receiver::from_owned_fd_unchecked(reader)?,
            control: Arc::clone(control),
            buffer: Vec::with_capacity(CHUNK_BYTES),
            pending: Vec::new(),
            released: 0,
            has_ended: false,
            leftover: PIPE_BYTES,
        })
    }

    /// The same pipe under a new `control`, to keep reading from the processes that outlive the shell.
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
        self.pending.drain(..std::mem::take(&mut self.released));
        while self.released == 0 && !self.has_ended {
            let len = self.read().await.map_or(0, <[u8]>::len);
            self.has_ended = len == 0;
            self.pending.extend_from_slice(self.buffer.split_at(len).0);
            self.released = redactor.piece(&mut self.pending, self.has_ended);
        }
        self.pending
            .get(..self.released)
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

    /// Reading stops when the line ends, without waiting for EOF: a process outside the call may have
    /// been passed the pipe's write end.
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

    /// Reads without waiting for readiness, since the runtime may not have seen the last write yet.
    fn read_leftover(&mut self) -> Option<usize> {
        let waiting = self.leftover.min(CHUNK_BYTES / 4);
        self.buffer.resize(waiting, 0);
        let len = nix::unistd::read(&self.pipe, &mut self.buffer).ok()?;
        self.leftover -= len;
        Some(len)
    }
}
