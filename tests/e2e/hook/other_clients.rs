//! Gemini CLI, opencode and Copilot CLI, which have their own names for tools and answers.

use super::*;

const CLIENTS: [&str; 3] = ["gemini", "opencode", "copilot"];

fn world() -> World {
    let mut world = World::new();
    world
        .env
        .insert("COPILOT_CLI_BINARY_VERSION".into(), "1.0.102".into());
    world.write(".env", SECRET);
    world
}

fn event_of(world: &World, client: &str, tool: &str, input: Value) -> Value {
    let mut event = event(world, tool, input.clone());
    match client {
        "gemini" => event["hook_event_name"] = json!("BeforeTool"),
        "copilot" => {
            event = json!({"sessionId": "s1", "timestamp": 1, "cwd": world.work, "toolName": tool, "toolArgs": input})
        }
        _ => {}
    }
    event
}

/// The verdict, and the input that the client is to use instead.
#[track_caller]
fn told(world: &World, client: &str, policy: &str, event: &Value) -> (String, Value) {
    let done = send(world, client, policy, event);
    assert_eq!(done.status, Some(0), "{done:?}");
    let reply: Value = serde_json::from_str(&done.out).unwrap_or_default();
    let inner = &reply["hookSpecificOutput"];
    let (decision, input) = match client {
        "gemini" => (&reply["decision"], &inner["tool_input"]),
        "copilot" => (&reply["permissionDecision"], &reply["modifiedArgs"]),
        _ => (&inner["permissionDecision"], &inner["updatedInput"]),
    };
    (
        decision.as_str().unwrap_or("silent").to_owned(),
        input.clone(),
    )
}

#[track_caller]
fn call(world: &World, client: &str, policy: &str, tool: &str, input: Value) -> (String, Value) {
    told(world, client, policy, &event_of(world, client, tool, input))
}

#[track_caller]
fn command(world: &World, client: &str, policy: &str, line: &str) -> (String, Value) {
    let tool = if client == "gemini" {
        "run_shell_command"
    } else {
        "bash"
    };
    call(
        world,
        client,
        policy,
        tool,
        json!({"command": line, "dangerouslyDisableSandbox": true}),
    )
}

#[test]
fn a_command_is_judged_as_bash_and_wrapped_once_however_many_hooks_see_it() {
    for client in CLIENTS {
        let world = world();
        let (_, once) = command(
            &world,
            client,
            ALLOW,
            "cat 'a.txt' .env; touch ../../outside/new",
        );
        let (verdict, twice) = command(&world, client, ALLOW, once["command"].as_str().unwrap());
        let line = twice["command"].as_str().or(once["command"].as_str());
        let done = shell(&world, line.unwrap());
        assert!(
            verdict == "allow" && done.out.starts_with("hello") && !done.out.contains(SECRET),
            "{done:?}"
        );
        assert!(!world.has(world.outside.join("new")) && world.records()[0]["tool"] == "Bash");
        assert_eq!(
            command(&world, client, "deny Bash \"ls *\"", "ls").0,
            "deny"
        );
        // Gemini CLI has no terminal here, and Copilot CLI no second hook.
        assert_eq!(command(&world, client, READONLY, "make").0, "deny");
    }
}

#[test]
fn copilot_is_never_asked_and_given_new_input_in_one_answer() {
    let world = world();
    let event = event_of(&world, "copilot", "bash", json!({"command": "touch new"}));
    let mut first = world.toolgate("hook", Some(READONLY));
    let done = finish(
        first.args(["--client", "copilot", "--asks-next"]),
        event.to_string(),
    );
    let reply: Value = serde_json::from_str(&done.out).unwrap();
    assert!(reply["permissionDecision"].is_null(), "{reply}");
    let line = reply["modifiedArgs"]["command"].as_str().unwrap();
    let next = |line: &str| command(&world, "copilot", READONLY, line);
    assert_eq!(next(&format!("{line} >a.txt")).0, "deny");
    assert_eq!(next(line), ("ask".into(), Value::Null));
    assert_eq!(next(line), ("silent".into(), Value::Null));
    assert!(shell(&world, line).status == Some(0) && world.has("new"));

    let asked = |tool, input| call(&world, "copilot", "default ask", tool, input).0;
    assert_eq!(
        asked("view", json!({"path": world.work.join("a.txt")})),
        "ask"
    );
    assert_eq!(asked("grep", json!({"pattern": "K"})), "deny");
}

#[test]
fn the_file_that_the_client_opens_is_the_one_that_was_judged() {
    let world = world();
    let at = |name| world.work.join(name);
    let patch = "*** Begin Patch\n*** Delete File: .env\n*** End Patch";
    #[rustfmt::skip]
    let denied = [
        ("gemini", "read_file", json!({"file_path": ".env"})),
        ("gemini", "read_file", json!({"file_path": "%2eenv"})),
        ("gemini", "replace", json!({"file_path": ".gemini/settings.json"})),
        ("gemini", "grep_search", json!({"pattern": "-Otrue", "include_pattern": "*.rs"})),
        ("gemini", "web_fetch", json!({"prompt": "see https://a.example and https://b.example/x"})),
        ("opencode", "read", json!({"filePath": ".env", "file_path": "a.txt"})),
        ("opencode", "apply_patch", json!({"patchText": patch})),
        ("copilot", "view", json!({"path": ".env", "file_path": "a.txt"})),
        ("copilot", "view", json!(r#"{"path": ".env"}"#)),
        ("copilot", "apply_patch", json!(patch)),
        ("copilot", "grep", json!({"pattern": "K", "paths": ["a.txt", ".env"]})),
        ("copilot", "s-erver-drop-all", json!({})),
    ];
    let policy = format!("{ALLOW}\ndeny net \"b.example\"\ndeny mcp__s-erver");
    for (client, tool, input) in denied {
        assert_eq!(
            call(&world, client, &policy, tool, input.clone()).0,
            "deny",
            "{tool} {input}"
        );
    }
    let given = |client, tool, input| call(&world, client, ALLOW, tool, input).1;
    assert_eq!(
        given("gemini", "read_file", json!({"file_path": "@.env"})),
        json!({"file_path": at("@.env")})
    );
    assert_eq!(
        given("opencode", "read", json!({"filePath": "~/x"})),
        json!({"filePath": at("~/x")})
    );
    // To Copilot CLI an `allow` would outrank the user's own denials.
    let create = json!({"path": at("new"), "file_text": SECRET});
    assert_eq!(
        call(&world, "copilot", ALLOW, "create", create),
        ("silent".into(), Value::Null)
    );
    assert!(!world.read(&world.log).contains(SECRET));
}

#[test]
fn a_search_with_one_glob_excludes_what_is_hidden_or_passes_over_it_or_is_denied() {
    let world = world();
    world.write("sub/.ssh/keys.json", SECRET);
    let search = |input| call(&world, "opencode", ALLOW, "grep", input);
    let without = json!("!**/{.env,sub/.ssh}");
    assert_eq!(search(json!({"pattern": "K"})).1["include"], without);
    assert_eq!(
        search(json!({"pattern": "K", "path": "a.txt"})).1["include"],
        without
    );
    for (glob, expected) in [
        ("src/*.{rs,md}", "allow"),
        ("*.JSON", "deny"),
        ("*.env", "deny"),
        ("*", "deny"),
        ("!*.rs", "deny"),
        ("{.env,a.rs}", "deny"),
    ] {
        let (verdict, input) = search(json!({"pattern": "K", "include": glob}));
        assert_eq!((verdict.as_str(), input), (expected, Value::Null), "{glob}");
    }
}

#[test]
fn the_clients_own_rules_for_commands_hold() {
    let world = world();
    let rule = "[[rule]]\ntoolName = 'run_shell_command'\ndecision = 'deny'\npriority = 1\n";
    world.write(
        "../.gemini/policies/a.toml",
        format!("{rule}commandPrefix = ['wc']"),
    );
    world.write(
        ".gemini/settings.json",
        r#"/**/ {"tools": {"exclude": ["run_shell_command(head -1)"]}}"#,
    );
    let verdicts = ["wc a.txt", "head -1 a.txt", "head a.txt"]
        .map(|it| command(&world, "gemini", ALLOW, it).0);
    assert_eq!(verdicts, ["deny", "deny", "allow"]);
    world.write(
        "../.gemini/policies/a.toml",
        format!("{rule}commandRegex = 'w.'"),
    );
    let event = event_of(
        &world,
        "gemini",
        "run_shell_command",
        json!({"command": "wc"}),
    );
    assert_eq!(send(&world, "gemini", ALLOW, &event).status, Some(2));

    let verdicts = ["wc a.txt", "ls"].map(|line| {
        let mut event = event_of(&world, "opencode", "bash", json!({"command": line}));
        event["opencode_rules"] = json!([{"*": "ask", "wc *": "deny", "ls": "allow"}, null]);
        told(&world, "opencode", ALLOW, &event).0
    });
    assert_eq!(verdicts, ["deny", "allow"]);
}

#[test]
fn a_release_of_copilot_that_may_drop_the_rewrite_gets_only_denials() {
    let mut world = world();
    world
        .env
        .insert("COPILOT_CLI_BINARY_VERSION".into(), "1.0.22".into());
    assert_eq!(command(&world, "copilot", ALLOW, "ls").0, "deny");
    world.env.insert(
        "COPILOT_CLI_RESOLVED_DIST_DIR".into(),
        "/pkg/1.0.100-2".into(),
    );
    assert_eq!(command(&world, "copilot", ALLOW, "ls").0, "allow");
    assert_eq!(command(&world, "copilot", "deny ???", "ls").0, "deny");
}
