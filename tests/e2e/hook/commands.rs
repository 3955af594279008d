//! Commands: rewritten, run in their sandbox, and run only once.

use super::*;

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
fn a_shell_that_cannot_be_confined_is_refused() {
    let told = claude(&World::new(), ALLOW, "PowerShell", json!({"command": "ls"}));
    assert_eq!(verdict(&told), "deny");
}

#[test]
fn a_known_credential_is_replaced_in_both_streams() {
    use crate::redaction::{DUMMY, TOKEN, leaky};
    let world = leaky();
    let answer = bash(&world, ALLOW, "git log -p; cat copy.txt >&2");
    let done = shell(&world, line(&answer));
    for text in [done.out, done.err] {
        assert!(text.contains(DUMMY) && !text.contains(TOKEN), "{text}");
    }
}
