//! The sandbox on the real file system, without a command in them.

mod modes;
mod names;
mod places;
mod repositories;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{OFlag, RenameFlags};
use nix::sys::stat::{FileStat, Mode};
use nix::unistd::Pid;
use toolgate_policy::grant::{Base, Denial, Denials, PathPattern};
use toolgate_policy::{Grant, Places, Rule};

use super::*;
use crate::{SessionOptions, sys};

const SECRET: &str = "dummy-secret";
const FILE_MODE: Mode = Mode::from_bits_truncate(0o644);

/// A home with a repository in it, and a folder that nobody is granted.
struct World {
    _scratch: tempfile::TempDir,
    root: PathBuf,
    places: Places,
    env: Vec<(String, String)>,
}

impl World {
    fn new() -> Self {
        let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let places = Places {
            workspace: root.join("home/work"),
            home: root.join("home"),
        };
        fs::create_dir_all(&places.workspace).unwrap();
        let world = Self {
            _scratch: scratch,
            root,
            places,
            env: Vec::new(),
        };
        world.sh("git init -q; echo hello >a.txt; echo $SECRET >.env; mkdir ../../outside; echo keep >../../outside/file");
        world
    }

    /// Runs a script in the workspace, with no sandbox.
    fn sh(&self, script: &str) -> String {
        let mut bash = std::process::Command::new("bash");
        bash.args(["-ec", script])
            .current_dir(&self.places.workspace)
            .env_clear();
        bash.env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env("HOME", &self.places.home)
            .env("SECRET", SECRET);
        let output = bash.output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.places.workspace.join(relative)
    }

    fn patterns(&self, texts: &[&str]) -> Vec<PathPattern> {
        texts
            .iter()
            .map(|text| PathPattern::parse(text, &self.places).unwrap())
            .collect()
    }

    fn grant(&self, base: Base) -> Grant {
        Grant::builtin(base, Arc::new(self.places.clone()), Arc::default())
    }

    /// A call in a session of its own.
    fn sandbox_for(&self, grant: Grant) -> Sandbox {
        let session = SandboxSession::new(SessionOptions {
            places: self.places.clone(),
            state_dir: self.root.join("state"),
            cache_dir: self.root.join("cache"),
            env: self
                .env
                .iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        });
        session.sandbox(Arc::new(grant))
    }

    fn sandbox(&self) -> Sandbox {
        self.sandbox_for(self.grant(Base::Workspace))
    }

    fn sandbox_denying_reads(&self, patterns: &[&str], except: &[&str]) -> Sandbox {
        let rule = Rule {
            file: "policy".into(),
            line: 1,
            text: "deny read".into(),
            because: None,
        };
        let read = vec![Denial {
            patterns: self.patterns(patterns),
            except: self.patterns(except),
            rule,
        }];
        let denials = Arc::new(Denials {
            read,
            ..Denials::default()
        });
        self.sandbox_for(Grant {
            denials,
            ..self.grant(Base::Workspace)
        })
    }
}

/// A caller that owns only its own process.
#[derive(Debug)]
struct Process(Pid);

impl Caller for Process {
    fn thread(&self) -> Pid {
        self.0
    }
    fn process(&self) -> Pid {
        self.0
    }
    fn owns_process(&self, pid: Pid) -> bool {
        pid == self.0
    }
    fn owns_terminal(&self, _: &FileStat) -> bool {
        false
    }
}

fn at(path: &(impl AsRef<Path> + ?Sized)) -> At<'_> {
    At::from(path.as_ref())
}

fn content(file: std::os::fd::OwnedFd) -> String {
    let mut text = String::new();
    File::from(file).read_to_string(&mut text).unwrap();
    text
}

fn read(sandbox: &Sandbox, path: impl AsRef<Path>) -> Result<String, PathError> {
    sandbox
        .open(at(&path), OFlag::O_RDONLY, Mode::empty())
        .map(content)
}

fn create(sandbox: &Sandbox, path: impl AsRef<Path>) -> Result<File, PathError> {
    sandbox
        .open(
            at(&path),
            OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC,
            FILE_MODE,
        )
        .map(File::from)
}

fn write(sandbox: &Sandbox, path: impl AsRef<Path>, text: &str) -> Result<(), PathError> {
    Ok(create(sandbox, path)?.write_all(text.as_bytes())?)
}

fn make_dir(sandbox: &Sandbox, path: impl AsRef<Path>) -> Result<(), PathError> {
    sandbox.make_dir(at(&path), Mode::S_IRWXU)
}

fn rename(
    sandbox: &Sandbox,
    from: impl AsRef<Path>,
    to: impl AsRef<Path>,
) -> Result<(), PathError> {
    sandbox.rename(at(&from), at(&to), RenameFlags::empty())
}

fn is_refused<T>(outcome: Result<T, PathError>) -> bool {
    matches!(outcome, Err(PathError::Refused(_)))
}

fn fails_with<T>(outcome: Result<T, PathError>, errno: Errno) -> bool {
    matches!(outcome, Err(PathError::Os(error)) if error.raw_os_error() == Some(errno as i32))
}
