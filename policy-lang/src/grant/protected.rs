//! The paths that are protected in every sandbox, whether or not they exist yet.
//!
//! This is what a name alone can tell. What depends on a file's content, such as where git's
//! `core.hooksPath` points, is the sandbox's to find.
//!
//! Names are compared without regard to ASCII case, because some file systems open `.env` for `.ENV`.

use std::path::Path;

use super::paths::{beneath, bytes};
use super::{Access, Places};

/// Why env files are protected.
pub const ENV_FILE: &str = "environment files hold secrets";
const KEYS: &str = "it holds private keys";
const CREDENTIALS: &str = "it holds credentials";
const SYSTEM_SECRET: &str = "it is one of the system's secrets";
const AGENT_SETTINGS: &str = "coding agents trust it";
const EDITOR_TASKS: &str = "editors run what it names";
const START_UP: &str = "shells and logins run it";
/// Why the paths under a `hold` are protected.
pub const HELD: &str = "the sandbox holds changes to it";
/// Why git's hooks are protected.
pub const GIT_HOOKS: &str = "git runs its hooks outside the sandbox";
/// Why git's configuration is protected.
pub const GIT_CONFIG: &str = "git's configuration can start programs; change it with `git config`";

/// Paths that share a reason for being protected. Each covers what is in it.
#[derive(Debug)]
pub struct Group {
    /// The reason, as a refusal gives it.
    pub why: &'static str,
    /// The least that is refused: what cannot be read cannot be changed either.
    pub from: Access,
    /// Relative paths.
    pub paths: &'static [&'static str],
}

const fn hidden(why: &'static str, paths: &'static [&'static str]) -> Group {
    Group {
        why,
        from: Access::Read,
        paths,
    }
}

const fn frozen(why: &'static str, paths: &'static [&'static str]) -> Group {
    Group {
        why,
        from: Access::Write,
        paths,
    }
}

/// Protected at any depth. Each has one name or two, and passes [`may_start_with`], so most names skip the table.
#[rustfmt::skip]
pub const ANYWHERE: &[Group] = &[
    hidden(KEYS, &[
        ".ssh", ".gnupg", "id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk",
    ]),
    hidden(CREDENTIALS, &[
        ".aws/credentials", ".cargo/credentials", ".cargo/credentials.toml", ".docker/config.json",
        ".git-credentials", ".kube/config", ".netrc", ".pgpass", ".pypirc", ".vault-token",
    ]),
    frozen(AGENT_SETTINGS, &[
        ".claude", ".claude.json", ".codex", ".mcp.json", ".cursor/mcp.json", ".cursor/hooks.json",
        ".gemini/settings.json", ".github/hooks", ".github/copilot", ".opencode", "opencode.json", "opencode.jsonc",
    ]),
    frozen(EDITOR_TASKS, &[
        ".vscode/tasks.json", ".vscode/mcp.json", ".zed/tasks.json", ".idea/startup.xml", ".idea/watcherTasks.xml",
        ".dir-locals.el", ".exrc", ".nvim.lua", ".nvimrc",
    ]),
    frozen(START_UP, &[
        ".envrc", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".profile",
        ".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".cshrc", ".tcshrc", ".kshrc",
    ]),
    frozen(GIT_CONFIG, &[".gitconfig"]),
];

/// Protected at the top of the workspace, which is where an editor looks. So many repositories
/// carry these that protecting them at any depth would break `git clone`.
#[rustfmt::skip]
pub const IN_WORKSPACE: &[Group] = &[
    frozen(EDITOR_TASKS, &[
        ".vscode/launch.json", ".vscode/settings.json", ".zed/debug.json", ".zed/settings.json",
        ".idea/workspace.xml", ".idea/runConfigurations", ".idea/tools",
    ]),
];

/// Protected in the home.
#[rustfmt::skip]
pub const IN_HOME: &[Group] = &[
    hidden(KEYS, &[".password-store", ".pki", ".local/share/keyrings", ".config/sops", ".config/age", ".dotnet/corefx"]),
    hidden(CREDENTIALS, &[
        ".aws", ".azure", ".oci", ".kube", ".docker", ".boto", ".s3cfg", ".terraformrc",
        ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".my.cnf",
        ".config/gcloud", ".config/doctl", ".config/rclone", ".config/op", ".config/containers/auth.json",
        ".config/gh", ".config/hub", ".config/glab-cli", ".config/git/credentials", ".cache/git/credential",
        ".git-credential-cache", ".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".config/pnpm/rc",
        ".gem/credentials", ".local/share/gem/credentials", ".bundle/config", ".m2/settings.xml",
        ".m2/settings-security.xml", ".gradle/gradle.properties", ".ivy2/.credentials", ".sbt/.credentials",
        ".nuget/NuGet/NuGet.Config", ".composer/auth.json", ".config/composer/auth.json",
        ".config/pypoetry/auth.toml", ".local/share/uv/credentials", ".conda/tokens", ".continuum",
        ".rye/credentials", ".mamba/auth", ".hex/hex.config", ".pub-cache/credentials.json", ".cabal/config",
        ".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".huggingface/token",
        ".claude.json", ".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json",
    ]),
    frozen(START_UP, &[
        ".bashrc.d", ".config/fish", ".config/nushell", ".config/zsh", ".oh-my-zsh", ".config/direnv",
        ".config/autostart", ".config/systemd", ".config/environment.d", ".pam_environment",
        ".xinitrc", ".xprofile", ".xsession", ".tmux.conf",
    ]),
    frozen(EDITOR_TASKS, &[".vimrc", ".vim", ".config/nvim", ".emacs", ".emacs.d", ".config/Code/User"]),
    frozen(GIT_CONFIG, &[".config/git"]),
];

/// Protected under `/etc`, as are SSH host keys.
#[rustfmt::skip]
pub const IN_ETC: &[Group] = &[
    hidden(SYSTEM_SECRET, &[
        "shadow", "shadow-", "gshadow", "gshadow-", "security/opasswd", "sudoers", "sudoers.d",
        "ssl/private", "pki/tls/private", "letsencrypt", "krb5.keytab", "wireguard", "ipsec.secrets",
        "NetworkManager/system-connections", "wpa_supplicant", "ppp/chap-secrets", "ppp/pap-secrets",
        "apt/auth.conf", "apt/auth.conf.d", "credstore", "credstore.encrypted", "kubernetes", "rancher",
        "docker/key.json", "mysql/debian.cnf", "dropbear",
    ]),
    frozen(START_UP, &["profile", "profile.d", "bash.bashrc", "zsh", "environment", "ld.so.preload"]),
    frozen(GIT_CONFIG, &["gitconfig"]),
];

/// The env files that programs look for. Each may go on with `~`, or with `.`, `-` or `_` and more.
pub const ENV_NAMES: &[&str] = &[".env", ".dev.vars", ".flaskenv"];

/// How the names end that people choose for env files, as in `prod.env`. Builds and toolchains
/// choose such names too, so the sandbox hides one only if it could hold a secret.
pub const ENV_ENDINGS: &[&str] = &[".env", ".env~", ".env.bak", ".env.old", ".env.local"];

/// The words by which such a name says that any value in the file could be a secret.
#[rustfmt::skip]
pub const ENV_PRIVATE_WORDS: &[&str] = &[
    "secret", "secrets", "credentials", "keys", "private", "prod", "production", "staging", "dev", "development",
    "local", "docker", "compose", "db",
];

/// The last words of env files that hold placeholders.
#[rustfmt::skip]
pub const ENV_SAMPLES: &[&str] = &[
    "example", "examples", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema",
];

/// What a Python virtual environment holds, for those that are named `.env`.
#[rustfmt::skip]
pub const VIRTUAL_ENVIRONMENT: &[&str] = &[
    "bin", "etc", "include", "lib", "lib64", "man", "share", "pyvenv.cfg", "CACHEDIR.TAG", ".gitignore", ".lock",
];

/// Where package managers unpack archives, which often carry their authors' dotfiles.
pub const PACKAGE_DIRS: &[&str] = &["node_modules", "site-packages"];

/// The files in a git directory that git takes configuration from.
pub const GIT_CONFIG_FILES: &[&str] = &["config", "config.worktree", "commondir"];

/// Whether a path that is protected at any depth could start with this name.
pub fn may_start_with(name: &[u8]) -> bool {
    matches!(name, [b'.', ..] | [b'i' | b'I', b'd' | b'D', b'_', ..])
        || name
            .first_chunk::<5>()
            .is_some_and(|start| start.eq_ignore_ascii_case(b"openc"))
}

/// Whether this name is one that programs look for, a sample of one, or has one of the [`ENV_ENDINGS`].
pub fn is_env_name(name: &[u8]) -> bool {
    after_env_name(name).is_some() || env_stem(name).is_some()
}

/// What follows the one of [`ENV_NAMES`] that `name` is, or is a variant of.
pub fn after_env_name(name: &[u8]) -> Option<&[u8]> {
    ENV_NAMES.iter().find_map(|known| {
        let (start, rest) = name.split_at_checked(known.len())?;
        let is_variant = matches!(rest, [] | [b'~'] | [b'.' | b'-' | b'_', ..]);
        (is_variant && start.eq_ignore_ascii_case(known.as_bytes())).then_some(rest)
    })
}

/// The `prod` of a path that ends in `prod.env`. Samples such as `example.env` have none, nor do the [`ENV_NAMES`].
pub fn env_stem(path: &[u8]) -> Option<&[u8]> {
    // Every open asks this, and the last letter settles it for nearly all.
    let last = path.last()?.to_ascii_lowercase();
    let mut endings = ENV_ENDINGS.iter().map(|known| known.as_bytes());
    let before = endings.find_map(|known| {
        known.last().filter(|it| **it == last)?;
        let (before, ending) = path.split_at(path.len().checked_sub(known.len())?);
        ending.eq_ignore_ascii_case(known).then_some(before)
    })?;
    let stem = before.rsplit(|byte| *byte == b'/').next()?;
    let name = path.get(before.len() - stem.len()..)?;
    let is_sample = is_one_of(words(stem).next_back()?, ENV_SAMPLES);
    (!is_sample && after_env_name(name).is_none()).then_some(stem)
}

/// The words of a file's name.
pub fn words(name: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    name.split(|byte| b".-_".contains(byte))
}

/// Whether the file at `path` is an env file by its ending. Packages bring their own, and a branch can be named so.
pub(super) fn has_env_ending(path: &Path, places: &Places) -> bool {
    let is_exempt = |name| is_one_of(name, PACKAGE_DIRS) || is_one_of(name, &[".git"]);
    let inner = || beneath(path, &places.workspace).unwrap_or(bytes(path));
    env_stem(bytes(path)).is_some() && !inner().split(|byte| *byte == b'/').any(is_exempt)
}

/// The first protection of `path` against `access` that is not `lifted`.
///
/// `lifted` is given the length of the protected path that covers `path`.
pub(super) fn find(
    path: &Path,
    is_dir: bool,
    access: Access,
    places: &Places,
    lifted: impl Fn(usize) -> bool,
) -> Option<&'static str> {
    let search = Search {
        len: bytes(path).len(),
        is_dir,
        access,
        lifted,
    };
    let dotfile_in = |root| beneath(path, root).filter(|rest| rest.starts_with(b"."));
    let etc = || beneath(path, Path::new("/etc"));
    search
        .by_name(bytes(path), beneath(path, &places.workspace))
        .or_else(|| search.in_table(IN_WORKSPACE, dotfile_in(&places.workspace)?))
        .or_else(|| search.in_table(IN_HOME, dotfile_in(&places.home)?))
        .or_else(|| search.in_table(IN_ETC, etc()?))
        .or_else(|| search.host_key(etc()?))
}

/// Whether a protected path goes through `path`, so that a symlink there would move it.
pub(super) fn passes_through(path: &Path, places: &Places) -> bool {
    let leads_into = |table: &[Group], start: &[u8]| {
        let mut paths = table.iter().flat_map(|group| group.paths);
        paths.any(|known| skip(known.as_bytes(), start).is_some_and(|rest| !rest.is_empty()))
    };
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    is_one_of(name, &[".git"])
        || leads_into(ANYWHERE, name)
        || beneath(path, &places.home).is_some_and(|rest| leads_into(IN_HOME, rest))
}

struct Search<F> {
    /// The length of the whole path.
    len: usize,
    is_dir: bool,
    access: Access,
    lifted: F,
}

impl<F: Fn(usize) -> bool> Search<F> {
    /// `why`, unless the protected path that is followed by `after` is lifted.
    fn hit(&self, why: &'static str, after: &[u8]) -> Option<&'static str> {
        (!(self.lifted)(self.len - after.len())).then_some(why)
    }

    fn in_table(&self, table: &[Group], rest: &[u8]) -> Option<&'static str> {
        table
            .iter()
            .filter(|group| group.from == Access::Read || self.access == Access::Write)
            .find_map(|group| {
                let after = group.paths.iter().find_map(|known| skip(rest, known))?;
                self.hit(group.why, after)
            })
    }

    fn host_key(&self, in_etc: &[u8]) -> Option<&'static str> {
        let is_private = in_etc.starts_with(b"ssh/ssh_host_") && !in_etc.ends_with(b".pub");
        self.hit(SYSTEM_SECRET, b"").filter(|_| is_private)
    }

    fn by_name(&self, path: &[u8], in_workspace: Option<&[u8]>) -> Option<&'static str> {
        let mut in_package = false;
        for slash in memchr::memchr_iter(b'/', path) {
            let rest = path.get(slash + 1..)?;
            // A workspace may itself lie in a protected folder, such as `~/.codex/worktrees`.
            let above_workspace = in_workspace.is_some_and(|inner| rest.len() > inner.len());
            if above_workspace {
                continue;
            }
            if self.access == Access::Write
                && PACKAGE_DIRS.iter().any(|dir| skip(rest, dir).is_some())
            {
                in_package = true;
            } else if may_start_with(rest) {
                let found = match skip(rest, ".git") {
                    Some(inside) => self.in_git_dir(inside),
                    None if in_package => None,
                    None => self.env_file(rest).or_else(|| self.dotfile(rest)),
                };
                if found.is_some() {
                    return found;
                }
            }
        }
        None
    }

    fn dotfile(&self, rest: &[u8]) -> Option<&'static str> {
        // Agents keep checkouts in `.claude/worktrees`, and an empty `.claude` is trusted for nothing.
        let is_checkout = skip(rest, ".claude/worktrees").is_some();
        if is_checkout || (self.is_dir && rest == b".claude") {
            return None;
        }
        self.in_table(ANYWHERE, rest)
    }

    fn env_file(&self, rest: &[u8]) -> Option<&'static str> {
        let (name, after) = first_name(rest);
        let (sign, ending) = after_env_name(name)?.split_first().unzip();
        let mut parts = ending.unwrap_or_default().rsplit(|byte| *byte == b'.');
        let last_word = parts.next()?;
        if is_one_of(last_word, ENV_SAMPLES) {
            return None;
        }
        let harmless = match after {
            // A folder such as `.env-gpu` is a conda or Python environment.
            [_, ..] if matches!(sign, Some(b'-' | b'_' | b'~')) => true,
            [_slash, inside @ ..] => is_one_of(first_name(inside).0, VIRTUAL_ENVIRONMENT),
            [] => self.is_dir,
        };
        self.hit(ENV_FILE, after).filter(|_| !harmless)
    }

    /// Judges what follows `.git`, in a repository's own directory and in its submodules' and worktrees'.
    fn in_git_dir(&self, inside: &[u8]) -> Option<&'static str> {
        if self.access == Access::Read {
            return None;
        }
        let nested = skip(inside, "/modules").or_else(|| skip(inside, "/worktrees"));
        let mut rest = match nested {
            Some(named) => first_name(named.get(1..)?).1,
            None => inside,
        };
        loop {
            let (name, after) = first_name(rest.get(1..)?);
            if is_one_of(name, &["hooks"]) {
                let is_inert = if after.is_empty() {
                    self.is_dir
                } else {
                    after.ends_with(b".sample")
                };
                return self.hit(GIT_HOOKS, after).filter(|_| !is_inert);
            }
            if is_one_of(name, GIT_CONFIG_FILES) && after.is_empty() && !self.is_dir {
                return self.hit(GIT_CONFIG, after);
            }
            // A submodule's name may hold slashes, and a branch may be called `config`.
            if nested.is_none() || is_one_of(name, &["refs", "logs"]) {
                return None;
            }
            rest = after;
        }
    }
}

/// What follows the whole names `start` in `path`: nothing, or a slash and more.
fn skip(path: &[u8], start: impl AsRef<[u8]>) -> Option<&[u8]> {
    let start = start.as_ref();
    let (head, after) = path.split_at_checked(start.len())?;
    (matches!(after, [] | [b'/', ..]) && head.eq_ignore_ascii_case(start)).then_some(after)
}

/// The first name of a relative path, and the rest from its slash on.
fn first_name(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(memchr::memchr(b'/', path).unwrap_or(path.len()))
}

/// Whether `name` is among `names`, in any ASCII case.
pub fn is_one_of(name: &[u8], names: &[&str]) -> bool {
    names
        .iter()
        .any(|known| known.as_bytes().eq_ignore_ascii_case(name))
}
