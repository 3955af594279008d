//! A scratch world for each test, and a client for `toolgate exec`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

/// The binary under test.
pub const TOOLGATE: &str = env!("CARGO_BIN_EXE_toolgate");
/// Stands for a secret. It is in `.env`, in `~/.ssh` and in the environment.
pub const SECRET: &str = "dummy-secret-51c9e2";
/// The policy under which only the sandbox refuses anything.
pub const ALLOW: &str = "default allow\n";
/// How long a test waits for what must happen. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// A home with a git repository in it, a folder that nobody is granted, and a log.
pub struct World {
    _scratch: TempDir,
    pub root: PathBuf,
    pub home: PathBuf,
    /// The workspace: `a.txt` is committed, and `.env` is ignored.
    pub work: PathBuf,
    /// Holds one file, `file`.
    pub outside: PathBuf,
    pub log: PathBuf,
    /// The whole environment of what the test starts.
    pub env: BTreeMap<String, OsString>,
}

/// How a program ended.
#[derive(Debug)]
pub struct Done {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl World {
    pub fn new() -> Self {
        // Not under /tmp, where sandboxes may make entries of their own.
        let scratch = tempfile::Builder::new()
            .prefix("toolgate-")
            .tempdir_in("/var/tmp")
            .unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let home = root.join("home");
        let env = [
            ("PATH", "/usr/local/bin:/usr/bin:/bin".into()),
            ("LANG", "C.UTF-8".into()),
            ("HOME", home.clone().into()),
            ("XDG_RUNTIME_DIR", root.join("run").into()),
            ("SERVICE_TOKEN", SECRET.into()),
        ];
        let world = Self {
            _scratch: scratch,
            work: home.join("project"),
            outside: root.join("outside"),
            log: root.join("log/audit.jsonl"),
            env: env
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
            home,
            root,
        };
        world.write("a.txt", "hello\n");
        world.write(".gitignore", ".env\n");
        world.write(".env", format!("KEY={SECRET}\n"));
        world.write("../.ssh/id_ed25519", SECRET);
        world.write(
            "../.gitconfig",
            "[user]\nname = Test\nemail = test@example.com\n",
        );
        world.write(world.outside.join("file"), "keep\n");
        world.sh("mkdir -m 700 \"$XDG_RUNTIME_DIR\"; git init -q -b main; git add .; git commit -qm first");
        world
    }

    /// Writes a file, relative to the workspace, and the folders above it.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.work.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.work.join(path)).unwrap()
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.work.join(path).symlink_metadata().is_ok()
    }

    /// Waits until a command has written a whole line to a file.
    #[track_caller]
    pub fn wait_for_line(&self, path: &str) {
        until(path, || self.has(path) && self.read(path).ends_with('\n'));
    }

    /// Whether the process whose id is in this file still runs.
    pub fn is_running(&self, pid_file: &str) -> bool {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.read(pid_file).trim()));
        stat.is_ok_and(|stat| !stat.contains(") Z "))
    }

    /// A program in the workspace, with this world's environment and no terminal to prompt on.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("setsid");
        command
            .arg(program)
            .current_dir(&self.work)
            .env_clear()
            .envs(&self.env);
        command
    }

    /// Runs a script with no sandbox, to set things up or to look at them, and returns its output.
    pub fn sh(&self, script: &str) -> String {
        let done = finish(self.command("bash").args(["-ec", script]), "");
        assert_eq!(done.status, Some(0), "{script}: {done:?}");
        done.out
    }

    /// `--audit`, and `--policy` unless `policy` is `None`, which leaves the layers in force.
    pub fn flags(&self, policy: Option<&str>) -> Vec<OsString> {
        let mut flags = vec!["--audit".into(), self.log.clone().into()];
        if let Some(text) = policy {
            let folder = tempfile::tempdir_in(&self.root).unwrap().keep();
            flags.extend([
                "--policy".into(),
                self.write(folder.join("policy"), text).into(),
            ]);
        }
        flags
    }

    /// Runs toolgate with exactly these arguments, and no input.
    pub fn cli(&self, args: &[&str]) -> Done {
        finish(self.command(TOOLGATE).args(args), "")
    }

    /// `toolgate SUBCOMMAND` with [`World::flags`], for more arguments to be added to.
    pub fn toolgate(&self, subcommand: &str, policy: Option<&str>) -> Command {
        let mut command = self.command(TOOLGATE);
        command.args(subcommand.split(' ')).args(self.flags(policy));
        command
    }

    /// `toolgate run -c LINE`.
    pub fn run(&self, policy: &str, line: &str) -> Done {
        finish(self.toolgate("run", Some(policy)).args(["-c", line]), "")
    }

    /// A session with no approver.
    pub fn gate(&self, policy: &str) -> Gate {
        Gate::start(&mut self.toolgate("exec", Some(policy)), None)
    }

    /// A session whose approver always gives this answer.
    pub fn gate_answering(&self, policy: Option<&str>, allow: bool) -> Gate {
        Gate::start(
            self.toolgate("exec", policy).args(["--approver", "stdio"]),
            Some(allow),
        )
    }

    /// The log's records.
    pub fn records(&self) -> Vec<Value> {
        json_lines(&self.read(&self.log))
    }
}

/// Runs a command to its end on `input`.
pub fn finish(command: &mut Command, input: impl AsRef<[u8]>) -> Done {
    let piped = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
    let output = std::thread::scope(|scope| {
        // The command is free not to read it.
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    Done {
        status: output.status.code(),
        out: String::from_utf8_lossy(&output.stdout).into_owned(),
        err: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).expect(line))
        .collect()
}

pub fn tool_use(id: &str, name: &str, input: Value) -> Value {
    json!({"type": "tool_use", "id": id, "name": name, "input": input})
}

/// Waits until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// One `toolgate exec` session. It is killed when dropped.
pub struct Gate {
    pub process: Child,
    /// The approval requests so far.
    pub asked: Vec<Value>,
    input: Option<ChildStdin>,
    messages: Receiver<Value>,
    notifications: Receiver<Value>,
    approve: Option<bool>,
    calls: usize,
}

/// A `tool_result`.
#[derive(Debug)]
pub struct Reply {
    pub text: String,
    pub is_error: bool,
    pub content: Value,
    pub meta: Value,
}

impl Reply {
    pub fn denied(&self) -> bool {
        self.is_error && self.meta["decision"] == "deny"
    }

    /// Whether a change to a path that ends with `end` was held.
    pub fn held(&self, end: &str) -> bool {
        let mut held = self.meta["held"].as_array().into_iter().flatten();
        held.any(|path| path.as_str().unwrap().ends_with(end))
    }

    /// Whether the sandbox refused `op` on a target that has `part` in it.
    pub fn refused(&self, op: &str, part: &str) -> bool {
        let mut refused = self.meta["refused"].as_array().unwrap().iter();
        refused.any(|entry| entry["op"] == op && entry["target"].as_str().unwrap().contains(part))
    }
}

impl Gate {
    /// Starts `command`. `approve` is the answer to every approval request that [`Gate::call`] meets.
    pub fn start(command: &mut Command, approve: Option<bool>) -> Self {
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let ((to_messages, messages), (to_notifications, notifications)) = (channel(), channel());
        std::thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                let message: Value = serde_json::from_str(&line).expect(&line);
                let is_news = message["type"] == "notification";
                let _ = if is_news {
                    &to_notifications
                } else {
                    &to_messages
                }
                .send(message);
            }
        });
        Self {
            input: process.stdin.take(),
            process,
            asked: Vec::new(),
            messages,
            notifications,
            approve,
            calls: 0,
        }
    }

    pub fn send(&mut self, line: impl std::fmt::Display) {
        self.input
            .as_ref()
            .unwrap()
            .write_all(format!("{line}\n").as_bytes())
            .unwrap();
    }

    /// The next message that is not a notification.
    #[track_caller]
    pub fn receive(&self) -> Value {
        self.messages
            .recv_timeout(PATIENCE)
            .expect("a message from toolgate exec")
    }

    /// The text of the next notification.
    #[track_caller]
    pub fn notification(&self) -> String {
        let news = self
            .notifications
            .recv_timeout(PATIENCE)
            .expect("a notification");
        news["text"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn call(&mut self, name: &str, input: Value) -> Reply {
        self.calls += 1;
        let id = self.calls.to_string();
        self.send(tool_use(&id, name, input));
        let reply = self.reply();
        assert_eq!(reply.0, id);
        reply.1
    }

    #[track_caller]
    pub fn bash(&mut self, command: &str) -> Reply {
        self.call("Bash", json!({"command": command}))
    }

    /// The next result and its id. Approval requests on the way are answered.
    #[track_caller]
    pub fn reply(&mut self) -> (String, Reply) {
        let mut message = self.receive();
        while message["type"] == "approval_request" {
            self.send(
                json!({"type": "approval", "id": message["id"], "allow": self.approve.unwrap()}),
            );
            self.asked.push(message);
            message = self.receive();
        }
        assert_eq!(message["type"], "tool_result", "{message}");
        let content = message["content"].take();
        let blocks = content
            .as_array()
            .into_iter()
            .flatten()
            .map(|block| &block["text"]);
        let reply = Reply {
            text: blocks.chain([&content]).filter_map(Value::as_str).collect(),
            is_error: message["is_error"] == true,
            meta: message["meta"].take(),
            content,
        };
        (message["tool_use_id"].as_str().unwrap().to_owned(), reply)
    }

    /// Ends the input, and returns the exit status.
    pub fn close(&mut self) -> Option<i32> {
        self.input = None;
        self.process.wait().unwrap().code()
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // Ending the input first lets the session clear its scratch folders away.
        self.input = None;
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(1)
            && matches!(self.process.try_wait(), Ok(None))
        {
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
