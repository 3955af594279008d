//! What the model is told: notes, skills, deferred tools and summaries.

use serde_json::json;

use super::model::{Turn, call, say, tool};
use super::{Stage, assert_fails, assert_has, bash, succeeded};
use crate::support::{ALLOW, SECRET, finish};

const SKILL: &str = "---\nname: ship\ndescription: Cut a release\nallowed-tools: Bash\n---\nbody-3391 for $ARGUMENTS\n";

#[test]
fn notes_are_read_once_each_however_they_were_saved() {
    let stage = Stage::new([say("Done")]);
    let wide: Vec<u8> = "\u{feff}café-1\r\n@docs/more.md\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    stage.write("AGENTS.md", wide);
    stage.write("docs/more.md", "imported-2\n@../AGENTS.md\n");
    stage.write("../.config/toolgate/AGENTS.md", "own-3");
    stage.sh("ln -s AGENTS.md CLAUDE.md");
    stage.ask(ALLOW, &[]);
    assert_eq!(
        ["café-1", "imported-2", "own-3"].map(|note| stage.sent(0).matches(note).count()),
        [1; 3]
    );
}

#[test]
fn notes_and_skills_cannot_smuggle_what_the_policy_hides() {
    let stage = Stage::new([say("Done")]);
    stage.write("certs/key", SECRET);
    stage.write(stage.outside.join("SKILL.md"), SECRET);
    stage.write("CLAUDE.local.md", "@certs/key\n@../.ssh/id_ed25519\n");
    stage.write("big/SKILL.md", "x".repeat(300_000));
    stage.sh(
        "ln -s .env CLAUDE.md; mkfifo AGENTS.md; mkdir -p .claude/skills ~/.claude/skills ~/.config/toolgate
         ln -s ../../../../outside .claude/skills/out; ln -s ../../big .claude/skills/big
         ln -s ~/project/.claude/skills/out ~/.claude/skills/through; ln -s ~/.ssh/id_ed25519 ~/.config/toolgate/AGENTS.md",
    );
    let done = stage.agent("default allow\ndeny read \"./certs\"", &["-p", "Go"]);
    assert_has(
        &done.err,
        &[
            "CLAUDE.md is left out",
            "certs/key is left out",
            "out/SKILL.md is left out",
            "through/SKILL.md",
            "larger than 256 KiB",
        ],
    );
    assert!(!stage.sent(0).contains(SECRET));
}

#[test]
fn a_skill_is_a_line_until_it_is_used_and_grants_nothing() {
    let stage = Stage::new([
        call("Skill", json!({"skill": "ship", "args": "v2"})),
        bash("touch f"),
        say("Done"),
        say("Done"),
    ]);
    stage.write(
        "../.claude/skills/ship/SKILL.md",
        format!("\u{feff}{}", SKILL.replace('\n', "\r\n")),
    );
    stage.ask("use readonly", &[]);
    assert!(stage.sent(0).contains("ship: Cut a release") && !stage.sent(0).contains("body-3391"));
    assert_has(
        &stage.told(1),
        &["Launching skill: ship", "body-3391 for v2"],
    );
    assert!(!stage.has("f"));
    succeeded(stage.agent(ALLOW, &["-p", "/ship v3"]));
    assert_has(&stage.told(3), &["body-3391 for v3"]);
}

#[test]
fn commands_never_reach_the_model() {
    let stage = Stage::new([]);
    stage.write(".claude/skills/ship/SKILL.md", SKILL);
    stage.configure("[[hooks]]\nevent = \"Stop\"\ncommand = \"true\"\n");
    let lines = "/context\n/tasks\n/policy\r\n/hooks\n/compact\n/clear\n\n/help\n/nonesuch\n";
    let out = succeeded(finish(
        &mut stage.toolgate("agent", Some("deny Bash \"rm *\"")),
        lines,
    ));
    let expected = [
        "not counted: Monitor",
        "no background tasks",
        "deny Bash \"rm *\"",
        "Stop",
        "nothing to compact",
        "/ship",
        "no command or skill /nonesuch",
    ];
    assert_has(&out, &expected);
    assert_has(
        &succeeded(stage.agent(ALLOW, &["-p", "/context"])),
        &["System prompt"],
    );
    assert!(!stage.state_dir().join("conversations").exists());
}

#[test]
fn a_conversation_is_compacted_before_the_window_fills() {
    let large = Turn::Reply(
        vec![tool("Bash", json!({"command": "echo out-5150"}))],
        "tool_use",
        190_000,
    );
    let stage = Stage::new([
        large,
        say("summary-8080"),
        bash("true"),
        say("Done"),
        say("Again"),
    ]);
    assert_eq!(stage.ask(ALLOW, &[]), "Done\n");
    assert_has(
        &stage.sent(1),
        &["Do the task", "out-5150", "Write the summary"],
    );
    assert!(stage.sent(2).contains("summary-8080") && !stage.sent(2).contains("out-5150"));
    stage.ask(ALLOW, &["--continue"]);
    assert!(stage.sent(4).contains("summary-8080") && !stage.sent(4).contains("out-5150"));
}

#[test]
fn a_prompt_that_can_never_fit_does_not_spoil_the_conversation() {
    let too_long = Turn::Status(413, "");
    let stage = Stage::new([
        say("First"),
        too_long.clone(),
        say("summary-1"),
        too_long,
        say("Second"),
    ]);
    stage.ask(ALLOW, &[]);
    assert_fails(
        &stage.agent(ALLOW, &["-p", "huge-9", "-c"]),
        1,
        "does not fit",
    );
    stage.ask(ALLOW, &["--continue"]);
    assert!(stage.sent(4).contains("summary-1") && !stage.sent(4).contains("huge-9"));
}

#[test]
fn an_overflow_is_compacted_away_and_the_waiting_prompt_kept() {
    let too_long = Turn::Status(400, "prompt is too long: 201000 tokens > 200000 maximum");
    for overflow in [
        too_long.clone(),
        Turn::Reply(vec![], "model_context_window_exceeded", 10),
    ] {
        let stage = Stage::new([
            say("First"),
            overflow,
            too_long.clone(),
            say("summary-1"),
            say("Second"),
        ]);
        stage.ask(ALLOW, &[]);
        assert_eq!(
            succeeded(stage.agent(ALLOW, &["-p", "prompt-2", "-c"])),
            "Second\n"
        );
        assert!(stage.sent(3).contains("a part is left out"));
        assert_has(&stage.told(4), &["summary-1", "prompt-2"]);
    }
    assert_fails(
        &Stage::new([too_long]).agent(ALLOW, &["-p", "Go"]),
        1,
        "does not fit",
    );
}
