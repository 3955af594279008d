//! Untidy answers, which clients take outside a sandbox and so must get through the proxy.

use super::{BEARER, CURL, Server, gate, world};

/// The URL at which the server answers with `HTTP/1.1 ` and then `answer`, whose lines end with `|`.
fn raw(server: &Server, answer: &str) -> String {
    let path = answer.replace(' ', "%20").replace('|', "%0d%0a");
    format!("{}/raw/{path}", server.url)
}

#[test]
fn an_untidy_answer_passes_and_a_short_one_fails() {
    let mut world = world();
    let server = Server::start(&mut world, "https");
    let mut gate = gate(&world, &server.grants(""));
    let many = format!("200 OK|{}|many", "A: b|".repeat(300));
    for (answer, expected) in [
        ("200 OK||until the end", Some("until the end200")),
        ("304 Not Modified|Content-Encoding: gzip||", Some("304")),
        ("200 OK|A: b| c|D : e||folded", Some("folded200")),
        (&many, Some("many200")),
        ("200 OK|Content-Length: 9||short", None),
        ("200 OK|Transfer-Encoding: chunked||5|short|", None),
    ] {
        let url = raw(&server, answer);
        let reply = gate.bash(&format!("{CURL} {BEARER} -w '%{{http_code}}' {url}"));
        let got = (!reply.is_error).then(|| reply.text.trim());
        assert_eq!(got, expected, "{answer}: {reply:?}");
    }
}

#[test]
fn an_answer_that_interrupts_an_upload_arrives() {
    for scheme in ["https", "http"] {
        let mut world = world();
        let server = Server::start(&mut world, scheme);
        let url = raw(&server, "413 Too Large|Content-Length: 0||");
        let line = format!(
            "truncate -s 16M big; for _ in {{1..20}}; do {CURL} {BEARER} -H Expect: -T big -w '%{{http_code}} ' {url}; done"
        );
        let reply = gate(&world, &server.grants("")).bash(&line);
        assert_eq!(reply.text.trim(), ["413"; 20].join(" "), "{scheme}");
    }
}

#[test]
fn only_connections_that_a_command_still_has_count_against_its_limit() {
    let mut world = world();
    let server = Server::start(&mut world, "http");
    let script = r#"import os, socket, sys
host, port = os.environ["http_proxy"][7:].split(":")
kept = []
for _ in range(300):
    s = socket.create_connection((host, int(port)))
    s.sendall(b"GET %s/stall HTTP/1.1\r\n\r\n" % sys.argv[1].encode())
    s.shutdown(socket.SHUT_WR)
    kept.append(s) if sys.argv[2] == "keep" else s.close()
"#;
    world.write("client.py", script);
    let mut gate = gate(&world, &format!("net \"{}\"", server.host));
    let mut run = |how| {
        gate.bash(&format!(
            "python3 client.py {0} {how} && {CURL} {0}",
            server.url
        ))
    };
    assert_eq!(run("close").text.trim(), "served");
    let reply = run("keep");
    assert!(
        reply.is_error && reply.text.contains("had 256 open"),
        "{reply:?}"
    );
}
