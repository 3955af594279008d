//! Wildcards within one name: `*`, `?`, `[a-z]` and `{a,b}`.
//!
//! Patterns are interpreted, because compiling them to automata would cost a short call more than it saves.

use std::ops::RangeInclusive;

/// The most spellings that the braces of one name may stand for.
const MAX_ALTERNATIVES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Token {
    Char(char),
    AnyChar,
    AnyRun,
    Class {
        negated: bool,
        ranges: Vec<RangeInclusive<char>>,
    },
}

impl Token {
    fn accepts(&self, found: char) -> bool {
        match self {
            Self::Char(wanted) => *wanted == found,
            Self::AnyChar | Self::AnyRun => true,
            Self::Class { negated, ranges } => {
                ranges.iter().any(|range| range.contains(&found)) != *negated
            }
        }
    }
}

/// A pattern for one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Glob(Vec<Vec<Token>>);

impl Glob {
    /// Reads a pattern, or says what is wrong with it.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        sequence(&mut text.chars().peekable(), false).map(Self)
    }

    /// The one name that it matches, if it has no wildcard.
    pub(super) fn literal(&self) -> Option<String> {
        let [tokens] = self.0.as_slice() else {
            return None;
        };
        let plain = |token: &Token| match token {
            Token::Char(c) => Some(*c),
            _ => None,
        };
        tokens.iter().map(plain).collect()
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|tokens| matches(tokens, name))
    }
}

type Chars<'a> = std::iter::Peekable<std::str::Chars<'a>>;

/// Reads up to the end of the text or, `in_braces`, of one choice. Returns every spelling.
fn sequence(chars: &mut Chars<'_>, in_braces: bool) -> Result<Vec<Vec<Token>>, &'static str> {
    let mut spellings = vec![Vec::new()];
    while let Some(c) = chars.next_if(|c| !(in_braces && matches!(c, ',' | '}'))) {
        let endings = match c {
            '{' if in_braces => return Err("braces cannot be nested"),
            '{' => choices(chars)?,
            '[' => vec![vec![class(chars)?]],
            '*' => vec![vec![Token::AnyRun]],
            '?' => vec![vec![Token::AnyChar]],
            '\\' => vec![vec![Token::Char(
                chars.next().ok_or("nothing follows the `\\`")?,
            )]],
            c => vec![vec![Token::Char(c)]],
        };
        if spellings.len() * endings.len() > MAX_ALTERNATIVES {
            return Err("the braces stand for more than 256 names");
        }
        spellings = match endings.as_slice() {
            [ending] => {
                spellings.iter_mut().for_each(|s| s.extend(ending.clone()));
                spellings
            }
            _ => spellings
                .iter()
                .flat_map(|start| endings.iter().map(move |end| [&start[..], end].concat()))
                .collect(),
        };
    }
    Ok(spellings)
}

fn choices(chars: &mut Chars<'_>) -> Result<Vec<Vec<Token>>, &'static str> {
    let mut all = Vec::new();
    loop {
        all.extend(sequence(chars, true)?);
        match chars.next() {
            Some(',') => {}
            Some(_) => return Ok(all),
            None => return Err("a `{` is not closed before the next `/` or the end"),
        }
    }
}

fn class(chars: &mut Chars<'_>) -> Result<Token, &'static str> {
    const OPEN: &str = "a `[` is not closed before the next `/` or the end";
    let negated = chars.next_if(|c| matches!(c, '!' | '^')).is_some();
    let mut ranges = Vec::new();
    loop {
        let first = chars.next().ok_or(OPEN)?;
        if first == ']' && !ranges.is_empty() {
            return Ok(Token::Class { negated, ranges });
        }
        let mut ahead = chars.clone();
        let last = match (ahead.next(), ahead.next()) {
            (Some('-'), Some(last)) if last != ']' => {
                *chars = ahead;
                last
            }
            _ => first,
        };
        if last < first {
            return Err("a range in `[…]` runs backwards");
        }
        ranges.push(first..=last);
    }
}

/// Only the latest `*` is ever retried, so the time is at worst the product of the two lengths.
fn matches(tokens: &[Token], name: &str) -> bool {
    let (mut tokens, mut name) = (tokens, name.chars());
    let mut retry = None;
    loop {
        if let [Token::AnyRun, rest @ ..] = tokens {
            tokens = rest;
            retry = Some((rest, name.clone()));
            continue;
        }
        match (tokens.split_first(), name.next()) {
            (None, None) => return true,
            (Some((token, rest)), Some(c)) if token.accepts(c) => tokens = rest,
            _ => {
                let Some((after_star, skipped)) = &mut retry else {
                    return false;
                };
                if skipped.next().is_none() {
                    return false;
                }
                (tokens, name) = (*after_star, skipped.clone());
            }
        }
    }
}

/// Whether `name` matches a pattern whose only wildcard is `*`.
pub fn name_matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    name.strip_prefix(first)
        .and_then(|name| name.strip_suffix(last))
        .and_then(|name| {
            middle
                .split('*')
                .try_fold(name, |name, part| Some(name.split_once(part)?.1))
        })
        .is_some()
}
