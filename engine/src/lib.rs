//! Decides, confines, runs and records a coding agent's tool calls.
//!
//! Every [`ToolUse`] goes through one pipeline:
//!
//! ```text
//! validate → decide → hooks → approve → record → run in a sandbox → bound the output → record
//! ```
//!
//! A [`Tool`] runs only with a [`Permit`], which only the pipeline makes. Whatever fails on the way
//! ends in a [`ToolResult`] that denies the call and names the cause.
//!
//! ```
//! use serde_json::json;
//! use toolgate_engine::{Engine, Options, Setup, ToolUse};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let (project, logs) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! # let (project, logs) = (project.path(), logs.path());
//! std::fs::write(project.join(".env"), "KEY=dummy")?;
//! let setup = Setup::load(&Options {
//!     workspace: Some(project.into()),
//!     audit: Some(logs.join("audit.jsonl")),
//!     ..Options::default()
//! })?;
//! let engine = Engine::builder(setup).build()?;
//!
//! let result = engine.call(ToolUse::new("1", "Bash", json!({"command": "cat .env"}))).await;
//! assert!(!result.content.text().contains("KEY=dummy"));
//! assert!(result.meta.stand_ins[0].ends_with(".env"));
//! # Ok(())
//! # }
//! ```
#![forbid(unsafe_code)]

mod approval;
pub mod audit;
#[cfg(feature = "http")]
mod backoff;
mod builder;
mod capture;
pub mod changes;
mod diff;
mod engine;
pub mod history;
pub mod hooks;
mod image;
pub mod init;
mod jobs;
mod judge;
#[cfg(feature = "mcp")]
pub mod mcp;
mod message;
mod notes;
mod pipeline;
#[cfg(feature = "wasi")]
pub mod plugins;
mod program;
pub mod protocol;
mod redact;
mod schema;
mod session;
pub mod setup;
mod shell;
mod subject;
pub mod system;
mod terminal;
mod text;
pub mod ticket;
mod tool;
mod toolbox;
pub mod tools;
pub mod wrap;
mod writer;

pub use approval::{Answers, Approval, ApprovalRequest, Approver, Awaited, Choice, Question};
#[cfg(feature = "http")]
pub use backoff::{Backoff, retry_after};
pub use builder::{Builder, Narrowing};
pub use engine::{Engine, WeakEngine};
pub use image::ImageError;
pub use jobs::JobSummary;
pub use judge::{Judge, Ruling};
pub use message::{Block, Content, Holding, Image, Meta, Notification, ToolResult, ToolUse};
pub use notes::{MAX_NOTES_BYTES, Provenance};
pub use pipeline::{
    CallOptions, Channel, Clearance, ClientCall, Permit, PreviewContext, Progress, Relay, Review,
    Streams, Subprocess,
};
pub use program::find_bash;
pub use session::Denial;
pub use setup::{Options, Setup, SetupError};
pub use subject::{ESCAPE_FIELD, InputError, Subject};
pub use terminal::prompt_mark_file;
pub use text::{count, head, shown_path, visible, visible_lines, web_url};
pub use tool::{About, Definition, MAX_OUTPUT_CHARS, Output, ToolError, schema_of};
pub use toolbox::Tool;
pub use toolgate_policy::{Decision, Layer, Permissions, Source};
#[cfg(feature = "http")]
pub use toolgate_sandboxes::net::{http_client, root_cause};
pub use toolgate_sandboxes::process::Tier;
pub use toolgate_sandboxes::{Op, Reader, Refusal, Sandbox, journal, json, undo};
