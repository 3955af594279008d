//! Linting, formatting, showing, testing and suggesting.

use toolgate_policy::{Access, Call, Layer, Source, Target, format};

use crate::support::{Scratch, line};

/// Requires findings on exactly the lines that end in `# !`.
#[track_caller]
fn lints(text: &str) {
    let marked = text
        .lines()
        .enumerate()
        .filter(|(_, line)| line.ends_with("# !"));
    let findings = Scratch::new().load(text).lint();
    let lines: Vec<_> = findings.iter().map(|finding| finding.line).collect();
    assert_eq!(
        lines,
        marked.map(|(index, _)| index + 1).collect::<Vec<_>>(),
        "{findings:#?}"
    );
}

#[test]
fn lint_finds_rules_that_can_never_apply() {
    lints(
        r#"use git
        deny Bash "svn *"
        allow Bash "svn log|diff *"  # !
        ask Bash "make", "svn up"  # !
        allow Bash "svn|hg log *"
        allow Bash "git push origin *"  # !
        deny Bash "rm *" with "-r"
        allow Bash "rm *"
        allow Bash "rm -rf build"  # !
        deny Bash "kubectl *" except "kubectl get *"
        allow Bash "kubectl get *"
        allow Bash "kubectl delete *"  # !
        deny Bash "a b" except "a *"  # !
        deny write "./gen"
        allow Edit "./gen/*.rs"  # !
        allow Edit "./**"
        allow Read "./gen"
        deny net "*.example.com"
        allow WebFetch "a.example.com"  # !
        allow WebFetch "example.com"
        deny mcp__a
        allow mcp__a__b  # !
        allow Read "./.netrc"  # !
        allow Read "./.env"
        allow Write "~/.bashrc"  # !
        allow Write "./.envrc"
        allow Write "./.toolgate/policy"
        sandbox secrets from workspace { write "~/.bashrc" }
        allow Edit "~/.bashrc" in secrets
        let unused = "a"  # !
        sandbox idle from readonly {}  # !"#,
    );
}

#[test]
fn lint_finds_allows_that_amount_to_anything_with_the_network() {
    lints(
        r#"sandbox online from workspace { net "example.com" }
        allow Bash "bash *"
        allow Bash "bash *" in online  # !
        allow Bash "env *" in online  # !
        allow Bash "python3 -c *" in online  # !
        allow Bash "uv run *" in online  # !
        allow Bash "timeout 5 *" in online  # !
        allow Bash in online  # !
        allow unsandboxed "sh *"  # !
        allow Bash "python3 fetch.py *", "uv run pytest *", "curl *", "bash fetch.sh *" in online
        ask Bash "node *" in online"#,
    );
}

#[test]
fn formatting_changes_only_white_space_and_is_stable() {
    let messy = "\u{feff}\n\n# top \r\nuse   readonly#why\r\n\n\n\nask Bash\t\"a  b # c\" ,\"d\"\nbecause \"e\"\nlet a=[ \"x\" ,\n\"y\", # y\n]\n\
        sandbox s from workspace{\n\nread \"./a\",\n\"./b\"\n  # note\nlimit time 1s,memory 1GiB\n\n}\ntest \"t\"{deny Bash \"a\";try Bash \"b\"}";
    let tidy = |text: &str| format(&Source::new("a", text, Layer::Trusted)).unwrap();
    assert_eq!(tidy(&tidy(messy)), tidy(messy));
    insta::assert_snapshot!(tidy(messy));
}

#[test]
fn show_gives_each_rule_its_origin_and_marks_what_is_ignored() {
    let layers = [
        (Layer::Managed, "default ask\ndeny net \"*\""),
        (Layer::Trusted, "use go"),
        (
            Layer::Untrusted,
            "allow Edit\nask Bash \"a\"\n  with \"-b\"",
        ),
    ];
    insta::assert_snapshot!(Scratch::new().layered(&layers));
}

#[test]
fn a_failing_test_points_at_its_example() {
    let policy = Scratch::new().load("use readonly\ntest \"t\" {\n  deny Bash \"ls\"\n  allow Bash \"pwd\" in workspace\n  ask Bash \"rm\"\n}");
    let [result] = &policy.run_tests()[..] else {
        panic!("one block")
    };
    let failures: Vec<_> = result
        .failures
        .iter()
        .map(|failure| (failure.line, failure.message.as_str()))
        .collect();
    assert_eq!(
        failures,
        [
            (3, "expected deny, got allow"),
            (4, "expected sandbox workspace, got readonly")
        ]
    );
    assert_eq!(result.cases, 3);
}

#[test]
fn a_suggestion_is_short_and_holds_no_value() {
    let scratch = Scratch::new();
    let policy = scratch.load("use readonly\nask Bash \"git push *\"");
    for (text, patterns) in [
        ("git -C a commit -m secret | tail -1", r#""git commit *""#),
        (
            "mkdir out && CI=1 npm run build -- --token secret >log",
            r#""mkdir *", "npm run build *""#,
        ),
        ("timeout 5 deploy staging secret", r#""deploy staging *""#),
        ("make; make docs", r#""make", "make docs *""#),
        ("login correcthorse; login s3cr3t", r#""login *""#),
        (
            "python3 scripts/a.py secret; python3 -m pytest",
            r#""python3 -m pytest *", "python3 scripts/a.py *""#,
        ),
        ("uv run pytest -q", r#""pytest *""#),
        ("npx jest a", r#""npx jest *""#),
        ("./configure --prefix=a", r#""./configure *""#),
    ] {
        assert_eq!(
            policy.suggest(&line(text, &scratch.places.workspace)),
            Some(format!("allow Bash {patterns}")),
            "{text}"
        );
    }
    for text in [
        "TOKEN=secret make",
        "python3.13 -c 1",
        "export A=1",
        "sudo bash",
        "sed -i s/a/b/ a",
        "git push",
        "make; git push",
        "$X",
        "make >/var/a",
        "ls",
        "npx node -e 1",
    ] {
        assert_eq!(
            policy.suggest(&line(text, &scratch.places.workspace)),
            None,
            "{text}"
        );
    }
}

#[test]
fn a_suggestion_for_another_tool_names_its_folder_or_host() {
    let scratch = Scratch::new();
    let policy = scratch.load("");
    let edit = |name: &str| {
        policy.suggest(&Call {
            tool: "Edit",
            target: Target::Path {
                path: &scratch.path(name),
                access: Access::Write,
            },
        })
    };
    assert_eq!(
        edit("src/[id]/a.rs").unwrap(),
        r#"allow Edit "./src/\\[id\\]/**""#
    );
    assert_eq!(edit("a.rs").unwrap(), r#"allow Edit "./a.rs""#);
    assert_eq!(edit("/srv/a").unwrap(), r#"allow Edit "/srv/a""#);
    assert_eq!([edit("/etc/shadow"), edit("/")], [None, None]);
    let fetch = Call {
        tool: "WebFetch",
        target: Target::Host {
            host: "example.com",
            port: 443,
        },
    };
    assert_eq!(
        policy.suggest(&fetch).unwrap(),
        r#"allow WebFetch "example.com""#
    );
    assert_eq!(
        policy
            .suggest(&Call {
                tool: "mcp__a__b",
                target: Target::None
            })
            .unwrap(),
        "allow mcp__a__b"
    );
}
