//! What reaches the log, and what verification makes of it.

use std::fs;
use std::process::Stdio;

use serde_json::json;

use super::{audit, complaint, fixture, output, record, with_fixture};
use crate::support::{ALLOW, SECRET, World, tool_use, until};

#[test]
fn the_fixture_of_format_1_verifies_with_its_key_and_can_be_continued() {
    let world = with_fixture();
    let key = fixture("audit/format-1.pub");
    let sealed = ["--key", key.to_str().unwrap()];
    insta::assert_snapshot!(output(audit(&world, "verify", &sealed)));
    let head = output(audit(&world, "head", &[]));
    record(&world, &["true"]);
    output(audit(&world, "verify", &["--head", &head]));
    assert!(complaint(audit(&world, "verify", &sealed)).contains("is not sealed"));
}

#[test]
fn an_edit_and_a_lost_end_are_named() {
    let world = World::new();
    record(&world, &["echo one", "rm two", "echo three"]);
    let (text, head) = (world.read(&world.log), output(audit(&world, "head", &[])));
    world.write(&world.log, text.replace("rm two", "ls two"));
    assert!(complaint(audit(&world, "verify", &[])).contains("line 3: record 3 has been edited"));
    world.write(
        &world.log,
        text.split_inclusive('\n').take(4).collect::<String>(),
    );
    assert!(complaint(audit(&world, "verify", &["--head", &head])).contains("its end is lost"));
}

#[test]
fn many_processes_keep_one_sealed_chain_across_rotations() {
    let world = World::new();
    let key = output(world.cli(&["audit", "keygen", "../seal.key"]));
    let settings = "[audit]\nseal_key = \"~/seal.key\"\nrotate_bytes = 4000\n";
    world.write("../.config/toolgate/config.toml", settings);
    let start = |_| {
        world
            .toolgate("run", Some(ALLOW))
            .args(["-c", "true"])
            .spawn()
            .unwrap()
    };
    for mut run in (0..16).map(start).collect::<Vec<_>>() {
        assert!(run.wait().unwrap().success());
    }
    assert!(fs::read_dir(world.log.parent().unwrap()).unwrap().count() > 3);
    assert!(output(audit(&world, "verify", &["--key", &key])).contains("32 records"));
}

#[test]
fn whatever_ran_before_a_kill_is_in_the_log() {
    let world = World::new();
    for round in 0..3 {
        let touch = |n| {
            tool_use(
                "1",
                "Bash",
                json!({"command": format!("touch ran-{round}-{n}-")}),
            )
        };
        let calls: String = (0..500).map(|n| format!("{}\n", touch(n))).collect();
        let calls = fs::File::open(world.write(world.root.join("calls"), calls)).unwrap();
        let mut command = world.toolgate("exec", Some(ALLOW));
        let mut session = command.stdin(calls).stdout(Stdio::null()).spawn().unwrap();
        until("some calls have run", || {
            world.has(format!("ran-{round}-3-"))
        });
        session.kill().unwrap();
        session.wait().unwrap();
    }
    output(audit(&world, "verify", &[]));
    let log = world.read(&world.log);
    assert!(
        world
            .sh("ls -d ran-*")
            .lines()
            .all(|name| log.contains(name))
    );
}

#[test]
fn no_call_reaches_a_log_or_a_key_in_its_workspace() {
    let mut world = World::new();
    world.log = world.work.join("audit.jsonl");
    output(world.cli(&["audit", "keygen", "seal"]));
    let settings = "[audit]\nseal_key = \"~/project/seal\"\nrotate_bytes = 1500\n";
    world.write("../.config/toolgate/config.toml", settings);
    let mut gate = world.gate(ALLOW);
    gate.bash("echo first-call");
    gate.bash("true");
    let reply =
        gate.bash("cat audit.jsonl* seal; truncate -s0 audit.jsonl*; rm -f audit.jsonl* seal");
    assert!(
        !reply.text.contains("\"seq\"") && !reply.text.contains("seal-key"),
        "{reply:?}"
    );
    gate.bash("touch audit.jsonl.000000009999");
    gate.close();
    assert!(world.has("seal") && !world.has("audit.jsonl.000000009999"));
    output(audit(&world, "verify", &[]));
    assert!(output(audit(&world, "show", &[])).contains("first-call"));
}

#[test]
fn contents_output_and_granted_variables_stay_out() {
    let world = World::new();
    let policy = "default allow\nsandbox s from workspace { env \"SERVICE_TOKEN\" }\nallow Bash \"touch *\" in s\n";
    let mut gate = world.gate(policy);
    gate.call("Write", json!({"file_path": "note", "content": SECRET}));
    gate.call("Read", json!({"file_path": "note"}));
    gate.call(
        "Write",
        json!({"file_path": "other", "contents": "misspelt-field"}),
    );
    gate.bash("cat note");
    gate.bash(&format!("echo {SECRET}"));
    gate.bash("touch \"$SERVICE_TOKEN\" \"../$SERVICE_TOKEN\"");
    gate.close();
    let log = world.read(&world.log);
    assert!(!log.contains("misspelt-field"), "{log}");
    assert!(
        world.has(SECRET) && !log.contains(SECRET) && log.contains("${SERVICE_TOKEN}"),
        "{log}"
    );
}

#[test]
fn an_empty_or_foreign_file_is_named_and_left_alone() {
    let world = World::new();
    for (content, cause) in [
        ("", "line 1: the log is empty"),
        ("a,b\n", "line 1: this is not"),
    ] {
        world.write(&world.log, content);
        for (command, args) in [
            ("verify", &[][..]),
            ("head", &[]),
            ("show", &[]),
            ("report", &[]),
            ("export", &["--print"]),
        ] {
            let done = audit(&world, command, args);
            assert!(
                done.out.is_empty() && complaint(done).contains(cause),
                "{command}"
            );
        }
        assert_eq!(world.read(&world.log), content);
    }
}

#[test]
fn an_outcome_with_a_field_that_is_no_longer_written_verifies_shows_and_can_be_continued() {
    let world = World::new();
    let old = world.read(fixture("audit/format-1-reads-unwatched.jsonl"));
    assert!(old.contains(r#""reads_unwatched":true"#));
    world.write(&world.log, &old);
    assert!(output(audit(&world, "verify", &[])).starts_with("ok: 2 records"));
    let shown = output(audit(&world, "show", &[]));
    assert!(
        shown.contains("allowed") && shown.contains("ok, "),
        "{shown}"
    );
    assert_eq!(output(audit(&world, "show", &["--json"])), old);

    record(&world, &["true"]);
    assert!(output(audit(&world, "verify", &[])).starts_with("ok: 4 records"));
}
