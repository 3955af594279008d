//! The loop: calls, stop reasons, jobs, subagents, and what `-p` prints.

use serde_json::{Value, json};

use super::model::{KEY, Model, Turn, call, say, tool};
use super::{Stage, WAIT_FOR_GO, assert_fails, assert_has, bash, last_message, succeeded};
use crate::support::{ALLOW, finish, json_lines, until};

#[test]
fn calls_are_answered_in_order_until_the_model_stops() {
    let calls = vec![
        tool("Bash", json!({"command": "echo made >n"})),
        tool("Read", json!({"file_path": "n"})),
        tool("Nonesuch", json!({})),
    ];
    let stage = Stage::new([
        Turn::Reply(calls, "tool_use", 10),
        bash("true"),
        say("All done"),
    ]);
    assert_eq!(
        stage.ask(ALLOW, &["--model", "sonnet", "--effort", "low"]),
        "All done\n"
    );
    assert_has(&stage.told(1), &["made", "no tool `Nonesuch`"]);
    let request = stage.request(2);
    assert_eq!(
        (&request["model"], &request["output_config"]["effort"]),
        (&json!("claude-sonnet-5-6"), &json!("low"))
    );
    assert_eq!(request["cache_control"]["type"], "ephemeral");
    assert_eq!(request["messages"][1]["content"][0]["type"], "thinking");
    assert_eq!(request["tools"], stage.request(0)["tools"]);
}

#[test]
fn the_key_reaches_no_command_transcript_or_log() {
    let escape = json!({"command": "env; cat note", "dangerouslyDisableSandbox": true});
    let stage = Stage::new([bash("env"), call("Bash", escape), say("Done")]);
    let note = stage.write("note", KEY);
    let policy = "default allow\nallow unsandboxed \"*\"\nsandbox wide from workspace { env \"ANTHROPIC_*\" }\nallow Bash \"env\" in wide";
    stage.ask(policy, &[KEY]);
    assert_has(&stage.told(1), &["ANTHROPIC_BASE_URL="]);
    assert_has(&stage.told(2), &["SERVICE_TOKEN=", "[API key]"]);
    assert!(!stage.sent(2).contains(KEY) && !stage.sent(2).contains("ANTHROPIC_API_KEY"));
    assert_eq!(stage.files_with(KEY).trim(), note.to_str().unwrap());
}

#[test]
fn a_cut_off_or_garbled_call_is_never_run() {
    let whole = tool("Bash", json!({"command": "touch a"}));
    let cut = tool("Bash", json!(r#"{"command": "touch b"#));
    let stage = Stage::new([
        Turn::Reply(vec![whole.clone(), cut.clone()], "max_tokens", 10),
        Turn::Reply(vec![whole], "schema_enforcement_failed", 10),
        Turn::Reply(
            vec![cut, tool("Bash", json!({"command": "touch c"}))],
            "tool_use",
            10,
        ),
        say("Done"),
    ]);
    stage.ask(ALLOW, &[]);
    assert_eq!(
        ["a", "b", "c"].map(|name| stage.has(name)),
        [false, false, true]
    );
    assert_has(&stage.told(1), &["cut off"]);
    assert_eq!(stage.sent(1), stage.sent(2));
    assert_has(&stage.told(3), &["not a JSON object"]);
}

#[test]
fn a_cut_or_paused_answer_goes_on() {
    let text = |text| json!({"type": "text", "text": text});
    let search = json!({"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}});
    let stage = Stage::new([
        Turn::Reply(vec![], "max_tokens", 10),
        Turn::Reply(vec![text("One, ")], "max_tokens", 10),
        Turn::Reply(vec![text("two, "), search], "pause_turn", 10),
        Turn::Reply(vec![text("three")], "a_reason_of_the_future", 10),
    ]);
    assert_eq!(stage.ask(ALLOW, &[]), "One, two, three\n");
    assert_has(&stage.told(3), &["\"assistant\""]);
}

#[test]
fn a_refusal_or_endless_cuts_end_the_task() {
    let touch = vec![tool("Bash", json!({"command": "touch a"}))];
    let stage = Stage::new([Turn::Reply(touch.clone(), "refusal", 10)]);
    assert_fails(&stage.agent(ALLOW, &["-p", "Go"]), 1, "declined");
    assert!(!stage.has("a"));
    let stage = Stage::new(vec![Turn::Reply(touch, "max_tokens", 10); 4]);
    assert_fails(
        &stage.agent(ALLOW, &["-p", "Go"]),
        1,
        "keep ending with `max_tokens`",
    );
}

#[test]
fn json_output_has_every_message_and_the_denials() {
    let stage = Stage::new([bash("touch f"), say("Could not")]);
    let done = stage.agent(
        "default ask",
        &[
            "-p",
            "Go",
            "--output-format",
            "stream-json",
            "--verbose",
            "--fail-on-deny",
        ],
    );
    assert_fails(&done, 126, "1 call was denied");
    let lines = json_lines(&done.out);
    let types: Vec<_> = lines
        .iter()
        .map(|line| line["type"].as_str().unwrap())
        .collect();
    assert_eq!(
        types,
        ["system", "assistant", "user", "assistant", "result"]
    );
    assert!(lines.iter().all(
        |line| line["session_id"] == stage.records()[0]["session"] && line["uuid"].is_string()
    ));
    let result = &lines[4];
    assert_eq!(
        (&result["result"], &result["num_turns"]),
        (&json!("Could not"), &json!(2))
    );
    assert_eq!(result["usage"]["input_tokens"], 20);
    assert_eq!(
        result["permission_denials"][0]["tool_input"]["command"],
        "touch f"
    );
}

#[test]
fn the_turn_limit_and_the_list_of_tools_hold() {
    let stage = Stage::new(vec![bash("touch f"); 2]);
    let flags = [
        "-p",
        "--max-turns",
        "2",
        "--tools",
        "Read,Grep",
        "--output-format",
        "json",
    ];
    let done = finish(
        stage.toolgate("agent", Some(ALLOW)).args(flags),
        "\u{feff}From a pipe\r\n",
    );
    assert_fails(&done, 1, "limit of 2 turns");
    assert_eq!(json_lines(&done.out)[0]["subtype"], "error_max_turns");
    assert_eq!(
        stage.request(0)["messages"][0]["content"][0]["text"],
        "From a pipe"
    );
    assert!(stage.tools(0) == ["Read", "Grep"] && !stage.has("f"));
    assert_fails(
        &stage.agent(ALLOW, &["-p", "Go", "--tools", "Raed"]),
        125,
        "`Raed`",
    );
}

#[test]
fn piped_input_follows_the_prompt_and_a_silent_pipe_is_not_waited_for() {
    let stage = Stage::new([say("One"), say("Two")]);
    let review = || {
        let mut command = stage.toolgate("agent", Some(ALLOW));
        command.args(["-p", "Review"]);
        command
    };
    succeeded(finish(&mut review(), b"+caf\xe9\n"));
    assert_has(&stage.told(0), &["Review\\n\\n+caf"]);
    let (silent, _open) = std::io::pipe().unwrap();
    assert_eq!(review().stdin(silent).output().unwrap().stdout, b"Two\n");
}

#[test]
fn a_jobs_end_wakes_the_loop() {
    let job =
        json!({"command": format!("{WAIT_FOR_GO}; echo out-7731"), "run_in_background": true});
    let stage = Stage::new([call("Bash", job), say("Waiting"), say("It ended")]);
    std::thread::scope(|scope| {
        let agent = scope.spawn(|| stage.ask(ALLOW, &[]));
        until("the model waits", || stage.requests() == 2);
        stage.write("go", "");
        assert_eq!(agent.join().unwrap(), "It ended\n");
    });
    assert_has(&stage.told(2), &["<task-notification>", "out-7731"]);
}

#[test]
fn a_job_that_never_ends_is_waited_for_only_so_long() {
    let stage = Stage::new([
        call(
            "Bash",
            json!({"command": WAIT_FOR_GO, "run_in_background": true}),
        ),
        say("Serving"),
    ]);
    assert_eq!(stage.ask(ALLOW, &["--wait-for-jobs", "0.1"]), "Serving\n");
}

#[test]
fn a_stop_hook_can_send_the_model_back_to_work() {
    let stage = Stage::new([say("Done?"), say("Done")]);
    stage.configure("[[hooks]]\nevent = \"Stop\"\ncommand = \"grep -q 'active\\\":true' || { echo Run the tests >&2; exit 2; }\"\n");
    assert_eq!(stage.ask(ALLOW, &[]), "Done\n");
    assert_has(&stage.told(1), &["Run the tests"]);
}

fn task(prompt: &str, more: Value) -> Value {
    let mut input = json!({"description": "Help", "prompt": prompt});
    input
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    input
}

#[test]
fn a_subagent_has_a_fresh_context_and_no_more_rights() {
    let explore = task("Subtask 9921", json!({"subagent_type": "Explore"}));
    let stage = Stage::new([
        call("Task", explore),
        bash("touch f"),
        say("Report 5583"),
        say("Done"),
    ]);
    stage.ask(ALLOW, &[]);
    assert!(stage.sent(1).contains("9921") && !stage.sent(1).contains("Do the task"));
    assert!(!stage.tools(1).contains(&"Agent".to_owned()) && !stage.has("f"));
    assert_has(&stage.told(3), &["Report 5583", "<usage>"]);
    let records = stage.records();
    let touch = records
        .iter()
        .find(|record| record["tool"] == "Bash")
        .unwrap();
    assert_eq!(touch["parent"], records[0]["session"]);
}

#[test]
fn subagents_run_side_by_side_or_in_the_background() {
    // The first can end only if the second runs while it does.
    let stage = Stage::with(Model::answering(|request| match last_message(request) {
        told if told.contains("Do the task") => {
            let later = tool("Agent", task("Third", json!({"run_in_background": true})));
            Turn::Reply(
                vec![
                    tool("Agent", task("First", json!({}))),
                    tool("Agent", task("Second", json!({}))),
                    later,
                ],
                "tool_use",
                10,
            )
        }
        told if told.contains("\"First\"") => bash(&format!("{WAIT_FOR_GO}; ls go")),
        told if told.contains("\"Second\"") => bash("touch go"),
        told if told.contains("\"Third\"") => say("Report 3"),
        _ => say("Done"),
    }));
    succeeded(stage.agent(ALLOW, &["-p", "Do the task"]));
    let all: String = stage
        .model
        .seen()
        .into_iter()
        .map(|seen| seen.text)
        .collect();
    assert_has(&all, &["Report 3", "<task-notification>"]);
    assert!(!all.contains("No such file"));
}

#[test]
fn plan_mode_stays_on_with_nobody_to_accept_the_plan_and_after_a_resume() {
    let exit = call("ExitPlanMode", json!({"plan": "Touch f"}));
    let stage = Stage::new([
        exit,
        bash("touch f"),
        say("Planned"),
        bash("touch f"),
        say("Still"),
    ]);
    stage.ask(ALLOW, &["--plan"]);
    assert_has(&stage.told(0), &["Plan mode is on"]);
    assert_has(&stage.told(1), &["Nobody can accept"]);
    stage.ask(ALLOW, &["--continue"]);
    assert!(!stage.has("f"));
}

#[test]
fn a_search_is_a_side_request_with_the_servers_tool() {
    let found = json!({"type": "web_search_tool_result", "content": [{"url": "https://example.com/a", "title": "A page"}]});
    let search = call(
        "WebSearch",
        json!({"query": "landlock", "allowed_domains": ["example.com"]}),
    );
    let stage = Stage::new([
        search.clone(),
        Turn::Reply(vec![found], "end_turn", 10),
        search,
        say("Made up"),
        say("Done"),
    ]);
    stage.ask(ALLOW, &[]);
    assert_eq!(
        stage.request(1)["tools"][0]["allowed_domains"],
        json!(["example.com"])
    );
    assert!(!stage.sent(1).contains("Do the task"));
    assert_has(&stage.told(2), &["https://example.com/a"]);
    assert!(stage.told(4).contains("search failed") && !stage.told(4).contains("Made up"));
}

#[test]
fn a_small_model_reads_a_fetched_page() {
    use std::io::{Read, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: 9\r\n\r\npage-2210").unwrap();
    });
    let fetch = call(
        "WebFetch",
        json!({"url": format!("http://{address}/"), "prompt": "Which number?"}),
    );
    let stage = Stage::new([fetch, say("answer-6604"), say("Done")]);
    stage.ask(&format!("allow WebFetch \"{address}\""), &[]);
    assert_has(
        &stage.sent(1),
        &["page-2210", "Which number?", "claude-haiku"],
    );
    assert_has(&stage.told(2), &["answer-6604"]);
}
