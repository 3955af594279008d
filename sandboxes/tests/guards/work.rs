//! Ordinary work behaves as it does with no sandbox.

use toolgate_sandboxes::process::{End, LaunchError};

use crate::support::{World, everywhere};

#[test]
fn files_are_made_moved_linked_and_run() {
    everywhere(|world| {
        let ran = world.bash(
            "set -e; mkdir p q; cp /bin/echo p/e; ln p/e q/e; mv p q/p; ln -s q/p/e l; ./l ran
             truncate -s3 t; touch -d @86400 t; chmod 640 t; cp -a t u; stat -c '%a %s %Y' u; rm -r q; touch /dev/null",
        );
        ran.prints("ran\n640 3 86400").was_refused_nothing();
    });
}

#[test]
fn the_commands_umask_applies_and_not_the_engines() {
    everywhere(|world| {
        let script = "for m in 077 000; do umask $m; : >f$m; mkdir d$m; mkfifo p$m; stat -c %a ?$m; done | xargs";
        world.bash(script).prints("700 600 600 777 666 666");
    });
}

#[test]
fn streams_and_proc_are_the_commands_own() {
    everywhere(|world| {
        let script = "cat <(echo 1); echo 2 >/dev/stderr; echo 3 | cat /dev/stdin; cat /proc/self/comm; ls /proc/self/fd | xargs";
        world
            .bash(script)
            .prints("1\n2\n3\ncat\n0 1 2 3")
            .was_refused_nothing();
    });
}

#[test]
fn only_a_pipe_of_the_commands_own_opens_at_its_other_end() {
    everywhere(|world| {
        let script = "exec 3<> <(:); echo own >&3; head -1 <&3; (exec 4</dev/stdout) 2>/dev/null || echo not its streams";
        world.bash(script).prints("own\nnot its streams");
    });
}

#[test]
fn a_fifo_waits_for_its_other_end_without_holding_up_other_calls() {
    everywhere(|world| {
        let script = "mkfifo p; echo 1 >p & cat a.txt p; wait; cat p & cat a.txt; echo 2 >p; wait; : >p & cat p; wait";
        world.bash(script).prints("hello\n1\nhello\n2");
    });
}

#[test]
fn a_signal_interrupts_a_waiting_open() {
    everywhere(|world| {
        let ran = world.python(
            "
            import signal
            os.mkfifo('p')
            signal.signal(signal.SIGALRM, lambda *_: (print('interrupted'), os._exit(0)))
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            open('p')
            ",
        );
        ran.prints("interrupted");
    });
}

#[test]
fn signals_never_make_a_call_happen_twice() {
    everywhere(|world| {
        let ran = world.python(
            "
            import signal
            signal.signal(signal.SIGALRM, lambda *_: None); signal.siginterrupt(signal.SIGALRM, False)
            signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
            results = {fails(call) for _ in range(100) for call in (lambda: os.mkdir('d'), lambda: os.rmdir('d'))}
            signal.setitimer(signal.ITIMER_REAL, 0)
            print(*results)
            ",
        );
        ran.prints("ok");
    });
}

#[test]
fn a_command_can_make_and_use_terminals() {
    everywhere(|world| {
        let ran = world.python(
            "
            print(fails(lambda: open('/dev/tty')))
            pid, master = os.forkpty()
            if pid == 0:
                for name in '/dev/tty', os.ttyname(0), '/dev/stdout':
                    os.write(os.open(name, os.O_WRONLY), b'x')
                os._exit(0)
            os.wait()
            seen = b''
            while len(seen) < 3: seen += os.read(master, 999)
            print(seen.decode())
            ",
        );
        ran.prints("ENXIO\nxxx").was_refused_nothing();
    });
}

#[test]
fn an_undumpable_process_is_still_served() {
    everywhere(|world| {
        let (prctl, option) = (libc::SYS_prctl, libc::PR_SET_DUMPABLE);
        world
            .python(&format!(
                "print(sys({prctl}, {option}, 0), open('a.txt').read())"
            ))
            .prints("ok hello");
    });
}

#[test]
fn a_command_keeps_all_of_its_cpus() {
    let mut world = World::new();
    let script = "for _ in {1..20}; do grep Cpus_allowed: /proc/self/status; done | uniq";
    let confined = world.bash(script);
    world.confined = false;
    confined.prints(&world.bash(script).text);
}

#[test]
fn a_command_starts_with_default_signals() {
    let world = World::new();
    world
        .bash("exec grep -E 'SigBlk|SigIgn' /proc/self/status")
        .prints("SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000");
}

#[test]
fn the_outcome_tells_how_the_shell_ended_and_where_it_stood() {
    let world = World::new();
    let ended = |script| {
        let outcome = world.bash(script).outcome;
        (outcome.end, outcome.cwd)
    };
    let inner = Some(world.workspace.join("d"));
    assert_eq!(
        ended("mkdir d; cd d; (cd /usr); cd missing; exit 3"),
        (End::Exited(3), inner.clone())
    );
    assert_eq!(
        ended("cd d; exec env -C /usr true"),
        (End::Exited(0), inner)
    );
    assert_eq!(
        ended("kill -USR1 $$"),
        (End::Signalled(libc::SIGUSR1), Some(world.workspace.clone()))
    );
}

#[test]
fn a_command_that_cannot_start_says_why() {
    let mut world = World::new();
    for confined in [true, false] {
        world.confined = confined;
        let error = |argv, cwd: &str| world.launch(argv, &world.workspace.join(cwd)).unwrap_err();
        assert!(matches!(
            error(&["/usr/bin/missing"], "."),
            LaunchError::Program(..)
        ));
        assert!(matches!(
            error(&["/bin/true"], "missing"),
            LaunchError::Directory(..)
        ));
        assert!(matches!(
            error(&["/bin/true", "a\0b"], "."),
            LaunchError::NullByte
        ));
    }
}
