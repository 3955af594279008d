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
const HEADER_BYTES: usize = size_of::<libc::nlmsghdr>();

/// Whether the kernel says who listens on a port. If not, a command needs a grant even to reach
/// its own server.
pub fn can_list_listeners() -> bool {
    listening(libc::AF_INET, 1).is_ok()
}

/// The inodes of the TCP sockets that might accept a connection to `address`.
pub fn tcp_listeners(address: SocketAddr) -> nix::Result<Vec<u64>> {
    let mut listeners = listening(libc::AF_INET, address.port())?;
    match listening(libc::AF_INET6, address.port()) {
        // The kernel has no IPv6.
        Err(Errno::ENOENT) => {}
        more => listeners.extend(more?),
    }
    let accepts = |bound: IpAddr| {
        bound == address.ip() || (bound.is_unspecified() && (bound.is_ipv6() || address.is_ipv4()))
    };
    Ok(listeners
        .into_iter()
        .filter(|&(bound, _)| accepts(bound))
        .map(|(_, inode)| inode)
        .collect())
}

/// The address and inode of each listener on a port. `/proc/net/tcp` takes a hundred times as long.
fn listening(family: libc::c_int, port: u16) -> nix::Result<Vec<(IpAddr, u64)>> {
    let socket = sys::socket(libc::AF_NETLINK, libc::SOCK_DGRAM, libc::NETLINK_SOCK_DIAG)?;
    write(&socket, &question(family as u8, port))?;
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
fn question(family: u8, port: u16) -> Vec<u8> {
    const BYTES: u32 = 72;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let mut question = [
        &BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        &[family, libc::IPPROTO_TCP as u8, 0, 0],
        &(1_u32 << TCP_LISTEN).to_ne_bytes(),
        &port.to_be_bytes(),
    ]
    .concat();
    question.resize(BYTES as usize, 0);
    question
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

/// The local address and the inode in an `inet_diag_msg`.
fn listener(body: &[u8]) -> Option<(IpAddr, u64)> {
    let address = match libc::c_int::from(*body.first()?) {
        libc::AF_INET => Ipv4Addr::from(field::<4>(body, 8)?).into(),
        _ => Ipv6Addr::from(field::<16>(body, 8)?).to_canonical(),
    };
    Some((address, u32::from_ne_bytes(field(body, 68)?).into()))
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
