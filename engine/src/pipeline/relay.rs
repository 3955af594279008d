//! A command's output on its way to a caller that wants it while the command runs.

use std::sync::atomic::{AtomicBool, Ordering};

use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::mpsc;

/// How many chunks are buffered for a slow caller. Beyond that the command blocks, as on a full pipe.
const BACKLOG: usize = 4;

/// One of a command's outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    /// Standard output, or both outputs where they are merged.
    Stdout,
    /// Standard error.
    Stderr,
}

/// News of a command that is running.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// It wrote these bytes. Known credentials have been replaced, as in a result, and no piece ends
    /// in the middle of a character.
    Output(Channel, Vec<u8>),
    /// The output so far was that of a trial which was stopped. The command now starts again.
    Rerun,
}

/// Runs a command whose output a program reads, rather than a model. The output is relayed whole and is
/// not in the result. The command has no default timeout, starts in the session's first directory, and
/// runs beside other such calls. Build it with `..Subprocess::default()`, since fields are added.
#[derive(Clone, Debug, Default)]
pub struct Subprocess {
    /// Its standard input.
    pub stdin: Vec<u8>,
    /// Whether standard error goes where standard output does, which keeps their order.
    pub merge_stderr: bool,
    /// Whether the processes that it leaves running go on as a background job. If not, they are ended.
    pub linger: bool,
}

/// Takes a command's output to its caller. Other tools leave it unused.
#[derive(Debug)]
pub struct Relay {
    to: mpsc::Sender<Progress>,
    has_sent: AtomicBool,
    pub(crate) subprocess: Option<Subprocess>,
}

impl Relay {
    /// A relay and its receiver, which must be read or dropped for the command to go on. With no
    /// `subprocess`, the receiver gets a copy of an ordinary call's output.
    pub fn new(subprocess: Option<Subprocess>) -> (Self, mpsc::Receiver<Progress>) {
        let (to, progress) = mpsc::channel(BACKLOG);
        let relay = Self {
            to,
            has_sent: AtomicBool::new(false),
            subprocess,
        };
        (relay, progress)
    }

    /// Marks the start of a run. If a trial has already sent output, the caller is told of the rerun.
    pub(crate) async fn begin(&self) {
        if self.has_sent.swap(false, Ordering::Relaxed) {
            let _ = self.to.send(Progress::Rerun).await;
        }
    }

    /// Sends output. It is discarded if the caller has dropped the receiver.
    pub(crate) async fn send(&self, channel: Channel, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.has_sent.store(true, Ordering::Relaxed);
            let _ = self.to.send(Progress::Output(channel, bytes)).await;
        }
    }
}
