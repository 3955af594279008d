//! The client's own file tools and searches, which the hook can judge but not confine.

use super::*;

#[test]
fn the_clients_other_tools_are_judged_by_what_they_touch() {
    let world = World::new();
    let policy = "use readonly\nallow Edit \"./src/**\"\ndeny read \"./certs\"\ndeny net \"bad.example.com\"";
    world.write("certs/key", SECRET);
    let cases = [
        (
            "Read",
            json!({"file_path": world.work.join("a.txt"), "pages": "1"}),
            "allow",
        ),
        (
            "Read",
            json!({"file_path": world.work.join(".env")}),
            "deny",
        ),
        (
            "Read",
            json!({"file_path": world.outside.join("file")}),
            "ask",
        ),
        (
            "NotebookEdit",
            json!({"notebook_path": "src/n.ipynb", "new_source": SECRET}),
            "allow",
        ),
        (
            "NotebookEdit",
            json!({"notebook_path": "certs/n.ipynb", "new_source": ""}),
            "deny",
        ),
        (
            "MultiEdit",
            json!({"file_path": ".claude/settings.json", "edits": [SECRET]}),
            "deny",
        ),
        (
            "Write",
            json!({"file_path": "b.txt", "content": SECRET}),
            "ask",
        ),
        ("Glob", json!({"pattern": "certs/*"}), "deny"),
        ("Glob", json!({"pattern": "../../outside/*"}), "ask"),
        (
            "Glob",
            json!({"pattern": format!("{}/*", world.outside.display())}),
            "ask",
        ),
        (
            "Monitor",
            json!({"ws": {"url": "wss://bad.example.com/feed"}}),
            "deny",
        ),
        ("Bash", json!({"command": 1}), "deny"),
    ];
    for (tool, input, expected) in cases {
        let answer = claude(&world, policy, tool, input.clone());
        assert_eq!(verdict(&answer), expected, "{tool} {input}: {answer}");
    }
    assert!(!world.read(&world.log).contains(SECRET));
}

#[test]
fn a_path_that_would_lead_the_client_elsewhere_is_refused() {
    let world = World::new();
    world.sh(
        "mkdir -p sub/deep private; ln -s sub/deep link; ln -s /proc/self own; touch sub/private",
    );
    let search = |path| {
        claude(
            &world,
            "default allow\ndeny read \"./private\"",
            "Grep",
            json!({"pattern": "KEY", "path": path}),
        )
    };
    for path in [
        ".env ",
        "link/../private",
        "/proc/self/environ",
        "own/cwd/.env",
        "/dev/stdin",
        "/proc/1",
    ] {
        assert_eq!(verdict(&search(path)), "deny", "{path}");
    }
    for path in ["sub/../a.txt", "link", "~/project/sub/"] {
        assert_eq!(verdict(&search(path)), "allow", "{path}");
    }
}

#[test]
fn the_clients_plans_and_saved_output_are_its_own_affair() {
    let world = World::new();
    let about = |tool, path: &str| {
        let mut event = event(&world, tool, json!({"file_path": world.home.join(path)}));
        event["transcript_path"] = json!(world.home.join(".claude/projects/p/s1.jsonl"));
        verdict(&answer(&world, "claude", READONLY, &event)).to_owned()
    };
    assert_eq!(about("Write", ".claude/plans/p.md"), "silent");
    assert_eq!(
        about("Read", ".claude/projects/p/s1/tool-results/1.txt"),
        "silent"
    );
    assert_eq!(about("Write", ".claude/plans/../settings.json"), "deny");
}

#[test]
fn a_search_leaves_out_what_may_not_be_read() {
    let world = World::new();
    world.write(".gitignore", ".env\nbuild\n");
    for file in [
        "certs/a.pem",
        "sub/my keys, é.key",
        "build/.env",
        "sub/asked.txt",
    ] {
        world.write(file, SECRET);
    }
    world.write("sub/open.txt", "dummy");
    let policy = "use readonly\ndeny read \"./certs\", \"**/*.key\"\nask Read \"./sub/asked.txt\"";
    for glob in ["", "*", "**/.env *.{key,txt} build"] {
        let answer = claude(
            &world,
            policy,
            "Grep",
            json!({"pattern": "dummy", "glob": glob}),
        );
        assert_eq!(verdict(&answer), "allow");
        let globs = answer["updatedInput"]["glob"].as_str().unwrap().split(' ');
        let mut search = world.command("rg");
        search
            .args(["--hidden", "dummy"])
            .args(globs.flat_map(|glob| ["--glob", glob]))
            .arg(&world.work);
        let found = finish(&mut search, "");
        assert!(
            found.out.contains("open.txt") && !found.out.contains(SECRET),
            "{answer}: {found:?}"
        );
    }
    assert_eq!(
        verdict(&claude(
            &world,
            policy,
            "Grep",
            json!({"pattern": "x", "path": ".env"})
        )),
        "deny"
    );
}

#[test]
fn a_file_that_the_client_writes_in_tmp_is_the_workspaces_own() {
    let world = World::new();
    let made = || {
        tempfile::NamedTempFile::new_in("/tmp")
            .unwrap()
            .into_temp_path()
    };
    let (new, foreign) = (made(), made());
    std::fs::remove_file(&new).unwrap();
    for (path, expected, is_own) in [(&new, "allow", true), (&foreign, "ask", false)] {
        let input = json!({"file_path": path.to_str(), "content": "x"});
        assert_eq!(verdict(&claude(&world, ALLOW, "Write", input)), expected);
        std::fs::write(path, "x").unwrap();
        let read = bash(&world, ALLOW, &format!("cat {}", path.display()));
        assert_eq!(shell(&world, line(&read)).out == "x", is_own);
    }
}

#[test]
fn the_client_does_not_open_settings_that_hold_credentials() {
    let world = World::new();
    let judged = |tool, file| {
        let input = json!({"file_path": world.work.join(file), "content": ""});
        verdict(&claude(&world, ALLOW, tool, input)).to_owned()
    };
    world.write(".npmrc", "fund=false\n");
    assert_eq!(
        [".npmrc", ".git/config"].map(|file| judged("Read", file)),
        ["allow"; 2]
    );

    world.write(".npmrc", format!("//example.com/:_authToken={SECRET}\n"));
    world.sh(&format!(
        "git remote add origin https://u:{SECRET}@example.com/r"
    ));
    assert_eq!(
        [".npmrc", ".git/config"].map(|file| judged("Read", file)),
        ["deny"; 2]
    );
    assert_eq!(judged("Write", ".npmrc"), "deny");
    let search = claude(&world, ALLOW, "Grep", json!({"pattern": "example"}));
    let globs = search["updatedInput"]["glob"].as_str().unwrap();
    assert!(
        globs.contains("!**/.npmrc") && globs.contains("!**/.git/config"),
        "{globs}"
    );
}

#[test]
fn the_client_neither_opens_a_secrets_other_name_nor_completes_a_repository() {
    let world = World::new();
    world.sh("ln .env twin; ln a.txt harmless; mkdir -p half/objects other; touch other/HEAD");
    let cases = [
        ("Read", "twin", "deny"),
        ("Read", "harmless", "allow"),
        ("Write", "half/HEAD", "deny"),
        ("Write", "other/objects/x", "deny"),
        ("Write", "new/HEAD", "allow"),
    ];
    for (tool, file, expected) in cases {
        let input = json!({"file_path": world.work.join(file), "content": ""});
        assert_eq!(
            verdict(&claude(&world, ALLOW, tool, input)),
            expected,
            "{file}"
        );
    }
}

#[test]
fn a_patch_is_judged_by_every_path_that_it_touches() {
    let world = World::new();
    let cases = [
        (format!("*** Add File: src/a\n+{SECRET}"), "silent"),
        (
            "*** Add File: src/a\n+x\n  *** Delete File: .env ".to_owned(),
            "deny",
        ),
        (
            "*** Update File: src/a\r\n*** Move to: .git/hooks/pre-commit\r\n".to_owned(),
            "deny",
        ),
        ("*** Add File: src/../b\n+x".to_owned(), "deny"),
        ("no header".to_owned(), "deny"),
    ];
    for (body, expected) in cases {
        let patch = format!("*** Begin Patch\n{body}\n*** End Patch");
        assert_eq!(
            verdict(&codex(
                &world,
                "allow Edit \"./src/**\"",
                "apply_patch",
                &patch
            )),
            expected,
            "{body}"
        );
    }
    assert_eq!(world.records()[0]["input"]["files"], json!(["src/a"]));
    assert!(!world.read(&world.log).contains(SECRET));
}
