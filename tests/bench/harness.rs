//! Timing two things in turn, and the ways to drive toolgate with nothing in between.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{TOOLGATE, World, tool_use};

/// bubblewrap, set up as agents use it: the system read-only, and no network.
#[rustfmt::skip]
pub const BUBBLEWRAP: [&str; 13] = [
    "bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--unshare-all",
    "--die-with-parent", "--new-session",
];

/// Prints one row: the medians of `rounds` runs of each, taken in turn after one to warm up.
pub fn compare(rounds: usize, ours: (&str, impl FnMut()), theirs: (&str, impl FnMut())) {
    compare_prepared(rounds, || {}, ours, theirs);
}

/// As [`compare`], with `prepare` called, untimed, before every run.
pub fn compare_prepared(
    rounds: usize,
    prepare: impl FnMut(),
    (work, mut ours): (&str, impl FnMut()),
    (beside, mut theirs): (&str, impl FnMut()),
) {
    let [ours, theirs] = medians(rounds, prepare, [&mut ours, &mut theirs]);
    let ratio = ours.div_duration_f64(theirs);
    println!(
        "| {work} | {} | {beside} | {} | {ratio:.2} |",
        show(ours),
        show(theirs)
    );
}

/// The median time of each of `ways`, which take turns for `rounds` rounds after one to warm up.
pub fn medians<const N: usize>(
    rounds: usize,
    mut prepare: impl FnMut(),
    mut ways: [&mut dyn FnMut(); N],
) -> [Duration; N] {
    let mut times = [(); N].map(|()| Vec::new());
    for round in 0..=rounds {
        for (way, times) in ways.iter_mut().zip(&mut times) {
            prepare();
            let start = Instant::now();
            way();
            times.extend((round > 0).then(|| start.elapsed()));
        }
    }
    times.map(|mut times| {
        times.sort();
        times[rounds / 2]
    })
}

pub fn show(time: Duration) -> String {
    match time.as_secs_f64() * 1e3 {
        ms if ms < 0.5 => format!("{:.0} µs", ms * 1e3),
        ms if ms < 20.0 => format!("{ms:.2} ms"),
        ms => format!("{ms:.0} ms"),
    }
}

/// Prints a row with the most memory that a live process has held.
pub fn print_memory(work: &str, process: &Child) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let peak = status
        .split("VmHWM:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap();
    println!(
        "| {work} | {:.1} MiB | | | |",
        peak.parse::<f64>().unwrap() / 1024.0
    );
}

/// A program in the world's workspace. It is found now, so that no run pays for the search.
pub fn command(world: &World, argv: &[impl AsRef<OsStr>]) -> Command {
    let program = argv[0].as_ref();
    let found = installed(program).unwrap_or_else(|| panic!("{} is needed", program.display()));
    let mut command = Command::new(found);
    command
        .args(&argv[1..])
        .current_dir(&world.work)
        .env_clear()
        .envs(&world.env);
    command.stdin(Stdio::null()).stdout(Stdio::null());
    command
}

/// Where a program is, looking in the system's folders first, as commands in the world do.
pub fn installed(program: impl AsRef<OsStr>) -> Option<std::path::PathBuf> {
    let path = format!(
        "/usr/local/bin:/usr/bin:/bin:{}",
        std::env::var("PATH").unwrap_or_default()
    );
    let mut candidates = std::env::split_paths(&path).map(|folder| folder.join(program.as_ref()));
    candidates.find(|candidate| candidate.is_file())
}

/// `toolgate SUBCOMMAND`, under `policy` or else the embedded default.
pub fn toolgate(world: &World, subcommand: &str, policy: Option<&str>) -> Command {
    let mut toolgate = command(world, &[TOOLGATE, subcommand]);
    toolgate.args(world.flags(policy));
    toolgate
}

/// Runs `command` to a successful end, each time it is called.
pub fn running(mut command: Command) -> impl FnMut() {
    move || assert!(command.status().unwrap().success(), "{command:?}")
}

/// `line` in bash, with no sandbox.
pub fn bare(world: &World, line: &str) -> impl FnMut() + use<> {
    running(command(world, &["bash", "-c", line]))
}

/// A toolgate process that answers each line with a line.
pub struct Server {
    pub process: Child,
    output: BufReader<ChildStdout>,
}

impl Server {
    pub fn start(mut command: Command) -> Self {
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        Self { process, output }
    }

    pub fn exec(world: &World, policy: Option<&str>) -> Self {
        Self::start(toolgate(world, "exec", policy))
    }

    pub fn mcp(world: &World, policy: Option<&str>) -> Self {
        let mut mcp = Self::start(toolgate(world, "mcp", policy));
        let client = json!({"name": "bench", "version": "0"});
        let hello =
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
        mcp.ask(&request("initialize", hello));
        mcp.send("{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n");
        mcp
    }

    pub fn send(&mut self, line: &str) {
        self.process
            .stdin
            .as_ref()
            .unwrap()
            .write_all(line.as_bytes())
            .unwrap();
    }

    pub fn ask(&mut self, line: &str) -> String {
        self.send(line);
        let mut answer = String::new();
        self.output.read_line(&mut answer).unwrap();
        answer
    }

    /// Makes this call to a successful end, each time it is called.
    pub fn calling<'a>(&'a mut self, tool: &str, input: Value) -> impl FnMut() + use<'a> {
        let line = format!("{}\n", tool_use("1", tool, input));
        move || {
            let answer = self.ask(&line);
            assert!(answer.contains(r#""is_error":false"#), "{answer}");
        }
    }

    pub fn bash<'a>(&'a mut self, line: &str) -> impl FnMut() + use<'a> {
        self.calling("Bash", json!({"command": line}))
    }

    pub fn bash_over_mcp<'a>(&'a mut self, line: &str) -> impl FnMut() + use<'a> {
        let call = json!({"name": "Bash", "arguments": {"command": line}});
        let call = request("tools/call", call);
        move || {
            let answer = self.ask(&call);
            assert!(answer.contains(r#""isError":false"#), "{answer}");
        }
    }
}

fn request(method: &str, params: Value) -> String {
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    format!("{request}\n")
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let _ = self.process.wait();
    }
}

/// Fills `tree/` with `files` files of `lines` lines, fifty to a folder.
pub fn plant_tree(world: &World, files: usize, lines: usize) {
    for file in 0..files {
        let folder = file / 50;
        let text = format!("let item_{file} = compute({folder});\n").repeat(lines);
        world.write(format!("tree/{}/{folder}/{file}.rs", folder % 20), text);
    }
}
