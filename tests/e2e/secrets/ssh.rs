//! git and ssh against a real sshd on loopback, which lets in only the test's own key.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use super::{Server, Started, gate, world};
use crate::support::World;

/// Starts an sshd for each of a bounded number of connections, and gives its port.
fn sshd(world: &World, name: &str, kind: &str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, folder) = (
        listener.local_addr().unwrap().port(),
        world.outside.display(),
    );
    // As root, sshd needs the empty folder that its service would have made.
    world.sh(&format!(
        "[ $(id -u) != 0 ] || mkdir -p /run/sshd; cd {folder}; ssh-keygen -q -N '' -t {kind} -f {name}
        echo \"[localhost]:{port} $(cat {name}.pub)\" >>~/.ssh/known_hosts; ssh-keygen -q -Hf ~/.ssh/known_hosts"
    ));
    let config = world.write(
        world.outside.join(format!("{name}.conf")),
        format!(
            "HostKey {folder}/{name}\nAuthorizedKeysFile {folder}/authorized\nStrictModes no\nUsePAM no\n\
             AuthenticationMethods publickey\nPermitUserRC no\nDisableForwarding yes\nSetEnv HOME={folder}\n\
             Subsystem sftp internal-sftp\n"
        ),
    );
    // The account that runs the tests may be locked, or have no shell, so sshd is shown one that can log in.
    world.sh(&format!(
        "cd {folder}; (getent passwd sshd; echo \"$(id -un):*:$(id -u):$(id -g)::{folder}:/bin/sh\") >passwd; : >shadow"
    ));
    let mut command = world.command("/usr/sbin/sshd");
    command
        .env("LD_PRELOAD", "libnss_wrapper.so")
        .env("NSS_WRAPPER_PASSWD", world.outside.join("passwd"))
        .env("NSS_WRAPPER_SHADOW", world.outside.join("shadow"))
        .env("NSS_WRAPPER_GROUP", "/etc/group")
        .args(["-i", "-e", "-f"])
        .arg(config)
        .stderr(Stdio::null());
    std::thread::spawn(move || {
        for stream in listener.incoming().take(16).flatten().map(OwnedFd::from) {
            let _ = command
                .stdin(stream.try_clone().unwrap())
                .stdout(stream)
                .status();
            command.stdin(Stdio::null()).stdout(Stdio::null());
        }
    });
    port
}

fn with_key(name: &str, kind: &str) -> World {
    let world = world();
    world.sh(&format!(
        "rm ~/.ssh/*; ssh-keygen -q -N '' -t {kind} -f ~/.ssh/{name}; cp ~/.ssh/{name}.pub ../../outside/authorized"
    ));
    world
}

#[test]
fn git_pushes_and_fetches_with_each_kind_of_key() {
    for kind in ["ed25519", "ecdsa", "rsa"] {
        let world = with_key(&format!("id_{kind}"), kind);
        let (port, folder) = (sshd(&world, "host", kind), world.outside.display());
        world.sh(&format!("git init -q --bare {folder}/r.git; git remote add origin ssh://localhost:{port}{folder}/r.git"));
        let mut gate = gate(&world, &format!("ssh \"localhost:{port}\""));
        let reply = gate.bash("git push -q origin main && git fetch -q && echo done");
        assert_eq!(reply.text.trim(), "done", "{kind}: {reply:?}");
        assert_eq!(
            world.sh(&format!("git -C {folder}/r.git log --format=%s main")),
            "first\n"
        );
        assert_eq!(world.records().last().unwrap()["used"][0]["grant"], "ssh");
        assert!(
            !gate
                .bash("cat ~/.s?h/id_*; ssh-add -L")
                .text
                .contains("AAAA")
        );
    }
}

#[test]
fn an_alias_leads_to_its_host_with_its_key_or_the_users_agent() {
    let mut world = with_key("work", "ed25519");
    let port = sshd(&world, "host", "ed25519");
    let socket = world.root.join("run/agent");
    let _agent = Started::until_it_prints(world.command("ssh-agent").arg("-Da").arg(&socket));
    world.env.insert("SSH_AUTH_SOCK".into(), socket.into());
    world.write(
        "../.ssh/config",
        format!("Include {}/.ssh/more/*\n", world.home.display()),
    );
    let alias = format!(
        "Host Work\nHostName localhost\nPort {port}\nIdentityFile ~/.ssh/work\nIdentitiesOnly yes\n"
    );
    world.write("../.ssh/more/hosts", alias);
    let line = "ssh Work echo in && scp -q a.txt Work:$PWD/../copy";
    for (granted, then) in [
        ("work", "ssh-add -q ~/.ssh/work; rm ~/.ssh/work"),
        ("localhost", ""),
    ] {
        let reply = gate(&world, &format!("ssh \"{granted}\"")).bash(line);
        assert_eq!(reply.text.trim(), "in", "{reply:?}");
        world.sh(&format!("rm ~/copy; {then}"));
    }
}

#[test]
fn the_key_logs_in_nowhere_else() {
    let world = with_key("id_ed25519", "ed25519");
    let [ours, other] = ["ours", "other"].map(|name| sshd(&world, name, "ed25519"));
    let mut gate = gate(
        &world,
        &format!("ssh \"localhost:{ours}\"\nnet \"localhost:{other}\""),
    );
    assert!(
        gate.bash(&format!("ssh -p {other} localhost true"))
            .refused("connect", &other.to_string())
    );

    // The real ssh, given the granted host's agent, on a connection that `net` allows.
    let reply = gate.bash(&format!(
        "agent=$(ssh -G -p {ours} localhost | grep ^identityagent)
        /usr/bin/ssh -F none -o \"$agent\" -o IdentityFile=none -o BatchMode=yes -o StrictHostKeyChecking=no \
            -o UserKnownHostsFile=/dev/null -p {other} 127.0.0.1 echo logged in"
    ));
    assert!(
        reply.refused("connect", "SSH agent") && !reply.text.contains("logged in"),
        "{reply:?}"
    );
}

#[test]
fn a_host_whose_key_is_unknown_changed_or_denied_is_not_logged_in_to() {
    for (setup, denial, told) in [
        ("rm ~/.ssh/known_hosts", "", "known_hosts has no"),
        (
            "echo \"@revoked * $(cat ../../outside/host.pub)\" >>~/.ssh/known_hosts",
            "",
            "known_hosts has no",
        ),
        (
            "cd ../../outside; rm host; ssh-keygen -q -N '' -t ed25519 -f host",
            "",
            "SSH agent",
        ),
        ("", "deny net \"localhost\"", "denied by"),
    ] {
        let world = with_key("id_ed25519", "ed25519");
        let port = sshd(&world, "host", "ed25519");
        world.sh(setup);
        let reply = world.gate(&(super::policy("ssh \"localhost\"") + denial)).bash(&format!(
            "ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -p {port} localhost echo logged in"
        ));
        assert!(
            reply.text.contains(told) && !reply.text.contains("logged in"),
            "{setup}: {reply:?}"
        );
    }
}

#[test]
fn the_way_to_an_ssh_host_is_no_way_around_only() {
    let mut world = with_key("id_ed25519", "ed25519");
    let (port, web) = (
        sshd(&world, "host", "ed25519"),
        Server::start(&mut world, "http"),
    );
    // Under an alias, the host's key is known for every port.
    world.sh("echo HostKeyAlias ours >~/.ssh/config; echo ours $(cat ../../outside/host.pub) >>~/.ssh/known_hosts");
    let grants = "ssh \"localhost\"\nnet \"localhost\" only \"GET /**\"";
    let reply = gate(&world, grants).bash(&format!(
        "door=$(ssh -TG -p {} localhost | sed -n 's/^hostname //p')
        curl -sm1 --noproxy '*' -X DELETE $door/a; ssh -p {port} localhost echo in",
        web.host.replace("localhost:", "")
    ));
    assert!(web.seen().is_empty(), "{:?}", web.seen());
    assert_eq!(reply.text.trim(), "in", "{reply:?}");
}
