//! Everything that is settled before a session starts: the workspace, the policy's layers and the settings.

mod config;
mod dirs;
pub(crate) mod hooks;
mod layers;
mod logs;
mod model;
mod pins;
mod policies;
mod remote;
mod saved;
mod servers;
#[cfg(test)]
mod tests;
mod trust;

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toolgate_policy::grant::{OwnFiles, resolve};
use toolgate_policy::{Decision, LoadError, Places, Policy, Sources};
use toolgate_sandboxes::process::Tier;
use toolgate_sandboxes::{SandboxSession, SessionOptions};

pub use config::{CONFIG_FILE, Config};
pub use dirs::{Dirs, PROJECT_FOLDER, find_workspace, places_here};
pub use layers::POLICY_FILE;
pub use model::{Effort, ModelSettings};
pub use remote::{RemoteForbidden, RemoteSettings, WebAddress};
pub use servers::{ServerName, ServerSettings};
pub use toolgate_sandboxes::{make_private_dir, remove_tree_if_present as remove_tree};
pub use trust::TrustReview;

use crate::audit::AuditError;
use crate::system::{AtPath, FileError, read_bounded};

/// The largest `config.toml` or trust record.
const MAX_SETTINGS_MIB: u64 = 1;

/// What a caller chooses. These are the command line's common flags.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// A policy that replaces all but the managed one.
    pub policy: Option<PathBuf>,
    /// The workspace; found from `cwd` if `None`.
    pub workspace: Option<PathBuf>,
    /// The folder whose `.toolgate` applies, if not the workspace: a worktree keeps its origin's.
    pub project: Option<PathBuf>,
    /// What relative paths here start from, and where the session starts; the process's own if `None`.
    pub cwd: Option<PathBuf>,
    /// The audit log.
    pub audit: Option<PathBuf>,
    /// The verdict on calls that no rule matches.
    pub default: Option<Decision>,
    /// Run everything in `readonly`, and deny what needs more.
    pub read_only: bool,
    /// How commands are confined; the best that the kernel has if `None`.
    pub tier: Option<Tier>,
}

/// Why a session cannot start. Nothing has run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// A policy does not load.
    #[error(transparent)]
    Policy(#[from] LoadError),
    /// A `config.toml` does not load.
    #[error("{}: {source}", path.display())]
    Config {
        /// The file.
        path: PathBuf,
        /// What is wrong, and where.
        source: Box<toml::de::Error>,
    },
    /// A trust record is damaged, or from a later release.
    #[error("the trust record {} cannot be read: {cause}; remove it, then run `toolgate trust`", path.display())]
    Trust {
        /// The record.
        path: PathBuf,
        /// What is wrong.
        cause: String,
    },
    /// The workspace's policy changed while the session ran.
    #[error("the workspace's policy has changed; read it, then run `toolgate trust`")]
    Untrusted,
    /// A file or folder cannot be used.
    #[error(transparent)]
    Path(#[from] FileError),
    /// Nothing says where the home is.
    #[error("the home directory is not known: set HOME to an absolute path")]
    NoHome,
    /// The log cannot be opened.
    #[error(transparent)]
    Audit(#[from] AuditError),
    /// The log is out of reach from the sandbox that this process is in.
    #[error("this toolgate is inside another toolgate's sandbox, and {0}")]
    Nested(AuditError),
    /// The system gave no random bytes.
    #[error("no session id could be made: {0}")]
    Random(io::Error),
}

/// The workspace, policy sources and settings of a session. Loading them changes nothing on disk.
#[derive(Clone)]
#[non_exhaustive]
pub struct Setup {
    /// The options, with every path absolute and `cwd` and `workspace` filled in.
    pub options: Options,
    /// Where the session starts: the caller's directory if that is in the workspace, else the workspace.
    pub cwd: PathBuf,
    /// toolgate's own folders.
    pub dirs: Dirs,
    /// What the policy is compiled from.
    pub sources: Sources,
    /// The settings.
    pub config: Config,
    /// The administrator's settings alone, which no flag or variable overrides.
    pub managed: Config,
    /// The audit log. A managed one is written as well.
    pub log: PathBuf,
    /// The environment that commands' variables are picked from.
    pub env: Vec<(OsString, OsString)>,
    /// What the user should be told.
    pub warnings: Vec<String>,
}

impl std::fmt::Debug for Setup {
    // The environment holds secrets.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut setup = f.debug_struct("Setup");
        setup
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

impl Setup {
    /// Loads the setup with this process's environment.
    pub fn load(options: &Options) -> Result<Self, SetupError> {
        Self::load_in(options, std::env::vars_os().collect())
    }

    /// As [`Setup::load`], with `env` in place of this process's environment.
    pub fn load_in(options: &Options, env: Vec<(OsString, OsString)>) -> Result<Self, SetupError> {
        Self::load_under(dirs::MANAGED.as_ref(), options, env)
    }

    /// Private, since whoever could choose `managed` could drop the administrator's rules.
    fn load_under(
        managed: &Path,
        options: &Options,
        env: Vec<(OsString, OsString)>,
    ) -> Result<Self, SetupError> {
        let start = match &options.cwd {
            Some(cwd) => directory(cwd)?,
            None => std::env::current_dir().at("the current directory".as_ref())?,
        };
        let anchored = |path: &Option<PathBuf>| path.as_ref().map(|path| start.join(path));
        let workspace = match anchored(&options.workspace) {
            Some(chosen) => directory(&chosen)?,
            None => dirs::find_workspace(&start).to_owned(),
        };
        let options = Options {
            policy: anchored(&options.policy),
            audit: anchored(&options.audit),
            project: anchored(&options.project).map(|project| resolve(&project)),
            workspace: Some(workspace.clone()),
            cwd: Some(start.clone()),
            ..options.clone()
        };
        let home = dirs::home(&env)?;
        let mut setup = Self {
            cwd: match start.starts_with(&workspace) {
                true => start,
                false => workspace.clone(),
            },
            dirs: Dirs::new(&env, &home, options.project.as_ref().unwrap_or(&workspace)),
            sources: Sources {
                places: Places { workspace, home },
                layers: Vec::new(),
                default: options.default,
                own: OwnFiles::default(),
            },
            config: Config::default(),
            managed: Config::default(),
            log: PathBuf::new(),
            warnings: Vec::new(),
            options,
            env,
        };
        managed.clone_into(&mut setup.dirs.managed);
        setup.load_policies()?;
        let config_files = setup.load_config()?;
        let configured = setup.config.audit.path.as_ref();
        let chosen_log = setup.options.audit.as_ref().or(configured);
        setup.log = chosen_log.map_or_else(|| setup.dirs.state.join("audit.jsonl"), Clone::clone);
        setup.sources.own = setup.own_files(config_files);
        Ok(setup)
    }

    /// The workspace, with its symlinks resolved.
    pub fn workspace(&self) -> &Path {
        &self.sources.places.workspace
    }

    /// The places that paths in `config.toml`'s commands are resolved against. For a worktree that
    /// is the workspace which it came from, since the scripts there are the ones that were trusted.
    pub(crate) fn project_places(&self) -> Places {
        let mut places = self.sources.places.clone();
        if let Some(project) = &self.options.project {
            places.workspace.clone_from(project);
        }
        places
    }

    /// Compiles the policy.
    pub fn policy(&self) -> Result<Policy, SetupError> {
        let policy = Policy::load(&self.sources)?;
        Ok(match self.options.read_only {
            true => policy.read_only(),
            false => policy,
        })
    }

    pub(crate) fn sandboxes(&self) -> SandboxSession {
        let options = SessionOptions {
            places: self.sources.places.clone(),
            state_dir: self.dirs.state.clone(),
            cache_dir: self.dirs.cache.clone(),
            env: self.env.clone(),
        };
        SandboxSession::with_journal(options, self.config.journal.clone())
            .with_history(toolgate_sandboxes::process::committed)
    }

    /// toolgate's own files, which no sandbox may change. Those in `secret` and `logs` may not be read either.
    fn own_files(&self, mut frozen: Vec<PathBuf>) -> OwnFiles {
        let (dirs, home) = (self.dirs.clone(), &self.sources.places.home);
        frozen.extend([dirs.managed, dirs.config, dirs.project, dirs.data]);
        frozen.extend(self.replaced_includes());
        frozen.extend(self.config.programs(&self.project_places()));
        let mut secret = Vec::from_iter(self.config.audit.seal_key.clone());
        // The default state folder is hidden even when this process uses another: a toolgate
        // started without `XDG_STATE_HOME` has sockets there that approve calls.
        let usual = home.join(dirs::USUAL_STATE).join("toolgate");
        secret.extend((usual != dirs.state).then_some(usual));
        secret.push(dirs.state);
        // Other sessions write the configured log even while this one is told to write another.
        let configured = self.config.audit.path.iter();
        let logs = configured.chain([&self.log]).cloned().collect();
        OwnFiles {
            frozen: with_resolved(frozen),
            secret: with_resolved(secret),
            logs: with_resolved(logs),
            is_waived: false,
        }
    }
}

/// Each path as written and resolved. Both need protecting, since swapping a symlink on the way is
/// as good as changing the file.
fn with_resolved(paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let both = paths.into_iter().flat_map(|path| [resolve(&path), path]);
    let mut both: Vec<_> = both.collect();
    both.dedup();
    both
}

/// The real path of a directory that exists.
fn directory(path: &Path) -> Result<PathBuf, SetupError> {
    Ok(path.join("").canonicalize().at(path)?)
}

/// Replaces the file at `path` atomically. After a power cut it has either the old bytes or the new.
pub fn replace_file(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(bytes)?;
    if let Ok(old) = path.metadata() {
        // Keep the owner, who would otherwise lose the file when root rewrites it. Only root can do so.
        let _ = fchown(draft.as_file(), Some(old.uid()), Some(old.gid()));
    }
    draft
        .as_file()
        .set_permissions(fs::Permissions::from_mode(mode))?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

/// Whether nothing, not even a dangling symlink, has this name.
fn is_absent(path: &Path) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound};
    let missing = |error: io::Error| matches!(error.kind(), NotFound | NotADirectory);
    path.symlink_metadata().is_err_and(missing)
}

/// The text of a small file, if it exists.
fn read_optional(path: &Path) -> Result<Option<String>, SetupError> {
    if is_absent(path) {
        return Ok(None);
    }
    let bytes = read_bounded(path, MAX_SETTINGS_MIB);
    let text = bytes.and_then(|bytes| io::read_to_string(bytes.as_slice()));
    Ok(Some(text.at(path)?))
}
