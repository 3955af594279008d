//! Carries a command's edit of a stand-in over to the real file.

use std::collections::{HashMap, HashSet, VecDeque};

use super::parse::{BYTE_ORDER_MARK, Statement, parse};
use super::show::{end_line, stand_in};

/// What to store when a command has made `edited` of `shown`, which stood in for `real`.
///
/// A value that is still as it was shown becomes the real one, in its real quotes, under its own
/// key only. Blanked lines come back where they survive. If the edit would change how any of that
/// is read, as by leaving a quote open before it, the edit is dropped and `real` is returned.
pub fn restore(edited: &[u8], shown: &[u8], real: &[u8]) -> Vec<u8> {
    let restored = match edited.strip_prefix(shown) {
        Some(added) => append(real, added),
        None => merge(edited, shown, real),
    };
    restored.unwrap_or_else(|| real.to_vec())
}

fn append(real: &[u8], added: &[u8]) -> Option<Vec<u8>> {
    let mut text = real.to_vec();
    if !matches!(added, [] | [b'\n', ..] | [b'\r', b'\n', ..]) {
        end_line(&mut text);
    }
    text.extend(added);
    match parse(real) {
        Some(statements) => reads_as(&text, &statements).then_some(text),
        None => parse(&text).is_none().then_some(text),
    }
}

fn merge(edited: &[u8], shown: &[u8], real: &[u8]) -> Option<Vec<u8>> {
    let Some(originals) = parse(real) else {
        // Nothing of it was shown, so it can be replaced but not edited.
        let is_replaced = memchr::memmem::find(edited, shown).is_none();
        return is_replaced.then(|| edited.to_vec());
    };
    let (edits, views) = (parse(edited)?, parse(shown).unwrap_or_default());
    let origins = pair(&views, &originals, shown == stand_in(real));
    let sources = pair(&edits, &views, false);

    // What a tracked file's view left out could not be edited, so it stays, near where it was.
    let seen: HashSet<_> = origins.iter().flatten().collect();
    let keys: HashSet<_> = edits.iter().filter_map(Statement::key).collect();
    let unseen = originals.iter().enumerate().filter(|(index, it)| {
        !seen.contains(index) && it.key().is_none_or(|key| keys.contains(key))
    });
    let mut unseen = unseen.map(|(_, it)| it).peekable();

    let mut out = Output::default();
    for (edit, source) in edits.iter().zip(sources) {
        let view = source.and_then(|index| views.get(index));
        let original = source.and_then(|index| originals.get((*origins.get(index)?)?));
        let is_unchanged = view.is_some_and(|view| view.setting() == edit.setting());
        let Some((view, original)) = view.zip(original) else {
            if !is_unchanged {
                out.text.extend(edit.text.iter().chain(b"\n"));
            }
            continue;
        };
        while let Some(earlier) = unseen.next_if(|it| it.start < original.start) {
            out.keep(earlier, earlier.text);
        }
        match (edit.entry, view.entry, original.entry) {
            _ if is_unchanged => out.keep(original, original.text),
            (Some(new), Some(old), Some(real))
                if new.tail == old.tail && real.tail.first() != Some(&b'#') =>
            {
                out.keep(
                    edit,
                    &[edit.text.strip_suffix(new.tail)?, real.tail].concat(),
                );
            }
            _ => out.keep(edit, edit.text),
        }
    }
    unseen.for_each(|later| out.keep(later, later.text));
    if !edited.ends_with(b"\n") && !real.ends_with(b"\n") {
        out.text.pop();
    }
    let mark = if real.starts_with(BYTE_ORDER_MARK) {
        BYTE_ORDER_MARK
    } else {
        &[]
    };
    reads_as(&out.text, &out.expected).then(|| [mark, &out.text].concat())
}

/// What a statement is recognised by in another version of the file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Label<'a> {
    Key(&'a str),
    Blank(usize),
    Text(&'a [u8]),
}

fn label<'a>(statement: &Statement<'a>) -> Label<'a> {
    match statement.key() {
        Some(key) => Label::Key(key),
        None if statement.text.iter().all(|it| *it == b' ') => Label::Blank(statement.text.len()),
        None => Label::Text(statement.text),
    }
}

/// For each of `new`, the index of the first of `old` that is still free and has its label.
/// If `blanked`, a line that is not an entry also answers to the blanks that stood in for it.
fn pair<'a>(new: &[Statement<'a>], old: &[Statement<'a>], blanked: bool) -> Vec<Option<usize>> {
    let mut free = HashMap::<_, VecDeque<_>>::new();
    for (index, statement) in old.iter().enumerate() {
        // The blanks for a first line also cover the byte order mark.
        let len = statement.text.len() + if index == 0 { statement.start } else { 0 };
        let blanks = (blanked && statement.entry.is_none()).then_some(Label::Blank(len));
        for label in blanks.into_iter().chain([label(statement)]) {
            free.entry(label).or_default().push_back(index);
        }
    }
    let mut taken = HashSet::new();
    let mut take = |statement| {
        let queue = free.get_mut(&label(statement))?;
        std::iter::from_fn(|| queue.pop_front()).find(|index| taken.insert(*index))
    };
    new.iter().map(&mut take).collect()
}

/// The restored file, and how each statement with real bytes in it must be read.
#[derive(Default)]
struct Output<'a> {
    text: Vec<u8>,
    expected: Vec<Statement<'a>>,
}

impl<'a> Output<'a> {
    fn keep(&mut self, meaning: &Statement<'a>, text: &[u8]) {
        self.expected.push(Statement {
            start: self.text.len(),
            ..*meaning
        });
        self.text.extend(text.iter().chain(b"\n"));
    }
}

/// Whether each of `expected` is a statement of `text`, at its place and with its meaning.
fn reads_as(text: &[u8], expected: &[Statement<'_>]) -> bool {
    let Some(found) = parse(text) else {
        return false;
    };
    expected.iter().all(|wanted| {
        let index = found
            .binary_search_by_key(&wanted.start, |it| it.start)
            .ok();
        index.and_then(|index| found.get(index)).is_some_and(|it| {
            it.setting() == wanted.setting()
                && (it.entry.is_some() || it.text.trim_ascii_end() == wanted.text.trim_ascii_end())
        })
    })
}
