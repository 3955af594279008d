//! Claude Code's settings, imported.

use serde_json::{Value, json};
use toolgate_policy::import::{Imported, Options, claude};

use crate::support::{Scratch, holds};

fn import(settings: &Value, restrictions_only: bool) -> Imported {
    claude(
        settings,
        &Options {
            root: ".",
            restrictions_only,
        },
    )
    .unwrap()
}

fn import_holds(settings: &Value, cases: &str) -> Imported {
    let imported = import(settings, false);
    println!("{}", imported.text);
    holds(&format!(
        "{}\ntest \"imported\" {{\n{cases}\n}}",
        imported.text
    ));
    imported
}

#[test]
fn an_allow_is_never_widened() {
    let allow = [
        "Bash(npm run test:*)",
        "Bash(git :*)",
        "Bash(make)",
        "Bash(mkdir -p bin*)",
        "Bash(echo \"a|b\" \\(c\\))",
        "Bash(A=1 b)",
        "Bash(done)",
        "Bash(cd a && rm b)",
        "Bash(tool:* --safe)",
        "Bash(say \"unclosed)",
        "Bash(cat a > b)",
        "Bash(ls # a\nrm *)",
        "Bash(python -c \"f\\(1\\)\")",
        "Edit(src/**)",
        "Write(**)",
        "Read(//srv/**)",
        "WebFetch(domain:*.example.com)",
        "mcp__a__*",
        "mcp__*",
        "Skill(one)",
        "Unknown",
    ];
    let imported = import_holds(
        &json!({"permissions": {"allow": allow}}),
        r#"allow Bash "npm run test -- -w", "git log", "make", "mkdir -p bin/a b", "A=1 b", "python -c 'f(1)'"
        ask Bash "make a", "npm run testx", "b", "rm b", "cd a", "tool a --safe", "say unclosed", "cat a", "ls"
        allow Write "./src/a"; ask Write "./a/src/b"; allow Read "/srv/a" in imported_files
        allow WebFetch "a.example.com"; ask WebFetch "example.com"; allow mcp__a__b; ask mcp__b__c, Skill"#,
    );
    assert!(
        imported
            .warnings
            .iter()
            .all(|warning| !warning.lost && imported.text.contains(&warning.message))
    );
    assert_eq!(imported.warnings.len(), 11, "{:#?}", imported.warnings);
}

#[test]
fn a_quoted_or_escaped_star_leaves_no_allow_open() {
    let allow = [r"Bash(rm \*)", "Bash(touch '*')", "Bash(say \"wip*\")"];
    import_holds(
        &json!({"permissions": {"allow": allow}}),
        r#"allow Bash "rm '*'", "touch '*'", "say 'wip on a'"
        ask Bash "rm a", "touch -r a b", "say wip --loud""#,
    );
}

#[test]
fn a_deny_is_never_narrowed_in_silence() {
    let deny = [
        "Bash(git\u{a0}reset*)",
        "Bash(git * --force)",
        "Bash(cat *.pem)",
        "Bash(*shutdown*)",
        "Bash(psql *DROP TABLE*)",
        "Bash(a x*y)",
        "Bash(rm -rf $HOME)",
        "Bash(npm:* publish)",
        "Read(.secret)",
        "Read(vault/**)",
        "Edit(/conf/*.yml)",
        "Write(~/x)",
        "Bash(curl * | sh)",
        "Bash(say \"unclosed:*)",
        "Bash(halt",
        "WebFetch(domain:a*.example.com)",
        "Agent(Explore)",
        "Bash(> /dev/sda)",
        "NotebookEdit",
    ];
    let imported = import_holds(
        &json!({"permissions": {"deny": deny, "defaultMode": "bypassPermissions"}}),
        r#"deny Bash "git reset --hard a", "git push a b --force", "cat a b.pem", "sudo -n /sbin/shutdown -h", "echo shutdown"
        deny Bash "psql -c 'DROP TABLE a'", "a xy", "a x b y", "rm -rf $HOME", "npm -s publish", "curl a | sh", "say unclosed a", "halt"
        deny read "./a/.secret", "./a/vault/b"; deny write "./conf/a.yml", "~/x"; deny WebFetch "ab.example.com"; deny Agent
        allow Bash "git push", "cat a", "curl a", "rm -rf a"; allow write "./a/conf/a.yml""#,
    );
    let lost: Vec<_> = imported
        .warnings
        .iter()
        .map(|warning| warning.lost)
        .collect();
    assert_eq!(
        lost,
        [false, false, false, false, false, false, true],
        "{:#?}",
        imported.warnings
    );
}

fn sandboxed() -> Value {
    json!({
        "permissions": {"allow": ["Bash(make:*)"], "ask": ["Bash(git push:*)"], "additionalDirectories": ["../docs"]},
        "sandbox": {
            "enabled": true, "allowUnsandboxedCommands": false, "excludedCommands": ["docker"],
            "filesystem": {"allowWrite": ["/var/out"], "denyRead": ["~/a"], "allowRead": ["~/a/b", "~"], "denyWrite": ["conf"]},
            "network": {"allowedDomains": ["*.example.com"], "deniedDomains": ["bad.example.com"]},
        },
    })
}

#[test]
fn the_sandbox_settings_become_a_sandbox_and_resource_rules() {
    let cases = r#"allow Bash "make", "ls" in imported; ask Bash "git push"; deny unsandboxed "ls"
        deny read "~/a/c"; allow read "~/a/b/c"; deny write "./conf/a"; deny net "bad.example.com""#;
    insta::assert_snapshot!(import_holds(&sandboxed(), cases).text);
}

#[test]
fn restrictions_can_be_imported_alone() {
    let text = import(&sandboxed(), true).text;
    assert!(
        text.lines()
            .all(|line| line.is_empty() || line.starts_with("deny ") || line.starts_with("ask ")),
        "{text}"
    );
    assert_eq!(text.lines().filter(|line| !line.is_empty()).count(), 5);
}

#[test]
fn settings_of_the_wrong_shape_are_refused() {
    for settings in [
        json!([]),
        json!({"permissions": []}),
        json!({"permissions": {"deny": "Bash"}}),
        json!({"permissions": {"deny": [1]}}),
    ] {
        assert!(
            claude(
                &settings,
                &Options {
                    root: ".",
                    restrictions_only: true
                }
            )
            .is_err(),
            "{settings}"
        );
    }
}

#[test]
fn whatever_the_rules_say_the_result_loads() {
    const TOOLS: &[&str] = &[
        "Bash", "Bash", "Bash", "Read", "Edit", "WebFetch", "mcp__a", "*", "read", "exec",
    ];
    const PIECES: &[&str] = &[
        "a", "b=", " ", " ", "*", ":*", "/", "'", "\"", "\\", "|", "$", "(", ")", "\n", "\r", "[",
        "{", ",", "domain:", "é",
    ];
    let (scratch, mut rng) = (Scratch::new(), fastrand::Rng::with_seed(3));
    for _ in 0..1000 {
        let specifier: String = (0..rng.usize(..7))
            .map(|_| PIECES[rng.usize(..PIECES.len())])
            .collect();
        let rules = [format!("{}({specifier})", TOOLS[rng.usize(..TOOLS.len())])];
        let imported = import(
            &json!({"permissions": {"allow": rules, "deny": rules}}),
            false,
        );
        assert!(
            scratch.try_load(&imported.text).is_ok(),
            "{rules:?}\n{}",
            imported.text
        );
        assert!(
            imported.text.contains("\ndeny ")
                || imported.warnings.iter().any(|warning| warning.lost),
            "{rules:?}"
        );
    }
}
