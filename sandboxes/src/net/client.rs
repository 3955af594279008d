//! HTTP requests that toolgate makes itself, as opposed to those that it passes on for a command.

use std::error::Error;
use std::io;

use url::Url;

use super::endpoint::Endpoint;
use super::uplink::{CONNECT_TIMEOUT, Route};
use super::{NetError, Network};

impl Network {
    /// A request that goes only to addresses that have been checked, and follows no redirect.
    pub async fn request(
        &self,
        method: reqwest::Method,
        url: Url,
    ) -> Result<reqwest::RequestBuilder, NetError> {
        let route = self.route(&Endpoint::of(&url)?, url.scheme()).await?;
        Ok(route.client(&url)?.request(method, url))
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

/// The start of every HTTP client in toolgate, with TLS set up. It checks no address.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds without CMake"
)]
pub fn http_client() -> reqwest::ClientBuilder {
    // An embedding program may have chosen a provider already, and then that one serves.
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().user_agent(concat!("toolgate/", env!("CARGO_PKG_VERSION")))
}

/// The innermost cause of a failed request. The layers above it say only that it failed, and
/// repeat its address, which may hold a password.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}
