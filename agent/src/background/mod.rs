//! Sessions that need no terminal.
//!
//! ```text
//! Client ──socket──▶ daemon ──▶ a manager per session ──────socket pair──▶ worker: an Agent
//!    └──────────── reads ─────▶ state.json ◀─ written by the manager         └─▶ transcript
//! ```
//!
//! A worker is a process of its own, with the environment that its session was dispatched with.
//! It runs the same [`Agent`](crate::Agent) as the foreground, with another observer and approver,
//! and lives only while there is work. Listing and following read the files, and need no daemon.
//!
//! A session that runs elsewhere, as at a terminal, can be a [`Share`]: it then keeps the same files
//! and speaks the same protocol itself.
//!
//! No process id is ever stored. The daemon signals only children that it has not yet reaped, and
//! a worker ends when its socket to the daemon closes.

mod client;
mod daemon;
mod dependencies;
mod dispatch;
mod draft;
mod error;
mod git;
mod launch;
mod link;
mod manager;
mod process_lock;
mod protocol;
mod record;
mod remote_approver;
mod sessions;
mod share;
mod worker;
mod worktree;

pub use client::Client;
pub use daemon::serve;
pub use dispatch::{Dispatch, Work};
pub use error::Error;
pub use link::Link;
pub use process_lock::ProcessLock;
pub use protocol::{Answer, Status};
pub use record::{Ask, Place, Record, State, Topic};
pub use remote_approver::RemoteApprover;
pub use sessions::Sessions;
pub use share::Share;
pub use worker::work;
pub use worktree::Worktree;
