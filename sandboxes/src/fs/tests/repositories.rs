//! Making the host's git run something.

use super::*;

const HOSTILE: &str = "[core]\nfsmonitor = ./run\n";

/// Changes a configuration as git does.
fn configure(sandbox: &Sandbox, config: &str, more: &str) -> Result<(), PathError> {
    let lock = format!("{config}.lock");
    write(
        sandbox,
        &lock,
        &(read(sandbox, config).unwrap_or_default() + more),
    )?;
    rename(sandbox, &lock, config).inspect_err(|_| sandbox.remove(at(&lock), false).unwrap())
}

#[test]
fn only_harmless_settings_change() {
    let world = World::new();
    world.sh("git config core.pager less");
    let sandbox = world.sandbox();
    configure(
        &sandbox,
        ".git/config",
        "[remote \"o\"]\n\turl = git@example.com:r\n[alias]\n\tst = status -sb\n",
    )
    .unwrap();
    for hostile in [
        HOSTILE,
        "[CORE] HooksPath=h",
        "[core]\npager = less\n",
        "[include]\npath = ../x",
        "[alias]\nx = !sh",
        "[alias]\nx = -c core.pager=sh log",
        "[remote \"o\"]\nurl = ext::sh",
        "[remote.o]\nuploadpack = sh",
        "[url \"ext:\"]\ninsteadOf = x",
        "[submodule \"s\"]\nupdate = !sh",
        "[core]\nworktree = ../src",
        "[future]\nprogram = sh",
        "[user]\nname = a\\\\\n[core]\neditor = sh",
        "[user \"\0\"]",
    ] {
        assert!(
            is_refused(configure(&sandbox, ".git/config", hostile)),
            "{hostile}"
        );
    }
    assert!(is_refused(configure(
        &sandbox,
        ".git/config.worktree",
        HOSTILE
    )));
    assert!(
        is_refused(create(&sandbox, ".git/config"))
            && is_refused(sandbox.remove(at(".git/config"), false))
    );
    assert_eq!(world.sh("git config alias.st"), "status -sb\n");
}

#[test]
fn a_descriptor_kept_on_the_lock_file_does_not_reach_the_configuration() {
    let world = World::new();
    let sandbox = world.sandbox();
    let mut kept = create(&sandbox, ".git/config.lock").unwrap();
    kept.write_all(b"[core]\nbare = false\n").unwrap();
    rename(&sandbox, ".git/config.lock", ".git/config").unwrap();
    kept.write_all(HOSTILE.as_bytes()).unwrap();
    assert!(!world.sh("cat .git/config").contains("fsmonitor"));
}

#[test]
fn the_hosts_lock_file_is_out_of_reach() {
    let world = World::new();
    world.sh("touch .git/config.lock");
    let sandbox = world.sandbox();
    assert!(
        is_refused(create(&sandbox, ".git/config.lock"))
            && is_refused(sandbox.remove(at(".git/config.lock"), false))
    );
    assert!(is_refused(rename(&sandbox, "a.txt", ".git/config.lock")));
}

#[test]
fn credentials_stay_hidden_and_survive_a_change() {
    let world = World::new();
    world.sh("git remote add o https://me:$SECRET@example.com/r; git config --global include.path more
        git config -f ~/more http.extraHeader \"Authorization: $SECRET\"; git clone -q --bare . b 2>&-; cp .git/config b");
    let sandbox = world.sandbox();
    // Often enough for the file system to hand out an inode number again.
    for _ in 0..4 {
        configure(&sandbox, ".git/config", "[user]\nname = n\n").unwrap();
        assert!(!read(&sandbox, ".git/config").unwrap().contains(SECRET));
    }
    sandbox.remove(at("b/HEAD"), false).unwrap();
    for path in [".git/config", "../more", "b/config"] {
        assert!(!read(&sandbox, path).unwrap().contains(SECRET), "{path}");
    }
    assert!(is_refused(rename(&sandbox, "b/config", "c")));
    assert_eq!(
        world.sh("git config user.name; git config remote.o.url"),
        format!("n\nhttps://me:{SECRET}@example.com/r\n")
    );
}

#[test]
fn whatever_existing_configuration_runs_or_includes_is_protected() {
    let world = World::new();
    world.sh("git config include.path ../team.inc; git config filter.f.clean 'sh tools/clean run.py'; mkdir tools; touch run.py
        ln -s ../../tools/check .git/hooks/pre-push; git init -q sub; git -C sub config core.hooksPath .husky/_; mkdir -p sub/.husky other");
    let sandbox = world.sandbox();
    for path in [
        "team.inc",
        "tools/clean",
        "run.py",
        "tools/check",
        "sub/.husky/pre-commit",
        ".git/hooks/new",
    ] {
        assert!(is_refused(write(&sandbox, path, "")), "{path}");
    }
    write(&sandbox, "tools/other", "").unwrap();
    assert!(is_refused(rename(&sandbox, "sub/.git", "other/.git")));
    rename(&sandbox, "sub", "moved").unwrap();
    assert!(is_refused(write(&sandbox, "moved/.husky/pre-commit", "")));
}

#[test]
fn a_prepared_directory_does_not_become_a_git_directory() {
    let world = World::new();
    world.sh("mkdir -p {a,b,c}/{objects,refs} b/hooks x; touch b/hooks/update");
    let sandbox = world.sandbox();
    write(&sandbox, "a/config", HOSTILE).unwrap();
    for dir in ["a", "b"] {
        assert!(
            is_refused(write(&sandbox, format!("{dir}/HEAD"), "")),
            "{dir}"
        );
        assert!(
            is_refused(rename(&sandbox, "a.txt", format!("{dir}/HEAD"))),
            "{dir}"
        );
        assert!(is_refused(rename(&sandbox, dir, "x/.git")), "{dir}");
    }
    let mut kept = create(&sandbox, "c/config").unwrap();
    write(&sandbox, "c/HEAD", "ref: refs/heads/main").unwrap();
    kept.write_all(HOSTILE.as_bytes()).unwrap();
    assert_eq!(world.sh("cat c/config"), "");
    assert!(is_refused(configure(&sandbox, "c/config", HOSTILE)));
}

#[test]
fn files_that_redirect_git_are_vetted_once_closed() {
    let world = World::new();
    world.sh("mkdir -p good bad .git/worktrees/good");
    let sandbox = world.sandbox();
    write(&sandbox, "good/.git", "gitdir: ../.git/worktrees/good\n").unwrap();
    write(&sandbox, ".git/worktrees/good/commondir", "../..\n").unwrap();
    write(
        &sandbox,
        "bad/.git",
        "gitdir: ../../../outside/.git/worktrees/x\n",
    )
    .unwrap();
    write(&sandbox, ".git/commondir", "../bad\n").unwrap();
    sandbox.finish();
    assert_eq!(
        world.sh("cat good/.git .git/worktrees/good/commondir"),
        "gitdir: ../.git/worktrees/good\n../..\n"
    );
    assert!(!world.path("bad/.git").exists() && !world.path(".git/commondir").exists());
    assert_eq!(sandbox.recorder().report().refused.len(), 2);
}

#[test]
fn a_downloaded_git_file_does_not_open_another_repository() {
    let world = World::new();
    world.sh("git init -q ../other; rm -r .git; echo 'gitdir: ../other/.git' >.git");
    assert!(is_refused(read(&world.sandbox(), "../other/.git/HEAD")));
}
