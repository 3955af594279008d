//! Opening, making, moving and removing files, all of which the sandbox does on the command's behalf.

use std::ffi::c_int;
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, RenameFlags, SpliceFFlags, fcntl, open, tee};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::{Mode, SFlag, mknodat, umask};
use nix::unistd::{gettid, pipe2};

use super::reply::{Answer, DONE, Failure, Reply};
use super::request::{PathArguments, Request};
use crate::Op;
use crate::fs::Opened;
use crate::process::filter::COPY_DESCRIPTORS;
use crate::process::sys;
use crate::sys::fd_path;

impl Request<'_> {
    pub fn open(&self, path: PathArguments, flags: u64, mode: u64) -> Answer {
        let named = self.absolute_path(path)?;
        let asked = OFlag::from_bits_truncate(flags as c_int);
        let close_on_exec = asked.contains(OFlag::O_CLOEXEC);
        // Without `O_NOCTTY` the engine could take a terminal as its own, and die when that closes.
        let flags = asked | OFlag::O_CLOEXEC | OFlag::O_NOCTTY;
        let open = |mode| Ok(self.sandbox().open_now(self.at(&named), flags, mode)?);
        let opened = match self.open_terminal(&named, flags) {
            Some(terminal) => Opened::File(terminal?),
            None if flags.contains(OFlag::O_CREAT) || flags.contains(OFlag::O_TMPFILE) => {
                self.with_umask(mode, open)?
            }
            None => open(Mode::empty())?,
        };
        match opened {
            Opened::File(fd)
                if self.sandbox().is_copy(&fd)
                    && let Some(number) =
                        self.add_fd_among(COPY_DESCRIPTORS, &fd, close_on_exec) =>
            {
                Ok(Reply::Value(number.into()))
            }
            Opened::File(fd) => Ok(Reply::Descriptor { fd, close_on_exec }),
            Opened::Fifo(pin) => open_fifo(pin, flags, close_on_exec),
        }
    }

    pub fn make_dir(&self, path: PathArguments, mode: u64) -> Answer {
        let named = self.absolute_path(path)?;
        // Installers call `mkdir` for each file's directory, so most of these calls take this fast path.
        if self.sandbox().certainly_exists(&named) {
            return Err(Errno::EEXIST.into());
        }
        self.with_umask(mode, |mode| {
            Ok(self.sandbox().make_dir(self.at(&named), mode)?)
        })?;
        DONE
    }

    pub fn make_node(&self, path: PathArguments, mode: u64) -> Answer {
        let named = self.absolute_path(path)?;
        let kind = SFlag::from_bits_truncate(mode as libc::mode_t & libc::S_IFMT);
        if kind == SFlag::S_IFCHR || kind == SFlag::S_IFBLK {
            let path = self.sandbox().locate(self.at(&named))?;
            return Err(self.refuse(Op::Write, path.display(), "no sandbox makes devices"));
        }
        self.with_umask(mode, |mode| {
            Ok(self.sandbox().make_node(self.at(&named), |dir, name| {
                Ok(mknodat(dir, name, kind, mode, 0)?)
            })?)
        })?;
        DONE
    }

    pub fn remove(&self, path: PathArguments, flags: u64) -> Answer {
        let directory = match flags as c_int {
            0 => false,
            libc::AT_REMOVEDIR => true,
            _ => return Err(Errno::EINVAL.into()),
        };
        self.sandbox()
            .remove(self.at(&self.absolute_path(path)?), directory)?;
        DONE
    }

    pub fn rename(&self, from: PathArguments, to: PathArguments, flags: u64) -> Answer {
        // A whiteout is a device node.
        let flags = RenameFlags::from_bits(flags as u32)
            .filter(|flags| !flags.contains(RenameFlags::RENAME_WHITEOUT));
        let (from, to) = (self.absolute_path(from)?, self.absolute_path(to)?);
        self.sandbox()
            .rename(self.at(&from), self.at(&to), flags.ok_or(Errno::EINVAL)?)?;
        DONE
    }

    pub fn link(&self, from: PathArguments, to: PathArguments, flags: u64) -> Answer {
        let (from, follow) =
            self.absolute_path_with(from, flags, flags as c_int & libc::AT_SYMLINK_FOLLOW != 0)?;
        self.sandbox()
            .link(self.at(&from), follow, self.at(&self.absolute_path(to)?))?;
        DONE
    }

    pub fn symlink(&self, target: u64, path: PathArguments) -> Answer {
        self.sandbox()
            .symlink(&self.path(target)?, self.at(&self.absolute_path(path)?))?;
        DONE
    }

    /// The caller's umask.
    pub fn umask(&self) -> nix::Result<Mode> {
        self.supervisor.proc_files.umask(self.notification.thread)
    }

    /// Has `make` create something with the mode that the caller would have got. It never gets
    /// set-user-id or set-group-id, which would outlast the sandbox.
    fn with_umask<T>(
        &self,
        mode: u64,
        make: impl FnOnce(Mode) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mode = Mode::from_bits_truncate(mode as libc::mode_t) - Mode::S_ISUID - Mode::S_ISGID;
        let theirs = self.umask()?;
        let ours = || self.supervisor.proc_files.umask(gettid());
        let ours = *self
            .supervisor
            .umask
            .get_or_init(|| ours().unwrap_or(Mode::all()));
        // Threads share one umask. Where the engine's gives another mode than the caller's, a task with
        // its own does the work.
        if mode - theirs == mode - ours {
            return make(mode);
        }
        sys::with_private_fs(|| {
            umask(theirs);
            make(mode)
        })?
    }
}

/// Opens a FIFO as `open` would, waiting for its other end, but without blocking the supervisor.
fn open_fifo(pin: OwnedFd, flags: OFlag, close_on_exec: bool) -> Answer {
    let flags = flags - OFlag::O_CREAT - OFlag::O_EXCL - OFlag::O_NOFOLLOW - OFlag::O_TRUNC;
    let reading = flags & OFlag::O_ACCMODE == OFlag::O_RDONLY;
    let mut held = None;
    Ok(Reply::Later(Box::new(move || {
        let reopen = || open(&fd_path(&pin), flags | OFlag::O_NONBLOCK, Mode::empty());
        let fd = match held.take().map_or_else(reopen, Ok) {
            // The FIFO is being opened for writing, and has no reader yet.
            Err(Errno::ENXIO) => return Ok(None),
            opened => opened?,
        };
        if reading && !has_had_writer(&fd)? {
            held = Some(fd);
            return Ok(None);
        }
        fcntl(&fd, FcntlArg::F_SETFL(flags))?;
        Ok(Some(Reply::Descriptor { fd, close_on_exec }))
    })))
}

/// Whether a writer has opened the FIFO since `reader` did. Nothing is taken out of it.
fn has_had_writer(reader: &OwnedFd) -> nix::Result<bool> {
    // Copying from an empty pipe gives 0 if it has no writer, and would block if it has one.
    let (_unread, scratch) = pipe2(OFlag::O_CLOEXEC)?;
    let silent = tee(reader, scratch, 1, SpliceFFlags::SPLICE_F_NONBLOCK) == Ok(0);
    // A writer that came and went leaves a hang-up.
    let mut hang_up = [PollFd::new(reader.as_fd(), PollFlags::POLLIN)];
    Ok(!silent || poll(&mut hang_up, PollTimeout::ZERO)? > 0)
}
