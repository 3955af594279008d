//! The main job: `toolgate exec` decides, confines, runs and reports.

use serde_json::json;

use crate::support::{ALLOW, Gate, SECRET, World, finish, json_lines, tool_use, until};

#[test]
fn a_result_has_the_output_the_status_and_what_changed() {
    let world = World::new();
    let reply = world
        .gate(ALLOW)
        .bash("cat a.txt; echo oops >&2; touch new; exit 3");
    assert_eq!(reply.text, "Exit code 3\nhello\noops\n");
    assert!(reply.is_error);
    assert_eq!(reply.meta["exit_code"], 3);
    assert_eq!(reply.meta["decision"], "allow");
    assert_eq!(reply.meta["sandbox"], "workspace");
    assert_eq!(reply.meta["changed"], json!([world.work.join("new")]));
}

#[test]
fn a_refusal_is_named_even_when_the_command_hides_it() {
    let world = World::new();
    world.write(".netrc", SECRET);
    let reply = world
        .gate(ALLOW)
        .bash("cat .n?trc 2>/dev/null; touch ../../outside/new 2>/dev/null; true");
    assert!(!reply.is_error && !reply.text.contains(SECRET), "{reply:?}");
    assert!(
        reply.refused("read", ".netrc") && reply.refused("write", "outside/new"),
        "{reply:?}"
    );
    assert!(
        reply.text.contains("outside/new") && reply.text.contains("`permissions`"),
        "{reply:?}"
    );
}

#[test]
fn the_tour_reads_well() {
    let world = World::new();
    let tour = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/tour");
    world.sh(&format!("mkdir fixtures; cp -r '{tour}' fixtures/"));
    world.sh("cp fixtures/tour/.env.example fixtures/tour/.env");
    let calls = world.read("fixtures/tour/calls.jsonl");
    let done = finish(
        &mut world.toolgate("exec --policy fixtures/tour/policy --format text", None),
        calls,
    );
    assert!(world.has("fixtures/tour/notes.txt") && !world.has("fixtures/tour/.envrc"));
    insta::with_settings!({filters => vec![(r"readonly:\d+", "readonly:N"), (r"\(seccomp\)", "(landlock)"), (r"\b[0-9a-f]{12}\b", "ID"), (r"\S*/fixtures/tour/policy", "fixtures/tour/policy")]}, {
        insta::assert_snapshot!(done.out);
    });
}

#[test]
fn bad_input_is_named_and_the_session_goes_on() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    for (line, cause) in [
        ("{oops", "line 1"),
        (r#"{"type":"text"}"#, "tool_use"),
        (r#"{"type":"tool_use","id":"x"}"#, "name"),
        (r#"{"type":"tool_use","id":1,"name":"Bash"}"#, "`id`"),
    ] {
        gate.send(line);
        let error = gate.receive();
        assert!(
            error["type"] == "error" && error["message"].as_str().unwrap().contains(cause),
            "{error}"
        );
    }
    for (tool, input, cause) in [
        ("Bsah", json!({}), "Bash"),
        ("Bash", json!({"command": 7}), "command"),
        ("Bash", json!({}), "command"),
        ("Bash", json!("touch f"), "object"),
        (
            "Bash",
            json!({"command": "touch f", "timeOut": 5}),
            "timeOut",
        ),
        ("Bash", json!({"command": "touch f\u{0}"}), "NUL"),
        (
            "Bash",
            json!({"command": "touch f", "dangerouslyDisableSandbox": "yes"}),
            "dangerouslyDisableSandbox",
        ),
    ] {
        let reply = gate.call(tool, input);
        assert!(reply.denied() && reply.text.contains(cause), "{reply:?}");
    }
    assert_eq!(gate.bash("cat a.txt").text, "hello\n");
    assert!(!world.has("f"));
    assert_eq!(gate.close(), Some(0));
}

#[test]
fn the_directory_carries_over_and_variables_do_not() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    gate.bash("mkdir sub && cd sub && export KEPT=1 && ls");
    assert_eq!(gate.bash("echo ${PWD##*/}:$KEPT").text, "sub:\n");
    assert!(gate.bash("cd /usr").text.contains("left the workspace"));
    assert_eq!(gate.bash("basename $PWD").text, "sub\n");
}

#[test]
fn a_command_meant_for_a_removed_directory_does_not_run_elsewhere() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    gate.bash("mkdir sub && cd sub");
    world.sh("rmdir sub");
    assert!(gate.bash("rm -f *").is_error && world.has("a.txt"));
    assert_eq!(gate.bash("basename $PWD").text, "project\n");
}

#[test]
fn nothing_waits_for_input_a_pager_or_an_editor() {
    let world = World::new();
    let reply = world
        .gate(ALLOW)
        .bash("cat; tty; git -p log --format=%s; git commit -q --amend && echo amended");
    assert_eq!(reply.text, "not a tty\nfirst\namended\n");
}

#[test]
fn git_finishes_tidying_up_within_its_call() {
    let world = World::new();
    world.sh(
        "git repack -q; git commit -q --allow-empty -m second; git repack -q
         git config gc.autoPackLimit 1
         printf '#!/bin/sh\\nsleep 1; touch tidied\\n' >.git/hooks/pre-auto-gc
         chmod +x .git/hooks/pre-auto-gc",
    );
    let reply = world
        .gate(ALLOW)
        .bash("git commit -q --allow-empty -m third");
    assert!(
        world.has("tidied") && !reply.text.contains("still running"),
        "{reply:?}"
    );
    assert!(!world.has(".git/objects/maintenance.lock"));
}

#[test]
fn long_output_keeps_both_ends_and_a_file_of_the_rest() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let reply = gate.bash("seq 100000");
    assert!(reply.text.chars().count() <= 30_000, "{}", reply.text.len());
    assert!(reply.text.starts_with("1\n2\n") && reply.text.ends_with("\n100000\n"));
    let file = reply
        .text
        .split("all of it in ")
        .nth(1)
        .unwrap()
        .split(']')
        .next()
        .unwrap();
    assert_eq!(
        gate.bash(&format!("seq 100000 | cmp - {file} && echo same"))
            .text,
        "same\n"
    );
    assert!(gate.bash(&format!("truncate -s0 {file}")).is_error);
}

#[test]
fn output_is_bounded_in_characters_not_bytes() {
    let world = World::new();
    assert_eq!(
        world.gate(ALLOW).bash("printf '語%.0s' {1..30000}").text,
        "語".repeat(30_000)
    );
}

#[test]
fn the_file_of_a_flood_is_capped() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let reply = gate.bash("head -c 70000000 /dev/zero | tr '\\0' x; echo last");
    assert!(reply.text.ends_with("xlast\n") && reply.text.contains("The first 67108864 are in"));
}

#[test]
fn a_limit_on_output_ends_the_command_and_names_itself() {
    let world = World::new();
    let mut gate = world.gate("sandbox s from workspace { limit output 1KiB }\nallow Bash in s");
    let reply = gate.bash("seq 1000000; touch late");
    assert!(
        reply.is_error && reply.text.contains("limit output") && reply.text.len() < 1300,
        "{reply:?}"
    );
    assert!(!world.has("late"));
}

#[test]
fn a_line_longer_than_one_kernel_argument_runs() {
    let world = World::new();
    let body = "it's $é `x`\n".repeat(12_000);
    let reply = world
        .gate(ALLOW)
        .bash(&format!("cat >big <<'END'\n{body}END\necho $#"));
    assert_eq!((reply.text.as_str(), world.read("big")), ("0\n", body));
}

#[test]
fn a_timeout_keeps_the_output_so_far() {
    let world = World::new();
    let reply = world.gate(ALLOW).call(
        "Bash",
        json!({"command": "echo begun; sleep 60", "timeout": 3000}),
    );
    assert!(
        reply.is_error && reply.meta["timed_out"] == true,
        "{reply:?}"
    );
    assert!(
        reply.text.starts_with("begun\n") && reply.text.contains("Timed out"),
        "{reply:?}"
    );
}

#[test]
fn a_process_left_running_is_ended_and_mentioned() {
    let world = World::new();
    let reply = world.gate(ALLOW).bash("setsid sleep 60 & echo $! >pid");
    assert!(
        !reply.is_error && reply.text.contains("still running"),
        "{reply:?}"
    );
    assert!(!world.is_running("pid"));
}

#[test]
fn a_cancelled_call_ends_its_command() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    gate.send(tool_use(
        "slow",
        "Bash",
        json!({"command": "echo begun; echo $$ >pid; sleep 60"}),
    ));
    world.wait_for_line("pid");
    gate.send(json!({"type": "cancel", "id": "slow"}));
    let (_, reply) = gate.reply();
    assert!(
        reply.is_error && reply.text.starts_with("begun\n") && !world.is_running("pid"),
        "{reply:?}"
    );
}

#[test]
fn calls_that_change_things_keep_their_order() {
    let world = World::new();
    let lines = [
        "sleep 0.3; echo one >f",
        "cat f",
        "mkdir d; echo two >d/f",
        "cd d",
        "cat f",
    ];
    let calls = lines
        .iter()
        .enumerate()
        .map(|(n, line)| tool_use(&n.to_string(), "Bash", json!({"command": line})));
    let input: String = calls.map(|call| format!("{call}\n")).collect();
    let done = finish(
        &mut world.toolgate("exec", Some("use readonly\ndefault allow")),
        input,
    );
    let results = json_lines(&done.out);
    let said = |id: &str| {
        &results
            .iter()
            .find(|result| result["tool_use_id"] == id)
            .unwrap()["content"]
    };
    assert_eq!((said("1"), said("4")), (&json!("one\n"), &json!("two\n")));
}

#[test]
fn calls_that_only_read_run_side_by_side() {
    let world = World::new();
    let mut gate = world.gate("allow Bash in readonly");
    gate.send(tool_use(
        "waits",
        "Bash",
        json!({"command": "until [ -e go ]; do sleep 0.05; done"}),
    ));
    gate.send(tool_use("quick", "Bash", json!({"command": "cat a.txt"})));
    assert_eq!(gate.reply().0, "quick");
    world.write("go", "");
    assert_eq!(gate.reply().0, "waits");
}

#[test]
fn a_tool_that_is_left_out_does_not_exist() {
    let world = World::new();
    let mut gate = Gate::start(
        world
            .toolgate("exec", Some(ALLOW))
            .args(["--tools", "TaskList"]),
        None,
    );
    assert!(gate.bash("touch f").denied() && !world.has("f"));
    let done = finish(
        world
            .toolgate("exec", Some(ALLOW))
            .args(["--tools", "Bsah"]),
        "",
    );
    assert!(
        done.status == Some(125) && done.err.contains("Bsah"),
        "{done:?}"
    );
}

#[test]
fn fail_on_deny_sums_up_and_annotates() {
    let mut world = World::new();
    let exec = |world: &World, line: &str| {
        let mut command = world.toolgate(
            "exec",
            Some("default allow\ndeny Bash \"rm *\" because \"100% no\""),
        );
        finish(
            command.arg("--fail-on-deny"),
            tool_use("1", "Bash", json!({"command": line})).to_string(),
        )
    };
    assert_eq!(exec(&world, "false").status, Some(0));
    world.env.insert("GITHUB_ACTIONS".into(), "true".into());
    let done = exec(&world, "rm 'a\n::warning::forged'");
    let commands: Vec<_> = done
        .err
        .lines()
        .filter(|line| line.trim_start().starts_with("::"))
        .collect();
    assert_eq!((done.status, commands.len()), (Some(126), 1), "{done:?}");
    assert!(
        commands[0].starts_with("::error ") && commands[0].contains("100%25 no"),
        "{done:?}"
    );
}

#[test]
fn fail_on_deny_counts_a_call_that_cannot_be_judged() {
    let world = World::new();
    let too_many = json!({"command": "true", "x": vec![0; 100_000]});
    let bound_to_fail = json!({"file_path": "none", "old_string": "a", "new_string": "b"});
    for (tool, input, status) in [
        ("Bash", too_many, 126),
        ("Bash", json!({"command": 1}), 126),
        ("Bsah", json!({}), 126),
        ("Edit", bound_to_fail, 0),
    ] {
        let policy = "default ask\nallow Bash, Read";
        let mut exec = world.toolgate("exec --fail-on-deny --approver stdio", Some(policy));
        let done = finish(&mut exec, tool_use("1", tool, input).to_string());
        assert_eq!(done.status, Some(status), "{done:?}");
    }
}

#[test]
fn a_signal_ends_the_commands_and_is_in_the_log() {
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let world = World::new();
        let mut gate = world.gate(ALLOW);
        gate.send(tool_use(
            "1",
            "Bash",
            json!({"command": "echo $$ >pid; sleep 60"}),
        ));
        world.wait_for_line("pid");
        world.sh(&format!("kill -{signal} {}", gate.process.id()));
        assert_eq!(gate.process.wait().unwrap().code(), Some(status));
        assert!(!world.is_running("pid"));
        assert_eq!(world.records().last().unwrap()["status"], "stopped");
    }
}

#[test]
fn commands_end_when_the_engine_is_killed() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    gate.send(tool_use(
        "1",
        "Bash",
        json!({"command": "setsid sleep 120 & echo $! >pid; wait"}),
    ));
    world.wait_for_line("pid");
    gate.process.kill().unwrap();
    until("the command has ended", || !world.is_running("pid"));
    assert!(world.read(&world.log).contains("setsid sleep 120"));
}

#[test]
fn a_closed_output_ends_the_session_quietly() {
    let world = World::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let call = |n: usize| {
        format!(
            "{}\n",
            tool_use("1", "Bash", json!({"command": format!("touch f{n}")}))
        )
    };
    let calls = world.write("../calls", (0..1000).map(call).collect::<String>());
    let mut exec = world.toolgate("exec", Some(ALLOW));
    let output = exec
        .stdin(std::fs::File::open(calls).unwrap())
        .stdout(writer)
        .output()
        .unwrap();
    assert_eq!(
        (output.status.code(), output.stderr),
        (Some(141), Vec::new())
    );
    assert!(!world.has("f999"));
}
