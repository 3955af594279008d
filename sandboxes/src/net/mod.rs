//! Which endpoints a call may reach, and the proxy that takes commands there.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::{Refusal, Walls};

/// Asks whether a call may reach a `host:port` that its grant does not name.
pub type AskHost = Arc<dyn Fn(String) -> BoxFuture<'static, bool> + Send + Sync>;

/// Why an endpoint was not reached.
#[derive(Debug, thiserror::Error)]
pub enum NetError {
    /// The policy refused it. The refusal has been noted.
    #[error("refused: {0}")]
    Refused(Refusal),
    /// It failed as it would have with no sandbox.
    #[error(transparent)]
    Os(#[from] io::Error),
}

/// One call's reach. Every answer is noted in the walls' watch. Clones share the hosts approved so far.
#[derive(Clone)]
pub struct Network;

impl std::fmt::Debug for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Network").finish_non_exhaustive()
    }
}

impl Network {
    /// The reach of `walls`' grant. `ask` is consulted for a host that is neither granted nor denied.
    pub fn new(walls: Walls, ask: Option<AskHost>) -> Self {
        todo!()
    }

    /// Judges a direct connection to an address, without waiting.
    pub fn admit(&self, address: SocketAddr) -> Result<(), Refusal> {
        todo!()
    }

    /// A client that reaches only this endpoint, at addresses that have been checked, and follows no redirect.
    pub async fn client(&self, host: &str, port: u16) -> Result<reqwest::Client, NetError> {
        todo!()
    }

    /// Starts this call's proxy. `on_refusal` is called after each connection that it refuses.
    pub fn proxy(&self, on_refusal: Box<dyn Fn() + Send + Sync>) -> io::Result<Proxy> {
        todo!()
    }
}

/// An HTTP and CONNECT proxy on loopback. Dropping it closes its connections.
#[derive(Debug)]
pub struct Proxy;

impl Proxy {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        todo!()
    }

    /// The variables that point programs to it.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        todo!()
    }
}

/// The start of every HTTP client in toolgate, with TLS set up. It checks no address.
pub fn http_client() -> reqwest::ClientBuilder {
    // An embedding program may have chosen a provider already, and then that one serves.
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().user_agent(concat!("toolgate/", env!("CARGO_PKG_VERSION")))
}
