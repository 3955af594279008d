//! `policy diff` misses no loosening, and passes what only tightens.

use toolgate_policy::{Diff, Layer, PRESETS, Source};

use crate::support::Scratch;

fn diff(old: &str, new: &str) -> Diff {
    let source = |text| Source::new("policy", text, Layer::Trusted);
    Diff::of_files(&source(old), &source(new), &Scratch::new().places).unwrap()
}

fn sandboxed(grants: &str) -> String {
    format!("sandbox s from workspace {{ {grants} }}\nallow Bash \"make *\" in s")
}

/// Requires that going from `tight` to `loose` says `words`, and that going back loosens nothing.
#[track_caller]
fn loosens(tight: &str, loose: &str, words: &str) {
    let (there, back) = (diff(tight, loose), diff(loose, tight));
    assert!(
        there.looser.iter().any(|line| line.contains(words)),
        "{loose}: {there:?}"
    );
    assert!(
        back.looser.is_empty() && !back.stricter.is_empty(),
        "{tight}: {back:?}"
    );
}

#[test]
fn a_hold_that_is_lost_and_a_new_state_are_named() {
    let hold = sandboxed(r#"hold "~/.a""#);
    loosens(&hold, &sandboxed(r#"write "~/.a""#), "change unasked");
    let with_state = sandboxed(r#"hold "~/.a"; state "~/.a/b""#);
    loosens(&hold, &with_state, "leave out of the journal");
}

#[test]
fn a_looser_rule_is_named() {
    #[rustfmt::skip]
    let cases = [
        ("", r#"allow Bash "make""#, r#"now allows Bash "make""#),
        (r#"allow Bash "git add *""#, r#"allow Bash "git add|push *""#, r#"allows Bash "git push *""#),
        (r#"allow Bash "npm run test:*""#, r#"allow Bash "npm *""#, r#""npm *""#),
        (r#"allow Bash "make *" without "-f""#, r#"allow Bash "make *""#, "make *"),
        (r#"allow Bash "make" in readonly"#, r#"allow Bash "make""#, "write the workspace"),
        (r#"ask Bash "make""#, r#"allow Bash "make""#, "now allows"),
        (r#"deny Bash "git push *""#, r#"deny Bash "git push *" with "-f""#, r#"no longer denies Bash "git push *""#),
        (r#"deny Bash "git *""#, r#"deny Bash "git *" except "git push""#, "no longer denies"),
        (r#"deny Bash "rm *""#, r#"ask Bash "rm *""#, "no longer denies"),
        ("default deny", "default deny\nask Bash \"make\"", "lets an approver allow"),
        ("default ask\nallow Bash \"sudo *\"\nask Bash \"reboot\"", "default ask\nallow Bash \"sudo *\"", "no longer asks"),
        ("default ask", "", "the default is now `try`"),
        ("default allow\nallow Bash \"tar *\" in readonly", "default allow", "narrows the sandbox"),
        ("", "use cargo", "cargo build"),
        ("", r#"allow unsandboxed "docker ps""#, "unsandboxed"),
        ("deny unsandboxed", "", "unsandboxed"),
        ("deny grant", "", "asking for more"),
        (r#"deny exec "terraform *""#, "", "terraform"),
        (r#"allow Edit "./src/a""#, r#"allow Edit "./src/**""#, "./src/**"),
        (r#"allow WebFetch "a.example.com""#, r#"allow WebFetch "*.example.com""#, "*.example.com"),
        ("allow mcp__a__read", "allow mcp__a", "mcp__a"),
        (r#"deny read "./certs""#, r#"deny write "./certs""#, r#"reading "./certs""#),
        (r#"deny read "./certs""#, r#"deny read "./certs" except "./certs/a""#, "./certs/a"),
        (r#"deny net "*.example.com""#, r#"deny net "a.example.com""#, "*.example.com"),
        (r#"deny env "AWS_*""#, r#"deny env "AWS_KEY""#, "AWS_*"),
        (r#"deny socket "/run/a.sock""#, "", "a.sock"),
        ("", r#"grant net "example.com""#, "lets any call reach"),
    ];
    for (tight, loose, words) in cases {
        loosens(tight, loose, words);
    }
}

#[test]
fn a_looser_sandbox_is_named() {
    #[rustfmt::skip]
    let cases = [
        (r#"read "~/a""#, r#"write "~/a""#, r#"write "~/a""#),
        ("", r#"read "./.env""#, "protected"),
        (r#"net "example.com:443""#, r#"net "example.com""#, r#"reach "example.com""#),
        (r#"net "*""#, r#"net "*", "10.0.0.7""#, "10.0.0.7"),
        (r#"net "example.com" only "GET /**""#, r#"net "example.com""#, "any request"),
        (r#"net "example.com" only "GET /a/**""#, r#"net "example.com" only "GET|PUT /**""#, "PUT"),
        (r#"env "A_B""#, r#"env "A_*""#, "A_*"),
        ("", r#"socket "/run/a.sock""#, "a.sock"),
        (r#"secret "K" for "example.com""#, r#"secret "K" for "example.com", "example.org""#, "example.org"),
        ("", r#"ssh "example.com""#, "SSH"),
        ("", "sign", "sign"),
        ("limit time 1m", "limit time 2m", "time"),
    ];
    for (tight, loose, words) in cases {
        loosens(&sandboxed(tight), &sandboxed(loose), words);
    }
}

#[test]
fn layout_names_and_order_are_no_change_but_a_programs_facts_are() {
    let old =
        "sandbox a from workspace { env \"X\" }\nallow Bash \"make a|b\" in a\ndeny read \"./k\"";
    let new = "let keys = [\"./k/**\"] # moved\ndeny read keys\nallow Bash \"make b\", \"make a\" in b\nsandbox b from workspace { env \"X\" }";
    assert_eq!(diff(old, new), Diff::default());
    for preset in PRESETS {
        assert_eq!(
            diff(&format!("use {}", preset.name), preset.text),
            Diff::default()
        );
    }
    assert_eq!(
        diff("", "program \"git push\" { values \"-x\" }")
            .looser
            .len(),
        1
    );
}
