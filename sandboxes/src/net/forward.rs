//! Serves a command's connection to the proxy: plain requests, opaque tunnels and intercepted tunnels.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use http_body_util::Full;
use hyper::body::{Frame, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::codec::{BytesCodec, FramedRead};

use super::endpoint::Endpoint;
use super::helper::HelperService;
use super::mask::Mask;
use super::origin::{Body, MAX_HEADERS, Origin, Stream, TUNNEL_BUFFER, boxed, buffered, upgraded};
use super::uplink::Route;
use super::{NetError, Network};
use crate::Op;

/// The first byte of a TLS connection.
const TLS_HANDSHAKE: u8 = 22;
/// How long the end of a WebSocket's message is held back, in case it is the start of a secret.
const WEBSOCKET_HOLD_BACK: Duration = Duration::from_millis(5);
/// How long a command may go on sending after its last answer.
const LINGER: Duration = Duration::from_secs(30);

/// The state of one connection from a command. In this file, `inside` is the stream to the command and
/// `outside` the stream to the server.
#[derive(Default)]
struct ClientState<'a> {
    /// Where the latest request went.
    origin: Option<Origin<'a>>,
    /// Set if that request was a `CONNECT` or opened a WebSocket. Yields the raw stream after the response.
    inside: Option<OnUpgrade>,
    /// Whether the requests arrive through a tunnel to `origin`, and so cannot choose another endpoint.
    in_tunnel: bool,
}

pub(super) struct Forwarder {
    pub network: Network,
    pub helper: HelperService,
    pub on_refusal: Box<dyn Fn() + Send + Sync>,
}

impl Forwarder {
    /// Serves a connection to the proxy's address. The command sees an error only as a closed connection.
    pub async fn serve(&self, stream: impl Stream + 'static) -> io::Result<()> {
        match self
            .serve_requests(Box::new(stream), ClientState::default())
            .await?
        {
            Some((inside, origin)) => self.carry(inside, origin).await,
            None => Ok(()),
        }
    }

    /// Serves a direct connection to an address that has been admitted, but has a `secret` or an `only`.
    pub async fn intercept(
        &self,
        stream: impl Stream + 'static,
        address: SocketAddr,
    ) -> io::Result<()> {
        let mut origin = Origin::new(&self.network, address.into(), Route::Direct(vec![address]));
        origin.fresh = Some(origin.connect(true).await?);
        self.carry(Box::new(stream), origin).await
    }

    /// Answers requests until the connection ends or becomes a tunnel, which is returned.
    async fn serve_requests<'a>(
        &'a self,
        stream: Box<dyn Stream>,
        state: ClientState<'a>,
    ) -> io::Result<Option<(Box<dyn Stream>, Origin<'a>)>> {
        let state = Mutex::new(state);
        let service = service_fn(|request| async {
            let reply = self.answer(request, &mut *state.lock().await).await;
            Ok::<_, Infallible>(reply.unwrap_or_else(|error| self.explain(&error)))
        });
        let mut connection = hyper::server::conn::http1::Builder::new()
            .preserve_header_case(true)
            .half_close(true)
            .max_headers(MAX_HEADERS)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        (&mut connection).await.map_err(io::Error::other)?;
        if let Some(mut ended) = connection.into_parts().map(|parts| parts.io.into_inner()) {
            drop(state);
            // Drain any unfinished upload. Closing with unread data sends a TCP reset, which can discard the
            // response before the command has read it.
            let _ = timeout(LINGER, tokio::io::copy(&mut ended, &mut tokio::io::sink())).await;
            return Ok(None);
        }
        let state = state.into_inner();
        let Some((mut origin, inside)) = state.origin.zip(state.inside) else {
            return Ok(None);
        };
        let inside = upgraded(inside).await?;
        match origin.upgraded.take() {
            Some((outside, mask)) => relay_websocket(inside, upgraded(outside).await?, mask)
                .await
                .map(|()| None),
            None => Ok(Some((inside, origin))),
        }
    }

    async fn answer<'a>(
        &'a self,
        mut request: Request<Incoming>,
        state: &mut ClientState<'a>,
    ) -> Result<Response<Body>, NetError> {
        let origin = match (&mut state.origin, destination(&request)) {
            (Some(origin), _) if state.in_tunnel => origin,
            (_, None) => {
                let (status, answer) = self.helper.answer(&self.network, request).await?;
                return Ok(reply(status, answer));
            }
            // TRACE echoes the request, with the upstream proxy's password. Some proxies ignore a method's case.
            _ if request.method().as_str().eq_ignore_ascii_case("TRACE") => {
                let text = "toolgate: TRACE is not passed on\n";
                return Ok(reply(StatusCode::METHOD_NOT_ALLOWED, text));
            }
            (slot, Some(endpoint)) => {
                let is_tunnel = request.method() == Method::CONNECT;
                let scheme = if is_tunnel { "https" } else { "http" };
                let route = self.network.route(&endpoint, scheme).await?;
                let origin = slot.insert(Origin::new(&self.network, endpoint, route));
                if is_tunnel {
                    origin.fresh = Some(origin.connect(true).await?);
                    state.inside = Some(upgrade::on(request));
                    return Ok(Response::default());
                }
                origin
            }
        };
        let inside = upgrade::on(&mut request);
        let response = origin.send(request.map(boxed)).await?;
        state.inside = origin.upgraded.is_some().then_some(inside);
        Ok(response)
    }

    /// Carries a tunnel. For an inspected endpoint, the first bytes tell TLS and HTTP from other protocols.
    async fn carry(&self, inside: Box<dyn Stream>, mut origin: Origin<'_>) -> io::Result<()> {
        let (outside, server) = origin.fresh.take().ok_or(io::ErrorKind::NotConnected)?;
        if !origin.is_inspected() {
            return relay(inside, outside).await;
        }
        let (mut inside, mut outside) = (buffered(inside), tokio::io::BufReader::new(outside));
        let start = tokio::select! {
            start = inside.fill_buf() => start?,
            // A server that speaks first is neither TLS nor HTTP, and a NUL passes for neither.
            _ = outside.fill_buf() => &[0],
        };
        origin.is_tls = start.first() == Some(&TLS_HANDSHAKE);
        if !origin.is_tls && !is_http(start) {
            if origin.limits().is_empty() {
                return relay(inside, outside).await;
            } else if !start.is_empty() {
                let why = "it has an `only`, so it may be sent nothing but HTTP/1";
                self.refuse_tunnel(&origin, why);
            }
            return Ok(());
        }
        origin.fresh = Some((Box::new(outside), server));
        let inside: Box<dyn Stream> = match origin.is_tls {
            true => self.open_tls(inside, &mut origin).await?,
            false => Box::new(inside),
        };
        let state = ClientState {
            origin: Some(origin),
            inside: None,
            in_tunnel: true,
        };
        self.serve_requests(inside, state).await.map(drop)
    }

    /// Terminates a command's TLS, with a certificate for the endpoint from the session's authority.
    #[cfg(feature = "http")]
    async fn open_tls(
        &self,
        inside: impl Stream + 'static,
        origin: &mut Origin<'_>,
    ) -> io::Result<Box<dyn Stream>> {
        use futures_util::FutureExt;

        let hello = tokio_rustls::LazyConfigAcceptor::new(Default::default(), inside).await?;
        // A direct connection to `localhost` arrives as an address, so the name is recovered from SNI.
        if origin.endpoint.host.is_loopback()
            && let Some(name) = hello.client_hello().server_name()
            && let Some(named) = Endpoint::parse(name, origin.endpoint.port)
            && named.host.is_loopback()
            && self.network.inspects(&named)
        {
            origin.endpoint = named;
        }
        let (sandbox, endpoint) = (&self.network.sandbox, origin.endpoint.clone());
        let config = sandbox
            .session()
            .authority()?
            .server(&endpoint.bare_host())?;
        let accepting = async { hello.into_stream(config).await };
        // The handshake with the server is polled first, so that its round trip overlaps the command's.
        let both = tokio::try_join!(biased; origin.secure_early().map(Ok), accepting);
        let ((), opened) = both.inspect_err(|error| {
            let hint = format!(
                "A program gave up on TLS with {endpoint} ({error}). toolgate reads that connection, so the program must \
                 speak HTTP/1.1 and trust the roots in $SSL_CERT_FILE."
            );
            sandbox.recorder().hint(hint);
        })?;
        Ok(Box::new(opened))
    }

    #[cfg(not(feature = "http"))]
    async fn open_tls(
        &self,
        _: impl Stream,
        origin: &mut Origin<'_>,
    ) -> io::Result<Box<dyn Stream>> {
        let why = "`secret` and `only` need toolgate's `http` feature for HTTPS";
        self.refuse_tunnel(origin, why);
        Err(io::ErrorKind::Unsupported.into())
    }

    fn refuse_tunnel(&self, origin: &Origin<'_>, why: &str) {
        self.network
            .refuse_outright(Op::Connect, &origin.endpoint, why);
        (self.on_refusal)();
    }

    fn explain(&self, error: &NetError) -> Response<Body> {
        let status = match error {
            NetError::Refused(_) => {
                (self.on_refusal)();
                StatusCode::FORBIDDEN
            }
            NetError::Os(_) => StatusCode::BAD_GATEWAY,
        };
        reply(status, format!("toolgate: {error}\n"))
    }
}

fn destination(request: &Request<Incoming>) -> Option<Endpoint> {
    let uri = request.uri();
    let port = match (request.method(), uri.scheme_str()) {
        (&Method::CONNECT, None) => uri.port_u16()?,
        (&Method::CONNECT, Some(_)) => return None,
        (_, Some("http")) => uri.port_u16().unwrap_or(80),
        _ => return None,
    };
    Endpoint::parse(uri.host()?, port)
}

/// Whether a connection starts with a method and a path. `PRI *`, which starts HTTP/2, has no path.
fn is_http(start: &[u8]) -> bool {
    let method = start
        .iter()
        .copied()
        .take_while(u8::is_ascii_uppercase)
        .count();
    method > 0 && matches!(start.get(method..), Some([] | [b' '] | [b' ', b'/', ..]))
}

pub(super) async fn relay(mut inside: impl Stream, mut outside: impl Stream) -> io::Result<()> {
    copy_bidirectional_with_sizes(&mut inside, &mut outside, TUNNEL_BUFFER, TUNNEL_BUFFER)
        .await
        .map(drop)
}

/// Relays a WebSocket. A server's payloads are neither XOR-masked nor compressed, so secrets can be replaced in
/// the byte stream without parsing frames.
async fn relay_websocket(inside: impl Stream, outside: impl Stream, mask: Mask) -> io::Result<()> {
    let ((mut from_inside, mut to_inside), (from_outside, mut to_outside)) =
        (tokio::io::split(inside), tokio::io::split(outside));
    let outward = async {
        tokio::io::copy(&mut from_inside, &mut to_outside).await?;
        to_outside.shutdown().await
    };
    let inward = async {
        let chunks = FramedRead::with_capacity(from_outside, BytesCodec::new(), TUNNEL_BUFFER);
        let frames = chunks.map_ok(|chunk| Frame::data(chunk.freeze()));
        let mut frames = std::pin::pin!(mask.frames(frames, WEBSOCKET_HOLD_BACK));
        while let Some(frame) = frames.next().await {
            let data = frame?.into_data().unwrap_or_default();
            to_inside.write_all(&data).await?;
            to_inside.flush().await?;
        }
        to_inside.shutdown().await
    };
    // End of input from the server ends both directions. End of input from the command does not.
    tokio::select! {
        Err(error) = outward => Err(error),
        ended = inward => ended,
    }
}

fn reply(status: StatusCode, text: impl Into<bytes::Bytes>) -> Response<Body> {
    let mut reply = Response::new(boxed(Full::new(text.into())));
    *reply.status_mut() = status;
    let plain = HeaderValue::from_static("text/plain; charset=utf-8");
    reply.headers_mut().insert(header::CONTENT_TYPE, plain);
    reply
}
