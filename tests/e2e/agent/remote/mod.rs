//! Remote control: the real server, with a real browser or a bare HTTP client as the device.

mod browser;
mod devices;
mod guards;
mod notifications;
mod page;
mod sandboxes;
mod sharing;
mod speed;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use super::Stage;
use crate::support::{PATIENCE, TOOLGATE, World};

/// A toolgate process, which is killed when this is dropped.
struct Running {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    fn start(world: &World, args: &[&str]) -> Self {
        Self::spawn(world.command(TOOLGATE).args(args))
    }

    fn spawn(command: &mut Command) -> Self {
        let command = command.stdin(Stdio::piped());
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        Self { process, output }
    }

    /// Reads its output up to the end of `text`, and returns what came before.
    #[track_caller]
    fn read_past(&mut self, text: &str) -> String {
        let (mut read, mut byte) = (Vec::new(), [0]);
        while !read.ends_with(text.as_bytes()) {
            let more = self.output.read(&mut byte).unwrap();
            assert!(
                more > 0,
                "no `{text}` in: {}",
                String::from_utf8_lossy(&read)
            );
            read.extend(byte);
        }
        String::from_utf8_lossy(&read[..read.len() - text.len()]).into_owned()
    }

    fn enter(&mut self, line: &str) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    fn status(&mut self) -> Option<i32> {
        self.process.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// `toolgate remote`, on a free port of loopback.
struct Remote<'a> {
    world: &'a World,
    port: u16,
    server: Running,
}

impl<'a> Remote<'a> {
    fn start(world: &'a World, flags: &[&str]) -> Self {
        Self::start_on(world, 0, flags)
    }

    fn start_on(world: &'a World, port: u16, flags: &[&str]) -> Self {
        let listen = format!("127.0.0.1:{port}");
        let args = [&["remote", "--no-pair", "--listen", &listen], flags].concat();
        Self::serving(world, Running::start(world, &args))
    }

    fn serving(world: &'a World, mut server: Running) -> Self {
        server.read_past("on 127.0.0.1:");
        let port = server.read_past(" ").parse().unwrap();
        Self {
            world,
            port,
            server,
        }
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}/", self.port)
    }

    /// `toolgate remote pair`, and the secret in its link.
    fn invite(&self, flags: &[&str]) -> (Running, String) {
        let mut terminal = Running::start(self.world, &[&["remote", "pair"], flags].concat());
        terminal.read_past("#/pair/");
        let secret = terminal.read_past("\n");
        (terminal, secret)
    }

    fn stranger(&self) -> Device {
        Device {
            port: self.port,
            token: "none".to_owned(),
        }
    }

    /// Pairs a device named `Phone`.
    fn pair(&self, flags: &[&str]) -> Device {
        let (mut terminal, secret) = self.invite(flags);
        let mut response = self.stranger().claim(&secret);
        terminal.read_past(response.event().unwrap()["code"].as_str().unwrap());
        terminal.enter("y");
        Device {
            token: response.event().unwrap()["token"]
                .as_str()
                .unwrap()
                .to_owned(),
            port: self.port,
        }
    }
}

/// A device that speaks HTTP itself.
struct Device {
    port: u16,
    token: String,
}

impl Device {
    /// HTTP/1.0, so that the body is not in chunks. `headers` are whole lines, and replace `Host`.
    fn raw(&self, line: &str, headers: &str, body: &str) -> Response {
        let (token, length) = (&self.token, body.len());
        self.send(&format!(
            "{line} HTTP/1.0\r\n{headers}Authorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n{body}"
        ))
    }

    fn send(&self, request: &str) -> Response {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let (mut body, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert!(body.read_line(&mut head).unwrap() > 0, "{head}");
        }
        Response {
            status: head[9..12].parse().unwrap(),
            head,
            body,
            state: json!({}),
        }
    }

    fn request(&self, line: &str, body: Value) -> Response {
        let port = self.port;
        let headers = format!("Host: 127.0.0.1:{port}\r\nContent-Type: application/json\r\n");
        self.raw(line, &headers, &body.to_string())
    }

    fn claim(&self, secret: &str) -> Response {
        self.request("POST /api/pair", json!({"secret": secret, "name": "Phone"}))
    }

    fn act(&self, id: &str, action: &str, body: Value) -> Response {
        self.request(&format!("POST /api/sessions/{id}/{action}"), body)
    }

    fn answer(&self, (id, token): &(String, String), answer: &str) -> u16 {
        self.act(id, "answer", json!({"token": token, "answer": answer}))
            .status
    }

    fn follow(&self, id: &str) -> Response {
        self.request(&format!("GET /api/events?session={id}"), Value::Null)
    }

    /// Waits until the first session in the list is in `state`, and returns its id.
    #[track_caller]
    fn first_in(&self, state: &str) -> String {
        let mut list = self.follow("");
        let now = list.until(|now| now["sessions"][0]["state"] == state);
        now["sessions"][0]["id"].as_str().unwrap().to_owned()
    }

    /// Waits until a session asks something with `text` in it, and returns its id and the request's token.
    #[track_caller]
    fn asked(&self, text: &str) -> (String, String) {
        let mut id = self.first_in("blocked");
        // The list lags by a moment, so it may have led with a session that has ended since.
        loop {
            let mut events = self.follow(&id);
            let asks = |now: &Value| now["session"]["ask"].to_string().contains(text);
            let now = events.until(|now| {
                let first = &now["sessions"][0];
                asks(now) || first["state"] == "blocked" && first["id"] != id
            });
            if asks(now) {
                let token = now["session"]["ask"]["token"].as_str().unwrap();
                return (id, token.to_owned());
            }
            id = now["sessions"][0]["id"].as_str().unwrap().to_owned();
        }
    }
}

struct Response {
    status: u16,
    head: String,
    body: BufReader<TcpStream>,
    /// The latest of each part that the events have had.
    state: Value,
}

impl Response {
    fn text(mut self) -> String {
        std::io::read_to_string(&mut self.body).unwrap()
    }

    /// `None` once the stream has ended.
    fn event(&mut self) -> Option<Value> {
        let mut lines = (&mut self.body).lines().map(Result::unwrap);
        lines.find_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok())
    }

    #[track_caller]
    fn until(&mut self, holds: impl Fn(&Value) -> bool) -> &Value {
        let start = std::time::Instant::now();
        while !holds(&self.state) {
            let news = self.event().filter(|_| start.elapsed() < PATIENCE);
            let Some(Value::Object(news)) = news else {
                panic!("it got no further than {}", self.state);
            };
            self.state.as_object_mut().unwrap().extend(news);
        }
        &self.state
    }
}

impl Stage {
    /// The `approver` of each record in the log that has one.
    fn approvers(&self) -> Vec<String> {
        let records = self.records();
        let calls = records
            .iter()
            .filter(|record| record["event"] != "policy" || record["action"] == "always");
        let approvers = calls.filter_map(|record| record.get("approver"));
        approvers.map(Value::to_string).collect()
    }
}
