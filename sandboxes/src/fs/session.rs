//! What the sandboxes of one session share.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use toolgate_policy::grant::{resolve, within};

use super::history::History;
use crate::content::OwnEnvFiles;
use crate::fault::Fault;
use crate::host::Host;
use crate::journal::{JournalSettings, Store};
use crate::listings::Listings;
use crate::options::SessionOptions;
use crate::scratch::Scratch;
use crate::scratch::shared::WorkspaceRecord;
use crate::state_file::StateFile;

/// What one session knows about the machine. Making one costs nothing; facts are found on first use.
/// Its scratch folders are removed when the last clone, and the last of its sandboxes, is dropped.
#[derive(Clone, Debug)]
pub struct SandboxSession(pub(super) Arc<Shared>);

#[derive(Debug)]
pub(super) struct Shared {
    pub options: Arc<SessionOptions>,
    pub scratch: Scratch,
    pub record: WorkspaceRecord,
    pub listings: Listings,
    pub own_env_files: OwnEnvFiles,
    pub history: History,
    journal: OnceLock<Arc<Store>>,
    journal_settings: JournalSettings,
    host: OnceLock<Host>,
    #[cfg(feature = "http")]
    authority: OnceLock<Result<crate::tls::Authority, rcgen::Error>>,
    private_dirs: OnceLock<[PathBuf; 2]>,
}

impl SandboxSession {
    /// Starts a session.
    pub fn new(options: SessionOptions) -> Self {
        Self::with_journal(options, JournalSettings::default())
    }

    /// Starts a session whose journal has these settings.
    pub fn with_journal(options: SessionOptions, journal_settings: JournalSettings) -> Self {
        let options = Arc::new(options);
        let record = options
            .state_dir
            .join("workspaces")
            .join(options.workspace_key());
        Self(Arc::new(Shared {
            scratch: Scratch::new(Arc::clone(&options)),
            listings: Listings::new(record.with_extension("listings")),
            own_env_files: OwnEnvFiles(StateFile::new(record.with_extension("env"))),
            history: History::default(),
            record: WorkspaceRecord::new(record),
            journal: OnceLock::new(),
            journal_settings,
            host: OnceLock::new(),
            #[cfg(feature = "http")]
            authority: OnceLock::new(),
            private_dirs: OnceLock::new(),
            options,
        }))
    }

    /// The changes that have been made in this workspace.
    pub fn journal(&self) -> &Arc<Store> {
        let Shared {
            options,
            journal,
            journal_settings,
            ..
        } = &*self.0;
        let dir = || {
            resolve(&options.state_dir)
                .join("journal")
                .join(options.workspace_key())
        };
        journal.get_or_init(|| Arc::new(Store::new(dir(), journal_settings)))
    }

    pub(crate) fn own_env_files(&self) -> &OwnEnvFiles {
        &self.0.own_env_files
    }

    /// Lets tracked env files read as git has them, which `ask` finds out.
    #[must_use]
    pub fn with_history(self, ask: super::history::AskGit) -> Self {
        self.0.history.ask.get_or_init(|| ask);
        self
    }

    /// A folder for long output, which every sandbox of the session can read and none can write.
    pub fn output_dir(&self) -> io::Result<&Path> {
        self.0.scratch.output_dir()
    }

    /// The session's `$TMPDIR`, which every one of its sandboxes can write.
    pub fn temp_dir(&self) -> io::Result<&Path> {
        self.0.scratch.temp_dir()
    }

    /// Whether git's configuration, the user's or the workspace's, says anything of signing.
    pub(crate) fn user_signs(&self) -> bool {
        self.0.host().is_ok_and(|host| {
            host.git_settings.mention_signing() || host.repository_settings.mention_signing()
        })
    }

    /// The configuration files of git and of the usual package managers. Some may not exist.
    #[cfg(feature = "http")]
    pub(crate) fn tool_settings(&self) -> impl Iterator<Item = PathBuf> {
        let filtered = self.0.host().into_iter().flat_map(|host| &host.filtered);
        filtered.map(|(path, _)| path.clone())
    }

    #[cfg(feature = "http")]
    pub(crate) fn authority(&self) -> io::Result<&crate::tls::Authority> {
        let made = self
            .0
            .authority
            .get_or_init(|| crate::tls::Authority::new(&self.0.options));
        made.as_ref()
            .map_err(|error| io::Error::other(error.clone()))
    }
}

impl Shared {
    /// The facts about the machine, found on first use. A failure is not cached.
    pub fn host(&self) -> Result<&Host, Fault> {
        if let Some(host) = self.host.get() {
            return Ok(host);
        }
        let host = Host::survey(&self.options)?;
        Ok(self.host.get_or_init(|| host))
    }

    /// Whether `path` is in toolgate's state or among the caches of all workspaces.
    pub fn is_private(&self, path: &Path) -> bool {
        let SessionOptions {
            state_dir,
            cache_dir,
            places,
            ..
        } = &*self.options;
        let workspace = &places.workspace;
        // A background session's worktree is itself under the state folder.
        let hides = |dir: &PathBuf| {
            within(path, dir) && !(within(workspace, dir) && within(path, workspace))
        };
        let dirs = self
            .private_dirs
            .get_or_init(|| [resolve(state_dir), resolve(cache_dir)]);
        dirs.iter().any(hides)
    }
}
