//! How much of the disk a call has taken, and whether that is too much.
//!
//! A quota needs root, and `RLIMIT_FSIZE` counts one file. So each call notes the files that it
//! opens for writing, and those are measured: under a `limit disk`, or when a file system that it
//! writes to is nearly full. Otherwise a poll only asks how much is free.

mod files;
mod volume;

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use nix::sys::stat::fstat;
use nix::unistd::Pid;
use parking_lot::Mutex;

use self::files::Files;
pub use self::files::allocated;
pub use self::volume::RESERVE;
use self::volume::Volume;
use crate::sys::{self, Kind};

/// Measuring takes at most `1 / TIME_SHARE` of the time, unless space is going fast.
const TIME_SHARE: u32 = 20;

/// What an operation does that bears on the space taken.
#[derive(Debug)]
pub enum Footprint {
    /// It opens the file at its target for writing, and perhaps makes it.
    Opens {
        is_new: bool,
    },
    /// It adds a name on this device.
    Adds(u64),
    /// It takes a name from this device.
    Removes(u64),
    /// It renames the first path to the second.
    Moves(PathBuf, PathBuf),
    /// It exchanges what is at two paths.
    Exchanges([PathBuf; 2]),
    Nothing,
}

/// How a call's use of the disk compares with its bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskStatus {
    Within,
    /// At this rate it will soon pass a bound, so it should be polled again shortly.
    Approaching,
    /// It is filling a file system that is nearly full.
    Filling,
    /// It has passed its `limit disk`, which is this.
    Over(u64),
}

/// Bytes that are about to be allocated at one stroke, and their device.
pub type Allocation = (u64, u64);

/// One call's use of the disk.
#[derive(Debug)]
pub struct DiskUse {
    limit: Option<u64>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    files: Files,
    volumes: Vec<Volume>,
    next_measure: Option<Instant>,
}

impl DiskUse {
    pub fn new(limit: Option<u64>) -> Self {
        Self {
            limit,
            state: Mutex::default(),
        }
    }

    /// Notes an operation on `target` that has succeeded, and the file that it `opened`.
    pub fn note(&self, footprint: Footprint, target: &Path, opened: Option<BorrowedFd<'_>>) {
        let state = &mut *self.state.lock();
        let (device, names) = match footprint {
            Footprint::Opens { is_new } => {
                let stat = opened.and_then(|file| fstat(file).ok());
                let Some(stat) = stat.filter(|stat| Kind::of(stat) == Kind::File) else {
                    return;
                };
                state.files.opened(target, &stat);
                (stat.st_dev, i64::from(is_new))
            }
            Footprint::Adds(device) => {
                state.files.named(target);
                (device, 1)
            }
            Footprint::Removes(device) => {
                state.files.removed(target);
                (device, -1)
            }
            Footprint::Moves(from, to) => {
                state.files.removed(&from);
                if state.files.moved_to(to) {
                    // A file that is saved again and again under one name takes no more room.
                    let device = sys::stat(sys::split(&from).0).map(|dir| dir.st_dev);
                    let volume = state.volumes.iter_mut().find(|it| device == Ok(it.device));
                    volume.into_iter().for_each(|it| it.add_names(-1));
                }
                return;
            }
            Footprint::Exchanges([first, second]) => {
                state.files.moved_to(first);
                state.files.moved_to(second);
                return;
            }
            Footprint::Nothing => return,
        };
        if names >= 0 && state.volumes.iter().all(|it| it.device != device) {
            state.volumes.extend(Volume::holding(target, device));
        }
        let volume = state.volumes.iter_mut().find(|it| it.device == device);
        volume.into_iter().for_each(|it| it.add_names(names));
    }

    /// The call's status now, or after `allocation`. `processes` lists the processes that may hold its
    /// files open.
    pub fn check(
        &self,
        allocation: Option<Allocation>,
        processes: impl FnOnce() -> Vec<Pid>,
    ) -> DiskStatus {
        let state = &mut *self.state.lock();
        let began = Instant::now();
        let room = self.limit.map(|limit| limit.saturating_sub(state.used()));
        let is_due = state.next_measure.is_none_or(|due| began >= due);
        let (mut status, mut measures) = (DiskStatus::Within, false);
        for volume in &mut state.volumes {
            let coming = allocation.filter(|(_, device)| *device == volume.device);
            if volume.poll(coming.map_or(0, |(bytes, _)| bytes), room) {
                status = DiskStatus::Approaching;
            }
            measures |= (room.is_some() || volume.is_nearly_full())
                && (is_due || volume.may_have_passed(room));
        }
        if !measures {
            return status;
        }
        let mut measured = state.files.measure(&processes());
        state.next_measure = Some(began + began.elapsed() * TIME_SHARE);
        for volume in &mut state.volumes {
            if volume.is_being_filled(measured.remove(&volume.device).unwrap_or_default()) {
                status = DiskStatus::Filling;
            }
        }
        let passed = self.limit.filter(|&limit| state.used() > limit);
        passed.map_or(status, DiskStatus::Over)
    }

    /// The status of a call that has ended, perhaps before its first poll. Only its own limit counts,
    /// since it can no longer fill the disk.
    pub fn check_in_the_end(&self) -> DiskStatus {
        self.state.lock().next_measure = None;
        match self.limit.map(|_| self.check(None, Vec::new)) {
            Some(over @ DiskStatus::Over(_)) => over,
            _ => DiskStatus::Within,
        }
    }
}

impl State {
    fn used(&self) -> u64 {
        let each = self.volumes.iter().map(Volume::used);
        each.fold(0, u64::saturating_add)
    }
}
