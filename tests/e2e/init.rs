//! The policy that `toolgate init` writes.

use serde_json::json;

use crate::support::{TOOLGATE, World};

fn verdict(world: &World, line: &str) -> String {
    let out = world.cli(&["check", line]).out;
    out.split(':').next().unwrap().to_owned()
}

#[test]
fn ordinary_work_runs_unasked_and_what_leaves_the_machine_asks() {
    let world = World::new();
    world.write("package.json", "{}");
    world.cli(&["init"]);
    let mut gate = world.gate_answering(None, false);
    for line in [
        "mkdir src && echo 'print(1)' >src/a.py && python3 src/a.py | tail -1",
        "export MODE=test; for f in src/*.py; do cp \"$f\" \"$f.bak\"; done; rm src/*.bak",
        "git checkout -qb topic && git add src && git commit -qm \"$(echo work)\" && git reset -q --hard HEAD~",
    ] {
        assert!(!gate.bash(line).is_error, "{line}");
    }
    assert!(
        !gate
            .call("Write", json!({"file_path": "b.txt", "content": "b"}))
            .is_error
    );
    assert!(gate.asked.is_empty());
    for line in [
        "git push",
        "npm publish",
        "make deploy",
        "./ship.sh git push",
        "kubectl delete pod a",
    ] {
        assert_eq!(verdict(&world, line), "ask", "{line}");
    }
    assert!(
        gate.call(
            "Write",
            json!({"file_path": world.outside.join("x"), "content": ""})
        )
        .denied()
    );
    assert!(
        gate.call(
            "Bash",
            json!({"command": "true", "dangerouslyDisableSandbox": true})
        )
        .denied()
    );
}

#[test]
fn a_repository_cannot_have_the_policy_written_elsewhere_by_a_symlink() {
    let world = World::new();
    std::os::unix::fs::symlink(&world.outside, world.work.join(".toolgate")).unwrap();
    let done = world.cli(&["init"]);
    assert!(done.err.contains("is a symlink"), "{done:?}");
    assert!(!world.has(".toolgate/policy"));
}

#[test]
fn the_tools_own_registries_are_granted_for_downloads_and_shown() {
    let mut world = World::new();
    world.write("web/package.json", "{}");
    world.write(".npmrc", "\u{feff}; registry=https://old.example.com\r\nregistry = \"https://me:pw@npm.example.com/r/\"\r\n@a:registry=http://10.0.0.7/\r\n@b:registry=https://*/\r\n");
    world.write(
        "requirements.txt",
        "--extra-index-url https://extra.example.com/simple\nhttps://wheel.example.com/a.whl\n",
    );
    world.write("pyproject.toml", "[project.urls]\nurl = \"https://home.example.com\"\n[[tool.uv.index]]\nurl = \"https://uv.example.com\"\n");
    world.write(
        "../.config/pip/pip.conf",
        "[global]\nindex-url =\n    http://127.0.0.1:3141/simple\n",
    );
    world.write("../.npmrc", "//npm.example.com/r/:_authToken=dummy\n");
    world.write("Cargo.toml", "");
    world.write(
        ".cargo/config.toml",
        "[source.mirror]\nregistry = \"sparse+https://crates.example.com/\"\n",
    );
    world.write("go.mod", "");
    world
        .env
        .insert("GOPROXY".into(), "http://127.0.0.1:3000,direct".into());
    world.sh("git add web; git remote add origin git@git.example.com:a/b.git; git remote add b https://me:pw@code.example.com/b");
    let done = world.cli(&["init"]);
    assert!(
        done.out.contains("npm.example.com:443\" (named in .npmrc)")
            && done.out.contains("left out: 10.0.0.7"),
        "{done:?}"
    );
    insta::assert_snapshot!(world.read(".toolgate/policy"));
    world.cli(&["trust"]);
    for args in [
        &["policy", "test"][..],
        &["policy", "lint"],
        &["policy", "fmt", "--check"],
    ] {
        let done = world.cli(args);
        assert_eq!(done.status, Some(0), "{done:?}");
    }
}

#[test]
fn a_registry_that_only_the_repository_names_waits_for_the_user() {
    let (mirror, public) = ("http://127.0.0.1:4873", "https://registry.npmjs.org");
    for (named, users, expected) in [
        (mirror, public, "ask"),
        (mirror, mirror, "allow"),
        (public, mirror, "allow"),
    ] {
        let world = World::new();
        world.write("package.json", "{}");
        world.write(".npmrc", format!("registry={named}"));
        world.write("../.npmrc", format!("registry={users}"));
        let said = world.cli(&["init"]).out;
        assert_eq!(verdict(&world, "make"), expected, "{said}");
        assert_eq!(
            said.contains("own files name \"127.0.0.1:4873\""),
            expected == "ask"
        );
        world.cli(&["trust"]);
        assert_eq!(verdict(&world, "make"), "allow");
    }
}

#[test]
fn each_tracked_project_has_the_registry_of_its_own_folder() {
    for has_second in [false, true] {
        let world = World::new();
        world.write("web/app/package.json", "{}");
        world.write("web/.npmrc", "registry=https://npm.corp.test");
        if has_second {
            world.write("site/package.json", "{}");
        }
        world.sh("git add '*package.json'");
        let said = world.cli(&["init"]).out;
        assert!(
            said.contains("\"npm.corp.test:443\" (named in web/.npmrc)"),
            "{said}"
        );
        assert!(said.contains("did NOT trust"), "{said}");
        assert_eq!(said.contains("(the default)"), has_second, "{said}");
    }
}

#[test]
fn the_advice_on_importing_leaves_a_policy_that_loads() {
    let world = World::new();
    let permissions = json!({"defaultMode": "dontAsk", "deny": ["Bash(make:*)"]});
    world.write(
        ".claude/settings.json",
        json!({"permissions": permissions}).to_string(),
    );
    let said = world.cli(&["init"]).out;
    let (_, advice) = said.split_once("Claude Code rules:").unwrap();
    let (advice, _) = advice.split_once("toolgate trust").unwrap();
    world.sh(&advice.replace("toolgate policy", &format!("{TOOLGATE} policy")));
    assert_eq!(world.cli(&["trust"]).status, Some(0));
    assert_eq!(
        [verdict(&world, "make a"), verdict(&world, "cc")],
        ["deny", "allow"]
    );
}
