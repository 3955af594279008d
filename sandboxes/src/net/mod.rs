//! Which endpoints a call may reach, and the proxy that takes commands there.
//!
//! A [`Network`] is the one judge of endpoints, for the supervisor, the [`Proxy`], WebFetch and
//! plugins. It judges a name before looking it up, so that a refused name never reaches DNS. It
//! then judges each address that the name leads to, and only those that pass are connected to.
//!
//! A command's connection is accepted in `proxy`, served in `forward`, and sent on by `origin`. A
//! tunnel is carried unread unless its host has a `secret` or an `only`. Then `origin` judges each
//! request, and `headers` puts the secrets in.

mod approvals;
#[cfg(feature = "http")]
mod client;
mod echo;
mod endpoint;
mod forward;
mod headers;
mod helper;
mod hints;
mod lenient;
mod mask;
mod origin;
mod peer;
mod proxy;
mod reserved;
mod rules;
#[cfg(feature = "ssh")]
mod ssh;
#[cfg(test)]
pub(crate) mod tests;
mod uplink;

use std::fmt::{self, Display};
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use toolgate_policy::{HostPattern, Permissions};
use url::Url;

use self::approvals::Approvals;
#[cfg(feature = "http")]
pub use self::client::{http_client, root_cause};
use self::endpoint::Endpoint;
pub use self::proxy::Proxy;
pub use self::reserved::Reserved;
use self::rules::Objection;
pub use self::rules::is_private;
use self::uplink::Route;
pub use self::uplink::{Resolver, Uplink};
use crate::broker::Broker;
#[cfg(feature = "http")]
pub use crate::tls::provider as tls_provider;
use crate::{Connection, Op, Refusal, Sandbox};

/// Asks whether a running call may have more than its grant: one `host:port`, or signing.
pub type Ask = Arc<dyn Fn(Permissions) -> BoxFuture<'static, bool> + Send + Sync>;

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

impl From<Refusal> for NetError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// What one call may connect to. Every answer goes to the sandbox's recorder. Clones share the hosts approved so far.
#[derive(Clone)]
pub struct Network {
    sandbox: Sandbox,
    approvals: Arc<Approvals>,
    broker: Arc<Broker>,
    /// Extra hosts that count as having a `net` grant. Only the copy that routes an SSH connection has any.
    ssh_hosts: Vec<HostPattern>,
    uplink: Uplink,
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network").finish_non_exhaustive()
    }
}

impl Network {
    /// Applies the grant of `sandbox`. `ask` is consulted for a host that is neither granted nor denied.
    pub fn new(sandbox: Sandbox, ask: Option<Ask>) -> Self {
        Self {
            broker: Arc::new(Broker::new(sandbox.clone())),
            ssh_hosts: Vec::new(),
            sandbox,
            approvals: Arc::new(Approvals::new(ask)),
            uplink: Uplink::default(),
        }
    }

    /// The sandbox whose grant this network applies.
    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// Replaces the system's resolver and the environment's upstream proxy.
    #[must_use]
    pub fn through(self, uplink: Uplink) -> Self {
        Self { uplink, ..self }
    }

    /// Lets this call reach a URL's host and port, unless they are denied or lead to a private address.
    pub fn allow_public(&self, url: &Url) {
        if let Ok(endpoint) = Endpoint::of(url) {
            self.approvals.allow_public(endpoint);
        }
    }

    /// Judges a direct connection to an address, without waiting. If [`Network::must_intercept`]
    /// holds, the connection may then be made only by way of the proxy.
    pub fn admit(&self, address: SocketAddr) -> Result<(), Refusal> {
        let endpoint = Endpoint::from(address);
        self.record_outcome(&endpoint, self.judge_host(&endpoint))
    }

    /// Whether a direct connection to an address must be read, for a `secret` or an `only`.
    pub fn must_intercept(&self, address: SocketAddr) -> bool {
        self.inspects(&address.into())
    }

    /// The dummy of each of the grant's secrets, under its name.
    pub fn dummies(&self) -> Vec<(std::ffi::OsString, std::ffi::OsString)> {
        self.broker.dummies()
    }

    /// Judges a connection to one of the session's own servers, which needs no grant.
    pub fn admit_own(&self, address: SocketAddr) -> Result<(), Refusal> {
        let endpoint = Endpoint::from(address);
        self.record_outcome(&endpoint, self.judge_own(&endpoint))
    }

    /// Judges listening on a TCP port.
    pub(crate) fn admit_listener(&self, port: u16) -> Result<(), Refusal> {
        if port != Reserved::USUAL_PORT && !self.reserved().has_port(port) {
            return Ok(());
        }
        let target = format!("port {port}, as a server");
        Err(self.refuse_outright(Op::Connect, &target, Objection::Reserved))
    }

    /// Judges a connection to the Unix socket at a path whose symlinks are resolved.
    pub fn admit_socket(&self, path: &Path) -> Result<(), Refusal> {
        self.record_outcome(&path.display(), self.judge_socket(path))
    }

    /// Judges a URL's host as it is written, asking if need be. Looks nothing up, and notes only a refusal.
    pub async fn permits(&self, url: &Url) -> Result<(), NetError> {
        Ok(self.permit(&Endpoint::of(url)?).await?)
    }

    fn inspects(&self, Endpoint { host, port }: &Endpoint) -> bool {
        let grant = self.sandbox.grant();
        let has_secret = grant.secrets.iter().any(|it| it.is_for(host, *port));
        has_secret || grant.requests_to(host, *port).next().is_some()
    }

    /// This network, as if `hosts` had a `net` grant.
    #[cfg(feature = "ssh")]
    fn granting(&self, hosts: &[HostPattern]) -> Self {
        Self {
            ssh_hosts: hosts.to_vec(),
            approvals: Arc::new(Approvals::new(None)),
            ..self.clone()
        }
    }

    /// Judges an endpoint and then its addresses, records the outcome, and returns the route to take.
    async fn route(&self, endpoint: &Endpoint, scheme: &str) -> Result<Route, NetError> {
        self.permit(endpoint).await?;
        let Some(upstream) = self.uplink.upstream(endpoint, scheme) else {
            let found = self.uplink.resolve(endpoint).await;
            let found = found.inspect_err(|_| self.note(endpoint, None, true))?;
            let allowed = self.keep_allowed(endpoint, found)?;
            self.note(endpoint, allowed.first().copied(), true);
            return Ok(Route::Direct(allowed));
        };
        // The upstream proxy picks the address, so one refused address refuses the endpoint. A name that does
        // not resolve here is let through: networks behind a proxy often have no public DNS.
        for address in self.uplink.resolve_if_known(endpoint).await {
            self.keep_allowed(endpoint, vec![address])?;
        }
        self.note(endpoint, None, true);
        Ok(Route::Upstream(upstream))
    }

    async fn permit(&self, endpoint: &Endpoint) -> Result<(), Refusal> {
        match self.judge_host(endpoint) {
            Err(why) if why.is_grantable() && self.approvals.ask(Some(endpoint)).await => Ok(()),
            judged => judged.map_err(|objection| self.refuse(endpoint, None, &objection)),
        }
    }

    /// The addresses of a permitted host that may be connected to, or why none may.
    fn keep_allowed(
        &self,
        endpoint: &Endpoint,
        mut addresses: Vec<SocketAddr>,
    ) -> Result<Vec<SocketAddr>, Refusal> {
        let mut objected = None;
        addresses.retain(|address| match self.judge_address(endpoint, address.ip()) {
            Ok(()) => true,
            Err(why) => {
                objected = Some((*address, why));
                false
            }
        });
        match objected {
            Some((address, objection)) if addresses.is_empty() => {
                Err(self.refuse(endpoint, Some(address), &objection))
            }
            _ => Ok(addresses),
        }
    }

    fn reserved(&self) -> Reserved {
        Reserved::new(&self.sandbox.options().state_dir)
    }

    fn record_outcome(
        &self,
        target: &dyn Display,
        judged: Result<(), Objection>,
    ) -> Result<(), Refusal> {
        judged.map_err(|objection| self.refuse(target, None, &objection))?;
        self.note(target, None, true);
        Ok(())
    }

    fn refuse(
        &self,
        target: &dyn Display,
        address: Option<SocketAddr>,
        why: &Objection,
    ) -> Refusal {
        self.note(target, address, false);
        self.record(Op::Connect, target, why, why.is_grantable())
    }

    /// Notes a refusal that no grant request could lift.
    fn refuse_outright(&self, op: Op, target: &dyn Display, why: impl Display) -> Refusal {
        self.record(op, target, why, false)
    }

    fn record(&self, op: Op, target: &dyn Display, why: impl Display, grantable: bool) -> Refusal {
        let refusal = Refusal {
            op,
            target: target.to_string(),
            why: why.to_string(),
            grantable,
        };
        self.sandbox.recorder().refused(refusal.clone());
        refusal
    }

    fn note(&self, target: &dyn Display, address: Option<SocketAddr>, allowed: bool) {
        self.sandbox.recorder().connection(Connection {
            target: target.to_string(),
            address: address.map(|address| address.ip().to_string()),
            allowed,
        });
    }
}
