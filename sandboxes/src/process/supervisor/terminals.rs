//! Pseudo-terminals. A command may make its own, and reaches nobody else's.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::NixPath;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::{FileStat, Mode, fstat};

use super::Supervisor;
use super::request::Request;
use crate::process::sys;
use crate::process::tree::stat_column;
use crate::sys::fd_path;

/// The column of `/proc/PID/stat` that has the controlling terminal's device number.
const CONTROLLING_TERMINAL: usize = 7;

/// The slaves of the terminals that one call made, by device number.
///
/// Each is held by an `O_PATH` descriptor, since its number passes to another program's terminal once it
/// is closed. The descriptor then refers to an unlinked inode, which cannot be opened.
#[derive(Debug, Default)]
pub struct Terminals(HashMap<libc::dev_t, OwnedFd>);

impl Terminals {
    /// Whether `stat` describes one of the call's terminals.
    pub fn holds(&self, stat: &FileStat) -> bool {
        let pinned = self.0.get(&stat.st_rdev).and_then(|pin| fstat(pin).ok());
        pinned.is_some_and(|own| {
            own.st_nlink > 0 && (own.st_dev, own.st_ino) == (stat.st_dev, stat.st_ino)
        })
    }

    fn make(&mut self, flags: OFlag) -> nix::Result<OwnedFd> {
        let master = open("/dev/ptmx", flags, Mode::empty())?;
        self.add(sys::terminal_path(&master)?.as_c_str())?;
        Ok(master)
    }

    fn add(&mut self, slave: &(impl NixPath + ?Sized)) -> nix::Result<()> {
        let pin = open(slave, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        self.0.insert(fstat(&pin)?.st_rdev, pin);
        Ok(())
    }
}

impl Supervisor {
    /// Counts a terminal that the engine made for the command among the call's own.
    pub fn adopt_terminal(&self, slave: &OwnedFd) {
        // If this fails, the command keeps its descriptors, but cannot open the terminal by name.
        let _ = self.terminals.lock().add(&fd_path(slave));
    }
}

impl Request<'_> {
    /// Opens `path` if it is `/dev/tty` or `/dev/ptmx`, whose meaning depends on who opens it.
    pub fn open_terminal(&self, path: &Path, flags: OFlag) -> Option<nix::Result<OwnedFd>> {
        let flags = flags - OFlag::O_CREAT - OFlag::O_TRUNC - OFlag::O_NOFOLLOW;
        match path.as_os_str().as_encoded_bytes() {
            b"/dev/ptmx" | b"/dev/pts/ptmx" => Some(self.supervisor.terminals.lock().make(flags)),
            b"/dev/tty" => Some(self.open_controlling_terminal(flags)),
            _ => None,
        }
    }

    fn open_controlling_terminal(&self, flags: OFlag) -> nix::Result<OwnedFd> {
        let terminals = self.supervisor.terminals.lock();
        // Every shell opens `/dev/tty` as it starts, so a call with no terminal is answered without
        // reading `/proc`.
        let device = (!terminals.0.is_empty())
            .then(|| stat_column(self.notification.thread, CONTROLLING_TERMINAL))
            .flatten();
        let pin = device
            .and_then(|device| terminals.0.get(&device))
            .ok_or(Errno::ENXIO)?;
        open(&fd_path(pin), flags, Mode::empty())
    }
}
