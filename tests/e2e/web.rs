//! `WebFetch`, against servers that the tests start.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use crate::support::{ALLOW, Gate, Reply, World};

/// A loopback server, and the paths that it was asked for.
pub struct Server {
    pub port: u16,
    pub asked: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` gives, for a path, the status with any headers, and the body.
    pub fn start(answer: impl Fn(&str) -> (String, Vec<u8>) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let asked = Arc::<Mutex<Vec<String>>>::default();
        let log = Arc::clone(&asked);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = request[0].split(' ').nth(1).unwrap();
                log.lock().push(path.to_owned());
                let (head, body) = answer(path);
                let head = format!("HTTP/1.1 {head}\r\nconnection: close\r\n\r\n");
                // The client may hang up on a body that is too long.
                let _ = stream.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        Self { port, asked }
    }

    fn rule(&self) -> String {
        format!("allow WebFetch \"127.0.0.1:{}\"\n", self.port)
    }

    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    fn fetch(&self, gate: &mut Gate, path: &str) -> Reply {
        gate.call("WebFetch", json!({"url": self.url(path), "prompt": "p"}))
    }
}

pub fn page(kind: &str, body: impl Into<Vec<u8>>) -> (String, Vec<u8>) {
    (format!("200 OK\r\ncontent-type: {kind}"), body.into())
}

fn redirect(to: &str) -> (String, Vec<u8>) {
    (format!("302 Found\r\nlocation: {to}"), Vec::new())
}

#[test]
fn a_local_host_needs_a_rule_that_names_it() {
    let world = World::new();
    let server = Server::start(|_| page("text/plain", "local"));
    for policy in [
        ALLOW,
        "default ask",
        "allow WebFetch",
        "allow WebFetch \"*\"",
    ] {
        let reply = server.fetch(&mut world.gate_answering(Some(policy), true), "/");
        assert!(
            reply.is_error && reply.text.contains("refused: connect 127.0.0.1"),
            "{policy}: {reply:?}"
        );
    }
    let denied = server.rule() + "deny net \"127.0.0.0/8\"";
    assert!(server.fetch(&mut world.gate(&denied), "/").is_error);
    assert!(server.asked.lock().is_empty());
    assert_eq!(
        server.fetch(&mut world.gate(&server.rule()), "/").text,
        "local"
    );
}

#[test]
fn a_host_without_a_dot_needs_a_rule_that_names_it() {
    let mut world = World::new();
    // Were the guard broken, this name is too long to be looked up, and only this proxy would be asked.
    let host = "w".repeat(64);
    let proxy = Server::start(|_| page("text/plain", "intranet"));
    for name in ["http_proxy", "https_proxy"] {
        world.env.insert(name.into(), proxy.url("").into());
    }
    for url in [format!("http://{host}/"), format!("https://{host}./")] {
        let reply = world.gate(ALLOW).call("WebFetch", json!({"url": url}));
        assert!(
            reply.is_error && reply.refused("connect", &host),
            "{reply:?}"
        );
        assert!(reply.text.contains("no rule names it"), "{reply:?}");
        let mut gate = world.gate_answering(Some("default ask"), true);
        let reply = gate.call("WebFetch", json!({"url": url}));
        assert!(
            reply.text.contains("no rule names it") && gate.asked.is_empty(),
            "{reply:?}"
        );
    }
    assert!(proxy.asked.lock().is_empty());
}

#[test]
fn a_page_is_fetched_once_and_read_in_parts() {
    let world = World::new();
    let server = Server::start(|_| page("text/plain", "é".repeat(50_000) + "end"));
    let mut gate = world.gate(&server.rule());
    assert!(
        server
            .fetch(&mut gate, "/")
            .text
            .ends_with("`offset` 50000.")
    );
    let rest = json!({"url": server.url("/#part"), "prompt": "p", "offset": 50_000});
    assert_eq!(gate.call("WebFetch", rest).text, "end");
    assert_eq!(*server.asked.lock(), ["/"]);
}

#[test]
fn each_kind_of_answer_becomes_text_or_a_clear_error() {
    let world = World::new();
    let server = Server::start(|path| match path {
        "/html" => page(
            "Text/HTML; charset=\"ISO-8859-1\"",
            b"<h1>Caf\xe9</h1><script>x</script>",
        ),
        "/json" => page("application/json", "{\"a_b\": \"<b>\"}"),
        "/zip" => page("application/zip", "PK\0"),
        "/huge" => page("text/plain", vec![b'x'; 11 << 20]),
        _ => ("404 Not Found".to_owned(), "gone".into()),
    });
    let mut gate = world.gate(&server.rule());
    assert_eq!(server.fetch(&mut gate, "/html").text, "# Café");
    assert_eq!(server.fetch(&mut gate, "/json").text, "{\"a_b\": \"<b>\"}");
    for (path, told) in [
        ("/zip", "not text"),
        ("/huge", "10 MiB"),
        ("/", "404 Not Found.\ngone"),
    ] {
        let reply = server.fetch(&mut gate, path);
        assert!(reply.is_error && reply.text.contains(told), "{reply:?}");
    }
}

#[test]
fn only_redirects_within_the_host_are_followed() {
    let world = World::new();
    let other = Server::start(|_| page("text/plain", "other"));
    let elsewhere = other.url("/next");
    let server = Server::start(move |path| match path {
        "/old" => redirect("new"),
        "/away" => redirect(&elsewhere),
        "/round" => redirect("/round"),
        "/file" => redirect("file:///nowhere"),
        _ => page("text/plain", "arrived"),
    });
    let mut gate = world.gate(&(server.rule() + &other.rule()));
    assert_eq!(server.fetch(&mut gate, "/old").text, "arrived");
    assert!(
        server
            .fetch(&mut gate, "/away")
            .text
            .contains(&other.url("/next"))
    );
    assert!(other.asked.lock().is_empty());
    assert!(
        server
            .fetch(&mut gate, "/round")
            .text
            .contains("more than 10 times")
    );
    assert!(server.fetch(&mut gate, "/file").is_error);
}

#[test]
fn a_server_that_never_answers_runs_out_of_time() {
    let world = World::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let policy = format!(
        "sandbox brief from readonly {{\n limit time 1s\n}}\nallow WebFetch \"{address}\" in brief"
    );
    let input = json!({"url": format!("http://{address}/")});
    assert_eq!(
        world.gate(&policy).call("WebFetch", input).meta["timed_out"],
        true
    );
}
