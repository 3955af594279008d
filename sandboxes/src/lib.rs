//! Runs a process or a WASI guest under a policy's grant, and reports what it did.
//!
//! A [`Site`] holds what one session knows about the machine. It turns a grant into [`Walls`], the
//! one judge of paths for commands, file tools and plugins. A [`process::Launcher`] starts
//! commands inside walls, and the walls' [`Watch`] collects the [`Report`].

pub mod net;
pub mod process;
mod report;
pub mod walls;
pub mod wasi;

pub use report::{Connection, Op, Refusal, Report, Watch};
pub use walls::{Site, SiteOptions, Walls};
