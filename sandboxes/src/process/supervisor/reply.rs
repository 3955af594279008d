//! What the supervisor makes of a call.

use std::io;
use std::os::fd::OwnedFd;

use nix::errno::Errno;

use crate::fs::PathError;
use crate::{Op, Refusal};

/// How a call is answered.
pub type Answer = Result<Reply, Failure>;

/// One try at something that may have to wait. `None` means not yet.
pub type Attempt = Box<dyn FnMut() -> Result<Option<Reply>, Failure> + Send>;

/// The answer to a call that has been done, and returns nothing.
pub const DONE: Answer = Ok(Reply::Value(0));

/// A call that was allowed.
pub enum Reply {
    /// The supervisor did it, and it returns this.
    Value(i64),
    /// The supervisor did it, and it returns a copy of this descriptor.
    Descriptor { fd: OwnedFd, close_on_exec: bool },
    /// The supervisor began it, and it returns `EINPROGRESS`.
    InProgress,
    /// The kernel is to carry it out (`SECCOMP_USER_NOTIF_FLAG_CONTINUE`).
    Continue,
    /// It would block, and is to be tried until it does not.
    Later(Attempt),
}

/// A call that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It failed as it would have with no sandbox, or it was a probe that is not worth recording as a refusal.
    Os(Errno),
    /// The sandbox refused it, and that has been noted.
    Refused(Op),
}

impl Failure {
    /// What the command is told.
    pub fn errno(self) -> Errno {
        match self {
            Self::Os(errno) => errno,
            Self::Refused(Op::Signal) => Errno::EPERM,
            Self::Refused(_) => Errno::EACCES,
        }
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self::Os(errno)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Os(error.raw_os_error().map_or(Errno::EIO, Errno::from_raw))
    }
}

impl From<Refusal> for Failure {
    fn from(noted: Refusal) -> Self {
        Self::Refused(noted.op)
    }
}

impl From<PathError> for Failure {
    fn from(error: PathError) -> Self {
        match error {
            PathError::Refused(refusal) => refusal.into(),
            PathError::Os(error) => error.into(),
        }
    }
}
