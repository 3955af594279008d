//! A file that git encrypts on its way in is never committed from a sandbox as it is.

use crate::support::{ALLOW, World};
use crate::workspace::works;

/// Where a filter can be defined, as options of `git config`.
const SCOPES: [&str; 3] = ["--local", "--global", "--file .git/included"];

/// A world whose git rotates the letters of all that starts or ends with `.env`.
fn encrypting(scope: &str) -> World {
    let world = World::new();
    world.sh(&format!(
        "git config include.path included; for step in clean smudge; do git config {scope} filter.c.$step 'tr a-z n-za-m'; done
        printf '%s filter=c\\n' '.env*' '*.env' >.gitattributes"
    ));
    world
}

#[test]
fn a_sample_goes_through_the_projects_filter() {
    for scope in SCOPES {
        let world = encrypting(scope);
        world.sh("mkdir .env.example; echo plain | tee .env.sample .env.example/a example.env build.env; echo '/.env.example/* filter=c' >>.gitattributes");
        works(&world, "git add -A; git commit -qm a");
        let stored = world.sh("git show :.env.sample :.env.example/a :example.env :build.env");
        assert_eq!(stored, "cynva\n".repeat(4), "{scope}");
    }
}

#[test]
fn a_draft_or_a_granted_file_is_encrypted_whole() {
    for scope in SCOPES {
        let world = encrypting(scope);
        world.sh(
            "echo one | tee .envrc .env.test; git add -A; git commit -qm a
            git checkout -qb other; echo plain >.envrc; git commit -qam b; git checkout -q main; echo plain >.env.test",
        );
        let policy =
            "default allow\nsandbox s from workspace { read \"./.env.test\" }\nallow Bash in s";
        let reply = world.gate(policy).bash(
            "git checkout -q other && git add --renormalize . && git show :.envrc :.env.test",
        );
        assert!(
            reply.text.starts_with("cynva\ncynva\n"),
            "{scope}: {reply:?}"
        );
    }
}

#[test]
fn an_env_file_that_git_checks_out_is_decrypted_and_stays_unchanged() {
    for scope in SCOPES {
        let world = encrypting(scope);
        world.sh("git add -A; git commit -qm a; git checkout -qb other; echo plain >.env.ci; git add -A; git commit -qm b; git checkout -q main");
        works(&world, "git checkout -q other; git add --renormalize .");
        let found = world.sh("cat .env.ci; git show :.env.ci; git status -s");
        assert_eq!(found, "plain\ncynva\n", "{scope}");
    }
}

#[test]
fn git_stops_if_a_filter_cannot_run_in_the_sandbox() {
    for scope in SCOPES {
        let world = encrypting(scope);
        world.sh(&format!(
            "echo 'tr a-z n-za-m' >~/crypt; git config {scope} filter.c.clean 'sh ~/crypt'; echo plain >.env.sample"
        ));
        let reply = world.gate(ALLOW).bash("git add -A");
        assert!(reply.is_error, "{scope}: {reply:?}");
        assert_eq!(world.sh("git ls-files .env.sample"), "");
    }
}

#[test]
fn a_clone_needs_none_of_the_workspaces_filters() {
    let world = encrypting("--local");
    world.sh("echo plain >.env.sample; git add -A; git commit -qm a");
    let reply = works(
        &world,
        "git clone -q . copy; cd copy; git add --renormalize .; cat .env.sample",
    );
    assert_eq!(reply.text, "cynva\n");
}

#[test]
fn a_repository_can_complete_a_filter_of_the_users_or_turn_it_off() {
    let world = World::new();
    world.sh("git config --global filter.c.clean 'tr a-z n-za-m'; git config filter.c.smudge 'tr a-z n-za-m'
        echo 'a filter=c' >.gitattributes; echo plain >a; git add -A; git commit -qm a");
    let script = "rm a; git checkout -q a; cat a; git add --renormalize a; git show :a";
    assert_eq!(works(&world, script).text, "plain\ncynva\n");
    world.sh("git config filter.c.clean ''");
    assert_eq!(works(&world, script).text, "plain\nplain\n");
}
