//! How far a log has been exported to one collector.
//!
//! It is kept beside the log, as `audit.jsonl.export-…`, where no sandbox can write, so
//! that a command cannot make the export skip records.

use std::fs::{File, TryLockError};
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::ExportError;
use crate::audit::Head;

const LABEL: &str = "toolgate-export-1 ";
/// The cursor's text is padded to this width, so that one small write in place replaces all of it.
const WIDTH: usize = 127;

pub struct Cursor {
    path: PathBuf,
    /// Locked, so that two exports do not both send everything.
    file: File,
}

impl Cursor {
    pub fn open(log: &Path, url: &str) -> Result<Self, ExportError> {
        let log = log.canonicalize().unwrap_or_else(|_| log.to_owned());
        let path =
            log.with_added_extension(format!("export-{:.12}", hex::encode(Sha256::digest(url))));
        let mut how = File::options();
        how.read(true)
            .write(true)
            .create(true)
            .mode(0o600)
            .custom_flags(nix::libc::O_NOFOLLOW);
        let file = how
            .open(&path)
            .map_err(|cause| ExportError::Cursor(path.clone(), cause))?;
        match file.try_lock() {
            Ok(()) => Ok(Self { path, file }),
            Err(TryLockError::WouldBlock) => Err(ExportError::Busy),
            Err(TryLockError::Error(cause)) => Err(ExportError::Cursor(path, cause)),
        }
    }

    /// The last record that was delivered.
    pub fn read(&mut self) -> Result<Head, ExportError> {
        let mut text = String::new();
        let head = match self.file.read_to_string(&mut text) {
            Ok(0) => Some(Head::START),
            _ => text.strip_prefix(LABEL).and_then(|head| head.parse().ok()),
        };
        head.ok_or_else(|| ExportError::CursorDamaged(self.path.clone()))
    }

    pub fn save(&self, head: Head) -> Result<(), ExportError> {
        let text = format!("{:WIDTH$}\n", format!("{LABEL}{head}"));
        self.file
            .write_all_at(text.as_bytes(), 0)
            .map_err(|cause| ExportError::Cursor(self.path.clone(), cause))
    }
}
