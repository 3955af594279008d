//! Why a command did not start.

use std::io;
use std::path::PathBuf;

/// Why a command could not be started, or confined. Nothing has run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LaunchError {
    /// The machine lacks something that the sandbox needs.
    #[error("cannot confine commands: this machine lacks {feature}; see `toolgate doctor`")]
    Missing {
        /// What it lacks.
        feature: &'static str,
        /// How to get it.
        remedy: &'static str,
    },
    /// The kernel allows a process one seccomp supervisor, and toolgate already runs under one.
    #[error(
        "cannot confine commands here: toolgate is itself running under a seccomp supervisor \
         (another sandbox, or WSL2 with mirrored networking), and the kernel allows only one"
    )]
    Nested,
    /// An argument, a variable or a path cannot be given to the kernel.
    #[error("the command holds a null byte")]
    NullByte,
    /// The working directory cannot be entered.
    #[error("cannot enter {}: {}", .0.display(), .1)]
    Directory(PathBuf, io::Error),
    /// The program cannot be run.
    #[error("cannot run {}: {}", .0.display(), .1)]
    Program(PathBuf, io::Error),
    /// A step of setting the sandbox up failed.
    #[error("cannot {0}: {1}")]
    Step(&'static str, Box<dyn std::error::Error + Send + Sync>),
    /// Something outside ended the sandbox while it was being set up.
    #[error("the sandbox was ended before the command started")]
    Lost,
}

impl LaunchError {
    /// How to mend the machine, where that is known.
    pub fn remedy(&self) -> Option<&'static str> {
        match self {
            Self::Missing { remedy, .. } => Some(remedy),
            Self::Nested => Some(
                "Run toolgate outside the other sandbox, or turn off WSL2's mirrored networking.",
            ),
            _ => None,
        }
    }

    pub(super) fn step(
        step: &'static str,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self::Step(step, cause.into())
    }
}
