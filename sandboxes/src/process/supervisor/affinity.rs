//! Keeps a worker and its caller on one CPU while a descriptor is handed over.
//!
//! For that the kernel wakes the caller, and then the worker again, each on an idle CPU if it has
//! one. In a virtual machine, waking an idle CPU takes several times as long as all the rest. The
//! caller is inside its system call throughout, so it never sees the difference.

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

/// How the kernel's calls name the thread that makes them.
pub const THIS_THREAD: Pid = Pid::from_raw(0);

/// A thread that is held to one CPU, with those that it gets back when this is dropped.
pub struct CpuPin(Pid, CpuSet);

impl CpuPin {
    /// Pins `thread` to `cpu`, if it may run there.
    pub fn new(thread: Pid, cpu: usize) -> Option<Self> {
        let before = sched_getaffinity(thread).ok()?;
        let mut only = CpuSet::new();
        before.is_set(cpu).ok()?.then(|| only.set(cpu))?.ok()?;
        sched_setaffinity(thread, &only).ok()?;
        Some(Self(thread, before))
    }

    /// Pins `thread` to the CPU that this one is on.
    pub fn here(thread: Pid) -> Option<Self> {
        Self::new(thread, sched_getcpu().ok()?)
    }
}

impl Drop for CpuPin {
    fn drop(&mut self) {
        // It fails only if the thread has been killed.
        let _ = sched_setaffinity(self.0, &self.1);
    }
}

/// The other CPUs that this thread may run on, starting after the one that it is on.
pub fn other_cpus() -> impl Iterator<Item = usize> {
    let allowed = sched_getaffinity(THIS_THREAD).unwrap_or_default();
    let here = sched_getcpu().unwrap_or(0);
    (here + 1..CpuSet::count())
        .chain(0..here)
        .filter(move |&cpu| allowed.is_set(cpu) == Ok(true))
}
