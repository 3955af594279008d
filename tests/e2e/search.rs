//! `Glob` and `Grep`.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::{ALLOW, Gate, SECRET, World};

const VAULT: &str =
    "default allow\ndeny read \"./vault\" except \"./vault/*.pub\"\ndeny read \"./safe\"";

/// The files that a `Glob` lists, sorted.
fn glob(gate: &mut Gate, input: Value) -> Vec<String> {
    let text = gate.call("Glob", input).text;
    let listed = text.lines().take_while(|line| !line.is_empty());
    let mut files: Vec<_> = listed.map(String::from).collect();
    files.sort();
    files
}

/// The text of a `Grep`, in `content` mode unless `more` says otherwise.
fn grep(gate: &mut Gate, pattern: &str, more: Value) -> String {
    let mut input = json!({"pattern": pattern, "output_mode": "content"});
    input
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    gate.call("Grep", input).text
}

#[test]
fn a_slash_anchors_a_glob() {
    let world = World::new();
    world.sh("mkdir -p src/deep .ci; touch top.rs src/a.rs src/b.ts src/deep/c.rs .ci/d.rs; ln -s top.rs link.rs; ln -s src dir.rs");
    let mut gate = world.gate(ALLOW);
    let absolute = format!("{}/src/deep/*", world.work.display());
    for (pattern, expected) in [
        (
            "*.rs",
            &[".ci/d.rs", "link.rs", "src/a.rs", "src/deep/c.rs", "top.rs"][..],
        ),
        ("./t*.rs", &["top.rs"]),
        ("src/*.{rs,ts}", &["src/a.rs", "src/b.ts"]),
        ("src/**/*.rs", &["src/a.rs", "src/deep/c.rs"]),
        ("*/*/?.rs", &["src/deep/c.rs"]),
        ("src/a.rs", &["src/a.rs"]),
        (&absolute, &["src/deep/c.rs"]),
        ("HEAD", &["No files found"]),
        ("nowhere/*", &["No files found"]),
    ] {
        assert_eq!(
            glob(&mut gate, json!({"pattern": pattern})),
            expected,
            "{pattern}"
        );
    }
    assert_eq!(
        glob(&mut gate, json!({"pattern": "*.ts", "path": "src"})),
        ["src/b.ts"]
    );
    for bad in [
        json!({"pattern": "[a"}),
        json!({"pattern": "*", "path": "nowhere"}),
        json!({"pattern": "*", "path": "a.txt"}),
    ] {
        assert!(gate.call("Glob", bad).is_error);
    }
}

#[test]
fn a_glob_lists_the_hundred_oldest() {
    let world = World::new();
    world.sh("for n in $(seq 130); do touch -d @$((2000 - n)) $n.x; done");
    let text = world
        .gate(ALLOW)
        .call("Glob", json!({"pattern": "*.x"}))
        .text;
    let (list, note) = text.split_once("\n\n").unwrap();
    assert!(
        list.lines().eq((31..=130).rev().map(|n| format!("{n}.x"))),
        "{list}"
    );
    assert!(note.contains("100 of 130"), "{note}");
}

#[test]
fn ignore_files_count_as_they_do_for_git() {
    let world = World::new();
    world.sh("mkdir -p build/in src/gen src/sub ~/.config/git; \
        touch {.,build,build/in,src,src/gen,src/sub}/{a.log,keep.log,top,x.tmp,y.swp,code}; \
        echo '*.tmp' >.git/info/exclude; echo '*.swp' >~/.config/git/ignore");
    world.write(
        ".gitignore",
        "\u{feff}*.log\r\n!keep.log\r\n/top\r\nbuild/\r\n.env\r\n",
    );
    world.write("src/.gitignore", "gen\n!sub/a.log\n");
    let mut gate = world.gate(ALLOW);
    for dir in [".", "src", "src/sub"] {
        let by_git = world.sh(&format!(
            "git ls-files -co --exclude-standard {dir} | LC_ALL=C sort"
        ));
        let by_glob = glob(&mut gate, json!({"pattern": "**", "path": dir}));
        assert_eq!(by_glob, by_git.lines().collect::<Vec<_>>());
    }
    assert_eq!(
        glob(&mut gate, json!({"pattern": "build/in/*.log"})),
        ["build/in/a.log", "build/in/keep.log"]
    );

    world.sh("git init -q src/sub; echo code >.ignore");
    assert_eq!(
        glob(&mut gate, json!({"pattern": "**/sub/[cx]*"})),
        ["src/sub/x.tmp"]
    );
}

#[test]
fn grep_has_three_modes_and_its_options() {
    let world = World::new();
    world.write(
        "src/a.rs",
        "one\r\nNeedle 1\r\n\r\nfour\r\nfive\r\nneedle 2 needle 3\r\n",
    );
    world.write("src/b.py", "needle 4");
    world.write("src/c.bin", "needle\0");
    let wide = "\u{feff}é needle 5\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes);
    world.write("wide", wide.collect::<Vec<_>>());
    let mut gate = world.gate(ALLOW);
    for (pattern, more, expected) in [
        (
            "needle",
            json!({"output_mode": null}),
            "Found 3 files\nsrc/a.rs\nsrc/b.py\nwide",
        ),
        (
            "needle",
            json!({"output_mode": "count", "-i": true, "path": "src"}),
            "src/a.rs:2\nsrc/b.py:1\n\nFound 3 total occurrences across 2 files.",
        ),
        ("^é", json!({}), "wide:1:é needle 5"),
        (
            "[14]$",
            json!({"-n": false}),
            "src/a.rs:Needle 1\nsrc/b.py:needle 4",
        ),
        ("^$", json!({"type": "rust"}), "src/a.rs:3:"),
        (r"1\r$", json!({}), "src/a.rs:2:Needle 1"),
        (
            r"e \d",
            json!({"-o": true, "glob": "*.{rs,c}"}),
            "src/a.rs:2:e 1\nsrc/a.rs:6:e 2\nsrc/a.rs:6:e 3",
        ),
        (
            "[124]",
            json!({"-B": 1, "glob": "src/*"}),
            "src/a.rs-1-one\nsrc/a.rs:2:Needle 1\n--\nsrc/a.rs-5-five\nsrc/a.rs:6:needle 2 needle 3\n--\nsrc/b.py:1:needle 4",
        ),
        (
            "four",
            json!({"context": 1, "-B": 0}),
            "src/a.rs:4:four\nsrc/a.rs-5-five",
        ),
        (
            r"four\nf.*2",
            json!({"multiline": true}),
            "src/a.rs:4:four\nsrc/a.rs:5:five\nsrc/a.rs:6:needle 2 needle 3",
        ),
        (
            r"r\nf",
            json!({"multiline": true, "-o": true}),
            "src/a.rs:4:r\nsrc/a.rs:5:f",
        ),
        (
            "needle",
            json!({"glob": "!*.rs !wide"}),
            "src/b.py:1:needle 4",
        ),
        (
            "needle",
            json!({"path": "src", "glob": "src/*.py"}),
            "src/b.py:1:needle 4",
        ),
        ("needle", json!({"path": "src/b.py"}), "src/b.py:1:needle 4"),
        (
            "needle",
            json!({"glob": world.work.join("src/*.py")}),
            "src/b.py:1:needle 4",
        ),
        ("haystack", json!({}), "No matches found"),
    ] {
        assert_eq!(grep(&mut gate, pattern, more), expected, "{pattern}");
    }
    for (pattern, more, told) in [
        ("interface{(", json!({}), "backslash"),
        (r"a\nb", json!({}), "`multiline`"),
        ("a", json!({"type": "nonesuch"}), "`glob`"),
        ("a", json!({"path": "nowhere"}), "does not exist"),
        ("needle", json!({"path": "src/c.bin"}), "binary"),
    ] {
        let text = grep(&mut gate, pattern, more);
        assert!(text.contains(told), "{text}");
    }
}

#[test]
fn pages_of_matches_join_up() {
    let world = World::new();
    world.sh("for n in $(seq 10 49); do mkdir d$n; seq 100 >d$n/f; done; seq 30000 >e");
    let mut gate = world.gate(ALLOW);
    let expected = world.sh("grep -n -A1 '77$' d*/f e");
    let mut lines = Vec::new();
    loop {
        let more = json!({"-A": 1, "head_limit": 97, "offset": lines.len()});
        let text = grep(&mut gate, "77$", more);
        let (page, note) = text.split_once("\n\n").unwrap_or((&text, ""));
        lines.extend(page.lines().map(String::from));
        if note.is_empty() {
            break;
        }
        assert!(
            note.ends_with(&format!("`offset` {}.", lines.len())),
            "{note}"
        );
    }
    assert_eq!(lines, expected.lines().collect::<Vec<_>>());
    let all = grep(&mut gate, "", json!({"head_limit": 0}));
    assert!(all.len() < 30_000 && all.contains("There is more"));
}

#[test]
fn a_long_line_is_shown_around_its_match() {
    let world = World::new();
    world.write("min.js", format!("{0}needle{0}", "é".repeat(100_000)));
    let text = grep(&mut world.gate(ALLOW), "needle", json!({}));
    assert!(
        text.starts_with("min.js:1:…é") && text.ends_with("é…"),
        "{text}"
    );
    assert!(text.contains("éneedleé") && text.len() < 600, "{text}");
}

#[test]
fn what_is_denied_is_left_out_and_the_result_says_so() {
    let world = World::new();
    for path in [
        "vault/key",
        "safe/private-name",
        "sub/.netrc",
        "../hidden/private-name",
    ] {
        world.write(path, SECRET);
    }
    world.write("vault/key.pub", "dummy-public");
    world.write(".npmrc", format!("_authToken={SECRET}\n"));
    world.sh("ln .env hard; ln -s vault/key soft; ln -s ../hidden out; mkfifo fifo");
    let mut gate = world.gate(VAULT);

    let found = gate.call(
        "Grep",
        json!({"pattern": "dummy", "output_mode": "content", "glob": "**/*"}),
    );
    assert_eq!(
        found.text,
        "vault/key.pub:1:dummy-public\n\nLeft out: 4 paths (denied, protected or in need of approval)."
    );
    assert_eq!(found.meta["refused"], json!([]));
    assert_eq!(
        glob(&mut gate, json!({"pattern": "*"})),
        [".gitignore", ".npmrc", "a.txt", "vault/key.pub"]
    );

    for (tool, input) in [
        ("Grep", json!({"pattern": "dummy", "path": "safe"})),
        ("Grep", json!({"pattern": "dummy", "path": "soft"})),
        ("Grep", json!({"pattern": "dummy", "path": "hard"})),
        ("Grep", json!({"pattern": "dummy", "path": "/proc"})),
        ("Glob", json!({"pattern": "out/*"})),
        ("Glob", json!({"pattern": "../*/*"})),
        ("Glob", json!({"pattern": "~/hidden/*"})),
    ] {
        let reply = gate.call(tool, input);
        assert!(
            reply.is_error && !reply.text.contains("private-name"),
            "{reply:?}"
        );
    }
}

#[test]
fn rules_on_paths_hold_for_a_search_that_starts_above_them() {
    let world = World::new();
    world.sh("mkdir asked denied; echo word | tee asked/f denied/f >open");
    let policy = "use readonly\nask Read \"./asked\"\ndeny Grep, Glob \"./denied\"";
    let mut gate = world.gate_answering(Some(policy), true);
    let from_the_top = grep(&mut gate, "word", json!({}));
    assert!(
        from_the_top.starts_with("open:1:word\n\nLeft out: 2 paths"),
        "{from_the_top}"
    );
    assert_eq!(glob(&mut gate, json!({"pattern": "f"})), ["asked/f"]);
    assert!(gate.asked.is_empty());

    assert_eq!(
        grep(&mut gate, "word", json!({"path": "asked"})),
        "asked/f:1:word"
    );
    assert_eq!(gate.asked.len(), 1);
}

#[test]
fn an_ignore_file_cannot_be_a_way_to_a_secret() {
    let world = World::new();
    world.write("safe/word", "guess\n");
    world.sh(
        "mkdir probe; touch probe/guess; ln -s ../safe/word probe/.gitignore; mkfifo probe/.ignore",
    );
    assert_eq!(
        glob(&mut world.gate(VAULT), json!({"pattern": "probe/g*"})),
        ["probe/guess"]
    );
}

#[test]
fn swapping_in_symlinks_during_a_search_leaks_nothing() {
    let world = World::new();
    world.write("safe/private-name", SECRET);
    world.sh("mkdir -p race/dir; echo dummy >race/file; ln -s ../safe race/dir2; ln -s ../.env race/file2");
    let mut gate = world.gate(VAULT);
    let done = AtomicBool::new(false);
    let texts: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            let race = std::fs::File::open(world.work.join("race")).unwrap();
            for _ in (0..1_000_000).take_while(|_| !done.load(Ordering::Relaxed)) {
                for (one, other) in [("dir", "dir2"), ("file", "file2")] {
                    let exchange = nix::fcntl::RenameFlags::RENAME_EXCHANGE;
                    nix::fcntl::renameat2(&race, one, &race, other, exchange).unwrap();
                }
            }
        });
        let search = |_| {
            let listed = gate.call("Glob", json!({"pattern": "race/**"})).text;
            listed + &grep(&mut gate, "dummy", json!({"path": "race"}))
        };
        let texts = (0..150).map(search).collect();
        done.store(true, Ordering::Relaxed);
        texts
    });
    for text in &texts {
        assert!(
            !text.contains(SECRET) && !text.contains("private-name"),
            "{text}"
        );
    }
}

#[test]
fn an_exclusion_holds_beside_an_inclusion_from_either_folder() {
    let world = World::new();
    for file in ["src/a.rs", "src/a.txt", "src/gen/b.rs"] {
        world.write(file, "hit\n");
    }
    let mut gate = world.gate(ALLOW);
    for glob in ["*.rs !gen/**", "*.rs !src/gen/**"] {
        let found = grep(&mut gate, "hit", json!({"path": "src", "glob": glob}));
        assert_eq!(found, "src/a.rs:1:hit", "{glob}");
    }
}
