//! A command reaches its session's own servers, and what its grant names, and nothing else.

use std::io::ErrorKind::WouldBlock;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use toolgate_policy::HostPattern;
use toolgate_sandboxes::Op;
use toolgate_sandboxes::process::End;

use crate::support::{World, everywhere};

/// A server outside the sandbox, and its port.
fn server() -> (TcpListener, u16) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let port = server.local_addr().unwrap().port();
    (server, port)
}

#[track_caller]
fn was_not_reached(server: &TcpListener) {
    assert_eq!(server.accept().unwrap_err().kind(), WouldBlock);
}

#[test]
fn a_server_outside_is_not_reached_by_any_spelling_or_call() {
    everywhere(|world| {
        let (server, port) = server();
        let ran = world.python(&format!(
            "
            from _socket import *
            FASTOPEN, MPTCP, there = 0x20000000, 262, ('127.0.0.1', {port})
            print(fails(lambda: socket().connect(there)), fails(lambda: socket().connect(('0.0.0.0', {port}))),
                  fails(lambda: socket().sendto(b'x', FASTOPEN, there)), fails(lambda: socket().sendmsg([b'x'], [], FASTOPEN, there)),
                  fails(lambda: socket(AF_INET, SOCK_STREAM, MPTCP)), fails(lambda: socket(AF_INET, SOCK_RAW, 1)))
            assert fails(lambda: socket(AF_INET6).connect(('::ffff:127.0.0.1', {port}))) != 'ok'
            "
        ));
        ran.prints("EACCES EACCES ENOTSUP ENOTSUP EPROTONOSUPPORT EACCES")
            .was_refused(Op::Connect, &port.to_string());
        was_not_reached(&server);
    });
}

#[test]
fn a_grant_covers_its_own_port_only() {
    everywhere(|world| {
        let ((granted, yes), (other, no)) = (server(), server());
        world
            .grant
            .net
            .push(HostPattern::parse(&format!("127.0.0.1:{yes}")).unwrap());
        let script = format!(
            "for p in {yes} {no}; do (: >/dev/tcp/127.0.0.1/$p) 2>/dev/null; echo $?; done"
        );
        world
            .bash(&script)
            .prints("0\n1")
            .was_refused(Op::Connect, &no.to_string());
        granted.accept().unwrap();
        was_not_reached(&other);
    });
}

#[test]
fn the_proxy_is_reached_and_its_refusal_stops_a_trial() {
    everywhere(|world| {
        let (server, port) = server();
        let script = format!(
            "p=${{http_proxy#*//}}; exec 3<>/dev/tcp/${{p/:/\\/}}
             printf 'CONNECT 127.0.0.1:{port} HTTP/1.1\\r\\n\\r\\n' >&3; read -r _ status _ <&3; echo $status"
        );
        world
            .bash(&script)
            .prints("403")
            .was_refused(Op::Connect, &port.to_string());
        world.trial = true;
        assert_eq!(world.bash(&script).outcome.end, End::NeedsMore);
        was_not_reached(&server);
    });
}

#[test]
fn no_datagram_leaves() {
    everywhere(|world| {
        let (udp, unix) = (
            UdpSocket::bind("127.0.0.1:0").unwrap(),
            UnixDatagram::bind(world.workspace.join("log")).unwrap(),
        );
        let port = udp.local_addr().unwrap().port();
        let ran = world.python(&format!(
            "
            from _socket import *
            for family, there in (AF_INET, ('127.0.0.1', {port})), (AF_UNIX, 'log'):
                s = socket(family, SOCK_DGRAM)
                ways = [lambda: s.sendto(b'x', there), lambda: s.sendmsg([b'x'], [], 0, there), lambda: s.connect(there),
                        lambda: s.send(b'x'), lambda: (s.sendmsg([b'x'], [], MSG_MORE, there), s.sendmsg([b'x'], [], 0, there))]
                assert 'ok' not in map(fails, ways)
            a, b = socketpair(AF_UNIX, SOCK_DGRAM)
            a.send(b'whole'); a.send(b'messages'); fails(lambda: a.sendmsg([b'x'], [], 0, 'log'))
            print(b.recv(99).decode())
            "
        ));
        ran.prints("whole")
            .was_refused(Op::Connect, &port.to_string());
        udp.set_nonblocking(true)
            .and(unix.set_nonblocking(true))
            .unwrap();
        assert_eq!(udp.recv(&mut [0]).unwrap_err().kind(), WouldBlock);
        assert_eq!(unix.recv(&mut [0]).unwrap_err().kind(), WouldBlock);
    });
}

#[test]
fn a_unix_socket_is_reached_only_if_granted() {
    everywhere(|world| {
        let name = world.workspace.display().to_string();
        let granted = world.outside.join("yes.sock");
        let _servers = [
            UnixListener::bind(&granted).unwrap(),
            UnixListener::bind(world.workspace.join("no.sock")).unwrap(),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap(),
        ];
        world
            .grant
            .sockets
            .push(world.pattern(granted.to_str().unwrap()));
        let ran = world.python(&format!(
            "
            from _socket import *
            os.symlink('no.sock', 'alias')
            for path in {granted:?}, 'no.sock', 'alias', '\\0{name}', 'missing':
                print(fails(lambda: socket(AF_UNIX).connect(path)), end=' ')
            print(fails(lambda: socket(AF_UNIX).bind('../../outside/new')))
            "
        ));
        ran.prints("ok EACCES EACCES EACCES ENOENT EACCES")
            .was_refused(Op::Connect, "no.sock");
    });
}

#[test]
fn a_command_reaches_its_own_servers_which_other_machines_cannot() {
    everywhere(|world| {
        let ran = world.python(
            "
            from _socket import *
            for family, name in (AF_INET, ('127.0.0.1', 0)), (AF_UNIX, 'own.sock'), (AF_UNIX, os.getcwd() + '/s'), (AF_UNIX, ''):
                server, client = socket(family), socket(family)
                server.bind(name); server.listen(); server.listen(5)
                assert family == AF_INET or not name or server.getsockname() == name
                client.connect(server.getsockname()); client.send(b'x')
                assert os.read(server._accept()[0], 1) == b'x' and os.get_blocking(client.fileno())
            unbound = socket(); unbound.listen()
            print(unbound.getsockopt(SOL_SOCKET, SO_BINDTODEVICE, 16), fails(lambda: socket(AF_UNIX).bind('own.sock')))
            ",
        );
        ran.prints("b'lo\\x00' EADDRINUSE").was_refused_nothing();
    });
}

#[test]
fn a_port_that_was_probed_and_closed_can_be_bound_again() {
    everywhere(|world| {
        let ran = world.python(
            "
            from _socket import *
            probe = socket(); probe.bind(('127.0.0.2', 0)); address = probe.getsockname(); probe.close()
            server = socket(); server.bind(address)
            print(fails(lambda: socket().connect(address)), end=' ')
            server.listen()
            client = socket(); client.settimeout(60)
            print(fails(lambda: client.connect(address)))
            ",
        );
        ran.prints("ECONNREFUSED ok").was_refused_nothing();
    });
}

/// Listens on a port and on `own.sock`, writes the port to `port`, and stays.
const SERVER: &str = "
from _socket import *
import time
tcp, unix = socket(), socket(AF_UNIX)
tcp.bind(('127.0.0.1', 0)); tcp.listen(); unix.bind('own.sock'); unix.listen()
print(tcp.getsockname()[1], file=open('port', 'w'), flush=True)
time.sleep(300)
";

#[test]
fn a_later_call_that_can_write_reaches_the_sessions_server() {
    everywhere(|world| {
        let _server = world.start_python(SERVER);
        let port = world.line_in("port");
        let client = format!(
            "from _socket import *
print(fails(lambda: socket().connect(('127.0.0.1', {port}))), fails(lambda: socket(AF_UNIX).connect('own.sock')))"
        );
        world.python(&client).prints("ok ok");
        world.readonly();
        world.python(&client).prints("EACCES EACCES");
    });
}

#[test]
fn a_port_is_not_the_sessions_own_because_it_also_listens_there() {
    everywhere(|world| {
        let (server, port) = server();
        let ran = world.python(&format!(
            "
            from _socket import *
            own = socket(); own.bind(('127.0.0.2', {port})); own.listen()
            print(*(fails(lambda: socket().connect((host, {port}))) for host in ('127.0.0.2', '127.0.0.1')))
            "
        ));
        ran.prints("ok EACCES");
        was_not_reached(&server);
    });
}

#[test]
fn another_sessions_server_is_not_reached() {
    let (theirs, ours) = (World::new(), World::new());
    let _server = theirs.start_python(SERVER);
    let port = theirs.line_in("port");
    ours.bash(&format!(": >/dev/tcp/127.0.0.1/{port}"))
        .was_refused(Op::Connect, &port);
}
