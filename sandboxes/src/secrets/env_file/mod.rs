//! Env files: what a command is shown of one, and what is stored when it edits what it was shown.

mod parse;
mod recognise;
mod restore;
mod show;
#[cfg(test)]
mod tests;

pub use parse::Unreadable;
pub use recognise::{is_plain, may_be_linked_to, starts_like_one};
pub use restore::{Restored, Unmergeable, hidden, restore};
pub use show::{stand_in, tracked};

use memchr::memmem;

use super::classify::{is_harmless, is_token_like};
use super::dummy::{dummy, is_dummy};

/// A value that must not reach a model, and what is shown in its place. It has no `Debug`, so it cannot be logged.
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    /// The value, as the file spells it.
    pub real: Vec<u8>,
    /// Its dummy, which is as long.
    pub dummy: Vec<u8>,
}

/// Why the [`stand_in`] for `real` shows nothing, if it does not.
pub fn unreadable(real: &[u8]) -> Option<Unreadable> {
    parse::statements(real).err()
}

/// The value of `key`, without its quotes. As in loaders, the last one counts. References are not expanded.
pub fn value(real: &[u8], key: &str) -> Option<Vec<u8>> {
    let entry = entries(real).rfind(|entry| entry.key == key)?;
    Some(entry.value.to_vec())
}

/// Each key of `real`, and the value that its [`stand_in`] shows.
pub fn dummies(real: &[u8]) -> impl DoubleEndedIterator<Item = (&str, Vec<u8>)> {
    entries(real).map(|entry| (entry.key, show::value(&entry)))
}

/// The keys of `file` whose values seem to have been copied from a stand-in.
pub fn keys_with_dummies(file: &[u8]) -> Vec<&str> {
    let is_copied = |&parse::Entry { key, value, .. }: &parse::Entry<'_>| match value.len() {
        ..4 => false,
        12.. if is_dummy(value) => true,
        // A short dummy has no mark, but it is its own dummy.
        _ => dummy(key, value) == value && !is_harmless(key, &String::from_utf8_lossy(value)),
    };
    entries(file).filter(is_copied).map(|it| it.key).collect()
}

/// The [token-like](is_token_like) values of `real`, and such parts of values: a URL's password, a line of a key.
///
/// A whole value has the dummy that [`stand_in`] shows. Comments count too, since old tokens are kept there.
pub fn credentials(real: &[u8]) -> Vec<Credential> {
    let mut found = Vec::new();
    let mut add = |real: &[u8], dummy| {
        let real = real.to_vec();
        found.push(Credential { real, dummy });
    };
    let Some(statements) = parse::parse(real) else {
        tokens(real).for_each(|token| add(token, dummy("SECRET", token)));
        return found;
    };
    for statement in statements {
        let Some(entry) = statement.entry else {
            tokens(statement.text).for_each(|token| add(token, dummy("SECRET", token)));
            continue;
        };
        let (value, shown) = (entry.value, show::value(&entry));
        let is_whole = match memmem::find(value, b"://") {
            Some(_) => tokens(value).next().is_some(),
            None => is_token_like(value),
        };
        if is_whole && !is_dummy(value) && !value.contains(&b'\n') {
            add(value, shown);
        }
        let parts = tokens(entry.value).chain(tokens(entry.tail));
        for token in parts.filter(|token| *token != entry.value) {
            add(token, dummy(entry.key, token));
        }
    }
    found.retain(|it| it.real != it.dummy);
    found
}

/// The token-like words of `text`, which may be a URL, JSON or a list.
fn tokens(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_url = |word: &[u8]| word.starts_with(b"//");
    let ends_word = |it: &u8| it.is_ascii_whitespace() || b"\"'`\\:@?&=,;{}[]".contains(it);
    let mut start = 0;
    let words = text.split(ends_word).map(move |word| {
        let is_escaped = start > 0 && text.get(start - 1) == Some(&b'\\');
        start += word.len() + 1;
        word.get(usize::from(is_escaped)..).unwrap_or_default()
    });
    // A slash separates words in a URL, but is a letter of base64 elsewhere.
    let words = words.flat_map(move |word| word.split(move |it| *it == b'/' && is_url(word)));
    words.filter(|word| is_token_like(word) && !is_dummy(word))
}

fn entries(file: &[u8]) -> impl DoubleEndedIterator<Item = parse::Entry<'_>> {
    let statements = parse::parse(file).unwrap_or_default();
    statements.into_iter().filter_map(|it| it.entry)
}
