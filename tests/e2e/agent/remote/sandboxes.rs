//! No sandbox reaches the page or its files, or takes its place.

use serde_json::json;

use super::super::{assert_has, succeeded};
use super::Remote;
use super::notifications::Service;
use crate::support::{Gate, World};

const LOCALHOST: &str = "allow Bash in open\nallow WebFetch in open\nsandbox open from workspace {\n net \"localhost\", \"*\"\n}\n";
const RESERVED: &str = "reserved for toolgate's remote page";

/// Each way for a call to reach a port of 127.0.0.1, and whether it did.
fn reaches(gate: &mut Gate, port: u16) -> Vec<bool> {
    let mut reached = Vec::new();
    for host in [
        "127.0.0.1",
        "localhost",
        "0.0.0.0",
        "0x7f.1",
        "[::ffff:127.0.0.1]",
        "a.localhost",
    ] {
        let proxy = "--noproxy '' -x \"$HTTP_PROXY\"";
        for way in ["--noproxy '*'", proxy, &format!("{proxy} --proxytunnel")] {
            let family = if host.starts_with('[') { "" } else { "-4" };
            let reply = gate.bash(&format!("curl -fsg {family} {way} 'http://{host}:{port}/'"));
            assert!(
                !reply.is_error || reply.text.contains(RESERVED),
                "{host} {way}: {reply:?}"
            );
            reached.push(!reply.is_error);
        }
    }
    let url = format!("http://127.0.0.1:{port}/");
    reached.push(
        !gate
            .call("WebFetch", json!({"url": url, "prompt": "What?"}))
            .is_error,
    );
    reached
}

#[test]
fn no_sandbox_of_the_user_reaches_the_page_by_any_way_or_spelling() {
    let (world, elsewhere, other_server) = (World::new(), World::new(), Service::start());
    let mut gate = world.gate(LOCALHOST);
    assert_eq!(reaches(&mut gate, other_server.port), [true; 19]);
    let remote = Remote::start(&world, &[]);
    assert_eq!(reaches(&mut gate, remote.port), [false; 19]);
    // This toolgate has another home, and so knows nothing of the page.
    assert_eq!(
        reaches(&mut elsewhere.gate(LOCALHOST), remote.port),
        [false; 19]
    );
}

#[test]
fn a_tunnel_the_devices_and_the_sockets_are_out_of_reach_too() {
    let (world, tunnel) = (World::new(), Service::start());
    let remote = Remote::start(
        &world,
        &["--url", &format!("http://localhost:{}", tunnel.port)],
    );
    remote.pair(&[]);
    let wide = "allow Bash in wide\nsandbox wide from workspace {\n net \"localhost\"\n write \"~/**\"\n socket \"~/**\"\n}\n";
    let mut gate = world.gate(wide);
    assert_has(
        &gate
            .bash(&format!("curl -s http://localhost:{}/", tunnel.port))
            .text,
        &[RESERVED],
    );
    let mut other = world.toolgate("exec", Some(wide));
    let other = Gate::start(other.env("XDG_STATE_HOME", world.root.join("state")), None);
    for mut gate in [gate, other] {
        for (line, op) in [
            ("cat $PWD/devices.json", "read"),
            ("cat $PWD/push-key.json", "read"),
            ("rm $PWD/devices.json", "write"),
            (
                "curl --unix-socket $PWD/pair.sock http://localhost/",
                "connect",
            ),
        ] {
            let folder = world.home.join(".local/state/toolgate/remote");
            let reply = gate.bash(&line.replace("$PWD", folder.to_str().unwrap()));
            assert!(
                reply.is_error && (reply.denied() || reply.refused(op, "remote")),
                "{line}: {reply:?}"
            );
        }
    }
}

#[test]
fn no_sandbox_listens_on_the_pages_port_until_no_device_is_paired() {
    let world = World::new();
    let mut remote = Remote::start(&world, &[]);
    remote.pair(&[]);
    world.sh(&format!("kill {}", remote.server.process.id()));
    assert_eq!(remote.server.status(), Some(0));
    let mut gate = world.gate(LOCALHOST);
    let mut listen = |address: &str| {
        let port = remote.port;
        gate.bash(&format!(
            "python3 -c 'import socket; socket.create_server((\"{address}\", {port}))'"
        ))
    };
    for address in ["127.0.0.1", ""] {
        let reply = listen(address);
        assert!(reply.is_error && reply.text.contains(RESERVED), "{reply:?}");
    }
    succeeded(world.cli(&["remote", "devices", "--revoke-all"]));
    assert!(!listen("127.0.0.1").text.contains(RESERVED));
}
