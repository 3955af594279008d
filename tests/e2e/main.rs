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
mod exec;
mod files;
mod search;
mod web;
mod jobs;
mod policy;
mod run;
mod settings;
mod soak;
mod network;
mod plugins;
mod doctor;
mod hook;
mod install;
mod mcp_client;
mod mcp_server;
mod own_hooks;
mod support;
mod workspace;
