//! Env files under other names than `.env`: by their endings, and through links.

use serde_json::json;

use crate::support::{ALLOW, SECRET, TOOLGATE, World, finish};
use crate::workspace::works;

const COMMIT: &str = "9fceb02d0ae598e95dc970b74767f19372d61af8";

/// Runs a script that must need no refusal, no stand-in and no held change.
fn is_ordinary(world: &World, script: &str) -> String {
    let reply = works(world, script);
    let is_none = |key: &str| reply.meta[key].as_array().is_none_or(Vec::is_empty);
    assert!(is_none("held") && is_none("stand_ins"), "{reply:?}");
    reply.text
}

#[test]
fn other_common_names_get_stand_ins_and_stay_out_of_commits() {
    let world = World::new();
    let private = [
        "prod.env",
        "secrets.env~",
        "a/docker.env",
        "a/DB.ENV.bak",
        ".dev.vars",
        "a/.dev.vars.staging",
        ".flaskenv",
    ];
    for name in private {
        world.write(name, "SMTP=hunter2\n");
    }
    world.write("a/b/mail.env", "PASSWORD=hunter2\n");
    let open = ".dev.vars.example\na/example.env\nprod.sample.env\nvite.env.ts\nx.env/a\n";
    for name in open.lines() {
        world.write(name, "PASSWORD=changeme\n");
    }
    let script = "grep -rhE 'SMTP|PASSWORD' .; tar c . | cat >$TMPDIR/t; cp -r . $TMPDIR/c; grep -ra hunter2 $TMPDIR || :
        git add -A; mv a moved; git add -A; mv moved a; git add -A";
    let text = works(&world, script).text;
    assert_eq!(text.matches("SMTP=").count(), private.len(), "{text}");
    assert_eq!(text.matches("=changeme").count(), 5, "{text}");
    assert!(!text.contains("hunter2"), "{text}");
    assert_eq!(world.sh("git diff --cached --name-only"), open);

    let mut gate = world.gate(ALLOW);
    for line in [
        "git add -f a/docker.env",
        "mv prod.env out",
        "ln prod.env out",
    ] {
        assert!(gate.bash(line).is_error, "{line}");
    }
    assert!(gate.bash("sed -i 1iA=1 prod.env").held("prod.env"));
    assert_eq!(world.read("prod.env"), "SMTP=hunter2\n");
}

#[test]
fn a_tracked_one_with_secrets_reads_as_git_has_it() {
    for index in ["--index-version 2", "--split-index"] {
        let world = World::new();
        world.write("a/docker.env", "PASSWORD=postgres\n");
        world.sh(&format!(
            "git add -A; git commit -qm a; git update-index {index}"
        ));
        world.write("a/docker.env", format!("PASSWORD={SECRET}\n"));
        let script = "git diff --exit-code; git add -A; git diff --cached --exit-code; git clone -q . copy; git -C copy diff --exit-code; cat copy/a/*";
        assert_eq!(is_ordinary(&world, script), "PASSWORD=postgres\n");
        assert!(!works(&world, "cat a/docker.env").text.contains(SECRET));
        assert_eq!(world.sh("git show :a/docker.env"), "PASSWORD=postgres\n");
    }
}

#[test]
fn one_with_nothing_to_hide_is_read_changed_and_committed_like_any_file() {
    let world = World::new();
    let facts = format!("# pinned\nNODE=20.11.0\nCOMMIT={COMMIT}\n");
    for name in ["versions.env", "out/build.env", "ci/new.env"] {
        world.write(name, &facts);
    }
    world.sh("ln -s out/build.env link.env; ln out/build.env out/hard.env; git add versions.env; git commit -qm a
        git checkout -qb other; echo GO=1.22.1 >>versions.env; git commit -qam b; git checkout -q main");
    assert_eq!(is_ordinary(&world, "cat link.env"), facts);
    is_ordinary(
        &world,
        "git checkout -q other; sed -i s/20.11/22.12/ versions.env; git add versions.env ci; git commit -qm c
        echo ID=x7 >out/build.env; rm -r out; git branch fix/prod.env",
    );
    let committed = world.sh("git show --format= --name-only; git grep -h NODE HEAD versions.env");
    assert_eq!(committed, "ci/new.env\nversions.env\nNODE=22.12.0\n");
}

#[test]
fn what_builds_and_packages_write_under_such_names_stays_theirs() {
    let world = World::new();
    world.write("node_modules/p/prod.env", "PASSWORD=fixture\n");
    world.write("build.env", "ID=1\n");
    world.sh("touch -d '1 hour ago' build.env; touch -d '1 min ago' stamp");
    let script = "echo ID=2 >build.env; [ build.env -nt stamp ]
        echo PASSWORD=made >prod.env; cat prod.env node_modules/p/prod.env; rm -r node_modules";
    assert_eq!(
        is_ordinary(&world, script),
        "PASSWORD=made\nPASSWORD=fixture\n"
    );
    world.write("prod.env", "PASSWORD=hunter2\n");
    assert!(!works(&world, "cat prod.env").text.contains("hunter2"));
}

#[test]
fn a_guarded_agent_opens_only_the_plain_ones_and_its_edit_can_be_undone() {
    let world = World::new();
    world.write("build.env", "NODE=20.11.0\n");
    world.write("mail.env", "PASSWORD=hunter2\n");
    world.write("../.config/toolgate/policy", ALLOW);
    let hook = |event: &str, tool: &str, file: &str| {
        let input = json!({"file_path": world.work.join(file), "content": ""});
        let event = json!({"hook_event_name": event, "session_id": "s", "tool_use_id": file, "cwd": world.work,
            "tool_name": tool, "tool_input": input});
        finish(world.command(TOOLGATE).arg("hook"), event.to_string()).out
    };
    for (tool, file, verdict) in [
        ("Read", "build.env", "\"allow\""),
        ("Read", "mail.env", "\"deny\""),
        ("Write", "mail.env", "\"deny\""),
        ("Write", "build.env", "\"allow\""),
    ] {
        let answer = hook("PreToolUse", tool, file);
        assert!(answer.contains(verdict), "{tool} {file}: {answer}");
    }
    world.write("build.env", "PASSWORD=new\n");
    hook("PostToolUse", "Write", "build.env");
    let undone = world.cli(&["undo"]);
    assert_eq!(world.read("build.env"), "NODE=20.11.0\n", "{undone:?}");
}

#[test]
fn what_a_nested_env_file_links_to_is_hidden_from_the_first_read() {
    let world = World::new();
    for name in ["conf/prod", "conf/web.conf", "conf/data.txt", "conf/free"] {
        let password = if name == "conf/free" {
            "open"
        } else {
            "hunter2"
        };
        world.write(name, format!("# keys\nPASSWORD={password}\n"));
    }
    world.sh("mkdir -p apps/web; cd apps/web; ln -s ../../conf/prod .env; ln -s ../../conf/web.conf .env.local
        ln ../../conf/data.txt .env.test; ln ../../.env .env.ci");
    for name in ["conf/prod", "conf/web.conf", ".env", "apps/web/.env.ci"] {
        let text = works(&world, &format!("cat {name}")).text;
        assert!(
            text.contains("Read as") && !text.contains("hunter2"),
            "{text}"
        );
    }
    let mut gate = world.gate_answering(None, false);
    assert!(gate.bash("cat conf/data.txt").refused("read", "data.txt"));
    let grep = json!({"pattern": "PASSWORD", "path": "conf", "output_mode": "content"});
    let found = gate.call("Grep", grep).text;
    assert!(
        found.contains("=open") && !found.contains("hunter2"),
        "{found}"
    );
}

#[test]
fn git_commits_no_stand_in_for_the_target_of_a_link() {
    let world = World::new();
    world.sh("mkdir conf app; echo PASSWORD=public >conf/dev; git add -A; git commit -qm a; touch -d '1 min' conf/dev
        echo PASSWORD=hunter2 >conf/prod; ln -s ../conf/dev app/.env; ln -s conf/prod .env.local");
    is_ordinary(&world, "git diff --exit-code");
    world.write("conf/dev", "PASSWORD=public\nTOKEN=hunter2\n");
    is_ordinary(&world, "git add -A");
    assert_eq!(world.sh("git diff --cached --name-only"), "");
}

#[test]
fn a_link_between_plain_ones_is_made_and_removed_like_any_link() {
    let world = World::new();
    world.sh("echo A=1 >b.env; echo A=2 >c.env; ln -s b.env a.env; git add -A; git commit -qm a");
    let script = "git clone -q . copy; git -C copy diff --exit-code; cat copy/a.env
        ln -sf c.env a.env; cat a.env; ln -s later.env early.env";
    assert_eq!(is_ordinary(&world, script), "A=1\nA=2\n");
    let inode = world.sh("stat -c %i copy");
    is_ordinary(&world, "mv copy moved");
    assert_eq!(world.sh("stat -c %i moved"), inode);
    is_ordinary(&world, "echo A=3 >later.env; rm -rf moved early.env");
}

#[test]
fn a_link_that_hides_a_secret_stays_and_none_leads_one_to_another_name() {
    let world = World::new();
    world.sh("mkdir d; cd d; echo SMTP=hunter2 >a.env; echo A=1 >b.env; ln -s a.env prod.env; ln -s b.env dev.env");
    let script = "cd d; rm prod.env; mv prod.env x; ln -sf b.env prod.env; cat a.env x
        ln -sf notes.txt dev.env; ln -s notes.txt local.env";
    let reply = world.gate(ALLOW).bash(script);
    assert!(!reply.text.contains("hunter2"), "{reply:?}");
    let links = world.sh("find d -name '*.env' -type l -printf '%f %l\\n' | sort");
    assert_eq!(links, "dev.env b.env\nprod.env a.env\n", "{reply:?}");
}

#[test]
fn a_link_does_not_tell_whether_a_denied_one_is_plain() {
    let world = World::new();
    world.sh("echo A=1 >b.env; ln -s b.env a.env");
    let policy = "default allow\ndeny read \"./b.env\"";
    let reply = world.gate(policy).bash("rm a.env");
    assert_eq!(world.sh("readlink a.env"), "b.env\n", "{reply:?}");
}

#[test]
fn a_plain_one_can_be_run() {
    let world = World::new();
    world.sh("printf '#!/bin/sh\\necho ran\\n' >setup.env; chmod +x setup.env");
    assert_eq!(is_ordinary(&world, "./setup.env"), "ran\n");
}

#[test]
fn a_hard_link_to_a_key_gets_no_stand_in_whatever_other_names_it_has() {
    let world = World::new();
    world.sh("echo PASSWORD=hunter2 >a.env; mkdir d; ln a.env b.env; ln a.env d/id_rsa");
    let reply = world.gate(ALLOW).bash("cat a.env b.env");
    assert!(!reply.text.contains("PASSWORD="), "{reply:?}");
}
