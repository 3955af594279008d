//! Resolving and judging paths, for the supervisor, the file tools and WASI alike.

use std::ffi::OsString;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use toolgate_policy::{Access, Grant, Places};

use crate::{Refusal, Watch};

/// What a [`Site`] is made from.
#[derive(Clone, Debug)]
pub struct SiteOptions {
    /// The workspace and the home.
    pub places: Places,
    /// Where toolgate keeps what it must remember. No sandbox reaches it.
    pub state_dir: PathBuf,
    /// Where the caches that toolgate owns for package managers go.
    pub cache_dir: PathBuf,
    /// The environment that commands' variables are picked from.
    pub env: Vec<(OsString, OsString)>,
}

/// What one session knows about the machine. Making one costs nothing; facts are found on first use.
/// Its scratch folders are removed when the last clone, and the last of its walls, is dropped.
#[derive(Clone, Debug)]
pub struct Site;

impl Site {
    /// Starts a session.
    pub fn new(options: SiteOptions) -> Self {
        todo!()
    }

    /// The walls for one call, with a fresh [`Watch`].
    pub fn walls(&self, grant: Arc<Grant>) -> Walls {
        todo!()
    }

    /// A folder for long output, which every sandbox of the session can read and none can write.
    pub fn output_dir(&self) -> io::Result<&Path> {
        todo!()
    }
}

/// Why an operation on a path did not happen.
#[derive(Debug, thiserror::Error)]
pub enum PathError {
    /// The walls refused it. The refusal has been noted.
    #[error("refused: {0}")]
    Refused(Refusal),
    /// It failed as it would have with no sandbox.
    #[error(transparent)]
    Os(#[from] io::Error),
}

/// A path as a caller names it.
#[derive(Clone, Copy, Debug)]
pub struct At<'a> {
    /// What a relative path starts from; the workspace if `None`.
    pub dir: Option<BorrowedFd<'a>>,
    /// The path.
    pub path: &'a Path,
    /// The sandboxed thread whose `/proc/self` and `/dev/fd` are meant. With `None` they are refused.
    pub caller: Option<nix::unistd::Pid>,
}

impl<'a> From<&'a Path> for At<'a> {
    fn from(path: &'a Path) -> Self {
        Self {
            dir: None,
            path,
            caller: None,
        }
    }
}

/// One call's grant on this machine. Each operation pins the object, judges it, then acts on that same object,
/// and notes what it refused or changed. Clones share the watch.
#[derive(Clone, Debug)]
pub struct Walls;

impl Walls {
    /// The grant that these walls enforce.
    pub fn grant(&self) -> &Arc<Grant> {
        todo!()
    }

    /// Where refusals and changes are noted.
    pub fn watch(&self) -> &Watch {
        todo!()
    }

    /// The real path that `at` leads to, symlinks followed, whether or not it exists. Judges and notes nothing.
    pub fn locate(&self, at: At<'_>) -> io::Result<PathBuf> {
        todo!()
    }

    /// Judges a real path. Notes nothing.
    pub fn judge(&self, path: &Path, access: Access) -> Result<(), Refusal> {
        todo!()
    }

    /// `openat`. It blocks where that would, as on a FIFO without `O_NONBLOCK`.
    pub fn open(&self, at: At<'_>, flags: OFlag, mode: Mode) -> Result<OwnedFd, PathError> {
        todo!()
    }

    /// An `O_PATH` descriptor for an existing object that may be read, or whose metadata may be changed.
    pub fn pin(&self, at: At<'_>, follow: bool, access: Access) -> Result<OwnedFd, PathError> {
        todo!()
    }

    /// `mkdirat`.
    pub fn make_dir(&self, at: At<'_>, mode: Mode) -> Result<(), PathError> {
        todo!()
    }

    /// `unlinkat`.
    pub fn remove(&self, at: At<'_>, directory: bool) -> Result<(), PathError> {
        todo!()
    }

    /// `renameat2`.
    pub fn rename(
        &self,
        from: At<'_>,
        to: At<'_>,
        flags: nix::fcntl::RenameFlags,
    ) -> Result<(), PathError> {
        todo!()
    }

    /// `linkat`.
    pub fn link(&self, from: At<'_>, follow: bool, to: At<'_>) -> Result<(), PathError> {
        todo!()
    }

    /// `symlinkat`.
    pub fn symlink(&self, target: &Path, at: At<'_>) -> Result<(), PathError> {
        todo!()
    }

    /// The trees that hold everything these walls could allow, for the kernel's floor under them.
    pub fn roots(&self) -> io::Result<Vec<(PathBuf, Access)>> {
        todo!()
    }

    /// A command's whole environment: the allow-list, the grant's variables, `$TMPDIR` and the caches.
    pub fn environment(&self) -> io::Result<Vec<(OsString, OsString)>> {
        todo!()
    }
}
