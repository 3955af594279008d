//! Changing files under a grant. Each method resolves its paths, and sends a plan through [`Sandbox::run`].

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::ops::Deref;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{OFlag, RenameFlags};
use nix::sys::stat::{Mode, fstat, mkdirat};
use toolgate_policy::grant::{Base, Denials, PathPattern};
use toolgate_policy::{Access, Grant};

use super::caller::{At, Caller};
use super::decide::{self, Zone};
use super::drafts::{Draft, Drafts};
use super::execute::execute;
use super::facts::{Effect, Entry, Metadata, Opened, Operation, Place, Plan};
use super::plan::{Planner, Source};
use super::procfs::Descriptor;
use super::reader::{Approach, Reader, access_of, check_terminal};
use super::resolve::{self, Real};
use super::session::SandboxSession;
use crate::fault::{Fault, PathError};
use crate::journal::Journal;
use crate::observer::{Fate, Touch};
use crate::scratch::shared::{Owner, entry_of};
use crate::sys::{self, Kind};

/// `openat` ignores flags that it does not know, where `openat2` would fail.
const KNOWN_FLAGS: OFlag = OFlag::O_ACCMODE
    .union(OFlag::O_APPEND)
    .union(OFlag::O_CREAT)
    .union(OFlag::O_DIRECT)
    .union(OFlag::O_EXCL)
    .union(OFlag::O_NOATIME)
    .union(OFlag::O_NOFOLLOW)
    .union(OFlag::O_NONBLOCK)
    .union(OFlag::O_SYNC)
    .union(OFlag::O_TMPFILE)
    .union(OFlag::O_TRUNC);

/// One call's grant on this machine: a [`Reader`] that can also change files. Each operation is
/// decided on the very objects that it acts on, and recorded. Clones share the call.
#[derive(Clone, Debug)]
pub struct Sandbox {
    reader: Reader,
    drafts: Arc<Drafts>,
    journal: Arc<Journal>,
}

impl SandboxSession {
    /// The sandbox for one call under `grant`.
    pub fn sandbox(&self, grant: Arc<Grant>) -> Sandbox {
        Sandbox {
            journal: Arc::new(Journal::new(Arc::clone(self.journal()), Arc::clone(&grant))),
            reader: self.reader(grant),
            drafts: Arc::default(),
        }
    }

    /// A sandbox for what a person has asked for: it writes the workspace and the `named` paths,
    /// even protected ones, under no policy.
    pub(crate) fn owners_sandbox<'a>(&self, named: impl Iterator<Item = &'a Path>) -> Sandbox {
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
    /// `openat`. It blocks where that would, as on a FIFO without `O_NONBLOCK`.
    pub fn open(&self, at: At<'_>, flags: OFlag, mode: Mode) -> Result<OwnedFd, PathError> {
        match self.open_now(at, flags, mode)? {
            Opened::File(file) => Ok(file),
            Opened::Fifo(pin) => Ok(sys::reopen(pin, flags).map_err(io::Error::from)?),
        }
    }

    /// `openat`, which leaves any waiting for a FIFO to the caller.
    pub fn open_now(&self, at: At<'_>, flags: OFlag, mode: Mode) -> Result<Opened, PathError> {
        if flags.contains(OFlag::O_PATH) {
            return self
                .pin(at, !flags.contains(OFlag::O_NOFOLLOW))
                .map(Opened::File);
        }
        let mut flags = flags & KNOWN_FLAGS | OFlag::O_NOCTTY;
        let creates = flags.contains(OFlag::O_CREAT);
        let mode = if creates || flags.contains(OFlag::O_TMPFILE) {
            Mode::from_bits_truncate(mode.bits())
        } else {
            Mode::empty()
        };
        if resolve::demands_dir(at.path) {
            if creates {
                return Err(io::Error::from(Errno::EISDIR).into());
            }
            flags = flags.difference(OFlag::O_NOFOLLOW) | OFlag::O_DIRECTORY;
        }
        if access_of(flags) == Access::Read {
            self.store_drafts(false);
            return self.recorded(at.caller, self.open_read_only(at, flags));
        }
        let approach = Approach {
            follow: !flags.contains(OFlag::O_NOFOLLOW)
                && !flags.contains(OFlag::O_CREAT | OFlag::O_EXCL),
            access: Access::Write,
            creates,
        };
        let open = |real: Real<'_>| match self.open_to_write(real, flags, mode, at.caller) {
            // The host made it between the plan and the open.
            Err(fault) if fault.is(Errno::EEXIST) && !flags.contains(OFlag::O_EXCL) => {
                self.open_to_write(real, flags, mode, at.caller)
            }
            opened => opened,
        };
        self.change(at.caller, || {
            self.reach(at, approach, open, |descriptor| {
                self.open_descriptor(descriptor, flags, open)
            })
        })
    }

    /// [`Reader::pin`], once what the command has written is in place.
    pub fn pin(&self, at: At<'_>, follow: bool) -> Result<OwnedFd, PathError> {
        self.store_drafts(false);
        self.reader.pin(at, follow)
    }

    /// `mkdirat`.
    pub fn make_dir(&self, at: At<'_>, mode: Mode) -> Result<(), PathError> {
        let make = Box::new(|dir: BorrowedFd<'_>, name: &OsStr| Ok(mkdirat(dir, name, mode)?));
        self.apply(at.caller, |planner| {
            planner.make(self.entry(at, Errno::EEXIST)?, Kind::Dir, make)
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
        self.apply(at.caller, |planner| {
            planner.symlink(target, self.entry(at, Errno::EEXIST)?)
        })
    }

    /// `unlinkat`.
    pub fn remove(&self, at: At<'_>, directory: bool) -> Result<(), PathError> {
        let no_name = if directory {
            Errno::EINVAL
        } else {
            Errno::EISDIR
        };
        self.apply(at.caller, |planner| {
            planner.remove(self.entry(at, no_name)?, directory)
        })
    }

    /// `renameat2`.
    pub fn rename(&self, from: At<'_>, to: At<'_>, flags: RenameFlags) -> Result<(), PathError> {
        self.apply(from.caller, |planner| {
            if !(RenameFlags::RENAME_EXCHANGE | RenameFlags::RENAME_NOREPLACE).contains(flags) {
                return Err(Errno::EINVAL.into());
            }
            planner.rename(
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
                    Some(real) => self.planner().adjust(real, pin, stat, change)?,
                    None => self.planner().adjust_nameless(pin, change),
                };
                match plan.steps.first().map(|step| step.object.place) {
                    // Leave to write to `/dev/null` is not leave to change who else may.
                    Some(Place::Device | Place::Proc) => return Err(Errno::EPERM.into()),
                    Some(Place::Terminal) => {
                        check_terminal(&plan.target, stat, Access::Write, at.caller)?
                    }
                    _ => {}
                }
                self.run(plan).map(drop)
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
        self.apply(None, |planner| planner.save(path, seen, content))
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

    /// Whether the call has set out to change nothing so far.
    pub fn is_untouched(&self) -> bool {
        self.journal.is_empty() && !self.drafts.any()
    }

    /// Completes what a call left pending. Call it when the last process has ended, before reading the report.
    pub fn finish(&self) {
        self.store_drafts(true);
    }

    fn planner(&self) -> &Planner {
        &self.reader.0.planner
    }

    /// Runs `operation` while no other change is under way, and records its refusal.
    fn change<T>(
        &self,
        caller: Option<&dyn Caller>,
        operation: impl FnOnce() -> Result<T, Fault>,
    ) -> Result<T, PathError> {
        self.store_drafts(false);
        let _lock = self
            .planner()
            .session
            .record
            .lock(self.grant().can_change())?;
        self.recorded(caller, operation())
    }

    fn apply<'a>(
        &self,
        caller: Option<&dyn Caller>,
        plan: impl FnOnce(&Planner) -> Result<Plan<'a>, Fault>,
    ) -> Result<(), PathError> {
        self.change(caller, || self.run(plan(self.planner())?).map(drop))
    }

    /// Decides a plan, and executes it. The caller holds the lock.
    fn run(&self, plan: Plan<'_>) -> Result<Option<OwnedFd>, Fault> {
        let moves_dir = plan
            .steps
            .iter()
            .any(|step| matches!(step.effect, Effect::Carry(_)));
        let target = plan.target.clone();
        let approved = decide::change(self.grant(), plan)?;
        let opened = execute(approved, &self.planner().session.record, &*self.journal)?;
        self.planner().note_changed(&target, moves_dir);
        Ok(opened)
    }

    fn open_to_write(
        &self,
        real: Real<'_>,
        flags: OFlag,
        mode: Mode,
        caller: Option<&dyn Caller>,
    ) -> Result<Opened, Fault> {
        let (planner, path) = (self.planner(), real.path);
        let opened = |file: Option<OwnedFd>| file.map(Opened::File).ok_or(Errno::EIO.into());
        if sys::bytes(path) == b"/dev/tty" {
            return Err(Errno::ENXIO.into());
        } else if flags.contains(OFlag::O_TMPFILE) {
            return opened(self.run(planner.unnamed(path, flags, mode)?)?);
        }
        let found = match sys::pin(path) {
            Ok(pin) => Some((fstat(&pin)?, pin)).map(|(stat, pin)| (pin, stat)),
            Err(Errno::ENOENT) if flags.contains(OFlag::O_CREAT) => None,
            // A refusal says more than this error does.
            Err(Errno::EACCES) => None,
            Err(errno) => return Err(errno.into()),
        };
        let as_is = flags.difference(OFlag::O_CREAT);
        let stat = found.as_ref().map(|(_, stat)| stat);
        match stat.map(Kind::of) {
            Some(_) if flags.contains(OFlag::O_CREAT | OFlag::O_EXCL) => {
                return Err(Errno::EEXIST.into());
            }
            Some(Kind::Symlink) => return Err(Errno::ELOOP.into()),
            // `flock` asks to create a file that it only reads.
            Some(_) if access_of(as_is) == Access::Read => return self.read(real, as_is, caller),
            Some(Kind::Dir) => return Err(Errno::EISDIR.into()),
            _ => {}
        }
        let object = planner.target(real, Kind::File, stat)?;
        if stat.is_some_and(|stat| Kind::of(stat) != Kind::File) || object.place == Place::Proc {
            // Writing to a device, a FIFO or `/proc` changes no file.
            let reads = (flags & OFlag::O_ACCMODE != OFlag::O_WRONLY).then_some(Access::Read);
            let judge = |access| {
                decide::freely(self.grant(), &object, access)
                    .map_err(|cause| cause.at(path, access))
            };
            let zone: Zone = judge(Access::Write)?;
            reads.map(judge).transpose()?;
            return self.open_in(zone, &object, flags, caller);
        }
        let format = planner.shown_as(&object)?;
        let is_own = object.vetting.is_some() || format.is_some_and(|format| format.hides());
        let plan = planner.open(object, found, flags, mode)?;
        let Operation::Reserve(made) = plan.operation else {
            let file = self.run(plan)?;
            file.iter()
                .filter(|_| is_own)
                .try_for_each(|file| planner.note_authored(file))?;
            return opened(file);
        };
        self.run(plan)?;
        let stored = sys::read(path)?
            .filter(|_| !flags.contains(OFlag::O_TRUNC))
            .unwrap_or_default();
        let shown = format
            .and_then(|format| format.show(path, &stored))
            .unwrap_or(stored);
        Ok(Opened::File(self.drafts.open(
            path,
            made.is_some(),
            &shown,
            flags,
        )?))
    }

    /// Vets and stores the drafts that have been closed or, with `all`, every one.
    fn store_drafts(&self, all: bool) {
        if !self.drafts.any() {
            return;
        }
        let planner = self.planner();
        let Ok(_lock) = planner.session.record.lock(self.grant().can_change()) else {
            return;
        };
        for Draft {
            path,
            is_new,
            content,
        } in self.drafts.take(all)
        {
            let store = || match sys::read_pinned(&content)? {
                written if written.is_empty() && is_new => Ok(()),
                written => self.run(planner.store(&path, &written)?).map(drop),
            };
            // The command has moved on, so the report is all that tells of a refusal.
            if self.recorded(None, store()).is_err() && is_new {
                let entry = self.entry(path.as_path().into(), Errno::EINVAL);
                let _ = entry.and_then(|entry| self.run(planner.retract(entry)?));
            }
        }
    }

    /// Pins the directory that holds the last name of `at`. If that name is `.` or `..`, fails with `no_name`.
    fn entry(&self, at: At<'_>, no_name: Errno) -> Result<Entry, Fault> {
        let full = resolve::absolute(at, self.workspace())?;
        let spelling = sys::bytes(&full);
        let slashes = spelling
            .iter()
            .rev()
            .take_while(|byte| **byte == b'/')
            .count();
        let (parent, name) =
            sys::split(sys::as_path(spelling.split_at(spelling.len() - slashes).0));
        if matches!(name, b"" | b"." | b"..") {
            return Err(no_name.into());
        }
        let name = sys::as_path(name);
        let entry = |dir: &Path| {
            Ok(Entry {
                dir: sys::pin_dir(dir)?,
                name: if slashes > 0 {
                    name.join("")
                } else {
                    name.to_owned()
                },
                path: dir.join(name),
            })
        };
        if let Some(spelled) = sys::normal(parent) {
            match entry(&spelled) {
                Err(Errno::ELOOP) => {}
                entry => return Ok(entry?),
            }
            if let Some(caches) = self.caches_holding(&spelled) {
                caches.unshare(&spelled.join(name), false)?;
            }
        }
        let dir = match resolve::resolve(parent, true, at.caller, self.workspace())? {
            resolved if resolved.is_descriptor => {
                Descriptor::pin(resolved.path)?.path.ok_or(Errno::ENOTDIR)?
            }
            resolved => resolved.path,
        };
        Ok(entry(&dir)?)
    }
}
