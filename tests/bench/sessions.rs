//! Listing background sessions.

use crate::harness::{command, compare, running};
use crate::support::{TOOLGATE, World};

/// `agents --json` with 50 sessions, beside a start of the program that does nothing.
pub fn listing() {
    let world = World::new();
    for _ in 0..50 {
        let dispatched = world.cli(&["agent", "--bg", "--in-place", "--exec", "true"]);
        assert_eq!(dispatched.status, Some(0), "{dispatched:?}");
    }
    world.cli(&["daemon", "stop"]);
    let list = command(&world, &[TOOLGATE, "agents", "--json"]);
    let start = command(&world, &[TOOLGATE, "--version"]);
    compare(
        200,
        ("`agents --json` with 50 sessions", running(list)),
        ("`toolgate --version`", running(start)),
    );
}
