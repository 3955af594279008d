//! Conversations that are saved, found again, and taken up after a crash or damage.

use std::path::PathBuf;
use std::process::Stdio;

use super::model::say;
use super::{Stage, WAIT_FOR_GO, assert_fails, assert_has, bash};
use crate::support::{ALLOW, until};

fn transcript(stage: &Stage, text: &str) -> PathBuf {
    stage
        .files_with(text)
        .lines()
        .find(|file| file.ends_with("transcript.jsonl"))
        .unwrap()
        .into()
}

#[test]
fn a_conversation_is_found_by_name_by_id_or_as_the_latest_here() {
    let stage = Stage::new(["one-1", "two-2", "by name", "by id", "twin"].map(say));
    assert_fails(
        &stage.agent(ALLOW, &["-p", "Go", "--continue"]),
        125,
        "no conversation has been saved",
    );
    stage.ask(ALLOW, &["--name", "première"]);
    stage.ask(ALLOW, &[]);
    stage.ask(ALLOW, &["--resume", "première"]);
    assert!(stage.sent(2).contains("one-1") && !stage.sent(2).contains("two-2"));
    let folder = transcript(&stage, "two-2").parent().unwrap().to_owned();
    stage.ask(
        ALLOW,
        &[
            "--resume",
            &folder.file_name().unwrap().to_str().unwrap()[..8],
        ],
    );
    assert!(stage.sent(3).contains("two-2"));

    stage.ask(ALLOW, &["--name", "première"]);
    assert_fails(
        &stage.agent(ALLOW, &["-p", "Go", "-r", "première"]),
        125,
        "ambiguous",
    );
    assert_fails(
        &stage.agent(ALLOW, &["-p", "Go", "-r", "../x"]),
        125,
        "no conversation has the name",
    );
    let elsewhere = [
        "-p",
        "Go",
        "-c",
        "--workspace",
        stage.outside.to_str().unwrap(),
    ];
    assert_fails(
        &stage.agent(ALLOW, &elsewhere),
        125,
        "no conversation has been saved",
    );
}

#[test]
fn notes_that_change_are_appended_and_calls_keep_their_numbers() {
    let stage = Stage::new([bash("true"), say("First"), bash("true"), say("Second")]);
    stage.write("CLAUDE.md", "old-note");
    stage.ask(ALLOW, &[]);
    stage.write("CLAUDE.md", "new-note");
    stage.ask(ALLOW, &["--continue"]);
    assert_eq!(stage.request(0)["system"], stage.request(2)["system"]);
    assert_has(&stage.told(2), &["new-note"]);
    let numbers: Vec<_> = stage
        .records()
        .iter()
        .filter_map(|record| record["call"].as_u64())
        .collect();
    assert_eq!(numbers, [1, 1, 2, 2]);
}

#[test]
fn a_call_that_was_running_at_a_crash_is_reported_and_not_run_again() {
    let stage = Stage::new([
        bash(&format!("echo $$ >>pids; {WAIT_FOR_GO}")),
        say("Noted"),
    ]);
    let mut agent = stage
        .toolgate("agent", Some(ALLOW))
        .args(["-p", "Go"])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    stage.wait_for_line("pids");
    assert_fails(
        &stage.agent(ALLOW, &["-p", "Go", "--continue"]),
        125,
        "is open in another toolgate",
    );
    agent.kill().unwrap();
    agent.wait().unwrap();
    until("the command has ended", || !stage.is_running("pids"));
    stage.ask(ALLOW, &["--continue"]);
    assert_has(&stage.told(1), &["Interrupted", "\"is_error\":true"]);
    assert_eq!(stage.read("pids").lines().count(), 1);
}

#[test]
fn calls_go_on_where_the_model_moved_to_or_it_is_told_that_they_cannot() {
    let stage = Stage::new([
        bash("mkdir sub; cd sub"),
        say("Moved"),
        bash("touch f"),
        say("Made"),
        say("Noted"),
    ]);
    stage.ask(ALLOW, &[]);
    stage.ask(ALLOW, &["--continue"]);
    assert!(stage.has("sub/f") && !stage.has("f"));
    stage.sh("rm -r sub");
    stage.ask(ALLOW, &["--continue"]);
    let note = format!("working directory is now {}.", stage.work.display());
    assert_has(&stage.told(4), &[&note]);
}

#[test]
fn whichever_line_is_damaged_the_rest_is_kept() {
    for line in 2..=8 {
        let stage = Stage::new([
            bash("echo x >>count"),
            bash("true"),
            say("answer-1"),
            say("answer-2"),
            say("answer-3"),
        ]);
        stage.ask(ALLOW, &[]);
        let file = transcript(&stage, "answer-1");
        stage.sh(&format!(
            "sed -i '{line}s/..$/ torn-77/' '{}'",
            file.display()
        ));
        let done = stage.agent(ALLOW, &["-p", "Go on", "--continue"]);
        assert_fails(&done, 0, &format!("damaged at line {line}"));
        assert!(line == 8 || stage.sent(3).contains("answer-1"));
        assert!(stage.files_with("torn-77").contains("damaged-"));
        assert_eq!(stage.agent(ALLOW, &["-p", "Again", "--continue"]).err, "");
        assert_eq!(stage.read("count"), "x\n");
    }
}

#[test]
fn a_transcript_of_another_format_is_left_alone() {
    let stage = Stage::new([say("answer-1")]);
    stage.ask(ALLOW, &[]);
    let file = transcript(&stage, "answer-1");
    for (text, words) in [
        ("{\"version\":99}\n", "format version 99"),
        ("\0\0\0", "is damaged"),
        ("", "is damaged"),
    ] {
        stage.write(&file, text);
        assert_fails(&stage.agent(ALLOW, &["-p", "Go", "--continue"]), 125, words);
        assert_eq!(stage.read(&file), text);
    }
}
