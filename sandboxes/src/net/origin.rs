//! Sends requests on to one endpoint: judged by `only`, with secrets put in and taken back out.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Empty, StreamBody};
use hyper::body::Body as _;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use toolgate_policy::grant::{RequestPattern, Secret, SecretSource};

use super::endpoint::Endpoint;
use super::headers::{self, drop_hop_headers};
use super::mask::Mask;
use super::uplink::Route;
use super::{NetError, Network, peer};
use crate::{Op, Refusal, Use};

/// How long the last word of a response's chunk waits for the rest of a secret.
const PATIENCE: Duration = Duration::from_secs(1);

/// Large enough that a download costs few system calls.
pub(super) const TUNNEL_BUFFER: usize = 64 << 10;

pub(super) type Body = UnsyncBoxBody<Bytes, io::Error>;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// Without a buffer, TLS reads a few kilobytes at a time.
pub(super) fn buffered<S: Stream>(stream: S) -> BufReader<S> {
    BufReader::with_capacity(TUNNEL_BUFFER, stream)
}

/// A connection to an endpoint, or to the upstream proxy.
pub(super) struct Link {
    pub stream: Box<dyn Stream>,
    /// Set if it ends on this machine's loopback, and then to whether the server is outside every sandbox.
    pub local: Option<bool>,
}

/// An endpoint that the policy lets a call reach, and the connection to it.
pub(super) struct Origin<'a> {
    network: &'a Network,
    pub endpoint: Endpoint,
    pub route: Route,
    pub is_tls: bool,
    /// Whether to send a secret as a bearer token, unasked.
    pub as_bearer: bool,
    /// A connection that nothing has been sent on.
    pub fresh: Option<Link>,
    /// The outcome of [`Origin::secure_early`], until a request needs it.
    secured: Option<io::Result<Link>>,
    /// One that is in use, and whether it is on loopback.
    open: Option<(SendRequest<Body>, bool)>,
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
            upgraded: None,
        }
    }

    /// What `only` limits it to, by its name or by any of its addresses. Empty if nothing does.
    pub fn limits(&self) -> Vec<&'a RequestPattern> {
        let (grant, Endpoint { host, port }) = (self.network.sandbox.grant(), &self.endpoint);
        let by_address = self
            .route
            .addresses()
            .iter()
            .map(|address| address.ip().into());
        let covers = |pattern: &toolgate_policy::HostPattern| {
            pattern.covers(host, *port)
                || by_address
                    .clone()
                    .any(|address| pattern.names(&address, *port))
        };
        grant
            .only
            .iter()
            .filter(|only| covers(&only.host))
            .flat_map(|only| &only.requests)
            .collect()
    }

    /// Whether its requests must be read, for a `secret` or an `only`.
    pub fn is_inspected(&self) -> bool {
        self.network.inspects(&self.endpoint) || !self.limits().is_empty()
    }

    /// Connects. With an upstream proxy, `tunnel` has that connect onward too.
    pub async fn connect(&mut self, tunnel: bool) -> io::Result<Link> {
        let stream = self.route.connect().await?;
        let (server, client) = (stream.peer_addr()?, stream.local_addr()?);
        let is_local = matches!(self.route, Route::Direct(_)) && server.ip().is_loopback();
        Ok(Link {
            local: (is_local && self.is_inspected()).then(|| peer::is_outside(server, client)),
            stream: match &self.route {
                Route::Upstream(proxy) if tunnel => dig(stream, &self.endpoint, proxy).await?,
                _ => Box::new(stream),
            },
        })
    }

    /// Sends one request, and gives its response as a command may see it.
    pub async fn send(&mut self, request: Request<Body>) -> Result<Response<Body>, NetError> {
        let (mut head, body) = request.into_parts();
        let has_body = !body.is_end_stream();
        let is_websocket = headers::is_websocket(&head.headers) && !has_body;
        drop_hop_headers(&mut head.headers);
        self.judge(&head)?;
        self.network.note_strays(&head.headers, &self.endpoint);
        let (network, Endpoint { host, port }) = (self.network, self.endpoint.clone());
        let credentials = network
            .broker
            .credentials(&host, port, head.uri.path())
            .await;
        let credentials = credentials.map_err(|why| self.refuse(&head, why))?;

        let (mut sender, is_local) = self.sender(&head, !credentials.is_empty()).await?;
        let (mut mask, mut lent) = (Mask::default(), Vec::new());
        if self.is_tls || (is_local && host.is_loopback()) {
            lent = headers::lend(&mut head.headers, &credentials, self.as_bearer, &mut mask);
        } else if let Some(credential) = credentials.first() {
            let name = &credential.secret.name;
            self.hint(format!(
                "A request to {} was sent without the secret {name}, which needs HTTPS.",
                self.endpoint
            ));
        }
        if !mask.is_empty() {
            // A value could not be found in what is compressed.
            head.headers.insert(
                header::ACCEPT_ENCODING,
                HeaderValue::from_static("identity"),
            );
            head.headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        }
        let is_last = has_body && !self.limits().is_empty();
        if is_websocket {
            headers::upgrade_to_websocket(&mut head.headers);
        } else if is_last {
            // A server that ignores a body would read it as the next request, which nobody has judged.
            head.headers
                .insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        self.address(&mut head)?;
        lent.iter().for_each(|secret| self.note_use(secret));

        let mut response = sender
            .send_request(Request::from_parts(head, body))
            .await
            .map_err(io::Error::other)?;
        self.open = (!is_last).then_some((sender, is_local));
        *response.version_mut() = Version::HTTP_11;
        let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let is_expected =
            !is_switching || (is_websocket && headers::is_websocket(response.headers()));
        if !is_expected || (!lent.is_empty() && is_compressed(response.headers())) {
            let message = format!(
                "{} answered in a form that toolgate cannot read, and did not ask for",
                self.endpoint
            );
            return Err(io::Error::other(message).into());
        }
        drop_hop_headers(response.headers_mut());
        if mask.is_empty() && !is_switching {
            return Ok(response.map(|body| body.map_err(io::Error::other).boxed_unsync()));
        }
        mask.headers(response.headers_mut());
        // A server may quote the request in its status line too.
        response
            .extensions_mut()
            .remove::<hyper::ext::ReasonPhrase>();
        if is_switching {
            headers::upgrade_to_websocket(response.headers_mut());
            self.upgraded = Some((upgrade::on(&mut response), mask));
            return Ok(response.map(|_| Body::default()));
        }
        let masked = |body| StreamBody::new(mask.frames(BodyStream::new(body), PATIENCE));
        Ok(response.map(|body| masked(body).map_err(io::Error::other).boxed_unsync()))
    }

    fn judge(&self, head: &Parts) -> Result<(), Refusal> {
        if !self.is_inspected() {
            return Ok(());
        }
        let limits = self.limits();
        if let Some(why) = headers::misdirection(head, &self.endpoint, !limits.is_empty()) {
            return Err(self.refuse(head, why));
        }
        // TRACE, and TRACK on IIS, are answered with the request itself.
        if ["CONNECT", "TRACE", "TRACK"]
            .iter()
            .any(|method| method.eq_ignore_ascii_case(head.method.as_str()))
        {
            return Err(self.refuse(head, "the method is not passed on".into()));
        }
        let target = head
            .uri
            .path_and_query()
            .map_or("", |target| target.as_str());
        match limits
            .iter()
            .find(|limit| limit.matches(head.method.as_str(), target))
        {
            Some(limit) => {
                let (request, target) = (limit.to_string(), self.endpoint.to_string());
                self.network
                    .sandbox
                    .recorder()
                    .used(Use::Only { request, target });
            }
            None if limits.is_empty() => {}
            None => {
                let listed: Vec<_> = limits.iter().map(|limit| format!("\"{limit}\"")).collect();
                return Err(self.refuse(
                    head,
                    format!("the host may be sent only {}", listed.join(", ")),
                ));
            }
        }
        Ok(())
    }

    /// A connection that is ready for a request, and whether it is on loopback.
    async fn sender(
        &mut self,
        head: &Parts,
        has_secret: bool,
    ) -> Result<(SendRequest<Body>, bool), NetError> {
        if let Some((mut sender, is_local)) = self.open.take()
            && sender.ready().await.is_ok()
        {
            return Ok((sender, is_local));
        }
        let secured = match self.secured.take() {
            Some(secured) => secured,
            None => {
                let link = match self.fresh.take() {
                    Some(link) => link,
                    None => self.connect(self.is_tls).await?,
                };
                if has_secret && link.local == Some(false) {
                    let why = "its server may be running in a sandbox, and so is not sent a secret";
                    return Err(self.refuse(head, why.into()).into());
                }
                match self.is_tls {
                    true => self.secure(link).await,
                    false => Ok(link),
                }
            }
        };
        let Link { stream, local } = secured.map_err(|error| {
            let endpoint = &self.endpoint;
            let message =
                format!("Nothing was sent to {endpoint}, since TLS with it failed: {error}");
            self.hint(message.clone());
            io::Error::other(message)
        })?;
        Ok((handshake(stream).await?, local.is_some()))
    }

    /// Does the server's TLS handshake while the command's is under way, which saves a round trip.
    /// A server that may be in a sandbox is left for `sender` to judge.
    #[cfg(feature = "http")]
    pub async fn secure_early(&mut self) {
        if let Some(link) = self.fresh.take_if(|link| link.local != Some(false)) {
            self.secured = Some(self.secure(link).await);
        }
    }

    #[cfg(feature = "http")]
    async fn secure(&mut self, Link { stream, local }: Link) -> io::Result<Link> {
        let name = self
            .endpoint
            .bare_host()
            .try_into()
            .map_err(io::Error::other)?;
        let config = self.network.sandbox.session().authority()?.client()?;
        let connecting = tokio_rustls::TlsConnector::from(config).connect(name, buffered(stream));
        let stream =
            Box::new(tokio::time::timeout(super::uplink::CONNECT_TIMEOUT, connecting).await??);
        Ok(Link { stream, local })
    }

    #[cfg(not(feature = "http"))]
    async fn secure(&mut self, _: Link) -> io::Result<Link> {
        Err(io::Error::other(
            "toolgate was built without its `http` feature",
        ))
    }

    /// Addresses a request to exactly the endpoint that was judged. Otherwise a shared server could
    /// be made to serve a site that was not granted.
    fn address(&self, head: &mut Parts) -> io::Result<()> {
        let mut authority = match (self.is_tls, self.endpoint.port) {
            (false, 80) | (true, 443) => self.endpoint.host.to_string(),
            _ => self.endpoint.to_string(),
        };
        // A direct connection knows only the address, and the name in the request has been checked.
        if self.is_inspected()
            && let Some(Ok(named)) = head.headers.get(header::HOST).map(HeaderValue::to_str)
        {
            authority = named.to_owned();
        }
        let query = head.uri.query().map(|query| format!("?{query}"));
        let mut target = format!("{}{}", head.uri.path(), query.unwrap_or_default());
        if let (Route::Upstream(proxy), false) = (&self.route, self.is_tls) {
            target = format!(
                "http://{}{target}",
                if self.is_inspected() {
                    self.endpoint.to_string()
                } else {
                    authority.clone()
                }
            );
            authorize(&mut head.headers, proxy);
        }
        // Both ends must agree on where the body stops, so its framing is spelled one way.
        if head.headers.contains_key(header::TRANSFER_ENCODING) {
            head.headers.insert(
                header::TRANSFER_ENCODING,
                HeaderValue::from_static("chunked"),
            );
            head.headers.remove(header::CONTENT_LENGTH);
        }
        head.version = Version::HTTP_11;
        head.uri = target.parse().map_err(io::Error::other)?;
        head.headers.insert(
            header::HOST,
            authority.try_into().map_err(io::Error::other)?,
        );
        Ok(())
    }

    fn note_use(&self, secret: &Secret) {
        let from = match &secret.source {
            SecretSource::Variable => None,
            SecretSource::File(file) => Some(file.to_string()),
            SecretSource::Git => Some("git".into()),
        };
        let (name, target) = (secret.name.clone(), self.endpoint.to_string());
        self.network
            .sandbox
            .recorder()
            .used(Use::Secret { name, from, target });
    }

    fn hint(&self, text: String) {
        self.network.sandbox.recorder().hint(text);
    }

    /// The query is left out, since it may hold a credential of the command's own.
    fn refuse(&self, head: &Parts, why: String) -> Refusal {
        let path: String = head.uri.path().chars().take(300).collect();
        self.network.refuse_outright(
            Op::Connect,
            &self.endpoint,
            format!("{} {path} was not sent: {why}", head.method),
        )
    }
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
async fn dig(
    stream: impl Stream + 'static,
    endpoint: &Endpoint,
    proxy: &Intercept,
) -> io::Result<Box<dyn Stream>> {
    let request = Request::builder()
        .method(Method::CONNECT)
        .uri(endpoint.to_string())
        .header(header::HOST, endpoint.to_string());
    let mut request = request
        .body(Empty::new().map_err(io::Error::other).boxed_unsync())
        .map_err(io::Error::other)?;
    authorize(request.headers_mut(), proxy);
    let response = handshake(stream)
        .await?
        .send_request(request)
        .await
        .map_err(io::Error::other)?;
    if !response.status().is_success() {
        return Err(io::Error::other(format!(
            "the upstream proxy answered {}",
            response.status()
        )));
    }
    Ok(Box::new(TokioIo::new(
        upgrade::on(response).await.map_err(io::Error::other)?,
    )))
}

/// The connection ends once the sender and its last response have been dropped.
async fn handshake(stream: impl Stream + 'static) -> io::Result<SendRequest<Body>> {
    let (sender, connection) = http1::Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

fn authorize(headers: &mut HeaderMap, proxy: &Intercept) {
    if let Some(credentials) = proxy.basic_auth() {
        headers.insert(header::PROXY_AUTHORIZATION, credentials.clone());
    }
}
