//! Runs the user's own git, ssh and gpg, outside the sandbox. Callers must validate any argument that comes
//! from a command.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use toolgate_policy::Access;
use toolgate_policy::grant::{Ruling, resolve, within};

use crate::Sandbox;
use crate::scratch::temporary::TempDir;

/// Long enough for a person to type a passphrase or touch a key.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Whether a command of this call, or of one that writes the workspace, could have chosen what is at `path`.
pub fn is_writable(sandbox: &Sandbox, path: &Path) -> bool {
    let (grant, real) = (sandbox.grant(), resolve(path));
    let is_ordinary = matches!(
        grant.path(&real, Access::Write),
        Ruling::Granted | Ruling::Unmentioned
    );
    (is_ordinary && within(&real, &grant.places.workspace))
        || grant.places.resolve_trusted(path) != real
        || sandbox.judge(&real, Access::Write).is_ok()
}

/// Prepares a program with the user's environment. It is looked up only where no command can write, and its own
/// `PATH` is limited in the same way.
pub fn command(sandbox: &Sandbox, program: impl AsRef<OsStr>) -> io::Result<Command> {
    let options = sandbox.options();
    let is_safe = |path: &PathBuf| path.is_absolute() && !is_writable(sandbox, path);
    let path = options.variable("PATH").unwrap_or("/usr/bin:/bin".as_ref());
    let folders: Vec<_> = std::env::split_paths(path).filter(is_safe).collect();
    let program = program.as_ref();
    let mut candidates = folders.iter().map(|folder| folder.join(program));
    let Some(found) = candidates.find(|file| file.is_file() && is_safe(file)) else {
        let message = format!(
            "{} is not installed outside the workspace",
            program.display()
        );
        return Err(io::Error::other(message));
    };
    let path = std::env::join_paths(folders).map_err(io::Error::other)?;
    let mut command = Command::new(found);
    command
        .env_clear()
        .envs(options.env.iter().map(|(name, value)| (name, value)))
        .env("PATH", path)
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Ok(command)
}

/// Runs a program on `input`. Returns its standard output, or an error with its standard error.
pub async fn run(command: &mut Command, input: &[u8]) -> io::Result<String> {
    let mut child = command.kill_on_drop(true).spawn()?;
    let stdin = child.stdin.take();
    let feeding = async move { stdin?.write_all(input).await.ok() };
    let running = async { tokio::join!(feeding, child.wait_with_output()).1 };
    let output = tokio::time::timeout(TIMEOUT, running).await??;
    if !output.status.success() {
        let program = command.as_std().get_program().display();
        let complaint = String::from_utf8_lossy(&output.stderr);
        let message = format!("{program} failed: {}", complaint.trim());
        return Err(io::Error::other(message));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// git in the workspace, unable to prompt.
pub fn git(sandbox: &Sandbox) -> io::Result<Command> {
    let mut git = command(sandbox, "git")?;
    git.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_ASKPASS", "")])
        .current_dir(&sandbox.grant().places.workspace);
    Ok(git)
}

/// Some of git's settings, as git lists them.
#[derive(Default)]
pub struct GitSettings(String);

impl GitSettings {
    /// Reads the settings that apply in the workspace, or those of one scope such as `--global`. `git config
    /// --list` starts no configured program.
    pub async fn read(sandbox: &Sandbox, scope: Option<&str>) -> io::Result<Self> {
        let mut git = git(sandbox)?;
        git.arg("config").args(scope);
        git.args(["--includes", "--null", "--list"]);
        run(&mut git, b"").await.map(Self)
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.0.split('\0').filter_map(|it| it.split_once('\n'))
    }

    /// The last value that any of `keys` was given.
    pub fn get(&self, keys: &[&str]) -> Option<&str> {
        Some(self.all().rfind(|(key, _)| keys.contains(key))?.1)
    }
}

/// A folder in toolgate's state, where no sandbox reaches.
pub fn private_folder(sandbox: &Sandbox) -> io::Result<TempDir> {
    let options = sandbox.options();
    crate::sys::make_private_dir(&options.state_dir)?;
    TempDir::new(&options.real(&options.state_dir), "", &options.state_dir)
}

/// Expands a leading `~/`.
pub fn expand(sandbox: &Sandbox, path: &str) -> PathBuf {
    match path.strip_prefix("~/") {
        Some(rest) => sandbox.grant().places.home.join(rest),
        None => path.into(),
    }
}
