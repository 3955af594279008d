//! Files that a host puts before the model itself, such as `CLAUDE.md`. They are read through the
//! sandbox like any other file, since one may be a link to a secret.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use toolgate_policy::Access;
use toolgate_policy::grant::{Ruling, resolve};
use toolgate_sandboxes::fs::{Opened, PathError};

use crate::engine::Engine;

/// The largest file that [`Engine::read_for_model`] reads.
pub const MAX_NOTES_BYTES: usize = 256 << 10;

/// Whose file it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provenance {
    /// The workspace's, which a sandbox or a stranger may have written. It is read as `readonly` would.
    Workspace,
    /// The user's own, in a folder that no sandbox writes. It may lie outside `readonly`, but not
    /// be denied or protected.
    User,
}

impl Engine {
    /// The text of a file that the model will see without having called a tool.
    pub fn read_for_model(&self, path: &Path, provenance: Provenance) -> io::Result<String> {
        // Most of these files do not exist, and finding that out should not cost a sandbox.
        path.metadata()?;
        let file = self.open_for_model(path, provenance)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let (mut bytes, limit) = (Vec::new(), MAX_NOTES_BYTES as u64);
        if file.take(limit + 1).read_to_end(&mut bytes)? > MAX_NOTES_BYTES {
            let why = format!("it is larger than {} KiB", limit >> 10);
            return Err(io::Error::other(why));
        }
        Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
    }

    fn open_for_model(&self, path: &Path, provenance: Provenance) -> io::Result<File> {
        let sandbox = self.judge().reader();
        let refusal = match sandbox.open_for_reading(path.into()) {
            // An env file's stand-in is refused too: notes that link to a secret are not shown.
            Ok(_)
                if !sandbox.recorder().report().stand_ins.is_empty()
                    && let Err(refusal) = sandbox.judge(path, Access::Read) =>
            {
                refusal
            }
            Ok(Opened::File(file) | Opened::Fifo(file)) => return Ok(file.into()),
            Err(PathError::Os(error)) => return Err(error),
            Err(PathError::Refused(refusal)) => refusal,
        };
        let real = resolve(path);
        let is_unmentioned = sandbox.grant().path(&real, Access::Read) == Ruling::Unmentioned;
        // The user's own file may be outside the sandbox, unless a command could have redirected it.
        if provenance == Provenance::User
            && refusal.grantable
            && is_unmentioned
            && !self.leads_through_workspace(path)
        {
            let flags = O_NONBLOCK | O_NOFOLLOW;
            return File::options().read(true).custom_flags(flags).open(real);
        }
        Err(io::Error::new(io::ErrorKind::PermissionDenied, refusal.why))
    }

    /// Whether `path`, or any symlink on the way, passes through the workspace, where a command could
    /// plant a link.
    fn leads_through_workspace(&self, path: &Path) -> bool {
        path.ancestors().any(|step| {
            let Some(folder) = step.parent() else {
                return false;
            };
            let onward = |target| self.leads_through_workspace(&folder.join(target));
            resolve(folder).starts_with(self.workspace()) || step.read_link().is_ok_and(onward)
        })
    }
}
