//! Keeps a worker and its caller on one CPU while a descriptor is handed over.
//!
//! To add a descriptor the kernel wakes the caller, and then the worker again, each on an idle CPU if it
//! has one. In a virtual machine, waking an idle CPU takes several times as long as the rest of the call.
//! The caller is inside its system call throughout, so it never sees the pin.

use std::cell::RefCell;

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

/// The id that means the calling thread.
const THIS_THREAD: Pid = Pid::from_raw(0);

thread_local! {
    /// A worker's pin on itself, which lasts from one call to the next.
    static OWN: RefCell<Option<CpuPin>> = const { RefCell::new(None) };
}

/// A thread that is pinned to one CPU, and the affinity that it gets back when this is dropped.
pub struct CpuPin(Pid, CpuSet);

impl CpuPin {
    /// Pins `thread` to `cpu`, if it may run there.
    fn new(thread: Pid, cpu: usize) -> Option<Self> {
        let before = sched_getaffinity(thread).ok()?;
        if before.is_set(cpu) != Ok(true) {
            return None;
        }
        let mut only = CpuSet::new();
        only.set(cpu).ok()?;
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

/// Pins this thread until [`unpin`], unless it is pinned already: to `cpu`, or else where it is.
pub fn pin(cpu: Option<usize>) {
    if !is_pinned() {
        let cpu = cpu.or_else(|| sched_getcpu().ok());
        OWN.set(cpu.and_then(|cpu| CpuPin::new(THIS_THREAD, cpu)));
    }
}

pub fn unpin() {
    OWN.set(None);
}

pub fn is_pinned() -> bool {
    OWN.with_borrow(Option::is_some)
}

/// Wraps `work` for a new thread, so that it first undoes the pin that it inherits from this one.
pub fn unpinned<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let inherited = OWN.with_borrow(|own| Some(own.as_ref()?.1));
    move || {
        drop(inherited.map(|cpus| CpuPin(THIS_THREAD, cpus)));
        work()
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
