//! What the Messages API would refuse: kept out of requests, or taken out once it has been.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::model::{Model, Turn, call, say, tool};
use super::{Stage, assert_fails, assert_has};
use crate::support::ALLOW;

const BY_REFERENCE: &str = "[model]\ndefer_loading = true\n";

fn load(names: &str) -> Turn {
    call("ToolSearch", json!({"query": format!("select:{names}")}))
}

/// As much of a PNG file as the scripted server looks at.
fn png(width: u32, padding: usize) -> Vec<u8> {
    let start = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";
    let (size, rest) = ([width, 1].map(u32::to_be_bytes), vec![0; padding]);
    [start, size.as_flattened(), &rest, b"IEND\xaeB`\x82"].concat()
}

fn read(file: &str, times: usize) -> Turn {
    Turn::Reply(
        vec![tool("Read", json!({"file_path": file})); times],
        "tool_use",
        10,
    )
}

/// An MCP server that answers from the files `tools.json` and `result.json`.
const SERVER: &str = r#"
while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  case $line in
    *'"initialize"'*) reply='"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"0"}}' ;;
    *'"tools/list"'*) reply='"result":'$(<tools.json) ;;
    *'"tools/call"'*) reply='"result":'$(<result.json) ;;
    *) reply='"error":{"code":-32601,"message":"unknown"}' ;;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":${BASH_REMATCH[1]},$reply}"
done
"#;

impl Stage {
    /// Has a server offer the tool `mcp__s__t`.
    fn serve(&self, schema: Value, result: Value) {
        self.write("../server.sh", SERVER);
        self.write(
            "tools.json",
            json!({"tools": [{"name": "t", "inputSchema": schema}]}).to_string(),
        );
        self.write("result.json", result.to_string());
        self.configure(&format!(
            "{BY_REFERENCE}[mcp_servers.s]\ncommand = 'bash'\nargs = ['~/server.sh']\n"
        ));
    }

    fn offered(&self, number: usize, name: &str) -> Value {
        let place = self.tools(number).iter().position(|tool| tool == name);
        self.request(number)["tools"][place.unwrap()].take()
    }

    /// How many blocks of a type the messages of a request have, at any depth.
    fn blocks(&self, number: usize, kind: &str) -> usize {
        let messages = self.request(number)["messages"].to_string();
        messages.matches(&format!(r#""type":"{kind}""#)).count()
    }
}

#[test]
fn a_deferred_tool_is_loaded_by_reference_and_the_list_never_changes() {
    let stage = Stage::new([
        load("Monitor,Bash,Nonesuch"),
        load("Bash"),
        say("Done"),
        say("Again"),
    ]);
    stage.configure(BY_REFERENCE);
    stage.ask(ALLOW, &[]);
    stage.ask(ALLOW, &["--continue"]);
    assert_eq!(stage.offered(0, "Monitor")["defer_loading"], true);
    assert_eq!(stage.offered(0, "Bash").get("defer_loading"), None);
    assert_has(&stage.request(0)["system"].to_string(), &["- Monitor"]);
    assert_has(
        &stage.told(1),
        &[
            r#"[{"type":"tool_reference","tool_name":"Monitor"}]"#,
            "no tool `Nonesuch`",
        ],
    );
    assert_eq!(stage.request(3)["tools"], stage.request(0)["tools"]);
    assert_eq!(
        (
            stage.blocks(3, "tool_reference"),
            stage.blocks(3, "thinking")
        ),
        (1, 3)
    );
}

#[test]
fn for_a_server_without_references_a_loaded_tool_joins_the_list() {
    for is_by_default in [true, false] {
        let mut turns = [load("Monitor"), load("Monitor"), say("Done"), say("Again")].into_iter();
        let stage = Stage::with(Model::answering(move |request| {
            match request["tools"].to_string().contains("defer_loading") {
                true => Turn::Status(
                    400,
                    "tools.9.custom.defer_loading: Extra inputs are not permitted",
                ),
                false => turns.next().unwrap(),
            }
        }));
        let setting = if is_by_default {
            ""
        } else {
            "defer_loading = true"
        };
        stage.configure(&format!("[model]\nthinking = false\n{setting}"));
        stage.ask(ALLOW, &[]);
        stage.ask(ALLOW, &["--continue"]);
        let first = usize::from(!is_by_default);
        let longer = [stage.tools(first), vec!["Monitor".to_owned()]].concat();
        assert_eq!(
            (stage.requests(), stage.tools(first + 3)),
            (first + 4, longer)
        );
    }
}

#[test]
fn thinking_that_is_bound_to_other_tools_is_dropped_once() {
    let stage = Stage::new([say("answer-7731"), say("Second"), say("Third")]);
    stage.ask(ALLOW, &[]);
    for _ in 0..2 {
        stage.ask(ALLOW, &["--continue", "--tools", "Read"]);
    }
    let refusals = stage.model.take_refusals();
    assert!(
        refusals.len() == 1 && refusals[0].contains("signature"),
        "{refusals:?}"
    );
    assert_eq!([1, 2, 3].map(|it| stage.blocks(it, "thinking")), [1, 0, 1]);
    assert_has(&stage.sent(3), &["answer-7731"]);
}

#[test]
fn a_conversation_outlives_a_tool_that_it_refers_to() {
    let stage = Stage::new([load("mcp__s__t,Monitor"), say("Done"), say("Again")]);
    stage.serve(json!({"type": "object"}), json!({}));
    stage.ask(ALLOW, &[]);
    stage.configure(BY_REFERENCE);
    assert_eq!(stage.ask(ALLOW, &["--continue"]), "Again\n");
    stage.model.take_refusals();
    let monitor = stage.offered(stage.requests() - 1, "Monitor");
    assert_eq!(monitor.get("defer_loading"), None);
}

#[test]
fn a_conversation_from_before_references_goes_on_with_its_loaded_tools() {
    let stage = Stage::new([say("Done"), say("Again")]);
    stage.ask(ALLOW, &[]);
    let transcript = format!(
        "'{}'/conversations/*/transcript.jsonl",
        stage.state_dir().display()
    );
    stage.sh(&format!(
        r#"echo '{{"loaded":["Monitor"]}}' | tee -a {transcript}"#
    ));
    assert_eq!(stage.ask(ALLOW, &["--continue"]), "Again\n");
    assert_eq!(stage.model.take_refusals().len(), 1);
    assert_eq!(stage.tools(2).last().unwrap(), "Monitor");
}

#[test]
fn a_refusal_that_no_removal_ends_is_reported() {
    let stage = Stage::with(Model::answering(|_| {
        Turn::Status(
            400,
            "tools.0.custom.input_schema: image, thinking signature, defer_loading",
        )
    }));
    assert_fails(&stage.agent(ALLOW, &["-p", "Go"]), 1, "HTTP 400");
    assert_eq!(stage.requests(), 3);
}

#[test]
fn a_servers_schema_is_reshaped_or_else_described() {
    let stage = Stage::new([say("Done"), say("Done")]);
    let either = json!([{"properties": {"id": {}}}, {"properties": {"$filter": {}}}]);
    stage.serve(
        json!({"anyOf": either, "oneOf": [{}], "allOf": [{}]}),
        json!({}),
    );
    stage.ask(ALLOW, &[]);
    assert_eq!(
        stage.offered(0, "mcp__s__t")["input_schema"]["properties"],
        json!({"id": {}})
    );

    stage.serve(
        json!({"properties": {"pair": {"items": [{}, {}]}}}),
        json!({}),
    );
    let done = stage.agent(ALLOW, &["-p", "Go"]);
    assert_has(&done.err, &["without the schema of mcp__s__t"]);
    assert_eq!(
        (&*done.out, stage.model.take_refusals().len()),
        ("Done\n", 1)
    );
    assert_has(
        &stage.offered(2, "mcp__s__t")["description"].to_string(),
        &["pair"],
    );
}

#[test]
fn a_servers_images_are_sent_only_if_the_api_takes_them() {
    let use_it = call("mcp__s__t", json!({}));
    let stage = Stage::new([use_it.clone(), say("Done"), use_it, say("Done")]);
    let image = |kind, bytes: &[u8]| json!({"type": "image", "mimeType": kind, "data": BASE64_STANDARD.encode(bytes)});
    let content = [
        image("image/jpeg", &png(10, 0)),
        image("image/png", &png(8001, 0)),
        image("image/svg+xml", b"<svg/>"),
        json!({"type": "image", "mimeType": "image/png", "data": "?"}),
    ];
    stage.serve(json!({}), json!({"content": content}));
    stage.ask(ALLOW, &[]);
    assert_has(&stage.told(1), &["8001 by 1", "not a PNG", "damaged"]);
    stage.serve(json!({}), json!({"content": content[..1], "isError": true}));
    stage.ask(ALLOW, &[]);
    assert_has(&stage.told(3), &["cannot carry images"]);
    assert_eq!([1, 3].map(|it| stage.blocks(it, "image")), [1, 0]);
}

#[test]
fn an_image_that_the_api_cannot_take_costs_only_itself() {
    let reads = ["good", "wide", "cut"].map(|file| read(file, 1));
    let stage = Stage::new(reads.into_iter().chain([say("Done"), say("Again")]));
    stage.write("good", png(8000, 0));
    stage.write("wide", png(8001, 0));
    stage.write("cut", &png(10, 0)[..26]);
    stage.ask(ALLOW, &[]);
    stage.ask(ALLOW, &["--continue"]);
    assert_has(&stage.told(2), &["Make a smaller copy"]);
    assert_eq!(stage.model.take_refusals(), ["Could not process image"]);
    assert_eq!(
        (stage.blocks(5, "image"), stage.blocks(5, "thinking")),
        (1, 4)
    );
}

#[test]
fn older_images_make_way_when_a_request_cannot_hold_them_all() {
    let stage = Stage::new([
        read("large", 1),
        read("small", 19),
        read("small", 1),
        read("small", 99),
        read("small", 101),
        read("heavy", 7),
        say("Done"),
        say("Again"),
    ]);
    stage.write("large", png(2001, 0));
    stage.write("small", png(2000, 0));
    stage.write("heavy", png(10, 3_700_000));
    stage.configure("[model]\ncontext_window = 1000000\n");
    stage.ask(ALLOW, &[]);
    stage.ask(ALLOW, &["--continue"]);
    let images: Vec<_> = (1..8).map(|it| stage.blocks(it, "image")).collect();
    assert_eq!(images, [1, 20, 1, 100, 100, 4, 4]);
}

#[test]
fn a_paused_search_is_taken_up_again() {
    let searching =
        json!({"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}});
    let found = |url| json!({"type": "web_search_tool_result", "content": [{"url": url, "title": "A page"}]});
    let stage = Stage::new([
        call("WebSearch", json!({"query": "landlock"})),
        Turn::Reply(vec![searching.clone()], "pause_turn", 10),
        Turn::Reply(
            vec![found("https://example.com/a"), searching],
            "pause_turn",
            10,
        ),
        Turn::Reply(vec![found("https://example.com/b")], "end_turn", 10),
        say("Done"),
    ]);
    stage.ask(ALLOW, &[]);
    assert_eq!(stage.blocks(3, "server_tool_use"), 2);
    assert_eq!(stage.request(3)["tools"], stage.request(1)["tools"]);
    assert_has(&stage.told(4), &["example.com/a", "example.com/b"]);
}
