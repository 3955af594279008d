//! What `exec` prints: JSON Lines for a program, or text for a person.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::Mutex;
use toolgate_engine::protocol::{Labelled, Outgoing, Sink};
use toolgate_engine::{ToolUse, visible};

use crate::show;
use crate::style::{BAD, BOLD};

/// A pipe with any room takes this many bytes without blocking.
const PIPE_BUF: usize = 4096;

/// How results are printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// JSON Lines
    Json,
    /// Text for a person
    Text,
}

/// Standard output, a whole message at a time.
pub struct Printer {
    format: Format,
    workspace: PathBuf,
    turn: Mutex<()>,
}

impl Printer {
    pub fn new(format: Format, workspace: PathBuf) -> Self {
        let turn = Mutex::new(());
        Self {
            format,
            workspace,
            turn,
        }
    }

    /// The message as text, or `None` if it is printed as JSON.
    fn text(&self, message: &Outgoing<'_>) -> Option<String> {
        Some(match message {
            _ if self.format == Format::Json => return None,
            Outgoing::Result(Labelled(result, heading)) => {
                format!("{heading}{}\n", show::result(result, &self.workspace))
            }
            Outgoing::Notification(news) => {
                let lines = show::gutter(&news.text, 12, |_| anstyle::Style::new());
                format!("{BOLD}◆ {}{BOLD:#}\n{lines}\n", news.task_id)
            }
            Outgoing::Error { message, .. } => {
                format!("{BAD}error{BAD:#} {}\n\n", visible(message))
            }
            _ => return None,
        })
    }
}

impl Sink for Printer {
    /// A write that might block goes to another thread, so that a slow reader holds up neither
    /// timeouts nor signals. One that fits in the pipe is made here, which is faster.
    async fn send(&self, message: Outgoing<'_>) -> io::Result<()> {
        let (bytes, write): (_, fn(&[u8]) -> _) = match self.text(&message) {
            Some(text) => (text.into(), |text| anstream::stdout().write_all(text)),
            None => (message.to_line()?, |line| io::stdout().write_all(line)),
        };
        let (_turn, stdout) = (self.turn.lock().await, io::stdout());
        let mut room = [PollFd::new(stdout.as_fd(), PollFlags::POLLOUT)];
        if bytes.len() <= PIPE_BUF && poll(&mut room, PollTimeout::ZERO) == Ok(1) {
            return write(&bytes);
        }
        tokio::task::spawn_blocking(move || write(&bytes)).await?
    }

    fn label(&self, request: &ToolUse) -> String {
        match self.format {
            Format::Json => String::new(),
            Format::Text => show::call(request),
        }
    }
}
