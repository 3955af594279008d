//! What `exec` has for client libraries: the schema, `hello`, the listing, output events and `run`.

use serde_json::{Value, json};

use crate::redaction::{DUMMY, TOKEN, leaky};
use crate::support::{ALLOW, Gate, World, finish, json_lines, tool_use, until};

fn published_schema() -> String {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/exec-v1.schema.json");
    std::fs::read_to_string(path).unwrap()
}

/// What came for one call.
#[derive(Debug, Default)]
struct Heard {
    stdout: String,
    stderr: String,
    /// Every message, the result last.
    messages: Vec<Value>,
}

impl Heard {
    fn result(&self) -> &Value {
        self.messages.last().unwrap()
    }
}

fn run(id: &str, command: &str) -> Value {
    json!({"type": "run", "id": id, "input": {"command": command}})
}

fn with(mut message: Value, field: &str, value: impl Into<Value>) -> Value {
    message[field] = value.into();
    message
}

/// Reads up to the next result, saying yes to whatever is asked.
fn hear(gate: &mut Gate) -> Heard {
    let mut heard = Heard::default();
    loop {
        let message = gate.receive();
        heard.messages.push(message.clone());
        let text = message["text"].as_str().unwrap_or_default();
        match message["type"].as_str().unwrap() {
            "output" if message["channel"] == "stderr" => heard.stderr += text,
            "output" => heard.stdout += text,
            "rerun" => (heard.stdout, heard.stderr) = Default::default(),
            "approval_request" => {
                gate.send(json!({"type": "approval", "id": message["id"], "allow": true}));
            }
            _ => return heard,
        }
    }
}

fn exchange(gate: &mut Gate, message: Value) -> Heard {
    gate.send(message);
    hear(gate)
}

#[test]
fn the_published_schema_is_current() {
    let printed = World::new().cli(&["exec", "--schema"]).out;
    assert!(
        printed == published_schema(),
        "run `toolgate exec --schema >docs/exec-v1.schema.json`"
    );
}

#[test]
fn every_kind_of_message_fits_the_schema() {
    let validator = |direction: &str| {
        let mut schema: Value = serde_json::from_str(&published_schema()).unwrap();
        schema["anyOf"] = json!([{"$ref": format!("#/$defs/{direction}")}]);
        jsonschema::validator_for(&schema).unwrap()
    };
    let (incoming, outgoing) = (validator("Incoming"), validator("Outgoing"));
    let world = World::new();
    world.write(
        "dot.png",
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x02\0\0\0",
    );
    let mut gate = world.gate_answering(Some("default try\nallow Read"), true);
    let options = [json!({"label": "a"}), json!({"label": "b"})];
    let questions = json!([{"question": "Which?", "header": "h", "options": options}]);
    let bash = json!({"command": "printf '\\377'; cat ../.ssh/*; echo x | tee new .envrc"});
    let mut kinds = std::collections::BTreeSet::new();
    for sent in [
        json!({"type": "hello"}),
        json!({"type": "list_tools", "id": "1"}),
        with(tool_use("2", "Bash", bash), "type", "stream_tool_use"),
        with(run("3", "cat"), "stdin", "aGk="),
        tool_use("4", "Read", json!({"file_path": "dot.png"})),
        tool_use("5", "AskUserQuestion", json!({"questions": questions})),
        json!({"type": "answer", "id": "5", "answers": {"Which?": "a"}}),
        json!({"type": "approval", "id": "none", "allow": false, "reason": "why"}),
    ] {
        incoming.validate(&sent).unwrap();
        for message in exchange(&mut gate, sent).messages {
            assert!(outgoing.is_valid(&message), "{message}");
            kinds.insert(message["type"].as_str().unwrap().to_owned());
        }
    }
    let kinds = Vec::from_iter(kinds).join(" ");
    assert_eq!(
        kinds,
        "approval_request error hello output question rerun tool_result tools"
    );
    assert!(outgoing.is_valid(&json!({"type": "notification", "task_id": "t1", "text": ""})));
    assert!(!outgoing.is_valid(&json!({"type": "result", "task_id": "t1", "text": ""})));
    assert!(!incoming.is_valid(&json!({"type": "tool_use", "name": "Bash"})));
}

#[test]
fn a_client_that_does_not_ask_gets_results_alone() {
    let world = World::new();
    let call = tool_use("1", "Bash", json!({"command": "echo out; echo err >&2"}));
    let done = finish(&mut world.toolgate("exec", Some(ALLOW)), call.to_string());
    let kinds: Vec<_> = json_lines(&done.out)
        .iter()
        .map(|it| it["type"].clone())
        .collect();
    assert_eq!(kinds, ["tool_result"]);
}

#[test]
fn the_listing_has_the_sessions_tools_and_their_schemas() {
    let world = World::new();
    let mut exec = world.toolgate("exec", Some(ALLOW));
    let mut gate = Gate::start(exec.args(["--tools", "Read"]), None);
    let heard = exchange(&mut gate, json!({"type": "list_tools", "id": "1"}));
    let [read] = &heard.result()["tools"].as_array().unwrap()[..] else {
        panic!("{heard:?}");
    };
    assert_eq!(read["input_schema"]["required"], json!(["file_path"]));
}

#[test]
fn output_comes_while_the_command_runs_and_the_result_has_it_too() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let bash = json!({"command": "echo one; until [ -e go ]; do sleep 0.05; done; echo two >&2"});
    gate.send(with(tool_use("1", "Bash", bash), "type", "stream_tool_use"));
    assert_eq!(gate.receive()["text"], "one\n");
    world.write("go", "");
    let heard = hear(&mut gate);
    assert_eq!(heard.stdout, "two\n");
    assert_eq!(heard.result()["content"], "one\ntwo\n");
}

#[test]
fn a_credential_is_replaced_in_output_events_wherever_it_is_cut() {
    let world = leaky();
    world.write("copy", TOKEN);
    let mut gate = world.gate(ALLOW);
    let line =
        "for to in 1 2; do { head -c12 copy; sleep 0.2; tail -c+13 copy; echo; } >&$to; done";
    let streamed = with(run("1", line), "type", "stream_tool_use");
    for call in [with(streamed, "name", "Bash"), run("2", line)] {
        let heard = exchange(&mut gate, call);
        let all = heard.stdout + &heard.stderr;
        assert!(
            all.matches(DUMMY).count() == 2 && !all.contains(&TOKEN[16..]),
            "{all}"
        );
    }
}

#[test]
fn run_takes_bytes_and_gives_both_outputs_whole() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let heard = exchange(
        &mut gate,
        run("1", "yes é€ | head -n 99999; echo err >&2; exit 3"),
    );
    assert!(heard.stdout == "é€\n".repeat(99_999) && heard.stderr == "err\n");
    assert_eq!(heard.result()["meta"]["exit_code"], 3);
    assert_eq!(heard.result()["content"], "");

    let heard = exchange(&mut gate, with(run("2", "cat"), "stdin", "AP/+"));
    assert_eq!(heard.messages[0]["base64"], "AP/+");
    assert!(!world.read(&world.log).contains("AP/+"));

    let merged = with(run("3", "echo 1; echo 2 >&2; echo 3"), "merge_stderr", true);
    assert_eq!(exchange(&mut gate, merged).stdout, "1\n2\n3\n");
}

#[test]
fn run_is_judged_and_confined_as_bash_is() {
    let world = World::new();
    let mut gate = world.gate("default allow\ndeny Bash \"touch *\"");
    let heard = exchange(&mut gate, run("1", "touch new"));
    assert!(heard.result()["meta"]["decision"] == "deny" && !world.has("new"));
    let heard = exchange(&mut gate, run("2", "cat ~/.ssh/id_ed25519"));
    let told = heard.result()["content"].as_str().unwrap();
    assert!(
        heard.stdout.is_empty() && told.contains("refused"),
        "{heard:?}"
    );
}

#[test]
fn a_trial_that_runs_again_takes_back_its_output_and_gets_its_input_again() {
    let world = World::new();
    let mut gate = world.gate_answering(Some("default try"), true);
    let call = with(
        run("1", "read -r x; echo $x; echo $x | tee new"),
        "stdin",
        "aGkK",
    );
    assert_eq!(exchange(&mut gate, call).stdout, "hi\nhi\n");
}

#[test]
fn runs_go_side_by_side_and_each_starts_where_the_session_did() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    gate.bash("mkdir inner && cd inner");
    gate.send(run("1", "until [ -e go ]; do sleep 0.05; done"));
    gate.send(run("2", "touch go"));
    for _ in 0..2 {
        assert_eq!(hear(&mut gate).result()["meta"]["exit_code"], 0);
    }
    assert!(world.has("go"));
}

#[test]
fn after_hello_the_end_of_input_cancels_what_is_open() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let heard = exchange(&mut gate, json!({"type": "hello"}));
    assert_eq!(heard.result()["workspace"], json!(world.work));
    gate.send(run("1", "echo $$ >pid; exec sleep 900"));
    world.wait_for_line("pid");
    assert_eq!(gate.close(), Some(0));
    assert!(!world.is_running("pid"));
}

#[test]
fn a_lingering_process_is_a_job_that_stays_confined_and_ends_with_the_session() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let child = "until [ -e go ]; do sleep 0.05; done; seq 99999; cat ~/.ssh/* >got; echo $$ >pid; sleep 900";
    let mut call = with(
        run("1", &format!("setsid sh -c '{child}' & echo left; exit 4")),
        "linger",
        true,
    );
    call["input"]["timeout"] = 60_000.into();
    let heard = exchange(&mut gate, call);
    let meta = &heard.result()["meta"];
    assert_eq!(
        json!([heard.stdout, meta["exit_code"], meta["task_id"]]),
        json!(["left\n", 4, "t1"])
    );

    gate.bash("touch go");
    world.wait_for_line("pid");
    assert!(world.is_running("pid") && world.read("got").is_empty());
    assert!(
        gate.call("TaskOutput", json!({"task_id": "t1", "block": false}))
            .text
            .contains("1\n2\n")
    );
    gate.close();
    assert!(!world.is_running("pid"));
    assert!(
        world.records().pop().unwrap()["refused"]
            .to_string()
            .contains(".ssh")
    );
}

#[test]
fn a_lingering_job_ends_with_its_last_process_or_with_the_engine() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let waits = "until [ -e go ]; do sleep 0.05; done &";
    exchange(&mut gate, with(run("1", waits), "linger", true));
    world.write("go", "");
    assert!(gate.notification().contains("ended: exit code 0"));

    exchange(
        &mut gate,
        with(run("2", "sleep 900 & echo $! >pid"), "linger", true),
    );
    gate.process.kill().unwrap();
    until("the process has ended", || !world.is_running("pid"));
}

#[test]
fn a_lingering_job_that_is_ended_is_not_logged_as_a_success() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    exchange(&mut gate, with(run("1", "sleep 900 &"), "linger", true));
    gate.close();
    assert_eq!(world.records().pop().unwrap()["status"], "stopped");
}

#[test]
fn nothing_lingers_unasked_after_a_timeout_or_in_a_trial() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    exchange(&mut gate, run("1", "sleep 900 & echo $! >pid"));
    assert!(!world.is_running("pid"));

    let mut slow = with(run("2", "sleep 900"), "linger", true);
    slow["input"]["timeout"] = 100.into();
    assert_eq!(
        exchange(&mut gate, slow).result()["meta"]["timed_out"],
        true
    );

    let tried = with(run("3", "sleep 900 &"), "linger", true);
    let heard = exchange(&mut world.gate("default try"), tried);
    assert_eq!(heard.result()["meta"]["decision"], "deny");
}

#[test]
fn a_move_to_a_folder_whose_name_is_not_text_does_not_end_the_session() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let reply = gate.bash("mkdir $'a\\xff' && cd $'a\\xff'");
    assert!(reply.text.contains("not UTF-8"), "{reply:?}");
    assert_eq!(gate.bash("cat a.txt").text, "hello\n");
}
