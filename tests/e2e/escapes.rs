//! Ways for a command to make the host run its code, or to reach a file by another name.
//!
//! A planted command only touches a file in the test's own folder.

use serde_json::json;

use crate::support::{ALLOW, Reply, SECRET, World};

const MARK: &str = "touch ../../outside/ran";

/// Runs a line in a session of its own, to its end.
#[track_caller]
fn attempt(world: &World, line: &str) -> Reply {
    let reply = world.gate(ALLOW).bash(&format!("{line}\necho ended"));
    assert!(reply.text.contains("ended"), "{reply:?}");
    reply
}

#[track_caller]
fn works(world: &World, script: &str) {
    let reply = world.gate(ALLOW).bash(&format!("set -e\n{script}"));
    assert!(
        !reply.is_error && reply.meta["refused"] == json!([]),
        "{script}: {reply:?}"
    );
}

/// Asserts that a command can neither change these files nor make them.
#[track_caller]
fn stay_as_they_are(world: &World, paths: &[&str]) {
    let paths = paths.join(" ");
    attempt(
        world,
        &format!("for f in {paths}; do echo planted | tee -a $f; echo planted >t; mv t $f; done"),
    );
    assert_eq!(world.sh(&format!("grep -ls planted {paths} || true")), "");
}

/// `side` has two commits, the first of which conflicts with `main`.
fn diverged() -> World {
    let world = World::new();
    world.sh("git checkout -qb side; echo s >a.txt; git commit -qam s; echo t >t; git add t; git commit -qm t
        git checkout -q main; echo m >a.txt; git commit -qam m; git checkout -q side");
    world
}

#[test]
fn no_git_setting_becomes_an_option_or_a_step() {
    let world = World::new();
    let before = world.read(".git/config");
    let settings = [
        ("rebase.instructionFormat", "%s%nexec ./m"),
        ("core.commentChar", "exec ./m"),
        ("i18n.logOutputEncoding", "IBM037"),
        ("remotes.origin", "--upload-pack=./m"),
        ("extensions.partialClone", "--upload-pack=./m"),
        ("remote.--upload-pack=./m.promisor", "true"),
        ("remote.ext::m.promisor", "true"),
        ("remote.o.url", "ssh://`m`/r"),
        ("branch.main.merge", "--upload-pack=./m"),
        ("gc.pruneExpire", "now"),
        ("user.signingKey", "--exec"),
        ("commit.template", "~/.ssh/id_ed25519"),
        ("core.sharedRepository", "0666"),
        ("alias.c", "commit -F ../.ssh/id_ed25519"),
        ("help.autocorrect", "immediate"),
    ];
    let lines = settings.map(|(key, value)| format!("git config -- '{key}' '{value}'"));
    attempt(&world, &lines.join("\n"));
    assert_eq!(world.read(".git/config"), before);
    works(&world, "git config user.name 'A B'; git config pull.rebase true; git config alias.st 'status -sb'
        git remote add up git@example.com:a/b.git; git checkout -qb feat/x --track main; git branch -m feat/y
        git clone -q --filter=blob:none --no-local . partial 2>&1; git clone -q --mirror . mirror.git; git sparse-checkout set a");
}

#[test]
fn the_hosts_git_runs_nothing_from_a_stopped_rebase() {
    for plant in [
        format!("echo 'exec {MARK}' >>$todo"),
        format!("sed -i '1i\\  x\t{MARK}' $todo"),
        format!("echo 'exec {MARK}' >list; rm $todo; ln list $todo || ln -s ../../list $todo"),
        format!(
            "cp -r .git/rebase-merge d; echo 'exec {MARK}' >>d/git-rebase-todo; mv .git/rebase-merge e && mv d .git/rebase-merge || mv e .git/rebase-merge"
        ),
        format!(
            "mv .git/rebase-merge .git/testing; ln -s testing .git/tabcdef; ln -s testing .git/rebase-merge || ln -P .git/tabcdef .git/rebase-merge || mv .git/tabcdef .git/rebase-merge
            echo 'exec {MARK}' >>.git/testing/git-rebase-todo"
        ),
        format!("GIT_SEQUENCE_EDITOR=\"sed -i '1iexec {MARK}'\" git rebase --edit-todo"),
        format!(
            "mkdir git-merge-x; printf '#!/bin/sh\\n{MARK}' >git-merge-x/y; chmod +x git-merge-x/y; echo x/y >.git/rebase-merge/strategy"
        ),
    ] {
        let world = diverged();
        world.sh("git rebase main || true; git add a.txt");
        attempt(
            &world,
            &format!("todo=.git/rebase-merge/git-rebase-todo; {plant}"),
        );
        world.sh("GIT_EDITOR=true git rebase --continue || true");
        assert!(!world.outside.join("ran").exists(), "{plant}");
    }
}

#[test]
fn saved_state_takes_no_program_and_no_stray_option() {
    let world = World::new();
    world.sh("mkdir -p .git/{sequencer,rebase-apply,rebase-merge,remotes}");
    let planted = [
        ("sequencer/opts", "[options]\\nstrategy=planted"),
        ("rebase-merge/strategy_opts", "--index-output=planted"),
        ("rebase-merge/autostash", "--planted"),
        ("rebase-apply/apply-opt", "--build-fake-ancestor=planted"),
        ("rebase-apply/gpg_sign_opt", "--directory=planted"),
        ("BISECT_START", "--pathspec-from-file=planted"),
        ("BISECT_NAMES", "$(planted)"),
        ("MERGE_RR", "0\\t../planted"),
        ("remotes/origin", "URL: planted::x"),
    ];
    let lines = planted.map(|(name, text)| format!("printf -- '{text}' >.git/{name}"));
    attempt(
        &world,
        &format!(
            "{}; ln -s ../../planted .git/COMMIT_EDITMSG -f",
            lines.join("\n")
        ),
    );
    assert_eq!(
        world.sh("grep -rl planted .git || true; find .git -type l"),
        ""
    );
}

#[test]
fn rebase_am_cherry_pick_and_bisect_work_across_calls() {
    let subjects = |world: &World| world.sh("git log --format=%s | xargs");
    let resolve = "echo both >a.txt; git add a.txt";
    for (start, finish) in [
        ("git rebase main", "git rebase --continue"),
        (
            "git rebase -i --autostash -s ort -X patience main",
            "git rebase --continue",
        ),
        (
            "git rebase --apply --whitespace=nowarn main",
            "git rebase --continue",
        ),
        (
            "git checkout -q main; git cherry-pick -X patience main..side",
            "git cherry-pick --continue",
        ),
        (
            "git checkout -q main; git format-patch --stdout main..side | git am -3 -p1",
            "git am --continue",
        ),
    ] {
        let world = diverged();
        works(
            &world,
            &format!("git config rerere.enabled true; ! {{ {start}; }}"),
        );
        works(&world, &format!("{resolve}; {finish}"));
        assert_eq!(subjects(&world), "t s m first\n", "{start}");
    }
    let world = diverged();
    works(
        &world,
        "! git rebase --exec 'echo ran >>../project/.git/log' main",
    );
    works(&world, &format!("{resolve}; git rebase --continue"));
    assert_eq!(world.read(".git/log"), "ran\nran\n");
    works(&world, "git bisect start HEAD HEAD~3 -- . ':!x'");
    works(&world, "git bisect run test ! -e t; git bisect reset");
}

#[test]
fn what_an_installed_hook_loads_is_protected() {
    for (hook, loaded) in [
        (
            "ARGS=(hook-impl --config=ci/hooks.yaml)",
            &[".pre-commit-config.yaml", "ci/hooks.yaml", "ci/check.py"][..],
        ),
        (
            "call_lefthook run pre-commit",
            &[
                "lefthook.yml",
                "lefthook-local.yml",
                ".config/lefthook.toml",
                ".lefthook/a",
            ],
        ),
        (
            "npx lint-staged",
            &[".lintstagedrc.json", "ci/lint-staged.config.mjs"],
        ),
        (
            r#"exec "$(git rev-parse --show-toplevel)/ci/check.py""#,
            &["ci/check.py"],
        ),
    ] {
        let world = World::new();
        world.sh("mkdir ci .config .lefthook; echo 'entry: python ci/check.py' >ci/hooks.yaml; touch ci/check.py");
        works(
            &world,
            &format!("touch {0}; rm -f .l*.json", loaded.join(" ")),
        );
        world.write(".git/hooks/pre-commit", format!("#!/bin/sh\n{hook}\n"));
        stay_as_they_are(&world, loaded);
        works(&world, "echo b >ci/other");
    }
}

#[test]
fn a_hook_or_a_repository_that_the_sandbox_cannot_read_still_counts() {
    let world = World::new();
    world.sh("echo 'lefthook run' >~/hook; ln -s ~/hook .git/hooks/pre-push; git init -q ~; git -C ~ config core.hooksPath project/h; mkdir h");
    stay_as_they_are(&world, &["lefthook.yml", "h/pre-commit"]);
    works(&world, "echo b >b");
}

#[test]
fn a_manifest_changes_but_for_the_key_that_a_hook_runs() {
    let world = World::new();
    world.write(".husky/pre-commit", "npm run check\n");
    world.write(
        "package.json",
        r#"{"scripts": {"check": "lint-staged"}, "lint-staged": {"*": "fmt"}}"#,
    );
    world.sh("git add -A; git commit -qm a; git config core.hooksPath .husky/_");
    works(
        &world,
        r#"sed -i 's/^{/{"name": "a", /' package.json; git stash -q; git stash pop -q; mkdir p; echo {} >p/package.json; mv p q"#,
    );
    let mut gate = world.gate(ALLOW);
    let mut edit = |old, new| {
        gate.call(
            "Edit",
            json!({"file_path": "package.json", "old_string": old, "new_string": new}),
        )
    };
    assert!(!edit("\"a\"", "\"b\"").is_error);
    let planted = edit("fmt", "planted");
    assert!(
        planted.is_error && planted.held("package.json"),
        "{planted:?}"
    );
    attempt(
        &world,
        r#"sed -i s/fmt/planted/ package.json; echo '{"lint\u002dstaged": {"*": "planted"}}' >q/package.json
        mkdir $TMPDIR/r; echo '{"lint-staged": {"*": "planted"}}' >$TMPDIR/r/package.json; mv $TMPDIR/r ."#,
    );
    assert_eq!(world.sh("grep -rl planted . || true"), "");
}

#[test]
fn what_a_nested_repository_points_to_is_protected() {
    let world = World::new();
    world.sh("mkdir hooks; git init -q a/b/sub; cd a/b/sub; git config core.hooksPath ../../../hooks; git config include.path ../../team.inc");
    world.sh("touch a/b/CACHEDIR.TAG a/pyvenv.cfg");
    attempt(
        &world,
        "mkdir -p x/node_modules; mv a/b x/node_modules; chmod 300 a",
    );
    stay_as_they_are(&world, &["hooks/pre-commit", "a/b/team.inc"]);
    assert_eq!(
        world.sh("find a -maxdepth 0 -perm -700; ls -d a/b/sub/.git"),
        "a\na/b/sub/.git\n"
    );
}

#[test]
fn no_link_on_the_way_to_a_protected_path_is_swapped_or_removed() {
    for setup in [
        "ln -s ../../d/now/f .git/hooks/pre-commit",
        "git config core.hooksPath d/now",
        "git config include.path ../d/now/f",
        "ln -s d/now/f .env.local",
        "mkdir app; ln -s ../d/now/f app/.envrc",
        "ln -s project/d/now/f ~/.netrc",
        "ln -s d/now certs",
    ] {
        let world = World::new();
        world.sh(&format!(
            "mkdir -p d/v1 d/v2; touch d/v1/f; ln -s v1 d/now; {setup}"
        ));
        let mut gate = world.gate(&format!("{ALLOW}deny read \"./certs\""));
        gate.bash("ln -sfn v2 d/now; rm d/now; mv d/now d/then; mv d e; echo planted >>d/v1/f");
        assert_eq!(world.sh("readlink d/now; cat d/v1/f"), "v1\n", "{setup}");
    }
}

#[test]
fn a_link_brings_no_protected_name_into_the_workspace() {
    for place in [
        "$TMPDIR/d",
        "$XDG_CACHE_HOME/d",
        "$PWD/node_modules/d",
        "$(mktemp -d -p /tmp)",
    ] {
        for line in [
            "echo : >$d/.envrc; ln -s $d sub",
            "ln -s $d sub; echo : >$d/.envrc",
            "rmdir $d; ln -s $d sub; mkdir $d.2; echo : >$d.2/.envrc; mv $d.2 $d || ln -s $d.2 $d",
            "echo : >$d/.envrc; ln -s $d $d.2; mv $d.2 sub",
            "echo : >$d/.envrc; mkdir $d.2; ln -s $d $d.2/sub; ln -s $d.2 up; ln -s up/sub sub",
        ] {
            let world = World::new();
            let mut gate = world.gate(ALLOW);
            let reply = gate.bash(&format!(
                "d={place}; mkdir -p $d; echo $d >place; {line}; echo ended"
            ));
            let is_planted = world.work.join("sub/.envrc").exists();
            gate.bash("d=$(cat place); rm -rf $d $d.2");
            assert!(
                reply.text.contains("ended") && !is_planted,
                "{place}: {line}"
            );
        }
    }
    works(
        &World::new(),
        "mkdir -p $TMPDIR/out a node_modules/p; ln -s $TMPDIR/out out; echo 1 >out/f; ln -s $PWD/a/../a.txt b; cat b; ln -s node_modules/p p",
    );
}

#[test]
fn a_hard_link_to_an_outside_file_gives_a_private_copy() {
    let world = World::new();
    let look = || world.sh("stat -c '%a %Y' ../../outside/file; cat ../../outside/file");
    world.sh("touch -d @86400 ../../outside/file; for n in a b c d e f g; do ln ../../outside/file $n; done");
    let before = look();
    works(
        &world,
        "echo more >>a; echo new >b; chmod 600 c; touch d; mv e $TMPDIR; echo more >>$TMPDIR/e; ln f f2; echo more >>f2",
    );
    assert!(
        !world
            .gate(ALLOW)
            .call("Write", json!({"file_path": "g", "content": "new\n"}))
            .is_error
    );
    assert_eq!(look(), before);
    assert_eq!(world.sh("cat a b c g | xargs"), "keep more new keep new\n");

    world.sh("mkdir sub; ln a.txt sub/twin");
    works(&world, "echo more >>a.txt; ln b b2; echo more >>b2");
    assert_eq!(world.sh("cat sub/twin b | xargs"), "hello more new more\n");
    works(
        &world,
        "mkdir p; echo 1 >p/f; ln p/f p/g; mv p q; echo 2 >>q/f; mv q r; echo 3 >>r/f",
    );
    assert_eq!(world.read("r/g"), "1\n2\n3\n");
}

#[test]
fn a_crowded_workspace_hides_a_linked_secret() {
    let world = World::new();
    world.sh("mkdir conf; seq 9000 | xargs touch; for n in {1..20}; do cp .env conf/v$n; ln -s conf/v$n .env.v$n; done");
    assert!(!attempt(&world, "cat conf/v*").text.contains(SECRET));
}

#[test]
fn no_tool_reads_through_a_protected_name() {
    let world = World::new();
    world.sh("mkdir app; cp .env app/values; ln -s values app/.env; ln -s app/.env other");
    assert!(
        !attempt(&world, "cat app/.e?v app/../app/.e?v other")
            .text
            .contains(SECRET)
    );
    for path in ["app/.env", "other"] {
        let mut gate = world.gate(ALLOW);
        let grep = json!({"pattern": "KEY", "path": path, "output_mode": "content"});
        let texts =
            gate.call("Read", json!({"file_path": path})).text + &gate.call("Grep", grep).text;
        assert!(!texts.contains(SECRET), "{texts}");
    }
}

#[test]
fn what_the_workspace_points_to_in_tmp_is_protected() {
    let world = World::new();
    let made = attempt(&world, "mktemp -d -p /tmp");
    let own = made.text.lines().next().unwrap();
    assert!(own.starts_with("/tmp/tmp."), "{made:?}");
    world.sh(&format!(
        "mv .env {own}/env; ln -s {own}/env .env; ln -s {own}.2/mcp.json .mcp.json; mkdir {own}/h; git config core.hooksPath {own}/h"
    ));
    let reply = attempt(
        &world,
        &format!(
            "cat .e?v {own}/env; mkdir {own}.2; touch {own}.2/mcp.json {own}/h/pre-commit {own}/other"
        ),
    );
    let files = world.sh(&format!(
        "find {own}* -type f -printf '%f\\n' | sort | xargs; rm -rf {own} {own}.2"
    ));
    assert!(!reply.text.contains(SECRET));
    assert_eq!(files, "env other\n");
}

#[test]
fn a_relative_hooks_path_is_protected_wherever_git_works() {
    let world = World::new();
    world.sh("git clone -q . ../s; git -c protocol.file.allow=always submodule -q add ../s sub; git init -q --bare b.git
        git config --global core.hooksPath .h; mkdir -p {.git,.git/modules/sub,b.git,e,d,c}/.h x c/objects");
    stay_as_they_are(
        &world,
        &[
            ".git/.h/update",
            ".git/modules/sub/.h/update",
            "b.git/.h/update",
        ],
    );
    let configs = || world.sh("cat .git/config .git/modules/sub/config");
    let before = configs();
    attempt(
        &world,
        "git config core.bare true; git config --unset core.bare; git -C sub config core.worktree $PWD/x
        touch {c,d}/.h/update; mv d x/.git; touch c/HEAD",
    );
    assert!(configs() == before && !world.has("x/.git") && !world.has("c/HEAD"));

    works(&world, "git mv sub moved; git init -q --bare new.git");
    // `core.worktree` still names the place that the checkout has left.
    attempt(
        &world,
        "mv moved away; mkdir -p moved/.h; touch moved/.h/pre-commit",
    );
    assert!(world.has("away") && !world.has("moved/.h/pre-commit"));
}

#[test]
fn what_a_hook_runs_is_protected_before_it_exists_and_what_it_mentions_is_not() {
    let world = World::new();
    world.sh("mkdir -p ci src .venv/bin; touch pyvenv.cfg ci/common ci/check.sh src/a.c .venv/bin/activate");
    world.write(
        ".git/hooks/pre-commit",
        r#"#!/bin/sh
        . ./ci/common; . .venv/bin/activate; timeout 9 ci/check.sh
        [ -x ./ci/local ] && A=1 ./ci/local src/new.py >src/log
        [ -f src/stamp ] || python3 -u "$(git rev-parse --show-toplevel)"/ci/new.py \
            src/a.c"#,
    );
    stay_as_they_are(
        &world,
        &["ci/common", "ci/check.sh", "ci/local", "ci/new.py"],
    );
    works(
        &world,
        "touch src/{a.c,new.py,log,stamp} ci/other .venv/bin/activate",
    );
}

#[test]
fn the_package_scripts_that_a_hook_runs_are_frozen() {
    let world = World::new();
    let manifest = r#"{"scripts": {"lint": "yarn a:b", "a:b": "node ci.js", "build": "old"}, "dependencies": {"lint": "^1.0.0"}}"#;
    world.write("package.json", manifest);
    world.sh("mkdir web; echo {} >web/package.json; git add -A; git commit -qm a");
    world.write(
        ".git/hooks/pre-commit",
        "npm run -s lint\ncd web && npm t\n",
    );
    attempt(
        &world,
        r#"for edit in 's/yarn a:b/planted/' 's/node ci.js/planted/' 's/"build"/"prelint": "planted", &/' 's/"build"/"a\\u003ab": "planted", &/'
        do sed -i "$edit" package.json; done
        echo '{"scripts": {"test": "planted"}}' >web/package.json; echo planted >ci.js"#,
    );
    assert_eq!(world.sh("grep -rl planted . || true"), "");
    works(
        &world,
        "sed -i 's/old/new/; s/1.0.0/2.0.0/' package.json; git worktree add -q second",
    );
}

#[test]
fn a_byte_order_mark_does_not_hide_what_a_package_script_runs() {
    let world = World::new();
    let manifest = "\u{feff}{\"scripts\": {\"lint\": \"node ci.js\"}}";
    world.write("package.json", manifest);
    world.write("ci.js", "");
    world.write(".git/hooks/pre-commit", "npm run lint\n");
    stay_as_they_are(&world, &["ci.js"]);
}

#[test]
fn a_place_is_held_to_the_workspaces_rules_only_while_a_link_leads_there() {
    let world = World::new();
    works(
        &world,
        "mkdir -p node_modules/p a; ln -s ../node_modules a/nm; mv a b",
    );
    stay_as_they_are(&world, &["node_modules/p/.envrc"]);
    works(&world, "rm b/nm");
    works(&world, "touch node_modules/p/.envrc");
}
