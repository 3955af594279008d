//! Who gets in, and what each may do.

use serde_json::{Value, json};

use super::super::model::{call, say};
use super::super::{Stage, assert_fails, assert_has, bash, succeeded};
use super::{Remote, Running};
use crate::support::TOOLGATE;
use crate::support::finish;

/// Every request that changes a session, each with a sound body.
fn actions(id: &str, token: &str, workspace: &str) -> Vec<(String, Value)> {
    let of_session = [
        ("answer", json!({"token": token, "answer": "allow"})),
        ("say", json!({"text": "More"})),
        ("stop", json!({})),
        ("respawn", json!({})),
        ("undo", json!({})),
    ];
    let of_session = of_session.map(|(it, body)| (format!("POST /api/sessions/{id}/{it}"), body));
    let start = (
        "POST /api/sessions".to_owned(),
        json!({"workspace": workspace, "text": "Go"}),
    );
    of_session.into_iter().chain([start]).collect()
}

#[test]
fn a_stranger_gets_nothing_and_a_viewer_changes_nothing() {
    let stage = Stage::new([bash("touch a")]);
    let remote = Remote::start(&stage, &["--workspace", "."]);
    let (viewer, stranger) = (remote.pair(&["--view-only"]), remote.stranger());
    stage.dispatch("ask Bash", &["Do the task"]);
    let (id, token) = viewer.asked("touch a");
    for (line, body) in actions(&id, &token, stage.work.to_str().unwrap()) {
        assert_eq!(stranger.request(&line, body.clone()).status, 401, "{line}");
        assert_eq!(viewer.request(&line, body).status, 403, "{line}");
    }
    for line in [
        "GET /api/events",
        &format!("GET /api/sessions/{id}/earlier?before=1-1"),
        &format!("GET /api/sessions/{id}/changes"),
        "PUT /api/push",
        "DELETE /api/push",
        "DELETE /api/device",
    ] {
        assert_eq!(stranger.request(line, json!({})).status, 401, "{line}");
    }
    assert!(stage.rows().len() == 1 && stage.row()["state"] == "blocked");

    let phone = remote.pair(&[]);
    let elsewhere = json!({"workspace": stage.outside, "text": "Go"});
    assert_eq!(phone.request("POST /api/sessions", elsewhere).status, 404);
    assert_eq!(phone.act("..%2Fsessions%2F", "stop", json!({})).status, 404);
    assert_eq!(stage.files_with(&phone.token), "");
}

#[test]
fn a_link_works_once_for_a_while_and_only_with_a_yes_at_the_terminal() {
    let stage = Stage::new([]);
    assert_fails(&stage.cli(&["remote", "pair"]), 1, "not running");
    let remote = Remote::start(&stage, &[]);
    let stranger = remote.stranger();
    let (mut terminal, secret) = remote.invite(&[]);
    let claim = json!({"secret": secret, "name": "Evil\x1b[2J"});
    let mut first = stranger.request("POST /api/pair", claim);
    assert_eq!((first.status, stranger.claim(&secret).status), (200, 403));
    terminal.read_past(r#""Evil\u{1b}[2J" wants to pair"#);
    terminal.enter("");
    first.event();
    assert_eq!(first.event(), Some(json!({"token": null})));

    let (mut terminal, secret) = remote.invite(&["--expires", "0.1"]);
    assert_eq!(
        (terminal.status(), stranger.claim(&secret).status),
        (Some(1), 403)
    );
    assert_eq!(
        succeeded(stage.cli(&["remote", "devices", "--json"])),
        "[]\n"
    );

    let (_terminal, secret) = remote.invite(&[]);
    let guesses: Vec<_> = (0..8).map(|_| stranger.claim("guess").status).collect();
    assert_eq!((guesses[0], guesses[7]), (403, 429));
    assert_eq!(stranger.claim(&secret).status, 429);
}

#[test]
fn a_revoked_device_is_cut_off_at_once_and_others_are_not() {
    let stage = Stage::new([]);
    let remote = Remote::start(&stage, &[]);
    let (phone, tablet) = (remote.pair(&[]), remote.pair(&["--view-only"]));
    let mut events = phone.follow("");
    let id = events.event().unwrap()["device"]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_has(
        &succeeded(stage.cli(&["remote", "devices"])),
        &[&id, "control", "view only"],
    );
    assert_fails(
        &stage.cli(&["remote", "devices", "--revoke", "Phone"]),
        1,
        "ambiguous",
    );
    succeeded(stage.cli(&["remote", "devices", "--revoke", &id]));
    stage.dispatch("default allow", &["--exec", "true"]);
    for _ in 0..20 {
        assert!(events.event().is_none_or(|news| news == json!({})));
    }
    assert_eq!(events.event(), None);
    assert_eq!(
        (phone.follow("").status, tablet.follow("").status),
        (401, 200)
    );
}

#[test]
fn an_answer_counts_once_and_only_for_the_request_that_was_shown() {
    let stage = Stage::new([bash("touch a"), bash("touch b"), say("Done")]);
    let remote = Remote::start(&stage, &[]);
    let (phone, other) = (remote.pair(&[]), remote.pair(&[]));
    stage.dispatch("ask Bash", &["Do the task"]);
    let first = phone.asked("touch a");
    assert_eq!(
        (other.answer(&first, "deny"), phone.answer(&first, "allow")),
        (200, 409)
    );
    let second = phone.asked("touch b");
    assert_eq!(
        (
            phone.answer(&first, "allow"),
            phone.answer(&second, "words")
        ),
        (409, 409)
    );
    assert_eq!(phone.answer(&second, "allow"), 200);
    stage.reach("done");
    assert!(!stage.there("a").exists() && stage.there("b").exists());
    let devices = succeeded(stage.cli(&["remote", "devices", "--json"]));
    let devices: Value = serde_json::from_str(&devices).unwrap();
    for (approver, device) in stage.approvers().iter().zip([&devices[1], &devices[0]]) {
        assert_has(
            approver,
            &[&format!("Phone ({})", device["id"].as_str().unwrap())],
        );
    }
    assert_eq!(stage.approvers().len(), 2);
}

#[test]
fn other_sites_rebound_names_and_large_requests_are_refused() {
    let stage = Stage::new([]);
    let remote = Remote::start(&stage, &["--url", "https://box.localhost"]);
    let phone = remote.pair(&[]);
    for (path, headers, status) in [
        (
            "/api/events",
            "Host: localhost:9\r\nOrigin: http://localhost:9",
            200,
        ),
        (
            "/api/events",
            "Host: box.localhost\r\nSec-Fetch-Site: same-origin",
            200,
        ),
        (
            "/api/events",
            "Host: localhost\r\nOrigin: https://box.localhost",
            200,
        ),
        (
            "/",
            "Host: localhost\r\nSec-Fetch-Site: cross-site\r\nSec-Fetch-Dest: document",
            200,
        ),
        (
            "/",
            "Host: localhost\r\nSec-Fetch-Site: cross-site\r\nSec-Fetch-Dest: iframe",
            403,
        ),
        ("/", "Host: rebound.test", 421),
        ("/api/events", "Host: localhost.rebound.test", 421),
        ("/api/events", "Accept: */*", 421),
        (
            "/api/events",
            "Host: localhost:9\r\nOrigin: http://localhost:3000",
            403,
        ),
        ("/api/events", "Host: localhost\r\nOrigin: null", 403),
        (
            "/api/events",
            "Host: localhost\r\nSec-Fetch-Site: same-site",
            403,
        ),
        ("/../Cargo.toml", "Host: localhost", 404),
    ] {
        let response = phone.raw(&format!("GET {path}"), &format!("{headers}\r\n"), "");
        assert_eq!(response.status, status, "{path} {headers}");
        assert_has(
            &response.head,
            &["default-src 'none'", "frame-ancestors 'none'"],
        );
        assert!(!response.head.contains("access-control") && !response.head.contains("cookie"));
    }
    let start = "POST /api/pair HTTP/1.1\r\nHost: localhost\r\n";
    assert_eq!(
        phone
            .send(&format!("{start}Content-Length: 262145\r\n\r\n"))
            .status,
        413
    );
    let chunk = format!(
        "{start}Transfer-Encoding: chunked\r\n\r\n40001\r\n{}",
        "x".repeat(0x40001)
    );
    assert_eq!(phone.send(&chunk).status, 413);
    assert_eq!(
        phone
            .send(&format!("{start}A: {}", "x".repeat(17 << 10)))
            .status,
        431
    );
    assert_eq!(
        phone
            .raw("POST /api/pair", "Host: localhost\r\n", "{}")
            .status,
        415
    );
}

#[test]
fn another_address_needs_tls_whose_key_no_sandbox_can_read() {
    let stage = Stage::new([]);
    assert_fails(
        &stage.cli(&["remote", "--listen", "0.0.0.0:0"]),
        1,
        "needs --tls-cert",
    );
    stage.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert \
        -subj /CN=test -addext subjectAltName=IP:127.0.0.1 2>&1");
    let exposed = stage.cli(&[
        "remote",
        "--listen",
        "0",
        "--tls-cert",
        "cert",
        "--tls-key",
        "key",
    ]);
    assert_fails(&exposed, 1, "a sandbox could read the key");

    let key = stage.write(stage.state_dir().join("remote/key"), stage.read("key"));
    let remote = Remote::start(
        &stage,
        &["--tls-cert", "cert", "--tls-key", key.to_str().unwrap()],
    );
    let url = remote.url().replace("http:", "https:");
    assert_has(
        &stage.sh(&format!("curl -s --cacert cert {url}")),
        &["<title>toolgate"],
    );
    assert_fails(
        &stage.cli(&["remote", "--listen", "0"]),
        1,
        "running already",
    );
}

#[test]
fn the_settings_can_forbid_escapes_or_everything_even_while_the_page_is_served() {
    let escape = json!({"command": "touch ../out", "dangerouslyDisableSandbox": true});
    let stage = Stage::new([call("Bash", escape), say("Done")]);
    let remote = Remote::start(&stage, &[]);
    let phone = remote.pair(&[]);
    stage.dispatch("default allow", &["--in-place", "Do the task"]);
    let ask = phone.asked("unsandboxed");
    stage.configure("[remote]\nescapes = false\n");
    assert_eq!(
        (phone.answer(&ask, "allow"), phone.answer(&ask, "deny")),
        (403, 200)
    );
    stage.reach("done");

    // The server does not know this workspace's settings, so the session itself must refuse.
    stage.configure("[remote]\nescapes = true\n");
    stage.write(".toolgate/config.toml", "[remote]\nescapes = false\n");
    succeeded(stage.cli(&["trust", "--yes"]));
    let line = [
        "run",
        "--approver",
        "remote",
        "--unsandboxed",
        "-c",
        "touch ../out # again",
    ];
    let mut run = Running::start(&stage, &line);
    phone.answer(&phone.asked("again"), "allow");
    assert!(run.status() == Some(126) && !stage.has("../out"));

    let mut events = phone.follow("");
    stage.configure("[remote]\nenabled = false\n");
    assert!((0..20).any(|_| events.event().is_none()));
    assert_has(&phone.follow("").text(), &["`enabled = false`"]);
    drop(remote);
    assert_fails(&stage.cli(&["remote", "--listen", "0"]), 1, "forbids");
    assert_fails(&stage.cli(&line), 125, "forbids");
    let shared = finish(stage.toolgate("agent", None).arg("--remote-control"), "");
    assert_fails(&shared, 125, "forbids");
}

#[test]
fn an_undo_or_a_message_does_not_get_round_the_settings() {
    let stage = Stage::new([bash("echo a >plain"), bash("echo b >.envrc"), say("Done")]);
    let remote = Remote::start(&stage, &["--workspace", "."]);
    let phone = remote.pair(&[]);
    let id = stage.dispatch("default allow", &["--in-place", "Do the task"]);
    phone.answer(&phone.asked(".envrc"), "allow");
    phone.first_in("done");
    stage.configure("[remote]\nheld_changes = false\n");
    assert_eq!(phone.act(&id, "undo", json!({})).status, 403);
    let records = stage.records();
    let plain = records.iter().find_map(|record| record.get("change"));
    assert_eq!(phone.act(&id, "undo", json!({"change": plain})).status, 200);
    assert!(stage.has(".envrc") && !stage.has("plain"));

    stage.configure("");
    stage.write(".toolgate/config.toml", "[remote]\nenabled = false\n");
    succeeded(stage.cli(&["trust", "--yes"]));
    for (line, body) in actions(&id, "", stage.work.to_str().unwrap()) {
        if !line.ends_with("stop") && !line.ends_with("answer") {
            assert_eq!(phone.request(&line, body).status, 403, "{line}");
        }
    }
}

#[test]
fn a_denial_has_no_words_for_a_session_that_may_not_be_steered() {
    let stage = Stage::new([call("Bash", json!({"command": "touch a"})), say("Done")]);
    stage.write(".toolgate/config.toml", "[remote]\nenabled = false\n");
    succeeded(stage.cli(&["trust", "--yes"]));
    // The server must not take this workspace's settings for its own.
    let mut serve = stage.command(TOOLGATE);
    serve.args(["remote", "--no-pair", "--listen", "127.0.0.1:0"]);
    let remote = Remote::serving(&stage, Running::spawn(serve.current_dir(&stage.outside)));
    let phone = remote.pair(&[]);
    stage.dispatch("default ask", &["--in-place", "Do the task"]);
    let (id, token) = phone.asked("touch a");
    let answer = json!({"token": token, "answer": "deny", "text": "push instead"});
    assert_eq!(phone.act(&id, "answer", answer).status, 200);
    stage.reach("done");
    assert!(!stage.told(1).contains("push instead"));
}

#[test]
fn a_listed_workspace_that_has_become_a_symlink_is_refused() {
    let stage = Stage::new([]);
    stage.write("package/file", "");
    let remote = Remote::start(&stage, &["--workspace", "package"]);
    stage.sh(&format!(
        "rm -r package; ln -s {} package",
        stage.outside.display()
    ));
    let task = json!({"workspace": stage.work.join("package"), "text": "Go"});
    let response = remote.pair(&[]).request("POST /api/sessions", task);
    assert!(response.text().contains("symlink") && stage.rows().is_empty());
}
