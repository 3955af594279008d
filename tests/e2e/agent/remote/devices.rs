//! How long a device stays paired, what the log says of it, and what an administrator forbids it.

use std::io::Write;
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::super::{assert_fails, assert_has, succeeded};
use super::{Remote, Running};
use crate::support::{TOOLGATE, World, finish, json_lines};

const DEVICES: &str = "../.local/state/toolgate/remote/devices.json";
const LOG: &str = "../.local/state/toolgate/audit.jsonl";

/// The action of each record, and the channel of whoever took it.
fn history(world: &World) -> Vec<String> {
    let records = json_lines(&world.read(LOG));
    let told =
        |it: &Value| format!("{} {}", it["action"], it["approver"]["channel"]).replace('"', "");
    records.iter().map(told).collect()
}

#[test]
fn a_device_expires_after_thirty_days_without_use() {
    let world = World::new();
    let remote = Remote::start(&world, &[]);
    let phone = remote.pair(&[]);
    let pass = |days: i64| {
        let mut stored: Value = serde_json::from_str(&world.read(DEVICES)).unwrap();
        let used = &mut stored["devices"][0]["used"];
        let time: Timestamp = used.as_str().unwrap().parse().unwrap();
        *used = json!(time - SignedDuration::from_hours(days * 24));
        let draft = world.write("../draft", stored.to_string());
        std::fs::rename(draft, world.work.join(DEVICES)).unwrap();
        phone.request("DELETE /api/push", Value::Null).status
    };
    assert_eq!([29, 29, 31].map(pass), [200, 200, 401]);
    assert_eq!(
        succeeded(world.cli(&["remote", "devices", "--json"])),
        "[]\n"
    );
    assert_eq!(history(&world), ["pair terminal", "expire clock"]);
}

#[test]
fn pairing_and_unpairing_are_logged_and_only_pairing_needs_the_log() {
    let world = World::new();
    let remote = Remote::start(&world, &[]);
    remote
        .pair(&["--view-only"])
        .request("DELETE /api/device", Value::Null);
    remote.pair(&[]);
    succeeded(world.cli(&["remote", "devices", "--revoke", "Phone"]));
    let phone = remote.pair(&[]);
    let expected = [
        "pair terminal",
        "unpair remote",
        "pair terminal",
        "unpair command",
        "pair terminal",
    ];
    assert_eq!(history(&world), expected);
    let shown = succeeded(world.cli(&["audit", "show"]));
    assert_has(
        &shown,
        &["paired   Phone (", "), view only", "unpaired Phone ("],
    );
    succeeded(world.cli(&["audit", "verify"]));

    world.sh(&format!("rm {LOG}; mkdir {LOG}"));
    let (mut terminal, secret) = remote.invite(&[]);
    let mut response = remote.stranger().claim(&secret);
    terminal.read_past(response.event().unwrap()["code"].as_str().unwrap());
    terminal.enter("y");
    assert!(response.event().unwrap()["token"].is_null() && terminal.status() == Some(1));
    assert_eq!(
        world.cli(&["remote", "devices", "--revoke-all"]).status,
        Some(1)
    );
    assert_eq!(phone.follow("").status, 401);
}

#[test]
fn with_no_log_an_expiry_shuts_out_one_device_and_the_last_to_go_frees_the_port() {
    for is_revoked in [false, true] {
        let world = World::new();
        let remote = Remote::start(&world, &[]);
        let phones = [remote.pair(&[]), remote.pair(&[])];
        let expire = |index: usize| {
            let mut stored: Value = serde_json::from_str(&world.read(DEVICES)).unwrap();
            stored["devices"][index]["used"] = json!("2020-01-01T00:00:00Z");
            let draft = world.write("../draft", stored.to_string());
            std::fs::rename(draft, world.work.join(DEVICES)).unwrap();
        };
        world.sh(&format!("mv {LOG} {LOG}.kept; mkdir {LOG}"));
        expire(0);
        assert_eq!(phones.map(|it| it.follow("").status), [401, 200]);
        drop(remote);

        let reserved = world.work.join(DEVICES).with_file_name("reserved-1");
        succeeded(world.cli(&["remote", "devices"]));
        assert!(reserved.exists());
        if is_revoked {
            world.cli(&["remote", "devices", "--revoke-all"]);
        } else {
            expire(1);
            succeeded(world.cli(&["remote", "devices"]));
        }
        assert!(!reserved.exists());

        world.sh(&format!("rmdir {LOG}; mv {LOG}.kept {LOG}"));
        succeeded(world.cli(&["remote", "devices"]));
        assert!(is_revoked || history(&world).ends_with(&["expire clock"; 2].map(String::from)));
    }
}

/// toolgate, in a mount namespace in which `/etc/toolgate` is the world's folder `managed`.
fn managed(world: &World, args: &[&str]) -> Command {
    let script = r#"etc=$(mktemp -d -p "$0"); mount --rbind /etc "$etc"; mount -t tmpfs none /etc
        for entry in "$etc"/*; do [ "$entry" = "$etc/toolgate" ] || ln -s "$entry" /etc; done
        ln -s "$0/managed" /etc/toolgate; exec "$@""#;
    let mut command = world.command("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-ec", script]);
    command.arg(&world.root).arg(TOOLGATE).args(args);
    command
}

#[test]
fn no_user_can_turn_on_what_the_managed_settings_turn_off() {
    let world = World::new();
    if finish(&mut managed(&world, &["--version"]), "").status != Some(0) {
        // Past the harness, which would keep `eprintln!` from a test that passes.
        let line = b"NOT TESTED: managed settings, since this user may not mount them\n";
        return std::io::stderr().write_all(line).unwrap();
    }
    let all_on = "[remote]\nenabled = true\nescapes = true\ngrants = true\nheld_changes = true\n";
    world.write("../.config/toolgate/config.toml", all_on);
    let settings = world.root.join("managed/config.toml");
    let serve = ["remote", "--no-pair", "--listen", "127.0.0.1:0"];
    let remote = Remote::serving(&world, Running::spawn(&mut managed(&world, &serve)));
    let phone = remote.pair(&[]);
    for (switch, flags, file) in [
        ("escapes", &["--unsandboxed"][..], "../escaped"),
        ("grants", &["--default", "try"], "../../outside/granted"),
        ("held_changes", &["--default", "allow"], ".envrc"),
    ] {
        world.write(&settings, format!("[remote]\n{switch} = false\n"));
        let line = format!("echo a >{file}");
        let args = [&["run", "--approver", "remote", "-c", &line], flags].concat();
        let mut run = Running::spawn(&mut managed(&world, &args));
        let ask = phone.asked(file);
        assert_eq!(phone.answer(&ask, "allow"), 403, "{switch}");

        // The server now lets the answer through, and the job, which started before, refuses it.
        world.write(&settings, "");
        assert_eq!(phone.answer(&ask, "allow"), 200, "{switch}");
        run.status();
        assert!(!world.has(file), "{switch}");
    }
    world.write(&settings, "[remote]\nenabled = false\n");
    assert_eq!(phone.follow("").status, 403);
    drop(remote);
    assert_fails(&finish(&mut managed(&world, &serve), ""), 1, "forbids");
}
