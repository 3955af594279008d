//! Protections that a path's own name does not show, such as being where `core.hooksPath` points.

use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::readlink;
use nix::sys::stat::{FileStat, stat};
use toolgate_policy::Access;
use toolgate_policy::grant::protected::{PACKAGE_DIRS, env_stem};
use toolgate_policy::grant::{Trace, beneath, name_matches, trace, within};

use crate::fault::{Fault, looked};
use crate::sys;

/// What is protected at a path, and from what.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    /// The path and everything under it, from this access. What cannot be read cannot be changed either.
    Tree(Access),
    /// Only its name, which is neither removed nor replaced, since a protected path leads through it.
    Name,
    /// The relative paths under it that match one of these patterns, from being changed.
    Paths(&'static [&'static str]),
    /// The files at any depth under it whose names match one of these patterns, from being changed.
    Files(&'static [&'static str]),
    /// Only these scripts of the `package.json` there. The manifest's format enforces this when it vets a
    /// write.
    Scripts(Vec<String>),
}

/// One protected path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protection {
    pub path: PathBuf,
    pub extent: Extent,
    pub why: &'static str,
}

impl Protection {
    pub fn covers(&self, path: &Path) -> bool {
        let Some(rest) = beneath(path, &self.path) else {
            return false;
        };
        let matches = |patterns: &[&str], text: &[u8]| {
            let text = String::from_utf8_lossy(text).to_ascii_lowercase();
            patterns.iter().any(|pattern| name_matches(pattern, &text))
        };
        match self.extent {
            Extent::Tree(_) => true,
            Extent::Name => rest.is_empty(),
            Extent::Scripts(_) => false,
            Extent::Paths(patterns) => matches(patterns, rest),
            Extent::Files(patterns) => {
                matches(patterns, sys::split(path).1) && !is_in_package(rest)
            }
        }
    }

    /// Whether the protected path is at or under `path`, so that a symlink there would redirect it.
    pub fn is_beyond(&self, path: &Path) -> bool {
        within(&self.path, path)
    }
}

/// Whether a relative path is, or lies in, a directory where package managers unpack archives.
pub fn is_in_package(relative: &[u8]) -> bool {
    let mut names = relative.split(|byte| *byte == b'/');
    names.any(|name| PACKAGE_DIRS.iter().any(|dir| dir.as_bytes() == name))
}

/// The status of `path`, following symlinks; `None` if nothing is there. `path` may be any word from a
/// script or a setting.
pub fn status(path: &Path) -> Result<Option<FileStat>, Fault> {
    match stat(path) {
        Err(Errno::ENAMETOOLONG | Errno::EINVAL | Errno::ELOOP) => Ok(None),
        // The unsearchable directory may lie behind a symlink, so its real path is reported.
        Err(errno @ Errno::EACCES) => looked(&trace(path).real, Err(errno)),
        outcome => looked(path, outcome),
    }
}

/// Where `path` leads, and the protections that keep it leading there.
pub fn follow(path: &Path, why: &'static str) -> Result<(PathBuf, Vec<Protection>), Fault> {
    let Trace {
        real,
        turns,
        failure,
    } = trace(path);
    if let Some((step, error)) = failure {
        looked::<()>(&step, Err(sys::errno(&error)))?;
    }
    let keep = |path| Protection {
        path,
        extent: Extent::Name,
        why,
    };
    Ok((real, turns.into_iter().map(keep).collect()))
}

/// Protects what `path` leads to from `access`, along with each symlink on the way.
pub fn protect(path: &Path, access: Access, why: &'static str) -> Result<Vec<Protection>, Fault> {
    let (path, mut protections) = follow(path, why)?;
    protections.push(Protection {
        path,
        extent: Extent::Tree(access),
        why,
    });
    Ok(protections)
}

/// The target of the symlink at `path`, if both are named like `ci.env`.
pub fn env_link_target(path: &Path) -> Option<PathBuf> {
    env_stem(sys::bytes(path))?;
    let target = PathBuf::from(readlink(path).ok()?);
    env_stem(sys::bytes(&target)).is_some().then_some(target)
}
