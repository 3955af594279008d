//! Sends requests on to one endpoint: judged by `only`, with secrets put in and taken back out.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::oneshot;
use toolgate_policy::HostPattern;
use toolgate_policy::grant::{RequestPattern, Secret, SecretSource};

use super::endpoint::Endpoint;
use super::headers::{self, drop_hop_headers};
use super::lenient::Lenient;
use super::mask::Mask;
use super::uplink::Route;
use super::{NetError, Network, peer};
use crate::{Op, Recorder, Refusal, Use};

/// How long the end of a response's chunk is held back, in case it is the start of a secret.
const HOLD_BACK: Duration = Duration::from_secs(1);

/// How long a connection that is no longer used may take to flush its last request.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Large enough that a download costs few system calls.
pub(super) const TUNNEL_BUFFER: usize = 64 << 10;

/// The most headers in one request or response. hyper's default of 100 is below what real servers send.
pub(super) const MAX_HEADERS: usize = 1024;

pub(super) type Body = UnsyncBoxBody<Bytes, io::Error>;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// Without a buffer, TLS reads a few kilobytes at a time.
pub(super) fn buffered<S: Stream>(stream: S) -> BufReader<S> {
    BufReader::with_capacity(TUNNEL_BUFFER, stream)
}

pub(super) fn boxed<B>(body: B) -> Body
where
    B: hyper::body::Body<Data = Bytes, Error: Error + Send + Sync> + Send + 'static,
{
    body.map_err(io::Error::other).boxed_unsync()
}

/// The stream that an HTTP connection becomes after a `CONNECT` or a switch of protocols.
pub(super) async fn upgraded(upgrade: OnUpgrade) -> io::Result<Box<dyn Stream>> {
    let stream = upgrade.await.map_err(io::Error::other)?;
    Ok(Box::new(TokioIo::new(stream)))
}

/// A connection to an endpoint or to the upstream proxy, and where its server runs.
type Link = (Box<dyn Stream>, Server);

/// Keeps an HTTP connection open. It is closed at most [`FLUSH_TIMEOUT`] after the last clone is dropped.
type Lease = Arc<oneshot::Sender<()>>;

/// Where the server of an inspected connection runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Server {
    /// Not on loopback. Also for a connection that is not inspected, and so is sent no secret.
    Elsewhere,
    /// On loopback, outside every sandbox.
    Local,
    /// On loopback, and possibly started by a sandboxed command. Such a server is never sent a secret.
    MaybeSandboxed,
}

/// An endpoint that the policy lets a call reach, and the connection to it.
pub(super) struct Origin<'a> {
    network: &'a Network,
    pub endpoint: Endpoint,
    pub route: Route,
    pub is_tls: bool,
    /// Whether to add the secret as a bearer token to a request that has no `Authorization`.
    pub as_bearer: bool,
    /// A connection that nothing has been sent on.
    pub fresh: Option<Link>,
    /// The outcome of [`Origin::secure_early`], until a request needs it.
    secured: Option<io::Result<Link>>,
    /// A keep-alive connection that can take the next request.
    open: Option<(SendRequest<Body>, Server)>,
    /// The lease on the latest request's connection. The response's body holds a clone.
    lease: Option<Lease>,
    /// The server's end of a WebSocket that it has just agreed to.
    pub upgraded: Option<(OnUpgrade, Mask)>,
}

impl<'a> Origin<'a> {
    pub fn new(network: &'a Network, endpoint: Endpoint, route: Route) -> Self {
        Self {
            network,
            endpoint,
            route,
            is_tls: false,
            as_bearer: false,
            fresh: None,
            secured: None,
            open: None,
            lease: None,
            upgraded: None,
        }
    }

    /// The `only` patterns for this endpoint, by its name or by any of its addresses. Empty means no limit.
    pub fn limits(&self) -> Vec<&'a RequestPattern> {
        let (grant, Endpoint { host, port }) = (self.network.sandbox.grant(), &self.endpoint);
        let covers = |pattern: &HostPattern| {
            let mut addresses = self.route.addresses().iter();
            pattern.covers(host, *port) || addresses.any(|it| pattern.names(&it.ip().into(), *port))
        };
        let limits = grant.only.iter().filter(|only| covers(&only.host));
        limits.flat_map(|only| &only.requests).collect()
    }

    /// Whether the proxy must read the requests, for a `secret` or an `only`.
    pub fn is_inspected(&self) -> bool {
        self.network.inspects(&self.endpoint) || !self.limits().is_empty()
    }

    /// Connects. Through an upstream proxy, `tunnel` also sends it a `CONNECT` to the endpoint.
    pub async fn connect(&mut self, tunnel: bool) -> io::Result<Link> {
        let stream = self.route.connect().await?;
        let (server, client) = (stream.peer_addr()?, stream.local_addr()?);
        let is_local = matches!(self.route, Route::Direct(_)) && server.ip().is_loopback();
        let server = match is_local && self.is_inspected() {
            false => Server::Elsewhere,
            true if peer::is_outside(server, client) => Server::Local,
            true => Server::MaybeSandboxed,
        };
        let stream = match &self.route {
            Route::Upstream(proxy) if tunnel => {
                tunnel_through(stream, &self.endpoint, proxy).await?
            }
            _ => Box::new(stream),
        };
        Ok((stream, server))
    }

    /// Sends one request, and gives its response as a command may see it.
    pub async fn send(&mut self, request: Request<Body>) -> Result<Response<Body>, NetError> {
        let (mut head, body) = request.into_parts();
        let has_body = !body.is_end_stream();
        let is_websocket =
            headers::is_websocket(&head.headers) && head.method == Method::GET && !has_body;
        drop_hop_headers(&mut head.headers);
        self.judge(&head, is_websocket)?;
        self.network.note_unswapped(&head.headers, &self.endpoint);
        let (broker, endpoint) = (&self.network.broker, self.endpoint.clone());
        // For an endpoint with a secret, `judge` has checked `Host`.
        let site = headers::host(&head.headers).unwrap_or_else(|| endpoint.host.clone());
        let credentials = broker
            .credentials((&endpoint.host, endpoint.port), &site, head.uri.path())
            .await;
        let credentials = credentials.map_err(|why| self.refuse(&head, &why))?;
        let (mut sender, server) = self.sender(&head, !credentials.is_empty()).await?;

        let (mut mask, mut lent) = (Mask::default(), Vec::new());
        let sent = &mut head.headers;
        if self.is_tls || (server != Server::Elsewhere && endpoint.host.is_loopback()) {
            lent = headers::lend(sent, &credentials, self.as_bearer, &mut mask);
        } else if let Some(credential) = credentials.first() {
            let name = &credential.secret.name;
            self.recorder().hint(format!(
                "A request to {endpoint} was sent without the secret {name}, which needs HTTPS."
            ));
        }
        if !mask.is_empty() {
            // A secret cannot be masked in a compressed response.
            headers::set(sent, header::ACCEPT_ENCODING, "identity");
            sent.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        }
        let is_last = has_body && !self.limits().is_empty();
        if is_websocket {
            headers::upgrade_to_websocket(sent);
        } else if is_last {
            // A server that ignores the body would parse it as a second, unjudged request (request smuggling).
            headers::set(sent, header::CONNECTION, "close");
        }
        self.address(&mut head)?;
        lent.iter().for_each(|secret| self.note_use(secret));

        let response = sender.send_request(Request::from_parts(head, body)).await;
        let response = response.map_err(io::Error::other)?;
        self.open = (!is_last).then_some((sender, server));
        if !is_readable(&response, is_websocket, !lent.is_empty()) {
            let message = format!(
                "{endpoint} answered in a form that toolgate cannot read, and did not ask for"
            );
            return Err(io::Error::other(message).into());
        }
        // The body can outlive `self`. The lease rides in `map_err`, which keeps the body's size hint.
        let lease = self.lease.clone();
        let hold_lease = move |error| {
            let _held = &lease;
            error
        };
        let response = self.mask_response(response, mask);
        Ok(response.map(|body| body.map_err(hold_lease).boxed_unsync()))
    }

    /// Takes the secrets out of a response. For a WebSocket, keeps the mask for the messages to come.
    fn mask_response(&mut self, mut response: Response<Incoming>, mask: Mask) -> Response<Body> {
        *response.version_mut() = Version::HTTP_11;
        let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        drop_hop_headers(response.headers_mut());
        if mask.is_empty() && !is_switching {
            return response.map(boxed);
        }
        mask.headers(response.headers_mut());
        // A server may quote the request in its status line too.
        response.extensions_mut().remove::<ReasonPhrase>();
        if is_switching {
            headers::upgrade_to_websocket(response.headers_mut());
            self.upgraded = Some((upgrade::on(&mut response), mask));
            return response.map(|_| Body::default());
        }
        let masked = |body| StreamBody::new(mask.frames(BodyStream::new(body), HOLD_BACK));
        response.map(|body| boxed(masked(body)))
    }

    fn judge(&self, head: &Parts, is_websocket: bool) -> Result<(), Refusal> {
        if !self.is_inspected() {
            return Ok(());
        }
        let limits = self.limits();
        if let Some(why) = headers::misdirection(head, &self.endpoint, !limits.is_empty()) {
            return Err(self.refuse(head, &why));
        }
        // TRACE, and TRACK on IIS, are answered with the request itself.
        let method = head.method.as_str();
        if matches!(&*method.to_uppercase(), "CONNECT" | "TRACE" | "TRACK") {
            return Err(self.refuse(head, "the method is not passed on"));
        }
        // A WebSocket starts as a GET, but its messages can ask for anything.
        let method = if is_websocket { "WEBSOCKET" } else { method };
        let target = head.uri.path_and_query().map_or("", |it| it.as_str());
        if let Some(limit) = limits.iter().find(|limit| limit.matches(method, target)) {
            let (request, target) = (limit.to_string(), self.endpoint.to_string());
            self.recorder().used(Use::Only { request, target });
        } else if !limits.is_empty() {
            let listed: Vec<_> = limits.iter().map(|limit| format!("\"{limit}\"")).collect();
            let mut why = format!("the host may be sent only {}", listed.join(", "));
            if let Some(ambiguity) = RequestPattern::ambiguity(target) {
                why = format!("the host has an `only`, and {ambiguity}");
            } else if is_websocket {
                why += ", and a WebSocket needs the method WEBSOCKET";
            }
            return Err(self.refuse(head, &why));
        }
        Ok(())
    }

    /// A connection that is ready for a request.
    async fn sender(
        &mut self,
        head: &Parts,
        has_secret: bool,
    ) -> Result<(SendRequest<Body>, Server), NetError> {
        if let Some((mut sender, server)) = self.open.take()
            && sender.ready().await.is_ok()
        {
            return Ok((sender, server));
        }
        let needs_tls = self.is_tls && self.secured.is_none();
        let (mut stream, server) = match (self.secured.take(), self.fresh.take()) {
            (Some(secured), _) => secured.map_err(|error| self.tls_failed(error))?,
            (None, Some(link)) => link,
            (None, None) => self.connect(self.is_tls).await?,
        };
        if has_secret && server == Server::MaybeSandboxed {
            let why = "its server may be running in a sandbox, and so is not sent a secret";
            return Err(self.refuse(head, why).into());
        }
        if needs_tls {
            let secured = self.secure(stream).await;
            stream = secured.map_err(|error| self.tls_failed(error))?;
        }
        let (sender, lease) = handshake(Lenient::new(stream)).await?;
        self.lease = Some(lease);
        Ok((sender, server))
    }

    fn tls_failed(&self, error: io::Error) -> io::Error {
        let endpoint = &self.endpoint;
        let message = format!("Nothing was sent to {endpoint}, since TLS with it failed: {error}");
        self.recorder().hint(message.clone());
        io::Error::other(message)
    }

    /// Does the server's TLS handshake while the command's is under way, which saves a round trip.
    /// A server that may be in a sandbox is not waited for, since the request may well be refused.
    #[cfg(feature = "http")]
    pub async fn secure_early(&mut self) {
        let is_clear = |(_, server): &mut Link| *server != Server::MaybeSandboxed;
        if let Some((stream, server)) = self.fresh.take_if(is_clear) {
            self.secured = Some(self.secure(stream).await.map(|stream| (stream, server)));
        }
    }

    #[cfg(feature = "http")]
    async fn secure(&mut self, stream: Box<dyn Stream>) -> io::Result<Box<dyn Stream>> {
        let name = self.endpoint.bare_host().try_into();
        let name = name.map_err(io::Error::other)?;
        let config = self.network.sandbox.session().authority()?.client()?;
        let connecting = tokio_rustls::TlsConnector::from(config).connect(name, buffered(stream));
        let stream = tokio::time::timeout(super::uplink::CONNECT_TIMEOUT, connecting).await??;
        Ok(Box::new(stream))
    }

    #[cfg(not(feature = "http"))]
    async fn secure(&mut self, _: Box<dyn Stream>) -> io::Result<Box<dyn Stream>> {
        Err(io::Error::other(
            "toolgate was built without its `http` feature",
        ))
    }

    /// Rewrites the request's target and `Host` to the endpoint that was judged, so that a server with many
    /// virtual hosts cannot be asked for one that was not granted.
    fn address(&self, head: &mut Parts) -> io::Result<()> {
        let mut authority = match (self.is_tls, self.endpoint.port) {
            (false, 80) | (true, 443) => self.endpoint.host.to_string(),
            _ => self.endpoint.to_string(),
        };
        // Keep the command's `Host`, which `judge` has checked: for a direct connection it is the only name.
        if self.is_inspected()
            && let Some(Ok(named)) = head.headers.get(header::HOST).map(HeaderValue::to_str)
        {
            authority = named.to_owned();
        }
        let query = head.uri.query().map(|query| format!("?{query}"));
        let mut target = format!("{}{}", head.uri.path(), query.unwrap_or_default());
        if let (Route::Upstream(proxy), false) = (&self.route, self.is_tls) {
            target = match self.is_inspected() {
                true => format!("http://{}{target}", self.endpoint),
                false => format!("http://{authority}{target}"),
            };
            authorize(&mut head.headers, proxy);
        }
        // Normalize the framing, so that the proxy and the server cannot disagree on where the body ends.
        if head.headers.contains_key(header::TRANSFER_ENCODING) {
            headers::set(&mut head.headers, header::TRANSFER_ENCODING, "chunked");
            head.headers.remove(header::CONTENT_LENGTH);
        }
        head.version = Version::HTTP_11;
        head.uri = target.parse().map_err(io::Error::other)?;
        let authority = authority.try_into().map_err(io::Error::other)?;
        head.headers.insert(header::HOST, authority);
        Ok(())
    }

    fn note_use(&self, secret: &Secret) {
        let from = match &secret.source {
            SecretSource::Variable => None,
            SecretSource::File(file) => Some(file.to_string()),
            SecretSource::Git => Some("git".into()),
        };
        let (name, target) = (secret.name.clone(), self.endpoint.to_string());
        self.recorder().used(Use::Secret { name, from, target });
    }

    fn recorder(&self) -> &Recorder {
        self.network.sandbox.recorder()
    }

    /// Records a refused request. The query is left out, since it may hold a credential of the command's own.
    fn refuse(&self, head: &Parts, why: &str) -> Refusal {
        let why = format!(
            "{} {:.300} was not sent: {why}",
            head.method,
            head.uri.path()
        );
        self.network
            .refuse_outright(Op::Connect, &self.endpoint, why)
    }
}

/// Refuses a protocol switch that was not asked for, and compressed content that could hide an echoed secret.
fn is_readable(response: &Response<Incoming>, wants_websocket: bool, sent_secret: bool) -> bool {
    let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if is_switching && !(wants_websocket && headers::is_websocket(response.headers())) {
        return false;
    }
    let has_content = is_switching || !response.body().is_end_stream();
    !(has_content && sent_secret && is_compressed(response.headers()))
}

fn is_compressed(headers: &HeaderMap) -> bool {
    let is_other = |name, plain: &str| {
        let mut values = headers.get_all(name).iter();
        values.any(|value| {
            !value.is_empty() && !value.as_bytes().eq_ignore_ascii_case(plain.as_bytes())
        })
    };
    is_other(header::CONTENT_ENCODING, "identity")
        || is_other(header::TRANSFER_ENCODING, "chunked")
        || headers.contains_key(header::SEC_WEBSOCKET_EXTENSIONS)
}

/// Has the upstream proxy open a tunnel.
async fn tunnel_through(
    stream: impl Stream + 'static,
    endpoint: &Endpoint,
    proxy: &Intercept,
) -> io::Result<Box<dyn Stream>> {
    let request = Request::connect(endpoint.to_string()).header(header::HOST, endpoint.to_string());
    let mut request = request.body(Body::default()).map_err(io::Error::other)?;
    authorize(request.headers_mut(), proxy);
    let (mut sender, _lease) = handshake(stream).await?;
    let response = sender.send_request(request).await;
    let response = response.map_err(io::Error::other)?;
    if !response.status().is_success() {
        let message = format!("the upstream proxy answered {}", response.status());
        return Err(io::Error::other(message));
    }
    upgraded(upgrade::on(response)).await
}

/// Starts HTTP on a stream. Left to itself, hyper would keep the socket until its last request is flushed,
/// which is forever if the server has stopped reading.
async fn handshake(stream: impl Stream + 'static) -> io::Result<(SendRequest<Body>, Lease)> {
    let (sender, connection) = http1::Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_headers(MAX_HEADERS)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    let (lease, released) = oneshot::channel();
    let expired = async {
        let _ = released.await;
        tokio::time::sleep(FLUSH_TIMEOUT).await;
    };
    tokio::spawn(async {
        tokio::select! {
            _ = connection.with_upgrades() => {}
            () = expired => {}
        }
    });
    Ok((sender, Arc::new(lease)))
}

fn authorize(headers: &mut HeaderMap, proxy: &Intercept) {
    if let Some(credentials) = proxy.basic_auth() {
        headers.insert(header::PROXY_AUTHORIZATION, credentials.clone());
    }
}
