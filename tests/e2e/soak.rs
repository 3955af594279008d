//! Many mixed calls, 64 at a time, must leave nothing behind.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Gate, World, tool_use, until};

const AT_ONCE: usize = 64;
const JOURNAL_BYTES: usize = 200_000;
const POLICY: &str = r#"
use readonly
default try
allow Write, Edit
allow Bash "touch *", "setsid *", "git *", "sed *", "tee *"
sandbox small from workspace { limit disk 64KiB }
allow Bash "fallocate *" in small
sandbox api from readonly { net "127.0.0.1:PORT" only "GET /open/**" }
allow Bash "curl *" in api
deny Bash "rm *"
"#;

/// A call, and whether it should end in an error.
fn mixed_call(random: &mut fastrand::Rng, port: u16) -> (&'static str, Value, bool) {
    let bash = |line: &str, fails| ("Bash", json!({"command": line}), fails);
    match random.usize(..24) {
        0 => bash("cat a.txt | wc -l", false),
        1 => bash("touch made", false),
        2 => bash("cat .env ~/.ssh/id_ed25519", true),
        3 => bash("rm a.txt", true),
        4 => bash("mkdir refused", true),
        5 => bash("seq 20000", false),
        6 => bash("setsid sleep 60 &", false),
        7 => ("Bash", json!({"command": "sleep 9", "timeout": 1}), true),
        8 if random.usize(..8) == 0 => (
            "Bash",
            json!({"command": "true", "run_in_background": true}),
            false,
        ),
        9 => (
            "Write",
            json!({"file_path": "written", "content": "text"}),
            false,
        ),
        10 => ("Grep", json!({"pattern": "hel+o"}), false),
        11 => ("Glob", json!({"pattern": "*.txt"}), false),
        12 => ("Read", json!({"file_path": "~/.ssh/id_ed25519"}), true),
        14 => ("Read", json!({"file_path": ".env"}), false),
        // The journal, which keeps old contents and drops the oldest.
        15 => bash("sed -i s/^/x/ kept; git checkout -q kept", false),
        // git's index and configuration, and a tracked env file.
        16 => bash("git status --short && git add -A", false),
        17 => bash(&format!("git config user.name N{}", random.u8(..)), false),
        18 => bash("cat .env .env.test", false),
        // A change that is held, and waits in the journal.
        19 => bash("echo MORE=1 | tee -a .env", false),
        20 => bash("fallocate -l 1M large", true),
        21 => bash(
            &format!("curl -sSf --noproxy '' http://127.0.0.1:{port}/closed"),
            true,
        ),
        13 => ("Unknown", json!({}), true),
        _ => ("Read", json!({"file_path": "a.txt"}), false),
    }
}

fn make_calls(gate: &mut Gate, random: &mut fastrand::Rng, port: u16, count: usize) {
    for n in 0..count + AT_ONCE {
        if n >= AT_ONCE {
            let (id, reply) = gate.reply();
            assert_eq!(reply.is_error.to_string(), id, "{reply:?}");
        }
        if n < count {
            let (name, input, fails) = mixed_call(random, port);
            gate.send(tool_use(&fails.to_string(), name, input));
        }
    }
}

/// What a session holds.
#[derive(Debug)]
struct Holdings {
    descriptors: usize,
    threads: usize,
    descendants: usize,
    temporary_files: usize,
    kib: usize,
}

impl Holdings {
    fn of(pid: u32, temporary: &Path) -> Self {
        let entries = |folder| {
            fs::read_dir(format!("/proc/{pid}/{folder}"))
                .unwrap()
                .count()
        };
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let kib = status
            .split("RssAnon:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap();
        Self {
            descriptors: entries("fd"),
            threads: entries("task"),
            descendants: descendants(&pid.to_string()),
            temporary_files: entries_beneath(temporary),
            kib: kib.parse().unwrap(),
        }
    }
}

fn descendants(pid: &str) -> usize {
    let tasks = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let children: String = tasks
        .flat_map(|task| fs::read_to_string(task.path().join("children")))
        .collect();
    children
        .split_whitespace()
        .map(|child| 1 + descendants(child))
        .sum()
}

fn entries_beneath(folder: &Path) -> usize {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .map(|entry| 1 + entries_beneath(&entry.path()))
        .sum()
}

fn soak(calls: usize) {
    let mut world = World::new();
    let temporary = world.root.join("tmp");
    fs::create_dir(&temporary).unwrap();
    world.env.insert("TMPDIR".into(), temporary.clone().into());
    world.sh("seq 999 >kept; echo A=1 >.env.test; git add .; git commit -qm more");
    let settings = format!("[journal]\nmax_bytes = {JOURNAL_BYTES}");
    world.write("../.config/toolgate/config.toml", settings);
    // No request is to reach it.
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let mut gate = world.gate(&POLICY.replace("PORT", &port.to_string()));
    let mut random = fastrand::Rng::with_seed(7);
    let pid = gate.process.id();

    // Pools and the bounded lists fill up in the first part; the rest must add nothing to them.
    make_calls(&mut gate, &mut random, port, calls / 5);
    let early = Holdings::of(pid, &temporary);
    make_calls(&mut gate, &mut random, port, calls - calls / 5);
    let slack = 40;
    until("the session holds no more than it did", || {
        let late = Holdings::of(pid, &temporary);
        late.descriptors <= early.descriptors + slack
            && late.threads <= early.threads + slack
            && late.descendants <= early.descendants + 2
            && late.temporary_files <= early.temporary_files + slack
    });
    let late = Holdings::of(pid, &temporary);
    println!(
        "after {} calls: {early:?}\nafter {calls} calls: {late:?}",
        calls / 5
    );
    assert!(late.kib < early.kib + (16 << 10), "{early:?} {late:?}");

    assert_eq!(gate.close(), Some(0));
    assert_eq!(entries_beneath(&temporary), 0);
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
    let running = world.sh("find ~/.local/state/toolgate/journal -path '*/running/*'");
    let kept = world.sh("find ~/.local/state/toolgate/journal -type f -exec cat {} + | wc -c");
    let kept: usize = kept.trim().parse().unwrap();
    assert!(
        running.is_empty() && kept < 3 * JOURNAL_BYTES,
        "{running} {kept}"
    );
    assert_eq!(world.cli(&["changes"]).status, Some(0));
    world.sh("git fsck --no-dangling; test $(wc -l <.env) = 1");
    assert_eq!(
        world
            .cli(&["audit", "verify", world.log.to_str().unwrap()])
            .status,
        Some(0)
    );
}

#[test]
fn a_thousand_mixed_calls_leave_nothing_behind() {
    soak(1000);
}

#[test]
#[ignore = "takes minutes: cargo test --release --test e2e soak -- --ignored --nocapture"]
fn a_hundred_thousand_mixed_calls_leave_nothing_behind() {
    soak(100_000);
}
