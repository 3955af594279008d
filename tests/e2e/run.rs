//! `toolgate run`: streams, statuses, and the prompt on a real terminal.

use std::io::{Read, Write};
use std::process::{Child, Stdio};

use crate::support::{ALLOW, TOOLGATE, World, finish};

#[test]
fn a_toolgate_inside_another_says_so() {
    let world = World::new();
    std::fs::copy(TOOLGATE, world.work.join("inner")).unwrap();
    let done = world.run(ALLOW, "./inner run -c true");
    assert!(
        done.status == Some(125) && done.err.contains("inside another toolgate"),
        "{done:?}"
    );
}

#[test]
fn streams_and_status_pass_through() {
    let world = World::new();
    let done = finish(
        world
            .toolgate("run", Some(ALLOW))
            .args(["-c", "tr a-z A-Z; echo e >&2; exit 9"]),
        "in",
    );
    assert_eq!(
        (done.status, done.out.as_str(), done.err.as_str()),
        (Some(9), "IN", "e\n")
    );
    assert_eq!(world.run(ALLOW, "kill -TERM $$").status, Some(143));
    assert_eq!(world.run(ALLOW, "seq 300000").out, world.sh("seq 300000"));
}

#[test]
fn arguments_stay_text() {
    let world = World::new();
    let words = ["a b;$(touch f)", "", "it's", "*", "~", "x=y", "{a,b}", "\n"];
    let done = finish(
        world
            .toolgate("run", Some(ALLOW))
            .args(["--", "printf", "[%s]"])
            .args(words),
        "",
    );
    assert_eq!(done.out, words.map(|word| format!("[{word}]")).concat());
}

#[test]
fn toolgates_own_statuses_say_what_happened() {
    let world = World::new();
    let timed = finish(
        world
            .toolgate("run", Some(ALLOW))
            .args(["--timeout", "0.2", "-c", "sleep 60"]),
        "",
    );
    assert!(
        timed.status == Some(124) && timed.err.contains("Timed out"),
        "{timed:?}"
    );

    let broken = world.run("default allow\ndeny Bahs \"rm *\"", "touch f");
    assert!(
        broken.status == Some(125) && broken.err.contains("policy:2"),
        "{broken:?}"
    );
    assert_eq!(
        world
            .cli(&["run", "--no-such-flag", "-c", "touch f"])
            .status,
        Some(125)
    );

    let denied = world.run(
        "default allow\ndeny Bash \"touch *\" because \"not today\"",
        "true && touch f",
    );
    assert!(
        denied.status == Some(126) && denied.err.contains("not today"),
        "{denied:?}"
    );
    assert_eq!(world.run("default ask", "touch f").status, Some(126));
    assert!(!world.has("f"));
}

#[test]
fn nothing_runs_that_cannot_be_recorded() {
    let world = World::new();
    for log in ["a.txt/log", "/dev/full"] {
        let done = world.cli(&["run", "--default", "allow", "--audit", log, "-c", "touch f"]);
        assert!(
            done.status == Some(125) && done.err.contains(log) && !world.has("f"),
            "{done:?}"
        );
    }
}

#[test]
fn a_refusal_is_explained_with_the_flag_that_asks_for_it() {
    let done = World::new().run(ALLOW, "touch ../../outside/new");
    assert!(
        done.err.contains("refused to write") && done.err.contains("--write"),
        "{done:?}"
    );
}

#[test]
fn input_that_a_command_does_not_read_is_left() {
    let world = World::new();
    let script =
        format!("seq 3 | while read n; do '{TOOLGATE}' run --default allow -- echo $n; done");
    assert_eq!(world.sh(&script), "1\n2\n3\n");
}

#[test]
fn a_reader_that_leaves_ends_the_command() {
    let world = World::new();
    let script = format!("'{TOOLGATE}' run -c 'seq 2000000000' | head -1; echo ${{PIPESTATUS[0]}}");
    assert_eq!(world.sh(&script), "1\n141\n");
}

#[test]
fn output_that_cannot_be_written_is_not_a_success() {
    let world = World::new();
    let said = world.sh(&format!(
        "'{TOOLGATE}' run -c 'cat a.txt' 2>&1 >/dev/full || echo failed"
    ));
    assert!(
        said.contains("No space left") && said.ends_with("failed\n"),
        "{said}"
    );
}

/// A shell script on a pseudo-terminal, with `toolgate` on its `PATH`.
struct Terminal {
    script: Child,
    screen: String,
}

impl Terminal {
    fn start(world: &World, script: &str) -> Self {
        let file = world.write(
            "../script.sh",
            format!("toolgate() {{ '{TOOLGATE}' \"$@\"; }}\n{script}"),
        );
        let mut command = world.command("timeout");
        command.args([
            "90",
            "script",
            "-qec",
            &format!("bash '{}'", file.display()),
            "/dev/null",
        ]);
        let script = command
            .env("NO_COLOR", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            script,
            screen: String::new(),
        }
    }

    /// Reads until the screen shows `text`.
    fn expect(&mut self, text: &str) {
        let (mut buffer, seen) = ([0; 4096], self.screen.len());
        while !self.screen[seen..].contains(text) {
            let len = self
                .script
                .stdout
                .as_mut()
                .unwrap()
                .read(&mut buffer)
                .unwrap();
            assert!(len > 0, "no {text:?} in {:?}", self.screen);
            self.screen += &String::from_utf8_lossy(&buffer[..len]);
        }
    }

    fn answer(&mut self, line: &str) {
        self.expect("say why not: ");
        self.type_line(line);
    }

    fn type_line(&mut self, line: &str) {
        writeln!(self.script.stdin.as_ref().unwrap(), "{line}").unwrap();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.script.wait();
    }
}

#[test]
fn the_prompt_shows_the_real_command_and_the_sandbox() {
    let world = World::new();
    let script = r"toolgate run --default ask --description 'Tidy up' -c $'touch f #\r\e[2Kls'; echo status $?";
    let mut terminal = Terminal::start(&world, script);
    terminal.answer("n");
    terminal.expect("status 126");
    for shown in ["Tidy up", r"touch f #\r\u{1b}[2Kls", "sandbox workspace"] {
        assert!(
            terminal.screen.contains(shown),
            "{shown} in {}",
            terminal.screen
        );
    }
    // Only toolgate's own clearing of the screen, after the answer, is a sequence.
    let rest = terminal.screen.replacen("\x1b[H\x1b[J", "", 1);
    assert!(!rest.contains('\x1b') && !world.has("f"));
}

#[test]
fn a_trial_neither_eats_input_nor_repeats_output() {
    let world = World::new();
    world.sh("seq 50000 >numbers");
    let line = r#"-c "python3 -c \"import sys; t = sys.stdin.read(); print(len(t), flush=True); open('copy', 'w').write(t)\"""#;
    for script in [
        format!("cat numbers | toolgate run {line}"),
        format!("toolgate run {line} <numbers"),
    ] {
        let mut terminal = Terminal::start(
            &world,
            &format!("rm -f copy; {script} >out; echo status $?"),
        );
        terminal.answer("y");
        terminal.expect("status 0");
        assert_eq!(world.read("out"), "288894\n");
        assert!(world.read("copy") == world.read("numbers"));
    }
}

#[test]
fn with_pipes_a_command_reads_the_keyboard_by_the_line() {
    let world = World::new();
    let script = "toolgate run --no-tty --default allow -c 'echo ready; read word; [ -t 0 -o -t 1 -o -t 2 ] || echo got $word'";
    let mut terminal = Terminal::start(&world, script);
    terminal.expect("ready");
    terminal.type_line("this");
    terminal.expect("got this");
}

#[test]
fn help_offers_no_approver_that_is_refused() {
    let world = World::new();
    for command in ["run", "wrap"] {
        let help = world.cli(&[command, "--help"]).out;
        assert!(help.contains("remote") && !help.contains("stdio"), "{help}");
    }
}
