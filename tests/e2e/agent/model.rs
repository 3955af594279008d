//! A scripted Messages API on loopback. It refuses what the real one would, and a refusal fails the test.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

/// The only key that it takes.
pub const KEY: &str = "dummy-key-8d41c7b0";

/// What the server does with one request.
#[derive(Clone)]
pub enum Turn {
    /// A reply with these blocks, this stop reason and this many input tokens.
    Reply(Vec<Value>, &'static str, u64),
    /// An HTTP error with this message.
    Status(u16, &'static str),
    /// The start of a stream, then these events, and then the connection closes.
    Broken(Vec<Value>),
    /// The start of a stream, and then nothing until the client leaves.
    Stall,
    /// The same, after this piece of text.
    Partial(&'static str),
}

/// A final answer.
pub fn say(text: &str) -> Turn {
    Turn::Reply(vec![json!({"type": "text", "text": text})], "end_turn", 10)
}

/// A call's block. Input that is a string is sent as it is, whether or not it is JSON.
pub fn tool(name: &str, input: Value) -> Value {
    json!({"type": "tool_use", "name": name, "input": input})
}

pub fn call(name: &str, input: Value) -> Turn {
    Turn::Reply(vec![tool(name, input)], "tool_use", 10)
}

/// One request.
#[derive(Clone)]
pub struct Seen {
    pub text: String,
    /// When its last byte arrived, and when the reply was ready to be written.
    #[allow(dead_code, reason = "only the benchmark reads it")]
    pub times: (Instant, Instant),
}

type Script = Box<dyn FnMut(&Value) -> Turn + Send>;

struct State {
    script: Script,
    seen: Vec<Seen>,
    faults: Vec<String>,
}

pub struct Model {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Model {
    /// Plays `turns` in order. A request after the last is a fault.
    pub fn playing(turns: impl IntoIterator<Item = Turn>) -> Self {
        let mut turns: VecDeque<_> = turns.into_iter().collect();
        Self::answering(move |_| {
            turns
                .pop_front()
                .unwrap_or(Turn::Status(418, "the script has ended"))
        })
    }

    pub fn answering(script: impl FnMut(&Value) -> Turn + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State {
            script: Box::new(script),
            seen: Vec::new(),
            faults: Vec::new(),
        }));
        let shared = Arc::clone(&state);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = Arc::clone(&shared);
                std::thread::spawn(move || serve(&stream, &state));
            }
        });
        Self { url, state }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.lock().unwrap().seen.clone()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        let faults = self
            .state
            .lock()
            .map(|state| state.faults.clone())
            .unwrap_or_default();
        match std::thread::panicking() {
            true => eprintln!("the server refused: {faults:?}"),
            false => assert!(faults.is_empty(), "the server refused: {faults:?}"),
        }
    }
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut input = BufReader::new(stream);
    loop {
        let (head, text) = read_request(&mut input)?;
        let arrived = Instant::now();
        let request: Value = serde_json::from_str(&text)?;
        let mut state = state.lock().unwrap();
        let turn = match check(&head, &request) {
            Ok(()) => (state.script)(&request),
            Err(fault) => {
                state.faults.push(fault);
                Turn::Status(400, "refused by the strict server")
            }
        };
        if let Turn::Status(418, fault) = turn {
            state.faults.push(fault.to_owned());
        }
        let response = respond(&turn, &request, state.seen.len());
        state.seen.push(Seen {
            text,
            times: (arrived, Instant::now()),
        });
        drop(state);
        stream.write_all(response.as_bytes())?;
        match turn {
            Turn::Broken(_) => return Ok(()),
            Turn::Stall | Turn::Partial(_) => return input.read(&mut [0]).map(drop),
            Turn::Reply(..) | Turn::Status(..) => {}
        }
    }
}

fn read_request(input: &mut impl BufRead) -> io::Result<(String, String)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if input.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    input.read_exact(&mut body)?;
    Ok((head, String::from_utf8(body).unwrap()))
}

fn respond(turn: &Turn, request: &Value, number: usize) -> String {
    let start = |tokens: u64| {
        let message = json!({"id": format!("msg_{number}"), "model": request["model"], "usage": {"input_tokens": tokens, "output_tokens": 1}});
        json!({"type": "message_start", "message": message})
    };
    let mut events = Vec::new();
    match turn {
        Turn::Status(status, message) => {
            let body = json!({"type": "error", "error": {"type": "error", "message": message}})
                .to_string();
            let headers = "retry-after: 0\r\nlocation: /elsewhere";
            return format!(
                "HTTP/1.1 {status} No\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
        }
        Turn::Stall => events.push(start(10)),
        Turn::Partial(text) => {
            events.push(start(10));
            events.extend(stream_block(
                json!({"type": "text", "text": text}),
                0,
                number,
            ));
        }
        Turn::Broken(more) => events.extend([start(10)].iter().chain(more).cloned()),
        Turn::Reply(blocks, reason, tokens) => {
            events.push(start(*tokens));
            let signature = signature(request, request["messages"].as_array().unwrap().len(), "hm");
            let thinking = json!({"type": "thinking", "thinking": "hm", "signature": signature});
            let thinking = request.get("thinking").map(|_| &thinking);
            for (index, block) in thinking.into_iter().chain(blocks).enumerate() {
                events.extend(stream_block(block.clone(), index, number));
            }
            events.push(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 5}}));
            events.push(json!({"type": "message_stop"}));
        }
    }
    let body: String = events
        .iter()
        .map(|event| {
            format!(
                "event: {}\ndata: {event}\n\n",
                event["type"].as_str().unwrap()
            )
        })
        .collect();
    let end = match turn {
        Turn::Reply(..) => format!("content-length: {}", body.len()),
        _ => "connection: close".to_owned(),
    };
    format!("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n{end}\r\n\r\n{body}")
}

fn stream_block(mut block: Value, index: usize, number: usize) -> Vec<Value> {
    let mut deltas = Vec::new();
    for field in ["text", "thinking", "signature"] {
        if let Some(text) = block.get_mut(field) {
            deltas.push(json!({"type": format!("{field}_delta"), field: std::mem::replace(text, json!(""))}));
        }
    }
    if block["type"] == "tool_use" {
        block["id"] = json!(format!("toolu_{number}_{index}"));
        let input = std::mem::replace(&mut block["input"], json!({}));
        let input = input
            .as_str()
            .map_or_else(|| input.to_string(), String::from);
        let (first, rest) = input.split_at(input.floor_char_boundary(5));
        deltas.extend(
            [first, rest].map(|piece| json!({"type": "input_json_delta", "partial_json": piece})),
        );
    }
    let deltas = deltas
        .into_iter()
        .map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta}));
    let opening = [
        json!({"type": "content_block_start", "index": index, "content_block": block}),
        json!({"type": "ping"}),
    ];
    opening
        .into_iter()
        .chain(deltas)
        .chain([json!({"type": "content_block_stop", "index": index})])
        .collect()
}

/// Binds thinking to the system prompt and to the `count` messages before it.
fn signature(request: &Value, count: usize, thinking: &str) -> String {
    let mut hasher = DefaultHasher::new();
    (
        &request["system"],
        &request["messages"].as_array().unwrap()[..count],
        thinking,
    )
        .hash(&mut hasher);
    format!("{:x}", hasher.finish())
}

fn require(holds: bool, fault: &str) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| fault.to_owned())
}

fn check(head: &str, request: &Value) -> Result<(), String> {
    require(head.starts_with("POST /v1/messages "), "the wrong address")?;
    require(
        head.contains(&format!("x-api-key: {KEY}\r")),
        "the wrong key",
    )?;
    require(head.contains("anthropic-version: "), "no version")?;
    require(
        request["model"].is_string() && request["max_tokens"].is_u64(),
        "no model or max_tokens",
    )?;
    require(
        request["stream"] == true && !request["system"].is_null(),
        "no stream or system",
    )?;
    let tools = request["tools"].as_array().map_or(&[][..], Vec::as_slice);
    for (at, tool) in tools.iter().enumerate() {
        require(
            tool["input_schema"]["type"] == "object" || tool["type"].is_string(),
            "a tool with no schema",
        )?;
        require(
            tools[..at]
                .iter()
                .all(|other| other["name"] != tool["name"]),
            "two tools with one name",
        )?;
    }
    let messages = request["messages"].as_array().ok_or("no messages")?;
    require(
        messages
            .first()
            .is_some_and(|first| first["role"] == "user"),
        "the user must speak first",
    )?;
    let mut open: Vec<&Value> = Vec::new();
    for (at, message) in messages.iter().enumerate() {
        let blocks = message["content"]
            .as_array()
            .filter(|blocks| !blocks.is_empty())
            .ok_or("an empty message")?;
        let results = blocks
            .iter()
            .take_while(|block| block["type"] == "tool_result");
        require(
            results
                .map(|result| &result["tool_use_id"])
                .eq(open.iter().copied()),
            "calls and results do not match",
        )?;
        require(
            blocks[open.len()..]
                .iter()
                .all(|block| block["type"] != "tool_result"),
            "a result after text",
        )?;
        require(
            at == 0 || message["role"] != "user" || messages[at - 1]["role"] != "user",
            "the user speaks twice",
        )?;
        blocks
            .iter()
            .try_for_each(|block| check_block(block, request, at))?;
        require(
            blocks[blocks.len() - 1]["type"] != "thinking",
            "a message ends in thinking",
        )?;
        open = blocks
            .iter()
            .filter(|block| block["type"] == "tool_use")
            .map(|call| &call["id"])
            .collect();
    }
    let last = &messages[messages.len() - 1];
    let is_paused = last["content"]
        .as_array()
        .unwrap()
        .iter()
        .any(|block| block["type"] == "server_tool_use");
    require(
        open.is_empty() && (last["role"] == "user" || is_paused),
        "the last word is the model's",
    )
}

fn check_block(block: &Value, request: &Value, at: usize) -> Result<(), String> {
    match block["type"].as_str().ok_or("a block with no type")? {
        "text" => require(
            block["text"]
                .as_str()
                .is_some_and(|text| !text.trim().is_empty()),
            "empty text",
        ),
        "tool_use" => require(block["input"].is_object(), "input that is not an object"),
        "tool_result" => {
            let known = ["type", "tool_use_id", "content", "is_error"];
            require(
                block
                    .as_object()
                    .unwrap()
                    .keys()
                    .all(|key| known.contains(&key.as_str())),
                "an unknown field",
            )?;
            require(block["content"] != "", "an empty result")
        }
        "thinking" => require(
            block["signature"] == signature(request, at, block["thinking"].as_str().unwrap()),
            "thinking, or what came before it, was changed",
        ),
        _ => Ok(()),
    }
}
