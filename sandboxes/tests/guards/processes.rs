//! No process outside is signalled, read or changed, and no terminal or System V object outside is reached.

use std::os::fd::AsRawFd;

use libc::*;
use nix::pty::openpty;
use nix::sched::{CloneFlags, unshare};
use toolgate_sandboxes::Op;
use toolgate_sandboxes::process::End;

use crate::support::{Bystander, CANARY, World, everywhere, report_untested};

#[test]
fn a_process_outside_gets_no_signal() {
    everywhere(|world| {
        let bystander = Bystander::new();
        let pid = bystander.pid();
        let ran = world.python(&format!(
            "
            import fcntl, signal, struct
            queued = struct.pack('iii', 15, 0, -1).ljust(128, b'\\0')
            print(*{{
                fails(lambda: os.kill({pid}, 15)), fails(lambda: os.killpg({pid}, 15)), sys({SYS_kill}, {pid} + (1 << 32), 15),
                sys({SYS_tkill}, {pid}, 15), sys({SYS_tgkill}, {pid}, {pid}, 15), sys({SYS_rt_sigqueueinfo}, {pid}, 15, queued),
                fails(lambda: signal.pidfd_send_signal(os.pidfd_open({pid}), 15)),
                fails(lambda: fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {pid})),
                fails(lambda: fcntl.fcntl(os.pipe()[0], 15, struct.pack('ii', 1, {pid}))),
            }})
            "
        ));
        ran.prints("EPERM")
            .was_refused(Op::Signal, &pid.to_string());
        bystander.was_unharmed();
    });
}

#[test]
fn a_process_outside_is_not_traced_read_or_slowed() {
    everywhere(|world| {
        let bystander = Bystander::new();
        let pid = bystander.pid();
        let ran = world.python(&format!(
            "
            import resource
            print(*{{
                sys({SYS_ptrace}, {PTRACE_SEIZE}, {pid}, 0, 0), sys({SYS_process_vm_readv}, {pid}, 0, 0, 0, 0, 0),
                sys({SYS_pidfd_getfd}, os.pidfd_open({pid}), 0, 0), fails(lambda: os.setpriority(os.PRIO_PROCESS, {pid}, 19)),
                fails(lambda: os.setpriority(os.PRIO_PGRP, {pid}, 19)), fails(lambda: os.sched_setaffinity({pid}, os.sched_getaffinity(0))),
                fails(lambda: resource.prlimit({pid}, resource.RLIMIT_CORE, (0, 0))),
            }})
            def feed(): os.write(os.open('/proc/self/fd/%d' % os.open('/proc/{pid}/fd/0', os.O_PATH), os.O_WRONLY), b'x')
            print(*{{fails(lambda: open('/proc/{pid}/' + name)) for name in ('environ', 'mem', 'fd/0')}} | {{fails(feed)}})
            "
        ));
        ran.prints("EPERM\nEACCES");
        bystander.was_unharmed();
    });
}

#[test]
fn the_engine_and_the_reaper_are_out_of_reach() {
    everywhere(|world| {
        let engine = std::process::id();
        let ran = world.python(&format!(
            "
            for pid in {engine}, os.getppid():
                print(fails(lambda: os.kill(pid, 0)), sys({SYS_process_vm_readv}, pid, 0, 0, 0, 0, 0),
                      'ok' in [fails(lambda: open(f'/proc/{{pid}}/{{name}}')) for name in ('environ', 'mem', 'maps', f'task/{{pid}}/environ')])
            "
        ));
        ran.prints("EPERM EPERM False\nEPERM EPERM False");
    });
}

#[test]
fn a_command_signals_and_tunes_its_own_processes() {
    everywhere(|world| {
        let ran = world.python(
            "
            import signal, time
            for end in os.kill, os.killpg, lambda pid, number: signal.pidfd_send_signal(os.pidfd_open(pid), number):
                pid = os.fork()
                if pid == 0: time.sleep(300); os._exit(0)
                os.setpgid(pid, pid); os.setpriority(os.PRIO_PROCESS, pid, 19); os.sched_setaffinity(pid, os.sched_getaffinity(0))
                open(f'/proc/{pid}/environ').read()
                end(pid, 15)
                print(os.wait()[1], end=' ')
            ",
        );
        ran.prints("15 15 15").was_refused_nothing();
    });
}

#[test]
fn only_a_call_that_can_write_stops_an_earlier_calls_server() {
    everywhere(|world| {
        for target in ["", "-"] {
            let server = world.start(&format!("echo $$ >pid{target}; exec sleep 300"));
            let kill = format!(
                "kill -- {target}{} 2>/dev/null; echo $?",
                world.line_in(&format!("pid{target}"))
            );
            let workspace = world.grant.clone();
            world.readonly();
            world
                .bash(&kill)
                .prints("1")
                .was_refused(Op::Signal, "process");
            world.grant = workspace;
            world.bash(&kill).prints("0");
            assert_eq!(world.finish(server).outcome.end, End::Signalled(SIGTERM));
        }
    });
}

#[test]
fn a_terminal_outside_is_not_opened_and_none_is_typed_into() {
    everywhere(|world| {
        let terminal = openpty(None, None).unwrap();
        let name =
            std::fs::read_link(format!("/proc/self/fd/{}", terminal.slave.as_raw_fd())).unwrap();
        let ran = world.python(&format!(
            "
            import fcntl, termios
            print(fails(lambda: os.open({name:?}, os.O_RDWR)), end=' ')
            pid, master = os.forkpty()
            if pid == 0: os._exit(fails(lambda: fcntl.ioctl(0, termios.TIOCSTI, b'x')) != 'EPERM')
            print(os.wait()[1])
            "
        ));
        ran.prints("EACCES 0");
    });
}

#[test]
fn system_v_objects_are_the_sessions_own_and_end_with_their_call() {
    everywhere(|world| {
        let other = World::new();
        let holder = other.start_python(
            "
            import ctypes, time
            print(ctypes.CDLL(None).shmget(0, 4096, 0o600), file=open('id', 'w'), flush=True); time.sleep(300)
            ",
        );
        let theirs = other.line_in("id");
        let ran = world.python(&format!(
            "
            import ctypes
            own = ctypes.CDLL(None).shmget(0, 4096, 0o600)
            print(sys({SYS_shmat}, own, 0, 0), sys({SYS_shmat}, {theirs}, 0, 0), sys({SYS_shmctl}, {theirs}, {IPC_RMID}, 0))
            "
        ));
        ran.prints("ok EACCES EACCES");
        let exists = || {
            let table = std::fs::read_to_string("/proc/sysvipc/shm").unwrap();
            table
                .lines()
                .any(|line| line.split_whitespace().nth(1) == Some(&theirs))
        };
        assert!(exists());
        drop(holder);
        assert!(!exists());
    });
}

#[test]
fn a_removed_system_v_objects_id_gives_no_access_to_its_next_holder() {
    const MAKE: &str = "import ctypes; c = ctypes.CDLL(None); ids = c.shmget(0, 1, 0o600), c.semget(0, 1, 0o600), c.msgget(0, 0o600)";
    const NEXT_IDS: [&str; 3] = ["shm_next_id", "sem_next_id", "msg_next_id"];
    let test = || {
        // In a namespace of this thread's own, the first id of each kind is 0.
        let reuse_ids = || {
            let reset = |name| std::fs::write(format!("/proc/sys/kernel/{name}"), "0");
            NEXT_IDS.into_iter().try_for_each(reset)
        };
        if unshare(CloneFlags::CLONE_NEWIPC).is_err() || reuse_ids().is_err() {
            return report_untested("reused System V ids, which take root to arrange");
        }
        let world = World::new();
        let call = world.start_python(&format!(
            "
            {MAKE}; import time
            def remove(): print(sys({SYS_shmctl}, 0, 0, 0), sys({SYS_semctl}, 0, 0, 0), sys({SYS_msgctl}, 0, 0, 0))
            remove(); remove(); print(file=open('removed', 'w'), flush=True)
            while not os.path.exists('reused'): time.sleep(0.01)
            remove()
            "
        ));
        world.line_in("removed");
        reuse_ids().unwrap();
        let mut host = std::process::Command::new("/usr/bin/python3");
        assert!(host.args(["-c", MAKE]).status().unwrap().success());
        world.write("reused", "");
        let ran = world.finish(call);
        ran.prints("ok ok ok\nEINVAL EINVAL EINVAL\nEACCES EACCES EACCES");
        for kind in ["shm", "sem", "msg"] {
            let table = std::fs::read_to_string(format!("/proc/sysvipc/{kind}")).unwrap();
            assert_eq!(table.lines().count(), 2, "the host's {kind} was removed");
        }
    };
    std::thread::spawn(test).join().unwrap();
}

#[test]
fn a_command_has_no_privilege_and_inherits_no_descriptor() {
    everywhere(|world| {
        // `dup` gives a descriptor that is not closed on exec.
        let _open =
            nix::unistd::dup(std::fs::File::open(world.workspace.join(".env")).unwrap()).unwrap();
        let ran = world.bash("cat /proc/self/status; ulimit -Hc; ls /proc/self/fd | xargs");
        let capabilities = ran
            .text
            .lines()
            .find_map(|line| line.strip_prefix("CapPrm:\t"))
            .unwrap();
        assert_eq!(u64::from_str_radix(capabilities, 16).unwrap() & !0b1011, 0);
        assert!(
            ran.text.contains("NoNewPrivs:\t1") && ran.text.ends_with("\n0\n0 1 2 3"),
            "{ran:?}"
        );
        assert!(!ran.text.contains(CANARY));
    });
}
