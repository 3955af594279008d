//! Opening. This is the hot path: a plain read costs two to four system calls.

use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, FcntlArg, OFlag, fcntl};
use nix::sys::stat::{FileStat, Mode, fstat};
use toolgate_policy::Access;
use toolgate_policy::grant::{self, within};

use super::fault::{Bar, Expect, Fault};
use super::judge::{self, OUTSIDE, Terms, Zone};
use super::pin::check_terminal;
use super::procfs::{self, Descriptor};
use super::resolve::{self, Target};
use super::sys::{self, Kind};
use super::{At, Call, Caller, Opened, PathError, Sandbox};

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

pub(super) const SET_ID: Bar = Bar::Never("setuid and setgid files cannot be made");

/// The arguments of one `open`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Request<'a> {
    pub(super) flags: OFlag,
    pub(super) mode: Mode,
    caller: Option<&'a dyn Caller>,
}

impl Request<'_> {
    pub(super) fn has(&self, flags: OFlag) -> bool {
        self.flags.contains(flags)
    }

    pub(super) fn reads(&self) -> bool {
        self.flags & OFlag::O_ACCMODE != OFlag::O_WRONLY
    }

    /// `O_TRUNC` truncates even with `O_RDONLY`.
    pub(super) fn writes(&self) -> bool {
        self.flags
            .intersects(OFlag::O_ACCMODE | OFlag::O_TRUNC | OFlag::O_CREAT)
    }

    pub(super) fn is_exclusive(&self) -> bool {
        self.has(OFlag::O_CREAT | OFlag::O_EXCL)
    }

    fn access(&self) -> Access {
        if self.writes() {
            Access::Write
        } else {
            Access::Read
        }
    }

    fn expects(&self) -> Expect {
        match (self.has(OFlag::O_CREAT), self.has(OFlag::O_EXCL)) {
            (true, true) => Expect::Absent,
            (true, false) => Expect::Either,
            (false, _) => Expect::Present,
        }
    }

    fn with(self, flags: OFlag) -> Self {
        Self {
            flags: self.flags | flags,
            ..self
        }
    }
}

impl Sandbox {
    /// `openat`. It blocks where that would, as on a FIFO without `O_NONBLOCK`.
    pub fn open(&self, at: At<'_>, flags: OFlag, mode: Mode) -> Result<OwnedFd, PathError> {
        match self.open_now(at, flags, mode)? {
            Opened::File(file) => Ok(file),
            Opened::Fifo(pin) => Ok(sys::reopen(pin, flags).map_err(std::io::Error::from)?),
        }
    }

    /// `openat`, which leaves any waiting for a FIFO to the caller.
    pub fn open_now(&self, at: At<'_>, flags: OFlag, mode: Mode) -> Result<Opened, PathError> {
        if flags.contains(OFlag::O_PATH) {
            return self
                .pin(at, !flags.contains(OFlag::O_NOFOLLOW), Access::Read)
                .map(Opened::File);
        }
        let makes = flags.contains(OFlag::O_CREAT) || flags.contains(OFlag::O_TMPFILE);
        let mode = if makes {
            Mode::from_bits_truncate(mode.bits())
        } else {
            Mode::empty()
        };
        let mut request = Request {
            flags: flags & KNOWN_FLAGS | OFlag::O_NOCTTY,
            mode,
            caller: at.caller,
        };
        let call = &self.0;
        call.serve(at.caller, || {
            if resolve::demands_dir(at.path) {
                if request.has(OFlag::O_CREAT) {
                    return Err(Errno::EISDIR.into());
                }
                request.flags = request.flags.difference(OFlag::O_NOFOLLOW) | OFlag::O_DIRECTORY;
            }
            let _turn = request.writes().then(|| call.take_turn());
            let follow = !request.has(OFlag::O_NOFOLLOW) && !request.is_exclusive();
            call.reach(
                at,
                (follow, request.access(), request.expects()),
                |path| call.open_path(path, request),
                |descriptor| call.open_descriptor(descriptor, request),
            )
        })
    }

    /// Opens a real path for reading, and never so that a read would wait. A symlink anywhere in
    /// it gives `ELOOP`, so the object is the one at the path that a tool's rules were asked about.
    pub fn open_exactly(&self, path: &Path) -> Result<Opened, PathError> {
        let request = Request {
            flags: OFlag::O_RDONLY | OFlag::O_NOCTTY,
            mode: Mode::empty(),
            caller: None,
        };
        self.0.serve(None, || {
            let opened = match self.0.open_path(path, request) {
                // `/proc/self`, which has no real path that a tool may open.
                Err(fault) if fault.is(Errno::ELOOP) && within(path, Path::new("/proc")) => {
                    return Err(OUTSIDE.at(path, Access::Read));
                }
                opened => opened?,
            };
            if let Opened::File(file) = &opened {
                fcntl(file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            }
            Ok(opened)
        })
    }
}

impl Call {
    /// Applies `on_path` to the real path of `at`, trying first whether its spelling is that already.
    /// `on_path` must not follow symlinks, and must say `ELOOP` when it meets one.
    pub(super) fn reach<T>(
        &self,
        at: At<'_>,
        (follow, access, expect): (bool, Access, Expect),
        on_path: impl Fn(&Path) -> Result<T, Fault>,
        on_descriptor: impl FnOnce(Descriptor) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let full = self.absolute(at)?;
        if let Some(guess) = resolve::guess(&full) {
            let caches = self.caches_holding(&guess);
            match on_path(&guess) {
                Err(fault) if fault.may_be_symlink() => {
                    if let (Some(caches), Access::Write) = (caches, access) {
                        self.unshare(caches, &guess)?;
                    }
                }
                Err(fault)
                    if fault.is(Errno::ENOENT)
                        && access == Access::Read
                        && caches.is_some_and(|caches| caches.relink(&guess)) => {}
                Err(Fault::Barred {
                    bar: Bar::Protected(_),
                    ..
                }) if self.is_opened_by_real_name(&guess, access) => {}
                outcome => return outcome,
            }
        } else if expect == Expect::Present && resolve::is_missing(&full, follow) {
            return Err(Errno::ENOENT.into());
        }
        match resolve::resolve(&full, follow, at.caller)? {
            Target::Path(path) => on_path(&path),
            Target::Descriptor(link) => on_descriptor(Descriptor::pin(link)?),
        }
    }

    /// Whether a protected spelling is a symlink to what a grant names or a filter serves, as `~/.npmrc` often is.
    fn is_opened_by_real_name(&self, spelling: &Path, access: Access) -> bool {
        let real = grant::resolve(spelling);

        let is_filtered = access == Access::Read && self.listed_format(&real).is_some();
        real != spelling && (is_filtered || self.grant.names(Path::new("/"), &real, access))
    }

    fn open_path(&self, path: &Path, request: Request<'_>) -> Result<Opened, Fault> {
        if sys::bytes(path) == b"/dev/tty" {
            return Err(Errno::ENXIO.into());
        }
        if request.mode.intersects(Mode::S_ISUID | Mode::S_ISGID) {
            return Err(SET_ID.at(path, Access::Write));
        }
        if request.has(OFlag::O_TMPFILE) {
            let inside = self.allow(&path.join("unnamed"), Kind::File, Access::Write);
            inside.map_err(|bar| bar.unless_futile(path, Access::Write, Expect::Present))?;
            return Ok(Opened::File(sys::open(path, request.flags, request.mode)?));
        }
        if request.writes() {
            let as_is = Request {
                flags: request.flags.difference(OFlag::O_CREAT),
                mode: Mode::empty(),
                ..request
            };
            // `flock` asks to create a file that it only reads.
            let only_reads = !as_is.writes() && !request.is_exclusive() && sys::is_real(path);
            return if only_reads {
                self.open_path(path, as_is)
            } else {
                self.open_to_write(path, request)
            };
        }
        let kind = if request.has(OFlag::O_DIRECTORY) {
            Kind::Dir
        } else {
            Kind::File
        };
        match self.readable(path, kind) {
            Ok(zone) => match self.open_in(zone, path, request)? {
                Opened::File(file) if kind == Kind::File => {
                    self.note_filtering(path, zone);
                    self.without_credentials(path, zone, file).map(Opened::File)
                }
                opened => Ok(opened),
            },
            Err(_) if kind == Kind::File && judge::is_dir(path) => {
                self.open_path(path, request.with(OFlag::O_DIRECTORY))
            }
            Err(Bar::Protected(_)) if let Some(settings) = self.settings_only(path)? => {
                Ok(Opened::File(settings))
            }
            Err(bar) => Err(bar.unless_futile(path, Access::Read, Expect::Present)),
        }
    }

    fn open_to_write(&self, path: &Path, request: Request<'_>) -> Result<Opened, Fault> {
        let barred = |access| move |bar: Bar| bar.unless_futile(path, access, request.expects());
        let Terms { zone, vetted } = self
            .writable(path, Kind::File)
            .map_err(barred(Access::Write))?;
        if request.reads() && !request.is_exclusive() {
            self.readable(path, Kind::File)
                .map_err(barred(Access::Read))?;
        }
        if matches!(zone, Zone::Device | Zone::Terminal | Zone::Proc) {
            return self.open_in(zone, path, request);
        }
        let opened = if let Some(role) = vetted {
            self.creating(path, || self.open_vetted(path, role, request))
                .map(Opened::File)?
        } else {
            self.keep_credentials(path).map_err(barred(Access::Write))?;
            let opened = match zone {
                // Exclusive, or another program could make it first and so have its file opened.
                Zone::Vacant
                    if request.has(OFlag::O_CREAT) && judge::shared_entry(path) == Some(path) =>
                {
                    self.creating(path, || {
                        self.open_in(Zone::Granted, path, request.with(OFlag::O_EXCL))
                    })?
                }
                _ if request.has(OFlag::O_CREAT) => {
                    self.before_making(path)?;
                    self.open_in(zone, path, request)?
                }
                _ => self.open_in(zone, path, request)?,
            };
            if let Opened::File(file) = &opened {
                self.note_authored(path, file)?;
            }
            opened
        };
        match opened {
            Opened::Fifo(_) => {}
            Opened::File(_) if request.is_exclusive() && zone != Zone::Scratch => {
                self.recorder.made(path)
            }
            Opened::File(_) => self.note_changed(path, zone),
        }
        Ok(opened)
    }

    /// Opens a path that has been judged to lie in `zone`, and checks what only the object can tell.
    fn open_in(&self, zone: Zone, path: &Path, request: Request<'_>) -> Result<Opened, Fault> {
        let access = request.access();
        let open = |flags| sys::open(path, request.flags | flags, request.mode);
        match zone {
            Zone::Vacant => return Err(Errno::ENOENT.into()),
            Zone::Device => return Ok(Opened::File(open(OFlag::empty())?)),
            Zone::Proc => {
                let barred = |bar: Bar| match sys::pin(path) {
                    Ok(_) => bar.at(path, access),
                    Err(errno) => errno.into(),
                };
                let check = || procfs::check(path, access, request.caller).map_err(barred);
                check()?;
                let file = open(OFlag::empty())?;
                // The process may have ended meanwhile, and its number gone to another.
                return check().map(|()| Opened::File(file));
            }
            Zone::Terminal => return self.open_special(zone, path, request),
            _ if request.has(OFlag::O_DIRECTORY) || request.is_exclusive() => {
                return Ok(Opened::File(open(OFlag::empty())?));
            }
            _ => {}
        }
        // Merely opening a FIFO wakes its other end, so look first wherever a command can make one.
        let is_special = |stat: &FileStat| matches!(Kind::of(stat), Kind::Fifo | Kind::Device);
        let may_wait = !request.has(OFlag::O_NONBLOCK);
        if zone != Zone::System
            && (may_wait || request.writes())
            && let Ok(stat) = sys::stat_in(AT_FDCWD, path)
        {
            if is_special(&stat) {
                return self.open_special(zone, path, request);
            }
            if request.writes() {
                // Before `O_TRUNC` takes effect.
                self.check_object(zone, path, &stat, access)?;
            }
        }
        let file = open(OFlag::O_NONBLOCK)?;
        let stat = fstat(&file)?;
        if is_special(&stat) {
            return self.open_special(zone, path, request);
        }
        self.check_object(zone, path, &stat, access)?;
        procfs::check_elsewhere(path, &file)?;
        if may_wait {
            fcntl(&file, FcntlArg::F_SETFL(request.flags))?;
        }
        Ok(Opened::File(file))
    }

    /// Opens a FIFO or a device by way of a pin, so that it is judged before it is touched.
    fn open_special(&self, zone: Zone, path: &Path, request: Request<'_>) -> Result<Opened, Fault> {
        let pin = sys::open(path, OFlag::O_PATH, Mode::empty())?;
        let stat = fstat(&pin)?;
        if zone == Zone::Terminal {
            check_terminal(path, &stat, request.access(), request.caller)?;
        } else {
            self.check_object(zone, path, &stat, request.access())?;
        }
        reopen(pin, &stat, request)
    }

    fn open_descriptor(
        &self,
        descriptor: Descriptor,
        request: Request<'_>,
    ) -> Result<Opened, Fault> {
        let needs = [
            (request.reads(), Access::Read),
            (request.writes(), Access::Write),
        ];
        let is_held = || {
            needs
                .iter()
                .all(|&(needed, access)| !needed || descriptor.is_held_for(access))
                || self.is_own_pipe(&descriptor)
        };
        // A directory's descriptor is a way to the names in it, and a terminal may be the user's.
        let may_repeat = !matches!(Kind::of(&descriptor.stat), Kind::Dir | Kind::Device);
        match descriptor
            .path
            .as_deref()
            .map(|path| self.open_path(path, request))
        {
            None
            | Some(Err(Fault::Barred {
                bar: Bar::Ungranted(_),
                ..
            })) if may_repeat && is_held() => reopen(descriptor.pin, &descriptor.stat, request),
            None => Err(descriptor.not_held(request.access())),
            Some(outcome) => outcome,
        }
    }

    /// Writing into the pipe behind standard input, by contrast, could feed the shell that started toolgate.
    fn is_own_pipe(&self, descriptor: &Descriptor) -> bool {
        let is_made_inside = |streams: &Vec<_>| !streams.contains(&sys::identity(&descriptor.stat));
        Kind::of(&descriptor.stat) == Kind::Fifo
            && descriptor.path.is_none()
            && self.streams.get().is_some_and(is_made_inside)
            && [Access::Read, Access::Write]
                .into_iter()
                .any(|access| descriptor.is_held_for(access))
    }

    pub(super) fn note_removed(&self, path: &Path, zone: Zone) {
        if zone != Zone::Scratch {
            self.recorder.removed(path);
        }
    }

    pub(super) fn note_changed(&self, path: &Path, zone: Zone) {
        if zone != Zone::Scratch {
            self.recorder.changed(path);
        }
    }
}

fn reopen(pin: OwnedFd, stat: &FileStat, request: Request<'_>) -> Result<Opened, Fault> {
    if Kind::of(stat) == Kind::Fifo && !request.has(OFlag::O_NONBLOCK) {
        return Ok(Opened::Fifo(pin));
    }
    Ok(Opened::File(sys::reopen(pin, request.flags)?))
}
