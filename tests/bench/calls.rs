//! What one guarded call costs, through each way in.

use std::fs::File;

use serde_json::json;
use toolgate_engine::{Decision, Engine, Options, Setup, ToolUse};

use crate::harness::{
    BUBBLEWRAP, Server, bare, command, compare, installed, plant_tree, print_memory, running,
    toolgate,
};
use crate::support::{ALLOW, World};

const ROUNDS: usize = 300;

fn bubblewrap(world: &World) -> (&'static str, impl FnMut() + use<>) {
    let mut bubblewrap = command(world, &BUBBLEWRAP);
    bubblewrap.args(["bash", "-c", "true"]);
    ("bubblewrap", running(bubblewrap))
}

fn run_true(world: &World, policy: Option<&str>, flags: &[&str]) -> impl FnMut() + use<> {
    let mut run = toolgate(world, "run", policy);
    run.args(flags).args(["-c", "true"]);
    running(run)
}

/// Calls in a session that has started already.
pub fn warm() {
    let world = World::new();
    let options = Options {
        cwd: Some(world.work.clone()),
        audit: Some(world.log.clone()),
        default: Some(Decision::Allow),
        ..Options::default()
    };
    let env = world
        .env
        .iter()
        .map(|(name, value)| (name.into(), value.clone()));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let engine = Engine::builder(Setup::load_in(&options, env.collect()).unwrap())
        .build()
        .unwrap();
    let library = || {
        let request = ToolUse::new("1", "Bash", json!({"command": "true"}));
        assert!(
            !runtime
                .block_on(async { engine.call(request).await })
                .is_error
        );
    };
    compare(
        ROUNDS,
        ("`true` through the library, in `readonly`", library),
        bubblewrap(&world),
    );

    let mut exec = Server::exec(&world, None);
    compare(
        ROUNDS,
        ("`true` through `exec`, in `readonly`", exec.bash("true")),
        bubblewrap(&world),
    );
    let mut exec = Server::exec(&world, Some(ALLOW));
    compare(
        ROUNDS,
        ("`true` through `exec`, in `workspace`", exec.bash("true")),
        bubblewrap(&world),
    );
    let mut seccomp = toolgate(&world, "exec", Some(ALLOW));
    seccomp.args(["--tier", "seccomp"]);
    compare(
        ROUNDS,
        (
            "The same on the `seccomp` tier",
            Server::start(seccomp).bash("true"),
        ),
        bubblewrap(&world),
    );

    let mut mcp = Server::mcp(&world, Some(ALLOW));
    let through_mcp = mcp.bash_over_mcp("true");
    compare(
        ROUNDS,
        ("`true` through `mcp`, in `workspace`", through_mcp),
        bubblewrap(&world),
    );
}

/// Calls that start toolgate afresh.
pub fn cold() {
    let world = World::new();
    compare(
        ROUNDS,
        ("`toolgate run -c true`", run_true(&world, None, &[])),
        bubblewrap(&world),
    );
    compare(
        ROUNDS,
        (
            "The same in `workspace`",
            run_true(&world, Some(ALLOW), &[]),
        ),
        bubblewrap(&world),
    );

    let mut held = toolgate(&world, "run", None);
    held.args(["-c", "head -2"]);
    let mut held = Server::start(held);
    held.send("one\n");
    crate::support::until("the command has started", || {
        world.read(&world.log).contains("head -2")
    });
    std::thread::sleep(std::time::Duration::from_millis(200));
    print_memory("Peak memory of `toolgate run`", &held.process);
    drop(held);

    let event = json!({
        "hook_event_name": "PreToolUse", "session_id": "bench", "cwd": world.work, "tool_use_id": "1",
        "tool_name": "Bash", "tool_input": {"command": "git diff --stat | tail -3"},
    });
    let event = world.write("../event.json", event.to_string());
    let mut hook = toolgate(&world, "hook", None);
    let hooked = || {
        assert!(
            hook.stdin(File::open(&event).unwrap())
                .status()
                .unwrap()
                .success()
        )
    };
    compare(
        ROUNDS,
        ("One `hook` call", hooked),
        ("`bash -c true`", bare(&world, "true")),
    );

    plant_tree(&world, 100_000, 0);
    let empty = ["--workspace", world.outside.to_str().unwrap()];
    compare(
        100,
        (
            "`toolgate run -c true` among 100,000 files",
            run_true(&world, Some(ALLOW), &[]),
        ),
        (
            "the same in a bare folder",
            run_true(&world, Some(ALLOW), &empty),
        ),
    );
}

/// Other agents' sandboxes, where they are installed.
pub fn peers() {
    let peers: [(&str, &[&str]); 2] = [
        (
            "`codex sandbox`",
            &["codex", "sandbox", "--", "bash", "-c", "true"],
        ),
        ("sandbox-runtime", &["srt", "-c", "true"]),
    ];
    let world = World::new();
    for (name, argv) in peers {
        if installed(argv[0]).is_none() {
            eprintln!("{name} is left out: `{}` is not installed", argv[0]);
            continue;
        }
        let mut peer = command(&world, argv);
        peer.stderr(std::process::Stdio::null());
        compare(
            20,
            ("`toolgate run -c true`", run_true(&world, None, &[])),
            (name, running(peer)),
        );
    }
}
