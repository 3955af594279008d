//! A scripted Messages API on loopback. It refuses what the real one would, and a refusal fails the test.

mod rules;

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use self::rules::{check, signature};

/// The only key that it takes.
pub const KEY: &str = "dummy-key-8d41c7b0";

/// What the server does with one request.
#[derive(Clone)]
pub enum Turn {
    /// A reply with these blocks, this stop reason and this many input tokens.
    Reply(Vec<Value>, &'static str, u64),
    /// An HTTP error with this message.
    Status(u16, &'static str),
    /// HTTP 400 for a request that breaks one of the API's rules.
    Invalid(String),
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

    /// Why requests have been refused so far, for a test that expects it.
    #[allow(dead_code, reason = "the benchmark expects none")]
    pub fn take_refusals(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().faults)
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
        let turn = match check(&head, &request, text.len()) {
            Ok(()) => (state.script)(&request),
            Err(fault) => {
                state.faults.push(fault.clone());
                Turn::Invalid(fault)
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
            Turn::Reply(..) | Turn::Status(..) | Turn::Invalid(_) => {}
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

fn failure(status: u16, message: &str) -> String {
    let body = json!({"type": "error", "error": {"type": "error", "message": message}}).to_string();
    let headers = format!(
        "retry-after: 0\r\nlocation: /elsewhere\r\ncontent-length: {}",
        body.len()
    );
    format!("HTTP/1.1 {status} No\r\n{headers}\r\n\r\n{body}")
}

fn respond(turn: &Turn, request: &Value, number: usize) -> String {
    let start = |tokens: u64| {
        let message = json!({"id": format!("msg_{number}"), "model": request["model"], "usage": {"input_tokens": tokens, "output_tokens": 1}});
        json!({"type": "message_start", "message": message})
    };
    let mut events = Vec::new();
    match turn {
        Turn::Status(status, message) => return failure(*status, message),
        Turn::Invalid(message) => return failure(400, message),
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
