//! Secrets for a host that is not loopback by name.

use rustls::pki_types::ServerName;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use toolgate_policy::grant::{Secret, SecretSource};

use super::*;
use crate::tls::{ADDING, Authority};

const VALUE: &str = "made-up-value-4bn6vc1zk8";

/// A call with a secret for `a.test`, which leads to loopback or through `upstream`. Its roots are in `ca.pem`.
fn lending(scratch: &Scratch, upstream: Option<&str>) -> Network {
    let home = &scratch.places.home;
    let session = SandboxSession::new(SessionOptions {
        places: (*scratch.places).clone(),
        state_dir: home.join("state"),
        cache_dir: home.join("cache"),
        env: vec![
            ("T".into(), VALUE.into()),
            ("SSL_CERT_FILE".into(), home.join("ca.pem").into()),
        ],
    });
    let mut grant = scratch.grant(Base::Workspace, Denials::default());
    grant.net = hosts("a.test 127.0.0.1");
    grant.secrets = vec![Secret {
        name: "T".into(),
        source: SecretSource::Variable,
        hosts: hosts("a.test"),
    }];
    let resolver: Resolver =
        Arc::new(|_| std::future::ready(Ok(vec![[127, 0, 0, 1].into()])).boxed());
    Network::new(session.sandbox(Arc::new(grant)), None).through(Uplink::new(resolver, upstream))
}

fn dummy() -> String {
    String::from_utf8(crate::secrets::dummy("T", VALUE.as_bytes())).unwrap()
}

#[tokio::test]
async fn plain_http_carries_only_the_dummy() {
    let (scratch, (port, seen)) = (Scratch::new(), server().await);
    let network = lending(&scratch, None);
    let request = format!(
        "GET http://a.test:{port}/ HTTP/1.1\r\nKey: {}\r\n\r\n",
        dummy()
    );
    talk(&network.proxy(Box::new(|| ())).unwrap(), &request).await;
    assert!(seen.lock()[0].contains(&dummy()));
    let hints = network.sandbox.recorder().report().hints;
    assert!(hints.iter().any(|hint| hint.contains("needs HTTPS")));
}

#[tokio::test]
async fn tls_through_an_upstream_proxy_carries_the_value_if_the_name_is_right() {
    for (certified, is_sent) in [("a.test", true), ("b.test", false)] {
        let (scratch, listener) = (
            Scratch::new(),
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
        );
        let network = lending(
            &scratch,
            Some(&format!("http://{}", listener.local_addr().unwrap())),
        );
        let options = network.sandbox.options();
        let public = Authority::new(options).unwrap();
        std::fs::write(
            scratch.places.home.join("ca.pem"),
            public.bundle(ADDING, options),
        )
        .unwrap();
        let upstream = tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            assert!(
                read_head(&mut stream)
                    .await
                    .starts_with("CONNECT a.test:443")
            );
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let mut stream = TlsAcceptor::from(public.server(certified).unwrap())
                .accept(stream)
                .await
                .ok()?;
            Some(read_head(&mut stream).await)
        });

        // The client trusts the session's authority, as a command does.
        let bundle = network
            .sandbox
            .session()
            .authority()
            .unwrap()
            .bundle(ADDING, options);
        std::fs::write(scratch.places.home.join("ca.pem"), bundle).unwrap();
        let client = TlsConnector::from(Authority::new(options).unwrap().client().unwrap());
        let proxy = network.proxy(Box::new(|| ())).unwrap();
        let mut tunnel = send(&proxy, "CONNECT a.test:443 HTTP/1.1\r\n\r\n").await;
        read_head(&mut tunnel).await;
        let mut opened = client
            .connect(ServerName::try_from("a.test").unwrap(), tunnel)
            .await
            .unwrap();
        let request = format!("GET / HTTP/1.1\r\nHost: a.test\r\nKey: {}\r\n\r\n", dummy());
        opened.write_all(request.as_bytes()).await.unwrap();
        assert_eq!(
            upstream.await.unwrap().map(|head| head.contains(VALUE)),
            is_sent.then_some(true)
        );
    }
}
