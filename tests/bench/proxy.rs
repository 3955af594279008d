//! HTTPS to a host that has a secret, beside the same through a tunnel that is not opened.

use crate::harness::{Server, compare, print_memory};
use crate::server::Server as Api;
use crate::support::World;

/// New connections, and a long body each way.
pub fn opened() {
    let mut world = World::new();
    let [opened, plain] = ["https"; 2].map(|scheme| Api::start(&mut world, scheme));
    world
        .env
        .insert("API_TOKEN".into(), "made-up-R7t2Lq9Xw4Bn6Vc1Zk8Hs3".into());
    let grants = format!("{}\nnet \"{}\"", opened.grants(""), plain.host);
    let policy = format!("sandbox s from workspace {{ {grants} }}\nallow Bash in s");
    let [mut ours, mut theirs] = [(); 2].map(|()| Server::exec(&world, Some(&policy)));
    let curl = "curl -fsS --noproxy '' -H \"Authorization: $API_TOKEN\"";
    world.sh("truncate -s 1G large");
    for (work, rounds, arguments) in [
        (
            "100 opened connections",
            11,
            "-H 'Connection: close' URL/[1-100]",
        ),
        ("1 GiB down an opened connection", 3, "URL/mebibytes/1024"),
        ("1 GiB up it", 3, "-T large URL/upload"),
    ] {
        let line = |api: &Api| format!("{curl} {} >/dev/null", arguments.replace("URL", &api.url));
        compare(
            rounds,
            (work, ours.bash(&line(&opened))),
            ("a tunnel", theirs.bash(&line(&plain))),
        );
    }
    print_memory("Peak memory of that session", &ours.process);
}
