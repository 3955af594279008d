use std::path::Path;

use super::Access::{Read, Write};
use super::*;

fn places() -> Places {
    Places {
        workspace: "/h/w".into(),
        home: "/h".into(),
    }
}

fn pattern(text: &str) -> PathPattern {
    PathPattern::parse(text, &places()).unwrap()
}

fn grant(read: &[&str], write: &[&str]) -> Grant {
    Grant {
        read: read.iter().map(|text| pattern(text)).collect(),
        write: write.iter().map(|text| pattern(text)).collect(),
        ..Grant::builtin(Base::Workspace, places().into(), Arc::default())
    }
}

fn is_protected(grant: &Grant, path: &str, access: Access) -> bool {
    matches!(grant.path(Path::new(path), access), Ruling::Protected(_))
}

#[test]
fn patterns_match_whole_names_and_cover_directories() {
    for (text, path, expected) in [
        ("./src", "/h/w/src/a/b", true),
        ("./src", "/h/w/src2", false),
        ("./src/", "/h/w/src", true),
        ("./src/**", "/h/w/src", true),
        (".", "/h/w/a", true),
        ("../x", "/h/x/y", true),
        ("~/a/*.pub", "/h/a/k.pub", true),
        ("~/a/*.pub", "/h/a/b/k.pub", false),
        ("~/a/*", "/h/a", false),
        ("**/*.key", "/x/y/.é.key", true),
        ("**/a/b", "/a/a/b/c", true),
        ("./**/t/**/?.rs", "/h/w/t/x/t/é.rs", true),
        ("./*.{pem,key}", "/h/w/a.key", true),
        ("./[!a-c]x", "/h/w/bx", false),
        (r"./\[id\]", "/h/w/[id]", true),
        ("/", "/anything", true),
    ] {
        assert_eq!(
            pattern(text).matches(Path::new(path)),
            expected,
            "{text} on {path}"
        );
    }
}

#[test]
fn patterns_agree_with_globset() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut path = |names: &[&str]| -> String {
        (0..rng.usize(1..5))
            .map(|_| format!("/{}", names[rng.usize(..names.len())]))
            .collect()
    };
    for _ in 0..300 {
        let text = path(&["a", "b", "*", "a*b", "?", "**", "{a,ab}", "[ab]*"]) + "/*";
        let oracle = globset::GlobBuilder::new(&text)
            .literal_separator(true)
            .build()
            .unwrap()
            .compile_matcher();
        for _ in 0..20 {
            let path = PathBuf::from(path(&["a", "b", "ab", "abb", "c"]));
            let expected = path
                .ancestors()
                .any(|dir| dir.parent().is_some() && oracle.is_match(dir));
            assert_eq!(
                pattern(&text).matches(&path),
                expected,
                "{text} on {path:?}"
            );
        }
    }
}

#[test]
fn unclear_patterns_are_errors() {
    for text in [
        "",
        "src",
        "$HOME/x",
        "~root/x",
        "./a**",
        "./[a",
        "./{a,b/c}",
        "./*/../x",
    ] {
        assert!(PathPattern::parse(text, &places()).is_err(), "{text}");
    }
}

#[cfg(unix)]
#[test]
fn a_symlink_in_the_workspace_widens_a_denial_but_not_a_grant() {
    let dir = tempfile::tempdir().unwrap();
    let home = dir.path().canonicalize().unwrap();
    let places = Places {
        workspace: home.join("w"),
        home: home.clone(),
    };
    std::fs::create_dir(&places.workspace).unwrap();
    for link in ["w/link", "link"] {
        std::os::unix::fs::symlink(home.join("real"), home.join(link)).unwrap();
    }
    let file = home.join("real/file");
    let planted = PathPattern::parse("./link/**", &places).unwrap();
    assert!(planted.reaches(&file) && !planted.matches(&file));
    assert!(
        PathPattern::parse("~/link/**", &places)
            .unwrap()
            .matches(&file)
    );
}

#[test]
fn secrets_are_neither_read_nor_written() {
    let grant = grant(&[], &["/**"]);
    for path in [
        "/h/w/.env",
        "/h/w/.ENV",
        "/h/w/a/.env.local",
        "/h/w/.env.example.bak",
        "/h/w/.env/production",
        "/h/w/.dev.vars.staging",
        "/h/w/a/Prod.ENV",
        "/h/w/example.com.env",
        "/h/.ssh/config",
        "/h/w/deploy/id_rsa",
        "/h/.aws/config",
        "/h/.cargo/credentials.toml",
        "/etc/shadow",
        "/etc/ssh/ssh_host_rsa_key",
        "/h/w/.claude/worktrees/a/.env",
    ] {
        assert!(
            is_protected(&grant, path, Read) && is_protected(&grant, path, Write),
            "{path}"
        );
    }
}

#[test]
fn what_the_host_runs_is_read_but_not_written() {
    let grant = grant(&[], &["/**"]);
    for path in [
        "/h/w/.git/hooks/pre-commit",
        "/h/w/.git/hooks",
        "/h/w/a/.git/config",
        "/h/w/.git/commondir",
        "/h/w/.git/modules/a/b/hooks/x",
        "/h/w/.git/worktrees/a/config.worktree",
        "/h/w/.claude/settings.json",
        "/h/w/.claude/worktrees/a/.mcp.json",
        "/h/w/.vscode/tasks.json",
        "/h/w/.envrc",
        "/h/.bashrc",
        "/h/.config/git/config",
        "/h/w/node_modules/a/.git/config",
    ] {
        assert!(
            !is_protected(&grant, path, Read) && is_protected(&grant, path, Write),
            "{path}"
        );
    }
}

#[test]
fn look_alikes_are_ordinary_files() {
    let grant = grant(&[], &[]);
    for path in [
        ".env.example",
        ".env.local.sample",
        ".environment",
        ".dev.vars.example",
        ".flaskenv/bin/python",
        "app-sample.env",
        "vite.env.ts",
        "x.env/a",
        ".git/refs/heads/prod.env",
        ".env/bin/python",
        "id_rsa.pub",
        "src/hooks/a",
        ".git/hooks/update.sample",
        ".git/refs/heads/config",
        ".git/modules/hooks/HEAD",
        ".git/modules/a/refs/heads/hooks/x",
        ".claude/worktrees/a/b",
        "node_modules/a/.vscode/tasks.json",
    ] {
        assert_eq!(
            grant.path(&Path::new("/h/w").join(path), Write),
            Ruling::Granted,
            "{path}"
        );
    }
}

#[test]
fn an_env_files_ending_counts_only_where_nothing_else_decides() {
    let grant = grant(&["~"], &[]);
    let rule = |path, access| grant.path(Path::new(path), access);
    assert_eq!(rule("/usr/lib/go/go.env", Read), Ruling::Unmentioned);
    assert_eq!(
        rule("/h/b/a.env", Read),
        Ruling::Protected(protected::ENV_FILE)
    );
    assert_eq!(rule("/h/.aws/a.env", Read), rule("/h/.aws/a", Read));
    assert_eq!(
        rule("/h/w/.claude/a.env", Write),
        rule("/h/w/.claude/a", Write)
    );
}

#[test]
fn only_naming_a_protected_path_lifts_it() {
    let named = grant(
        &["./.env.test", "~/.ssh/known_hosts", "~/.aws/**", "~"],
        &["./.claude"],
    );
    assert!(!is_protected(&named, "/h/w/.env.test", Read));
    assert!(!is_protected(&named, "/h/.ssh/known_hosts", Read));
    assert!(!is_protected(&named, "/h/w/.claude/settings.json", Write));
    assert!(is_protected(&named, "/h/w/.env.test", Write));
    for path in ["/h/.ssh/id_rsa", "/h/.aws/config", "/h/w/.claude/.env"] {
        assert!(is_protected(&named, path, Read), "{path}");
    }
    let plain = grant(&["~/sdk"], &[]);
    assert!(named.has_privilege_beyond(&plain) && !plain.has_privilege_beyond(&named));
}

#[test]
fn nothing_lifts_toolgates_own_files() {
    let mut grant = grant(&[], &["./log", "./log.1", "./a/.toolgate"]);
    let own = OwnFiles {
        logs: vec!["/h/w/log".into()],
        ..OwnFiles::default()
    };
    grant.denials = Arc::new(Denials {
        own,
        ..Denials::default()
    });
    for path in ["/h/w/log", "/h/w/log.1", "/h/w/a/.toolgate/policy"] {
        assert_eq!(grant.path(Path::new(path), Write), Ruling::Own, "{path}");
    }
    assert_eq!(grant.path(Path::new("/h/w/logo"), Write), Ruling::Granted);
}

#[test]
fn a_pattern_passes_through_the_directories_that_it_names() {
    for (text, dir, expected) in [
        ("./a/b", "/h/w/a", true),
        ("./a/*/key", "/h/w/a/b", true),
        ("./a/*/key", "/h/w/c", false),
        ("**/certs/key", "/x/certs", true),
        ("**/*.key", "/x/certs", false),
    ] {
        assert_eq!(
            pattern(text).passes_through(Path::new(dir), Case::Exact),
            expected,
            "{text} and {dir}"
        );
    }
}

#[test]
fn a_union_is_named_for_its_members() {
    let readonly = Grant::builtin(Base::Readonly, places().into(), Arc::default());
    let build = Grant {
        name: "build".into(),
        env: vec!["A_*_Z".into()],
        ..grant(&[], &[])
    };
    assert_eq!(readonly.union(&readonly).name, "readonly");
    let all = readonly.union(&build).union(&grant(&[], &[])).union(&build);
    assert_eq!(
        (all.name.as_str(), all.base),
        ("build+workspace", Base::Workspace)
    );
    assert!(all.passes_variable("A_B_Z") && !all.passes_variable("A_Z"));
}

#[test]
fn every_name_protected_at_any_depth_passes_the_quick_test() {
    let mut paths = protected::ANYWHERE.iter().flat_map(|group| group.paths);
    assert!(
        paths
            .all(|path| protected::may_start_with(path.as_bytes()) && path.split('/').count() <= 2)
    );
}

#[test]
fn where_case_is_ignored_denials_and_protections_hold_in_any_case() {
    let denial = |text| Denial {
        patterns: vec![pattern(text)],
        except: Vec::new(),
        rule: crate::Rule {
            file: "policy".into(),
            line: 1,
            text: "deny read".into(),
            because: None,
        },
    };
    let denials = Denials {
        read: ["./certs", "**/*.KEY", "./Straße/[a-c]*"]
            .map(denial)
            .into(),
        own: OwnFiles {
            frozen: vec!["/h/w/team.policy".into()],
            ..OwnFiles::default()
        },
        ..Denials::default()
    };
    let grant = Grant {
        denials: denials.into(),
        ..grant(&[], &[])
    };
    for name in [
        "CERTS/a",
        "d/a.key",
        "STRASSE/Bx",
        "Team.Policy",
        ".ſſh/config",
    ] {
        let rule = |case| grant.rule(&Path::new("/h/w").join(name), false, Write, case);
        assert!(
            rule(Case::Exact) == Ruling::Granted && rule(Case::Ignored) != Ruling::Granted,
            "{name}"
        );
    }
}

#[test]
fn a_directory_ignores_case_if_both_spellings_are_one_file() {
    let scratch = tempfile::tempdir().unwrap();
    let workspace = scratch.path().canonicalize().unwrap();
    let places = Places {
        workspace: workspace.clone(),
        home: "/h".into(),
    };
    let (pattern, other) = (
        PathPattern::parse("./key", &places).unwrap(),
        workspace.join("KEY"),
    );
    std::fs::write(workspace.join("key"), "").unwrap();
    assert!(!pattern.reaches(&other));
    std::fs::hard_link(workspace.join("key"), &other).unwrap();
    assert!(pattern.reaches(&other) && !pattern.matches(&other));
}
