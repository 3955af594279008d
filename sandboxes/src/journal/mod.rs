//! Keeps what each call changed, and what was there before.
//!
//! A [`Journal`] observes one call, and saves the old state of each path when it is first touched.
//! When the call ends it becomes a [`Change`] in the workspace's [`Store`]. `docs/undo.md` describes
//! the format.

mod change;
mod conclude;
mod contents;
mod prune;
mod recording;
mod saving;
mod state;
mod store;
pub(crate) mod text;

pub(crate) use self::change::HELD_FILE;
pub use self::change::{Change, Entry, Header, JournalError, Label, Outcome, Side, Summary, Verb};
pub(crate) use self::conclude::now;
pub use self::recording::{AskUnsaved, Journal};
pub use self::state::{State, Stored};
pub use self::store::{Bounds, JournalSettings, Store};
pub use crate::sys::Kind;
