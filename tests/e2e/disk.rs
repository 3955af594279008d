//! A disk that fills: a small one in memory, which only the test's own toolgate sees.

use std::io::Write;
use std::process::Command;

use serde_json::json;

use crate::support::{ALLOW, Gate, TOOLGATE, World, finish, json_lines};

/// A session whose home, log and temporary folders are all on one disk of 64 MiB.
struct Small {
    gate: Gate,
    world: World,
}

impl Small {
    fn new() -> Option<Self> {
        let mut world = World::new();
        let disk = world.root.join("disk");
        let mount = "mount -t tmpfs -o size=64m,nr_inodes=8000 none \"$0\"";
        let unshared = |world: &World, script: &str| {
            let mut command = world.command("unshare");
            command.args(["--map-root-user", "--mount", "sh", "-ec", script]);
            command.arg(&disk);
            command
        };
        std::fs::create_dir(&disk).unwrap();
        if finish(&mut unshared(&world, mount), "").status != Some(0) {
            // Past the harness, which would keep `eprintln!` from a test that passes.
            let line = b"NOT TESTED: a full disk, since this user may not mount one\n";
            std::io::stderr().write_all(line).unwrap();
            return None;
        }
        for name in ["HOME", "TMPDIR"] {
            world.env.insert(name.into(), disk.clone().into());
        }
        let policy = world.write(world.root.join("policy"), ALLOW);
        let script =
            format!("{mount}; mkdir \"$0/work\"; cd \"$0/work\"; echo old >old; exec \"$@\"");
        let mut command = unshared(&world, &script);
        command.args([TOOLGATE, "exec", "--policy"]).arg(policy);
        let mut gate = Gate::start(&mut command, None);
        assert!(!gate.bash("true").is_error);
        Some(Self { gate, world })
    }

    /// Runs a script in the workspace as another program, with no sandbox.
    fn sh(&self, script: &str) -> String {
        let mut command = Command::new("nsenter");
        let target = format!("--target={}", self.gate.process.id());
        command.args([
            &target,
            "--user",
            "--mount",
            "--wd",
            "--preserve-credentials",
        ]);
        command.args(["bash", "-ec", script, TOOLGATE]);
        let done = finish(command.env_clear().envs(&self.world.env), "");
        assert_eq!(done.status, Some(0), "{script}: {done:?}");
        done.out
    }

    fn free_mebibytes(&self) -> u64 {
        let blocks = self.sh("stat -f -c '%a * %S' . | xargs -I{} bash -c 'echo $(({} >> 20))'");
        blocks.trim().parse().unwrap()
    }
}

#[test]
fn a_command_that_is_filling_the_disk_is_ended_and_the_session_goes_on() {
    // Each goes on until it is ended, or the disk refuses it.
    for line in [
        "head -c 50M /dev/zero >f; while head -c 64K /dev/zero >>f; do sleep 0.02; done",
        "exec >$TMPDIR/f; rm $TMPDIR/f; head -c 50M /dev/zero; while head -c 64K /dev/zero; do sleep 0.02; done",
        "mkdir f; n=0; while : >f/$((n++)); do ((n < 7000 || n % 5)) || sleep 0.02; done",
        "fallocate -l 62M f",
    ] {
        let Some(mut small) = Small::new() else {
            return;
        };
        let reply = small.gate.bash(line);
        assert!(reply.text.contains("nearly full"), "{line}: {reply:?}");
        assert!(!small.gate.bash("touch next; rm -rf f").is_error, "{line}");
    }
}

#[test]
fn a_background_job_is_held_to_the_reserve_too() {
    let Some(mut small) = Small::new() else {
        return;
    };
    let line = "head -c 50M /dev/zero >f; while head -c 64K /dev/zero >>f; do sleep 0.02; done";
    let input = json!({"command": line, "run_in_background": true});
    assert!(!small.gate.call("Bash", input).is_error);
    let news = small.gate.notification();
    assert!(news.contains("nearly full"), "{news}");
}

#[test]
fn a_command_is_not_ended_for_what_another_program_wrote() {
    let Some(mut small) = Small::new() else {
        return;
    };
    let line = "head -c 20M /dev/zero >own; until [ -e done ]; do echo >>own; sleep 0.01; done
        for n in {1..9}; do head -c 8K /dev/zero >>own; sleep 0.03; done; echo finished";
    let input = json!({"command": line, "run_in_background": true});
    assert!(!small.gate.call("Bash", input).is_error);
    small.sh("until [ $(cat own | wc -c) -gt $((20 << 20)) ]; do sleep 0.01; done; fallocate -l 40M theirs; touch done");
    let news = small.gate.notification();
    assert!(news.contains("finished"), "{news}");
}

#[test]
fn on_a_full_disk_calls_are_still_recorded_and_one_can_make_room() {
    let Some(mut small) = Small::new() else {
        return;
    };
    small.sh("cat /dev/zero >full 2>/dev/null || true");
    for _ in 0..20 {
        assert_eq!(small.gate.bash("cat old").text.trim(), "old");
    }
    let input = json!({"file_path": "old", "content": "new"});
    let reply = small.gate.call("Write", input);
    assert!(
        reply.is_error && small.sh("cat old") == "old\n",
        "{reply:?}"
    );
    // A session that starts on the full disk.
    let run = "\"$0\" run --policy ~/../policy -c 'cat old'";
    assert_eq!(small.sh(run), "old\n");

    let reply = small.gate.bash("rm full");
    assert!(
        !reply.is_error && reply.text.contains("undone"),
        "{reply:?}"
    );
    assert!(small.free_mebibytes() > 50);
    assert!(!small.gate.bash("echo new >old").is_error);
    small.sh("\"$0\" undo; \"$0\" audit verify; grep -qx old old");
    let records = json_lines(&small.sh("cat ~/.local/state/toolgate/audit.jsonl"));
    let count = |event| records.iter().filter(|it| it["event"] == event).count();
    assert!(count("outcome") >= 25 && count("outcome") == count("decision"));
}

#[test]
fn a_removed_file_is_kept_on_a_nearly_full_disk_until_the_next_change_needs_its_room() {
    let Some(mut small) = Small::new() else {
        return;
    };
    small.sh("head -c 60M /dev/zero >large");
    assert!(!small.gate.bash("rm large").is_error);
    // An undo needs room for a copy. Without that it fails, and loses nothing.
    small.sh(
        "\"$0\" undo && exit 1; mount --options-mode=ignore -o remount,size=160m ~; \"$0\" undo",
    );
    small.sh(
        "test $(wc -c <large) = $((60 << 20)); \"$0\" changes clear; mount --options-mode=ignore -o remount,size=64m ~",
    );
    assert!(!small.gate.bash("rm large").is_error);
    let reply = small.gate.bash("head -c 30M /dev/zero >next");
    assert!(!reply.is_error, "{reply:?}");
}
