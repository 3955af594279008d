//! Searching one file, with ripgrep's searcher.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use grep_matcher::{LineTerminator, Match, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::redact::Redactor;
use crate::text::head;
use crate::tool::ToolError;
use crate::tools::blocking::Stoppable;
use crate::tools::files::{MAX_WHOLE_BYTES, decoded, without_cr};

/// A file smaller than this is fetched with one system call.
const SMALL_BYTES: usize = 64 << 10;
/// The most bytes of one line that are shown.
const LINE_BYTES: usize = 500;
/// How many of those come before a match that lies far into its line.
const LEAD_BYTES: usize = 100;
/// The separator before each run of lines, when context is shown.
pub(super) const BREAK: &str = "--";

/// What is reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Mode {
    #[default]
    FilesWithMatches,
    Content,
    Count,
}

/// What to look for, and what to keep of it.
#[derive(Clone)]
pub(super) struct Query {
    pub(super) pattern: Pattern,
    pub(super) mode: Mode,
    pub(super) only_matching: bool,
    pub(super) numbered: bool,
    pub(super) before: usize,
    pub(super) after: usize,
    /// No file needs to give more lines than this.
    pub(super) most_lines: usize,
    pub(super) redactor: Arc<Redactor>,
}

/// A compiled pattern. CRLF files match it as LF files do, unless it asks for a CR itself.
#[derive(Clone)]
pub(super) struct Pattern {
    matcher: RegexMatcher,
    multiline: bool,
    keeps_cr: bool,
}

impl Pattern {
    pub(super) fn new(text: &str, ignore_case: bool, multiline: bool) -> Result<Self, ToolError> {
        let keeps_cr = ["\r", "\\r", "\\x0d", "\\x0D"]
            .iter()
            .any(|cr| text.replace("\\\\", "").contains(cr));
        let mut builder = RegexMatcherBuilder::new();
        builder.multi_line(true).case_insensitive(ignore_case);
        match (multiline, keeps_cr) {
            (true, _) => builder.dot_matches_new_line(true),
            (false, true) => builder.line_terminator(Some(b'\n')),
            (false, false) => builder.crlf(true),
        };
        let matcher = builder.build(text).map_err(|error| {
            let advice = match error.kind() {
                grep_regex::ErrorKind::NotAllowed(_) => "To match across lines, set `multiline`.",
                _ => {
                    "If any of ( ) { } [ ] . * + ? | stands for itself, put a backslash before it."
                }
            };
            let error = error.to_string();
            ToolError::new(format!("`pattern`: {}\n{advice}", head(&error, 2000)))
        })?;
        Ok(Self {
            matcher,
            multiline,
            keeps_cr,
        })
    }

    fn line_end(&self) -> LineTerminator {
        match self.keeps_cr || self.multiline {
            true => LineTerminator::byte(b'\n'),
            false => LineTerminator::crlf(),
        }
    }
}

impl Query {
    pub(super) fn has_context(&self) -> bool {
        self.before > 0 || self.after > 0
    }
}

/// What one file held.
#[derive(Default)]
pub(super) struct Findings {
    /// How many lines matched; with `multiline`, how many matches there were.
    pub(super) count: usize,
    /// In [`Mode::Content`], each line from just after the path: `:12:text` or `-13-text`, or a [`BREAK`].
    pub(super) lines: Vec<String>,
    pub(super) is_binary: bool,
    /// Whether a line, or with `multiline` the file, was too large to hold.
    pub(super) is_too_large: bool,
}

/// One thread's searcher and buffers.
pub(super) struct Scanner {
    query: Query,
    searcher: Searcher,
    buffer: Vec<u8>,
}

impl Scanner {
    pub(super) fn new(query: &Query) -> Self {
        let searcher = SearcherBuilder::new()
            .line_terminator(query.pattern.line_end())
            .line_number(query.mode == Mode::Content && query.numbered)
            .multi_line(query.pattern.multiline)
            .before_context(query.before)
            .after_context(query.after)
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(MAX_WHOLE_BYTES as usize))
            .build();
        Self {
            // Each clone has its own regex cache, so threads do not contend for one.
            query: query.clone(),
            searcher,
            buffer: vec![0; SMALL_BYTES],
        }
    }

    pub(super) fn scan(
        &mut self,
        mut file: &File,
        size: u64,
        stop: &CancellationToken,
    ) -> io::Result<Findings> {
        let (query, searcher) = (&self.query, &mut self.searcher);
        let mut sink = Collector {
            query,
            found: Findings::default(),
        };
        let len = file.read(&mut self.buffer)?;
        let start = self.buffer.split_at(len).0;
        let whole = start.chain(Stoppable(file, stop));
        let searched = if query.pattern.multiline {
            let mut text = Vec::new();
            if size <= MAX_WHOLE_BYTES {
                decoded(whole.take(MAX_WHOLE_BYTES)).read_to_end(&mut text)?;
            }
            sink.found.is_too_large = size > MAX_WHOLE_BYTES && !start.contains(&0);
            let text = match query.pattern.keeps_cr {
                true => text.as_slice().into(),
                false => without_cr(&text),
            };
            searcher.search_slice(&query.pattern.matcher, &text, &mut sink)
        } else if len as u64 == size && len < SMALL_BYTES {
            searcher.search_slice(&query.pattern.matcher, start, &mut sink)
        } else {
            searcher.search_reader(&query.pattern.matcher, whole, &mut sink)
        };
        match searched {
            // An error without an errno is the searcher's own: it reached its heap limit.
            Err(error) if error.raw_os_error().is_none() => sink.found.is_too_large = true,
            searched => searched?,
        }
        Ok(sink.found)
    }
}

struct Collector<'a> {
    query: &'a Query,
    found: Findings,
}

impl Collector<'_> {
    fn has_room(&self) -> bool {
        self.found.lines.len() < self.query.most_lines
    }

    /// Adds each line of `text`, the first of which has `number`. `mark` is `:` for a match and `-` for context.
    fn push(&mut self, text: &[u8], number: Option<u64>, mark: char) {
        if self.query.has_context() && self.found.lines.is_empty() {
            self.found.lines.push(BREAK.to_owned());
        }
        for (line, more) in text.split_inclusive(|byte| *byte == b'\n').zip(0..) {
            if !self.has_room() {
                break;
            }
            let line = self.clipped(line);
            self.found.lines.push(match number {
                Some(first) => format!("{mark}{}{mark}{line}", first + more),
                None => format!("{mark}{line}"),
            });
        }
    }

    /// A line without its end or, if it is long, the part of it around its first match.
    fn clipped(&self, line: &[u8]) -> String {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() <= LINE_BYTES {
            return String::from_utf8_lossy(line).into_owned();
        }
        let found = self.query.pattern.matcher.find(line).ok().flatten();
        let far = found.filter(|found| found.end() > LINE_BYTES);
        let from = far.map_or(0, |found| found.start().saturating_sub(LEAD_BYTES));
        let to = line.len().min(from + LINE_BYTES);
        let part = self.query.redactor.part(line, from..to);
        let part = String::from_utf8_lossy(&part);
        let dots = |is_cut| if is_cut { "…" } else { "" };
        let part = part.trim_matches('\u{fffd}');
        format!("{}{part}{}", dots(from > 0), dots(to < line.len()))
    }

    /// Calls `each` with the matches in some matching lines, until it says to stop.
    fn each_match(
        &mut self,
        lines: &SinkMatch<'_>,
        mut each: impl FnMut(&mut Self, Match) -> bool,
    ) {
        // Anchors and word boundaries need to see what comes before the lines.
        let range = lines.bytes_range_in_buffer();
        let text = lines.buffer().split_at(range.end).0;
        let query = self.query;
        let _ = query
            .pattern
            .matcher
            .find_iter_at(text, range.start, |found| {
                found.start() < range.end && each(self, found)
            });
    }

    fn push_matches(&mut self, lines: &SinkMatch<'_>) {
        let (mut number, mut counted_to) =
            (lines.line_number(), lines.bytes_range_in_buffer().start);
        self.each_match(lines, |collector, found| {
            let part = |range| lines.buffer().get(range).unwrap_or_default();
            let passed = memchr::memchr_iter(b'\n', part(counted_to..found.start())).count();
            number = number.map(|number| number + passed as u64);
            counted_to = found.start();
            let shown = collector
                .query
                .redactor
                .part(lines.buffer(), found.start()..found.end());
            collector.push(&shown, number, ':');
            collector.has_room()
        });
    }
}

impl Sink for Collector<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, lines: &SinkMatch<'_>) -> io::Result<bool> {
        let before = self.found.count;
        match self.query.mode {
            // The searcher merges matches on adjacent lines, so they are counted again here.
            Mode::Count if self.query.pattern.multiline => {
                self.each_match(lines, |collector, _| {
                    collector.found.count += 1;
                    true
                })
            }
            Mode::Content if self.query.only_matching => self.push_matches(lines),
            Mode::Content => self.push(lines.bytes(), lines.line_number(), ':'),
            Mode::Count | Mode::FilesWithMatches => {}
        }
        self.found.count = self.found.count.max(before + 1);
        Ok(self.query.mode != Mode::FilesWithMatches && self.has_room())
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        self.push(line.bytes(), line.line_number(), '-');
        Ok(self.has_room())
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.found.lines.push(BREAK.to_owned());
        Ok(self.has_room())
    }

    fn binary_data(&mut self, _: &Searcher, _: u64) -> io::Result<bool> {
        self.found.is_binary = true;
        Ok(false)
    }
}
