//! Env files that commands have made. They hold nothing that a command did not know, so they are
//! read and written like any file until someone else writes to them.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::FileStat;
use sha2::{Digest, Sha256};
use toolgate_policy::grant::protected::ENV_FILE;

use super::format::{Format, Vetting, Writing};
use crate::state_file::StateFile;
use crate::sys;

/// Only this much of the record's end is read. A file with an older entry is read through a stand-in again.
const RECENT_BYTES: u64 = 256 << 10;

/// The format of a command's own env file. It is written through a draft, so what is stored is known to
/// come from the command alone.
#[derive(Debug)]
pub struct OwnEnvFile;

impl Format for OwnEnvFile {
    fn vetting(&self) -> Option<Vetting> {
        Some(Vetting::new(ENV_FILE, Writing::InPlace))
    }
}

/// The env files that commands have stored for one workspace: for each a digest, its path and a null.
#[derive(Debug)]
pub struct OwnEnvFiles(pub StateFile);

impl OwnEnvFiles {
    /// Records the file that has just been stored at `path` with this content.
    pub fn add(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let digest = digest(sys::stat(path)?.st_ino, content);
        self.0
            .append(&[digest.as_bytes(), sys::bytes(path), b"\0"].concat())
    }

    /// Whether a command stored the file with this status and content. An empty file counts, since it
    /// hides nothing.
    pub fn has(&self, stat: &FileStat, content: &[u8]) -> bool {
        content.is_empty() || self.has_record(stat.st_ino, content)
    }

    /// Records the file that an undo has put back at `path`, if it was a command's own in its `old_inode`.
    pub fn carry_over(&self, path: &Path, old_inode: u64) -> io::Result<()> {
        match sys::read(path)? {
            Some(content) if self.has_record(old_inode, &content) => self.add(path, &content),
            _ => Ok(()),
        }
    }

    fn has_record(&self, inode: u64, content: &[u8]) -> bool {
        let start = format!("\0{}", digest(inode, content));
        memchr::memmem::find(&[b"\0", &*self.recent()].concat(), start.as_bytes()).is_some()
    }

    /// Whether a command stored the regular file that is now at `path`.
    pub fn is_at(&self, path: &Path) -> bool {
        matches!((sys::stat(path), sys::read(path)), (Ok(stat), Ok(Some(content))) if self.has(&stat, &content))
    }

    /// The recorded files that are still as commands stored them.
    pub fn paths(&self) -> Vec<PathBuf> {
        let recent = self.recent();
        let records = recent.split(|byte| *byte == 0);
        let paths = records.filter_map(|record| record.get(64..).map(sys::as_path));
        let mut paths = BTreeSet::from_iter(paths);
        paths.retain(|path| self.is_at(path));
        paths.into_iter().map(Path::to_owned).collect()
    }

    fn recent(&self) -> Vec<u8> {
        let read = || -> io::Result<Vec<u8>> {
            let Some(file) = self.0.open(false)? else {
                return Ok(Vec::new());
            };
            let length = file.metadata()?.len();
            let mut recent = vec![0; length.min(RECENT_BYTES) as usize];
            file.read_exact_at(&mut recent, length.saturating_sub(RECENT_BYTES))
                .and(Ok(recent))
        };
        read().unwrap_or_default()
    }
}

/// The digest covers the inode, so a command cannot record guesses at a file that the user has yet to write.
fn digest(inode: u64, content: &[u8]) -> String {
    let version = format!("{inode} {} ", content.len());
    let hash = Sha256::new_with_prefix(version).chain_update(content);
    hex::encode(hash.finalize())
}
