//! `/proc`, as the command should see it rather than as the engine does.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{FileStat, Mode, fstat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use nix::unistd::Pid;
use toolgate_policy::Access;
use toolgate_policy::grant::beneath;

use super::caller::Caller;
use crate::fault::{Cause, Fault};
use crate::sys;

/// What `ps` and its kin read about any process.
const PUBLIC: &[&str] = &[
    "", "task", "stat", "statm", "status", "cmdline", "comm", "cgroup", "wchan", "loginuid",
];

/// The kernel's memory, keys and messages.
const KERNEL_SECRETS: &[&str] = &[
    "kcore",
    "kmsg",
    "keys",
    "kpagecgroup",
    "kpagecount",
    "kpageflags",
    "vmcore",
];

const FOREIGN: Cause = Cause::never("it belongs to a process outside the sandbox");

/// Splits `/proc/PID/rest` and `/proc/PID/task/TID/rest`.
fn process_entry(path: &Path) -> Option<(Pid, &str)> {
    fn number(text: &str) -> Option<(i32, &str)> {
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        Some((first.parse().ok()?, rest))
    }
    let (pid, rest) = number(str::from_utf8(beneath(path, Path::new("/proc"))?).ok()?)?;
    let in_thread = rest.strip_prefix("task/").and_then(number);
    Some((Pid::from_raw(pid), in_thread.map_or(rest, |(_, rest)| rest)))
}

fn is_engine(pid: Pid) -> bool {
    Path::new(&format!("/proc/self/task/{pid}")).exists()
}

fn owns(caller: Option<&dyn Caller>, pid: Pid) -> bool {
    caller.is_some_and(|caller| pid == caller.thread() || caller.owns_process(pid))
}

/// Judges a real path under `/proc`. No grant changes the answer.
pub fn check(path: &Path, access: Access, caller: Option<&dyn Caller>) -> Result<(), Cause> {
    let Some((pid, entry)) = process_entry(path) else {
        let is_secret = KERNEL_SECRETS
            .iter()
            .any(|name| name.as_bytes() == sys::split(path).1);
        return match access {
            Access::Read if !is_secret && path.to_str().is_some() => Ok(()),
            _ => Err(Cause::never("it belongs to the kernel")),
        };
    };
    let allowed = match access {
        Access::Write => matches!(entry, "comm" | "mem") && owns(caller, pid),
        Access::Read => (PUBLIC.contains(&entry) && !is_engine(pid)) || owns(caller, pid),
    };
    allowed.then_some(()).ok_or(FOREIGN)
}

/// Refuses a process's secrets under a second mount of `/proc`, which [`check`] does not know by name.
pub fn check_elsewhere(path: &Path, file: impl AsFd) -> Result<(), Fault> {
    if matches!(sys::split(path).1, b"environ" | b"mem" | b"kcore")
        && fstatfs(file)?.filesystem_type() == PROC_SUPER_MAGIC
    {
        return Err(FOREIGN.at(path, Access::Read).into());
    }
    Ok(())
}

/// Where the symlink `link` under `/proc` leads for `caller`, given where it leads for the engine.
pub fn link_target(
    link: &Path,
    target: PathBuf,
    caller: Option<&dyn Caller>,
) -> Result<PathBuf, Fault> {
    match (sys::bytes(link), caller) {
        (b"/proc/self", Some(caller)) => Ok(caller.process().to_string().into()),
        (b"/proc/thread-self", Some(caller)) => {
            Ok(format!("{}/task/{}", caller.process(), caller.thread()).into())
        }
        (b"/proc/self" | b"/proc/thread-self", None) => Err(FOREIGN.at(link, Access::Read).into()),
        _ if process_entry(link).is_some_and(|(pid, _)| !owns(caller, pid)) => {
            Err(FOREIGN.at(link, Access::Read).into())
        }
        _ => Ok(target),
    }
}

pub fn is_descriptor(link: &Path) -> bool {
    process_entry(link).is_some_and(|(_, entry)| entry.starts_with("fd/"))
}

/// The object behind one of a command's descriptors.
#[derive(Debug)]
pub struct Descriptor {
    /// `/proc/PID/fd/N`.
    pub link: PathBuf,
    pub pin: OwnedFd,
    pub stat: FileStat,
    /// Its real path, unless it has none: a pipe, or a file that has been unlinked.
    pub path: Option<PathBuf>,
}

/// The number, if `path` is just `/proc/THREAD/fd/NUMBER` for the caller's own thread, as with
/// `fchmod` and its kin. That needs no resolving.
pub fn own_descriptor(path: &Path, caller: &dyn Caller) -> Option<i32> {
    let rest = str::from_utf8(sys::bytes(path).strip_prefix(b"/proc/")?).ok()?;
    let (thread, number) = rest.split_once("/fd/")?;
    let parse = |text: &str| text.parse().ok().filter(|_| !text.starts_with(['+', '-']));
    parse(number).filter(|_| parse(thread) == Some(caller.thread().as_raw()))
}

impl Descriptor {
    /// [`Self::pin`] for a descriptor of the calling thread. If it has a path, the object is pinned
    /// through that path, which is faster than through `/proc`.
    pub fn pin_own(link: PathBuf, number: i32, caller: &dyn Caller) -> nix::Result<Self> {
        let is_path =
            |name: &PathBuf| name.is_absolute() && !sys::bytes(name).ends_with(b" (deleted)");
        let path = caller.descriptor_name(number).filter(is_path);
        let held = sys::identity(&nix::sys::stat::stat(&link)?);
        // A program outside may have put another file there since the name was read.
        if let Some(Ok(pin)) = path.as_deref().map(sys::pin)
            && let Some(stat) = Some(fstat(&pin)?).filter(|it| sys::identity(it) == held)
        {
            return Ok(Self {
                link,
                pin,
                stat,
                path,
            });
        }
        Self::pin(link)
    }

    pub fn pin(link: PathBuf) -> nix::Result<Self> {
        let pin = nix::fcntl::open(&link, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        let stat = fstat(&pin)?;
        let is_same = |path: &PathBuf| {
            sys::stat(path).is_ok_and(|found| sys::identity(&found) == sys::identity(&stat))
        };
        let path = sys::path_of(pin.as_fd()).ok().filter(is_same);
        Ok(Self {
            link,
            pin,
            stat,
            path,
        })
    }

    /// Whether the command has it open for `access` already, so that opening it again gives nothing new.
    pub fn is_held_for(&self, access: Access) -> bool {
        // The command can swap the descriptor at any time. Its `fdinfo` gives the flags and the
        // object in one reading, and the object must be the pinned one.
        let (fds, number) = sys::split(&self.link);
        let theirs = fds.with_file_name("fdinfo").join(sys::as_path(number));
        let ours = PathBuf::from(format!("/proc/self/fdinfo/{}", self.pin.as_raw_fd()));
        let [Ok(theirs), Ok(ours)] = [theirs, ours].map(std::fs::read_to_string) else {
            return false;
        };
        // Before Linux 5.14 there is no `ino`, and the mount alone only tells pipes from files.
        let is_same = ["mnt_id:", "ino:"]
            .iter()
            .all(|name| field(&theirs, name) == field(&ours, name))
            && (field(&ours, "ino:").is_some() || sys::Kind::of(&self.stat) == sys::Kind::Fifo);
        let flags = field(&theirs, "flags:").and_then(|octal| i32::from_str_radix(octal, 8).ok());
        let useless = match access {
            Access::Read => libc::O_WRONLY,
            Access::Write => libc::O_RDONLY,
        };
        is_same
            && flags.is_some_and(|flags| {
                flags & libc::O_PATH == 0
                    && ![useless, libc::O_ACCMODE].contains(&(flags & libc::O_ACCMODE))
            })
    }

    /// The fault for an object with no path that the command does not hold for `access`.
    pub fn not_held(&self, access: Access) -> Fault {
        match nix::fcntl::readlink(&sys::fd_path(&self.pin)) {
            Ok(name) if Path::new(&name).is_absolute() => {
                Cause::never("it has been unlinked, and was not opened for this")
                    .at(Path::new(&name), access)
                    .into()
            }
            _ => Errno::EACCES.into(),
        }
    }
}

fn field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines()
        .find_map(|line| line.strip_prefix(name))
        .map(str::trim)
}
