//! Background calls, `Monitor`, and the tools that handle them.

use serde_json::{Value, json};

use crate::support::{ALLOW, Gate, World, until};

/// Holds a command up until the test makes the file `go`.
const WAIT: &str = "until [ -e go ]; do sleep 0.02; done";

fn start(gate: &mut Gate, command: &str) -> Value {
    let reply = gate.call(
        "Bash",
        json!({"command": command, "run_in_background": true}),
    );
    json!({"task_id": reply.meta["task_id"].as_str().expect(&reply.text)})
}

#[test]
fn a_job_answers_at_once_is_read_from_a_cursor_and_announces_its_status() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let task = start(&mut gate, &format!("echo one; {WAIT}; echo two; exit 17"));
    until("the first line is read", || {
        gate.call("TaskOutput", task.clone())
            .text
            .ends_with("\none\n")
    });
    assert!(gate.call("TaskList", json!({})).text.contains("is running"));
    world.write("go", "");
    let rest = gate.call(
        "TaskOutput",
        json!({"task_id": task["task_id"], "block": true}),
    );
    assert_eq!(rest.text, "Task t1 has ended: exit code 17.\ntwo\n");
    assert!(gate.notification().contains("ended: exit code 17"));
    assert!(
        world
            .records()
            .iter()
            .any(|record| record["exit_code"] == 17)
    );
}

#[test]
fn long_output_is_read_whole_in_pieces() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let task = start(&mut gate, "seq -f 'é%g' 60000");
    gate.notification();
    let mut output = String::new();
    loop {
        let text = gate.call("TaskOutput", task.clone()).text;
        let piece = text.split_once('\n').unwrap().1;
        let more = piece.rsplit_once("\n[");
        output += more.map_or(piece, |(piece, _)| piece);
        if more.is_none() {
            break;
        }
    }
    assert!(output == world.sh("seq -f 'é%g' 60000"));
}

#[test]
fn a_job_is_confined_and_ends_when_stopped_or_with_the_session() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let first = start(
        &mut gate,
        "touch ../../outside/new; echo $$ >first; sleep 60",
    );
    start(&mut gate, "echo $$ >second; sleep 60");
    world.wait_for_line("first");
    world.wait_for_line("second");
    assert!(gate.call("TaskStop", first).text.contains("stopped"));
    assert!(!world.is_running("first") && world.is_running("second"));
    assert!(gate.notification().contains("outside/new") && !world.has("../../outside/new"));
    assert!(gate.call("TaskStop", json!({"task_id": "t9"})).is_error);
    assert_eq!(gate.close(), Some(0));
    assert!(!world.is_running("second"));
}

#[test]
fn a_job_that_is_tried_asks_when_it_needs_more() {
    let world = World::new();
    let mut gate = world.gate_answering(None, true);
    start(
        &mut gate,
        &format!("{WAIT}; python3 -c \"open('n', 'a').write('x')\""),
    );
    world.write("go", "");
    gate.send(json!({"type": "approval", "id": gate.receive()["id"], "allow": true}));
    assert!(gate.notification().contains("exit code 0"));
    assert_eq!(world.read("n"), "x");
}

#[test]
fn a_long_bare_sleep_is_refused_with_a_pointer() {
    let reply = World::new().gate(ALLOW).bash("sleep 80");
    assert!(
        reply.is_error && reply.text.contains("run_in_background"),
        "{reply:?}"
    );
}

#[test]
fn a_monitor_batches_lines_and_announces_its_end() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let command = format!("/usr/bin/printf 'a\\nb\\n'; echo quiet >&2; {WAIT}; printf c; exit 5");
    gate.call(
        "Monitor",
        json!({"command": command, "description": "Watch"}),
    );
    assert_eq!(gate.notification(), "Monitor t1 (Watch):\na\nb");
    world.write("go", "");
    assert_eq!(gate.notification(), "Monitor t1 (Watch):\nc");
    assert_eq!(gate.notification(), "Task t1 (Watch) ended: exit code 5.");
}

#[test]
fn a_flood_or_the_time_limit_stops_a_monitor_and_says_so() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    for (input, cause) in [
        (json!({"command": "seq 50000000"}), "flood"),
        (
            json!({"command": "sleep 60", "timeout_ms": 200}),
            "timed out",
        ),
    ] {
        gate.call("Monitor", input);
        let end =
            std::iter::repeat_with(|| gate.notification()).find(|text| text.starts_with("Task"));
        assert!(end.as_ref().unwrap().contains(cause), "{end:?}");
    }
}

#[test]
fn bash_rules_bind_a_monitor() {
    let world = World::new();
    let mut gate = world.gate("default allow\ndeny Bash \"touch *\"");
    assert!(gate.call("Monitor", json!({"command": "touch f"})).denied() && !world.has("f"));
}
