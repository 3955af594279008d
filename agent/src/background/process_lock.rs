//! Whether a process is alive, told by a lock that it holds. The kernel drops the lock however the
//! process dies. `F_OFD_GETLK` tests it without taking it, so a test cannot make a claim fail.

use std::fs::File;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use toolgate_engine::system::AtPath;

use crate::StoreError;
use crate::stored::open_log;

/// A role that one process at a time can have, such as being the daemon.
#[derive(Clone, Debug)]
pub struct ProcessLock(pub(super) PathBuf);

impl ProcessLock {
    /// The server of the remote page, in toolgate's state folder.
    pub fn of_remote_page(state_dir: &Path) -> Self {
        Self(state_dir.join("remote/server.lock"))
    }

    /// Gives this process the role for as long as it keeps the file, unless another has it.
    pub fn claim(&self) -> Result<Option<File>, StoreError> {
        let file = open_log(&self.0)?;
        match fcntl(&file, FcntlArg::F_OFD_SETLK(&whole_file())) {
            Ok(_) => Ok(Some(file)),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(None),
            Err(errno) => Ok(Err(errno.into()).at(&self.0)?),
        }
    }

    /// Whether a process has the role.
    pub fn is_held(&self) -> bool {
        let mut lock = whole_file();
        let asked = File::open(&self.0)
            .is_ok_and(|file| fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok());
        asked && lock.l_type != libc::F_UNLCK as libc::c_short
    }
}

fn whole_file() -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}
