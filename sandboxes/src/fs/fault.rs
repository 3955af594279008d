//! Why an operation stops, and how that reaches the caller.

use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use toolgate_policy::{Access, Rule};

use super::{Call, Caller, PathError, probes, sys};
use crate::{Op, Refusal};

/// What keeps a call from a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Bar {
    /// A `deny` rule.
    Rule(Rule),
    /// A protection, which a grant that names the path lifts.
    Protected(&'static str),
    /// Something that no grant lifts.
    Never(&'static str),
    /// Nothing grants it.
    Ungranted(&'static str),
    /// A git configuration key that may not be changed.
    GitKey(String),
}

/// What an operation needs to find at its path in order to succeed with no sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Expect {
    Present,
    Absent,
    Either,
}

/// Why an operation stopped. Nothing has been noted yet.
#[derive(Debug)]
pub(super) enum Fault {
    Barred {
        path: PathBuf,
        access: Access,
        bar: Bar,
    },
    Os(io::Error),
}

impl Bar {
    pub(super) fn at(self, path: &Path, access: Access) -> Fault {
        Fault::Barred {
            path: path.to_owned(),
            access,
            bar: self,
        }
    }

    /// [`Self::at`], unless the operation would have failed with no sandbox: then that is its error.
    pub(super) fn unless_futile(self, path: &Path, access: Access, expect: Expect) -> Fault {
        let lacks_parent = || sys::pin_dir(sys::split(path).0).is_err_and(sys::is_absence);
        match (sys::pin(path), expect) {
            (Ok(_), Expect::Absent) => Errno::EEXIST.into(),
            (Err(errno), Expect::Present) if sys::is_absence(errno) => errno.into(),
            (Err(errno), _) if matches!(self, Self::Ungranted(_)) && lacks_parent() => errno.into(),
            _ => self.at(path, access),
        }
    }

    pub(super) fn refusal(self, path: &Path, access: Access) -> Refusal {
        let grantable = !matches!(self, Self::Rule(_) | Self::Never(_));
        let why = match self {
            Self::Rule(rule) => match &rule.because {
                Some(because) => format!("denied by {rule}: {because}"),
                None => format!("denied by {rule}"),
            },
            Self::Protected(why) => format!("protected: {why}"),
            Self::Never(why) | Self::Ungranted(why) => why.to_owned(),
            Self::GitKey(key) => {
                format!("protected: git's `{key}` is not among the settings known to be harmless")
            }
        };
        let op = match access {
            Access::Read => Op::Read,
            Access::Write => Op::Write,
        };
        Refusal {
            op,
            target: path.display().to_string(),
            why,
            grantable,
        }
    }
}

impl Fault {
    pub(super) fn is(&self, errno: Errno) -> bool {
        matches!(self, Self::Os(error) if error.raw_os_error() == Some(errno as i32))
    }

    /// Whether the outcome could differ once the path's symlinks are resolved.
    pub(super) fn may_be_symlink(&self) -> bool {
        self.is(Errno::ELOOP)
            || matches!(
                self,
                Self::Barred {
                    bar: Bar::Ungranted(_),
                    ..
                }
            )
    }
}

impl From<Errno> for Fault {
    fn from(errno: Errno) -> Self {
        Self::Os(errno.into())
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Os(error)
    }
}

impl Call {
    /// Runs one operation for `caller`, and notes its refusal.
    pub(super) fn serve<T>(
        &self,
        caller: Option<&dyn Caller>,
        operation: impl FnOnce() -> Result<T, Fault>,
    ) -> Result<T, PathError> {
        self.commit_staged(false);
        operation().map_err(|fault| self.report(fault, caller))
    }

    pub(super) fn report(&self, fault: Fault, caller: Option<&dyn Caller>) -> PathError {
        let (path, access, bar) = match fault {
            Fault::Barred { path, access, bar } => (path, access, bar),
            Fault::Os(error) => return PathError::Os(error),
        };
        if let Some(caller) = caller
            && !matches!(bar, Bar::Rule(_))
            && let Some(errno) = probes::answer(&path, access, &self.grant.places, caller)
        {
            return PathError::Os(errno.into());
        }
        let refusal = bar.refusal(&path, access);
        self.recorder.refused(refusal.clone());
        PathError::Refused(refusal)
    }
}
