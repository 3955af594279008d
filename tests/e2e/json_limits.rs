//! JSON with too many values or levels, on each way in.

use serde_json::{Value, json};

use crate::support::{ALLOW, Gate, World, finish, json_lines, tool_use};

/// Each kind of excess, and a word of the message that names it.
pub fn excesses() -> [(String, &'static str); 3] {
    [
        (format!("[{}[]]", "[],".repeat(100_000)), "100000 values"),
        ("[".repeat(5000) + &"]".repeat(5000), "100 levels"),
        (
            r#"{"$serde_json::private::RawValue":"[0]"}"#.into(),
            "reserved name",
        ),
    ]
}

/// The most memory that a process has had, in MiB.
fn peak_memory(gate: &Gate) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", gate.process.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = peak.unwrap().trim_end_matches("kB").trim();
    kibibytes.parse::<u64>().unwrap() >> 10
}

/// A call whose id comes after the excess, as it may.
fn call_with(excess: &str) -> String {
    format!(
        r#"{{"type":"tool_use","name":"Bash","input":{{"x":{excess},"command":"touch made"}},"id":"big"}}"#
    )
}

#[test]
fn exec_denies_the_call_by_its_id_and_logs_it() {
    for (excess, told) in excesses() {
        let world = World::new();
        let mut gate = world.gate(ALLOW);
        gate.send(call_with(&excess));
        let (id, reply) = gate.reply();
        assert!(
            id == "big" && reply.denied() && reply.text.contains(told),
            "{reply:?}"
        );
        let record = world.records().pop().unwrap();
        assert_eq!(
            json!([record["allowed"], record["input"]["command"]]),
            json!([false, "touch made"])
        );
        assert_eq!(gate.bash("ls made").meta["exit_code"], 2);
    }
}

#[test]
fn memory_follows_the_size_of_a_line_and_not_its_count_of_values() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    gate.send(call_with(&format!("[{}[]]", "[],".repeat(2_000_000))));
    assert!(gate.reply().1.denied());
    assert!(peak_memory(&gate) < 100, "{} MiB", peak_memory(&gate));
}

#[test]
fn an_error_names_the_call_that_will_get_no_result() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    gate.send(r#"{"type":"tool_use","id":"7","name":"Bash","input":{"command":"\ud800"}}"#);
    let error = gate.receive();
    assert_eq!(
        json!([error["type"], error["tool_use_id"]]),
        json!(["error", "7"])
    );
    gate.send(r#"{"type":"approval","id":"7"}"#);
    assert_eq!(gate.receive().get("tool_use_id"), None);
}

#[test]
fn check_gives_the_call_a_verdict_of_deny() {
    let world = World::new();
    for (excess, told) in excesses() {
        let mut check = world.toolgate("check", Some(ALLOW));
        let done = finish(check.arg("--stdin"), call_with(&excess));
        let verdict = &json_lines(&done.out)[0];
        assert_eq!(
            json!([verdict["id"], verdict["decision"]]),
            json!(["big", "deny"])
        );
        assert!(done.out.contains(told), "{done:?}");
    }
}

#[test]
fn the_hook_blocks_the_call_and_logs_it() {
    for (excess, told) in excesses() {
        let world = World::new();
        let input = format!(r#"{{"command":"true","x":{excess}}}"#);
        let event = format!(
            r#"{{"hook_event_name":"PreToolUse","tool_name":"Bash","tool_input":{input}}}"#
        );
        let done = finish(&mut world.toolgate("hook", Some(ALLOW)), event);
        assert!(
            done.status == Some(2) && done.err.contains(told),
            "{done:?}"
        );
        assert_eq!(world.records().pop().unwrap()["allowed"], false);
    }
}

#[test]
fn a_hooks_reply_past_a_limit_denies_the_call() {
    let world = World::new();
    let [(excess, told), ..] = excesses();
    let reply = format!(r#"{{"hookSpecificOutput":{{"updatedInput":{{"x":{excess}}}}}}}"#);
    world.write("../reply.json", reply);
    world.write(
        "../.config/toolgate/config.toml",
        "[[hooks]]\nevent = 'PreToolUse'\ncommand = 'cat ~/reply.json'\n",
    );
    let mut gate = world.gate(ALLOW);
    gate.send(tool_use("1", "Bash", json!({"command": "true"})));
    let reply = gate.reply().1;
    assert!(reply.denied() && reply.text.contains(told), "{reply:?}");
}

#[test]
fn a_record_whose_input_only_just_fitted_can_be_read() {
    let world = World::new();
    let zeros: Value = vec![0; 99_990].into();
    let reply = world
        .gate(ALLOW)
        .call("Bash", json!({"command": "echo wide", "x": zeros}));
    assert!(reply.text.contains("unknown field"), "{}", reply.text);
    let shown = finish(world.toolgate("audit show", None).arg("--json"), "");
    assert_eq!(shown.status, Some(0), "{}", shown.err);
    assert!(
        shown.out.contains("echo wide") && shown.err.is_empty(),
        "{}",
        shown.err
    );
}
