//! What the proxy does with requests to a host that has a `secret` or an `only`.

use serde_json::json;

use super::{BEARER, CURL, Server, TOKEN, gate, policy, unredacted, world};

#[test]
fn the_host_gets_the_value_by_every_route_and_the_command_never_does() {
    for scheme in ["https", "http"] {
        let mut world = world();
        let server = Server::start(&mut world, scheme);
        let mut gate = gate(&world, &format!("{}\nenv \"*\"", server.grants("")));
        let dummy = unredacted(
            &mut gate,
            "env >&2; cat /proc/$$/environ >&2; echo; echo $API_TOKEN",
        )
        .text;
        let dummy = dummy.trim().lines().last().unwrap();
        for route in [
            "--noproxy ''",
            "--noproxy '' --proxytunnel",
            "--noproxy '*'",
        ] {
            let line = format!("curl -sSi {route} {BEARER} {0}/echo {0}/drip", server.url);
            let reply = unredacted(&mut gate, &line);
            assert_eq!(
                reply.text.matches(&format!("Bearer {dummy}")).count(),
                3,
                "{route}: {reply:?}"
            );
        }
        assert_eq!(
            server.field("authorization"),
            vec![format!("Bearer {TOKEN}"); 6]
        );
        gate.close();
        let used = json!([{"grant": "secret", "name": "API_TOKEN", "target": server.host}]);
        assert!(world.records().iter().any(|record| record["used"] == used));
        assert!(!world.read(&world.log).contains(TOKEN));
    }
}

#[test]
fn basic_authentication_is_swapped_both_ways() {
    let mut world = world();
    let server = Server::start(&mut world, "https");
    let line = format!(
        "{CURL} -u me:$API_TOKEN {}/echo | cut -d' ' -f2 | base64 -d",
        server.url
    );
    assert!(
        unredacted(&mut gate(&world, &server.grants("")), &line)
            .text
            .starts_with("me:")
    );
    let sent = world.sh(&format!(
        "echo {} | cut -d' ' -f2 | base64 -d",
        server.field("authorization")[0]
    ));
    assert_eq!(sent, format!("me:{TOKEN}"));
}

#[test]
fn a_login_made_of_two_secrets_comes_back_with_neither() {
    let mut world = world();
    world.env.insert("PASS".into(), "made-up-Zk8Hs3Md5".into());
    let server = Server::start(&mut world, "http");
    let grants = format!("{}\nsecret \"PASS\" for \"localhost\"", server.grants(""));
    let line = format!(
        "U=$(printf %099d)$API_TOKEN; {CURL} -u $U:$PASS {}/echo | cut -d' ' -f2 | base64 -d | cmp - <(printf $U:$PASS) && echo same",
        server.url
    );
    let reply = unredacted(&mut gate(&world, &grants), &line);
    assert_eq!(reply.text.trim(), "same");
    let sent = world.sh("printf %099d$API_TOKEN:$PASS | base64 -w0");
    assert_eq!(server.field("authorization"), [format!("Basic {sent}")]);
}

#[test]
fn a_value_is_taken_out_as_servers_commonly_quote_it() {
    let mut world = world();
    world
        .env
        .insert("API_TOKEN".into(), format!("ä{TOKEN}/~+ ").into());
    let server = Server::start(&mut world, "http");
    let line = format!(
        "{CURL} {BEARER} {0}/quoted; {CURL} -u me:$API_TOKEN {0}/quoted",
        server.url
    );
    let reply = unredacted(&mut gate(&world, &server.grants("")), &line);
    assert_eq!(reply.text.matches("Basic").count(), 7, "{reply:?}");
    assert!(
        !reply
            .text
            .contains(&server.field("authorization")[1][6..50])
    );
}

#[test]
fn a_url_a_hop_header_and_a_redirect_elsewhere_get_no_value() {
    let mut world = world();
    let [ours, other] = ["https", "http"].map(|scheme| Server::start(&mut world, scheme));
    let mut gate = gate(
        &world,
        &format!("{}\nnet \"{}\"", ours.grants(""), other.host),
    );
    let hop = "-H 'Connection: x-key' -H \"X-Key: $API_TOKEN\"";
    gate.bash(&format!(
        "{CURL} {hop} -e /$API_TOKEN {}/?k=$API_TOKEN {}",
        ours.url, other.url
    ));
    assert!(!json!(ours.seen()).to_string().contains(TOKEN));
    assert_eq!([ours.field("x-key"), other.field("x-key")], [[""], [""]]);

    let reply = gate.bash(&format!(
        "{CURL} -L -H \"X-Key: $API_TOKEN\" {}/redirect/{}/",
        ours.url, other.url
    ));
    assert!(ours.field("x-key")[1] == TOKEN && other.field("x-key")[1].contains("toolgate"));
    assert!(
        reply
            .text
            .contains(&format!("secret \"API_TOKEN\" for \"{}\"", other.host)),
        "{reply:?}"
    );
}

#[test]
fn a_host_with_no_secret_is_not_opened_and_the_result_names_the_line_that_would() {
    let mut world = world();
    let [ours, other] = ["https"; 2].map(|scheme| Server::start(&mut world, scheme));
    let mut gate = gate(
        &world,
        &format!("{}\nnet \"{}\"", ours.grants(""), other.host),
    );
    let line = format!("secret \"API_TOKEN\" for \"{}\"", other.host);
    let reply = gate.bash(&format!("{CURL} -v {BEARER} {}", other.url));
    assert!(
        reply.text.contains("issuer: CN=authority") && reply.text.contains(&line),
        "{reply:?}"
    );
    assert_eq!(
        gate.bash(&format!("{CURL} {}", other.url)).text.trim(),
        "served"
    );
}

#[test]
fn a_bad_certificate_or_value_is_explained_and_nothing_is_sent() {
    for (name, value, told) in [
        ("SSL_CERT_FILE", "", "certificate"),
        ("API_TOKEN", "", "is not set"),
        ("API_TOKEN", "made-up-value\r\nX-More: 1", "line break"),
    ] {
        let mut world = world();
        let server = Server::start(&mut world, "https");
        world.env.insert(name.into(), value.into());
        let reply =
            gate(&world, &server.grants("")).bash(&format!("{CURL} -kf {BEARER} {}", server.url));
        assert!(
            reply.is_error && reply.text.contains(told) && server.seen().is_empty(),
            "{reply:?}"
        );
    }
}

#[test]
fn a_compressed_answer_is_not_asked_for_nor_passed_on() {
    let mut world = world();
    let server = Server::start(&mut world, "https");
    let line = format!("{CURL} --compressed {BEARER} {}/gzip", server.url);
    assert!(
        unredacted(&mut gate(&world, &server.grants("")), &line)
            .text
            .contains("cannot read")
    );
    assert_eq!(server.field("accept-encoding"), ["identity"]);
}

#[test]
fn a_server_that_a_command_started_is_never_sent_the_value() {
    let world = world();
    let line = format!(
        "mkdir own; python3 server.py own >port & until [ -s port ]; do sleep 0.05; done
        {CURL} {BEARER} http://localhost:$(<port)/; curl -sS {BEARER} http://localhost:$(<port)/; kill $!; cat own/seen"
    );
    world.write("server.py", include_str!("server.py"));
    let reply = unredacted(
        &mut gate(
            &world,
            "net \"localhost\"\nsecret \"API_TOKEN\" for \"localhost\"",
        ),
        &line,
    );
    assert!(
        reply.text.contains("in a sandbox") && reply.text.contains("Bearer toolgate"),
        "{reply:?}"
    );
}

#[test]
fn a_secret_for_a_name_under_localhost_goes_to_no_other_host_header() {
    let mut world = world();
    let server = Server::start(&mut world, "http");
    let host = &server.host;
    let grants = format!("net \"{host}\"\nsecret \"API_TOKEN\" for \"a.{host}\"");
    let mut gate = gate(&world, &grants);
    for name in ["b.", "", "a."] {
        gate.bash(&format!(
            "{CURL} {BEARER} -H 'Host: {name}{host}' http://a.{host}/"
        ));
    }
    assert_eq!(server.field("host"), [format!("a.{host}")]);
}

#[test]
fn a_value_for_one_loopback_site_goes_to_no_other() {
    for (own, expected) in [("a.", [true, false, false]), ("", [false, false, true])] {
        let mut world = world();
        let server = Server::start(&mut world, "http");
        let host = &server.host;
        let grants = format!("net \"{host}\"\nsecret \"API_TOKEN\" for \"{own}{host}\"");
        let mut gate = gate(&world, &grants);
        for route in ["''", "'*'"] {
            let urls = format!("http://a.{host} http://b.{host} http://{host}");
            gate.bash(&format!("curl -sS --noproxy {route} {BEARER} {urls}"));
        }
        let sent = server.field("authorization");
        let sent: Vec<_> = sent.iter().map(|it| it.contains(TOKEN)).collect();
        assert_eq!(sent, expected.repeat(2), "{own}");
    }
}

#[test]
fn a_login_for_a_name_under_localhost_goes_to_no_other() {
    let mut world = world();
    let server = Server::start(&mut world, "http");
    let host = &server.host;
    world.sh("echo 'machine a.localhost login me password pw' >~/.netrc");
    let grants = format!("net \"{host}\"\nsecret \"LOGIN\" from \"~/.netrc\" for \"{host}\"");
    let mut gate = gate(&world, &grants);
    for route in ["''", "'*'"] {
        gate.bash(&format!(
            "curl -sS --noproxy {route} http://a.{host} http://b.{host} http://{host}"
        ));
    }
    let expected = ["Basic bWU6cHc=", "", ""].repeat(2);
    assert_eq!(server.field("authorization"), expected);
}

#[test]
fn only_refuses_by_every_route_and_names_the_request() {
    for (scheme, route) in [
        ("https", "--noproxy ''"),
        ("https", ""),
        ("http", "--noproxy ''"),
        ("http", ""),
    ] {
        let mut world = world();
        let server = Server::start(&mut world, scheme);
        let grants = format!(
            "net \"localhost\"\nnet \"{}\" only \"GET /repos/**\"",
            server.host
        );
        let mut gate = gate(&world, &grants);
        let refused = [
            ("-X DELETE", "DELETE /repos/a"),
            ("", "GET /admin"),
            ("--path-as-is", "GET /repos/../admin"),
            ("", "GET /repos/%2e%2e/admin"),
            ("-H 'X_HTTP_Method_Override: DELETE'", "GET /repos/a"),
            ("-H 'X.HTTP.Method.Override: DELETE'", "GET /repos/a"),
            ("-H 'Host: other.test'", "GET /repos/a"),
        ];
        for (options, request) in refused {
            // The second request follows the first on its connection.
            let (url, path) = (&server.url, request.split_once(' ').unwrap().1);
            let reply = gate.bash(&format!(
                "curl -sS {route} {url}/repos/ok --next {route} {options} {url}{path}"
            ));
            let why = reply.meta["refused"][0]["why"].as_str().unwrap_or_default();
            assert!(
                why.starts_with(request),
                "{scheme} {route} {options}: {reply:?}"
            );
        }
        assert_eq!(server.field("line"), vec!["GET /repos/ok"; refused.len()]);
    }
}

#[test]
fn a_read_only_host_opens_no_websocket_and_a_refusal_gives_its_reason() {
    let mut world = world();
    let server = Server::start(&mut world, "http");
    let mut gate = gate(&world, &server.grants("only \"GET /**\""));
    for (rest, told) in [
        (
            "/socket -H Upgrade:websocket -H Connection:upgrade",
            "needs the method WEBSOCKET",
        ),
        ("/%252e", "double encoding"),
        ("/?_method=PUT", "another method"),
        ("/50%25used", "served"),
    ] {
        let reply = gate.bash(&format!("{CURL} {}{rest}", server.url));
        assert!(reply.text.contains(told), "{reply:?}");
    }
    assert_eq!(server.field("line"), ["GET /50%25used"]);
}

#[test]
fn under_only_no_request_hides_in_a_body_or_in_another_protocol() {
    let mut world = world();
    let server = Server::start(&mut world, "http");
    let mut gate = gate(&world, &server.grants("only \"* /ignore\""));
    let hidden = "$'DELETE /admin HTTP/1.1\\r\\nHost: localhost\\r\\n\\r\\n'";
    gate.bash(&format!(
        "curl -sS --data-binary {hidden} {0}/ignore --next {0}/ignore",
        server.url
    ));
    let socket = server.host.replace("localhost:", "/dev/tcp/127.0.0.1/");
    let reply = gate.bash(&format!(
        "exec 3<>{socket}; printf 'DELETE  /admin\\n\\n' >&3; cat <&3"
    ));
    assert!(reply.refused("connect", "127.0.0.1"), "{reply:?}");
    assert_eq!(server.field("line"), ["POST /ignore", "GET /ignore"]);
}

#[test]
fn a_websocket_passes_with_the_value_taken_out() {
    let mut world = world();
    let server = Server::start(&mut world, "https");
    let port = server.host.replace("localhost:", "");
    let script = format!(
        "import os, socket, ssl
s = ssl.create_default_context().wrap_socket(socket.create_connection(('127.0.0.1', {port}), 60), server_hostname='localhost')
f = s.makefile('rwb')
f.write(b'GET /socket HTTP/1.1\\r\\nConnection: upgrade\\r\\nUpgrade: websocket\\r\\nAuthorization: %s\\r\\n\\r\\n' % os.environb[b'API_TOKEN'])
f.flush()
while f.readline().strip(): pass
f.write(b'ping\\n'); f.flush()
print(f.readline(), f.readline())"
    );
    world.write("client.py", script);
    let reply = unredacted(
        &mut gate(&world, &server.grants("only \"WEBSOCKET /socket\"")),
        "python3 client.py",
    );
    assert!(
        reply.text.contains("toolgate") && reply.text.contains("ping"),
        "{reply:?}"
    );
    assert_eq!(server.field("authorization"), [TOKEN]);
}

#[test]
fn large_bodies_pass_in_constant_memory_on_one_connection() {
    let mut world = world();
    let server = Server::start(&mut world, "https");
    let mut gate = gate(&world, &server.grants(""));
    let status = format!("/proc/{}/status", gate.process.id());
    let peak_kib = || {
        world
            .sh(&format!("awk '/VmHWM/ {{ print $2 }}' {status}"))
            .trim()
            .parse::<u64>()
            .unwrap()
    };
    gate.bash(&format!("{CURL} {0} {0}", server.url));
    assert_eq!(server.seen()[0]["port"], server.seen()[1]["port"]);
    let before = peak_kib();
    let line = format!(
        "{CURL} {BEARER} {0}/mebibytes/96 | {CURL} {BEARER} -T- {0}/upload",
        server.url
    );
    assert_eq!(gate.bash(&line).text.trim(), format!("{} bytes", 96 << 20));
    assert!(peak_kib() - before < 32 << 10);
}

#[test]
fn web_fetch_logs_in_and_is_held_to_only() {
    let mut world = world();
    let server = Server::start(&mut world, "https");
    let mut gate = gate(&world, &server.grants("only \"GET /echo\""));
    let mut fetch = |path| gate.call("WebFetch", json!({"url": format!("{}{path}", server.url)}));
    assert!(fetch("/echo").text.starts_with("Bearer toolgate"));
    assert!(fetch("/admin").refused("connect", &server.host));
    assert_eq!(server.field("authorization"), [format!("Bearer {TOKEN}")]);
}

#[test]
fn a_learned_policy_keeps_the_secret_and_the_limit() {
    let mut world = world();
    let server = Server::start(&mut world, "https");
    world.write("get.sh", format!("curl -sS {BEARER} {}/a/b", server.url));
    world.run(&policy(&server.grants("only \"GET /a/*\"")), "sh get.sh");
    let learned = world.cli(&["policy", "learn", "--audit", world.log.to_str().unwrap()]);
    for line in [
        "net \"H\" only \"GET /a/*\"\n",
        "secret \"API_TOKEN\" for \"H\"\n",
    ] {
        assert!(
            learned.out.contains(&line.replace('H', &server.host)),
            "{learned:?}"
        );
    }
    assert_eq!(learned.out.matches("net ").count(), 1, "{learned:?}");
}

const SYSTEM_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";

/// How many certificates a command finds in each variable's file, given the user's own variables.
fn certificates<const N: usize>(own: &[(&str, &str)], variables: [&str; N]) -> [usize; N] {
    let mut world = world();
    let server = Server::start(&mut world, "https");
    for (name, value) in own {
        world.env.insert((*name).into(), value.into());
    }
    let mut gate = gate(&world, &server.grants(""));
    variables.map(|name| {
        let reply = gate.bash(&format!("grep -c BEGIN \"${name}\""));
        reply.text.trim().parse().unwrap()
    })
}

#[test]
fn node_keeps_the_systems_roots_if_the_user_gave_it_those() {
    let node = "NODE_EXTRA_CA_CERTS";
    assert_eq!(certificates(&[], [node]), [1]);
    let [given, all] = certificates(&[(node, SYSTEM_ROOTS)], [node, "PIP_CERT"]);
    // `all` also has the test's own authority.
    assert!(given > 1 && given == all - 1, "{given} of {all}");
}

#[test]
fn tools_get_the_roots_that_they_had_and_each_once() {
    let variables = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"];
    // The server's authority is the user's `SSL_CERT_FILE`.
    let [openssl, curl, all] = certificates(&[], variables);
    assert!(
        openssl == 2 && curl == 2 && all > 2,
        "{openssl} {curl} {all}"
    );
    let own = [("SSL_CERT_FILE", SYSTEM_ROOTS)];
    assert_eq!(certificates(&own, variables), [all - 1; 3]);
    let own = [("CURL_CA_BUNDLE", SYSTEM_ROOTS)];
    assert_eq!(certificates(&own, variables), [all; 3]);

    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(SYSTEM_ROOTS, folder.path().join("again.pem")).unwrap();
    let own = [("SSL_CERT_DIR", folder.path().to_str().unwrap())];
    assert_eq!(certificates(&own, variables), [all; 3]);
}

#[test]
fn a_tool_keeps_the_roots_in_its_own_configuration_and_the_proxy_takes_none() {
    let mut world = world();
    let [ours, other] = ["https"; 2].map(|scheme| Server::start(&mut world, scheme));
    world.env.remove("SSL_CERT_FILE");
    let (url, folder) = (&other.url, other.folder.display());
    world.sh(&format!(
        r#"cp ../../outside/ca.pem 'our ca.pem'; git init -q --bare {folder}/r.git
        git config http.{url}.sslCAInfo "$PWD/our ca.pem"
        printf 'cafile = "our ca.pem" ; ours\r\n' >.npmrc
        mkdir -p ~/.config/pip .cargo
        echo "cert: $PWD/our ca.pem" >~/.config/pip/pip.conf
        echo 'http.cainfo = "../../outside/ca.pem"' >.cargo/config.toml"#
    ));
    let mut gate = gate(
        &world,
        &format!("{}\nnet \"{}\"", ours.grants(""), other.host),
    );
    let reply = gate.bash(&format!("git ls-remote https://me:pw@{}/r.git", other.host));
    assert!(!reply.is_error, "{reply:?}");
    // Cargo's is in a file that the call cannot read.
    for (name, is_trusted) in [
        ("npm_config_cafile", true),
        ("PIP_CERT", true),
        ("CARGO_HTTP_CAINFO", false),
        ("SSL_CERT_FILE", false),
    ] {
        let reply = gate.bash(&format!("{CURL} --cacert \"${name}\" {url}"));
        assert_eq!(
            reply.text.trim() == "served",
            is_trusted,
            "{name}: {reply:?}"
        );
    }
    let reply = gate.bash(&format!("{CURL} --cacert $PIP_CERT {BEARER} {}", ours.url));
    assert!(
        reply.text.contains("Nothing was sent") && ours.seen().is_empty(),
        "{reply:?}"
    );
}

#[test]
fn a_tool_keeps_the_roots_in_the_users_own_settings() {
    for (file, setting, variable) in [
        (".npmrc", "cafile", "npm_config_cafile"),
        (".config/pnpm/rc", "cafile", "npm_config_cafile"),
        (".cargo/config", "http.cainfo", "CARGO_HTTP_CAINFO"),
    ] {
        let mut world = world();
        let [ours, other] = ["https"; 2].map(|scheme| Server::start(&mut world, scheme));
        world.env.remove("SSL_CERT_FILE");
        world.env.remove("CARGO_HOME");
        world.sh(&format!(
            r#"cp ../../outside/ca.pem .; mkdir -p ~/.cargo ~/.config/pnpm
            printf '{setting} = "%s"\ntoken = "made-up"\n' "$PWD/ca.pem" >~/{file}"#
        ));
        let grants = format!("{}\nnet \"{}\"", ours.grants(""), other.host);
        let line = format!("{CURL} --cacert \"${variable}\" {}", other.url);
        let reply = gate(&world, &grants).bash(&line);
        assert_eq!(reply.text.trim(), "served", "{file}");
    }
}

#[test]
fn one_tools_file_chooses_no_roots_for_another() {
    let mut world = world();
    let [ours, other] = ["https"; 2].map(|scheme| Server::start(&mut world, scheme));
    world.env.remove("SSL_CERT_FILE");
    world.sh("cp ../../outside/ca.pem .; echo 'sslcainfo ca.pem' >.yarnrc");
    let grants = format!("{}\nnet \"{}\"", ours.grants(""), other.host);
    let reply = gate(&world, &grants).bash(&format!(
        "{CURL} --cacert \"$GIT_SSL_CAINFO\" {}",
        other.url
    ));
    assert!(
        reply.is_error && !reply.text.contains("served"),
        "{reply:?}"
    );
}
