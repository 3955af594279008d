//! Sessions that are not in the background: one at a terminal, and jobs with `--approver remote`.

use std::time::{Duration, Instant};

use serde_json::json;

use super::super::model::{Turn, call, say, tool};
use super::super::{Pane, Stage, assert_fails, assert_has, bash};
use super::{Device, Remote, Running};
use crate::support::{Gate, tool_use};

#[test]
fn the_terminal_and_the_phone_stay_in_step_and_the_first_answer_wins() {
    let stage = Stage::new([
        bash("touch a"),
        bash("touch b"),
        say("Both asked"),
        Turn::Stall,
        say("Told"),
    ]);
    let remote = Remote::start(&stage, &[]);
    let phone = remote.pair(&[]);
    let pane = Pane::open(&stage, "agent");
    pane.say("/remote-control");
    let id = phone.first_in("done");
    assert_eq!(
        phone.act(&id, "say", json!({"text": "Make files"})).status,
        200
    );
    pane.see("> Make files  from Phone");
    pane.see("Run it?");
    assert_eq!(phone.answer(&phone.asked("touch a"), "allow"), 200);
    pane.see("said yes");

    let second = phone.asked("touch b");
    pane.wait("a second request", |screen| {
        screen.matches("Run it?").count() == 2
    });
    pane.enter("n");
    pane.see("Both asked");
    assert_eq!(phone.answer(&second, "allow"), 409);
    assert!(stage.has("a") && !stage.has("b"));

    pane.say("Typed here");
    phone
        .follow(&id)
        .until(|now| now["history"].to_string().contains("Typed here"));
    crate::support::until("the model is asked", || stage.requests() == 4);
    phone.first_in("working");
    assert_eq!(phone.act(&id, "stop", json!({})).status, 200);
    pane.see("Interrupted.");
    phone.first_in("stopped");
    assert_eq!(phone.act(&id, "undo", json!({})).text(), "");
    pane.say("And now?");
    pane.see("Told");
    assert!(!stage.has("a") && stage.told(4).contains("has undone"));

    pane.say("/remote-control");
    phone.follow(&id).until(|now| now["sessions"] == json!([]));
    assert_eq!(phone.act(&id, "say", json!({"text": "More"})).status, 404);
}

#[test]
fn exec_run_wrap_and_mcp_ask_the_devices() {
    let stage = Stage::new([]);
    let remote = Remote::start(&stage, &[]);
    let phone = remote.pair(&[]);
    let start = |command: &str| {
        let mut command = stage.toolgate(command, Some("ask Bash"));
        Gate::start(command.args(["--approver", "remote"]), None)
    };
    let mut exec = start("exec");
    exec.send(tool_use("1", "Bash", json!({"command": "touch exec"})));
    let (id, token) = phone.asked("touch exec");
    assert_eq!(phone.act(&id, "say", json!({"text": "Hello"})).status, 409);
    phone.act(
        &id,
        "answer",
        json!({"token": token, "answer": "deny", "text": "not now"}),
    );
    assert_has(&exec.reply().1.text, &["said no: not now"]);
    assert_has(&stage.approvers()[0], &["Phone (", "remote", "not now"]);

    // A job that is killed leaves no request behind.
    exec.send(tool_use("2", "Bash", json!({"command": "touch killed"})));
    phone.asked("touch killed");
    exec.process.kill().unwrap();
    phone.follow("").until(|now| now["sessions"] == json!([]));

    let mut run = Running::start(&stage, &["run", "--approver", "remote", "-c", "touch run"]);
    phone.answer(&phone.asked("touch run"), "allow");
    assert!(run.status() == Some(0) && stage.has("run") && !stage.has("exec"));
    phone.follow("").until(|now| now["sessions"] == json!([]));

    let line = [
        "wrap",
        "--approver",
        "remote",
        "--",
        "sh",
        "-c",
        "echo wrapped >.envrc",
    ];
    let mut wrap = Running::start(&stage, &line);
    phone.answer(&phone.asked("+wrapped"), "allow");
    assert!(wrap.status() == Some(0) && stage.has(".envrc"));
    phone.follow("").until(|now| now["sessions"] == json!([]));

    let mut mcp = start("mcp");
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}, "clientInfo": {"name": "test", "version": "1"}});
    mcp.send(json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}));
    mcp.receive();
    mcp.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    let call = json!({"name": "Bash", "arguments": {"command": "touch mcp"}});
    mcp.send(json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call}));
    phone.answer(&phone.asked("touch mcp"), "allow");
    assert!(mcp.receive()["result"]["isError"] == false && stage.has("mcp"));
}

#[test]
fn no_answer_in_time_is_a_no_and_so_is_no_server() {
    let stage = Stage::new([]);
    stage.configure("[remote]\ntimeout = 1\n");
    let run = || stage.cli(&["run", "--approver", "remote", "-c", "touch a"]);
    assert_fails(&run(), 126, "`toolgate remote` is not running");
    let _remote = Remote::start(&stage, &[]);
    assert_fails(&run(), 126, "no device answered within 1 s");
    assert!(!stage.has("a"));
}

#[test]
fn a_plan_is_accepted_from_a_device_which_the_log_names() {
    let plan = call("ExitPlanMode", json!({"plan": "Touch a file"}));
    let stage = Stage::new([plan, bash("touch a"), say("Carried out")]);
    let remote = Remote::start(&stage, &[]);
    let phone = remote.pair(&[]);
    let flags = format!("--default allow --audit {}", stage.log.display());
    let pane = Pane::open(&stage, &format!("agent --remote-control --plan {flags} Go"));
    assert_eq!(phone.answer(&phone.asked("Touch a file"), "allow"), 200);
    pane.see("Carried out");
    assert!(stage.has("a"));
    let shown = stage.cli(&["audit", "show", "--audit", stage.log.to_str().unwrap()]);
    assert_has(&shown.out, &["answered by Phone ("]);
}

/// Has the phone allow what the terminal is asking about. The terminal must then hold back its
/// next prompt, which a busy machine can only make later.
#[track_caller]
fn assert_pauses(phone: &Device, pane: &Pane<'_>, first: &str) {
    pane.see("Run it?");
    assert_has(&pane.screen(), &[first]);
    let (ask, start) = (phone.asked(first), Instant::now());
    assert_eq!(phone.answer(&ask, "allow"), 200);
    pane.wait("the next prompt", |screen| {
        screen.matches("Run it?").count() == 2
    });
    assert!(start.elapsed() >= Duration::from_secs(2));
}

#[test]
fn a_late_yes_at_an_attached_terminal_cannot_land_on_the_next_request() {
    let stage = Stage::new([bash("touch a"), bash("touch b")]);
    let remote = Remote::start(&stage, &[]);
    stage.dispatch("ask Bash", &["Do the task"]);
    assert_pauses(
        &remote.pair(&[]),
        &Pane::open(&stage, "agents attach job"),
        "touch a",
    );
}

#[test]
fn both_places_show_the_same_one_of_several_requests() {
    let read = |name: &str| tool("Read", json!({"file_path": name}));
    let stage = Stage::new([Turn::Reply(
        vec![read("a.txt"), read(".gitignore")],
        "tool_use",
        10,
    )]);
    let remote = Remote::start(&stage, &[]);
    let (phone, policy) = (remote.pair(&[]), stage.write("../policy", "ask Read"));
    let pane = Pane::open(
        &stage,
        &format!("agent --remote-control --policy {} Go", policy.display()),
    );
    pane.see("Run it?");
    let screen = pane.screen();
    let is_a = screen
        .split_once("needs approval")
        .unwrap()
        .1
        .contains("a.txt");
    assert_pauses(&phone, &pane, if is_a { "a.txt" } else { ".gitignore" });
}

#[test]
fn each_question_takes_its_first_answer_and_a_skip_goes_on() {
    let ask = |texts: &[&str]| {
        let question = |text| json!({"question": text, "header": "Pick", "options": [{"label": "one"}, {"label": "two"}]});
        call(
            "AskUserQuestion",
            json!({"questions": texts.iter().map(question).collect::<Vec<_>>()}),
        )
    };
    let stage = Stage::new([
        ask(&["First?", "Second?"]),
        ask(&["Third?"]),
        say("Went on"),
    ]);
    let remote = Remote::start(&stage, &[]);
    let (phone, pane) = (
        remote.pair(&[]),
        Pane::open(&stage, "agent --remote-control Go"),
    );
    let reply = |(id, token): (String, String)| {
        phone
            .act(
                &id,
                "answer",
                json!({"token": token, "answer": "words", "text": "two"}),
            )
            .status
    };
    let first = phone.asked("First?");
    pane.see("A number");
    pane.enter("1");
    let second = phone.asked("Second?");
    assert_eq!((reply(first), reply(second)), (409, 200));
    assert_eq!(phone.answer(&phone.asked("Third?"), "deny"), 200);
    pane.see("Went on");
    assert_has(&stage.told(1), &["First? one", "Second? two"]);
}
