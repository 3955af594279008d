//! Reading files under a grant. This is the hot path: a plain read costs two to four system calls.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, FcntlArg, OFlag, fcntl};
use nix::sys::stat::{FileStat, Mode, fstat};
use parking_lot::Mutex;
use toolgate_policy::grant::{Base, within};
use toolgate_policy::{Access, Grant};

use super::caller::{At, Caller};
use super::decide::{self, OUTSIDE, Reading, Zone};
use super::facts::{Object, Opened, Place};
use super::plan::Planner;
use super::probes;
use super::procfs::{self, Descriptor};
use super::resolve::{self, Lookup, Real};
use super::session::SandboxSession;
use crate::environment;
use crate::fault::{Cause, Fault, PathError};
use crate::report::Recorder;
use crate::sys::{self, Identity, Kind};

const LEFT_OUT: Cause = Cause::protected("its credentials were blanked, and the rest was read");

/// One call's view of the files: it can judge and read, but not write. Clones share the recorder.
#[derive(Clone, Debug)]
pub struct Reader(pub(super) Arc<ReaderState>);

#[derive(Debug)]
pub(super) struct ReaderState {
    pub planner: Planner,
    recorder: Recorder,
    /// The command's standard streams, which may be shared with programs outside.
    streams: OnceLock<Vec<Identity>>,
    /// The latest in-memory copies that the call was given in place of files, with those files'
    /// paths.
    pub copies: Mutex<VecDeque<(Identity, PathBuf)>>,
    /// The env files that git has been told are as its index has them.
    pub passed_over: Mutex<BTreeSet<PathBuf>>,
}

impl SandboxSession {
    /// What one call may read under `grant`.
    pub fn reader(&self, grant: Arc<Grant>) -> Reader {
        Reader(Arc::new(ReaderState {
            planner: Planner::new(Arc::clone(&self.0), grant),
            recorder: Recorder::default(),
            streams: OnceLock::new(),
            copies: Mutex::default(),
            passed_over: Mutex::default(),
        }))
    }
}

impl Reader {
    /// The grant that is enforced.
    pub fn grant(&self) -> &Arc<Grant> {
        &self.0.planner.grant
    }

    pub(crate) fn options(&self) -> &crate::SessionOptions {
        &self.0.planner.session.options
    }

    pub(crate) fn session(&self) -> SandboxSession {
        SandboxSession(Arc::clone(&self.0.planner.session))
    }

    /// Where refusals and changes are recorded.
    pub fn recorder(&self) -> &Recorder {
        &self.0.recorder
    }

    /// A command's whole environment: the allow-list, the grant's variables, `$TMPDIR` and the caches.
    pub fn environment(&self) -> io::Result<Vec<(OsString, OsString)>> {
        let session = &self.0.planner.session;
        if self.grant().base == Base::Workspace {
            session.scratch.prepare_caches(&session.host()?.shares)?;
        }
        environment::of(self.grant(), &session.options.env, &session.scratch)
    }

    /// Whether `path` is a cache of the host's. A tool tries to write it only under `readonly`,
    /// since `workspace` points the tool at a private cache.
    pub fn is_host_cache(&self, path: &Path) -> bool {
        crate::host::is_cache(self.options(), path, |it| {
            environment::READ_ONLY_CACHES.contains(&it)
        })
    }

    /// Notes the descriptors that a command starts with. Any other pipe that it holds is then
    /// known to be its own, and may be reopened from either end.
    pub fn note_streams(&self, streams: &[OwnedFd]) {
        let identities = streams
            .iter()
            .map(|fd| fstat(fd).map(|stat| sys::identity(&stat)));
        if let Ok(identities) = identities.collect() {
            self.0.streams.get_or_init(|| identities);
        }
    }

    /// The real path that `at` leads to, symlinks followed, whether or not it exists. Judges and records nothing.
    pub fn locate(&self, at: At<'_>) -> io::Result<PathBuf> {
        Ok(resolve::locate(&resolve::absolute(at, self.workspace())?, at.caller)?.path)
    }

    /// An `O_PATH` descriptor for the socket that `at` leads to, and its real path. Judges and records nothing.
    pub fn locate_socket(&self, at: At<'_>) -> io::Result<(OwnedFd, PathBuf)> {
        let path = self.locate(at)?;
        Ok((sys::pin(&path)?, path))
    }

    /// Opens a file for reading, and never so that a read would wait.
    pub fn open_for_reading(&self, at: At<'_>) -> Result<Opened, PathError> {
        let flags = OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        let read = |real: Real<'_>| self.read(real, flags, at.caller);
        self.recorded(at.caller, self.open_read_only(at, flags, read))
    }

    /// [`Self::open_for_reading`] for a real path. A symlink anywhere in it gives `ELOOP`, so the
    /// file is the one at the path that a tool's rules were checked against.
    pub fn open_exactly(&self, path: &Path) -> Result<Opened, PathError> {
        let open = || {
            let opened = match self.read(path.into(), OFlag::O_NOCTTY, None) {
                // `/proc/self`, which has no real path that a tool may open.
                Err(fault) if fault.is(Errno::ELOOP) && within(path, Path::new("/proc")) => {
                    Err(OUTSIDE.at(path, Access::Read).into())
                }
                Err(Fault::Refused(_))
                    if let Err(errno @ (Errno::ENOENT | Errno::ENOTDIR)) = sys::pin(path) =>
                {
                    Err(errno.into())
                }
                opened => opened,
            }?;
            if let Opened::File(file) = &opened {
                fcntl(file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            }
            Ok(opened)
        };
        self.recorded(None, open())
    }

    /// An `O_PATH` descriptor for an existing object that may be read.
    pub fn pin(&self, at: At<'_>, follow: bool) -> Result<OwnedFd, PathError> {
        let pinned = self.reach_pinned(at, follow, Access::Read, |real, pin, stat| {
            let Some(real) = real else { return Ok(pin) };
            let object = self.0.planner.object(real, Kind::of(stat), Access::Read)?;
            let object = self.0.planner.unless_plain(object, Access::Read);
            let refuse = |cause: Cause| Fault::from(cause.at(real.path, Access::Read));
            match decide::direct_access(self.grant(), &object, Access::Read).map_err(refuse)? {
                Zone::Unclaimed => return Err(Errno::ENOENT.into()),
                Zone::Proc => procfs::check(real.path, Access::Read, at.caller).map_err(refuse)?,
                Zone::Terminal => check_terminal(real.path, stat, Access::Read, at.caller)?,
                zone => self.check_inode(&object, zone, stat, Access::Read)?,
            }
            Ok(pin)
        });
        self.recorded(at.caller, pinned)
    }

    pub(super) fn workspace(&self) -> &Path {
        &self.grant().places.workspace
    }

    /// Records the refusal that ended an operation for `caller`, unless that was only a probe.
    pub(super) fn recorded<T>(
        &self,
        caller: Option<&dyn Caller>,
        outcome: Result<T, Fault>,
    ) -> Result<T, PathError> {
        outcome.map_err(|fault| {
            if let (Fault::Refused(refused), Some(caller)) = (&fault, caller)
                && !matches!(refused.cause, Cause::Rule(_))
                && let Some(errno) =
                    probes::answer(&refused.path, refused.access, &self.grant().places, caller)
            {
                return PathError::Os(errno.into());
            }
            let error = PathError::from(fault);
            if let PathError::Refused(refusal) = &error {
                self.recorder().refused(refusal.clone());
            }
            error
        })
    }

    pub(super) fn open_read_only(
        &self,
        at: At<'_>,
        flags: OFlag,
        read: impl Fn(Real<'_>) -> Result<Opened, Fault> + Copy,
    ) -> Result<Opened, Fault> {
        let lookup = Lookup {
            follow: !flags.contains(OFlag::O_NOFOLLOW),
            access: Access::Read,
            creates: false,
        };
        self.reach(at, lookup, read, |descriptor| {
            self.open_descriptor(descriptor, flags, read)
        })
    }

    /// Opens a real path for reading.
    pub(super) fn read(
        &self,
        real: Real<'_>,
        flags: OFlag,
        caller: Option<&dyn Caller>,
    ) -> Result<Opened, Fault> {
        if sys::bytes(real.path) == b"/dev/tty" {
            return Err(Errno::ENXIO.into());
        }
        let kind = if flags.contains(OFlag::O_DIRECTORY) {
            Kind::Dir
        } else {
            Kind::File
        };
        let object = self.0.planner.object(real, kind, Access::Read)?;
        let zone = match decide::read(self.grant(), &object) {
            // A directory can be opened without `O_DIRECTORY`, and the rules for one differ.
            Err(_) | Ok(Reading::StandIn | Reading::EnvFile)
                if kind == Kind::File && sys::is_dir(real.path) =>
            {
                return self.read(real, flags | OFlag::O_DIRECTORY, caller);
            }
            Err(cause) => return Err(cause.at(real.path, Access::Read).into()),
            Ok(Reading::StandIn) => Zone::Scratch,
            Ok(Reading::EnvFile) => {
                let file = sys::open(real.path, OFlag::O_PATH, Mode::empty())?;
                return self.stand_in(&object, file, caller).map(Opened::File);
            }
            Ok(Reading::Object(zone)) => zone,
        };
        match self.open_in(zone, &object, flags, caller)? {
            Opened::File(file) if kind == Kind::File => {
                let (file, is_reported) = self.filtered(&object, file)?;
                if is_reported && object.place == Place::Project {
                    match caller.filter(|caller| caller.is_git()) {
                        Some(git) => self.pass_over(real.path, git)?,
                        None => self
                            .recorder()
                            .refused(LEFT_OUT.at(real.path, Access::Read).into()),
                    }
                }
                Ok(Opened::File(file))
            }
            opened => Ok(opened),
        }
    }

    /// Opens an object in `zone` without changing any file, and checks what only its inode can tell.
    pub(super) fn open_in(
        &self,
        zone: Zone,
        object: &Object,
        flags: OFlag,
        caller: Option<&dyn Caller>,
    ) -> Result<Opened, Fault> {
        let (path, access) = (object.path.as_path(), access_of(flags));
        let open = |more| sys::open(path, flags.difference(OFlag::O_CREAT) | more, Mode::empty());
        let open_special = || {
            let pin = sys::open(path, OFlag::O_PATH, Mode::empty())?;
            let stat = fstat(&pin)?;
            match zone {
                Zone::Terminal => check_terminal(path, &stat, access, caller)?,
                _ => self.check_inode(object, zone, &stat, access)?,
            }
            reopen(pin, &stat, flags)
        };
        match zone {
            Zone::Unclaimed => return Err(Errno::ENOENT.into()),
            Zone::Terminal => return open_special(),
            Zone::Proc => {
                let check =
                    || procfs::check(path, access, caller).map_err(|cause| cause.at(path, access));
                check()?;
                let file = open(OFlag::empty())?;
                // Check again: the process may have exited before the open, and its id been reused.
                return Ok(check().map(|()| Opened::File(file))?);
            }
            _ if zone == Zone::Device || flags.contains(OFlag::O_DIRECTORY) => {
                return Ok(Opened::File(open(OFlag::empty())?));
            }
            _ => {}
        }
        // Even a non-blocking open of a FIFO wakes its other end, so `stat` comes first wherever a
        // command can make one.
        let is_special = |stat: &FileStat| matches!(Kind::of(stat), Kind::Fifo | Kind::Device);
        let may_wait = !flags.contains(OFlag::O_NONBLOCK);
        if access == Access::Write
            || (zone != Zone::System
                && may_wait
                && sys::stat_in(AT_FDCWD, path).is_ok_and(|stat| is_special(&stat)))
        {
            return open_special();
        }
        let file = open(OFlag::O_NONBLOCK)?;
        let stat = fstat(&file)?;
        if is_special(&stat) {
            return open_special();
        }
        self.check_inode(object, zone, &stat, access)?;
        procfs::check_elsewhere(path, &file)?;
        if may_wait {
            fcntl(&file, FcntlArg::F_SETFL(flags))?;
        }
        Ok(Opened::File(file))
    }

    pub(super) fn check_inode(
        &self,
        object: &Object,
        zone: Zone,
        stat: &FileStat,
        access: Access,
    ) -> Result<(), Fault> {
        let inode = self.0.planner.inode(object, stat)?;
        let checked = decide::inode(self.grant(), &object.path, zone, &inode, access);
        Ok(checked.map_err(|cause| cause.at(&object.path, access))?)
    }

    /// `file`, or a copy of it as its format shows it, and whether such a copy is worth a report.
    pub(super) fn filtered(
        &self,
        object: &Object,
        file: OwnedFd,
    ) -> Result<(OwnedFd, bool), Fault> {
        let planner = &self.0.planner;
        let Some(format) = planner.shown_as(object)? else {
            return Ok((file, false));
        };
        let Some(shown) = planner.shown(&object.path, format, &file)? else {
            return Ok((file, false));
        };
        Ok((
            self.copy_of(&object.path, &shown, &fstat(file)?)?,
            format.is_reported(),
        ))
    }

    /// Opens what one of the command's own descriptors holds: by `open` if it has a path that is
    /// granted, and otherwise only for what the command has it open for already.
    pub(super) fn open_descriptor(
        &self,
        descriptor: Descriptor,
        flags: OFlag,
        open: impl Fn(Real<'_>) -> Result<Opened, Fault>,
    ) -> Result<Opened, Fault> {
        let needs = [
            (flags & OFlag::O_ACCMODE != OFlag::O_WRONLY, Access::Read),
            (access_of(flags) == Access::Write, Access::Write),
        ];
        let is_held = || {
            needs
                .iter()
                .all(|&(needed, access)| !needed || descriptor.is_held_for(access))
                || self.is_own_pipe(&descriptor)
        };
        // Holding it is not enough for a directory, which gives access to its entries, or for a
        // device, which may be the user's terminal.
        let may_repeat = !matches!(Kind::of(&descriptor.stat), Kind::Dir | Kind::Device);
        let outcome = descriptor.path.as_deref().map(|path| open(path.into()));
        let is_ungranted = matches!(&outcome, Some(Err(Fault::Refused(refused))) if matches!(refused.cause, Cause::Ungranted(_)));
        match outcome {
            _ if (outcome.is_none() || is_ungranted) && may_repeat && is_held() => {
                reopen(descriptor.pin, &descriptor.stat, flags)
            }
            None => Err(descriptor.not_held(access_of(flags))),
            Some(outcome) => outcome,
        }
    }

    /// Whether it is a pipe that the command made, which it may reopen from either end. Its
    /// standard streams do not count: writing into its input could feed the shell that started
    /// toolgate.
    fn is_own_pipe(&self, descriptor: &Descriptor) -> bool {
        let is_made_inside = |streams: &Vec<_>| !streams.contains(&sys::identity(&descriptor.stat));
        Kind::of(&descriptor.stat) == Kind::Fifo
            && descriptor.path.is_none()
            && self.0.streams.get().is_some_and(is_made_inside)
            && [Access::Read, Access::Write]
                .into_iter()
                .any(|access| descriptor.is_held_for(access))
    }
}

/// `O_TRUNC` truncates even with `O_RDONLY`.
pub fn access_of(flags: OFlag) -> Access {
    if flags.intersects(OFlag::O_ACCMODE | OFlag::O_TRUNC | OFlag::O_CREAT) {
        Access::Write
    } else {
        Access::Read
    }
}

/// Refuses a pseudo-terminal that this call did not make.
pub fn check_terminal(
    path: &Path,
    stat: &FileStat,
    access: Access,
    caller: Option<&dyn Caller>,
) -> Result<(), Fault> {
    let is_own = caller.is_some_and(|caller| caller.owns_terminal(stat));
    is_own
        .then_some(())
        .ok_or_else(|| OUTSIDE.at(path, access).into())
}

fn reopen(pin: OwnedFd, stat: &FileStat, flags: OFlag) -> Result<Opened, Fault> {
    if Kind::of(stat) == Kind::Fifo && !flags.contains(OFlag::O_NONBLOCK) {
        return Ok(Opened::Fifo(pin));
    }
    Ok(Opened::File(sys::reopen(pin, flags)?))
}
