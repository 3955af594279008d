//! Bounds on a call's time, memory, processes and disk space.
//!
//! Resource limits cannot do this: `RLIMIT_NPROC` ignores root, `RLIMIT_DATA` is per process, and
//! `RLIMIT_AS` breaks runtimes that reserve address space. So the call's processes are polled.

use std::time::{Duration, Instant};

use nix::sys::sysinfo::sysinfo;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use toolgate_policy::grant::Limits;

use super::End;
use super::control::Control;
use super::tree::{Fields, SeenProcesses, Tree, live_thread};
use crate::disk::{DiskStatus, DiskUse};
use crate::fs::LOCK_TIMEOUT;

/// The part of the machine's memory that a call may use, in percent, unless its grant says otherwise.
const DEFAULT_MEMORY_PERCENT: u64 = 75;
/// The usual time between two polls. A call that ends sooner is never polled.
const TICK: Duration = Duration::from_millis(25);
/// Polling slows down to use at most `1 / CPU_SHARE` of a CPU.
const CPU_SHARE: u32 = 100;
/// The longest time between two polls, however much they cost.
const LONGEST_TICK: Duration = Duration::from_millis(250);

/// The time between two polls while free space is going fast.
const SHORTEST_TICK: Duration = Duration::from_millis(3);

/// The limit's name in [`End::Limit`] when a call is ended to keep a disk from filling.
pub const DISK_RESERVE: &str = "disk";

/// The bounds on one call.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    began: Instant,
    time: Option<Duration>,
    usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug)]
struct Usage {
    memory: u64,
    processes: u64,
    /// The threads of the whole machine when the call began.
    tasks_before: u64,
}

impl Bounds {
    /// The bounds of a call that begins now. An unconfined one has no `limits`.
    pub fn new(timeout: Option<Duration>, limits: Option<Limits>) -> Self {
        let granted = limits.and_then(|limits| limits.time);
        let time = timeout.into_iter().chain(granted).min();
        let usage = limits.map(|limits| {
            let machine = sysinfo().ok();
            let mebibytes = machine.map_or(u64::MAX, |machine| machine.ram_total()) >> 20;
            Usage {
                memory: limits
                    .memory
                    .unwrap_or((mebibytes * DEFAULT_MEMORY_PERCENT / 100) << 20),
                processes: limits.processes.unwrap_or(Limits::PROCESSES),
                tasks_before: machine.map_or(0, |machine| machine.process_count().into()),
            }
        });
        Self {
            began: Instant::now(),
            time,
            usage,
        }
    }

    /// An `RLIMIT_NPROC` that stops a flood of threads, or of forks between two polls. It counts
    /// all of the user's threads, so it is set far above anything that the limit itself allows.
    pub fn max_tasks(&self) -> Option<u64> {
        let room = |usage: Usage| usage.processes.max(Limits::PROCESSES).saturating_mul(8);
        self.usage
            .map(|usage| usage.tasks_before.saturating_add(room(usage)))
    }

    /// How long the call may wait for the workspace's lock: without limit while it runs, not at all once
    /// it is being ended, and [`LOCK_TIMEOUT`] after it is over.
    pub fn patience(&self, control: &Control) -> Duration {
        // The timeout is checked here too, since the supervisor may block on the lock before it has
        // started the polling thread.
        if let Some(end) = self.timed_out() {
            control.end(end);
        }
        match (control.is_ending(), control.await_over(Duration::ZERO)) {
            (true, _) => Duration::ZERO,
            (false, true) => LOCK_TIMEOUT,
            (false, false) => Duration::MAX,
        }
    }

    fn timed_out(&self) -> Option<End> {
        let time = self.time.filter(|&time| self.began.elapsed() >= time);
        time.map(End::TimedOut)
    }

    /// When enforcing must begin.
    pub fn first_poll(&self) -> Instant {
        self.began + self.time.map_or(TICK, |time| time.min(TICK))
    }

    /// Polls `tree` until the call is over, and ends it if it passes a bound. Returns the processes
    /// that it saw.
    pub fn enforce(&self, tree: &Tree, control: &Control, disk: Option<&DiskUse>) -> SeenProcesses {
        let mut seen = SeenProcesses::default();
        loop {
            let cpu_before = cpu_time();
            let most = self.usage.map_or(Limits::PROCESSES, |it| it.processes);
            let members = tree.members(most as usize);
            let threads = || members.iter().copied().map(live_thread).collect();
            let status = disk.map(|disk| disk.check(None, threads));
            if control.is_ending() {
                // The reaper kills from the top down, and a process that traces its parent could keep
                // that parent from dying. So every process is killed from here too.
                for member in tree.members(usize::MAX) {
                    let _ = tree.signal(member, libc::SIGKILL);
                }
            } else if let Some(end) = self
                .passed(&members, &seen)
                .or(status.and_then(passed_on_disk).map(End::Limit))
            {
                control.end(end);
            } else {
                seen.update(tree, &members);
            }
            let pause = match status {
                Some(DiskStatus::Approaching) => SHORTEST_TICK,
                _ => (cpu_time().saturating_sub(cpu_before) * CPU_SHARE).clamp(TICK, LONGEST_TICK),
            };
            let left = self
                .time
                .and_then(|time| time.checked_sub(self.began.elapsed()));
            if control.await_over(left.map_or(pause, |left| left.min(pause))) {
                return seen;
            }
        }
    }

    fn passed(&self, members: &[Pid], seen: &SeenProcesses) -> Option<End> {
        if let Some(end) = self.timed_out() {
            return Some(end);
        }
        let (memory, processes) = (self.usage?.memory, self.usage?.processes);
        if members.len() as u64 > processes {
            return Some(End::Limit(format!("processes {processes}")));
        }
        // Between `vfork` and `execve` a child shows all of its parent's memory as its own, so a
        // process counts only from the second time that it is seen.
        let counted = members.iter().copied().filter(|&member| seen.knows(member));
        let members: Vec<_> = counted.map(live_thread).collect();
        // RSS counts a shared page once for each process, so it only says when the slower PSS is worth reading.
        let over_by = |file, fields| total(&members, file, fields) > memory;
        let over = over_by("status", ["RssAnon", "RssShmem", "VmSwap"])
            && over_by("smaps_rollup", ["Pss_Anon", "Pss_Shmem", "SwapPss"]);
        over.then(|| End::Limit(format!("memory {}", size(memory))))
    }
}

/// The disk limit that a call has passed, if any, named for [`End::Limit`].
pub(crate) fn passed_on_disk(status: DiskStatus) -> Option<String> {
    match status {
        DiskStatus::Within | DiskStatus::Approaching => None,
        DiskStatus::Filling => Some(DISK_RESERVE.to_owned()),
        DiskStatus::Over(limit) => Some(format!("disk {}", size(limit))),
    }
}

/// The sum, in bytes, of some fields of a file that each process has.
fn total(members: &[Pid], file: &str, fields: [&str; 3]) -> u64 {
    let files = members.iter().flat_map(|member| Fields::read(member, file));
    let kibibytes = files.flat_map(|read| fields.map(|name| read.number(name, 10)));
    kibibytes.flatten().sum::<u64>() << 10
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
}

/// A size as a policy would write it.
pub(crate) fn size(bytes: u64) -> String {
    let units = [
        (1 << 30, "GiB"),
        (1 << 20, "MiB"),
        (1_000_000_000, "GB"),
        (1_000_000, "MB"),
        (1 << 10, "KiB"),
    ];
    let (unit, name) = units
        .into_iter()
        .find(|&(unit, _)| bytes.is_multiple_of(unit))
        .unwrap_or((1, "B"));
    format!("{}{name}", bytes / unit)
}
