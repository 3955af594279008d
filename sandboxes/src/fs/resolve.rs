//! From a path as a caller spells it to the real one.

use std::borrow::Cow;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2, readlink};
use nix::sys::stat::{Mode, fstat};
use toolgate_policy::grant::within;

use super::fault::Fault;
use super::sys::{self, bytes};
use super::{At, Call, Caller, Sandbox, procfs};

/// The kernel's own bound on the symlinks in one look-up.
const MAX_LINKS: usize = 40;

/// What the kernel appends to the name of an object that has been unlinked.
const DELETED: &[u8] = b" (deleted)";

/// Where a path leads.
#[derive(Debug)]
pub(super) enum Target {
    /// A path with no symlink in it, but perhaps at its end. Its last name need not exist.
    Path(PathBuf),
    /// One of the caller's descriptors, as `/proc/PID/fd/N`.
    Descriptor(PathBuf),
}

impl Sandbox {
    /// The real path that `at` leads to, symlinks followed, whether or not it exists. Judges and notes nothing.
    pub fn locate(&self, at: At<'_>) -> io::Result<PathBuf> {
        let full = self.0.absolute(at)?;
        if let Some(real) = without_symlinks(&full) {
            return Ok(real);
        }
        let walk = Walk {
            caller: at.caller,
            follow: true,
            lenient: true,
        };
        match walk.run(&full) {
            Ok(Target::Path(path) | Target::Descriptor(path)) => Ok(path),
            Err(Fault::Barred { path, .. }) => Ok(path),
            Err(Fault::Os(error)) => Err(error),
        }
    }

    /// An `O_PATH` descriptor for the socket that `at` leads to, and its real path. Judges and notes nothing.
    pub fn locate_socket(&self, at: At<'_>) -> io::Result<(OwnedFd, PathBuf)> {
        let path = self.locate(at)?;
        Ok((sys::pin(&path)?, path))
    }
}

impl Call {
    /// `at` as an absolute path, still in the caller's spelling.
    pub(super) fn absolute<'a>(&self, at: At<'a>) -> io::Result<Cow<'a, Path>> {
        match (bytes(at.path), at.dir) {
            ([], _) => Err(Errno::ENOENT.into()),
            ([b'/', ..], _) => Ok(Cow::Borrowed(at.path)),
            (_, None) => Ok(Cow::Owned(self.grant.places.workspace.join(at.path))),
            (_, Some(dir)) => {
                let mut full = path_of(dir)?;
                full.push(at.path);
                Ok(Cow::Owned(full))
            }
        }
    }
}

/// The real path of the object that `fd` holds.
pub(super) fn path_of(fd: BorrowedFd<'_>) -> nix::Result<PathBuf> {
    let path = PathBuf::from(readlink(&sys::fd_path(fd))?);
    match bytes(&path) {
        name if name.ends_with(DELETED) && fstat(fd)?.st_nlink == 0 => Err(Errno::ENOENT),
        [b'/', ..] => Ok(path),
        _ => Err(Errno::ENOTDIR),
    }
}

/// What the real path is if it has no symlinks, as most have not. `None` if it has a `..`.
pub(super) fn guess(full: &Path) -> Option<Cow<'_, Path>> {
    let mut is_normal = true;
    for name in bytes(full).split(|byte| *byte == b'/').skip(1) {
        match name {
            b".." => return None,
            b"" | b"." => is_normal = false,
            _ => {}
        }
    }
    Some(if is_normal {
        Cow::Borrowed(full)
    } else {
        Cow::Owned(full.components().collect())
    })
}

/// The real path, whether or not it exists, if one system call shows that there is no symlink on the way.
pub(super) fn without_symlinks(full: &Path) -> Option<PathBuf> {
    let guess = guess(full)?;
    let pinned = sys::open(&guess, OFlag::O_PATH, Mode::empty());
    matches!(pinned, Ok(_) | Err(Errno::ENOENT)).then(|| guess.into_owned())
}

/// Whether the spelling says that the path is a directory, as `a/` and `a/.` do.
pub(super) fn demands_dir(path: &Path) -> bool {
    matches!(bytes(path), [.., b'/'] | [.., b'/', b'.'])
}

/// Resolves an absolute path as the kernel would for `caller`.
pub(super) fn resolve(
    full: &Path,
    follow: bool,
    caller: Option<&dyn Caller>,
) -> Result<Target, Fault> {
    let walk = Walk {
        caller,
        follow,
        lenient: false,
    };
    ask_kernel(full, follow).map_or_else(|_| walk.run(full), |path| Ok(Target::Path(path)))
}

/// Whether a path certainly leads nowhere. One system call settles most of a compiler's searching.
pub(super) fn is_missing(full: &Path, follow: bool) -> bool {
    matches!(pin_on_root_mount(full, follow), Err(Errno::ENOENT))
}

fn ask_kernel(full: &Path, follow: bool) -> nix::Result<PathBuf> {
    use std::os::fd::AsFd;
    path_of(pin_on_root_mount(full, follow)?.as_fd())
}

/// The kernel would take `/proc/self` for this process, so it may not leave the root's mount.
fn pin_on_root_mount(full: &Path, follow: bool) -> nix::Result<OwnedFd> {
    let mut flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
    flags.set(OFlag::O_NOFOLLOW, !follow);
    let resolve = ResolveFlag::RESOLVE_NO_XDEV | ResolveFlag::RESOLVE_NO_MAGICLINKS;
    openat2(AT_FDCWD, full, OpenHow::new().flags(flags).resolve(resolve))
}

/// Resolution one name at a time.
struct Walk<'a> {
    caller: Option<&'a dyn Caller>,
    /// Whether to follow a symlink in the last place.
    follow: bool,
    /// Whether to carry on past a directory that does not exist.
    lenient: bool,
}

impl Walk<'_> {
    fn run(&self, full: &Path) -> Result<Target, Fault> {
        let mut real = PathBuf::from("/");
        let mut rest = full.to_owned();
        for _ in 0..=MAX_LINKS {
            let mut names = rest.components();
            let Some(target) = self.advance(&mut real, &mut names)? else {
                return Ok(Target::Path(real));
            };
            let after = names.as_path();
            if after.as_os_str().is_empty() && procfs::is_descriptor(&real) {
                return Ok(Target::Descriptor(real));
            }
            real.pop();
            rest = target.components().chain(after.components()).collect();
        }
        Err(Errno::ELOOP.into())
    }

    /// Moves names onto `real` until one is a symlink to follow, and returns its target.
    fn advance(
        &self,
        real: &mut PathBuf,
        names: &mut std::path::Components<'_>,
    ) -> Result<Option<PathBuf>, Fault> {
        while let Some(name) = names.next() {
            match name {
                Component::CurDir => continue,
                Component::ParentDir => {
                    if !self.lenient {
                        sys::pin_dir(real)?;
                    }
                    real.pop();
                    continue;
                }
                name => real.push(name),
            }
            let is_last = names.clone().next().is_none();
            if is_last && !self.follow {
                break;
            }
            match readlink(real.as_path()) {
                Ok(target) if within(real, Path::new("/proc")) => {
                    return procfs::link_target(real, target.into(), self.caller).map(Some);
                }
                Ok(target) => return Ok(Some(target.into())),
                Err(Errno::EINVAL) => {}
                Err(Errno::ENOENT) if is_last => {}
                Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) if self.lenient => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(None)
    }
}
