//! Tools that a team adds without trusting their code: WASI commands, each with a manifest.
//!
//! A [`Manifest`] describes one, the [`Store`] keeps it pinned by digest, and a [`PluginTool`] runs it
//! in the sandbox that the policy gives. Only a call, or [`Store::add`], starts wasmtime.

mod argument;
mod manifest;
mod store;
#[cfg(test)]
mod tests;
mod tool;

use std::io;
use std::path::{Path, PathBuf};

use toolgate_sandboxes::wasi::ModuleError;

pub use self::argument::Argument;
pub use self::manifest::{Manifest, Needs, TOOL_PREFIX, check_name};
pub use self::store::{Plugin, Store};
pub use self::tool::PluginTool;
use crate::engine::Engine;

/// Why a plugin cannot be added, found or run, and the file at fault.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct PluginError {
    /// The file or folder.
    pub path: PathBuf,
    /// What is wrong with it.
    pub problem: Problem,
}

/// What is wrong with one of a plugin's files.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// It cannot be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The manifest or the record is malformed.
    #[error("{0}")]
    Invalid(String),
    /// The name cannot be a plugin's.
    #[error(
        "`{0}` cannot be a plugin's name: start with a letter, and use at most {max} ASCII \
         letters, digits, `_` and `-`", max = manifest::MAX_NAME
    )]
    Name(String),
    /// The module cannot be run.
    #[error(transparent)]
    Module(#[from] ModuleError),
    /// The module is not the one that was added.
    #[error(
        "refused, since it no longer matches its digest {0}; \
         add the plugin again, then start a new session"
    )]
    Changed(String),
}

/// Adds the installed plugins to a session, and says why any was left out.
pub(crate) fn add_to(engine: &Engine) -> Vec<String> {
    let mut warnings = Vec::new();
    for plugin in Store::new(&engine.setup().dirs.data).list() {
        match plugin {
            Ok(plugin) => engine.add_tool(PluginTool::new(plugin)),
            Err(error) => warnings.push(format!("a plugin was left out: {error}")),
        }
    }
    warnings
}

/// For `map_err`: names `path` as the file at fault.
fn blame<P: Into<Problem>>(path: &Path) -> impl FnOnce(P) -> PluginError {
    move |problem| PluginError {
        path: path.to_owned(),
        problem: problem.into(),
    }
}
