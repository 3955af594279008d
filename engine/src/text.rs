//! Text helpers: escaping for terminals, truncation, plurals and paths.

use std::borrow::Cow;
use std::path::Path;

use sha2::{Digest, Sha256};
use url::Url;

/// Makes text safe to show on a terminal, on one line: whatever could move the cursor, hide a
/// character or reorder the text is written out as an escape.
///
/// ```
/// assert_eq!(toolgate_engine::visible("ls\r\x1b[2Krm é"), r"ls\r\u{1b}[2Krm é");
/// ```
pub fn visible(text: &str) -> Cow<'_, str> {
    escaping(text, is_hidden)
}

/// As [`visible`], but line feeds and tabs are kept.
pub fn visible_lines(text: &str) -> Cow<'_, str> {
    escaping(text, |c| is_hidden(c) && !matches!(c, '\n' | '\t'))
}

fn escaping(text: &str, hidden: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&hidden) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if hidden(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown.into()
}

/// Control characters, and those that have no width or change the direction of text.
fn is_hidden(c: char) -> bool {
    c.is_control()
        || matches!(c,
            '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}'
            | '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}' | '\u{e0100}'..='\u{e01ef}')
}

/// The first `chars` characters of `text`, or all of it.
pub fn head(text: &str, chars: usize) -> &str {
    let end = text.char_indices().nth(chars).map(|(at, _)| at);
    end.map_or(text, |at| text.split_at(at).0)
}

/// The last `chars` characters of `text`, or all of it.
pub(crate) fn tail(text: &str, chars: usize) -> &str {
    let start = text.char_indices().rev().take(chars).last();
    start.map_or("", |(at, _)| text.split_at(at).1)
}

/// `1 call`, `2 calls`.
pub fn count(number: impl ToString, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// A path as it is shown: relative if it is under `base`, and [`visible`], so that a line break in a
/// name cannot pass for another entry.
pub fn shown_path(path: &Path, base: &Path) -> String {
    visible(&path.strip_prefix(base).unwrap_or(path).to_string_lossy()).into_owned()
}

/// `text` as a URL, if it is an `http` or `https` one.
pub fn web_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    matches!(url.scheme(), "http" | "https").then_some(url)
}

/// As [`digest`](crate::audit::digest), of all that `hasher` was given.
pub(crate) fn finish_digest(hasher: Sha256) -> String {
    format!("sha256:{}", hex::encode(hasher.finalize()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_steers_a_terminal_gets_through() {
        let hostile = "a\x1b[2J\r\x07\u{9b}\u{202e}\u{200b}\u{3164}\u{e0100}\u{e0041}\n\tz";
        assert!(visible(hostile).chars().all(|c| c.is_ascii_graphic()));
        assert!(visible_lines(hostile).ends_with("\\u{e0041}\n\tz"));
    }

    #[test]
    fn ends_are_counted_in_characters() {
        assert_eq!((head("héllo", 2), tail("hellö", 2)), ("hé", "lö"));
        assert_eq!((head("é", 5), tail("é", 5), tail("é", 0)), ("é", "é", ""));
    }
}
