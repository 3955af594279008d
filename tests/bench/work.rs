//! What the sandbox adds to real work.

use crate::harness::{
    Server, bare, compare, compare_prepared, plant_tree, print_memory, running, toolgate,
};
use crate::support::{ALLOW, World};

const ROUNDS: usize = 11;

fn beside_no_sandbox(world: &World, policy: Option<&str>, work: &str, prepare: &str, line: &str) {
    let mut exec = Server::exec(world, policy);
    let ours = (work, exec.bash(line));
    compare_prepared(
        ROUNDS,
        bare(world, prepare),
        ours,
        ("no sandbox", bare(world, line)),
    );
}

/// Work that starts programs and reads their libraries.
pub fn building() {
    let world = World::new();
    let headers = ["math", "stdio", "stdlib", "string", "time", "unistd"];
    let includes = headers
        .map(|header| format!("#include <{header}.h>\n"))
        .concat();
    let function = |n| {
        format!(
            "size_t f{n}(char *s) {{ return snprintf(s, strlen(s), \"%f\", sqrt({n} * time(0))); }}\n"
        )
    };
    world.write(
        "unit.c",
        includes + &(0..50).map(function).collect::<String>(),
    );
    for (work, line) in [
        (
            "Compiling C",
            "for n in 1 2 3; do gcc -O2 -c unit.c -o unit$n.o; done",
        ),
        (
            "Starting Python",
            "for n in 1 2 3; do python3 -c 'import argparse, json, logging, subprocess'; done",
        ),
    ] {
        beside_no_sandbox(&world, Some(ALLOW), work, "", line);
    }
}

/// Work that touches every file of a large tree.
pub fn trees() {
    let world = World::new();
    plant_tree(&world, 20_000, 100);
    world.sh("git -c gc.auto=0 add tree; git -c gc.auto=0 commit -qm tree; tar cf tree.tar tree");
    let unpack = "mkdir copy; tar xf tree.tar -C copy";
    for (policy, work, prepare, line) in [
        (
            None,
            "`grep -r` on 20,000 files, in `readonly`",
            "",
            "grep -r absent tree | wc -l",
        ),
        (
            Some(ALLOW),
            "The same in `workspace`",
            "",
            "grep -r absent tree | wc -l",
        ),
        (None, "`git status` on them", "", "git status --short"),
        (Some(ALLOW), "Unpacking them", "rm -rf copy; sync", unpack),
        (
            Some(ALLOW),
            "`rm -r` on them",
            &format!("{unpack}; sync"),
            "rm -r copy",
        ),
    ] {
        beside_no_sandbox(&world, policy, work, prepare, line);
        world.sh("rm -rf copy");
    }
}

/// A gigabyte of output, all of which is hashed for the log.
pub fn streams() {
    let world = World::new();
    let flood = "head -c 1000000000 /dev/zero";
    let piped = format!("{flood} | cat");
    let mut exec = Server::exec(&world, Some(ALLOW));
    compare(
        3,
        ("1 GB of output through `exec`", exec.bash(flood)),
        ("a pipe to `cat`", bare(&world, &piped)),
    );
    print_memory("Peak memory of that session", &exec.process);
    let mut run = toolgate(&world, "run", Some(ALLOW));
    run.args(["-c", flood]);
    compare(
        3,
        ("1 GB of output through `run`", running(run)),
        ("a pipe to `cat`", bare(&world, &piped)),
    );
}
