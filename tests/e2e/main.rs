//! End-to-end tests: the real binary, real bash and the real kernel, in scratch folders.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    reason = "a test fails by panicking, in its helpers too"
)]

mod agent;
mod approvals;
mod audit;
mod dialogue;
mod disk;
mod doctor;
mod env_names;
mod escapes;
mod exec;
mod files;
mod git_filters;
mod held;
mod hook;
mod init;
mod install;
mod jobs;
mod json_limits;
mod layering;
mod mcp_client;
mod mcp_http;
mod mcp_server;
mod network;
mod own_hooks;
mod plugins;
mod policy;
mod protocol;
mod redaction;
mod run;
mod screen;
mod search;
mod secrets;
mod settings;
mod soak;
mod stand_ins;
mod stress;
mod support;
mod teams;
mod temporary;
mod terminal;
mod undo;
mod web;
mod workspace;
mod wrap;
