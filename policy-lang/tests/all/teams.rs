//! Denials that hold, `grant` statements, and what "always" offers.

use toolgate_policy::{Decision, Layer, Permissions};

use crate::support::{Scratch, bash, holds, line};

#[test]
fn an_argument_that_acts_as_an_option_meets_its_denial() {
    holds(
        r#"default allow
        deny Bash "git push *" with "-f|--force"
        deny Bash "git push --delete *"
        test "refspecs" {
            deny  Bash "git push origin +main", "git -C . push origin a +HEAD:b", "git push -- origin +main"
            deny  Bash "git push --mirror", "git push origin \"+$B\"", "git push origin :main"
            ask   Bash "git push origin -- $B", "git -c remote.origin.push=+main push"
            allow Bash "git push origin main:main", "git push origin c++", "git push -o +x origin"
        }"#,
    );
}

#[test]
fn a_restricted_command_among_an_unknown_programs_arguments_asks() {
    holds(
        r#"allow Bash
        allow unsandboxed "mywrap *"
        deny Bash "git push *" with "-f|--force"
        deny Bash "rm *", "mkfs.* *"
        ask  Bash "npm publish *"
        test "wrappers" {
            ask   Bash "mywrap git push -f", "./w.sh -v -- /usr/bin/git -C . push origin +main", "a b c npm publish"
            ask   Bash "mywrap 'git push -f'", "mywrap --run='cd x && git push -f'", "mywrap sh -c 'w git push -f'"
            ask   Bash "sudo mywrap git push $F", "ssh box git push -f", "python3 w.py rm x", "docker exec c rm x"
            ask   Bash "mywrap mkfs.ext4 d", "bash w.sh git push -f"
            ask   unsandboxed "mywrap git push -f"
            allow Bash "mywrap git push", "mywrap $X", "which rm", "echo git push -f", "git rm a", "git commit -m 'rm it'"
        }"#,
    );
    let policy = Scratch::new().load("allow Bash\ndeny Bash \"git push *\"");
    assert_eq!(
        bash(&policy, &format!("mywrap{}", " git".repeat(50_000))).decision,
        Decision::Ask
    );
    let layers = [
        (Layer::Managed, "deny Bash \"rm *\""),
        (Layer::Trusted, "allow Bash\nprogram \"mywrap\" {}"),
    ];
    assert_eq!(
        bash(&Scratch::new().layered(&layers), "mywrap rm x").decision,
        Decision::Ask
    );
}

#[test]
fn a_denied_variable_or_socket_beats_every_grant() {
    let text = r#"sandbox s from workspace { env "CLOUD_*"; secret "CLOUD_KEY" for "example.com" }
        deny env "CLOUD_*" except "CLOUD_REGION"
        deny socket "/run/*.sock"
        test "denials" {
            deny  env "CLOUD_KEY"
            allow env "CLOUD_REGION"
            deny  socket "/run/engine.sock"
        }"#;
    holds(text);
    let scratch = Scratch::new();
    let sandbox = scratch.load(text).sandbox("s").unwrap();
    assert!(sandbox.secrets.is_empty() && !sandbox.passes_variable("CLOUD_KEY"));
    for rule in ["deny env \"A\"", "deny socket \"/run/a\""] {
        let policy = scratch.layered(&[
            (Layer::Managed, rule),
            (Layer::Trusted, "allow unsandboxed"),
        ]);
        assert_eq!(
            policy
                .decide_escape("true", &scratch.places.workspace)
                .decision,
            Decision::Deny
        );
    }
}

#[test]
fn a_grant_statement_widens_calls_that_write_and_hold_no_credential() {
    let scratch = Scratch::new();
    let rules = "use readonly\ndefault allow\nsandbox s from workspace { env \"KEY\" }\nallow Bash \"deploy\" in s";
    let reaches = |layer, more, text| {
        let layers = [
            (Layer::Trusted, rules),
            (layer, "grant net \"example.com\""),
            (Layer::Managed, more),
        ];
        let verdict = bash(&scratch.layered(&layers), text);
        assert_eq!(verdict.decision, Decision::Allow);
        !verdict.grant.net.is_empty()
    };
    assert!(reaches(Layer::Trusted, "", "ls; make"));
    assert!(!reaches(Layer::Trusted, "", "ls") && !reaches(Layer::Trusted, "", "deploy"));
    assert!(
        !reaches(Layer::Untrusted, "", "make") && !reaches(Layer::Trusted, "deny grant", "make")
    );
}

#[test]
fn always_offers_a_host_or_a_path_and_nothing_sweeping() {
    let scratch = Scratch::new();
    let (policy, cwd) = (
        scratch.load("use readonly\ndefault try"),
        &scratch.places.workspace,
    );
    for text in [
        "curl example.com",
        "rm a",
        "make && sudo rm -r a",
        "ls | xargs rm",
    ] {
        assert_eq!(policy.suggest(&line(text, cwd)), None, "{text}");
    }
    let offer = |text, wanted: serde_json::Value| {
        let wanted: Permissions = serde_json::from_value(wanted).unwrap();
        policy.suggest_grant(
            Some(&line(text, cwd)),
            &bash(&policy, text).grant,
            &wanted,
            cwd,
        )
    };
    let host = serde_json::json!({"net": ["example.com:443"]});
    assert_eq!(
        offer("curl example.com", host).unwrap(),
        "grant net \"example.com:443\""
    );
    let folder = serde_json::json!({"write": ["../o[1]"]});
    assert_eq!(
        offer("make", folder).unwrap(),
        "grant write \"~/o\\\\[1\\\\]\"\nallow Bash \"make\""
    );
    for (verb, what) in [
        ("read", "~/.ssh"),
        ("write", "~"),
        ("read", "/"),
        ("net", "*"),
        ("read", ".env"),
    ] {
        assert_eq!(
            offer("make", serde_json::json!({verb: [what]})),
            None,
            "{what}"
        );
    }
}

#[test]
fn lint_warns_of_a_credential_with_an_open_network() {
    for (grants, warns) in [
        (r#"env "API_TOKEN"; net "*""#, true),
        (r#"env "AWS_*"; net "*.example.com""#, true),
        (r#"read "./.env"; net "*""#, true),
        (r#"env "API_TOKEN"; net "example.com""#, false),
        (r#"env "REGION"; net "*""#, false),
    ] {
        let text = format!("sandbox s from workspace {{ {grants} }}\nallow Bash \"make\" in s");
        let found = Scratch::new().load(&text).lint();
        assert_eq!(
            found
                .iter()
                .any(|it| it.to_string().contains("network is open")),
            warns,
            "{grants}"
        );
    }
}

#[test]
fn lint_warns_of_a_leak_between_two_sandboxes_and_of_a_colon_before_a_star() {
    let warns = |text: &str, words: &str| {
        let found = Scratch::new().load(text).lint();
        found.iter().any(|it| it.to_string().contains(words))
    };
    for (first, second, expected) in [
        (r#""make *""#, r#""make *""#, true),
        ("", r#""make all""#, true),
        (r#""make * a""#, r#""make b *""#, true),
        (r#""npm run a *""#, r#""npm run b *""#, false),
        (r#"except "make *""#, r#""make all""#, false),
    ] {
        let text = format!(
            r#"sandbox a from workspace {{ env "GITHUB_TOKEN" }}
            sandbox b from workspace {{ net "*" }}
            allow Bash {first} in a
            allow Bash {second} in b"#
        );
        assert_eq!(warns(&text, "gets both sandboxes"), expected, "{text}");
    }
    for (rule, expected) in [
        (r#"deny Bash "git push:*""#, true),
        (r#"ask unsandboxed "ls", "git push --force:*""#, true),
        (r#"deny exec "terraform apply:*""#, true),
        (r#"deny Bash "npm run deploy:* *""#, false),
        (r#"allow Bash "npm run test:*""#, false),
    ] {
        assert_eq!(warns(rule, "Claude Code's spelling"), expected, "{rule}");
    }
}
