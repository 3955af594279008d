//! `policy diff` misses no loosening, and passes what only tightens.

use toolgate_policy::{
    Access, Call, Decision, Diff, Layer, PRESETS, Policy, Source, Target, Verdict,
};

use crate::support::{Scratch, bash};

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
        ("", "limit processes 100000", "processes"),
        ("limit processes 100", "", "processes"),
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

#[test]
fn a_loosening_that_no_single_pattern_shows_is_named() {
    #[rustfmt::skip]
    let cases = [
        ("allow Bash", r#"deny Bash "git push --force *""#, r#"deny Bash "git push --force* *""#, "no longer denies"),
        ("allow Bash", r#"deny Bash "rm -rf /""#, r#"deny Bash "rm * /""#, "no longer denies"),
        ("allow Bash", r#"deny Bash "rm -rf /""#, r#"deny Bash "rm ** /""#, "no longer denies"),
        ("default ask\nallow Bash \"npx vercel\"", r#"ask Bash "vercel *""#, "", "no longer asks"),
        ("default ask\nallow Bash \"python3 deploy.py\"", r#"ask Bash "deploy.py *""#, "", "no longer asks"),
        ("default deny\nallow Bash \"make\"", r#"ask Bash "timeout *""#, "", "no longer asks"),
        ("default deny\nallow mcp__a", "deny mcp__*__delete", "", "no longer denies"),
        ("", r#"deny Bash except "git push --force* *""#, r#"deny Bash except "git push --force *""#, "no longer denies"),
        ("default deny", r#"ask Bash "timeout *""#, r#"ask Bash "timeout 9 make""#, "lets an approver"),
        ("default deny\nallow Bash \"make\"", r#"ask Bash "export *""#, "", "no longer asks"),
        (r#"allow Bash except "make""#, "", r#"allow Bash "sh -c make""#, "now allows"),
        ("default deny", r#"allow Bash "t* *""#, r#"allow Bash "timeout 9 make""#, "now allows"),
        ("", r#"deny Bash "rm -f""#, r#"deny Bash "rm -f" except "rm""#, "no longer denies"),
        ("default allow", "ask Read", "deny Read", "no longer asks"),
        ("default deny", r#"allow Bash "timeout *""#, r#"allow Bash "timeout 9 make""#, "now allows"),
        ("default allow\nuse readonly", "", "allow Bash", "`readonly` write the workspace"),
        ("allow Bash\nsandbox s from workspace { limit time 1m }", r#"allow Bash "make" in s"#, "", r#""make" go past"#),
        ("sandbox s from workspace { limit memory 1TiB }", "allow Bash", "allow Bash in s", "memory"),
        ("sandbox s from workspace { limit time 1h }", "allow plugin__a", "allow plugin__a in s", "time"),
    ];
    for (both, old, new, words) in cases {
        let found = diff(&format!("{both}\n{old}"), &format!("{both}\n{new}"));
        assert!(
            found.looser.iter().any(|it| it.contains(words)),
            "{old} to {new}: {found:?}"
        );
    }
}

#[test]
fn a_change_is_one_line_and_a_tool_gains_only_what_it_can_use() {
    let big = "sandbox s from workspace { limit processes 100000 }\nallow Bash in s";
    let expected = Diff {
        looser: vec!["now lets any Bash command go past a lower limit on processes".into()],
        stricter: Vec::new(),
    };
    assert_eq!(diff("allow Bash", big), expected);
    let needless = "default allow\nallow Bash \"cargo build *\"";
    assert_eq!(diff("default allow", needless), Diff::default());
    assert_eq!(diff("", "allow Read").looser, ["now allows Read"]);
    assert_eq!(diff("", r#"allow Bash "make *""#).looser.len(), 1);
    for stricter in [
        r#"ask Bash "git *""#,
        r#"ask Bash "cat *""#,
        "ask Bash",
        "ask Read",
    ] {
        assert_eq!(diff("", stricter).looser, [""; 0], "{stricter}");
    }
}

#[rustfmt::skip]
const PATTERNS: &[&str] = &[
    "git *", "git push *", "git push", "git push|log *", "git log *", "git * origin", "git push --force *", "git push --force* *",
    "git push -f|--force *", "git ** --force", "git-push *", "rm *", "rm", "rm -rf /", "rm * /", "rm ** /", "rm -rf *", "rm -f", "rm a|-f", "r* *",
    "cat *", "make", "make *", "sudo *", "sudo make", "timeout *", "timeout 9 make", "uv *", "uv run *", "python3 *", "python3 a.py",
    "a.py *", "mywrap *", "mywrap make", "find *", "find . -exec make ';'", "sh -c make", "export *", "git -f", "git",
];

#[rustfmt::skip]
const LINES: &[&str] = &[
    "git push", "git push -f", "git push origin", "git push origin +main", "git push --force", "git -C x push --force-with-lease", "git log",
    "git log -f", "git-push", "git $X", "rm", "rm -f", "rm a", "rm -rf /", "rm / -fr", "rm -r -f /", "rm -rf a", "cat a", "make", "./make",
    "make -f a", "sudo make", "sudo rm -rf /", "timeout 9 make", "timeout 9 cat a", "uv run make", "python3 a.py", "./a.py", "mywrap make",
    "mywrap 'git push -f'", "find . -exec make ';'", "sh -c make", "export LANG=C; make", "$X", "git", "git -f",
];

const TOOLS: [&str; 7] = [
    "Read",
    "Grep",
    "mcp__a",
    "mcp__a__x",
    "mcp__*__x",
    "mcp__*a",
    "mcp__*",
];

fn random_statement(rng: &mut fastrand::Rng) -> String {
    let mut pick = |from: &[&'static str]| from[rng.usize(..from.len())];
    let verdict = pick(&["allow", "allow", "ask", "deny"]);
    let (pattern, other) = (pick(PATTERNS), pick(PATTERNS));
    let subject = match pick(&[
        "Bash",
        "Bash",
        "Bash",
        "Bash",
        "Bash",
        "unsandboxed",
        "any",
        "tool",
    ]) {
        "tool" => pick(&TOOLS).to_owned(),
        "any" => "Bash".to_owned(),
        subject => format!("{subject} \"{pattern}\""),
    };
    let clause = match pick(&["with", "without", "except", "", "", "", "", ""]) {
        word if word.is_empty() || TOOLS.contains(&&*subject) => String::new(),
        "except" => format!("except \"{other}\""),
        word => format!("{word} \"-f\""),
    };
    let place = pick(&["", "", "in readonly", "in small", "in big"]);
    let has_place = verdict != "deny" && !subject.starts_with("unsandboxed");
    format!(
        "{verdict} {subject} {clause} {}",
        if has_place { place } else { "" }
    )
}

/// Each call's name and verdict, and whether its sandbox is compared too.
fn verdicts(policy: &Policy) -> Vec<(String, Verdict, bool)> {
    let workspace = &policy.places().workspace;
    let mut all = Vec::new();
    for line in LINES {
        // A line of several commands has the sandboxes of those that are not allowed too.
        let is_one = policy.explain(line, workspace).parts.len() == 1;
        let verdict = bash(policy, line);
        let is_allowed = verdict.decision == Decision::Allow;
        all.push((line.to_string(), verdict, is_one && is_allowed));
        all.push((
            format!("unsandboxed {line}"),
            policy.decide_escape(line, workspace),
            false,
        ));
    }
    let file = Target::Path {
        path: &workspace.join("a"),
        access: Access::Read,
    };
    let tools = ["mcp__a__x", "mcp__a__y", "mcp__b__x"].map(|tool| (tool, Target::None));
    for (tool, target) in tools.into_iter().chain([("Read", file), ("Grep", file)]) {
        let verdict = policy.decide(&Call { tool, target });
        let runs = verdict.decision != Decision::Deny && tool.starts_with("mcp");
        all.push((tool.to_owned(), verdict, runs));
    }
    all
}

#[test]
fn whenever_a_verdict_loosens_the_diff_says_so() {
    let (scratch, mut rng) = (Scratch::new(), fastrand::Rng::with_seed(1));
    let rounds = std::env::var("DIFF_ROUNDS").map_or(1000, |it| it.parse().unwrap());
    let mut loosened = 0;
    for _ in 0..rounds {
        let default = rng.choice(["allow", "try", "ask", "deny"]).unwrap();
        let both: Vec<_> = (0..rng.usize(..4))
            .map(|_| random_statement(&mut rng))
            .collect();
        // The last rule is dropped, replaced, or given another pattern for the same program.
        let rule = random_statement(&mut rng);
        let pattern = rule.split('"').nth(1).unwrap_or("git *");
        let alike = PATTERNS.iter().filter(|it| it[..1] == pattern[..1]);
        let changed = match rng.u8(..3) {
            0 => String::new(),
            1 => random_statement(&mut rng),
            _ => rule.replacen(
                pattern,
                rng.choice(Vec::from_iter(alike)).unwrap_or(&pattern),
                1,
            ),
        };
        let last = [rule, changed];
        let texts = last.map(|last| {
            let sandboxes = "sandbox small from workspace { limit processes 9 }\nsandbox big from workspace { limit processes 9999 }";
            format!("{sandboxes}\ndefault {default}\n{}\n{last}", both.join("\n"))
        });
        let policies = texts.each_ref().map(|text| scratch.load(text));
        let found = policies.each_ref().map(verdicts);
        let diff = Diff::between(&policies[0], &policies[1]);
        assert_eq!(
            Diff::between(&policies[0], &policies[0]),
            Diff::default(),
            "{}",
            texts[0]
        );
        for (old, new, said) in [(0, 1, diff.looser), (1, 0, diff.stricter)] {
            for ((call, was, runs), (_, is, _)) in found[old].iter().zip(&found[new]) {
                let processes = |it: &Verdict| it.grant.limits.processes.unwrap_or(2048);
                let is_wider = is.grant.base > was.grant.base || processes(is) > processes(was);
                if is.decision < was.decision || (is.decision == was.decision && *runs && is_wider)
                {
                    assert!(
                        !said.is_empty(),
                        "`{call}` from\n{}\nto\n{}",
                        texts[old],
                        texts[new]
                    );
                    loosened += 1;
                }
            }
        }
    }
    assert!(loosened > rounds, "{loosened}");
}
