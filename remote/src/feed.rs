//! Reads a file of lines from its end, so that a long history opens as fast as a short one.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The most lines on a page.
const PAGE_LINES: usize = 150;
/// How much is read to fill a page. A reader that is further behind than this starts afresh.
const PAGE_BYTES: u64 = 1 << 20;
/// A line that is longer than this is passed over.
const MAX_LINE_BYTES: u64 = 64 << 20;

/// The start of a line in one file. Repairing a transcript replaces its inode, which invalidates old cursors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Cursor {
    inode: u64,
    offset: u64,
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        format!("{}-{}", cursor.inode, cursor.offset)
    }
}

impl TryFrom<String> for Cursor {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (inode, offset) = text.split_once('-').unwrap_or_default();
        Ok(Self {
            inode: inode.parse()?,
            offset: offset.parse()?,
        })
    }
}

/// Some consecutive lines.
#[derive(Debug)]
pub(crate) struct Page {
    pub bytes: Vec<u8>,
    /// Where they start, unless that is the start of the file.
    pub earlier: Option<Cursor>,
    pub end: Cursor,
    /// Whether they follow on from the cursor that was given.
    pub continues: bool,
}

pub(crate) struct Feed {
    file: File,
    inode: u64,
    length: u64,
}

impl Feed {
    /// `None` if the file is not there yet.
    pub(crate) fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let metadata = file.metadata()?;
        Ok(Some(Self {
            file,
            inode: metadata.ino(),
            length: metadata.len(),
        }))
    }

    /// The lines after `cursor`, or the last page if it is missing, stale or far behind. An unterminated last
    /// line is left for later, unless the file `is_finished`.
    pub(crate) fn after(&self, cursor: Option<Cursor>, is_finished: bool) -> io::Result<Page> {
        let is_near = |it: &Cursor| self.has(*it) && self.length - it.offset <= PAGE_BYTES;
        let Some(Cursor { offset, .. }) = cursor.filter(is_near) else {
            return self.page_before(self.length, is_finished);
        };
        let bytes = self.read(offset, self.length, is_finished)?;
        Ok(self.page(offset, bytes, true))
    }

    /// The page that ends at `cursor`, if that is in this file.
    pub(crate) fn before(&self, cursor: Cursor) -> io::Result<Option<Page>> {
        let page = self
            .has(cursor)
            .then(|| self.page_before(cursor.offset, true));
        page.transpose()
    }

    fn has(&self, cursor: Cursor) -> bool {
        cursor.inode == self.inode && cursor.offset <= self.length
    }

    fn page_before(&self, end: u64, is_finished: bool) -> io::Result<Page> {
        let mut size = PAGE_BYTES;
        loop {
            let start = end.saturating_sub(size);
            let mut bytes = self.read(start, end, is_finished)?;
            let lines = bytes.split_inclusive(|byte| *byte == b'\n');
            let mut lengths: Vec<_> = lines.map(<[u8]>::len).collect();
            // Drop the first line, which may have begun before `start`.
            lengths.drain(..usize::from(start > 0).min(lengths.len()));
            if start == 0 || !lengths.is_empty() || size >= MAX_LINE_BYTES {
                let kept: usize = lengths.iter().rev().take(PAGE_LINES).sum();
                let skipped = bytes.len() - kept;
                // If no whole line was found, point before the bytes read, so that paging back makes progress.
                let offset = if kept == 0 && is_finished {
                    start
                } else {
                    start + skipped as u64
                };
                return Ok(self.page(offset, bytes.split_off(skipped), false));
            }
            size *= 4;
        }
    }

    fn read(&self, start: u64, end: u64, is_finished: bool) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (end - start) as usize];
        self.file.read_exact_at(&mut bytes, start)?;
        if !is_finished {
            let last = bytes.iter().rposition(|byte| *byte == b'\n');
            bytes.truncate(last.map_or(0, |last| last + 1));
        }
        Ok(bytes)
    }

    fn page(&self, offset: u64, bytes: Vec<u8>, continues: bool) -> Page {
        let at = |offset| Cursor {
            inode: self.inode,
            offset,
        };
        Page {
            earlier: (offset > 0).then(|| at(offset)),
            end: at(offset + bytes.len() as u64),
            bytes,
            continues,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_read_backward_and_news_read_forward_make_up_the_file() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("lines");
        let line = |number: usize| match number % 400 {
            7 => "x".repeat(3 << 20) + "\n",
            _ => format!("{number}\n"),
        };
        let mut text: String = (0..1208).map(line).collect();
        std::fs::write(&path, text.clone() + "unfin").unwrap();
        let open = || Feed::open(&path).unwrap().unwrap();

        let last = open().after(None, false).unwrap();
        let (mut read, mut earlier) = (last.bytes, last.earlier);
        while let Some(cursor) = earlier {
            let page = open().before(cursor).unwrap().unwrap();
            (read, earlier) = ([page.bytes, read].concat(), page.earlier);
        }
        assert!(read == text.as_bytes());

        text += "unfinished\nrest";
        std::fs::write(&path, &text).unwrap();
        let news = open().after(Some(last.end), false).unwrap();
        assert!(news.continues && news.bytes == b"unfinished\n");
        assert_eq!(open().after(Some(news.end), true).unwrap().bytes, b"rest");

        let other = Cursor::try_from(format!("{}-0", last.end.inode + 1)).unwrap();
        assert!(!open().after(Some(other), false).unwrap().continues);
        assert!(open().before(other).unwrap().is_none());
    }
}
