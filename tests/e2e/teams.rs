//! Few questions, under rules that a team controls: "always", the log's names, and `--fail-on-deny`.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use crate::support::{ALLOW, Gate, Reply, SECRET, World, finish, tool_use};

/// Makes a call, and says yes to its one question with `more` in the answer. Returns the question too.
fn answering(gate: &mut Gate, tool: &str, input: Value, mut more: Value) -> (Value, Reply) {
    gate.send(tool_use("q", tool, input));
    let question = gate.receive();
    assert_eq!(question["type"], "approval_request", "{question}");
    (more["type"], more["id"], more["allow"]) = ("approval".into(), "q".into(), true.into());
    gate.send(more);
    (question, gate.reply().1)
}

fn always(gate: &mut Gate, line: &str) -> (Value, Reply) {
    answering(
        gate,
        "Bash",
        json!({"command": line}),
        json!({"always": true}),
    )
}

/// A line that fetches `served` from a loopback server, through the proxy.
fn fetching() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten().take(8) {
            let _ = client.read(&mut [0; 4096]);
            let _ = client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\nserved");
        }
    });
    format!("curl -sS --noproxy '' http://{address}/")
}

#[test]
fn always_saves_for_the_user_and_trusts_nothing_that_came_with_the_workspace() {
    let world = World::new();
    world.write(".toolgate/policy", "allow unsandboxed\n");
    let mut gate = world.gate_answering(None, false);
    assert!(!always(&mut gate, "git tag one").1.is_error);
    assert!(!gate.bash("git tag two").is_error);
    assert!(
        !world
            .gate_answering(None, false)
            .bash("git tag three")
            .is_error
    );
    assert_eq!(
        world.sh("cat ~/.config/toolgate/workspaces/*"),
        "allow Bash \"git tag *\"\n"
    );
    let share = json!({"always": true, "share": true});
    assert!(
        answering(&mut gate, "Bash", json!({"command": "touch f"}), share)
            .1
            .is_error
    );
    assert!(
        gate.call(
            "Bash",
            json!({"command": "true", "dangerouslyDisableSandbox": true})
        )
        .denied()
    );
    assert_eq!(world.read(".toolgate/policy"), "allow unsandboxed\n");

    world.sh("git init -q ../other");
    assert!(
        world
            .cli(&["check", "--workspace", "../other", "git tag x"])
            .out
            .starts_with("try")
    );
}

#[test]
fn a_shared_rule_goes_in_the_workspaces_policy_which_stays_trusted() {
    let world = World::new();
    let share = json!({"always": true, "share": true});
    answering(
        &mut world.gate_answering(None, false),
        "Bash",
        json!({"command": "git tag one"}),
        share,
    );
    assert_eq!(world.read(".toolgate/policy"), "allow Bash \"git tag *\"\n");
    assert!(
        world
            .cli(&["check", "git tag two"])
            .out
            .starts_with("allow")
    );
}

#[test]
fn trust_makes_the_workspaces_lists_usable_in_the_users_own_rules() {
    let world = World::new();
    always(&mut world.gate_answering(None, false), "git tag one");
    world.sh("echo allow Bash builds >>~/.config/toolgate/workspaces/*.policy");
    world.write(".toolgate/policy", "let builds = \"make *\"\n");
    assert!(world.cli(&["check", "make"]).err.contains("toolgate trust"));
    assert_eq!(world.cli(&["trust", "--yes"]).status, Some(0));
    assert!(world.cli(&["check", "make"]).out.starts_with("allow"));
}

#[test]
fn a_shared_rule_is_not_saved_through_a_linked_folder() {
    let world = World::new();
    world.sh("mkdir -p ~/.config/toolgate; ln -s ~/.config/toolgate .toolgate");
    let share = json!({"always": true, "share": true});
    let mut gate = world.gate_answering(None, false);
    let (_, reply) = answering(&mut gate, "Bash", json!({"command": "git tag one"}), share);
    assert!(!world.has("../.config/toolgate/policy"), "{reply:?}");
}

#[test]
fn always_remembers_a_host_and_not_the_program() {
    for default in ["default try\n", ALLOW] {
        let (world, line) = (World::new(), fetching());
        world.write("../.config/toolgate/policy", default);
        let (question, reply) = always(&mut world.gate_answering(None, false), &line);
        let saved = question["suggestion"].as_str().unwrap();
        assert!(
            saved.starts_with("grant net \"127.0.0.1:") && !saved.contains("curl"),
            "{saved}"
        );
        let mut gate = world.gate_answering(None, false);
        assert_eq!(
            (reply.text, gate.bash(&line).text),
            ("served".into(), "served".into())
        );
        assert!(gate.asked.is_empty() && !gate.bash(&fetching()).text.contains("served"));
    }
}

#[test]
fn always_remembers_an_outside_path_for_tools_and_commands() {
    let world = World::new();
    let mut gate = world.gate_answering(None, false);
    let (read, always) = (
        json!({"file_path": world.outside.join("file")}),
        json!({"always": true}),
    );
    answering(&mut gate, "Read", read.clone(), always.clone());
    assert!(gate.call("Read", read).text.contains("keep"));
    assert_eq!(gate.bash("cat ../../outside/file").text, "keep\n");
    let copying = |name| json!({"command": format!("cp a.txt ../../outside/{name}"), "permissions": {"write": [world.outside]}});
    answering(&mut gate, "Bash", copying("one"), always);
    gate.call("Bash", copying("two"));
    gate.bash("cp a.txt ../../outside/three");
    assert!(
        gate.asked.is_empty() && world.has("../../outside/two") && world.has("../../outside/three")
    );
}

#[test]
fn a_question_covers_what_the_call_needs_or_is_not_asked() {
    for (policy, line) in [
        ("default try", "touch ../../outside/new"),
        ("default ask", "echo >../../outside/new"),
    ] {
        let world = World::new();
        let mut gate = world.gate_answering(Some(&format!("{policy}\ndeny grant")), true);
        assert!(gate.bash(line).denied() && gate.asked.is_empty());
        let mut gate = world.gate_answering(Some(policy), true);
        assert!(!gate.bash(line).is_error && world.has("../../outside/new"));
        assert_eq!(
            (gate.asked.len(), &gate.asked[0]["kind"]),
            (1, &json!("grant"))
        );
    }
    let world = World::new();
    let mut gate = world.gate_answering(Some("default try\ndeny write \"./a.txt\""), true);
    assert!(gate.bash("touch a.txt").denied() && gate.asked.is_empty());
    // `workspace` has a cache of its own, so the host's is not asked for.
    world.write("../.cargo/config.toml", "");
    assert!(
        !gate
            .bash("mkdir -p \"${CARGO_HOME:-$HOME/.cargo}/registry\"")
            .is_error
    );
    assert_eq!(gate.asked[0]["kind"], "call");
}

#[test]
fn the_log_names_who_approved_what_the_call_had_and_each_change_of_the_rules() {
    let world = World::new();
    world.write(
        ".toolgate/policy",
        "sandbox s from workspace { env \"SERVICE_*\" }\nask Bash \"env\" in s\n",
    );
    let log = world.log.to_str().unwrap();
    world.cli(&["trust", "--audit", log]);
    let mut gate = world.gate_answering(None, false);
    answering(
        &mut gate,
        "Bash",
        json!({"command": "env"}),
        json!({"by": "ana", "reason": "ticket 7"}),
    );
    always(&mut gate, "git tag one");
    world.cli(&["trust", "--revoke", "--audit", log]);

    let records = world.records();
    let approver = json!({"name": "ana", "channel": "stdio", "reason": "ticket 7"});
    assert_eq!(
        (&records[1]["by"], &records[1]["approver"]),
        (&json!("program"), &approver)
    );
    assert_eq!(records[1]["variables"], json!(["SERVICE_TOKEN"]));
    let actions: Vec<_> = records
        .iter()
        .filter_map(|it| it["action"].as_str())
        .collect();
    assert_eq!(actions, ["trust", "always", "revoke"]);
    let shown = world.cli(&["audit", "show", log]).out;
    for part in [
        "a program for ana (stdio: ticket 7)",
        "had SERVICE_TOKEN",
        "trusted",
        "git tag *",
    ] {
        assert!(shown.contains(part), "{shown}");
    }
    assert_eq!(world.cli(&["audit", "verify", log]).status, Some(0));
}

#[test]
fn a_token_in_a_command_is_in_no_part_of_its_record() {
    let world = World::new();
    let token = format!("ghp_{}", "a1B2".repeat(9));
    world.gate(ALLOW).bash(&format!("touch {token}"));
    world
        .gate("default deny")
        .bash(&format!("echo {} {token}", "x".repeat(40)));
    assert!(world.has(&token) && !world.read(&world.log).contains("a1B2"));
}

#[test]
fn a_digest_leads_to_its_policy_unless_that_was_edited() {
    let world = World::new();
    world.gate("deny Bash \"verb7731\"").bash("true");
    let digest = world.records()[0]["policy"].as_str().unwrap().to_owned();
    let show = || {
        world.cli(&[
            "policy",
            "show",
            "--digest",
            &digest[..12],
            "--audit",
            world.log.to_str().unwrap(),
        ])
    };
    assert!(show().out.contains("verb7731"));
    let rotated = format!("{}.000000000002", world.log.display());
    std::fs::rename(&world.log, &rotated).unwrap();
    let shown = world.cli(&["policy", "show", "--digest", &digest, "--audit", &rotated]);
    assert!(shown.out.contains("verb7731"), "{shown:?}");
    world.sh("sed -i s/7731/0000/ ../../log/audit.jsonl.policies/*");
    assert!(show().err.contains("has been edited"));
}

#[test]
fn trust_shows_what_changes_before_it_pins_and_diff_fails_a_loosening() {
    let world = World::new();
    world.write(".toolgate/policy", "allow Bash \"make\"\n");
    assert!(
        world
            .cli(&["trust"])
            .out
            .contains("now allows Bash \"make\"")
    );
    world.sh("cp .toolgate/policy old; echo 'allow Bash \"tar *\"' >>.toolgate/policy");
    world.write(
        ".toolgate/config.toml",
        "[[hooks]]\nevent = \"Stop\"\ncommand = \"true\"\n",
    );
    let shown = world.cli(&["trust", "--dry-run"]).out;
    assert!(
        shown.contains("tar *") && shown.contains("runs a hook") && !shown.contains("make"),
        "{shown}"
    );
    assert!(world.cli(&["check", "tar c ."]).out.starts_with("try"));
    let status = |old, new| {
        world
            .cli(&["policy", "diff", old, new, "--exit-code"])
            .status
    };
    assert_eq!(
        (
            status("old", ".toolgate/policy"),
            status(".toolgate/policy", "old")
        ),
        (Some(1), Some(0))
    );
}

#[test]
fn a_denied_variable_or_socket_reaches_no_command() {
    let world = World::new();
    let socket = world.outside.join("s");
    let _listener = UnixListener::bind(&socket).unwrap();
    let grants = format!(
        "sandbox s from workspace {{ env \"SERVICE_*\"; socket {socket:?} }}\nallow Bash in s\nallow unsandboxed\n"
    );
    let line = format!(
        "env; python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect({socket:?})'"
    );
    let reply = world.gate(&grants).bash(&line);
    assert!(
        reply.text.contains("SERVICE_TOKEN") && !reply.is_error,
        "{reply:?}"
    );
    let mut gate = world.gate(&format!(
        "{grants}deny env \"*_TOKEN\", \"LANG\"\ndeny socket {socket:?}"
    ));
    let reply = gate.bash(&line);
    assert!(
        !reply.text.contains("SERVICE_TOKEN")
            && !reply.text.contains("LANG=")
            && reply.refused("connect", "outside/s"),
        "{reply:?}"
    );
    let escaped = gate.call(
        "Bash",
        json!({"command": "env", "dangerouslyDisableSandbox": true}),
    );
    assert!(escaped.text.contains("HOME=") && !escaped.text.contains(SECRET));
}

#[test]
fn a_refusal_by_the_sandbox_fails_a_locked_down_run() {
    let world = World::new();
    for (line, status) in [("touch ../../outside/x; true", 126), ("touch x", 0)] {
        let done = finish(
            world
                .toolgate("run", Some(ALLOW))
                .args(["--fail-on-deny", "-c", line]),
            "",
        );
        assert_eq!(done.status, Some(status), "{done:?}");
    }
}
