//! A caller's own input and output, for a command that streams instead of being captured.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use parking_lot::Mutex;

/// The input and output of a caller that streams them.
#[derive(Debug)]
pub struct Streams {
    pub(crate) input: File,
    pub(crate) output: Arc<File>,
    pub(crate) errors: Arc<File>,
    /// Held while input is being taken, so that a prompt on the same terminal can hold that off.
    pub(crate) keyboard: Arc<tokio::sync::Mutex<()>>,
    /// What a trial took from the input, for the run that follows it.
    pub(crate) taken: Mutex<Option<File>>,
    pub(crate) is_for_model: bool,
}

impl Streams {
    /// This process's own. Whoever holds `keyboard` has the input to itself.
    pub fn inherited(keyboard: Arc<tokio::sync::Mutex<()>>) -> io::Result<Self> {
        let copy = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
        Ok(Self {
            input: copy(&io::stdin())?,
            output: Arc::new(copy(&io::stdout())?),
            errors: Arc::new(copy(&io::stderr())?),
            keyboard,
            taken: Mutex::default(),
            is_for_model: false,
        })
    }

    /// Says that a model reads the output, so that known credentials in it are replaced by dummies.
    #[must_use]
    pub fn for_model(mut self) -> Self {
        self.is_for_model = true;
        self
    }
}
