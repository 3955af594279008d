//! Package caches that toolgate owns, laid over the host's.
//!
//! Each starts as a symlink to what the host has downloaded, so reading costs no copy. A write
//! through such a link first turns it into a directory of links, level by level, and at last the
//! file into a copy. The host's cache never changes, and no mount is needed.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, readlinkat, renameat};
use nix::sys::stat::{Mode, fstat, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use toolgate_policy::grant::{Base, beneath, within};

use super::host::Home;
use super::sys::{self, Kind};
use super::{Call, SessionOptions};

/// The variables that send each tool to its folder among the caches.
#[rustfmt::skip]
pub(super) const VARIABLES: &[(&str, &str)] = &[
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
pub(super) const MAVEN: &str = "maven/repository";

/// Where a tool keeps downloads on the host, and which of them to share.
struct Downloads {
    variable: &'static str,
    /// Under the home, if the variable is not set.
    default: &'static str,
    /// Under the caches.
    ours: &'static str,
    shared: &'static [&'static str],
}

#[rustfmt::skip]
const DOWNLOADS: &[Downloads] = &[
    Downloads { variable: "CARGO_HOME", default: ".cargo", ours: "cargo",
                shared: &["registry/index", "registry/cache", "git/db", "config.toml", "config"] },
    Downloads { variable: "npm_config_cache", default: ".npm", ours: "npm", shared: &["_cacache"] },
    Downloads { variable: "GOMODCACHE", default: "go/pkg/mod", ours: "go/pkg/mod", shared: &["cache/download"] },
    Downloads { variable: "PIP_CACHE_DIR", default: ".cache/pip", ours: "xdg/pip", shared: &["http", "http-v2", "wheels"] },
    Downloads { variable: "XDG_CACHE_HOME", default: ".cache", ours: "xdg",
                shared: &["yarn", "node/corepack", "node-gyp", "ms-playwright", "composer/files"] },
    Downloads { variable: "GRADLE_USER_HOME", default: ".gradle", ours: "gradle", shared: &["wrapper/dists", "caches/modules-2"] },
    Downloads { variable: "MAVEN_USER_HOME", default: ".m2", ours: "maven", shared: &["repository"] },
];

/// One tree of the host's downloads.
#[derive(Clone, Debug)]
pub(super) struct Share {
    /// Its real path.
    pub(super) host: PathBuf,
    /// Where it appears, under the caches.
    ours: PathBuf,
}

/// The downloads that this host has.
pub(super) fn shares(options: &SessionOptions, home: &Home<'_>) -> Vec<Share> {
    let mut shares = Vec::new();
    for downloads in DOWNLOADS {
        let Some(dir) = home.find_or(options.path_in(downloads.variable), downloads.default) else {
            continue;
        };
        // Cargo also reads `.cargo` in every directory above the project, and would add up both copies' lists.
        let (parent, name) = sys::split(&dir);
        let finds_config = name == b".cargo" && within(&options.places.workspace, parent);
        let shared = downloads
            .shared
            .iter()
            .filter(|name| !(finds_config && name.starts_with("config")));
        shares.extend(
            shared
                .filter(|name| dir.join(name).exists())
                .map(|name| Share {
                    host: options.real(&dir.join(name)),
                    ours: Path::new(downloads.ours).join(name),
                }),
        );
    }
    shares
}

/// One workspace's caches. Commands write here, so nothing in it is trusted and no symlink is followed.
#[derive(Debug)]
pub(super) struct Caches {
    root: PathBuf,
    shares: Vec<Share>,
}

impl Caches {
    pub(super) fn prepare(root: PathBuf, shares: &[Share]) -> io::Result<Self> {
        if !sys::is_real(&root) {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&root)?;
        }
        let caches = Self {
            root,
            shares: shares.to_vec(),
        };
        for share in shares {
            let ours = caches.root.join(&share.ours);
            if ours.symlink_metadata().is_err() {
                // Without the link, the tool downloads again.
                let _ = caches.link(&ours, &share.host);
            }
        }
        Ok(caches)
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    /// Links in what the host has downloaded at `path` since its directory became the sandbox's own.
    pub(super) fn relink(&self, path: &Path) -> bool {
        let levels = self.levels(path);
        let is_there = levels.last().is_some_and(|(_, host)| sys::is_real(host));
        let missing = || levels.iter().find(|(ours, _)| sys::pin(ours).is_err());
        is_there && missing().is_some_and(|(ours, host)| self.link(ours, host).is_ok())
    }

    /// Makes the directories above `path` the sandbox's own and, if `whole`, `path` too.
    pub(super) fn unshare(&self, path: &Path, whole: bool) -> io::Result<()> {
        for (ours, host) in self
            .levels(path)
            .iter()
            .filter(|(ours, _)| whole || ours != path)
        {
            let (parent, name) = sys::split(ours);
            let (Ok(dir), name) = (sys::pin_dir(parent), sys::as_path(name)) else {
                break;
            };
            if !readlinkat(&dir, name).is_ok_and(|target| target == host.as_os_str()) {
                continue;
            }
            match sys::stat(host).map(|stat| Kind::of(&stat)) {
                Ok(Kind::Dir) => split_link(&dir, name, host)?,
                Ok(Kind::File) if ours == path => copy_in(&dir, name, host)?,
                Err(Errno::ENOENT) => unlinkat(&dir, name, UnlinkatFlags::NoRemoveDir)?,
                _ => break,
            }
        }
        Ok(())
    }

    /// Each step from a share's top down to `path`, as it is in the caches and on the host.
    fn levels(&self, path: &Path) -> Vec<(PathBuf, PathBuf)> {
        let inner = beneath(path, &self.root).map(sys::as_path);
        let found = self
            .shares
            .iter()
            .find_map(|share| Some((share, inner?.strip_prefix(&share.ours).ok()?)));
        let Some((share, rest)) = found else {
            return Vec::new();
        };
        let mut level = (self.root.join(&share.ours), share.host.clone());
        let mut levels = vec![level.clone()];
        for name in rest {
            level = (level.0.join(name), level.1.join(name));
            levels.push(level.clone());
        }
        levels
    }

    /// Makes `ours` a symlink to `host`, and the directories above it.
    fn link(&self, ours: &Path, host: &Path) -> nix::Result<()> {
        let mut parents: Vec<_> = ours
            .ancestors()
            .skip(1)
            .take_while(|dir| *dir != self.root)
            .collect();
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
    for (entry, _) in sys::list(host, usize::MAX)? {
        symlinkat(&host.join(&entry), &links, entry.as_os_str())?;
    }
    // An exchange leaves no moment at which a reader finds nothing, but not every file system has one.
    if nix::fcntl::renameat2(
        dir,
        &temporary,
        dir,
        name,
        nix::fcntl::RenameFlags::RENAME_EXCHANGE,
    )
    .is_ok()
    {
        return Ok(unlinkat(dir, &temporary, UnlinkatFlags::NoRemoveDir)?);
    }
    unlinkat(dir, name, UnlinkatFlags::NoRemoveDir)?;
    Ok(renameat(dir, &temporary, dir, name)?)
}

fn copy_in(dir: &OwnedFd, name: &Path, host: &Path) -> io::Result<()> {
    let original = File::from(sys::open(host, OFlag::O_RDONLY, Mode::empty())?);
    let mode = sys::mode_of(&fstat(&original)?);
    sys::replace(dir, name, original, mode).map(drop)
}

impl Call {
    /// The caches, if `path` is spelled as one in them and this call may write them.
    pub(super) fn caches_holding(&self, path: &Path) -> Option<&Caches> {
        let caches = self
            .session
            .made_caches()
            .filter(|caches| within(path, &caches.root))?;
        (self.grant.base == Base::Workspace).then_some(caches)
    }

    /// [`Caches::unshare`], which copies only a file that this call could read in full.
    pub(super) fn unshare(&self, caches: &Caches, path: &Path) -> io::Result<()> {
        let is_open = |(_, host): &(PathBuf, PathBuf)| {
            self.readable(host, Kind::File).is_ok() && self.keep_credentials(host).is_ok()
        };
        caches.unshare(path, caches.levels(path).last().is_some_and(is_open))
    }
}
