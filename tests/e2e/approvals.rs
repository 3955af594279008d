//! Trials, prompts, grant requests and the escape.

use serde_json::{Value, json};

use crate::support::{ALLOW, SECRET, World, tool_use};

const APPEND: &str = "python3 -c \"open('n.txt', 'a').write('x')\"";

fn escape(command: &str) -> Value {
    json!({"command": command, "dangerouslyDisableSandbox": true})
}

#[test]
fn an_unknown_command_that_only_reads_needs_no_prompt() {
    let world = World::new();
    let mut gate = world.gate_answering(None, false);
    let reply = gate.bash("python3 -c \"print(len(open('a.txt').read()))\"");
    assert_eq!(
        (reply.text.as_str(), &reply.meta["sandbox"]),
        ("6\n", &json!("readonly"))
    );
    assert!(gate.asked.is_empty());
}

#[test]
fn a_trial_that_needs_more_changes_nothing_until_a_yes_and_then_once() {
    let world = World::new();
    let mut no = world.gate_answering(None, false);
    assert!(no.bash(APPEND).denied() && !world.has("n.txt"));
    assert_eq!(
        no.asked[0]["wanted"]["write"],
        json!([world.work.join("n.txt")])
    );

    let mut yes = world.gate_answering(None, true);
    let reply = yes.bash(&format!("echo said; {APPEND}"));
    assert_eq!(
        (reply.text.as_str(), world.read("n.txt").as_str()),
        ("said\n", "x")
    );
    let last_call = world.records().into_iter().rev().take(4).rev();
    let steps: Vec<_> = last_call
        .map(|r| format!("{} {} {}", r["sandbox"], r["by"], r["status"]))
        .collect();
    let expected = [
        r#""readonly" "rule" null"#,
        r#"null null "needs_more""#,
        r#""workspace" "program" null"#,
        r#"null null "ok""#,
    ];
    assert_eq!(steps, expected);
}

#[test]
fn a_read_only_session_asks_nobody() {
    let world = World::new();
    let mut exec = world.toolgate("exec", None);
    let mut gate = crate::support::Gate::start(
        exec.args(["--read-only", "--approver", "stdio"]),
        Some(true),
    );
    assert!(gate.bash(APPEND).denied());
    assert!(gate.call("Bash", escape(APPEND)).denied());
    assert!(
        gate.call(
            "Bash",
            json!({"command": APPEND, "permissions": {"write": ["."]}})
        )
        .denied()
    );
    assert!(gate.asked.is_empty() && !world.has("n.txt"));
}

#[test]
fn only_its_own_rule_or_a_yes_grants_the_escape() {
    let world = World::new();
    let line = "touch ../../outside/new; true";
    for policy in [
        ALLOW,
        "allow Bash",
        "default allow\nallow unsandboxed \"true\"",
    ] {
        assert!(
            world.gate(policy).call("Bash", escape(line)).denied(),
            "{policy}"
        );
    }
    for policy in [
        "default allow\ndeny unsandboxed",
        "allow unsandboxed\ndeny Bash \"touch *\"",
    ] {
        assert!(
            world
                .gate_answering(Some(policy), true)
                .call("Bash", escape(line))
                .denied(),
            "{policy}"
        );
    }
    assert!(!world.has("../../outside/new"));
    let reply = world
        .gate("allow unsandboxed \"touch *\"")
        .call("Bash", escape("touch ../../outside/new"));
    assert!(
        reply.meta["sandbox"] == "none" && world.has("../../outside/new"),
        "{reply:?}"
    );
}

#[test]
fn an_approved_escape_covers_one_call_and_is_never_saved() {
    let world = World::new();
    let mut gate = world.gate_answering(Some(ALLOW), true);
    assert!(gate.call("Bash", escape("cat .env")).text.contains(SECRET));
    assert!(!gate.bash("cat .env").text.contains(SECRET));
    gate.call("Bash", escape("true"));
    assert_eq!(gate.asked.len(), 2);
    assert!(gate.asked[0]["kind"] == "unsandboxed" && gate.asked[0]["suggestion"].is_null());
    assert_eq!(world.records()[0]["kind"], "unsandboxed");
}

#[test]
fn a_redirection_reaches_a_protected_file_that_the_call_asks_for() {
    let world = World::new();
    let input =
        json!({"command": "echo A=1 >>.env.local", "permissions": {"write": [".env.local"]}});
    let refused = world
        .gate_answering(None, false)
        .call("Bash", input.clone());
    assert!(refused.denied() && !world.has(".env.local"), "{refused:?}");
    let granted = world.gate_answering(None, true).call("Bash", input);
    assert!(world.has(".env.local"), "{granted:?}");
    assert_eq!(world.read(".env.local"), "A=1\n");
}

#[test]
fn a_grant_gives_what_it_names_for_one_call() {
    let world = World::new();
    let wanting = |line| json!({"command": line, "permissions": {"write": [world.outside]}});
    assert!(
        world
            .gate(ALLOW)
            .call("Bash", wanting("touch ../../outside/one"))
            .denied()
    );
    let forbidden = Some("default allow\ndeny grant");
    assert!(
        world
            .gate_answering(forbidden, true)
            .call("Bash", wanting("touch ../../outside/one"))
            .denied()
    );
    assert!(!world.has("../../outside/one"));

    let mut gate = world.gate_answering(Some(ALLOW), true);
    let reply = gate.call("Bash", wanting("touch ../../outside/one ~/other; cat .e?v"));
    gate.bash("touch ../../outside/two");
    assert!(
        world.has("../../outside/one") && !reply.text.contains(SECRET),
        "{reply:?}"
    );
    assert!(!world.has("../other") && !world.has("../../outside/two"));
    assert_eq!(
        (gate.asked.len(), &gate.asked[0]["kind"]),
        (1, &json!("grant"))
    );
}

#[test]
fn an_approver_that_goes_away_denies() {
    let world = World::new();
    let mut gate = world.gate_answering(Some("default ask"), true);
    gate.send(tool_use("1", "Bash", json!({"command": "touch f"})));
    assert_eq!(gate.receive()["type"], "approval_request");
    gate.send(json!({"type": "approval", "id": "another", "allow": true}));
    assert_eq!(gate.receive()["type"], "error");
    assert_eq!(gate.close(), Some(0));
    assert!(gate.reply().1.denied() && !world.has("f"));
}

#[test]
fn the_words_of_a_no_reach_the_model() {
    let world = World::new();
    let mut gate = world.gate_answering(Some("default ask"), false);
    gate.send(tool_use("1", "Bash", json!({"command": "touch f"})));
    gate.receive();
    gate.send(json!({"type": "approval", "id": "1", "allow": false, "reason": "use make"}));
    assert!(gate.reply().1.text.contains("use make"));
}

#[test]
fn the_value_of_a_granted_variable_stays_out_of_the_log() {
    let world = World::new();
    let mut gate = world.gate("sandbox s from workspace { env \"SERVICE_*\" }\nallow Bash in s");
    gate.bash("touch \"$SERVICE_TOKEN\"");
    assert!(world.has(SECRET) && !world.read(&world.log).contains(SECRET));
}

#[test]
fn a_change_of_one_lines_ending_shows_in_the_diff() {
    let world = World::new();
    world.write("c", "a\r\nb\r\n");
    let mut gate = world.gate_answering(Some("default ask"), false);
    gate.call("Write", json!({"file_path": "c", "content": "a\nb\r\n"}));
    assert!(
        gate.asked[0]["preview"]
            .as_str()
            .unwrap()
            .contains("\n+a\n")
    );
}
