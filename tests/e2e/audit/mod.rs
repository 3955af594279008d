//! The audit log as the binary writes it, and every command that reads it.

mod export;
mod policies;
mod recording;
mod views;

use std::path::{Path, PathBuf};

use crate::support::{ALLOW, Done, World};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fixtures")
        .join(name)
}

/// A world whose log is the fixture of format 1, which every later version must still read.
fn with_fixture() -> World {
    let world = World::new();
    world.write(&world.log, world.read(fixture("audit/format-1.jsonl")));
    world
}

/// Runs these lines in one session, under a policy that denies only `rm`.
fn record(world: &World, lines: &[&str]) {
    let mut gate = world.gate(&format!("{ALLOW}deny Bash \"rm *\"\n"));
    for line in lines {
        gate.bash(line);
    }
    assert_eq!(gate.close(), Some(0));
}

/// `toolgate audit COMMAND LOG ARGS…`.
fn audit(world: &World, command: &str, args: &[&str]) -> Done {
    world.cli(&[&["audit", command, world.log.to_str().unwrap()], args].concat())
}

/// What a command that must succeed printed.
#[track_caller]
fn output(done: Done) -> String {
    assert_eq!(done.status, Some(0), "{done:?}");
    done.out
}

/// What a command that must fail complained of.
#[track_caller]
fn complaint(done: Done) -> String {
    assert_eq!(done.status, Some(1), "{done:?}");
    done.err
}

/// A process that is ended with the test, however that ends.
struct Running(std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
