//! What one session knows about the machine, and the folders that it owns there.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use sha2::{Digest, Sha256};
use toolgate_policy::grant::{resolve, within};
use toolgate_policy::{Grant, Places};

use super::Sandbox;
use super::caches::Caches;
use super::host::Host;
use super::ledger::Ledger;
use super::listings::Listings;
use super::resolve::without_symlinks;
use super::sys::{self, Kind};

/// What a [`SandboxSession`] is made from.
#[derive(Clone)]
pub struct SessionOptions {
    /// The workspace and the home.
    pub places: Places,
    /// Where toolgate keeps what it must remember. No sandbox reaches it.
    pub state_dir: PathBuf,
    /// Where the caches that toolgate owns for package managers go.
    pub cache_dir: PathBuf,
    /// The environment that commands' variables are picked from.
    pub env: Vec<(OsString, OsString)>,
}

impl std::fmt::Debug for SessionOptions {
    /// Leaves out the environment, which holds secrets.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SessionOptions")
            .field("places", &self.places)
            .finish_non_exhaustive()
    }
}

impl SessionOptions {
    pub(super) fn variable(&self, name: &str) -> Option<&OsStr> {
        let (_, value) = self.env.iter().find(|(known, _)| known == name)?;
        Some(value)
    }

    /// The absolute path that a variable holds.
    pub(super) fn path_in(&self, name: &str) -> Option<&Path> {
        self.variable(name)
            .map(Path::new)
            .filter(|path| path.is_absolute())
    }

    /// The path in a variable, or else `default` under the home.
    pub(super) fn path_in_or(&self, name: &str, default: &str) -> PathBuf {
        self.path_in(name)
            .map_or_else(|| self.places.home.join(default), Path::to_owned)
    }

    /// [`Places::resolve_trusted`], in one system call where there is no symlink.
    pub(super) fn real(&self, path: &Path) -> PathBuf {
        without_symlinks(path).unwrap_or_else(|| self.places.resolve_trusted(path))
    }

    /// A short name that no other workspace has.
    fn workspace_key(&self) -> String {
        let digest = Sha256::digest(sys::bytes(&self.places.workspace));
        hex::encode(digest.get(..8).unwrap_or_default())
    }
}

/// What one session knows about the machine. Making one costs nothing; facts are found on first use.
/// Its scratch folders are removed when the last clone, and the last of its sandbox, is dropped.
#[derive(Clone, Debug)]
pub struct SandboxSession(Arc<Session>);

#[derive(Debug)]
struct Session {
    options: SessionOptions,
    host: OnceLock<Host>,
    ledger: OnceLock<Ledger>,
    listings: Listings,
    caches: OnceLock<Caches>,
    private_dirs: OnceLock<Vec<PathBuf>>,
    scratch_parent: OnceLock<PathBuf>,
    temp_dir: OnceLock<Scratch>,
    output_dir: OnceLock<Scratch>,
}

impl SandboxSession {
    /// Starts a session.
    pub fn new(options: SessionOptions) -> Self {
        Self(Arc::new(Session {
            options,
            host: OnceLock::new(),
            ledger: OnceLock::new(),
            listings: Listings::default(),
            caches: OnceLock::new(),
            private_dirs: OnceLock::new(),
            scratch_parent: OnceLock::new(),
            temp_dir: OnceLock::new(),
            output_dir: OnceLock::new(),
        }))
    }

    /// The sandbox for one call, with a fresh [`crate::Recorder`].
    pub fn sandbox(&self, grant: Arc<Grant>) -> Sandbox {
        Sandbox::new(self.clone(), grant)
    }

    /// A folder for long output, which every sandbox of the session can read and none can write.
    pub fn output_dir(&self) -> io::Result<&Path> {
        self.scratch(&self.0.output_dir, "toolgate-output-")
    }

    /// The session's `$TMPDIR`, which every one of its sandboxes can write.
    pub fn temp_dir(&self) -> io::Result<&Path> {
        self.scratch(&self.0.temp_dir, "toolgate-")
    }

    pub(super) fn options(&self) -> &SessionOptions {
        &self.0.options
    }

    pub(super) fn host(&self) -> &Host {
        self.0.host.get_or_init(|| Host::survey(self.options()))
    }

    pub(super) fn listings(&self) -> &Listings {
        &self.0.listings
    }

    pub(super) fn ledger(&self) -> &Ledger {
        let options = self.options();
        let path = || {
            options
                .state_dir
                .join("workspaces")
                .join(options.workspace_key())
        };
        self.0.ledger.get_or_init(|| Ledger::new(path()))
    }

    /// This workspace's caches. Under a read-only home they last for the session.
    pub(super) fn caches(&self) -> io::Result<&Caches> {
        if let Some(caches) = self.made_caches() {
            return Ok(caches);
        }
        let options = self.options();
        let shares = &self.host().shares;
        let lasting = options
            .real(&options.cache_dir)
            .join(options.workspace_key());
        let caches = Caches::prepare(lasting, shares)
            .or_else(|_| Caches::prepare(self.temp_dir()?.join(".caches"), shares))?;
        Ok(self.0.caches.get_or_init(|| caches))
    }

    pub(super) fn made_caches(&self) -> Option<&Caches> {
        self.0.caches.get()
    }

    pub(super) fn made_temp_dir(&self) -> Option<&Path> {
        Some(&self.0.temp_dir.get()?.0)
    }

    pub(super) fn made_output_dir(&self) -> Option<&Path> {
        Some(&self.0.output_dir.get()?.0)
    }

    /// The folders that the session has made for its sandboxes so far.
    pub(super) fn scratch_roots(&self) -> impl Iterator<Item = &Path> {
        [
            self.made_temp_dir(),
            self.made_output_dir(),
            self.made_caches().map(Caches::root),
        ]
        .into_iter()
        .flatten()
    }

    /// Whether `path` is in toolgate's state or among the caches of all workspaces.
    pub(super) fn is_private(&self, path: &Path) -> bool {
        let options = self.options();
        let find = || {
            [&options.state_dir, &options.cache_dir]
                .map(|dir| resolve(dir))
                .into()
        };
        let workspace = &options.places.workspace;
        let hides = |dir: &PathBuf| {
            within(path, dir) && !(within(workspace, dir) && within(path, workspace))
        };
        self.0.private_dirs.get_or_init(find).iter().any(hides)
    }

    /// Where the scratch folders go: never in the workspace.
    pub(super) fn scratch_parent(&self) -> &Path {
        let options = self.options();
        self.0.scratch_parent.get_or_init(|| {
            let candidates = [
                options.path_in("TMPDIR"),
                Some(Path::new("/tmp")),
                Some(Path::new("/var/tmp")),
            ];
            let mut real = candidates
                .into_iter()
                .flatten()
                .map(|dir| options.real(dir));
            let suitable = real
                .find(|dir| !within(dir, &options.places.workspace) && sys::pin_dir(dir).is_ok());
            suitable.unwrap_or_else(|| "/tmp".into())
        })
    }

    fn scratch<'a>(&self, slot: &'a OnceLock<Scratch>, prefix: &str) -> io::Result<&'a Path> {
        if let Some(scratch) = slot.get() {
            return Ok(&scratch.0);
        }
        let mut builder = tempfile::Builder::new();
        builder
            .prefix(prefix)
            .permissions(Permissions::from_mode(0o700));
        let scratch = Scratch(builder.tempdir_in(self.scratch_parent())?.keep());
        Ok(&slot.get_or_init(|| scratch).0)
    }
}

/// A folder that is removed when it is dropped.
#[derive(Debug)]
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        if fs::remove_dir(&self.0)
            .or_else(|_| fs::remove_dir_all(&self.0))
            .is_err()
        {
            unlock_tree(self.0.clone());
            let _ = fs::remove_dir_all(&self.0);
        }
    }
}

/// Gives the owner back its rights over every directory in a tree. Go, for one, makes its own read-only.
fn unlock_tree(root: PathBuf) {
    let mut pending = vec![root];
    while let Some(dir) = pending.pop() {
        if let Ok(pin) = sys::pin_dir(&dir) {
            let _ = fchmodat(
                nix::fcntl::AT_FDCWD,
                &sys::fd_path(&pin),
                Mode::S_IRWXU,
                FchmodatFlags::FollowSymlink,
            );
        }
        let entries = sys::list(&dir, usize::MAX).into_iter().flatten();
        pending.extend(
            entries
                .filter(|(_, kind)| *kind == Kind::Dir)
                .map(|(name, _)| dir.join(name)),
        );
    }
}
