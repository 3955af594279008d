//! Layers, trust and includes.

use toolgate_policy::Layer::{Managed, Trusted, Untrusted};
use toolgate_policy::grant::Ruling;
use toolgate_policy::{Access, Decision, Layer, Policy, Source, Sources};

use crate::support::{Scratch, bash, passes_its_tests};

fn layers_hold(layers: &[(Layer, &str)]) {
    passes_its_tests(&Scratch::new().layered(layers));
}

#[test]
fn the_nearest_default_wins_but_none_loosens_a_managed_one() {
    let scratch = Scratch::new();
    let default = |layers: &[(Layer, &str)], default| {
        Policy::load(&Sources {
            default,
            ..scratch.sources(layers)
        })
        .unwrap()
        .default_decision()
        .0
        .to_string()
    };
    assert_eq!(default(&[(Trusted, "")], None), "ask");
    assert_eq!(
        default(&[(Trusted, "default deny"), (Trusted, "default try")], None),
        "try"
    );
    assert_eq!(
        default(&[(Trusted, "default deny")], Some(Decision::Allow)),
        "allow"
    );
    assert_eq!(
        default(
            &[(Managed, "default ask"), (Trusted, "default try")],
            Some(Decision::Allow)
        ),
        "ask"
    );
    assert_eq!(
        default(&[(Managed, "default ask"), (Trusted, "default deny")], None),
        "deny"
    );
    assert_eq!(
        default(
            &[(Trusted, "default try"), (Untrusted, "default allow")],
            None
        ),
        "try"
    );
    assert_eq!(
        default(
            &[(Trusted, "default try"), (Untrusted, "default deny")],
            None
        ),
        "deny"
    );
}

#[test]
fn an_untrusted_layer_only_tightens() {
    let untrusted = r#"use git
        sandbox open from workspace { net "*" }
        program "make" { wraps; transparent }
        allow Bash "make *"
        allow Edit, unsandboxed
        ask Bash "ls *", "curl *" in open
        ask WebFetch "127.0.0.1"
        deny Bash "cat *"
        test "tightening" {
            deny Bash "make ls", "git add a", "curl a", "cat a"; deny Edit "./a"; deny WebFetch "127.0.0.1"
            ask Bash "ls" in readonly; allow Bash "pwd"; ask unsandboxed "pwd"
        }"#;
    let layers = [
        (Trusted, "use readonly\ndefault deny"),
        (Untrusted, untrusted),
    ];
    layers_hold(&layers);
    assert!(Scratch::new().layered(&layers).sandbox("open").is_none());
}

#[test]
fn an_untrusted_layer_defines_nothing_for_a_nearer_one() {
    let user = "let mine = \"make *\"\nsandbox wide from workspace {}";
    let untrusted = "let mine = \"*\"\nlet theirs = \"*\"\nsandbox wide from readonly {}";
    let layers = |nearer| [(Trusted, user), (Untrusted, untrusted), (Trusted, nearer)];
    layers_hold(&layers(
        r#"allow Bash mine in wide
        test "names" { ask Bash "curl a"; allow Bash "make" in wide }"#,
    ));
    let error = Policy::load(&Scratch::new().sources(&layers("allow Bash theirs"))).unwrap_err();
    assert!(error.to_string().contains("not trusted"), "{error}");
}

#[test]
fn a_nearer_layer_cannot_redefine_what_a_managed_rule_means() {
    layers_hold(&[
        (
            Managed,
            "let pushes = \"git push *\"\ndeny Bash pushes with \"-f\"\ndeny exec \"rm *\" with \"-r\"",
        ),
        (
            Trusted,
            r#"default allow
            let pushes = "other"
            program "git push", "rm" { values "-q -v" }
            program "timeout" { inert "-v" }
            test "managed" { deny Bash "git push -q -f", "timeout -v 1 git push -f"; deny exec "rm -v -r"; allow Bash "git push -q" }"#,
        ),
    ]);
}

#[test]
fn a_workspaces_programs_hide_nothing_from_the_users_rules() {
    let scratch = Scratch::new();
    let user = r#"allow Bash, unsandboxed
        program "mywrap" {}
        deny Bash "git push *"
        ask Bash "git tag *"
        deny unsandboxed "git fetch *"
        deny exec "git gc *"
        test "the user's" {
            deny Bash "git --no-pager push"; ask Bash "git --no-pager tag", "other git push"
            deny unsandboxed "git --no-pager fetch"; deny exec "git --no-pager gc"
            allow Bash "mywrap git push", "git --no-pager log", "other deploy a"
        }"#;
    let blocks = r#"program "git" { values "--no-pager" }
        program "other" {}
        deny Bash "deploy *""#;
    let project = Source::read(&scratch.write(".toolgate/policy", blocks), Trusted).unwrap();
    for place in [0, 1] {
        let mut sources = scratch.sources(&[(Trusted, user)]);
        sources.layers.insert(place, project.clone());
        passes_its_tests(&Policy::load(&sources).unwrap());
    }
}

#[test]
fn an_escape_needs_the_leave_of_a_managed_layer_that_has_resource_rules() {
    let user = r#"allow unsandboxed
        test "managed" { allow unsandboxed "podman ps"; ask unsandboxed "docker ps"; deny unsandboxed "ls", "docker ps; ls", "./docker ps" }"#;
    let managed =
        "deny read \"/srv\"\nask unsandboxed \"docker *\"\nallow unsandboxed \"podman *\"";
    layers_hold(&[(Managed, managed), (Trusted, user)]);
    layers_hold(&[
        (Managed, "deny Bash \"rm *\""),
        (
            Trusted,
            "allow unsandboxed\ntest \"free\" { allow unsandboxed \"ls\" }",
        ),
    ]);
}

fn load_file(scratch: &Scratch, name: &str, layer: Layer) -> Result<Policy, String> {
    let load = || {
        Policy::load(&Sources {
            layers: vec![Source::read(&scratch.path(name), layer)?],
            ..scratch.sources(&[])
        })
    };
    load().map_err(|error| error.to_string())
}

#[test]
fn includes_are_found_beside_their_file_loaded_once_and_frozen() {
    let scratch = Scratch::new();
    scratch.write(
        "a.policy",
        "use \"team/b.policy\"\nuse \"team/c.policy\"\ndefault try\ndeny Bash risky",
    );
    scratch.write("team/b.policy", "use \"c.policy\"\ndefault allow");
    let shared = scratch.write("team/c.policy", "let risky = \"rm *\"");
    let policy = load_file(&scratch, "a.policy", Trusted).unwrap();
    assert_eq!(
        [bash(&policy, "rm a").decision, bash(&policy, "ls").decision],
        [Decision::Deny, Decision::Try]
    );
    assert_eq!(
        policy
            .sandbox("workspace")
            .unwrap()
            .path(&shared, Access::Write),
        Ruling::Own
    );
    scratch.write("team/c.policy", "let risky = \"mv *\"");
    assert_ne!(
        policy.digest(),
        load_file(&scratch, "a.policy", Trusted).unwrap().digest()
    );
}

#[test]
fn a_cycle_of_includes_is_an_error() {
    let scratch = Scratch::new();
    scratch.write("a.policy", "use \"b.policy\"");
    scratch.write("b.policy", "use \"./a.policy\"");
    assert!(
        load_file(&scratch, "a.policy", Trusted)
            .unwrap_err()
            .contains("cycle")
    );
}

#[test]
fn an_untrusted_include_cannot_quote_a_secret_in_an_error() {
    let scratch = Scratch::new();
    scratch.write(".env", "KEY=dummy");
    scratch.write("../other.policy", "KEY=dummy");
    std::os::unix::fs::symlink(".env", scratch.path("link.policy")).unwrap();
    for target in [".env", "link.policy", "~/other.policy"] {
        let path = scratch.write("a.policy", format!("use \"{target}\""));
        let listing = Source::read(&path, Untrusted)
            .unwrap()
            .includes(&scratch.places)
            .unwrap_err()
            .to_string();
        for message in [
            load_file(&scratch, "a.policy", Untrusted).unwrap_err(),
            listing,
        ] {
            assert!(
                message.contains("trusted") && !message.contains("dummy"),
                "{message}"
            );
        }
    }
}

#[test]
fn the_includes_of_a_policy_are_listed_as_they_will_be_once_it_is_trusted() {
    let scratch = Scratch::new();
    scratch.write("../rules.txt", "default ask");
    let source =
        Source::read(&scratch.write("a.policy", "use \"~/rules.txt\""), Untrusted).unwrap();
    assert_eq!(
        source.includes(&scratch.places).unwrap(),
        [scratch.places.home.join("rules.txt")]
    );
}
