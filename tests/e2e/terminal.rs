//! Commands with a terminal of their own: under `run`, and as background jobs.

use std::net::{SocketAddr, TcpListener};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::screen::{QUESTION, Screen};
use crate::support::{ALLOW, TOOLGATE, World, finish, until};

fn run(world: &World, line: &str) -> Screen {
    Screen::toolgate(world, "run", ALLOW, &["-c", line])
}

/// A line that asks the proxy for `server`, which is not granted.
fn wanting(server: SocketAddr) -> String {
    format!(
        r"(exec 9<>/dev/tcp/127.116.103.1/3128
        printf 'CONNECT {server} HTTP/1.1\r\nHost: {server}\r\n\r\n' >&9; read -r _ code _ <&9; echo $code >code)"
    )
}

#[test]
fn a_command_has_a_terminal_of_its_own_that_follows_the_users() {
    for tier in ["landlock", "seccomp"] {
        let world = World::new();
        let line = "stty size </dev/tty; echo named >$(tty); echo again >/dev/stderr
            trap 'stty size; exit 7' WINCH; read -rsn1 key; echo got-$key; while sleep 0.05; do :; done";
        let mut screen = Screen::toolgate(&world, "run", ALLOW, &["--tier", tier, "-c", line]);
        screen.expect("30 100\r\nnamed\r\nagain\r\n");
        screen.press("x");
        screen.expect("got-x");
        assert!(!screen.is_cooked());
        screen.resize(41, 99);
        assert_eq!(screen.end(), (Some(7), "\r\n41 99\r\n".into()));
        assert!(screen.is_cooked());
    }
}

#[test]
fn the_users_terminal_is_out_of_reach() {
    let world = World::new();
    let script = format!(
        "'{TOOLGATE}' run --default allow -c \"[ \\$(tty) != $(tty) ] && ! echo reached-\\$? >$(tty)\""
    );
    let mut screen = Screen::start(Screen::command(&world, "bash").args(["-c", &script]));
    let (status, shown) = screen.end();
    assert!(status == Some(0) && !shown.contains("reached-0"), "{shown}");
}

#[test]
fn ctrl_c_goes_to_the_command() {
    let world = World::new();
    let mut screen = run(&world, "trap 'echo caught; exit 3' INT; echo ready; read");
    screen.expect("ready");
    screen.press("\x03");
    screen.expect("caught");
    assert_eq!(screen.end().0, Some(3));

    let mut screen = run(&world, "echo ready; exec sleep 80");
    screen.expect("ready");
    screen.press("\x03");
    assert_eq!(screen.end().0, Some(130));
}

#[test]
fn ctrl_z_gives_the_shell_back_and_fg_goes_on() {
    let world = World::new();
    let mut shell = Screen::command(&world, "bash");
    let mut screen = Screen::start(shell.args(["--norc", "--noediting"]).env("PS1", "shell> "));
    let line = r#"printf "\e[?1049h"; read word; echo got-$word; exit 4"#;
    screen.press(&format!("'{TOOLGATE}' run --default allow -c '{line}'\n"));
    screen.expect("\x1b[?1049h");
    for _ in 0..2 {
        until("toolgate had the keyboard", || !screen.is_cooked());
        screen.press("\x1a");
        screen.expect("\x1b[?1049l");
        screen.expect("Stopped");
        screen.expect("shell> ");
        screen.press("fg\n");
        screen.expect("\x1b[?1049h");
    }
    until("toolgate had the keyboard", || !screen.is_cooked());
    screen.press("this\r");
    screen.expect("got-this");
    screen.expect("shell> ");
    screen.press("exit\n");
    assert_eq!(screen.end().0, Some(4));
}

#[test]
fn a_command_cannot_stop_toolgate_unless_the_user_typed_ctrl_z() {
    let world = World::new();
    let script =
        format!("set -m; '{TOOLGATE}' run --default allow -c 'kill -TSTP 0; exit 5'; exit $?");
    let mut screen = Screen::start(Screen::command(&world, "bash").args(["-c", &script]));
    assert_eq!(screen.end().0, Some(5));
}

#[test]
fn a_ctrl_z_that_the_command_ignored_cannot_be_used_later() {
    let world = World::new();
    let line = r#"trap "" TSTP; echo ready; read; sleep 2; printf "\e]7471\a"; exit 5"#;
    let script = format!("set -m; '{TOOLGATE}' run --default allow -c '{line}'; exit $?");
    let mut screen = Screen::start(Screen::command(&world, "bash").args(["-c", &script]));
    screen.expect("ready");
    screen.press("\x1a\r");
    assert_eq!(screen.end().0, Some(5));
}

#[test]
fn the_terminal_is_put_back_however_the_command_ends() {
    let world = World::new();
    let line = r"printf '\e[?1049h\e[?25l\e[?1000h\e[8mready\e]0;never ended'; sleep 80";
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT] {
        let mut screen = run(&world, line);
        screen.expect("ready");
        kill(Pid::from_raw(screen.process.id() as i32), signal).unwrap();
        let (status, shown) = screen.end();
        assert_eq!(status, Some(128 + signal as i32));
        let undone = "\x1b[?1000l\x1b[?25h\x1b[?1049l\x1b[m";
        assert!(screen.is_cooked() && shown.starts_with(undone), "{shown:?}");
    }
    let mut screen = Screen::toolgate(&world, "run", ALLOW, &["--timeout", "1", "-c", line]);
    assert_eq!(screen.end().0, Some(124));
    assert!(screen.is_cooked());
}

#[test]
fn what_would_make_the_terminal_type_never_reaches_it() {
    let world = World::new();
    let line = r"printf 'a\e[21t\e]52;c;?\a\5\eP$qm\e\\\e[?u\302\233b'";
    for flag in ["--tty", "--no-tty"] {
        let mut screen = Screen::toolgate(&world, "run", ALLOW, &[flag, "-c", line]);
        assert_eq!(screen.end(), (Some(0), "ab".into()));
    }
    assert!(world.run(ALLOW, line).out.contains("\x1b[21t"));
}

#[test]
fn the_cursors_position_goes_to_the_command_and_is_never_left_for_the_shell() {
    let world = World::new();
    let line = r#"read -rsd R -p "$(printf "\e[6n")" at; echo "at ${at#*[}"; printf "\e[6n""#;
    let script = format!(
        "'{TOOLGATE}' run --default allow -c '{line}'; echo ended; read -r left; echo \"<$left>\""
    );
    let mut screen = Screen::start(Screen::command(&world, "bash").args(["-c", &script]));
    screen.expect("\x1b[6n");
    screen.press("\x1b[3;9R");
    screen.expect("at 3;9\r\n\x1b[6n");
    screen.press("\x1b[4;1R");
    screen.expect("ended");
    screen.press("\n");
    screen.expect("<>");
}

#[test]
fn a_prompt_has_the_screen_and_the_keyboard_to_itself() {
    let world = World::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = listener.local_addr().unwrap();
    let want_a_host = wanting(server);
    let line = format!(
        r"stty -echo; trap 'stty size >>sizes' WINCH; printf '\e[?1049h\e[2;3r\e[8mready'
        {want_a_host} &
        until [ -e prompted ]; do sleep 0.05; done; printf '\e[2Jforged'; echo >printed
        until [ -s code ]; do sleep 0.05; done; echo over; until read -r typed; do :; done; echo typed-$typed"
    );
    let mut screen = run(&world, &line);
    screen.expect("ready");
    let before = screen.expect("── toolgate ── ");
    assert!(
        before.contains("\x1b[r\x1b8\x1b[?1049l\x1b[m"),
        "{before:?}"
    );
    // Typed before the question was there to be read.
    screen.press("y\r");
    let mark = world.read("../.local/state/toolgate/prompt-mark");
    let prompt = screen.expect(QUESTION);
    assert!(prompt.starts_with(mark.trim()) && prompt.contains(&server.to_string()));
    world.write("prompted", "");
    world.wait_for_line("printed");
    world.wait_for_line("sizes");
    screen.press("\x03");
    assert!(
        !screen
            .expect("\x1b[?1049h\x1b7\x1b[2;3r\x1b8")
            .contains("forged")
    );
    screen.expect("forgedover");
    screen.press("mine\r");
    screen.expect("typed-mine");
    assert_eq!(screen.end().0, Some(0));
    assert_eq!(world.read("code"), "403\n");
    assert_eq!(world.read("sizes"), "30 99\n30 100\n");
    let read = world.run(ALLOW, "cat ~/.local/state/toolgate/prompt-mark");
    assert!(mark.len() == 7 && !read.out.contains(mark.trim()));
}

#[test]
fn a_mark_has_left_the_screen_before_a_command_draws_again() {
    let world = World::new();
    for (policy, line) in [
        ("default ask", "echo drawn"),
        ("default try", "touch a && echo drawn"),
    ] {
        let mut screen = Screen::toolgate(&world, "run", policy, &["-c", line]);
        screen.expect(QUESTION);
        screen.press("y\n");
        let after = screen.expect("drawn").replace('\r', "");
        let cleared = "\n".repeat(30) + "\x1b[H\x1b[J";
        assert!(after.contains(&cleared), "{after:?}");
    }
    let mut screen = Screen::toolgate(&world, "wrap", ALLOW, &["--", "true"]);
    let (shown, mark) = (
        screen.end().1,
        world.read("../.local/state/toolgate/prompt-mark"),
    );
    assert!(
        shown.contains("prompt-mark") && !shown.contains(mark.trim()),
        "{shown}"
    );
}

#[test]
fn keys_meant_for_a_command_with_pipes_answer_no_prompt() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for redirection in ["", ">/dev/null 2>&1"] {
        let world = World::new();
        world.write("want.sh", wanting(listener.local_addr().unwrap()));
        let script =
            format!("'{TOOLGATE}' run --default allow --no-tty -- bash want.sh {redirection}; :");
        let mut screen = Screen::start(Screen::command(&world, "bash").args(["-c", &script]));
        screen.expect("\x1b[J── toolgate ── ");
        for _ in 0..30 {
            screen.press("y\n");
            sleep(Duration::from_millis(50));
        }
        screen.expect(QUESTION);
        screen.press("n\n");
        screen.end();
        assert_eq!(world.read("code"), "403\n");
    }
}

#[test]
fn a_prompt_waits_for_a_terminal_that_lags() {
    let world = World::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let want_a_host = wanting(listener.local_addr().unwrap());
    let line = format!("printf '%9000s' padding; read; {want_a_host}");
    let mut screen = run(&world, &line);
    screen.expect("padding");
    screen.press("\r");
    screen.expect("\x1b[5n");
    sleep(Duration::from_millis(1500));
    screen.press("y\r\x1b[0n");
    screen.expect(QUESTION);
    screen.press("n\r");
    screen.end();
    assert_eq!(world.read("code"), "403\n");
}

#[test]
fn a_trial_gives_the_terminal_back_for_its_prompt_and_runs_again_on_it() {
    let world = World::new();
    let line = r"printf '\e[?1049h'; tty >name";
    let mut screen = Screen::toolgate(&world, "run", "default try", &["-c", line]);
    screen.expect(QUESTION);
    assert!(screen.is_cooked());
    screen.press("y\n");
    assert_eq!(screen.end().0, Some(0));
    assert!(world.read("name").starts_with("/dev/pts/"));
}

#[test]
fn a_trial_whose_held_output_cannot_be_written_is_not_a_success() {
    let world = World::new();
    let script = format!("'{TOOLGATE}' run --default try -c 'x=echo; $x hi' >/dev/full");
    let mut screen = Screen::start(Screen::command(&world, "bash").args(["-c", &script]));
    let (code, shown) = screen.end();
    assert_ne!(code, Some(0), "{shown}");
    assert!(shown.contains("ran, but its output was lost"), "{shown}");
}

#[test]
fn a_person_has_their_pager_and_errors_stay_apart() {
    let world = World::new();
    let script = format!(
        "PAGER=less '{TOOLGATE}' run --default allow -c 'echo $PAGER-$EDITOR; echo e >&2' 2>../errors"
    );
    let mut screen = Screen::start(Screen::command(&world, "bash").args(["-c", &script]));
    assert_eq!(screen.end(), (Some(0), "less-\r\n".into()));
    assert_eq!(world.read("../errors"), "e\n");
}

#[test]
fn a_terminal_can_be_asked_for_between_pipes() {
    let world = World::new();
    let mut command = world.toolgate("run", Some(ALLOW));
    let done = finish(
        command.args(["--tty", "-c", "[ -t 0 -a -t 1 ] && cat >got"]),
        "a\nb",
    );
    assert_eq!((done.status, world.read("got")), (Some(0), "a\nb".into()));
}

#[test]
fn a_job_takes_input_that_is_judged_and_logged() {
    let world = World::new();
    let mut gate = world.gate("default allow\ndeny Bash \"rm *\"\nask Bash \"git push *\"");
    // Under its own name a shell would be asked about, since it might run what is denied.
    world.sh("ln -s /bin/bash shell");
    let start = json!({"command": "./shell --norc", "run_in_background": true, "tty": true});
    assert!(!gate.call("Bash", start).is_error);
    let mut send =
        |field: &str, value: &str| gate.call("TaskInput", json!({"task_id": "t1", field: value}));
    let mut seen = send("text", "[ -t 0 ] && echo $((6 * 7007))").text;
    until("the job answered", || {
        seen += &send("text", "").text;
        seen.contains("42042\n")
    });
    for text in [
        "rm a.txt",
        "print(1\nrm a.txt",
        "git push",
        "rx\x7fm a.txt",
        &"x".repeat(4001),
    ] {
        assert!(send("text", text).denied(), "{text}");
    }
    send("text", "sh -c 'echo >asleep; exec sleep 80'");
    world.wait_for_line("asleep");
    send("key", "ctrl-c");
    send("text", "exit 6");
    assert!(gate.notification().contains("exit code 6") && world.has("a.txt"));
    assert!(
        gate.call("TaskInput", json!({"task_id": "t1", "text": "x"}))
            .is_error
    );
    let log = world.read(&world.log);
    assert!(log.contains("6 * 7007") && log.contains("rm a.txt"));
}

#[test]
fn input_needs_a_terminal_and_a_sandbox() {
    let world = World::new();
    let mut gate = world.gate("allow Bash\nallow unsandboxed \"cat\"");
    let job = json!({"command": "cat", "run_in_background": true, "tty": true});
    for (field, value) in [
        ("run_in_background", false),
        ("dangerouslyDisableSandbox", true),
    ] {
        let mut input = job.clone();
        input[field] = value.into();
        assert!(gate.call("Bash", input).denied(), "{field}");
    }
}

#[test]
fn input_follows_a_start_that_the_policy_allowed_and_no_other() {
    for (policy, text, by) in [
        ("allow Bash \"cat\"", "x", "rule"),
        ("allow Bash\ndefault try", "x", "rule"),
        ("default ask", "x", "program"),
        ("default try", "x", "program"),
        ("allow Bash\nask TaskInput", "x", "program"),
        ("allow Bash\nask Bash \"git push *\"", "git push", "program"),
        ("allow Bash\ndefault deny", "x", "denied"),
    ] {
        let world = World::new();
        let mut gate = world.gate_answering(Some(policy), true);
        let job = json!({"command": "cat", "run_in_background": true, "tty": true});
        assert!(!gate.call("Bash", job).is_error);
        let typed = gate.call("TaskInput", json!({"task_id": "t1", "text": text}));
        let records = world.records();
        let record = records.iter().find(|it| it["tool"] == "TaskInput").unwrap();
        let found = if typed.denied() {
            "denied"
        } else {
            record["by"].as_str().unwrap()
        };
        assert_eq!(found, by, "{policy}");
        gate.close();
        let learned = finish(&mut world.toolgate("policy learn", None), "");
        assert!(!learned.out.contains("allow TaskInput"), "{learned:?}");
    }
}
