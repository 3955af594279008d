//! Resolving and judging paths, for the supervisor, the file tools and WASI alike.
//!
//! Everything rests on one rule: a path is judged as text, and that same text is then opened with
//! symlinks forbidden. Whatever a command swaps in meanwhile, the object is the one at the judged
//! path. Changes take turns, across sessions too, so that no rename moves a directory between
//! another change's judgement and its act.

mod caches;
mod credentials;
mod entries;
mod environment;
mod fault;
mod git;
mod guards;
mod host;
mod judge;
mod ledger;
mod listings;
mod open;
mod outsider;
mod pin;
mod probes;
mod procfs;
mod rename;
mod resolve;
mod save;
mod site;
mod survey;
mod sys;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use nix::sys::stat::{FileStat, fstat};
use nix::unistd::Pid;
use toolgate_policy::grant::{Base, SHARED_DIRS};
use toolgate_policy::{Access, Grant};

pub use self::site::{SandboxSession, SessionOptions};
pub use self::survey::Folder;
pub use self::sys::Kind;
use crate::{Recorder, Refusal};

/// Why an operation on a path did not happen.
#[derive(Debug, thiserror::Error)]
pub enum PathError {
    /// The sandbox refused it. The refusal has been noted.
    #[error("refused: {0}")]
    Refused(Refusal),
    /// It failed as it would have with no sandbox, or it was a probe that is not worth a report.
    #[error(transparent)]
    Os(#[from] io::Error),
}

/// The sandboxed thread on whose behalf a path is used.
pub trait Caller: std::fmt::Debug {
    /// The thread itself.
    fn thread(&self) -> Pid;
    /// Its process.
    fn process(&self) -> Pid;
    /// Whether a process or thread belongs to the same call.
    fn owns_process(&self, pid: Pid) -> bool;
    /// Whether a device is a pseudo-terminal that this call made.
    fn owns_terminal(&self, stat: &FileStat) -> bool;
}

/// A path as a caller names it.
#[derive(Clone, Copy, Debug)]
pub struct At<'a> {
    /// What a relative path starts from; the workspace if `None`.
    pub dir: Option<BorrowedFd<'a>>,
    /// The path.
    pub path: &'a Path,
    /// Whose `/proc/self` and `/dev/fd` are meant. With `None` they are refused.
    pub caller: Option<&'a dyn Caller>,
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

/// What [`Sandbox::open_now`] gives.
#[derive(Debug)]
pub enum Opened {
    /// The open file.
    File(OwnedFd),
    /// An `O_PATH` descriptor for a FIFO that may be opened, which would wait for its other end.
    Fifo(OwnedFd),
}

/// One call's grant on this machine. Each operation judges an object, acts on that same object,
/// and notes what it refused or changed. Clones share the recorder.
#[derive(Clone, Debug)]
pub struct Sandbox(Arc<Call>);

/// What the clones of one [`Sandbox`] share.
#[derive(Debug)]
struct Call {
    session: SandboxSession,
    grant: Arc<Grant>,
    recorder: Recorder,
    guards: guards::Guards,
    staged: git::Staged,
    authored: credentials::Authored,
    /// The command's standard streams, which may be shared with programs outside.
    streams: OnceLock<Vec<sys::Identity>>,
}

impl Sandbox {
    fn new(session: SandboxSession, grant: Arc<Grant>) -> Self {
        Self(Arc::new(Call {
            session,
            grant,
            recorder: Recorder::default(),
            guards: guards::Guards::default(),
            staged: git::Staged::default(),
            authored: credentials::Authored::default(),
            streams: OnceLock::new(),
        }))
    }

    /// The grant that this sandbox enforce.
    pub fn grant(&self) -> &Arc<Grant> {
        &self.0.grant
    }

    /// Where refusals and changes are noted.
    pub fn recorder(&self) -> &Recorder {
        &self.0.recorder
    }

    /// Notes the descriptors that a command starts with. Any other pipe that it holds is then
    /// known to be its own, and may be reopened from either end.
    pub fn note_streams(&self, streams: &[OwnedFd]) {
        let identities = streams
            .iter()
            .map(|fd| fstat(fd).map(|stat| sys::identity(&stat)));
        if let Ok(identities) = identities.collect() {
            self.0.streams.get_or_init(|| identities);
        }
    }

    /// Completes what a call left pending. Call it when the last process has ended, before reading the recorder.
    pub fn finish(&self) {
        self.0.commit_staged(true);
    }

    /// The trees that hold everything this sandbox could allow, for the kernel's floor under them.
    ///
    /// This also finds and opens whatever a thread that is confined to them could not.
    pub fn roots(&self) -> io::Result<Vec<(PathBuf, Access)>> {
        let Call { session, grant, .. } = &*self.0;
        let host = session.host();
        let built_in = match grant.base {
            Base::Readonly => Access::Read,
            Base::Workspace => Access::Write,
        };
        session.ledger().open(grant.can_change());

        let mut roots = Vec::new();
        let mut add = |path: &Path, access| roots.push((path.to_owned(), access));
        host.readable().for_each(|path| add(path, Access::Read));
        add(session.scratch_parent(), Access::Read);
        add(session.temp_dir()?, Access::Write);
        host::DEVICES
            .iter()
            .for_each(|path| add(Path::new(path), Access::Write));
        SHARED_DIRS
            .iter()
            .for_each(|path| add(Path::new(path), built_in));
        add(&grant.places.workspace, built_in);
        host.git_dirs.iter().for_each(|path| add(path, built_in));
        if grant.base == Base::Workspace {
            add(session.caches()?.root(), Access::Write);
        }
        grant
            .read
            .iter()
            .for_each(|pattern| add(pattern.root(), Access::Read));
        for pattern in &grant.write {
            // A file is replaced, and a missing directory made, through the directory above it.
            let mut existing = pattern
                .root()
                .ancestors()
                .filter(|dir| sys::pin_dir(dir).is_ok());
            existing
                .next()
                .into_iter()
                .for_each(|dir| add(dir, Access::Write));
        }
        // The kernel would follow a symlink, and a command may have planted it.
        let granted = |path: &Path| grant.read.iter().any(|pattern| pattern.root() == path);
        roots.retain(|(path, _)| !granted(path) || sys::is_real(path));
        Ok(roots)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.commit_staged(true);
    }
}
