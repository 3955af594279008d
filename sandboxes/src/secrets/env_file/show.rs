//! Writes what a command is shown of an env file.

use std::collections::HashSet;

use super::parse::{Entry, Statement, parse};
use crate::secrets::classify::{is_harmless, is_secret_name};
use crate::secrets::dummy::{dummy, filler};

/// `real` with dummy values, and with blanks for comments and whatever is not understood.
///
/// It has the length of `real`, since programs take the size from `stat`. A byte order mark and
/// carriage returns, which a shell cannot load, become blanks at the ends of lines.
pub fn stand_in(real: &[u8]) -> Vec<u8> {
    let mut shown = Vec::with_capacity(real.len());
    for statement in parse(real).unwrap_or_default() {
        shown.extend(statement.entry.as_ref().map(line).unwrap_or_default());
        shown.resize(statement.start + statement.text.len(), b' ');
        shown.push(b'\n');
    }
    shown.resize(real.len(), b' ');
    shown
}

/// What git has, followed by stand-ins for the keys that only `real` has, and by blanks up to `real`'s length.
///
/// A command can forge `committed`, so its values are never compared with the real ones.
pub fn tracked(real: &[u8], committed: &[u8]) -> Vec<u8> {
    let known = parse(committed).unwrap_or_default();
    let known: HashSet<_> = known.iter().filter_map(Statement::key).collect();
    let mut shown = committed.to_vec();
    for entry in super::entries(real).filter(|entry| !known.contains(entry.key)) {
        end_line(&mut shown);
        shown.extend(line(&entry));
        shown.push(b'\n');
    }
    if shown.len() < real.len() {
        end_line(&mut shown);
        shown.resize(real.len(), b' ');
        shown.pop();
        shown.push(b'\n');
    }
    shown
}

pub(super) fn end_line(text: &mut Vec<u8>) {
    if text.last().is_some_and(|last| *last != b'\n') {
        text.push(b'\n');
    }
}

/// The entry in the one spelling that every loader reads. It is never longer than the original.
pub(super) fn line(entry: &Entry<'_>) -> Vec<u8> {
    // A shell would run what is between backquotes.
    let quote = entry.quote.map(|it| if it == b'`' { b'\'' } else { it });
    spell(entry, quote, &value(entry))
}

pub(super) fn spell(entry: &Entry<'_>, quote: Option<u8>, value: &[u8]) -> Vec<u8> {
    let export = if entry.exported { "export " } else { "" };
    let head = format!("{export}{}=", entry.key);
    [head.as_bytes(), quote.as_slice(), value, quote.as_slice()].concat()
}

pub(super) fn value(entry: &Entry<'_>) -> Vec<u8> {
    let Entry { key, value, .. } = *entry;
    // A reference at the start is kept, since it gives the value its kind, as in `${BASE_URL}/v1`.
    let text = str::from_utf8(value).unwrap_or_default();
    let mut rest = text;
    while let Some(after) = skip_reference(key, rest) {
        rest = after;
    }
    if let Some(references) = text.strip_suffix(rest).filter(|it| !it.is_empty()) {
        let slash = if rest.is_empty() { "" } else { "/" };
        let filler = filler(key, rest.len() - slash.len());
        return [references.as_bytes(), slash.as_bytes(), &filler].concat();
    }
    let shown = dummy(key, value);
    let breaks_out = match entry.quote {
        None => shown.iter().any(u8::is_ascii_whitespace),
        Some(quote) => shown.contains(&quote),
    };
    if breaks_out {
        filler(key, value.len())
    } else {
        shown
    }
}

/// What follows `${NAME}`, `${NAME:-harmless}` or `$NAME`. A password may well start with `$`, so
/// the last form counts only where it is the whole of a setting.
fn skip_reference<'a>(key: &str, value: &'a str) -> Option<&'a str> {
    let is_name = |name: &str| {
        let is_plain = |it| matches!(it, b'A'..=b'Z' | b'0'..=b'9' | b'_');
        name.starts_with(|it: char| it.is_ascii_uppercase()) && name.bytes().all(is_plain)
    };
    let text = value.strip_prefix('$')?;
    let Some(braced) = text.strip_prefix('{') else {
        return (is_name(text) && !is_secret_name(key)).then_some("");
    };
    let (inside, rest) = braced.split_once('}')?;
    let (name, default) = inside.split_once(":-").unwrap_or((inside, ""));
    (is_name(name) && is_harmless(key, default) && is_harmless(name, default)).then_some(rest)
}
