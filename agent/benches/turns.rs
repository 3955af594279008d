//! What the loop adds to a turn, early and late in a conversation.
//!
//! A scripted server on loopback has the agent read a file on every turn. The clock runs from when
//! the server has a reply ready until it has the whole of the next request, so it covers the socket,
//! the stream, the transcript, the call and the next request's body. The call's own time, measured
//! on the same engine, is then taken off.
#![allow(
    clippy::unwrap_used,
    clippy::indexing_slicing,
    reason = "a benchmark fails by panicking"
)]

#[expect(dead_code, reason = "the tests use the rest of it")]
#[path = "../../tests/e2e/agent/model/mod.rs"]
mod model;

use std::time::{Duration, Instant};

use serde_json::json;
use toolgate_agent::{Agent, Conversation, Prompt};
use toolgate_engine::{Options, Setup, ToolUse};

use self::model::{KEY, Model, call, say};

const CONVERSATIONS: usize = 5;
/// The turns that are reported, each as the median of the `SPAN` that start there.
const MARKS: [usize; 4] = [2, 50, 100, 200];
const SPAN: usize = 10;
const TURNS: usize = 200 + SPAN;

/// One conversation: the time from each reply to the next request with that request's size, and
/// the time of the call alone.
async fn converse() -> (Vec<(Duration, usize)>, Duration) {
    let input = json!({"file_path": "code.rs"});
    let model = Model::playing(
        vec![call("Read", input.clone()); TURNS]
            .into_iter()
            .chain([say("Done")]),
    );
    let home = tempfile::tempdir().unwrap();
    let workspace = home.path().join("project");
    std::fs::create_dir(&workspace).unwrap();
    std::fs::write(
        workspace.join("code.rs"),
        "    let greeting = \"hello\"; // a line of code\n".repeat(50),
    )
    .unwrap();
    let env = vec![
        ("HOME".into(), home.path().into()),
        ("ANTHROPIC_API_KEY".into(), KEY.into()),
        ("ANTHROPIC_BASE_URL".into(), model.url.clone().into()),
    ];
    let mut setup = Setup::load_in(
        &Options {
            cwd: Some(workspace),
            ..Options::default()
        },
        env,
    )
    .unwrap();
    // The server checks each thinking block against all before it, which would take minutes.
    setup.config.model.thinking = Some(false);
    let conversation = Conversation::new(&setup);
    let mut agent = Agent::start(setup, conversation, Default::default())
        .await
        .unwrap();
    agent
        .say(Prompt::new("Read the file, again and again"))
        .unwrap();
    agent.run(&Default::default()).await.unwrap();

    let mut calls = Vec::new();
    for _ in 0..50 {
        let start = Instant::now();
        assert!(
            !agent
                .engine
                .call(ToolUse::new("alone", "Read", input.clone()))
                .await
                .is_error
        );
        calls.push(start.elapsed());
    }
    agent.shutdown().await;
    let seen = model.seen();
    let gaps = seen
        .windows(2)
        .map(|pair| (pair[1].times.0 - pair[0].times.1, pair[1].text.len()));
    (gaps.collect(), median(calls))
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut runs = Vec::new();
    for _ in 0..CONVERSATIONS {
        runs.push(converse().await);
    }
    let call = median(runs.iter().map(|(_, call)| *call).collect());
    println!("the call alone: {call:.0?}\n");
    println!(
        "{:>5} {:>10} {:>12} {:>14}",
        "turn", "request", "whole turn", "the loop adds"
    );
    for mark in MARKS {
        let gaps = runs.iter().flat_map(|(gaps, _)| &gaps[mark - 1..][..SPAN]);
        let whole = median(gaps.map(|(gap, _)| *gap).collect());
        let kib = runs[0].0[mark - 1].1 >> 10;
        println!(
            "{mark:>5} {kib:>6} KiB {whole:>12.0?} {:>14.0?}",
            whole.saturating_sub(call)
        );
    }
}
