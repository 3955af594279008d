//! The agent and its background sessions, against a scripted model.

mod api;
mod background;
mod context;
mod failures;
mod interactive;
mod model;
mod old_home;
mod recovery;
mod remote;
mod saving;
mod turns;
mod worktrees;

use std::ops::Deref;
use std::path::PathBuf;

use serde_json::{Value, json};

use self::model::{KEY, Model, Turn, call};
use crate::support::{Done, TOOLGATE, World, finish, until};

fn bash(command: &str) -> Turn {
    call("Bash", json!({"command": command}))
}

/// A command that ends once the test has made the file `go`.
const WAIT_FOR_GO: &str = "for _ in $(seq 2000); do [ -e go ] && break; sleep 0.05; done";

/// A world with a model in it. Any daemon is stopped with it.
struct Stage {
    world: World,
    model: Model,
}

impl Deref for Stage {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.cli(&["daemon", "stop"]);
    }
}

impl Stage {
    fn new(turns: impl IntoIterator<Item = Turn>) -> Self {
        Self::with(Model::playing(turns))
    }

    fn with(model: Model) -> Self {
        let mut world = World::new();
        world
            .env
            .insert("ANTHROPIC_BASE_URL".into(), model.url.clone().into());
        world.env.insert("ANTHROPIC_API_KEY".into(), KEY.into());
        Self { world, model }
    }

    fn configure(&self, text: &str) {
        self.write(self.home.join(".config/toolgate/config.toml"), text);
    }

    fn agent(&self, policy: &str, args: &[&str]) -> Done {
        finish(self.toolgate("agent", Some(policy)).args(args), "")
    }

    /// Runs `-p`, which must succeed, and returns its output.
    #[track_caller]
    fn ask(&self, policy: &str, args: &[&str]) -> String {
        succeeded(self.agent(policy, &[&["-p", "Do the task"], args].concat()))
    }

    fn requests(&self) -> usize {
        self.model.seen().len()
    }

    /// The text of a request, counted from 0.
    #[track_caller]
    fn sent(&self, number: usize) -> String {
        self.model.seen()[number].text.clone()
    }

    #[track_caller]
    fn request(&self, number: usize) -> Value {
        serde_json::from_str(&self.sent(number)).unwrap()
    }

    /// The last message of a request, as JSON text.
    #[track_caller]
    fn told(&self, number: usize) -> String {
        last_message(&self.request(number))
    }

    fn tools(&self, number: usize) -> Vec<String> {
        let tools = self.request(number)["tools"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        tools
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().to_owned())
            .collect()
    }

    fn state_dir(&self) -> PathBuf {
        self.home.join(".local/state/toolgate")
    }

    /// The files of this world that hold `text`.
    fn files_with(&self, text: &str) -> String {
        self.sh(&format!(
            "grep -rlF -D skip -- '{text}' '{}' || true",
            self.root.display()
        ))
    }

    /// Dispatches a session named `job`, and returns its id.
    #[track_caller]
    fn dispatch(&self, policy: &str, args: &[&str]) -> String {
        succeeded(self.agent(policy, &[&["--bg", "--name", "job"], args].concat()))
            .trim()
            .to_owned()
    }

    fn agents(&self, args: &[&str]) -> Done {
        self.cli(&[&["agents"], args].concat())
    }

    fn rows(&self) -> Vec<Value> {
        serde_json::from_str(&succeeded(self.agents(&["--json"]))).unwrap()
    }

    /// The newest session.
    fn row(&self) -> Value {
        self.rows().swap_remove(0)
    }

    /// A path where the newest session works.
    fn there(&self, path: &str) -> PathBuf {
        PathBuf::from(self.row()["cwd"].as_str().unwrap()).join(path)
    }

    #[track_caller]
    fn reach(&self, state: &str) {
        until(&format!("the session is {state}"), || {
            let row = self.row();
            assert!(state == "failed" || row["state"] != "failed", "{row}");
            row["state"] == state
        });
    }
}

fn last_message(request: &Value) -> String {
    request["messages"]
        .as_array()
        .unwrap()
        .last()
        .unwrap()
        .to_string()
}

#[track_caller]
fn succeeded(done: Done) -> String {
    assert_eq!(done.status, Some(0), "{done:?}");
    done.out
}

#[track_caller]
fn assert_fails(done: &Done, status: i32, words: &str) {
    assert!(
        done.status == Some(status) && done.err.contains(words),
        "wanted {status} and `{words}`: {done:?}"
    );
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

/// A terminal: a tmux server of the test's own, with a shell in it.
struct Pane<'a>(&'a World);

impl<'a> Pane<'a> {
    /// Runs toolgate with `args`. When that ends, the pane says so.
    fn open(world: &'a World, args: &str) -> Self {
        let pane = Self(world);
        let line = format!("trap : INT; '{TOOLGATE}' {args}; echo \"exit $?\"; read -r");
        pane.tmux(&[
            "new-session",
            "-d",
            "-x",
            "100",
            "-y",
            "40",
            "bash",
            "-c",
            &line,
        ]);
        pane
    }

    fn tmux(&self, args: &[&str]) -> String {
        let mut tmux = self.0.command("tmux");
        finish(
            tmux.args(["-u", "-f", "/dev/null", "-S"])
                .arg(self.0.root.join("tmux"))
                .args(args),
            "",
        )
        .out
    }

    fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-J", "-S", "-200"])
    }

    #[track_caller]
    fn see(&self, text: &str) {
        self.wait(text, |screen| screen.contains(text));
    }

    #[track_caller]
    fn wait(&self, what: &str, holds: impl Fn(&str) -> bool) {
        let start = std::time::Instant::now();
        while !holds(&self.screen()) {
            assert!(
                start.elapsed() < crate::support::PATIENCE,
                "no `{what}` in:\n{}",
                self.screen()
            );
            std::thread::sleep(std::time::Duration::from_millis(30));
        }
    }

    fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    fn enter(&self, line: &str) {
        self.tmux(&["send-keys", "-l", &format!("{line}\r")]);
    }

    /// Waits for an empty prompt, and types a line at it.
    #[track_caller]
    fn say(&self, line: &str) {
        self.wait("a prompt", |screen| screen.trim_end().ends_with('>'));
        self.enter(line);
        self.see(&format!("> {line}"));
    }
}

impl Drop for Pane<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}
