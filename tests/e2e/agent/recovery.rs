//! Crashes, stale sockets, damaged records and daemons of another version.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::background::{assert_notified, note_notifications};
use super::model::{Model, say};
use super::{Pane, Stage, WAIT_FOR_GO, assert_fails, assert_has, bash, succeeded};
use crate::support::{ALLOW, until};

/// The live processes of this world whose command line has `words`. A process is known to be this
/// world's by its `HOME`, which is a scratch folder that nothing else has.
fn processes(stage: &Stage, words: &str) -> Vec<Pid> {
    let home = format!("HOME={}", stage.home.display());
    let ours = |entry: fs::DirEntry| {
        let read = |file| {
            fs::read(entry.path().join(file))
                .ok()
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        let is_ours = read("environ")?
            .split('\0')
            .any(|variable| variable == home);
        let pid = entry.file_name().to_str()?.parse().ok()?;
        (is_ours && read("cmdline")?.replace('\0', " ").contains(words)).then(|| Pid::from_raw(pid))
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(ours)
        .collect()
}

/// The daemon's own children, as against what those have forked.
fn workers(stage: &Stage) -> Vec<Pid> {
    let daemons = processes(stage, "daemon serve");
    let is_child = |pid: &Pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        daemons
            .iter()
            .any(|daemon| status.contains(&format!("PPid:\t{daemon}\n")))
    };
    processes(stage, "daemon work")
        .into_iter()
        .filter(is_child)
        .collect()
}

fn crash(victims: Vec<Pid>) {
    for pid in victims {
        // It may just have ended by itself.
        let _ = kill(pid, Signal::SIGKILL);
    }
}

#[test]
fn a_session_whose_daemon_or_worker_died_has_failed_and_goes_on_when_replied_to() {
    for kill_daemon in [true, false] {
        let stage = Stage::new([bash(&format!("echo $$ >>pids; {WAIT_FOR_GO}")), say("Done")]);
        note_notifications(&stage);
        stage.dispatch(ALLOW, &["--in-place", "Do the task"]);
        stage.wait_for_line("pids");
        crash(if kill_daemon {
            processes(&stage, "daemon serve")
        } else {
            workers(&stage)
        });
        stage.reach("failed");
        until("the command has ended", || !stage.is_running("pids"));
        assert_notified(&stage, &["agent_failed"]);
        assert_eq!(
            stage.cli(&["daemon", "status"]).status,
            Some(kill_daemon.into())
        );

        succeeded(stage.agents(&["reply", "job", "Go on"]));
        stage.reach("done");
        assert!(stage.told(1).contains("Go on") && stage.read("pids").lines().count() == 1);
    }
}

#[test]
fn crashes_at_random_moments_lose_no_conversation_and_leave_no_process() {
    const STEPS: usize = 40;
    // Each step is named by the conversation's length, so a lost turn would show as a repeated step.
    let stage = Stage::with(Model::answering(|request| {
        match request["messages"].as_array().unwrap().len() / 2 {
            step if step < STEPS => bash(&format!("echo {step} >>steps; sleep 0.03")),
            _ => say("All steps taken"),
        }
    }));
    stage.dispatch(ALLOW, &["--in-place", "task-6262"]);
    let mut random = fastrand::Rng::with_seed(10);
    for _ in 0..20 {
        std::thread::sleep(Duration::from_millis(random.u64(..200)));
        let (daemon, workers) = (processes(&stage, "daemon serve"), workers(&stage));
        crash(match random.u8(..3) {
            0 => daemon,
            1 => workers,
            _ => [daemon, workers].concat(),
        });
        // This may itself meet a daemon that is dying.
        stage.agents(&["respawn", "job"]);
    }
    until("the session is done", || {
        stage.agents(&["respawn", "job"]);
        stage.row()["state"] == "done"
    });
    let last = stage.sent(stage.requests() - 1);
    assert_eq!(last.matches("task-6262").count(), 1);
    let steps: Vec<usize> = stage
        .read("steps")
        .lines()
        .map(|step| step.parse().unwrap())
        .collect();
    assert!(
        steps.len() >= STEPS - 20 && steps.is_sorted_by(|a, b| a < b),
        "{steps:?}"
    );
    succeeded(stage.cli(&["daemon", "stop"]));
    until("no process is left", || processes(&stage, "").is_empty());
}

#[test]
fn an_idle_daemon_is_never_woken_and_racing_clients_start_only_one() {
    let stage = Stage::new([]);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| stage.dispatch(ALLOW, &["--exec", "true"]));
        }
    });
    until("all four are done", || {
        let rows = stage.rows();
        rows.iter().filter(|row| row["state"] == "done").count() == 4
    });
    until("only the daemon is left", || {
        processes(&stage, "").len() == 1
    });
    let status = format!("/proc/{}/status", processes(&stage, "daemon serve")[0]);
    let wakings = || {
        fs::read_to_string(&status)
            .unwrap()
            .split_once("voluntary_ctxt")
            .unwrap()
            .1
            .to_owned()
    };
    until("the daemon sleeps for two seconds on end", || {
        let before = wakings();
        std::thread::sleep(Duration::from_secs(2));
        wakings() == before
    });
}

#[test]
fn nothing_outlives_the_terminal_that_it_was_shown_on() {
    let stage = Stage::new([]);
    stage.dispatch(ALLOW, &["--exec", "true"]);
    stage.reach("done");
    succeeded(stage.cli(&["daemon", "stop"]));
    for (args, shown) in [
        ("agents", "LAST ACTION"),
        ("agents attach job", "── done"),
        ("agent", "/help"),
    ] {
        Pane::open(&stage, args).see(shown);
        until(&format!("`{args}` has ended"), || {
            processes(&stage, "").is_empty()
        });
    }
}

#[test]
fn a_damaged_record_harms_no_other_session() {
    let stage = Stage::new([]);
    let ids = [(); 3].map(|()| stage.dispatch(ALLOW, &["--in-place", "--exec", "true"]));
    succeeded(stage.cli(&["daemon", "stop"]));
    let record = |id: &str| {
        stage
            .state_dir()
            .join(format!("background/sessions/{id}/state.json"))
    };
    stage.write(record(&ids[0]), "{\"version\":1,\"id\":");
    stage.write(record(&ids[1]), "{\"version\":99}");
    assert_has(
        &stage.agents(&["--json"]).err,
        &["is damaged", "format version 99"],
    );
    assert_eq!(stage.rows().len(), 1);
    assert_fails(&stage.agents(&["logs", &ids[0]]), 125, "is damaged");
    assert_fails(&stage.agents(&["rm", &ids[0]]), 125, "is damaged");

    stage.dispatch(ALLOW, &["--exec", "true"]);
    stage.reach("done");
    succeeded(stage.agents(&["rm", &ids[0], "--force"]));
    assert!(!record(&ids[0]).exists() && stage.read(record(&ids[1])) == "{\"version\":99}");
}

#[test]
fn a_daemon_of_another_version_is_named_and_a_stale_socket_replaced() {
    let stage = Stage::new([]);
    let socket = stage
        .write(stage.state_dir().join("background/daemon.lock"), "")
        .with_extension("sock");
    let listener = UnixListener::bind(&socket).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            writeln!(
                listener.accept().unwrap().0,
                r#"{{"version":"0.0.1+0","pid":1,"workers":0}}"#
            )
        });
        assert_fails(
            &stage.agent(ALLOW, &["--bg", "--exec", "true"]),
            125,
            "daemon is version 0.0.1+0",
        );
    });
    assert_eq!(stage.sh("git worktree list | wc -l"), "1\n");
    assert_has(&stage.cli(&["daemon", "status"]).out, &["not running"]);
    stage.dispatch(ALLOW, &["--exec", "true"]);
    stage.reach("done");
}
