//! What an undo puts back, and what it leaves alone.

use serde_json::json;

use super::{assert_has, change, cli, configure, fails, furnished, listed, look, said};
use crate::support::{ALLOW, World};

#[test]
fn a_command_is_taken_back_and_so_is_its_undo() {
    let world = furnished();
    let before = look(&world);
    for line in [
        "rm -rf src data notes link",
        "git reset -q --hard HEAD~1",
        "git clean -qfdx -e .env",
        "find src -type f | xargs sed -i s/1/x/",
        "mv src lib; mkdir src; mv notes lib/a.c",
        "echo more >>data/rows; chmod 600 go; ln -sfn go link",
    ] {
        change(&world, line);
        let after = look(&world);
        assert_has(&said(&world, "undo --dry-run"), &["Would undo", "restore"]);
        assert!(after != before && look(&world) == after, "{line}");
        said(&world, "undo");
        assert_eq!(look(&world), before, "{line}");
        said(
            &world,
            &format!("undo {}", listed(&world)[0]["id"].as_str().unwrap()),
        );
        assert_eq!(look(&world), after, "{line}");
        said(&world, "undo");
        assert_eq!(look(&world), before, "{line}");
    }
    fails(&world, "undo", "nothing to undo");
    said(&world, "audit verify");
}

#[test]
fn a_session_is_taken_back_whole_with_its_edits_and_its_plugins_writes() {
    let world = furnished();
    let probe = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/plugins/probe");
    assert_eq!(world.cli(&["plugin", "add", probe]).status, Some(0));
    change(&world, "touch earlier");
    let before = look(&world);
    let mut gate = world.gate("default allow\nallow plugin__probe in workspace\n");
    let edit = json!({"file_path": "a.txt", "old_string": "hello", "new_string": "bye"});
    for reply in [
        gate.call("Edit", edit),
        gate.call(
            "Write",
            json!({"file_path": "new/deep/file", "content": "x"}),
        ),
        gate.call("plugin__probe", json!({"do": "write notes"})),
        gate.bash("mv a.txt new/; echo more >>notes"),
    ] {
        assert!(reply.meta["change"].is_string(), "{reply:?}");
    }
    gate.close();
    let session = listed(&world)[0]["session"].take();
    said(
        &world,
        &format!("undo --session {}", session.as_str().unwrap()),
    );
    assert_eq!(look(&world), before);
}

#[test]
fn a_later_edit_stops_it_unless_that_is_skipped_or_overwritten() {
    let world = World::new();
    let id = change(&world, "echo 1 >>a.txt; mkdir made; touch other");
    world.sh("echo mine >>a.txt; touch made/mine");
    let edited = look(&world);
    fails(&world, "undo", "a.txt: it has changed since");
    fails(
        &world,
        "undo --dry-run",
        "made: it holds files that are not the call's",
    );
    assert_eq!(look(&world), edited);

    assert_has(&said(&world, "undo --skip-conflicts"), &["leave    a.txt"]);
    assert!(!world.has("other") && world.read("a.txt") == "hello\n1\nmine\n");

    let forced = cli(&world, &format!("undo {id} --force"));
    assert!(
        forced.status == Some(1) && forced.out.contains("leave    made"),
        "{forced:?}"
    );
    assert!(world.has("made/mine") && world.read("a.txt") == "hello\n");
    said(
        &world,
        &format!("undo {}", listed(&world)[0]["id"].as_str().unwrap()),
    );
    assert_eq!(world.read("a.txt"), "hello\n1\nmine\n");
}

#[test]
fn two_calls_on_one_file_go_back_newest_first() {
    let world = World::new();
    let [first, second] = ["echo 1 >>a.txt", "echo 2 >>a.txt"].map(|line| change(&world, line));
    fails(&world, &format!("undo {first}"), "a.txt");
    said(&world, &format!("undo {second}"));
    fails(&world, &format!("undo {second}"), "undone already");
    said(&world, &format!("undo {}", &first[..6]));
    assert_eq!(world.read("a.txt"), "hello\n");
    fails(&world, "undo 0123456789abc", "no change");
}

#[test]
fn a_file_that_a_job_holds_open_waits_for_the_job() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let job = "exec 3>>a.txt; echo early >&3; echo >begun; until [ -e ../project/go ]; do sleep 0.02; done; echo late >&3";
    gate.call("Bash", json!({"command": job, "run_in_background": true}));
    world.wait_for_line("begun");
    gate.bash("echo between >>a.txt");
    fails(&world, "undo", "still has it open");
    world.write("go", "");
    gate.notification();
    assert_eq!(world.read("a.txt"), "hello\nearly\nbetween\nlate\n");
    fails(&world, "undo", "another call changed it too");
    let session = listed(&world)[0]["session"].take();
    said(
        &world,
        &format!("undo --session {}", session.as_str().unwrap()),
    );
    assert_eq!(world.read("a.txt"), "hello\n");
}

#[test]
fn hard_links_come_back_as_one_file_and_a_survivor_cannot_spoil_what_is_kept() {
    let world = World::new();
    world.sh("ln a.txt twin");
    change(&world, "rm a.txt twin");
    said(&world, "undo");
    assert_eq!(world.sh("stat -c %h a.txt; cat twin"), "2\nhello\n");

    change(&world, "echo more >>twin");
    said(&world, "undo");
    assert_eq!(world.sh("cat a.txt twin"), "hello\nhello\n");

    world.sh("ln -f a.txt twin");
    change(&world, "rm twin");
    world.sh("echo mine >>a.txt");
    said(&world, "undo");
    assert_eq!(world.sh("cat a.txt twin"), "hello\nmine\nhello\n");
}

#[test]
fn the_store_may_be_on_another_file_system() {
    let (mut world, memory) = (furnished(), tempfile::tempdir_in("/dev/shm").unwrap());
    world
        .env
        .insert("XDG_STATE_HOME".into(), memory.path().into());
    let before = look(&world);
    change(&world, "rm -rf src data notes");
    assert!(memory.path().join("toolgate/journal").exists());
    said(&world, "undo");
    assert_eq!(look(&world), before);
}

#[test]
fn a_planted_marker_exempts_nothing() {
    let world = furnished();
    let before = look(&world);
    for lines in [
        &["touch data/CACHEDIR.TAG; : >data/rows"][..],
        &["touch data/CACHEDIR.TAG", ": >data/rows"],
        &["mkdir t; touch t/CACHEDIR.TAG; mv data/rows t", ": >t/rows"],
        &["mv data node_modules", ": >node_modules/rows"],
    ] {
        lines.iter().for_each(|line| drop(change(&world, line)));
        lines.iter().for_each(|_| drop(said(&world, "undo")));
        assert_eq!(look(&world), before, "{lines:?}");
    }
}

#[test]
fn no_link_or_move_makes_a_file_one_that_can_be_lost_in_silence() {
    let world = World::new();
    // The marker is as old as its folder, and both are older than a tool's would be.
    world.sh("mkdir src; touch src/old; sleep 0.05; seq 9000 >src/rows; sleep 2.1");
    configure(&world, "max_bytes = 4000");
    for line in [
        "mv src node_modules",
        "mv node_modules src; ln src/old src/CACHEDIR.TAG",
    ] {
        let reply = world.gate(ALLOW).bash(line);
        assert_eq!(
            reply.text.contains("cannot be wholly undone"),
            !line.contains("ln")
        );
    }
    let reply = world.gate(ALLOW).bash(": >src/rows");
    assert_has(&reply.text, &["cannot be wholly undone"]);
}

#[test]
fn a_moved_file_stays_where_it_is_if_it_cannot_go_back() {
    let world = World::new();
    change(&world, "mv a.txt b.txt; touch other");
    world.write("a.txt", "mine\n");
    assert_has(&said(&world, "undo --skip-conflicts"), &["only copy"]);
    assert!(world.sh("cat a.txt b.txt") == "mine\nhello\n" && !world.has("other"));

    change(&world, "mv b.txt c.txt");
    world.sh("echo more >>c.txt");
    assert_eq!(cli(&world, "undo --force").status, Some(1));
    assert_eq!(world.read("c.txt"), "hello\nmore\n");
}

#[test]
fn a_file_that_you_make_while_a_call_runs_is_not_the_calls() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let job = "touch gone; rm gone; : <>a.txt; echo >begun; until [ -e go ]; do sleep 0.02; done";
    gate.call("Bash", json!({"command": job, "run_in_background": true}));
    world.wait_for_line("begun");
    world.sh("sleep 0.4; echo mine >gone; sed -i s/hello/edited/ a.txt; touch go");
    gate.notification();
    fails(&world, "undo", "it has changed since");
    said(&world, "undo --skip-conflicts");
    assert!(world.sh("cat gone a.txt") == "mine\nedited\n" && !world.has("begun"));
}

#[test]
fn a_call_is_not_taken_back_over_what_an_earlier_job_wrote_meanwhile() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let job = "echo >begun; until [ -e go ]; do sleep 0.02; done; echo job >>a.txt; echo >done";
    gate.call("Bash", json!({"command": job, "run_in_background": true}));
    world.wait_for_line("begun");
    let id = change(
        &world,
        "echo call >>a.txt; touch go; until [ -e done ]; do sleep 0.02; done",
    );
    gate.notification();
    fails(&world, &format!("undo {id}"), "another call changed it too");
}

#[test]
fn what_an_undo_overwrites_is_kept_even_with_the_journal_off() {
    let world = World::new();
    change(&world, "echo call >a.txt");
    configure(&world, "enabled = false");
    world.write("a.txt", "mine\n");
    said(&world, "undo --force");
    let undo = listed(&world)[0]["id"].take();
    said(&world, &format!("undo {}", undo.as_str().unwrap()));
    assert_eq!(world.read("a.txt"), "mine\n");
}

#[test]
fn a_large_file_whose_time_is_set_back_has_changed_all_the_same() {
    let world = World::new();
    world.sh("truncate -s 65M big; sleep 0.02");
    change(
        &world,
        "touch -r big $TMPDIR/t; echo x | dd of=big conv=notrunc; touch -r $TMPDIR/t big",
    );
    said(&world, "undo");
    assert_eq!(world.sh("head -c 1 big"), "\0");
    assert!(world.gate(ALLOW).bash(": <>big").meta["change"].is_null());
}

#[test]
fn a_second_name_that_takes_the_place_of_the_first_comes_back() {
    let world = World::new();
    world.sh("ln a.txt twin");
    change(&world, "rm a.txt; mv twin a.txt");
    said(&world, "undo");
    assert_eq!(world.sh("cat a.txt twin"), "hello\nhello\n");
}

#[test]
fn a_new_time_alone_is_no_change_of_content_and_stops_no_undo() {
    let world = furnished();
    let before = look(&world);
    change(&world, "mv notes moved");
    let touched = change(&world, "touch -c -d yesterday moved");
    assert!(said(&world, &format!("changes {touched}")).contains(" T moved"));
    change(&world, "touch -c moved go; echo new >made");
    world.sh("touch -d tomorrow go");
    for _ in 0..3 {
        said(&world, "undo");
    }
    assert_eq!(look(&world), before);
}

#[test]
fn a_folder_goes_back_and_forth_with_its_protected_files() {
    let world = furnished();
    world.sh(
        "mkdir -p app/.claude app/deep/.vscode lib; git init -q app/nested
        echo KEY=0123456789abcdef >app/.env; touch app/{.envrc,.claude/a,deep/.vscode/tasks.json}",
    );
    let before = look(&world);
    change(&world, "mv app/deep lib/deeper; mv app lib/moved");
    let after = look(&world);
    said(&world, "undo");
    assert_eq!(look(&world), before);
    said(
        &world,
        &format!("undo {}", listed(&world)[0]["id"].as_str().unwrap()),
    );
    assert_eq!(look(&world), after);
}

#[test]
fn a_folder_comes_back_that_was_made_anew() {
    let world = furnished();
    let before = look(&world);
    for refill in [
        "mv old/a.c src",
        "mkdir src/deep; rm -r old/deep",
        "mv go went; mkdir -m 0 go",
    ] {
        change(&world, &format!("mv src old; mkdir src; {refill}"));
        said(&world, "undo");
        assert_eq!(look(&world), before, "{refill}");
    }
}

#[test]
fn a_file_that_was_replaced_by_a_move_is_recognised_after_its_undo() {
    let world = furnished();
    let before = look(&world);
    change(&world, "touch -c -d yesterday notes");
    change(&world, "mv go notes");
    said(&world, "undo");
    said(&world, "undo");
    assert_eq!(look(&world), before);
}

#[test]
fn gits_objects_go_unless_later_work_may_need_them() {
    let commit = "echo $RANDOM >>y; git add y; git commit -qm y";
    for (line, mine, flags) in [
        ("echo x >y; git add y", "git commit -qm mine", ""),
        (commit, "git branch keep", ""),
        (commit, "git commit -qam mine", "--skip-conflicts"),
    ] {
        let world = furnished();
        change(&world, line);
        world.sh(mine);
        said(&world, &format!("undo {flags}"));
        world.sh("git fsck; git log --all -p");
    }
    let world = furnished();
    let objects = || world.sh("find .git/objects | sort");
    let before = objects();
    change(&world, commit);
    change(&world, &format!("{commit}; git tag last"));
    said(&world, "undo");
    said(&world, "undo");
    assert_eq!(objects(), before);
}

#[test]
fn an_env_file_comes_back_as_a_commands_own_or_as_the_users() {
    let world = World::new();
    let made = "API_KEY=made-by-a-command\n";
    change(&world, &format!("printf '{made}' >.env.test"));
    change(&world, "rm .env.test");
    said(&world, "undo");
    assert_eq!(world.run(ALLOW, "rev .env.test | rev").out, made);

    let edited = world.gate_answering(Some(ALLOW), true).bash("rm .env");
    assert!(!world.has(".env"), "{edited:?}");
    said(&world, "undo");
    let reply = world.gate(ALLOW).bash("cat .env");
    assert_eq!(reply.meta["stand_ins"].as_array().map(Vec::len), Some(1));
}
