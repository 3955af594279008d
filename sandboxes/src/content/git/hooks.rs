//! What installed hooks run, and the settings that hook managers load for them.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use toolgate_policy::Access;
use toolgate_policy::grant::protected::GIT_HOOKS;
use toolgate_policy::grant::{beneath, resolve, within};

use super::layout::is_git_dir;
use crate::fault::{Fault, looked};
use crate::protection::{Extent, Protection, follow, is_in_package, protect};
use crate::sys;
use crate::unconfined::look;

const LOADED: &str = "a git hook loads it outside the sandbox";

#[rustfmt::skip]
const HOOK_NAMES: &[&str] = &[
    "applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg",
    "commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge", "pre-push", "pre-receive", "update",
    "proc-receive", "post-receive", "post-update", "reference-transaction", "push-to-checkout", "pre-auto-gc",
    "post-rewrite", "sendemail-validate", "post-index-change",
];

/// The settings of lint-staged, commitlint and their kin, which look for them at any depth.
#[rustfmt::skip]
pub const NODE_HOOK_SETTINGS: &[&str] = &[
    ".lintstagedrc*", "lint-staged.config.*", ".nano-staged*", "nano-staged.*", ".huskyrc*", "husky.config.*",
    ".commitlintrc*", "commitlint.config.*", "package.yaml", "package.yml",
];

/// Hook managers: the words that show one in a hook, and where it finds its commands.
#[rustfmt::skip]
const MANAGERS: &[(&[&str], Extent)] = &[
    (&["hook-impl", "pre_commit", "pre-commit run", "pre-commit.com", "prek"],
     Extent::Paths(&[".pre-commit-config.yaml", ".pre-commit-config.yml", "prek.toml"])),
    (&["lefthook"], Extent::Paths(&["lefthook.*", "lefthook-local.*", ".lefthook*", ".config/lefthook*"])),
    (&["overcommit"], Extent::Paths(&[".overcommit.yml", ".local-overcommit.yml", ".git-hooks*"])),
    (&["lint-staged", "nano-staged", "commitlint", "husky-run"], Extent::Files(NODE_HOOK_SETTINGS)),
];

/// Programs that run the scripts in `package.json`, which may start a hook manager.
const SCRIPT_RUNNERS: &[&str] = &["npm ", "yarn", "pnpm", "bun "];

const SCRIPT_ENDINGS: &[&str] = &["sh", "bash", "py", "js", "mjs", "cjs", "rb", "pl"];

/// What is protected because git takes hooks from `dir`, when it works in `top`.
pub fn protections(dir: &Path, top: Option<&Path>) -> Result<Vec<Protection>, Fault> {
    let (real, found) = follow(dir, GIT_HOOKS)?;
    let mut search = Search {
        top,
        hooks: real.clone(),
        found,
        read: Vec::new(),
    };
    // Husky's hooks are stubs that run their namesakes one level up.
    let above = dir.ends_with(".husky/_").then(|| sys::split(&real).0);
    if top.is_some_and(|top| within(top, &real)) || real == Path::new("/") {
        // Everything else at the top of the worktree must stay writable.
        search.protect_matching(&real, Extent::Paths(HOOK_NAMES));
    } else if real != dir || !dir.ends_with("hooks") || !is_git_dir(sys::split(dir).0) {
        search
            .found
            .extend(protect(above.unwrap_or(&real), Access::Write, GIT_HOOKS)?);
    }
    for dir in [real.as_path()].into_iter().chain(above) {
        for entry in looked(dir, look(dir, sys::list))?.unwrap_or_default() {
            let name = entry.name.to_string_lossy();
            // pre-commit keeps the hook that it replaces under this ending, and runs it first.
            if HOOK_NAMES.contains(&name.trim_end_matches(".legacy")) {
                search.load(&dir.join(&entry.name))?;
            }
        }
    }
    Ok(search.found)
}

/// Follows hooks to the files that they name, and those to the files that they name in turn.
struct Search<'a> {
    top: Option<&'a Path>,
    /// The hooks' own directory, which is protected as a whole.
    hooks: PathBuf,
    found: Vec<Protection>,
    read: Vec<PathBuf>,
}

impl Search<'_> {
    fn load(&mut self, file: &Path) -> Result<(), Fault> {
        let (real, links) = follow(file, LOADED)?;
        self.found.extend(links);
        if self.read.contains(&real) {
            return Ok(());
        }
        self.read.push(real.clone());
        if sys::split(&real).0 != self.hooks || self.top == Some(&self.hooks) {
            self.protect_matching(&real, Extent::Tree(Access::Write));
        }
        let Some(top) = self.top else { return Ok(()) };
        let text = text_of(&real)?;
        let runs_scripts = SCRIPT_RUNNERS.iter().any(|runner| text.contains(runner));
        let scripts = if runs_scripts {
            text_of(&top.join("package.json"))?
        } else {
            String::new()
        };
        for (signs, settings) in MANAGERS {
            if signs
                .iter()
                .any(|sign| text.contains(sign) || scripts.contains(sign))
            {
                self.load_settings(top, *settings)?;
            }
        }
        let starts = [top, sys::split(file).0];
        let mut named = named_files(&text, &starts);
        // Installed packages are replaced by everyday work, like the programs that a hook finds on `PATH`.
        named.retain(|path| {
            beneath(path, top).is_some_and(|rest| !is_in_package(rest) && !is_in_venv(path))
        });
        named.iter().try_for_each(|path| self.load(path))
    }

    /// Protects a manager's settings, and loads those that exist.
    fn load_settings(&mut self, top: &Path, settings: Extent) -> Result<(), Fault> {
        let protection = Protection {
            path: top.to_owned(),
            extent: settings,
            why: LOADED,
        };
        if self.found.contains(&protection) {
            return Ok(());
        }
        self.found.push(protection.clone());
        let (config, links) = follow(&top.join(".config"), LOADED)?;
        self.found.extend(links);
        // Naming a path in `.config` keeps a symlink from being put there.
        self.protect_matching(&config.join("lefthook.yml"), Extent::Name);
        for (spelled, real) in [(top.to_owned(), top), (top.join(".config"), &config)] {
            for entry in looked(real, look(real, sys::list))?.unwrap_or_default() {
                let path = spelled.join(entry.name);
                if protection.covers(&path) {
                    self.load(&path)?;
                }
            }
        }
        Ok(())
    }

    fn protect_matching(&mut self, path: &Path, extent: Extent) {
        self.found.push(Protection {
            path: path.to_owned(),
            extent,
            why: LOADED,
        });
    }
}

/// A script's text. A compiled program names nothing that can be found this way.
fn text_of(path: &Path) -> Result<String, Fault> {
    let content = match look(&resolve(path), sys::read) {
        Err(nix::errno::Errno::EFBIG) => None,
        read => looked(path, read)?.flatten(),
    };
    let text = content
        .filter(|content| !content.starts_with(b"\x7fELF"))
        .unwrap_or_default();
    Ok(String::from_utf8_lossy(&text).into_owned())
}

/// The scripts and settings that exist under one of `starts` and that `text` names.
fn named_files(text: &str, starts: &[&Path]) -> Vec<PathBuf> {
    let code = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let words = code
        .flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"'`;&|(){}[],".contains(c)));
    let mut files = Vec::new();
    for word in words.filter(|word| word.contains(['/', '.'])) {
        let config = word.strip_prefix("--config=");
        // What is left of `"$(dirname "$0")/x"` or `$ROOT/x` is taken as relative to each start.
        let variable = word
            .strip_prefix('$')
            .and_then(|rest| Some(rest.split_once('/')?.1));
        let word = config.or(variable).unwrap_or(word);
        let relative = starts
            .iter()
            .map(|start| start.join(word.trim_start_matches('/')));
        for path in relative.chain(word.starts_with('/').then(|| word.into())) {
            let has_ending = path
                .extension()
                .is_some_and(|ending| SCRIPT_ENDINGS.iter().any(|known| ending == *known));
            let is_code = |file: std::fs::Metadata| {
                file.is_file()
                    && (config.is_some() || has_ending || file.permissions().mode() & 0o100 != 0)
            };
            if path.metadata().is_ok_and(is_code) {
                files.push(path.components().collect());
            }
        }
    }
    files
}

fn is_in_venv(path: &Path) -> bool {
    path.ancestors()
        .nth(2)
        .is_some_and(|root| root.join("pyvenv.cfg").exists())
}
