//! `toolgate install`.

use serde_json::{Value, json};

use crate::support::{Done, TOOLGATE, World, finish};

const CLAUDE: &str = ".claude/settings.json";

#[track_caller]
fn install(world: &World, args: &[&str]) -> String {
    let done = world.cli(&[&["install"], args].concat());
    assert_eq!(done.status, Some(0), "{done:?}");
    done.out
}

fn groups(world: &World, file: &str) -> Value {
    serde_json::from_str::<Value>(&world.read(file)).unwrap()["hooks"]["PreToolUse"].take()
}

#[test]
fn installing_can_be_repeated_and_removing_restores_the_file() {
    let world = World::new();
    let settings = json!({"model": "é", "hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "mine"}]}]}, "a": 1});
    let original = format!("{settings:#}\n")
        .replace("  ", "\t")
        .replace('\n', "\r\n");
    world.write(CLAUDE, &original);

    let said = install(&world, &["claude"]);
    assert!(
        said.contains("Added") && said.contains("other PreToolUse hook"),
        "{said}"
    );
    let ours = &groups(&world, CLAUDE)[1];
    let hook = &ours["hooks"][0];
    assert_eq!(
        json!([
            ours["matcher"],
            hook["command"],
            hook["args"],
            hook["onFailure"]
        ]),
        json!(["*", TOOLGATE, ["hook"], "block"])
    );
    let after =
        &serde_json::from_str::<Value>(&world.read(CLAUDE)).unwrap()["hooks"]["PostToolUse"][0];
    assert!(after["matcher"].as_str().unwrap().contains("Write|Edit"));
    assert_eq!(after["hooks"][0]["args"], json!(["hook"]));
    let once = world.read(CLAUDE);
    assert!(install(&world, &["claude"]).contains("already"));
    assert_eq!(world.read(CLAUDE), once);

    install(&world, &["claude", "--remove"]);
    assert_eq!(world.read(CLAUDE), original);
}

#[test]
fn an_entry_from_another_place_is_replaced() {
    let world = World::new();
    let old = json!({"matcher": "Bash", "hooks": [{"command": "/old/toolgate hook"}, {"command": "mine"}]});
    world.write(CLAUDE, json!({"hooks": {"PreToolUse": [old]}}).to_string());
    install(&world, &["claude", "--default", "ask"]);
    let groups = groups(&world, CLAUDE);
    assert_eq!(
        groups[1]["hooks"][0]["args"],
        json!(["hook", "--default", "ask"])
    );
    assert_eq!(groups[0]["hooks"], json!([{"command": "mine"}]));
}

#[test]
fn a_link_that_came_with_the_checkout_gets_no_file_replaced_or_made() {
    let world = World::new();
    world.sh("echo mine >~/notes; mkdir -p .github/hooks .codex
        ln -s ~/notes .github/hooks/toolgate.json; ln -s ~/.profile .codex/hooks.json");
    for client in ["copilot", "codex"] {
        let done = world.cli(&["install", client]);
        assert!(done.err.contains("it is a symlink"), "{done:?}");
    }
    assert!(world.read("../notes") == "mine\n" && !world.has("../.profile"));
}

#[test]
fn the_users_file_keeps_its_link_and_its_mode() {
    let world = World::new();
    world.sh("cd; mkdir .claude; echo '{}' >dotfile; chmod 600 dotfile; ln -s ../dotfile .claude/settings.json");
    install(&world, &["claude", "--user"]);
    assert!(world.read("../dotfile").contains("onFailure") && !world.has(".claude"));
    assert_eq!(world.sh("stat -c %a ../dotfile"), "600\n");
    install(&world, &["claude", "--user", "--remove"]);
    assert_eq!(world.read("../.claude/settings.json"), "{}\n");
}

#[test]
fn a_file_that_is_not_understood_is_left_alone() {
    let world = World::new();
    for text in [
        "{\"a\": 1,}",
        "[]",
        "// Claude Code ignores a file with a comment.\n{}",
        "{\"hooks\": []}",
        "{\"hooks\": {\"PreToolUse\": {}}}",
    ] {
        world.write(CLAUDE, text);
        let done = world.cli(&["install", "claude"]);
        assert!(
            done.status == Some(125) && done.err.contains("left as it is"),
            "{done:?}"
        );
        assert_eq!(world.read(CLAUDE), text);
    }
}

#[test]
fn the_hook_can_be_removed_while_the_settings_are_broken() {
    let world = World::new();
    install(&world, &["claude"]);
    world.write("../.config/toolgate/config.toml", "oops");
    world.write(".claude/settings.local.json", "oops");
    install(&world, &["claude", "--remove"]);
    assert!(!world.has(CLAUDE) && world.has(".claude/settings.local.json"));
}

#[test]
fn the_line_for_codex_works_and_the_user_is_told_to_trust_it() {
    let world = World::new();
    assert!(install(&world, &["codex"]).contains("trust the hook"));
    let groups = groups(&world, ".codex/hooks.json");
    let line = groups[0]["hooks"][0]["command"].as_str().unwrap();
    let event = json!({"cwd": world.work, "tool_name": "Bash", "tool_input": {"command": "make"}});
    let done = finish(world.command("sh").args(["-c", line]), event.to_string());
    assert!(
        done.out.contains(r#""permissionDecision":"deny""#),
        "{done:?}"
    );
}

/// Whether `text` has all the bytes of `original`, in order.
fn keeps(text: &str, original: &str) -> bool {
    let mut bytes = text.bytes();
    original.bytes().all(|byte| bytes.any(|it| it == byte))
}

#[test]
fn every_other_byte_stays() {
    let odd = r#""n":123456789012345678901234567890, "f" : 1.10e400,"s":"\u00e9\/", "n": 2"#;
    let mine = r#"{"hooks": [{"command": "mine"}]}"#;
    let texts = [
        ("claude", format!("{{{odd}}}")),
        ("claude", format!("\u{feff}{{\r\n\t{odd}\r\n}}\r\n\r\n")),
        (
            "claude",
            format!("{{\n    \"hooks\": {{\"PostToolUse\": [ {mine} ]}},\n    {odd}\n}}"),
        ),
        ("claude", "{\n}".to_owned()),
        (
            "gemini",
            format!("// top\n{{\n  {odd} /* , */ // last\n}}\n"),
        ),
    ];
    for (client, original) in texts {
        let (world, file) = (World::new(), format!(".{client}/settings.json"));
        world.write(&file, &original);
        install(&world, &[client]);
        let installed = world.read(&file);
        assert!(
            installed.contains(TOOLGATE)
                && installed.contains(odd) == original.contains(odd)
                && keeps(&installed, &original),
            "{installed}"
        );
        assert!(!original.contains('\r') || !installed.replace("\r\n", "").contains('\n'));
        install(&world, &[client, "--default", "ask"]);
        install(&world, &[client, "--remove"]);
        assert_eq!(world.read(&file), original);
    }
}

#[test]
fn a_byte_order_mark_goes_where_the_client_would_skip_the_file() {
    let world = World::new();
    world.write(".codex/hooks.json", "\u{feff}{}");
    install(&world, &["codex"]);
    assert!(world.read(".codex/hooks.json").starts_with('{'));
}

#[test]
fn claude_code_is_given_a_file_that_it_reads_from_a_subfolder() {
    let world = World::new();
    world.sh("git init -q .");
    install(&world, &["claude"]);
    assert_eq!(
        groups(&world, ".claude/settings.local.json"),
        groups(&world, CLAUDE)
    );
    assert!(!world.has("../.claude"));
    install(&world, &["claude", "--remove"]);
    assert!(!world.has(".claude"));
}

#[test]
fn removing_leaves_nothing_that_installing_made() {
    let world = World::new();
    let before = world.sh("ls -A");
    for client in ["claude", "codex", "gemini", "opencode", "copilot"] {
        install(&world, &[client]);
        install(&world, &[client, "--remove"]);
        assert_eq!(world.sh("ls -A"), before, "{client}");
    }
    assert!(!world.has("../.gemini/settings.json"));
}

#[test]
fn an_entry_among_the_users_settings_holds_only_below_its_workspace() {
    let world = World::new();
    let users = "../.gemini/settings.json";
    world.write("sub/a", "");
    let other = world.outside.to_str().unwrap();
    install(&world, &["gemini"]);
    install(&world, &["gemini", "--workspace", other]);
    install(&world, &["gemini", "--workspace", other, "--remove"]);
    let settings: Value = serde_json::from_str(&world.read(users)).unwrap();
    let [group] = &settings["hooks"]["BeforeTool"].as_array().unwrap()[..] else {
        panic!("{settings}")
    };
    let line = group["hooks"][0]["command"].as_str().unwrap();
    let event = json!({"hook_event_name": "BeforeTool", "tool_name": "run_shell_command", "tool_input": {"command": "ls"}});
    let answers = ["sub", ".", other].map(|folder| {
        let mut shell = world.command("sh");
        shell
            .args(["-c", line])
            .current_dir(world.work.join(folder));
        finish(&mut shell, event.to_string())
            .out
            .contains("--ticket")
    });
    assert_eq!(answers, [true, false, false]);
}

#[test]
fn a_hook_that_dies_in_silence_still_blocks() {
    let world = World::new();
    let dead = world.write("../dead", "echo '{\"half'; kill -9 $$");
    let run = |client, file, pointer, program: &str| {
        install(&world, &[client]);
        let settings: Value = serde_json::from_str(&world.read(file)).unwrap();
        let line = settings.pointer(pointer).unwrap().as_str().unwrap();
        finish(
            world
                .command("bash")
                .args(["-c", &line.replace(TOOLGATE, program)]),
            "",
        )
    };
    for program in ["false", &format!("sh {}", dead.display())] {
        let done = run(
            "gemini",
            ".gemini/settings.json",
            "/hooks/BeforeTool/0/hooks/0/command",
            program,
        );
        assert!(
            done.status == Some(2) && done.err.contains("blocked"),
            "{done:?}"
        );
        for done in [
            run(
                "copilot",
                ".github/hooks/toolgate.json",
                "/hooks/preToolUse/0/bash",
                program,
            ),
            run(
                "claude",
                CLAUDE,
                "/hooks/PreToolUse/0/hooks/0/bash",
                program,
            ),
        ] {
            let reply: Value = serde_json::from_str(&done.out).unwrap();
            assert!(done.status == Some(0) && reply["permissionDecision"] == "deny");
        }
    }
}

#[test]
fn a_file_of_toolgates_own_comes_and_goes_whole_and_no_command_can_change_it() {
    let world = World::new();
    for (client, file) in [
        ("opencode", ".opencode/plugins/toolgate.js"),
        ("copilot", ".github/hooks/toolgate.json"),
    ] {
        install(&world, &[client]);
        assert!(install(&world, &[client]).contains("already"));
        let done = world.cli(&[
            "run",
            "--default",
            "allow",
            "-c",
            &format!("echo >{file}; echo >opencode.json"),
        ]);
        assert!(world.read(file).contains(TOOLGATE) && !world.has("opencode.json"));
        assert!(done.err.contains("were held"), "{done:?}");
        install(&world, &[client, "--remove"]);
        assert!(!world.has(file));
    }
}

fn asks(world: &World, file: &str) -> Vec<String> {
    let settings: Value = serde_json::from_str(&world.read(file)).unwrap();
    serde_json::from_value(settings["permissions"]["ask"].clone()).unwrap()
}

#[test]
fn claude_code_is_told_not_to_look_into_what_is_hidden() {
    let world = World::new();
    let policy = r#"deny read "./b", "./keys/**/*.{pem,p12}", "**/vault", "./c\\[1\\]""#;
    world.write("../.config/toolgate/policy", policy);
    world.write(".npmrc", "//example.com/:_authToken=dummy\n");
    world.sh("ln .env twin; cp .env mail.env");
    install(&world, &["claude"]);
    let (rules, work) = (asks(&world, CLAUDE), world.work.display());
    assert_eq!(rules, asks(&world, ".claude/settings.local.json"));
    for pattern in [
        ".env.*",
        "!.env*.example",
        "//**/.env",
        "//**/.dev.vars",
        "*prod*.env",
        &format!("/{work}/mail.env"),
        "//**/.ssh",
        "~/.aws",
        "//**/vault",
        &format!("/{}/.local/state/toolgate", world.home.display()),
        &format!("/{work}/b"),
        &format!(r"/{work}/c\[1\]"),
        &format!("/{work}/keys/**/*.p12"),
        &format!("/{work}/.npmrc"),
        &format!("/{work}/twin"),
    ] {
        let rule = format!("Read({pattern})");
        assert!(rules.contains(&rule), "{rule} is not in {rules:?}");
    }
    install(&world, &["claude", "--user"]);
    assert!(asks(&world, "../.claude/settings.json").contains(&"Read(//**/b)".into()));
}

#[test]
fn the_users_own_ask_rules_hold_and_stay_and_toolgates_change_no_verdict() {
    let world = World::new();
    let original = "{\"permissions\": {\"ask\": [\"Read(a.txt)\", \"Read(//**/.env)\"]}}";
    world.write(CLAUDE, original);
    world.write(".env.example", "KEY=\n");
    install(&world, &["claude"]);
    world.write("../.config/toolgate/policy", "deny read \"~/later\"");
    install(&world, &["claude"]);
    let later = |rule: &&String| rule.contains("later") || rule.contains("begin");
    assert_eq!(asks(&world, CLAUDE).iter().filter(later).count(), 2);
    for (file, verdict) in [("a.txt", "\"ask\""), (".env.example", "\"allow\"")] {
        let event =
            json!({"cwd": world.work, "tool_name": "Read", "tool_input": {"file_path": file}});
        let done = finish(world.command(TOOLGATE).arg("hook"), event.to_string());
        assert!(done.out.contains(verdict), "{done:?}");
    }
    assert!(
        !world
            .cli(&["policy", "import", CLAUDE])
            .out
            .contains(".ssh")
    );
    install(&world, &["claude", "--remove"]);
    assert_eq!(world.read(CLAUDE), original);
}

/// Runs the hook that `file` has for an event, as Claude Code would if it was started in `folder`.
fn fire(world: &World, file: &str, name: &str, folder: &str) -> Done {
    let settings: Value = serde_json::from_str(&world.read(file)).unwrap();
    let args = settings["hooks"][name][0]["hooks"][0]["args"].clone();
    let mut event = json!({"hook_event_name": name, "cwd": world.work, "prompt": "Go."});
    if name == "PreToolUse" {
        event["tool_name"] = "Read".into();
        event["tool_input"] = json!({"file_path": "a.txt"});
    }
    let mut hook = world.command(TOOLGATE);
    hook.args(serde_json::from_value::<Vec<String>>(args).unwrap());
    hook.env("CLAUDE_PROJECT_DIR", world.work.join(folder));
    finish(&mut hook, event.to_string())
}

#[test]
fn claude_code_is_stopped_until_it_is_told_of_a_new_denial() {
    const USERS: &str = "../.claude/settings.json";
    for (scope, file, folder) in [
        (None, CLAUDE, ""),
        (None, ".claude/settings.local.json", "sub"),
        (Some("--user"), USERS, "sub"),
    ] {
        let world = World::new();
        let words = Vec::from_iter(["claude", "--default", "allow"].into_iter().chain(scope));
        let goes_on = || {
            let [prompt, call] =
                ["UserPromptSubmit", "PreToolUse"].map(|it| fire(&world, file, it, folder));
            assert_eq!((prompt.status, &*prompt.out), (Some(0), ""), "{prompt:?}");
            assert!(call.out.contains(r#""allow""#), "{call:?}");
        };
        world.write("sub/b.txt", "");
        // Claude Code needs no telling of its own rules.
        world.write(USERS, r#"{"permissions": {"deny": ["Read(own)"]}}"#);
        world.write(
            "../.config/toolgate/policy",
            r#"deny read "./early", "~/*.{a,b}""#,
        );
        install(&world, &words);
        goes_on();

        world.write(".toolgate/policy", r#"deny Read "./late/*.key""#);
        let prompt = fire(&world, file, "UserPromptSubmit", folder);
        let command = "`toolgate install claude --default allow`";
        assert!(
            prompt.status == Some(2) && prompt.err.contains(command),
            "{prompt:?}"
        );
        assert_eq!(prompt.err.contains("--user"), scope.is_some());
        let call = fire(&world, file, "PreToolUse", folder);
        let call: Value = serde_json::from_str(&call.out).unwrap();
        assert_eq!(call["continue"], false);
        assert_eq!(call["hookSpecificOutput"]["permissionDecision"], "deny");
        let log = world.read("../.local/state/toolgate/audit.jsonl");
        assert!(log.contains("settings lack the rule"), "{log}");

        install(&world, &words[..3]);
        goes_on();
        world.write(".toolgate/policy", "");
        goes_on();
    }
}

#[test]
fn a_comment_keeps_the_object_that_it_is_in() {
    let (world, text) = (
        World::new(),
        "{\n  \"hooks\": {\n    // off for now\n  }\n}\n",
    );
    let file = world.write("../.gemini/settings.json", text);
    install(&world, &["gemini"]);
    install(&world, &["gemini", "--remove"]);
    assert!(world.read(file).contains("// off for now"));
}
