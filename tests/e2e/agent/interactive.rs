//! The agent, the board and an attached session, at a real terminal.

use serde_json::json;

use super::model::{Turn, call, say};
use super::{Pane, Stage, WAIT_FOR_GO, assert_has, bash};
use crate::support::{ALLOW, until};

#[test]
fn a_call_is_shown_and_asked_about_and_history_is_kept() {
    let stage = Stage::new([
        bash("touch a"),
        bash("touch b"),
        say("One\x1b[2J done"),
        say("Two done"),
    ]);
    let pane = Pane::open(&stage, "agent");
    pane.say("Make files");
    pane.see("Run it?");
    pane.enter("y");
    pane.wait("a second request", |screen| {
        screen.matches("Run it?").count() == 2
    });
    pane.enter("not that one");
    pane.see(r"One\u{1b}[2J done");
    assert_has(
        &pane.screen(),
        &["● Bash touch a", "approved, in workspace", "denied"],
    );
    assert!(stage.has("a") && !stage.has("b") && stage.told(2).contains("not that one"));

    pane.say("/clear");
    pane.wait("a new start", |screen| {
        screen.matches("/help").count() == 2 && screen.trim_end().ends_with('>')
    });
    ["Up", "Up", "Enter"]
        .into_iter()
        .for_each(|key| pane.press(key));
    pane.see("Two done");
    assert!(stage.told(3).contains("Make files") && !stage.sent(3).contains("touch a"));
    pane.say("/exit");
    pane.see("exit 0");
}

#[test]
fn ctrl_c_stops_the_call_or_the_reply_and_keeps_the_conversation() {
    let stage = Stage::new([
        bash(&format!("echo begun; echo $$ >pid; {WAIT_FOR_GO}")),
        Turn::Stall,
        say("Still here"),
    ]);
    let pane = Pane::open(&stage, "agent --default allow");
    pane.say("First");
    stage.wait_for_line("pid");
    pane.press("C-c");
    pane.see("Interrupted.");
    assert!(!stage.is_running("pid"));
    pane.say("Second");
    until("the model is asked", || stage.requests() == 2);
    pane.press("C-c");
    pane.say("Third");
    pane.see("Still here");
    assert_has(&stage.told(2), &["begun", "Second", "Third"]);
}

#[test]
fn news_wakes_an_idle_prompt_and_may_need_an_approval() {
    let job = json!({"command": WAIT_FOR_GO, "description": "Wait", "run_in_background": true});
    let stage = Stage::new([
        call("Bash", job),
        say("Waiting"),
        bash("touch a"),
        say("Woken"),
    ]);
    let pane = Pane::open(&stage, "agent");
    pane.say("Start");
    pane.see("Waiting");
    pane.say("/tasks");
    pane.see("running");
    stage.write("go", "");
    pane.see("Run it?");
    pane.enter("y");
    pane.see("Woken");
    assert!(stage.has("a"));
}

#[test]
fn only_the_user_ends_plan_mode() {
    let exit = call("ExitPlanMode", json!({"plan": "Step one\nStep two"}));
    let stage = Stage::new([
        exit.clone(),
        bash("touch early"),
        exit,
        bash("touch late"),
        say("Carried out"),
    ]);
    let pane = Pane::open(&stage, "agent --default allow --plan Go");
    pane.see("│ Step two");
    pane.enter("n");
    pane.wait("a second plan", |screen| {
        screen.matches("Run it?").count() == 2
    });
    pane.enter("y");
    pane.see("Carried out");
    assert!(!stage.has("early") && stage.has("late"));
}

#[test]
fn bg_hands_the_conversation_over_and_names_the_jobs_that_stay_behind() {
    let job =
        json!({"command": WAIT_FOR_GO, "description": "Dev server", "run_in_background": true});
    let stage = Stage::new([
        call("Bash", job),
        say("answer-1"),
        bash("touch f"),
        say("answer-2"),
    ]);
    let pane = Pane::open(&stage, "agent --default allow --name job");
    pane.say("Start");
    pane.see("answer-1");
    pane.say("/bg Finish it");
    pane.see("exit 0");
    assert_has(
        &pane.screen(),
        &["t1 (Dev server) cannot move", "edits in place"],
    );
    stage.reach("done");
    assert_has(
        &stage.sent(2),
        &[
            "answer-1",
            "Finish it",
            "Background tasks from before have ended",
        ],
    );
    assert!(stage.has("f") && stage.row()["name"] == "job");
}

#[test]
fn attaching_joins_the_conversation_and_leaving_does_not_stop_it() {
    let stage = Stage::new([
        bash("touch a"),
        say("answer-1"),
        bash(WAIT_FOR_GO),
        say("answer-2"),
    ]);
    stage.dispatch("default allow\nask Bash \"touch *\"", &["Do the task"]);
    let pane = Pane::open(&stage, "agents attach job");
    pane.see("Run it?");
    pane.enter("y");
    pane.see("── done ──");
    pane.say("Now wait");
    pane.see("● Bash for");
    pane.say("/exit");
    pane.see("exit 0");
    assert_eq!(stage.row()["state"], "working");
    stage.write(stage.there("go"), "");
    stage.reach("done");
}

#[test]
fn the_board_dispatches_filters_peeks_and_approves_only_what_was_read() {
    let long = format!("touch a{}\n# last-line", "\n# filler".repeat(50));
    let stage = Stage::new([bash(&long), say("answer-1"), say("answer-2")]);
    stage.dispatch(ALLOW, &["--exec", "exit 3"]);
    let pane = Pane::open(&stage, "agents --default ask");
    pane.see("Exit code 3");
    pane.press("n");
    pane.enter("Tidy up");
    pane.see("1 blocked");
    pane.press("/");
    pane.enter("tidy");
    pane.wait("one row", |screen| {
        screen.contains("filter: tidy") && !screen.contains("Exit code 3")
    });

    pane.press("Space");
    pane.see("more rows");
    pane.enter("y");
    pane.see("Scroll to the end");
    (0..6).for_each(|_| pane.press("PageDown"));
    pane.wait("the end", |screen| {
        screen.contains("last-line") && !screen.contains("more rows")
    });
    pane.press("Enter");
    pane.see("── done ──");
    assert!(stage.there("a").exists());
    pane.enter("More");
    pane.see("answer-2");
    pane.press("C-c");
    pane.see("exit 0");
}

#[test]
fn a_session_shows_its_diff_and_the_model_hears_of_an_undo() {
    let edit = |new: &str| {
        call(
            "Edit",
            json!({"file_path": "b.txt", "old_string": "hello", "new_string": new}),
        )
    };
    let turns = [
        bash("mv a.txt b.txt"),
        edit("bye"),
        say("One done"),
        edit("again"),
        say("Two done"),
    ];
    let stage = Stage::new(turns);
    let pane = Pane::open(&stage, "agent --default allow");
    pane.say("First");
    pane.see("One done");
    pane.say("/diff");
    pane.see("-hello\n+bye");
    pane.see("R a.txt => b.txt");
    pane.say("/undo");
    pane.see("restore  b.txt");
    assert_eq!(stage.read("b.txt"), "hello\n");
    pane.say("Second");
    pane.see("Two done");
    assert_has(&stage.told(3), &["The user has undone", "b.txt"]);
    assert_eq!(stage.read("b.txt"), "again\n");
    pane.say("/undo all");
    pane.see("restore  a.txt");
    assert!(stage.read("a.txt") == "hello\n" && !stage.has("b.txt"));
}

#[test]
fn the_board_shows_what_a_session_changed_in_its_worktree() {
    let stage = Stage::new([bash("echo more >>a.txt"), say("Done")]);
    stage.dispatch(ALLOW, &["Add a line"]);
    stage.reach("done");
    let pane = Pane::open(&stage, "agents");
    pane.see("d diff");
    pane.press("d");
    pane.see("+more");
    pane.press("q");
    pane.see("d diff");
}
