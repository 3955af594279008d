//! The host and port that a connection asks for.

use std::net::SocketAddr;
use std::{fmt, io};

use toolgate_policy::Host;
use url::Url;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    pub fn parse(host: &str, port: u16) -> Option<Self> {
        Host::parse(host).map(|host| Self { host, port })
    }

    /// The host as a certificate names it: an IPv6 address has no brackets.
    #[cfg(feature = "http")]
    pub fn bare_host(&self) -> String {
        self.host.to_string().replace(['[', ']'], "")
    }

    pub fn of(url: &Url) -> io::Result<Self> {
        url.host_str()
            .zip(url.port_or_known_default())
            .filter(|_| matches!(url.scheme(), "http" | "https"))
            .and_then(|(host, port)| Self::parse(host, port))
            .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "not an http or https URL"))
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: address.ip().into(),
            port: address.port(),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
