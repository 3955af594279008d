//! Sockets. The supervisor binds, listens and connects for the command, on its own copy of the socket.
//!
//! The filter cannot see where `sendmsg` sends a datagram, so datagram sockets are muted: shut for
//! writing. The supervisor sends for those that speak [UDP](super::udp).

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsString, c_int};
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use libc::{
    AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, AF_UNSPEC, SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET,
    SOCK_STREAM,
};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{
    AddressFamily, Backlog, Shutdown, SockFlag, SockType, SockaddrLike, SockaddrStorage,
    getsockname, getsockopt, listen, setsockopt, shutdown, socketpair, sockopt,
};
use nix::sys::stat::fstat;

use super::registry::Resource;
use super::reply::{Answer, DONE, Failure, Reply};
use super::request::Request;
use super::{CallContext, diagnostics, field};
use crate::Op;
use crate::fs::Caller;
use crate::process::kernel;
use crate::process::sys::{self, PidFd};
use crate::process::tree::Tree;

/// The bits of a socket's type that are not flags.
const TYPE_MASK: c_int = 0xf;
/// How many unanswered addresses, and how many closed sockets, are remembered.
const REMEMBERED: usize = 64;
/// This port never counts as the session's own, whoever listens there: on loopback, Docker redirects it
/// to its resolver.
pub const DNS_PORT: u16 = 53;

/// What the supervisor knows of one call's sockets.
#[derive(Debug, Default)]
pub struct Sockets {
    can_copy: Option<bool>,
    /// Where descriptors cannot be copied out of a command, the supervisor makes every socket, and
    /// keeps it here, by inode, until it is connected or listens, or for UDP until it is closed.
    kept: HashMap<u64, OwnedFd>,
    /// How many kept sockets were still open at the last [`Self::forget_closed`].
    kept_and_open: usize,
    /// Loopback addresses that were tried while nothing listened there.
    unanswered: BTreeSet<SocketAddr>,
}

impl Sockets {
    fn can_copy(&mut self) -> bool {
        *self
            .can_copy
            .get_or_insert_with(kernel::can_copy_descriptors)
    }

    fn keep(&mut self, socket: &OwnedFd, tree: &Tree) -> Result<(), Failure> {
        if self.kept.len() >= 2 * self.kept_and_open + REMEMBERED {
            self.forget_closed(tree);
        }
        self.kept.insert(fstat(socket)?.st_ino, socket.try_clone()?);
        Ok(())
    }

    /// Closing is never trapped, so this looks for the kept sockets in every process.
    fn forget_closed(&mut self, tree: &Tree) {
        let tables = tree
            .members(usize::MAX)
            .into_iter()
            .flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")));
        let files = tables
            .flatten()
            .flatten()
            .flat_map(|entry| fs::metadata(entry.path()));
        let open: HashSet<u64> = files.map(|file| file.ino()).collect();
        self.kept.retain(|inode, _| open.contains(inode));
        self.kept_and_open = self.kept.len();
    }

    /// Records a refusal for each ungranted address where nothing listened, unless one of the session's
    /// servers listened on that port later: waiting for one's own server to start is not a refusal.
    pub fn note_unanswered(&self, context: &CallContext) {
        for &address in &self.unanswered {
            if !context.session.has_port(address.port()) {
                let _ = context.network.admit(address);
            }
        }
    }
}

/// The supervisor's copy of one of the command's sockets.
pub struct Socket {
    pub fd: OwnedFd,
    pub inode: u64,
    family: c_int,
    /// Whether it is a datagram socket, and so is shut for writing.
    pub is_datagram: bool,
}

impl Socket {
    pub fn is_udp(&self) -> bool {
        self.is_datagram && matches!(self.family, AF_INET | AF_INET6)
    }
}

impl Request<'_> {
    pub fn socket(&self, domain: c_int, flags: c_int, protocol: c_int) -> Answer {
        let mute = match (domain, flags & TYPE_MASK, protocol) {
            (AF_UNIX, SOCK_STREAM | SOCK_SEQPACKET, _)
            | (AF_INET | AF_INET6, SOCK_STREAM, 0 | libc::IPPROTO_TCP) => false,
            // Without capabilities, these only tell about interfaces and sockets.
            (AF_NETLINK, _, libc::NETLINK_ROUTE | libc::NETLINK_SOCK_DIAG) => false,
            (AF_UNIX, SOCK_DGRAM | SOCK_RAW, _)
            | (AF_INET | AF_INET6, SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => true,
            (AF_INET | AF_INET6, SOCK_DGRAM | SOCK_RAW, _) | (libc::AF_PACKET, ..) => {
                return Err(self.refuse(
                    Op::Connect,
                    "a raw or ICMP socket",
                    "only TCP leaves a sandbox",
                ));
            }
            // Programs probe for these and fall back, so no refusal is recorded.
            (AF_INET | AF_INET6 | AF_NETLINK, ..) => return Err(Errno::EPROTONOSUPPORT.into()),
            _ => return Err(Errno::EAFNOSUPPORT.into()),
        };
        let mut sockets = self.supervisor.sockets.lock();
        if sockets.can_copy() && !mute {
            return Ok(Reply::Continue);
        }
        let fd = sys::socket(domain, flags, protocol)?;
        if mute {
            // An unconnected UDP socket reports `ENOTCONN`, and is shut for good all the same.
            match shutdown(fd.as_raw_fd(), Shutdown::Write) {
                Err(Errno::ENOTCONN) => {}
                shut => shut?,
            }
            sys::receive_only_from_supervisor(&fd)?;
        }
        if !sockets.can_copy() {
            sockets.keep(&fd, &self.supervisor.tree)?;
        }
        let close_on_exec = flags & libc::SOCK_CLOEXEC != 0;
        if mute && domain != AF_UNIX {
            return self.give_udp(fd, close_on_exec);
        }
        Ok(Reply::Descriptor { fd, close_on_exec })
    }

    /// Gives a pair of sequenced-packet sockets, which keep messages whole as datagram sockets do,
    /// but can send only to each other.
    pub fn datagram_pair(&self, domain: c_int, flags: c_int, address: u64) -> Answer {
        if domain != AF_UNIX {
            return Err(Errno::EOPNOTSUPP.into());
        }
        let close_on_exec = flags & libc::SOCK_CLOEXEC != 0;
        let flags = SockFlag::from_bits_truncate(flags) | SockFlag::SOCK_CLOEXEC;
        let pair = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, flags)?;
        let listener = &self.supervisor.listener;
        let give = |fd| listener.add_fd(&self.notification, fd, None, close_on_exec);
        let numbers = [give(pair.0)?, give(pair.1)?].map(c_int::to_ne_bytes);
        self.write(address, numbers.as_flattened())?;
        DONE
    }

    /// Copies a socket address.
    pub fn address(&self, address: u64, length: u64) -> nix::Result<Vec<u8>> {
        let length = length as u32 as usize;
        if length > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::EINVAL);
        }
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes)?;
        Ok(bytes)
    }

    /// Binding reaches nobody: it is `listen` that is kept to the loopback interface.
    pub fn bind(&self, fd: u64, address: &[u8]) -> Answer {
        let socket = self.copy_socket(fd, Errno::EINVAL)?;
        if socket.family == AF_UNIX {
            return self.bind_unix(&socket, address);
        }
        if !socket.is_datagram
            && let Ok(wanted) = parse_inet(address)
        {
            let network = &self.supervisor.context.network;
            network.admit_listener(wanted.port())?;
        }
        sys::bind(&socket.fd, address).or_else(|errno| self.bind_again(errno, &socket, address))?;
        if socket.is_udp() {
            self.claim_udp(&socket)?;
        }
        DONE
    }

    /// Retries a `bind` that failed with `errno`, in case the address is held only by our copy of a
    /// socket that the command has closed.
    pub fn bind_again(&self, errno: Errno, socket: &Socket, address: &[u8]) -> nix::Result<()> {
        let mut sockets = self.supervisor.sockets.lock();
        if errno != Errno::EADDRINUSE || sockets.can_copy() {
            return Err(errno);
        }
        sockets.forget_closed(&self.supervisor.tree);
        sys::bind(&socket.fd, address)
    }

    pub fn listen(&self, fd: u64, backlog: c_int) -> Answer {
        let socket = match self.copy_socket(fd, Errno::EALREADY) {
            // Our copy is dropped when a socket starts to listen, so this is a repeated `listen`.
            Err(Failure::Os(Errno::EALREADY)) => return DONE,
            socket => socket?,
        };
        let is_tcp = matches!(socket.family, AF_INET | AF_INET6) && !socket.is_datagram;
        // Binding to the loopback device keeps other machines out, whatever the socket's address.
        // Changing the device afterwards takes a capability.
        if is_tcp && getsockopt(&socket.fd, sockopt::BindToDevice)? != "lo" {
            setsockopt(&socket.fd, sockopt::BindToDevice, &OsString::from("lo"))?;
        }
        let backlog = Backlog::new(backlog).unwrap_or(Backlog::MAXCONN);
        let admit_port = || -> Result<u16, Failure> {
            let port = TcpListener::from(socket.fd.try_clone()?)
                .local_addr()?
                .port();
            self.supervisor.context.network.admit_listener(port)?;
            Ok(port)
        };
        if is_tcp {
            admit_port()?;
        }
        listen(&socket.fd, backlog)?;
        self.stop_keeping(socket.inode);
        let member = &self.supervisor.member;
        if !is_tcp {
            member.announce(Resource::Listener(socket.inode));
            return self.note_unix_listener(&socket);
        }
        // A socket that was never bound has only now been given its port.
        let port = admit_port().inspect_err(|_| {
            let _ = shutdown(socket.fd.as_raw_fd(), Shutdown::Both);
        })?;
        member.announce(Resource::Port(port));
        member.claim_port(port, socket.inode);
        DONE
    }

    pub fn connect(&self, fd: u64, address: Vec<u8>) -> Answer {
        let socket = self.copy_socket(fd, Errno::EISCONN)?;
        let inode = socket.inode;
        let reply = match (socket.family, family_of(&address)?) {
            // `AF_UNSPEC` dissolves a connection, and netlink can reach only the kernel.
            (_, AF_UNSPEC) | (AF_NETLINK, _) => {
                return Ok(sys::connect(&socket.fd, &address).map(|()| Reply::Value(0))?);
            }
            (AF_UNIX, _) => self.connect_unix(socket, address)?,
            (AF_INET | AF_INET6, _) if socket.is_datagram => {
                return self.connect_udp(fd, socket, parse_inet(&address)?);
            }
            (AF_INET | AF_INET6, _) => self.connect_tcp(socket, parse_inet(&address)?)?,
            _ => return Err(Errno::EAFNOSUPPORT.into()),
        };
        self.stop_keeping(inode);
        Ok(reply)
    }

    fn stop_keeping(&self, inode: u64) {
        self.supervisor.sockets.lock().kept.remove(&inode);
    }

    fn connect_tcp(&self, socket: Socket, address: SocketAddr) -> Answer {
        let address = resolve_unspecified(address);
        let proxy = &self.supervisor.context.proxy;
        if proxy.is_at(address)
            || self.admit_tcp(SocketAddr::new(address.ip().to_canonical(), address.port()))?
        {
            proxy.attach(std::os::fd::AsFd::as_fd(&socket.fd), address)?;
            return DONE;
        }
        connect(socket.fd, encode_inet(address), None)
    }

    /// Judges a connection, and says whether the proxy must carry it, for a `secret` or an `only`.
    fn admit_tcp(&self, address: SocketAddr) -> Result<bool, Failure> {
        let (context, member) = (&self.supervisor.context, &self.supervisor.member);
        let is_local = address.ip().is_loopback();
        let listeners = is_local.then(|| diagnostics::tcp_listeners(address));
        let is_own = |inode: &u64| member.reaches_port(address.port(), *inode);
        let is_granted = || {
            let hosts = [address.ip().to_string(), "localhost".to_owned()];
            let mut granted = context.sandbox.grant().net.iter();
            granted.any(|grant| hosts.iter().any(|host| grant.matches(host, address.port())))
        };
        match listeners.and_then(Result::ok).as_deref() {
            Some([]) if !context.trial && !is_granted() => {
                let unanswered = &mut self.supervisor.sockets.lock().unanswered;
                unanswered.extend((unanswered.len() < REMEMBERED).then_some(address));
                Err(Errno::ECONNREFUSED.into())
            }
            Some(listeners @ [_, ..])
                if address.port() != DNS_PORT && listeners.iter().all(is_own) =>
            {
                context.network.admit_own(address)?;
                Ok(false)
            }
            listeners => {
                context.network.admit(address)?;
                match (context.network.must_intercept(address), listeners) {
                    // The proxy would accept the connection before it found nobody there.
                    (true, Some([])) => Err(Errno::ECONNREFUSED.into()),
                    (intercepts, _) => Ok(intercepts),
                }
            }
        }
    }

    /// Our copy of the caller's socket `fd`. Where descriptors cannot be copied, it fails with `unkept`
    /// once the socket has connected or listens.
    pub fn copy_socket(&self, fd: u64, unkept: Errno) -> Result<Socket, Failure> {
        let mut sockets = self.supervisor.sockets.lock();
        let fd = if sockets.can_copy() {
            let process =
                PidFd::open(self.notification.thread).or_else(|_| PidFd::open(self.process()))?;
            process.copy_descriptor(fd as c_int)?
        } else {
            let file = fs::metadata(self.descriptor(fd)).map_err(|_| Errno::EBADF)?;
            if file.mode() & libc::S_IFMT != libc::S_IFSOCK {
                return Err(Errno::ENOTSOCK.into());
            }
            sockets.kept.get(&file.ino()).ok_or(unkept)?.try_clone()?
        };
        self.ensure_valid()?;
        let family = getsockname::<SockaddrStorage>(fd.as_raw_fd())?
            .family()
            .ok_or(Errno::EAFNOSUPPORT)?;
        Ok(Socket {
            inode: fstat(&fd)?.st_ino,
            family: family as c_int,
            is_datagram: getsockopt(&fd, sockopt::SockType)? == SockType::Datagram,
            fd,
        })
    }
}

/// Connects as the command's own call would, without blocking the supervisor. `pin` is the descriptor
/// that a `/proc/self/fd` address names, and stays open until the last attempt.
pub fn connect(socket: OwnedFd, address: Vec<u8>, pin: Option<OwnedFd>) -> Answer {
    let flags = OFlag::from_bits_retain(fcntl(&socket, FcntlArg::F_GETFL)?);
    let attempt = move || {
        let _pin = &pin;
        fcntl(&socket, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
        let connected = sys::connect(&socket, &address);
        fcntl(&socket, FcntlArg::F_SETFL(flags))?;
        match connected {
            Ok(()) => Ok(Some(Reply::Value(0))),
            Err(Errno::EINPROGRESS) if flags.contains(OFlag::O_NONBLOCK) => {
                Ok(Some(Reply::InProgress))
            }
            Err(Errno::EINPROGRESS | Errno::EALREADY | Errno::EAGAIN)
                if !flags.contains(OFlag::O_NONBLOCK) =>
            {
                Ok(None)
            }
            Err(errno) => Err(errno.into()),
        }
    };
    Ok(attempt()?.unwrap_or_else(|| Reply::Later(Box::new(attempt))))
}

/// Replaces an unspecified address with loopback. Otherwise the kernel would choose the destination after
/// it had been judged.
pub fn resolve_unspecified(mut address: SocketAddr) -> SocketAddr {
    match (address.ip().to_canonical(), address) {
        (ip, _) if !ip.is_unspecified() => {}
        (IpAddr::V6(_), _) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        (_, SocketAddr::V4(_)) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        (_, SocketAddr::V6(_)) => address.set_ip(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()),
    }
    address
}

fn family_of(address: &[u8]) -> nix::Result<c_int> {
    Ok(u16::from_ne_bytes(field(address, 0).ok_or(Errno::EINVAL)?).into())
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`.
pub fn parse_inet(address: &[u8]) -> nix::Result<SocketAddr> {
    let port = u16::from_be_bytes(field(address, 2).ok_or(Errno::EINVAL)?);
    let read = match family_of(address)? {
        AF_INET => field::<4>(address, 4).map(|ip| SocketAddr::from((ip, port))),
        AF_INET6 => field::<16>(address, 8).map(|ip| {
            let scope = field(address, 24).map_or(0, u32::from_ne_bytes);
            std::net::SocketAddrV6::new(ip.into(), port, 0, scope).into()
        }),
        _ => return Err(Errno::EAFNOSUPPORT),
    };
    read.ok_or(Errno::EINVAL)
}

/// Builds a `sockaddr_in` or a `sockaddr_in6`, so that the kernel gets exactly the address that was judged.
pub fn encode_inet(address: SocketAddr) -> Vec<u8> {
    let (family, rest) = match address {
        SocketAddr::V4(v4) => (AF_INET, [&v4.ip().octets()[..], &[0; 8]].concat()),
        SocketAddr::V6(v6) => (
            AF_INET6,
            [&[0; 4][..], &v6.ip().octets(), &v6.scope_id().to_ne_bytes()].concat(),
        ),
    };
    [
        &(family as u16).to_ne_bytes()[..],
        &address.port().to_be_bytes(),
        &rest,
    ]
    .concat()
}
