//! Measures the figures in `docs/remote.md`. It judges none of them, and is run by hand.

use std::io::Write;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::super::Stage;
use super::super::model::say;
use super::browser::Browser;
use super::{Remote, Running};
use crate::support::{ALLOW, Gate, tool_use};

const ROUNDS: usize = 20;

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() * 1000.0
}

/// How many milliseconds pass from the start of `cause` until the page has drawn `text`.
fn time(phone: &mut Browser, text: &str, cause: impl FnOnce(&mut Browser)) -> f64 {
    phone.eval(&format!(
        "window.drawn = new Promise((resolve) => new MutationObserver((_, observer) => {{
            if (!document.body.textContent.includes({})) return;
            observer.disconnect();
            requestAnimationFrame(() => setTimeout(() => resolve(Date.now())));
        }}).observe(document.body, {{ childList: true, subtree: true }})), 0",
        json!(text)
    ));
    let start = now();
    cause(phone);
    phone.eval("window.drawn").as_f64().unwrap() - start
}

fn report(what: &str, times: impl Iterator<Item = f64>) {
    let mut times: Vec<_> = times.collect();
    times.sort_by(f64::total_cmp);
    println!(
        "{what}: median {:.0} ms, slowest {:.0} ms",
        times[ROUNDS / 2],
        times[ROUNDS - 1]
    );
}

/// How long all of a process's threads have run, in microseconds.
fn processor_time(server: &Running) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.process.id())).unwrap();
    let stats = threads
        .flatten()
        .flat_map(|it| std::fs::read_to_string(it.path().join("schedstat")));
    stats
        .map(|it| it.split(' ').next().unwrap().parse::<u64>().unwrap() / 1000)
        .sum()
}

#[test]
#[ignore = "it measures"]
fn figures() {
    let stage = Stage::new([say("First")]);
    for _ in 0..50 {
        stage.dispatch(ALLOW, &["--in-place", "--exec", "true"]);
    }
    let id = stage.dispatch(ALLOW, &["Do the task"]);
    stage.reach("done");
    let saved = format!(
        "conversations/{}/transcript.jsonl",
        stage.row()["session_id"].as_str().unwrap()
    );
    let mut saved = std::fs::File::options()
        .append(true)
        .open(stage.state_dir().join(saved))
        .unwrap();
    let mut reply = |words: &str| {
        let text = format!("{words} {}", "Some `code`, and **more** words. ".repeat(30));
        let reply =
            json!({"reply": {"type": "message", "content": [{"type": "text", "text": text}]}});
        saved.write_all(format!("{reply}\n").as_bytes()).unwrap();
    };
    (1..=10_000).for_each(|number| reply(&format!("Reply {number}.")));

    let remote = Remote::start(&stage, &[]);
    let mut phone = Browser::paired(&remote, &[]);
    let open = |_| {
        phone.eval("location.hash = '#/'");
        phone.wait("!document.querySelector('.pane')");
        time(&mut phone, "Reply 10000.", |it| {
            drop(it.eval(&format!("location.hash = '#/sessions/{id}'")))
        })
    };
    report("opening 10,000 messages", (0..ROUNDS).map(open));
    let add = |round| {
        time(&mut phone, &format!("New {round}."), |_| {
            reply(&format!("New {round}."))
        })
    };
    report("a new message", (0..ROUNDS).map(add));
    phone.eval("location.hash = '#/'");
    let mut command = stage.toolgate("exec", Some("ask Bash"));
    let mut exec = Gate::start(command.args(["--approver", "remote"]), None);
    let other = remote.pair(&[]);
    let ask = |round| {
        let line = format!("echo asked-{round}.");
        let took = time(&mut phone, &line, |_| {
            exec.send(tool_use("1", "Bash", json!({"command": line})))
        });
        other.answer(&other.asked(&line), "deny");
        exec.reply();
        took
    };
    report("a call that asks", (0..ROUNDS).map(ask));

    let idle = |what: &str| {
        std::thread::sleep(Duration::from_secs(20));
        let before = processor_time(&remote.server);
        std::thread::sleep(Duration::from_secs(30));
        println!(
            "{what}: {} µs of processor time in 30 s",
            processor_time(&remote.server) - before
        );
    };
    idle("a page open");
    drop(phone);
    idle("no page open");
}
