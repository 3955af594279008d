//! The file operations of both WASI versions. Each resolves a guest's path and hands it to the sandbox.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use nix::errno::Errno;
use nix::fcntl::{OFlag, RenameFlags, open, openat, readlinkat};
use nix::sys::stat::Mode;
use nix::sys::time::TimeSpec;

use super::names;
use crate::Sandbox;
use crate::fs::{At, Metadata, PathError};
use crate::net::Network;

/// A guest's files are descriptors of the engine's process, which it must not exhaust.
pub(super) const MAX_OPEN_FILES: usize = 120;
/// What a guest calls the workspace.
pub(super) const ROOT: &str = "/";

/// A path as a guest gives it, and the open directory that it starts from.
pub(super) struct Named {
    pub dir: Arc<File>,
    pub path: PathBuf,
}

impl Named {
    fn at(&self) -> At<'_> {
        At {
            dir: Some(self.dir.as_fd()),
            ..self.path.as_path().into()
        }
    }
}

/// The time of access, then the time of modification.
pub(super) type Times = [TimeSpec; 2];

pub(super) struct Files {
    sandbox: Sandbox,
    /// Knows the dummies of the grant's secrets.
    network: Network,
    root: Option<Arc<File>>,
    /// The guest's `$TMPDIR`, once the guest has read its environment.
    temporary: Option<PathBuf>,
    /// Counts the open files. A stream keeps its file open after the descriptor is dropped, hence `Weak`.
    open: Vec<Weak<File>>,
}

impl Files {
    pub fn new(network: &Network) -> Self {
        Self {
            sandbox: network.sandbox().clone(),
            network: network.clone(),
            root: None,
            temporary: None,
            open: Vec::new(),
        }
    }

    /// The environment that a command would get, without non-Unicode variables. It is built on demand, since
    /// that creates `$TMPDIR` and most guests never ask.
    pub fn environment(&mut self) -> io::Result<Vec<(String, String)>> {
        let (mut variables, dummies) = (self.sandbox.environment()?, self.network.dummies());
        variables.retain(|(name, _)| dummies.iter().all(|(secret, _)| secret != name));
        let variables = variables.into_iter().chain(dummies);
        let variables: Vec<_> = variables
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            // Go takes its directory from `PWD`.
            .filter(|(name, _)| name != "PWD")
            .collect();
        let temporary = variables.iter().find(|(name, _)| name == "TMPDIR");
        self.temporary = temporary.map(|(_, path)| path.into());
        Ok(variables)
    }

    /// The workspace's descriptor. It grants nothing by itself: every use is judged, listing included.
    pub fn root(&mut self) -> io::Result<Arc<File>> {
        if let Some(root) = &self.root {
            return Ok(Arc::clone(root));
        }
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let root = open(&self.sandbox.grant().places.workspace, flags, Mode::empty())?;
        Ok(Arc::clone(self.root.insert(Arc::new(root.into()))))
    }

    /// Opens a file and wraps it with `wrap`. `file_of` finds the file in the wrapper, so that it counts
    /// against [`MAX_OPEN_FILES`] for as long as it lives.
    pub fn open<T>(
        &mut self,
        named: Named,
        follow: bool,
        flags: OFlag,
        wrap: impl FnOnce(File) -> io::Result<T>,
        file_of: fn(&T) -> &Arc<File>,
    ) -> io::Result<T> {
        self.open.retain(|file| file.strong_count() > 0);
        if self.open.len() >= MAX_OPEN_FILES {
            return Err(Errno::EMFILE.into());
        }
        // Without `O_NONBLOCK`, opening a FIFO would block in the kernel, where the time limit cannot interrupt it.
        let flags = flags | no_follow(follow) | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let mode = Mode::from_bits_retain(0o666);
        let opened = self.sandbox.open(self.locate(named)?.at(), flags, mode);
        let wrapped = wrap(opened.map_err(guest_error)?.into())?;
        self.open.push(Arc::downgrade(file_of(&wrapped)));
        Ok(wrapped)
    }

    /// A fresh descriptor for listing a directory, if it may be listed.
    pub fn listable(&self, dir: Arc<File>) -> io::Result<OwnedFd> {
        let (path, flags) = (".".into(), OFlag::O_DIRECTORY | OFlag::O_CLOEXEC);
        let (named, mode) = (Named { dir, path }, Mode::empty());
        self.sandbox
            .open(named.at(), flags, mode)
            .map_err(guest_error)
    }

    /// An `O_PATH` handle, for metadata only. It is not judged, just as a command's `stat` is not.
    pub fn open_path(&self, named: Named, follow: bool) -> io::Result<File> {
        open_path(&self.locate(named)?, follow)
    }

    pub fn read_link(&self, named: Named) -> io::Result<String> {
        let named = self.locate(named)?;
        // `realpath` calls this on every ancestor. Answering `EINVAL` first avoids a refusal for each hidden one.
        if !open_path(&named, false)?.metadata()?.is_symlink() {
            return Err(Errno::EINVAL.into());
        }
        let link = self.sandbox.pin(named.at(), false);
        let target = readlinkat(link.map_err(guest_error)?, "")?.into_string();
        target.map_err(|_| Errno::EILSEQ.into())
    }

    pub fn make_dir(&self, named: Named) -> io::Result<()> {
        let named = self.locate_for(named, true)?;
        let mode = Mode::from_bits_retain(0o777);
        self.sandbox.make_dir(named.at(), mode).map_err(guest_error)
    }

    pub fn remove(&self, named: Named, directory: bool) -> io::Result<()> {
        let named = self.locate(named)?;
        self.sandbox
            .remove(named.at(), directory)
            .map_err(guest_error)
    }

    pub fn rename(&self, from: Named, to: Named) -> io::Result<()> {
        let (from, to, flags) = (self.locate(from)?, self.locate(to)?, RenameFlags::empty());
        self.sandbox
            .rename(from.at(), to.at(), flags)
            .map_err(guest_error)
    }

    pub fn link(&self, from: Named, follow: bool, to: Named) -> io::Result<()> {
        let (from, to) = (self.locate(from)?, self.locate(to)?);
        self.sandbox
            .link(from.at(), follow, to.at())
            .map_err(guest_error)
    }

    pub fn symlink(&self, target: &Path, named: Named) -> io::Result<()> {
        let named = self.locate(named)?;
        self.sandbox
            .symlink(target, named.at())
            .map_err(guest_error)
    }

    pub fn set_times_at(&self, named: Named, follow: bool, times: Times) -> io::Result<()> {
        self.touch(self.locate(named)?.at(), follow, times)
    }

    /// The kernel lets a read-only descriptor set times, so the file's path is judged again, for writing.
    pub fn set_times(&self, file: &File, times: Times) -> io::Result<()> {
        let path = std::fs::read_link(crate::sys::fd_path(file))?;
        self.touch(path.as_path().into(), false, times)
    }

    fn touch(&self, at: At<'_>, follow: bool, times: Times) -> io::Result<()> {
        self.sandbox
            .set_metadata(at, follow, &Metadata::Times(times))
            .map_err(guest_error)
    }

    fn locate(&self, named: Named) -> io::Result<Named> {
        self.locate_for(named, false)
    }

    /// A path from the root may lead to anything that was granted. From any other directory, WASI lets a path
    /// name only what is beneath it.
    fn locate_for(&self, mut named: Named, making_dir: bool) -> io::Result<Named> {
        let from_root = self.root.iter().any(|root| Arc::ptr_eq(root, &named.dir));
        let (grant, temporary) = (self.sandbox.grant(), self.temporary.as_deref());
        if !from_root && names::climbs_out(&named.path) {
            return Err(Errno::EPERM.into());
        } else if from_root && names::was_absolute(&named.path, making_dir, grant, temporary) {
            named.path = Path::new("/").join(named.path);
        }
        Ok(named)
    }
}

/// The access mode for `open`. Asking for neither is reading.
pub(super) fn access_mode(read: bool, write: bool) -> OFlag {
    match (read, write) {
        (true, true) => OFlag::O_RDWR,
        (false, true) => OFlag::O_WRONLY,
        (_, false) => OFlag::O_RDONLY,
    }
}

fn open_path(named: &Named, follow: bool) -> io::Result<File> {
    let flags = OFlag::O_PATH | OFlag::O_CLOEXEC | no_follow(follow);
    Ok(openat(&*named.dir, &named.path, flags, Mode::empty())?.into())
}

fn no_follow(follow: bool) -> OFlag {
    match follow {
        true => OFlag::empty(),
        false => OFlag::O_NOFOLLOW,
    }
}

/// A guest is told only "permission denied". The result and the log have the reason.
fn guest_error(error: PathError) -> io::Error {
    match error {
        PathError::Refused(_) => Errno::EACCES.into(),
        PathError::Os(error) => error,
    }
}
