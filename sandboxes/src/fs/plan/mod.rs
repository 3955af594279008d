//! The second step of every operation: finding the facts that it will be decided by.
//!
//! `objects` describes one path, and `bytes` what is in it. `requests`, `moves` and `symlinks`
//! describe whole operations, from the shared pieces in `steps`. `context` answers a format's
//! questions. The other modules find what protects a path besides its name. Nothing here changes a
//! file.

mod bytes;
mod context;
mod env_files;
mod hard_links;
mod moves;
mod objects;
mod repositories;
mod requests;
mod shared_memory;
mod steps;
mod survey;
mod symlinks;

pub use self::objects::Planner;
pub use self::requests::{Placeholder, Source};
