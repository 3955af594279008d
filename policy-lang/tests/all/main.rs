//! The policy language, through its public interface.

mod commands;
mod errors;
mod import;
mod layers;
mod limits;
mod manual;
mod oracle;
mod presets;
mod sandboxes;
mod support;
mod tooling;
