//! Keeps the supervisor and its caller on one CPU while a descriptor is handed over.
//!
//! For that the kernel wakes the caller, and then the supervisor again, each on an idle CPU if it
//! has one. In a virtual machine, waking an idle CPU takes several times as long as all the rest.

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

/// Both threads, with the CPUs that each gets back when this is dropped. The caller is inside its
/// system call throughout, so it never sees the difference.
pub struct CpuPin([(Pid, CpuSet); 2]);

impl CpuPin {
    /// Pins this thread and `caller` to the CPU that this one is on, if the caller may run there.
    pub fn with(caller: Pid) -> Option<Self> {
        let cpu = sched_getcpu().ok()?;
        let mut here = CpuSet::new();
        here.set(cpu).ok()?;
        let before = |thread| Some((thread, sched_getaffinity(thread).ok()?));
        let theirs = before(caller).filter(|(_, cpus)| cpus.is_set(cpu) == Ok(true))?;
        let pinned = Self([theirs, before(Pid::from_raw(0))?]);
        for (thread, _) in &pinned.0 {
            sched_setaffinity(*thread, &here).ok()?;
        }
        Some(pinned)
    }
}

impl Drop for CpuPin {
    fn drop(&mut self) {
        for (thread, cpus) in &self.0 {
            // It fails only if the caller has been killed.
            let _ = sched_setaffinity(*thread, cpus);
        }
    }
}
