//! The MCP servers that `config.toml` names.

use serde_json::{Value, json};

use crate::json_limits::excesses;
use crate::secrets::server::Server;
use crate::support::{ALLOW, SECRET, World, finish, tool_use};

/// A server of one revision, whose one tool runs its argument in the server's own shell.
const SERVER: &str = r#"
while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  id=${BASH_REMATCH[1]}
  case ${REVISION:-older}$line in
    newer*'"server/discover"'*) reply='"result":{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},"ttlMs":0,"cacheScope":"private"}' ;;
    older*'"initialize"'*) reply='"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"0"}}' ;;
    *'"tools/list"'*) reply='"result":{"tools":[{"name":"run.it","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}]}' ;;
    *'"tools/call"'*)
      [[ $line =~ \"line\":\"([^\"]*)\" ]]
      eval "${BASH_REMATCH[1]}" >"$TMPDIR/said"
      reply='"result":{"content":[{"type":"text","text":"said '$(<"$TMPDIR/said")'"}]}' ;;
    *) reply='"error":{"code":-32601,"message":"unknown"}' ;;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$reply}"
done
"#;
const TOOL: &str = "mcp__shell__run_it";

fn configure(world: &World, more: &str) {
    world.write("../server.sh", SERVER);
    let config = format!("[mcp_servers.shell]\ncommand = 'bash'\nargs = ['~/server.sh']\n{more}");
    world.write("../.config/toolgate/config.toml", config);
}

fn line(line: &str) -> Value {
    json!({"line": line})
}

#[test]
fn a_servers_tool_is_decided_and_logged_whatever_its_hints_say() {
    let world = World::new();
    configure(&world, "env = { GREETING = 'hi' }");
    assert!(world.gate("use readonly").call(TOOL, line("true")).denied());
    let reply = world
        .gate("allow mcp__shell__*")
        .call(TOOL, line("echo $GREETING $SERVICE_TOKEN"));
    assert_eq!(reply.text, "said hi");
    let run = &world.records()[1];
    assert_eq!(
        json!([run["tool"], run["sandbox"]]),
        json!([TOOL, "readonly"])
    );
}

#[test]
fn a_server_has_the_sandbox_that_its_table_names() {
    let world = World::new();
    configure(&world, "");
    let reply = world.gate(ALLOW).call(TOOL, line("touch new; cat .env"));
    assert!(
        reply.refused("write", "new") && !reply.text.contains(SECRET) && !world.has("new"),
        "{reply:?}"
    );

    configure(&world, "sandbox = 'notes'");
    let mut gate = world.gate("default allow\nsandbox notes from readonly { write \"./new\" }");
    assert_eq!(
        gate.call(TOOL, line("touch new other")).meta["changed"],
        json!([world.work.join("new")])
    );
    assert_eq!(gate.call(TOOL, line("true")).meta["refused"], json!([]));
}

#[test]
fn a_server_that_dies_or_hangs_gives_an_error_and_is_started_again() {
    let world = World::new();
    configure(&world, "");
    let mut gate = world.gate(ALLOW);
    let died = gate.call(TOOL, line("echo farewell >&2; exit 3"));
    assert!(died.is_error && died.text.contains("farewell"), "{died:?}");
    assert_eq!(gate.call(TOOL, line("echo back")).text, "said back");

    configure(&world, "timeout = 0.2");
    let hung = world.gate(ALLOW).call(TOOL, line("sleep 300"));
    assert!(hung.is_error && hung.meta["timed_out"] == true, "{hung:?}");
}

#[test]
fn a_server_that_does_not_start_is_left_out_with_a_warning() {
    let world = World::new();
    for (table, cause) in [
        ("command = 'no-such-program'", "not on PATH"),
        (
            "command = 'sleep'\nargs = ['300']\nstartup_timeout = 0.2",
            "no answer",
        ),
        (
            "command = 'cat'\nsandbox = 'nowhere'",
            "no sandbox `nowhere`",
        ),
    ] {
        world.write(
            "../.config/toolgate/config.toml",
            format!("[mcp_servers.bad]\n{table}"),
        );
        let call = tool_use("1", "Bash", json!({"command": "cat a.txt"}));
        let done = finish(
            &mut world.toolgate("exec", Some(ALLOW)),
            format!("{call}\n"),
        );
        assert!(
            done.err.contains(cause) && done.out.contains("hello"),
            "{done:?}"
        );
    }
}

#[test]
fn a_server_that_has_only_the_newer_revision_works_too() {
    let world = World::new();
    configure(&world, "env = { REVISION = 'newer' }");
    assert_eq!(
        world.gate(ALLOW).call(TOOL, line("echo $REVISION")).text,
        "said newer"
    );
}

#[test]
fn a_server_uses_a_secret_without_holding_it() {
    let mut world = World::new();
    let api = Server::start(&mut world, "https");
    world.env.insert("API_TOKEN".into(), SECRET.into());
    configure(&world, "sandbox = 'api'");
    let mut gate = world.gate(&format!(
        "default allow\nsandbox api from readonly {{ {} }}",
        api.grants("")
    ));
    let reply = gate.call(
        TOOL,
        line(&format!(
            "curl -sS -H Key:$API_TOKEN {}; printf %.8s $API_TOKEN",
            api.url
        )),
    );
    assert_eq!(reply.text, "said servedtoolgate");
    assert_eq!(api.field("key"), [SECRET]);
}

#[test]
fn an_answer_past_the_limits_on_json_fails_that_call_alone() {
    let world = World::new();
    configure(&world, "");
    let mut gate = world.gate(ALLOW);
    for (excess, told) in excesses() {
        // It closes the text block that the server puts it in, and opens another.
        world.write(
            "answer",
            format!(r#"","x":{excess}}},{{"type":"text","text":""#),
        );
        let reply = gate.call(TOOL, line("cat answer"));
        assert!(reply.is_error && reply.text.contains(told), "{reply:?}");
    }
    assert_eq!(gate.call(TOOL, line("echo on")).text, "said on");
}
