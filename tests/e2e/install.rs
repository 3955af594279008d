//! `toolgate install`.

use serde_json::{Value, json};

use crate::support::{TOOLGATE, World, finish};

const CLAUDE: &str = ".claude/settings.json";

#[track_caller]
fn install(world: &World, args: &[&str]) -> String {
    let done = world.cli(&[&["install"], args].concat());
    assert_eq!(done.status, Some(0), "{done:?}");
    done.out
}

fn groups(world: &World, file: &str) -> Value {
    serde_json::from_str::<Value>(&world.read(file)).unwrap()["hooks"]["PreToolUse"].take()
}

#[test]
fn installing_can_be_repeated_and_removing_restores_the_file() {
    let world = World::new();
    let settings = json!({"model": "é", "hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "mine"}]}]}, "a": 1});
    let original = format!("{settings:#}\n")
        .replace("  ", "\t")
        .replace('\n', "\r\n");
    world.write(CLAUDE, &original);

    let said = install(&world, &["claude"]);
    assert!(
        said.contains("Added") && said.contains("other PreToolUse hook"),
        "{said}"
    );
    let ours =
        json!({"type": "command", "command": TOOLGATE, "args": ["hook"], "onFailure": "block"});
    assert_eq!(
        groups(&world, CLAUDE)[1],
        json!({"matcher": "*", "hooks": [ours]})
    );
    let after =
        &serde_json::from_str::<Value>(&world.read(CLAUDE)).unwrap()["hooks"]["PostToolUse"][0];
    assert!(after["matcher"].as_str().unwrap().contains("Write|Edit"));
    assert_eq!(after["hooks"][0]["args"], json!(["hook"]));
    let once = world.read(CLAUDE);
    assert!(install(&world, &["claude"]).contains("already"));
    assert_eq!(world.read(CLAUDE), once);

    install(&world, &["claude", "--remove"]);
    assert_eq!(world.read(CLAUDE), original);
}

#[test]
fn an_entry_from_another_place_is_replaced() {
    let world = World::new();
    let old = json!({"matcher": "Bash", "hooks": [{"command": "/old/toolgate hook"}, {"command": "mine"}]});
    world.write(CLAUDE, json!({"hooks": {"PreToolUse": [old]}}).to_string());
    install(&world, &["claude", "--default", "ask"]);
    let groups = groups(&world, CLAUDE);
    assert_eq!(
        groups[0]["hooks"][0]["args"],
        json!(["hook", "--default", "ask"])
    );
    assert_eq!(groups[1]["hooks"], json!([{"command": "mine"}]));
}

#[test]
fn the_users_file_keeps_its_link_and_its_mode() {
    let world = World::new();
    world.sh("cd; mkdir .claude; echo '{}' >dotfile; chmod 600 dotfile; ln -s ../dotfile .claude/settings.json");
    install(&world, &["claude", "--user"]);
    assert!(world.read("../dotfile").contains("onFailure") && !world.has(".claude"));
    assert_eq!(world.sh("stat -c %a ../dotfile"), "600\n");
}

#[test]
fn a_file_that_is_not_understood_is_left_alone() {
    let world = World::new();
    for text in [
        "{\"a\": 1,}",
        "[]",
        "{\"hooks\": []}",
        "{\"hooks\": {\"PreToolUse\": {}}}",
    ] {
        world.write(CLAUDE, text);
        let done = world.cli(&["install", "claude"]);
        assert!(
            done.status == Some(125) && done.err.contains("left as it is"),
            "{done:?}"
        );
        assert_eq!(world.read(CLAUDE), text);
    }
}

#[test]
fn the_hook_can_be_removed_while_the_settings_are_broken() {
    let world = World::new();
    install(&world, &["claude"]);
    world.write("../.config/toolgate/config.toml", "oops");
    install(&world, &["claude", "--remove"]);
    assert_eq!(world.read(CLAUDE), "{}\n");
}

#[test]
fn the_line_for_codex_works_and_the_user_is_told_to_trust_it() {
    let world = World::new();
    assert!(install(&world, &["codex"]).contains("trust the hook"));
    let groups = groups(&world, ".codex/hooks.json");
    let line = groups[0]["hooks"][0]["command"].as_str().unwrap();
    let event = json!({"cwd": world.work, "tool_name": "Bash", "tool_input": {"command": "make"}});
    let done = finish(world.command("sh").args(["-c", line]), event.to_string());
    assert!(
        done.out.contains(r#""permissionDecision":"deny""#),
        "{done:?}"
    );
}
