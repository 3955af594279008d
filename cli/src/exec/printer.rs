//! What `exec` prints: JSON Lines for a program, or text for a person.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Serialize;
use serde_json::json;
use tokio::sync::Mutex;
use toolgate_engine::{Notification, ToolResult, ToolUse, visible};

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

    /// What stands above the call's result.
    pub fn heading(&self, request: &ToolUse) -> String {
        match self.format {
            Format::Json => String::new(),
            Format::Text => show::call(request),
        }
    }

    pub async fn result(&self, heading: &str, result: &ToolResult) -> io::Result<()> {
        self.either(result, || {
            format!("{heading}{}\n", show::result(result, &self.workspace))
        })
        .await
    }

    pub async fn notification(&self, news: &Notification) -> io::Result<()> {
        let text = || {
            let lines = show::gutter(&news.text, 12, |_| anstyle::Style::new());
            format!("{BOLD}◆ {}{BOLD:#}\n{lines}\n", news.task_id)
        };
        self.either(news, text).await
    }

    pub async fn error(&self, message: &str) -> io::Result<()> {
        let text = || format!("{BAD}error{BAD:#} {}\n\n", visible(message));
        self.either(&json!({"type": "error", "message": message}), text)
            .await
    }

    pub async fn json(&self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.write(line, |line| io::stdout().write_all(line)).await
    }

    async fn either(
        &self,
        message: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> io::Result<()> {
        match self.format {
            Format::Json => self.json(message).await,
            Format::Text => {
                self.write(text().into(), |text| anstream::stdout().write_all(text))
                    .await
            }
        }
    }

    /// A write that might block goes to another thread, so that a slow reader holds up neither
    /// timeouts nor signals. Most do not, and are spared the trip.
    async fn write(&self, bytes: Vec<u8>, write: fn(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let _turn = self.turn.lock().await;
        let stdout = io::stdout();
        let has_room = || {
            poll(
                &mut [PollFd::new(stdout.as_fd(), PollFlags::POLLOUT)],
                PollTimeout::ZERO,
            )
        };
        if bytes.len() <= PIPE_BUF && has_room() == Ok(1) {
            return write(&bytes);
        }
        tokio::task::spawn_blocking(move || write(&bytes)).await?
    }
}
