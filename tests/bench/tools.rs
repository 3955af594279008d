//! The built-in tools through `exec`, beside the programs that a model would otherwise start.

use serde_json::json;

use crate::harness::{Server, bare, command, compare, plant_tree, print_memory, running};
use crate::support::{ALLOW, World};

/// `Grep` and `Glob`, on a small tree and a large one.
pub fn search() {
    for (files, size, rounds) in [(100, "100", 100), (20_000, "20,000", 21)] {
        let world = World::new();
        plant_tree(&world, files, 100);
        let mut exec = Server::exec(&world, None);
        let rg = |args: &[&str]| running(command(&world, &[&["rg"], args, &["."]].concat()));
        let pattern = r"item_\d*77 = ";
        compare(
            rounds,
            (
                &format!("Grep on {size} files"),
                exec.calling("Grep", json!({"pattern": pattern})),
            ),
            ("`rg -l`", rg(&["-l", pattern])),
        );
        compare(
            rounds,
            (
                &format!("Glob on {size} files"),
                exec.calling("Glob", json!({"pattern": "*7.rs"})),
            ),
            ("`rg --files`", rg(&["--files", "-g", "*7.rs"])),
        );
    }
}

/// `Read`, `Write` and `Edit`, on small files and large ones.
pub fn files() {
    let world = World::new();
    let mut exec = Server::exec(&world, Some(ALLOW));
    let bash = || ("`bash -c true`", bare(&world, "true"));
    let source = "let value = compute();\n".repeat(40);
    world.write("small.rs", &source);
    compare(
        300,
        (
            "Read of 40 lines",
            exec.calling("Read", json!({"file_path": "small.rs"})),
        ),
        bash(),
    );
    let write = json!({"file_path": "small.rs", "content": source});
    compare(
        300,
        (
            "Write of 40 lines, synced to disk",
            exec.calling("Write", write),
        ),
        bash(),
    );

    world.sh("seq 110000000 >huge; seq 3000000 >large");
    let deep = json!({"file_path": "huge", "offset": 100_000_000, "limit": 10});
    compare(
        3,
        ("Read near the end of 1 GB", exec.calling("Read", deep)),
        (
            "`tail` and `head`",
            bare(&world, "tail -n +100000000 huge | head"),
        ),
    );
    print_memory("Peak memory of that session", &exec.process);

    for (file, work, rounds) in [
        ("small.rs", "Edit in 40 lines", 100),
        ("large", "Edit in 20 MB", 11),
    ] {
        world.sh(&format!("echo marker >>{file}; cp {file} {file}.copy"));
        exec.calling("Read", json!({"file_path": file, "limit": 1}))();
        let edit = json!({"file_path": file, "old_string": "marker", "new_string": "marker+"});
        let sed = running(command(
            &world,
            &["sed", "-i", "s/marker/marker+/", &format!("{file}.copy")],
        ));
        compare(
            rounds,
            (work, exec.calling("Edit", edit)),
            ("`sed -i`", sed),
        );
    }
}
