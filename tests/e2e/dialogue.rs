//! `AskUserQuestion` and `ToolSearch`.

use serde_json::{Value, json};
use toolgate_engine::tools::loaded_tools;

use crate::support::{ALLOW, World, tool_use};

fn question(text: &str, labels: &[&str]) -> Value {
    let options: Vec<_> = labels
        .iter()
        .map(|label| json!({"label": label, "description": "d"}))
        .collect();
    json!({"question": text, "header": "Choice", "multiSelect": true, "options": options})
}

#[test]
fn only_the_user_answers_a_question() {
    let world = World::new();
    let questions = [
        question("Which?", &["a", "b"]),
        question("Why?", &["c", "d"]),
    ];
    let input = json!({"questions": questions, "answers": {"Why?": "forged"}});
    let alone = world.gate(ALLOW).call("AskUserQuestion", input.clone());
    assert!(
        alone.is_error && alone.text.contains("Nobody can answer"),
        "{alone:?}"
    );

    let mut gate = world.gate_answering(None, false);
    gate.send(tool_use("q", "AskUserQuestion", input));
    assert_eq!(gate.receive()["questions"], json!(questions));
    gate.send(json!({"type": "answer", "id": "q", "answers": {"Which?": "a, b"}}));
    assert_eq!(
        gate.reply().1.text,
        "The user answered:\n- Which? a, b\n- Why? (no answer)"
    );
}

#[test]
fn a_malformed_question_never_reaches_the_user() {
    let world = World::new();
    let mut gate = world.gate_answering(None, false);
    let fine = question("Which?", &["a", "b"]);
    for (questions, told) in [
        (json!([]), "1 to 4"),
        (json!([fine, fine]), "of its own"),
        (json!([question("Which?", &["a"])]), "2 to 4"),
        (json!([fine, question("Why?", &["a", "a"])]), "questions[1]"),
    ] {
        let reply = gate.call("AskUserQuestion", json!({"questions": questions}));
        assert!(reply.is_error && reply.text.contains(told), "{reply:?}");
    }
}

#[test]
fn tool_search_loads_by_name_or_keyword() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let mut search = |query| gate.call("ToolSearch", json!({"query": query}));
    let selected = search("select:Monitor, webfetch,Nonesuch").text;
    assert_eq!(loaded_tools(&selected), ["Monitor", "WebFetch"]);
    assert!(selected.contains("timeout_ms") && selected.contains("no tool `Nonesuch`"));
    assert_eq!(loaded_tools(&search("markdown page").text), ["WebFetch"]);
    assert!(search("select:WebSearch").is_error, "exec has no provider");
}

#[test]
fn schemas_and_input_errors_speak_json_not_rust() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let query = "select:Monitor,WebFetch,Read,Grep,Bash,TaskOutput,AskUserQuestion";
    let schemas = gate.call("ToolSearch", json!({"query": query})).text;
    assert!(schemas.contains("timeout_ms") && schemas.contains("multiSelect"));
    assert!(
        !schemas.contains("uint") && !schemas.contains("[`"),
        "{schemas}"
    );
    for (tool, input, told) in [
        (
            "Read",
            json!({"file_path": "a.txt", "limit": -1}),
            "a whole number, 0 or more",
        ),
        (
            "Monitor",
            json!({"command": "true", "timeout_ms": "9"}),
            "a whole number, 0 or more",
        ),
        ("AskUserQuestion", json!({"questions": 1}), "an array"),
        ("AskUserQuestion", json!({"questions": [1]}), "an object"),
    ] {
        let reply = gate.call(tool, input);
        assert!(reply.is_error && reply.text.ends_with(told), "{reply:?}");
    }
}
