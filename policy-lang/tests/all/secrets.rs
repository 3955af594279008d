//! `secret`, `only`, `ssh` and `sign`.

use toolgate_policy::{Layer, Policy, Source, format};

use crate::support::{Scratch, bash, holds};

const API: &str = r#"let reads = ["GET /repos/**"]
sandbox api from workspace {
    net    "api.example.com" only reads, "POST /repos/*/pulls"
    net    "pay.example.com"
    secret "API_TOKEN" for "api.example.com"
    secret "PAY_KEY" from "./.env"
        for "pay.example.com:443"
    ssh    "git.example.com"
    sign
}
allow Bash "gh *" in api
"#;

#[test]
fn the_grants_are_laid_out_described_and_lint_clean() {
    let messy = API.replace("    ", "").replace(" only", "   only");
    assert_eq!(
        format(&Source::new("policy", messy, Layer::Trusted)).unwrap(),
        API
    );
    let policy = Scratch::new().load(API);
    assert!(policy.lint().is_empty(), "{:?}", policy.lint());
    assert_eq!(
        bash(&policy, "gh pr list").grant.describe()[3..],
        [
            "requests to api.example.com: only GET /repos/**, POST /repos/*/pulls",
            "uses, but cannot read: secret \"API_TOKEN\" for \"api.example.com\"",
            "uses, but cannot read: secret \"PAY_KEY\" from \"./.env\" for \"pay.example.com:443\"",
            "logs in by SSH as you to: git.example.com",
            "signs as you: commits and tags",
        ]
    );
}

#[test]
fn a_test_can_try_a_request_on_a_sandbox() {
    holds(&format!(
        r#"{API}
        test "requests" {{
            allow net "GET https://api.example.com/repos/a", "PUT https://pay.example.com/" in api
            deny  net "DELETE https://api.example.com/repos/a", "GET https://api.example.com/repos/../a" in api
            deny  net "GET https://other.example.com/" in api
        }}"#
    ));
}

#[test]
fn a_line_that_would_lend_one_of_them_asks() {
    for grant in [
        r#"secret "T" for "a.test""#,
        r#"net "a.test" only "POST /**""#,
        r#"ssh "a.test""#,
        "sign",
    ] {
        holds(&format!(
            r#"use readonly
            sandbox base from workspace {{ net "a.test" only "GET /**" }}
            sandbox more from base {{ {grant} }}
            allow Bash "make *" in base
            allow Bash "deploy *" in more
            test "lending" {{
                allow Bash "deploy | tail -1" in more
                ask   Bash "deploy; make"
            }}"#
        ));
    }
}

#[test]
fn a_mistake_in_a_grant_fails_the_load() {
    for (grant, told) in [
        (r#"secret "T""#, "needs `for`"),
        (r#"secret "T_*" for "a.test""#, "one variable"),
        (r#"secret "T" for "*""#, "every host"),
        (r#"secret "T" from "./*.env" for "a.test""#, "one file"),
        (r#"secret "T" from "./a", "./b" for "a.test""#, "one source"),
        (r#"secret "T" for "a.test" only "GET /""#, "does not belong"),
        (r#"net "a.test" only []"#, "needs a string"),
        (r#"net "a.test" only "/repos""#, "a method and a path"),
        (r#"net "a.test" only "get /a""#, "capitals"),
        (r#"net "a.test" only "GET /a?b=1""#, "query"),
        (r#"net "a.test" only "GET repos""#, "starts with `/`"),
        (r#"sign "key""#, "nothing after it"),
    ] {
        let text = format!("sandbox s from workspace {{ {grant} }}");
        let error = Policy::load(&Scratch::new().sources(&[(Layer::Trusted, &text)])).unwrap_err();
        assert!(error.to_string().contains(told), "{grant}: {error}");
    }
}

#[test]
fn lint_finds_grants_that_do_not_do_what_they_seem_to() {
    for (grants, told) in [
        (r#"secret "T" for "a.test""#, "no `net` grant"),
        (
            r#"net "a.test"; env "T*"; secret "T" for "a.test""#,
            "gets a dummy",
        ),
        (
            r#"net "a.test"; secret "T" from "./keys" for "a.test""#,
            "can read",
        ),
        (
            r#"net "a.test"; net "a.test" only "GET /**""#,
            "also granted",
        ),
    ] {
        let text = format!("sandbox s from workspace {{ {grants} }}\nallow Bash \"ls\" in s");
        let found = format!("{:?}", Scratch::new().load(&text).lint());
        assert!(found.contains(told), "{grants}: {found}");
    }
}
