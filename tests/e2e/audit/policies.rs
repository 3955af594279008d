//! `policy learn`, `policy replay`, and the example policy for CI.

use serde_json::{Value, json};

use super::{fixture, output, record, with_fixture};
use crate::support::{ALLOW, World, finish, json_lines, tool_use};

fn learn(world: &World) -> String {
    output(finish(&mut world.toolgate("policy learn", None), ""))
}

/// Makes these calls under the embedded policy, with every prompt answered the same.
fn answer(world: &World, allow: bool, calls: &[(&str, Value)]) {
    let mut gate = world.gate_answering(None, allow);
    for (tool, input) in calls {
        assert_eq!(gate.call(tool, input.clone()).denied(), !allow, "{input}");
    }
    gate.close();
}

/// Which of these calls `policy` allows outright.
fn allowed(world: &World, policy: &str, calls: &[(&str, Value)]) -> Vec<bool> {
    let line = |(tool, input): &(&str, Value)| format!("{}\n", tool_use("1", tool, input.clone()));
    let mut check = world.toolgate("check --stdin", Some(policy));
    let verdicts = json_lines(&output(finish(
        &mut check,
        calls.iter().map(line).collect::<String>(),
    )));
    verdicts
        .iter()
        .map(|verdict| verdict["decision"] == "allow")
        .collect()
}

fn bash(line: &str) -> (&'static str, Value) {
    ("Bash", json!({"command": line}))
}

fn write(path: &str) -> (&'static str, Value) {
    ("Write", json!({"file_path": path, "content": "x"}))
}

#[test]
fn an_edit_by_sed_is_learned_without_the_rest_of_its_language() {
    let world = World::new();
    world.write("notes", "a\n");
    answer(&world, true, &[bash("sed -i s/a/b/ notes")]);
    let policy = learn(&world);
    let calls = [
        "sed -i 1d other",
        "sed -i '1e id' notes",
        "sed -i -f script notes",
    ]
    .map(bash);
    assert_eq!(
        allowed(&world, &policy, &calls),
        [true, false, false],
        "{policy}"
    );
}

#[test]
fn a_sweeping_command_is_learned_only_as_it_was_written() {
    let world = World::new();
    let work = [
        "mkdir src && rm -rf src",
        "timeout 9 rm -f b",
        "rm -f *.txt",
    ]
    .map(bash);
    answer(&world, true, &work);
    let policy = learn(&world);
    let calls = ["rm -rf src", "rm -f b", "mkdir c", "rm -rf .", "rm -f c"].map(bash);
    assert_eq!(
        allowed(&world, &policy, &calls),
        [true, true, true, false, false],
        "{policy}"
    );
    assert!(policy.contains("#   Bash rm -f *.txt"), "{policy}");
}

#[test]
fn a_redirection_is_learned_for_its_file_and_a_grant_for_its_command() {
    let world = World::new();
    let granted = |line| json!({"command": line, "permissions": {"write": [world.outside]}});
    let work = [
        bash("echo hi >notes"),
        bash("echo \"$HOME\" >other"),
        ("Bash", granted("cp a.txt ../../outside/")),
    ];
    answer(&world, true, &work);
    let policy = learn(&world);
    world.sh("rm notes ../../outside/a.txt");
    for line in [
        "echo hi >notes",
        "cp a.txt ../../outside/",
        "echo hi >Makefile",
        "echo hi; cat a.txt >Makefile",
        "echo other >notes",
        "cp a.txt ../../outside/file",
    ] {
        world.run(&policy, line);
    }
    let files = "cat notes ../../outside/a.txt ../../outside/file; test ! -e Makefile";
    assert_eq!(world.sh(files), "hi\nhello\nkeep\n", "{policy}");
    assert!(policy.contains("#   Bash echo \"$HOME\""), "{policy}");
}

#[test]
fn a_learned_policy_allows_that_work_under_other_names_and_no_more() {
    let world = World::new();
    let work = [
        bash("git add -A"),
        bash("mkdir -p out && cp a.txt out/"),
        write("src/a.rs"),
        write("N.md"),
    ];
    world.write("new.txt", "");
    answer(&world, true, &work);
    let policy = learn(&world);
    let alike = [
        bash("git add b.txt"),
        bash("cp b.txt x/"),
        write("src/deep/b.rs"),
        write("M.md"),
    ];
    let other = [
        bash("git push"),
        bash("rm -r out"),
        write("docs/a.md"),
        write("Makefile"),
    ];
    assert_eq!(
        allowed(&world, &policy, &[work, alike].concat()),
        [true; 8],
        "{policy}"
    );
    assert_eq!(allowed(&world, &policy, &other), [false; 4], "{policy}");
}

#[test]
fn no_interpreter_escape_protected_path_or_secret_is_learned() {
    let world = World::new();
    let wider = |permissions| {
        (
            "Bash",
            json!({"command": "true", "permissions": permissions}),
        )
    };
    let work = [
        bash("python3 -c 'open(\"f\", \"w\")'"),
        bash("echo 'touch g' | sh"),
        bash("echo 'open(\"i\", \"w\")' | python3"),
        (
            "Bash",
            json!({"command": "mkdir h", "dangerouslyDisableSandbox": true}),
        ),
        wider(json!({"read": ["./.env"]})),
        wider(json!({"write": ["~/"]})),
        bash("python3 -c 'open(\"f\", \"w\")' --password hunter2 # \n# \nallow Bash \"*\""),
    ];
    answer(&world, true, &work);
    let policy = learn(&world);
    let rules: Vec<_> = policy
        .lines()
        .filter(|line| !line.starts_with('#'))
        .collect();
    for word in ["unsandboxed", ".env", "~", "mkdir", "\"*\""] {
        assert!(!rules.concat().contains(word), "{word} in {policy}");
    }
    assert!(!policy.contains("hunter2"), "{policy}");
    let other = [
        bash("python3 -c 'other()'"),
        bash("python3 x.py"),
        bash("echo other | sh"),
        bash("echo 'other()' | python3"),
    ];
    assert_eq!(allowed(&world, &policy, &other), [false; 4], "{policy}");
}

#[test]
fn what_a_person_refused_is_not_allowed_by_generalising() {
    let world = World::new();
    let (yes, no) = (
        [bash("touch yes"), write("src/yes")],
        [bash("touch no"), write("src/no")],
    );
    answer(&world, true, &yes);
    answer(&world, false, &no);
    let policy = learn(&world);
    assert_eq!(
        allowed(&world, &policy, &[yes, no].concat()),
        [true, true, false, false],
        "{policy}"
    );
}

#[test]
fn every_rule_that_covers_a_refused_call_is_narrowed() {
    let world = World::new();
    let yes = [write("src/m.c"), write("src/a/x.c"), bash("touch yes")];
    let no = [write("src/a/secret.c"), bash("touch no; ls")];
    answer(&world, true, &yes);
    answer(&world, true, &[write("docs/a.md")]);
    answer(&world, false, &no);
    let policy = learn(&world);
    assert_eq!(allowed(&world, &policy, &yes), [true; 3], "{policy}");
    assert_eq!(allowed(&world, &policy, &no), [false; 2], "{policy}");
    assert!(policy.contains("./docs/**"), "{policy}");
}

#[test]
fn a_granted_path_becomes_a_sandbox_for_that_command_alone() {
    let world = World::new();
    let line = format!("cp a.txt {}/", world.outside.display());
    let asking = json!({"command": line, "permissions": {"write": [world.outside]}});
    answer(&world, true, &[("Bash", asking), bash("touch x")]);
    let policy = learn(&world);
    assert_eq!(world.run(&policy, &line).status, Some(0), "{policy}");
    assert_eq!(
        world
            .run(&policy, &format!("touch {}/y", world.outside.display()))
            .status,
        Some(1)
    );
}

#[test]
fn awkward_names_are_learned_literally() {
    let world = World::new();
    let work = [write("a*[\"é\\ {x,y}/f")];
    answer(&world, true, &work);
    let policy = learn(&world);
    assert_eq!(
        allowed(&world, &policy, &[work[0].clone(), write("ab[\"é\\ x/f")]),
        [true, false],
        "{policy}"
    );
}

#[test]
fn a_log_from_another_machine_is_learned_for_this_workspace() {
    insta::assert_snapshot!(learn(&with_fixture()));
}

#[test]
fn only_this_workspace_is_learned_from_the_shared_log() {
    let mut world = World::new();
    world.log = world.home.join(".local/state/toolgate/audit.jsonl");
    record(&world, &["touch here"]);
    let mut elsewhere = world.toolgate("run", Some(ALLOW));
    output(finish(
        elsewhere
            .current_dir(&world.outside)
            .args(["-c", "mkdir there"]),
        "",
    ));
    let policy = output(world.cli(&["policy", "learn"]));
    assert!(
        policy.contains("touch") && !policy.contains("mkdir"),
        "{policy}"
    );
}

#[test]
fn replay_lists_what_would_change_and_nothing_else() {
    let world = World::new();
    record(
        &world,
        &["echo one", "rm two", "echo three", "echo three", "ls"],
    );
    let replay = |policy: &str| {
        finish(
            &mut world.toolgate("policy replay --exit-code", Some(policy)),
            "",
        )
    };
    assert!(output(replay("default allow\ndeny Bash \"rm *\"")).starts_with("0 of 5 calls"));
    let done = replay("default allow\ndeny Bash \"echo three\"\nallow Bash \"ls *\" in readonly");
    assert_eq!(done.status, Some(1));
    insta::with_settings!({filters => vec![(r"\(\S*/policy:", "(policy:")]}, { insta::assert_snapshot!(done.out) });
}

#[test]
fn the_example_for_ci_passes_its_tests_and_binds_what_a_build_runs() {
    let world = World::new();
    let policy = world.read(fixture("ci/locked-down.policy"));
    output(finish(
        &mut world.toolgate("policy test", Some(&policy)),
        "",
    ));
    world.write(".github/workflows/ci.yml", "kept");
    // A test that the agent wrote runs with whatever `cargo test` is given.
    let wider = format!("{policy}\nallow Bash \"sh test.sh\" in build\n");
    world.write(
        "test.sh",
        "echo ran >ran; echo x >.github/workflows/ci.yml; echo x >Cargo.toml; echo x >.git/HEAD",
    );
    world.run(&wider, "sh test.sh");
    assert!(
        world.has("ran") && !world.has("Cargo.toml") && world.read(".git/HEAD").contains("main")
    );
    assert_eq!(world.read(".github/workflows/ci.yml"), "kept");
}
