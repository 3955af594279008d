//! What this machine lets every sandbox read: the system, the toolchains and git's configuration.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use toolgate_policy::Access;
use toolgate_policy::grant::protected::{ANYWHERE, IN_HOME};
use toolgate_policy::grant::{SHARED_DIRS, within};

use super::caches::{self, Share};
use super::credentials::Format;
use super::guards::Guard;
use super::sys::{self, Kind};
use super::{SessionOptions, git};

/// Devices that give away nothing and change nothing.
pub(super) const DEVICES: &[&str] = &[
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
];

#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/nix", "/gnu/store", "/snap",
    "/sys", "/proc", "/run/systemd/resolve", "/home/linuxbrew/.linuxbrew",
    // Package databases.
    "/var/lib/dpkg", "/var/lib/apt", "/var/cache/apt", "/var/lib/rpm", "/var/lib/pacman", "/var/lib/gems",
    "/var/lib/ca-certificates", "/var/cache/fontconfig", "/var/cache/man",
];

/// Toolchains and their settings, under the home. Their credentials are protected or filtered.
#[rustfmt::skip]
const TOOLCHAINS: &[&str] = &[
    ".cargo", ".rustup",
    ".pyenv", ".rye", ".pixi", ".local/lib", ".local/pipx", ".local/share/pipx", ".local/share/uv",
    ".local/share/pypoetry", ".local/share/virtualenvs", ".virtualenvs", ".config/pip", ".pip", ".config/uv",
    ".conda", ".condarc", "miniconda3", "anaconda3", "miniforge3", "mambaforge", "micromamba",
    ".nvm", ".volta", ".fnm", ".local/share/fnm", ".nodenv", ".bun", ".deno", ".npm-global", ".local/share/pnpm",
    "go/bin", "go/pkg", ".config/go/env", ".goenv", ".gvm",
    ".sdkman", ".jenv", ".jdks", ".rbenv", ".rvm", ".gem", ".local/share/gem",
    ".ghcup", ".opam", ".elan", ".juliaup", ".dotnet", ".swiftly",
    ".asdf", ".tool-versions", ".local/share/mise", ".config/mise", ".linuxbrew", ".nix-profile",
    ".terminfo",
];

/// Variables that name a toolchain, or certificates to trust.
#[rustfmt::skip]
pub(super) const TOOLCHAIN_VARIABLES: &[&str] = &[
    "CARGO_HOME", "RUSTUP_HOME", "PYENV_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX", "MAMBA_ROOT_PREFIX", "NVM_DIR",
    "VOLTA_HOME", "PNPM_HOME", "BUN_INSTALL", "GOROOT", "JAVA_HOME", "MAVEN_HOME", "SDKMAN_DIR", "RBENV_ROOT",
    "GEM_HOME", "DOTNET_ROOT", "ASDF_DIR", "ASDF_DATA_DIR", "ANDROID_HOME", "CUDA_HOME", "PIP_CONFIG_FILE",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NIX_SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT",
    "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS",
];

/// Variables that move credentials away from their usual place, and what to look for there.
#[rustfmt::skip]
const SECRET_VARIABLES: &[(&str, &str)] = &[
    ("CARGO_HOME", "credentials"), ("CARGO_HOME", "credentials.toml"), ("GEM_HOME", "credentials"),
    ("GNUPGHOME", ""), ("NETRC", ""), ("KUBECONFIG", ""), ("DOCKER_CONFIG", ""), ("GH_CONFIG_DIR", ""),
    ("AWS_SHARED_CREDENTIALS_FILE", ""), ("AWS_WEB_IDENTITY_TOKEN_FILE", ""), ("AZURE_CONFIG_DIR", ""),
    ("GOOGLE_APPLICATION_CREDENTIALS", ""), ("CLOUDSDK_CONFIG", ""),
];

/// Files in the home that mix settings with credentials, and so are read through a filter.
#[rustfmt::skip]
const MIXED: &[(&str, Format)] = &[
    (".npmrc", Format::Settings), (".yarnrc", Format::Settings), (".yarnrc.yml", Format::Settings),
    (".config/pnpm/rc", Format::Settings), (".bunfig.toml", Format::Lines), (".m2/settings.xml", Format::Maven),
    (".config/go/env", Format::Lines), (".config/pip/pip.conf", Format::Lines), (".condarc", Format::Lines),
    (".config/uv/uv.toml", Format::Lines), (".config/mise/config.toml", Format::Lines), (".pixi/config.toml", Format::Lines),
];

/// What shows that the parent of a `bin` directory is one tool's own.
const PREFIX_SIGNS: &[&str] = &[
    "lib",
    "lib64",
    "libexec",
    "pyvenv.cfg",
    "conda-meta",
    "versions",
];

/// The most names of the home that are listed. Past that, each name is tried instead.
const MAX_HOME_NAMES: usize = 2000;

/// What one look at the machine found. Every path is real.
#[derive(Debug)]
pub(super) struct Host {
    home: PathBuf,
    /// Readable trees beyond the system's.
    pub(super) toolchains: Vec<PathBuf>,
    /// The workspace's git directories.
    pub(super) git_dirs: Vec<PathBuf>,
    /// Protected paths that symlinks, variables or git's configuration have put somewhere unusual.
    pub(super) guards: Vec<Guard>,
    /// Files that are read through a filter, besides those known by their last name.
    pub(super) filtered: Vec<(PathBuf, Format)>,
    /// The user's own git configuration, which every repository inherits.
    pub(super) git_settings: git::Settings,
    pub(super) shares: Vec<Share>,
}

impl Host {
    pub(super) fn survey(options: &SessionOptions) -> Self {
        let home = Home::list(options);
        let git_settings = git::Settings::of_user(options);
        let git_dirs = git::workspace_dirs(&options.places);
        let repository = git::Settings::of_repository(&git_dirs, &options.places.home);
        let git_files = git_settings.files.iter().chain(&repository.files);
        let mixed = MIXED
            .iter()
            .filter_map(|(path, format)| Some((home.find(path)?, *format)));
        let mut host = Self {
            home: options.places.home.clone(),
            toolchains: Vec::new(),
            guards: [home.moved_secrets(), git_settings.guards(None)].concat(),
            filtered: git_files
                .map(|path| (options.real(path), Format::Git))
                .chain(mixed)
                .chain(cargo_configs(options, &home))
                .collect(),
            shares: caches::shares(options, &home),
            git_dirs,
            git_settings,
        };
        host.add_toolchains(options, &home);
        host.add_search_path(options);
        host
    }

    fn add_toolchains(&mut self, options: &SessionOptions, home: &Home<'_>) {
        let usual = TOOLCHAINS.iter().filter_map(|path| home.find(path));
        let mut named: Vec<_> = TOOLCHAIN_VARIABLES
            .iter()
            .filter_map(|name| options.path_in(name))
            .collect();
        named.dedup();
        let companions = self
            .git_settings
            .companions(options)
            .map(|path| options.real(&path));
        let downloads = self.shares.iter().map(|share| share.host.clone());
        // An include that names a directory must not open it up.
        let settings = self
            .filtered
            .iter()
            .map(|(path, _)| path)
            .filter(|path| self.is_new(path, options) && path.is_file());
        let all: Vec<_> = usual
            .chain(named.iter().map(|path| options.real(path)))
            .chain(companions)
            .chain(downloads)
            .chain(settings.cloned())
            .collect();
        all.into_iter().for_each(|path| self.add(path, options));
    }

    /// Adds each `PATH` entry, and its parent where that is one tool's own prefix.
    fn add_search_path(&mut self, options: &SessionOptions) {
        let entries = std::env::split_paths(options.variable("PATH").unwrap_or_default());
        for entry in entries.filter(|entry| entry.is_absolute() && !is_usual_search_dir(entry)) {
            let entry = options.real(&entry);
            let (parent, name) = sys::split(&entry);
            let has_sign = || PREFIX_SIGNS.iter().any(|sign| parent.join(sign).exists());
            if matches!(name, b"bin" | b"sbin" | b"shims")
                && self.is_new(parent, options)
                && has_sign()
            {
                self.add(parent.to_owned(), options);
            }
            self.add(entry, options);
        }
    }

    fn add(&mut self, tree: PathBuf, options: &SessionOptions) {
        if self.is_new(&tree, options) {
            self.toolchains.push(tree);
        }
    }

    fn is_new(&self, tree: &Path, options: &SessionOptions) -> bool {
        !self.is_readable(tree) && !is_too_wide(tree, options)
    }

    /// The roots of everything that [`Self::is_readable`], the shared directories aside.
    pub(super) fn readable(&self) -> impl Iterator<Item = &Path> {
        SYSTEM
            .iter()
            .map(Path::new)
            .chain(self.toolchains.iter().map(PathBuf::as_path))
    }

    pub(super) fn is_readable(&self, path: &Path) -> bool {
        // A home under `/opt` is still a home.
        let hides =
            |root: &Path| within(path, &self.home) && within(&self.home, root) && self.home != root;
        self.readable()
            .any(|root| within(path, root) && !hides(root))
            || SHARED_DIRS
                .iter()
                .any(|dir| dir.as_bytes() == sys::bytes(path))
    }
}

fn is_usual_search_dir(entry: &Path) -> bool {
    matches!(
        sys::split(entry).0.to_str(),
        Some("/" | "/usr" | "/usr/local")
    ) && matches!(sys::split(entry).1, b"bin" | b"sbin")
}

/// Whether reading all of `path` would give away more than a toolchain.
fn is_too_wide(path: &Path, options: &SessionOptions) -> bool {
    let home = &options.places.home;
    within(home, path)
        || within(path, &options.places.workspace)
        || [".local", ".local/share", ".config", ".cache"]
            .iter()
            .any(|dir| home.join(dir) == path)
        || SHARED_DIRS.iter().any(|dir| within(Path::new(dir), path))
}

fn cargo_configs(options: &SessionOptions, home: &Home<'_>) -> Vec<(PathBuf, Format)> {
    let Some(cargo_home) = home.find_or(options.path_in("CARGO_HOME"), ".cargo") else {
        return Vec::new();
    };
    ["config.toml", "config"]
        .map(|name| (options.real(&cargo_home.join(name)), Format::Lines))
        .into()
}

/// One listing of the home, which spares a look for each of the many things that are not there.
pub(super) struct Home<'a> {
    options: &'a SessionOptions,
    names: Option<Vec<(OsString, Kind)>>,
}

impl<'a> Home<'a> {
    fn list(options: &'a SessionOptions) -> Self {
        let names = sys::list(&options.places.home, MAX_HOME_NAMES).ok();
        Self {
            options,
            names: names.filter(|names| names.len() < MAX_HOME_NAMES),
        }
    }

    /// The real path of something in the home, unless it is known to be missing.
    pub(super) fn find(&self, path: &str) -> Option<PathBuf> {
        let first = path.split('/').next()?;
        let listed = match &self.names {
            Some(names) => Some(names.iter().find(|(name, _)| name == first)?.1),
            None => None,
        };
        let full = self.options.places.home.join(path);
        if first == path && listed.is_some_and(|kind| kind != Kind::Symlink) {
            return Some(full);
        }
        match sys::open(&full, OFlag::O_PATH, Mode::empty()) {
            Ok(_) => Some(full),
            Err(Errno::ELOOP) => Some(self.options.places.resolve_trusted(&full)),
            Err(_) => None,
        }
    }

    /// The real path of `moved` or, without that, of `default` in the home.
    pub(super) fn find_or(&self, moved: Option<&Path>, default: &str) -> Option<PathBuf> {
        moved
            .map(|path| self.options.real(path))
            .or_else(|| self.find(default))
    }

    /// Where the home's protected paths really are, if not under their own names.
    fn moved_secrets(&self) -> Vec<Guard> {
        let options = self.options;
        let config_home = options
            .path_in("XDG_CONFIG_HOME")
            .filter(|dir| *dir != options.places.home.join(".config"));
        let mut guards = Vec::new();
        for group in ANYWHERE.iter().chain(IN_HOME) {
            for path in group.paths {
                let in_config = config_home
                    .zip(path.strip_prefix(".config/"))
                    .map(|(dir, rest)| options.real(&dir.join(rest)));
                let moved = self
                    .find(path)
                    .into_iter()
                    .chain(in_config)
                    .filter(|real| *real != options.places.home.join(path));
                guards.extend(moved.map(|path| Guard {
                    path,
                    from: group.from,
                    why: group.why,
                }));
            }
        }
        for (variable, name) in SECRET_VARIABLES {
            let paths = std::env::split_paths(options.variable(variable).unwrap_or_default());
            let real = paths
                .filter(|path| path.is_absolute())
                .map(|path| options.real(&path.join(name)));
            guards.extend(real.map(|path| Guard {
                path,
                from: Access::Read,
                why: "it holds credentials",
            }));
        }
        guards.retain(|guard| !within(&options.places.workspace, &guard.path));
        guards
    }
}
