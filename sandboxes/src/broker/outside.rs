//! Runs the user's own git, ssh and gpg, outside the sandbox. No argument of theirs is a command's
//! choice unless the caller has checked it.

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

/// A program with the user's environment, found where no command can have put one.
pub fn command(sandbox: &Sandbox, program: impl AsRef<OsStr>) -> io::Result<Command> {
    let options = sandbox.options();
    let is_safe = |path: &PathBuf| path.is_absolute() && !is_writable(sandbox, path);
    let path = options.variable("PATH").unwrap_or("/usr/bin:/bin".as_ref());
    let folders: Vec<_> = std::env::split_paths(path).filter(is_safe).collect();
    let mut candidates = folders.iter().map(|folder| folder.join(program.as_ref()));
    let found = candidates.find(|file| file.is_file() && is_safe(file));
    let missing = || {
        io::Error::other(format!(
            "{} is not installed outside the workspace",
            program.as_ref().display()
        ))
    };
    let mut command = Command::new(found.ok_or_else(missing)?);
    command
        .env_clear()
        .envs(options.env.iter().map(|(name, value)| (name, value)))
        .env(
            "PATH",
            std::env::join_paths(folders).map_err(io::Error::other)?,
        )
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Ok(command)
}

/// Runs a program on `input`, and gives its output or what it complained of.
pub async fn run(command: &mut Command, input: &[u8]) -> io::Result<String> {
    let mut child = command.kill_on_drop(true).spawn()?;
    let stdin = child.stdin.take();
    let feeding = async move { stdin?.write_all(input).await.ok() };
    let running = async { tokio::join!(feeding, child.wait_with_output()).1 };
    let output = tokio::time::timeout(TIMEOUT, running).await??;
    if !output.status.success() {
        let program = command.as_std().get_program().display();
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!(
            "{program} failed: {}",
            complaint.trim()
        )));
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

/// git's settings for the workspace, or those of one scope such as `--global`. Listing them runs nothing.
pub async fn git_settings(
    sandbox: &Sandbox,
    scope: Option<&str>,
) -> io::Result<Vec<(String, String)>> {
    let mut git = git(sandbox)?;
    let listed = run(
        git.arg("config")
            .args(scope)
            .args(["--includes", "--null", "--list"]),
        b"",
    )
    .await?;
    let settings = listed
        .split('\0')
        .filter_map(|setting| setting.split_once('\n'));
    Ok(settings
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect())
}

/// A folder in toolgate's state, where no sandbox reaches.
pub fn private_folder(sandbox: &Sandbox) -> io::Result<TempDir> {
    let options = sandbox.options();
    crate::sys::make_private_dir(&options.state_dir)?;
    TempDir::new(&options.real(&options.state_dir), "", &options.state_dir)
}

/// A path as configuration files write it, perhaps from `~/`.
pub fn expand(sandbox: &Sandbox, path: &str) -> PathBuf {
    path.strip_prefix("~/").map_or_else(
        || path.into(),
        |rest| sandbox.grant().places.home.join(rest),
    )
}
