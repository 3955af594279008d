//! The way out of this machine: its resolver, its upstream proxy, and connections through them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::{BoxFuture, FutureExt, select_ok};
use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};
use toolgate_policy::Host;

use super::endpoint::Endpoint;

/// How long an address has to answer before the next one is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Behind an upstream proxy, DNS queries may never be answered.
const OPTIONAL_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// Finds the addresses of a name.
pub type Resolver =
    Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> + Send + Sync>;

/// How names are resolved and whether an upstream proxy is used. The default is the system's
/// resolver, and the proxy that `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` describe.
#[derive(Clone, Default)]
pub struct Uplink {
    resolver: Option<Resolver>,
    proxies: Option<Arc<Matcher>>,
}

impl fmt::Debug for Uplink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Uplink").finish_non_exhaustive()
    }
}

impl Uplink {
    /// Resolves names with `resolver`, and sends everything through the proxy at `upstream`, if any.
    pub fn new(resolver: Resolver, upstream: Option<&str>) -> Self {
        let proxies = Matcher::builder().all(upstream.unwrap_or_default());
        Self {
            resolver: Some(resolver),
            proxies: Some(Arc::new(proxies.build_lossy())),
        }
    }

    /// The upstream proxy for an endpoint, if any. Loopback is reached directly, since on the proxy's machine
    /// it would mean that machine.
    pub(super) fn upstream(&self, endpoint: &Endpoint, scheme: &str) -> Option<Intercept> {
        static ENVIRONMENT: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
        if endpoint.host.is_loopback() {
            return None;
        }
        let uri: Uri = format!("{scheme}://{endpoint}/").parse().ok()?;
        let proxies = self.proxies.as_deref().unwrap_or_else(|| &ENVIRONMENT);
        proxies.intercept(&uri)
    }

    /// Resolves an endpoint to at least one address. IPv4-mapped addresses become IPv4, as the rules expect.
    pub(super) async fn resolve(&self, endpoint: &Endpoint) -> io::Result<Vec<SocketAddr>> {
        let found = match &endpoint.host {
            Host::Address(address) => vec![*address],
            host if host.is_loopback() => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            Host::Name(name) => self.look_up(name).await.map_err(|error| {
                io::Error::new(error.kind(), format!("cannot resolve {name}: {error}"))
            })?,
        };
        let at_port = |address: IpAddr| SocketAddr::new(address.to_canonical(), endpoint.port);
        Ok(found.into_iter().map(at_port).collect())
    }

    pub(super) async fn resolve_if_known(&self, endpoint: &Endpoint) -> Vec<SocketAddr> {
        let found = timeout(OPTIONAL_LOOKUP_TIMEOUT, self.resolve(endpoint)).await;
        found.ok().and_then(Result::ok).unwrap_or_default()
    }

    async fn look_up(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let found: Vec<IpAddr> = match &self.resolver {
            Some(resolver) => resolver(name.to_owned()).await?,
            None => lookup_host((name, 0)).await?.map(|at| at.ip()).collect(),
        };
        if found.is_empty() {
            return Err(io::Error::new(io::ErrorKind::NotFound, "it has no address"));
        }
        Ok(found)
    }
}

/// The way to an endpoint that the policy allows.
#[derive(Debug)]
pub(super) enum Route {
    /// To any of these addresses, which have been checked.
    Direct(Vec<SocketAddr>),
    /// Through the upstream proxy.
    Upstream(Intercept),
}

impl Route {
    /// The endpoint's addresses. Empty through an upstream proxy, which resolves the name itself.
    pub fn addresses(&self) -> &[SocketAddr] {
        match self {
            Self::Direct(addresses) => addresses,
            Self::Upstream(_) => &[],
        }
    }

    /// Connects to the endpoint, or to the upstream proxy.
    pub async fn connect(&self) -> io::Result<TcpStream> {
        let connecting = async {
            match self {
                Self::Direct(addresses) => connect_to_any(addresses).await,
                Self::Upstream(proxy) => connect_to_any(&locate(proxy.uri()).await?).await,
            }
        };
        let stream = timeout(CONNECT_TIMEOUT, connecting).await??;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

/// The upstream proxy is the operator's own choice, so its address is not judged.
async fn locate(proxy: &Uri) -> io::Result<Vec<SocketAddr>> {
    let (Some("http"), Some(host)) = (proxy.scheme_str(), proxy.host()) else {
        let message = format!("the upstream proxy {proxy} is not an http:// one");
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    };
    let port = proxy.port_u16().unwrap_or(80);
    Ok(lookup_host(format!("{host}:{port}")).await?.collect())
}

async fn connect_to_any(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let attempts = addresses.iter().zip(0..).map(|(&address, turn)| {
        async move {
            if turn > 0 {
                sleep(HEAD_START * turn).await;
            }
            TcpStream::connect(address).await
        }
        .boxed()
    });
    if addresses.is_empty() {
        return Err(io::ErrorKind::AddrNotAvailable.into());
    }
    Ok(select_ok(attempts).await?.0)
}
