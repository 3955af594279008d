//! Streams a log's records, checking the chain on the way. Nothing here changes a file.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Deserialize;

use super::damage::{Damage, Place, ReadError};
use super::line::{self, Framed, Head, KNOWN, Link, Mark, TornLines};
use super::source::Lines;
use super::{Event, Origin};
use crate::json;
use crate::system::AtPath;

/// A record, parsed.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// Its number in the chain, counted from 1.
    pub seq: u64,
    /// When it was written.
    pub time: Timestamp,
    /// The account that wrote it.
    pub user: String,
    /// The process that wrote it. With the session and the call's number, it identifies a call.
    pub pid: u32,
    /// The session that wrote it.
    pub origin: Origin,
    /// What it says about a call; `None` if it marks a torn line.
    pub event: Option<Event>,
}

/// A line that matches its hash.
pub struct Entry<'a> {
    /// The line, without its ending.
    pub text: &'a [u8],
    /// Its place in the chain.
    pub head: Head,
    /// The record that it follows.
    pub prev: Head,
    /// Whether it marks a torn line.
    pub is_mark: bool,
    place: &'a Place,
}

impl Entry<'_> {
    /// Parses the line.
    pub fn record(&self) -> Result<Record, ReadError> {
        parse(self.text, self.head.seq())
            .map_err(|cause| self.damaged(Damage::Malformed(self.head.seq(), cause.to_string())))
    }

    /// The error for something that is wrong with this line.
    pub fn damaged(&self, cause: Damage) -> ReadError {
        self.place.damaged(cause)
    }
}

/// Reads the line twice, each time into a plain struct. That is quicker than once through
/// `flatten` and a tagged enum, which both copy everything to a buffer first.
fn parse(text: &[u8], seq: u64) -> Result<Record, Box<dyn std::error::Error>> {
    #[derive(Deserialize)]
    struct Common<'a> {
        time: Timestamp,
        user: String,
        pid: u32,
        session: String,
        parent: Option<String>,
        interface: String,
        workspace: PathBuf,
        event: &'a str,
    }

    let text = json::abridged(text);
    let text = str::from_utf8(&text)?;
    let common: Common<'_> = serde_json::from_str(text)?;
    let event = match common.event {
        "decision" => Some(Event::Decision(serde_json::from_str(text)?)),
        "outcome" => Some(Event::Outcome(serde_json::from_str(text)?)),
        "policy" => Some(Event::Policy(serde_json::from_str(text)?)),
        "torn" => None,
        other => return Err(format!("unknown event {other:?}").into()),
    };
    Ok(Record {
        seq,
        time: common.time,
        user: common.user,
        pid: common.pid,
        origin: Origin {
            session: common.session,
            parent: common.parent,
            interface: common.interface,
            workspace: common.workspace,
        },
        event,
    })
}

/// Lines that are not records. They are damage unless the next record marks them as torn.
struct UnparsedLines {
    first: Place,
    cause: Damage,
    all_cut_short: bool,
    torn: TornLines,
}

/// Streams the records of a log, through its rotated files, in constant memory.
///
/// Each break in the chain is one error, after which reading goes on with the next record. The
/// first record is taken on trust: [`verify`](super::verify) checks where the chain begins.
pub struct Reader {
    lines: Lines,
    last: Option<Head>,
    unparsed: Option<UnparsedLines>,
    /// The current record. When damage before it is returned as an error, the next call returns the record.
    pending: Option<Link>,
}

impl Reader {
    /// Starts at the oldest record that is still there.
    pub fn open(log: &Path) -> Result<Self, ReadError> {
        Self::open_near(log, 0)
    }

    /// Starts at the beginning of the file that holds record `seq`.
    pub fn open_near(log: &Path, seq: u64) -> Result<Self, ReadError> {
        let mut lines = Lines::new(log, Box::new(io::empty()));
        lines.queue_from(seq).at(log).map_err(ReadError::Io)?;
        Ok(Self::over(lines))
    }

    /// Reads a log that is not in a file. Messages call it `name`.
    pub fn from_stream(name: &str, stream: impl Read + Send + 'static) -> Self {
        Self::over(Lines::new(Path::new(name), Box::new(stream)))
    }

    fn over(lines: Lines) -> Self {
        Self {
            lines,
            last: None,
            unparsed: None,
            pending: None,
        }
    }

    /// The next record, or `None` at the current end of the log. Call again to follow a growing log.
    pub fn next_entry(&mut self) -> Result<Option<Entry<'_>>, ReadError> {
        while self.pending.is_none()
            && self.lines.advance(self.last.map_or(0, |last| last.seq()))?
        {
            match Framed::parse(self.lines.text()).filter(Framed::is_intact) {
                Some(Framed { link, .. }) => {
                    self.pending = Some(link);
                    self.check(link)?;
                }
                None => self.note_unparsed(),
            }
        }
        if let Some(link) = self.pending.take() {
            self.last = Some(link.head);
            return Ok(Some(Entry {
                text: self.lines.text(),
                head: link.head,
                prev: link.prev,
                is_mark: link.is_mark,
                place: &self.lines.place,
            }));
        }
        match self.unparsed.take_if(|unparsed| !unparsed.all_cut_short) {
            Some(unparsed) => Err(unparsed.first.damaged(unparsed.cause)),
            None => Ok(None),
        }
    }

    /// The line that the log ends in, if it is torn and no writer has marked it yet.
    pub fn torn_end(&self) -> Option<(&Path, u64)> {
        let Place { path, line } = &self.lines.place;
        match &self.unparsed {
            Some(unparsed) => Some((&unparsed.first.path, unparsed.first.line)),
            None => self.lines.is_partial().then_some((path, line + 1)),
        }
    }

    /// The bytes read so far, and the size of the log when it was opened.
    pub fn progress(&self) -> (u64, u64) {
        (self.lines.bytes_read, self.lines.bytes_queued)
    }

    /// The error for something that is wrong at the last line read.
    pub fn damaged(&self, cause: Damage) -> ReadError {
        self.lines.place.damaged(cause)
    }

    /// The error for a log that has been read to its end and had no record.
    pub fn no_records(&self) -> ReadError {
        self.damaged(self.torn_end().map_or(Damage::Empty, |_| Damage::Foreign))
    }

    /// Remembers a line that is not an intact record. The next record decides whether it is damage.
    fn note_unparsed(&mut self) {
        let text = self.lines.text();
        // An edit that unbalances a whole record must not pass for a torn end.
        let is_cut_short = line::is_cut_short(text) && Framed::parse(text).is_none();
        let unparsed = self.unparsed.get_or_insert_with(|| UnparsedLines {
            first: self.lines.place.clone(),
            cause: match (Framed::parse(text), line::version(text)) {
                (Some(record), _) => Damage::Edited(record.link.head.seq()),
                (_, Some((version, _))) if !KNOWN.contains(&version) => Damage::Version(version),
                _ if is_cut_short && text != b"{" => Damage::Unmarked,
                _ => Damage::Foreign,
            },
            all_cut_short: true,
            torn: TornLines::default(),
        });
        unparsed.all_cut_short &= is_cut_short;
        unparsed.torn.add(text);
    }

    /// Checks that the current record marks exactly the unparsed lines before it, and links to the last record.
    fn check(&mut self, link: Link) -> Result<(), ReadError> {
        let (head, prev, text) = (link.head, link.prev, self.lines.text());
        let mark = link.is_mark.then(|| serde_json::from_slice::<Mark>(text));
        let mark = mark.and_then(Result::ok);
        if let Some(unparsed) = self.unparsed.take() {
            if mark != Some(unparsed.torn.mark()) {
                return Err(unparsed.first.damaged(unparsed.cause));
            }
        } else if mark.is_some() {
            return Err(self.damaged(Damage::TornLineRemoved(head.seq())));
        }
        match self.last {
            Some(last) if last.seq() != prev.seq() => Err(self.damaged(Damage::OutOfOrder {
                expected: last.seq().saturating_add(1),
                found: head.seq(),
            })),
            Some(last) if last != prev => Err(self.damaged(Damage::Unlinked(head.seq()))),
            _ => Ok(()),
        }
    }
}
