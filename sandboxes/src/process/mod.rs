//! Commands under Landlock, a seccomp filter and a supervisor.
//!
//! Each call has a thread of its own (`call_thread`). The thread enters a Landlock `ruleset`, and
//! clones the `reaper`, a process that all of the call's processes descend from. The first of those
//! installs the seccomp `filter` and becomes the command, and the thread becomes its `supervisor`.

mod call_thread;
mod committed;
mod control;
mod error;
mod filter;
mod kernel;
mod launcher;
pub(crate) mod limits;
mod pool;
mod reaper;
mod ruleset;
mod supervisor;
mod sys;
mod tree;

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Sandbox;
use crate::net::Network;
pub use committed::committed;
pub use error::LaunchError;
pub use launcher::{Launcher, Running};
pub use limits::DISK_RESERVE;
pub use supervisor::{Registry, can_list_listeners};
pub use sys::is_sandboxed;

/// How a command is confined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    /// The supervisor, with a Landlock ruleset that holds even if it judges wrongly.
    Landlock,
    /// The supervisor alone.
    Seccomp,
}

impl std::fmt::Display for Tier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Landlock => "landlock",
            Self::Seccomp => "seccomp",
        })
    }
}

/// What a [`Launcher`] is made from.
#[derive(Clone, Debug, Default)]
pub struct LauncherOptions {
    /// The tier to use; the best that the kernel has if `None`.
    pub tier: Option<Tier>,
    /// Use no more of Landlock than this ABI has, as on an older kernel.
    pub newest_landlock_abi: Option<u8>,
}

/// A program to run.
#[derive(Debug)]
pub struct Command {
    /// The program's absolute path.
    pub program: PathBuf,
    /// Its arguments, its own name first.
    pub argv: Vec<OsString>,
    /// Its working directory.
    pub cwd: PathBuf,
    /// Variables set over those that the sandbox gives; the whole environment of an unconfined command.
    /// Of several values for one name, the last counts.
    pub env: Vec<(OsString, OsString)>,
    /// Its standard input, output and error. It inherits nothing else.
    pub stdio: [OwnedFd; 3],
    /// Whether its standard input is a terminal that was made for it, and so becomes its controlling one.
    pub has_terminal: bool,
    /// How long it may run. The grant's `limit time` applies if that is shorter.
    pub timeout: Option<Duration>,
}

/// What a command runs inside.
#[derive(Debug)]
pub enum Confinement {
    /// The sandbox.
    Sandboxed {
        /// What it may do with paths.
        sandbox: Sandbox,
        /// What it may reach.
        network: Network,
        /// Stop it at its first refused write or connection.
        trial: bool,
    },
    /// No sandbox. The command's descendants still end with it.
    None,
}

/// Why a command ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// It exited with this status.
    Exited(i32),
    /// This signal ended it.
    Signalled(i32),
    /// It ran out of time.
    TimedOut(Duration),
    /// It passed a limit, named as a policy would write it: `memory 200MiB`.
    Limit(String),
    /// A trial met its first refused write or connection.
    NeedsMore,
    /// [`Running::stop`] was called.
    Stopped,
    /// The sandbox itself failed, and the command was ended with it.
    Failed(String),
}

/// How a command ended. None of its processes is left. What it did is in the sandbox's recorder.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// Why it ended.
    pub end: End,
    /// Whether descendants were still running when the first process exited.
    pub stragglers: bool,
    /// The working directory of a confined first process when it exited, or when it replaced itself with another program.
    pub cwd: Option<PathBuf>,
}
