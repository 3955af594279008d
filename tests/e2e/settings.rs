//! The workspace, the layers, trust and `config.toml`.

use crate::support::{World, finish};

fn can_touch(world: &World) -> bool {
    world.sh("rm -f made");
    world.cli(&["run", "-c", "touch made"]);
    world.has("made")
}

#[test]
fn a_workspace_policy_only_tightens_until_it_and_its_includes_are_trusted() {
    let world = World::new();
    world.write(
        ".toolgate/policy",
        "use \"team.policy\"\ndeny Bash \"cat *\"\n",
    );
    world.write(".toolgate/team.policy", "allow Bash \"touch *\"\n");
    assert_eq!(world.cli(&["run", "-c", "cat a.txt"]).status, Some(126));
    assert!(!can_touch(&world));

    assert!(world.cli(&["trust"]).out.contains("team.policy"));
    assert!(can_touch(&world));
    world.write(".toolgate/team.policy", "allow Bash\n");
    assert!(!can_touch(&world));

    world.cli(&["trust"]);
    assert!(can_touch(&world));
    world.cli(&["trust", "--revoke"]);
    assert!(!can_touch(&world));
}

#[test]
fn an_untrusted_config_has_no_program_read_and_trust_refuses_a_huge_one() {
    let world = World::new();
    let config = "[[hooks]]\nevent = \"Stop\"\ncommand = \"./huge\"\n";
    world.write(".toolgate/config.toml", config);
    world.sh("truncate -s 513M huge");
    assert!(world.cli(&["check", "ls"]).out.starts_with("allow"));
    assert!(world.cli(&["trust"]).err.contains("larger than 512 MiB"));
}

#[test]
fn trust_shows_a_config_that_changes_the_journal_or_the_seals() {
    let world = World::new();
    let config =
        "audit.seal_key = \"k\"\n[journal]\nenabled = false\nmax_bytes = 1\nmax_days = 0\n";
    world.write(".toolgate/config.toml", config);
    let shown = world.cli(&["trust", "--dry-run"]).out;
    for effect in ["seals the log", "turns the journal off", "1 byte", "0 days"] {
        assert!(shown.contains(effect), "{shown}");
    }
}

#[test]
fn a_call_that_an_untrusted_policy_would_allow_is_told_why_it_was_not() {
    let world = World::new();
    world.write(".toolgate/policy", "allow Bash \"touch *\"");
    let done = world.cli(&["run", "--approver", "none", "-c", "touch f"]);
    assert!(
        done.err.contains("toolgate trust") && !world.has("f"),
        "{done:?}"
    );
}

#[test]
fn what_a_replaced_policy_includes_cannot_be_changed() {
    let world = World::new();
    world.write(".toolgate/policy", "use \"../team.policy\"\n");
    world.write("team.policy", "deny Bash \"rm *\"\n");
    let reply = world.gate("default allow").bash("truncate -s0 team.policy");
    assert!(reply.held("team.policy"), "{reply:?}");
    assert_ne!(world.read("team.policy"), "");
}

#[test]
fn a_policy_that_does_not_load_is_not_trusted() {
    let world = World::new();
    world.write(".toolgate/policy", "allow Bahs\n");
    assert_eq!(world.cli(&["trust"]).status, Some(125));
    assert!(!world.has("../.local/state/toolgate/trust"));
}

#[test]
fn a_trust_record_of_format_1_opens() {
    let world = World::new();
    world.write(".toolgate/policy", "allow Bash\n");
    let folder = world.work.join(".toolgate").display().to_string();
    let sha = |text: &str| world.sh(&format!("printf '{text}' | sha256sum"))[..64].to_owned();
    let record = serde_json::json!({
        "version": 1,
        "folder": folder,
        "policy": {format!("{folder}/policy"): format!("sha256:{}", sha("allow Bash\n"))},
        "config": {},
    });
    let path = format!(
        "../.local/state/toolgate/trust/sha256-{}.json",
        sha(&folder)
    );
    world.write(&path, record.to_string());
    assert!(can_touch(&world));

    world.write(
        &path,
        record.to_string().replace("\"version\":1", "\"version\":2"),
    );
    let done = world.cli(&["run", "-c", "true"]);
    assert!(
        done.status == Some(125) && done.err.contains("format 2"),
        "{done:?}"
    );
}

#[test]
fn a_policy_that_cannot_be_read_runs_nothing() {
    let world = World::new();
    world.sh("mkdir .toolgate; ln -s gone .toolgate/policy");
    assert_eq!(world.cli(&["run", "-c", "true"]).status, Some(125));
}

#[test]
fn the_workspace_is_found_from_a_subfolder() {
    let world = World::new();
    world.sh("mkdir -p sub/deep");
    let mut run = world.toolgate("run", Some("default allow"));
    let done = finish(
        run.current_dir(world.work.join("sub/deep"))
            .args(["-c", "touch ../../top; basename $PWD"]),
        "",
    );
    assert!(done.out == "deep\n" && world.has("top"), "{done:?}");
}

#[test]
fn a_workspaces_settings_are_ignored_with_a_warning_until_trusted() {
    let world = World::new();
    world.write(
        ".toolgate/config.toml",
        "[audit]\npath = \"~/elsewhere.jsonl\"\n",
    );
    let done = world.cli(&["run", "-c", "true"]);
    assert!(
        done.status == Some(0) && done.err.contains("toolgate trust"),
        "{done:?}"
    );
    assert!(!world.has("../elsewhere.jsonl"));
    world.cli(&["trust"]);
    assert_eq!(world.cli(&["run", "-c", "true"]).err, "");
    assert!(world.has("../elsewhere.jsonl"));
}

#[test]
fn settings_mean_the_same_however_they_were_saved() {
    let world = World::new();
    world.write(
        "../.config/toolgate/config.toml",
        "\u{feff}# café\r\n\r\n[audit]\r\n\tpath = \"~/é.jsonl\"\r\n",
    );
    assert_eq!(world.cli(&["run", "-c", "true"]).status, Some(0));
    assert!(world.has("../é.jsonl"));
}

#[test]
fn an_unknown_setting_runs_nothing_and_is_named() {
    let world = World::new();
    world.write("../.config/toolgate/config.toml", "[audit]\npaht = \"x\"\n");
    let done = world.run("default allow", "touch f");
    assert!(done.status == Some(125) && !world.has("f"), "{done:?}");
    assert!(
        ["config.toml", "line 2", "paht"]
            .iter()
            .all(|part| done.err.contains(part)),
        "{done:?}"
    );
}

#[test]
fn toolgates_own_files_are_out_of_reach_even_when_the_home_is_the_workspace() {
    let world = World::new();
    world.write("../dotfiles/toolgate.toml", "");
    world.sh("mkdir -p ~/.config/toolgate; ln -s ~/dotfiles/toolgate.toml ~/.config/toolgate/config.toml");
    let line = "echo x | tee ~/dotfiles/toolgate.toml ~/.config/toolgate/policy; cat ~/.local/state/toolgate/audit.jsonl; touch ~/fine";
    let done = world.cli(&["run", "--default", "allow", "--workspace", "..", "-c", line]);
    assert_eq!(
        (
            done.out.as_str(),
            world.read("../dotfiles/toolgate.toml").as_str()
        ),
        ("x\n", "")
    );
    assert!(
        world.has("../fine") && !world.has("../.config/toolgate/policy"),
        "{done:?}"
    );
}
