//! What passes through the proxy and the HTTP client.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::*;

#[tokio::test]
async fn a_plain_request_reaches_the_host_that_was_judged() {
    let (port, seen) = server().await;
    let call = call("a.test 127.0.0.1", "127.0.0.1");
    let request = format!(
        "GET http://A.test:{port}/x?y=1 HTTP/1.1\r\nHost: other.test\r\nProxy-Connection: a\r\n\r\n"
    );
    assert!(talk(&call.proxy(), &request).await.ends_with("served"));
    let expected = format!("get /x?y=1 http/1.1\r\nhost: a.test:{port}\r\n\r\n");
    assert_eq!(*seen.lock(), [expected]);
    assert_eq!(call.lookups.lock().len(), 1);
}

#[tokio::test]
async fn a_tunnel_carries_bytes_sent_before_it_opened() {
    let (port, _) = server().await;
    let proxy = call("a.test 127.0.0.1", "127.0.0.1").proxy();
    let request = format!("CONNECT a.test:{port} HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n");
    let reply = talk(&proxy, &request).await;
    assert!(
        reply.starts_with("HTTP/1.1 200") && reply.ends_with("served"),
        "{reply}"
    );
}

#[tokio::test]
async fn each_request_on_a_connection_is_judged() {
    let ((yes, _), (no, seen)) = (server().await, server().await);
    let call = call(&format!("127.0.0.1:{yes}"), "");
    let refusals = Arc::new(AtomicUsize::new(0));
    let count = refusals.clone();
    let on_refusal = Box::new(move || _ = count.fetch_add(1, Ordering::Relaxed));
    let requests = format!(
        "GET http://127.0.0.1:{yes}/ HTTP/1.1\r\n\r\nGET http://127.0.0.1:{no}/ HTTP/1.1\r\n\r\n\
         CONNECT 127.0.0.1:{no} HTTP/1.1\r\n\r\n"
    );
    let reply = talk(&call.network.proxy(on_refusal).unwrap(), &requests).await;
    assert!(reply.contains("servedHTTP/1.1 403"), "{reply}");
    assert!(reply.contains(&format!("refused: connect 127.0.0.1:{no}")));
    assert_eq!(
        (refusals.load(Ordering::Relaxed), seen.lock().len()),
        (2, 0)
    );
}

#[tokio::test]
async fn what_is_no_proxy_request_is_turned_down() {
    let proxy = call("*", "").proxy();
    for line in [
        "GET /",
        "CONNECT a.test",
        "GET ftp://a.test/",
        "\u{16}\u{3}",
    ] {
        let reply = talk(&proxy, &format!("{line} HTTP/1.1\r\n\r\n")).await;
        assert!(reply.starts_with("HTTP/1.1 400"), "{line}: {reply}");
    }
}

#[tokio::test]
async fn connections_wait_for_one_answer() {
    let (port, seen) = server().await;
    let (ask, asked, gate) = approver(true, 0);
    let setup = Setup {
        ask: Some(ask),
        ..Setup::default()
    };
    let call = setup.call();
    let proxy = call.proxy();
    let request = format!("GET http://localhost:{port}/ HTTP/1.1\r\n\r\n");
    let waiting = [send(&proxy, &request).await, send(&proxy, &request).await];
    while asked.lock().is_empty() {
        tokio::task::yield_now().await;
    }
    assert!(seen.lock().is_empty());
    gate.add_permits(1);
    for stream in waiting {
        assert!(read_rest(stream).await.ends_with("served"));
    }
    assert_eq!(*asked.lock(), [format!("localhost:{port}")]);
    assert!(call.network.sandbox.recorder().report().refused.is_empty());
}

#[tokio::test]
async fn everything_goes_through_the_upstream_proxy_with_its_password() {
    let (port, seen) = server().await;
    let upstream = format!("http://me:dummy@127.0.0.1:{port}");
    let setup = Setup {
        net: "a.test",
        upstream: Some(&upstream),
        ..Setup::default()
    };
    let call = setup.call();
    let proxy = call.proxy();
    let plain = talk(&proxy, "GET http://a.test/x HTTP/1.1\r\n\r\n").await;
    let tunnel = talk(&proxy, "CONNECT a.test:443 HTTP/1.1\r\n\r\necho").await;
    assert!(plain.ends_with("served") && tunnel.ends_with("echo"));
    for method in ["TRACE", "trace"] {
        let reply = talk(&proxy, &format!("{method} http://a.test/ HTTP/1.1\r\n\r\n")).await;
        assert!(reply.contains("405"), "{method}: {reply}");
    }
    let url = "http://a.test/y".parse().unwrap();
    call.network
        .send(reqwest::Request::new(Method::GET, url))
        .await
        .unwrap();

    let starts = [
        "get http://a.test/x ",
        "connect a.test:443 ",
        "get http://a.test/y ",
    ];
    assert_eq!(seen.lock().len(), starts.len());
    for (head, start) in seen.lock().iter().zip(starts) {
        assert!(head.starts_with(start), "{head}");
        assert!(
            head.contains("proxy-authorization: basic bwu6zhvtbxk="),
            "{head}"
        );
    }
}

#[tokio::test]
async fn dropping_the_proxy_closes_its_tunnels() {
    let (port, _) = server().await;
    let proxy = call("localhost", "").proxy();
    let mut stream = send(
        &proxy,
        &format!("CONNECT localhost:{port} HTTP/1.1\r\n\r\n"),
    )
    .await;
    assert!(read_head(&mut stream).await.starts_with("HTTP/1.1 200"));
    drop(proxy);
    assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn a_dual_stack_socket_reaches_the_proxy() {
    let proxy = call("", "").proxy();
    assert!(proxy.is_at("[::ffff:127.116.103.1]:3128".parse().unwrap()));
    let mut stream = attach(&proxy, TcpSocket::new_v6().unwrap());
    stream
        .write_all(b"CONNECT a.test:1 HTTP/1.1\r\n\r\n")
        .await
        .unwrap();
    assert!(read_rest(stream).await.starts_with("HTTP/1.1 403"));
}

#[tokio::test]
async fn a_request_goes_to_the_checked_address_and_follows_no_redirect() {
    let (port, seen) = server().await;
    let call = call("a.test 127.0.0.1", "127.0.0.1");
    let url = format!("http://a.test.:{port}/").parse().unwrap();
    let request = reqwest::Request::new(Method::GET, url);
    assert_eq!(call.network.send(request).await.unwrap().status(), 302);
    assert_eq!(seen.lock().len(), 1);
}

#[tokio::test]
async fn dropping_the_proxy_closes_an_upload_that_the_server_does_not_read() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let proxy = call("localhost", "").proxy();
    let head = format!("PUT http://{address}/ HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n");
    let mut stream = send(&proxy, &head).await;
    let (_stalled, outside) = listener.accept().await.unwrap();
    // Fills every buffer on the way.
    let (pause, chunk) = (Duration::from_millis(200), vec![0; 1 << 20]);
    while let Ok(Ok(())) = timeout(pause, stream.write_all(&chunk)).await {}
    drop(proxy);
    let closed = async {
        while !peer::is_abandoned(address, outside) {
            sleep(pause).await;
        }
    };
    timeout(Duration::from_secs(60), closed).await.unwrap();
}
