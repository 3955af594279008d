//! Where the page listens, and what the devices call it.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio_rustls::TlsAcceptor;
use toolgate_engine::Setup;
use toolgate_policy::grant::Ruling;
use toolgate_policy::{Access, Host};
use toolgate_sandboxes::net::{Reserved, is_private, tls_provider};
use url::Url;

use crate::Error;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Where the page is served.
#[derive(Clone, Debug)]
pub struct Address {
    /// The address to listen on. Anything but loopback needs `tls`.
    pub listen: SocketAddr,
    /// The URL that devices use, if it differs from `listen`, as behind a tunnel.
    pub url: Option<Url>,
    /// Its certificate, if it speaks TLS itself.
    pub tls: Option<TlsFiles>,
}

/// A certificate chain and its key, as PEM files.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The chain.
    pub certificate: PathBuf,
    /// The key.
    pub key: PathBuf,
}

/// An [`Address`] that is being listened on.
pub(crate) struct Bound {
    pub listeners: Vec<TcpListener>,
    pub tls: Option<TlsAcceptor>,
    pub local: SocketAddr,
    pub url: Url,
}

impl Address {
    /// The default address to listen on.
    pub const USUAL: SocketAddr =
        SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), Reserved::USUAL_PORT);

    fn check(&self) -> Result<(), Error> {
        let is_sound = |url: &Url| {
            let is_local = host_of(url).is_some_and(|host| host.is_loopback());
            url.as_str() == format!("{}/", url.origin().ascii_serialization())
                && (url.scheme() == "https" || url.scheme() == "http" && is_local)
        };
        match &self.url {
            _ if !self.listen.ip().is_loopback() && self.tls.is_none() => {
                Err(Error::NeedsTls(self.listen))
            }
            None if self.listen.ip().is_unspecified() => Err(Error::NeedsUrl(self.listen)),
            Some(url) if !is_sound(url) => Err(Error::BadUrl),
            _ => Ok(()),
        }
    }

    /// Listens, and reserves the address against every sandbox. No connection has been accepted when this returns.
    pub(crate) async fn bind(&self, setup: &Setup) -> Result<Bound, Error> {
        self.check()?;
        let tls = self.tls.as_ref().map(|files| files.load(setup));
        let tls = tls.transpose()?;
        let listening = Error::io(format!("listening on {}", self.listen));
        let (listeners, local) = listen_on_all(self.listen).map_err(listening)?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = match &self.url {
            Some(url) => url.clone(),
            None => Url::parse(&format!("{scheme}://{local}")).or(Err(Error::BadUrl))?,
        };
        let reserved = reserve(&Reserved::new(&setup.dirs.state), local.port(), &url).await;
        reserved.map_err(Error::io("reserving the page's address"))?;
        Ok(Bound {
            listeners,
            tls,
            local,
            url,
        })
    }
}

/// Binds both loopback addresses, since `localhost` means either. If a command already listens on one, this
/// fails, so that the command cannot pose as the page.
fn listen_on_all(address: SocketAddr) -> io::Result<(Vec<TcpListener>, SocketAddr)> {
    let first = listen(address)?;
    let local = first.local_addr()?;
    let mut listeners = vec![first];
    let loopbacks: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    for ip in loopbacks {
        if local.ip().is_loopback() && ip != local.ip() {
            match listen(SocketAddr::new(ip, local.port())) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
                // Any other failure means that the machine has no such address.
                other => listeners.extend(other),
            }
        }
    }
    Ok((listeners, local))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(Reserved::BACKLOG)
}

/// Reserves the port and the tunnel's host. Only the host's private addresses are reserved with it, since a
/// public address may serve other sites too.
async fn reserve(reserved: &Reserved, own_port: u16, url: &Url) -> io::Result<()> {
    reserved.add_port(own_port)?;
    let (Some(host), Some(port)) = (host_of(url), url.port_or_known_default()) else {
        return Ok(());
    };
    if host.is_loopback() {
        return reserved.add_port(port);
    }
    if let Host::Name(name) = &host
        && let Ok(Ok(found)) =
            tokio::time::timeout(LOOKUP_TIMEOUT, lookup_host((name.as_str(), port))).await
    {
        for address in found.map(|it| Host::from(it.ip())).filter(is_private) {
            reserved.add_tunnel(address, port)?;
        }
    }
    reserved.add_tunnel(host, port)
}

fn host_of(url: &Url) -> Option<Host> {
    Host::parse(url.host_str()?)
}

impl TlsFiles {
    fn load(&self, setup: &Setup) -> Result<TlsAcceptor, Error> {
        fn at<E: ToString>(path: &Path) -> impl FnOnce(E) -> Error {
            |cause| Error::Tls {
                path: path.to_owned(),
                cause: cause.to_string(),
            }
        }
        let key = self.key.canonicalize().map_err(at(&self.key))?;
        // Whoever has the key can pose as the page, and be sent the devices' tokens.
        if let Ruling::Granted | Ruling::Unmentioned =
            setup.policy()?.readonly().path(&key, Access::Read)
        {
            let folder = setup.dirs.state.join("remote");
            return Err(Error::ExposedKey { key, folder });
        }
        let chain = CertificateDer::pem_file_iter(&self.certificate).and_then(Iterator::collect);
        let chain = chain.map_err(at(&self.certificate))?;
        let key = PrivateKeyDer::from_pem_file(&key).map_err(at(&self.key))?;
        let config = ServerConfig::builder_with_provider(tls_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
        Ok(Arc::new(config.map_err(at(&self.certificate))?).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_address_is_accepted_at_which_a_token_would_travel_in_the_clear() {
        for (listen, url, has_tls, expected) in [
            ("127.0.0.1:1", "", false, "fine"),
            ("[::1]:1", "http://localhost:9000", false, "fine"),
            ("127.0.0.1:1", "https://box.test", false, "fine"),
            ("192.0.2.1:1", "", true, "fine"),
            ("0.0.0.0:1", "https://box.test:1", true, "fine"),
            ("192.0.2.1:1", "https://box.test", false, "needs --tls-cert"),
            ("0.0.0.0:1", "", false, "needs --tls-cert"),
            ("[::]:1", "", true, "every address"),
            ("127.0.0.1:1", "http://box.test", false, "--url must"),
            ("127.0.0.1:1", "https://box.test/a", false, "--url must"),
            ("127.0.0.1:1", "https://me@box.test", false, "--url must"),
            ("127.0.0.1:1", "ftp://localhost", false, "--url must"),
        ] {
            let address = Address {
                listen: listen.parse().unwrap(),
                url: url.parse().ok(),
                tls: has_tls.then(|| TlsFiles {
                    certificate: PathBuf::new(),
                    key: PathBuf::new(),
                }),
            };
            let said = address
                .check()
                .map_or_else(|it| it.to_string(), |()| "fine".into());
            assert!(said.contains(expected), "{listen} {url}: {said}");
        }
    }
}
