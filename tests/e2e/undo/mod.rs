//! The journal, `toolgate changes` and `toolgate undo`.

mod faults;
mod guarded;
mod taking_back;
mod views;

use std::path::PathBuf;

use serde_json::Value;

use crate::support::{ALLOW, Done, World, json_lines};

/// A world with tracked, edited, untracked and ignored files.
fn furnished() -> World {
    let world = World::new();
    world.sh(
        "mkdir -p src/deep data; echo data/ >>.gitignore; seq 99 >src/a.c; echo b >src/deep/b.c
        echo true >go; chmod 750 go; ln -s src/a.c link; git add -A; git commit -qm more
        echo unsaved >>src/a.c; echo draft >notes; head -c 2000000 /dev/urandom >data/rows",
    );
    world
}

/// All that an undo must put back, as text.
fn look(world: &World) -> String {
    world.sh(
        r"find . -path ./.git -prune -o -printf '%p %y %m %l\n' | sort
        find . -path ./.git -prune -o -type f -print0 | sort -z | xargs -0 md5sum
        git log --all --format=%H; git --no-optional-locks status --short",
    )
}

/// Runs a line in a session of its own, and returns its change's id.
#[track_caller]
fn change(world: &World, line: &str) -> String {
    let reply = world.gate(ALLOW).bash(line);
    let id = reply.meta["change"].as_str();
    id.unwrap_or_else(|| panic!("{reply:?}")).to_owned()
}

/// `toolgate` with these words, and the world's log.
fn cli(world: &World, words: &str) -> Done {
    let log = ["--audit", world.log.to_str().unwrap()];
    world.cli(&words.split_whitespace().chain(log).collect::<Vec<_>>())
}

#[track_caller]
fn said(world: &World, words: &str) -> String {
    let done = cli(world, words);
    assert_eq!(done.status, Some(0), "{done:?}");
    done.out
}

#[track_caller]
fn fails(world: &World, words: &str, complaint: &str) {
    let done = cli(world, words);
    assert!(
        done.status == Some(1) && done.err.contains(complaint),
        "{done:?}"
    );
}

/// Every change, newest first.
fn listed(world: &World) -> Vec<Value> {
    json_lines(&said(world, "changes --json"))
}

fn configure(world: &World, settings: &str) {
    world.write(
        "../.config/toolgate/config.toml",
        format!("[journal]\n{settings}\n"),
    );
}

/// Where a change is stored.
fn folder(world: &World, id: &str) -> PathBuf {
    let found = world.sh(&format!("echo ~/.local/state/toolgate/journal/*/{id}"));
    found.trim().into()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
