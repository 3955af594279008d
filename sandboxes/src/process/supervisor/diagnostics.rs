//! Asks the kernel who is listening. A port or a name that was the session's may since have passed to
//! another program, or be shared with one.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use nix::errno::Errno;
use nix::unistd::{read, write};

use super::field;
use crate::process::sys;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u32 = 10;
/// How many sockets surely fit in the first part of an answer, which is under 4 KiB.
const ONE_PART: usize = 24;
const HEADER_BYTES: usize = size_of::<libc::nlmsghdr>();

/// A protocol, and the set of states that are asked about.
type Kind = (libc::c_int, u32);
const TCP: Kind = (libc::IPPROTO_TCP, 1 << TCP_LISTEN);
const UDP: Kind = (libc::IPPROTO_UDP, u32::MAX);

/// A socket that has a port.
struct Bound {
    ip: IpAddr,
    /// 0 unless it is connected.
    peer_port: u16,
    inode: u64,
}

impl Bound {
    fn covers(&self, address: SocketAddr) -> bool {
        self.ip == address.ip()
            || (self.ip.is_unspecified() && (self.ip.is_ipv6() || address.is_ipv4()))
    }
}

/// Whether the kernel says who listens on a port. If not, a command needs a grant even to reach
/// its own server.
pub fn can_list_listeners() -> bool {
    query(TCP, libc::AF_INET, 1).is_ok()
}

/// The inodes of the TCP sockets that might accept a connection to `address`.
pub fn tcp_listeners(address: SocketAddr) -> nix::Result<Vec<u64>> {
    let sockets = on_port(TCP, address.port())?;
    let listeners = sockets.iter().filter(|it| it.covers(address));
    Ok(listeners.map(|it| it.inode).collect())
}

/// The inodes of the UDP sockets that might receive a datagram for `address` from `from_port`.
/// With no `from_port`, only unconnected sockets count.
pub fn udp_receivers(address: SocketAddr, from_port: Option<u16>) -> nix::Result<Vec<u64>> {
    let hears = |it: &Bound| it.peer_port == 0 || Some(it.peer_port) == from_port;
    let sockets = on_port(UDP, address.port())?;
    // A longer list comes in parts, and a command could make the kernel skip an entry by closing
    // sockets of its own in between.
    if sockets.len() > ONE_PART {
        return Err(Errno::ENOBUFS);
    }
    let receivers = sockets.iter().filter(|it| it.covers(address) && hears(it));
    Ok(receivers.map(|it| it.inode).collect())
}

fn on_port(kind: Kind, port: u16) -> nix::Result<Vec<Bound>> {
    let mut sockets = query(kind, libc::AF_INET, port)?;
    match query(kind, libc::AF_INET6, port) {
        // The kernel has no IPv6.
        Err(Errno::ENOENT) => {}
        more => sockets.extend(more?),
    }
    Ok(sockets)
}

/// The sockets on a port, from `sock_diag`. Reading `/proc/net/tcp` takes a hundred times as long.
fn query(kind: Kind, family: libc::c_int, port: u16) -> nix::Result<Vec<Bound>> {
    let socket = sys::socket(libc::AF_NETLINK, libc::SOCK_DGRAM, libc::NETLINK_SOCK_DIAG)?;
    write(&socket, &request(kind, family as u8, port))?;
    let (mut listeners, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        let length = read(&socket, &mut buffer)?;
        let mut messages = buffer.get(..length).unwrap_or_default();
        while let Some((kind, body)) = next_message(&mut messages) {
            match (kind, field(body, 0).map(i32::from_ne_bytes)) {
                (SOCK_DIAG_BY_FAMILY, _) => listeners.push(listener(body).ok_or(Errno::EIO)?),
                (_, Some(error @ ..0)) => return Err(Errno::from_raw(-error)),
                _ => return Ok(listeners),
            }
        }
    }
}

/// A netlink header, then an `inet_diag_req_v2` that selects by state and by local port.
fn request((protocol, states): Kind, family: u8, port: u16) -> Vec<u8> {
    const BYTES: u32 = 72;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let mut request = [
        &BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        &[family, protocol as u8, 0, 0],
        &states.to_ne_bytes(),
        &port.to_be_bytes(),
    ]
    .concat();
    request.resize(BYTES as usize, 0);
    request
}

fn next_message<'a>(messages: &mut &'a [u8]) -> Option<(u16, &'a [u8])> {
    let length = u32::from_ne_bytes(field(messages, 0)?) as usize;
    let message = (
        u16::from_ne_bytes(field(messages, 4)?),
        messages.get(HEADER_BYTES..length)?,
    );
    *messages = messages
        .get(length.next_multiple_of(4)..)
        .unwrap_or_default();
    Some(message)
}

/// Reads an `inet_diag_msg`.
fn listener(body: &[u8]) -> Option<Bound> {
    let ip = match libc::c_int::from(*body.first()?) {
        libc::AF_INET => Ipv4Addr::from(field::<4>(body, 8)?).into(),
        _ => Ipv6Addr::from(field::<16>(body, 8)?).to_canonical(),
    };
    Some(Bound {
        ip,
        peer_port: u16::from_be_bytes(field(body, 6)?),
        inode: u32::from_ne_bytes(field(body, 68)?).into(),
    })
}

/// The inodes of the Unix sockets that listen on an abstract name. A name can hold line breaks, and
/// so forge an entry, but that cannot hide a true one.
pub fn abstract_listeners(name: &[u8]) -> std::io::Result<Vec<u64>> {
    const ACCEPTS_CONNECTIONS: &str = "00010000";
    let shown: Vec<u8> = name
        .iter()
        .map(|&byte| if byte == 0 { b'@' } else { byte })
        .collect();
    let listener = |line: &[u8]| {
        let columns =
            String::from_utf8_lossy(line.strip_suffix(shown.as_slice())?.strip_suffix(b" ")?);
        match columns.split_whitespace().collect::<Vec<_>>()[..] {
            [_, _, _, ACCEPTS_CONNECTIONS, _, _, inode] => inode.parse().ok(),
            _ => None,
        }
    };
    Ok(fs::read("/proc/net/unix")?
        .split(|&byte| byte == b'\n')
        .filter_map(listener)
        .collect())
}
