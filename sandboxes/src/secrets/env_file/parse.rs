//! Splits an env file into statements.
//!
//! Loaders disagree on where a value ends. A statement here runs as far as any of them would take
//! it, so that no line of a value is mistaken for a key.

use memchr::memmem;

pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// One line, or the several lines of one value.
#[derive(Clone, Copy)]
pub(super) struct Statement<'a> {
    /// Where it starts in the file.
    pub start: usize,
    /// All of it but the final line feed.
    pub text: &'a [u8],
    /// `None` for a comment, a blank line, and whatever is not understood.
    pub entry: Option<Entry<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub exported: bool,
    pub key: &'a str,
    pub quote: Option<u8>,
    /// As written, without its quotes.
    pub value: &'a [u8],
    /// What follows the value: blanks, a comment, a carriage return.
    pub tail: &'a [u8],
}

impl<'a> Statement<'a> {
    pub(super) fn key(&self) -> Option<&'a str> {
        self.entry.map(|entry| entry.key)
    }

    pub(super) fn setting(&self) -> Option<(&'a str, &'a [u8])> {
        self.entry.map(|entry| (entry.key, entry.value))
    }
}

/// What the previous line was. It may have started a value that this line continues.
#[derive(Clone, Copy, PartialEq)]
enum Before {
    Nothing,
    /// An unquoted value as long as a line of base64.
    LongValue,
    /// A line that was not understood.
    Stray,
}

/// Why nothing of a file can be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    /// It has control characters, as UTF-16 does.
    #[error("it is not UTF-8 text")]
    NotText,
    /// The value that starts on this line has no end.
    #[error("line {0} leaves a quote open")]
    OpenQuote(usize),
}

/// The statements of `file`, unless it is [unreadable](statements).
pub(super) fn parse(file: &[u8]) -> Option<Vec<Statement<'_>>> {
    statements(file).ok()
}

pub(super) fn statements(file: &[u8]) -> Result<Vec<Statement<'_>>, Unreadable> {
    let is_binary = |it: &u8| it.is_ascii_control() && !b"\t\n\r\x1b".contains(it);
    if file.iter().any(is_binary) {
        return Err(Unreadable::NotText);
    }
    let mut parser = Parser {
        before: Before::Nothing,
        suits_a_shell: true,
    };
    let mut rest = file.strip_prefix(BYTE_ORDER_MARK).unwrap_or(file);
    let mut statements = Vec::new();
    while !rest.is_empty() {
        let start = file.len() - rest.len();
        let Some((len, entry)) = parser.statement(rest) else {
            let breaks = memchr::memchr_iter(b'\n', file).take_while(|at| *at < start);
            return Err(Unreadable::OpenQuote(breaks.count() + 1));
        };
        let text = rest.get(..len).unwrap_or(rest);
        statements.push(Statement { start, text, entry });
        rest = rest.get(len + 1..).unwrap_or_default();
    }
    Ok(statements)
}

/// The length from a value's start to its statement's end, and the entry's quote, value and tail.
type Value<'a> = (usize, Option<u8>, &'a [u8], &'a [u8]);

struct Parser {
    before: Before,
    /// False once a shell would have given up, after which its reading no longer counts.
    suits_a_shell: bool,
}

impl Parser {
    /// The length of the statement that `text` starts with, and its entry.
    fn statement<'a>(&mut self, text: &'a [u8]) -> Option<(usize, Option<Entry<'a>>)> {
        let before = std::mem::replace(&mut self.before, Before::Nothing);
        let line = text.get(..line_end(text, 0))?;
        if matches!(line.trim_ascii(), [] | [b'#', ..]) {
            return Some((line.len(), None));
        }
        let head = head(line);
        let start = head.map_or(0, |(.., len)| len);
        let (len, quote, value, tail) = self.value(text, start)?;
        let entry = head.and_then(|(exported, key, _)| {
            let entry = Entry {
                exported,
                key: str::from_utf8(key).ok()?,
                quote,
                value,
                tail,
            };
            is_key(&entry, before).then_some(entry)
        });
        self.before = match entry {
            None => Before::Stray,
            Some(_) if quote.is_none() && value.len() >= 20 && !value.ends_with(b"=") => {
                Before::LongValue
            }
            Some(_) => Before::Nothing,
        };
        Some((start + len, entry))
    }

    fn value<'a>(&mut self, text: &'a [u8], start: usize) -> Option<Value<'a>> {
        let (before, text) = text.split_at_checked(start)?;
        let follows_blank = before.last().is_some_and(u8::is_ascii_whitespace);
        let line = line_end(text, 0);
        if follows_blank && text.starts_with(b"#") {
            return Some((line, None, &[], text.get(..line)?));
        }
        let in_shell = || {
            if has_apostrophe(text) {
                Some(line)
            } else {
                shell_end(text)
            }
        };
        let in_shell = self.suits_a_shell.then(in_shell).flatten();
        self.suits_a_shell = in_shell.is_some();
        let mut end = in_shell.unwrap_or(line);
        if let Some(&quote) = text.first().filter(|it| b"\"'`".contains(it)) {
            let close = closing(text, 0, true).or_else(|| closing(text, 0, false))?;
            end = end.max(line_end(text, close));
            let tail = text.get(close + 1..end)?;
            if matches!(tail.trim_ascii(), [] | [b'#', ..]) && !tail.contains(&b'\n') {
                return Some((end, Some(quote), text.get(1..close)?, tail));
            }
            // Text follows the quote. Unless a shell can join the two, the quotes are paired wrongly.
            in_shell?;
        }
        if memmem::find(text.get(..end)?, b"-----BEGIN ").is_some() {
            end = end.max(line_end(text, memmem::find(text, b"-----END ")?));
        }
        let whole = text.get(..end)?;
        let is_comment = |pair: &[u8]| matches!(pair, [b' ' | b'\t', b'#']);
        let comment = whole.windows(2).position(is_comment);
        let comment = comment.filter(|_| end == line);
        let value = whole.get(..comment.unwrap_or(end))?.trim_ascii_end();
        Some((end, None, value, whole.get(value.len()..)?))
    }
}

/// Reads `export KEY = `: whether it is exported, the key, and the length up to the value.
pub(super) fn head(line: &[u8]) -> Option<(bool, &[u8], usize)> {
    let (name, value) = line.split_at(memchr::memchr(b'=', line)?);
    let mut words = name
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    let (exported, key) = match (words.next()?, words.next(), words.next()) {
        (key, None, _) => (false, key),
        (b"export", Some(key), None) => (true, key),
        _ => return None,
    };
    let blanks = value.iter().skip(1).take_while(|it| b" \t".contains(it));
    let is_plain = |it: &u8| it.is_ascii_alphanumeric() || b"_.-".contains(it);
    let length = name.len() + 1 + blanks.count();
    key.iter().all(is_plain).then_some((exported, key, length))
}

/// Whether every loader takes this for a key, and it is not a line of a secret, such as base64's last.
fn is_key(entry: &Entry<'_>, before: Before) -> bool {
    let key = entry.key;
    let has = |class: fn(&u8) -> bool| key.as_bytes().iter().any(class);
    if key.starts_with(|it: char| it.is_ascii_digit()) || key.contains(['.', '-']) {
        return false;
    }
    let is_one_case = !(has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase));
    let is_worded = is_one_case && key.len() > 3 && key.trim_matches('_').contains('_');
    match (entry.quote, entry.value) {
        _ if entry.exported => true,
        (Some(_), _) => true,
        (None, [b'=', ..]) => false,
        (None, []) if is_worded => before != Before::Stray,
        (None, []) => is_one_case && key.len() <= 12 && before == Before::Nothing,
        _ if before == Before::Stray => {
            is_worded || !has(u8::is_ascii_lowercase) && key.len() <= 12
        }
        _ => key.contains('_') || key.len() < 20 || !has(u8::is_ascii_digit),
    }
}

fn line_end(text: &[u8], from: usize) -> usize {
    let rest = text.get(from..).unwrap_or_default();
    memchr::memchr(b'\n', rest).map_or(text.len(), |at| from + at)
}

/// Where the quote at `open` is closed.
fn closing(text: &[u8], open: usize, escapes: bool) -> Option<usize> {
    let (quote, mut at) = (text.get(open)?, open + 1);
    while text.get(at)? != quote {
        at += 1 + usize::from(escapes && text.get(at) == Some(&b'\\'));
    }
    Some(at)
}

/// Whether the first quote on the line that `text` starts is a word's, as in `it's`. A shell would
/// take it to open a string, but such a string would close at the end of a line.
fn has_apostrophe(text: &[u8]) -> bool {
    let mut line = text.iter().take(line_end(text, 0));
    let Some(at @ 1..) = line.position(|it| b"\"'`".contains(it)) else {
        return false;
    };
    let is_in_word = matches!(text.get(at - 1..at + 2), Some([a, b'\'', b]) if a.is_ascii_alphabetic() && b.is_ascii_alphabetic());
    let goes_on = |close: usize| {
        text.get(close + 1)
            .is_some_and(|it| !it.is_ascii_whitespace())
    };
    is_in_word && closing(text, at, false).is_none_or(goes_on)
}

/// Where a shell would end the line that `text` starts, or `None` if a quote or a bracket stays open.
fn shell_end(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth, mut previous) = (0, 0_usize, b'$');
    while let Some(&byte) = text.get(at) {
        match byte {
            b'\n' if depth == 0 => return Some(at),
            b'#' if depth == 0 && previous.is_ascii_whitespace() => {
                return Some(line_end(text, at));
            }
            b'\\' if text.get(at + 1..at + 3) == Some(b"\r\n") => at += 2,
            b'\\' if at + 2 < text.len() => at += 1,
            b'"' | b'`' | b'\'' => at = closing(text, at, byte != b'\'')?,
            b'(' | b'{' | b'[' if depth > 0 || previous == b'$' => depth += 1,
            b')' | b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        (at, previous) = (at + 1, byte);
    }
    (depth == 0).then_some(text.len())
}
