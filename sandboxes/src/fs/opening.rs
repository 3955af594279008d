//! Opening a file for a call: the file itself, or a draft of it.

use std::io;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, fstat};
use nix::sys::time::TimeSpec;
use toolgate_policy::Access;

use super::caller::{At, Caller};
use super::decide::{self, Zone};
use super::facts::{Metadata, Opened, Operation, Place};
use super::reader::access_of;
use super::resolve::{self, Lookup, Real};
use super::sandbox::Sandbox;
use crate::fault::{Fault, PathError};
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
            self.flush_drafts(false);
            let read = |real: Real<'_>| self.read_own(real, flags, at.caller);
            return self.recorded(at.caller, self.open_read_only(at, flags, read));
        }
        let lookup = Lookup {
            follow: !flags.contains(OFlag::O_NOFOLLOW)
                && !flags.contains(OFlag::O_CREAT | OFlag::O_EXCL),
            access: Access::Write,
            creates,
        };
        let open = |real: Real<'_>| match self.open_to_write(real, flags, mode, at.caller) {
            // A program outside the sandbox created the file between the plan and the open, so plan
            // again.
            Err(fault) if fault.is(Errno::EEXIST) && !flags.contains(OFlag::O_EXCL) => {
                self.open_to_write(real, flags, mode, at.caller)
            }
            opened => opened,
        };
        self.change(at.caller, || {
            self.reach(at, lookup, open, |descriptor| {
                self.open_descriptor(descriptor, flags, open)
            })
        })
    }

    /// Opens a real path with flags that can change it: the file itself, a draft, or a trial's
    /// copy.
    pub(super) fn open_to_write(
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
            return opened(self.run(planner.open_tmpfile(path, flags, mode)?)?);
        }
        if let Some(draft) = self.open_draft(path, flags, mode, caller)? {
            return Ok(Opened::File(draft));
        }
        let found = match sys::pin(path) {
            Ok(pin) => Some((fstat(&pin)?, pin)).map(|(stat, pin)| (pin, stat)),
            Err(Errno::ENOENT) if flags.contains(OFlag::O_CREAT) => None,
            // Go on to the decision, whose refusal explains more than a bare `EACCES`.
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
            // `O_RDONLY | O_CREAT` on an existing file, as flock(1) uses, is only a read.
            Some(_) if access_of(as_is) == Access::Read => return self.read(real, as_is, caller),
            Some(Kind::Dir) => return Err(Errno::EISDIR.into()),
            _ => {}
        }
        let object = planner.target(real, Kind::File, stat)?;
        if stat.is_some_and(|stat| Kind::of(stat) != Kind::File) || object.place == Place::Proc {
            // Writing to a device, a FIFO or `/proc` changes no file.
            let reads = (flags & OFlag::O_ACCMODE != OFlag::O_WRONLY).then_some(Access::Read);
            let judge = |access| {
                decide::direct_access(self.grant(), &object, access)
                    .map_err(|cause| cause.at(path, access))
            };
            let zone: Zone = judge(Access::Write)?;
            reads.map(judge).transpose()?;
            return self.open_in(zone, &object, flags, caller);
        }
        let hides = planner
            .shown_as(&object)?
            .is_some_and(|format| format.hides());
        let tracks_author = object.vetting.is_some() || hides;
        let is_rewritten = object.is_own_env_file && found.is_some();
        let plan = planner.open(object, found, flags, mode)?;
        // For a vetted file the command gets a draft. This says whether the file is new.
        let reserved = match plan.operation {
            Operation::Reserve(made) => Some(made.is_some()),
            _ => None,
        };
        if reserved.is_some() {
            self.drafts.check_room()?;
        }
        let file = match (self.run(plan), reserved) {
            (Err(fault), _) if self.holds(&fault, path, Kind::File) => {
                self.open_held(path, flags, mode)?
            }
            (Err(fault @ Fault::Refused(_)), _) => {
                self.open_for_trial(path, flags)?.ok_or(fault)?
            }
            (Err(fault), _) => return Err(fault),
            (Ok(_), Some(is_new)) => {
                // `make` asks `stat` whether a rule has changed `build.env`, before the draft is stored.
                if is_rewritten {
                    let (pin, now) = (sys::pin(path)?, Metadata::Times([TimeSpec::UTIME_NOW; 2]));
                    let stat = fstat(&pin)?;
                    self.run(planner.set_metadata(real, pin, &stat, &now)?)?;
                }
                let made = is_new.then(|| sys::stat(path)).transpose()?;
                self.start_draft(path, flags, made, mode)?
            }
            (Ok(file), None) => {
                if let Some(file) = file.as_ref().filter(|_| tracks_author) {
                    planner.note_authored(file)?;
                }
                return opened(file);
            }
        };
        Ok(Opened::File(file))
    }

    /// Opens a real path for reading. The call's draft of it, if it has one, comes before the file.
    pub(super) fn read_own(
        &self,
        real: Real<'_>,
        flags: OFlag,
        caller: Option<&dyn Caller>,
    ) -> Result<Opened, Fault> {
        let own = match self.open_draft(real.path, flags, Mode::empty(), caller)? {
            None => self.instructions_for_git(real.path, flags, caller)?,
            draft => draft,
        };
        own.map_or_else(
            || self.read(real, flags, caller),
            |file| Ok(Opened::File(file)),
        )
    }
}
