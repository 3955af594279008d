//! One file system that a call writes to, and the reserve that the call must leave there.

use std::os::fd::OwnedFd;
use std::path::Path;

use nix::sys::statvfs::fstatvfs;

use super::files::Growth;
use crate::sys;

/// The room that is kept on a disk for the rest of the machine.
pub const RESERVE: u64 = 256 << 20;

/// What a new name counts as at least, so that a flood of empty files counts too.
const NAME_BYTES: u64 = 4096;

/// The bounds on one thing that a file system can run out of.
#[derive(Clone, Copy, Debug)]
struct Resource {
    /// The file system is nearly full once less than this is free, or less than a tenth if that is smaller.
    reserve: u64,
    /// What a call may take even if the file system is nearly full.
    allowance: u64,
}

const BYTES: Resource = Resource {
    reserve: RESERVE,
    allowance: 1 << 20,
};
const INODES: Resource = Resource {
    reserve: 50_000,
    allowance: 256,
};

#[derive(Debug)]
pub struct Volume {
    pub device: u64,
    folder: OwnedFd,
    bytes: Gauge,
    inodes: Gauge,
    /// How many more names the call has made than removed.
    names: u64,
    /// Bytes that are counted as taken, though they are only about to be.
    coming: u64,
    /// The bytes that were free when the call's files were last measured.
    free_when_measured: u64,
}

impl Volume {
    /// The file system on `device`, which `path` is on.
    pub fn holding(path: &Path, device: u64) -> Option<Self> {
        // A directory is held open, and not the file, whose space could then not be freed.
        let folder = path.ancestors().find_map(|dir| sys::pin_dir(dir).ok())?;
        let [bytes, inodes] = total_and_free(&folder)?;
        Some(Self {
            device,
            folder,
            bytes: Gauge::new(BYTES, bytes),
            inodes: Gauge::new(INODES, inodes),
            names: 0,
            coming: 0,
            free_when_measured: bytes.1,
        })
    }

    pub fn add_names(&mut self, count: i64) {
        self.names = self.names.saturating_add_signed(count);
    }

    /// The bytes that the call had taken when its files were last measured.
    pub fn used(&self) -> u64 {
        let for_names = self.names.saturating_mul(NAME_BYTES);
        self.bytes.used.unwrap_or(0).max(for_names)
    }

    /// Reads the free space, less the `coming` bytes that are about to be taken. Returns whether that, or
    /// the call's `room` under its limit, would run out within a few more polls at this rate.
    pub fn poll(&mut self, coming: u64, room: Option<u64>) -> bool {
        let Some([(_, bytes), (_, inodes)]) = total_and_free(&self.folder) else {
            return false;
        };
        let free = bytes.saturating_sub(coming);
        let fall = self.bytes.free.saturating_sub(free);
        (self.bytes.free, self.inodes.free, self.coming) = (free, inodes, coming);
        fall.saturating_mul(8) > free.min(room.unwrap_or(u64::MAX))
    }

    pub fn is_nearly_full(&self) -> bool {
        self.bytes.is_low() || self.inodes.is_low()
    }

    /// Whether so much space has gone since the files were last measured that they must be measured again now.
    pub fn may_have_passed(&self, room: Option<u64>) -> bool {
        let fall = self.free_when_measured.saturating_sub(self.bytes.free);
        fall.max(self.coming) > (self.bytes.free / 4).min(room.unwrap_or(u64::MAX))
    }

    /// Records the measured growth of the call's files, and returns whether the call is filling the reserve.
    pub fn is_being_filled(&mut self, growth: Growth) -> bool {
        self.free_when_measured = self.bytes.free;
        // If some files could not be measured, the call is charged for the whole fall in free space.
        let unseen = if growth.is_partial {
            self.bytes.fall()
        } else {
            0
        };
        let used = growth.bytes.saturating_add(self.coming).max(unseen);
        self.bytes.is_being_drained(used, self.coming > 0)
            | self.inodes.is_being_drained(self.names, false)
    }
}

/// The total and the free part of the bytes, then of the inodes, as an ordinary user has them.
fn total_and_free(folder: &OwnedFd) -> Option<[(u64, u64); 2]> {
    let disk = fstatvfs(folder).ok()?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
    Some([
        (bytes(disk.blocks()), bytes(disk.blocks_available())),
        (disk.files(), disk.files_available()),
    ])
}

/// Tracks one resource of a file system: bytes or inodes.
#[derive(Debug)]
struct Gauge {
    bounds: Resource,
    free_at_first: u64,
    free: u64,
    /// What the call had taken at the last measure.
    used: Option<u64>,
    /// What the call had taken when other programs brought the file system down to its reserve. It is not
    /// charged for that.
    excused: Option<u64>,
}

impl Gauge {
    /// A file system with no fixed supply reports a total of zero, and so gets no reserve.
    fn new(resource: Resource, (total, free): (u64, u64)) -> Self {
        Self {
            bounds: Resource {
                reserve: resource.reserve.min(total / 10),
                ..resource
            },
            free_at_first: free,
            free,
            used: None,
            excused: None,
        }
    }

    fn is_low(&self) -> bool {
        self.free < self.bounds.reserve
    }

    fn fall(&self) -> u64 {
        self.free_at_first.saturating_sub(self.free)
    }

    /// Whether a call that has now `used` this much must end: the reserve has been reached, the call's
    /// use is still growing, and it is charged for more than is left.
    fn is_being_drained(&mut self, used: u64, is_allocating: bool) -> bool {
        let is_taking = self.used.replace(used).is_some_and(|was| used > was) || is_allocating;
        if !self.is_low() {
            self.excused = None;
            return false;
        }
        let is_main_cause = used >= self.fall() / 2;
        let excused = *self
            .excused
            .get_or_insert(if is_main_cause { 0 } else { used });
        is_taking && used.saturating_sub(excused) > self.free.max(self.bounds.allowance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first step at which a call is ended. Each is what is free and what the call has taken, in MiB.
    fn ended_at(free_at_first: u64, steps: &[(u64, u64)]) -> Option<usize> {
        let mut gauge = Gauge::new(BYTES, (1 << 40, free_at_first << 20));
        steps.iter().position(|&(free, used)| {
            gauge.free = free << 20;
            gauge.is_being_drained(used << 20, false)
        })
    }

    #[test]
    fn a_call_may_take_all_but_the_reserve() {
        assert_eq!(
            ended_at(9000, &[(5000, 4000), (300, 8700), (200, 8800)]),
            Some(2)
        );
    }

    #[test]
    fn on_a_disk_that_was_nearly_full_it_may_take_half_of_the_rest() {
        assert_eq!(ended_at(200, &[(190, 10), (110, 90), (90, 110)]), Some(2));
    }

    #[test]
    fn it_does_not_answer_for_what_others_wrote() {
        assert_eq!(
            ended_at(9000, &[(8000, 1000), (200, 1001), (0, 1002)]),
            None
        );
        // Nor for their last straw, if it has stopped writing.
        assert_eq!(ended_at(9000, &[(300, 8700), (200, 8700), (0, 8700)]), None);
        // But it does for what it takes of the reserve after them.
        assert_eq!(
            ended_at(9000, &[(200, 1000), (125, 1075), (75, 1125)]),
            Some(2)
        );
    }
}
