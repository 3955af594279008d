//! The policy language, through its public interface.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::indexing_slicing,
    reason = "a test fails by panicking, in its helpers too"
)]

mod commands;
mod diff;
mod errors;
mod import;
mod layers;
mod limits;
mod manual;
mod oracle;
mod presets;
mod sandboxes;
mod secrets;
mod support;
mod teams;
mod tooling;
