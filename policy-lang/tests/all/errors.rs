//! What a mistake in a policy looks like, and what is not a mistake.

use toolgate_policy::Decision;

use crate::support::{Scratch, bash};

const MISTAKES: &[&str] = &[
    "dney Bash \"rm *\"",
    "default allow\ndeny Bahs \"rm *\"",
    "deny bash \"rm *\"",
    "use readonyl",
    "default alow",
    "default allow\ndefault deny",
    "deny Bash \"rm *",
    "deny Bash 'rm *'",
    "deny Bash “rm *”",
    "deny Bash(rm:*)",
    "deny Bash \"rm:*\"",
    "deny Bash rm",
    "deny Bash \"a\" \"b\"",
    "deny Bash \"curl * | sh\"",
    "deny Bash \"\"",
    "deny Bash []",
    "deny Bash \"git push *\" with \"force\"",
    "deny Bash \"git push *\" whith \"-f\"",
    "deny Bash \"rm *\" in readonly",
    "allow Bash \"make\" in workspce",
    "try Bash \"make\"",
    "allow read \"~/sdk\"",
    "deny read \".env\"",
    "deny read ./secrets",
    "deny net \"https://example.com/x\"",
    "allow grant",
    "allow Skill \"x\"",
    "let a = [b]\nlet b = [a]",
    "let a = []",
    "sandbox a from b {}\nsandbox b from a {}",
    "sandbox a { read \"./x\" }",
    "sandbox a from workspace { wirte \"./x\" }",
    "sandbox a from workspace { limit time 10 }",
    "sandbox a from workspace {\n    net \"example.com\"\n",
    "program \"x\" { valeus \"-a\" }",
    "test \"t\" { deny Bash }",
    "# old\rdeny Bash",
];

#[test]
fn a_mistake_is_underlined_and_explained() {
    let scratch = Scratch::new();
    let messages: Vec<_> = MISTAKES
        .iter()
        .map(|text| scratch.try_load(text).expect_err(text).to_string())
        .collect();
    insta::assert_snapshot!(messages.join("\n\n"));
}

#[test]
fn a_policy_means_the_same_however_it_was_saved() {
    let scratch = Scratch::new();
    let clean = "# café\ndefault allow\ndeny Bash \"rm é *\",\n  \"mv *\"\n  because \"no\"\nsandbox a from readonly {\n}\n";
    for text in [
        clean.to_owned(),
        clean.trim_end().to_owned(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace(' ', "\t"),
        clean.replace(' ', "\u{a0}"),
        clean.replace('\n', "  \n\n"),
    ] {
        let policy = scratch.load(&text);
        let decisions = ["rm é", "mv", "rm e"].map(|line| bash(&policy, line).decision);
        assert_eq!(
            decisions,
            [Decision::Deny, Decision::Deny, Decision::Allow],
            "{text:?}"
        );
    }
}
