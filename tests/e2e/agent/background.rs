//! Dispatching background sessions, and steering them from the command line.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::model::{KEY, Turn, call, say};
use super::{Stage, WAIT_FOR_GO, assert_fails, assert_has, bash, succeeded};
use crate::support::{ALLOW, SECRET, json_lines, until};

/// Has each `Notification` hook add a line to `notes`.
pub fn note_notifications(stage: &Stage) {
    let notes = stage.write(stage.outside.join("notes"), "");
    stage.configure(&format!(
        "[[hooks]]\nevent = \"Notification\"\ncommand = 'echo \"$(cat)\" >>{}'\n",
        notes.display()
    ));
}

/// Waits for as many notifications as `kinds` has, and checks that those are all.
#[track_caller]
pub fn assert_notified(stage: &Stage, kinds: &[&str]) {
    let notes = || stage.read(stage.outside.join("notes"));
    until("the hooks have run", || {
        notes().matches('\n').count() >= kinds.len()
    });
    let mut fired: Vec<_> = json_lines(&notes())
        .iter()
        .map(|note| note["notification_type"].as_str().unwrap().to_owned())
        .collect();
    fired.sort();
    assert_eq!(fired, kinds);
}

#[test]
fn an_ask_blocks_and_notifies_as_do_the_ends_and_nothing_else() {
    let stage = Stage::new([
        bash("ls"),
        bash("touch a"),
        bash("touch b"),
        say("Done"),
        Turn::Status(401, ""),
    ]);
    note_notifications(&stage);
    stage.dispatch("use readonly", &["Do the task"]);
    stage.reach("blocked");
    let first = stage.row()["waiting"]["token"].as_str().unwrap().to_owned();
    assert_has(
        &succeeded(stage.agents(&["approve", "job"])),
        &["touch a", "Approved"],
    );
    stage.reach("blocked");
    assert_fails(
        &stage.agents(&["approve", "job", "--request", &first]),
        125,
        "another request",
    );
    succeeded(stage.agents(&["deny", "job", "not", "b"]));
    stage.reach("done");
    assert!(
        stage.there("a").exists() && !stage.there("b").exists() && stage.told(3).contains("not b")
    );
    assert_eq!(stage.row()["denials"], 1);
    assert_fails(
        &stage.agents(&["approve", "job"]),
        125,
        "waits for no answer",
    );

    succeeded(stage.agents(&["reply", "job", "More"]));
    stage.reach("failed");
    assert_has(
        &succeeded(stage.agents(&["logs", "job"])),
        &["> Do the task", "● Bash touch a", "refused the key"],
    );
    succeeded(stage.cli(&["daemon", "stop"]));
    assert_notified(
        &stage,
        &[
            "agent_done",
            "agent_failed",
            "permission_prompt",
            "permission_prompt",
        ],
    );
}

#[test]
fn a_reply_answers_a_question_refuses_a_call_or_waits_for_the_next_turn() {
    let question = json!({"question": "Which port?", "header": "Port", "options": [{"label": "eighty"}, {"label": "ninety"}]});
    let stage = Stage::new([
        call("AskUserQuestion", json!({"questions": [question]})),
        bash("touch a"),
        bash(WAIT_FOR_GO),
        say("Done"),
    ]);
    note_notifications(&stage);
    stage.dispatch("default allow\nask Bash \"touch *\"", &["Do the task"]);
    stage.reach("blocked");
    assert_fails(&stage.agents(&["approve", "job"]), 125, "asks a question");
    succeeded(stage.agents(&["reply", "job", "2"]));
    stage.reach("blocked");
    assert_has(
        &succeeded(stage.agents(&["reply", "job", "yes"])),
        &["denied"],
    );
    until("the last call runs", || stage.requests() == 3);
    succeeded(stage.agents(&["reply", "job", "Also", "this"]));
    stage.write(stage.there("go"), "");
    stage.reach("done");
    assert!(
        stage.told(1).contains("ninety")
            && !stage.there("a").exists()
            && stage.told(3).contains("Also this")
    );
    assert_notified(
        &stage,
        &["agent_done", "elicitation_dialog", "permission_prompt"],
    );
}

#[test]
fn a_command_has_its_output_and_a_true_state_and_never_runs_twice() {
    let mut stage = Stage::new([]);
    stage.world.env.remove("ANTHROPIC_API_KEY");
    stage.dispatch(
        ALLOW,
        &[
            "--exec",
            &format!("printf 'early\\033[2J\\n'; {WAIT_FOR_GO}; printf late >&2; exit 7"),
        ],
    );
    until("there is output", || {
        stage
            .agents(&["logs", "job"])
            .out
            .contains(r"early\u{1b}[2J")
    });
    assert_has(
        &succeeded(stage.cli(&["daemon", "status"])),
        &["reachable", "workers  1", env!("CARGO_PKG_VERSION")],
    );
    stage.write(stage.there("go"), "");
    assert_has(
        &succeeded(stage.agents(&["logs", "-f", "job"])),
        &["late", "failed: Exit code 7"],
    );
    assert_fails(&stage.agents(&["respawn", "job"]), 125, "never run twice");

    stage.dispatch("default deny", &["--exec", "touch f"]);
    stage.reach("failed");
    assert!(!stage.there("f").exists() && stage.row()["denials"] == 1);
    assert_fails(&stage.agents(&["stop", "job"]), 125, "ambiguous");
    assert_fails(
        &stage.agents(&["logs", "nonesuch"]),
        125,
        "no background session",
    );
}

#[test]
fn a_session_keeps_its_environment_and_policy_and_no_secret_is_written() {
    let check = || bash("echo \"$TZ ${#SERVICE_TOKEN} ${EXTRA-unset}\"");
    let mut stage = Stage::new([
        say("First"),
        check(),
        say("Second"),
        check(),
        bash("rm a.txt"),
        say("Third"),
    ]);
    let policy = "default allow\ndeny Bash \"rm *\"\nsandbox wide from workspace { env \"SERVICE_TOKEN\", \"EXTRA\" }\nallow Bash \"echo *\" in wide";
    // The daemon is started by another session, with another environment.
    stage.dispatch(ALLOW, &["--exec", "true"]);
    stage.world.env.insert("TZ".into(), "UTC".into());
    let id = stage.dispatch(policy, &[&format!("The key is {KEY}")]);
    stage.reach("done");
    stage.sh(&format!("rm '{}'/.tmp*/policy", stage.root.display()));
    for (name, value) in [
        ("TZ", "Asia/Tokyo"),
        ("SERVICE_TOKEN", "new"),
        ("EXTRA", "set"),
    ] {
        stage.world.env.insert(name.into(), value.into());
    }
    succeeded(stage.agents(&["reply", &id, "Again"]));
    stage.reach("done");
    assert_has(&stage.told(2), &[&format!("UTC {} unset", SECRET.len())]);

    succeeded(stage.cli(&["daemon", "stop"]));
    let server = stage.world.env.remove("ANTHROPIC_BASE_URL").unwrap();
    let key = stage.world.env.remove("ANTHROPIC_API_KEY").unwrap();
    assert_fails(
        &stage.agents(&["reply", &id, "Again"]),
        125,
        "dispatched with ANTHROPIC_BASE_URL",
    );
    stage.world.env.extend([
        ("ANTHROPIC_BASE_URL".into(), server),
        ("ANTHROPIC_API_KEY".into(), key),
    ]);
    succeeded(stage.agents(&["reply", &id, "Again"]));
    stage.reach("done");
    assert_has(&stage.told(4), &["UTC 3 unset"]);
    assert!(stage.there("a.txt").exists());
    assert_eq!(stage.files_with(KEY), "");
    assert!(!stage.files_with(SECRET).contains(".local"));
}

#[test]
fn no_sandbox_and_no_other_user_reaches_the_socket() {
    let stage = Stage::new([]);
    stage.dispatch(ALLOW, &["--exec", "true"]);
    let socket = stage.state_dir().join("background/daemon.sock");
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        (mode(&socket), mode(socket.parent().unwrap())),
        (0o600, 0o700)
    );

    let connect = format!(
        "/usr/bin/python3 -c \"import socket; s = socket.socket(socket.AF_UNIX); s.connect('{}'); print(s.recv(99))\"",
        socket.display()
    );
    assert_has(&stage.sh(&connect), &["version"]);
    let wide = "default allow\nsandbox wide from workspace { write \"~/**\"\n socket \"~/**\" }\nallow Bash in wide";
    for policy in [ALLOW, wide] {
        let done = stage.run(policy, &connect);
        assert!(
            done.status == Some(1) && !done.out.contains("version"),
            "{done:?}"
        );
    }
}

#[test]
fn stop_ends_the_call_and_respawn_goes_on_without_repeating_it() {
    let stage = Stage::new([bash(&format!("echo $$ >>pids; {WAIT_FOR_GO}")), say("Done")]);
    note_notifications(&stage);
    stage.dispatch(ALLOW, &["--in-place", "Do the task"]);
    stage.wait_for_line("pids");
    succeeded(stage.agents(&["stop", "job"]));
    assert!(stage.row()["state"] == "stopped" && !stage.is_running("pids"));
    assert_has(
        &succeeded(stage.cli(&["daemon", "status"])),
        &["workers  0"],
    );
    succeeded(stage.agents(&["respawn", "job"]));
    stage.reach("done");
    assert_eq!(stage.read("pids").lines().count(), 1);
    assert_notified(&stage, &["agent_done"]);
}

#[test]
fn a_session_that_waited_for_a_job_learns_on_respawn_that_the_job_is_gone() {
    let job = json!({"command": WAIT_FOR_GO, "run_in_background": true});
    let stage = Stage::new([call("Bash", job), say("Waiting"), say("Noted")]);
    stage.dispatch(ALLOW, &["Do the task"]);
    until("it waits", || {
        stage.row()["last_action"]
            .to_string()
            .contains("waiting for task t1")
    });
    succeeded(stage.agents(&["stop", "job"]));
    succeeded(stage.agents(&["respawn", "job"]));
    stage.reach("done");
    assert_has(&stage.told(2), &["Background tasks from before have ended"]);
}

#[test]
fn a_waiting_request_does_not_put_the_key_on_disk() {
    let edit = json!({"file_path": "note", "old_string": "old", "new_string": "new"});
    let stage = Stage::new([
        call("Read", json!({"file_path": "note"})),
        call("Edit", edit),
    ]);
    let note = stage.write("note", format!("{KEY}\nold\n"));
    stage.dispatch("use readonly", &["--in-place", "Do the task"]);
    stage.reach("blocked");
    assert_has(&stage.row()["waiting"].to_string(), &["[API key]"]);
    assert_eq!(stage.files_with(KEY).trim(), note.to_str().unwrap());
}

#[test]
fn a_plan_blocks_until_it_is_approved_even_across_a_respawn() {
    let exit = || call("ExitPlanMode", json!({"plan": "Touch late"}));
    let stage = Stage::new([
        exit(),
        bash("touch early"),
        exit(),
        bash("touch late"),
        say("Done"),
    ]);
    stage.dispatch(ALLOW, &["--plan", "Do the task"]);
    stage.reach("blocked");
    succeeded(stage.agents(&["stop", "job"]));
    succeeded(stage.agents(&["respawn", "job"]));
    stage.reach("blocked");
    assert_has(
        &succeeded(stage.agents(&["approve", "job"])),
        &["Touch late"],
    );
    stage.reach("done");
    assert!(!stage.there("early").exists() && stage.there("late").exists());
}

#[test]
fn a_long_home_still_has_a_socket() {
    let mut stage = Stage::new([]);
    let state = stage.root.join("long-".repeat(40));
    stage
        .world
        .env
        .insert("XDG_STATE_HOME".into(), state.into());
    stage.dispatch(ALLOW, &["--exec", "true"]);
    stage.reach("done");
}

#[test]
fn printed_json_holds_no_character_that_a_terminal_obeys() {
    let answer = "Done \u{9b}2J \u{202e}é";
    let stage = Stage::new([say(answer), say(answer)]);
    stage.dispatch(ALLOW, &["Do the task"]);
    stage.reach("done");
    for arguments in [
        &["agents", "--json"][..],
        &["agent", "-p", "Do the task", "--output-format", "json"],
        &["check", "--json", answer],
    ] {
        let printed = succeeded(stage.cli(arguments));
        assert!(!printed.contains(['\u{9b}', '\u{202e}']), "{printed:?}");
    }
    assert_eq!(stage.row()["last_action"], answer);
}

#[test]
fn a_subagent_cannot_notify_the_user_of_a_message_that_no_transcript_has() {
    let task = json!({"description": "Look", "prompt": "Subtask"});
    let stage = Stage::new([call("Agent", task), say("Report"), say("Done")]);
    stage.dispatch(ALLOW, &["Do the task"]);
    stage.reach("done");
    let can_notify = |request| stage.sent(request).contains("PushNotification");
    assert!(stage.sent(1).contains("Subtask") && !stage.sent(1).contains("Do the task"));
    assert_eq!([can_notify(0), can_notify(1)], [true, false]);
}
