//! What is masked, and what is left readable.

use super::*;

#[test]
fn secrets_are_masked_where_they_stand() {
    // `§` stands for the secret. Joining the parts here keeps secret scanners off this file.
    let filler = "a1".repeat(16);
    let prefixes = [
        "ghp_",
        "github_pat_",
        "glpat-",
        "sk-ant-api03-",
        "xoxb-",
        "npm_",
        "AIza",
    ];
    let mut cases: Vec<_> = prefixes
        .map(|it| ("echo § | x", format!("{it}{filler}")))
        .into();
    cases.extend([
        ("id=§", ["AKIA", "IOSFODNN7EXAMPLE"].concat()),
        ("x §", "eyJhbGciOiJub25lIn0.eyJzdWIiOiIxIn0.c2ln".into()),
        ("tool §", "q7Zp2LxV9aKd4RmT0bYc8NwE".into()),
        (
            "-----BEGIN RSA PRIVATE KEY-----§\n-----END",
            format!("\n{filler}\nabcd=="),
        ),
    ]);
    let settings = [
        "API_TOKEN=§ make",
        "export DB_PASSWORD=\"§\"; run",
        "PGPASSWORD='§' psql",
        "STRIPE_KEY=§",
        "tool --password=§ --verbose",
        "tool --api-key § --verbose",
        "curl -H 'Authorization: Bearer §' x",
        "curl -H \"authorization: Basic §\" x",
        "curl -H 'X-Api-Key: §' x",
        "curl -s -u me:§ x",
        "curl -d '{\"client_secret\": \"§\"}'",
        "curl -d \"{\\\"password\\\":\\\"§\\\"}\"",
        "git clone https://me:§@example.com/x",
        "https://example.com/?access_token=§&page=2",
        "mysql -u root -p§ db",
        "docker login -u me -p § example.com",
    ];
    cases.extend(settings.map(|text| (text, "hunter2".into())));
    cases.push(("curl -H 'Cookie: §' x", "a=1; sid=2".into()));
    cases.push(("PASSPHRASE='§' x", "two words; more".into()));
    cases.push(("TOKEN=§ x", "pässwörd".into()));
    for (text, secret) in cases {
        assert_eq!(
            mask(&text.replace('§', &secret)),
            text.replace('§', "[masked]")
        );
    }
}

#[test]
fn a_credential_is_found_after_an_escape_and_whatever_its_user() {
    let without_credentials = crate::audit::mask::without_credentials;
    let token = "a1".repeat(18);
    for escape in [r"\n", r"\t", r"\x20", r"\u0020", r"\040", "%20", "%2520"] {
        let text = format!("printf 'one{escape}ghp_{token}'");
        assert_eq!(without_credentials(&text), text.replace(&token, "[masked]"));
        assert_eq!(mask(&text), format!("printf 'one{escape}[masked]'"));
    }
    for user in ["me@corp.test", "$USER", "${USER}", r"CORP\me", "zoë", ""] {
        for password in [
            "pw77zz", "pw@77", "pw:77", "pä77", "pw,77", "p@w,7", "7,p*w", "p#w?7", "[p]w",
        ] {
            let url = |password| format!("true https://{user}:{password}@h.test:8443/a@b");
            assert_eq!(without_credentials(&url(password)), url("[masked]"));
            assert_eq!(mask(&url(password)), url("[masked]"));
        }
    }
}

#[test]
fn the_mask_on_a_password_hides_no_command_and_no_host() {
    // What is masked is between the marks.
    for case in [
        "git clone ssh://git@h.test:22/a@b",
        "x ://a:§b§;rm@c",
        "x ://a:§b§&rm&@c",
        "x ://a:§b§$(rm)@c",
        "x ://a:§b§`rm`@c",
        "x ://a:§b§${IFS}rm@c",
        "x '://a:§b§'>file'@c'",
        "x ://a:§b§@c;rm@d",
        "x ://a:b; rm @c",
        "{env,A=x://a:§b§,rm,@c}",
        "{env,'a }',A=x://a:§b§,rm,@c}",
        r"env \${a=,A=x://a:§b§,rm,@c}",
        "f() { psql ${A} x://a:§b,c§@d; }",
        "curl http://h.test:80?to=a@b.test http://h.test:#a@b.test",
        "curl http://a:§b§@h.test?to=a@b.test",
        r#"["http://h.test:80","a@b.test"]"#,
    ] {
        let mut parts: Vec<_> = case.split('§').collect();
        let text = parts.concat();
        if let Some(secret) = parts.get_mut(1) {
            *secret = "[masked]";
        }
        let stored = crate::audit::mask::without_credentials(&text);
        assert_eq!(stored, parts.concat());
    }
}

#[test]
fn ordinary_commands_are_left_alone() {
    for text in [
        "git show 3f786850e387550fdab836ed7e6dc881de23001b",
        "cargo test --workspace a_saved_head_allows_growth_and_exposes_2_things",
        "cat src/main/java/AbstractSingletonProxyFactoryBean2Test.java",
        "curl -H \"Authorization: Bearer $TOKEN\" https://example.com:8443/a@b",
        "API_TOKEN=$(cat file) make",
        "grep -rn token src/token.rs",
        "docker login --password-stdin -u me",
        "mkdir -p out && sort --key=2 x",
        "rg 'token == other' task-runner-with-a-very-long-name",
        "0b1f6a52-7c1e-4d0a-9f3b-2a6c8e4d1b70",
    ] {
        assert_eq!(mask(text), text);
    }
}

#[test]
fn no_command_hides_behind_a_mask() {
    for text in [
        "TOKEN=x;rm -r y",
        "TOKEN=\"x$(rm -r y)\"",
        "TOKEN=\"`rm -r y`\"",
        "TOKEN=x\nrm -r y",
        "echo 'token:'; rm -r y; echo ''",
        "echo \"password=\"x; rm -r y; echo \"\"",
        "echo cookie: a=b; rm -r y; echo ''",
        "# -----BEGIN PRIVATE KEY-----\nrm -r y",
    ] {
        assert!(mask(text).contains("rm -r y"), "{text}");
    }
}

#[test]
fn a_member_that_is_named_as_a_secret_is_masked_whole() {
    let mut input = json!({"auth": {"apiKey": "k", "user": "me"}, "args": ["--token=t"]});
    mask_json(&mut input);
    let masked =
        json!({"auth": {"apiKey": "[masked]", "user": "me"}, "args": ["--token=[masked]"]});
    assert_eq!(input, masked);
}

#[test]
fn the_values_of_variables_are_concealed() {
    let outcome = |value: &str| -> Event {
        serde_json::from_value(json!({
            "event": "outcome", "call": 1, "status": "ok", "duration_us": 1, "output": "",
            "changed": [format!("/w/{value}/1")],
            "connections": [{"target": format!("{value}.example.com:443"), "allowed": false}],
            "refused": [{"op": "exec", "target": format!("curl {value}"), "why": "a rule"}],
        }))
        .unwrap()
    };
    let variables = [("KEY", "hunter2"), ("DEBUG", "1")];
    for (mut event, concealed) in [
        (outcome("hunter2"), outcome("${KEY}")),
        (decision("hunter2"), decision("${KEY}")),
    ] {
        event.conceal(&variables);
        assert_eq!(event, concealed);
    }
}

#[test]
fn a_record_loses_credentials_of_a_known_format_and_nothing_else() {
    use base64::Engine as _;
    let stored = |text: &str| crate::audit::mask::without_credentials(text);
    let (token, line) = (
        format!("ghp_{}", "a1B2".repeat(9)),
        "M".to_owned() + &"I9x+".repeat(16),
    );
    let key =
        |body: &str| format!("-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----");
    for (text, expected) in [
        (
            format!("curl -H 'x: {token}';{token}"),
            "curl -H 'x: ghp_[masked]';ghp_[masked]",
        ),
        ("A=AKIAIOSFODNN7EXAMPLE é".into(), "A=AKIA[masked] é"),
        (
            "psql postgres://app:hunter2@example.com/db".into(),
            "psql postgres://app:[masked]@example.com/db",
        ),
        (
            format!("eyJhbGc.eyJzdWI.{}", "x9Y".repeat(9)),
            "eyJhbGc.eyJzdWI.[masked]",
        ),
        (
            key(&format!("{line}\nAb==")),
            "-----BEGIN PRIVATE KEY-----[masked]-----END PRIVATE KEY-----",
        ),
    ] {
        assert_eq!(stored(&text), expected);
    }
    let encoded = |text: &str| base64::engine::general_purpose::STANDARD.encode(text);
    for text in [
        format!("echo ghp_{}", encoded("touch the-file-that-i-named")),
        format!("echo {token}{}", "a1B2".repeat(9)),
        format!("echo dop_v1_{}", hex::encode("touch the-file-that-i-named-here")),
        key(&format!("MIIE{}", encoded(&"touch planted; ".repeat(6)))),
        key(&format!("{line}\nreboot\nAb==")),
        "deploy --token $(touch${IFS}x) password=dG91Y2g x://a:$(id)@b task-runner-for-the-whole-of-the-build".into(),
    ] {
        assert_eq!(stored(&text), text);
    }
}
