//! Runs a process or a WASI guest under a policy's grant, and reports what it did.
//!
//! A [`SandboxSession`] holds what one session knows about the machine. It turns a grant into [`Sandbox`], the
//! one judge of paths for commands, file tools and plugins. A [`process::Launcher`] starts
//! commands inside sandbox, and the sandbox's [`Recorder`] collects the [`Report`].

pub mod fs;
pub mod net;
pub mod process;
mod report;
pub mod secrets;
#[cfg(feature = "wasi")]
pub mod wasi;

pub use fs::{Sandbox, SandboxSession, SessionOptions};
pub use report::{Connection, Op, Recorder, Refusal, Report};
