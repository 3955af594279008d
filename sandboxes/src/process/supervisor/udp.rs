//! UDP between the session's own processes.
//!
//! The filter cannot see where `sendmsg` sends, and a descriptor can be swapped after a check. So a
//! command's UDP socket is shut for writing from the start, and no call that the kernel continues can
//! send anything. The supervisor sends instead: it copies the datagram, asks the kernel who would receive
//! it, and sends it from a short-lived *twin* with the same address.
//!
//! So that `write` and `sendmsg` stay fast on other descriptors, UDP sockets are given numbers in
//! [`UDP_DESCRIPTORS`], and the filter traps those calls only there. Safety does not depend on it: under
//! any other number the socket simply cannot send.

use std::ffi::c_int;
use std::mem::offset_of;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;

use libc::{AF_INET, AF_INET6, mmsghdr, msghdr};
use nix::errno::Errno;
use nix::sys::socket::{getsockopt, setsockopt, sockopt};
use parking_lot::Mutex;

use super::diagnostics;
use super::reply::{Answer, DONE, Failure, Reply};
use super::request::Request;
use super::sockets::{DNS_PORT, Socket, encode_inet, parse_inet, resolve_unspecified};
use crate::Op;
use crate::process::filter::UDP_DESCRIPTORS;
use crate::process::sys;

const MAX_DATAGRAM_BYTES: usize = 65_535;
/// The most datagrams of one `sendmmsg` that are sent. The caller is told, and offers the rest again.
const MAX_BATCH: u64 = 64;

const OUT_OF_NUMBERS: &str = "the process has too many descriptors, or too low a limit on them, \
    so this one can send only with `sendto` and an address";

/// Held while a twin exists, since another call's supervisor would take the twin for a socket from
/// outside the session.
static SENDING: Mutex<()> = Mutex::new(());

/// Where a call keeps its datagrams in the command's memory.
#[derive(Clone, Copy)]
pub enum Datagrams {
    /// A buffer and an address, each with its length. The address may be null.
    Plain((u64, u64), (u64, u64)),
    /// An array of `iovec`, and its length.
    Vector(u64, u64),
    /// A `msghdr`.
    Message(u64),
    /// An array of `mmsghdr`, and its length.
    Batch(u64, u64),
}

impl Request<'_> {
    /// Hands over a UDP socket, under a number whose writes are trapped if there is one to spare.
    pub fn give_udp(&self, fd: OwnedFd, close_on_exec: bool) -> Answer {
        match self.add_fd_among(UDP_DESCRIPTORS, &fd, close_on_exec) {
            Some(number) => Ok(Reply::Value(number.into())),
            None => {
                // Writes under this number will fail with `EPIPE` untrapped, so this is the only chance
                // to say why.
                self.refuse(Op::Connect, "a UDP socket", OUT_OF_NUMBERS);
                Ok(Reply::Descriptor { fd, close_on_exec })
            }
        }
    }

    /// Serves `dup` and `F_DUPFD`. A UDP socket's copy gets a trapped number too, unless the caller asks
    /// for a number above 3.
    pub fn duplicate(&self, fd: u64, lowest: c_int, close_on_exec: bool) -> Answer {
        match self.udp_socket(fd).filter(|_| (0..=3).contains(&lowest)) {
            Some(socket) => self.give_udp(socket.fd, close_on_exec),
            None => Ok(Reply::Continue),
        }
    }

    /// Connecting sends nothing, and each datagram is judged again. The address is checked here too, so
    /// that a command learns of a refusal early.
    pub fn connect_udp(&self, fd: u64, socket: Socket, address: SocketAddr) -> Answer {
        let address = resolve_unspecified(address);
        let sending = SENDING.lock();
        if self.has_own_receiver(address, None).is_some() {
            sys::connect(&socket.fd, &encode_inet(address))?;
            self.claim_udp(&socket)?;
            return DONE;
        }
        drop(sending);
        // Resolvers connect a socket to each address of a name only to sort them, which is not worth a
        // refusal. Their sockets are close-on-exec, unlike a shell's `/dev/udp`.
        let flags = self
            .descriptor_info(fd)
            .ok()
            .and_then(|info| info.number("flags", 8));
        let ip = address.ip().to_canonical();
        let is_local = ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST;
        if (is_local || address.port() == 0)
            && flags.is_some_and(|flags| flags as c_int & libc::O_CLOEXEC != 0)
        {
            return Err(Errno::ENETUNREACH.into());
        }
        Err(self.refuse_udp(address))
    }

    /// Serves every call that sends. Continuing one is safe even if the descriptor is swapped: the only
    /// sockets that heed an address are shut for writing, or talk to the kernel.
    pub fn send(&self, fd: u64, datagrams: Datagrams) -> Answer {
        let Some(socket) = self.udp_socket(fd) else {
            return Ok(Reply::Continue);
        };
        let sent = match datagrams {
            Datagrams::Plain(buffer, address) => self.send_one(&socket, &[buffer], address)?,
            Datagrams::Vector(at, count) => {
                self.send_one(&socket, &self.buffers(at, count)?, (0, 0))?
            }
            Datagrams::Message(at) => self.send_message(&socket, at)?,
            Datagrams::Batch(at, count) => self.send_batch(&socket, at, count.min(MAX_BATCH))?,
        };
        Ok(Reply::Value(sent.into()))
    }

    /// Notes a socket as the session's, binding it first if it has no port, and returns its address.
    pub fn claim_udp(&self, socket: &Socket) -> Result<SocketAddr, Failure> {
        let udp = UdpSocket::from(socket.fd.try_clone()?);
        if udp.local_addr()?.port() == 0 {
            sys::bind(&udp, &encode_inet(udp.local_addr()?))?;
        }
        let address = udp.local_addr()?;
        self.supervisor
            .member
            .claim_port(address.port(), socket.inode);
        Ok(address)
    }

    fn udp_socket(&self, fd: u64) -> Option<Socket> {
        self.copy_socket(fd, Errno::EBADF)
            .ok()
            .filter(Socket::is_udp)
    }

    fn send_batch(&self, socket: &Socket, at: u64, count: u64) -> Result<u32, Failure> {
        for index in 0..count {
            let header = at.wrapping_add(index * size_of::<mmsghdr>() as u64);
            match self.send_message(socket, header) {
                Ok(sent) => self.write(
                    header.wrapping_add(offset_of!(mmsghdr, msg_len) as u64),
                    &sent.to_ne_bytes(),
                )?,
                Err(failure) if index == 0 || self.supervisor.context.trial => return Err(failure),
                Err(_) => return Ok(index as u32),
            }
        }
        Ok(count as u32)
    }

    /// Sends a `msghdr` without its control messages, since they could choose another route.
    fn send_message(&self, socket: &Socket, at: u64) -> Result<u32, Failure> {
        const _: () = assert!(offset_of!(msghdr, msg_iovlen) == 24);
        let [name, name_length, vector, count] = self.numbers(at)?.map(|word| word as u64);
        self.send_one(socket, &self.buffers(vector, count)?, (name, name_length))
    }

    /// The address and length of each `iovec`.
    fn buffers(&self, at: u64, count: u64) -> nix::Result<Vec<(u64, u64)>> {
        if count > libc::UIO_MAXIOV as u64 {
            return Err(Errno::EMSGSIZE);
        }
        let buffer = |index: u64| {
            self.numbers(at.wrapping_add(index * 16))
                .map(|[at, length]| (at as u64, length as u64))
        };
        (0..count).map(buffer).collect()
    }

    fn send_one(
        &self,
        socket: &Socket,
        buffers: &[(u64, u64)],
        address: (u64, u64),
    ) -> Result<u32, Failure> {
        let to = match address {
            (0, _) => UdpSocket::from(socket.fd.try_clone()?)
                .peer_addr()
                .map_err(|_| Errno::EDESTADDRREQ)?,
            (at, length) => resolve_unspecified(parse_inet(&self.address(at, length)?)?),
        };
        let to = SocketAddr::new(to.ip().to_canonical(), to.port());
        let mut payload = Vec::new();
        for &(at, length) in buffers {
            let start = payload.len();
            let end = start
                .checked_add(length as usize)
                .filter(|end| *end <= MAX_DATAGRAM_BYTES);
            payload.resize(end.ok_or(Errno::EMSGSIZE)?, 0);
            self.read(at, payload.split_at_mut(start).1)?;
        }
        self.ensure_valid()?;
        let from = self.claim_udp(socket)?;
        let _sending = SENDING.lock();
        let has_receiver = self.has_own_receiver(to, Some(from.port()));
        if has_receiver.ok_or_else(|| self.refuse_udp(to))? {
            self.supervisor.context.network.admit_own(to)?;
            twin(socket, from, to)?.send_to(&payload, to)?;
        }
        Ok(payload.len() as u32)
    }

    /// `Some(true)` if only the session's sockets would get a datagram for `to`, `Some(false)` if no
    /// socket would, and `None` if any other might.
    fn has_own_receiver(&self, to: SocketAddr, from_port: Option<u16>) -> Option<bool> {
        let to = SocketAddr::new(to.ip().to_canonical(), to.port());
        if !to.ip().is_loopback() || [0, DNS_PORT].contains(&to.port()) {
            return None;
        }
        let receivers = diagnostics::udp_receivers(to, from_port).ok()?;
        let is_own = |inode: &u64| self.supervisor.member.reaches_port(to.port(), *inode);
        receivers
            .iter()
            .all(is_own)
            .then_some(!receivers.is_empty())
    }

    fn refuse_udp(&self, address: SocketAddr) -> Failure {
        let why = match address.port() {
            DNS_PORT => "DNS does not leave a sandbox; names are reached through $HTTPS_PROXY",
            _ => "UDP reaches only the session's own sockets, on loopback",
        };
        self.refuse(Op::Connect, address, why)
    }
}

/// A socket that can send to `to` as if from `socket`, which is bound to `from`.
fn twin(socket: &Socket, from: SocketAddr, to: SocketAddr) -> Result<UdpSocket, Failure> {
    let (family, loopback) = match to {
        SocketAddr::V4(_) => (AF_INET, IpAddr::from(Ipv4Addr::LOCALHOST)),
        SocketAddr::V6(_) => (AF_INET6, Ipv6Addr::LOCALHOST.into()),
    };
    let ip = Some(from.ip().to_canonical())
        .filter(|ip| !ip.is_unspecified())
        .unwrap_or(loopback);
    let twin = sys::socket(family, libc::SOCK_DGRAM | libc::SOCK_NONBLOCK, 0)?;
    match to {
        SocketAddr::V4(_) => setsockopt(&twin, sockopt::Ipv4Ttl, &sys::OWN_HOP_LIMIT.into())?,
        SocketAddr::V6(_) => setsockopt(&twin, sockopt::Ipv6Ttl, &sys::OWN_HOP_LIMIT.into())?,
    }
    // Two sockets share an address only if both allow it at the moment that the second is bound.
    let allowed_before = getsockopt(&socket.fd, sockopt::ReuseAddr)?;
    let shares_port = getsockopt(&socket.fd, sockopt::ReusePort)?;
    setsockopt(&twin, sockopt::ReusePort, &shares_port)?;
    setsockopt(&twin, sockopt::ReuseAddr, &true)?;
    setsockopt(&socket.fd, sockopt::ReuseAddr, &true)?;
    let bound = sys::bind(&twin, &encode_inet(SocketAddr::new(ip, from.port())));
    // Once connected to a port that never sends, the twin cannot take a reply that is meant for `socket`.
    let deafened =
        bound.and_then(|()| sys::connect(&twin, &encode_inet(SocketAddr::new(loopback, DNS_PORT))));
    setsockopt(&socket.fd, sockopt::ReuseAddr, &allowed_before)?;
    Ok(deafened.map(|()| twin.into())?)
}
