//! Files and directories that their owner may not use.

use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use super::*;

/// Runs `test` on a thread that modes bind, even as root.
fn as_ordinary_user(world: &World, test: impl FnOnce() + Send) {
    let outcome = std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            let mut sets = capabilities(None).unwrap();
            sets.effective = CapabilitySet::empty();
            set_capabilities(None, sets).unwrap();
            test();
        });
        thread.join()
    });
    world.sh("chmod -R u+rwX .");
    outcome.unwrap();
}

fn chmod(sandbox: &Sandbox, path: &str, mode: u32) -> Result<(), PathError> {
    sandbox.set_metadata(
        at(path),
        true,
        &Metadata::Mode(Mode::from_bits_truncate(mode)),
    )
}

#[test]
fn a_failed_write_leaves_a_hard_linked_file_as_it_was() {
    let world = World::new();
    world.sh("ln ../../outside/file ro; chmod 444 ro");
    as_ordinary_user(&world, || {
        let sandbox = world.sandbox();
        assert!(fails_with(create(&sandbox, "ro"), Errno::EACCES));
        assert!(fails_with(
            sandbox.set_metadata(at("ro"), true, &Metadata::Length(0)),
            Errno::EACCES
        ));
    });
    assert_eq!(world.sh("cat ro; stat -c %h ro"), "keep\n2\n");
}

#[test]
fn work_goes_on_around_a_locked_directory() {
    let world = World::new();
    world.sh("mkdir -p t/{a,b/c,d} s; ln -s ../../s/f t/d/.envrc; chmod 000 t/a; chmod 644 t/b; chmod 300 t/d");
    as_ordinary_user(&world, || {
        let sandbox = world.sandbox();
        write(&sandbox, "x", "").unwrap();
        make_dir(&sandbox, "s/.git").unwrap();
        sandbox.remove(at("t/a"), true).unwrap();
        assert!(is_refused(write(&sandbox, "t/d/f", "")) && rename(&sandbox, "t", "u").is_err());

        chmod(&sandbox, "t/d", 0o700).unwrap();
        assert!(is_refused(write(&sandbox, "s/f", "")));
        write(&sandbox, "t/d/f", "").unwrap();
    });
}

#[test]
fn a_directory_that_hides_a_protection_cannot_be_locked() {
    let world = World::new();
    world.sh("mkdir -p a/b other; ln -s ../../f a/b/.envrc");
    let sandbox = world.sandbox();
    let list = [
        [2, 0, 0, 0].as_slice(),
        &[1, 0, 0, 0],
        &[255; 4],
        &[4, 0, 0, 0],
        &[255; 4],
        &[32, 0, 0, 0],
        &[255; 4],
    ];
    let no_rights =
        Metadata::Attribute(c"system.posix_acl_access".into(), Some((list.concat(), 0)));
    for dir in [".", "a", "a/b"] {
        assert!(is_refused(chmod(&sandbox, dir, 0o300)) && is_refused(chmod(&sandbox, dir, 0o600)));
        assert!(is_refused(sandbox.set_metadata(at(dir), true, &no_rights)));
        chmod(&sandbox, dir, 0o700).unwrap();
    }
    chmod(&sandbox, "other", 0).unwrap();
    chmod(&sandbox, "other", 0o700).unwrap();
}

#[test]
fn a_script_in_a_locked_directory_is_not_taken_for_missing() {
    for setup in [
        "echo 'xargs ci/check.py' >.git/hooks/pre-commit",
        "git config core.fsmonitor ci/check.py",
    ] {
        let world = World::new();
        world.sh(&format!(
            "mkdir ci; touch ci/check.py; {setup}; chmod 600 ci"
        ));
        as_ordinary_user(&world, || {
            let sandbox = world.sandbox();
            chmod(&sandbox, "ci", 0o700).unwrap();
            assert!(is_refused(write(&sandbox, "ci/check.py", "")), "{setup}");
        });
    }
}
