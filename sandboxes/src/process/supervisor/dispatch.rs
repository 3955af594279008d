//! Which code serves which system call.

use nix::errno::Errno;
use nix::fcntl::OFlag;
use toolgate_policy::Access;

use super::metadata;
use super::reply::Answer;
use super::request::Request;
use super::udp::Datagrams::{Batch, Message, Plain, Vector};
use crate::fs::access_of;
use crate::process::filter::{IOPRIO_WHO_PROCESS, SYS_FCHMODAT2};
use crate::process::sys::{Ipc, Notification, Status};

/// Whether a call is an open that changes nothing.
pub fn only_reads(call: &Notification) -> bool {
    let [_, _, flags, ..] = call.arguments;
    let flags = OFlag::from_bits_truncate(flags as libc::c_int);
    call.number == libc::SYS_openat && access_of(flags) == Access::Read
}

/// Hands a call to the code for its kind. The older forms are put in terms of the newer.
#[rustfmt::skip]
#[allow(non_upper_case_globals, reason = "libc's names for system calls")]
pub fn dispatch(request: &Request<'_>) -> Answer {
    use libc::*;
    use metadata::Object::{At, Descriptor};
    const CWD: u64 = AT_FDCWD as u64;
    const NOFOLLOW: u64 = AT_SYMLINK_NOFOLLOW as u64;
    let [a, b, c, d, e, f] = request.notification.arguments;
    match request.notification.number {
        SYS_openat => request.open((a, b), c, d),
        SYS_mkdirat => request.make_dir((a, b), c),
        SYS_mknodat => request.make_node((a, b), c),
        SYS_unlinkat => request.remove((a, b), c),
        SYS_renameat => request.rename((a, b), (c, d), 0),
        SYS_renameat2 => request.rename((a, b), (c, d), e),
        SYS_linkat => request.link((a, b), (c, d), e),
        SYS_symlinkat => request.symlink(a, (b, c)),

        SYS_fstat => request.stat_copy(a, AT_EMPTY_PATH as u64, Status::Stat, b),
        SYS_newfstatat => request.stat_copy(a, d, Status::Stat, c),
        SYS_statx => request.stat_copy(a, c, Status::Statx, e),

        SYS_fallocate => request.allocate(a, b as c_int, c, d),
        SYS_truncate => request.truncate(At((CWD, a), 0), b),
        SYS_fchmod => request.change_mode(Descriptor(a), b),
        SYS_fchmodat => request.change_mode(At((a, b), 0), c),
        SYS_FCHMODAT2 => request.change_mode(At((a, b), d), c),
        SYS_fchown => request.change_owner(Descriptor(a), b, c),
        SYS_fchownat => request.change_owner(At((a, b), e), c, d),
        SYS_utimensat if b == 0 => request.change_times(Descriptor(a), request.times(c, 1)?),
        SYS_utimensat => request.change_times(At((a, b), d), request.times(c, 1)?),
        SYS_setxattr => request.change_attribute(At((CWD, a), 0), b, Some((c, d, e))),
        SYS_lsetxattr => request.change_attribute(At((CWD, a), NOFOLLOW), b, Some((c, d, e))),
        SYS_fsetxattr => request.change_attribute(Descriptor(a), b, Some((c, d, e))),
        SYS_removexattr => request.change_attribute(At((CWD, a), 0), b, None),
        SYS_lremovexattr => request.change_attribute(At((CWD, a), NOFOLLOW), b, None),
        SYS_fremovexattr => request.change_attribute(Descriptor(a), b, None),

        SYS_execve => request.execute((CWD, a), b, 0),
        SYS_execveat => request.execute((a, b), c, e),
        SYS_chdir => request.change_directory((CWD, a)),

        SYS_socket => request.socket(a as c_int, b as c_int, c as c_int),
        SYS_socketpair => request.datagram_pair(a as c_int, b as c_int, d),
        SYS_bind => request.bind(a, &request.address(b, c)?),
        SYS_listen => request.listen(a, b as c_int),
        SYS_connect => request.connect(a, request.address(b, c)?),
        SYS_sendto => request.send(a, Plain((b, c), (e, f))),
        SYS_write => request.send(a, Plain((b, c), (0, 0))),
        SYS_writev => request.send(a, Vector(b, c)),
        SYS_sendmsg => request.send(a, Message(b)),
        SYS_sendmmsg => request.send(a, Batch(b, (c as u32).into())),
        SYS_dup => request.duplicate(a, 0, false),
        SYS_fcntl if b as c_int != F_SETOWN => request.duplicate(a, c as c_int, b as c_int == F_DUPFD_CLOEXEC),

        SYS_kill => request.kill(a as pid_t, b as c_int),
        SYS_pidfd_send_signal => request.signal_by_descriptor(a, b as c_int),
        SYS_fcntl => request.set_owner(c as pid_t),
        SYS_ptrace => request.check_target(&[b]),
        SYS_kcmp => request.check_target(&[a, b]),
        SYS_setpriority => request.check_target_by_kind(a as c_int == PRIO_PROCESS as c_int, b),
        SYS_ioprio_set => request.check_target_by_kind(a as c_int == IOPRIO_WHO_PROCESS, b),
        SYS_sched_setaffinity => request.set_affinity(a, b as u32, c),
        SYS_tkill | SYS_tgkill | SYS_rt_sigqueueinfo | SYS_rt_tgsigqueueinfo | SYS_process_vm_readv
        | SYS_process_vm_writev | SYS_prlimit64 | SYS_sched_setparam
        | SYS_sched_setscheduler | SYS_sched_setattr | SYS_migrate_pages | SYS_move_pages
        | SYS_get_robust_list => request.check_target(&[a]),

        SYS_shmget => request.get_ipc(Ipc::Memory, a, b, c),
        SYS_semget => request.get_ipc(Ipc::Semaphores, a, b, c),
        SYS_msgget => request.get_ipc(Ipc::Queue, a, 0, b),
        SYS_shmat => request.use_ipc(Ipc::Memory, a, None),
        SYS_shmctl => request.use_ipc(Ipc::Memory, a, Some(b)),
        SYS_semop | SYS_semtimedop => request.use_ipc(Ipc::Semaphores, a, None),
        SYS_semctl => request.use_ipc(Ipc::Semaphores, a, Some(c)),
        SYS_msgsnd | SYS_msgrcv => request.use_ipc(Ipc::Queue, a, None),
        SYS_msgctl => request.use_ipc(Ipc::Queue, a, Some(b)),

        #[cfg(target_arch = "x86_64")]
        older => match older {
            SYS_open => request.open((CWD, a), b, c),
            SYS_creat => request.open((CWD, a), (O_CREAT | O_WRONLY | O_TRUNC) as u64, b),
            SYS_mkdir => request.make_dir((CWD, a), b),
            SYS_mknod => request.make_node((CWD, a), b),
            SYS_unlink => request.remove((CWD, a), 0),
            SYS_rmdir => request.remove((CWD, a), AT_REMOVEDIR as u64),
            SYS_rename => request.rename((CWD, a), (CWD, b), 0),
            SYS_link => request.link((CWD, a), (CWD, b), 0),
            SYS_symlink => request.symlink(a, (CWD, b)),
            SYS_chmod => request.change_mode(At((CWD, a), 0), b),
            SYS_chown => request.change_owner(At((CWD, a), 0), b, c),
            SYS_lchown => request.change_owner(At((CWD, a), NOFOLLOW), b, c),
            SYS_utime => request.change_times(At((CWD, a), 0), request.whole_seconds(b)?),
            SYS_utimes => request.change_times(At((CWD, a), 0), request.times(b, 1000)?),
            SYS_futimesat if b == 0 => request.change_times(Descriptor(a), request.times(c, 1000)?),
            SYS_futimesat => request.change_times(At((a, b), 0), request.times(c, 1000)?),
            _ => Err(Errno::ENOSYS.into()),
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => Err(Errno::ENOSYS.into()),
    }
}
