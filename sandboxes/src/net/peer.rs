//! Asks the kernel about local TCP sockets through `sock_diag`, above all whether a server is sandboxed.
//!
//! Any command can listen on a free port, and would then be sent the secret that is meant for that port. The
//! supervisor binds every sandboxed listener to the loopback device, which a command cannot undo and accepted
//! connections inherit. A socket with no bound device is therefore outside every sandbox, of any session.

use std::io;
use std::net::{IpAddr, SocketAddr};

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use nix::unistd::{read, write};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const LOOPBACK_INTERFACE: u32 = 1;
/// Where `idiag_if`, `idiag_wqueue` and `idiag_inode` are in an answer.
const INTERFACE_AT: usize = 56;
const BACKLOG_AT: usize = 76;
const INODE_AT: usize = 84;

/// Whether the far end of a connection, and the listener at its address, are both outside every sandbox.
pub(super) fn is_outside(server: SocketAddr, client: SocketAddr) -> bool {
    // No connection has port 0, so the second lookup finds the listener.
    [client, SocketAddr::new(client.ip(), 0)]
        .iter()
        .all(|&client| field(server, client, INTERFACE_AT).is_ok_and(|device| device == [0; 4]))
}

/// The backlog of the listener that would take a connection to `server`, were that on this machine.
pub(super) fn backlog(server: SocketAddr) -> Option<u32> {
    let found = field(server, SocketAddr::new(server.ip(), 0), BACKLOG_AT);
    found.ok().map(u32::from_ne_bytes)
}

/// Whether every process has closed the client's socket. From the server's socket alone, that cannot be told
/// from a half-close.
pub(super) fn is_abandoned(server: SocketAddr, client: SocketAddr) -> bool {
    match field(client, server, INODE_AT) {
        Ok(inode) => inode == [0; 4],
        // The kernel soon drops a closed socket. Finding the server's socket shows that lookups do work.
        Err(error) => {
            error.kind() == io::ErrorKind::NotFound && field(server, client, INODE_AT).is_ok()
        }
    }
}

/// Reads the field at offset `at` of a socket's `inet_diag_msg`. The request is a netlink header and an
/// `inet_diag_req_v2`.
fn field(local: SocketAddr, remote: SocketAddr, at: usize) -> io::Result<[u8; 4]> {
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let family = match local {
        SocketAddr::V4(_) => libc::AF_INET,
        SocketAddr::V6(_) => libc::AF_INET6,
    };
    let (any_state, no_cookie) = ([0xff; 4], [0xff; 8]);
    let request = [
        &72_u32.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &any_state,
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &octets(local),
        &octets(remote),
        &LOOPBACK_INTERFACE.to_ne_bytes(),
        &no_cookie,
    ];
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let protocol = SockProtocol::NetlinkSockDiag;
    let netlink = socket(AddressFamily::Netlink, SockType::Datagram, flags, protocol)?;
    write(&netlink, &request.concat())?;
    let mut answer = [0; 1024];
    let length = read(&netlink, &mut answer)?;
    let is_found = answer.get(4..6) == Some(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    let rest = answer.get(at..length).filter(|_| is_found);
    Ok(*rest
        .and_then(<[u8]>::first_chunk)
        .ok_or(io::ErrorKind::NotFound)?)
}
