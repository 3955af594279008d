//! `check`, `init` and the `policy` commands.

use serde_json::json;

use crate::support::{Done, World, finish, json_lines, tool_use};

const POLICY: &str = "\
use readonly
default try
allow Bash \"make *\"
deny  Bash \"git push *\" with \"-f\" because \"history is shared\"
";

fn with_policy(text: &str, args: &[&str]) -> Done {
    let world = World::new();
    world.write("team.policy", text);
    let mut done = world.cli(&[args, &["--policy", "team.policy"]].concat());
    done.out = done.out.replace(&format!("{}/", world.work.display()), "");
    done
}

#[test]
fn check_underlines_each_command_and_shows_its_rule_and_the_sandbox() {
    let lines = [
        "timeout 9 make && touch done",
        "make | sh -c 'git push -uf'",
        "make $(printf '\u{1b}[2J')",
    ];
    let shown = lines
        .map(|line| with_policy(POLICY, &["check", line]).out)
        .join("\n");
    assert!(!shown.contains('\u{1b}'));
    insta::with_settings!({filters => vec![(r"preset readonly:\d+", "preset readonly:N"), (r"(?m)^  allow Bash .* in readonly$", "  …")]}, {
        insta::assert_snapshot!(shown);
    });
}

#[test]
fn check_maps_each_line_of_input_to_a_verdict_and_runs_nothing() {
    let world = World::new();
    let input = [
        tool_use("1", "Bash", json!({"command": "touch made"})).to_string(),
        "{oops".into(),
        tool_use("2", "Bash", json!({"command": "git push -f"})).to_string(),
        tool_use("3", "Read", json!({"file_path": ".netrc"})).to_string(),
        tool_use("4", "Bash", json!({"command": 7})).to_string(),
        tool_use(
            "5",
            "Bash",
            json!({"command": "make", "dangerouslyDisableSandbox": true}),
        )
        .to_string(),
    ];
    let done = finish(
        world
            .toolgate("check --stdin", Some(POLICY))
            .env("NO_COLOR", "1"),
        input.join("\n"),
    );
    let lines = json_lines(&done.out);
    let summary: Vec<_> = lines
        .iter()
        .map(|line| json!([line["id"], line["decision"], line["sandbox"]]))
        .collect();
    let expected = json!([
        ["1", "try", "readonly"],
        [null, null, null],
        ["2", "deny", null],
        ["3", "deny", null],
        ["4", "deny", null],
        ["5", "ask", "none"],
    ]);
    assert_eq!(json!(summary), expected);
    assert!(lines[1]["message"].as_str().unwrap().starts_with("line 2:"));
    assert!(lines[2]["rule"].as_str().unwrap().ends_with(":4"));
    assert!(done.status == Some(0) && !world.has("made") && !world.has(&world.log));
}

#[test]
fn check_denies_a_tool_that_could_not_run() {
    let world = World::new();
    let mut check = world.toolgate("check --stdin", Some("default allow"));
    let done = finish(&mut check, tool_use("1", "Bsah", json!({})).to_string());
    assert_eq!(json_lines(&done.out)[0]["decision"], "deny");
}

#[test]
fn test_and_lint_exit_with_one_on_a_failure() {
    let status =
        |more: &str, command| with_policy(&format!("{POLICY}{more}"), &["policy", command]).status;
    assert_eq!(
        status("test \"t\" { deny Bash \"git push -f\" }", "test"),
        Some(0)
    );
    assert_eq!(
        status("test \"t\" { deny Bash \"git push\" }", "test"),
        Some(1)
    );
    assert_eq!(status("", "lint"), Some(0));
    assert_eq!(status("allow Bash \"git push -f *\"", "lint"), Some(1));
    assert_eq!(status("dney Bash", "lint"), Some(125));
}

#[test]
fn a_workspace_policy_is_tested_as_trusted_and_shown_as_it_stands() {
    let world = World::new();
    world.write(
        ".toolgate/policy",
        "allow Bash \"make\"\ntest \"t\" { allow Bash \"make\" }\n",
    );
    assert_eq!(world.cli(&["policy", "test"]).status, Some(0));
    assert!(
        world
            .cli(&["policy", "show"])
            .out
            .contains("# ignored: allow Bash \"make\"")
    );
    let checked = world.cli(&["check", "make"]);
    assert!(
        checked.out.starts_with("try") && checked.err.contains("toolgate trust"),
        "{checked:?}"
    );
}

#[test]
fn fmt_changes_a_file_only_when_asked_and_only_if_it_parses() {
    let world = World::new();
    let messy = "deny   Bash \"rm *\"#never\r\n";
    world.write("a.policy", messy);
    assert_eq!(
        world.cli(&["policy", "fmt", "--check", "a.policy"]).status,
        Some(1)
    );
    assert_eq!(world.read("a.policy"), messy);
    assert_eq!(world.cli(&["policy", "fmt", "a.policy"]).status, Some(0));
    assert_eq!(world.read("a.policy"), "deny  Bash \"rm *\"  #never\n");
    assert_eq!(
        world.cli(&["policy", "fmt", "--check", "a.policy"]).status,
        Some(0)
    );
    world.write("a.policy", "deny   Bash \"rm");
    assert_eq!(world.cli(&["policy", "fmt", "a.policy"]).status, Some(125));
    assert_eq!(world.read("a.policy"), "deny   Bash \"rm");
}

#[test]
fn import_warns_of_what_it_leaves_out_and_anchors_the_users_own_paths() {
    let world = World::new();
    let settings = json!({"permissions": {"allow": ["Bash(done)"], "deny": ["Read(/notes/**)"]}});
    for (file, expected) in [
        ("settings.json", "\"./notes/**\""),
        ("../.claude/settings.json", "\"~/.claude/notes/**\""),
    ] {
        world.write(file, format!("\u{feff}{settings:#}").replace('\n', "\r\n"));
        let done = world.cli(&["policy", "import", file]);
        assert!(
            done.out.contains(expected) && done.err.contains("Bash(done)"),
            "{done:?}"
        );
    }
    assert_eq!(world.cli(&["policy", "import", "a.txt"]).status, Some(125));
}

#[test]
fn init_writes_a_policy_that_fits_passes_its_own_checks_and_is_never_overwritten() {
    let world = World::new();
    world.sh("touch Cargo.toml package.json setup.py go.mod Makefile .env.test; git add .");
    let done = world.cli(&["init", "--strict"]);
    assert!(
        done.status == Some(0) && done.out.contains(".env.test: commands read git's version"),
        "{done:?}"
    );
    insta::assert_snapshot!(world.read(".toolgate/policy"));
    for args in [
        &["policy", "test"][..],
        &["policy", "lint"],
        &["policy", "fmt", "--check"],
    ] {
        let done = world.cli(args);
        assert_eq!(done.status, Some(0), "{done:?}");
    }
    assert!(world.cli(&["check", "cargo test"]).out.starts_with("allow"));
    world.write(".toolgate/policy", "default deny\n");
    assert_eq!(world.cli(&["init"]).status, Some(1));
    assert_eq!(world.read(".toolgate/policy"), "default deny\n");
}

#[test]
fn init_does_not_trust_a_configuration_that_came_with_the_repository() {
    let world = World::new();
    world.write(".toolgate/config.toml", "");
    assert_eq!(world.cli(&["init"]).status, Some(0));
    assert!(world.cli(&["check", "git commit"]).out.starts_with("ask"));
}
