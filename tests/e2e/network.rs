//! Real clients through the proxy, to loopback servers that the tests start.

use serde_json::Value;

use crate::support::{ALLOW, World};
use crate::web::{Server, page};

fn server() -> Server {
    Server::start(|_| page("text/plain", "served"))
}

/// Loopback would go around the proxy, were it not for `--noproxy`.
fn curl(options: &str, server: &Server) -> String {
    format!(
        "curl -sS --noproxy '' {options} http://localhost:{}/",
        server.port
    )
}

fn granting(server: &Server) -> String {
    let net = format!("net \"localhost:{}\"", server.port);
    format!("sandbox s from workspace {{ {net} }}\nallow Bash in s\n")
}

#[test]
fn the_proxy_reaches_granted_hosts_only_and_each_connection_is_logged() {
    let (world, yes, no) = (World::new(), server(), server());
    let mut gate = world.gate(&granting(&yes));
    for options in ["", "--proxytunnel"] {
        assert_eq!(gate.bash(&curl(options, &yes)).text.trim(), "served");
        let reply = gate.bash(&curl(options, &no));
        assert!(
            reply.refused("connect", &format!("localhost:{}", no.port)),
            "{reply:?}"
        );
    }
    assert!(no.asked.lock().is_empty());

    let records = world.records();
    let logged = records
        .iter()
        .filter_map(|record| record["connections"].as_array());
    let allowed: Vec<&Value> = logged.flatten().map(|made| &made["allowed"]).collect();
    assert_eq!(allowed, [true, false, true, false]);
}

#[test]
fn a_connection_to_a_new_host_waits_for_the_approver_and_the_answer_lasts_one_call() {
    for approved in [true, false] {
        let (world, server) = (World::new(), server());
        let mut gate = world.gate_answering(Some(ALLOW), approved);
        let twice = format!("{0}; {0}", curl("--proxytunnel", &server));
        for calls in 1..=2 {
            let reply = gate.bash(&twice);
            assert_eq!(reply.text.contains("servedserved"), approved, "{reply:?}");
            assert_eq!(gate.asked.len(), calls);
        }
        assert_eq!(gate.asked[0]["kind"], "grant");
        assert_eq!(server.asked.lock().is_empty(), !approved);
    }
}

#[test]
fn nobody_is_asked_about_a_denied_host_or_under_deny_grant() {
    for denial in ["deny net \"localhost\"", "deny grant"] {
        let (world, server) = (World::new(), server());
        let mut gate = world.gate_answering(Some(&format!("{ALLOW}{denial}\n")), true);
        let reply = gate.bash(&curl("", &server));
        assert!(reply.refused("connect", "localhost"), "{reply:?}");
        assert!(gate.asked.is_empty() && server.asked.lock().is_empty());
    }
}

#[test]
fn commands_never_see_the_upstream_proxy() {
    let (mut world, upstream) = (World::new(), server());
    let url = format!("http://me:dummy-password@127.0.0.1:{}", upstream.port);
    world.env.insert("HTTPS_PROXY".into(), url.into());
    let policy = "sandbox s from workspace { env \"*\" }\nallow Bash in s\n";
    let text = world.gate(policy).bash("env").text;
    assert!(
        text.contains("HTTPS_PROXY=http://127.116.") && !text.contains("dummy-password"),
        "{text}"
    );
}

#[test]
fn java_is_told_of_the_proxy_wherever_a_host_could_be_reached() {
    let (mut world, line) = (World::new(), "echo \"$https_proxy [$JAVA_TOOL_OPTIONS]\"");
    world
        .env
        .insert("JAVA_TOOL_OPTIONS".into(), "-Xmx1g".into());
    assert!(world.gate(ALLOW).bash(line).text.ends_with("[]\n"));

    let granted = "sandbox s from workspace {\nnet \"a.invalid\"\nenv \"JAVA_TOOL_OPTIONS\"\n}\nallow Bash in s\n";
    let granted = world.gate(granted).bash(line).text;
    assert!(granted.ends_with(" -Xmx1g]\n"), "{granted}");
    for text in [
        granted,
        world.gate_answering(Some(ALLOW), false).bash(line).text,
    ] {
        let address = text
            .strip_prefix("http://")
            .unwrap()
            .split(' ')
            .next()
            .unwrap();
        let (host, port) = address.split_once(':').unwrap();
        assert!(
            text.contains(&format!(
                "-Dhttps.proxyHost={host} -Dhttps.proxyPort={port}"
            )),
            "{text}"
        );
    }
}
