//! `wasi:http`'s outgoing requests, sent through the call's network.

use std::io;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Body;
use hyper::{Request, Response};
use tokio::sync::Semaphore;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use crate::net::{NetError, Network, root_cause};

/// Requests in flight at once. More wait their turn.
const MAX_REQUESTS: usize = 64;

/// The task that wasmtime expects to drive a connection. reqwest drives its own.
type Driver = Box<dyn Future<Output = Result<(), Error>> + Send>;

pub(super) struct Outgoing {
    network: Network,
    permits: Arc<Semaphore>,
}

impl Outgoing {
    pub fn new(network: Network) -> Self {
        Self {
            network,
            permits: Arc::new(Semaphore::new(MAX_REQUESTS)),
        }
    }
}

impl WasiHttpHooks for Outgoing {
    /// reqwest writes `Host` itself, from the URL that was judged.
    fn set_host_header(&mut self) -> bool {
        false
    }

    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Driver,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Driver), Error>> + Send> {
        let (network, permits) = (self.network.clone(), Arc::clone(&self.permits));
        Box::new(async move {
            let permit = permits.acquire_owned().await;
            let sending = send(&network, request);
            let response = match options.and_then(head_timeout) {
                Some(time) => tokio::time::timeout(time, sending)
                    .await
                    .map_err(|_| Error::HttpResponseTimeout)?,
                None => sending.await,
            }?;
            // wasmtime drops the driver with the response, which releases the permit.
            let driver: Driver = Box::new(async move {
                let _permit = permit;
                std::future::pending().await
            });
            Ok((response, driver))
        })
    }
}

/// How long the guest will wait for a response's head.
fn head_timeout(options: RequestOptions) -> Option<std::time::Duration> {
    let connecting = options.connect_timeout.unwrap_or_default();
    Some(options.first_byte_timeout?.saturating_add(connecting))
}

async fn send(network: &Network, request: Request<WasiBody>) -> Result<Response<WasiBody>, Error> {
    let (head, body) = request.into_parts();
    // CONNECT would open a raw tunnel, and TRACE would echo an upstream proxy's password.
    if matches!(&*head.method.as_str().to_uppercase(), "CONNECT" | "TRACE") {
        return Err(Error::HttpRequestMethodInvalid);
    }
    let url = head.uri.to_string().parse();
    let url = url.map_err(|_| Error::HttpRequestUriInvalid)?;
    let mut request = reqwest::Request::new(head.method, url);
    *request.headers_mut() = head.headers;
    if !body.is_end_stream() {
        *request.body_mut() = Some(reqwest::Body::wrap_stream(body.into_data_stream()));
    }
    let response = Response::from(network.send(request).await.map_err(unreached)?);
    Ok(response.map(|body| body.map_err(failure).boxed_unsync()))
}

fn unreached(error: NetError) -> Error {
    let NetError::Os(error) = error else {
        return Error::HttpRequestDenied;
    };
    match error.downcast() {
        Ok(error) => failure(error),
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Error::ConnectionRefused,
        Err(error) if error.to_string().starts_with("cannot resolve") => Error::DestinationNotFound,
        Err(error) => Error::InternalError(Some(error.to_string())),
    }
}

fn failure(error: reqwest::Error) -> Error {
    let cause = root_cause(&error);
    match cause.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::ConnectionRefused) => Error::ConnectionRefused,
        _ if error.is_timeout() => Error::ConnectionTimeout,
        _ => Error::InternalError(Some(cause.to_string())),
    }
}
