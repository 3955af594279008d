//! What this kernel can enforce.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use nix::sys::uio::process_vm_readv;
use nix::unistd::{getpid, gettid};

use super::sys::{self, PidFd};
use super::{LaunchError, LauncherOptions, Tier};

/// ABI 1 forbids every rename between directories, which breaks compilers and package managers.
const OLDEST_USABLE_ABI: u8 = 2;
/// The first ABI that keeps signals inside a domain.
const SCOPED_ABI: u8 = 6;

/// The features of the kernel that a sandbox is built from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// The Landlock ABI in use; `None` in the seccomp tier.
    pub landlock: Option<u8>,
}

impl Kernel {
    /// The features that `options` ask for, or the one that is missing.
    pub fn choose(options: &LauncherOptions) -> Result<Self, LaunchError> {
        can_reap()?;
        require(&TO_SUPERVISE)?;
        let abi = sys::landlock_abi().min(options.newest_landlock_abi.unwrap_or(u8::MAX));
        let landlock = match (options.tier, abi >= OLDEST_USABLE_ABI) {
            (Some(Tier::Landlock), false) => return Err(NO_LANDLOCK),
            (Some(Tier::Seccomp), _) | (None, false) => None,
            (_, true) => Some(abi),
        };
        Ok(Self { landlock })
    }

    /// The tier that these features amount to.
    pub fn tier(self) -> Tier {
        self.landlock.map_or(Tier::Seccomp, |_| Tier::Landlock)
    }

    /// Whether Landlock itself keeps a call's signals among its own processes.
    pub fn scopes_signals(self) -> bool {
        self.landlock >= Some(SCOPED_ABI)
    }
}

/// Something that the machine must have.
struct Need {
    is_met: fn() -> bool,
    feature: &'static str,
    remedy: &'static str,
}

/// What it takes to start a command, confined or not, and to find and end its processes.
const TO_REAP: [Need; 2] = [
    Need {
        is_met: sys::has_close_range,
        feature: "close_range",
        remedy: "It needs Linux 5.9, and in a container a seccomp profile from 2021 or later.",
    },
    Need {
        is_met: || Path::new(&format!("/proc/self/task/{}/children", gettid())).exists(),
        feature: "a /proc that lists a process's children",
        remedy: "Mount this PID namespace's own /proc, on a kernel built with CONFIG_PROC_CHILDREN.",
    },
];

/// What the supervisor needs besides.
const TO_SUPERVISE: [Need; 2] = [
    Need {
        is_met: sys::has_user_notification,
        feature: "seccomp user notification",
        remedy: "It needs a kernel built with CONFIG_SECCOMP_FILTER. gVisor and user-mode QEMU do not have it.",
    },
    Need {
        is_met: can_read_commands,
        feature: "permission to read a child's memory",
        remedy: "Set kernel.yama.ptrace_scope to 1 or 0, and in a container permit process_vm_readv.",
    },
];

const NO_LANDLOCK: LaunchError = LaunchError::Missing {
    feature: "Landlock ABI 2",
    remedy: "It needs Linux 5.19, with `landlock` in the lsm= boot parameter. The seccomp tier does without.",
};

fn require(needs: &[Need]) -> Result<(), LaunchError> {
    match needs.iter().find(|need| !(need.is_met)()) {
        Some(&Need {
            feature, remedy, ..
        }) => Err(LaunchError::Missing { feature, remedy }),
        None => Ok(()),
    }
}

/// Checks for what an unconfined command needs.
pub fn can_reap() -> Result<(), LaunchError> {
    require(&TO_REAP)
}

fn can_read_commands() -> bool {
    // From level 2 on, Yama keeps even a parent from it.
    let yama = fs::read("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    !matches!(yama.first(), Some(b'2'..=b'9')) && process_vm_readv(getpid(), &mut [], &[]).is_ok()
}

/// Whether the supervisor may copy a command's descriptors. Docker's default profile forbids it.
pub fn can_copy_descriptors() -> bool {
    PidFd::open(getpid()).is_ok_and(|own| own.copy_descriptor(own.as_fd().as_raw_fd()).is_ok())
}
