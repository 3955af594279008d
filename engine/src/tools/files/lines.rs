//! A numbered run of lines from a stream of any size, in bounded memory.

use std::fmt::Write;
use std::io::{self, BufRead, Read};

use crate::text::head;

/// Which lines are wanted, and how much of them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    /// The first line's number, from 1.
    pub(super) first: usize,
    pub(super) lines: usize,
    /// The most characters of one line.
    pub(super) line_chars: usize,
    /// The most bytes in all.
    pub(super) bytes: usize,
}

/// What a [`Window`] showed.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Excerpt {
    /// Each line as its number, a tab and its text.
    pub(super) text: String,
    /// The number of the last line shown or, if none was, the number of lines in the file.
    pub(super) last: usize,
    /// Whether the window's `bytes` ran out before its `lines` did.
    pub(super) is_full: bool,
    pub(super) has_cut_lines: bool,
    pub(super) has_stray_bytes: bool,
}

impl Window {
    /// `redact` gets each long line before it is cut, since a truncated credential could not be
    /// recognized later.
    pub(super) fn read(
        self,
        mut stream: impl BufRead,
        redact: impl Fn(&mut [u8]),
    ) -> io::Result<Excerpt> {
        let mut excerpt = Excerpt {
            last: skip_lines(&mut stream, self.first - 1)?,
            ..Excerpt::default()
        };
        let mut line = Vec::new();
        let mut is_unfinished = false;
        for _ in 0..self.lines {
            // The rest of a cut line is skipped only if another line is wanted, since it may be a
            // gigabyte long.
            if is_unfinished {
                stream.skip_until(b'\n')?;
            }
            // Read more than `line_chars` characters, at up to four bytes each, so that a cut is noticed.
            let room = (self.line_chars as u64 + 2) * 4;
            line.clear();
            if stream.by_ref().take(room).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            is_unfinished = !line.ends_with(b"\n");
            if line.len() > self.line_chars {
                redact(&mut line);
            }
            if !self.push(&line, &mut excerpt) {
                excerpt.is_full = true;
                break;
            }
        }
        Ok(excerpt)
    }

    /// Adds a line, if there is room for it.
    fn push(self, line: &[u8], excerpt: &mut Excerpt) -> bool {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let whole = String::from_utf8_lossy(line);
        let kept = head(&whole, self.line_chars);
        let is_cut = kept.len() < whole.len();

        let before = excerpt.text.len();
        let gap = if before == 0 { "" } else { "\n" };
        let mark = if is_cut { "… [line cut]" } else { "" };
        // Writing to a string cannot fail.
        let _ = write!(excerpt.text, "{gap}{}\t{kept}{mark}", excerpt.last + 1);
        if excerpt.text.len() > self.bytes && before > 0 {
            excerpt.text.truncate(before);
            return false;
        }
        excerpt.last += 1;
        excerpt.has_cut_lines |= is_cut;
        excerpt.has_stray_bytes |= !line.starts_with(kept.as_bytes());
        true
    }
}

/// Passes over `count` lines, or as many as there are, and says how many that was.
fn skip_lines(stream: &mut impl BufRead, count: usize) -> io::Result<usize> {
    let (mut skipped, mut is_mid_line) = (0, false);
    while skipped < count {
        let chunk = stream.fill_buf()?;
        if chunk.is_empty() {
            return Ok(skipped + usize::from(is_mid_line));
        }
        let ends = || memchr::memchr_iter(b'\n', chunk);
        // Counting newlines is many times faster than iterating over them.
        let passed = ends().count().min(count - skipped);
        skipped += passed;
        let stop = (skipped == count).then(|| ends().nth(passed - 1)).flatten();
        let len = stop.map_or(chunk.len(), |end| end + 1);
        is_mid_line = !chunk.ends_with(b"\n");
        stream.consume(len);
    }
    Ok(skipped)
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    const ALL: Window = Window {
        first: 1,
        lines: usize::MAX,
        line_chars: 5,
        bytes: 1000,
    };

    #[test]
    fn any_window_agrees_with_splitting_the_whole_text() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let pieces = ["a", "é", "😀😀😀😀😀", "\n", "\r\n"];
            let text: String = (0..random.usize(..30))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let window = Window {
                first: random.usize(1..8),
                lines: random.usize(1..8),
                ..ALL
            };
            let expected: Vec<_> = (text.lines().zip(1..))
                .skip(window.first - 1)
                .take(window.lines)
                .map(|(line, number)| match head(line, 5) {
                    kept if kept == line => format!("{number}\t{line}"),
                    kept => format!("{number}\t{kept}… [line cut]"),
                })
                .collect();
            let stream = BufReader::with_capacity(random.usize(1..9), text.as_bytes());
            let excerpt = window.read(stream, |_| {}).unwrap();
            assert_eq!(excerpt.text, expected.join("\n"), "{text:?} {window:?}");
            let last = text.lines().count().min(window.first - 1 + window.lines);
            assert_eq!((excerpt.last, excerpt.has_stray_bytes), (last, false));
        }
    }

    #[test]
    fn a_full_window_ends_at_a_whole_line() {
        let window = Window { bytes: 10, ..ALL };
        let excerpt = window.read(&b"a\xff\nbbb\nccc\n"[..], |_| {}).unwrap();
        assert_eq!((excerpt.text.as_str(), excerpt.last), ("1\ta\u{fffd}", 1));
        assert!(excerpt.is_full && excerpt.has_stray_bytes);
    }
}
