//! Small helpers over files, the environment and the system's random bytes.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::libc::{O_NOCTTY, O_NONBLOCK};

/// A file's inode, size and ctime. Any change to the file changes its stamp.
pub(crate) type Stamp = (u64, u64, i64, i64);

pub(crate) fn stamp(file: &Metadata) -> Stamp {
    (file.ino(), file.size(), file.ctime(), file.ctime_nsec())
}

/// An error of the system, and the file or folder that it is about.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct FileError {
    /// The file or folder.
    pub path: PathBuf,
    /// What went wrong.
    pub cause: io::Error,
}

/// Names the file in an I/O error.
pub trait AtPath<T> {
    /// This result, with `path` in its error.
    fn at(self, path: &Path) -> Result<T, FileError>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, FileError> {
        self.map_err(|cause| FileError {
            path: path.to_owned(),
            cause,
        })
    }
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Opens a file for reading, with no wait for a FIFO's writer or a terminal's keys.
pub fn open_nonblocking(path: impl AsRef<Path>) -> io::Result<File> {
    let flags = O_NONBLOCK | O_NOCTTY;
    File::options().read(true).custom_flags(flags).open(path)
}

/// Opens a regular file. The kind is checked before, since opening a device can have effects, and
/// after, since the file may have been swapped.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    let file = path.metadata()?.is_file().then(|| open_nonblocking(path));
    match file.transpose()? {
        Some(file) if file.metadata()?.is_file() => Ok(file),
        _ => Err(io::Error::other("not a regular file")),
    }
}

/// Reads a regular file of at most `mebibytes`.
pub fn read_bounded(path: &Path, mebibytes: u64) -> io::Result<Vec<u8>> {
    let (file, limit) = (open_regular(path)?, mebibytes << 20);
    let size = file.metadata()?.len();
    let mut bytes = Vec::with_capacity(size.min(limit) as usize);
    // The size is only a hint: a file can grow, and those in `/proc` report 0 whatever they hold.
    if size > limit || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("larger than {mebibytes} MiB")));
    }
    Ok(bytes)
}

/// The value of a variable in `env`.
pub fn variable<'a>(env: &'a [(OsString, OsString)], name: &str) -> Option<&'a OsStr> {
    Some(&env.iter().find(|(key, _)| key == name)?.1)
}

/// `N` random bytes in hexadecimal, for a name that cannot be guessed.
pub fn random_hex<const N: usize>() -> io::Result<String> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(hex::encode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_understates_its_size_is_held_to_the_limit() {
        let status = Path::new("/proc/self/status");
        assert!(read_bounded(status, 1).unwrap().starts_with(b"Name:"));
        let refused = read_bounded(status, 0).unwrap_err();
        assert_eq!(refused.to_string(), "larger than 0 MiB");
    }
}
