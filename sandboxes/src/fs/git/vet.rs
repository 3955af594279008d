//! Vetting what goes into the files that git takes its configuration from.
//!
//! Vetted content always goes into a new inode, so that a descriptor or a hard link which the
//! command kept cannot change it afterwards.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, fstat};
use parking_lot::Mutex;
use toolgate_policy::Access;
use toolgate_policy::grant::protected::is_one_of;
use toolgate_policy::grant::{resolve, within};

use super::config::{Config, Item, with_credentials};
use super::layout::{self, Role};
use super::settings::repository_guards;
use crate::fs::Call;
use crate::fs::fault::{Bar, Fault};
use crate::fs::guards::Guard;
use crate::fs::open::Request;
use crate::fs::sys::{self, Kind};

const MALFORMED: Bar = Bar::Protected("git could not read this as its configuration");

/// The most files that one call may have staged at once.
const MAX_STAGED: usize = 64;

/// Files that a command is writing in memory, to be vetted and put in place once it closes them.
///
/// git writes `.git` files and `commondir` directly, and `cp -r` writes `config` so.
#[derive(Debug, Default)]
pub(in crate::fs) struct Staged {
    any: AtomicBool,
    drafts: Mutex<Vec<Draft>>,
}

#[derive(Debug)]
struct Draft {
    path: PathBuf,
    role: Role,
    /// The command's description of this file holds a lock, which goes when its last copy is closed.
    content: File,
}

impl Call {
    /// Opens one of git's files for writing. The caller has the turn.
    pub(in crate::fs) fn open_vetted(
        &self,
        path: &Path,
        role: Role,
        request: Request<'_>,
    ) -> Result<OwnedFd, Fault> {
        let create = || sys::open(path, request.flags | OFlag::O_EXCL, request.mode);
        let existing = match sys::stat(path) {
            Ok(_) if request.is_exclusive() => return Err(Errno::EEXIST.into()),
            Ok(stat) => Some(stat),
            Err(Errno::ENOENT) if request.has(OFlag::O_CREAT) => None,
            Err(errno) => return Err(errno.into()),
        };
        match (role, existing) {
            (Role::Lock, None) => {
                let lock = create()?;
                self.authored.insert(&lock)?;
                return Ok(lock);
            }
            (_, None) => drop(create()?),
            (Role::Config, Some(stat)) if stat.st_size == 0 && Kind::of(&stat) == Kind::File => {}
            (Role::Pointer | Role::CommonDir, Some(stat))
                if request.has(OFlag::O_TRUNC) && Kind::of(&stat) == Kind::File => {}
            _ => return Err(role.bar().at(path, Access::Write)),
        }
        let mut drafts = self.staged.drafts.lock();
        if drafts.len() == MAX_STAGED {
            return Err(Errno::EMFILE.into());
        }
        let content = sys::memory_file(b"")?;
        let theirs = File::from(sys::reopen(&content, request.flags)?);
        theirs.lock_shared()?;
        drafts.push(Draft {
            path: path.to_owned(),
            role,
            content,
        });
        self.staged.any.store(true, Ordering::Release);
        Ok(theirs.into())
    }

    /// Vets and puts in place the staged files that have been closed or, with `all`, every one.
    pub(in crate::fs) fn commit_staged(&self, all: bool) {
        if !self.staged.any.load(Ordering::Acquire) {
            return;
        }
        let _turn = self.take_turn();
        let mut drafts = self.staged.drafts.lock();
        for draft in drafts.extract_if(.., |draft| all || draft.content.try_lock().is_ok()) {
            if let Err(fault) = self.commit(&draft) {
                self.report(fault, None);
            }
        }
        self.staged.any.store(!drafts.is_empty(), Ordering::Release);
    }

    fn commit(
        &self,
        Draft {
            path,
            role,
            content,
        }: &Draft,
    ) -> Result<(), Fault> {
        // If it has been removed since, so be it.
        let placeholder = sys::stat(path)?;
        let content = sys::read_pinned(content)?;
        if content.is_empty() {
            return Ok(());
        }
        let outcome = self.put(path, *role, &content, sys::mode_of(&placeholder));
        if outcome.is_err() && placeholder.st_size == 0 {
            let (dir, name) = sys::split(path);
            nix::unistd::unlinkat(
                sys::pin_dir(dir)?,
                name,
                nix::unistd::UnlinkatFlags::NoRemoveDir,
            )?;
        }
        outcome
    }

    /// Stands in for renaming or linking the pinned file `source` to `path`.
    pub(in crate::fs) fn copy_vetted(
        &self,
        source: &OwnedFd,
        path: &Path,
        role: Role,
    ) -> Result<(), Fault> {
        self.put(
            path,
            role,
            &sys::read_pinned(source)?,
            sys::mode_of(&fstat(source)?),
        )
    }

    fn put(&self, path: &Path, role: Role, content: &[u8], mode: Mode) -> Result<(), Fault> {
        let old = sys::read(path)?.unwrap_or_default();
        let restored = if role == Role::Config {
            with_credentials(content, &old)
        } else {
            content.to_vec()
        };
        self.vet(path, role, &old, &restored)
            .map_err(|bar| bar.at(path, Access::Write))?;
        let mode = match role {
            Role::Checkout(_) => self.original(path).map_or(mode, |(_, mode)| mode),
            _ => mode,
        };
        let (dir, name) = sys::split(path);
        let file = sys::replace(
            sys::pin_dir(dir)?,
            sys::as_path(name),
            restored.as_slice(),
            mode,
        )?;
        if restored == content {
            self.authored.insert(file)?;
        }
        if role == Role::Pointer {
            self.guards.forget_repositories();
        }
        Ok(())
    }

    /// Judges changing the file at `path` from `old` to `new`.
    fn vet(&self, path: &Path, role: Role, old: &[u8], new: &[u8]) -> Result<(), Bar> {
        let dir = sys::split(path).0;
        match role {
            Role::Config => self.vet_config(dir, old, new),
            Role::CommonDir
                if matches!(new, b"../.." | b"../..\n") && layout::may_have_common_dir(dir) =>
            {
                Ok(())
            }
            Role::Pointer if self.may_point(dir, old, new) => Ok(()),
            Role::Checkout(_)
                if self
                    .original(path)
                    .is_some_and(|(original, _)| original == new) =>
            {
                Ok(())
            }
            _ => Err(role.bar()),
        }
    }

    /// Whatever is not known to be harmless must stay exactly as it is, and in the same order.
    fn vet_config(&self, git_dir: &Path, old: &[u8], new: &[u8]) -> Result<(), Bar> {
        let (old, new) = (Config::parse(old), Config::parse(new));
        if !new.is_whole {
            return Err(MALFORMED);
        }
        let is_risky =
            |item: &&Item| !item.is_harmless() && !self.is_submodule_worktree(git_dir, item);
        let (mut before, mut after) = (
            old.settings().filter(is_risky),
            new.settings().filter(is_risky),
        );
        loop {
            match (before.next(), after.next()) {
                (None, None) => return Ok(()),
                (Some(old), Some(new)) if old.key == new.key && old.value == new.value => {}
                (_, Some(item)) | (Some(item), None) => {
                    return Err(Bar::GitKey(key_for_display(item)));
                }
            }
        }
    }

    /// `core.worktree` sends the host's checkouts anywhere, so only a submodule may have one, where the sandbox can write.
    fn is_submodule_worktree(&self, git_dir: &Path, item: &Item) -> bool {
        item.key == b"core.worktree"
            && git_dir.iter().any(|name| name == "modules")
            && self
                .writable(&resolve(&git_dir.join(&*item.value_text())), Kind::Dir)
                .is_ok()
    }

    /// Whether a `.git` file in `worktree` may go from `old` to `new`.
    fn may_point(&self, worktree: &Path, old: &[u8], new: &[u8]) -> bool {
        let Some(target) = layout::pointer_target(worktree, new) else {
            return false;
        };
        if layout::pointer_target(worktree, old).as_ref() == Some(&target) {
            return true;
        }
        let git_dirs = layout::with_common_dir(target);
        let is_kept_by_git = match git_dirs.as_slice() {
            [_, common] => layout::is_git_dir(common),
            [own] => layout::is_named_git_dir(own) && !own.ends_with(".git"),
            _ => false,
        };
        let (places, user) = (&self.grant.places, &self.session.host().git_settings);
        is_kept_by_git
            && git_dirs
                .iter()
                .all(|dir| self.writable(dir, Kind::Dir).is_ok())
            && !within(&places.workspace, worktree)
            && !is_prepared(
                worktree,
                &repository_guards(&git_dirs, worktree, user, &places.home),
            )
    }

    /// Whether one of git's files does nothing, so that it may be removed or moved.
    pub(in crate::fs) fn is_inert(&self, path: &Path, role: Role) -> bool {
        let stat = match sys::stat(path) {
            Ok(stat) if Kind::of(&stat) == Kind::File => stat,
            outcome => return outcome.is_err_and(sys::is_absence),
        };
        let dir = sys::split(path).0;
        let is_the_workspaces = within(&self.grant.places.workspace, dir)
            || self.session.host().git_dirs.iter().any(|own| own == dir);
        let is_harmless = |content: Vec<u8>| self.vet_config(dir, b"", &content).is_ok();
        match role {
            Role::Hook => false,
            Role::Lock => self.authored.contains(sys::identity(&stat)),
            _ if is_the_workspaces => false,
            Role::Config => sys::read(path).ok().flatten().is_some_and(is_harmless),
            Role::CommonDir | Role::Pointer => true,
            Role::Checkout(_) => sys::read(path)
                .ok()
                .flatten()
                .is_some_and(|copy| self.vet(path, role, b"", &copy).is_ok()),
        }
    }

    /// If making `path` turns its directory into a git directory, vets what is there already.
    pub(in crate::fs) fn before_making(&self, path: &Path) -> Result<(), Fault> {
        let (dir, name) = sys::split(path);
        if is_one_of(name, &[".git"]) && sys::pin(path).is_err() {
            self.guards.forget_repositories();
            if is_prepared(dir, &self.session.host().git_settings.guards(Some(dir))) {
                return Err(Role::Hook.bar().at(path, Access::Write));
            }
        }
        if !layout::completes_git_dir(path) {
            return Ok(());
        }

        for (name, kind) in sys::list(dir, usize::MAX)? {
            let inner = dir.join(name);
            match layout::role(&inner, kind, |candidate| candidate == dir) {
                None if is_one_of(sys::split(&inner).1, &["hooks"]) => check_no_hooks(&inner)?,
                None | Some(Role::Pointer) => {}
                Some(role) if kind == Kind::File => self.reseal(&inner, role)?,
                Some(role) => return Err(role.bar().at(&inner, Access::Write)),
            }
        }
        Ok(())
    }

    fn reseal(&self, path: &Path, role: Role) -> Result<(), Fault> {
        let content = sys::read(path)?.unwrap_or_default();
        self.vet(path, role, b"", &content)
            .map_err(|bar| bar.at(path, Access::Write))?;
        let (dir, name) = sys::split(path);
        sys::replace(
            sys::pin_dir(dir)?,
            sys::as_path(name),
            content.as_slice(),
            sys::mode_of(&sys::stat(path)?),
        )?;
        Ok(())
    }
}

/// With a relative `core.hooksPath`, hooks that were laid out beforehand come alive when `worktree` becomes one.
fn is_prepared(worktree: &Path, guards: &[Guard]) -> bool {
    let exists = |path| sys::pin(path).err() != Some(Errno::ENOENT);
    guards
        .iter()
        .any(|guard| within(&guard.path, worktree) && exists(&guard.path))
}

fn check_no_hooks(dir: &Path) -> Result<(), Fault> {
    match sys::list(dir, usize::MAX)?
        .iter()
        .find(|(name, _)| !name.as_encoded_bytes().ends_with(b".sample"))
    {
        Some((name, _)) => Err(Role::Hook.bar().at(&dir.join(name), Access::Write)),
        None => Ok(()),
    }
}

fn key_for_display(item: &Item) -> String {
    String::from_utf8_lossy(&crate::fs::credentials::without_logins(&item.key)).into_owned()
}
