//! Files that are judged by their bytes as well as by their names.
//!
//! Each kind of file implements [`Format`]. To add one, write that and name it in
//! [`for_reading`] or [`for_writing`]; the rest of the sandbox knows no format by name.

mod agent_state;
pub mod credentials;
mod env_file;
mod format;
pub mod git;
mod manifest;

use std::path::Path;

pub use self::agent_state::when_held;
pub use self::env_file::{OwnEnvFile, OwnEnvFiles};
pub use self::format::{Context, Edit, Format, Vetting, Writing};
use crate::protection::Protection;
use crate::sys::{self, Kind};

/// The format of a file that is not always shown as it is stored.
pub fn for_reading(path: &Path) -> Option<&'static dyn Format> {
    let name = sys::split(path).1;
    git::shown_as(name).or_else(|| credentials::by_name(name))
}

/// The format of a path that is not written freely. `around` is what the repositories above it protect.
pub fn for_writing(
    path: &Path,
    kind: Kind,
    around: &[Protection],
    is_git_dir: &dyn Fn(&Path) -> bool,
) -> Option<&'static dyn Format> {
    let is_manifest = || kind != Kind::Dir && manifest::is_loaded_by_hooks(path, around);
    git::written_as(path, kind, is_git_dir)
        .or_else(|| is_manifest().then_some(&manifest::Manifest as _))
}
