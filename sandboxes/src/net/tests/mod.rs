//! Names resolve only through the resolvers made here, and only loopback servers started here are
//! connected to. Other addresses go no further than the judging.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::FutureExt;
use parking_lot::Mutex;
use reqwest::Method;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use toolgate_policy::grant::{Base, Denial, Denials, PathPattern};
use toolgate_policy::{Grant, Host, HostPattern, Places, Rule};

use super::approvals::MAX_QUESTIONS;
use super::rules::is_private;
use super::*;
use crate::{SandboxSession, SessionOptions};

type Log = Arc<Mutex<Vec<String>>>;

/// A workspace and a home of their own.
pub(crate) struct Scratch {
    pub sandboxes: SandboxSession,
    pub places: Arc<Places>,
    _root: TempDir,
}

impl Scratch {
    pub fn new() -> Self {
        let root = TempDir::new().unwrap();
        let folder = |name: &str| {
            let path = root.path().canonicalize().unwrap().join(name);
            std::fs::create_dir(&path).unwrap();
            path
        };
        let places = Places {
            workspace: folder("work"),
            home: folder("home"),
        };
        let sandboxes = SandboxSession::new(SessionOptions {
            places: places.clone(),
            state_dir: folder("state"),
            cache_dir: folder("cache"),
            env: vec![
                ("BUILD_MODE".into(), "fast".into()),
                ("API_TOKEN".into(), "dummy".into()),
            ],
        });
        Self {
            sandboxes,
            places: Arc::new(places),
            _root: root,
        }
    }

    pub fn grant(&self, base: Base, denials: Denials) -> Grant {
        Grant::builtin(base, self.places.clone(), Arc::new(denials))
    }
}

pub(crate) fn denial<P>(patterns: Vec<P>, except: Vec<P>) -> Denial<P> {
    let rule = Rule {
        file: "policy".into(),
        line: 7,
        text: "deny".into(),
        because: None,
    };
    Denial {
        patterns,
        except,
        rule,
    }
}

pub(crate) fn hosts(patterns: &str) -> Vec<HostPattern> {
    let parse = |text| HostPattern::parse(text).unwrap();
    patterns.split_whitespace().map(parse).collect()
}

/// Answers each request with `served`, and keeps its head. After a CONNECT it echoes.
pub(crate) async fn server() -> (u16, Log) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let seen = Log::default();
    let log = seen.clone();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let head = read_head(&mut stream).await;
            log.lock().push(head.to_lowercase());
            if head.starts_with("CONNECT") {
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
                let (mut from, mut to) = stream.split();
                let _ = tokio::io::copy(&mut from, &mut to).await;
            } else {
                let reply =
                    "HTTP/1.1 302 Found\r\nLocation: /on\r\nContent-Length: 6\r\n\r\nserved";
                let _ = stream.write_all(reply.as_bytes()).await;
                let _ = stream.shutdown().await;
                let _ = stream.read_to_end(&mut Vec::new()).await;
            }
        }
    });
    (port, seen)
}

async fn read_head(stream: &mut (impl tokio::io::AsyncRead + Unpin)) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n")
        && let Ok(byte) = stream.read_u8().await
    {
        head.push(byte.into());
    }
    head
}

#[derive(Default)]
struct Setup<'a> {
    net: &'a str,
    deny: &'a str,
    except: &'a str,
    /// What every name resolves to.
    dns: &'a str,
    upstream: Option<&'a str>,
    ask: Option<Ask>,
}

struct Call {
    network: Network,
    lookups: Log,
    _scratch: Scratch,
}

impl Setup<'_> {
    fn call(self) -> Call {
        let scratch = Scratch::new();
        let denials = Denials {
            net: vec![denial(hosts(self.deny), hosts(self.except))],
            ..Denials::default()
        };
        let mut grant = scratch.grant(Base::Workspace, denials);
        grant.net = hosts(self.net);
        let found = self
            .dns
            .split_whitespace()
            .map(|text| text.parse().unwrap());
        let found: Vec<IpAddr> = found.collect();
        let lookups = Log::default();
        let log = lookups.clone();
        let resolver: Resolver = Arc::new(move |name| {
            log.lock().push(name);
            std::future::ready(Ok(found.clone())).boxed()
        });
        let network = Network::new(scratch.sandboxes.sandbox(Arc::new(grant)), self.ask);
        Call {
            network: network.through(Uplink::new(resolver, self.upstream)),
            lookups,
            _scratch: scratch,
        }
    }
}

fn call(net: &str, dns: &str) -> Call {
    let setup = Setup {
        net,
        dns,
        ..Setup::default()
    };
    setup.call()
}

impl Call {
    /// The addresses that would be connected to, or why none would. Connects to nothing.
    async fn way_to(&self, host: &str) -> String {
        let endpoint = Endpoint::parse(host, 443).unwrap();
        match self.network.route(&endpoint, "https").await {
            Ok(Route::Direct(addresses)) => format!("{addresses:?}"),
            Ok(Route::Upstream(_)) => "upstream".to_owned(),
            Err(error) => error.to_string(),
        }
    }

    fn proxy(&self) -> Proxy {
        self.network.proxy(Box::new(|| ())).unwrap()
    }

    fn connections(&self) -> Vec<(String, Option<String>, bool)> {
        let made = self
            .network
            .sandbox
            .recorder()
            .report()
            .connections
            .into_iter();
        made.map(|c| (c.target, c.address, c.allowed)).collect()
    }
}

fn attach(proxy: &Proxy, socket: TcpSocket) -> TcpStream {
    proxy.attach(socket.as_fd(), proxy.address()).unwrap();
    TcpStream::from_std(socket.as_fd().try_clone_to_owned().unwrap().into()).unwrap()
}

async fn send(proxy: &Proxy, text: &str) -> TcpStream {
    let mut stream = attach(proxy, TcpSocket::new_v4().unwrap());
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

async fn read_rest(mut stream: TcpStream) -> String {
    stream.shutdown().await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    reply
}

async fn talk(proxy: &Proxy, text: &str) -> String {
    read_rest(send(proxy, text).await).await
}

/// An approver who gives `answer` once the semaphore has a permit.
fn approver(answer: bool, permits: usize) -> (Ask, Log, Arc<Semaphore>) {
    let (asked, gate) = (Log::default(), Arc::new(Semaphore::new(permits)));
    let (log, wait) = (asked.clone(), gate.clone());
    let ask: Ask = Arc::new(move |wanted| {
        log.lock().extend(wanted.net);
        wait.clone().acquire_owned().map(move |_| answer).boxed()
    });
    (ask, asked, gate)
}

mod judging;
mod lending;
mod proxying;
