//! Limits end a call and name themselves. Each command here stops by itself soon after its limit.

use std::time::Duration;

use toolgate_sandboxes::process::End;

use crate::support::{World, everywhere};

#[test]
fn memory_is_counted_over_all_processes() {
    everywhere(|world| {
        world.grant.limits.memory = Some(48 << 20);
        let ran = world.python("import time; os.fork(); held = b'x' * (30 << 20); time.sleep(120)");
        assert_eq!(ran.outcome.end, End::Limit("memory 48MiB".into()));
    });
}

#[test]
fn address_space_and_pages_shared_by_a_fork_are_not_counted() {
    let mut world = World::new();
    world.grant.limits.memory = Some(100 << 20);
    let ran = world.python(
        "
        import mmap, time
        reserved, shared = mmap.mmap(-1, 8 << 30, mmap.MAP_PRIVATE, 0), b'x' * (40 << 20)
        for _ in range(4):
            if os.fork() == 0: break
        time.sleep(0.6)
        ",
    );
    ran.prints("");
}

#[test]
fn a_large_process_that_starts_programs_is_counted_once() {
    let mut world = World::new();
    world.grant.limits.memory = Some(100 << 20);
    let ran = world.python(
        "
        held = b'x' * (70 << 20)
        for _ in range(300): os.waitpid(os.posix_spawn('/bin/true', ['true'], {}), 0)
        ",
    );
    ran.prints("");
}

#[test]
fn processes_are_counted_wherever_they_hide() {
    everywhere(|world| {
        world.grant.limits.processes = Some(8);
        let ran = world.bash("for _ in {1..10}; do (setsid sleep 120 &); done; sleep 120");
        assert_eq!(ran.outcome.end, End::Limit("processes 8".into()));
    });
}

#[test]
fn the_shorter_of_the_timeout_and_the_grants_time_applies() {
    let mut world = World::new();
    world.grant.limits.time = Some(Duration::from_millis(30));
    assert_eq!(
        world.bash("sleep 120").outcome.end,
        End::TimedOut(Duration::from_millis(30))
    );
}
