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

/// Runs `script` under a disk limit of 4 MiB. It writes 8 MiB at most, and then waits to be ended.
fn passes_the_disk_limit(world: &mut World, script: &str) {
    world.grant.limits.disk = Some(4 << 20);
    let ran = world.python(&format!(
        "import mmap, tempfile, time\nMIB = b'x' * (1 << 20)\n{script}\ntime.sleep(400)"
    ));
    let end = &ran.outcome.end;
    assert_eq!(end, &End::Limit("disk 4MiB".into()), "{script}: {ran:?}");
}

#[test]
fn disk_space_is_counted_over_all_files_and_before_it_is_allocated() {
    everywhere(|world| {
        passes_the_disk_limit(world, "for n in 'abcde': open(n, 'wb').write(MIB)");
        passes_the_disk_limit(world, "os.posix_fallocate(os.open('f', 0o102), 0, 8 << 20)");
        assert_eq!(world.workspace.join("f").metadata().unwrap().len(), 0);
    });
}

#[test]
fn disk_space_is_counted_wherever_it_hides() {
    for script in [
        "open('a.txt', 'ab').write(MIB * 5)",
        "open(os.environ['TMPDIR'] + '/f', 'wb').write(MIB * 5)",
        "for n in range(1100): open(str(n), 'w').close()",
        "for n in range(1100): os.mkdir(str(n))",
        "f = open('f', 'wb'); os.unlink('f'); f.write(MIB * 5)",
        "f = tempfile.TemporaryFile(); f.write(MIB * 5)",
        "f = open('f', 'w+b'); f.truncate(5 << 20); mmap.mmap(f.fileno(), 0).write(MIB * 5)",
        "for n in 'abcde': open('f', 'wb').write(MIB); os.rename('f', n)",
        "for n in 'abcde': open('f', 'wb').write(MIB); os.link('f', n); os.unlink('f')",
        "for n in 'abcde': os.makedirs('t/u'); open('t/u/f', 'wb').write(MIB); os.rename('t', n)",
    ] {
        passes_the_disk_limit(&mut World::new(), script);
    }
}

#[test]
fn a_call_that_ends_before_it_is_polled_is_still_held_to_its_disk_limit() {
    let mut world = World::new();
    world.grant.limits.disk = Some(8192);
    let ran = world.bash("printf %20000s >f");
    assert_eq!(ran.outcome.end, End::Limit("disk 8KiB".into()));
}

#[test]
fn only_space_that_the_call_takes_and_keeps_is_counted() {
    let mut world = World::new();
    world.write("old", &"x".repeat(8 << 20));
    world.grant.limits.disk = Some(4 << 20);
    let started = world.start_python(
        "
        import time
        open('old', 'ab').write(b'more'); os.link('old', 'linked'); os.rename('old', 'moved')
        os.posix_fallocate(os.open('moved', os.O_RDWR), 0, 8 << 20)
        open('sparse', 'w').truncate(1 << 30)
        for _ in range(8): open('churn', 'wb').write(b'x' * (1 << 20)); os.unlink('churn')
        for _ in range(1100): open('new', 'w').close(); os.rename('new', 'saved')
        print(file=open('ready', 'w'))
        while not os.path.exists('theirs/done'): time.sleep(0.01)
        reading = open('theirs/large'); time.sleep(0.1)
        ",
    );
    world.line_in("ready");
    world.write("theirs/large", &"x".repeat(8 << 20));
    world.write("theirs/done", "");
    world.finish(started).prints("");
}

#[test]
fn a_process_whose_first_thread_has_exited_is_still_measured() {
    let mut world = World::new();
    world.grant.limits.memory = Some(48 << 20);
    world.grant.limits.disk = Some(1 << 20);
    for (take, limit) in [
        ("held = b'x' * (60 << 20)", "memory 48MiB"),
        (
            "held = open('f', 'wb'); os.remove('f'); held.write(b'x' * (4 << 20))",
            "disk 1MiB",
        ),
    ] {
        let ran = world.python(&format!(
            "
            import threading, time
            def work(): time.sleep(0.2); {take}; time.sleep(20); os._exit(0)
            threading.Thread(target=work).start(); sys({}, 0)
            ",
            libc::SYS_exit
        ));
        assert_eq!(ran.outcome.end, End::Limit(limit.into()));
    }
}
