//! The page, in a real browser at a phone's size.

use serde_json::{Value, json};

use super::super::model::{Turn, call, say};
use super::super::{Stage, assert_has, bash};
use super::Remote;
use super::browser::Browser;
use crate::support::{ALLOW, SECRET, until};

#[test]
fn a_phone_approves_denies_answers_replies_and_undoes() {
    let question = json!({"question": "Which port?", "header": "Port", "options": [{"label": "eighty"}, {"label": "ninety"}]});
    let stage = Stage::new([
        bash("echo more >>a.txt; cat ~/.ssh/id_ed25519 # \u{202e}\x1b[2K"),
        bash("touch b"),
        call("AskUserQuestion", json!({"questions": [question]})),
        say("All **done**"),
        say("Noted"),
    ]);
    let remote = Remote::start(&stage, &[]);
    let mut phone = Browser::paired(&remote, &[]);
    phone.see("No sessions yet");
    stage.dispatch("use readonly\nask Bash", &["Do the task"]);
    phone.see("Needs you");
    phone.press("job");
    phone.see("Bash needs approval");
    assert_has(
        &phone.text(),
        &[
            r"id_ed25519 # \u{202e}\u{1b}[2K",
            "policy:2",
            "Sandbox",
            "Do the task",
        ],
    );
    phone.press("Allow");

    phone.wait("document.querySelector('.ask')?.innerText.includes('touch b')");
    assert_has(
        &phone.text(),
        &["approved", "Refused to read", "Changed ./a.txt"],
    );
    phone.fill("Reason", "not that one");
    phone.press("Deny");
    phone.press("ninety");
    phone.press("Answer");
    phone.see("All done");
    assert!(!stage.there("b").exists() && !phone.text().contains(SECRET));
    assert!(stage.told(2).contains("not that one") && stage.told(3).contains("ninety"));
    assert_has(&stage.approvers()[0], &["Pixel (", r#""channel":"remote""#]);

    // The yes, the no and the answer to the question.
    assert_eq!(
        stage
            .approvers()
            .iter()
            .filter(|it| it.contains("Pixel"))
            .count(),
        3
    );

    phone.wait("document.querySelector('.pane .state.done') !== null");
    phone.press("Changed");
    phone.see("+more");
    phone.press("Undo this call");
    phone.see("Changes were undone");
    assert_eq!(stage.read(stage.there("a.txt")), "hello\n");
    assert_has(stage.approvers().last().unwrap(), &["Pixel ("]);
    phone.fill("Message", "Leave it");
    phone.press("Send");
    phone.see("Noted");
    assert_has(&stage.told(4), &["Leave it", "has undone"]);
}

#[test]
fn a_phone_starts_a_task_sees_it_stream_and_stops_and_respawns_it() {
    let stage = Stage::new([Turn::Partial("Half a thou"), say("A whole thought")]);
    let remote = Remote::start(&stage, &["--workspace", "."]);
    let mut phone = Browser::paired(&remote, &[]);
    phone.press("New task");
    phone.fill("Task", "Think it over");
    phone.press("Start");
    phone.see("Half a thou");
    phone.press("Stop");
    phone.see_no("Half a thou");
    phone.press("Respawn");
    phone.see("A whole thought");
    assert_has(&phone.text(), &["Think it over", "from Pixel", "toolgate/"]);
}

#[test]
fn a_models_text_stays_text_and_a_held_change_is_applied_from_the_keyboard() {
    let markup = "<img src=/x onerror=window.ran=1><script>window.ran=1</script>[a](javascript:1)";
    let input =
        json!({"command": format!("echo '{markup}' | tee .envrc '<b>f'"), "description": markup});
    let stage = Stage::new([
        call("Bash", input),
        say(&format!("{markup}\n\n```\n{markup}\n```\nEnd")),
    ]);
    let remote = Remote::start(&stage, &[]);
    let id = stage.dispatch(ALLOW, &["--in-place", markup]);
    let mut phone = Browser::paired(&remote, &[]);
    phone.open(&format!("{}#/sessions/{id}", remote.url()));
    phone.see(&format!("+{markup}"));
    let planted =
        "window.ran ?? document.querySelectorAll('.pane :is(img, script, b, a:not(.back))').length";
    assert_eq!(phone.eval(planted), 0);

    phone.wait("document.querySelector('.ask fieldset:enabled') !== null");
    assert_eq!(
        phone.eval("document.activeElement.innerText"),
        "Bash changed protected files"
    );
    for key in ["Tab", "Tab", "Tab", "Enter"] {
        phone.key(key);
    }
    phone.see("End");
    assert!(stage.has(".envrc") && phone.text().contains("Held, then applied"));
    assert_eq!(phone.eval(planted), 0);
    let tree = phone.call("Accessibility.getFullAXTree", json!({}));
    for node in tree["nodes"].as_array().unwrap() {
        let is_control = ["button", "link", "textbox"]
            .iter()
            .any(|it| node["role"]["value"] == *it);
        assert!(!is_control || node["name"]["value"] != "", "{node}");
    }
    let set_markup = "try { document.body.innerHTML = '<p>'; } catch (error) { error.name }";
    assert_eq!(phone.eval(set_markup), "TypeError");
}

#[test]
fn a_page_that_has_lost_the_server_says_so_and_catches_up_and_a_revoked_one_is_cleared() {
    let stage = Stage::new([bash("touch a"), say("Meanwhile")]);
    let remote = Remote::start(&stage, &[]);
    let mut phone = Browser::paired(&remote, &[]);
    stage.dispatch("ask Bash", &["Do the task"]);
    // The row moves when its session starts to wait, and a press just then would miss it.
    phone.see("Needs you");
    phone.press("job");
    until("it can be allowed", || phone.can_press("Allow"));
    let port = remote.port;
    drop(remote);
    phone.see("Not connected");
    assert!(!phone.can_press("Allow"));

    stage.agents(&["approve", "job"]);
    stage.reach("done");
    let _remote = Remote::start_on(&stage, port, &[]);
    phone.see("Meanwhile");
    let text = phone.text();
    assert!(
        !text.contains("needs approval") && !text.contains("Not connected"),
        "{text}"
    );
    assert_eq!(text.matches("Do the task").count(), 1, "{text}");

    stage.cli(&["remote", "devices", "--revoke", "Pixel"]);
    phone.see("no longer paired");
    assert_eq!(
        phone.eval("document.body.textContent.includes('touch a') || localStorage.length"),
        0
    );
}

#[test]
fn a_long_conversation_opens_at_its_end_and_is_read_backward() {
    let stage = Stage::new([say("First")]);
    let id = stage.dispatch(ALLOW, &["Do the task"]);
    stage.reach("done");
    let saved = format!(
        "conversations/{}/transcript.jsonl",
        stage.row()["session_id"].as_str().unwrap()
    );
    let prompt = |number| json!({"prompt": {"id": format!("{number}"), "text": format!("Number {number}.")}});
    let more: String = (1..=10_000)
        .map(|number: u32| format!("{}\n", prompt(number)))
        .collect();
    let saved = stage.state_dir().join(saved);
    stage.write(&saved, stage.read(&saved) + &more);

    let remote = Remote::start(&stage, &[]);
    let mut phone = Browser::paired(&remote, &["--view-only"]);
    phone.open(&format!("{}#/sessions/{id}", remote.url()));
    phone.see("Number 10000.");
    let last_is_in_view = "[...document.querySelectorAll('.message')].pop().getBoundingClientRect().bottom <= innerHeight";
    assert_eq!(phone.eval(last_is_in_view), true);
    assert!(!phone.can_press("Message"));
    phone.press("Show earlier");
    phone.see("Number 9701.");
    let numbers = "[...document.querySelectorAll('.message p')].map((it) => it.innerText)";
    let expected: Value = (9701..=10_000)
        .map(|number| format!("Number {number}."))
        .collect();
    assert_eq!(phone.eval(numbers), expected);
}
