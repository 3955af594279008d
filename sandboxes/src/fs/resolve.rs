//! The first step of every operation: from a path as a caller spells it to the real one.

use std::borrow::Cow;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Components, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2, readlink};
use toolgate_policy::Access;
use toolgate_policy::grant::within;

use super::caller::{At, Caller};
use super::procfs;
use crate::fault::Fault;
use crate::sys::{self, bytes};

/// The kernel's own bound on the symlinks in one look-up.
const MAX_LINKS: usize = 40;

/// A path with no symlink in it, but perhaps at its end. Its last name need not exist.
#[derive(Clone, Copy, Debug)]
pub struct Real<'a> {
    pub path: &'a Path,
    /// The other paths that the caller reached it by: for each symlink on the way, that link
    /// followed by the rest of the path. Rules on these count too.
    pub spellings: &'a [PathBuf],
}

impl<'a> From<&'a Path> for Real<'a> {
    fn from(path: &'a Path) -> Self {
        Self {
            path,
            spellings: &[],
        }
    }
}

/// How a path is to be reached.
#[derive(Clone, Copy)]
pub struct Lookup {
    /// Whether a symlink at its end is followed.
    pub follow: bool,
    pub access: Access,
    /// Whether it may be missing.
    pub creates: bool,
}

/// Where a path leads.
#[derive(Debug)]
pub struct Resolved {
    pub path: PathBuf,
    pub spellings: Vec<PathBuf>,
    /// Whether `path` is one of the caller's descriptors, as `/proc/PID/fd/N`.
    pub is_descriptor: bool,
}

impl Resolved {
    pub fn real(&self) -> Real<'_> {
        Real {
            path: &self.path,
            spellings: &self.spellings,
        }
    }
}

/// `at` as an absolute path, still in the caller's spelling.
pub fn absolute<'a>(at: At<'a>, workspace: &Path) -> io::Result<Cow<'a, Path>> {
    match (bytes(at.path), at.dir) {
        ([], _) => Err(Errno::ENOENT.into()),
        ([b'/', ..], _) => Ok(Cow::Borrowed(at.path)),
        (_, None) => Ok(Cow::Owned(workspace.join(at.path))),
        (_, Some(dir)) => Ok(Cow::Owned(sys::path_of(dir)?.join(at.path))),
    }
}

/// Whether the spelling says that the path is a directory, as `a/` and `a/.` do.
pub fn demands_dir(path: &Path) -> bool {
    matches!(bytes(path), [.., b'/'] | [.., b'/', b'.'])
}

/// Resolves an absolute path as the kernel would for `caller`.
pub fn resolve(
    full: &Path,
    follow: bool,
    caller: Option<&dyn Caller>,
    workspace: &Path,
) -> Result<Resolved, Fault> {
    // The kernel resolves faster than `Walk`, but does not report the symlinks on the way. Its
    // answer is enough if there were none, or if the path ends outside the workspace. It is not
    // allowed into `/proc`, where it would take `self` for this process.
    match pin_on_root_mount(full, follow).and_then(sys::path_of) {
        Ok(path) if !within(&path, workspace) || path == collapse(full) => Ok(Resolved {
            spellings: sys::normal(full).into_iter().map(Cow::into_owned).collect(),
            is_descriptor: false,
            path,
        }),
        _ => Walk {
            caller,
            follow,
            lenient: false,
        }
        .run(full),
    }
}

/// [`resolve`], for a path whose directories need not exist either.
pub fn locate(full: &Path, caller: Option<&dyn Caller>) -> io::Result<Resolved> {
    let plainly = |path| Resolved {
        path,
        spellings: Vec::new(),
        is_descriptor: false,
    };
    let walk = Walk {
        caller,
        follow: true,
        lenient: true,
    };
    match sys::without_symlinks(full).map_or_else(|| walk.run(full), |path| Ok(plainly(path))) {
        Err(Fault::Refused(refused)) => Ok(plainly(refused.path)),
        located => Ok(located?),
    }
}

/// Whether a path certainly does not exist. Most of a compiler's header search ends here, in one
/// system call.
pub fn is_missing(full: &Path, follow: bool) -> bool {
    matches!(pin_on_root_mount(full, follow), Err(Errno::ENOENT))
}

/// `path` without each name that is followed by `..`, as it would be if none of those were a symlink.
pub fn collapse(path: &Path) -> PathBuf {
    let mut collapsed = PathBuf::new();
    for name in path.components() {
        match name {
            Component::ParentDir if collapsed.file_name().is_some() => _ = collapsed.pop(),
            name => collapsed.push(name),
        }
    }
    collapsed
}

/// Pins what `full` leads to, unless the lookup leaves the root mount, as it does for `/proc`.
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
    fn run(&self, full: &Path) -> Result<Resolved, Fault> {
        let (mut real, mut spellings) = (PathBuf::from("/"), Vec::new());
        let mut rest = full.to_owned();
        for _ in 0..=MAX_LINKS {
            let mut names = rest.components();
            let target = self.advance(&mut real, &mut names)?;
            let after = names.as_path();
            let is_descriptor =
                target.is_some() && bytes(after).is_empty() && procfs::is_descriptor(&real);
            let Some(target) = target.filter(|_| !is_descriptor) else {
                return Ok(Resolved {
                    path: real,
                    spellings,
                    is_descriptor,
                });
            };
            spellings.extend(sys::normal(&sys::join(&real, after)).map(Cow::into_owned));
            real.pop();
            rest = target.components().chain(after.components()).collect();
        }
        Err(Errno::ELOOP.into())
    }

    /// Moves names onto `real` until one is a symlink to follow, and returns its target.
    fn advance(
        &self,
        real: &mut PathBuf,
        names: &mut Components<'_>,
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
