//! Changing files under a grant. Each method resolves its paths, and sends a plan through [`Sandbox::run`].

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::RenameFlags;
use nix::sys::stat::{Mode, fstat, mkdirat};
use toolgate_policy::grant::{Base, Denials, PathPattern, within};
use toolgate_policy::{Access, Grant};

use super::caller::{At, Caller};
use super::decide;
use super::drafts::Drafts;
use super::execute::execute;
use super::facts::{Effect, Metadata, Place, Plan, Step};
use super::plan::{Planner, Source};
use super::procfs::Descriptor;
use super::reader::{Reader, check_terminal};
use super::resolve;
use super::session::SandboxSession;
use crate::disk::DiskUse;
use crate::fault::{Fault, PathError};
use crate::journal::Journal;
use crate::lock::Patience;
use crate::observer::{Fate, Touch};
use crate::scratch::shared::{Owner, entry_of};
use crate::sys::{self, Kind};

/// One call's grant on this machine: a [`Reader`] that can also change files. Each operation is
/// decided on the very objects that it acts on, and recorded. Clones share the call.
#[derive(Clone, Debug)]
pub struct Sandbox {
    reader: Reader,
    pub(super) drafts: Arc<Drafts>,
    pub(super) journal: Arc<Journal>,
    pub(crate) disk: Arc<DiskUse>,
    pub(super) patience: Arc<Patience>,
}

impl SandboxSession {
    /// The sandbox for one call under `grant`.
    pub fn sandbox(&self, grant: Arc<Grant>) -> Sandbox {
        Sandbox {
            journal: Arc::new(Journal::new(Arc::clone(self.journal()), Arc::clone(&grant))),
            disk: Arc::new(DiskUse::new(grant.limits.disk)),
            reader: self.reader(grant),
            drafts: Arc::default(),
            patience: Arc::default(),
        }
    }

    /// A sandbox for a change that the user asked for, such as an undo. No policy applies: it
    /// writes the workspace and the `named` paths, even protected ones.
    pub(crate) fn sandbox_for_user<'a>(&self, named: impl Iterator<Item = &'a Path>) -> Sandbox {
        let mut denials = Denials::default();
        denials.own.is_waived = true;
        let mut grant = Grant::builtin(
            Base::Workspace,
            self.0.options.places.clone().into(),
            denials.into(),
        );
        grant.write = named
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(PathPattern::exact)
            .collect();
        self.sandbox(grant.into())
    }
}

impl Deref for Sandbox {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

impl Sandbox {
    /// [`Reader::pin`], after storing the drafts that the command has closed.
    pub fn pin(&self, at: At<'_>, follow: bool) -> Result<OwnedFd, PathError> {
        self.flush_drafts(false);
        self.reader.pin(at, follow)
    }

    /// Whether this absolute path certainly exists for the call, by one lookup and without the
    /// lock. False means only that the slow path must decide.
    pub(crate) fn certainly_exists(&self, path: &Path) -> bool {
        !self.has_drafts()
            && !resolve::demands_dir(path)
            && sys::normal(path).is_some_and(|path| sys::pin(&path).is_ok())
    }

    /// `mkdirat`.
    pub fn make_dir(&self, at: At<'_>, mode: Mode) -> Result<(), PathError> {
        let make = Box::new(|dir: BorrowedFd<'_>, name: &OsStr| Ok(mkdirat(dir, name, mode)?));
        self.change(at.caller, || {
            let entry = self.entry(at, Errno::EEXIST)?;
            let path = entry.path.clone();
            // A workspace that has been moved or removed must not come back as an empty one.
            if within(self.workspace(), &path) && !sys::is_dir(&path) {
                return Err(Errno::ENOENT.into());
            }
            self.make_or_hold(&path, None, || {
                self.run(self.planner().make(entry, Kind::Dir, make)?)
                    .map(drop)
            })
        })
    }

    /// Has `make` put a new FIFO or socket under that name in that directory.
    pub fn make_node(
        &self,
        at: At<'_>,
        make: impl FnOnce(BorrowedFd<'_>, &OsStr) -> io::Result<()>,
    ) -> Result<(), PathError> {
        self.apply(at.caller, |planner| {
            planner.make(self.entry(at, Errno::EEXIST)?, Kind::Fifo, Box::new(make))
        })
    }

    /// `symlinkat`.
    pub fn symlink(&self, target: &Path, at: At<'_>) -> Result<(), PathError> {
        self.change(at.caller, || {
            let entry = self.entry(at, Errno::EEXIST)?;
            let path = entry.path.clone();
            self.make_or_hold(&path, Some(target), || {
                self.run(self.planner().symlink(target, entry)?).map(drop)
            })
        })
    }

    /// `unlinkat`.
    pub fn remove(&self, at: At<'_>, directory: bool) -> Result<(), PathError> {
        let no_name = if directory {
            Errno::EINVAL
        } else {
            Errno::EISDIR
        };
        self.change(at.caller, || {
            self.remove_or_hold(self.entry(at, no_name)?, directory)
        })
    }

    /// `renameat2`.
    pub fn rename(&self, from: At<'_>, to: At<'_>, flags: RenameFlags) -> Result<(), PathError> {
        self.change(from.caller, || {
            if !(RenameFlags::RENAME_EXCHANGE | RenameFlags::RENAME_NOREPLACE).contains(flags) {
                return Err(Errno::EINVAL.into());
            }
            self.rename_or_hold(
                self.entry(from, Errno::EBUSY)?,
                self.entry(to, Errno::EBUSY)?,
                flags,
            )
        })
    }

    /// `linkat`.
    pub fn link(&self, from: At<'_>, follow: bool, to: At<'_>) -> Result<(), PathError> {
        self.apply(to.caller, |planner| {
            let full = resolve::absolute(from, self.workspace())?;
            let resolved = resolve::resolve(&full, follow, from.caller, self.workspace())?;
            let (pin, path) = match resolved
                .is_descriptor
                .then(|| Descriptor::pin(resolved.path.clone()))
                .transpose()?
            {
                None => (sys::pin(&resolved.path)?, Some(resolved.path)),
                Some(open)
                    if open.path.is_some()
                        || (open.stat.st_nlink == 0 && open.is_held_for(Access::Write)) =>
                {
                    (open.pin, open.path)
                }
                Some(unlinked) => return Err(unlinked.not_held(Access::Write)),
            };
            let source = Source {
                stat: fstat(&pin)?,
                pin,
                path: path.as_deref(),
            };
            planner.link(source, self.entry(to, Errno::EEXIST)?)
        })
    }

    /// `truncate`, `chmod`, `chown`, `utimensat`, `setxattr` and their kin.
    pub fn set_metadata(
        &self,
        at: At<'_>,
        follow: bool,
        change: &Metadata,
    ) -> Result<(), PathError> {
        self.change(at.caller, || {
            self.reach_pinned(at, follow, Access::Write, |real, pin, stat| {
                let plan = match real {
                    Some(real) => self.planner().set_metadata(real, pin, stat, change)?,
                    None => self.planner().set_metadata_of_nameless(pin, change),
                };
                match plan.steps.first().map(|step| step.object.place) {
                    // Permission to write to `/dev/null` does not include changing its mode or
                    // owner.
                    Some(Place::Device | Place::Proc) => return Err(Errno::EPERM.into()),
                    Some(Place::Terminal) => {
                        check_terminal(&plan.target, stat, Access::Write, at.caller)?
                    }
                    _ => {}
                }
                let path = plan.target.clone();
                let is_vetted = plan.steps.iter().any(|step| step.object.is_vetted());
                // `git init` flips a mode bit of its configuration and then calls `stat`, which
                // shows the real file and not a draft.
                let is_harmless = |step: &Step| matches!(step.effect, Effect::SetHarmlessMetadata);
                let is_probe =
                    is_vetted && path.ends_with("config") && plan.steps.iter().all(is_harmless);
                if !is_probe && self.drafts.any() && self.drafts.lock().is_file(&path) {
                    return self.set_draft_metadata(&path, stat, change);
                }
                match self.run(plan) {
                    Err(fault) if !is_vetted && self.holds(&fault, &path, Kind::File) => {
                        self.set_draft_metadata(&path, stat, change)
                    }
                    done => done.map(drop),
                }
            })
        })
    }

    /// Makes `content` what the file at a real path holds, whole or not at all. A symlink anywhere
    /// in the path gives `ELOOP`.
    ///
    /// `seen` is the file as the caller found it, or `None` if there was none. If that is no longer
    /// so, nothing is written and the error is `EEXIST`.
    pub fn save(
        &self,
        path: &Path,
        seen: Option<&std::fs::Metadata>,
        content: &[u8],
    ) -> Result<(), PathError> {
        self.change(None, || {
            match self.run(self.planner().save(path, seen, content)?) {
                Err(fault) if self.holds(&fault, path, Kind::File) => {
                    self.save_draft(path, content)
                }
                done => done.map(drop),
            }
        })
    }

    /// Prepares for a program outside the sandbox to write these real paths on this call's behalf.
    /// Their old states go into the journal, and an entry of `/tmp` that it makes or replaces is the
    /// workspace's own, as if a command had. Returns why the change cannot be wholly undone, if it cannot.
    pub fn expect_writes(&self, paths: &[PathBuf]) -> Option<String> {
        let (record, mut touches) = (&self.planner().session.record, Vec::new());
        for path in paths {
            match entry_of(path).map(|entry| (entry, record.owner(entry))) {
                Some((entry, Owner::Nobody)) => record.reserve(entry),
                Some((entry, Owner::Workspace)) if entry == path => record.reserve(entry),
                _ => {}
            }
            let missing = path
                .ancestors()
                .skip(1)
                .take_while(|dir| sys::pin(dir).is_err());
            touches.extend(missing.chain([path.as_path()]).map(|path| Touch {
                path: path.to_owned(),
                fate: Fate::Overwritten,
                is_guarded: self.grant().names(path, path, Access::Write),
            }));
        }
        self.journal.hand_over(&touches)
    }

    /// Where this call's changes are kept.
    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Whether the call has attempted no change so far.
    pub fn is_untouched(&self) -> bool {
        self.journal.is_empty() && !self.drafts.any()
    }

    /// Whether the call has a private version of any path.
    pub(crate) fn has_drafts(&self) -> bool {
        self.drafts.any()
    }

    /// Completes what a call left pending. Call it when the last process has ended, before reading the report.
    pub fn finish(&self) {
        self.flush_drafts(true);
    }

    pub(super) fn planner(&self) -> &Planner {
        &self.reader.0.planner
    }

    /// Runs `operation` under the workspace's lock, and records its refusal if it is refused.
    pub(super) fn change<T>(
        &self,
        caller: Option<&dyn Caller>,
        operation: impl FnOnce() -> Result<T, Fault>,
    ) -> Result<T, PathError> {
        self.flush_drafts(false);
        let _lock = self.lock_changes()?;
        self.recorded(caller, operation())
    }

    /// [`Self::change`] for an operation that is one plan, and is never held.
    fn apply<'a>(
        &self,
        caller: Option<&dyn Caller>,
        plan: impl FnOnce(&Planner) -> Result<Plan<'a>, Fault>,
    ) -> Result<(), PathError> {
        self.change(caller, || self.run(plan(self.planner())?).map(drop))
    }

    /// Decides a plan, and executes it. The caller holds the lock.
    pub(super) fn run(&self, plan: Plan<'_>) -> Result<Option<OwnedFd>, Fault> {
        let moves_dir = plan
            .steps
            .iter()
            .any(|step| matches!(step.effect, Effect::MoveWithParent(_)));
        let target = plan.target.clone();
        let is_own =
            |step: &Step| step.object.is_own_env_file && matches!(step.effect, Effect::Store(_));
        let own = plan
            .vetted
            .first()
            .filter(|_| plan.steps.iter().any(is_own))
            .map(|vetted| vetted.bytes.clone());
        let footprint = plan.operation.footprint();
        let approved = decide::change(self.grant(), plan)?;
        let opened = execute(approved, &self.planner().session.record, &*self.journal)?;
        self.disk
            .note(footprint, &target, opened.as_ref().map(AsFd::as_fd));
        self.planner().note_changed(&target, moves_dir);
        if let Some(content) = own {
            // Failing to record that a command made the file is safe: it is then read through a
            // stand-in.
            let _ = self.planner().session.own_env_files.add(&target, &content);
        }
        Ok(opened)
    }
}
