//! What people are shown of changes.

use super::{assert_has, change, cli, fails, folder, furnished, listed, said};
use crate::support::{ALLOW, SECRET, World, finish};

#[test]
fn a_diff_is_one_that_git_applies() {
    let world = furnished();
    let line = "sed -i s/hello/bye/ a.txt; mv src/deep/b.c b.c; chmod 644 go; echo new >new; rm notes; ln -sfn go link";
    let id = change(&world, line);
    let look = "git add -AN; git diff HEAD; git reset -q";
    let (shown, after) = (
        said(&world, &format!("changes {id} --diff")),
        world.sh(look),
    );
    assert_has(
        &shown,
        &[
            "R src/deep/b.c => b.c",
            "+1 -1",
            "mode 750 => 644",
            "-hello\n+bye\n",
        ],
    );
    said(&world, &format!("undo {id}"));
    world.write("../patch", shown);
    world.sh("git apply ../patch");
    assert_eq!(world.sh(look), after);
}

#[test]
fn binary_files_are_named_and_nothing_steers_the_terminal() {
    let world = furnished();
    change(
        &world,
        "echo >>data/rows; printf '\\e[2J\\rx' >$'a\\e]0;b\\n'; : \u{1b}[1m",
    );
    let shown = said(&world, "changes --diff");
    assert_has(
        &shown,
        &[
            "Binary files a/data/rows and b/data/rows differ",
            r"+\u{1b}[2J\rx",
            r"A a\u{1b}]0;b\n",
        ],
    );
    let mut coloured = world.toolgate("changes", None);
    let coloured = finish(coloured.arg("--diff").env("CLICOLOR_FORCE", "1"), "").out;
    assert_has(&coloured, &["\x1b[32m+\\u{1b}[2J"]);
    for text in [
        shown,
        said(&world, "changes --json --diff"),
        said(&world, "undo"),
    ] {
        assert!(!text.contains(['\x1b', '\r']), "{text:?}");
    }
}

#[test]
fn no_secret_is_shown() {
    let world = World::new();
    world.write("certs/key", SECRET);
    world.write(".npmrc", format!("_authToken={SECRET}\n"));
    world.sh(&format!(
        "git remote add origin https://me:{SECRET}@example.com/r"
    ));
    let policy = "sandbox s from workspace {\n read \"./.env\", \"./.npmrc\"\n write \"./.env\", \"./.npmrc\"\n}\nallow Bash in s\n";
    let line = "echo MORE=$(cut -c5- .env) >>.env; echo fund=false >>.npmrc; rm certs/key; git config user.name Other";
    let reply = world.gate(policy).bash(line);
    assert!(
        !reply.is_error && reply.meta["changed_count"] == 4,
        "{reply:?}"
    );
    world.write(".toolgate/policy", "deny read \"./certs/**\"\n");
    let shown = said(&world, "changes --diff");
    assert_has(
        &shown,
        &[
            "M .env",
            "Secret files a/certs/key",
            "+fund=false",
            "name = Other",
        ],
    );
    for text in [shown, said(&world, "changes --diff --json")] {
        assert!(!text.contains(SECRET), "{text}");
    }
}

#[test]
fn the_log_finds_a_path_behind_many_others_and_checks_the_list() {
    let world = World::new();
    let id = change(&world, "mkdir m; (cd m; seq 300 | xargs touch); touch zz");
    change(&world, "touch unrelated");
    assert_has(
        &said(&world, "changes"),
        &["… and 290 more", "302 paths changed"],
    );
    assert_eq!(listed(&world)[1]["files"].as_array().unwrap().len(), 302);
    for words in ["audit show --path zz", "audit show --path m/99 --json"] {
        let shown = said(&world, words);
        assert!(
            shown.contains("seq 300") && !shown.contains("unrelated"),
            "{shown}"
        );
    }
    assert_eq!(said(&world, "audit show --path z"), "");
    assert_has(
        &said(&world, "audit report"),
        &[&format!("{id}, of 302 paths"), "<code>m/1</code>"],
    );

    let stored = folder(&world, &id);
    world.sh(&format!(
        "cd {}; old=$(sha256sum <list.jsonl); sed -i '/zz\"/d' list.jsonl; new=$(sha256sum <list.jsonl)
        sed -i s/${{old::64}}/${{new::64}}/ change.json",
        stored.display()
    ));
    fails(
        &world,
        "audit show --path zz",
        "not the one whose digest the log pins",
    );
    said(&world, "changes clear");
    let done = cli(&world, "audit show --path zz");
    assert!(
        done.out.contains("seq 300") && done.err.contains("may or may not"),
        "{done:?}"
    );
}

#[test]
fn no_refusal_hides_behind_many_others() {
    let world = World::new();
    let reply = world
        .gate(ALLOW)
        .bash("touch ../../outside/{1..250} 2>/dev/null");
    assert_eq!(reply.meta["refused"].as_array().unwrap().len(), 200);
    assert_eq!(reply.meta["refused_count"], 250);
    let shown = said(
        &world,
        &format!("changes {}", reply.meta["change"].as_str().unwrap()),
    );
    assert_eq!(shown.matches("refused to write").count(), 250, "{shown}");
    assert_has(&said(&world, "audit show"), &["refused 250 things in all"]);
}
