//! Runs a process or a WASI guest under a policy's grant, and reports what it did.
//!
//! A [`SandboxSession`] holds what one session knows about the machine. It turns a grant into a
//! [`Sandbox`], through which commands, file tools and plugins reach every file. A
//! [`process::Launcher`] starts commands in one, and its [`Recorder`] collects the [`Report`].

mod broker;
mod content;
mod disk;
mod environment;
mod fault;
pub mod fs;
mod host;
pub mod journal;
pub mod json;
mod listings;
pub mod lock;
pub mod net;
mod observer;
mod options;
pub mod process;
#[cfg(any(test, fuzzing))]
pub mod properties;
mod protection;
mod regenerable;
mod report;
mod scratch;
pub mod secrets;
mod state_file;
mod sys;
#[cfg(feature = "http")]
mod tls;
mod unconfined;
pub mod undo;
#[cfg(feature = "wasi")]
pub mod wasi;

pub use broker::{known_values, values_from_git};
pub use content::git::indexed_paths;
pub use fs::{Reader, Sandbox, SandboxSession};
pub use options::{SessionOptions, forget_workspace};
pub use report::{Connection, MAX_ENTRIES, Op, Recorder, Refusal, Report, Use};
pub use sys::{make_private_dir, remove_tree_if_present};
