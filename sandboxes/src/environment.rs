//! The variables that a command gets.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use toolgate_policy::Grant;
use toolgate_policy::grant::{Base, name_matches};

use crate::content::credentials;
use crate::host;
use crate::scratch::{Scratch, caches};

/// The variables that every sandbox passes on, besides those that name a toolchain.
#[rustfmt::skip]
const ALLOWED: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "COLORTERM", "TERMINFO", "NO_COLOR", "FORCE_COLOR",
    "CLICOLOR", "CLICOLOR_FORCE", "COLUMNS", "LINES", "CI", "TZ", "TZDIR", "LANG", "LANGUAGE", "LC_*",
    "LOCALE_ARCHIVE", "MANPATH", "SOURCE_DATE_EPOCH", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_DATA_DIRS",
    // git
    "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH",
    // C and C++
    "CC", "CXX", "AR", "AS", "LD", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CPATH", "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH",
    "CMAKE_GENERATOR", "CMAKE_BUILD_PARALLEL_LEVEL", "LIBCLANG_PATH", "OPENSSL_DIR", "NIX_CC", "NIX_CFLAGS_COMPILE",
    "NIX_LDFLAGS", "OMP_NUM_THREADS", "OPENBLAS_*",
    // Rust
    "RUSTUP_TOOLCHAIN", "RUSTUP_AUTO_INSTALL", "RUSTFLAGS", "RUSTDOCFLAGS", "RUST_BACKTRACE", "RUST_LOG",
    "RUST_MIN_STACK", "RUST_TEST_THREADS", "CARGO_BUILD_*", "CARGO_PROFILE_*", "CARGO_TARGET_*", "CARGO_TERM_*",
    "CARGO_INCREMENTAL", "CARGO_NET_OFFLINE", "CARGO_HTTP_CAINFO", "CARGO_REGISTRIES_*_INDEX",
    // Python
    "PYTHONPATH", "PYTHONHOME", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "PYTHONUTF8", "PYTHONIOENCODING",
    "PYTHONHASHSEED", "PYTHONWARNINGS", "PYENV_VERSION", "CONDA_DEFAULT_ENV", "CONDA_EXE", "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX", "PIP_DEFAULT_TIMEOUT",
    "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_PYTHON", "UV_NATIVE_TLS",
    // JavaScript
    "NODE_ENV", "NODE_PATH", "NODE_OPTIONS", "NVM_BIN", "NPM_CONFIG_REGISTRY", "npm_config_registry",
    "COREPACK_NPM_REGISTRY", "COREPACK_ENABLE_*",
    // Go, Java, Ruby and version managers
    "GOFLAGS", "GOPROXY", "GOPRIVATE", "GONOSUMDB", "GOSUMDB", "GOTOOLCHAIN", "GOOS", "GOARCH", "CGO_*",
    "CLASSPATH", "GEM_PATH", "RBENV_VERSION", "ASDF_*_VERSION",
];

/// What keeps package managers from going online only to look for their own updates.
const QUIET: &[(&str, &str)] = &[
    ("npm_config_update_notifier", "false"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
];

/// What keeps everyday commands from writing when they are only asked to look.
const READ_ONLY: &[(&str, &str)] = &[
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
];

/// pyenv's `pip` rewrites the host's shims after every install, and fails if it cannot. It is a bash
/// script, so this function takes the place of that step.
const PYENV_REHASH: (&str, &str) = (
    "BASH_FUNC_pyenv-rehash%%",
    "() { command pyenv-rehash \"$@\" 2>/dev/null || true; }",
);

/// Cargo rebuilds a dependency whose sources have moved, as they do with `CARGO_HOME`. Cargo mixes this
/// variable into the names of its intermediate files, so the host's and the sandbox's builds can share
/// one `target`. Flags or profile settings would do that too, but would override the project's.
const CARGO_SALT: (&str, &str) = ("__CARGO_DEFAULT_LIB_METADATA", "toolgate");

/// The caches that `readonly` keeps in `$TMPDIR`. Other tools read the host's.
pub const READ_ONLY_CACHES: &[&str] = &["npm_config_cache", "GOCACHE", "XDG_CACHE_HOME"];

type Variables = Vec<(OsString, OsString)>;

/// A command's whole environment: the allow-list, the grant's variables, `$TMPDIR` and the caches.
pub fn of(grant: &Grant, from_host: &Variables, scratch: &Scratch) -> io::Result<Variables> {
    let mut ours = own_variables(grant.base, scratch)?;
    if from_host
        .iter()
        .any(|(name, value)| name == "PATH" && has_pyenv(value))
    {
        ours.push((PYENV_REHASH.0.into(), PYENV_REHASH.1.into()));
    }
    // A grant that names one of our variables exactly, with no wildcard, keeps the host's value.
    ours.retain(|(name, _)| {
        let names_it =
            |granted: &String| name == granted.as_str() && grant.passes_variable(granted);
        !(grant.env.iter().any(names_it) && from_host.iter().any(|(set, _)| set == name))
    });
    if ours.iter().any(|(name, _)| name == "CARGO_HOME") {
        ours.push((CARGO_SALT.0.into(), CARGO_SALT.1.into()));
    }
    let kept = from_host
        .iter()
        .filter(|(name, _)| ours.iter().all(|(own, _)| own != name));
    let mut all: Vec<_> = kept
        .filter_map(|(name, value)| Some((name.clone(), passed(grant, name.to_str()?, value)?)))
        .collect();
    all.append(&mut ours);
    Ok(all)
}

fn has_pyenv(search_path: &OsStr) -> bool {
    std::env::split_paths(search_path)
        .any(|dir| dir.ends_with("pyenv/shims") || dir.ends_with(".pyenv/shims"))
}

/// The value that a command gets for one of the host's variables.
fn passed(grant: &Grant, name: &str, value: &OsStr) -> Option<OsString> {
    if grant.denials.of_variable(name).is_some() {
        return None;
    } else if grant.passes_variable(name) {
        return Some(value.to_owned());
    }
    let is_listed = host::TOOLCHAIN_VARIABLES.contains(&name)
        || ALLOWED.iter().any(|pattern| name_matches(pattern, name));
    (is_listed && !credentials::is_secret_name(name.as_bytes()))
        .then(|| OsString::from_vec(credentials::without_logins(value.as_bytes())))
}

fn own_variables(base: Base, scratch: &Scratch) -> io::Result<Variables> {
    let fixed = |(name, value): &(&str, &str)| (name.into(), value.into());
    let temp_dir = scratch.temp_dir()?;
    // tmux would otherwise share a folder in `/tmp` with the user's own.
    let mut ours = Vec::from(["TMPDIR", "TMUX_TMPDIR"].map(|name| (name.into(), temp_dir.into())));
    ours.extend(QUIET.iter().map(fixed));
    let caches = caches::VARIABLES.iter();
    match scratch.caches().filter(|_| base == Base::Workspace) {
        Some(own) => {
            let root = own.root();
            ours.extend(caches.map(|(name, dir)| (name.into(), root.join(dir).into())));
            let mut maven = OsString::from("-Dmaven.repo.local=");
            maven.push(root.join(caches::MAVEN));
            ours.push(("MAVEN_OPTS".into(), maven));
        }
        None => {
            let root = temp_dir.join(".caches");
            let kept = caches.filter(|(name, _)| READ_ONLY_CACHES.contains(name));
            ours.extend(kept.map(|(name, dir)| (name.into(), root.join(dir).into())));
            ours.extend(READ_ONLY.iter().map(fixed));
        }
    }
    Ok(ours)
}
