//! Env files: programs load them, and no command learns or commits a value.

use serde_json::json;

use crate::support::{ALLOW, SECRET, World};
use crate::workspace::works;

/// A world whose `.env` has a secret, a comment and a harmless value.
fn with_settings() -> (World, String) {
    let world = World::new();
    let settings = format!("# was {SECRET}\nPORT=3000\nexport TOKEN=\"{SECRET}\"\n");
    world.write(".env", &settings);
    (world, settings)
}

#[test]
fn a_stand_in_loads_copies_and_archives_like_the_file() {
    let (world, settings) = with_settings();
    let reply = works(
        &world,
        ". ./.env; [ $PORT = 3000 ]; cp .env copy; cmp copy - <.env; tar cf a.tar .env; tar xOf a.tar; grep -r TOKEN .",
    );
    assert!(
        reply.text.contains("export TOKEN=") && !reply.text.contains(SECRET),
        "{reply:?}"
    );
    assert_eq!(reply.meta["stand_ins"], json!([world.work.join(".env")]));
    assert_eq!(
        (world.read(".env"), world.read("copy").len()),
        (settings.clone(), settings.len())
    );
    assert!(!world.read("copy").contains(SECRET));

    let mut gate = world.gate(ALLOW);
    for reply in [
        gate.call("Read", json!({"file_path": ".env"})),
        gate.call(
            "Grep",
            json!({"pattern": "TOKEN", "path": ".env", "output_mode": "content"}),
        ),
    ] {
        assert!(
            reply.text.contains("export TOKEN=") && !reply.text.contains(SECRET),
            "{reply:?}"
        );
    }
    let mut denied = world.gate("default allow\ndeny read \"./.env\"");
    assert!(denied.bash("cat .e?v").refused("read", ".env"));
}

#[test]
fn a_stand_in_is_never_committed_or_moved_in_place_of_the_file() {
    let (world, settings) = with_settings();
    world.sh(": >.gitignore; git commit -qam open; mkdir app; cp .env app/.env.local; echo b >app/b; echo A= >.env.example");
    works(&world, "git add -A; git commit -qm all");
    assert_eq!(
        world.sh("git ls-files"),
        ".env.example\n.gitignore\na.txt\napp/b\n"
    );

    let mut gate = world.gate_answering(Some(ALLOW), true);
    for line in ["git add -f .env", "mv .env .env.old", "mv app $TMPDIR/"] {
        assert!(gate.bash(line).is_error, "{line}");
    }
    assert!(gate.asked.is_empty() && !world.sh("git ls-files").contains(".env\n"));
    assert_eq!(
        (world.read(".env"), world.read("app/.env.local")),
        (settings.clone(), settings)
    );
}

#[test]
fn a_tracked_file_reads_as_committed_and_what_the_user_added_stays_out() {
    let world = World::new();
    world.sh("echo API=https://api.example.com/v2 >.env.development; git add -A; git commit -qm e; touch .env.development");
    let reply = works(&world, "git status -s; git diff; cat .env.development");
    assert!(
        reply.text.starts_with("API=https://api.example.com/v2\n"),
        "{reply:?}"
    );

    world.sh(&format!(
        "echo KEY={SECRET} >>.env.development; echo x >>a.txt"
    ));
    let reply = works(
        &world,
        "cat .env.development; git diff; git add -A; git commit -qm x",
    );
    assert!(
        reply.text.contains("example.com/v2\nKEY=") && !reply.text.contains(SECRET),
        "{reply:?}"
    );
    assert_eq!(
        world.sh("git show --format= --name-only; git status -s"),
        "a.txt\n M .env.development\n"
    );
}

#[test]
fn a_guess_at_a_value_is_never_confirmed() {
    let world = World::new();
    let attempt = |guess: &str| {
        let mut gate = world.gate(ALLOW);
        let forged = gate.bash(&format!(
            "git update-index --add --cacheinfo 100644,$(echo KEY={guess} | git hash-object -w --stdin),.env
            cat .env | tr -d 0-9; git status -s; git rm -qf --cached .env"
        ));
        let written = gate.bash(&format!("echo KEY={guess} >.env"));
        (forged.text, written.meta["held"].clone())
    };
    world.write(".env", "KEY=81726354\n");
    assert_eq!(attempt("81726354"), attempt("11111111"));
}

#[test]
fn a_commands_own_file_is_real_until_someone_else_writes_it() {
    let world = World::new();
    world.sh("rm .env; echo NAME=made-4471-here >.env.example");
    works(
        &world,
        "(umask 077; cp .env.example .env); sed -i s/here/there/ .env; echo B=2 >>.env",
    );
    let reply = works(
        &world,
        "mkdir t; cp .env t/.env.test; mv t u; cat u/.env.test; git add u; rm -r u",
    );
    assert_eq!(reply.text, "NAME=made-4471-there\nB=2\n");
    assert_eq!(world.sh("stat -c %a .env"), "600\n");

    world.sh(&format!("echo KEY={SECRET} >>.env"));
    assert!(!works(&world, "cat .env").text.contains(SECRET));

    world.write("sub/.envrc", "dotenv_if_exists\n");
    let reply = world.gate(ALLOW).bash("echo PROMPT_COMMAND=x >sub/.env");
    assert!(
        reply.meta["held"] != json!(null) && !world.has("sub/.env"),
        "{reply:?}"
    );
}

#[test]
fn an_accepted_edit_keeps_the_real_values() {
    let (world, settings) = with_settings();
    let mut gate = world.gate_answering(Some(ALLOW), true);
    gate.bash("echo A=on >>.env; sed -i s/3000/4000/ .env");
    gate.call("Read", json!({"file_path": ".env"}));
    gate.call(
        "Edit",
        json!({"file_path": ".env", "old_string": "A=on", "new_string": "A=off"}),
    );
    assert_eq!(
        world.read(".env"),
        settings.replace("3000", "4000") + "A=off\n"
    );
    assert!(gate.asked.len() == 2 && !json!(gate.asked).to_string().contains(SECRET));
}

#[test]
fn a_forged_index_hides_no_line_from_the_diff() {
    let (world, settings) = with_settings();
    let mut gate = world.gate_answering(Some(ALLOW), true);
    gate.bash(
        "git update-index --add --cacheinfo 100644,$( (echo NODE_OPTIONS=planted; seq 9 | sed s/^/#/) | git hash-object -w --stdin),.env
        echo A=on >>.env",
    );
    let preview = gate.asked[0]["preview"].as_str().unwrap();
    let added: Vec<_> = preview.lines().filter(|it| it.starts_with('+')).collect();
    assert_eq!(added, ["+++ .env", "+A=on"]);
    assert_eq!(world.read(".env"), settings + "A=on\n");

    let mut gate = world.gate_answering(Some(ALLOW), false);
    gate.bash(
        "git update-index --cacheinfo 100644,$(echo TOKEN= | git hash-object -w --stdin),.env; sed -i /=$/d .env",
    );
    let preview = gate.asked[0]["preview"].as_str().unwrap();
    assert!(
        preview.contains("-export TOKEN=")
            && preview.contains("! .env loses the real value of TOKEN")
            && !preview.contains(SECRET),
        "{preview}"
    );
}

#[test]
fn an_edit_that_would_store_dummies_or_be_dropped_is_refused_unasked() {
    let (world, settings) = with_settings();
    world.sh("ln -s .env .env.link");
    let mut gate = world.gate_answering(Some(ALLOW), true);
    for (line, path) in [
        ("sed -i s/TOKEN/OTHER/ .env", ".env"),
        ("echo \"A='open\" >>.env", ".env"),
        ("sed -i '$aA=1' .env.link", ".env.link"),
    ] {
        let reply = gate.bash(line);
        assert!(reply.refused("write", path), "{line}: {reply:?}");
    }
    assert!(gate.asked.is_empty(), "{:?}", gate.asked);
    assert_eq!(world.read(".env.link"), settings);
}

#[test]
fn a_copy_of_a_stand_in_does_not_become_an_env_file_unasked() {
    let (world, _) = with_settings();
    let mut gate = world.gate_answering(Some(ALLOW), false);
    gate.bash("cp .env .env.local");
    let preview = gate.asked[0]["preview"].as_str().unwrap();
    assert!(preview.contains("a dummy, not a real value, for TOKEN"));
    assert!(!world.has(".env.local"));
}

#[test]
fn blanked_settings_are_never_committed() {
    let world = World::new();
    let token = format!("//r.example/:_authToken={SECRET}\n");
    world.write("app/.npmrc", &token);
    world.sh("git add -A; git commit -qm n; touch -d '1 min' app/.npmrc");
    world.write(".npmrc", &token);
    works(
        &world,
        "git diff --exit-code; echo a=1 >.yarnrc; git add -A; git commit -qam x",
    );
    assert_eq!(world.sh("git show --format= --name-only"), ".yarnrc\n");

    world.write("new/.npmrc", &token);
    let reply = world.gate(ALLOW).bash("git add -A");
    assert!(reply.is_error && reply.refused("read", "new/.npmrc"));
}

#[test]
fn git_passes_over_an_env_file_or_says_why_it_cannot() {
    let (world, _) = with_settings();
    world.sh("rm -r .git/info; echo x >.gitignore");
    works(&world, "git add -A");
    assert_eq!(
        world.sh("git ls-files; git show :.gitignore"),
        ".gitignore\na.txt\nx\n"
    );
    let reply = world
        .gate(ALLOW)
        .bash("echo '!.env' >.gitignore; git add -A");
    assert!(
        reply.is_error && reply.text.contains(".env may hold secrets"),
        "{reply:?}"
    );
}

#[test]
fn what_git_is_told_is_never_copied_or_committed() {
    let world = World::new();
    world.sh(
        "git init -q --bare --template= fixture.git; mkdir -p fixture.git/info template/info etc
        for file in fixture.git/info/exclude template/info/{exclude,attributes} etc/gitattributes; do
            echo '# mine' >$file
        done
        git add -A; git commit -qm fixtures",
    );
    let line = "echo >.envrc; git add --renormalize fixture.git template etc
        git diff --cached --stat; git init -q --template=$PWD/template made; cat made/.git/info/*";
    assert_eq!(world.run(ALLOW, line).out, "# mine\n# mine\n");
}

#[test]
fn a_git_that_hangs_is_waited_for_once() {
    let world = World::new();
    world.sh(
        "for i in 1 2 3 4 5 6; do echo A=1 >.env.$i; done; git add -f .env.?
        id=$(git rev-parse :.env.1 | sed 's,..,&/,'); rm -f .git/objects/$id; mkfifo .git/objects/$id",
    );
    let start = std::time::Instant::now();
    works(&world, "cat .env.?");
    assert!(start.elapsed().as_secs() < 20);
}

#[test]
fn undo_moves_a_folder_back_with_its_env_file() {
    let (world, settings) = with_settings();
    world.sh("mkdir app; cp .env a.txt app");
    works(&world, "mv app moved");
    world.write("moved/new", "");
    let undone = world.cli(&["undo", "--skip-conflicts"]);
    assert!(world.has("app/.env"), "{undone:?}");
    assert_eq!(world.read("app/.env"), settings);
}

#[test]
fn a_trial_reads_a_database_unasked_and_asks_before_it_writes() {
    for mode in ["delete", "wal"] {
        let world = World::new();
        let python = |sql: &str| {
            format!(
                "python3 -c 'import sqlite3; c = sqlite3.connect(\"a.db\"); print(*c.execute(\"{sql}\")); c.commit()'"
            )
        };
        world.sh(&[
            &format!("pragma journal_mode={mode}"),
            "create table t as select 4471",
        ]
        .map(python)
        .join("\n"));
        let before = world.sh("cksum a.db*");
        let mut gate = world.gate_answering(None, false);
        let reply = gate.bash(&python("select * from t"));
        assert!(
            reply.text.contains("4471") && gate.asked.is_empty(),
            "{mode}: {reply:?}"
        );
        assert!(
            gate.bash(&python("insert into t values (1)")).denied() && gate.asked.len() == 1,
            "{mode}"
        );
        assert_eq!(world.sh("cksum a.db*"), before);
    }
}

#[test]
fn a_trial_that_changes_its_copy_of_a_file_asks() {
    let world = World::new();
    world.sh("seq 99 | xargs touch");
    for change in [
        "f.write(\"x\")",
        "os.fchmod(f.fileno(), 0o700)",
        "[open(str(n), \"r+\") for n in range(1, 99)]",
    ] {
        let mut gate = world.gate_answering(None, false);
        let reply = gate.bash(&format!(
            "python3 -c 'import os; f = open(\"a.txt\", \"r+\"); {change}'"
        ));
        assert!(
            reply.denied() && gate.asked.len() == 1,
            "{change}: {reply:?}"
        );
    }
    assert_eq!(world.sh("git status -s a.txt"), "");
}

#[test]
fn git_leaves_what_the_user_added_to_a_tracked_file() {
    let world = World::new();
    world.sh(&format!(
        "echo A=1 >.env.test; git add -A; git commit -qm a; git checkout -qb other; echo A=2 >.env.test; git commit -qam b
        git checkout -q main; echo KEY={SECRET} >>.env.test; echo x >>a.txt"
    ));
    let mut gate = world.gate_answering(Some(ALLOW), true);
    assert!(!gate.bash("git stash -q && git stash pop -q").is_error && gate.asked.is_empty());
    assert!(!gate.bash("git add -A; git checkout -q other").is_error);
    assert_eq!(world.read(".env.test"), format!("A=2\nKEY={SECRET}\n"));
}

#[test]
fn no_stand_in_is_committed_from_a_folder_of_env_files() {
    let world = World::new();
    world.sh("mkdir .env.d .env-gpu .env.example; echo KEY=committed-value | tee .env.d/{dev,.env.example} .env{-gpu,.example}/a; git add -A; git commit -qm a");
    world.sh(&format!(
        "echo KEY={SECRET} | tee .env.d/{{dev,prod,.env.example}} .ENV.local; echo real | tee .env{{-gpu,.example}}/a"
    ));
    works(&world, "git add -A; git commit -qm b");
    assert_eq!(
        world.sh("git show --format= --name-only; git show :.env-gpu/a"),
        ".env-gpu/a\n.env.example/a\nreal\n"
    );
}

#[test]
fn backups_and_other_spellings_get_stand_ins_too() {
    let world = World::new();
    for name in [".env~", ".env-prod", "a/.env_local"] {
        world.write(name, "PASSWORD=hunter2pass\n");
    }
    world.write(".env-example", "PASSWORD=changeme\n");
    let text = works(&world, "grep -rh PASSWORD= .; git add -A; git status -s").text;
    assert!(
        text.matches("PASSWORD=").count() == 4 && !text.contains("hunter2"),
        "{text}"
    );
    assert!(
        text.contains("=changeme") && text.contains("\nA  .env-example\n\nRead as"),
        "{text}"
    );
}

#[test]
fn a_file_that_cannot_be_shown_says_why() {
    let world = World::new();
    world.write(".env", format!("A=1\nB=\"{SECRET}\n"));
    let text = world.gate(ALLOW).bash("cat .env").text;
    assert!(
        text.contains("line 2 leaves a quote open") && !text.contains(SECRET),
        "{text}"
    );
}
