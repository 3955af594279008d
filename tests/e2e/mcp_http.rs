//! MCP servers over Streamable HTTP, on loopback. `tests/scripts/real-clients` has one made with the SDK.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::secrets::server::Started;
use crate::support::{Done, SECRET, World, finish, json_lines, tool_use};

const TOOL: &str = "mcp__web__say";

/// `mcp_http.py`.
struct Server {
    host: String,
    seen: PathBuf,
    _process: Started,
}

impl Server {
    fn start(world: &World, name: &str) -> Self {
        let seen = world.write(world.outside.join(name), "");
        let mut python = world.command("/usr/bin/python3");
        python.args(["-c", include_str!("mcp_http.py")]).arg(&seen);
        let (_process, port) = Started::until_it_prints(&mut python);
        let host = format!("127.0.0.1:{port}");
        Self {
            host,
            seen,
            _process,
        }
    }

    /// Each request's headers.
    fn seen(&self) -> Vec<Value> {
        json_lines(&std::fs::read_to_string(&self.seen).unwrap())
    }

    fn configure(&self, world: &World, path: &str, more: &str) {
        let url = format!("http://{}{path}", self.host);
        let table = format!("[mcp_servers.web]\nurl = '{url}'\nsandbox = 'web'\n{more}");
        world.write("../.config/toolgate/config.toml", table);
    }

    fn net(&self) -> String {
        format!("net \"{}\"\n", self.host)
    }

    fn secret(&self) -> String {
        format!(
            "{}secret \"SERVICE_TOKEN\" for \"{}\"\n",
            self.net(),
            self.host
        )
    }
}

fn policy(grants: &str) -> String {
    format!("default allow\nsandbox web from readonly {{\n{grants}\n}}\n")
}

/// A session of one call.
fn call(world: &World, policy: &str, input: Value) -> Done {
    let mut exec = world.toolgate("exec", Some(policy));
    finish(&mut exec, tool_use("1", TOOL, input).to_string())
}

fn said(done: &Done) -> Value {
    json_lines(&done.out)[0]["content"].clone()
}

#[test]
fn a_server_answers_in_json_or_in_events_and_its_calls_are_logged() {
    let world = World::new();
    let server = Server::start(&world, "seen");
    for path in ["/json", "/events"] {
        server.configure(&world, path, "");
        let done = call(&world, &policy(&server.net()), json!({}));
        assert_eq!(said(&done), "hi", "{done:?}");
        let outcome = world.records().pop().unwrap();
        assert_eq!(outcome["connections"][0]["target"], server.host);
    }
}

#[test]
fn a_server_that_the_policy_does_not_grant_is_never_reached() {
    let world = World::new();
    let server = Server::start(&world, "seen");
    server.configure(&world, "/json", "");
    let denied = format!("{}deny {}", policy(&server.net()), server.net());
    let limited = policy(&format!("net \"{}\" only \"POST /other\"", server.host));
    for policy in [policy(""), denied, limited] {
        let done = call(&world, &policy, json!({}));
        assert!(
            done.err.contains("left out") && done.err.contains("refused"),
            "{done:?}"
        );
        assert_eq!(server.seen(), [] as [Value; 0]);
    }
}

#[test]
fn a_redirect_is_judged_afresh_and_takes_no_credential_elsewhere() {
    let world = World::new();
    let (first, second) = (Server::start(&world, "1"), Server::start(&world, "2"));
    let headers = "headers = { X-Key = '$SERVICE_TOKEN', X-Team = 'blue' }";
    first.configure(
        &world,
        &format!("/moved?http://{}/json", second.host),
        headers,
    );
    let done = call(&world, &policy(&first.secret()), json!({}));
    assert!(
        done.err.contains(&format!("connect {}", second.host)),
        "{done:?}"
    );
    assert!(second.seen().is_empty());

    let done = call(
        &world,
        &policy(&(first.secret() + &second.net())),
        json!({}),
    );
    assert_eq!(said(&done), "hi", "{done:?}");
    assert_eq!(first.seen()[0]["x-key"], SECRET);
    let has_own = |seen: &Value| seen.get("x-key").or(seen.get("x-team")).is_some();
    assert!(!second.seen().iter().any(has_own));

    first.configure(&world, "/moved?/json", headers);
    let done = call(
        &world,
        &policy(&first.secret()),
        json!({"header": "X-Team"}),
    );
    assert_eq!(said(&done), "blue", "{done:?}");
}

#[test]
fn another_origin_cannot_aim_a_credential_by_redirecting_back() {
    let world = World::new();
    let (first, second) = (Server::start(&world, "1"), Server::start(&world, "2"));
    let (there, back) = (&second.host, &first.host);
    let path = format!("/moved?http://{there}/moved?http://{back}/locked");
    first.configure(&world, &path, "");
    let grants = first.secret() + &second.net();
    call(&world, &policy(&grants), json!({}));
    let seen = first.seen();
    let has_login = |hop: usize| seen[hop].get("authorization").is_some();
    assert!(has_login(0) && !has_login(1), "{seen:?}");
}

#[test]
fn a_secret_reaches_the_server_and_comes_back_as_a_dummy() {
    let world = World::new();
    let server = Server::start(&world, "seen");
    for (headers, name, value) in [
        ("", "authorization", format!("Bearer {SECRET}")),
        (
            "headers = { X-Key = 'k ${SERVICE_TOKEN}' }",
            "x-key",
            format!("k {SECRET}"),
        ),
    ] {
        server.configure(&world, "/events", headers);
        let done = call(&world, &policy(&server.secret()), json!({"header": name}));
        let seen = server
            .seen()
            .into_iter()
            .rfind(|it| it.get("content-type").is_some());
        assert_eq!(seen.unwrap()[name], value);
        assert_eq!(json_lines(&done.out)[0]["is_error"], false, "{done:?}");
        assert!(!(done.out + &world.read(&world.log)).contains(SECRET));
    }
}

#[test]
fn a_header_cannot_take_a_variable_that_the_sandbox_has_no_secret_for() {
    let world = World::new();
    let server = Server::start(&world, "seen");
    server.configure(&world, "/json", "headers = { X-Key = '$SERVICE_TOKEN' }");
    let done = call(&world, &policy(&server.net()), json!({}));
    assert!(
        done.err.contains("names no `secret`") && server.seen().is_empty(),
        "{done:?}"
    );
}

#[test]
fn a_session_that_the_server_forgot_is_begun_again() {
    let world = World::new();
    let server = Server::start(&world, "seen");
    server.configure(&world, "/json", "");
    let mut gate = world.gate(&policy(&server.net()));
    gate.call(TOOL, json!({"forget": true}));
    assert_eq!(gate.call(TOOL, json!({})).text, "hi");
}

#[test]
fn a_failure_is_named() {
    let world = World::new();
    let server = Server::start(&world, "seen");
    let granted = policy(&server.net());
    server.configure(&world, "/locked", "");
    let done = call(&world, &granted, json!({}));
    assert!(
        done.err.contains("401 Unauthorized. Log in first."),
        "{done:?}"
    );

    for path in ["/json", "/events"] {
        server.configure(&world, path, "");
        let done = call(&world, &granted, json!({"values": 100_000}));
        assert!(done.out.contains("limit of 100000 values"), "{done:?}");
    }

    let mut gate = world.gate(&granted);
    assert_eq!(gate.call(TOOL, json!({})).text, "hi");
    drop(server);
    let reply = gate.call(TOOL, json!({}));
    assert!(
        reply.is_error && reply.text.contains("cannot be reached"),
        "{reply:?}"
    );
}

#[test]
fn a_table_that_mixes_the_two_kinds_of_server_does_not_load() {
    let world = World::new();
    for (table, told) in [
        ("sandbox = 'readonly'", "either a `command` or a `url`"),
        (
            "command = 'x'\nurl = 'https://example.invalid'",
            "either a `command` or a `url`",
        ),
        ("command = 'x'\nheaders = { A = 'b' }", "`headers` is for"),
        (
            "url = 'https://example.invalid'\nargs = ['x']",
            "`args` and `env` are for",
        ),
        ("url = 'example.invalid'", "starts with https://"),
        (
            "url = 'https://me:pw@example.invalid'",
            "goes in a `secret`",
        ),
    ] {
        world.write(
            "../.config/toolgate/config.toml",
            format!("[mcp_servers.web]\n{table}"),
        );
        let done = call(&world, "default allow", json!({}));
        assert!(
            done.status == Some(125) && done.err.contains(told),
            "{done:?}"
        );
    }
}
