//! Reads Bash syntax into a flat list of what a line does.
//!
//! The reader accepts a listed subset of Bash and accounts for every byte, in one pass that never
//! backtracks over a construct. Whatever it cannot vouch for becomes a [`Doubt`], with its place.
//! General-purpose parsers recover from odd input by guessing, and a guess here would hide a command.

mod brace;
mod compound;
mod cursor;
mod expansion;
mod piece;
mod redirect;
mod simple;
mod word;

use std::collections::BTreeSet;
use std::ops::Range;

use crate::grant::Access;
use cursor::Parser;
pub(crate) use piece::{Content, Spread};
pub use word::Word;

/// The longest line that is read, in bytes.
pub(crate) const MAX_LENGTH: usize = 1 << 20;
/// How deep constructs may nest.
pub(crate) const MAX_DEPTH: usize = 64;

/// Builtins whose arguments may be assignments.
pub(crate) const DECLARING: [&str; 5] = ["export", "declare", "typeset", "local", "readonly"];
/// Variables that are taken to hold one absolute path, unless the line sets them.
pub(crate) const DIRECTORIES: [&str; 3] = ["HOME", "PWD", "TMPDIR"];
/// Programs whose output is predicted in a substitution, unless a function has their name.
pub(crate) const PREDICTED: [&str; 6] = ["cat", "date", "nproc", "pwd", "seq", "wc"];

/// A range of bytes in the line that was asked about.
pub(crate) type Span = Range<usize>;

/// How positions in a text map to the line that was asked about.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    /// The text stands in the line as it is, from this byte on.
    At(usize),
    /// The text was unquoted from this part of the line.
    Within(Span),
}

/// What a text does, in order.
#[derive(Debug, Default)]
pub(crate) struct Script {
    pub items: Vec<Item>,
    /// The heredocs and here-strings that [`Input::Text`] refers to.
    pub texts: Vec<Word>,
    /// Whether it has syntax that a plain `sh` would read as other commands.
    pub needs_bash: bool,
}

#[derive(Debug)]
pub(crate) enum Item {
    Command(Simple),
    /// A file is opened.
    Redirect(Word, Access),
    /// A variable is set for the rest of the line.
    Set(Assignment),
    /// A variable's value is read as arithmetic, which runs any `a[$(…)]` in it.
    Evaluate(String, Span),
    Function(Function),
    /// Starts a subshell: a `cd` before the matching `Leave` does not affect later commands.
    Enter,
    Leave,
    Doubt(Doubt),
}

#[derive(Debug, Default)]
pub(crate) struct Simple {
    pub assignments: Vec<Assignment>,
    pub words: Vec<Word>,
    pub input: Input,
    pub redirections: usize,
    /// Whether one of the redirections opens a file.
    pub opens_files: bool,
    /// Whether it is the `cat` of `"$(cat <<'EOF' … EOF)"`, which amounts to a string literal.
    pub is_string_literal: bool,
    pub span: Span,
}

/// Where a command's standard input comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Input {
    #[default]
    Unknown,
    Pipe,
    /// A file that is named literally, outside `/dev` and `/proc`.
    File,
    Text(usize),
}

#[derive(Clone, Debug)]
pub(crate) struct Assignment {
    pub name: String,
    pub value: Word,
    pub span: Span,
}

impl Assignment {
    /// An assignment with the span of its value.
    pub fn new(name: &str, value: Word) -> Self {
        let (name, span) = (name.to_owned(), value.span.clone());
        Self { name, value, span }
    }
}

#[derive(Debug)]
pub(crate) struct Function {
    pub name: String,
    /// Whether the definition is sure to be in force for the rest of the text.
    pub certain: bool,
    pub span: Span,
}

/// A part of a line that may run commands which cannot be read from it.
#[derive(Clone, Debug)]
pub(crate) struct Doubt {
    /// What was found, as a noun phrase.
    pub what: &'static str,
    /// Whether a limit stopped the reading.
    pub over_limit: bool,
    pub span: Span,
}

impl Doubt {
    pub fn new(what: &'static str, span: Span) -> Self {
        Self {
            what,
            over_limit: false,
            span,
        }
    }

    pub fn limit(what: &'static str, span: Span) -> Self {
        Self {
            what,
            over_limit: true,
            span,
        }
    }
}

/// Parses a text. The items before a syntax error are kept, since Bash may run them.
pub(crate) fn parse(text: &str, origin: Origin) -> Script {
    let mut parser = Parser::new(text, origin);
    if let Err(doubt) = parser.script() {
        parser.push(Item::Doubt(doubt));
    }
    parser.out
}

/// Every word of a line, past any syntax error, and the words nested in those that a shell could
/// parse again, 64 levels deep. Use it to find the files that a line which is not understood may name.
///
/// ```
/// let words = toolgate_policy::every_word("for f in 'a b'; do X=c eval $(d); done");
/// assert!(["a b", "a", "c", "d"].iter().all(|word| words.contains(*word)));
/// ```
pub fn every_word(line: &str) -> BTreeSet<String> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![(line.to_owned(), 0)]);
    while let Some((text, depth)) = pending.pop() {
        let mut parser = Parser::new(&text, Origin::At(0));
        while parser.peek().is_some() {
            let start = parser.pos;
            let Some(Ok(word)) = parser.at_word().then(|| parser.word()) else {
                parser.pos = start;
                parser.take_char();
                continue;
            };
            let value = word.text.split_once(['=', '(']).map(|(_, rest)| rest);
            let inside = [Some(word.text.trim_matches('`')), value]
                .into_iter()
                .flatten();
            let is_new = |it: &&str| it.len() < text.len() && !found.contains(&word.text);
            // Each level copies the rest of the word, so without a limit `a=a=a=…` takes quadratic memory.
            let nested = inside.filter(is_new).filter(|_| depth < MAX_DEPTH);
            pending.extend(nested.map(|it| (it.to_owned(), depth + 1)));
            found.insert(word.text);
        }
    }
    found
}

/// Whether `text` can name a variable.
pub(crate) fn is_name(text: &str) -> bool {
    text.bytes().all(is_name_byte) && text.starts_with(|first: char| !first.is_ascii_digit())
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// Whether a path may stand for a pipe or a descriptor, and not for a file.
pub(crate) fn may_be_stream(path: &Word) -> bool {
    match path.literal() {
        Some(path) => path
            .split('/')
            .any(|part| matches!(part, "dev" | "proc" | "fd" | "stdin")),
        None => {
            let ending = path.suffix();
            "/dev/stdin".ends_with(ending)
                || ending.ends_with("stdin")
                || ending.ends_with(|last: char| last.is_ascii_digit())
        }
    }
}

/// A program's name without its directory.
pub(crate) fn last_name(path: &str) -> &str {
    let slash = path.bytes().rposition(|byte| byte == b'/');
    slash.and_then(|at| path.get(at + 1..)).unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_takes_memory_in_proportion_to_the_line() {
        let line = "a=".repeat(2000);
        let bytes: usize = every_word(&line).iter().map(String::len).sum();
        assert!(bytes <= line.len() * (MAX_DEPTH + 1), "{bytes}");
        assert!(every_word("a=b=c=run.sh").contains("run.sh"));
    }
}
