//! Why an operation on a path stops.

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use toolgate_policy::{Access, Rule};

use crate::report::{Op, Refusal};
use crate::sys;

/// Why a call may not use a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A `deny` rule.
    Rule(Rule),
    /// A protection, which a grant that names the path lifts.
    Protected(Cow<'static, str>),
    /// Something that no grant lifts.
    Never(Cow<'static, str>),
    /// Nothing grants it.
    Ungranted(&'static str),
}

impl Cause {
    pub const fn protected(why: &'static str) -> Self {
        Self::Protected(Cow::Borrowed(why))
    }

    pub const fn never(why: &'static str) -> Self {
        Self::Never(Cow::Borrowed(why))
    }

    /// The cause for refusing a path that the unreadable file or directory `blocked` might protect.
    pub fn unknown(blocked: &Path) -> Self {
        let blocked = blocked.display();
        let why =
            format!("{blocked} cannot be read, so what it protects is unknown; make it readable");
        Self::Never(why.into())
    }

    pub fn at(self, path: &Path, access: Access) -> Refused {
        Refused {
            path: path.to_owned(),
            access,
            cause: self,
        }
    }
}

/// One refused use of a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refused {
    pub path: PathBuf,
    pub access: Access,
    pub cause: Cause,
}

impl From<Refused> for Refusal {
    fn from(
        Refused {
            path,
            access,
            cause,
        }: Refused,
    ) -> Self {
        Self {
            op: match access {
                Access::Read => Op::Read,
                Access::Write => Op::Write,
            },
            target: path.display().to_string(),
            grantable: !matches!(cause, Cause::Rule(_) | Cause::Never(_)),
            why: match cause {
                Cause::Rule(rule) => match &rule.because {
                    Some(because) => format!("denied by {rule}: {because}"),
                    None => format!("denied by {rule}"),
                },
                Cause::Protected(why) => format!("protected: {why}"),
                Cause::Never(why) => why.into_owned(),
                Cause::Ungranted(why) => why.to_owned(),
            },
        }
    }
}

/// Why an operation stopped. Nothing has been recorded yet.
#[derive(Debug)]
pub enum Fault {
    Refused(Refused),
    /// This file or directory could make other paths protected, and cannot be read.
    Unreadable(PathBuf),
    Os(io::Error),
}

impl Fault {
    pub fn is(&self, errno: Errno) -> bool {
        matches!(self, Self::Os(error) if error.raw_os_error() == Some(errno as i32))
    }
}

/// The outcome of looking at `path` in search of protections; `None` if there can be none there.
///
/// This fails closed: an error never means "nothing to protect". The exception is a path that another
/// user's permissions close: the host's programs cannot read it either, and no command can change that.
pub fn looked<T>(path: &Path, outcome: nix::Result<T>) -> Result<Option<T>, Fault> {
    match outcome {
        Ok(found) => Ok(Some(found)),
        Err(errno) if sys::is_absence(errno) => Ok(None),
        Err(Errno::EFBIG) => Err(Fault::Unreadable(path.to_owned())),
        Err(Errno::EACCES) => {
            let mut steps = path.ancestors();
            match steps.find_map(|step| Some((step, sys::stat_in(AT_FDCWD, step).ok()?))) {
                Some((_, stat)) if stat.st_uid != nix::unistd::geteuid().as_raw() => Ok(None),
                blocked => Err(Fault::Unreadable(
                    blocked.map_or(path, |(step, _)| step).into(),
                )),
            }
        }
        Err(errno) => Err(errno.into()),
    }
}

impl From<Refused> for Fault {
    fn from(refused: Refused) -> Self {
        Self::Refused(refused)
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

/// Why an operation on a path did not happen.
#[derive(Debug, thiserror::Error)]
pub enum PathError {
    /// The sandbox refused it.
    #[error("refused: {0}")]
    Refused(Refusal),
    /// It failed as it would have with no sandbox, or it was a probe that is not worth a report.
    #[error(transparent)]
    Os(#[from] io::Error),
}

impl From<Fault> for PathError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(refused) => Self::Refused(refused.into()),
            Fault::Unreadable(path) => {
                Self::Refused(Cause::unknown(&path).at(&path, Access::Read).into())
            }
            Fault::Os(error) => Self::Os(error),
        }
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        match PathError::from(fault) {
            PathError::Refused(refusal) => Self::new(io::ErrorKind::PermissionDenied, refusal),
            PathError::Os(error) => error,
        }
    }
}
