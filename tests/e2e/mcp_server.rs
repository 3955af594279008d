//! `toolgate mcp`, with the test as a client that writes the protocol by hand.

use serde_json::{Value, json};

use crate::json_limits::excesses;
use crate::support::{ALLOW, Gate, SECRET, World, until};

const OLDER: &str = "2025-11-25";
const NEWER: &str = "2026-07-28";

struct Client {
    server: Gate,
    /// What each request carries in the newer revision.
    meta: Option<Value>,
    requests: u64,
}

impl Client {
    fn start(world: &World, policy: &str, revision: &str, capabilities: Value) -> Self {
        let server = Gate::start(&mut world.toolgate("mcp", Some(policy)), None);
        let info = json!({"name": "test", "version": "0"});
        let meta = (revision == NEWER).then(|| {
            json!({
                "io.modelcontextprotocol/protocolVersion": revision,
                "io.modelcontextprotocol/clientCapabilities": capabilities,
                "io.modelcontextprotocol/clientInfo": info,
            })
        });
        let mut client = Self {
            server,
            meta,
            requests: 0,
        };
        if revision == NEWER {
            let versions =
                client.request("server/discover", json!({}))["result"]["supportedVersions"].take();
            assert!(versions.as_array().unwrap().contains(&json!(NEWER)));
        } else {
            client.request("initialize", json!({"protocolVersion": revision, "capabilities": capabilities, "clientInfo": info}));
            client
                .server
                .send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        }
        client
    }

    fn send(&mut self, method: &str, mut params: Value) {
        self.requests += 1;
        if let Some(meta) = &self.meta {
            params["_meta"] = meta.clone();
        }
        self.server.send(
            json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params}),
        );
    }

    /// The next message after a request, which may be a request of the server's.
    fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        self.server.receive()
    }

    /// Runs a command, giving `answer` to each question. Returns the questions and the result.
    fn bash(&mut self, command: &str, answer: &Value) -> (Vec<String>, Value) {
        let (forms, result) = self.call(&bash(command), answer);
        let message = |form: &Value| form["message"].as_str().unwrap().to_owned();
        (forms.iter().map(message).collect(), result)
    }

    /// Makes a call, giving `answer` to each form. Returns the forms and the result.
    fn call(&mut self, call: &Value, answer: &Value) -> (Vec<Value>, Value) {
        let mut message = self.request("tools/call", call.clone());
        let mut asked = Vec::new();
        loop {
            let form = message
                .pointer("/result/inputRequests/toolgate")
                .unwrap_or(&message);
            let Some(form) = form.get("params") else {
                return (asked, message["result"].take());
            };
            asked.push(form.clone());
            message = if self.meta.is_some() {
                self.request("tools/call", answered(call.clone(), &message, answer))
            } else {
                self.server
                    .send(json!({"jsonrpc": "2.0", "id": message["id"], "result": answer}));
                self.server.receive()
            };
        }
    }
}

fn bash(command: &str) -> Value {
    json!({"name": "Bash", "arguments": {"command": command}})
}

fn answered(mut params: Value, question: &Value, answer: &Value) -> Value {
    params["requestState"] = question["result"]["requestState"].clone();
    params["inputResponses"] = json!({"toolgate": answer});
    params
}

fn yes() -> Value {
    json!({"action": "accept", "content": {"allow": true}})
}

fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap()
}

#[test]
fn both_revisions_list_and_run_the_tools() {
    for revision in [OLDER, NEWER] {
        let world = World::new();
        let mut client = Client::start(&world, ALLOW, revision, json!({}));
        let listed = client.request("tools/list", json!({}));
        let hints = |name: &str| {
            let tool = listed["result"]["tools"]
                .as_array()
                .unwrap()
                .iter()
                .find(|tool| tool["name"] == name)
                .unwrap();
            ["readOnlyHint", "destructiveHint", "openWorldHint"]
                .map(|hint| tool["annotations"][hint] == true)
        };
        assert_eq!(
            (hints("Read"), hints("Bash")),
            ([true, false, false], [false, true, true])
        );

        let (_, result) = client.bash("cat a.txt .env ~/.ssh/id_ed25519", &yes());
        assert!(
            result["isError"] == true
                && text(&result).contains("hello")
                && !text(&result).contains(SECRET)
        );
        assert!(
            result["structuredContent"].is_null() && result["_meta"]["toolgate"]["exit_code"] == 1
        );
        assert_eq!(world.records()[0]["interface"], "mcp");
        assert_eq!(client.server.close(), Some(0));
    }
}

#[test]
fn only_a_yes_to_the_form_runs_a_call() {
    for revision in [OLDER, NEWER] {
        let world = World::new();
        let mut client = Client::start(&world, "default try", revision, json!({"elicitation": {}}));
        let noes = [
            json!({"action": "decline"}),
            json!({"action": "cancel"}),
            json!({"action": "accept", "content": {"allow": false}}),
            json!({}),
        ];
        for no in noes {
            let (asked, result) = client.bash("touch new", &no);
            assert!(
                asked.len() == 1 && result["isError"] == true && !world.has("new"),
                "{no}: {result}"
            );
        }
        let (asked, result) = client.bash("touch new", &yes());
        assert!(
            asked[0].contains("touch new") && !asked[0].contains('\x1b'),
            "{asked:?}"
        );
        assert!(result["isError"] == false && world.has("new"), "{result}");
    }
}

#[test]
fn the_models_question_is_a_form_in_both_revisions() {
    let options = ["Red", "Blue"].map(|label| json!({"label": label, "description": "A colour"}));
    let question =
        json!({"question": "Which?", "header": "Colour", "multiSelect": false, "options": options});
    let call = json!({"name": "AskUserQuestion", "arguments": {"questions": [question]}});
    let accepted = json!({"action": "accept", "content": {"answer1": "Teal"}});
    let world = World::new();
    for revision in [OLDER, NEWER] {
        let mut client = Client::start(&world, ALLOW, revision, json!({"elicitation": {}}));
        for (answer, is_answered) in [(&accepted, true), (&json!({"action": "decline"}), false)] {
            let (forms, result) = client.call(&call, answer);
            let field = &forms[0]["requestedSchema"]["properties"]["answer1"];
            assert_eq!(field["title"], "Which?");
            assert_eq!(text(&result).contains("Teal"), is_answered, "{result}");
            assert_eq!(result["isError"] == true, !is_answered, "{result}");
        }
    }
}

#[test]
fn a_client_that_cannot_show_a_form_gets_a_denial() {
    let world = World::new();
    for (revision, capabilities) in [
        (OLDER, json!({})),
        (NEWER, json!({"elicitation": {"url": {}}})),
    ] {
        let (asked, result) =
            Client::start(&world, "default ask", revision, capabilities).bash("touch new", &yes());
        assert!(
            asked.is_empty() && text(&result).contains("nobody can be asked") && !world.has("new")
        );
    }
}

#[test]
fn an_answer_counts_once_and_only_for_its_own_call() {
    let world = World::new();
    let mut client = Client::start(&world, "default ask", NEWER, json!({"elicitation": {}}));
    let question = client.request("tools/call", bash("echo a >>runs"));
    assert!(
        client.request(
            "tools/call",
            answered(bash("echo b >>runs"), &question, &yes())
        )["error"]
            .is_object()
    );

    let question = client.request("tools/call", bash("echo c >>runs"));
    let repeated = answered(bash("echo c >>runs"), &question, &yes());
    assert_eq!(
        client.request("tools/call", repeated.clone())["result"]["isError"],
        false
    );
    assert!(client.request("tools/call", repeated)["error"].is_object());
    assert_eq!(world.read("runs"), "c\n");
}

#[test]
fn a_question_that_is_never_answered_holds_up_nothing() {
    let world = World::new();
    let mut client = Client::start(&world, "use readonly", NEWER, json!({"elicitation": {}}));
    assert_eq!(
        client.request("tools/call", bash("touch new"))["result"]["resultType"],
        "input_required"
    );
    assert_eq!(text(&client.bash("cat a.txt", &yes()).1), "hello\n");
    assert!(client.server.close() == Some(0) && !world.has("new"));
}

#[test]
fn cancelling_ends_the_command_and_gets_no_reply() {
    for revision in [OLDER, NEWER] {
        let world = World::new();
        let mut client = Client::start(&world, ALLOW, revision, json!({}));
        client.send("tools/call", bash("touch started; sleep 300"));
        until("it has started", || world.has("started"));
        client.server.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": client.requests}}));
        assert_eq!(
            client.request("tools/call", bash("true"))["id"],
            client.requests
        );
        assert_eq!(world.records()[1]["status"], "stopped");
    }
}

#[test]
fn an_unknown_tool_is_a_protocol_error_and_bad_input_is_a_result() {
    for revision in [OLDER, NEWER] {
        let world = World::new();
        let mut client = Client::start(&world, ALLOW, revision, json!({}));
        let answer = client.request("tools/call", json!({"name": "Nonesuch"}));
        assert_eq!(answer["error"]["code"], -32602, "{answer}");
        assert_eq!(world.records().pop().unwrap()["tool"], "Nonesuch");
        let answer = client.request("tools/call", json!({"name": "Bash"}));
        assert_eq!(answer["result"]["isError"], true, "{answer}");
    }
}

#[test]
fn a_request_past_the_limits_on_json_is_answered_and_logged() {
    let world = World::new();
    let mut client = Client::start(&world, ALLOW, OLDER, json!({}));
    for (excess, told) in excesses() {
        let params = format!(r#"{{"name":"Bash","arguments":{{"command":"ls","x":{excess}}}}}"#);
        client.server.send(format!(
            r#"{{"method":"tools/call","params":{params},"jsonrpc":"2.0","id":"big"}}"#
        ));
        let answer = client.server.receive();
        assert_eq!(
            json!([answer["id"], answer["error"]["code"]]),
            json!(["big", -32600])
        );
        let record = world.records().pop().unwrap();
        assert_eq!(record["input"]["command"], "ls");
        assert!(
            record["reason"].as_str().unwrap().contains(told),
            "{record}"
        );
    }
    assert_eq!(client.bash("true", &Value::Null).1["isError"], false);
}

#[test]
fn a_request_that_is_not_valid_json_is_answered_and_logged() {
    let world = World::new();
    let mut client = Client::start(&world, ALLOW, OLDER, json!({}));
    for text in [r"\ud83d", "a\tb"] {
        let params =
            format!(r#"{{"name":"Write","arguments":{{"file_path":"f","content":"{text}"}}}}"#);
        for line in [
            format!(r#"{{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{params}}}"#),
            format!(r#"{{"method":"tools/call","params":{params},"jsonrpc":"2.0","id":7}}"#),
        ] {
            client.server.send(line);
            assert_eq!(client.server.receive()["id"], 7);
            assert!(
                world.records().pop().unwrap()["reason"]
                    .to_string()
                    .contains("not valid JSON")
            );
        }
    }
}
