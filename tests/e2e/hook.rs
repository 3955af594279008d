//! `toolgate hook`, with the test in the place of Claude Code or Codex.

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
fn the_clients_other_tools_are_judged_by_what_they_touch() {
    let world = World::new();
    let policy = "use readonly\nallow Edit \"./src/**\"\ndeny read \"./certs\"\ndeny net \"bad.example.com\"";
    world.write("certs/key", SECRET);
    let cases = [
        (
            "Read",
            json!({"file_path": world.work.join("a.txt"), "pages": "1"}),
            "allow",
        ),
        (
            "Read",
            json!({"file_path": world.work.join(".env")}),
            "deny",
        ),
        (
            "Read",
            json!({"file_path": world.outside.join("file")}),
            "ask",
        ),
        (
            "NotebookEdit",
            json!({"notebook_path": "src/n.ipynb", "new_source": SECRET}),
            "allow",
        ),
        (
            "NotebookEdit",
            json!({"notebook_path": "certs/n.ipynb", "new_source": ""}),
            "deny",
        ),
        (
            "MultiEdit",
            json!({"file_path": ".claude/settings.json", "edits": [SECRET]}),
            "deny",
        ),
        (
            "Write",
            json!({"file_path": "b.txt", "content": SECRET}),
            "ask",
        ),
        ("Glob", json!({"pattern": "certs/*"}), "deny"),
        (
            "Glob",
            json!({"pattern": format!("{}/*", world.outside.display())}),
            "ask",
        ),
        (
            "Monitor",
            json!({"ws": {"url": "wss://bad.example.com/feed"}}),
            "deny",
        ),
        ("Bash", json!({"command": 1}), "deny"),
    ];
    for (tool, input, expected) in cases {
        let answer = claude(&world, policy, tool, input.clone());
        assert_eq!(verdict(&answer), expected, "{tool} {input}: {answer}");
    }
    assert!(!world.read(&world.log).contains(SECRET));
}

#[test]
fn a_path_that_would_lead_the_client_elsewhere_is_refused() {
    let world = World::new();
    world.sh(
        "mkdir -p sub/deep private; ln -s sub/deep link; ln -s /proc/self own; touch sub/private",
    );
    let search = |path| {
        claude(
            &world,
            "default allow\ndeny read \"./private\"",
            "Grep",
            json!({"pattern": "KEY", "path": path}),
        )
    };
    for path in [
        ".env ",
        "link/../private",
        "/proc/self/environ",
        "own/cwd/.env",
        "/dev/stdin",
        "/proc/1",
    ] {
        assert_eq!(verdict(&search(path)), "deny", "{path}");
    }
    for path in ["sub/../a.txt", "link", "~/project/sub/"] {
        assert_eq!(verdict(&search(path)), "allow", "{path}");
    }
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
fn the_clients_plans_and_saved_output_are_its_own_affair() {
    let world = World::new();
    let about = |tool, path: &str| {
        let mut event = event(&world, tool, json!({"file_path": world.home.join(path)}));
        event["transcript_path"] = json!(world.home.join(".claude/projects/p/s1.jsonl"));
        verdict(&answer(&world, "claude", READONLY, &event)).to_owned()
    };
    assert_eq!(about("Write", ".claude/plans/p.md"), "silent");
    assert_eq!(
        about("Read", ".claude/projects/p/s1/tool-results/1.txt"),
        "silent"
    );
    assert_eq!(about("Write", ".claude/plans/../settings.json"), "deny");
}

#[test]
fn a_rewritten_command_keeps_its_bytes_status_and_directory() {
    let world = World::new();
    let command = "mkdir 'a b'; cd 'a b'\ncat <<'EOF'\nit's \"$HOME\" `x` \\n ! ) é\nEOF\nprintf '\\0\\377' >raw; echo no >&2; exit 7";
    let answer = claude(
        &world,
        ALLOW,
        "Bash",
        json!({"command": command, "timeout": 5, "run_in_background": true}),
    );
    assert_eq!(answer["updatedInput"]["timeout"], 5);
    let done = shell(&world, &format!("{}\necho $? \"$PWD\"", line(&answer)));
    let expected = format!(
        "it's \"$HOME\" `x` \\n ! ) é\n7 {}/a b\n",
        world.work.display()
    );
    assert_eq!((done.out, done.err.as_str()), (expected, "no\n"));
    assert_eq!(std::fs::read(world.work.join("a b/raw")).unwrap(), [0, 255]);
}

#[test]
fn a_rewritten_command_is_readable_confined_and_logged() {
    let world = World::new();
    let command = "cat .e?v; touch new ../../outside/new";
    let answer = bash(&world, READONLY, command);
    assert!(
        verdict(&answer) == "ask" && line(&answer).contains(command),
        "{answer}"
    );
    let done = shell(&world, line(&answer));
    assert!(
        done.status == Some(1) && !done.out.contains(SECRET) && done.err.contains("refused"),
        "{done:?}"
    );
    assert!(world.has("new") && !world.has(world.outside.join("new")));

    let [_, run, end] = &world.records()[..] else {
        panic!("{:?}", world.records())
    };
    let seen = json!([
        run["session"],
        run["tool_use_id"],
        run["by"],
        run["sandbox"],
        run["input"]["command"]
    ]);
    assert_eq!(seen, json!(["s1", "t1", "client", "workspace", command]));
    assert_eq!(end["exit_code"], 1);
}

#[test]
fn an_approval_runs_that_command_once() {
    let world = World::new();
    let approved = bash(&world, READONLY, "echo once >>runs");
    assert_eq!(shell(&world, line(&approved)).status, Some(0));
    assert_eq!(shell(&world, line(&approved)).status, Some(126));
    let altered = line(&bash(&world, READONLY, "echo twice >>runs")).replace("twice", "other");
    assert_eq!(shell(&world, &altered).status, Some(126));
    assert_eq!(world.read("runs"), "once\n");
}

#[test]
fn a_model_cannot_use_an_escape_that_the_user_turned_down() {
    let world = World::new();
    let input = json!({"command": "touch ../../outside/new", "dangerouslyDisableSandbox": true});
    let escape = claude(&world, ALLOW, "Bash", input);
    assert_eq!(verdict(&escape), "ask");
    assert!(
        escape["permissionDecisionReason"]
            .as_str()
            .unwrap()
            .contains("NO sandbox")
    );

    let policy = format!(
        "sandbox wide from workspace {{ read \"{TOOLGATE}\", \"~/**\" }}\nallow Bash in wide"
    );
    let replayed = shell(&world, line(&bash(&world, &policy, line(&escape))));
    assert!(
        replayed.err.contains("out of reach") && !world.has(world.outside.join("new")),
        "{replayed:?}"
    );

    assert_eq!(shell(&world, line(&escape)).status, Some(0));
    assert!(world.has(world.outside.join("new")));
}

#[test]
fn a_command_is_decided_again_when_it_runs() {
    let world = World::new();
    let policy = world.write("../.config/toolgate/policy", ALLOW);
    for stricter in ["deny Bash \"touch *\"", "ask Bash \"touch *\""] {
        world.write(&policy, ALLOW);
        let event = event(&world, "Bash", json!({"command": "touch new"}));
        let reply: Value =
            serde_json::from_str(&finish(&mut world.toolgate("hook", None), event.to_string()).out)
                .unwrap();
        world.write(&policy, stricter);
        // The client's shell has another idea of where the policy is.
        let line = format!(
            "export XDG_CONFIG_HOME=/nowhere; {}",
            line(&reply["hookSpecificOutput"])
        );
        assert_eq!(
            (shell(&world, &line).status, world.has("new")),
            (Some(126), false)
        );
    }
}

#[test]
fn the_workspace_does_not_follow_the_shell() {
    let mut world = World::new();
    world
        .env
        .insert("CLAUDE_PROJECT_DIR".into(), world.work.clone().into());
    let mut event = event(&world, "Bash", json!({"command": "touch new"}));
    event["cwd"] = json!(world.outside);
    for client in ["claude", "codex"] {
        let answer = answer(&world, client, ALLOW, &event);
        let done = shell(&world, &format!("cd ../../outside; {}", line(&answer)));
        assert!(
            done.status == Some(1) && !world.has("new") && !world.has(world.outside.join("new")),
            "{done:?}"
        );
    }
}

#[test]
fn a_session_outlives_its_directory() {
    let world = World::new();
    let mut event = event(&world, "Bash", json!({"command": "pwd"}));
    event["cwd"] = json!(world.work.join("removed"));
    assert_eq!(
        verdict(&answer(&world, "claude", READONLY, &event)),
        "allow"
    );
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
    assert_eq!(
        verdict(&claude(
            &world,
            ALLOW,
            "Bash",
            json!({"command": "true", "run_in_background": true})
        )),
        "deny"
    );
    assert_eq!(
        verdict(&claude(&world, READONLY, "Agent", json!({}))),
        "silent"
    );

    let done = shell(&world, line(&bash(&world, READONLY, "cat a.txt priv*")));
    assert_eq!(done.out, "hello\n");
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
fn a_search_leaves_out_what_may_not_be_read() {
    let world = World::new();
    world.write(".gitignore", ".env\nbuild\n");
    for file in [
        "certs/a.pem",
        "sub/my keys, é.key",
        "build/.env",
        "sub/asked.txt",
    ] {
        world.write(file, SECRET);
    }
    world.write("sub/open.txt", "dummy");
    let policy = "use readonly\ndeny read \"./certs\", \"**/*.key\"\nask Read \"./sub/asked.txt\"";
    for glob in ["", "*", "**/.env *.{key,txt} build"] {
        let answer = claude(
            &world,
            policy,
            "Grep",
            json!({"pattern": "dummy", "glob": glob}),
        );
        assert_eq!(verdict(&answer), "allow");
        let globs = answer["updatedInput"]["glob"].as_str().unwrap().split(' ');
        let mut search = world.command("rg");
        search
            .args(["--hidden", "dummy"])
            .args(globs.flat_map(|glob| ["--glob", glob]))
            .arg(&world.work);
        let found = finish(&mut search, "");
        assert!(
            found.out.contains("open.txt") && !found.out.contains(SECRET),
            "{answer}: {found:?}"
        );
    }
    assert_eq!(
        verdict(&claude(
            &world,
            policy,
            "Grep",
            json!({"pattern": "x", "path": ".env"})
        )),
        "deny"
    );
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
fn a_command_reaches_the_servers_of_its_own_session_and_no_others() {
    const SERVER: &str = r#"
import os, socket, time
name = "\0" + os.getcwd()
servers = [socket.create_server(("127.0.0.1", 0)), socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)]
for server, address in zip(servers[1:], ["door", name]):
    server.bind(address)
    server.listen()
open("port", "w").write(str(servers[0].getsockname()[1]))
open("pid", "w").write(f"{os.getpid()}\n")
time.sleep(120)
"#;
    let world = World::new();
    world.write("server.py", SERVER);
    let mut server = world.command("bash");
    server.args(["-c", line(&bash(&world, ALLOW, "python3 server.py"))]);
    let mut server = server.spawn().unwrap();
    world.wait_for_line("pid");

    let succeeds = |session: &str, policy: &str, command: &str| {
        let mut event = event(&world, "Bash", json!({"command": command}));
        event["session_id"] = json!(session);
        shell(&world, line(&answer(&world, "claude", policy, &event))).status == Some(0)
    };
    let unix = "python3 -c 'import os, socket; socket.socket(socket.AF_UNIX).connect(ADDRESS)'";
    for command in [
        "python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", open(\"port\").read()))'",
        &unix.replace("ADDRESS", r#""door""#),
        &unix.replace("ADDRESS", r#""\0" + os.getcwd()"#),
        "kill $(<pid)",
    ] {
        assert!(!succeeds("s2", ALLOW, command), "{command}");
        assert!(
            !succeeds("s1", "allow Bash in readonly", command),
            "{command}"
        );
        assert!(succeeds("s1", ALLOW, command), "{command}");
    }
    assert_eq!(server.wait().unwrap().code(), Some(128 + 15));
}

#[test]
fn a_file_that_the_client_writes_in_tmp_is_the_workspaces_own() {
    let world = World::new();
    let made = || {
        tempfile::NamedTempFile::new_in("/tmp")
            .unwrap()
            .into_temp_path()
    };
    let (new, foreign) = (made(), made());
    std::fs::remove_file(&new).unwrap();
    for (path, expected, is_own) in [(&new, "allow", true), (&foreign, "ask", false)] {
        let input = json!({"file_path": path.to_str(), "content": "x"});
        assert_eq!(verdict(&claude(&world, ALLOW, "Write", input)), expected);
        std::fs::write(path, "x").unwrap();
        let read = bash(&world, ALLOW, &format!("cat {}", path.display()));
        assert_eq!(shell(&world, line(&read)).out == "x", is_own);
    }
}

#[test]
fn the_client_does_not_open_settings_that_hold_credentials() {
    let world = World::new();
    let judged = |tool, file| {
        let input = json!({"file_path": world.work.join(file), "content": ""});
        verdict(&claude(&world, ALLOW, tool, input)).to_owned()
    };
    world.write(".npmrc", "fund=false\n");
    assert_eq!(
        [".npmrc", ".git/config"].map(|file| judged("Read", file)),
        ["allow"; 2]
    );

    world.write(".npmrc", format!("//example.com/:_authToken={SECRET}\n"));
    world.sh(&format!(
        "git remote add origin https://u:{SECRET}@example.com/r"
    ));
    assert_eq!(
        [".npmrc", ".git/config"].map(|file| judged("Read", file)),
        ["deny"; 2]
    );
    assert_eq!(judged("Write", ".npmrc"), "deny");
    let search = claude(&world, ALLOW, "Grep", json!({"pattern": "example"}));
    let globs = search["updatedInput"]["glob"].as_str().unwrap();
    assert!(
        globs.contains("!**/.npmrc") && globs.contains("!**/.git/config"),
        "{globs}"
    );
}

#[test]
fn the_client_neither_opens_a_secrets_other_name_nor_completes_a_repository() {
    let world = World::new();
    world.sh("ln .env twin; ln a.txt harmless; mkdir -p half/objects other; touch other/HEAD");
    let cases = [
        ("Read", "twin", "deny"),
        ("Read", "harmless", "allow"),
        ("Write", "half/HEAD", "deny"),
        ("Write", "other/objects/x", "deny"),
        ("Write", "new/HEAD", "allow"),
    ];
    for (tool, file, expected) in cases {
        let input = json!({"file_path": world.work.join(file), "content": ""});
        assert_eq!(
            verdict(&claude(&world, ALLOW, tool, input)),
            expected,
            "{file}"
        );
    }
}

#[test]
fn a_shell_that_cannot_be_confined_is_refused() {
    let told = claude(&World::new(), ALLOW, "PowerShell", json!({"command": "ls"}));
    assert_eq!(verdict(&told), "deny");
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

    let allowed = codex(&world, READONLY, "Bash", "cat a.txt .env");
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
fn a_patch_is_judged_by_every_path_that_it_touches() {
    let world = World::new();
    let cases = [
        (format!("*** Add File: src/a\n+{SECRET}"), "silent"),
        (
            "*** Add File: src/a\n+x\n  *** Delete File: .env ".to_owned(),
            "deny",
        ),
        (
            "*** Update File: src/a\r\n*** Move to: .git/hooks/pre-commit\r\n".to_owned(),
            "deny",
        ),
        ("*** Add File: src/../b\n+x".to_owned(), "deny"),
        ("no header".to_owned(), "deny"),
    ];
    for (body, expected) in cases {
        let patch = format!("*** Begin Patch\n{body}\n*** End Patch");
        assert_eq!(
            verdict(&codex(
                &world,
                "allow Edit \"./src/**\"",
                "apply_patch",
                &patch
            )),
            expected,
            "{body}"
        );
    }
    assert_eq!(world.records()[0]["input"]["files"], json!(["src/a"]));
    assert!(!world.read(&world.log).contains(SECRET));
}
