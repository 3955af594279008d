//! The user's keyboard, in raw mode for as long as a command has it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp, tcsetattr,
};

const CTRL_C: u8 = 0x03;

/// A terminal in raw mode. Dropping this puts it back as it was.
#[derive(Debug)]
pub(super) struct Keyboard {
    terminal: File,
    pub(super) usual: Termios,
    _lock: Option<File>,
}

impl Keyboard {
    /// `None` while this is a shell's background job, or while another toolgate has the terminal,
    /// as under `make -j`: that one's raw mode would be taken for the usual one.
    pub(super) fn take(terminal: &File) -> io::Result<Option<Self>> {
        if tcgetpgrp(terminal).is_ok_and(|group| group != rustix::process::getpgrp()) {
            return Ok(None);
        }
        // Opened afresh, since processes that inherit one description share its lock.
        let lock = File::options()
            .read(true)
            .custom_flags((OFlag::O_NOCTTY | OFlag::O_NONBLOCK).bits())
            .open(format!("/proc/self/fd/{}", terminal.as_raw_fd()))
            .ok();
        if lock.as_ref().is_some_and(|lock| lock.try_lock().is_err()) {
            return Ok(None);
        }
        let keyboard = Self {
            usual: tcgetattr(terminal)?,
            terminal: terminal.try_clone()?,
            _lock: lock,
        };
        keyboard.make_raw()?;
        Ok(Some(keyboard))
    }

    pub(super) fn make_raw(&self) -> io::Result<()> {
        let mut raw = self.usual.clone();
        raw.make_raw();
        self.set(&raw)
    }

    /// Lets a line be typed and edited. Ctrl-C ends the line, and so refuses one call and not the whole run.
    pub(super) fn make_cooked(&self) -> io::Result<()> {
        let mut cooked = self.usual.clone();
        cooked.local_modes.remove(LocalModes::ISIG);
        cooked.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
        self.set(&cooked)
    }

    fn set(&self, settings: &Termios) -> io::Result<()> {
        Ok(tcsetattr(&self.terminal, OptionalActions::Now, settings)?)
    }

    /// What has been typed, or is within `patience`. The terminal is shared with the user's shell,
    /// so it is never made non-blocking.
    pub(super) fn read(&self, patience: Duration) -> io::Result<Vec<u8>> {
        let mut waiting = [PollFd::new(self.terminal.as_fd(), PollFlags::POLLIN)];
        let patience = PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX);
        loop {
            match poll(&mut waiting, patience) {
                Ok(0) => return Ok(Vec::new()),
                Err(Errno::EINTR) => continue,
                ready => ready?,
            };
            let mut keys = vec![0; 4096];
            return match (&self.terminal).read(&mut keys)? {
                0 => Err(io::ErrorKind::UnexpectedEof.into()),
                len => Ok(keys.drain(..len).collect()),
            };
        }
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        // It fails only if the terminal is gone.
        let _ = self.set(&self.usual);
    }
}

/// How many answers to the queries that the filter passes are among `keys`.
pub(super) fn count_answers(keys: &[u8]) -> usize {
    let is_answer = |sequence: &&[u8]| {
        let rest = sequence.strip_prefix(b"[").unwrap_or_default();
        let last = rest.iter().find(|byte| !b"?;0123456789".contains(byte));
        matches!(last, Some(b'R' | b'c'))
    };
    let sequences = keys.split(|byte| *byte == 0x1b).skip(1);
    sequences.filter(is_answer).count()
}
