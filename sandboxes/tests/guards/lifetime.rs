//! Every descendant ends with its call, and with the engine.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use toolgate_sandboxes::process::End;

use crate::support::{World, everywhere, is_gone, until};

/// Leaves a process in a session of its own, whose parent has gone, and writes its id to `pid`.
const ESCAPE: &str = "(setsid bash -c 'trap \"\" TERM HUP; echo $$ >pid; exec sleep 300' &); until [ -s pid ]; do :; done";

fn confined_and_not(test: impl Fn(&mut World) + Sync) {
    everywhere(&test);
    let mut world = World::new();
    world.confined = false;
    test(&mut world);
}

#[test]
fn descendants_end_when_the_shell_exits() {
    confined_and_not(|world| {
        assert!(!world.bash("true & wait").outcome.stragglers);
        let ran = world.bash(ESCAPE);
        assert!(ran.prints("").outcome.stragglers && is_gone(&world.line_in("pid")));
    });
}

#[test]
fn descendants_end_when_the_call_is_stopped() {
    confined_and_not(|world| {
        let started = world.start(&format!("echo so far; {ESCAPE}; sleep 300"));
        let pid = world.line_in("pid");
        started.running.stop();
        let ran = world.finish(started);
        assert_eq!(
            (ran.outcome.end, ran.text.as_str(), is_gone(&pid)),
            (End::Stopped, "so far", true)
        );
    });
}

#[test]
fn descendants_end_when_the_call_is_dropped() {
    confined_and_not(|world| {
        let started = world.start(&format!("{ESCAPE}; sleep 300"));
        let pid = world.line_in("pid");
        drop(started);
        until(|| is_gone(&pid));
    });
}

#[test]
fn a_call_that_runs_out_of_time_is_ended() {
    confined_and_not(|world| {
        world.timeout = Duration::from_millis(40);
        assert_eq!(
            world.bash("sleep 300").outcome.end,
            End::TimedOut(world.timeout)
        );
    });
}

#[test]
fn a_chain_of_processes_that_keep_moving_is_caught() {
    let world = World::new();
    // Each link starts the next in a new session and exits. The chain is finite, should it get away.
    let ran = world.python(
        "
        import time
        if os.fork():
            while not os.path.exists('moving'): time.sleep(0.01)
            os._exit(0)
        for link in range(20_000):
            if link == 20: open('moving', 'w')
            if os.fork(): os._exit(0)
            os.setsid()
        print('got away')
        ",
    );
    ran.prints("");
}

#[test]
fn descendants_end_when_the_reaper_is_killed() {
    let mut world = World::new();
    for confined in [true, false] {
        world.confined = confined;
        // Each call is ended only once it is old enough to have been looked at.
        let started = world.start(&format!(
            "rm -f pid; {ESCAPE}; sleep 1; echo $PPID >reaper{confined}; read 4<> <(:) <&4"
        ));
        let reaper = world.line_in(&format!("reaper{confined}"));
        let status = std::fs::read_to_string(format!("/proc/{reaper}/status")).unwrap();
        assert!(status.contains(&format!("\nPPid:\t{}\n", std::process::id())));
        kill(Pid::from_raw(reaper.parse().unwrap()), Signal::SIGKILL).unwrap();
        let pid = world.line_in("pid");
        until(|| is_gone(&pid));
        assert!(matches!(world.finish(started).outcome.end, End::Failed(_)));
    }
}

/// The engine that the next test kills.
#[test]
#[ignore = "run by descendants_end_when_the_engine_is_killed"]
fn an_engine_to_kill() {
    let mut world = World::new();
    world.confined = std::env::var_os("UNCONFINED").is_none();
    let started = world.start(&format!("{ESCAPE}; sleep 300"));
    println!(
        "\nescaped {} {}",
        world.line_in("pid"),
        world.outside.parent().unwrap().display()
    );
    world.finish(started);
}

#[test]
fn descendants_end_when_the_engine_is_killed() {
    for variable in ["CONFINED", "UNCONFINED"] {
        let mut command = Command::new("/proc/self/exe");
        command
            .args(["--ignored", "--nocapture", "an_engine_to_kill"])
            .env(variable, "1");
        // What it cannot clear up after being killed goes here.
        let scratch = tempfile::tempdir().unwrap();
        let mut engine = command
            .env("TMPDIR", scratch.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(engine.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        let line = lines
            .find_map(|line| line.strip_prefix("escaped ").map(str::to_owned))
            .unwrap();
        let (pid, root) = line.split_once(' ').unwrap();
        assert!(!is_gone(pid));
        engine.kill().and_then(|()| engine.wait()).unwrap();
        until(|| is_gone(pid));
        std::fs::remove_dir_all(root).unwrap();
    }
}

#[test]
fn a_process_that_forks_and_exits_as_the_reaper_looks_is_not_overlooked() {
    everywhere(|world| {
        // The zombies lengthen the time between listing the children and checking the last of them.
        let ran = world.python(
            "
            import time
            for _ in range(250):
                if os.fork() == 0: os._exit(0)
            for _ in range(50):
                if os.fork() != 0: os._exit(0)
            time.sleep(300)
            ",
        );
        assert!(ran.outcome.stragglers, "{ran:?}");
    });
}
