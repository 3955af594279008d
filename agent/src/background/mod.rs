//! Sessions that need no terminal.
//!
//! ```text
//! Client ──socket──▶ daemon ──▶ a manager per session ──────socket pair──▶ worker: an Agent
//!    └──────────── reads ─────▶ state.json ◀─ written by the manager         └─▶ transcript
//! ```
//!
//! A worker is a process of its own, with the environment that its session was dispatched with.
//! It runs the same [`Agent`](crate::Agent) as the foreground, with another observer and approver,
//! and lives only while there is work. Whoever only looks reads the files, and needs no daemon.
//!
//! No process id is ever stored. The daemon signals only children that it has not yet reaped, and
//! a worker ends when its socket to the daemon closes.

mod client;
mod daemon;
mod dependencies;
mod dispatch;
mod error;
mod git;
mod launch;
mod manager;
mod protocol;
mod record;
mod sessions;
mod worker;
mod worktree;

pub use client::Client;
pub use daemon::serve;
pub use dispatch::{Dispatch, Work};
pub use error::Error;
pub use protocol::{Answer, Status};
pub use record::{Ask, Place, Record, State, Topic};
pub use sessions::Sessions;
pub use worker::work;
pub use worktree::Worktree;
