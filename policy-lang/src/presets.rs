//! The policies that `use NAME` brings in.
//!
//! Every call of a short-lived process loads them, so they are not parsed whole. A statement starts
//! in the first column, which is enough to cut the text apart: tests are dropped, and each
//! `allow Bash` rule waits until a command needs it.

use std::ops::Range;

/// A policy that is built in.
#[derive(Clone, Copy, Debug)]
pub struct Preset {
    /// What `use` calls it.
    pub name: &'static str,
    /// Its rules and its tests.
    pub text: &'static str,
}

macro_rules! presets {
    ($($name:literal),*) => {
        &[$(Preset { name: $name, text: include_str!(concat!("../presets/", $name, ".policy")) }),*]
    };
}

/// Every preset.
pub const PRESETS: &[Preset] = presets![
    "readonly",
    "git",
    "cargo",
    "npm",
    "python",
    "go",
    "publishing"
];

/// What a deferred rule starts with.
pub(crate) const DEFERRED: &str = "allow Bash \"";

pub(crate) fn find(name: &str) -> Option<&'static Preset> {
    PRESETS.iter().find(|preset| preset.name == name)
}

/// A faster `str::split` for short texts, on which its setup costs more than its search.
pub(crate) fn split(text: &str, separator: u8) -> impl Iterator<Item = &str> + Clone {
    let mut start = 0;
    text.as_bytes()
        .split(move |byte| *byte == separator)
        .filter_map(move |piece| {
            let range = start..start + piece.len();
            start = range.end + 1;
            text.get(range)
        })
}

/// The span and line of each statement of a formatted text.
pub(crate) fn statement_spans(text: &str) -> Vec<(Range<usize>, usize)> {
    let mut statements: Vec<(Range<usize>, usize)> = Vec::with_capacity(128);
    let mut start = 0;
    for (index, end) in memchr::memchr_iter(b'\n', text.as_bytes()).enumerate() {
        match (text.as_bytes().get(start), statements.last_mut()) {
            (Some(b'a'..=b'z'), _) => statements.push((start..end, index + 1)),
            (Some(b' ' | b'}' | b']'), Some((span, _))) => span.end = end,
            _ => {}
        }
        start = end + 1;
    }
    statements
}
