//! Carries a command's edit of a stand-in over to the real file.

use std::collections::{HashMap, HashSet, VecDeque};

use memchr::memmem;

use super::parse::{BYTE_ORDER_MARK, Entry, Statement, parse};
use super::show::{self, end_line, stand_in};

/// An edit, carried over to the real file. It has no `Debug`, so it cannot be logged.
pub struct Restored {
    /// What to store.
    pub text: Vec<u8>,
    /// `text` as it may be shown: with what the file's [`stand_in`] has wherever `text` has real bytes.
    pub preview: Vec<u8>,
    /// The hidden parts of the real file that `text` no longer has, in words.
    pub lost: Vec<String>,
}

/// Why an edit cannot be carried over. The command is told, so no variant may depend on whether it
/// guessed a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unmergeable {
    /// What was shown of the file, or the file itself, does not parse.
    #[error("it cannot be read as an env file, so only the user can edit it")]
    Unreadable,
    /// The result does not parse, or changes how real bytes are read.
    #[error("the edit leaves a quote open, or changes how hidden lines are read")]
    Misread,
    /// Some lines that looked alike are gone, and others are not.
    #[error("a key is set twice, and the edit does not tell which real value is to stay")]
    Ambiguous,
    /// A dummy is where no real value can take its place.
    #[error(
        "the edit would store a dummy; only the user can rename, copy or comment out a real value"
    )]
    Dummy,
}

/// What to store when a command has made `edited` of `shown`, which stood in for `real`.
///
/// A value that is still as it was shown becomes the real one, in its real quotes, under its own
/// key only. Blanked lines come back where they survive.
pub fn restore(edited: &[u8], shown: &[u8], real: &[u8]) -> Result<Restored, Unmergeable> {
    if edited == shown {
        return append(real, &[]);
    }
    let views = parse(shown).ok_or(Unmergeable::Unreadable)?;
    if let Some(added) = edited.strip_prefix(shown) {
        return append(real, added);
    }
    let Some(originals) = parse(real) else {
        // None of the real file was shown, so it can be replaced but not edited.
        return match memmem::find(edited, shown) {
            Some(_) => Err(Unmergeable::Unreadable),
            None => Ok(Restored {
                text: edited.to_vec(),
                preview: edited.to_vec(),
                lost: hidden(real),
            }),
        };
    };
    let is_stand_in = shown == stand_in(real);
    let origins = pair(&views, &originals, is_stand_in);
    let merge = |origins: &[Option<usize>]| merge(edited, &views, origins, &originals, real);
    if is_stand_in {
        return merge(&origins);
    }
    // A command can forge what git has, so success must not depend on whether that matches the real
    // comments, or it could test guesses at them. A merge that pairs keys only decides.
    let by_key = views.iter().zip(&origins);
    let by_key: Vec<_> = by_key.map(|(view, at)| view.entry.and(*at)).collect();
    let blind = merge(&by_key)?;
    Ok(merge(&origins).unwrap_or(blind))
}

/// All that the stand-in for `real` hides, in words.
pub fn hidden(real: &[u8]) -> Vec<String> {
    match parse(real) {
        Some(originals) => Output::default().lost(&originals, real),
        None => vec!["all of its text, which could not be shown".to_owned()],
    }
}

fn append(real: &[u8], added: &[u8]) -> Result<Restored, Unmergeable> {
    let [text, preview] = [real.to_vec(), stand_in(real)].map(|mut text| {
        if !matches!(added, [] | [b'\n', ..] | [b'\r', b'\n', ..]) {
            end_line(&mut text);
        }
        [&text, added].concat()
    });
    match parse(real) {
        None if added.is_empty() => {}
        None => return Err(Unmergeable::Unreadable),
        Some(originals) if !reads_as(&text, &originals) => return Err(Unmergeable::Misread),
        Some(originals) => check_dummies(added, &originals, |_| true)?,
    }
    Ok(Restored {
        text,
        preview,
        lost: Vec::new(),
    })
}

/// Applies an edit to the real statements, `originals`. `views` are the statements that were shown, and
/// `origins` has the index of the original that each stood for.
fn merge<'a>(
    edited: &'a [u8],
    views: &[Statement<'a>],
    origins: &[Option<usize>],
    originals: &[Statement<'a>],
    real: &[u8],
) -> Result<Restored, Unmergeable> {
    let edits = parse(edited).ok_or(Unmergeable::Misread)?;
    let sources = sources(&edits, views);
    let original_of = |view: usize| originals.get((*origins.get(view)?)?);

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
        let is_unchanged = view.is_some_and(|view| view.setting() == edit.setting());
        let Some((view, original)) = view.zip(source.and_then(original_of)) else {
            if !is_unchanged {
                out.written.extend(edit.text.iter().chain(b"\n"));
                out.push(None, edit.text, edit.text);
            }
            continue;
        };
        while let Some(earlier) = unseen.next_if(|it| it.start < original.start) {
            out.keep(earlier);
        }
        match (edit.entry, view.entry, original.entry) {
            (Some(new), Some(old), Some(real)) => out.edit(edit, new, old, original, real),
            _ => out.keep(original),
        }
    }
    unseen.for_each(|later| out.keep(later));
    if !edited.ends_with(b"\n") && !real.ends_with(b"\n") {
        out.text.pop();
        out.preview.pop();
    }

    let is_kept = |original: &Statement<'_>| out.values.contains(&original.start);
    let mut fates = HashMap::new();
    for (index, view) in views.iter().enumerate() {
        if let Some(original) = original_of(index).filter(|it| dummy_of(it).is_some())
            && fates.insert(view.setting(), is_kept(original)) == Some(!is_kept(original))
        {
            return Err(Unmergeable::Ambiguous);
        }
    }
    check_dummies(&out.written, originals, is_kept)?;
    if !reads_as(&out.text, &out.expected) {
        return Err(Unmergeable::Misread);
    }
    let has_mark = real.starts_with(BYTE_ORDER_MARK);
    let mark = if has_mark { BYTE_ORDER_MARK } else { &[] };
    Ok(Restored {
        lost: out.lost(originals, real),
        text: [mark, &out.text].concat(),
        preview: out.preview,
    })
}

/// What is shown of a statement's value, if that is not the value.
fn dummy_of(original: &Statement<'_>) -> Option<Vec<u8>> {
    let entry = original.entry?;
    Some(show::value(&entry)).filter(|shown| shown != entry.value)
}

/// Fails if what the command has `written` holds the dummy of one of `originals`.
fn check_dummies(
    written: &[u8],
    originals: &[Statement<'_>],
    is_kept: impl Fn(&Statement<'_>) -> bool,
) -> Result<(), Unmergeable> {
    let words = || written.split(|it| it.is_ascii_whitespace() || b"=\"'`".contains(it));
    let is_copied = |original: &Statement<'_>| match dummy_of(original) {
        Some(dummy) if dummy.len() >= 8 => memmem::find(written, &dummy).is_some(),
        // A short dummy may occur by chance, so it counts only as a whole word, and if its real value is lost.
        Some(dummy) => !is_kept(original) && words().any(|word| word == dummy),
        None => false,
    };
    match originals.iter().any(is_copied) {
        true => Err(Unmergeable::Dummy),
        false => Ok(()),
    }
}

/// For each of `edits`, the index of the view that it came from: one with the same key and value, or else
/// with the same label.
fn sources<'a>(edits: &[Statement<'a>], views: &[Statement<'a>]) -> Vec<Option<usize>> {
    let (mut sources, mut taken) = (vec![None; edits.len()], HashSet::new());
    for by_value in [true, false] {
        let name = |it: &Statement<'a>| (label(it), it.setting().filter(|_| by_value));
        let mut free = HashMap::<_, VecDeque<_>>::new();
        for (index, view) in views.iter().enumerate() {
            if !taken.contains(&index) {
                free.entry(name(view)).or_default().push_back(index);
            }
        }
        for (edit, source) in edits.iter().zip(&mut sources) {
            *source = source.or_else(|| free.get_mut(&name(edit))?.pop_front());
            taken.extend(*source);
        }
    }
    sources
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

/// The restored file, as it is put together.
#[derive(Default)]
struct Output<'a> {
    text: Vec<u8>,
    preview: Vec<u8>,
    /// How each statement with real bytes in it must be read.
    expected: Vec<Statement<'a>>,
    /// The parts of `text` that the command wrote.
    written: Vec<u8>,
    /// The starts of the real statements whose values are kept, and of those whose other text is.
    values: HashSet<usize>,
    comments: HashSet<usize>,
}

impl<'a> Output<'a> {
    fn push(&mut self, meaning: Option<&Statement<'a>>, text: &[u8], preview: &[u8]) {
        let start = self.text.len();
        self.expected
            .extend(meaning.map(|meaning| Statement { start, ..*meaning }));
        self.text.extend(text.iter().chain(b"\n"));
        self.preview.extend(preview.iter().chain(b"\n"));
    }

    fn keep(&mut self, original: &Statement<'a>) {
        let mut preview = original.entry.as_ref().map(show::line).unwrap_or_default();
        preview.resize(original.text.len(), b' ');
        self.values.insert(original.start);
        self.comments.insert(original.start);
        self.push(Some(original), original.text, &preview);
    }

    /// Adds the entry `real`, which was shown as `old` and which the command changed to `new`.
    fn edit(
        &mut self,
        edit: &Statement<'a>,
        new: Entry<'a>,
        old: Entry<'a>,
        original: &Statement<'a>,
        real: Entry<'a>,
    ) {
        let is_same_value = new.value == old.value;
        let is_same_tail = new.tail.trim_ascii() == old.tail.trim_ascii();
        if is_same_value && is_same_tail && new.exported == old.exported {
            return self.keep(original);
        }
        // With no blank before it, a comment could be read as part of the new value.
        let (tail, shown_tail) = if is_same_tail && real.tail.first() != Some(&b'#') {
            self.comments.insert(original.start);
            (real.tail, vec![b' '; real.tail.len()])
        } else {
            self.written.extend(new.tail.iter().chain(b"\n"));
            (new.tail, new.tail.to_vec())
        };
        let (meaning, head, shown_head) = if is_same_value {
            let exported = new.exported;
            let entry = Entry { exported, ..real };
            self.values.insert(original.start);
            let head = show::spell(&entry, real.quote, real.value);
            (original, head, show::line(&entry))
        } else {
            let head = edit.text.strip_suffix(new.tail).unwrap_or(edit.text);
            self.written.extend(head.iter().chain(b"\n"));
            (edit, head.to_vec(), head.to_vec())
        };
        let preview = [shown_head, shown_tail].concat();
        self.push(Some(meaning), &[&head, tail].concat(), &preview);
    }

    /// The hidden parts of `originals`, the statements of `real`, that have not been kept.
    fn lost(&self, originals: &[Statement<'_>], real: &[u8]) -> Vec<String> {
        let mut lost = Vec::new();
        for original in originals {
            let start = original.start;
            if let Some(key) = dummy_of(original).and(original.key())
                && !self.values.contains(&start)
            {
                lost.push(format!("the real value of {key}"));
            }
            let rest = original.entry.map_or(original.text, |entry| entry.tail);
            if !rest.trim_ascii().is_empty() && !self.comments.contains(&start) {
                let above = real.get(..start).unwrap_or_default();
                let line = memchr::memchr_iter(b'\n', above).count() + 1;
                lost.push(match original.key() {
                    Some(key) => format!("the comment after {key}"),
                    None => format!("the hidden text of line {line}"),
                });
            }
        }
        lost
    }
}

/// Whether each of `expected` is a statement of `text`, at its place and with its meaning.
fn reads_as(text: &[u8], expected: &[Statement<'_>]) -> bool {
    let Some(found) = parse(text) else {
        return false;
    };
    expected.iter().all(|wanted| {
        let index = found.binary_search_by_key(&wanted.start, |it| it.start);
        index.ok().and_then(|at| found.get(at)).is_some_and(|it| {
            it.setting() == wanted.setting()
                && (it.entry.is_some() || it.text.trim_ascii_end() == wanted.text.trim_ascii_end())
        })
    })
}
