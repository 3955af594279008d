//! What the first release stored still opens. `fixtures/homes/make` had that release fill the home.

use serde_json::json;

use super::model::{Turn, say};
use super::{Stage, assert_fails, assert_has, bash, succeeded};
use crate::support::{Gate, TOOLGATE, json_lines, until};

const HOME: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/homes/4e04a12.tar.gz");
const LOG: &str = "../.local/state/toolgate/audit.jsonl";

/// The home, as it would be had it been made here: its own path is changed wherever that is stored,
/// and so is the name of the trust record, which is a digest of one. The log stays as it is.
fn old_home(turns: impl IntoIterator<Item = Turn>) -> Stage {
    let stage = Stage::new(turns);
    stage.sh(&format!(
        r#"cd ~; rm -rf project; tar -xzf '{HOME}' --no-same-owner
        grep -rlZ --exclude=audit.jsonl /home/user . | xargs -0 sed -i "s|/home/user|$HOME|g"
        cd .local/state/toolgate/trust
        mv sha256-*.json "sha256-$(printf %s ~/project/.toolgate | sha256sum | cut -c-64).json""#
    ));
    stage
}

#[test]
fn its_log_verifies_reads_and_goes_on() {
    let stage = old_home([]);
    let old = stage.read(LOG);
    let head = succeeded(stage.cli(&["audit", "head"]));
    succeeded(stage.cli(&["audit", "verify"]));
    succeeded(stage.cli(&["run", "-c", "echo later"]));

    let new = stage.read(LOG);
    assert_eq!(json_lines(new.strip_prefix(&old).unwrap()).len(), 2);
    succeeded(stage.cli(&["audit", "verify", "--head", head.trim()]));
    let shown = succeeded(stage.cli(&["audit", "show"]));
    assert_has(
        &shown,
        &["echo first", "rm notes.txt", "old-output", "echo later"],
    );
}

#[test]
fn its_trust_is_honoured_until_the_policy_changes() {
    let stage = old_home([]);
    succeeded(stage.cli(&["run", "-c", "echo new | tee written"]));
    assert_eq!(stage.read("written"), "new\n");
    stage.sh("echo '# changed' >>.toolgate/policy");
    assert_fails(&stage.cli(&["run", "-c", "echo new | tee again"]), 126, "");
    assert!(!stage.has("again"));
}

#[test]
fn its_plugin_runs() {
    let stage = old_home([]);
    assert_has(&succeeded(stage.cli(&["plugin", "list"])), &["word_count"]);
    let mut gate = Gate::start(stage.command(TOOLGATE).arg("exec"), None);
    let reply = gate.call("plugin__word_count", json!({"file": "notes.txt"}));
    assert!(!reply.is_error && reply.text.contains('3'), "{reply:?}");
}

#[test]
fn its_conversation_resumes() {
    let stage = old_home([say("The new answer"), say("The last answer")]);
    let found = stage.sh("cd ~/.local/state/toolgate/conversations; grep -rl 'The old prompt'");
    let (id, _) = found.split_once('/').unwrap();
    for prompt in ["The new prompt", "The last prompt"] {
        succeeded(stage.cli(&["agent", "--resume", id, "-p", prompt]));
    }
    let all = [
        "The old prompt",
        "old-output",
        "The old answer",
        "The new answer",
    ];
    assert_has(&stage.sent(1), &all);
}

#[test]
fn its_background_sessions_are_listed_go_on_and_can_be_removed() {
    let stage = old_home([
        bash("echo again | tee made"),
        say("The new answer"),
        say("Gone on"),
    ]);
    let is_done = |name: &str| {
        let rows = stage.rows();
        let row = rows.iter().find(|row| row["name"] == name).unwrap();
        assert_ne!(row["state"], "failed", "{row}");
        row["state"] == "done"
    };
    assert!(is_done("old-job") && is_done("old-command"));
    let logs = |name| succeeded(stage.agents(&["logs", name]));
    assert_has(&logs("old-job"), &["The old task", "The old answer"]);
    assert_has(&logs("old-command"), &["ran"]);

    succeeded(stage.agents(&["reply", "old-job", "Once more"]));
    until("it has answered", || {
        stage.requests() == 2 && is_done("old-job")
    });
    assert_has(
        &stage.sent(1),
        &["The old task", "The old answer", "Once more"],
    );
    assert_eq!(
        stage.sh("cat ~/.local/share/toolgate-worktrees/*/made"),
        "again\n"
    );

    succeeded(stage.agents(&["respawn", "old-stopped"]));
    until("it has gone on", || is_done("old-stopped"));
    assert_has(&stage.sent(2), &["The slow task", "sleep 60"]);

    assert_fails(&stage.agents(&["rm", "old-job"]), 125, "uncommitted");
    succeeded(stage.agents(&["rm", "old-job", "--force"]));
    assert_eq!(
        stage.sh("git branch; git worktree list | wc -l"),
        "* main\n1\n"
    );
}
