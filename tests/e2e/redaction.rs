//! Credentials from env files do not reach the model, by whatever route they come.

use serde_json::json;

use crate::support::{ALLOW, World, until};

pub const TOKEN: &str = concat!("sk_live_", "8Gm3Zr6Yx1Qp9Tb4Wn7Kc2Vd");
pub const DUMMY: &str = "sk_live_toolgate";

/// A world whose `.env` holds the token, as do its history and `copy.txt`.
pub fn leaky() -> World {
    let world = World::new();
    world.write(
        ".env",
        format!("PAY_KEY={TOKEN}\nPASSWORD=hunter2\nSECRET=AssertionError\n"),
    );
    world.write("copy.txt", format!("is {TOKEN}\n"));
    world.sh("git add -f .env; git commit -qm oops");
    world
}

#[track_caller]
fn assert_replaced(text: &str) {
    assert!(
        text.contains(DUMMY) && !text.contains(&TOKEN[8..20]),
        "{text}"
    );
}

#[test]
fn every_tool_gives_the_dummy() {
    let world = leaky();
    let mut gate = world.gate(ALLOW);
    let in_pieces = "head -c 15 copy.txt; sleep 0.1; tail -c +16 copy.txt | tr -d '\\n'";
    for line in ["git show HEAD:.env", "git log -p >&2", in_pieces] {
        let text = gate.bash(line).text;
        assert_replaced(&text);
        assert!(text.contains("replaced by a dummy"), "{text}");
    }
    assert_replaced(
        &gate
            .call("Read", json!({"file_path": world.work.join("copy.txt")}))
            .text,
    );
    assert_replaced(
        &gate
            .call("Grep", json!({"pattern": "^is", "output_mode": "content"}))
            .text,
    );

    gate.call(
        "Bash",
        json!({"command": in_pieces, "run_in_background": true}),
    );
    assert_replaced(&gate.notification());
    assert_replaced(&gate.call("TaskOutput", json!({"task_id": "t1"})).text);
    gate.call("Monitor", json!({"command": in_pieces}));
    assert_replaced(&gate.notification());

    let long = gate.bash("seq 30000; cat copy.txt; seq 30000").text;
    let file = long
        .split_once("all of it in ")
        .unwrap()
        .1
        .split_once(']')
        .unwrap()
        .0;
    assert_replaced(&world.read(file));
}

#[test]
fn weak_values_and_words_are_left_alone() {
    let reply = leaky()
        .gate(ALLOW)
        .bash("echo PASSWORD=hunter2 AssertionError");
    assert_eq!(reply.text, "PASSWORD=hunter2 AssertionError\n");
}

#[test]
fn nested_and_changed_env_files_are_known() {
    let long = "a-folder-with-a-long-name/".repeat(6);
    for setup in [
        ":",
        "git update-index --index-version 4",
        "git add -N copy.txt",
        "rm -rf .git; git init -q --object-format=sha256",
    ] {
        let world = World::new();
        let mut gate = world.gate(ALLOW);
        world.write("copy.txt", TOKEN);
        world.write(".env.example", format!("PAY_KEY={TOKEN}"));
        assert_eq!(gate.bash("cat copy.txt").text, TOKEN);
        world.write(format!("{long}/a"), "");
        world.write("apps/web/.env.local", format!("PAY_KEY={TOKEN}"));
        world.sh(&format!("{setup}; git add a*"));
        assert_replaced(&gate.bash("cat copy.txt").text);
        world.write("apps/web/.env.local", "");
        assert_replaced(&gate.bash("cat copy.txt").text);
    }
}

#[test]
fn an_untracked_env_file_is_known_once_a_call_has_met_it() {
    let world = World::new();
    world.write("copy.txt", TOKEN);
    world.write("api/.env", format!("PAY_KEY={TOKEN}"));
    let mut gate = world.gate(ALLOW);
    gate.bash("cat api/.e?v");
    assert_replaced(&gate.bash("cat copy.txt").text);
}

#[test]
fn a_grant_that_names_a_file_sees_that_files_values_only() {
    let (world, own) = (leaky(), "9f8e7d6c5b4a39281706f5e4d3c2b1a0");
    world.write(".env.test", format!("TEST_KEY={own}\n"));
    let policy =
        "default allow\nsandbox t from workspace { read \"./.env.test\" }\nallow Bash in t";
    let mut gate = world.gate(policy);
    let line = "cat .env.test copy.txt";
    gate.call("Bash", json!({"command": line, "run_in_background": true}));
    let job = gate.call("TaskOutput", json!({"task_id": "t1", "block": true}));
    for text in [gate.bash(line).text, job.text] {
        assert_replaced(&text);
        assert!(text.contains(own), "{text}");
    }
}

#[test]
fn a_persons_own_stream_keeps_its_bytes() {
    assert!(leaky().run(ALLOW, "git show HEAD:.env").out.contains(TOKEN));
}

#[test]
fn no_part_of_a_credential_is_left_where_a_line_is_cut() {
    let world = leaky();
    world.write(
        "long.txt",
        format!(
            "{} {TOKEN}\n{} {TOKEN}\n",
            "x".repeat(1978),
            "y".repeat(478)
        ),
    );
    let mut gate = world.gate(ALLOW);
    for (tool, input) in [
        ("Read", json!({"file_path": "long.txt", "limit": 1})),
        ("Grep", json!({"pattern": "^y", "output_mode": "content"})),
        (
            "Grep",
            json!({"pattern": r"^is \w{22}", "output_mode": "content", "-o": true}),
        ),
    ] {
        assert_replaced(&gate.call(tool, input).text);
    }
}

#[test]
fn a_dummy_is_not_written_back_over_its_credential_and_a_job_tells_of_one() {
    let world = leaky();
    let mut gate = world.gate(ALLOW);
    let read = gate.call("Read", json!({"file_path": "copy.txt"})).text;
    let shown = read.lines().next().unwrap().trim_start_matches("1\t");
    let written = gate.call(
        "Write",
        json!({"file_path": "copy.txt", "content": format!("{shown}\nmore\n")}),
    );
    let edited = gate.call(
        "Edit",
        json!({"file_path": "copy.txt", "old_string": shown, "new_string": "x"}),
    );
    assert!(
        [written, edited]
            .iter()
            .all(|it| it.is_error && it.text.contains("dummy"))
    );
    assert_eq!(world.read("copy.txt"), format!("is {TOKEN}\n"));

    gate.call(
        "Bash",
        json!({"command": "cat copy.txt; sleep 900", "run_in_background": true}),
    );
    until("the job's output tells of the dummy", || {
        let output = gate.call("TaskOutput", json!({"task_id": "t1", "block": false}));
        output.text.contains("replaced by a dummy")
    });
}
