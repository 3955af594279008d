//! Finding things in the user's home.

use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use toolgate_policy::Access;
use toolgate_policy::grant::protected::{ANYWHERE, IN_HOME};
use toolgate_policy::grant::within;

use crate::fault::Fault;
use crate::options::SessionOptions;
use crate::protection::{Protection, protect};
use crate::sys::{self, Entry, Kind};

/// Variables that move credentials away from their usual place, and what to look for there.
#[rustfmt::skip]
const SECRET_VARIABLES: &[(&str, &str)] = &[
    ("CARGO_HOME", "credentials"), ("CARGO_HOME", "credentials.toml"), ("GEM_HOME", "credentials"),
    ("GNUPGHOME", ""), ("NETRC", ""), ("KUBECONFIG", ""), ("DOCKER_CONFIG", ""), ("GH_CONFIG_DIR", ""),
    ("AWS_SHARED_CREDENTIALS_FILE", ""), ("AWS_WEB_IDENTITY_TOKEN_FILE", ""), ("AZURE_CONFIG_DIR", ""),
    ("GOOGLE_APPLICATION_CREDENTIALS", ""), ("CLOUDSDK_CONFIG", ""),
];

/// A cached listing of the home, which saves a lookup for each of the many names that are not there.
pub struct Home<'a> {
    options: &'a SessionOptions,
    names: Option<Vec<Entry>>,
}

impl<'a> Home<'a> {
    pub fn list(options: &'a SessionOptions) -> Self {
        // Without a listing, each name is tried.
        let names = sys::list(&options.places.home).ok();
        Self { options, names }
    }

    /// The real path of something in the home, unless it is known to be missing.
    pub fn find(&self, path: &str) -> Option<PathBuf> {
        let first = path.split('/').next()?;
        let listed = match &self.names {
            Some(names) => Some(names.iter().find(|entry| entry.name == first)?.kind),
            None => None,
        };
        let full = self.options.places.home.join(path);
        if first == path && listed.is_some_and(|kind| kind != Kind::Symlink) {
            return Some(full);
        }
        match sys::open(&full, OFlag::O_PATH, Mode::empty()) {
            Ok(_) => Some(full),
            Err(Errno::ENOENT | Errno::ENOTDIR) => None,
            Err(_) => Some(self.options.places.resolve_trusted(&full)),
        }
    }

    /// The real path of `moved` or, without that, of `default` in the home.
    pub fn find_or(&self, moved: Option<&Path>, default: &str) -> Option<PathBuf> {
        moved
            .map(|path| self.options.real(path))
            .or_else(|| self.find(default))
    }

    /// Where the home's protected paths really are, if not under their own names.
    pub fn moved_secrets(&self) -> Result<Vec<Protection>, Fault> {
        let (options, home) = (self.options, &self.options.places.home);
        let config_home = options.path_in("XDG_CONFIG_HOME");
        let config_home = config_home.filter(|dir| *dir != home.join(".config"));
        let mut found = Vec::new();
        for group in ANYWHERE.iter().chain(IN_HOME) {
            for path in group.paths {
                let linked = self.find(path).map(|real| (real, home.join(path)));
                let linked = linked.filter(|(real, usual)| real != usual || !sys::is_real(real));
                let in_config = config_home.zip(path.strip_prefix(".config/"));
                let moved = linked.map(|(_, usual)| usual).into_iter();
                for path in moved.chain(in_config.map(|(dir, rest)| dir.join(rest))) {
                    found.extend(protect(&path, group.from, group.why)?);
                }
            }
        }
        for (variable, name) in SECRET_VARIABLES {
            let paths = std::env::split_paths(options.variable(variable).unwrap_or_default());
            for path in paths.filter(|path| path.is_absolute()) {
                let why = "it holds credentials";
                found.extend(protect(&path.join(name), Access::Read, why)?);
            }
        }
        found.retain(|protection| !within(&options.places.workspace, &protection.path));
        Ok(found)
    }
}
