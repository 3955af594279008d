//! Where things are: the workspace, and toolgate's own folders.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolgate_policy::Places;
use toolgate_policy::grant::resolve;

use super::SetupError;
use crate::system::{AtPath, variable};

/// The folder in a workspace that holds its policy and configuration.
pub const PROJECT_FOLDER: &str = ".toolgate";

pub(super) const MANAGED: &str = "/etc/toolgate";
/// What `XDG_STATE_HOME` stands for when it is not set, under the home.
pub(super) const USUAL_STATE: &str = ".local/state";

/// toolgate's own folders. None need exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dirs {
    /// The administrator's policy and configuration: `/etc/toolgate`.
    pub managed: PathBuf,
    /// The user's policy and configuration, under `$XDG_CONFIG_HOME`.
    pub config: PathBuf,
    /// The workspace's policy and configuration: its `.toolgate`.
    pub project: PathBuf,
    /// Installed plugins, under `$XDG_DATA_HOME`. No sandbox writes it.
    pub data: PathBuf,
    /// The log, trust records and transcripts, under `$XDG_STATE_HOME`. No sandbox reads it.
    pub state: PathBuf,
    /// The caches that sandboxed package managers use, under `$XDG_CACHE_HOME`.
    pub cache: PathBuf,
}

impl Dirs {
    /// The folders of this process's user, with the home standing in for a workspace.
    pub fn of_this_user() -> Result<Self, SetupError> {
        let env: Vec<_> = std::env::vars_os().collect();
        home(&env).map(|home| Self::new(&env, &home, &home))
    }

    /// Removes the package caches and the records of a workspace that is gone for good.
    pub fn forget(&self, workspace: &Path) -> std::io::Result<()> {
        toolgate_sandboxes::forget_workspace(workspace, &self.state, &self.cache)
    }

    pub(super) fn new(env: &[(OsString, OsString)], home: &Path, project: &Path) -> Self {
        let under = |variable, fallback| {
            let base = absolute_variable(env, variable).unwrap_or_else(|| home.join(fallback));
            base.join("toolgate")
        };
        Self {
            managed: MANAGED.into(),
            config: under("XDG_CONFIG_HOME", ".config"),
            project: project.join(PROJECT_FOLDER),
            data: under("XDG_DATA_HOME", ".local/share"),
            cache: under("XDG_CACHE_HOME", ".cache"),
            state: under("XDG_STATE_HOME", USUAL_STATE),
        }
    }
}

/// A variable that names a folder. A relative one is ignored, as the XDG specification asks.
fn absolute_variable(env: &[(OsString, OsString)], name: &str) -> Option<PathBuf> {
    Some(PathBuf::from(variable(env, name)?)).filter(|path| path.is_absolute())
}

/// The user's home, with its symlinks resolved.
pub(super) fn home(env: &[(OsString, OsString)]) -> Result<PathBuf, SetupError> {
    let home = absolute_variable(env, "HOME").or_else(std::env::home_dir);
    let home = home.filter(|home| home.is_absolute());
    home.map(|home| resolve(&home)).ok_or(SetupError::NoHome)
}

/// This process's workspace and home. No policy or setting is read.
pub fn places_here() -> Result<Places, SetupError> {
    let here = std::env::current_dir().at("the current directory".as_ref())?;
    Ok(Places {
        workspace: find_workspace(&here).to_owned(),
        home: home(&std::env::vars_os().collect::<Vec<_>>())?,
    })
}

/// The nearest folder upward with `.toolgate`, else the git root, else `start`.
pub fn find_workspace(start: &Path) -> &Path {
    let nearest = |marker| start.ancestors().find(|dir| dir.join(marker).exists());
    nearest(PROJECT_FOLDER)
        .or_else(|| nearest(".git"))
        .unwrap_or(start)
}
