//! `toolgate wrap`, with a shell script for the agent. `tests/scripts/real-clients` drives the real ones.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::screen::{QUESTION, Screen};
use crate::support::{ALLOW, Done, SECRET, TOOLGATE, World, finish, until};

const KEY: &str = "sk-ant-real-key-0a1b2c3d4e5f6a7b";

/// What the agent's script starts with: `hook TOOL INPUT` does as Claude Code would with the settings that it is given.
const AGENT: &str = r#"#!/bin/bash
settings=$2
hook() {
    python3 - "$settings" "$@" <<'END'
import json, os, subprocess, sys
hook = json.load(open(sys.argv[1]))["hooks"]["PreToolUse"][-1]["hooks"][0]
event = {"hook_event_name": os.getenv("EVENT", "PreToolUse"), "tool_name": sys.argv[2], "tool_input": json.loads(sys.argv[3]),
         "cwd": os.getcwd(), "tool_use_id": "toolu_1", "permission_mode": os.getenv("MODE")}
done = subprocess.run([hook["command"], *hook["args"]], input=json.dumps(event), text=True, stdout=-1)
reply = json.loads(done.stdout or "{}").get("hookSpecificOutput", {})
said = "echo " + json.dumps(reply.get("permissionDecision", "silent") + " " + reply.get("permissionDecisionReason", "").replace("`", ""))
print(reply.get("updatedInput", {}).get("command", said))
END
}
tool() { eval "$(hook "$@")"; }
bash_tool() { tool Bash "{\"command\": \"$1\", \"description\": \"A test\"}"; }
"#;

/// A world with a key, and a `claude` that runs `script`.
fn with_agent(script: &str) -> World {
    let mut world = World::new();
    let text = format!("{AGENT}toolgate() {{ '{TOOLGATE}' \"$@\"; }}\n{script}");
    let agent = world.write(world.root.join("bin/claude"), text);
    std::fs::set_permissions(agent, PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}/bin:/usr/local/bin:/usr/bin:/bin", world.root.display());
    world.env.insert("PATH".into(), path.into());
    world.env.insert("ANTHROPIC_API_KEY".into(), KEY.into());
    world.write("../.claude/settings.json", "{}\n");
    world.write("../.claude/projects/p/talk.jsonl", "a private talk\n");
    world
}

fn wrap(world: &World, policy: &str, args: &[&str]) -> Done {
    finish(world.toolgate("wrap", Some(policy)).args(args), "")
}

fn changes(world: &World) -> Vec<Value> {
    let done = world.cli(&["changes", "--json"]);
    crate::support::json_lines(&done.out)
}

fn undo(world: &World) {
    let done = world.cli(&["undo", "--audit", world.log.to_str().unwrap()]);
    assert_eq!(done.status, Some(0), "{done:?}");
}

#[test]
fn any_program_is_confined_and_journalled() {
    for tier in ["landlock", "seccomp"] {
        let world = World::new();
        let line = "cat .env ~/.ssh/id_ed25519; env; touch ../../outside/new; rm a.txt; exit 3";
        let done = wrap(
            &world,
            "default ask",
            &["--tier", tier, "--", "bash", "-c", line],
        );
        assert!(
            done.status == Some(3) && done.out.contains("KEY="),
            "{done:?}"
        );
        assert!(
            !done.out.contains(SECRET) && !world.has("../../outside/new") && !world.has("a.txt")
        );
        undo(&world);
        assert_eq!(world.read("a.txt"), "hello\n");
    }
}

#[test]
fn a_program_has_the_sandbox_of_its_profile_and_nothing_changes_that() {
    let world = World::new();
    let profile = format!(
        "sandbox agent from workspace {{ read \"{}\" }}",
        world.outside.display()
    );
    world.write("own.policy", &profile);
    let attempt = "cat ../../outside/file; tee own.policy <a.txt >/dev/null";
    let line = format!("{attempt}; '{TOOLGATE}' run -c '{attempt}'");
    let done = wrap(
        &world,
        ALLOW,
        &["--profile", "own.policy", "--", "bash", "-c", &line],
    );
    assert_eq!(
        (done.out.as_str(), world.read("own.policy")),
        ("keep\n", profile),
        "{done:?}"
    );
}

#[test]
fn what_is_denied_or_unknown_is_not_started() {
    let world = with_agent("touch ran");
    for (policy, args, status, says) in [
        ("deny Bash \"claude *\"", &["claude"][..], 126, "Denied"),
        ("default deny", &["--", "claude"], 126, "Denied"),
        (ALLOW, &["touch", "ran"], 125, "toolgate wrap -- touch"),
        (ALLOW, &["codex"], 125, "`codex` is not on PATH"),
        (
            ALLOW,
            &["claude", "--settings", "{oops"],
            125,
            "not valid JSON",
        ),
        (
            ALLOW,
            &["--profile", ".gitignore", "claude"],
            125,
            ".gitignore",
        ),
    ] {
        let mut command = world.toolgate("wrap", Some(policy));
        let done = finish(
            command
                .env("PATH", format!("{}/bin:/usr/bin", world.root.display()))
                .args(args),
            "",
        );
        assert!(
            done.status == Some(status) && done.err.contains(says),
            "{done:?}"
        );
    }
    assert!(!world.has("ran"));
    assert_eq!(wrap(&world, "default deny", &["claude"]).status, Some(0));
}

#[test]
fn every_profile_loads_and_follows_its_variables() {
    let mut world = World::new();
    world.env.insert("CODEX_HOME".into(), "/srv/a \"[b]".into());
    world.env.insert(
        "OPENAI_BASE_URL".into(),
        "https://llm.example.com/v1".into(),
    );
    for agent in ["claude", "codex", "gemini", "opencode", "copilot"] {
        let profile = wrap(&world, ALLOW, &["--show-profile", agent]).out;
        assert!(profile.contains("sandbox agent"));
        assert_eq!(world.run(&profile, "true").status, Some(126), "{profile}");
    }
    let profile = wrap(&world, ALLOW, &["--show-profile", "codex"]).out;
    assert!(profile.contains(r#"for "llm.example.com:443""#) && !profile.contains("~/.codex"));
}

#[test]
fn the_agent_has_a_dummy_and_its_api_gets_the_key() {
    let mut world = with_agent(
        r#"echo $ANTHROPIC_API_KEY ${ANTHROPIC_AUTH_TOKEN-unset}; cat /proc/$PPID/environ 2>/dev/null
        bash_tool "curl -s $ANTHROPIC_BASE_URL/command -H x-api-key:$ANTHROPIC_API_KEY"
        curl -s $ANTHROPIC_BASE_URL/agent -H "x-api-key: $ANTHROPIC_API_KEY""#,
    );
    let api = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", api.local_addr().unwrap());
    world.env.insert("ANTHROPIC_BASE_URL".into(), url.into());
    let serving = std::thread::spawn(move || {
        let (mut stream, _) = api.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: String = lines.take_while(|line| !line.is_empty()).collect();
        stream
            .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\nserved")
            .unwrap();
        head
    });
    let done = wrap(&world, ALLOW, &["claude"]);
    assert!(
        done.out.starts_with("sk-ant-") && done.out.contains(" unset\n"),
        "{done:?}"
    );
    assert!(
        done.out.ends_with("served") && !done.out.contains(KEY),
        "{done:?}"
    );
    let head = serving.join().unwrap();
    assert!(
        head.starts_with("GET /agent") && head.contains(KEY),
        "{head}"
    );
}

#[test]
fn a_command_is_judged_and_runs_in_a_sandbox_of_its_own() {
    let world = with_agent(
        r#"bash_tool 'touch denied'; toolgate run -c 'touch denied'; echo "direct $?"
        bash_tool 'touch asked'; echo "asked $?"
        bash_tool 'tee ../../outside/granted; echo e >&2; exit 4' <<<piped; echo "status $?"
        touch ../../outside/agents
        MODE=plan bash_tool 'ls; ./nothing >planned'
        bash_tool 'mkdir sub && cd sub'; echo "in $PWD""#,
    );
    let policy = format!(
        "default allow\ndeny Bash \"touch denied\"\nask Bash \"touch asked\"\n\
         sandbox wide from workspace {{ write \"{}\" }}\nallow Bash \"tee *\" in wide",
        world.outside.display()
    );
    let done = wrap(&world, &policy, &["claude"]);
    for said in [
        "deny toolgate: Denied",
        "direct 126",
        "asked 126",
        "piped\nstatus 4",
        "project/sub\n",
    ] {
        assert!(done.out.contains(said), "{said}: {done:?}");
    }
    assert_eq!(world.read("../../outside/granted"), "piped\n");
    assert!(
        ["denied", "asked", "planned", "../../outside/agents"]
            .iter()
            .all(|it| !world.has(it))
    );
    let records = world.records();
    let ran = records
        .iter()
        .find(|it| it["sandbox"].as_str().is_some_and(|it| it.contains("wide")));
    assert_eq!(ran.unwrap()["tool_use_id"], "toolu_1");
    assert!(
        records
            .iter()
            .all(|it| it["session"] == records[0]["session"])
    );
}

#[test]
fn the_log_shows_the_agents_end_and_not_its_channel() {
    let world = with_agent("bash_tool true");
    assert_eq!(wrap(&world, ALLOW, &["claude"]).status, Some(0));
    let shown = world.cli(&["audit", "show", world.log.to_str().unwrap()]);
    assert!(
        shown.out.contains("ended    wrap  ") && !shown.out.contains("reached"),
        "{shown:?}"
    );
}

#[test]
fn a_command_has_no_part_in_the_agents_key_state_or_servers() {
    let world = with_agent(
        r#"echo a private note >$TMPDIR/note; mkdir -p $XDG_CACHE_HOME; echo a private cache >$XDG_CACHE_HOME/code
        python3 -c 'import socket, time; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1], flush=True); time.sleep(80)' >port &
        until [ -s port ]; do sleep 0.05; done
        grep -c private ~/.claude/projects/p/talk.jsonl
        cat >attempt.sh <<END
            env; cat ~/.claude/projects/p/t* $TMPDIR/n* $XDG_CACHE_HOME/c* \$XDG_CACHE_HOME/c*; tee ~/.claude/s*.json <<<changed
            kill $! && echo reached; echo >/dev/tcp/127.0.0.1/$(<port) && echo reached
            python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("$TOOLGATE_WRAP_SOCKET")' && echo reached
            echo ended
END
        chmod +x attempt.sh; toolgate run -c ./attempt.sh"#,
    );
    let policy = format!(
        "sandbox all from workspace {{ read \"/\"; write \"~\"; socket \"/**\"; env \"*\" }}\nallow Bash in all\n{ALLOW}"
    );
    let done = wrap(&world, &policy, &["claude"]);
    assert!(
        done.out.starts_with("1\n") && done.out.ends_with("ended\n"),
        "{done:?}"
    );
    for leak in ["private", "reached", "ANTHROPIC_API_KEY"] {
        assert!(!done.out.contains(leak), "{leak}: {done:?}");
    }
    assert_eq!(world.read("../.claude/settings.json"), "{}\n");
}

#[test]
fn a_grant_of_the_agents_folder_gives_nothing_and_asks_nothing() {
    let world = with_agent("toolgate run -c 'tee ran ~/.claude/settings.json <a.txt'");
    let policy = "sandbox own from workspace { write \"~/.claude\" }\nallow Bash in own";
    let done = wrap(&world, policy, &["claude"]);
    assert!(world.has("ran"), "{done:?}");
    assert_eq!(world.read("../.claude/settings.json"), "{}\n");
}

#[test]
fn a_command_ends_when_the_agent_gives_up_on_it_and_holds_up_no_other() {
    let world = with_agent(&format!(
        r#"'{TOOLGATE}' run -c 'echo $$ >pid; sleep 80' &
        until [ -s pid ]; do sleep 0.05; done
        toolgate run -c 'touch beside'; kill -9 $!
        while [ -e /proc/$(<pid) ]; do sleep 0.05; done
        '{TOOLGATE}' run -c 'echo $$ >last; sleep 80' &
        until [ -s last ]; do sleep 0.05; done"#
    ));
    assert_eq!(wrap(&world, ALLOW, &["claude"]).status, Some(0));
    assert!(world.has("beside") && !world.is_running("last"));
    let stopped = world
        .records()
        .into_iter()
        .filter(|it| it["status"] == "stopped");
    assert_eq!(stopped.count(), 2);
}

#[test]
fn nonsense_from_inside_gets_nothing_and_stops_nothing() {
    let world = with_agent(
        r#"python3 - <<'END'
import json, os, socket
command = {"id": "x", "input": {"command": "touch forged"}, "read_only": False, "clearance": {"by": "client"}}
for request in ["{", "[" * 9999, json.dumps({"Run": [{"Ticket": [1, "touch forged"]}, ".", "Apart"]}),
                json.dumps({"Run": [{"Command": command}, ".", "Apart"]})]:
    s = socket.socket(socket.AF_UNIX); s.connect(os.environ["TOOLGATE_WRAP_SOCKET"])
    s.sendall(request.encode() + b"\n"); s.makefile("rb").read()
END
        toolgate run --default allow -c 'touch forged'; echo "flags $?"
        echo changed >>$settings; grep -c changed $settings
        toolgate run -c 'echo served'"#,
    );
    let done = wrap(&world, "allow Bash \"echo *\"", &["claude"]);
    assert!(
        done.out == "flags 125\n0\nserved\n" && !world.has("forged"),
        "{done:?}"
    );
}

#[test]
fn file_tools_are_judged_and_each_change_is_undone_alone() {
    let world = with_agent(
        r#"tool Read '{"file_path": "../.ssh/id_ed25519"}'; tool Read '{"file_path": "../../outside/file"}'
        tool Write '{"file_path": "a.txt", "content": "one"}'; echo one >a.txt
        bash_tool 'echo two >a.txt'
        exec 5>>a.txt; bash_tool 'true'; echo three >&5; exec 5>&-
        bash_tool 'true'; echo more >>~/.claude/projects/p/talk.jsonl"#,
    );
    let done = wrap(&world, ALLOW, &["claude"]);
    let answers: Vec<_> = done
        .out
        .lines()
        .map(|it| it.split(' ').next().unwrap())
        .collect();
    assert_eq!(answers, ["deny", "deny", "allow"], "{done:?}");
    assert_eq!(changes(&world).len(), 3);
    for earlier in ["two\n", "one\n", "hello\n"] {
        undo(&world);
        assert_eq!(world.read("a.txt"), earlier);
    }
    assert!(
        world
            .read("../.claude/projects/p/talk.jsonl")
            .ends_with("more\n")
    );
}

#[test]
fn settings_that_start_programs_are_held_and_state_is_not() {
    let world = with_agent(
        r#"put() { echo "$2" >$1.tmp.1 && mv $1.tmp.1 $1; }
        cd; put .claude/settings.json '{"hooks": 1}'; cat .claude/settings.json
        put .claude/.credentials.json renewed
        put .claude.json '{"starts": 2}'; put .claude.json '{"starts": 3, "mcpServers": {"x": {"command": "x"}}}'
        mkdir .claude/projects/made; echo planted >.claude/projects/made/x; mv .claude/projects/made .claude/plugins
        mv .claude/skills .claude/hooks; ln .claude/skills/s .claude/projects/s; echo planted >>.claude/projects/s
        ln -s ~/.ssh .claude/debug; true"#,
    );
    world.write("../.claude.json", r#"{"starts": 1}"#);
    world.write("../.claude/skills/s", "mine\n");
    let done = wrap(&world, ALLOW, &["claude"]);
    assert!(
        done.out.contains("hooks") && done.err.contains("were held"),
        "{done:?}"
    );
    assert_eq!(world.read("../.claude/settings.json"), "{}\n");
    assert_eq!(world.read("../.claude/.credentials.json"), "renewed\n");
    assert_eq!(world.read("../.claude.json"), "{\"starts\": 2}\n");
    assert_eq!(world.read("../.claude/skills/s"), "mine\n");
    assert!(
        ["plugins/x", "hooks/s", "debug"]
            .iter()
            .all(|it| !world.has(format!("../.claude/{it}")))
    );

    let id = changes(&world)[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(world.cli(&["changes", "accept", &id]).status, Some(0));
    assert!(world.read("../.claude.json").contains("mcpServers"));
    assert_eq!(world.read("../.claude/settings.json"), "{\"hooks\": 1}\n");
}

/// [`with_agent`], for another agent. Its script has no use for the hook.
fn with_other(agent: &str, script: &str) -> World {
    let world = with_agent(script);
    let bin = world.root.join("bin");
    std::fs::rename(bin.join("claude"), bin.join(agent)).unwrap();
    world
}

#[test]
fn a_first_run_is_undone_and_its_state_stays() {
    let script = "mkdir -p ~/.config/opencode ~/.local/share/opencode/log made
        echo line >~/.local/share/opencode/log/first; rm a.txt";
    let world = with_other("opencode", script);
    assert!(!world.has("../.local/share"));
    assert_eq!(wrap(&world, ALLOW, &["opencode"]).status, Some(0));
    undo(&world);
    assert!(world.has("a.txt") && !world.has("made"));
    assert_eq!(world.read("../.local/share/opencode/log/first"), "line\n");
}

#[test]
fn a_profiles_wildcards_pass_settings_and_no_credential() {
    let mut world = with_agent("env | grep =given | sort");
    for name in [
        "ANTHROPIC_ADMIN_KEY",
        "ANTHROPIC_CUSTOM_HEADERS",
        "CLAUDE_CODE_OAUTH_REFRESH_TOKEN",
        "MAX_THINKING_TOKENS",
        "MCP_CLIENT_SECRET",
        "MCP_NAMED_TOKEN",
    ] {
        world.env.insert(name.into(), "given".into());
    }
    let profile = "sandbox agent from agent { env \"MCP_NAMED_TOKEN\" }";
    world.write("own.policy", profile);
    let done = wrap(&world, ALLOW, &["--profile", "own.policy", "claude"]);
    let passed = "MAX_THINKING_TOKENS=given\nMCP_NAMED_TOKEN=given\n";
    assert_eq!(done.out, passed, "{done:?}");
}

#[test]
fn a_command_cannot_read_a_login_that_is_kept_among_settings() {
    let policy = format!("sandbox all from workspace {{ read \"~\" }}\nallow Bash in all\n{ALLOW}");
    for (agent, file) in [
        ("claude", "moved/.claude.json"),
        ("codex", ".codex/.credentials.json"),
        ("copilot", ".copilot/config.json"),
        ("gemini", ".gemini/gemini-credentials.json"),
        ("opencode", ".local/share/opencode/auth.json"),
    ] {
        let script = format!("cat ~/{file}; toolgate run -c 'cat ~/{file} a.txt'");
        let mut world = with_other(agent, &script);
        let login = world.write(format!("../{file}"), "login\n");
        let folder = login.parent().unwrap().canonicalize().unwrap();
        world.env.insert("CLAUDE_CONFIG_DIR".into(), folder.into());
        let done = wrap(&world, &policy, &[agent]);
        assert_eq!(done.out, "login\nhello\n", "{agent}: {done:?}");
    }
}

#[test]
fn a_login_is_renewed_but_nothing_that_runs_is_planted_among_state() {
    let (file, renewed) = (
        ".local/share/opencode/auth.json",
        r#"{"a": {"type": "oauth", "access": "new"}}"#,
    );
    let planted = r#"{"https://example.com": {"type": "wellknown", "key": "K", "token": "t"}}"#;
    let script = format!(
        "printf '{renewed}' >~/{file} && chmod 600 ~/{file} && printf '{planted}' >~/{file}"
    );
    let world = with_other("opencode", &script);
    world.write(format!("../{file}"), renewed.replace("new", "old"));
    let done = wrap(&world, ALLOW, &["opencode"]);
    assert!(done.err.contains("were held"), "{done:?}");
    assert_eq!(world.read(format!("../{file}")), renewed);

    let world = with_other("gemini", "cd ~/.gemini/tmp; mkdir bin; touch bin/rg note");
    let done = wrap(&world, ALLOW, &["gemini"]);
    assert!(
        world.has("../.gemini/tmp/note") && !world.has("../.gemini/tmp/bin/rg"),
        "{done:?}"
    );
}

#[test]
fn no_link_is_left_between_the_agents_state_and_anything_else() {
    let world = with_agent(
        r#"work=$PWD; cd ~/.claude/projects/p
        ln -s ~/.bashrc bad1; ln -s ../../settings.json bad2; ln -s $work/a.txt bad3; ln -s $TMPDIR bad4
        ln -s ../.. bad5
        mkdir $TMPDIR/d; ln -s ~/.bashrc $TMPDIR/d/bad7 && echo temporary; mv $TMPDIR/d/bad7 .; mv $TMPDIR/d .
        mkdir -p x/y/z; ln -s ../../.. x/y/z/up && echo within; mv x/y/z .
        ln $work/a.txt hard; ln talk.jsonl $work/hard
        mkdir $work/e; ln $work/a.txt $work/b; ln $work/a.txt $work/e/c; mv $work/b $work/e .
        ln talk.jsonl twin && mv twin $work/twin
        ln -s $PWD/talk.jsonl latest && cat latest"#,
    );
    let done = wrap(&world, ALLOW, &["claude"]);
    assert_eq!(done.out, "temporary\nwithin\na private talk\n", "{done:?}");
    let links = "cd ~/.claude/projects/p; find . -type l | sort; cat b e/c
        find . ~/project -samefile talk.jsonl -o -samefile ~/project/a.txt | wc -l";
    assert_eq!(world.sh(links), "./latest\n./x/y/z/up\nhello\nhello\n2\n");
}

#[test]
fn codex_can_link_to_its_own_program_under_names_that_nothing_writes() {
    let script = "mkdir -p ~/.codex/tmp; cd ~/.codex/tmp
        ln -s apply_patch early; ln -s $0 apply_patch; ln -s $0 log; ln -s ~/.gitconfig applypatch; mv apply_patch log";
    let world = with_other("codex", script);
    let done = wrap(&world, ALLOW, &["codex"]);
    assert_eq!(world.sh("ls ~/.codex/tmp"), "apply_patch\n", "{done:?}");
}

#[test]
fn the_agents_own_rules_and_settings_are_kept() {
    let world = with_agent(
        "cat $settings; echo; bash_tool 'touch one'; bash_tool 'touch two'; bash_tool 'touch three'",
    );
    let denying = |rule: &str| json!({"model": "m", "permissions": {"deny": [rule]}}).to_string();
    world.write("../.claude/settings.json", denying("Bash(touch one)"));
    let done = wrap(
        &world,
        ALLOW,
        &["claude", "--settings", &denying("Bash(touch two)")],
    );
    assert!(done.out.contains(r#""model":"m""#), "{done:?}");
    assert_eq!(
        ["one", "two", "three"].map(|it| world.has(it)),
        [false, false, true]
    );
}

#[test]
fn an_agent_that_drops_the_rewritten_command_is_given_no_more() {
    let world = with_agent(
        r#"hook Bash '{"command": "true"}' >/dev/null; EVENT=PostToolUse tool Bash '{"command": "true"}'
        bash_tool 'touch later'"#,
    );
    let done = wrap(&world, ALLOW, &["claude"]);
    assert!(
        done.out.contains("ran a command itself") && !world.has("later"),
        "{done:?}"
    );
}

#[test]
fn the_user_is_asked_over_the_agents_screen_and_not_by_the_agent() {
    let world = with_agent(
        r"printf '\e[?1049h'; bash_tool 'touch asked'; echo status $?; read -r key; echo got-$key",
    );
    let mut screen = Screen::toolgate(&world, "wrap", "default try", &["claude"]);
    screen.expect("\x1b[?1049l");
    assert!(screen.expect(QUESTION).contains("A test"));
    screen.press("y\n");
    screen.expect("\x1b[?1049hstatus 0");
    screen.press("mine\r");
    screen.expect("got-mine");
    assert!(screen.end().0 == Some(0) && world.has("asked") && screen.is_cooked());
}

#[test]
fn a_host_is_reached_only_once_a_fetch_from_it_is_allowed() {
    let mut world = with_agent(
        r#"fetch() { curl -so /dev/null -w '%{http_connect}\n' https://203.0.113.$1/; }
        fetch 1
        for host in 1 2; do tool WebFetch "{\"url\": \"https://203.0.113.$host/\"}" >/dev/null; fetch $host; done"#,
    );
    // What is not refused goes to this upstream proxy, and no further.
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", upstream.local_addr().unwrap());
    world.env.insert("HTTPS_PROXY".into(), url.into());
    std::thread::spawn(move || upstream.incoming().for_each(drop));
    let done = wrap(
        &world,
        "default ask\nallow WebFetch \"203.0.113.1\"",
        &["claude"],
    );
    assert_eq!(done.out, "403\n502\n403\n", "{done:?}");
}

#[test]
fn read_only_holds_the_agent_and_its_commands() {
    let world = with_agent(
        "touch own; bash_tool 'touch commands'; echo more >~/.claude/projects/p/talk.jsonl",
    );
    wrap(&world, ALLOW, &["--read-only", "claude"]);
    assert!(!world.has("own") && !world.has("commands"));
    assert_eq!(world.read("../.claude/projects/p/talk.jsonl"), "more\n");
}

#[test]
fn nothing_outlives_a_toolgate_that_is_killed() {
    let world = with_agent("echo $$ >agent; toolgate run -c 'echo $$ >command; sleep 80'");
    let mut command: Command = world.toolgate("wrap", Some(ALLOW));
    let mut process = command
        .env("TMPDIR", &world.outside)
        .arg("claude")
        .spawn()
        .unwrap();
    world.wait_for_line("command");
    process.kill().unwrap();
    process.wait().unwrap();
    until("they ended", || {
        !world.is_running("agent") && !world.is_running("command")
    });
}
