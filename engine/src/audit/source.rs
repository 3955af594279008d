//! The lines of a log, from its oldest rotated file to the end of the live one, as that grows.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::damage::{Damage, Place, ReadError};
use super::files::{self, FileId};
use super::line::{self, MAX_LINE};
use crate::system::{AtPath, if_present};

type Stream = Box<dyn Read + Send>;

pub(super) struct Lines {
    /// The position of the current line.
    pub place: Place,
    pub bytes_read: u64,
    /// The total size of the files that have been queued, for progress.
    pub bytes_queued: u64,
    log: PathBuf,
    input: BufReader<Stream>,
    /// The files still to read. The live file is opened when it is queued, so a rotation cannot swap it.
    queue: VecDeque<(PathBuf, Option<File>)>,
    live: Option<FileId>,
    buffer: Vec<u8>,
    state: State,
}

/// What the buffer holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The start of a line, or nothing.
    Filling,
    /// The current line, which `advance` has returned.
    Line,
    /// The current line, which ended the file without a newline. A writer may still append one.
    UnterminatedLine,
}

impl Lines {
    pub fn new(log: &Path, stream: Stream) -> Self {
        Self {
            place: Place {
                path: log.to_owned(),
                line: 0,
            },
            bytes_read: 0,
            bytes_queued: 0,
            log: log.to_owned(),
            input: buffered(stream),
            queue: VecDeque::new(),
            live: None,
            buffer: Vec::new(),
            state: State::Filling,
        }
    }

    /// Queues the files that hold record `seq` and those after it.
    pub fn queue_from(&mut self, seq: u64) -> io::Result<()> {
        if self.log.is_symlink() {
            // A link to a pipe, such as /dev/stdin, leads to no path.
            self.log = self.log.canonicalize().unwrap_or_else(|_| self.log.clone());
        }
        let live = File::open(&self.log);
        let metadata = live.as_ref().ok().map(File::metadata).transpose()?;
        self.live = metadata.as_ref().map(FileId::from);
        let rotated = files::rotated(&self.log)?;
        for (_, path) in rotated.iter().filter(|(last, _)| *last >= seq) {
            let metadata = fs::metadata(path)?;
            if self.live == Some(FileId::from(&metadata)) {
                break;
            }
            self.bytes_queued += metadata.len();
            self.queue.push_back((path.clone(), None));
        }
        self.bytes_queued += metadata.map_or(0, |metadata| metadata.len());
        match live {
            Ok(file) => self.queue.push_back((self.log.clone(), Some(file))),
            // A writer has rotated the log and not yet begun the next file.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !rotated.is_empty() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The current line, without its ending.
    pub fn text(&self) -> &[u8] {
        line::trim(&self.buffer)
    }

    /// Whether the log ends in part of a line.
    pub fn is_partial(&self) -> bool {
        self.state == State::Filling && !self.buffer.is_empty()
    }

    /// Moves to the next line that is not blank, if there is one yet.
    pub fn advance(&mut self, last_seq: u64) -> Result<bool, ReadError> {
        loop {
            let found = self.next_line(last_seq).at(&self.place.path);
            let found = found.map_err(ReadError::Io)?;
            if self.buffer.len() > MAX_LINE {
                return Err(self.place.damaged(Damage::TooLong));
            }
            if !found || !self.text().is_empty() {
                return Ok(found);
            }
        }
    }

    fn next_line(&mut self, last_seq: u64) -> io::Result<bool> {
        // Skip the rest of an overlong line.
        if self.buffer.len() > MAX_LINE && !self.buffer.ends_with(b"\n") {
            self.input.skip_until(b'\n')?;
        }
        if self.state == State::UnterminatedLine {
            match self.input.fill_buf()?.first().copied() {
                None if self.queue.is_empty() && !self.is_rotated()? => return Ok(false),
                Some(b'\n') => self.input.consume(1),
                _ => {}
            }
        }
        if self.state != State::Filling {
            self.buffer.clear();
            self.state = State::Filling;
        }
        // `is_final` means that this file will not grow. After a rotation is noticed the file is
        // read once more, since it may have grown before it was renamed.
        let mut is_final = !self.queue.is_empty();
        loop {
            let room = (MAX_LINE + 1 - self.buffer.len()) as u64;
            self.bytes_read += (&mut self.input)
                .take(room)
                .read_until(b'\n', &mut self.buffer)? as u64;
            if self.buffer.ends_with(b"\n") || self.buffer.len() > MAX_LINE {
                return Ok(self.finish_line(State::Line));
            }
            // An incomplete record in the live file may be a write in progress, so it stays in the buffer.
            if !self.buffer.is_empty() && (is_final || !line::is_cut_short(self.text())) {
                return Ok(self.finish_line(State::UnterminatedLine));
            }
            if is_final {
                if !self.next_file(last_seq)? {
                    return Ok(false);
                }
                is_final = !self.queue.is_empty();
            } else if self.is_rotated()? {
                is_final = true;
            } else {
                return Ok(false);
            }
        }
    }

    fn finish_line(&mut self, state: State) -> bool {
        self.state = state;
        self.place.line += 1;
        true
    }

    /// Whether another file has taken the live one's name.
    fn is_rotated(&self) -> io::Result<bool> {
        // A stream has no file to rotate.
        if self.bytes_queued == 0 && self.live.is_none() {
            return Ok(false);
        }
        let now = if_present(fs::metadata(&self.log))?;
        Ok(now.is_some_and(|now| Some(FileId::from(&now)) != self.live))
    }

    fn next_file(&mut self, last_seq: u64) -> io::Result<bool> {
        if self.queue.is_empty() {
            self.queue_from(last_seq.saturating_add(1))?;
        }
        let Some((path, file)) = self.queue.pop_front() else {
            return Ok(false);
        };
        self.place = Place { path, line: 0 };
        self.input = buffered(Box::new(
            file.map_or_else(|| File::open(&self.place.path), Ok)?,
        ));
        Ok(true)
    }
}

fn buffered(stream: Stream) -> BufReader<Stream> {
    BufReader::with_capacity(128 << 10, stream)
}
