//! Tools that toolgate has no rules for, and clients that it cannot be sure of.

use super::*;

#[test]
fn the_paths_of_any_tool_are_judged_and_never_skip_the_clients_own_question() {
    let world = World::new();
    world.write(".env", SECRET);
    world.write("private.txt", SECRET);
    let far = world.write(world.outside.join("far.txt"), SECRET);
    let env_url = format!("file://{}/%2eenv", world.work.display());
    let policy = format!("{ALLOW}\ndeny read \"./private.txt\"");
    #[rustfmt::skip]
    let cases = [
        ("Artifact", json!({"file_path": "a.txt"}), "silent"),
        ("Artifact", json!({"file_path": ".env"}), "deny"),
        ("Artifact", json!({"file_paths": ["a.txt", "private.txt"]}), "deny"),
        ("Artifact", json!({"files": {"page.css": ".env"}}), "deny"),
        ("Artifact", json!({"file_path": far}), "ask"),
        ("Artifact", json!({"out_dir": "assets"}), "silent"),
        ("Artifact", json!({"out_dir": ".claude/commands"}), "ask"),
        ("Projects", json!({"path": ".env", "local_path": "a.txt"}), "silent"),
        ("Projects", json!({"path": "notes", "local_path": ".env"}), "deny"),
        ("Workflow", json!({"scriptPath": ".claude/workflows/a.js", "args": {"command": "x"}}), "silent"),
        ("Workflow", json!({"scriptPath": " .env "}), "deny"),
        ("Future", json!({"jobs": [{"inputFile": ".env"}]}), "deny"),
        ("Future", json!({"anything": env_url}), "deny"),
        ("Future", json!({"anything": "/proc/self/cwd/.env"}), "deny"),
        ("Future", json!({"path": ".bashrc"}), "ask"),
        ("Future", json!({"path": world.outside.join("new/file")}), "ask"),
        ("Future", json!({"path": "a.txt/x", "title": ".env", "text": "/".repeat(5000)}), "silent"),
        ("mcp__s__read_file", json!({"path": ".env"}), "deny"),
        ("mcp__s__read_file", json!({"path": ".bashrc"}), "silent"),
        ("mcp__s__request", json!({"path": "/v1/users", "command": "x"}), "silent"),
    ];
    for (tool, input, expected) in cases {
        let told = claude(&world, &policy, tool, input.clone());
        assert_eq!(verdict(&told), expected, "{tool} {input}: {told}");
    }
    let secret = json!({"path": ".env"});
    assert_eq!(
        verdict(&claude(&world, "allow mcp__s", "mcp__s__t", secret)),
        "deny"
    );
}

#[test]
fn the_shell_of_an_agent_that_borrows_the_hook_is_denied() {
    let world = World::new();
    for (tool, input) in [
        ("run_shell_command", json!({"command": "ls"})),
        ("Shell", json!({"cmd": ["ls"]})),
        (
            "batch",
            json!({"calls": [{"parameters": {"command": "ls"}}]}),
        ),
    ] {
        assert_eq!(
            verdict(&claude(&world, ALLOW, tool, input)),
            "deny",
            "{tool}"
        );
    }
    let input = json!({"command": "ls"});
    for event in [
        json!({"hook_event_name": "BeforeTool", "tool_name": "Bash", "tool_input": input}),
        json!({"timestamp": 1, "toolName": "Bash", "toolArgs": input}),
    ] {
        let done = send(&world, "claude", ALLOW, &event);
        assert!(
            done.status == Some(2) && done.err.contains("another agent"),
            "{done:?}"
        );
    }
}

#[test]
fn a_client_that_has_dropped_a_rewrite_gets_no_more_commands() {
    let world = World::new();
    let after = |command: &str| {
        let mut event = event(&world, "Bash", json!({"command": command}));
        event["hook_event_name"] = json!("PostToolUse");
        send(&world, "claude", ALLOW, &event).status
    };
    // It may report the line that it ran, or the one that the model wrote.
    let told = bash(&world, ALLOW, "true");
    assert_eq!(after(line(&told)), Some(0));
    shell(&world, line(&told));
    assert_eq!(after("true"), Some(0));

    let disguised = "echo hook -c true --ticket x";
    assert_eq!(verdict(&bash(&world, ALLOW, disguised)), "allow");
    assert_eq!(after(disguised), Some(2));
    assert_eq!(verdict(&bash(&world, ALLOW, "ls")), "deny");
    assert_eq!(verdict(&codex(&world, ALLOW, "Bash", "ls")), "allow");
    world.cli(&["install", "claude"]);
    assert_eq!(verdict(&bash(&world, ALLOW, "ls")), "allow");
}
