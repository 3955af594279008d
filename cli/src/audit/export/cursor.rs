//! How far a log has been exported to one collector.
//!
//! It is kept beside the log, as `audit.jsonl.export-…`, where no sandbox can move it on.

use std::fs::{File, TryLockError};
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};
use toolgate_engine::audit::Head;

const LABEL: &str = "toolgate-export-1 ";
/// The text is padded to this, so that one small write replaces all of it.
const WIDTH: usize = 127;

pub struct Cursor {
    path: PathBuf,
    /// Locked, so that two exports do not both send everything.
    file: File,
}

impl Cursor {
    pub fn open(log: &Path, url: &str) -> Result<Self> {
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
            .with_context(|| format!("cannot keep a place in {}", path.display()))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("this log is already being exported to that collector")
            }
            other => other?,
        }
        Ok(Self { path, file })
    }

    /// The last record that was delivered.
    pub fn read(&mut self) -> Result<Head> {
        let mut text = String::new();
        let head = match self.file.read_to_string(&mut text) {
            Ok(0) => Some(Head::START),
            _ => text.strip_prefix(LABEL).and_then(|head| head.parse().ok()),
        };
        head.with_context(|| {
            format!(
                "{} is damaged; --restart sends everything again",
                self.path.display()
            )
        })
    }

    pub fn save(&self, head: Head) -> Result<()> {
        let text = format!("{:WIDTH$}\n", format!("{LABEL}{head}"));
        self.file
            .write_all_at(text.as_bytes(), 0)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
