//! Bounds on a guest's time, memory, output and disk space.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use toolgate_policy::grant::Limits;
use wasmtime::ResourceLimiter;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError, StreamResult};

use super::End;
use crate::disk::DiskUse;
use crate::process::limits::{passed_on_disk, size};

/// The most that a guest may write in one call, and so the most that `write-zeroes` allocates.
const MAX_WRITE: usize = 1 << 20;

/// A grant's limits, with the defaults filled in.
pub(super) struct Bounds {
    pub time: Duration,
    pub memory: u64,
    pub output: u64,
}

impl Bounds {
    pub fn of(limits: &Limits) -> Self {
        Self {
            time: limits.time.unwrap_or(Limits::TOOL_TIME),
            memory: limits.memory.unwrap_or(Limits::PLUGIN_MEMORY),
            output: limits.output.unwrap_or(Limits::PLUGIN_OUTPUT),
        }
    }
}

pub(super) fn passed(limit: &str, bytes: u64) -> End {
    End::Limit(format!("{limit} {}", size(bytes)))
}

/// Polls a guest's use of the disk until it passes a limit, and names that.
pub(super) async fn disk_passed(disk: &DiskUse) -> String {
    loop {
        tokio::time::sleep(Duration::from_millis(10)).await;
        // A guest's open files are this process's descriptors.
        let standing = disk.check(None, || vec![nix::unistd::getpid()]);
        if let Some(limit) = passed_on_disk(standing) {
            return limit;
        }
    }
}

/// One allowance for all of a guest's memories and tables.
pub(super) struct Memory {
    pub left: u64,
    pub refused: bool,
}

impl Memory {
    fn take(&mut self, bytes: usize) -> bool {
        let left = self.left.checked_sub(bytes as u64);
        self.left = left.unwrap_or(self.left);
        self.refused |= left.is_none();
        left.is_some()
    }
}

impl ResourceLimiter for Memory {
    fn memory_growing(
        &mut self,
        now: usize,
        wanted: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(self.take(wanted.saturating_sub(now)))
    }

    fn table_growing(
        &mut self,
        now: usize,
        wanted: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let elements = wanted.saturating_sub(now);
        Ok(self.take(elements.saturating_mul(size_of::<usize>())))
    }
}

/// Standard output and error, under one allowance. A write past it ends the guest.
#[derive(Clone)]
pub(super) struct Capture(Arc<Mutex<Captured>>);

#[derive(Default)]
struct Captured {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    left: usize,
    overflowed: bool,
}

impl Capture {
    pub fn new(bytes: u64) -> Self {
        Self(Arc::new(Mutex::new(Captured {
            left: bytes.try_into().unwrap_or(usize::MAX),
            ..Captured::default()
        })))
    }

    pub fn stdout(&self) -> Stream {
        Stream(self.clone(), |captured| &mut captured.stdout)
    }

    pub fn stderr(&self) -> Stream {
        Stream(self.clone(), |captured| &mut captured.stderr)
    }

    pub fn overflowed(&self) -> bool {
        self.0.lock().overflowed
    }

    pub fn take(&self) -> [Vec<u8>; 2] {
        let captured = std::mem::take(&mut *self.0.lock());
        [captured.stdout, captured.stderr]
    }
}

/// One of a [`Capture`]'s two streams.
#[derive(Clone)]
pub(super) struct Stream(Capture, fn(&mut Captured) -> &mut Vec<u8>);

impl Stream {
    pub fn append(&self, bytes: &[u8]) -> io::Result<usize> {
        let Self(Capture(captured), buffer) = self;
        let captured = &mut *captured.lock();
        let (kept, lost) = bytes.split_at(bytes.len().min(captured.left));
        buffer(captured).extend_from_slice(kept);
        captured.left -= kept.len();
        if !lost.is_empty() {
            captured.overflowed = true;
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        Ok(kept.len())
    }
}

impl IsTerminal for Stream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Stream {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Stream {
    async fn ready(&mut self) {}
}

impl OutputStream for Stream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let appended = self.append(&bytes).map(drop);
        appended.map_err(|error| StreamError::Trap(error.into()))
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_WRITE)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(self.append(bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
