//! Plans a new symlink, and checks what it would lead to.
//!
//! In `/tmp`, the caches and installed packages, commands may use protected names such as `.envrc`.
//! A symlink from the workspace to such a place would bring those files in. So the place is searched
//! first, and is held to the workspace's rules for as long as the link stands.

use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::readlink;
use nix::unistd::symlinkat;
use toolgate_policy::Access;
use toolgate_policy::grant::protected::{ENV_FILE, env_stem};
use toolgate_policy::grant::{Ruling, SHARED_DIRS, beneath, trace, within};

use super::objects::Planner;
use crate::content::git;
use crate::fault::{Cause, Fault, looked};
use crate::fs::facts::{Effect, Entry, Object, Operation, Plan};
use crate::fs::resolve::collapse;
use crate::protection::env_link_target;
use crate::scratch::shared::Linked;
use crate::sys::{self, Kind};

pub const IN_GIT_DIR: Cause =
    Cause::protected("the host's git writes through a symlink in its directory");
const TOO_WIDE: Cause =
    Cause::protected("it leads to folders where commands may write protected names");
const LEAVES_STATE: Cause =
    Cause::never("a later run with no sandbox would follow it out of the program's state");
const INNER_DOTDOT: Cause =
    Cause::protected("a `..` after a name in its target could later lead anywhere");

/// Codex links these names to its own program at each start. No run writes to them.
const CODEX_ALIASES: [&str; 4] = [
    "apply_patch",
    "applypatch",
    "codex-linux-sandbox",
    "codex-execve-wrapper",
];

/// A directory that is about to move: where to, and from where.
pub type Moving<'a> = Option<(&'a Path, &'a Path)>;

impl Planner {
    pub fn symlink(&self, target: &Path, entry: Entry) -> Result<Plan<'static>, Fault> {
        let mut object = self.new_object(&entry, Kind::Symlink)?;
        object.is_own_env_file = self.is_own_env_link(&object, target);
        let (path, dir) = (entry.path.clone(), sys::split(&entry.path).0);
        // Scripts often spell a target as `$dir/../x`, which would lead elsewhere if `dir` later
        // became a symlink. It is stored without the `..` if that leads to the same place now.
        let is_same =
            |direct: &PathBuf| trace(&dir.join(direct)).real == trace(&dir.join(target)).real;
        let direct = (has_inner_dotdot(target) && self.is_seen_from_workspace(&path)?)
            .then(|| collapse(target));
        let target = direct.filter(is_same).unwrap_or_else(|| target.to_owned());

        let mut plan = Plan::new(&path, Operation::StoreOnly);
        self.add_creation(&mut plan, object, Effect::Create)?;
        self.add_symlink(&mut plan, &path, &target, None)?;
        plan.operation = Operation::Make(
            entry,
            Box::new(move |dir, name| Ok(symlinkat(&target, dir, name)?)),
        );
        Ok(plan)
    }

    /// Adds the checks for a symlink to `target` that is made at, or moved to, `link`.
    pub(super) fn add_symlink(
        &self,
        plan: &mut Plan<'_>,
        link: &Path,
        target: &Path,
        moving: Moving<'_>,
    ) -> Result<(), Fault> {
        let before_move =
            |path: &Path| match moving.and_then(|(to, from)| Some((from, beneath(path, to)?))) {
                Some((from, rest)) => sys::join(from, sys::as_path(rest)),
                None => path.to_owned(),
            };
        let forbid = |plan: &mut Plan<'_>, cause| {
            plan.add(
                Object::plain(link, Kind::Symlink, self.place(link)?),
                Effect::Forbidden(cause),
            );
            Ok(())
        };
        let workspace = &self.grant.places.workspace;
        let mut above = link
            .ancestors()
            .skip(1)
            .take_while(|dir| !within(workspace, dir));
        let is_git_dir = |dir| git::is_named_git_dir(dir) || git::has_git_layout(&before_move(dir));
        let was_in_one =
            || before_move(link) != link && before_move(link).iter().any(|name| name == ".git");
        // git never writes through a hook, so a hook that a grant names may be a symlink.
        let is_hook =
            sys::split(link).0.ends_with("hooks") && self.grant.names(link, link, Access::Write);
        if !is_gits_probe(link, target) && !is_hook && above.any(is_git_dir) && !was_in_one() {
            return forbid(plan, IN_GIT_DIR);
        }
        if self.grant.is_lasting_state(link) && !self.stays_in_state(link, target) {
            return forbid(plan, LEAVES_STATE);
        }
        if !self.is_seen_from_workspace(link)? {
            return Ok(());
        }
        // What the user later wrote to `prod.env` would be read under the target's name.
        if env_link_target(link).is_some() && env_stem(sys::bytes(target)).is_none() {
            return forbid(plan, Cause::protected(ENV_FILE));
        }
        match self.add_exposed(plan, link, target, before_move)? {
            Some(cause) => forbid(plan, cause),
            None => Ok(()),
        }
    }

    /// Adds a step for each file in scratch space that `link` leads to, directly or through more
    /// links. Returns the cause if the link must be refused whatever is there.
    fn add_exposed(
        &self,
        plan: &mut Plan<'_>,
        link: &Path,
        target: &Path,
        before_move: impl Fn(&Path) -> PathBuf,
    ) -> Result<Option<Cause>, Fault> {
        let mut linked: Vec<PathBuf> = Vec::new();
        let mut pending = vec![(link.to_owned(), target.to_owned())];
        while let Some((link, target)) = pending.pop() {
            let traced = trace(&sys::split(&link).0.join(collapse(&target)));
            if has_inner_dotdot(&target) {
                return Ok(Some(INNER_DOTDOT));
            } else if self.holds_scratch(&traced.real) {
                return Ok(Some(TOO_WIDE));
            }
            // A link on the way is recorded too, or it could be pointed elsewhere unnoticed.
            for turn in traced.turns.into_iter().filter(|turn| turn.is_symlink()) {
                if self.allows_protected_names(&turn, self.place(&turn)?) {
                    linked.push(turn);
                }
            }
            let real = traced.real;
            if !self.allows_protected_names(&real, self.place(&real)?)
                || linked.iter().any(|known| within(&real, known))
            {
                continue;
            }
            let now = before_move(&real);
            let found = match looked(&now, sys::stat(&now))?.as_ref().map(Kind::of) {
                Some(Kind::Dir) => looked(&now, sys::tree(&now))?.ok_or(Errno::EACCES)?,
                found => found
                    .map(|kind| (PathBuf::new(), kind))
                    .into_iter()
                    .collect(),
            };
            for (inner, kind) in found {
                let path = sys::join(&real, &inner);
                if kind == Kind::Symlink {
                    pending.push((path.clone(), readlink(&before_move(&path))?.into()));
                }
                let mut object = self.object(path.as_path().into(), kind, Access::Write)?;
                object.aliases.extend(self.linked_name(&path, &real));
                plan.add(object, Effect::Expose);
            }
            linked.push(real);
        }
        plan.linked.extend(linked.into_iter().map(|target| Linked {
            link: link.to_owned(),
            target,
        }));
        Ok(None)
    }

    /// Whether a symlink leads only to state that the program could change itself, now and later.
    fn stays_in_state(&self, link: &Path, target: &Path) -> bool {
        let spelled = collapse(&sys::split(link).0.join(target));
        let is_free = |path: &Path| {
            self.grant.is_lasting_state(path)
                && self.grant.path(path, Access::Write) == Ruling::Granted
        };
        let is_alias = |path: &Path| CODEX_ALIASES.iter().any(|name| path.ends_with(name));
        if is_alias(link) {
            let is_fixed = self.grant.path(&spelled, Access::Write) == Ruling::Unmentioned;
            return !has_inner_dotdot(target)
                && target.ends_with("codex")
                && is_fixed
                && spelled.is_file();
        }
        !has_inner_dotdot(target)
            && !is_alias(target)
            && is_free(&spelled)
            && is_free(&trace(&spelled).real)
    }

    /// Whether a symlink at `path` would be seen from the workspace, under a name that the host trusts.
    fn is_seen_from_workspace(&self, path: &Path) -> Result<bool, Fault> {
        Ok(!self.allows_protected_names(path, self.place(path)?)
            || !self.session.record.linked_around(path)?.is_empty())
    }

    /// Whether `dir` is, or lies above, a place where new scratch folders appear.
    fn holds_scratch(&self, dir: &Path) -> bool {
        let own = [
            self.session.scratch.parent(),
            &self.session.options.cache_dir,
        ];
        !within(dir, &self.grant.places.workspace)
            && SHARED_DIRS
                .map(Path::new)
                .iter()
                .chain(&own)
                .any(|root| within(root, dir))
    }
}

/// `git init` makes such a link to learn whether the file system has symlinks. Nothing reads that name.
fn is_gits_probe(link: &Path, target: &Path) -> bool {
    let (dir, name) = sys::split(link);
    matches!(name, [b't', random @ ..] if random.len() == 6 && random.iter().all(u8::is_ascii_alphanumeric))
        && target == Path::new("testing")
        && git::is_git_dir(dir)
}

/// Whether a target has a `..` after a name, as `a/../b` has and `../b` has not.
fn has_inner_dotdot(target: &Path) -> bool {
    let mut after_name = target
        .components()
        .skip_while(|name| !matches!(name, Component::Normal(_)));
    after_name.any(|name| name == Component::ParentDir)
}
