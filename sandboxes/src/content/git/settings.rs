//! The files that git's existing configuration makes it read or run.

use std::path::{Path, PathBuf};

use toolgate_policy::Access;
use toolgate_policy::grant::name_matches;
use toolgate_policy::grant::protected::GIT_CONFIG;

use super::config::{Config, Item};
use super::hooks;
use super::keys::is_harmless;
use crate::fault::{Fault, looked};
use crate::options::SessionOptions;
use crate::protection::{Protection, follow, protect, status};
use crate::sys::{self, Kind};
use crate::unconfined::look;

/// git gives up on includes that are nested deeper.
const MAX_DEPTH: usize = 10;

const PROGRAM: &str = "git's configuration runs it";

/// Settings of the user's that name another file for git to read.
const COMPANIONS: &[&str] = &[
    "core.excludesfile",
    "core.attributesfile",
    "commit.template",
    "init.templatedir",
    "core.hookspath",
];

/// Some configuration files, with all that they include under any condition.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    home: PathBuf,
    /// Every file, whether or not it exists.
    pub files: Vec<PathBuf>,
    /// The files that are included, or reached through a symlink.
    indirect: Vec<PathBuf>,
    items: Vec<Item>,
}

impl Settings {
    /// The system's and the user's.
    pub fn of_user(options: &SessionOptions) -> Result<Self, Fault> {
        let system = options.path_in("GIT_CONFIG_SYSTEM");
        let system = system.unwrap_or(Path::new("/etc/gitconfig"));
        let xdg = xdg_folder(options).join("config");
        let global = options.path_in_or("GIT_CONFIG_GLOBAL", ".gitconfig");
        Self::read([system.to_owned(), xdg, global], &options.places.home)
    }

    pub fn of_repository(git_dirs: &[PathBuf], home: &Path) -> Result<Self, Fault> {
        let files = git_dirs
            .iter()
            .flat_map(|dir| [dir.join("config"), dir.join("config.worktree")]);
        Self::read(files, home)
    }

    fn read(files: impl IntoIterator<Item = PathBuf>, home: &Path) -> Result<Self, Fault> {
        let mut settings = Self {
            home: home.to_owned(),
            ..Self::default()
        };
        for file in files {
            settings.add(file, 0)?;
        }
        Ok(settings)
    }

    fn add(&mut self, file: PathBuf, depth: usize) -> Result<(), Fault> {
        if depth > MAX_DEPTH || self.files.contains(&file) {
            return Ok(());
        }
        self.files.push(file.clone());
        let mut content = look(&file, sys::read);
        if depth > 0 || content == Err(nix::errno::Errno::ELOOP) {
            self.indirect.push(file.clone());
            content = look(&follow(&file, GIT_CONFIG)?.0, sys::read);
        }
        let content = looked(&file, content)?.flatten().unwrap_or_default();
        // git reads on past a NUL, where the parser here stops.
        if content.contains(&0) {
            return Err(Fault::Unreadable(file));
        }
        for item in Config::parse(&content).settings() {
            if item.key == b"include.path" || name_matches("includeif.*.path", &item.key_text()) {
                let included = self.expand(&item.value_text(), sys::split(&file).0);
                self.add(included, depth + 1)?;
            } else {
                self.items.push(item.clone());
            }
        }
        Ok(())
    }

    fn expand(&self, value: &str, base: &Path) -> PathBuf {
        value
            .strip_prefix("~/")
            .map_or_else(|| base.join(value), |rest| self.home.join(rest))
    }

    /// The path that a value names, unless it is relative and there is no `worktree`.
    fn locate(&self, value: &str, worktree: Option<&Path>) -> Option<PathBuf> {
        Some(self.expand(value, worktree.unwrap_or(Path::new("")))).filter(|it| it.is_absolute())
    }

    pub fn mention_signing(&self) -> bool {
        let is_about_signing = |key: &[u8]| {
            key == b"user.signingkey" || key.ends_with(b".gpgsign") || key.starts_with(b"gpg.")
        };
        self.items.iter().any(|item| is_about_signing(&item.key))
    }

    /// The names of the filters that files pass through on their way into git, apart from LFS.
    fn filters(&self) -> impl Iterator<Item = &str> {
        self.items.iter().filter_map(|item| {
            let key = str::from_utf8(item.key.strip_prefix(b"filter.")?).ok()?;
            let (name, setting) = key.rsplit_once('.')?;
            (name != "lfs" && matches!(setting, "clean" | "process")).then_some(name)
        })
    }

    pub fn define_filter(&self) -> bool {
        self.filters().next().is_some()
    }

    /// A configuration by which git stops if one of these filters fails. The sandbox may hide a
    /// filter's program or its key, and git would then store the file as it is.
    ///
    /// It overrides every file, so `layers` has all that git may read beside these settings, lowest first.
    pub fn requiring_filters(&self, layers: &[&Self]) -> String {
        let section = |name: &str| {
            let last = |layers: &[&Self], setting: &str| {
                let key = format!("filter.{name}.{setting}");
                let mut items = layers.iter().flat_map(|layer| &layer.items);
                let item = items.rfind(|item| item.key == key.as_bytes());
                item.map(|item| item.value_text().to_string())
            };
            if last(&[self], "required").is_some_and(|value| value == "true") {
                return None;
            }
            // An empty command is how a repository turns a filter of the user's off.
            let is_on = ["clean", "process"].into_iter().any(|setting| {
                let command = last(&[self], setting).or_else(|| last(layers, setting));
                command.is_some_and(|command| !command.is_empty())
            });
            let smudge = last(layers, "smudge").map_or("smudge = cat\n", |_| "");
            let name = name.replace('\\', r"\\").replace('"', "\\\"");
            Some(format!("[filter \"{name}\"]\nrequired = {is_on}\n{smudge}"))
        };
        self.filters().filter_map(section).collect()
    }

    /// The other files that git reads because of the user's configuration.
    pub fn companions(&self, options: &SessionOptions) -> impl Iterator<Item = PathBuf> {
        let is_companion = |item: &&Item| COMPANIONS.contains(&&*item.key_text());
        let named = self.items.iter().filter(is_companion);
        let named = named.filter_map(|item| self.locate(&item.value_text(), None));
        named.chain([xdg_folder(options)])
    }

    /// What these settings include or run: in `worktree`, or with `None` by an absolute path.
    pub fn protections(&self, worktree: Option<&Path>) -> Result<Vec<Protection>, Fault> {
        let mut found = Vec::new();
        for file in &self.indirect {
            found.extend(protect(file, Access::Write, GIT_CONFIG)?);
        }
        let program = |word: &str| -> Result<Option<PathBuf>, Fault> {
            let is_path =
                word.contains(['/', '.']) && !word.contains("://") && !word.starts_with("refs/");
            let Some(path) = self.locate(word, worktree).filter(|_| is_path) else {
                return Ok(None);
            };
            let is_program = match status(&path)?.as_ref().map(Kind::of) {
                Some(Kind::File) => true,
                Some(Kind::Dir) => false,
                _ => word.contains('/'),
            };
            Ok(is_program.then_some(path))
        };
        for item in &self.items {
            let value = item.value_text();
            if item.key == b"core.hookspath" {
                if let Some(dir) = self.locate(&value, worktree) {
                    found.extend(hooks::protections(&dir, worktree)?);
                }
            } else if value.contains(['/', '.']) && may_run_unasked(item) {
                let words = value.split(|c: char| c.is_whitespace() || "!\"';&|()".contains(c));
                for path in words.filter_map(|word| program(word).transpose()) {
                    found.extend(protect(&path?, Access::Write, PROGRAM)?);
                }
            }
        }
        Ok(found)
    }

    /// What git includes or runs when it works in `top`, with these as the user's settings and
    /// `git_dirs` as the repository's directories. It works in those too, as when it receives a push.
    pub fn in_repository(
        &self,
        git_dirs: &[PathBuf],
        top: &Path,
    ) -> Result<Vec<Protection>, Fault> {
        let (own, mut found) = (Self::of_repository(git_dirs, &self.home)?, Vec::new());
        let others = git_dirs.iter().filter(|dir| *dir != top);
        for dir in std::iter::once(top).chain(others.map(PathBuf::as_path)) {
            found.extend(self.protections(Some(dir))?);
            found.extend(own.protections(Some(dir))?);
            if let Some(common) = git_dirs.last() {
                found.extend(hooks::protections(&common.join("hooks"), Some(dir))?);
            }
        }
        Ok(found)
    }
}

fn xdg_folder(options: &SessionOptions) -> PathBuf {
    options.path_in_or("XDG_CONFIG_HOME", ".config").join("git")
}

/// Whether git may run this setting's value unasked. An alias runs only on request, like a Makefile's
/// target, and the other exceptions name no program.
fn may_run_unasked(item: &Item) -> bool {
    let key = item.key_text();
    let names_data = ["core.worktree", "commit.template", "user.signingkey"].contains(&&*key);
    !names_data && !key.starts_with("alias.") && !is_harmless(item)
}
