//! What is allowed and refused. Nothing here connects.

use super::*;

#[test]
fn private_addresses_are_known_in_every_form() {
    let private = "0.0.0.0 0.1.2.3 10.1.1.1 100.64.0.1 127.0.0.2 168.63.129.16 169.254.0.9 172.31.0.1 \
        192.0.0.9 192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00::1 ff02::1 \
        ::ffff:10.0.0.1 ::a00:1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1 a.localhost";
    let public =
        "192.0.2.1 172.32.0.1 100.128.0.1 2001:db8::1 64:ff9b::c000:201 2002:c000:201:: a.test";
    for (hosts, expected) in [(private, true), (public, false)] {
        for host in hosts.split_whitespace() {
            assert_eq!(is_private(&Host::parse(host).unwrap()), expected, "{host}");
        }
    }
}

#[tokio::test]
async fn a_refused_name_is_never_looked_up() {
    let call = call("*.example.org:443 example.com:80", "192.0.2.1");
    assert_eq!(call.way_to("A.example.org.").await, "[192.0.2.1:443]");
    assert!(call.way_to("example.com").await.contains("no `net` grant"));
    assert_eq!(*call.lookups.lock(), ["a.example.org"]);
    let expected = [
        ("a.example.org:443".into(), Some("192.0.2.1".into()), true),
        ("example.com:443".into(), None, false),
    ];
    assert_eq!(call.connections(), expected);
}

#[tokio::test]
async fn a_private_address_must_be_named_as_such() {
    for (net, dns, expected) in [
        ("a.test", "10.0.0.7", "private address 10.0.0.7"),
        ("*", "::ffff:127.0.0.1", "private address 127.0.0.1"),
        ("a.test 10.0.0.7:80", "10.0.0.7", "private address"),
        ("a.test 10.0.0.0/8", "10.0.0.7", "[10.0.0.7:443]"),
        ("a.test localhost", "127.0.0.1", "[127.0.0.1:443]"),
        ("a.test", "10.0.0.7 192.0.2.1", "[192.0.2.1:443]"),
        ("a.test", "", "cannot resolve a.test"),
    ] {
        let way = call(net, dns).way_to("a.test").await;
        assert!(way.contains(expected), "{net} at {dns}: {way}");
    }
    assert!(call("*", "").way_to("localhost").await.contains("private"));
    let way = call("127.0.0.1", "").way_to("localhost").await;
    assert_eq!(way, "[127.0.0.1:443]");
}

#[tokio::test]
async fn a_denial_holds_by_name_and_by_address() {
    for (deny, except, expected) in [
        ("*.test", "", "denied by policy:7"),
        ("192.0.2.0/24", "", "denied by policy:7"),
        ("192.0.2.0/24", "192.0.2.1", "[192.0.2.1:443]"),
        ("*", "a.test", "[192.0.2.1:443]"),
        ("*", "b.test", "denied by policy:7"),
    ] {
        let (ask, asked, _) = approver(true, 1);
        let setup = Setup {
            net: "a.test",
            deny,
            except,
            dns: "192.0.2.1",
            upstream: None,
            ask: Some(ask),
        };
        let way = setup.call().way_to("a.test").await;
        assert!(way.contains(expected), "{deny} except {except}: {way}");
        assert!(asked.lock().is_empty());
    }
}

#[test]
fn a_direct_connection_needs_its_address_granted() {
    for (net, address, admitted) in [
        ("127.0.0.1:5432", "127.0.0.1:5432", true),
        ("127.0.0.1:5432", "[::ffff:127.0.0.1]:5432", true),
        ("127.0.0.1:5432", "127.0.0.1:5433", false),
        ("localhost:80", "[::1]:80", true),
        ("*", "192.0.2.1:80", true),
        ("*", "10.0.0.7:80", false),
        ("*", "0.0.0.0:80", false),
        ("a.test", "192.0.2.1:80", false),
    ] {
        let judged = call(net, "").network.admit(address.parse().unwrap());
        assert_eq!(judged.is_ok(), admitted, "{net}: {address}");
    }
}

#[test]
fn only_a_denial_that_names_it_stops_the_sessions_own_server() {
    let own: SocketAddr = "127.0.0.1:8000".parse().unwrap();
    for (deny, admitted) in [("*", true), ("localhost:8000", false)] {
        let setup = Setup {
            deny,
            ..Setup::default()
        };
        assert_eq!(setup.call().network.admit_own(own).is_ok(), admitted);
    }
}

#[test]
fn a_socket_needs_a_grant_that_no_denial_or_protection_covers() {
    let scratch = Scratch::new();
    let path = |text| PathPattern::parse(text, &scratch.places).unwrap();
    let denials = Denials {
        read: vec![denial(vec![path("~/run/no.sock")], vec![])],
        ..Denials::default()
    };
    let mut grant = scratch.grant(Base::Workspace, denials);
    grant.sockets = vec![path("~/run/*"), path("~/.ssh/*"), path("~/.gnupg/agent")];
    let network = Network::new(scratch.sandboxes.sandbox(Arc::new(grant)), None);
    for (name, admitted) in [
        ("run/yes.sock", true),
        ("run/no.sock", false),
        ("other.sock", false),
        (".ssh/agent", false),
        (".gnupg/agent", true),
    ] {
        let judged = network.admit_socket(&scratch.places.home.join(name));
        assert_eq!(judged.is_ok(), admitted, "{name}");
    }
}

#[tokio::test]
async fn a_host_allowed_as_public_is_neither_private_nor_denied() {
    for (host, dns, expected) in [
        ("a.test", "192.0.2.1", "[192.0.2.1:443]"),
        ("a.test", "10.0.0.7", "private address"),
        ("10.0.0.7", "", "private address"),
        ("localhost", "", "private address"),
        ("denied.test", "192.0.2.1", "denied by"),
    ] {
        let setup = Setup {
            deny: "denied.test",
            dns,
            ..Setup::default()
        };
        let call = setup.call();
        let url = format!("https://{host}/page").parse().unwrap();
        call.network.allow_public(&url);
        let way = call.way_to(host).await;
        assert!(way.contains(expected), "{host}: {way}");
        assert!(call.way_to("b.test").await.contains("no `net` grant"));
    }
}

#[tokio::test]
async fn approving_a_name_does_not_approve_a_private_address() {
    let setup = Setup {
        dns: "10.0.0.7",
        ask: Some(approver(true, 1).0),
        ..Setup::default()
    };
    assert!(setup.call().way_to("a.test").await.contains("private"));
}

#[tokio::test]
async fn a_call_asks_once_about_each_host_and_about_only_so_many() {
    let (ask, asked, _) = approver(false, 1);
    let setup = Setup {
        ask: Some(ask),
        ..Setup::default()
    };
    let call = setup.call();
    for number in 0..MAX_QUESTIONS * 4 {
        let way = call.way_to(&format!("h{}.test", number / 2)).await;
        assert!(way.starts_with("refused"), "{way}");
    }
    assert_eq!(asked.lock().len(), MAX_QUESTIONS);
    assert_eq!(asked.lock()[..2], ["h0.test:443", "h1.test:443"]);
}

#[tokio::test]
async fn an_upstream_proxy_gets_no_name_with_a_private_address() {
    for (host, dns, expected) in [
        ("a.test", "192.0.2.1", "upstream"),
        ("a.test", "", "upstream"),
        ("a.test", "192.0.2.1 10.0.0.7", "private address"),
        ("127.0.0.2", "", "[127.0.0.2:443]"),
    ] {
        let setup = Setup {
            net: "a.test 127.0.0.2",
            dns,
            upstream: Some("http://proxy.test:3128"),
            ..Setup::default()
        };
        let way = setup.call().way_to(host).await;
        assert!(way.contains(expected), "{host} at {dns}: {way}");
    }
}

#[tokio::test]
async fn no_grant_leads_to_a_reserved_port_or_tunnel() {
    for (dns, host, is_reserved) in [
        ("127.0.0.1", "a.test", true),
        ("192.0.2.1", "Tunnel.test.", true),
        ("100.64.0.7", "another-name.test", true),
        ("192.0.2.1", "a.test", false),
    ] {
        let call = call("* localhost tunnel.test 100.64.0.0/10", dns);
        let reserved = call.network.reserved();
        reserved.add_port(443).unwrap();
        for tunnel in ["tunnel.test", "100.64.0.7"] {
            reserved
                .add_tunnel(Host::parse(tunnel).unwrap(), 443)
                .unwrap();
        }
        let way = call.way_to(host).await;
        assert_eq!(way.contains("remote page"), is_reserved, "{host}: {way}");
        reserved.clear().unwrap();
        assert_eq!(call.way_to(host).await, format!("[{dns}:443]"));
    }
}

#[test]
fn the_remote_pages_usual_port_is_never_listened_on() {
    let network = call("localhost", "").network;
    assert!(network.admit_listener(Reserved::USUAL_PORT).is_err());
    assert!(network.admit_listener(Reserved::USUAL_PORT + 1).is_ok());
}
