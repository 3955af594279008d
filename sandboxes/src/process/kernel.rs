//! What this kernel can enforce.

use std::fs;
use std::os::fd::AsRawFd;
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
        require(
            sys::has_user_notification(),
            "seccomp user notification",
            "It needs a kernel built with CONFIG_SECCOMP_FILTER. gVisor and user-mode QEMU do not have it.",
        )?;
        require(
            can_read_commands(),
            "permission to read a child's memory",
            "Set kernel.yama.ptrace_scope to 1 or 0, and in a container permit process_vm_readv.",
        )?;
        let abi = sys::landlock_abi().min(options.newest_landlock_abi.unwrap_or(u8::MAX));
        let is_usable = abi >= OLDEST_USABLE_ABI;
        require(
            is_usable || options.tier != Some(Tier::Landlock),
            "Landlock ABI 2",
            "It needs Linux 5.19, with `landlock` in the lsm= boot parameter. The seccomp tier does without.",
        )?;
        let landlock = (is_usable && options.tier != Some(Tier::Seccomp)).then_some(abi);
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

fn require(is_met: bool, feature: &'static str, remedy: &'static str) -> Result<(), LaunchError> {
    let missing = LaunchError::Missing { feature, remedy };
    if is_met { Ok(()) } else { Err(missing) }
}

/// Checks for what it takes to start a command, confined or not, and to find and end its processes.
pub fn can_reap() -> Result<(), LaunchError> {
    require(
        sys::has_close_range(),
        "close_range",
        "It needs Linux 5.9, and in a container a seccomp profile from 2021 or later.",
    )?;
    require(
        Path::new(&format!("/proc/self/task/{}/children", gettid())).exists(),
        "a /proc that lists a process's children",
        "Mount this PID namespace's own /proc, on a kernel built with CONFIG_PROC_CHILDREN.",
    )
}

fn can_read_commands() -> bool {
    // From level 2 on, Yama keeps even a parent from reading its child's memory.
    let yama = fs::read("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    !matches!(yama.first(), Some(b'2'..=b'9')) && process_vm_readv(getpid(), &mut [], &[]).is_ok()
}

/// Whether the supervisor may copy a command's descriptors. Docker's default profile forbids it.
pub fn can_copy_descriptors() -> bool {
    PidFd::open(getpid()).is_ok_and(|own| own.copy_descriptor(own.0.as_raw_fd()).is_ok())
}
