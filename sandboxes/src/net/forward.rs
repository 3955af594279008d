//! The proxy's side of HTTP: tunnels for `CONNECT`, and plain requests passed on.

use std::convert::Infallible;
use std::io;

use bytes::Bytes;
use http_body_util::{Either, Empty, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade, Upgraded};
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;

use super::endpoint::Endpoint;
use super::uplink::Route;
use super::{NetError, Network};

/// Large enough that a download costs few system calls.
const TUNNEL_BUFFER: usize = 64 << 10;

/// Headers that describe one hop. hyper itself frames each hop's body.
const HOP_HEADERS: &[&str] = &[
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

type Reply = Response<Either<Incoming, Full<Bytes>>>;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// A tunnel that starts once the response to its `CONNECT` has been sent.
struct Tunnel {
    near: OnUpgrade,
    far: Box<dyn Stream>,
}

pub(super) struct Forwarder {
    pub network: Network,
    pub on_refusal: Box<dyn Fn() + Send + Sync>,
}

impl Forwarder {
    /// Serves one connection of a command. Its failures are the command's to notice.
    pub async fn serve(&self, stream: TcpStream) {
        let tunnel = Mutex::new(None);
        let service = service_fn(|request| async {
            let reply = self.answer(request, &tunnel).await;
            Ok::<_, Infallible>(reply.unwrap_or_else(|error| self.explain(&error)))
        });
        let _ = hyper::server::conn::http1::Builder::new()
            .preserve_header_case(true)
            .half_close(true)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
            .await;
        if let Some(Tunnel { near, mut far }) = tunnel.into_inner()
            && let Ok(near) = near.await
        {
            let near = &mut TokioIo::new(near);
            let _ =
                copy_bidirectional_with_sizes(near, &mut far, TUNNEL_BUFFER, TUNNEL_BUFFER).await;
        }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        tunnel: &Mutex<Option<Tunnel>>,
    ) -> Result<Reply, NetError> {
        let Some(endpoint) = destination(&request) else {
            let advice = "this is a proxy: send CONNECT host:port, or a whole http:// URL";
            return Ok(text(StatusCode::BAD_REQUEST, advice));
        };
        if request.method() != Method::CONNECT {
            let route = self.network.route(&endpoint, "http").await?;
            return Ok(pass_on(request, &endpoint, &route).await?);
        }
        let route = self.network.route(&endpoint, "https").await?;
        let stream = route.connect().await?;
        let far: Box<dyn Stream> = match &route {
            Route::Direct(_) => Box::new(stream),
            Route::Upstream(proxy) => Box::new(dig(stream, &endpoint, proxy).await?),
        };
        let near = upgrade::on(request);
        *tunnel.lock() = Some(Tunnel { near, far });
        Ok(Response::new(Either::Right(Full::default())))
    }

    fn explain(&self, error: &NetError) -> Reply {
        let status = match error {
            NetError::Refused(_) => {
                (self.on_refusal)();
                StatusCode::FORBIDDEN
            }
            NetError::Os(_) => StatusCode::BAD_GATEWAY,
        };
        text(status, &error.to_string())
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

/// Sends a plain request on, addressed to exactly the endpoint that was judged.
async fn pass_on(
    mut request: Request<Incoming>,
    endpoint: &Endpoint,
    route: &Route,
) -> io::Result<Reply> {
    let authority = match endpoint.port {
        80 => endpoint.host.to_string(),
        _ => endpoint.to_string(),
    };
    let path = request.uri().path();
    let query = request.uri().query().map(|query| format!("?{query}"));
    let mut target = format!("{path}{}", query.unwrap_or_default());
    drop_hop_headers(request.headers_mut());
    // TRACE is answered with the request itself, which would hold the upstream proxy's password.
    if request.method() == Method::TRACE {
        return Ok(text(
            StatusCode::METHOD_NOT_ALLOWED,
            "TRACE is not passed on",
        ));
    }
    if let Route::Upstream(proxy) = route {
        target = format!("http://{authority}{target}");
        authorize(request.headers_mut(), proxy);
    }
    address(&mut request, &target, &authority)?;
    let mut response = exchange(route.connect().await?, request).await?;
    drop_hop_headers(response.headers_mut());
    Ok(response.map(Either::Left))
}

/// Has the upstream proxy open a tunnel.
async fn dig(
    stream: TcpStream,
    endpoint: &Endpoint,
    proxy: &Intercept,
) -> io::Result<TokioIo<Upgraded>> {
    let mut request = Request::new(Empty::<Bytes>::new());
    *request.method_mut() = Method::CONNECT;
    let authority = endpoint.to_string();
    address(&mut request, &authority, &authority)?;
    authorize(request.headers_mut(), proxy);
    let response = exchange(stream, request).await?;
    if !response.status().is_success() {
        let message = format!("the upstream proxy answered {}", response.status());
        return Err(io::Error::other(message));
    }
    let far = upgrade::on(response).await.map_err(io::Error::other)?;
    Ok(TokioIo::new(far))
}

/// One request on a connection of its own, which ends when the response is read or dropped.
async fn exchange<B>(stream: TcpStream, request: Request<B>) -> io::Result<Response<Incoming>>
where
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: std::error::Error + Send + Sync,
{
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await.map_err(io::Error::other)
}

/// The `Host` header is overwritten, or a shared server could be made to serve a site that was not granted.
fn address<B>(request: &mut Request<B>, target: &str, authority: &str) -> io::Result<()> {
    *request.uri_mut() = target.parse::<Uri>().map_err(io::Error::other)?;
    let host = HeaderValue::from_str(authority).map_err(io::Error::other)?;
    request.headers_mut().insert(header::HOST, host);
    Ok(())
}

fn authorize(headers: &mut HeaderMap, proxy: &Intercept) {
    if let Some(credentials) = proxy.basic_auth() {
        headers.insert(header::PROXY_AUTHORIZATION, credentials.clone());
    }
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    for name in HOP_HEADERS {
        headers.remove(*name);
    }
}

fn text(status: StatusCode, message: &str) -> Reply {
    let mut reply = Response::new(Either::Right(format!("toolgate: {message}\n").into()));
    *reply.status_mut() = status;
    let plain = HeaderValue::from_static("text/plain; charset=utf-8");
    reply.headers_mut().insert(header::CONTENT_TYPE, plain);
    reply
}
