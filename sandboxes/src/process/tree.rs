//! The processes of a call, as `/proc` shows them.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::Read;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::readlink;
use nix::unistd::Pid;

use super::sys::PidFd;

/// Deeper than any real chain of processes. It bounds a walk whose ids are being reused under it.
const MAX_DEPTH: usize = 4096;

/// One of the `Name: value` files that describe a process.
#[derive(Debug)]
pub struct Fields(String);

impl From<&[u8]> for Fields {
    fn from(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).into_owned())
    }
}

impl Fields {
    /// Reads `/proc/PID/FILE`.
    pub fn read(pid: impl std::fmt::Display, file: &str) -> nix::Result<Self> {
        // These files claim to be empty, so `fs::read` would take them a few bytes at a time.
        let mut bytes = Vec::with_capacity(4096);
        let opened = fs::File::open(format!("/proc/{pid}/{file}"));
        opened
            .and_then(|file| file.take(1 << 20).read_to_end(&mut bytes))
            .map_err(|_| Errno::ESRCH)?;
        Ok(Self::from(bytes.as_slice()))
    }

    /// The first word of a field. A process cannot forge a field through its own name, since the
    /// kernel escapes line breaks there.
    pub fn word(&self, name: &str) -> Option<&str> {
        let value = self
            .0
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        value.split_whitespace().next()
    }

    /// The number that a field starts with.
    pub fn number(&self, name: &str, radix: u32) -> Option<u64> {
        u64::from_str_radix(self.word(name)?, radix).ok()
    }

    /// A field that holds a process id.
    pub fn pid(&self, name: &str) -> Option<Pid> {
        let pid = i32::try_from(self.number(name, 10)?).ok()?;
        (pid > 0).then_some(Pid::from_raw(pid))
    }
}

/// The ancestors of a process or thread, nearest first.
fn ancestors(pid: Pid) -> impl Iterator<Item = Pid> {
    let parent = |pid: &Pid| Fields::read(pid, "status").ok()?.pid("PPid");
    std::iter::successors(parent(&pid), parent).take(MAX_DEPTH)
}

/// The descendants of one reaper.
#[derive(Clone, Debug)]
pub struct Tree {
    /// The reaper, which is not itself in the tree.
    pub reaper: Pid,
    /// Readable once the reaper has killed its descendants and exited. `SIGTERM` makes it do so.
    pub pidfd: Arc<PidFd>,
}

impl Tree {
    /// Whether a process or thread descends from the reaper.
    pub fn holds(&self, pid: Pid) -> bool {
        // Once the reaper has been reaped, its id could be anybody's.
        ancestors(pid).any(|ancestor| ancestor == self.reaper) && self.pidfd.signal(0).is_ok()
    }

    /// The tree's processes. The walk stops early once it has found more than `enough`.
    pub fn members(&self, enough: usize) -> Vec<Pid> {
        let mut members = children(self.reaper);
        let mut visited = 0;
        while let Some(&member) = members.get(visited).filter(|_| members.len() <= enough) {
            members.extend(children(member));
            visited += 1;
        }
        members
    }

    /// Signals a process, if it is in the tree. The pidfd is opened before the check, so PID reuse can
    /// only make the signal miss.
    pub fn signal(&self, pid: Pid, signal: libc::c_int) -> nix::Result<()> {
        let process = PidFd::open(pid)?;
        if self.holds(pid) {
            process.signal(signal)
        } else {
            Err(Errno::ESRCH)
        }
    }
}

/// The processes that have been seen in a tree, each with its start time, which tells it
/// from a later one with the same id. If the reaper is killed, nothing else leads to them.
#[derive(Debug, Default)]
pub struct SeenProcesses(HashMap<Pid, u64>);

impl SeenProcesses {
    /// Whether an earlier update saw this process.
    pub fn knows(&self, pid: Pid) -> bool {
        self.0.contains_key(&pid)
    }

    /// Adds the `members` that are new, and forgets the processes that have died.
    pub fn update(&mut self, tree: &Tree, members: &[Pid]) {
        let listed: HashSet<_> = members.iter().collect();
        self.0
            .retain(|pid, born| listed.contains(pid) || start_time(*pid) == Some(*born));
        for &member in members {
            if !self.knows(member)
                && let Some(born) = start_time(member).filter(|_| tree.holds(member))
            {
                self.0.insert(member, born);
            }
        }
    }

    /// Kills the processes that are still alive.
    pub fn kill(self) {
        for (pid, born) in self.0 {
            if let Ok(process) = PidFd::open(pid)
                && start_time(pid) == Some(born)
            {
                let _ = process.signal(libc::SIGKILL);
            }
        }
    }
}

/// A column of `/proc/PID/stat`, as `proc(5)` numbers them, from the fourth on.
pub fn stat_column(pid: Pid, column: usize) -> Option<u64> {
    let Fields(stat) = Fields::read(pid, "stat").ok()?;
    // The second column is the name, in parentheses, and may hold anything.
    let mut columns = stat.rsplit(')').next()?.split_whitespace();
    columns.nth(column.checked_sub(3)?)?.parse().ok()
}

/// When a process started, which tells it from a later one with the same id.
pub fn start_time(pid: Pid) -> Option<u64> {
    const START_TIME: usize = 22;
    stat_column(pid, START_TIME)
}

/// The id under which `/proc` shows a process's memory and descriptors: its own, or a running
/// thread's once its first thread has exited.
pub fn live_thread(pid: Pid) -> Pid {
    let has_exited = |id: &Pid| readlink(format!("/proc/{id}/exe").as_str()) == Err(Errno::ENOENT);
    if !has_exited(&pid) {
        return pid;
    }
    let threads = fs::read_dir(format!("/proc/{pid}/task"));
    let names = threads.into_iter().flatten().flatten();
    let ids = names.filter_map(|thread| thread.file_name().to_str()?.parse().ok());
    ids.map(Pid::from_raw)
        .find(|id| !has_exited(id))
        .unwrap_or(pid)
}

fn children(pid: Pid) -> Vec<Pid> {
    let mut children = Vec::new();
    let threads = fs::read_dir(format!("/proc/{pid}/task"));
    for thread in threads.into_iter().flatten().flatten() {
        let list = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        let ids = list.split_whitespace().flat_map(str::parse);
        children.extend(ids.map(Pid::from_raw));
    }
    children
}
