//! Package caches that toolgate owns, laid over the host's.
//!
//! Each starts as a symlink to what the host has downloaded, so reading costs no copy. A write
//! through such a link first turns it into a directory of links, level by level, and at last the
//! file into a copy. The host's cache never changes, and no mount is needed.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, RenameFlags, openat, readlinkat, renameat, renameat2};
use nix::sys::stat::{Mode, fstat, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use toolgate_policy::grant::beneath;

use crate::host::Share;
use crate::sys::{self, Kind};

/// The variables that send each tool to its folder among the caches.
#[rustfmt::skip]
pub const VARIABLES: &[(&str, &str)] = &[
    ("CARGO_HOME", "cargo"),
    ("npm_config_cache", "npm"),
    ("PNPM_HOME", "pnpm"),
    ("YARN_GLOBAL_FOLDER", "yarn"),
    ("BUN_INSTALL_CACHE_DIR", "bun"),
    ("GOPATH", "go"),
    ("GOMODCACHE", "go/pkg/mod"),
    ("GOCACHE", "xdg/go-build"),
    ("GRADLE_USER_HOME", "gradle"),
    ("NUGET_PACKAGES", "nuget"),
    ("CCACHE_DIR", "xdg/ccache"),
    ("PIP_CACHE_DIR", "xdg/pip"),
    // uv, Poetry, Yarn 1, Deno, Composer, Zig and many more.
    ("XDG_CACHE_HOME", "xdg"),
];

/// Maven's folder, which only a Java property moves.
pub const MAVEN: &str = "maven/repository";

/// One workspace's caches. Commands write here, so nothing in it is trusted and no symlink is followed.
#[derive(Debug)]
pub struct Caches {
    root: PathBuf,
    shares: Vec<Share>,
}

impl Caches {
    pub fn prepare(root: PathBuf, shares: &[Share]) -> io::Result<Self> {
        if !sys::is_real(&root) {
            sys::make_private_dir(&root)?;
        }
        let caches = Self {
            root,
            shares: shares.to_vec(),
        };
        for share in shares {
            let ours = caches.root.join(&share.ours);
            if ours.symlink_metadata().is_err() {
                // If the link cannot be made, the tool just downloads again.
                let _ = caches.link(&ours, &share.host);
            }
        }
        Ok(caches)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Adds a link to what the host has downloaded at `path` since the directory above was unshared.
    /// Returns whether `path` now leads to it.
    pub fn relink(&self, path: &Path) -> bool {
        let levels = self.levels(path);
        let is_there = levels.last().is_some_and(|(_, host)| sys::is_real(host));
        let missing = || levels.iter().find(|(ours, _)| sys::pin(ours).is_err());
        // Another thread may have made the link meanwhile.
        let link = |(ours, host): &(PathBuf, PathBuf)| {
            self.link(ours, host).is_ok() || sys::pin(ours).is_ok()
        };
        is_there && missing().is_none_or(link)
    }

    /// Copy on write: replaces the links above `path` with real directories and, if `whole`, the link at
    /// `path` with a directory or a copy.
    pub fn unshare(&self, path: &Path, whole: bool) -> io::Result<()> {
        let levels = self.levels(path);
        for (ours, host) in levels.iter().filter(|(ours, _)| whole || ours != path) {
            let (parent, name) = sys::split(ours);
            let (Ok(dir), name) = (sys::pin_dir(parent), sys::as_path(name)) else {
                break;
            };
            if !readlinkat(&dir, name).is_ok_and(|target| target == host.as_os_str()) {
                continue;
            }
            match sys::stat(host).map(|stat| Kind::of(&stat)) {
                Ok(Kind::Dir) => split_link(&dir, name, host)?,
                Ok(Kind::File) if ours == path => copy_in(ours, host)?,
                Err(Errno::ENOENT) => unlinkat(&dir, name, UnlinkatFlags::NoRemoveDir)?,
                _ => break,
            }
        }
        Ok(())
    }

    /// Where the host keeps what shows through at `path`.
    pub fn original(&self, path: &Path) -> Option<PathBuf> {
        self.levels(path).pop().map(|(_, host)| host)
    }

    /// Each step from a share's top down to `path`, as it is in the caches and on the host.
    fn levels<'a>(&'a self, path: &Path) -> Vec<(PathBuf, PathBuf)> {
        let inner = beneath(path, &self.root).map(sys::as_path);
        let share = |it: &'a Share| Some((it, inner?.strip_prefix(&it.ours).ok()?));
        let Some((share, rest)) = self.shares.iter().find_map(share) else {
            return Vec::new();
        };
        let (mut ours, mut host) = (self.root.join(&share.ours), share.host.clone());
        let mut levels = vec![(ours.clone(), host.clone())];
        for name in rest {
            ours.push(name);
            host.push(name);
            levels.push((ours.clone(), host.clone()));
        }
        levels
    }

    /// Makes `ours` a symlink to `host`, and the directories above it.
    fn link(&self, ours: &Path, host: &Path) -> nix::Result<()> {
        let above = ours.ancestors().skip(1);
        let mut parents: Vec<_> = above.take_while(|dir| *dir != self.root).collect();
        while let Some((parent, name)) = parents.pop().map(sys::split) {
            match mkdirat(sys::pin_dir(parent)?, name, Mode::S_IRWXU) {
                Ok(()) | Err(Errno::EEXIST) => {}
                Err(errno) => return Err(errno),
            }
        }
        let (parent, name) = sys::split(ours);
        symlinkat(host, sys::pin_dir(parent)?, name)
    }
}

/// Replaces a link to the directory `host` with a directory of links to its entries.
fn split_link(dir: &OwnedFd, name: &Path, host: &Path) -> io::Result<()> {
    let temporary = sys::temporary_name()?;
    mkdirat(dir, &temporary, Mode::S_IRWXU)?;
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let links = openat(dir, &temporary, flags, Mode::empty())?;
    for entry in sys::list(host)? {
        symlinkat(&host.join(&entry.name), &links, entry.name.as_os_str())?;
    }
    // An exchange leaves no moment at which a reader finds nothing, but not every file system has one.
    if renameat2(dir, &temporary, dir, name, RenameFlags::RENAME_EXCHANGE).is_ok() {
        return Ok(unlinkat(dir, &temporary, UnlinkatFlags::NoRemoveDir)?);
    }
    unlinkat(dir, name, UnlinkatFlags::NoRemoveDir)?;
    Ok(renameat(dir, &temporary, dir, name)?)
}

fn copy_in(ours: &Path, host: &Path) -> io::Result<()> {
    let original = File::from(sys::open(host, OFlag::O_RDONLY, Mode::empty())?);
    let mode = sys::mode_of(&fstat(&original)?);
    sys::replace(ours, mode, |copy| sys::copy(&original, copy)).map(drop)
}
