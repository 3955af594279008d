//! What installed hooks run, and the settings that hook managers load for them.

use std::path::{Path, PathBuf};

use serde_json::Value;
use toolgate_policy::Access;
use toolgate_policy::grant::protected::GIT_HOOKS;
use toolgate_policy::grant::{beneath, resolve, within};

use super::layout::is_git_dir;
use super::script::{Script, Use, has_script_ending};
use crate::fault::{Fault, looked};
use crate::json;
use crate::protection::{Extent, Protection, follow, is_in_package, protect, status};
use crate::sys::{self, Kind};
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

/// The keys of `package.json` that hold commands for git's hooks to run.
pub const MANIFEST_KEYS: &[&str] = &["lint-staged", "nano-staged", "husky", "commitlint"];

/// Where a virtual environment keeps its programs. It is recognised by name, since a command can put a
/// `pyvenv.cfg` anywhere.
const VENV_PROGRAMS: &[&str] = &[".venv/bin", "venv/bin"];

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
        // The hooks directory holds the worktree, which must stay writable, so only the hooks' names are
        // protected.
        search.found.push(loaded(&real, Extent::Paths(HOOK_NAMES)));
    } else if real != dir || !dir.ends_with("hooks") || !is_git_dir(sys::split(dir).0) {
        let whole = protect(above.unwrap_or(&real), Access::Write, GIT_HOOKS)?;
        search.found.extend(whole);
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
            self.found.push(loaded(&real, Extent::Tree(Access::Write)));
        }
        let Some(top) = self.top else { return Ok(()) };
        let text = text_of(&real)?;
        let script = Script::of_file(&real, &text);
        self.load_managers(top, &text)?;
        self.load_files(top, &[top, sys::split(file).0], script.files())?;
        self.load_scripts(top, top, &script)
    }

    fn load_managers(&mut self, top: &Path, text: &str) -> Result<(), Fault> {
        MANAGERS
            .iter()
            .filter(|(signs, _)| signs.iter().any(|sign| text.contains(sign)))
            .try_for_each(|(_, settings)| self.load_settings(top, settings))
    }

    /// Loads the code that `words` name, relative to any of `starts`.
    fn load_files(
        &mut self,
        top: &Path,
        starts: &[&Path],
        words: Vec<(&str, Use)>,
    ) -> Result<(), Fault> {
        for (word, used) in words {
            // A word that looks absolute is also tried as relative, since `` `pwd`/x `` leaves `/x`.
            let is_absolute = word.starts_with('/');
            let relative = starts.iter().map(|start| {
                let used = if is_absolute { Use::Mentioned } else { used };
                (start.join(word.trim_start_matches('/')), used)
            });
            for (path, used) in relative.chain(is_absolute.then(|| (word.into(), used))) {
                let path: PathBuf = path.components().collect();
                if is_project_code(&path, top) && is_code(&path, used)? {
                    self.load(&path)?;
                }
            }
        }
        Ok(())
    }

    /// Protects the scripts of `package.json` that `script` runs from `start`, and loads what those run.
    fn load_scripts(&mut self, top: &Path, start: &Path, script: &Script) -> Result<(), Fault> {
        let names = script.package_scripts();
        if names.is_empty() {
            return Ok(());
        }
        let others = script.directories().map(|dir| resolve(&start.join(dir)));
        let dirs = others.chain([start.to_owned()]);
        for dir in dirs.filter(|dir| is_project_code(dir, top)) {
            let (path, links) = follow(&dir.join("package.json"), LOADED)?;
            let protection = loaded(&path, Extent::Scripts(names.clone()));
            if self.found.contains(&protection) {
                continue;
            }
            let text = text_of(&protection.path)?;
            let manifest = manifest(&protection.path, &text)?;
            self.found.extend(links.into_iter().chain([protection]));
            self.load_managers(top, &text)?;
            for name in &names {
                if let Some(command) = manifest.get("scripts").and_then(|all| all.get(name)) {
                    self.load_commands(top, &dir, command)?;
                }
            }
        }
        Ok(())
    }

    /// Loads what the commands in a value of `package.json` run. The sources that they mention stay writable.
    fn load_commands(&mut self, top: &Path, dir: &Path, value: &Value) -> Result<(), Fault> {
        let mut load = |inner| self.load_commands(top, dir, inner);
        match value {
            Value::String(command) => {
                let script = Script::of_shell(command);
                let mut files = script.files();
                files.retain(|(_, used)| *used == Use::Run);
                self.load_files(top, &[dir], files)?;
                self.load_scripts(top, dir, &script)
            }
            Value::Array(all) => all.iter().try_for_each(&mut load),
            Value::Object(all) => all.values().try_for_each(&mut load),
            _ => Ok(()),
        }
    }

    /// Protects a manager's settings, and loads those that exist.
    fn load_settings(&mut self, top: &Path, settings: &Extent) -> Result<(), Fault> {
        let protection = loaded(top, settings.clone());
        if self.found.contains(&protection) {
            return Ok(());
        }
        self.found.push(protection.clone());
        if *settings == Extent::Files(NODE_HOOK_SETTINGS) {
            let path = top.join("package.json");
            let manifest = manifest(&path, &text_of(&path)?)?;
            for value in MANIFEST_KEYS.iter().filter_map(|key| manifest.get(key)) {
                self.load_commands(top, top, value)?;
            }
        }
        let (config, links) = follow(&top.join(".config"), LOADED)?;
        self.found.extend(links);
        // Protecting a name inside `.config` keeps `.config` itself from being replaced by a symlink.
        self.found
            .push(loaded(&config.join("lefthook.yml"), Extent::Name));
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
}

fn loaded(path: &Path, extent: Extent) -> Protection {
    let (path, why) = (path.to_owned(), LOADED);
    Protection { path, extent, why }
}

/// Parses a `package.json`. Invalid JSON runs nothing, but a file past the parser's limits might, so that
/// fails closed.
fn manifest(path: &Path, text: &str) -> Result<Value, Fault> {
    json::check(text.as_bytes()).map_err(|_| Fault::Unreadable(path.to_owned()))?;
    Ok(serde_json::from_str(text).unwrap_or_default())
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
    // npm skips a byte order mark in `package.json`, where the JSON parser would fail.
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    Ok(String::from_utf8_lossy(text).into_owned())
}

/// Whether `path` is the project's own code. Installed packages are left out: everyday work replaces
/// them, like the programs that a hook finds on `PATH`.
fn is_project_code(path: &Path, top: &Path) -> bool {
    let is_in_venv = VENV_PROGRAMS
        .iter()
        .any(|dir| sys::split(path).0.ends_with(dir));
    beneath(path, top).is_some_and(|rest| !is_in_package(rest) && !is_in_venv)
}

fn is_code(path: &Path, used: Use) -> Result<bool, Fault> {
    let can_exist = || path.iter().all(|name| name.len() <= 255) && !sys::bytes(path).contains(&0);
    Ok(match status(path)? {
        Some(stat) if Kind::of(&stat) == Kind::File => {
            used == Use::Run || has_script_ending(path) || stat.st_mode & 0o100 != 0
        }
        Some(_) => false,
        None => used == Use::Run && can_exist(),
    })
}
