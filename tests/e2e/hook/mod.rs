//! `toolgate hook`, with the test in the place of the client.

mod commands;
mod files;
mod other_clients;
mod unknown_tools;

use serde_json::{Value, json};

use crate::support::{ALLOW, Done, SECRET, TOOLGATE, World, finish};

const READONLY: &str = "use readonly\ndefault try\n";

fn event(world: &World, tool: &str, input: Value) -> Value {
    json!({
        "hook_event_name": "PreToolUse", "session_id": "s1", "cwd": world.work, "permission_mode": "default",
        "tool_name": tool, "tool_input": input, "tool_use_id": "t1", "a_later_field": 1,
    })
}

fn send(world: &World, client: &str, policy: &str, event: &Value) -> Done {
    finish(
        world
            .toolgate("hook", Some(policy))
            .args(["--client", client]),
        event.to_string(),
    )
}

/// What the client is told; null for silence.
#[track_caller]
fn answer(world: &World, client: &str, policy: &str, event: &Value) -> Value {
    let done = send(world, client, policy, event);
    assert_eq!(done.status, Some(0), "{done:?}");
    match done.out.as_str() {
        "" => Value::Null,
        out => serde_json::from_str::<Value>(out).unwrap()["hookSpecificOutput"].take(),
    }
}

#[track_caller]
fn claude(world: &World, policy: &str, tool: &str, input: Value) -> Value {
    answer(world, "claude", policy, &event(world, tool, input))
}

#[track_caller]
fn codex(world: &World, policy: &str, tool: &str, command: &str) -> Value {
    answer(
        world,
        "codex",
        policy,
        &event(world, tool, json!({"command": command})),
    )
}

#[track_caller]
fn bash(world: &World, policy: &str, command: &str) -> Value {
    claude(world, policy, "Bash", json!({"command": command}))
}

fn verdict(answer: &Value) -> &str {
    answer["permissionDecision"].as_str().unwrap_or("silent")
}

#[track_caller]
fn line(answer: &Value) -> &str {
    answer["updatedInput"]["command"]
        .as_str()
        .unwrap_or_else(|| panic!("{answer}"))
}

/// Runs a line as the client's shell would.
fn shell(world: &World, line: &str) -> Done {
    finish(world.command("bash").args(["-c", line]), "")
}

#[test]
fn each_call_gets_its_verdict_and_a_record_and_nothing_runs() {
    let world = World::new();
    let policy = format!("{READONLY}deny Bash \"git push *\"");
    let verdicts =
        ["ls | wc", "touch new", "cd . && git push"].map(|line| bash(&world, &policy, line));
    assert_eq!(verdicts.each_ref().map(verdict), ["allow", "ask", "deny"]);
    assert!(verdicts[2]["updatedInput"].is_null() && !world.has("new"));

    let records = world.records();
    let seen: Vec<_> = records
        .iter()
        .map(|r| json!([r["session"], r["interface"], r["allowed"], r["by"]]))
        .collect();
    let expected = [(true, "rule"), (true, "client"), (false, "rule")];
    assert_eq!(
        seen,
        expected.map(|(allowed, by)| json!(["s1", "hook", allowed, by]))
    );
}

#[test]
fn a_tool_that_no_rule_names_is_left_to_the_client() {
    let world = World::new();
    let ruled = "use readonly\ndeny mcp__s__drop\nask Agent\nallow mcp__s__get";
    let cases = [
        (ruled, "TodoWrite", "silent"),
        (ruled, "ExitPlanMode", "silent"),
        (ruled, "mcp__s__other", "silent"),
        (ruled, "mcp__s__drop", "deny"),
        (ruled, "mcp__s__get", "allow"),
        (ruled, "Task", "ask"),
        (ALLOW, "mcp__s__other", "silent"),
        ("default deny", "mcp__s__other", "deny"),
        ("default deny", "WebSearch", "deny"),
        ("default deny", "TodoWrite", "silent"),
    ];
    for (policy, tool, expected) in cases {
        assert_eq!(
            verdict(&claude(&world, policy, tool, json!({}))),
            expected,
            "{tool} under {policy}"
        );
    }
    assert_eq!(world.records().len(), cases.len());
}

#[test]
fn plan_mode_only_reads() {
    let world = World::new();
    let mut event = event(&world, "Write", json!({"file_path": "new"}));
    event["permission_mode"] = json!("plan");
    assert_eq!(verdict(&answer(&world, "claude", ALLOW, &event)), "deny");
}

#[test]
fn claude_codes_own_restrictions_hold_and_its_allows_do_not() {
    let world = World::new();
    world.write("private.txt", SECRET);
    let settings = json!({"permissions": {"deny": ["Bash(wc *)", "Read(./private.txt)", "Agent(Explore)", "Odd", "Bash(> /dev/sda)", "Bash(run_in_background:true)"], "allow": ["Bash(make)"]}});
    world.write(".claude/settings.json", format!("\u{feff}{settings}"));
    world.write(
        ".claude/settings.local.json",
        r#"{"permissions": {"ask": ["Bash(ls:*)"]}}"#,
    );
    world.write(
        "../.claude/settings.json",
        r#"{"permissions": {"deny": ["Bash(head *)"]}}"#,
    );
    let verdicts = ["echo $(wc a.txt)", "ls -l", "head a.txt", "make"]
        .map(|line| bash(&world, READONLY, line));
    assert_eq!(
        verdicts.each_ref().map(verdict),
        ["deny", "ask", "deny", "ask"]
    );
    assert_eq!(verdict(&bash(&world, ALLOW, "echo > /dev/sda")), "deny");
    // Claude Code still sees that field, and applies the rule itself.
    let input = json!({"command": "true", "run_in_background": true});
    let told = claude(&world, ALLOW, "Bash", input);
    assert!(verdict(&told) == "allow" && told["updatedInput"]["run_in_background"] == true);
    assert_eq!(
        verdict(&claude(&world, READONLY, "Agent", json!({}))),
        "silent"
    );

    let done = shell(&world, line(&bash(&world, READONLY, "cat a.txt priv*")));
    assert_eq!(done.out, "hello\n");
}

#[test]
fn a_denial_about_no_one_command_denies_its_file_or_else_has_every_command_asked_about() {
    let world = World::new();
    let deny = |rule: &str| {
        let settings = json!({"permissions": {"deny": [rule]}});
        world.write(".claude/settings.json", settings.to_string());
    };
    deny("Bash(* > /dev/*)");
    let verdicts = ["echo >/dev/sdz", "echo >/dev/null"].map(|it| bash(&world, ALLOW, it));
    assert_eq!(verdicts.each_ref().map(verdict), ["deny", "allow"]);
    deny("Bash(* | *)");
    let told = bash(&world, ALLOW, "ls");
    assert!(
        verdict(&told) == "ask" && told.to_string().contains("* | *"),
        "{told}"
    );
}

#[test]
fn whatever_fails_blocks() {
    let world = World::new();
    let good = event(&world, "Bash", json!({"command": "ls"}));
    let blocks = |done: Done, cause: &str| {
        assert!(
            done.status == Some(2) && done.out.is_empty() && done.err.contains(cause),
            "{done:?}"
        )
    };
    for input in [
        "",
        "{oops",
        "[]",
        "{}",
        r#"{"hook_event_name":"Stop","tool_name":"Bash","tool_input":{}}"#,
    ] {
        blocks(
            finish(&mut world.toolgate("hook", Some(ALLOW)), input),
            "not a PreToolUse event",
        );
    }
    blocks(send(&world, "claude", "deny ???", &good), "policy");
    blocks(send(&world, "other", ALLOW, &good), "--client");
    let settings = world.write(".claude/settings.json", "{oops");
    blocks(send(&world, "claude", ALLOW, &good), "settings.json");
    world.write(settings, "{}");
    world.sh(&format!("rm -rf {0}; mkdir -p {0}", world.log.display()));
    blocks(send(&world, "claude", ALLOW, &good), "audit log");
}

#[test]
fn toolgates_own_hooks_run_once_for_a_command() {
    let world = World::new();
    let hooks = ["PreToolUse", "PostToolUse"]
        .map(|event| format!("[[hooks]]\nevent = '{event}'\ncommand = 'echo {event} >>~/calls'\n"));
    world.write("../.config/toolgate/config.toml", hooks.concat());
    assert_eq!(
        shell(&world, line(&bash(&world, ALLOW, "true"))).status,
        Some(0)
    );
    assert_eq!(world.read("../calls"), "PreToolUse\nPostToolUse\n");
}

#[test]
fn what_toolgates_own_hooks_read_and_add_passes_through() {
    let world = World::new();
    let note = r#"{"hookSpecificOutput": {"additionalContext": "mind the gap"}}"#;
    let command = json!(format!("cat >~/seen; echo '{note}'"));
    let config = format!("[[hooks]]\nevent = 'PreToolUse'\ncommand = {command}");
    world.write("../.config/toolgate/config.toml", config);
    let mut event = event(&world, "TodoWrite", json!({}));
    event["transcript_path"] = json!("/example/talk.jsonl");
    let told = answer(&world, "claude", ALLOW, &event);
    assert!(verdict(&told) == "silent" && told["additionalContext"] == "mind the gap");
    assert!(world.read("../seen").contains("/example/talk.jsonl"));
    assert!(codex(&world, ALLOW, "Bash", "true")["additionalContext"].is_null());
}

#[test]
fn an_exception_among_claude_codes_denials_does_not_block_every_call() {
    let world = World::new();
    let settings = json!({"permissions": {"deny": ["Read(*.txt)", "Read(!b.txt)"]}});
    world.write(".claude/settings.json", settings.to_string());
    let done = shell(&world, line(&bash(&world, ALLOW, "echo ran; cat a.txt")));
    assert_eq!(done.out, "ran\n");
}

#[test]
fn codex_gets_only_the_answers_that_it_obeys() {
    let world = World::new();
    let asked = codex(&world, READONLY, "Bash", "cargo build");
    let reason = asked["permissionDecisionReason"].as_str().unwrap();
    assert!(
        verdict(&asked) == "deny" && reason.contains("allow Bash \"cargo build"),
        "{asked}"
    );
    assert_eq!(world.records()[0]["allowed"], false);

    world.write(".netrc", SECRET);
    let allowed = codex(&world, READONLY, "Bash", "cat a.txt .netrc");
    assert_eq!(
        (
            verdict(&allowed),
            shell(&world, line(&allowed)).out.as_str()
        ),
        ("allow", "hello\n")
    );

    world.write(
        "../.codex/rules/own.rules",
        r#"prefix_rule(pattern=["git", ["log", "show"]], decision="forbidden")"#,
    );
    assert_eq!(
        verdict(&codex(&world, READONLY, "Bash", "git show HEAD")),
        "deny"
    );
}

#[test]
fn a_host_that_codex_denies_is_denied_whatever_the_policy_grants() {
    let world = World::new();
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let policy =
        format!("sandbox s from workspace {{ net \"127.0.0.1:{port}\" }}\nallow Bash in s");
    let connect =
        format!("python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {port}))'");
    let connects =
        || shell(&world, line(&codex(&world, &policy, "Bash", &connect))).status == Some(0);
    assert!(connects());
    world.write(
        "../.codex/rules/net.rules",
        r#"network_rule(host="127.0.0.1", protocol="https", decision="deny")"#,
    );
    assert!(!connects());
}
