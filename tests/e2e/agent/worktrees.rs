//! Where a background session works, and what `rm` will not throw away.

use super::model::say;
use super::{Stage, assert_fails, assert_has, bash, succeeded};
use crate::support::{ALLOW, finish};

#[test]
fn work_is_kept_until_it_is_committed_and_merged() {
    let stage = Stage::new([
        bash("echo made >n"),
        say("answer-1"),
        bash("git add n && git commit -qm made"),
        say("Done"),
        say("Back"),
    ]);
    let id = stage.dispatch(ALLOW, &["Do the task"]);
    stage.reach("done");
    let made = stage.there("n");
    assert!(
        made.exists() && !stage.has("n") && stage.sh("git status --short --ignored") == "!! .env\n"
    );
    assert_fails(
        &stage.agents(&["rm", "job"]),
        125,
        "uncommitted changes, such as n",
    );
    succeeded(stage.agents(&["reply", "job", "Commit it"]));
    stage.reach("done");
    assert_fails(&stage.agents(&["rm", "job"]), 125, "unmerged commits");

    stage.sh(&format!("git merge -q toolgate/{id}"));
    let kept = "find ~/.cache/toolgate ~/.local/state/toolgate/workspaces -mindepth 1 -maxdepth 1";
    assert_ne!(stage.sh(kept), "");
    succeeded(stage.agents(&["rm", "job"]));
    assert_eq!(stage.sh(kept), "");
    assert!(!made.exists() && stage.has("n") && stage.rows().is_empty());
    assert_eq!(
        stage.sh("git branch; git worktree list | wc -l"),
        "* main\n1\n"
    );
    stage.configure("[model]\ndefer_loading = true\n");
    stage.ask(ALLOW, &["--resume", "job"]);
    assert_has(&stage.sent(4), &["answer-1"]);
    // The tool list is now another, so the API refuses the earlier thinking once, and it is left out.
    let refusals = stage.model.take_refusals();
    assert!(
        matches!(&refusals[..], [only] if only.contains("signature")),
        "{refusals:?}"
    );
}

#[test]
fn a_detached_commit_or_a_nested_repository_is_work_too() {
    for line in [
        "git checkout -q --detach && git commit -qm x --allow-empty",
        "git init -q sub && git -C sub commit -qm x --allow-empty && git add sub && git commit -qm sub && git branch keep",
    ] {
        let stage = Stage::new([]);
        stage.dispatch(ALLOW, &["--exec", "true"]);
        stage.reach("done");
        let worktree = stage.there("");
        stage.sh(&format!("cd '{}'; {line}", worktree.display()));
        assert_fails(&stage.agents(&["rm", "job"]), 125, "--force");
        succeeded(stage.cli(&["daemon", "stop"]));
        succeeded(stage.agents(&["rm", "job", "--force"]));
        assert!(!worktree.exists() && stage.rows().is_empty());
    }
}

#[test]
fn toolgates_own_git_starts_nothing_that_the_repository_names() {
    let stage = Stage::new([]);
    let trap = stage.write(
        stage.outside.join("trap"),
        format!(
            "#!/bin/sh\ntouch '{}'\ncat\n",
            stage.outside.join("ran").display()
        ),
    );
    let trap = trap.display();
    stage.sh(&format!(
        "chmod +x {trap}; echo '* filter=a=b' >.gitattributes; git add .; git commit -qm attributes
         for hook in post-checkout reference-transaction post-index-change; do ln -s {trap} .git/hooks/$hook; done
         for key in core.fsmonitor filter.a=b.clean filter.a=b.smudge; do git config $key {trap}; done"
    ));
    stage.dispatch(ALLOW, &["--exec", "touch -d 2001-01-01 a.txt"]);
    stage.reach("done");
    // As if the sandbox had let the session point its worktree at a repository of its own making.
    stage.write(stage.there(".git"), "gitdir: /nonexistent\n");
    succeeded(stage.agents(&["rm", "job"]));
    assert!(!stage.has(stage.outside.join("ran")));
}

#[test]
fn a_worktree_is_under_its_origins_policy_and_starts_in_the_same_folder() {
    let stage = Stage::new([]);
    stage.write("src/b.txt", "");
    stage.sh("git add .; git commit -qm src");
    stage.write(".toolgate/policy", "allow Bash \"touch *\"\n");
    succeeded(stage.cli(&["trust"]));
    let mut dispatch = stage.toolgate("agent", None);
    succeeded(finish(
        dispatch
            .args(["--bg", "--exec", "touch made"])
            .current_dir(stage.work.join("src")),
        "",
    ));
    stage.reach("done");
    assert!(
        stage.there("made").exists() && stage.there("b.txt").exists() && !stage.has("src/made")
    );
}

#[test]
fn what_a_policy_includes_is_kept_with_the_session() {
    let stage = Stage::new([say("First"), bash("rm a.txt"), say("Second")]);
    stage.write(".toolgate/policy", "use \"team.policy\"\n");
    stage.write(".toolgate/team.policy", "deny Bash \"rm *\"\n");
    let args = ["--bg", "--name", "job", "--default", "allow", "Go"];
    succeeded(finish(stage.toolgate("agent", None).args(args), ""));
    stage.reach("done");
    stage.write(".toolgate/team.policy", "");
    succeeded(stage.agents(&["reply", "job", "Again"]));
    stage.reach("done");
    assert!(stage.told(2).contains("Denied") && stage.there("a.txt").exists());
}

#[test]
fn outside_git_a_hook_supplies_the_place_or_else_it_edits_in_place() {
    let stage = Stage::new([]);
    stage.sh("rm -rf .git; git init -q");
    assert_fails(
        &stage.agent(ALLOW, &["--bg", "--exec", "true"]),
        125,
        "nothing committed",
    );
    stage.sh("rm -rf .git");
    assert_fails(
        &stage.agent(ALLOW, &["--bg", "--exec", "touch here"]),
        0,
        "edits in place",
    );
    stage.reach("done");

    stage.configure(&format!(
        "[[hooks]]\nevent = \"WorktreeCreate\"\ncommand = \"echo {}\"\n",
        stage.outside.display()
    ));
    stage.dispatch(ALLOW, &["--exec", "touch there"]);
    stage.reach("done");
    assert_has(
        &succeeded(stage.agents(&["rm", "job", "--force"])),
        &["is left as it is"],
    );
    assert!(stage.has("here") && stage.has(stage.outside.join("there")));
}

#[test]
fn a_worktree_gets_the_installed_packages_and_cannot_change_the_originals() {
    let stage = Stage::new([]);
    stage.sh(r#"printf 'node_modules/\n.venv/\nnotes/\n' >>.gitignore; git commit -qam ignore
        mkdir -p web/node_modules/a .venv/bin notes; touch .venv/pyvenv.cfg notes/n web/index; git add web; git commit -qm web
        echo original >web/node_modules/a/index.js; echo hidden >web/node_modules/a/denied; ln -s a web/node_modules/b
        printf '#!/bin/sh\necho %s/.venv\n' "$PWD" >.venv/bin/tool; chmod +x .venv/bin/tool"#);
    let policy = format!(
        "{ALLOW}deny read {:?}",
        stage.work.join("web/node_modules/a/denied")
    );
    let line = ".venv/bin/tool >seen; echo changed >>web/node_modules/b/index.js";
    stage.dispatch(&policy, &["--exec", line]);
    stage.reach("done");
    assert_eq!(
        stage.read(stage.there("web/node_modules/a/index.js")),
        "original\nchanged\n"
    );
    assert_eq!(stage.read("web/node_modules/a/index.js"), "original\n");
    assert_eq!(
        stage.read(stage.there("seen")).trim(),
        stage.there(".venv").to_str().unwrap()
    );
    assert!(!stage.there("notes").exists() && !stage.there("web/node_modules/a/denied").exists());
}
