//! The files that tell git where its configuration is, and what is in it.

use std::path::Path;

use toolgate_policy::grant::protected::{GIT_CONFIG, GIT_HOOKS, is_one_of};
use toolgate_policy::grant::within;

use super::config::{Config, Item, with_credentials, without_credentials};
use super::keys::is_harmless;
use super::{layout, state};
use crate::content::credentials::without_logins;
use crate::content::format::{Context, Edit, Format, Vetting, Writing};
use crate::fault::Cause;
use crate::sys::{self, Kind};

const REDIRECTS: Vetting = Vetting {
    why: "it tells git where to find its configuration and hooks",
    writing: Writing::InPlace,
};

const MOVES_CHECKOUT: Cause =
    Cause::protected("this `core.bare` or `core.worktree` would have git look for hooks elsewhere");

/// The format that a file with this name is shown in.
pub fn shown_as(name: &[u8]) -> Option<&'static dyn Format> {
    if is_one_of(name, &[".gitconfig", "gitconfig"])
        || is_one_of(name, &["config.worktree", "config.worktree.lock"])
    {
        Some(&Configuration)
    } else if is_one_of(name, &["config", "config.lock"]) {
        Some(&MaybeConfiguration)
    } else {
        state::shown_as(name)
    }
}

/// The format in which a real path is written, if git acts on it. The file system is consulted only for
/// the few names that can matter.
pub fn written_as(
    path: &Path,
    kind: Kind,
    is_git_dir: &dyn Fn(&Path) -> bool,
) -> Option<&'static dyn Format> {
    let (dir, name) = sys::split(path);
    let is_in = |names: &'static [&str]| {
        move |step: &Path| is_one_of(sys::split(step).1, names) && is_git_dir(sys::split(step).0)
    };
    // The directories themselves may be made, as `git init` does.
    let steps = || sys::ancestors(path).skip(usize::from(kind == Kind::Dir));
    let is_hook = !name.ends_with(b".sample") && steps().any(is_in(&["hooks"]));
    // Files in `remotes` and `branches` are an older way to define remotes. git still reads them, and
    // nothing writes them.
    let is_remote =
        || kind != Kind::Dir && is_in(&["remotes", "branches"])(dir) && !is_git_dir(dir);
    if is_hook || is_remote() {
        return Some(&HOOK);
    }
    let vetted = |name| -> Option<&'static dyn Format> {
        match is_one_of(name, &["config", "config.worktree"]) {
            true => is_git_dir(dir).then_some(&Configuration),
            false => state::written_as(dir, name, is_git_dir),
        }
    };
    let stem = name.len().checked_sub(".lock".len());
    match stem.map(|len| name.split_at(len)) {
        _ if kind == Kind::Dir => None,
        _ if is_one_of(name, &[".git"]) => Some(&Redirect(may_point)),
        _ if is_one_of(name, &["commondir"]) => Some(&Redirect(is_usual_common_dir)),
        Some((locked, ending)) if is_one_of(ending, &[".lock"]) => vetted(locked).and(Some(&LOCK)),
        _ => vetted(name),
    }
}

/// A file whose content cannot be vetted.
#[derive(Debug)]
struct Unvetted(Vetting);

const HOOK: Unvetted = Unvetted(Vetting::new(GIT_HOOKS, Writing::Never));

/// A vetted file's `.lock`, which git renames over that file.
const LOCK: Unvetted = Unvetted(Vetting::new(GIT_CONFIG, Writing::Lock));

impl Format for Unvetted {
    fn vetting(&self) -> Option<Vetting> {
        Some(self.0)
    }

    fn vet(&self, _: &Edit<'_>) -> Result<Vec<u8>, Cause> {
        Err(self.0.cause())
    }

    fn is_inert(&self, _: &Path, _: &[u8], _: &dyn Context) -> bool {
        false
    }
}

/// A file that git takes its configuration from.
#[derive(Debug)]
pub struct Configuration;

impl Format for Configuration {
    fn restore(&self, edited: &[u8], stored: &[u8]) -> Vec<u8> {
        with_credentials(edited, stored)
    }

    fn show(&self, _: &Path, stored: &[u8]) -> Option<Vec<u8>> {
        Some(without_credentials(stored)).filter(|shown| shown != stored)
    }

    fn hides(&self) -> bool {
        true
    }

    fn vetting(&self) -> Option<Vetting> {
        Some(Vetting::new(GIT_CONFIG, Writing::ByRename))
    }

    fn vet(&self, edit: &Edit<'_>) -> Result<Vec<u8>, Cause> {
        let restored = with_credentials(edit.new, edit.old);
        let (old, new) = (Config::parse(edit.old), Config::parse(&restored));
        keep_risky_settings(&old, &new, edit)?;
        keep_checkout(&old, &new, edit)?;
        Ok(restored)
    }

    fn is_inert(&self, path: &Path, stored: &[u8], context: &dyn Context) -> bool {
        let afresh = Edit {
            path,
            old: b"",
            new: stored,
            context,
        };
        !context.is_the_workspaces(sys::split(path).0)
            && keep_risky_settings(&Config::default(), &Config::parse(stored), &afresh).is_ok()
    }
}

/// Whatever is not known to be harmless must stay exactly as it is, and in the same order.
fn keep_risky_settings(old: &Config, new: &Config, edit: &Edit<'_>) -> Result<(), Cause> {
    if !new.is_whole {
        let why = "git could not read this as its configuration";
        return Err(Cause::protected(why));
    }
    let is_risky = |item: &&Item| !is_harmless(item) && !is_submodule_worktree(item, edit);
    let mut before = old.settings().filter(is_risky);
    let mut after = new.settings().filter(is_risky);
    loop {
        match (before.next(), after.next()) {
            (None, None) => return Ok(()),
            (Some(old), Some(new)) if old.key == new.key && old.value == new.value => {}
            (_, Some(item)) | (Some(item), None) => {
                let key = String::from_utf8_lossy(&without_logins(&item.key)).into_owned();
                let why = format!("git's `{key}` is not among the settings known to be harmless");
                return Err(Cause::Protected(why.into()));
            }
        }
    }
}

/// git resolves relative paths of hooks and programs against the worktree, so an edit must not move the
/// worktree.
fn keep_checkout(old: &Config, new: &Config, edit: &Edit<'_>) -> Result<(), Cause> {
    let git_dir = sys::split(edit.path).0;
    let is_bare = |config: &Config| {
        let value = config.all("core.bare").last()?.value.as_deref();
        Some(!value.is_some_and(|value| is_one_of(value, &["false", "no", "off", "0"])))
    };
    let has_checkout = layout::is_named_git_dir(git_dir) || !edit.path.ends_with("config");
    match (is_bare(old), is_bare(new)) {
        (Some(false), None | Some(true)) => return Err(MOVES_CHECKOUT),
        (None, Some(true)) if has_checkout => return Err(MOVES_CHECKOUT),
        _ => {}
    }
    let is_new = |item: &&Item| !old.all("core.worktree").any(|it| it.value == item.value);
    for item in new.all("core.worktree").filter(is_new) {
        let (top, own) = (item.path_from(git_dir), [git_dir.to_owned()]);
        let points_back = layout::git_dirs(&top).is_ok_and(|dirs| dirs == own);
        // In a copy of a whole repository, the configuration may arrive before the checkout.
        let is_copy = edit.old.is_empty() && edit.path.ends_with("config");
        if !points_back && (!is_copy || edit.context.would_activate(&own, &top)) {
            return Err(MOVES_CHECKOUT);
        }
    }
    Ok(())
}

/// `core.worktree` sends the host's checkouts anywhere, so only a submodule may have one, where the call can write.
fn is_submodule_worktree(item: &Item, edit: &Edit<'_>) -> bool {
    let git_dir = sys::split(edit.path).0;
    item.key == b"core.worktree"
        && layout::is_submodule_dir(git_dir)
        && edit.context.may_write(&item.path_from(git_dir))
}

/// A file called `config`, which is git's only if it is a repository's.
#[derive(Debug)]
struct MaybeConfiguration;

impl Format for MaybeConfiguration {
    fn restore(&self, edited: &[u8], stored: &[u8]) -> Vec<u8> {
        with_credentials(edited, stored)
    }

    fn show(&self, path: &Path, stored: &[u8]) -> Option<Vec<u8>> {
        let is_git_config = memchr::memmem::find(stored, b"repositoryformatversion").is_some()
            || layout::is_git_dir(sys::split(path).0);
        is_git_config.then(|| Configuration.show(path, stored))?
    }

    fn may_be_large(&self, path: &Path) -> bool {
        !layout::is_git_dir(sys::split(path).0)
    }

    fn hides(&self) -> bool {
        true
    }
}

/// A file that says where a git directory is, and the test that new content must pass.
#[derive(Debug)]
struct Redirect(fn(&Edit<'_>) -> bool);

impl Format for Redirect {
    fn vetting(&self) -> Option<Vetting> {
        Some(REDIRECTS)
    }

    fn vet(&self, edit: &Edit<'_>) -> Result<Vec<u8>, Cause> {
        REDIRECTS.admit(edit, self.0(edit))
    }

    fn is_inert(&self, path: &Path, _: &[u8], context: &dyn Context) -> bool {
        !context.is_the_workspaces(sys::split(path).0)
    }
}

/// `commondir` says where a linked worktree's configuration and hooks are.
fn is_usual_common_dir(edit: &Edit<'_>) -> bool {
    matches!(edit.new, b"../.." | b"../..\n")
        && layout::may_have_common_dir(sys::split(edit.path).0)
}

/// A `.git` file may name a submodule's or a linked worktree's directory, where the call can write.
fn may_point(edit: &Edit<'_>) -> bool {
    let (top, context) = (sys::split(edit.path).0, edit.context);
    let Some(target) = layout::pointer_target(top, edit.new) else {
        // An empty `.git` file leads nowhere. uv keeps one in its cache, to stop git's search for a repository.
        return edit.new.is_empty() && edit.old.is_empty();
    };
    let is_unchanged = layout::pointer_target(top, edit.old).as_ref() == Some(&target);
    let git_dirs = layout::with_common_dir(target);
    let is_kept_by_git = match git_dirs.as_slice() {
        [_, common] => layout::is_git_dir(common),
        [own] => layout::is_named_git_dir(own) && !own.ends_with(".git"),
        _ => false,
    };
    is_unchanged
        || (is_kept_by_git
            && git_dirs.iter().all(|dir| context.may_write(dir))
            && !within(&context.places().workspace, top)
            && !context.would_activate(&git_dirs, top))
}
