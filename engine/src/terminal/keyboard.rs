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
    /// The settings to restore.
    pub(super) saved: Termios,
    _lock: Option<File>,
}

impl Keyboard {
    /// `None` while this process is a background job, or while another toolgate has the terminal, as
    /// under `make -j`: its raw mode would be saved as the settings to restore.
    pub(super) fn take(terminal: &File) -> io::Result<Option<Self>> {
        if tcgetpgrp(terminal).is_ok_and(|group| group != rustix::process::getpgrp()) {
            return Ok(None);
        }
        // The terminal is reopened, since `flock` does not exclude processes that share a file description.
        let lock = File::options()
            .read(true)
            .custom_flags((OFlag::O_NOCTTY | OFlag::O_NONBLOCK).bits())
            .open(format!("/proc/self/fd/{}", terminal.as_raw_fd()))
            .ok();
        if lock.as_ref().is_some_and(|lock| lock.try_lock().is_err()) {
            return Ok(None);
        }
        let keyboard = Self {
            saved: tcgetattr(terminal)?,
            terminal: terminal.try_clone()?,
            _lock: lock,
        };
        keyboard.make_raw()?;
        Ok(Some(keyboard))
    }

    pub(super) fn make_raw(&self) -> io::Result<()> {
        let mut raw = self.saved.clone();
        raw.make_raw();
        self.set(&raw)
    }

    /// Line mode, for a prompt. Ctrl-C ends the line instead of signalling, so it refuses one call, not
    /// the whole run.
    pub(super) fn make_cooked(&self) -> io::Result<()> {
        let mut cooked = self.saved.clone();
        cooked.local_modes.remove(LocalModes::ISIG);
        cooked.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
        self.set(&cooked)
    }

    fn set(&self, settings: &Termios) -> io::Result<()> {
        Ok(tcsetattr(&self.terminal, OptionalActions::Now, settings)?)
    }

    /// Reads what has been typed, waiting up to `timeout`. The terminal is shared with the user's
    /// shell, so it is never made non-blocking.
    pub(super) fn read(&self, timeout: Duration) -> io::Result<Vec<u8>> {
        let mut waiting = [PollFd::new(self.terminal.as_fd(), PollFlags::POLLIN)];
        let timeout = PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX);
        loop {
            match poll(&mut waiting, timeout) {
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
        // This fails only if the terminal is gone.
        let _ = self.set(&self.saved);
    }
}

/// Counts the terminal's replies to cursor position and device attributes queries in `keys`.
pub(super) fn count_replies(keys: &[u8]) -> usize {
    let is_answer = |sequence: &&[u8]| {
        let rest = sequence.strip_prefix(b"[").unwrap_or_default();
        let last = rest.iter().find(|byte| !b"?;0123456789".contains(byte));
        matches!(last, Some(b'R' | b'c'))
    };
    let sequences = keys.split(|byte| *byte == 0x1b).skip(1);
    sequences.filter(is_answer).count()
}
