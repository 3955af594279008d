//! A file in toolgate's state folder that a supervisor appends to.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::sys;

/// Opened once and kept, since a supervisor's thread is confined and could not open it.
#[derive(Debug)]
pub struct StateFile {
    path: PathBuf,
    file: OnceLock<File>,
}

impl StateFile {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            file: OnceLock::new(),
        }
    }

    /// Appends to the file. Does nothing if the home cannot be written.
    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.open(true)?
            .map_or(Ok(()), |mut it| it.write_all(bytes))
    }

    /// The file; `None` if it is missing and not to be made, or if the home cannot be written.
    pub fn open(&self, create: bool) -> io::Result<Option<&File>> {
        if let Some(file) = self.file.get() {
            return Ok(Some(file));
        }
        let open = || {
            File::options()
                .read(true)
                .append(true)
                .create(create)
                .mode(0o600)
                .open(&self.path)
        };
        let opened = match open() {
            Err(_) if create => {
                sys::make_private_dir(sys::split(&self.path).0).and_then(|()| open())
            }
            opened => opened,
        };
        match opened.as_ref().map_err(io::Error::kind) {
            Err(
                ErrorKind::NotFound
                | ErrorKind::NotADirectory
                | ErrorKind::PermissionDenied
                | ErrorKind::ReadOnlyFilesystem
                | ErrorKind::StorageFull,
            ) => Ok(None),
            _ => opened.map(|file| Some(self.file.get_or_init(|| file))),
        }
    }
}
