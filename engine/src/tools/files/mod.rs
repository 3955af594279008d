//! `Read`, `Write` and `Edit`, and what they share.

mod change;
mod edit;
mod encoding;
mod lines;
mod read;
mod replace;
mod write;

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::path::Path;

use nix::errno::Errno;
use toolgate_sandboxes::Reader;
use toolgate_sandboxes::fs::{Opened, PathError};

pub(super) use self::change::ChangeTool;
pub(super) use self::edit::Edit;
pub(super) use self::encoding::{decoded, without_cr};
pub(super) use self::read::Read;
pub(super) use self::write::Write;
pub(super) use crate::session::MAX_WHOLE_BYTES;
use crate::text::visible;
use crate::tool::{ToolError, ensure};

/// What is at a path.
pub(super) enum Found {
    File(File, Metadata),
    Directory,
    Nothing,
}

/// Opens what is at a real path, for reading. FIFOs, sockets and devices are errors, and are never waited for.
pub(super) fn find(sandbox: &Reader, path: &Path) -> Result<Found, ToolError> {
    let special = || {
        let what = "is not a regular file: it is a FIFO, a socket or a device.";
        ToolError::new(format!("{} {what}", path.display()))
    };
    let file = match sandbox.open_exactly(path) {
        Ok(Opened::File(file)) => File::from(file),
        Ok(Opened::Fifo(_)) => return Err(special()),
        Err(PathError::Os(error)) if is(&error, Errno::ENXIO) => return Err(special()),
        Err(PathError::Os(error)) if error.kind() == ErrorKind::NotFound => {
            return Ok(Found::Nothing);
        }
        Err(error) => return Err(failure(path, error)),
    };
    match file.metadata()? {
        metadata if metadata.is_file() => Ok(Found::File(file, metadata)),
        metadata if metadata.is_dir() => Ok(Found::Directory),
        _ => Err(special()),
    }
}

/// Says that nothing is at `path`, and what the model may have meant.
pub(super) fn missing(sandbox: &Reader, path: &Path, cwd: &Path) -> ToolError {
    let advice = match similar_name(sandbox, path) {
        Some(name) => format!("Did you mean {}?", visible(&name)),
        None => format!("Relative paths start from {}.", cwd.display()),
    };
    ToolError::new(format!("{} does not exist. {advice}", path.display()))
}

fn similar_name(sandbox: &Reader, path: &Path) -> Option<String> {
    const ALIKE: f64 = 0.88;
    let (parent, wanted) = (path.parent()?, path.file_name()?.to_str()?.to_lowercase());
    let names = sandbox.folder(parent).ok()?.names().ok()?;
    let scored = names.iter().filter_map(|(name, _)| {
        let name = name.to_str()?;
        Some((strsim::jaro_winkler(&wanted, &name.to_lowercase()), name))
    });
    let (_, best) = scored
        .filter(|(score, _)| *score >= ALIKE)
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(best.to_owned())
}

/// An error of the sandbox or of the system, with the path that it is about.
pub(super) fn failure(path: &Path, error: impl Into<PathError>) -> ToolError {
    let name = path.display();
    ToolError::new(match error.into() {
        PathError::Os(error) if is(&error, Errno::ELOOP) => {
            format!("{name} leads through a symlink that loops, or that has just been changed.")
        }
        PathError::Os(error) => format!("{name}: {error}"),
        refused @ PathError::Refused(_) => refused.to_string(),
    })
}

fn is(error: &io::Error, errno: Errno) -> bool {
    error.raw_os_error() == Some(errno as i32)
}

fn check_file_path(path: &str) -> Result<(), ToolError> {
    let is_file = !path.is_empty() && !path.ends_with('/');
    ensure!(is_file, "`file_path` must name a file");
    Ok(())
}
