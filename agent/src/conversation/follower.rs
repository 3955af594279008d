//! Reading a file that another process is adding to.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use toolgate_engine::system::{AtPath, if_present};

use super::Entry;
use crate::StoreError;

/// Reads a transcript, or a command's output, as it grows.
#[derive(Debug)]
pub struct Follower {
    path: PathBuf,
    position: u64,
    /// The start of a line whose end has not been written yet.
    unfinished: Vec<u8>,
}

impl Follower {
    /// Starts at the beginning of a file, which need not exist yet.
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            position: 0,
            unfinished: Vec::new(),
        }
    }

    /// Whether the file has grown since it was last read.
    pub fn has_more(&self) -> bool {
        self.path
            .metadata()
            .is_ok_and(|file| file.len() > self.position)
    }

    /// All that has not been returned yet.
    pub fn rest(&mut self) -> Result<Vec<u8>, StoreError> {
        let mut bytes = std::mem::take(&mut self.unfinished);
        let read = File::open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start(self.position))?;
            file.read_to_end(&mut bytes)
        });
        let read = if_present(read).at(&self.path)?;
        self.position += read.unwrap_or(0) as u64;
        Ok(bytes)
    }

    /// The whole lines that have not been returned yet.
    pub fn lines(&mut self) -> Result<Vec<u8>, StoreError> {
        let mut bytes = self.rest()?;
        let last = bytes.iter().rposition(|byte| *byte == b'\n');
        self.unfinished = bytes.split_off(last.map_or(0, |last| last + 1));
        Ok(bytes)
    }

    /// The entries of a transcript that have not been returned yet.
    pub fn entries(&mut self) -> Result<Vec<Entry>, StoreError> {
        let bytes = self.lines()?;
        let lines = bytes.split(|byte| *byte == b'\n');
        Ok(lines.flat_map(serde_json::from_slice).collect())
    }
}
