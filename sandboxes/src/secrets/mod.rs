//! Dummies for secrets, and stand-ins for the env files that hold them.
//!
//! Everything here is a function of bytes: nothing touches the file system.

mod classify;
mod dummy;
pub mod env_file;

pub use classify::is_token_like;
pub use dummy::{dummy, is_dummy};
