//! The parts that a word is made of, and what is known of each before the line runs.

use std::borrow::Cow;

/// How many arguments a word becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Spread {
    One,
    /// Any number, each with the word's prefix and suffix.
    Glob,
    /// Any number, of any kind.
    Many,
}

/// What a value is sure to be, from the least known to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Content {
    Anything,
    /// Text that does not start with a dash.
    Operand,
    Number,
}

/// A part of a word.
#[derive(Clone, Debug)]
pub(super) enum Piece<'a> {
    Bare(&'a str),
    Quoted(Cow<'a, str>),
    /// An unquoted `{`, `,` or `}`.
    Brace(char),
    /// An expansion, as written.
    Expansion(&'a str, Spread, Content),
}
