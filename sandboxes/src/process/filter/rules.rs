//! What the filter does with each system call. The first rule that matches decides, and a call that
//! none matches is let through. `docs/threat-model.md` lists the same calls, and a test holds it to that.

use libc::*;

use super::Action::{self, Allow, Fail, Trap};
use super::Test::{self, Below, Has, Is, IsNot, Masked, NotNull};

/// The newest call that these rules were written with knowledge of. Later ones fail with `ENOSYS`,
/// as on an older kernel, and so do the x32 calls, whose numbers are higher still.
pub const NEWEST_KNOWN: c_long = SYS_mseal;

/// The same number on every architecture, but libc does not name it on all of them.
pub const SYS_FCHMODAT2: c_long = 452;

/// The numbers that UDP sockets are given: as high as `select` and the usual limit on descriptors allow.
pub const UDP_DESCRIPTORS: std::ops::Range<c_int> = 896..1024;
const MAY_BE_UDP: Test = Masked(0, !127, UDP_DESCRIPTORS.start);

/// The numbers that stand-ins and drafts are given.
pub const COPY_DESCRIPTORS: std::ops::Range<c_int> = 832..896;
const MAY_BE_COPY: Test = Masked(0, !63, COPY_DESCRIPTORS.start);

/// What to do with some calls.
pub struct Rule {
    pub action: Action,
    pub calls: &'static [c_long],
    /// Alternatives, each of which holds if all of its tests do. With none, the rule always matches.
    pub when: &'static [&'static [Test]],
    /// Whether the filter has this rule, given whether Landlock keeps signals inside the call.
    pub only: fn(bool) -> bool,
}

const fn rule(action: Action, calls: &'static [c_long]) -> Rule {
    Rule {
        action,
        calls,
        when: &[],
        only: |_| true,
    }
}

impl Rule {
    const fn when(self, when: &'static [&'static [Test]]) -> Self {
        Self { when, ..self }
    }

    const fn only(self, only: fn(bool) -> bool) -> Self {
        Self { only, ..self }
    }
}

const NEW_NAMESPACES: [&[Test]; 7] = [
    &[Has(0, CLONE_NEWUSER)],
    &[Has(0, CLONE_NEWNS)],
    &[Has(0, CLONE_NEWNET)],
    &[Has(0, CLONE_NEWPID)],
    &[Has(0, CLONE_NEWIPC)],
    &[Has(0, CLONE_NEWUTS)],
    &[Has(0, CLONE_NEWCGROUP)],
];

/// Every `ioctl` of one family, which the second byte of the request names.
const fn family(letter: u8) -> Test {
    Masked(1, 0xff00, (letter as c_int) << 8)
}

// The requests and options that libc does not name.
const FS_IOC_FIEMAP: c_int = 0xc020_660b_u32 as c_int;
const FS_IOC_FSGETXATTR: c_int = 0x801c_581f_u32 as c_int;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;
const UDP_SEGMENT: c_int = 103;
const F_SETOWN_EX: c_int = 15;
const F_SETDELEG: c_int = 1040;
pub const IOPRIO_WHO_PROCESS: c_int = 1;

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    // ── Exceptions to the rules below ──

    // A fast path for the commonest call that has a rule. It changes no outcome.
    rule(Allow, &[SYS_write, SYS_writev]).when(&[&[Below(0, UDP_DESCRIPTORS.start)]]),
    // These come early because the calls are common. A stand-in or a draft reports the status of its original.
    rule(Trap, &[SYS_fstat, SYS_newfstatat, SYS_statx]).when(&[&[MAY_BE_COPY]]),
    rule(Allow, &[SYS_fstat, SYS_newfstatat, SYS_statx]),
    // An `O_PATH` descriptor gives no access, cannot be handed over, and is judged at each use.
    rule(Allow, &[SYS_openat]).when(&[&[Has(2, O_PATH)]]),
    #[cfg(target_arch = "x86_64")]
    rule(Allow, &[SYS_open]).when(&[&[Has(1, O_PATH)]]),
    // Reading a file's flags or extents, and cloning into a file that is open for writing.
    rule(Allow, &[SYS_ioctl]).when(&[
        &[Is(1, FS_IOC_GETFLAGS as c_int)], &[Is(1, FS_IOC_FSGETXATTR)], &[Is(1, FS_IOC_FIEMAP)],
        &[Is(1, FICLONE as c_int)], &[Is(1, FICLONERANGE as c_int)],
    ]),
    // A process's own priority.
    rule(Allow, &[SYS_setpriority]).when(&[&[Is(0, PRIO_PROCESS as c_int), Is(1, 0)]]),

    // ── Refused ──

    // The machine's administration. Most of it also needs a capability that commands lack.
    rule(Fail(EPERM), &[
        SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_open_tree, SYS_move_mount, SYS_fsopen,
        SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_mount_setattr, SYS_swapon, SYS_swapoff, SYS_quotactl,
        SYS_quotactl_fd, SYS_acct, SYS_reboot, SYS_kexec_load, SYS_kexec_file_load, SYS_init_module,
        SYS_finit_module, SYS_delete_module, SYS_settimeofday, SYS_clock_settime, SYS_sethostname,
        SYS_setdomainname, SYS_syslog, SYS_vhangup,
    ]),
    #[cfg(target_arch = "x86_64")]
    rule(Fail(EPERM), &[SYS_iopl, SYS_ioperm, SYS_uselib]),
    // Ways to reach files, secrets or other processes that the supervisor would not see.
    rule(Fail(EPERM), &[
        SYS_open_by_handle_at, SYS_fanotify_init, SYS_bpf, SYS_perf_event_open, SYS_add_key,
        SYS_request_key, SYS_keyctl, SYS_pidfd_getfd, SYS_process_madvise, SYS_process_mrelease,
    ]),
    // With `userfaultfd`, a command could stall the supervisor as it reads the command's memory.
    rule(Fail(EPERM), &[SYS_userfaultfd]),
    // In another namespace, paths and ids would mean something else than they do to the supervisor.
    rule(Fail(EPERM), &[SYS_setns]),
    rule(Fail(EPERM), &[SYS_clone, SYS_unshare]).when(&NEW_NAMESPACES),
    // Typing into a terminal, taking over a console, and naming a process to be signalled.
    rule(Fail(EPERM), &[SYS_ioctl]).when(&[
        &[Is(1, TIOCSTI as c_int)], &[Is(1, TIOCLINUX as c_int)], &[Is(1, TIOCSETD as c_int)],
        &[Is(1, FIOSETOWN)], &[Is(1, SIOCSPGRP)],
    ]),
    // A lease or a delegation would stall whoever opens the file, or changes the directory, next.
    rule(Fail(EPERM), &[SYS_fcntl]).when(&[&[Is(1, F_SETLEASE)], &[Is(1, F_SETDELEG)]]),
    // The process to be signalled is named in memory, which can change after a check.
    rule(Fail(EPERM), &[SYS_fcntl]).when(&[&[Is(1, F_SETOWN_EX)]]),
    // Joining a multicast group sends a packet, and a routing header sends packets elsewhere.
    rule(Fail(EPERM), &[SYS_setsockopt]).when(&[
        &[Is(1, SOL_IP), Is(2, IP_ADD_MEMBERSHIP)], &[Is(1, SOL_IP), Is(2, IP_ADD_SOURCE_MEMBERSHIP)],
        &[Is(1, SOL_IPV6), Is(2, IPV6_ADD_MEMBERSHIP)], &[Is(1, SOL_IPV6), Is(2, IPV6_RTHDR)],
        &[Is(1, SOL_IPV6), Is(2, IPV6_2292PKTOPTIONS)],
        &[Is(2, MCAST_JOIN_GROUP), IsNot(1, SOL_SOCKET), IsNot(1, SOL_TCP)],
        &[Is(2, MCAST_JOIN_SOURCE_GROUP), IsNot(1, SOL_SOCKET), IsNot(1, SOL_TCP)],
    ]),
    // The supervisor sends each datagram whole. Programs that are refused this split their own.
    rule(Fail(ENOPROTOOPT), &[SYS_setsockopt, SYS_getsockopt]).when(&[&[Is(1, SOL_UDP), Is(2, UDP_SEGMENT)]]),
    // The filter cannot see these calls' arguments, or io_uring's operations. Programs fall back on `ENOSYS`.
    rule(Fail(ENOSYS), &[
        SYS_clone3, SYS_openat2, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register,
    ]),
    // Message queues are named outside the file system, and are shared with the host.
    rule(Fail(ENOSYS), &[SYS_mq_open, SYS_mq_unlink]),
    // A command's own Landlock rules would not bind what is opened for it, so it must not trust them.
    rule(Fail(ENOSYS), &[SYS_landlock_create_ruleset]),
    // File systems' own requests change flags, or make snapshots, through a read-only descriptor:
    // the common ones, ext4, XFS, btrfs, FAT, F2FS and bcachefs.
    rule(Fail(EOPNOTSUPP), &[SYS_ioctl]).when(&[
        &[family(b'f')], &[Is(1, FS_IOC_SETVERSION as c_int)], &[family(b'X')], &[family(0x94)],
        &[family(b'r')], &[family(0xf5)], &[family(0xbc)],
    ]),
    // TCP Fast Open connects without `connect`.
    rule(Fail(EOPNOTSUPP), &[SYS_sendto, SYS_sendmmsg]).when(&[&[Has(3, MSG_FASTOPEN)]]),
    rule(Fail(EOPNOTSUPP), &[SYS_sendmsg]).when(&[&[Has(2, MSG_FASTOPEN)]]),
    // Once the supervisor had gone, a command could install a listener and allow its own calls.
    rule(Fail(EBUSY), &[SYS_seccomp]).when(&[&[Has(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int)]]),
    // The supervisor could not read an undumpable process, so this call returns success and does nothing.
    rule(Fail(0), &[SYS_prctl]).when(&[&[Is(0, PR_SET_DUMPABLE)]]),

    // ── Handed to the supervisor ──

    // Opening, making, moving and removing.
    rule(Trap, &[
        SYS_openat, SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_linkat,
        SYS_symlinkat,
    ]),
    // Metadata, which Landlock does not guard.
    rule(Trap, &[
        SYS_truncate, SYS_fchmod, SYS_fchmodat, SYS_FCHMODAT2, SYS_fchown, SYS_fchownat, SYS_utimensat,
        SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    ]),
    // The older forms of the two groups above.
    #[cfg(target_arch = "x86_64")]
    rule(Trap, &[
        SYS_open, SYS_creat, SYS_mkdir, SYS_mknod, SYS_unlink, SYS_rmdir, SYS_rename, SYS_link,
        SYS_symlink, SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat,
    ]),
    // One `fallocate` could fill a disk between two polls.
    rule(Trap, &[SYS_fallocate]),
    // Programs, and the directory that carries over to the next call.
    rule(Trap, &[SYS_execve, SYS_execveat, SYS_chdir]),
    // Sockets. Datagram pairs could send to any path.
    rule(Trap, &[SYS_socket, SYS_bind, SYS_listen, SYS_connect]),
    rule(Trap, &[SYS_socketpair]).when(&[
        &[IsNot(0, AF_UNIX)], &[Masked(1, 0xf, SOCK_DGRAM)], &[Masked(1, 0xf, SOCK_RAW)],
    ]),
    // Datagrams, which the supervisor sends for a socket that cannot.
    rule(Trap, &[SYS_sendto]).when(&[&[NotNull(4)]]),
    rule(Trap, &[SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_dup]).when(&[&[MAY_BE_UDP]]),
    rule(Trap, &[SYS_fcntl]).when(&[&[MAY_BE_UDP, Is(1, F_DUPFD)], &[MAY_BE_UDP, Is(1, F_DUPFD_CLOEXEC)]]),
    // Signals. An id of 0 is the caller's own group, which holds only the call's processes.
    rule(Trap, &[SYS_kill]).when(&[&[IsNot(0, 0)]]),
    rule(Trap, &[SYS_pidfd_send_signal]),
    // Runtimes signal their own threads all the time, so where Landlock can judge these, it does.
    rule(Trap, &[SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo])
        .only(|scoped| !scoped),
    rule(Trap, &[SYS_fcntl]).when(&[&[Is(1, F_SETOWN)]]),
    // Other calls that act on a process. An id of 0 is the caller.
    rule(Trap, &[SYS_ptrace]).when(&[&[Is(0, PTRACE_ATTACH as c_int)], &[Is(0, PTRACE_SEIZE as c_int)]]),
    rule(Trap, &[SYS_process_vm_readv, SYS_process_vm_writev, SYS_kcmp, SYS_setpriority, SYS_ioprio_set]),
    rule(Trap, &[SYS_prlimit64]).when(&[&[IsNot(0, 0), NotNull(2)]]),
    rule(Trap, &[
        SYS_sched_setaffinity, SYS_sched_setparam, SYS_sched_setscheduler, SYS_sched_setattr,
        SYS_migrate_pages, SYS_move_pages, SYS_get_robust_list,
    ]).when(&[&[IsNot(0, 0)]]),
    // System V objects, which are shared with the host.
    rule(Trap, &[
        SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
        SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl,
    ]),
];
