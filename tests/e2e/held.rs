//! Changes to protected paths: the command carries on, and only a person's yes reaches the host.

use serde_json::json;

use crate::support::{ALLOW, Reply, SECRET, World, tool_use};

/// `other` changes, adds and removes protected files in two commits, and `main` has moved on too.
fn two_branches() -> World {
    let world = World::new();
    world.sh(
        "mkdir -p .claude .vscode .toolgate; echo {} | tee .claude/settings.json .vscode/tasks.json; echo 'use readonly' >.toolgate/policy
        echo A=1 >.env.test; git add -A; git commit -qm a; git checkout -qb other
        echo '{\"a\": 1}' >.claude/settings.json; git rm -q .vscode/tasks.json; echo 'export A=1' >.envrc; git add -A; git commit -qm b
        echo '{\"a\": 22}' >.claude/settings.json; echo 'use git' >.toolgate/policy; mkdir .claude/skills; ln -s ../../a.txt .claude/skills/a
        echo 'export A=22' >.envrc; echo A=22 >.env.test; git add -A; git commit -qm c
        git checkout -q main; echo m >m; git add m; git commit -qm m",
    );
    world
}

/// Runs a script that must succeed, says yes, and returns what was asked.
#[track_caller]
fn accepted(world: &World, script: &str) -> Vec<serde_json::Value> {
    let mut gate = world.gate_answering(Some(ALLOW), true);
    let reply = gate.bash(&format!("set -e\n{script}"));
    assert!(
        !reply.is_error && reply.meta["holding"] != "dropped",
        "{script}: {reply:?}"
    );
    gate.asked.clone()
}

fn id(reply: &Reply) -> &str {
    reply.meta["change"].as_str().unwrap()
}

#[test]
fn git_takes_one_question_and_leaves_a_clean_tree() {
    for script in [
        "git checkout -q other; [ -z \"$(git status -s ':!.claude/skills')\" ]",
        "git merge -q --no-edit other",
        "git rebase -q other",
        "git cherry-pick other~ other",
        "git pull -q --no-rebase --no-edit . other",
    ] {
        let world = two_branches();
        let asked = accepted(&world, script);
        assert!(
            matches!(&asked[..], [one] if one["kind"] == "change"),
            "{script}: {asked:?}"
        );
        assert!(
            asked[0]["preview"]
                .as_str()
                .unwrap()
                .contains("+export A=22")
        );
        assert_eq!(
            world.sh("git status -s; git fsck --no-dangling; cat .envrc .env.test"),
            "export A=22\nA=22\n",
            "{script}"
        );
    }
}

#[test]
fn work_that_ends_where_it_began_asks_nothing() {
    let world = two_branches();
    world.sh("git checkout -q other");
    for script in [
        "git rebase -q main",
        "git checkout -q main; git checkout -q other",
        "cp .envrc x; rm .envrc; mv x .envrc",
    ] {
        assert_eq!(accepted(&world, script), [json!(null); 0], "{script}");
        assert_eq!(world.sh("git status -s"), "", "{script}");
    }
}

#[test]
fn a_clone_and_its_removal_take_one_question_each() {
    let world = two_branches();
    world.sh("git clone -q --bare . up.git; git checkout -q --orphan none; git rm -rqf .");
    assert_eq!(
        accepted(&world, "git clone -q -b other up.git vendor/up").len(),
        1
    );
    assert_eq!(world.sh("git -C vendor/up status -s"), "");
    assert_eq!(accepted(&world, "rm -rf vendor").len(), 1);
    assert!(!world.has("vendor"));
}

#[test]
fn a_no_leaves_the_host_as_it_was_and_git_says_so() {
    let world = two_branches();
    let mut gate = world.gate_answering(Some(ALLOW), false);
    let reply = gate.bash("git checkout -q other; printf '#!/bin/sh\\n' >.git/hooks/pre-commit; chmod +x .git/hooks/*; git config core.pager planted");
    assert!(
        reply.meta["holding"] == "dropped" && reply.text.contains("said no"),
        "{reply:?}"
    );
    assert!(!world.has(".git/hooks/pre-commit") && !world.read(".git/config").contains("planted"));
    assert_eq!(
        world.sh("git status -s"),
        " M .claude/settings.json\n D .claude/skills/a\n M .env.test\n D .envrc\n M .toolgate/policy\n?? .vscode/\n"
    );
}

#[test]
fn the_host_never_sees_a_held_byte() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let command = "echo planted >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; grep planted .git/hooks/pre-commit >ready
        for n in $(seq 900); do [ -e looked ] && break; sleep 0.1; done";
    gate.send(tool_use("1", "Bash", json!({"command": command})));
    world.wait_for_line("ready");
    assert_eq!(world.sh("tr -d '\\0' <.git/hooks/pre-commit; find .git/hooks/pre-commit -perm /111; touch looked"), "");
    assert_eq!(gate.reply().1.meta["holding"], "waiting");
    assert!(!world.has(".git/hooks/pre-commit"));
}

#[test]
fn with_no_approver_a_change_waits_until_it_is_accepted_or_dropped() {
    let world = two_branches();
    let mut gate = world.gate(ALLOW);
    let [first, second, third] = [
        "git checkout -q other",
        "echo 1 >.mcp.json",
        "echo 2 >.mcp.json",
    ]
    .map(|line| gate.bash(line));
    assert!(
        first
            .text
            .contains(&format!("changes accept {}", id(&first)))
            && !world.has(".envrc")
    );
    assert!(
        world
            .cli(&["changes", id(&first), "--diff"])
            .out
            .contains("+export A=22")
    );

    let settle = |verb, reply| world.cli(&["changes", verb, id(reply)]);
    assert_eq!(
        (settle("accept", &first).status, world.sh("git status -s")),
        (Some(0), String::new())
    );
    assert_eq!(settle("accept", &second).status, Some(0));
    for view in [&["changes"][..], &["audit", "show"]] {
        let shown = world.cli(view).out;
        assert!(
            shown.contains(&format!("accept  {}", id(&second))),
            "{shown}"
        );
    }
    assert!(
        settle("accept", &third)
            .err
            .contains("has changed meanwhile")
    );
    assert_eq!(
        [
            settle("drop", &third).status,
            settle("accept", &third).status
        ],
        [Some(0), Some(1)]
    );
    assert_eq!(world.read(".mcp.json"), "1\n");

    assert_eq!(world.cli(&["undo"]).status, Some(0));
    assert!(!world.has(".mcp.json"));
}

#[test]
fn the_log_shows_a_held_change_under_its_call() {
    let world = World::new();
    world.write(".env", format!("KEY={SECRET}\n"));
    let reply = world.gate(ALLOW).bash("cat .env; echo 1 >.mcp.json");
    let listed = world.cli(&["changes"]).out;
    assert!(
        listed.contains("Held until") && !listed.contains("0 paths"),
        "{listed}"
    );
    world.cli(&["changes", "accept", id(&reply)]);
    world.cli(&["undo"]);
    accepted(&world, "echo 2 >.mcp.json");

    // The calls have a log of their own; `accept` and `undo` write to the default one.
    let calls = world.cli(&["audit", "show", world.log.to_str().unwrap()]);
    let shown = calls.out + &world.cli(&["audit", "show"]).out;
    let entries = shown.lines().filter(|line| !line.starts_with(' '));
    assert_eq!(entries.count(), 4, "{shown}");
    for line in [
        "held change not applied",
        "held change accepted by",
        "read a stand-in for .env",
    ] {
        assert!(shown.contains(line), "{line}: {shown}");
    }
    assert!(
        !shown.contains("asked by") && !shown.contains("0 paths"),
        "{shown}"
    );
}

#[test]
fn an_unapplied_change_counts_as_a_denial() {
    let world = World::new();
    let mut run = world.toolgate("run", Some(ALLOW));
    let done = crate::support::finish(run.args(["--fail-on-deny", "-c", "echo : >.envrc"]), "");
    assert!(
        done.status != Some(0) && done.err.contains("changes accept"),
        "{done:?}"
    );
}

#[test]
fn what_a_rule_denies_or_a_diff_cannot_show_is_refused() {
    let world = World::new();
    world.write(
        ".npmrc",
        format!("//registry.invalid/:_authToken={SECRET}\n"),
    );
    let mut gate = world.gate_answering(Some("default allow\ndeny write \"./.envrc\""), true);
    for line in [
        "echo : | tee .envr''c",
        "mkdir d; echo gitdir: ../x | tee d/.git; [ -s d/.git ] && cat d/.git",
        "ln -s d .vscode",
        "echo a=b | tee -a .npmrc",
    ] {
        let reply = gate.bash(line);
        assert!(reply.is_error && gate.asked.is_empty(), "{line}: {reply:?}");
    }
}

#[test]
fn a_link_is_shown_with_what_it_leads_to_and_accepted_only_as_shown() {
    let world = World::new();
    world.write(".git/hooks/pre-commit", "old\n");
    let link = "printf 'echo a\\r\\n' >check; ln -sf ../../check .git/hooks/pre-commit";
    let reply = world.gate(ALLOW).bash(link);
    world.write("check", "planted\n");
    assert_eq!(
        world.cli(&["changes", "accept", id(&reply)]).status,
        Some(1)
    );
    assert_eq!(world.read(".git/hooks/pre-commit"), "old\n");

    let asked = accepted(&world, link);
    assert!(
        asked[0]["preview"].as_str().unwrap().contains("+echo a␍"),
        "{asked:?}"
    );
    assert_eq!(world.read(".git/hooks/pre-commit"), "echo a\r\n");

    let mut gate = world.gate_answering(
        Some("default allow\ndeny write \"./.claude/settings.json\""),
        true,
    );
    gate.bash("mkdir e; echo planted >e/settings.json; ln -s e .claude; ln -s /etc .claude.json");
    assert!(gate.asked.is_empty() && !world.has(".claude") && !world.has(".claude.json"));
}

#[test]
fn a_manifest_that_a_hook_reads_follows_git() {
    let world = World::new();
    world.sh(
        "manifest() { echo \"{\\\"version\\\": \\\"$1\\\", \\\"scripts\\\": {\\\"test\\\": \\\"$2\\\"}}\" >package.json; git add -A; git commit -qnm $1; }
        manifest 1 true; git checkout -qb other; manifest 22 true; manifest 333 true; git checkout -qb risky; manifest 4 planted
        git checkout -q main; echo m >m; git add m; git commit -qm m; git checkout -q other
        printf '#!/bin/sh\\nnpm test\\n' >.git/hooks/pre-push; chmod +x .git/hooks/pre-push",
    );
    assert_eq!(accepted(&world, "git rebase -q main").len(), 0);
    let reply = world.gate(ALLOW).bash("git checkout -q risky");
    assert!(
        reply.meta["holding"] == "waiting" && world.read("package.json").contains("333"),
        "{reply:?}"
    );
    world.cli(&["changes", "accept", id(&reply)]);
    assert_eq!(world.sh("git status -s"), "");
}

#[test]
fn git_commits_a_held_program_as_one_and_nothing_runs_its_placeholder() {
    let world = World::new();
    world.sh(
        "git checkout -qb other; mkdir .claude; echo true >.claude/run; chmod +x .claude/run; git add -A; git commit -qm a
        echo false >>.claude/run; git commit -qam b; git checkout -q main; echo m >m; git add m; git commit -qm m",
    );
    let script = "git rebase -q main other; [ -z \"$(git status -s)\" ]; .claude/run || [ $? = 126 ]
        echo true >.git/hooks/pre-push; chmod +x .git/hooks/pre-push; cat .git/hooks/pre-push; [ ! -x .git/hooks/pre-push ]";
    accepted(&world, script);
    assert_eq!(
        world.sh("git status -s; git ls-files -s .claude | cut -c-6"),
        "100755\n"
    );
}

#[test]
fn a_draft_is_committed_whole_whatever_the_projects_attributes_say() {
    let world = two_branches();
    world.sh("git checkout -q other~; echo '.envrc -filter' >.gitattributes");
    accepted(
        &world,
        "git checkout -q other; git add --renormalize .envrc; [ \"$(git show :.envrc)\" = 'export A=22' ]",
    );
}
