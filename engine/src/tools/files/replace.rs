//! Replacing text as a model sees it, with LF line ends, in bytes that may have any.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter, memmem, memrchr};

use super::encoding::{with_cr, without_cr};

/// A replacement of `old` by `new` in `text`.
pub(super) struct Replacement<'a> {
    text: &'a [u8],
    /// `text` as the model saw it, which is what is searched: without the CR of each CRLF, unless `old`
    /// has a CR.
    view: Cow<'a, [u8]>,
    old: &'a [u8],
    new: &'a [u8],
}

impl<'a> Replacement<'a> {
    /// `old` must not be empty. If it contains a CR, line ends are matched exactly.
    pub(super) fn new(text: &'a [u8], old: &'a str, new: &'a str) -> Self {
        Self {
            text,
            view: match old.contains('\r') {
                true => text.into(),
                false => without_cr(text),
            },
            old: old.as_bytes(),
            new: new.as_bytes(),
        }
    }

    fn starts(&self) -> impl Iterator<Item = usize> {
        memmem::find_iter(&self.view, self.old)
    }

    pub(super) fn count(&self) -> usize {
        self.starts().count()
    }

    /// Whether there is a second match, even one that overlaps the first.
    pub(super) fn is_ambiguous(&self) -> bool {
        self.starts().next() != memmem::rfind(&self.view, self.old)
    }

    /// The line on which each match starts.
    pub(super) fn lines(&self) -> impl Iterator<Item = usize> {
        let line = |at| memchr_iter(b'\n', self.view.split_at(at).0).count() + 1;
        self.starts().map(line)
    }

    /// The line on which `old` would match, if white space did not count.
    pub(super) fn near_miss(&self) -> Option<usize> {
        let is_solid = |byte: &&u8| !byte.is_ascii_whitespace();
        let [view, old] = [&self.view, self.old]
            .map(|text: &[u8]| text.iter().filter(is_solid).copied().collect::<Vec<_>>());
        let mut before = memmem::find(&view, &old).filter(|_| !old.is_empty())?;
        let mut lines = self.view.split(|byte| *byte == b'\n');
        let line = lines.position(|line| {
            let rest = before.checked_sub(line.iter().filter(is_solid).count());
            before = rest.unwrap_or(0);
            rest.is_none()
        });
        Some(line? + 1)
    }

    /// The text with every match replaced.
    pub(super) fn apply(&self) -> Vec<u8> {
        let (same_start, same_end) = self.unchanged_ends();
        let new = self.new.get(same_start..self.new.len() - same_end);
        let new = new.unwrap_or_default();
        let new_with_cr = with_cr(new);
        let mut cursor = Cursor {
            rest: self.text,
            at: 0,
            hides_cr: self.view.len() < self.text.len(),
            line: None,
        };
        let is_last_crlf = memrchr(b'\n', self.text).is_some_and(|at| ends_in_cr(self.text, at));

        let mut changed = Vec::with_capacity(self.text.len() + new.len());
        for start in self.starts() {
            changed.extend_from_slice(cursor.advance(start + same_start));
            let is_crlf = cursor.hides_cr && cursor.is_line_crlf().unwrap_or(is_last_crlf);
            changed.extend_from_slice(if is_crlf { &new_with_cr } else { new });
            cursor.advance(start + self.old.len() - same_end);
        }
        changed.extend_from_slice(cursor.rest);
        changed
    }

    /// The lengths of the prefix and suffix that `old` and `new` share. Those bytes keep their own line ends.
    fn unchanged_ends(&self) -> (usize, usize) {
        if self.new.contains(&b'\r') {
            return (0, 0);
        }
        let pairs = self.old.iter().zip(self.new);
        let start = pairs.take_while(|(old, new)| old == new).count();
        let [old, new] = [self.old, self.new].map(|text| text.iter().skip(start).rev());
        (start, old.zip(new).take_while(|(a, b)| a == b).count())
    }
}

fn ends_in_cr(text: &[u8], at: usize) -> bool {
    text.split_at(at).0.ends_with(b"\r")
}

/// A position in the view, and the real bytes from there on.
struct Cursor<'a> {
    rest: &'a [u8],
    at: usize,
    hides_cr: bool,
    /// Where the current line ends in the view, and whether in CRLF. Cached, since a line may hold a
    /// million matches.
    line: Option<(usize, Option<bool>)>,
}

impl<'a> Cursor<'a> {
    /// Moves to `to` in the view, and returns the real bytes that it passed.
    fn advance(&mut self, to: usize) -> &'a [u8] {
        let mut len = to - self.at;
        if self.hides_cr {
            let is_crlf = |at: usize| self.rest.get(at..at + 2) == Some(b"\r\n");
            len = (0..len).fold(0, |at, _| at + 1 + usize::from(is_crlf(at)));
        }
        let (passed, rest) = self.rest.split_at(len);
        (self.rest, self.at) = (rest, to);
        passed
    }

    /// Whether the current line ends in CRLF; `None` for a last line with no newline.
    fn is_line_crlf(&mut self) -> Option<bool> {
        self.line.take_if(|(end, _)| *end < self.at);
        let (_, is_crlf) = self.line.get_or_insert_with(|| {
            let Some(end) = memchr(b'\n', self.rest) else {
                return (usize::MAX, None);
            };
            let is_crlf = ends_in_cr(self.rest, end);
            (self.at + end - usize::from(is_crlf), Some(is_crlf))
        });
        *is_crlf
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replaced(text: &str, old: &str, new: &str) -> String {
        String::from_utf8(Replacement::new(text.as_bytes(), old, new).apply()).unwrap()
    }

    #[test]
    fn each_line_keeps_its_own_end() {
        for (text, old, new, expected) in [
            ("a\r\nb\nc\r\n", "a\nb\nc", "a\nB\nc", "a\r\nB\nc\r\n"),
            ("x\r\nx\n", "x", "1\n2", "1\r\n2\r\n1\n2\n"),
            ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
            ("a\r\nb\r\n", "\nb", "", "a\r\n"),
            ("a\r\nb\r\n", "a", "1\r\n2", "1\r\n2\r\nb\r\n"),
            ("a\r\nb\r\n", "\r\n", "\n", "a\nb\n"),
            ("a\rb\r\n", "b", "c", "a\rc\r\n"),
        ] {
            assert_eq!(replaced(text, old, new), expected, "{text:?}");
        }
    }

    #[test]
    fn a_crlf_file_changes_as_its_lf_twin_does() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut text = |lengths| -> String {
            let len = random.usize(lengths);
            (0..len)
                .filter_map(|_| random.choice(['a', 'é', 'è', '\n']))
                .collect()
        };
        for _ in 0..5000 {
            let (body, old, new) = (format!("\n{}", text(0..20)), text(1..4), text(0..5));
            let expected = body.replace(&old, &new);
            assert_eq!(replaced(&body, &old, &new), expected);
            let [body, expected] = [body, expected].map(|text| text.replace('\n', "\r\n"));
            assert_eq!(
                replaced(&body, &old, &new),
                expected,
                "{body:?} {old:?} {new:?}"
            );
        }
    }

    #[test]
    fn overlapping_matches_are_ambiguous() {
        assert!(Replacement::new(b"}\n}\n}", "}\n}", "").is_ambiguous());
        assert!(!Replacement::new(b"}\n}\n", "}\n}", "").is_ambiguous());
    }

    #[test]
    fn a_miss_by_white_space_is_located() {
        let near = |old| Replacement::new(b"a\n\n\tif x {\n\t\ty\n", old, "").near_miss();
        assert_eq!(near("  if x {\n    y"), Some(3));
        assert_eq!((near("if z"), near("  ")), (None, None));
    }
}
