//! A pseudo-terminal of a command's own.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, OutputModes, Winsize, tcgetattr, tcsetattr, tcsetwinsize};
use tokio::net::unix::pipe::Sender;

/// The initial size, which stays unless the user's terminal gives another.
const SIZE: Winsize = Winsize {
    ws_row: 24,
    ws_col: 80,
    ws_xpixel: 0,
    ws_ypixel: 0,
};

/// Both ends of a pty. The slave is kept open here, or the master would hang up whenever the command closed it.
#[derive(Debug)]
pub(crate) struct Pty {
    pub(crate) master: File,
    pub(crate) slave: OwnedFd,
}

impl Pty {
    pub(crate) fn open() -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        let slave = ioctl_tiocgptpeer(&master, flags)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        tcsetwinsize(&master, SIZE)?;
        Ok(Self {
            master: master.into(),
            slave,
        })
    }

    /// A pty that does not turn LF into CRLF, for output that is read as text.
    pub(crate) fn for_text() -> io::Result<Self> {
        let pty = Self::open()?;
        let mut settings = tcgetattr(&pty.slave)?;
        settings.output_modes.remove(OutputModes::ONLCR);
        tcsetattr(&pty.slave, OptionalActions::Now, &settings)?;
        Ok(pty)
    }

    /// What is written here is typed into the terminal.
    pub(crate) fn keys(&self) -> io::Result<Sender> {
        Sender::from_file_unchecked(self.master.try_clone()?)
    }
}
