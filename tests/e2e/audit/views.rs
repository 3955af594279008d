//! `audit show` and `audit report`.

use std::fs::File;

use serde_json::{from_value, json};

use super::{audit, output, record, with_fixture};
use crate::support::{TOOLGATE, World, json_lines, until};

#[test]
fn show_tells_each_call() {
    let mut world = with_fixture();
    world.env.insert("TZ".into(), "UTC".into());
    insta::assert_snapshot!(output(audit(&world, "show", &[])));
}

#[test]
fn the_markdown_report_puts_escapes_and_denials_first() {
    insta::assert_snapshot!(output(audit(
        &with_fixture(),
        "report",
        &["--format", "markdown"]
    )));
}

#[test]
fn filters_choose_calls_with_their_outcomes() {
    let world = with_fixture();
    let all = json_lines(&output(audit(&world, "show", &["--json"])));
    let chosen = |filters: &[&str]| -> Vec<_> {
        let shown = output(audit(&world, "show", &[&["--json"], filters].concat()));
        json_lines(&shown)
            .iter()
            .map(|record| record["seq"].as_u64().unwrap())
            .collect()
    };
    let (time, session) = (
        all[2]["time"].as_str().unwrap(),
        all.last().unwrap()["session"].as_str().unwrap(),
    );
    assert_eq!(chosen(&["--until", time]), [1, 2]);
    assert_eq!(chosen(&["--since", time])[0], 3);
    assert_eq!(chosen(&["--since", "2000-01-01"]).len(), all.len() - 1);
    assert_eq!(chosen(&["--until", "100y"]), [0; 0]);
    assert_eq!(chosen(&["--tool", "edit,Write"]), [7, 8]);
    assert_eq!(chosen(&["--verdict", "deny"]), [17, 20]);
    assert_eq!(chosen(&["--escapes", "--verdict", "allow"]), [22, 23]);
    assert_eq!(chosen(&["--session", &session[..6]]), [22, 23, 24, 25]);
}

#[test]
fn commands_stay_text_in_every_view() {
    let world = World::new();
    let hostile =
        "<script>alert(1)</script> \x1b[2J \u{9b} \u{202e} [a](b) ![](c) | $x$ `d` a@example.com";
    record(
        &world,
        &[
            &format!("rm '{hostile}'"),
            &format!("touch '{}'", hostile.replace('/', "")),
        ],
    );
    let markdown = output(audit(&world, "report", &["--format", "markdown"]));
    let (page, json) = (
        output(audit(&world, "report", &[])),
        output(audit(&world, "show", &["--json"])),
    );
    let others = [
        output(audit(&world, "show", &[])),
        output(audit(&world, "export", &["--print"])),
    ];
    for view in others.iter().chain([&markdown, &page, &json]) {
        assert!(
            view.contains("alert(1)") && !view.contains(['\x1b', '\u{9b}', '\u{202e}']),
            "{view}"
        );
    }
    assert_eq!(json_lines(&json), world.records());
    assert_eq!(page.matches("<script").count(), 1);
    for markup in ["<script", "](", " | $", "$x", "`", "a@e"] {
        assert!(!markdown.contains(markup), "{markup} in {markdown}");
    }
}

#[test]
fn what_leaves_the_machine_is_masked() {
    let world = World::new();
    let token = format!("ghp_{}", "x1".repeat(18));
    record(
        &world,
        &[
            &format!("touch {token} ../{token}"),
            "rm --password hunter2",
        ],
    );
    for (command, args) in [
        ("report", &[][..]),
        ("report", &["--format=md"]),
        ("export", &["--print"]),
    ] {
        let view = output(audit(&world, command, args));
        assert!(
            view.contains("masked") && !view.contains("x1x1") && !view.contains("hunter2"),
            "{view}"
        );
    }
}

#[test]
fn a_damaged_log_is_shown_with_a_warning_and_a_failure() {
    let world = World::new();
    record(&world, &["rm one", "rm two", "rm three"]);
    world.write(
        &world.log,
        world.read(&world.log).replace("rm two", "ls two"),
    );
    for command in ["show", "report"] {
        let done = audit(&world, command, &[]);
        assert!(
            done.status == Some(1) && done.err.contains("line 2"),
            "{done:?}"
        );
        assert!(done.out.contains("rm three") && !done.out.contains("ls two"));
    }
    assert!(
        audit(&world, "report", &[])
            .out
            .contains("The log is damaged in 1 place")
    );
}

#[test]
fn follow_prints_new_records() {
    let world = World::new();
    record(&world, &["echo before"]);
    let shown = world.root.join("shown");
    let mut command = world.command(TOOLGATE);
    command
        .args(["audit", "show", "--follow"])
        .arg(&world.log)
        .stdout(File::create(&shown).unwrap());
    let _follower = super::Running(command.spawn().unwrap());
    until("the old record is shown", || {
        world.read(&shown).contains("echo before")
    });
    record(&world, &["echo after"]);
    until("the new record is shown", || {
        world.read(&shown).contains("echo after")
    });
}

#[test]
fn a_command_that_a_hook_answered_and_then_ran_counts_once() {
    use toolgate_engine::audit::{Durability, Log, Settings};

    let world = World::new();
    let log = Log::open(&world.log, &Settings::default()).unwrap();
    let origin = json!({"session": "s", "interface": "hook", "workspace": world.work});
    let decision = |sandbox: Option<&str>| {
        json!({
            "event": "decision", "call": 1, "tool_use_id": "t", "tool": "Bash",
            "input": {"command": "make"}, "cwd": world.work, "kind": "call", "verdict": "ask",
            "allowed": true, "by": "client", "reason": "", "policy": "", "sandbox": sandbox,
        })
    };
    let outcome =
        json!({"event": "outcome", "call": 1, "status": "ok", "duration_us": 1, "output": ""});
    for event in [decision(None), decision(Some("workspace")), outcome] {
        let (origin, event) = (
            from_value(origin.clone()).unwrap(),
            from_value(event).unwrap(),
        );
        log.append(&origin, &event, Durability::Written).unwrap();
    }
    assert_eq!(
        output(audit(&world, "show", &[])).matches("make").count(),
        1
    );
    let report = output(audit(&world, "report", &["--format=md"]));
    assert!(
        report.contains("| approved |") && !report.contains("deferred"),
        "{report}"
    );
}
