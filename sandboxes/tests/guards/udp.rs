//! Datagrams pass between the session's own sockets, and reach nothing else.

use std::io::ErrorKind::WouldBlock;
use std::net::UdpSocket;

use toolgate_sandboxes::Op;
use toolgate_sandboxes::process::End;

use crate::support::{World, everywhere};

/// `ways(s, to)` has every call that sends to an address, and `CONNECTED` every call that needs none.
const PRELUDE: &str = "
            from _socket import *
            import ctypes, struct, time
            def udp(family=AF_INET, at=None):
                s = socket(family, SOCK_DGRAM); s.settimeout(60)
                if at: s.bind(at)
                return s
            def sendmmsg(fd, to, count=1):
                family = AF_INET6 if ':' in to[0] else AF_INET
                name = struct.pack('H', family) + struct.pack('!H', to[1]) + bytes(4 * (family == AF_INET6)) + inet_pton(family, to[0]) + bytes(8)
                kept = []
                def at(data): kept.append(ctypes.create_string_buffer(data)); return ctypes.addressof(kept[-1])
                header = struct.pack('8Q', at(name), len(name), at(struct.pack('2Q', at(b'x'), 1)), 1, 0, 0, 0, 0)
                libc = ctypes.CDLL(None, use_errno=True)
                if libc.sendmmsg(fd, ctypes.c_void_p(at(header * count)), count, 0) != count: raise OSError(ctypes.get_errno(), '')
                assert struct.unpack_from('I', kept[-1], 56) == (1,)
            def ways(s, to):
                return [lambda: s.sendto(b'x', to), lambda: s.sendmsg([b'', b'x'], [], 0, to), lambda: sendmmsg(s.fileno(), to)]
            CONNECTED = [lambda s: s.send(b'x'), lambda s: s.sendmsg([b'x']), lambda s: os.write(s.fileno(), b'x'),
                         lambda s: os.writev(s.fileno(), [b'x', b'']), lambda s: os.write(os.dup(s.fileno()), b'x')]
            def wait(name):
                for _ in range(30000):
                    if os.path.exists(name): return
                    time.sleep(0.01)
";

/// A socket outside the sandbox, and its port.
fn host_socket(address: &str) -> (UdpSocket, u16) {
    let socket = UdpSocket::bind(address).unwrap();
    socket.set_nonblocking(true).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

#[track_caller]
fn got_nothing(socket: &UdpSocket) {
    assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), WouldBlock);
}

/// The families and spellings of loopback that this machine has, for Python.
fn loopbacks() -> &'static str {
    if UdpSocket::bind("[::1]:0").is_ok() {
        return "[(AF_INET, '127.0.0.1'), (AF_INET6, '::ffff:127.0.0.1'), (AF_INET6, '::1')]";
    }
    crate::support::report_untested("UDP over IPv6, which this machine lacks");
    "[(AF_INET, '127.0.0.1')]"
}

#[test]
fn own_sockets_talk_by_every_call_and_are_answered() {
    everywhere(|world| {
        let loopbacks = loopbacks();
        let ran = world.python(&format!(
            "{PRELUDE}
            for family, host in {loopbacks}:
                for bound in host, '':
                    server, client = udp(family, (bound, 0)), udp(family)
                    to = (host, server.getsockname()[1])
                    def answered():
                        data, peer = server.recvfrom(9); server.sendto(data * 2, peer)
                        data, peer = client.recvfrom(9)
                        assert (data, peer[:2]) == (b'xx', to) and not client.getsockopt(SOL_SOCKET, SO_REUSEADDR)
                    for send in ways(client, to): send(); answered()
                    client.connect(to)
                    for send in CONNECTED: send(client); answered()
                    sendmmsg(client.fileno(), to, 2); answered(); answered()
                    client.send(b''); client.send(bytes(60000))
                    assert [len(server.recv(65536)) for _ in 'ab'] == [0, 60000]
            print(fails(lambda: client.send(bytes(70000))), fails(lambda: udp().send(b'x')), fails(lambda: udp(family, to)))
            server.close(); udp(family, to)
            "
        ));
        ran.prints("EMSGSIZE EDESTADDRREQ EADDRINUSE")
            .was_refused_nothing();
    });
}

#[test]
fn a_host_socket_is_reached_by_no_call_spelling_or_descriptor() {
    everywhere(|world| {
        let (host, port) = host_socket("127.0.0.1:0");
        let loopbacks = loopbacks();
        let ran = world.python(&format!(
            "{PRELUDE}
            own = udp(at=('127.0.0.2', {port}))
            for family, host in {loopbacks}[:2] + [(AF_INET, '0.0.0.0')]:
                s, to = udp(family), (host, {port})
                assert [fails(send) for send in ways(s, to)] == ['EACCES'] * 3 and fails(lambda: s.connect(to)) != 'ok'
                # Under this number nothing is trapped, whether or not the socket has been connected.
                moved = socket(family, SOCK_DGRAM, 0, os.dup2(s.fileno(), 100))
                s.connect(('::ffff:127.0.0.2' if family == AF_INET6 else '127.0.0.2', {port}))
                assert 'ok' not in map(fails, ways(moved, to))
                assert ctypes.CDLL(None).connect(100, bytes(16), 16) == 0
                assert 'ok' not in map(fails, ways(moved, to))
                moved.close()
            print('ended')
            "
        ));
        ran.prints("ended")
            .was_refused(Op::Connect, &port.to_string());
        got_nothing(&host);
    });
}

#[test]
fn only_plain_loopback_counts_as_the_sessions_own() {
    everywhere(|world| {
        // The port is the command's own on every address, so nothing else could get these. A socket
        // that is bound to loopback cannot route off the machine.
        let ran = world.python(&format!(
            "{PRELUDE}
            own, s = udp(at=('', 0)), udp(at=('127.0.0.1', 0))
            s.setsockopt(SOL_SOCKET, SO_BROADCAST, 1)
            for host in '255.255.255.255', '239.255.0.1':
                print(*map(fails, ways(s, (host, own.getsockname()[1]))))
            "
        ));
        ran.prints("EACCES EACCES EACCES\nEACCES EACCES EACCES")
            .was_refused(Op::Connect, "255.255.255.255")
            .was_refused(Op::Connect, "239.255.0.1");
    });
}

/// Binds a port, writes it to `port`, and prints the first datagram that comes.
const SERVER: &str = "
            s = udp(at=('127.0.0.1', 0))
            print(s.getsockname()[1], file=open('port', 'w'), flush=True)
            print(s.recv(99).decode())
";

#[test]
fn a_port_that_has_passed_to_the_host_is_no_longer_reached() {
    everywhere(|world| {
        let server = world.start_python(&format!("{PRELUDE}{SERVER}"));
        let port = world.line_in("port");
        let client = world.start_python(&format!(
            "{PRELUDE}
            s = udp(); s.connect(('127.0.0.1', {port})); s.send(b'first'); wait('taken')
            print(*{{fails(lambda: send(s)) for send in CONNECTED}})
            "
        ));
        world.finish(server).prints("first");
        let (host, _) = host_socket(&format!("127.0.0.1:{port}"));
        world.write("taken", "");
        world
            .finish(client)
            .prints("EACCES")
            .was_refused(Op::Connect, &port);
        got_nothing(&host);
    });
}

#[test]
fn only_a_call_of_the_session_that_can_write_is_heard() {
    everywhere(|world| {
        let server = world.start_python(&format!("{PRELUDE}{SERVER}"));
        let port = world.line_in("port");
        let client = |word: &str| {
            format!(
                "{PRELUDE}\n            print(fails(lambda: udp().sendto(b'{word}', ('127.0.0.1', {port}))))"
            )
        };
        let (host, _) = host_socket("127.0.0.1:0");
        host.send_to(b"host", format!("127.0.0.1:{port}")).unwrap();
        World::new().python(&client("stranger")).prints("EACCES");
        let writable = world.grant.clone();
        world.readonly();
        world.python(&client("readonly")).prints("EACCES");
        world.trial = true;
        assert_eq!(world.python(&client("trial")).outcome.end, End::NeedsMore);
        (world.grant, world.trial) = (writable, false);
        world.python(&client("own")).prints("ok");
        world.finish(server).prints("own");
    });
}

#[test]
fn other_files_under_the_trapped_numbers_work_as_ever() {
    everywhere(|world| {
        let ran = world.python(&format!(
            "{PRELUDE}
            a, b = socketpair()
            moved = socket(AF_UNIX, SOCK_STREAM, 0, os.dup2(a.fileno(), 1023))
            for send in CONNECTED: send(moved)
            assert udp().fileno() == 1022
            os.write(os.dup2(1, 1000), b.recv(9))
            "
        ));
        ran.prints("xxxxx");
    });
}

#[test]
fn a_port_too_crowded_to_list_at_once_is_not_reached() {
    let ran = World::new().python(&format!(
        "{PRELUDE}
            first = udp(at=('127.0.0.2', 0)); to = first.getsockname()
            crowd = [udp(at=(f'127.0.1.{{n}}', to[1])) for n in range(1, 25)]
            print(fails(lambda: first.sendto(b'x', to)), end=' '); crowd.pop().close()
            print(fails(lambda: first.sendto(b'x', to)))
            "
    ));
    ran.prints("EACCES ok");
}

#[test]
fn a_hundred_sockets_can_send_and_running_out_of_numbers_is_reported() {
    everywhere(|world| {
        let many = |count: u32| {
            world.python(&format!(
                "{PRELUDE}
            server = udp(at=('127.0.0.1', 0))
            clients = [udp() for _ in range({count})]
            for client in clients[:100]: client.connect(server.getsockname()); client.send(b'x')
            print('sent')
            "
            ))
        };
        many(100).prints("sent").was_refused_nothing();
        many(130)
            .prints("sent")
            .was_refused(Op::Connect, "a UDP socket");
    });
}
