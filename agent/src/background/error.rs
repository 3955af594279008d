//! Why something cannot be done to a background session.

use std::io;
use std::path::PathBuf;

use toolgate_engine::SetupError;
use toolgate_engine::hooks::HookError;
use toolgate_engine::setup::RemoteForbidden;
use toolgate_engine::system::FileError;

use crate::StoreError;

/// Why something cannot be done to a background session. No other session is affected.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A session's files cannot be found, read or written.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A folder or a socket cannot be made or removed.
    #[error(transparent)]
    File(#[from] FileError),
    /// The policy or the settings do not load.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// The agent did not start, or did not finish.
    #[error(transparent)]
    Agent(#[from] crate::Error),
    /// The `WorktreeCreate` hook failed.
    #[error(transparent)]
    Hook(#[from] HookError),
    /// The settings forbid remote control.
    #[error(transparent)]
    Forbidden(#[from] RemoteForbidden),
    /// The system refused.
    #[error("{doing}: {cause}")]
    Io {
        /// What was being done.
        doing: &'static str,
        /// Why it failed.
        cause: io::Error,
    },
    /// The daemon is of another release: its version, then this program's.
    #[error(
        "the daemon is version {0} and this is {1}; run `toolgate daemon stop`, then respawn its sessions"
    )]
    OtherVersion(String, &'static str),
    /// The daemon did not come up, or does not answer.
    #[error("the daemon does not answer; its log is {}", .0.display())]
    NoAnswer(PathBuf),
    /// The request makes no sense for the session as it is.
    #[error("{0}")]
    Refused(String),
    /// git failed.
    #[error("`git {command}` failed: {said}")]
    Git {
        /// Its subcommand.
        command: String,
        /// Its standard error.
        said: String,
    },
    /// Removing the session would lose work.
    #[error("the worktree has {what}; commit and merge that, or use --force to delete it: {}", path.display())]
    UnsavedWork {
        /// The worktree.
        path: PathBuf,
        /// What would be lost.
        what: String,
    },
}

impl Error {
    pub(super) fn io(doing: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { doing, cause }
    }
}
