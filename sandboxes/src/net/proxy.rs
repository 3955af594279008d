//! How a command's connection gets to its call's proxy.
//!
//! Nothing listens at the proxy's address. The supervisor sees every `connect`, and hands those
//! for that address to [`Proxy::attach`]. So there is no port for another process to find and no
//! password to leak, and a call that never connects pays for neither a socket nor a task.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::{fmt, io};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{SockaddrStorage, connect};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::forward::Forwarder;
use super::{Network, peer};

/// A loopback address that no real server is likely to bind.
const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 116, 103, 1)), 3128);
/// Loopback bypasses the proxy, since only the supervisor can tell the session's own servers.
const NO_PROXY: &str = "localhost,.localhost,127.0.0.1,::1,0.0.0.0,127.0.0.0/8";
/// [`ADDRESS`] for Java, which leaves loopback out by itself. Maven 3.9 heeds it only with the last property.
const JAVA_OPTIONS: &str = "-Dhttp.proxyHost=127.116.103.1 -Dhttp.proxyPort=3128 \
    -Dhttps.proxyHost=127.116.103.1 -Dhttps.proxyPort=3128 -Daether.connector.http.useSystemProperties=true";
/// Each connection costs the engine two descriptors, which one call must not use up.
const MAX_CONNECTIONS: usize = 256;
/// A loopback handshake ends within `connect`, unless the command made its own socket drop packets.
const HANDSHAKE_TIMEOUT_MS: u16 = 1000;

/// One call's HTTP and CONNECT proxy. Dropping it closes its connections.
pub struct Proxy {
    forwarder: Arc<Forwarder>,
    runtime: Handle,
    served: Mutex<Vec<Served>>,
}

/// A connection, which is served until this is dropped.
struct Served {
    task: AbortOnDropHandle<io::Result<()>>,
    /// For TCP, the proxy's address and the command's.
    ends: Option<(SocketAddr, SocketAddr)>,
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").finish_non_exhaustive()
    }
}

impl Network {
    /// This call's proxy. `on_refusal` is called for each connection that it refuses.
    /// Must be called inside a tokio runtime, which will serve it.
    pub fn proxy(&self, on_refusal: Box<dyn Fn() + Send + Sync>) -> io::Result<Proxy> {
        Ok(Proxy {
            forwarder: Arc::new(Forwarder {
                network: self.clone(),
                helper: Default::default(),
                on_refusal,
            }),
            runtime: Handle::try_current().map_err(io::Error::other)?,
            served: Mutex::default(),
        })
    }
}

impl Proxy {
    /// The address that commands are given for the proxy.
    pub fn address(&self) -> SocketAddr {
        ADDRESS
    }

    /// Whether `address` is the proxy's own, or one that stands for an SSH host.
    pub fn is_at(&self, address: SocketAddr) -> bool {
        #[cfg(feature = "ssh")]
        if self.forwarder.helper.ssh.at(address.ip()).is_some() {
            return true;
        }
        canonical(address) == ADDRESS
    }

    /// The variables that point programs to the proxy.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        let url = format!("http://{ADDRESS}");
        let mut variables = vec![("NO_PROXY", NO_PROXY), ("no_proxy", NO_PROXY)];
        let names = ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"];
        variables.extend(names.map(|name| (name, url.as_str())));
        // Node's `fetch` ignores the proxy variables unless this is set. Some versions then print a warning at
        // every start, so it is set only for a sandbox with a `net` grant.
        if !self.forwarder.network.sandbox.grant().net.is_empty() {
            variables.push(("NODE_USE_ENV_PROXY", "1"));
        }
        let owned = |(name, value): (&str, &str)| (name.into(), value.into());
        variables.into_iter().map(owned).collect()
    }

    /// Adds the variables that `secret`, `only`, `ssh` and `sign` need. Of two with one name, the later counts.
    pub fn lend_credentials(&self, variables: &mut Vec<(OsString, OsString)>) -> io::Result<()> {
        self.forwarder
            .network
            .broker
            .add_variables(variables, ADDRESS)
    }

    /// The options that point Java to the proxy. Java prints them at every start, so a call that can reach no
    /// host gets none.
    pub fn java_options(&self) -> Option<&'static str> {
        let network = &self.forwarder.network;
        (!network.sandbox.grant().net.is_empty() || network.approvals.can_ask())
            .then_some(JAVA_OPTIONS)
    }

    /// Connects a command's TCP socket to the proxy, in place of its own `connect` to `address`. That address
    /// must be [the proxy's](Self::is_at), or have passed [`Network::admit`]. Callable from any thread.
    pub fn attach(&self, socket: BorrowedFd<'_>, address: SocketAddr) -> io::Result<()> {
        self.make_room()?;
        let (stream, address) = (join(socket)?, canonical(address));
        let ends = stream.local_addr().ok().zip(stream.peer_addr().ok());
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        let forwarder = Arc::clone(&self.forwarder);
        self.spawn(ends, async move {
            let stream = tokio::net::TcpStream::from_std(stream)?;
            #[cfg(feature = "ssh")]
            if let Some(destination) = forwarder.helper.ssh.at(address.ip()) {
                let server = super::ssh::connect_to(&forwarder.network, &destination).await;
                return super::forward::relay(stream, server.map_err(io::Error::other)?).await;
            }
            match address {
                ADDRESS => forwarder.serve(stream).await,
                _ => forwarder.intercept(stream, address).await,
            }
        });
        Ok(())
    }

    /// Connects a command's Unix socket to the SSH agent at `path`, if one of the call's is there.
    #[cfg(feature = "ssh")]
    pub fn attach_agent(&self, socket: BorrowedFd<'_>, path: &std::path::Path) -> io::Result<bool> {
        let Some(destination) = self.forwarder.helper.ssh.with_agent_at(path) else {
            return Ok(false);
        };
        self.make_room()?;
        let stream = super::ssh::join(socket)?;
        let sandbox = self.forwarder.network.sandbox.clone();
        self.spawn(None, async move {
            let stream = tokio::net::UnixStream::from_std(stream)?;
            destination.serve_agent(&sandbox, stream).await
        });
        Ok(true)
    }

    /// Fails if the call is at its connection limit, after dropping connections that the command has closed and
    /// that only a slow server keeps open.
    fn make_room(&self) -> Result<(), Errno> {
        let mut served = self.served.lock();
        served.retain(|it| !it.task.is_finished());
        if served.len() >= MAX_CONNECTIONS {
            let is_abandoned = |(proxy, command)| peer::is_abandoned(proxy, command);
            served.retain(|it| !it.ends.is_some_and(is_abandoned));
        }
        if served.len() >= MAX_CONNECTIONS {
            self.forwarder.network.sandbox.recorder().hint(format!(
                "A connection was refused because the call had {MAX_CONNECTIONS} open, which is the limit."
            ));
            return Err(Errno::ECONNREFUSED);
        }
        Ok(())
    }

    fn spawn(
        &self,
        ends: Option<(SocketAddr, SocketAddr)>,
        serving: impl Future<Output = io::Result<()>> + Send + 'static,
    ) {
        let task = AbortOnDropHandle::new(self.runtime.spawn(serving));
        self.served.lock().push(Served { task, ends });
    }
}

/// Connects `socket` to a listener that exists for this moment only, and returns the other end.
fn join(socket: BorrowedFd<'_>) -> io::Result<TcpStream> {
    let client = TcpStream::from(socket.try_clone_to_owned()?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let mut address = listener.local_addr()?;
    if client.local_addr()?.is_ipv6() {
        address.set_ip(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into());
    }
    // A blocking socket would otherwise hold up the supervisor for as long as its owner likes.
    let was_nonblocking = fcntl(socket, FcntlArg::F_GETFL)? & libc::O_NONBLOCK != 0;
    client.set_nonblocking(true)?;
    let started = connect(socket.as_raw_fd(), &SockaddrStorage::from(address));
    client.set_nonblocking(was_nonblocking)?;
    match started {
        Ok(()) | Err(Errno::EINPROGRESS) => accept_from(&listener, canonical(client.local_addr()?)),
        Err(error) => Err(error.into()),
    }
}

/// Rejects any other process that connects to the listener while it exists.
fn accept_from(listener: &TcpListener, client: SocketAddr) -> io::Result<TcpStream> {
    const MAX_OTHER_CLIENTS: usize = 16;
    for _ in 0..MAX_OTHER_CLIENTS {
        let mut waiting = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
        if poll(&mut waiting, HANDSHAKE_TIMEOUT_MS) == Ok(0) {
            break;
        }
        if let Ok((stream, peer)) = listener.accept()
            && peer == client
        {
            return Ok(stream);
        }
    }
    Err(Errno::ECONNREFUSED.into())
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stranger_at_the_listener_is_turned_away() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let _stranger = TcpStream::connect(address).unwrap();
        let command = TcpStream::connect(address).unwrap();
        let command = command.local_addr().unwrap();
        let accepted = accept_from(&listener, command).unwrap();
        assert_eq!(accepted.peer_addr().unwrap(), command);
    }
}
