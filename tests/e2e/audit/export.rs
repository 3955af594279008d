//! `audit export`, against a collector on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use serde_json::Value;

use super::{audit, complaint, output, record, with_fixture};
use crate::support::World;

const OK: (&str, &str) = ("200 OK", "{}");

/// Gives these answers in turn, each a status with any headers and a body, and keeps the requests.
struct Collector {
    url: String,
    requests: Receiver<(String, Value)>,
}

impl Collector {
    fn start(answers: &[(&'static str, &'static str)]) -> Self {
        let answers = answers.to_vec();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (keep, requests) = channel();
        std::thread::spawn(move || {
            for ((status, answer), stream) in answers.iter().zip(listener.incoming()) {
                let mut stream = BufReader::new(stream.unwrap());
                let lines = (&mut stream).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let length = head
                    .iter()
                    .find_map(|line| line.strip_prefix("content-length: "));
                let mut body = vec![0; length.unwrap().parse().unwrap()];
                stream.read_exact(&mut body).unwrap();
                keep.send((head.join("\n"), serde_json::from_slice(&body).unwrap()))
                    .unwrap();
                let length = answer.len();
                let rest = format!("connection: close\r\ncontent-length: {length}\r\n\r\n{answer}");
                // The client stops reading an answer that is too long.
                let _ = write!(stream.get_mut(), "HTTP/1.1 {status}\r\n{rest}");
            }
        });
        Self { url, requests }
    }

    /// The bodies of the log records in each request so far.
    fn bodies(&self) -> Vec<Vec<String>> {
        let body = |record: &Value| record["body"]["stringValue"].as_str().unwrap().to_owned();
        self.requests
            .try_iter()
            .map(|(_, request)| records(&request).iter().map(body).collect())
            .collect()
    }
}

fn records(request: &Value) -> &Vec<Value> {
    request["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
        .as_array()
        .unwrap()
}

#[test]
fn a_request_has_the_shape_of_otlp() {
    let mut world = with_fixture();
    let collector = Collector::start(&[OK]);
    world.env.extend([
        (
            "OTEL_EXPORTER_OTLP_ENDPOINT".into(),
            format!("{}/base/", collector.url).into(),
        ),
        (
            "OTEL_EXPORTER_OTLP_HEADERS".into(),
            "authorization=Basic%20a+b==, x-team=1".into(),
        ),
        ("OTEL_RESOURCE_ATTRIBUTES".into(), "host.name=runner".into()),
    ]);
    output(audit(&world, "export", &["--header", "X-Team: 2"]));
    let (head, mut request) = collector.requests.try_recv().unwrap();
    for line in [
        "POST /base/v1/logs ",
        "content-type: application/json",
        "authorization: Basic a+b==",
        "x-team: 2",
    ] {
        assert!(head.contains(line), "{head}");
    }
    request["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
        .as_array_mut()
        .unwrap()
        .truncate(2);
    let varying = vec![(r#"("observedTimeUnixNano"|"version"): "[\d.]+""#, "$1: …")];
    insta::with_settings!({filters => varying}, { insta::assert_snapshot!(format!("{request:#}")) });
}

#[test]
fn an_export_resumes_after_what_was_accepted() {
    let world = World::new();
    world.write(
        "../.config/toolgate/config.toml",
        "[audit]\nrotate_bytes = 1\n",
    );
    let collector = Collector::start(&[
        OK,
        ("400 Bad Request", "no"),
        ("503 Busy\r\nretry-after: 0", ""),
        OK,
        OK,
    ]);
    let export = || audit(&world, "export", &["--endpoint", &collector.url]);
    record(&world, &["rm one"]);
    output(export());
    output(export());
    assert_eq!(collector.bodies(), [["denied Bash: rm one"]]);

    record(&world, &["rm two", "rm three"]);
    assert!(complaint(export()).contains("400 Bad Request"));
    output(export());
    assert_eq!(
        collector.bodies(),
        [["denied Bash: rm two", "denied Bash: rm three"]; 3]
    );

    output(audit(
        &world,
        "export",
        &["--endpoint", &collector.url, "--restart"],
    ));
    assert_eq!(collector.bodies()[0].len(), 3);
}

#[test]
fn a_log_rewritten_behind_the_export_stops_it() {
    let (world, collector) = (World::new(), Collector::start(&[OK, OK]));
    let export = || audit(&world, "export", &["--endpoint", &collector.url]);
    record(&world, &["rm one", "rm two"]);
    output(export());
    world.write(&world.log, "");
    for _ in 0..3 {
        record(&world, &["rm other"]);
        assert!(complaint(export()).contains("no longer the one that was exported"));
    }
    assert_eq!(collector.bodies().len(), 1);
}

#[test]
fn a_redirect_is_not_followed_and_a_rejection_is_reported() {
    let partial = r#"{"partialSuccess": {"rejectedLogRecords": "2", "errorMessage": "too old"}}"#;
    let answers = [
        ("307 Moved\r\nlocation: /elsewhere", ""),
        ("200 OK", partial),
    ];
    let (world, collector) = (with_fixture(), Collector::start(&answers));
    let export = || audit(&world, "export", &["--endpoint", &collector.url]);
    assert!(complaint(export()).contains("307"));
    assert!(complaint(export()).contains("rejected 2 records"));
    output(export());
}

#[test]
fn only_what_otlp_calls_success_moves_the_place() {
    let endless = format!("{{{}}}", " ".repeat(4 << 20)).leak();
    let unreadable = r#"{"partialSuccess": {"rejectedLogRecords": "some"}}"#;
    let failures = [
        ("200 OK", "<html>Please sign in</html>"),
        ("200 OK", "[]"),
        ("200 OK", unreadable),
        ("200 OK", endless),
        ("202 Accepted", "{}"),
        ("204 No Content", ""),
        ("500 Oops", "{}"),
        ("429 Slow\r\nretry-after: 86400", ""),
        ("503 Busy\r\nretry-after: Tue, 31 Dec 2999 23:59:59 GMT", ""),
    ];
    let warning = r#"{"partialSuccess": {"errorMessage": "mind this"}, "novel": 1}"#;
    let successes = [("200 OK", warning), ("200 OK", "")];
    let (world, collector) = (
        World::new(),
        Collector::start(&[&failures[..], &successes].concat()),
    );
    let export = || audit(&world, "export", &["--endpoint", &collector.url]);
    record(&world, &["rm one"]);
    for (status, _) in failures {
        assert!(complaint(export()).contains(&status[..3]), "{status}");
        assert_eq!(collector.bodies(), [["denied Bash: rm one"]], "{status}");
    }
    let done = export();
    assert!(
        done.status == Some(0) && done.err.contains("mind this"),
        "{done:?}"
    );
    record(&world, &["rm two"]);
    output(export());
    output(export());
    assert_eq!(
        collector.bodies(),
        [["denied Bash: rm one"], ["denied Bash: rm two"]]
    );
}

#[test]
fn there_is_no_default_collector() {
    assert!(complaint(audit(&with_fixture(), "export", &[])).contains("--endpoint"));
}
