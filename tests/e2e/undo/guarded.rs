//! A guarded agent's own file tools, with the test in that agent's place.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::{assert_has, change, fails, listed, look, said};
use crate::support::{ALLOW, World, finish};

#[track_caller]
fn hook(world: &World, name: &str, tool: &str, input: &Value) {
    let event = json!({
        "hook_event_name": name, "session_id": "s1", "cwd": world.work,
        "tool_name": tool, "tool_input": input, "tool_use_id": format!("id-{tool}"),
    });
    let client = if tool == "apply_patch" {
        "codex"
    } else {
        "claude"
    };
    let mut command = world.toolgate("hook", Some(ALLOW));
    let done = finish(command.args(["--client", client]), event.to_string());
    assert!(
        done.status == Some(0) && done.err.is_empty() && !done.out.contains("deny"),
        "{done:?}"
    );
    assert!(name == "PreToolUse" || done.out.is_empty());
}

fn carry_out(world: &World, tool: &str, input: &Value, script: &str) {
    hook(world, "PreToolUse", tool, input);
    world.sh(script);
    hook(world, "PostToolUse", tool, input);
}

fn edit() -> Value {
    json!({"file_path": "a.txt", "old_string": "hello", "new_string": "bye"})
}

#[test]
fn a_write_that_two_hooks_announce_is_one_change() {
    let world = World::new();
    hook(&world, "PreToolUse", "Edit", &edit());
    carry_out(&world, "Edit", &edit(), "echo bye >a.txt");
    assert_eq!(listed(&world).len(), 1);
    said(&world, "undo");
    assert_eq!(world.read("a.txt"), "hello\n");
}

#[test]
fn each_tools_change_is_pinned_in_the_log_and_taken_back() {
    let world = World::new();
    let before = look(&world);
    let write = json!({"file_path": "new/file", "content": "x"});
    let patch = json!({"command": "*** Begin Patch\n*** Update File: a.txt\n*** Move to: b.txt\n*** End Patch"});
    carry_out(&world, "Edit", &edit(), "echo bye >a.txt");
    carry_out(&world, "Write", &write, "mkdir new; echo x >new/file");
    carry_out(&world, "apply_patch", &patch, "cp a.txt b.txt; rm a.txt");
    let (changes, log) = (listed(&world), world.read(&world.log));
    assert_eq!(changes.len(), 3);
    for change in changes {
        assert_has(
            &log,
            &[
                change["id"].as_str().unwrap(),
                change["digest"].as_str().unwrap(),
            ],
        );
    }
    let shown = said(&world, "audit show --path new");
    assert!(
        shown.contains("Write  new/file") && !shown.contains("Edit"),
        "{shown}"
    );
    assert_has(
        &said(&world, "audit report"),
        &["<span>changed</span> <code>b.txt"],
    );
    said(&world, "undo --session s1");
    assert_eq!(look(&world), before);
}

#[test]
fn a_persons_later_edit_is_not_the_calls() {
    let world = World::new();
    carry_out(&world, "Edit", &edit(), "true");
    world.sh("echo first >>a.txt");
    assert_eq!(listed(&world), [""; 0]);
    carry_out(&world, "Edit", &edit(), "echo bye >a.txt");
    world.sh("echo mine >>a.txt");
    fails(&world, "undo", "a.txt: it has changed since");
}

#[test]
fn a_change_is_pinned_even_if_another_call_came_before_the_news() {
    let world = World::new();
    hook(&world, "PreToolUse", "Edit", &edit());
    world.write("a.txt", "bye\n");
    change(&world, "touch other");
    hook(&world, "PostToolUse", "Edit", &edit());
    assert_has(
        &world.read(&world.log),
        &[listed(&world)[1]["digest"].as_str().unwrap()],
    );
}

#[test]
fn with_no_news_only_a_prompt_write_is_taken_for_the_calls() {
    let world = World::new();
    hook(&world, "PreToolUse", "Edit", &edit());
    world.write("a.txt", "bye\n");
    said(&world, "undo");
    assert_eq!(world.read("a.txt"), "hello\n");

    hook(&world, "PreToolUse", "Edit", &edit());
    let log = world.sh("echo ~/.local/state/toolgate/journal/*/running/*/log.jsonl");
    let earlier = SystemTime::now() - Duration::from_secs(60);
    std::fs::File::open(log.trim())
        .unwrap()
        .set_modified(earlier)
        .unwrap();
    world.write("a.txt", "mine\n");
    fails(&world, "undo", "a.txt");
    said(&world, "undo --force");
    assert_eq!(world.read("a.txt"), "hello\n");
}

#[test]
fn an_edit_that_was_turned_down_does_not_claim_the_next_calls_work() {
    let world = World::new();
    hook(&world, "PreToolUse", "Edit", &edit());
    let id = change(&world, "echo more >>a.txt");
    let ids: Vec<_> = listed(&world)
        .into_iter()
        .map(|mut it| it["id"].take())
        .collect();
    assert_eq!(ids, [id]);
}
