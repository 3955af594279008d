//! WASI plugins, from `plugin add` to a call and its record.

use std::fs;

use serde_json::json;

use crate::secrets::server::Server;
use crate::support::{ALLOW, Gate, Reply, SECRET, World};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/plugins");
const STORE: &str = "../.local/share/toolgate/plugins";

/// Adds a fixture, and returns the rule that was suggested for it.
fn add(world: &World, folder: &str) -> String {
    let done = world.cli(&["plugin", "add", folder]);
    assert_eq!(done.status, Some(0), "{done:?}");
    done.out.split_once("policy:\n").unwrap().1.to_owned()
}

fn with(fixture: &str) -> (World, String) {
    let world = World::new();
    let rule = add(&world, &format!("{FIXTURES}/{fixture}"));
    (world, rule)
}

fn count(gate: &mut Gate, file: &str) -> Reply {
    gate.call("plugin__word_count", json!({"file": file}))
}

#[test]
fn a_plugin_runs_only_by_a_rule_and_its_digest_is_recorded() {
    let (world, rule) = with("word_count");
    assert!(count(&mut world.gate(""), "a.txt").denied());

    let mut gate = world.gate(&rule);
    world.write("déjà vu.txt", "one two\r\n\tthree");
    let reply = count(&mut gate, "déjà vu.txt");
    assert_eq!(
        (reply.text.trim(), &reply.meta["tier"]),
        ("3", &json!("wasi"))
    );
    let reply = count(&mut gate, ".env");
    assert_eq!(reply.meta["stand_ins"], json!([world.work.join(".env")]));
    world.write(".netrc", "password dummy");
    let reply = count(&mut gate, ".netrc");
    assert!(
        reply.is_error && reply.refused("read", ".netrc"),
        "{reply:?}"
    );
    let reply = gate.call("plugin__word_count", json!({"path": "a.txt"}));
    assert!(
        reply.is_error && reply.text.contains(r#""file" is a required"#),
        "{reply:?}"
    );

    let digest = world.sh(&format!(
        "sha256sum < '{FIXTURES}/word_count/word_count.wasm'"
    ));
    assert!(
        world
            .read(&world.log)
            .contains(&format!("sha256:{}", &digest[..64]))
    );
    assert!(world.cli(&["plugin", "list"]).out.contains(&digest[..12]));
}

#[test]
fn the_rust_example_answers_queries() {
    let (world, rule) = with("json_query");
    let file = world.write("p.json", r#"{"a": {"b": [1, 2], "c": "x"}}"#);
    let mut gate = world.gate(&rule);
    let mut query = |input| gate.call("plugin__json_query", input).text;
    assert_eq!(
        query(json!({"file": "p.json", "pointer": "/a/b/1"})).trim(),
        "2"
    );
    let shape = query(json!({"file": file, "pointer": "/a", "shape": true}));
    assert_eq!(shape.trim(), "b: array of 2\nc: string");
}

#[test]
fn a_session_outlives_limits_and_traps_and_no_guest_reaches_the_store() {
    let (world, _) = with("probe");
    let mut gate = world.gate(
        "sandbox s from workspace {\n write \"~/**\"\n limit time 2s, memory 64MiB\n}\n\
         allow plugin__probe in s\n",
    );
    let mut probe = |action: &str| gate.call("plugin__probe", json!({"do": action}));
    assert_eq!(probe("spin").meta["timed_out"], true);
    assert!(probe("grow").text.contains("memory 64MiB"));
    assert!(probe("trap").text.contains("(probe.wasm) trapped"));
    assert!(!probe("env SERVICE_TOKEN").text.contains(SECRET));
    assert!(probe(&format!("write {STORE}/probe/compiled")).refused("write", "compiled"));
    let reply = probe("write new");
    assert!(!reply.is_error && reply.meta["changed"][0].as_str().unwrap().ends_with("new"));
}

#[test]
fn a_module_that_changes_is_refused_even_in_a_running_session() {
    let (world, rule) = with("word_count");
    let mut gate = world.gate(&rule);
    assert!(!count(&mut gate, "a.txt").is_error);
    let module = world.work.join(STORE).join("word_count/word_count.wasm");
    // An empty custom section: the module is as valid as before.
    fs::write(
        &module,
        [&fs::read(&module).unwrap(), &b"\0\x02\x01x"[..]].concat(),
    )
    .unwrap();
    let reply = count(&mut gate, "a.txt");
    assert!(reply.is_error && reply.text.contains("no longer matches its digest"));
    assert_eq!(world.cli(&["plugin", "list"]).status, Some(1));

    assert_eq!(
        world
            .cli(&["plugin", "remove", "plugin__word_count"])
            .status,
        Some(0)
    );
    assert!(
        count(&mut world.gate(ALLOW), "a.txt")
            .text
            .contains("no tool")
    );
}

#[test]
fn wasmtime_starts_at_the_first_plugin_call() {
    let (world, rule) = with("word_count");
    let mut gate = world.gate(&format!("{ALLOW}{rule}"));
    let threads = format!("cat /proc/{}/task/*/comm || true", gate.process.id());
    gate.bash("true");
    assert!(!world.sh(&threads).contains("wasi-clock"));
    count(&mut gate, "a.txt");
    crate::support::until("its clock runs", || {
        world.sh(&threads).contains("wasi-clock")
    });
}

#[test]
fn a_new_plugin_has_a_sound_manifest_and_overwrites_nothing() {
    let world = World::new();
    assert_eq!(world.cli(&["plugin", "new", "my-tool"]).status, Some(0));
    let unbuilt = world.cli(&["plugin", "add", "my-tool"]);
    assert!(
        unbuilt.err.contains("release/my-tool.wasm: No such file"),
        "{unbuilt:?}"
    );
    let module = r#"(module (memory (export "memory") 1) (func (export "_start")))"#;
    let built = "my-tool/target/wasm32-wasip2/release/my-tool.wasm";
    world.write(built, wat::parse_str(module).unwrap());
    let rule = add(&world, "my-tool/plugin.toml");
    assert!(
        !world
            .gate(&rule)
            .call("plugin__my-tool", json!({"file": "a"}))
            .is_error
    );

    world.write("my-tool/src/main.rs", "mine");
    assert_ne!(world.cli(&["plugin", "new", "my-tool"]).status, Some(0));
    assert_eq!(world.read("my-tool/src/main.rs"), "mine");
}

#[test]
fn a_plugin_uses_a_secret_without_holding_it_and_is_held_to_only() {
    let (mut world, _) = with("probe");
    let api = Server::start(&mut world, "http");
    let host = &api.host;
    world.write("../.npmrc", format!("//{host}/:_authToken={SECRET}"));
    let mut gate = world.gate(&format!(
        "sandbox s from readonly {{\n net \"{host}\" only \"GET /**\"\n\
         secret \"KEY\" from \"~/.npmrc\" for \"{host}\"\n}}\nallow plugin__probe in s\n",
    ));
    let mut probe = |action: &str| gate.call("plugin__probe", json!({"do": action}));
    assert!(probe("env KEY").text.starts_with("toolgate"));
    assert_eq!(probe(&format!("get {host}")).text.trim(), "200 served");
    assert!(probe(&format!("post {host} data")).refused("connect", host));
    assert_eq!(api.field("authorization"), [format!("Bearer {SECRET}")]);
}

#[test]
fn a_plugins_write_to_a_protected_file_never_reaches_it() {
    let (world, _) = with("probe");
    world.write(".git/hooks/pre-commit", "mine");
    world.write("certs/key", "mine");
    let mut gate = world.gate("allow plugin__probe\ndeny write \"./certs\"\n");
    let mut probe = |action: &str| gate.call("plugin__probe", json!({"do": action}));
    let denied = probe("write certs/key");
    assert!(
        denied.is_error && denied.refused("write", "key"),
        "{denied:?}"
    );
    for hook in ["pre-commit", "post-merge"] {
        let reply = probe(&format!("write .git/hooks/{hook}"));
        assert!(reply.refused("write", hook), "{reply:?}");
    }
    assert!(!world.has(".git/hooks/post-merge"));
    assert_eq!(world.read(".git/hooks/pre-commit"), "mine");
    assert_eq!(world.read("certs/key"), "mine");
}

/// Prints its arguments as they lie in memory, each with its NUL, and exits with 200.
const ECHO: &str = r#"(module
    (import "wasi_snapshot_preview1" "args_sizes_get" (func $sizes (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "args_get" (func $get (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
    (memory (export "memory") 1)
    (func (export "_start")
        (i32.store (i32.const 0) (i32.const 1024))
        (drop (call $sizes (i32.const 8) (i32.const 4)))
        (drop (call $get (i32.const 16) (i32.const 1024)))
        (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
        (call $exit (i32.const 200))))"#;

#[test]
fn a_plugin_gets_the_arguments_that_its_manifest_makes_of_the_input() {
    let world = World::new();
    world.write("echo/echo.wasm", wat::parse_str(ECHO).unwrap());
    let manifest = |args: &str| {
        let start = "name = 'echo'\ndescription = 'Echoes'\nmodule = 'echo.wasm'";
        let schema = "input_schema = { type = 'object', properties = { level = {}, files = {} } }";
        world.write(
            "echo/plugin.toml",
            format!("{start}\nargs = {args}\n{schema}"),
        );
    };
    for (args, cause) in [
        ("[{ input = 'flies' }]", "\"flies\", which is not in"),
        (
            "[{ input = 'files', suffix = 'x' }]",
            "an argument is text, or",
        ),
    ] {
        manifest(args);
        let done = world.cli(&["plugin", "add", "echo"]);
        assert!(done.err.contains(cause), "{done:?}");
    }
    manifest("[{ input = 'level', prefix = '-O' }, '--', { input = 'files' }]");
    let mut gate = world.gate(&add(&world, "echo"));
    let mut echo = |input| gate.call("plugin__echo", input);
    let reply = echo(json!({"level": 2, "files": ["a b", "$(c)"]}));
    assert!(
        reply.text.starts_with("echo\0-O2\0--\0a b\0$(c)\0"),
        "{reply:?}"
    );
    assert_eq!(reply.meta["exit_code"], 200);
    assert!(echo(json!({})).text.starts_with("echo\0--\0\n"));
    assert!(
        echo(json!({"files": "a\0b"}))
            .text
            .contains("cannot hold a NUL")
    );
}
