//! Other toolgates that are stopped or killed, folders that vanish, and calls too large to log.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::support::{ALLOW, Gate, TOOLGATE, World, tool_use, until};

fn signal(process: &Child, signal: Signal) {
    kill(Pid::from_raw(process.id().cast_signed()), signal).unwrap();
}

fn is_stopped(process: &Child) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id()));
    stat.unwrap().contains(") T ")
}

/// Keeps a file locked, as a stopped toolgate would.
fn locked(path: impl AsRef<Path>) -> File {
    let file = File::open(path).unwrap();
    file.lock().unwrap();
    file
}

/// The file that holds the workspace's lock.
fn record(world: &World) -> String {
    assert_eq!(world.run(ALLOW, "touch first").status, Some(0));
    let found = world.sh("ls -d ~/.local/state/toolgate/workspaces/????????????????");
    found.trim().to_owned()
}

#[test]
fn ctrl_z_takes_effect_once_no_lock_is_held() {
    let world = World::new();
    let record = record(&world);
    // The approver is asked about a file that cannot be saved while the workspace is locked.
    world.write(
        "../.config/toolgate/config.toml",
        "[journal]\nmax_bytes = 1",
    );
    // As a shell starts a job. In a session of its own it could not be suspended.
    let mut command = Command::new(TOOLGATE);
    command.process_group(0).current_dir(&world.work);
    command.env_clear().envs(&world.env);
    command.args(["exec", "--approver", "stdio"]);
    let mut gate = Gate::start(command.args(world.flags(Some(ALLOW))), None);
    gate.send(tool_use("1", "Bash", json!({"command": "echo new >a.txt"})));
    let request = gate.receive();
    assert!(File::open(&record).unwrap().try_lock().is_err());

    signal(&gate.process, Signal::SIGTSTP);
    gate.send(json!({"type": "approval", "id": request["id"], "allow": true}));
    until("it is suspended", || is_stopped(&gate.process));
    assert!(File::open(&record).unwrap().try_lock().is_ok());
    assert_eq!(world.run(ALLOW, "touch second").status, Some(0));
    signal(&gate.process, Signal::SIGCONT);
    assert!(!gate.reply().1.is_error && world.read("a.txt") == "new\n");

    // And at once, when it holds none.
    signal(&gate.process, Signal::SIGTSTP);
    until("it is suspended again", || is_stopped(&gate.process));
    signal(&gate.process, Signal::SIGCONT);
    assert!(!gate.bash("true").is_error);
}

#[test]
fn a_log_that_stays_locked_denies_the_call_and_says_why() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    assert!(!gate.bash("true").is_error);
    let lock = locked(&world.log);
    let reply = gate.bash("touch ran");
    assert!(reply.denied() && reply.text.contains("keeps it locked"));
    drop(lock);
    assert!(!world.has("ran") && !gate.bash("true").is_error);
}

#[test]
fn a_command_that_waits_for_the_workspace_still_times_out_and_can_be_interrupted() {
    let world = World::new();
    let lock = locked(record(&world));
    // The first thing that the shell does, before anything polls its limits.
    let input = json!({"command": ">made", "timeout": 300});
    let reply = world.gate(ALLOW).call("Bash", input);
    assert!(reply.text.contains("Timed out"), "{reply:?}");

    let mut run = world.toolgate("run", Some(ALLOW));
    let run = run.args(["-c", "echo; >made"]).stdout(Stdio::piped());
    let mut run = run.stderr(Stdio::null()).spawn().unwrap();
    std::io::Read::read_exact(run.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    signal(&run, Signal::SIGTERM);
    until("it has ended", || run.try_wait().unwrap().is_some());
    assert!(run.wait().unwrap().code() == Some(143) && !world.has("made"));

    let mut gate = world.gate(ALLOW);
    gate.send(tool_use("1", "Bash", json!({"command": ">made"})));
    drop(lock);
    assert!(!gate.reply().1.is_error && world.has("made"));
}

#[test]
fn a_file_tool_gives_up_on_a_workspace_that_stays_locked() {
    let world = World::new();
    let _lock = locked(record(&world));
    let input = json!({"file_path": "new", "content": "x"});
    let reply = world.gate(ALLOW).call("Write", input);
    assert!(reply.text.contains("keeps it locked"), "{reply:?}");
    assert!(reply.is_error && !world.has("new"));
}

#[test]
fn a_call_too_large_to_log_is_denied_and_its_start_is_recorded() {
    let world = World::new();
    let command = format!("touch made # {}", "\u{1}".repeat(6 << 20));
    let reply = world.gate(ALLOW).bash(&command);
    assert!(reply.denied() && !world.has("made"), "{}", reply.text);
    let [record] = &world.records()[..] else {
        panic!("expected one record");
    };
    let kept = record["input"]["command"].as_str().unwrap();
    assert!(record["abridged"] == true && record["allowed"] == false);
    assert!(kept.starts_with("touch made # ") && kept.contains("[6291469 bytes, sha256:"));
    let verified = world.cli(&["audit", "verify", "--audit", world.log.to_str().unwrap()]);
    assert_eq!(verified.status, Some(0), "{verified:?}");
}

#[test]
fn what_a_killed_session_left_is_removed_by_the_next_and_a_live_ones_is_not() {
    let mut world = World::new();
    let parent = world.root.join("tmp");
    fs::create_dir(&parent).unwrap();
    world.env.insert("TMPDIR".into(), parent.clone().into());
    let count = || fs::read_dir(&parent).unwrap().count();
    let fill = "mkdir $TMPDIR/d; touch $TMPDIR/d/f; chmod 500 $TMPDIR/d; seq 99999";
    let (mut killed, mut live) = (world.gate(ALLOW), world.gate(ALLOW));
    assert!(!killed.bash(fill).is_error && !live.bash(fill).is_error);
    assert_eq!(count(), 4);

    killed.process.kill().unwrap();
    killed.process.wait().unwrap();
    // Its reaper may outlive it by a moment.
    until("they are gone", || {
        world.run(ALLOW, "true").status == Some(0) && count() == 2
    });
    assert!(!live.bash("ls $TMPDIR/d/f").is_error);
    live.close();
    assert_eq!(count(), 0);
}

#[test]
fn scratch_folders_that_have_gone_are_made_again() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let first = gate.bash("echo $TMPDIR $XDG_CACHE_HOME; seq 99999").text;
    let temporary = first.split(' ').next().unwrap().to_owned();
    let mut words = first.split_whitespace();
    let output = words
        .find(|word| word.contains("toolgate-output-"))
        .unwrap();
    let output = Path::new(output).parent().unwrap().display();
    let uses =
        "set -e; mktemp >/dev/null; mkdir -p $XDG_CACHE_HOME/tool; stat -c %a $TMPDIR; seq 99999";
    for replacement in ["true", "touch $t", "ln -s ~ $t"] {
        world.sh(&format!(
            "t={temporary}; rm -r $t {output} ~/.cache; {replacement}"
        ));
        let reply = gate.bash(uses);
        assert!(reply.text.starts_with("700\n"), "{}", reply.text);
        assert!(!reply.is_error && reply.text.contains(&output.to_string()));
    }
}

#[test]
fn a_workspace_that_was_renamed_is_not_made_again() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    assert!(!gate.bash("true").is_error);
    fs::rename(&world.work, world.home.join("renamed")).unwrap();
    for path in ["new", "deep/er/new"] {
        let reply = gate.call("Write", json!({"file_path": path, "content": "x"}));
        assert!(reply.text.contains("moved or removed"), "{reply:?}");
    }
    assert!(gate.bash("mkdir -p $PWD/x").is_error && !world.work.exists());
}
