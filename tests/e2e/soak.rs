//! Many mixed calls, 64 at a time, must leave nothing behind.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Gate, World, tool_use, until};

const AT_ONCE: usize = 64;
const POLICY: &str = r#"
use readonly
default try
allow Write, Edit
allow Bash "touch *", "setsid *"
deny Bash "rm *"
"#;

/// A call, and whether it should end in an error.
fn mixed_call(random: &mut fastrand::Rng) -> (&'static str, Value, bool) {
    let bash = |line: &str, fails| ("Bash", json!({"command": line}), fails);
    match random.usize(..16) {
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
        13 => ("Unknown", json!({}), true),
        _ => ("Read", json!({"file_path": "a.txt"}), false),
    }
}

fn make_calls(gate: &mut Gate, random: &mut fastrand::Rng, count: usize) {
    for n in 0..count + AT_ONCE {
        if n >= AT_ONCE {
            let (id, reply) = gate.reply();
            assert_eq!(reply.is_error.to_string(), id, "{reply:?}");
        }
        if n < count {
            let (name, input, fails) = mixed_call(random);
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
    let mut gate = world.gate(POLICY);
    let mut random = fastrand::Rng::with_seed(7);
    let pid = gate.process.id();

    // Pools and the bounded lists fill up in the first part; the rest must add nothing to them.
    make_calls(&mut gate, &mut random, calls / 5);
    let early = Holdings::of(pid, &temporary);
    make_calls(&mut gate, &mut random, calls - calls / 5);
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
