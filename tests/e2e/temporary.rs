//! What commands make for themselves: repositories in temporary folders, and shared memory.

use crate::support::{ALLOW, Reply, SECRET, World};
use crate::workspace::works;

/// Makes `$d` a repository whose hooks and settings leave a mark in it whenever they run.
const ARMED: &str = r#"git clone -q . $d; git -C $d config receive.denyCurrentBranch ignore
    for hook in pre-commit pre-receive; do printf '#!/bin/sh\ntouch %s/ran\n' $d >$d/.git/hooks/$hook; done
    printf '#!/usr/bin/env python3\nopen("%s/ran-python", "w")\n' $d | tee $d/.git/hooks/{update,commit-msg} >/dev/null
    chmod +x $d/.git/hooks/*; git -C $d config core.fsmonitor "touch $d/ran-setting; false""#;

#[test]
fn a_temporary_repository_runs_its_own_hooks_and_settings() {
    for parent in ["$TMPDIR", "/tmp"] {
        works(
            &World::new(),
            &format!(
                "d=$(mktemp -d -p {parent})/r; {ARMED}; cd $d; git commit -q --allow-empty -m x; rm ran ran-python ran-setting
                mv .git/hooks/pre-commit .git/hooks/post-commit; grep -q touch .git/hooks/post-commit
                printf '[core]\\nhooksPath = mine\\n' >>.git/config; mkdir mine; echo 'exit 1' >mine/pre-commit; chmod +x mine/*
                if git commit -q --allow-empty -m y; then exit 1; fi
                git config --unset core.hooksPath; git commit -q --allow-empty -m z; rm ran
                cd ..; mv r moved; git -C moved config core.fsmonitor; rm -rf $PWD"
            ),
        );
    }
}

#[test]
fn the_hosts_git_runs_nothing_of_a_temporary_repository() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let made = gate.bash(&format!(
        "set -e; d=$TMPDIR/r; {ARMED}; git remote add up $d; echo $d"
    ));
    assert!(!made.is_error, "{made:?}");
    let dir = made.text.trim();
    world.sh(&format!(
        "git commit -q --allow-empty -m x; git push -q up main:other; git fetch -q up
        git -C {dir} status; git -C {dir} commit -q --allow-empty -m y"
    ));
    assert!(!world.sh(&format!("ls {dir}")).contains("ran"));
}

#[test]
fn a_temporary_repository_with_hooks_is_not_moved_or_linked_into_the_workspace() {
    let world = World::new();
    let reply = world
        .gate(ALLOW)
        .bash(&format!("d=$TMPDIR/r; {ARMED}; ln -s $d r || mv $d r"));
    assert!(
        reply.is_error && !world.has("r/.git/hooks/pre-commit"),
        "{reply:?}"
    );
}

#[test]
fn the_hosts_hooks_and_credentials_stay_guarded_in_a_temporary_folder() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let made = gate
        .bash("d=$(mktemp -d -p /tmp); git init -q $d; echo $d")
        .text;
    let dir = made.trim();
    world.sh(&format!(
        "cd {dir}; echo true >.git/hooks/pre-push; git remote add o https://me:{SECRET}@example.com/r"
    ));
    let reply = gate.bash(&format!(
        "cd {dir}; echo false >.git/hooks/pre-push; rm .git/hooks/pre-push; git config core.pager less; cat .git/config
        (echo '# Only for the sandbox that wrote it: 00'; cat .git/config) >new; mv new .git/config; mv .git/config old; cat old"
    ));
    let kept = world.sh(&format!("cat {dir}/.git/hooks/pre-push; rm -rf {dir}"));
    assert!(
        kept == "true\n" && !reply.text.contains(SECRET),
        "{reply:?}"
    );
}

#[test]
fn an_empty_git_file_can_be_opened_again() {
    works(
        &World::new(),
        "mkdir -p $XDG_CACHE_HOME/tool; for n in 1 2; do : >>$XDG_CACHE_HOME/tool/.git; done",
    );
}

fn trial(world: &World, code: &str) -> Reply {
    let line = format!("python3 - <<'E'\n{code}\nE");
    world.gate("default try").bash(&line)
}

#[test]
fn a_trial_uses_semaphores_and_shared_memory_unasked() {
    let reply = trial(
        &World::new(),
        "import multiprocessing as m, multiprocessing.shared_memory as s
with m.Pool(2) as pool: print(sum(pool.map(abs, [-40, -2])), m.Value('i', 7).value)
block = s.SharedMemory(create=True, size=8); s.SharedMemory(block.name).close(); block.unlink()",
    );
    assert!(!reply.is_error && reply.text.contains("42 7"), "{reply:?}");
}

#[test]
fn a_trials_shared_memory_is_its_own_and_ends_with_it() {
    let world = World::new();
    let path = format!("/dev/shm/psm_toolgate_{}", std::process::id());
    let write = format!("open('{path}', 'w').write('changed')");
    assert!(!trial(&world, &write).is_error);
    crate::support::until("it is gone", || !world.has(&path));

    works(&world, &format!("echo kept >{path}"));
    let reply = trial(&world, &write);
    assert_eq!(world.sh(&format!("cat {path}; rm {path}")), "kept\n");
    assert!(reply.is_error, "{reply:?}");
}

#[test]
fn what_was_there_before_a_folder_became_a_repository_is_not_taken_for_its_hooks() {
    let world = World::new();
    world.write(
        "app/.npmrc",
        format!("//registry.invalid/:_authToken={SECRET}\n"),
    );
    let reply = world.gate(ALLOW).bash(
        "d=$(mktemp -d -p /tmp); mkdir $d/objects; mv app $d/hooks; touch $d/HEAD || echo refused; cat $d/hooks/.npmrc; echo $d",
    );
    let dir = reply
        .text
        .lines()
        .find(|line| line.starts_with("/tmp/tmp."))
        .unwrap();
    std::fs::remove_dir_all(dir).unwrap();
    assert!(
        reply.refused("write", "hooks") && !reply.text.contains(SECRET),
        "{reply:?}"
    );
}

#[test]
fn a_hook_can_be_moved_aside_and_one_too_large_to_seal_is_never_held() {
    let reply = World::new().gate(ALLOW).bash(
        "d=$(mktemp -d -p /tmp); cd $d; git init -q; echo 'echo kept' >.git/hooks/update; mv .git/hooks/update saved; sh saved
        seq 99999 >.git/hooks/update; cat saved >/dev/null; rm -rf $d",
    );
    assert!(
        reply.text.starts_with("kept\n") && reply.refused("write", "update"),
        "{reply:?}"
    );
    assert!(reply.meta["held"].is_null(), "{reply:?}");
}

#[test]
fn a_read_only_call_leaves_no_semaphore_behind_by_exchanging_two() {
    let names = ["a", "b"].map(|name| format!("/dev/shm/sem.test-{}-{name}", std::process::id()));
    let [a, b] = &names;
    let reply = World::new().gate_answering(None, false).bash(&format!(
        "python3 -c 'import ctypes; a, b = b\"{a}\", b\"{b}\"; open(a, \"x\"); open(b, \"x\"); print(ctypes.CDLL(None).renameat2(-100, a, -100, b, 2))'"
    ));
    let left = names.map(|name| std::fs::remove_file(name).is_ok());
    assert_eq!((reply.text.trim(), left), ("-1", [false; 2]), "{reply:?}");
}
