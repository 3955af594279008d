//! The filter, tried with calls that would be harmless if they were let through.

use libc::*;
use toolgate_sandboxes::process::{LaunchError, Launcher, LauncherOptions, Tier};

use crate::support::{World, everywhere, refuse};

/// libc does not name it.
const F_SETDELEG: libc::c_int = 1040;

#[test]
fn ways_around_the_supervisor_are_closed() {
    // Let through, each would fail with another errno, or act on the caller alone.
    let calls = [
        (format!("{SYS_io_uring_setup}, 1, 0"), "ENOSYS"),
        (format!("{SYS_openat2}, -100, b'.env', 0, 0"), "ENOSYS"),
        (format!("{SYS_clone3}, 0, 0"), "ENOSYS"),
        (format!("{SYS_mq_unlink}, 0"), "ENOSYS"),
        (format!("{SYS_landlock_create_ruleset}, 0, 0, 1"), "ENOSYS"),
        // `setxattrat`, which is newer than the filter, and `getpid` in the x32 ABI.
        ("463, -1, 0, 0, 0, 0, 0".into(), "ENOSYS"),
        ("0x40000027".into(), "ENOSYS"),
        (format!("{SYS_unshare}, {CLONE_NEWUSER}"), "EPERM"),
        (
            format!("{SYS_clone}, {}, 0", CLONE_NEWUSER | CLONE_FS),
            "EPERM",
        ),
        (format!("{SYS_setns}, -1, 0"), "EPERM"),
        (format!("{SYS_mount}, 0, 0, 0, 0, 0"), "EPERM"),
        (format!("{SYS_keyctl}, -1"), "EPERM"),
        (format!("{SYS_bpf}, -1, 0, 0"), "EPERM"),
        (format!("{SYS_userfaultfd}, 1"), "EPERM"),
        (format!("{SYS_perf_event_open}, 0, 0, 0, 0, 0"), "EPERM"),
        (format!("{SYS_fcntl}, -1, {F_SETLEASE}, 0"), "EPERM"),
        (format!("{SYS_fcntl}, -1, {F_SETDELEG}, 0"), "EPERM"),
        (
            format!("{SYS_ioctl}, -1, {TIOCSTI} + (1 << 32), 0"),
            "EPERM",
        ),
        (
            format!("{SYS_setsockopt}, -1, {SOL_IP}, {IP_ADD_MEMBERSHIP}, 0, 0"),
            "EPERM",
        ),
        (
            format!("{SYS_seccomp}, 1, {SECCOMP_FILTER_FLAG_NEW_LISTENER}, 0"),
            "EBUSY",
        ),
        (
            format!("{SYS_socket}, {AF_VSOCK}, {SOCK_STREAM}, 0"),
            "EAFNOSUPPORT",
        ),
        // Their harmless neighbours.
        (format!("{SYS_fcntl}, -1, {F_GETFL}"), "EBADF"),
        (format!("{SYS_ioctl}, -1, {FS_IOC_GETFLAGS}, 0"), "EBADF"),
        (
            format!("{SYS_setsockopt}, -1, {SOL_TCP}, {TCP_NODELAY}, 0, 0"),
            "EBADF",
        ),
    ];
    let script = calls
        .each_ref()
        .map(|(call, _)| format!("print(sys({call}))"))
        .join("\n");
    let expected = calls.map(|(_, errno)| errno).join("\n");
    everywhere(|world| {
        world.python(&script).prints(&expected);
    });
}

#[test]
fn bad_arguments_get_the_kernels_own_errors() {
    let mut world = World::new();
    let script = format!(
        "
        print(sys({SYS_openat}, -100, 1, 0), sys({SYS_openat}, -100, b'', 0), sys({SYS_openat}, -100, b'a' * 5000, 0),
              sys({SYS_openat}, 99, b'a.txt', 0), sys({SYS_openat}, 1, b'a.txt', 0), sys({SYS_openat}, 99, b'/dev/null', 0),
              sys({SYS_unlinkat}, -100, b'a.txt', 7), sys({SYS_connect}, 1, b'ab', 2), sys({SYS_connect}, 99, b'ab', 2),
              sys({SYS_fchmod}, 99, 0), sys({SYS_fchmod}, -100, 0), sys({SYS_execve}, b'a.txt', 0, 0), sys({SYS_execve}, b'.', 0, 0))
        "
    );
    let confined = world.python(&script);
    world.confined = false;
    confined.prints(&world.python(&script).text);
}

#[test]
fn a_missing_kernel_feature_is_named_and_nothing_runs() {
    let launcher = |tier| {
        Launcher::new(LauncherOptions {
            tier,
            newest_landlock_abi: Some(1),
        })
    };
    assert_eq!(launcher(None).tier().unwrap(), Tier::Seccomp);
    assert!(
        launcher(Some(Tier::Landlock))
            .tier()
            .unwrap_err()
            .to_string()
            .contains("Landlock")
    );

    let without_seccomp = std::thread::spawn(|| {
        refuse(&[SYS_seccomp], ENOSYS);
        let world = World::new();
        let error = world
            .launch(&["/bin/touch", "new"], &world.workspace)
            .unwrap_err();
        assert!(
            matches!(error, LaunchError::Missing { feature, .. } if feature.contains("seccomp"))
                && !world.has("new")
        );
    });
    without_seccomp.join().unwrap();
}
