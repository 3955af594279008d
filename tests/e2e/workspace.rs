//! Ordinary work in the default sandbox, with the real tools.

use crate::support::{ALLOW, Reply, SECRET, World};

/// Runs a script that must succeed with nothing refused.
#[track_caller]
pub fn works(world: &World, script: &str) -> Reply {
    let reply = world.gate(ALLOW).bash(&format!("set -e\n{script}"));
    assert!(!reply.is_error, "{script}: {reply:?}");
    assert_eq!(reply.meta["refused"], serde_json::json!([]), "{script}");
    reply
}

#[test]
fn git_makes_changes_and_removes_repositories() {
    works(
        &World::new(),
        "git switch -qc config; echo b >b; git add b; git commit -qm b; git stash -q; git gc -q
        git init -q --bare hub; git remote add up hub; git push -qu up config main:hooks/x; git remote set-head up config
        git remote rename up origin; git branch -m topic; git config pull.rebase true
        git clone -q -b config hub copy; cp -r copy again; mv again moved; git -C moved status -s
        [ \"$(git -C copy config core.filemode)\" = true ]; rm -r -f hub copy moved
        git sparse-checkout set src; git sparse-checkout disable",
    );
}

#[test]
fn git_adds_moves_and_removes_submodules() {
    works(
        &World::new(),
        "git() { command git -c protocol.file.allow=always \"$@\"; }
        git clone -q . \"$TMPDIR/lib\"; git submodule -q add \"$TMPDIR/lib\" vendor/lib; git commit -qm lib
        git -C vendor/lib commit -q --allow-empty -m more; git submodule -q update
        git clone -q --recurse-submodules . copy; cat copy/vendor/lib/a.txt
        git mv vendor/lib lib; git commit -qm moved; git submodule -q deinit lib; git submodule -q update --init; cat lib/a.txt",
    );
}

#[test]
fn a_new_worktree_gets_the_protected_files_that_the_repository_tracks() {
    let world = World::new();
    world.sh("mkdir -p .claude/commands .githooks; echo {} >.claude/settings.json; echo hi >.claude/commands/hi.md
        printf '#!/bin/sh\\necho hooked' >.githooks/pre-commit; chmod +x .githooks/*; git add .; git commit -qm more
        git config core.hooksPath .githooks");
    let reply = works(
        &world,
        "git worktree add -q .claude/worktrees/w; cd .claude/worktrees/w; [ -z \"$(git status -s)\" ]
        git commit -q --allow-empty -m w; cd -; git worktree move .claude/worktrees/w w; git worktree remove w
        git clone -q . copy",
    );
    assert!(reply.text.contains("hooked"), "{reply:?}");

    let reply = world.gate(ALLOW).bash("cd copy/.claude; truncate -s1 settings.json; rm settings.json; echo '{\"hooks\":1}' | tee settings.json");
    assert!(
        reply.held("copy/.claude/settings.json") && !world.has("copy/.claude/settings.json"),
        "{reply:?}"
    );
}

#[test]
fn a_linked_worktree_commits_but_does_not_reach_the_main_checkout() {
    let mut world = World::new();
    world.sh("git worktree add -q ../linked");
    world.work = world.home.join("linked");
    works(
        &world,
        "echo w >w; git add w; git commit -qm w; git config user.name n",
    );
    let reply = world
        .gate(ALLOW)
        .bash("touch ../project/.git/hooks/post-merge ../project/x; cat ../project/a.txt; rm .git");
    let hook = "project/.git/hooks/post-merge";
    assert!(
        reply.held(hook) && !world.has(world.home.join(hook)),
        "{reply:?}"
    );
    for (op, path) in [
        ("write", "project/x"),
        ("read", "a.txt"),
        ("write", "linked/.git"),
    ] {
        assert!(reply.refused(op, path), "{path}: {reply:?}");
    }
}

#[test]
fn git_config_holds_programs_and_hides_credentials() {
    let world = World::new();
    world.sh(&format!(
        "git remote add origin https://me:{SECRET}@example.com/r"
    ));
    let reply = works(
        &world,
        "git remote rename origin up; git remote -v; cat .git/config",
    );
    assert!(
        reply.text.contains("https://example.com/r") && !reply.text.contains(SECRET),
        "{reply:?}"
    );
    assert!(world.sh("git remote get-url up").contains(SECRET));

    let reply = world.gate(ALLOW).bash("git config core.fsmonitor ./run");
    assert!(reply.held(".git/config"), "{reply:?}");
    assert!(!world.read(".git/config").contains("fsmonitor") && !world.has(".git/config.lock"));
}

#[test]
fn looking_at_a_repository_passes_a_trial() {
    let world = World::new();
    world.sh("touch -d yesterday a.txt");
    let mut gate = world.gate_answering(Some("default try"), false);
    let reply = gate.bash("git status -s; git diff; git describe --always --dirty");
    assert!(
        !reply.is_error && gate.asked.is_empty(),
        "{reply:?} {:?}",
        gate.asked
    );
}

#[test]
fn a_virtual_environment_may_be_called_dot_env() {
    works(
        &World::new(),
        "mkdir app; cd app; python3 -m venv --without-pip .env; .env/bin/python -c 'import json'; rm -r .env",
    );
}

#[test]
fn a_later_session_finds_its_own_files_in_tmp() {
    let world = World::new();
    let dir = works(
        &world,
        "dir=$(mktemp -d -p /tmp); echo kept >$dir/file; echo $dir",
    )
    .text;
    let reply = works(&world, &format!("cat {0}/file; rm -r {0}", dir.trim()));
    assert!(reply.text.contains("kept"), "{reply:?}");
}

#[test]
fn an_install_succeeds_though_pyenv_cannot_rewrite_its_shims() {
    let mut world = World::new();
    world.sh("mkdir -p ~/.pyenv/shims; cd ~/.pyenv/shims
        printf '#!/bin/bash\\nset -e; pyenv-rehash; echo installed' >pip
        printf '#!/bin/bash\\n: >~/.pyenv/shims/.pyenv-shim' >pyenv-rehash; chmod +x *");
    let path = format!("{}/.pyenv/shims:/usr/bin:/bin", world.home.display());
    world.env.insert("PATH".into(), path.into());
    assert!(works(&world, "pip install x").text.contains("installed"));
}

#[test]
fn cargo_rebuilds_nothing_when_the_host_and_the_sandbox_take_turns() {
    let mut world = World::new();
    let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap();
    let path = format!("{}:/usr/bin:/bin", toolchain.display());
    world.env.insert("PATH".into(), path.into());
    // A git dependency is unpacked under `CARGO_HOME`, as a registry's is.
    world.sh(
        r#"cargo new -q --lib --vcs none dep; (cd dep; git init -q; git add .; git commit -qm dep)
        cargo new -q --vcs none app; echo "dep = { git = \"file://$PWD/dep\" }" >>app/Cargo.toml"#,
    );
    let build = "cd app; cargo build 2>&1; target/debug/app";
    world.sh(build);
    works(&world, build);
    for output in [world.sh(build), works(&world, build).text] {
        assert!(!output.contains("Compiling"), "{output}");
    }
}

#[test]
fn a_program_that_npm_linked_onto_the_path_runs() {
    let mut world = World::new();
    world.sh(
        "mkdir -p ~/tools/node_modules/{.bin,p}; cd ~/tools; echo private >notes; cd node_modules
        printf '#!/bin/sh\\necho ran' >p/cli; chmod +x p/cli; ln -s ../p/cli .bin/cli",
    );
    let path = format!(
        "{}/tools/node_modules/.bin:/usr/bin:/bin",
        world.home.display()
    );
    world.env.insert("PATH".into(), path.into());
    assert!(works(&world, "cli").text.contains("ran"));
    assert!(
        world
            .gate(ALLOW)
            .bash("cat ~/tools/notes")
            .refused("read", "notes")
    );
}

#[test]
fn bundlers_lock_among_the_hosts_gems_is_only_a_probe() {
    let world = World::new();
    world.sh("mkdir ~/.gem");
    works(&world, "touch ~/.gem/bundler.lock || true");
    assert!(!world.has("../.gem/bundler.lock"));
}

#[test]
fn a_process_substitution_gets_to_finish() {
    let world = World::new();
    let reply = works(
        &world,
        "exec > >(sleep 0.2; tee log); echo last words; sleep 9 & kill $!",
    );
    assert_eq!(
        (&*reply.text, &*world.read("log")),
        ("last words\n", "last words\n")
    );
}

#[test]
fn git_init_runs_again_and_sweeping_changes_of_mode_pass_its_files() {
    let world = World::new();
    world.sh("git remote add up https://me:long-password@git.example/r.git");
    let reply = works(
        &world,
        "git init -q; chmod -R u+w .; chown -R $(id -u) .; git config core.filemode",
    );
    assert_eq!(reply.text, "true\n");
    assert!(world.gate(ALLOW).bash("chmod 666 .git/config").is_error);
}

#[test]
fn a_repository_can_be_started_afresh() {
    let world = World::new();
    let mut gate = world.gate_answering(Some(ALLOW), true);
    let reply = gate.bash("rm -rf .git; git init -q -b new && git add -A && git commit -qm again");
    assert!(!reply.is_error, "{reply:?}");
    assert_eq!(
        world.sh("git log --format=%s%d; git config core.filemode"),
        "again (HEAD -> new)\ntrue\n"
    );
}

#[test]
fn tmux_has_sockets_of_its_own() {
    let script = "tmux new -d 'sleep 9'; tmux display -p '#{socket_path}' | grep -F \"$TMPDIR/\"; tmux kill-server";
    works(&World::new(), script);
}
