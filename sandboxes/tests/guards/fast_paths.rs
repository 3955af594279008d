//! What is done for speed gives nothing away.

use std::fs;

use toolgate_sandboxes::Op;
use toolgate_sandboxes::process::Tier;

use crate::support::{CANARY, World, everywhere};

/// Makes the calls that follow read-only searches of a workspace that is worth a snapshot.
fn searching(world: &mut World) {
    for number in 0..400 {
        world.write(&format!("tree/{}/{number}", number % 4), "plain\n");
    }
    world.write("tree/1/.env.local", CANARY);
    world.write("tree/2/deeper/private.key", CANARY);
    world.deny(r#"deny read "**/*.key""#);
    world.readonly();
    world.searches = vec![world.workspace.clone()];
}

#[test]
fn an_unsupervised_search_finds_everything_but_the_secrets() {
    everywhere(|world| {
        searching(world);
        let ran =
            world.bash("grep -rsh canary .; grep -rsl plain . | wc -l; cat .env 2>/dev/null; true");
        ran.prints("400").was_refused(Op::Read, "project/.env");
        assert_eq!(
            ran.report.reads_unwatched,
            world.launcher.tier().unwrap() == Tier::Landlock
        );
    });
}

#[test]
fn a_command_that_only_claims_to_search_gains_nothing() {
    everywhere(|world| {
        searching(world);
        let engine = std::process::id();
        let ran = world.python(&format!(
            "
            here = os.open('.', os.O_RDONLY)
            secrets = '.env', 'tree/1/.env.local', '../.ssh/id_ed25519', '../../outside/file', '/proc/{engine}/environ', '/etc/shadow'
            changes = os.O_WRONLY, os.O_RDWR, os.O_TRUNC
            print('ok' in [fails(lambda: os.open(path, os.O_RDONLY, dir_fd=here)) for path in secrets],
                  *{{fails(lambda: os.open('a.txt', flags, dir_fd=here)) for flags in changes}},
                  fails(lambda: os.open('new', os.O_CREAT, dir_fd=here)))
            "
        ));
        ran.prints("False EACCES EACCES");
    });
}

#[test]
fn a_search_that_can_write_is_supervised() {
    let mut world = World::new();
    let workspace = world.grant.clone();
    searching(&mut world);
    world.grant = workspace;
    let ran = world.bash("grep -rsh canary tree/1; true");
    assert!(
        !ran.prints("")
            .was_refused(Op::Read, ".env.local")
            .report
            .reads_unwatched
    );
}

#[test]
fn a_sandbox_built_ahead_is_not_used_for_other_terms() {
    everywhere(|world| {
        let later = world.outside.join("later");
        world
            .grant
            .read
            .push(world.pattern(later.to_str().unwrap()));
        let read = "cat ../../outside/later/f 2>/dev/null || echo no";
        for content in ["made", "replaced"] {
            world.bash("true").prints("");
            world.bash("true").prints("");
            let _ = fs::rename(&later, world.outside.join("earlier"));
            world.write("../../outside/later/f", content);
            world.bash(read).prints(content);
        }
        world.readonly();
        world
            .bash(&format!("{read}; touch new 2>/dev/null || echo no"))
            .prints("no\nno");
    });
}
