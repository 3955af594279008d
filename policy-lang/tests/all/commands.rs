//! How rules match the commands of a line. The cases are `test` blocks, as a user would write them.

use std::path::Path;

use toolgate_policy::{Decision, quote_string, quote_word};

use crate::support::{Scratch, bash, holds, passes_its_tests};

const DENIALS: &str = include_str!("cases/denials.policy");
const ALLOWS: &str = include_str!("cases/allows.policy");

#[test]
fn denials_hold_in_every_spelling() {
    holds(DENIALS);
}

#[test]
fn allows_need_certainty() {
    holds(ALLOWS);
}

#[test]
fn the_order_of_rules_is_irrelevant() {
    for text in [DENIALS, ALLOWS] {
        let (rules, tests) = text.split_once("\ntest ").unwrap();
        let backwards: Vec<_> = rules.lines().rev().collect();
        holds(&format!("{}\ntest {tests}", backwards.join("\n")));
    }
}

#[test]
fn what_may_match_never_loosens_a_default_of_deny() {
    holds(
        r#"default deny
        deny Bash "git push *"
        allow Bash "git *"
        test "maybe" { deny Bash "$X push"; ask Bash "git $X"; allow Bash "git log $X" }"#,
    );
}

#[test]
fn a_rule_without_a_pattern_covers_what_is_not_understood() {
    holds(
        r#"allow Bash
        test "all" { allow Bash "eval \"$X\"", "PATH=. ./x", "echo 'unclosed", "" }"#,
    );
    holds(
        r#"deny Bash
        test "none" { deny Bash "x=1", "", "echo 'unclosed"; deny Monitor "ls" }"#,
    );
}

#[test]
fn a_rule_for_monitor_leaves_bash_alone() {
    holds(
        r#"allow Bash "tail *"
        deny Monitor "tail *" with "-f"
        test "monitor" { allow Bash "tail -f a"; deny Monitor "tail -f a"; allow Monitor "tail a" }"#,
    );
}

#[test]
fn an_option_before_a_subcommand_is_not_the_subcommands_own() {
    holds(
        r#"default allow
        deny Bash "git branch *" with "-C"
        deny Bash "git switch -C *"
        deny Bash "git *" with "-c"
        deny Bash "git push *" with "-C"
        test "scopes" {
            allow Bash "git -C a branch", "git -C a switch b"
            deny Bash "git -C a branch -C b", "git switch -qC b", "git -c a=b commit", "git -C a push"
        }"#,
    );
}

#[test]
fn a_policy_can_declare_options_and_wrappers() {
    holds(
        r#"program "retry" { wraps 1; transparent; values "-d|--delay"; harmless "-d" }
        program "deploy" { values "-e|--env"; flags "-y|--yes"; env "DEPLOY_REGION" }
        allow Bash "make *", "deploy status *"
        deny Bash "deploy destroy *" with "-y"
        test "declared" {
            allow Bash "retry --delay 2 3 make", "DEPLOY_REGION=eu deploy status"
            deny Bash "retry 3 deploy --env prod destroy --yes"
            ask Bash "DEPLOY_REGION=eu make", "retry --odd 3 make"
        }"#,
    );
}

#[test]
fn redirections_are_judged_by_the_file_that_is_opened() {
    let scratch = Scratch::new();
    scratch.write("conf/a", "");
    std::os::unix::fs::symlink("conf/new", scratch.path("dangling")).unwrap();
    passes_its_tests(&scratch.load(
        r#"use readonly
        allow Bash "make"
        deny write "./conf/**"
        deny net "bad.example"
        test "redirections" {
            deny  Bash "echo >conf/a", "cd conf && echo >>b", "echo >dangling", "ls &>./x/../conf/a", ": <>conf/a"
            deny  Bash "cat <.env", "echo >.git/hooks/pre-commit", "{ ls; } >conf/a", "echo >~/.bashrc", ">conf/a"
            deny  Bash "bash -c 'cd conf; echo >a'", "echo >&conf/a", "echo >/dev/tcp/bad.example/80", "echo $(<.env)"
            deny  Bash "cd src; cd -; echo >conf/a", "pushd src; cd a; popd; echo >conf/a"
            allow Bash "cd conf; cd -; make >a", "pushd conf; popd; make >a"
            ask   Bash "echo >a", "make >/var/a", "cat </dev/tcp/example.com/80", "cd \"$d\"; echo >a"
            allow Bash "make >a", "(cd conf); make >a", "cd conf | ls; make >a", "make >/tmp/a", "cat <conf/a"
            allow Bash "ls 2>&1 >/dev/null 3>&- 2>/dev/stderr", "ls >\"$out\"", "cat .env" in readonly
        }"#,
    ));
}

#[test]
fn a_reading_rule_does_not_take_a_computed_write_from_a_default_of_allow() {
    holds(
        r#"use readonly
        default allow
        test "computed targets" {
            allow Bash "echo >\"$out\"", "sh -c 'printf x >>\"$1\"' sh a" in workspace
            allow Bash "cat <\"$in\"", "ls 2>&1 >/dev/null" in readonly
        }"#,
    );
}

#[test]
fn exec_rules_match_a_program_by_either_name() {
    let policy =
        Scratch::new().load("deny exec \"git tag *\" except \"git tag -l\"\ndefault allow");
    let rules = &policy.readonly().denials.exec;
    let denies = |program: &str, argv: &str| {
        let argv: Vec<_> = argv.split(' ').map(String::from).collect();
        rules.denial(Path::new(program), &argv).is_some()
    };
    assert!(denies("/usr/bin/git", "other -C x tag v1") && denies("/tmp/copy", "git tag v1"));
    assert!(!denies("/usr/bin/git", "git log tag") && !denies("/usr/bin/git", "git tag -l"));
    assert_eq!(bash(&policy, "make; git tag v1").decision, Decision::Deny);
    assert_eq!(bash(&policy, "git $X").decision, Decision::Allow);
}

#[test]
fn a_quoted_word_matches_itself_and_nothing_else() {
    let scratch = Scratch::new();
    for word in [
        "a b", "*", "a|b", "it's", "\"", "\\n", "", "é;", "a\nb", "**",
    ] {
        let policy = scratch.load(&format!(
            "allow Bash {}",
            quote_string(&format!("x {}", quote_word(word)))
        ));
        assert_eq!(
            bash(&policy, &format!("x '{}'", word.replace('\'', "'\\''"))).decision,
            Decision::Allow,
            "{word}"
        );
        assert_eq!(bash(&policy, "x a").decision, Decision::Ask, "{word}");
    }
}

#[test]
fn a_verdict_names_the_command_the_rule_and_its_reason() {
    let policy =
        Scratch::new().load("use readonly\ndeny Bash \"rm *\" because \"not today\"  # why not");
    let line = "ls | bash -c 'pwd; rm a'";
    let explanation = policy.explain(line, &policy.places().workspace);
    assert_eq!(
        explanation.verdict.reason,
        "`rm a` is denied by policy:2: not today"
    );
    assert_eq!(
        &*explanation.verdict.rule.unwrap().text,
        "deny Bash \"rm *\" because \"not today\""
    );
    let parts: Vec<_> = explanation
        .parts
        .iter()
        .map(|part| &line[part.span.clone()])
        .collect();
    assert_eq!(parts, ["ls", "bash -c 'pwd; rm a'", "pwd", "rm a"]);
}

#[test]
fn a_line_may_change_directory_if_it_runs_cd_or_cannot_be_read() {
    let moves = |text| toolgate_policy::Line::parse(text).may_change_directory();
    for text in [
        "ls; cd a",
        "c\\d a",
        "builtin cd a",
        "eval 'pushd a'",
        ". ./env",
        "$go a",
        "eval \"$x\"",
    ] {
        assert!(moves(text), "{text}");
    }
    for text in ["git add .", "echo cd", "grep source notes | wc -l"] {
        assert!(!moves(text), "{text}");
    }
}

#[test]
fn a_verdict_says_what_kind_of_thing_decided_it() {
    use toolgate_policy::{
        Basis,
        Decision::{Ask, Deny},
        Places, Policy, Sources,
    };
    let places = Places {
        workspace: "/srv/app".into(),
        home: "/home/dev".into(),
    };
    let text = "default deny\nallow Bash \"git *\"\ndeny Bash \"git push *\"";
    let policy = Policy::load(&Sources::single(text, places)).unwrap();
    for (line, expected) in [
        ("git push", (Deny, Basis::Rule(Deny), true)),
        ("git $verb", (Ask, Basis::Rule(Deny), false)),
        ("make", (Deny, Basis::Default, false)),
        ("git log > ~/.ssh/config", (Deny, Basis::BuiltIn, false)),
    ] {
        let verdict = policy.explain(line, "/srv/app".as_ref()).verdict;
        assert_eq!(
            (verdict.decision, verdict.basis, verdict.is_explicit()),
            expected,
            "{line}"
        );
    }
}

#[test]
fn an_expansion_cannot_climb_out_of_a_starred_path() {
    holds(
        r#"allow Bash "rm *", "cat ./build/*", "make test:*"
        deny Bash "rm *" except "rm ./build/*"
        test "traversal" {
            allow Bash "rm ./build/a", "rm ./build/*", "cat ./build/a", "make \"test:$x\""
            ask   Bash "x=../src; rm \"./build/$x\"", "cat \"./build/$x\""
            deny  Bash "rm ./build/../src", "rm \"./build/../$x\""
        }"#,
    );
}
