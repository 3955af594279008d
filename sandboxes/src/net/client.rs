//! HTTP requests that toolgate makes itself, as opposed to those that it passes on for a command.

use std::error::Error;
use std::io;

use http_body_util::BodyExt;
use hyper::header::{HeaderValue, USER_AGENT};
use reqwest::ResponseBuilderExt;
use url::Url;

use super::endpoint::Endpoint;
use super::origin::{Origin, boxed};
use super::uplink::{CONNECT_TIMEOUT, Route};
use super::{NetError, Network};

const NAME: &str = concat!("toolgate/", env!("CARGO_PKG_VERSION"));

impl Network {
    /// Sends a request, only to addresses that have been checked, and follows no redirect. As for a
    /// command, `only` holds, and a secret takes the place of its dummy in the headers.
    pub async fn send(&self, request: reqwest::Request) -> Result<reqwest::Response, NetError> {
        self.deliver(request, false).await
    }

    /// [`Network::send`], with the host's secret as a bearer token if it has one.
    pub async fn send_logged_in(
        &self,
        request: reqwest::Request,
    ) -> Result<reqwest::Response, NetError> {
        self.deliver(request, true).await
    }

    async fn deliver(
        &self,
        request: reqwest::Request,
        as_bearer: bool,
    ) -> Result<reqwest::Response, NetError> {
        let url = request.url().clone();
        let endpoint = Endpoint::of(&url)?;
        let route = self.route(&endpoint, url.scheme()).await?;
        let mut origin = Origin::new(self, endpoint, route);
        if !origin.is_inspected() {
            self.note_unswapped(request.headers(), &origin.endpoint);
            let response = origin.route.client(&url)?.execute(request).await;
            return Ok(response.map_err(io::Error::other)?);
        }
        (origin.is_tls, origin.as_bearer) = (url.scheme() == "https", as_bearer);
        let mut request =
            hyper::Request::<reqwest::Body>::try_from(request).map_err(io::Error::other)?;
        let name = HeaderValue::from_static(NAME);
        request.headers_mut().entry(USER_AGENT).or_insert(name);
        let response = origin.send(request.map(boxed)).await?;
        let mut response = response.map(|it| reqwest::Body::wrap_stream(it.into_data_stream()));
        // reqwest keeps a response's URL in an extension that only its builder can make.
        let with_url = hyper::Response::builder().url(url);
        let extensions = with_url.extensions_ref().cloned().unwrap_or_default();
        response.extensions_mut().extend(extensions);
        Ok(response.into())
    }
}

impl Route {
    /// A client that takes this route to `url`.
    fn client(&self, url: &Url) -> io::Result<reqwest::Client> {
        let mut builder = http_client()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        if url.scheme() == "http" {
            // Loading the system's roots takes milliseconds, and fails where there are none.
            builder = builder.tls_certs_only([]);
        }
        let builder = match self {
            Self::Direct(addresses) => {
                builder.resolve_to_addrs(url.host_str().unwrap_or_default(), addresses)
            }
            Self::Upstream(upstream) => {
                let proxy = reqwest::Proxy::all(upstream.uri().to_string());
                let proxy = proxy.map_err(io::Error::other)?;
                builder.proxy(match upstream.basic_auth() {
                    Some(credentials) => proxy.custom_http_auth(credentials.clone()),
                    None => proxy,
                })
            }
        };
        builder.build().map_err(io::Error::other)
    }
}

/// The builder for every HTTP client in toolgate, with TLS set up. It applies no network policy.
pub fn http_client() -> reqwest::ClientBuilder {
    // Installing fails if an embedding program has installed a provider already, which is then used.
    let _ = crate::tls::provider().install_default();
    reqwest::Client::builder().user_agent(NAME)
}

/// The innermost cause of a failed request. The outer errors add only the URL, which may hold a password.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}
