//! A command in the form that `execve` takes, made in advance since the first process cannot allocate.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::Arc;

use super::FirstExit;
use crate::process::{Command, LaunchError};

/// Strings, and the null-ended list of their addresses.
#[derive(Debug)]
pub(super) struct Strings {
    pub addresses: Vec<usize>,
    _strings: Vec<CString>,
}

impl Strings {
    fn new(items: impl Iterator<Item = OsString>) -> Result<Self, LaunchError> {
        let strings = items.map(string).collect::<Result<Vec<_>, _>>()?;
        let addresses = strings
            .iter()
            .map(|string| string.as_ptr().expose_provenance());
        Ok(Self {
            addresses: addresses.chain([0]).collect(),
            _strings: strings,
        })
    }
}

fn string(text: impl Into<OsString>) -> Result<CString, LaunchError> {
    CString::new(text.into().into_vec()).map_err(|_| LaunchError::NullByte)
}

/// What the first process is to become.
#[derive(Debug)]
pub struct Exec {
    pub(super) program: CString,
    pub(super) argv: Strings,
    pub(super) environment: Strings,
    pub(super) cwd: CString,
    pub(super) stdio: [RawFd; 3],
    pub(super) has_terminal: bool,
    pub(super) max_tasks: Option<u64>,
    /// Set if the processes that the command leaves behind may keep running. Its own exit is then
    /// reported here.
    pub lingering: Option<Arc<FirstExit>>,
}

impl Exec {
    /// `command`, with its variables set over `base`. `max_tasks` becomes its `RLIMIT_NPROC`.
    pub fn new(
        command: &Command,
        base: &[(OsString, OsString)],
        max_tasks: Option<u64>,
    ) -> Result<Self, LaunchError> {
        let mut variables = BTreeMap::new();
        for (name, value) in base.iter().chain(&command.env) {
            variables.insert(name, value);
        }
        let assignment = |(name, value): (&OsString, &OsString)| {
            [name.as_os_str(), value.as_os_str()].join(OsStr::new("="))
        };
        Ok(Self {
            program: string(&command.program)?,
            argv: Strings::new(command.argv.iter().cloned())?,
            environment: Strings::new(variables.into_iter().map(assignment))?,
            cwd: string(&command.cwd)?,
            stdio: command.stdio.each_ref().map(AsRawFd::as_raw_fd),
            has_terminal: command.has_terminal,
            max_tasks,
            lingering: None,
        })
    }

    pub(super) fn program(&self) -> PathBuf {
        OsStr::from_bytes(self.program.as_bytes()).into()
    }

    pub(super) fn cwd(&self) -> PathBuf {
        OsStr::from_bytes(self.cwd.as_bytes()).into()
    }
}
