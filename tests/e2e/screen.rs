//! A terminal that a test types at and watches, as its user would.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::support::{TOOLGATE, World, until};

/// How a prompt ends.
pub const QUESTION: &str = "say why not: ";

pub struct Screen {
    pub process: Child,
    /// All that has been written to it.
    pub shown: Vec<u8>,
    /// How much of that [`Screen::expect`] has passed.
    passed: usize,
    ours: File,
    theirs: OwnedFd,
}

impl Screen {
    /// `toolgate SUBCOMMAND`, with the world's flags and then `args`.
    pub fn toolgate(world: &World, subcommand: &str, policy: &str, args: &[&str]) -> Self {
        let mut command = Self::command(world, TOOLGATE);
        command.arg(subcommand).args(world.flags(Some(policy)));
        Self::start(command.args(args))
    }

    /// A program that takes its standard input for its controlling terminal.
    pub fn command(world: &World, program: impl AsRef<OsStr>) -> Command {
        let mut command = world.command("--ctty");
        command.arg(program);
        command.env("TERM", "xterm").env("NO_COLOR", "1");
        command
    }

    pub fn start(command: &mut Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = openpt(flags).unwrap();
        unlockpt(&ours).unwrap();
        let theirs = ioctl_tiocgptpeer(&ours, flags).unwrap();
        tcsetwinsize(&ours, size(30, 100)).unwrap();
        let copy = || theirs.try_clone().unwrap();
        command.stdin(copy()).stdout(copy()).stderr(copy());
        Self {
            process: command.spawn().unwrap(),
            shown: Vec::new(),
            passed: 0,
            ours: ours.into(),
            theirs,
        }
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        tcsetwinsize(&self.ours, size(rows, columns)).unwrap();
    }

    pub fn press(&self, keys: &str) {
        (&self.ours).write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text`, after whatever was expected last. Returns what came between.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        let mut found = None;
        until(&format!("the screen showed {text:?}"), || {
            self.read();
            let mut places = self.shown[self.passed..].windows(text.len());
            found = places.position(|place| place == text.as_bytes());
            found.is_some()
        });
        let (start, end) = (self.passed, self.passed + found.unwrap());
        self.passed = end + text.len();
        String::from_utf8_lossy(&self.shown[start..end]).into_owned()
    }

    /// Waits for the program, and returns its status and the rest of what it showed.
    #[track_caller]
    pub fn end(&mut self) -> (Option<i32>, String) {
        until("the program ended", || {
            self.read();
            self.process.try_wait().unwrap().is_some()
        });
        self.read();
        let rest = String::from_utf8_lossy(&self.shown[self.passed..]).into_owned();
        (self.process.wait().unwrap().code(), rest)
    }

    /// Whether it edits lines, echoes and sends signals, as it did at first.
    pub fn is_cooked(&self) -> bool {
        let modes = tcgetattr(&self.theirs).unwrap().local_modes;
        modes.contains(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG)
    }

    fn read(&mut self) {
        let mut buffer = [0; 4096];
        let waiting = |ours: &File| {
            let mut polled = [PollFd::new(ours.as_fd(), PollFlags::POLLIN)];
            poll(&mut polled, PollTimeout::ZERO) == Ok(1)
        };
        for _ in (0..256).take_while(|_| waiting(&self.ours)) {
            let len = (&self.ours).read(&mut buffer).unwrap();
            self.shown.extend(&buffer[..len]);
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the screen: {:?}", String::from_utf8_lossy(&self.shown));
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn size(ws_row: u16, ws_col: u16) -> Winsize {
    Winsize {
        ws_row,
        ws_col,
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}
