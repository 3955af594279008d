//! The client's own process, as `/proc` shows it to a hook.

use std::fs;
use std::path::Path;

/// The nearest ancestor that is not a shell.
pub struct Caller {
    pid: u32,
    pub arguments: Vec<String>,
}

impl Caller {
    pub fn find() -> Option<Self> {
        let mut pid = std::os::unix::process::parent_id();
        loop {
            let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
            let line = String::from_utf8_lossy(&line);
            let arguments: Vec<_> = line.split_terminator('\0').map(String::from).collect();
            let program = Path::new(arguments.first()?);
            if !["sh", "bash", "zsh"].iter().any(|it| program.ends_with(it)) {
                return Some(Self { pid, arguments });
            }
            let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
            pid = parent.trim().parse().ok()?;
        }
    }

    /// Whether the client runs on a terminal, outside CI, and was not started with `-p` or `--prompt`.
    pub fn is_interactive(&self) -> bool {
        let is_prompt = |argument: &String| {
            argument.starts_with("-p") || argument.split('=').next() == Some("--prompt")
        };
        let is_terminal = |number| {
            let file = fs::read_link(format!("/proc/{}/fd/{number}", self.pid));
            file.is_ok_and(|it| {
                it.starts_with("/dev/pts") || it.to_string_lossy().starts_with("/dev/tty")
            })
        };
        let is_set = |name| std::env::var_os(name).is_some_and(|value| value == "true");
        !self.arguments.iter().any(is_prompt)
            && [0, 1].into_iter().all(is_terminal)
            && !["CI", "GITHUB_ACTIONS"].into_iter().any(is_set)
    }
}
