//! The files that git's existing configuration makes it read or run.

use std::path::{Path, PathBuf};

use toolgate_policy::Access;
use toolgate_policy::grant::protected::{GIT_CONFIG, GIT_HOOKS};
use toolgate_policy::grant::{PathPattern, name_matches, resolve, within};

use super::config::{Config, Item};
use super::layout;
use crate::fs::SessionOptions;
use crate::fs::guards::Guard;
use crate::fs::sys::{self, Kind};

/// git's own bound on nested includes.
const MAX_DEPTH: usize = 10;

const PROGRAM: &str = "git's configuration runs it";
const UNREADABLE: &str =
    "this repository's configuration cannot be read, so its hooks could be anywhere";

/// For a `core.hooksPath` that is the top of the worktree, where everything else must stay writable.
#[rustfmt::skip]
const HOOK_NAMES: &[&str] = &[
    "applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg",
    "commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge", "pre-push", "pre-receive", "update",
    "proc-receive", "post-receive", "post-update", "reference-transaction", "push-to-checkout", "pre-auto-gc",
    "post-rewrite", "sendemail-validate", "post-index-change",
];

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
pub(in crate::fs) struct Settings {
    home: PathBuf,
    /// Every file, whether or not it exists.
    pub(in crate::fs) files: Vec<PathBuf>,
    /// Those among them that are included.
    included: Vec<PathBuf>,
    items: Vec<Item>,
    is_partial: bool,
}

impl Settings {
    /// The system's and the user's.
    pub(in crate::fs) fn of_user(options: &SessionOptions) -> Self {
        let system = options
            .path_in("GIT_CONFIG_SYSTEM")
            .unwrap_or(Path::new("/etc/gitconfig"));
        let xdg = options
            .path_in_or("XDG_CONFIG_HOME", ".config")
            .join("git/config");
        Self::read(
            [
                system.to_owned(),
                xdg,
                options.path_in_or("GIT_CONFIG_GLOBAL", ".gitconfig"),
            ],
            &options.places.home,
        )
    }

    pub(in crate::fs) fn of_repository(git_dirs: &[PathBuf], home: &Path) -> Self {
        Self::read(
            git_dirs
                .iter()
                .flat_map(|dir| [dir.join("config"), dir.join("config.worktree")]),
            home,
        )
    }

    fn read(files: impl IntoIterator<Item = PathBuf>, home: &Path) -> Self {
        let mut settings = Self {
            home: home.to_owned(),
            ..Self::default()
        };
        files.into_iter().for_each(|file| settings.add(file, 0));
        settings
    }

    fn add(&mut self, file: PathBuf, depth: usize) {
        if depth > MAX_DEPTH || self.files.contains(&file) {
            return;
        }
        let content = sys::read(&file).or_else(|_| sys::read(&resolve(&file)));
        self.is_partial |= content.is_err();
        self.files.push(file.clone());
        for item in Config::parse(&content.ok().flatten().unwrap_or_default()).settings() {
            if item.key == b"include.path" || name_matches("includeif.*.path", &item.key_text()) {
                let included = self.expand(&item.value_text(), sys::split(&file).0);
                self.included.push(included.clone());
                self.add(included, depth + 1);
            } else {
                self.items.push(item.clone());
            }
        }
    }

    fn expand(&self, value: &str, base: &Path) -> PathBuf {
        value
            .strip_prefix("~/")
            .map_or_else(|| base.join(value), |rest| self.home.join(rest))
    }

    /// The other files that git reads because of the user's configuration.
    pub(in crate::fs) fn companions(
        &self,
        options: &SessionOptions,
    ) -> impl Iterator<Item = PathBuf> {
        let named = self
            .items
            .iter()
            .filter(|item| COMPANIONS.contains(&&*item.key_text()));
        let named = named
            .map(|item| self.expand(&item.value_text(), Path::new("")))
            .filter(|path| path.is_absolute());
        named.chain([options.path_in_or("XDG_CONFIG_HOME", ".config").join("git")])
    }

    /// What these settings include or run: in `worktree`, or with `None` by an absolute path.
    pub(in crate::fs) fn guards(&self, worktree: Option<&Path>) -> Vec<Guard> {
        let mut guards: Vec<_> = self
            .included
            .iter()
            .flat_map(|file| frozen(file, GIT_CONFIG))
            .collect();
        let locate = |value: &str| {
            Some(self.expand(value, worktree.unwrap_or(Path::new(""))))
                .filter(|path| path.is_absolute())
        };
        for item in &self.items {
            let value = item.value_text();
            if item.key == b"core.hookspath" {
                guards.extend(
                    locate(&value)
                        .iter()
                        .flat_map(|dir| hook_guards(dir, worktree)),
                );
            } else if value.contains(['/', '.']) && may_run_unasked(item) {
                let words = value.split(|c: char| c.is_whitespace() || "!\"';&|()".contains(c));
                let program = |word: &str| {
                    let path = locate(word).filter(|_| !word.contains("://"))?;
                    (if word.contains('/') {
                        !path.is_dir()
                    } else {
                        word.contains('.') && path.is_file()
                    })
                    .then_some(path)
                };
                guards.extend(
                    words
                        .filter_map(program)
                        .flat_map(|path| frozen(&path, PROGRAM)),
                );
            }
        }
        guards
    }
}

/// An alias runs only when someone asks for it, like a Makefile's target.
fn may_run_unasked(item: &Item) -> bool {
    item.key != b"core.worktree" && !item.key.starts_with(b"alias.") && !item.is_harmless()
}

/// Guards for `path` as it is spelled and where it leads.
fn frozen(path: &Path, why: &'static str) -> Vec<Guard> {
    let spelled = PathPattern::exact(path).root().to_owned();
    let mut paths = vec![spelled, resolve(path)];
    paths.dedup();
    paths
        .into_iter()
        .map(|path| Guard {
            path,
            from: Access::Write,
            why,
        })
        .collect()
}

fn hook_guards(dir: &Path, worktree: Option<&Path>) -> Vec<Guard> {
    let real = resolve(dir);
    let mut guards = linked_hooks(&real);
    if worktree.is_some_and(|top| within(top, &real)) || real == Path::new("/") {
        guards.extend(
            HOOK_NAMES
                .iter()
                .flat_map(|name| frozen(&real.join(name), GIT_HOOKS)),
        );
    } else {
        // Husky's hooks are stubs that run their namesakes one level up.
        let whole = if dir.ends_with(".husky/_") {
            sys::split(dir).0
        } else {
            dir
        };
        guards.extend(frozen(whole, GIT_HOOKS));
    }
    guards
}

/// The scripts that the symlinks among the hooks in `dir` lead to.
fn linked_hooks(dir: &Path) -> Vec<Guard> {
    let entries = sys::list(dir, usize::MAX).into_iter().flatten();
    let links = entries.filter(|(name, kind)| {
        *kind == Kind::Symlink && HOOK_NAMES.iter().any(|hook| name == hook)
    });
    links
        .flat_map(|(name, _)| frozen(&dir.join(name), GIT_HOOKS))
        .collect()
}

/// What git includes or runs when it works in `worktree`, if that is the top of a repository.
pub(in crate::fs) fn worktree_guards(worktree: &Path, user: &Settings, home: &Path) -> Vec<Guard> {
    repository_guards(&layout::git_dirs(worktree), worktree, user, home)
}

pub(super) fn repository_guards(
    git_dirs: &[PathBuf],
    worktree: &Path,
    user: &Settings,
    home: &Path,
) -> Vec<Guard> {
    let Some(common) = git_dirs.last() else {
        return Vec::new();
    };
    let settings = Settings::of_repository(git_dirs, home);
    if settings.is_partial && within(common, worktree) {
        return frozen(worktree, UNREADABLE);
    }
    let mut guards = [user, &settings]
        .map(|settings| settings.guards(Some(worktree)))
        .concat();
    let hooks = common.join("hooks");
    guards.extend(if hooks.is_symlink() {
        hook_guards(&hooks, Some(worktree))
    } else {
        linked_hooks(&hooks)
    });
    let config = common.join("config");
    if config.is_symlink() {
        guards.extend(frozen(&config, GIT_CONFIG));
    }
    guards
}
