//! Joins a command's ssh to a granted host, and to the agent for that host.
//!
//! ssh ignores proxy variables and has no DNS in a sandbox, so each host gets a loopback address and an agent
//! socket path. Nothing listens at either: the supervisor hands connections to them to the proxy.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, UnixAddr, bind, connect, getsockname, getsockopt,
    listen, socket, sockopt,
};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::endpoint::Endpoint;
use super::origin::{Origin, Stream};
use super::{NetError, Network};
use crate::broker::ssh::Destination;
use crate::{Op, Use};

/// A destination's index in [`SshHosts`] is appended to this address prefix, and to the path below.
const ADDRESSES: [u8; 3] = [127, 116, 104];
const AGENTS: &str = "/toolgate/agent";
/// The port that the helper reports when the arguments name none.
const NO_PORT: u16 = 1;

/// The hosts that a call's ssh has been set up for.
#[derive(Default)]
pub(super) struct SshHosts(Mutex<Vec<Arc<Destination>>>);

impl SshHosts {
    /// Sets ssh up for `NAME PORT`, and gives the path of its configuration.
    pub async fn prepare(
        &self,
        network: &Network,
        asked: &str,
        key: &str,
    ) -> Result<Vec<u8>, NetError> {
        let (name, port) = asked.rsplit_once(' ').unwrap_or((asked, ""));
        let port = port.parse().ok().filter(|port| *port != NO_PORT);
        let Some(destination) = Destination::find(&network.sandbox, name, port, key).await? else {
            let target = format!("{name:.255}:{}", port.unwrap_or(22));
            let why = "the sandbox has no `ssh` grant for it";
            return Err(network.refuse_outright(Op::Connect, &target, why).into());
        };
        // Judge the route now too, since the helper can print the reason and a dropped connection cannot.
        origin(network, &destination).await?;
        let (destination, mut hosts) = (Arc::new(destination), self.0.lock());
        let known = hosts.iter().position(|known| *known == destination);
        let number = u8::try_from(known.unwrap_or(hosts.len()))
            .map_err(|_| io::Error::other("the call has used too many SSH hosts"))?;
        if known.is_none() {
            hosts.push(Arc::clone(&destination));
        }
        let ([a, b, c], agent) = (ADDRESSES, PathBuf::from(format!("{AGENTS}/{number}")));
        let path = destination.configure(&network.sandbox, [a, b, c, number].into(), &agent)?;
        Ok(path.into_os_string().into_vec())
    }

    /// The destination that an address stands for.
    pub fn at(&self, address: IpAddr) -> Option<Arc<Destination>> {
        let IpAddr::V4(address) = address.to_canonical() else {
            return None;
        };
        let [start @ .., number] = address.octets();
        (start == ADDRESSES).then(|| self.0.lock().get(usize::from(number)).cloned())?
    }

    /// The destination whose agent is at a path.
    pub fn with_agent_at(&self, path: &Path) -> Option<Arc<Destination>> {
        let number: usize = path.strip_prefix(AGENTS).ok()?.to_str()?.parse().ok()?;
        self.0.lock().get(number).cloned()
    }
}

/// Connects to a destination for a command.
pub(super) async fn connect_to(
    network: &Network,
    destination: &Destination,
) -> Result<Box<dyn Stream>, NetError> {
    let mut origin = origin(network, destination).await?;
    let target = origin.endpoint.to_string();
    network.sandbox.recorder().used(Use::Ssh { target });
    let (stream, _) = origin.connect(true).await?;
    let mut stream = BufReader::new(stream);
    // The command chose the port, so it could bypass `only` by speaking HTTP here. Wait for the server to speak
    // first, which an SSH server does and an HTTP or TLS server does not.
    if !origin.limits().is_empty() {
        stream.fill_buf().await?;
    }
    Ok(Box::new(stream))
}

async fn origin<'a>(
    network: &'a Network,
    destination: &Destination,
) -> Result<Origin<'a>, NetError> {
    let (host, port) = (destination.host.clone(), destination.port);
    let (endpoint, wider) = (
        Endpoint { host, port },
        network.granting(&destination.granted),
    );
    let route = wider.route(&endpoint, "https").await?;
    Ok(Origin::new(network, endpoint, route))
}

/// Connects `client` to a listener that exists for this moment only, and returns the other end.
pub(super) fn join(client: BorrowedFd<'_>) -> io::Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let listener = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    // The kernel picks an abstract name, which no sandbox may connect to.
    bind(listener.as_raw_fd(), &UnixAddr::new_unnamed())?;
    listen(&listener, Backlog::MAXCONN)?;
    let name: UnixAddr = getsockname(listener.as_raw_fd())?;
    connect(client.as_raw_fd(), &name)?;
    let (stream, _) = UnixListener::from(listener).accept()?;
    // Another process may have won the race to connect. The peer must be this process, which called `connect`.
    if getsockopt(&stream, sockopt::PeerCredentials)?.pid() != nix::unistd::getpid().as_raw() {
        return Err(Errno::ECONNREFUSED.into());
    }
    stream.set_nonblocking(true)?;
    Ok(stream)
}
