//! Undo, stand-ins and secrets through each way in, and with eight commands at once.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::{Server, bare, medians, plant_tree, running, show, toolgate};
use crate::server::Server as Api;
use crate::support::World;

const ROUNDS: usize = 21;
const AT_ONCE: usize = 8;

pub fn features() {
    let mut world = World::new();
    let api = Api::start(&mut world, "https");
    world
        .env
        .insert("API_TOKEN".into(), "made-up-Zp4Wm8Kc2Vt6Hn9Qr3Ld7F".into());
    let policy = format!(
        "sandbox s from workspace {{ {} }}\nallow Bash in s",
        api.grants("")
    );
    let variables = (0..200).map(|n| format!("SERVICE_{n}_TOKEN=made-up-{n:024x}\n"));
    world.write(".env", variables.collect::<String>());
    plant_tree(&world, 50, 400);
    let request = format!(
        "curl -fsS -H \"Authorization: $API_TOKEN\" {}/user >/dev/null",
        api.url
    );

    println!("\n| Work | No sandbox | `exec` | `mcp` | `run` | `hook` | Eight `run`s at once |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for (work, line) in [
        ("Nothing", "true"),
        ("Changing one file", "date +%N >stamp$$; mv stamp$$ stamp"),
        (
            "Copying, changing and removing 50",
            "cp -r tree copy$$; sed -i s/let/var/ copy$$/*/*/*; mv copy$$ old$$; rm -r old$$",
        ),
        ("Loading a `.env` of 200 keys", "set -a; . ./.env"),
        ("An HTTPS request with a secret", &request),
    ] {
        let policy = Some(policy.as_str());
        let (mut exec, mut mcp) = (Server::exec(&world, policy), Server::mcp(&world, policy));
        let run = || {
            let mut run = toolgate(&world, "run", policy);
            run.args(["-c", line]);
            running(run)
        };
        let [native, exec, mcp, one, hook, native_together, together] = medians(
            ROUNDS,
            || {},
            [
                &mut bare(&world, line),
                &mut exec.bash(line),
                &mut mcp.bash_over_mcp(line),
                &mut run(),
                &mut hooked(&world, policy, line),
                &mut at_once(|| bare(&world, line)),
                &mut at_once(run),
            ],
        );
        let added = [exec, mcp, one, hook].map(|time| show(time.saturating_sub(native)));
        println!(
            "| {work} | {} | +{} | {:.2} |",
            show(native),
            added.join(" | +"),
            together.div_duration_f64(native_together)
        );
    }
}

/// What a guarded agent does: it asks the hook, then runs the line that it gets back.
fn hooked<'a>(world: &'a World, policy: Option<&str>, line: &str) -> impl FnMut() + use<'a> {
    let event = json!({
        "hook_event_name": "PreToolUse", "session_id": "bench", "cwd": world.work, "tool_use_id": "1",
        "tool_name": "Bash", "tool_input": {"command": line},
    });
    let mut hook = toolgate(world, "hook", policy);
    hook.stdin(Stdio::piped()).stdout(Stdio::piped());
    move || {
        let mut hook = hook.spawn().unwrap();
        let sent = write!(hook.stdin.take().unwrap(), "{event}");
        let output = sent.and_then(|()| hook.wait_with_output()).unwrap();
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
        let line = &answer["hookSpecificOutput"]["updatedInput"]["command"];
        bare(world, line.as_str().unwrap())();
    }
}

fn at_once<F: FnMut() + Send>(work: impl Fn() -> F) -> impl FnMut() {
    let mut all: Vec<F> = (0..AT_ONCE).map(|_| work()).collect();
    move || std::thread::scope(|scope| all.iter_mut().for_each(|one| drop(scope.spawn(one))))
}
