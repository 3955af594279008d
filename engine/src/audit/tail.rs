//! Finds the last record by reading a file from its end, so that the cost does not grow with the log.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::files;
use super::line::{self, Framed, Head, KNOWN, MAX_LINE, Mark, TornLines};

/// How many bytes are read first: enough for the last record of nearly every log.
const FIRST_WINDOW: u64 = 4096;
/// The most bytes that are read: enough for the longest record and a torn one after it.
const LAST_WINDOW: u64 = 2 * MAX_LINE as u64;

/// The end of a file.
#[derive(Debug, Default)]
pub(super) struct Tail {
    /// The last record, if the file has one.
    pub head: Option<Head>,
    /// Whether the last line lacks its newline.
    pub unterminated: bool,
    /// The mark that the next writer must append, if torn lines follow the last record.
    pub mark: Option<Mark>,
}

impl Tail {
    pub fn read(file: &File, size: u64) -> io::Result<Self> {
        let mut window = FIRST_WINDOW;
        while window <= LAST_WINDOW {
            let start = size.saturating_sub(window);
            let mut bytes = vec![0; (size - start) as usize];
            file.read_exact_at(&mut bytes, start)?;
            if let Some(tail) = Self::find(&bytes, start == 0)? {
                return Ok(tail);
            }
            window *= 4;
        }
        Err(foreign())
    }

    /// The tail of a file that ends in `bytes`, or `None` if the last record starts before them.
    pub fn find(bytes: &[u8], is_whole_file: bool) -> io::Result<Option<Self>> {
        let unterminated = bytes.last().is_some_and(|&last| last != b'\n');
        let mut lines = bytes.split(|&byte| byte == b'\n').map(line::trim);
        if !is_whole_file {
            lines.next();
        }
        let (mut head, mut unparsed, mut all_torn) = (None, Vec::new(), true);
        for (back, text) in lines.rev().enumerate().filter(|(_, text)| !text.is_empty()) {
            let ends_the_file = back == 0;
            match (Framed::parse(text), line::version(text)) {
                // The chain continues from an edited record too. Marking it as torn would hide the edit.
                (Some(record), _) if !ends_the_file || !line::is_cut_short(text) => {
                    head = Some(record.link.head);
                    break;
                }
                (_, Some((version, _))) if !KNOWN.contains(&version) => {
                    let unknown = super::Damage::Version(version);
                    return Err(io::Error::new(io::ErrorKind::InvalidData, unknown));
                }
                _ => {
                    all_torn &= line::is_cut_short(text);
                    unparsed.push(text);
                }
            }
        }
        if head.is_none() && !is_whole_file {
            return Ok(None);
        }
        if head.is_none() && !all_torn {
            return Err(foreign());
        }
        // Whole lines that no interrupted write explains get no mark, and so stay visible as damage.
        let is_torn = !unparsed.is_empty() && (all_torn || unterminated && unparsed.len() == 1);
        let mark = is_torn.then(|| {
            let mut torn = TornLines::default();
            unparsed.iter().rev().for_each(|text| torn.add(text));
            torn.mark()
        });
        Ok(Some(Self {
            head,
            unterminated,
            mark,
        }))
    }
}

/// The last record of the files that were rotated away from `log`.
pub(super) fn rotated_head(log: &Path) -> io::Result<Option<Head>> {
    let Some((_, newest)) = files::rotated(log)?.pop() else {
        return Ok(None);
    };
    let file = File::open(newest)?;
    Ok(Tail::read(&file, file.metadata()?.len())?.head)
}

fn foreign() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "the file holds something other than an audit log",
    )
}
