//! A server that fails, and settings that are wrong.

use serde_json::json;

use super::model::{KEY, Turn, say};
use super::{Stage, assert_fails, assert_has};
use crate::support::ALLOW;

#[test]
fn a_missing_key_is_named_and_nothing_is_sent() {
    let mut stage = Stage::new([]);
    stage.world.env.remove("ANTHROPIC_API_KEY");
    for args in [&["-p", "Go"][..], &["--bg", "Go"], &[]] {
        assert_fails(
            &stage.agent(ALLOW, args),
            125,
            "ANTHROPIC_API_KEY is not set",
        );
    }
    assert!(stage.rows().is_empty());
}

#[test]
fn a_refused_key_is_not_retried_or_echoed_and_the_prompt_is_kept() {
    let stage = Stage::new([Turn::Status(401, KEY), say("Done")]);
    let done = stage.agent(ALLOW, &["-p", "prompt-4471"]);
    assert_fails(&done, 1, "refused the key in ANTHROPIC_API_KEY");
    assert!(stage.requests() == 1 && !done.err.contains(KEY));
    stage.ask(ALLOW, &["--continue"]);
    assert_has(&stage.told(1), &["prompt-4471", "Do the task"]);
}

#[test]
fn the_key_does_not_follow_a_redirect() {
    assert_fails(
        &Stage::new([Turn::Status(307, "")]).agent(ALLOW, &["-p", "Go"]),
        1,
        "redirects",
    );
}

#[test]
fn a_passing_failure_is_retried_twice() {
    let busy = Turn::Status(529, "Overloaded");
    let stage = Stage::new([
        busy.clone(),
        Turn::Status(429, ""),
        say("Recovered"),
        busy.clone(),
        busy.clone(),
        busy,
    ]);
    assert_eq!(stage.ask(ALLOW, &[]), "Recovered\n");
    assert_fails(
        &stage.agent(ALLOW, &["-p", "Go"]),
        1,
        "(HTTP 529): Overloaded",
    );
}

#[test]
fn nothing_of_a_broken_stream_is_run_or_kept() {
    let call =
        json!({"type": "tool_use", "id": "a", "name": "Bash", "input": {"command": "touch f"}});
    let whole_call = vec![
        json!({"type": "content_block_start", "index": 0, "content_block": call}),
        json!({"type": "content_block_stop", "index": 0}),
    ];
    let error =
        json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let stage = Stage::new([
        Turn::Broken(whole_call),
        Turn::Broken(vec![error]),
        say("Done"),
    ]);
    let done = stage.agent(ALLOW, &["-p", "Go"]);
    assert_has(&done.err, &["broke off", "HTTP 529"]);
    assert!(done.out == "Done\n" && !stage.has("f") && stage.sent(0) == stage.sent(2));
}

#[test]
fn a_stalled_stream_is_given_up() {
    let stage = Stage::new([Turn::Stall]);
    stage.configure("[model]\ntimeout = 1\nretries = 0\n");
    assert_fails(
        &stage.agent(ALLOW, &["-p", "Go"]),
        1,
        "stalled: nothing came for 1 s",
    );
}

#[test]
fn mistakes_in_the_settings_and_the_flags_are_named() {
    let stage = Stage::new([]);
    assert_fails(&stage.agent(ALLOW, &["-p", " "]), 125, "needs a prompt");
    assert_fails(&stage.agent(ALLOW, &["--bg"]), 125, "needs a task");
    assert_fails(
        &stage.agent(ALLOW, &["--bg", "-p", "Go"]),
        2,
        "cannot be used with",
    );
    assert_fails(&stage.agent(ALLOW, &["--exec", "true"]), 2, "--bg");
    stage.configure("[model]\ncontext_window = 0\n");
    assert_fails(&stage.agent(ALLOW, &["-p", "Go"]), 125, "context_window");
}
