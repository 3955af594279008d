//! A pseudo-terminal of a command's own.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, OutputModes, Winsize, tcgetattr, tcsetattr, tcsetwinsize};
use tokio::net::unix::pipe::Sender;

/// The size of a terminal that follows no other.
const SIZE: Winsize = Winsize {
    ws_row: 24,
    ws_col: 80,
    ws_xpixel: 0,
    ws_ypixel: 0,
};

/// Both ends. The command's is kept open too, or ours would hang up whenever the command closed it.
#[derive(Debug)]
pub(crate) struct Pty {
    pub(crate) ours: File,
    pub(crate) commands: OwnedFd,
}

impl Pty {
    pub(crate) fn open() -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = openpt(flags)?;
        unlockpt(&ours)?;
        let commands = ioctl_tiocgptpeer(&ours, flags)?;
        rustix::io::ioctl_fionbio(&ours, true)?;
        tcsetwinsize(&ours, SIZE)?;
        Ok(Self {
            ours: ours.into(),
            commands,
        })
    }

    /// One whose lines end in a plain line feed, for output that is read as text.
    pub(crate) fn for_text() -> io::Result<Self> {
        let pty = Self::open()?;
        let mut settings = tcgetattr(&pty.commands)?;
        settings.output_modes.remove(OutputModes::ONLCR);
        tcsetattr(&pty.commands, OptionalActions::Now, &settings)?;
        Ok(pty)
    }

    /// What is written here is typed into the terminal.
    pub(crate) fn keys(&self) -> io::Result<Sender> {
        Sender::from_file_unchecked(self.ours.try_clone()?)
    }
}
