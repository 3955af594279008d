//! Command patterns.

mod inclusion;
mod matching;
mod sequence;

use std::mem::take;

use crate::grant::PatternError;
use crate::shell::{Spread, Word, is_name};
use crate::truth::Truth;
pub(crate) use inclusion::Reading;
pub(crate) use matching::{Conditions, Invocation, Matcher};

/// How many words a pattern may have, so that a set of positions fits in one integer.
const MAX_WORDS: usize = 62;

/// `[NAME=value…] program [arguments…]`
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CommandPattern {
    pub assignments: Vec<(String, Slot)>,
    pub program: Vec<Choice>,
    pub arguments: Vec<Slot>,
}

/// One word of a pattern.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    /// Any number of words.
    Rest,
    OneOf(Vec<Choice>),
}

/// One alternative of a word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    Exactly(String),
    /// The texts around its stars; there are at least two.
    Starred(Vec<String>),
}

impl CommandPattern {
    pub fn parse(text: &str) -> Result<Self, PatternError> {
        let mut words = split(text)?;
        if words.len() > MAX_WORDS {
            let message = format!("a pattern can have at most {MAX_WORDS} words");
            return Err(PatternError::new(message, "end it with `*`"));
        }
        let count = words.len();
        let mut assignments = Vec::new();
        while words.len() > 1
            && let Some(assignment) = words.first().and_then(|(written, _)| assignment(written))
        {
            assignments.push(assignment?);
            words.remove(0);
        }
        let mut words = words.into_iter().zip(assignments.len() + 1..);
        let Some(((first, program), _)) = words.next() else {
            let help = "to match every command, leave the pattern out";
            return Err(PatternError::new("the pattern is empty", help));
        };
        let mut arguments: Vec<_> = words
            .map(|((written, choices), place)| match written {
                "**" => Slot::Rest,
                "*" if place == count => Slot::Rest,
                _ => Slot::OneOf(choices),
            })
            .collect();
        if first == "*" && arguments.is_empty() {
            arguments.push(Slot::Rest);
        }
        if let Some(name) = first.strip_suffix(":*") {
            let help = format!("write \"{name} *\"");
            return Err(PatternError::new("`:*` is Claude Code's spelling", help));
        }
        Ok(Self {
            assignments,
            program,
            arguments,
        })
    }

    /// The pattern `*`.
    pub fn anything() -> Self {
        Self {
            assignments: Vec::new(),
            program: vec![Choice::Starred(vec![String::new(); 2])],
            arguments: vec![Slot::Rest],
        }
    }

    /// Whether it is `*`.
    pub fn is_anything(&self) -> bool {
        self.assignments.is_empty()
            && self.program.iter().any(Choice::is_anything)
            && self.arguments == [Slot::Rest]
    }

    pub fn is_open_ended(&self) -> bool {
        self.arguments.last() == Some(&Slot::Rest)
    }
}

fn assignment(written: &str) -> Option<Result<(String, Slot), PatternError>> {
    let (name, value) = written.split_once('=').filter(|(name, _)| is_name(name))?;
    Some(split(value).map(|mut words| {
        let choices = words.pop().map_or_else(
            || vec![Choice::Exactly(String::new())],
            |(_, choices)| choices,
        );
        (name.to_owned(), Slot::OneOf(choices))
    }))
}

/// Each word as written, with its alternatives.
fn split(text: &str) -> Result<Vec<(&str, Vec<Choice>)>, PatternError> {
    let mut words = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let (choices, length) = word(rest)?;
        let (written, after) = rest.split_at(length);
        words.push((written, choices));
        rest = after.trim_start();
    }
    Ok(words)
}

fn word(text: &str) -> Result<(Vec<Choice>, usize), PatternError> {
    // Fast path: most words have no quote, star or bar.
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_./".contains(byte);
    let (plain, rest) = text.split_at(text.bytes().take_while(is_plain).count());
    if rest.is_empty() || rest.starts_with(' ') {
        return Ok((vec![Choice::Exactly(plain.into())], plain.len()));
    }
    let (mut choices, mut parts, mut part) = (Vec::with_capacity(1), Vec::new(), String::new());
    let (mut quote, mut start, mut length) = (None, 0, text.len());
    let mut chars = text.char_indices();
    while let Some((at, next)) = chars.next() {
        match (quote, next) {
            (Some(open), _) if next == open => quote = None,
            (None, '\\') => part.push(chars.next().map_or('\\', |(_, quoted)| quoted)),
            (Some(_), _) => part.push(next),
            (None, '\'' | '"') => quote = Some(next),
            (None, '*') => parts.push(take(&mut part)),
            (None, '|') if at > start => {
                choices.push(Choice::new(take(&mut parts), take(&mut part)));
                start = at + 1;
            }
            (None, '|' | '&' | ';' | '<' | '>') => return Err(operator(next)),
            (None, _) if next.is_whitespace() => {
                length = at;
                break;
            }
            (None, _) => part.push(next),
        }
    }
    match quote {
        Some(open) => Err(PatternError::new(
            format!("the pattern has a {open} that is not closed"),
            "to mean the character itself, put it in the other kind of quotes",
        )),
        None if start == length => Err(operator('|')),
        None => {
            choices.push(Choice::new(parts, part));
            Ok((choices, length))
        }
    }
}

fn operator(sign: char) -> PatternError {
    PatternError::new(
        format!("a pattern is one command, so it cannot match a `{sign}` of the shell"),
        "each command of a line is judged alone: write a pattern for each; in an argument, put the sign in single quotes",
    )
}

/// Writes a word so that a command pattern matches it and nothing else.
///
/// Join such words with spaces, and pass the whole through [`quote_string`](crate::quote_string).
pub fn quote_word(word: &str) -> String {
    let is_plain =
        |character: char| !character.is_whitespace() && !"*|&;<>'\"\\".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r#"'"'"'"#))
    }
}

/// Writes a word of a pattern from the texts around its stars.
pub(crate) fn join_with_stars<'a>(parts: impl Iterator<Item = &'a str>) -> String {
    let quote = |part: &str| match part {
        "" => String::new(),
        _ => quote_word(part),
    };
    parts.map(quote).collect::<Vec<_>>().join("*")
}

impl Slot {
    pub fn choices(&self) -> &[Choice] {
        match self {
            Self::Rest => &[],
            Self::OneOf(choices) => choices,
        }
    }

    /// Whether all its alternatives are literal words.
    pub fn is_exact(&self) -> bool {
        *self != Self::Rest && self.choices().iter().all(|it| it.exactly().is_some())
    }

    /// Whether all its alternatives are literal words, and it is not an option.
    fn is_subcommand(&self) -> bool {
        self.is_exact() && !self.is_option()
    }

    pub fn is_option(&self) -> bool {
        let is_option =
            |choice: &Choice| choice.start().starts_with('-') && choice.exactly() != Some("-");
        *self != Self::Rest && self.choices().iter().all(is_option)
    }

    pub fn test(&self, word: &Word) -> Truth {
        match self {
            Self::Rest => Truth::Yes,
            Self::OneOf(choices) => Truth::any(choices.iter().map(|choice| choice.test(word))),
        }
    }
}

impl Choice {
    fn new(mut parts: Vec<String>, last: String) -> Self {
        if parts.is_empty() {
            return Self::Exactly(last);
        }
        parts.push(last);
        Self::Starred(parts)
    }

    pub fn exactly(&self) -> Option<&str> {
        match self {
            Self::Exactly(text) => Some(text),
            Self::Starred(_) => None,
        }
    }

    pub fn parts(&self) -> &[String] {
        match self {
            Self::Exactly(text) => std::slice::from_ref(text),
            Self::Starred(parts) => parts,
        }
    }

    fn start(&self) -> &str {
        self.parts().first().map_or("", String::as_str)
    }

    fn end(&self) -> &str {
        self.parts().last().map_or("", String::as_str)
    }

    /// Whether it names a path, and not just a program.
    fn is_path(&self) -> bool {
        self.parts().iter().any(|part| part.contains('/'))
    }

    fn is_starred_path(&self) -> bool {
        self.exactly().is_none() && self.is_path()
    }

    pub fn is_anything(&self) -> bool {
        matches!(self, Self::Starred(parts) if parts.iter().all(String::is_empty))
    }

    pub fn matches<'t>(&self, text: &'t str) -> bool {
        let [first, middle @ .., last] = self.parts() else {
            return self.start() == text;
        };
        let inside = || text.strip_prefix(first)?.strip_suffix(last);
        let after = |text: &'t str, part| Some(text.split_once(part)?.1);
        inside().is_some_and(|text| middle.iter().try_fold(text, after).is_some())
    }

    fn test(&self, word: &Word) -> Truth {
        if let Some(text) = word.literal() {
            return self.matches(text).into();
        }
        let (prefix, suffix) = (word.prefix(), word.suffix());
        let is_sure = match word.spread() {
            // A pattern that has `$HOME` as text matches the same expansion in a command.
            _ if self.exactly() == Some(&word.text) && word.text.contains('$') => true,
            Spread::One => {
                self.parts().len() == 2
                    && prefix.starts_with(self.start())
                    && suffix.ends_with(self.end())
            }
            // A glob is a sure match only for the same glob: `rm *.log` for the pattern `rm *.log`.
            Spread::Glob => !self.is_anything() && self.parts().join("*") == word.text,
            Spread::Many => false,
        };
        let is_starred = self.exactly().is_none();
        let starts =
            self.start().starts_with(prefix) || (is_starred && prefix.starts_with(self.start()));
        let ends = self.end().ends_with(suffix) || (is_starred && suffix.ends_with(self.end()));
        if is_sure {
            Truth::Yes
        } else {
            Truth::maybe_if(starts && ends)
        }
    }
}
