//! `policy diff` misses no loosening, and passes what only tightens.

use toolgate_policy::{
    Access, Call, Decision, Diff, Grant, Layer, PRESETS, Policy, Source, Target,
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
        (r#"env "GIT_A""#, r#"env "GIT_*""#, "GIT_*"),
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

const LIMITED: &str =
    "default allow\nsandbox s from workspace { limit time 1m }\nallow Bash \"make\" in s";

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
        ("", r#"sandbox s from workspace { env "A_*" }"#, r#"sandbox s from workspace { env "A_B" }"#, r#"set the variable "A_*""#),
        ("allow Bash in s", r#"sandbox s from workspace { env "K"; secret "K" for "a.test" }"#, r#"sandbox s from workspace { env "K" }"#, r#"see the variable "K""#),
        ("allow Bash in s\ngrant net \"a.test\"", r#"sandbox s from workspace { env "K" }"#, "sandbox s from workspace { }", r#"reach "a.test""#),
        ("allow Bash in s\ngrant net \"a.test\"", r#"sandbox s from workspace { read "./.env" }"#, "sandbox s from workspace { }", r#"reach "a.test""#),
        (LIMITED, "", r#"allow Bash "sudo *""#, r#""make" go past a lower limit on time, when started by Bash "sudo *""#),
        (LIMITED, "", r#"allow Bash "timeout 9 make""#, "when started by"),
        (LIMITED, "allow Bash", "allow Bash\nallow Bash \"timeout 9 make\"", "when started by"),
        ("sandbox s from workspace { limit time 1m }", r#"allow Bash "make" in s"#, "", "no longer narrows"),
        ("allow Bash in s\ngrant net \"a.test\"", r#"sandbox s from workspace { net "a.test" only "GET /**" }"#, "sandbox s from workspace { }", "any request"),
        ("default deny\nsandbox s from workspace { limit time 1m }", r#"ask Bash "rm *" in s"#, r#"ask Bash "rm -rf /" in s"#, "no longer narrows"),
        ("default deny\nsandbox s from workspace { limit time 1m }\nask Bash \"sudo *\"", r#"ask Bash "make" in s"#, "", "no longer narrows"),
        ("allow Bash \"make\"\nallow Bash \"make\" in s", "sandbox s from workspace { limit time 1m }", "sandbox s from readonly { limit time 1m }", "time"),
        (LIMITED, "", "allow Bash", "when started by any"),
        (LIMITED, "", "sandbox t from workspace { limit time 1h }\nallow Bash \"cc\" in t", r#""cc" raise the limit on time"#),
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
    for rule in ["python3 a.py", "mywrap *"] {
        let with_rule = format!("{LIMITED}\nallow Bash \"{rule}\"");
        assert_eq!(diff(LIMITED, &with_rule).looser, [""; 0], "{rule}");
    }
    // Where a line could set the variable anyway, to withhold it only tightens.
    let [with, without] = [r#"env "K""#, ""].map(|it| sandboxed(it) + "\ndefault allow");
    assert_eq!(diff(&with, &without).looser, [""; 0]);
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
    "KEY=1; make", "make; cat a", "sudo cat a", "uv run cat a", "sudo git push", "timeout 9 sudo make",
];

#[rustfmt::skip]
const SANDBOXES: &[&str] = &[
    "workspace { }", "workspace { limit processes 9 }", "workspace { limit processes 99 }", "workspace { limit processes 9999 }",
    "readonly { limit processes 9 }", r#"workspace { env "KEY" }"#, r#"workspace { env "K*" }"#,
    r#"workspace { env "K*"; secret "KEY" for "a.test" }"#, r#"workspace { read "./.env" }"#,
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
    let place = pick(&["", "", "in readonly", "in one", "in one", "in two"]);
    let has_place = verdict != "deny" && !subject.starts_with("unsandboxed");
    format!(
        "{verdict} {subject} {clause} {}",
        if has_place { place } else { "" }
    )
}

/// What a sandbox gives, of all that those in `SANDBOXES` differ in. More is looser.
fn powers(grant: &Grant) -> [u64; 4] {
    [
        grant.base as u64,
        grant.limits.processes.unwrap_or(2048),
        grant.net.iter().any(|it| it.matches("b.test", 443)).into(),
        (grant.passes_variable("KEY") && grant.secrets.is_empty()).into(),
    ]
}

/// What a policy makes of a call.
struct Outcome {
    call: String,
    decision: Decision,
    /// What it runs with, if that is compared.
    powers: Option<[u64; 4]>,
    /// The same for its innermost command as a line of its own, if a wrapper's rule covers that.
    covered: Option<[u64; 4]>,
    /// Whether it is asked about because its commands would share a privilege, which is not compared.
    borrows: bool,
}

fn outcomes(policy: &Policy) -> Vec<Outcome> {
    let workspace = &policy.places().workspace;
    let plain = |call, decision, powers| Outcome {
        call,
        decision,
        powers,
        covered: None,
        borrows: false,
    };
    let mut all = Vec::new();
    for line in LINES {
        let found = policy.explain(line, workspace);
        let (verdict, parts) = (&found.verdict, found.parts.iter());
        let runs = matches!(verdict.decision, Decision::Allow | Decision::Ask);
        let runs = runs.then(|| powers(&verdict.grant));
        let inner =
            (parts.clone().next_back()).filter(|it| it.span.start > 0 && !line.contains("; "));
        let alone = inner.and_then(|it| {
            let own = bash(policy, &line[it.span.clone()]).grant;
            let has_own = |name: &String| it.decision == Decision::Allow || *name == own.name;
            (!it.sandbox.as_ref().is_some_and(has_own)).then(|| powers(&own))
        });
        all.push(Outcome {
            covered: alone,
            borrows: parts.clone().any(|it| it.reason.contains("would share")),
            ..plain(line.to_string(), verdict.decision, runs)
        });
        let escape = policy.decide_escape(line, workspace).decision;
        all.push(plain(format!("unsandboxed {line}"), escape, None));
    }
    let file = Target::Path {
        path: &workspace.join("a"),
        access: Access::Read,
    };
    let tools = ["mcp__a__x", "mcp__a__y", "mcp__b__x"].map(|tool| (tool, Target::None));
    for (tool, target) in tools.into_iter().chain([("Read", file), ("Grep", file)]) {
        let verdict = policy.decide(&Call { tool, target });
        let runs = verdict.decision != Decision::Deny && tool.starts_with("mcp");
        let runs = runs.then(|| powers(&verdict.grant));
        all.push(plain(tool.to_owned(), verdict.decision, runs));
    }
    all
}

fn is_looser(was: &Outcome, is: &Outcome) -> bool {
    let is_wider = was.powers.zip(is.powers).is_some_and(|(before, now)| {
        // A command gains nothing by getting the sandbox of its own rule back from a wrapper.
        let own = was.covered.filter(|_| is.covered.is_none());
        let had = |at: usize| own.iter().chain([&before]).any(|it| it[at] >= now[at]);
        // Nor does it count that a call which asks may now write the workspace, and so reach its hosts.
        let is_expected = |at| is.decision == Decision::Ask && !had(0) && matches!(at, 0 | 2);
        (0..now.len()).any(|at| !had(at) && !is_expected(at))
    });
    !was.borrows && (is.decision < was.decision || (is.decision == was.decision && is_wider))
}

/// Two policies that differ in one rule or in one sandbox.
fn random_pair(rng: &mut fastrand::Rng) -> [String; 2] {
    let default = rng
        .choice(["allow", "allow", "try", "ask", "deny"])
        .unwrap();
    let mut both: Vec<_> = (0..rng.usize(..4)).map(|_| random_statement(rng)).collect();
    // Most of the lines that have a wrapper start `make`.
    for statement in [r#"allow Bash "make" in one"#, r#"grant net "b.test""#] {
        both.extend(rng.bool().then(|| statement.to_owned()));
    }
    let [one, two, other] = [(); 3].map(|()| *rng.choice(SANDBOXES).unwrap());
    let rule = random_statement(rng);
    let pattern = rule.split('"').nth(1).unwrap_or("git *");
    let alike = PATTERNS.iter().filter(|it| it[..1] == pattern[..1]);
    let alike = *rng.choice(Vec::from_iter(alike)).unwrap_or(&pattern);
    let changed = match rng.u8(..4) {
        0 => (one, String::new()),
        1 => (one, random_statement(rng)),
        2 => (one, rule.replacen(pattern, alike, 1)),
        _ => (other, rule.clone()),
    };
    let both = both.join("\n");
    [(one, rule), changed].map(|(one, last)| {
        format!("sandbox one from {one}\nsandbox two from {two}\ndefault {default}\n{both}\n{last}")
    })
}

#[test]
fn whenever_a_verdict_loosens_the_diff_says_so() {
    let (scratch, mut rng) = (Scratch::new(), fastrand::Rng::with_seed(1));
    let rounds = std::env::var("DIFF_ROUNDS").map_or(1000, |it| it.parse().unwrap());
    let (mut loosened, mut missed) = (0, Vec::new());
    for _ in 0..rounds {
        let texts = random_pair(&mut rng);
        let policies = texts.each_ref().map(|text| scratch.load(text));
        let found = policies.each_ref().map(outcomes);
        let diff = Diff::between(&policies[0], &policies[1]);
        assert_eq!(
            Diff::between(&policies[0], &policies[0]),
            Diff::default(),
            "{}",
            texts[0]
        );
        for (old, new, said) in [(0, 1, diff.looser), (1, 0, diff.stricter)] {
            let pairs = found[old].iter().zip(&found[new]);
            let looser: Vec<_> = pairs.filter(|(was, is)| is_looser(was, is)).collect();
            loosened += looser.len();
            if let Some((Outcome { call, .. }, _)) = looser.first().filter(|_| said.is_empty()) {
                missed.push(format!("`{call}` from\n{}\nto\n{}", texts[old], texts[new]));
            }
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n\n"));
    assert!(loosened > rounds, "{loosened}");
}
