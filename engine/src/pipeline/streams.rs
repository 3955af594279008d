//! A caller's own input and output, for a command that streams instead of being captured.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::approval::Approver;
use crate::setup::Setup;
use crate::terminal::{Console, Interrupting};

/// The input and output of a caller that streams them.
#[derive(Debug)]
pub struct Streams {
    pub(crate) input: File,
    pub(crate) output: Arc<File>,
    pub(crate) errors: Arc<File>,
    /// Locked while input is read for the command. A prompt on the same terminal locks it to keep the keys.
    pub(crate) keyboard: Arc<tokio::sync::Mutex<()>>,
    /// The input that a trial consumed, kept to be replayed to the second run.
    pub(crate) spooled_input: Mutex<Option<File>>,
    pub(crate) is_for_model: bool,
    /// Whether the command gets a terminal of its own.
    pub(crate) has_terminal: bool,
    /// The user's terminal.
    pub(crate) console: Option<Arc<Console>>,
}

impl Streams {
    /// This process's standard streams. Whoever locks `keyboard` stops the command from getting input.
    pub fn inherited(keyboard: Arc<tokio::sync::Mutex<()>>) -> io::Result<Self> {
        let mut streams = Self::new(standard_streams()?);
        streams.keyboard = keyboard;
        // Prompts use the controlling terminal even when the output is redirected.
        streams.console = (streams.console.take()).or_else(|| Console::controlling().map(Arc::new));
        Ok(streams)
    }

    pub(crate) fn new([input, output, errors]: [File; 3]) -> Self {
        let (output, errors) = (Arc::new(output), Arc::new(errors));
        let screen = [&output, &errors].into_iter().find(|it| it.is_terminal());
        Self {
            console: screen.map(|screen| Arc::new(Console::new(screen))),
            input,
            output,
            errors,
            keyboard: Arc::default(),
            spooled_input: Mutex::default(),
            is_for_model: false,
            has_terminal: false,
        }
    }

    /// Whether the input and the output are both terminals.
    pub fn is_interactive(&self) -> bool {
        self.input.is_terminal() && self.output.is_terminal()
    }

    /// Gives the command a terminal of its own, which follows the user's.
    #[must_use]
    pub fn with_terminal(mut self) -> Self {
        self.has_terminal = true;
        self
    }

    /// Wraps an approver that asks on the terminal. During each prompt the command's output and input
    /// are held back, and the terminal's modes are reset so that the prompt is legible.
    pub fn interrupted_by(&self, approver: Arc<dyn Approver>, setup: &Setup) -> Arc<dyn Approver> {
        match self.console.clone() {
            Some(console) => Arc::new(Interrupting {
                approver,
                console,
                input: Arc::clone(&self.keyboard),
                state: setup.dirs.state.clone(),
            }),
            None => approver,
        }
    }

    /// Says that a model reads the output, so that known credentials in it are replaced by dummies.
    #[must_use]
    pub fn for_model(mut self) -> Self {
        (self.is_for_model, self.console) = (true, None);
        self
    }
}

/// Duplicates of this process's standard input, output and error.
pub(crate) fn standard_streams() -> io::Result<[File; 3]> {
    let copy = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
    Ok([
        copy(&io::stdin())?,
        copy(&io::stdout())?,
        copy(&io::stderr())?,
    ])
}
