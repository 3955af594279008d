//! What this machine lets every sandbox read: the system, the toolchains and git's configuration.

mod downloads;
mod home;

use std::path::{Path, PathBuf};

use toolgate_policy::grant::{SHARED_DIRS, within};

pub use self::downloads::{Share, is_cache};
use self::home::Home;
use crate::content::credentials::Mixed;
use crate::content::{Format, git};
use crate::fault::Fault;
use crate::options::SessionOptions;
use crate::protection::Protection;
use crate::sys;

/// Devices that give away nothing and change nothing.
pub const DEVICES: &[&str] = &[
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
pub const TOOLCHAIN_VARIABLES: &[&str] = &[
    "CARGO_HOME", "RUSTUP_HOME", "PYENV_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX", "MAMBA_ROOT_PREFIX", "NVM_DIR",
    "VOLTA_HOME", "PNPM_HOME", "BUN_INSTALL", "GOROOT", "JAVA_HOME", "MAVEN_HOME", "SDKMAN_DIR", "RBENV_ROOT",
    "GEM_HOME", "DOTNET_ROOT", "ASDF_DIR", "ASDF_DATA_DIR", "ANDROID_HOME", "CUDA_HOME", "PIP_CONFIG_FILE",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NIX_SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT",
    "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS",
];

/// Files in the home that mix settings with credentials, and so are read through a filter.
#[rustfmt::skip]
const MIXED: &[(&str, Mixed)] = &[
    (".npmrc", Mixed::Settings), (".yarnrc", Mixed::Settings), (".yarnrc.yml", Mixed::Settings),
    (".config/pnpm/rc", Mixed::Settings), (".bunfig.toml", Mixed::Lines), (".m2/settings.xml", Mixed::Maven),
    (".config/go/env", Mixed::Lines), (".config/pip/pip.conf", Mixed::Lines), (".condarc", Mixed::Lines),
    (".config/uv/uv.toml", Mixed::Lines), (".config/mise/config.toml", Mixed::Lines), (".pixi/config.toml", Mixed::Lines),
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

/// What was found on the machine when the session first needed it. Every path is real.
#[derive(Debug)]
pub struct Host {
    home: PathBuf,
    /// Readable trees beyond the system's.
    pub toolchains: Vec<PathBuf>,
    /// The workspace's git directories.
    pub git_dirs: Vec<PathBuf>,
    /// Protected paths that symlinks, variables or git's configuration have put somewhere unusual.
    pub protections: Vec<Protection>,
    /// Files that are read through a filter, besides those known by their last name.
    pub filtered: Vec<(PathBuf, &'static dyn Format)>,
    /// The user's own git configuration, which every repository inherits.
    pub git_settings: git::Settings,
    /// That of the workspace's repository.
    pub repository_settings: git::Settings,
    pub shares: Vec<Share>,
}

impl Host {
    pub fn survey(options: &SessionOptions) -> Result<Self, Fault> {
        let home = Home::list(options);
        let git_settings = git::Settings::of_user(options)?;
        let git_dirs = git::workspace_dirs(&options.places)?;
        let repository = git::Settings::of_repository(&git_dirs, &options.places.home)?;
        let mut filtered: Vec<(_, &dyn Format)> = Vec::new();
        for file in git_settings.files.iter().chain(&repository.files) {
            filtered.push((options.real(file), &git::Configuration));
        }
        for (file, format) in MIXED {
            filtered.extend(home.find(file).map(|path| (path, format as _)));
        }
        if let Some(cargo) = home.find_or(options.path_in("CARGO_HOME"), ".cargo") {
            for name in ["config.toml", "config"] {
                filtered.push((options.real(&cargo.join(name)), &Mixed::Lines));
            }
        }
        let mut host = Self {
            home: options.places.home.clone(),
            toolchains: Vec::new(),
            protections: [home.moved_secrets()?, git_settings.protections(None)?].concat(),
            filtered,
            shares: downloads::shares(options, &home),
            repository_settings: repository,
            git_dirs,
            git_settings,
        };
        host.add_toolchains(options, &home);
        host.add_search_path(options);
        Ok(host)
    }

    fn add_toolchains(&mut self, options: &SessionOptions, home: &Home<'_>) {
        let usual = TOOLCHAINS.iter().filter_map(|path| home.find(path));
        let mut all: Vec<_> = usual.collect();
        let variables = TOOLCHAIN_VARIABLES.iter();
        let mut named: Vec<_> = variables.filter_map(|it| options.path_in(it)).collect();
        named.dedup();
        all.extend(named.iter().map(|path| options.real(path)));
        let companions = self.git_settings.companions(options);
        all.extend(companions.map(|path| options.real(&path)));
        all.extend(self.shares.iter().map(|share| share.host.clone()));
        // Only regular files are added: an include that names a directory must not make that tree readable.
        let settings = self.filtered.iter().map(|(path, _)| path.clone());
        all.extend(settings.filter(|path| self.is_new(path, options) && path.is_file()));
        all.into_iter().for_each(|path| self.add(path, options));
    }

    /// Adds each `PATH` entry, and its parent where that is one tool's own prefix.
    fn add_search_path(&mut self, options: &SessionOptions) {
        let entries = std::env::split_paths(options.variable("PATH").unwrap_or_default());
        for entry in entries.filter(|entry| entry.is_absolute() && !is_usual_search_dir(entry)) {
            let entry = options.real(&entry);
            let (parent, name) = sys::split(&entry);
            let has_sign = || PREFIX_SIGNS.iter().any(|sign| parent.join(sign).exists());
            let is_prefix = || matches!(name, b"bin" | b"sbin" | b"shims") && has_sign();
            // npm fills `.bin` with symlinks into the packages beside it.
            let is_linked = entry.ends_with("node_modules/.bin");
            if self.is_new(parent, options) && (is_linked || is_prefix()) {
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
    pub fn readable(&self) -> impl Iterator<Item = &Path> {
        let toolchains = self.toolchains.iter().map(PathBuf::as_path);
        SYSTEM.iter().map(Path::new).chain(toolchains)
    }

    pub fn is_readable(&self, path: &Path) -> bool {
        // A readable root such as `/opt` does not open a home that lies under it.
        let hides =
            |root: &Path| within(path, &self.home) && within(&self.home, root) && self.home != root;
        let is_shared = || SHARED_DIRS.iter().any(|dir| path.as_os_str() == *dir);
        self.readable().any(|it| within(path, it) && !hides(it)) || is_shared()
    }
}

fn is_usual_search_dir(entry: &Path) -> bool {
    let (parent, name) = sys::split(entry);
    matches!(parent.to_str(), Some("/" | "/usr" | "/usr/local")) && matches!(name, b"bin" | b"sbin")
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
