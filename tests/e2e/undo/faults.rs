//! No room, a kill, a damaged store, and the store's bounds.

use std::process::Stdio;

use serde_json::{Value, json};

use super::{assert_has, change, cli, configure, fails, folder, furnished, listed, look, said};
use crate::support::{ALLOW, World, tool_use, until};

fn edit_header(world: &World, id: &str, field: &str, value: Value) {
    let path = folder(world, id).join("change.json");
    let mut header: Value = serde_json::from_str(&world.read(&path)).unwrap();
    header[field] = value;
    world.write(path, header.to_string());
}

#[test]
fn the_approver_is_asked_before_a_change_that_cannot_be_saved() {
    let world = furnished();
    configure(&world, "max_bytes = 100000");
    let before = look(&world);
    let mut gate = world.gate_answering(Some(ALLOW), false);
    assert!(gate.bash(": >data/rows").is_error);
    assert_has(&gate.asked[0].to_string(), &["data/rows", "max_bytes"]);
    assert_eq!(look(&world), before);

    let mut gate = world.gate_answering(Some(ALLOW), true);
    assert_has(
        &gate.bash(": >data/rows").text,
        &["cannot be wholly undone"],
    );
    assert!(gate.asked.len() == 1 && world.read("data/rows").is_empty());
}

#[test]
fn with_no_approver_it_goes_on_and_everything_says_so() {
    let world = furnished();
    configure(&world, "max_bytes = 100000");
    let reply = world.gate(ALLOW).bash(": >data/rows; rm notes");
    for text in [
        reply.text,
        said(&world, "audit show"),
        said(&world, "changes"),
    ] {
        assert_has(&text, &["cannot be wholly undone"]);
    }
    fails(
        &world,
        "undo",
        "data/rows: its old content is not in the journal",
    );
    said(&world, "undo --skip-conflicts");
    assert_eq!(world.read("notes"), "draft\n");
}

#[test]
fn a_store_that_cannot_be_written_is_a_change_that_cannot_be_saved() {
    let world = World::new();
    world.write("../.local/state/toolgate/journal", "not a folder");
    assert!(
        world
            .gate_answering(Some(ALLOW), false)
            .bash("rm a.txt")
            .is_error
    );
    assert!(world.has("a.txt"));
    assert_has(
        &world.gate(ALLOW).bash("rm a.txt").text,
        &["cannot be wholly undone"],
    );
}

#[test]
fn a_call_that_was_killed_is_taken_back() {
    let world = furnished();
    let before = look(&world);
    let mut gate = world.gate(ALLOW);
    let line = "rm -r src; echo more >>notes; echo $$ >pid; exec sleep 60";
    gate.send(tool_use("1", "Bash", json!({"command": line})));
    world.wait_for_line("pid");
    // What changes after the journal's last sign of life is not taken for the call's.
    std::thread::sleep(std::time::Duration::from_millis(300));
    gate.process.kill().unwrap();
    gate.process.wait().unwrap();
    until("the command ends", || !world.is_running("pid"));
    until("the change is listed", || !listed(&world).is_empty());
    assert_has(
        &said(&world, "changes"),
        &["it was interrupted", "D src/a.c"],
    );
    said(&world, "undo");
    assert_eq!(look(&world), before);
}

#[test]
fn an_undo_that_was_killed_is_finished_by_the_next() {
    let world = World::new();
    world.sh("mkdir m; cd m; for n in $(seq 1000 3000); do echo $n >$n; done");
    let before = look(&world);
    change(&world, "rm -r m");
    let mut undo = world.toolgate("undo", None);
    let mut undo = undo.stdout(Stdio::null()).spawn().unwrap();
    until("it has begun", || world.has("m/1010"));
    undo.kill().unwrap();
    undo.wait().unwrap();
    if listed(&world)[0]["interrupted"] == true {
        said(&world, "undo");
    }
    assert_eq!(look(&world), before);
}

#[test]
fn damage_is_named_and_nothing_is_put_back_from_it() {
    let world = World::new();
    let sound = change(&world, "touch other");
    let id = change(&world, "echo more >>a.txt");
    let stored = folder(&world, &id);
    world.write(stored.join("pack"), "HELLO\nhello\nmore\n");
    fails(
        &world,
        "undo",
        "a.txt: its old content in the journal is damaged",
    );

    world.write(stored.join("list.jsonl"), "");
    fails(&world, "undo", "does not match its digest");
    let done = cli(&world, "changes");
    assert!(
        done.status == Some(1) && done.out.contains(&sound),
        "{done:?}"
    );

    world.write(stored.join("change.json"), "{");
    fails(&world, "undo", "the journal is damaged");
    fails(&world, &format!("changes {id}"), "change.json");
    assert!(world.has("other") && world.read("a.txt") == "hello\nmore\n");
    said(&world, &format!("undo {sound}"));
    said(&world, "changes clear");
    assert_has(&said(&world, "changes"), &["holds 0 changes"]);
}

#[test]
fn a_later_format_is_left_alone() {
    let world = World::new();
    let id = change(&world, "rm a.txt");
    edit_header(&world, &id, "format", json!(2));
    fails(&world, "undo", "needs a newer toolgate");
    fails(&world, "changes", "format 2");
    change(&world, "touch later");
    assert!(folder(&world, &id).exists());
}

#[test]
fn the_oldest_contents_go_first_and_the_latest_change_stays_whole() {
    let world = World::new();
    world.sh("for name in one two; do head -c 300000 /dev/urandom >$name; done");
    configure(&world, "max_bytes = 400000");
    let [first, _] = ["rm one", "rm two"].map(|line| change(&world, line));
    assert_has(
        &said(&world, &format!("changes {first}")),
        &["dropped to make room", "D one"],
    );
    said(&world, "undo");
    assert!(world.has("two"));
    fails(&world, "undo", "one: its old content is not in the journal");
}

#[test]
fn a_change_goes_when_it_is_too_old() {
    let world = World::new();
    configure(&world, "max_days = 2");
    let [old, young] = ["touch old", "touch young"].map(|line| change(&world, line));
    let days_ago =
        |days: i64| jiff::Timestamp::now().as_nanosecond() as i64 - days * 86_400_000_000_000;
    edit_header(&world, &old, "ended", json!(days_ago(3)));
    edit_header(&world, &young, "ended", json!(days_ago(1)));
    // The store is looked through only every few minutes.
    world.sh("touch -d yesterday ~/.local/state/toolgate/journal/pruned");
    change(&world, "touch new");
    let shown = said(&world, "changes");
    assert!(!shown.contains(&old), "{shown}");
    assert_has(&shown, &[&young, "holds 2 changes", "for 2 days"]);
}

#[test]
fn with_the_journal_off_paths_are_still_reported_and_nothing_is_stored() {
    let world = World::new();
    configure(&world, "enabled = false");
    let reply = world.gate(ALLOW).bash("rm a.txt");
    assert!(reply.meta["changed_count"] == 1 && reply.meta["change"].is_null());
    assert!(!world.has("../.local/state/toolgate/journal"));
    assert_has(&said(&world, "changes"), &["`[journal] enabled` is false"]);
}

/// Only root can look into it.
#[test]
fn a_folder_that_the_call_closed_does_not_hold_up_the_rest() {
    let world = World::new();
    world.write("d/kept", "old");
    change(&world, "rm a.txt; echo new >d/kept; chmod 000 d");
    assert!(!said(&world, "changes").contains("D d/kept"));
    said(&world, "undo --skip-conflicts");
    assert!(world.has("a.txt") && world.has("d/kept"));
    change(&world, "mkdir top; mv d top; chmod 644 top/d");
    assert!(
        !world
            .gate(ALLOW)
            .bash("mv top moved && chmod 755 moved/d")
            .is_error
    );
}
