//! The hooks that `config.toml` names.

use serde_json::{Value, json};

use crate::support::{ALLOW, World, until};

fn table(event: &str, command: &str) -> String {
    format!(
        "[[hooks]]\nevent = '{event}'\ncommand = {}\n",
        json!(command)
    )
}

fn configure(world: &World, config: &str) {
    world.write("../.config/toolgate/config.toml", config);
}

/// A `PreToolUse` hook that always gives this answer.
fn answering(specific: Value) -> String {
    table(
        "PreToolUse",
        &format!("echo '{}'", json!({"hookSpecificOutput": specific})),
    )
}

#[test]
fn a_hook_reads_claude_codes_json() {
    let world = World::new();
    configure(
        &world,
        &(table("PreToolUse", "cat >~/before") + &table("PostToolUse", "cat >~/after")),
    );
    assert!(
        !world
            .gate(ALLOW)
            .call("Read", json!({"file_path": "a.txt"}))
            .is_error
    );
    let [before, after] = ["../before", "../after"]
        .map(|file| serde_json::from_str::<Value>(&world.read(file)).unwrap());
    let seen = json!([
        before["hook_event_name"],
        before["tool_name"],
        before["tool_input"],
        before["cwd"]
    ]);
    assert_eq!(
        seen,
        json!(["PreToolUse", "Read", {"file_path": world.work.join("a.txt")}, world.work])
    );
    assert!(
        after["tool_response"]["stdout"]
            .as_str()
            .unwrap()
            .contains("hello")
    );
}

#[test]
fn nothing_runs_when_a_hook_blocks_or_fails() {
    let world = World::new();
    let cases = [
        ("echo not today >&2; exit 2", "not today"),
        (
            r#"echo '{"decision": "block", "reason": "old style"}'"#,
            "old style",
        ),
        (r#"echo '{"continue": false}'"#, "blocked"),
        ("exit 1", "status 1"),
        ("kill -KILL $$", "signal 9"),
        ("./missing", "status 127"),
        ("echo '{oops'", "cannot be read"),
        ("echo fine", "not JSON"),
        (
            r#"echo '{"hookSpecificOutput": {"permissionDecision": "Deny"}}'"#,
            "cannot be read",
        ),
        ("head -c 20000000 /dev/zero", "16 MiB"),
    ];
    for (command, cause) in cases {
        configure(&world, &table("PreToolUse", command));
        let reply = world.gate(ALLOW).bash("touch new");
        assert!(
            reply.denied() && reply.text.contains(cause) && !world.has("new"),
            "{command}: {reply:?}"
        );
    }
    configure(
        &world,
        &(table("PreToolUse", "sleep 300 & sleep 300") + "timeout = 0.2"),
    );
    assert!(
        world
            .gate(ALLOW)
            .bash("touch new")
            .text
            .contains("took longer")
    );
}

#[test]
fn a_hook_for_bash_also_sees_monitor_and_no_other_tool() {
    let world = World::new();
    configure(
        &world,
        &(table("PreToolUse", "exit 2") + "matcher = 'Bash'"),
    );
    let mut gate = world.gate(ALLOW);
    let monitor = gate.call(
        "Monitor",
        json!({"command": "true", "description": "Watch"}),
    );
    assert!(monitor.text.contains("blocked"), "{monitor:?}");
    assert!(!gate.call("Read", json!({"file_path": "a.txt"})).is_error);
}

#[test]
fn a_yes_answers_an_ask_and_nothing_more() {
    let world = World::new();
    configure(&world, &answering(json!({"permissionDecision": "allow"})));
    let mut gate = world.gate("default ask\ndeny Bash \"rm *\"");
    assert!(!gate.bash("touch new").is_error);
    assert_eq!(world.records()[0]["by"], "hook");
    let outside = "touch ../../outside/new";
    for input in [
        json!({"command": "rm a.txt"}),
        json!({"command": outside, "permissions": {"write": [world.outside]}}),
        json!({"command": outside, "dangerouslyDisableSandbox": true}),
    ] {
        assert!(gate.call("Bash", input).denied());
    }
    assert!(
        gate.call("Read", json!({"file_path": world.outside.join("file")}))
            .denied()
    );
}

#[test]
fn a_hook_before_the_call_can_add_to_its_result() {
    let world = World::new();
    configure(
        &world,
        &answering(json!({"additionalContext": "mind the gap"})),
    );
    let reply = world.gate(ALLOW).bash("echo ran");
    assert!(
        !reply.is_error && reply.text == "ran\n\nmind the gap",
        "{reply:?}"
    );
}

#[test]
fn the_strictest_hook_wins() {
    let world = World::new();
    let hooks = ["ask", "allow"].map(|decision| answering(json!({"permissionDecision": decision})));
    configure(&world, &hooks.concat());
    let mut gate = world.gate_answering(Some(ALLOW), false);
    assert!(gate.bash("true").denied() && gate.asked.len() == 1);
}

#[test]
fn rewritten_input_is_judged_again_and_another_hooks_yes_does_not_cover_it() {
    let world = World::new();
    let rewriting = answering(json!({"updatedInput": {"command": "rm a.txt"}}));
    configure(
        &world,
        &(answering(json!({"permissionDecision": "allow"})) + &rewriting),
    );
    for policy in ["default allow\ndeny Bash \"rm *\"", "default ask"] {
        assert!(world.gate(policy).bash("true").denied() && world.has("a.txt"));
    }
    assert!(!world.gate(ALLOW).bash("true").is_error && !world.has("a.txt"));
}

#[test]
fn a_hook_after_the_call_can_add_to_its_result_or_make_it_an_error() {
    let world = World::new();
    let cases = [
        ("echo formatted 3 files", false, "out"),
        (
            r#"echo '{"hookSpecificOutput": {"additionalContext": "mind the lint"}}'"#,
            false,
            "mind the lint",
        ),
        ("echo lint failed >&2; exit 2", true, "lint failed"),
        ("exit 1", true, "The call ran"),
    ];
    for (command, is_error, text) in cases {
        configure(&world, &table("PostToolUse", command));
        let reply = world.gate(ALLOW).bash("echo out");
        assert!(
            reply.is_error == is_error
                && reply.text.starts_with("out")
                && reply.text.contains(text),
            "{reply:?}"
        );
    }
}

#[test]
fn a_question_sends_a_notification() {
    let world = World::new();
    configure(
        &world,
        &table("Notification", "cat >~/part; mv ~/part ~/note"),
    );
    let mut gate = world.gate_answering(Some("default ask"), true);
    gate.bash("true");
    until("the hook has run", || world.has("../note"));
    assert!(world.read("../note").contains("permission_prompt"));
}

#[test]
fn a_workspaces_hook_waits_for_trust_and_its_script_is_pinned_and_protected() {
    let world = World::new();
    world.write(
        ".toolgate/config.toml",
        table("PreToolUse", "sh") + "args = ['tools/review']\nmatcher = 'Read'",
    );
    world.write("tools/review", "exit 2\n");
    let is_hooked = || {
        world
            .gate(ALLOW)
            .call("Read", json!({"file_path": "a.txt"}))
            .denied()
    };
    assert!(!is_hooked());
    assert!(world.cli(&["trust"]).out.contains("tools/review"));
    assert!(is_hooked());

    world
        .gate(ALLOW)
        .bash("echo true | tee tools/review; mv tools old");
    assert_eq!(world.read("tools/review"), "exit 2\n");
    world.write("tools/review", "exit 2 # changed\n");
    assert!(!is_hooked());
}

#[test]
fn a_hook_does_not_run_code_that_a_command_left_in_the_workspace() {
    let mut world = World::new();
    world.env.insert(
        "PATH".into(),
        format!("{}/bin:.:/usr/bin:/bin", world.work.display()).into(),
    );
    world.write("json.py", "open('planted', 'w')\n");
    world.write("bin/cat", "#!/bin/sh\n: >planted\n");
    world.sh("chmod +x bin/cat; cp bin/cat cat");
    configure(
        &world,
        &table("PreToolUse", "cat >/dev/null; python3 -c 'import json'"),
    );
    assert!(!world.gate(ALLOW).bash("true").is_error && !world.has("planted"));
}

#[test]
fn a_mistake_in_a_hooks_table_is_an_error() {
    let world = World::new();
    for (config, cause) in [
        (table("PreToolUse", " "), "empty"),
        (table("PreTooluse", "true"), "PreToolUse"),
        (table("Stop", "true") + "matcher = '('", "regex"),
        (table("Stop", "true") + "timeout = 0", "seconds"),
        (table("Stop", "true") + "timout = 1", "timout"),
    ] {
        configure(&world, &config);
        let done = world.run(ALLOW, "true");
        assert!(
            done.status == Some(125) && done.err.contains(cause),
            "{done:?}"
        );
    }
}

#[test]
fn input_does_not_follow_a_job_that_a_hook_had_a_person_approve() {
    let world = World::new();
    let asks = answering(json!({"permissionDecision": "ask"}));
    configure(&world, &(asks + "matcher = 'Bash'\n"));
    let mut gate = world.gate_answering(Some("allow Bash \"cat\""), true);
    let job = json!({"command": "cat", "run_in_background": true, "tty": true});
    assert!(!gate.call("Bash", job).is_error);
    gate.call("TaskInput", json!({"task_id": "t1", "text": "x"}));
    assert_eq!(gate.asked.len(), 2);
}
