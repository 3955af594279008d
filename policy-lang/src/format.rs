//! The one layout of a policy. Only white space changes: comments and line breaks stay.

use pest::Parser as _;

use crate::error::LoadError;
use crate::source::{File, Source};
use crate::syntax::{CLAUSES, Grammar, Node, TERMS, expected};

const INDENT: &str = "    ";

/// Lays out a policy that parses. It need not load.
pub fn format(source: &Source) -> Result<String, LoadError> {
    let file = File::parse(source)?;
    let pairs = Grammar::parse(Node::layout, &file.text)
        .map_err(|error| file.error(expected::fault(&error, &file.text, 0)))?;
    let tokens: Vec<_> = pairs
        .flatten()
        .filter(|pair| !matches!(pair.as_rule(), Node::layout | Node::EOI))
        .collect();
    let words: Vec<_> = tokens.iter().map(|pair| pair.as_str().trim_end()).collect();
    let mut layout = Layout::default();
    for line in words.split(|word| word.is_empty()) {
        layout.line(line);
    }
    Ok(layout.text)
}

#[derive(Default)]
struct Layout<'a> {
    text: String,
    /// The first word of each line that has a bracket still open.
    open: Vec<&'a str>,
    after_comma: bool,
    after_blank: bool,
}

impl<'a> Layout<'a> {
    fn line(&mut self, words: &[&'a str]) {
        let Some(&first) = words.first() else {
            self.after_blank = true;
            return;
        };
        let closes = matches!(first, "}" | "]");
        let at_start =
            self.text.is_empty() || self.text.ends_with("{\n") || self.text.ends_with("[\n");
        if std::mem::take(&mut self.after_blank) && !at_start && !closes {
            self.text.push('\n');
        }
        let continues = self.open.last() != Some(&"[")
            && (self.after_comma || CLAUSES.contains(&first) || TERMS.contains(&first));
        let depth = self.open.len().saturating_sub(closes.into()) + usize::from(continues);
        self.text.push_str(&INDENT.repeat(depth));
        let width = self.width(first).filter(|_| !continues).unwrap_or(0);
        let mut previous = None;
        for &word in words {
            self.text.push_str(space(previous, word));
            self.text.push_str(word);
            if previous.is_none() && words.len() > 1 {
                self.text
                    .push_str(&" ".repeat(width.saturating_sub(word.len())));
            }
            self.follow(first, word);
            previous = Some(word);
        }
        self.text.push('\n');
    }

    /// First words are padded so that what follows them lines up.
    fn width(&self, first: &str) -> Option<usize> {
        match (self.open.last(), first) {
            (Some(&"sandbox"), _) if !first.starts_with('#') => Some("socket".len()),
            (None | Some(&"test"), "allow" | "try" | "ask" | "deny") => Some("allow".len()),
            _ => None,
        }
    }

    fn follow(&mut self, first: &'a str, word: &'a str) {
        match word {
            "{" => self.open.push(first),
            "[" => self.open.push(word),
            "}" | "]" => drop(self.open.pop()),
            _ => {}
        }
        if !word.starts_with('#') {
            self.after_comma = matches!(word, "," | "=");
        }
    }
}

fn space(previous: Option<&str>, word: &str) -> &'static str {
    match (previous, word) {
        (None, _) => "",
        _ if word.starts_with('#') => "  ",
        (Some("["), _) | (_, "," | ";" | "]") | (Some("{"), "}") => "",
        _ => " ",
    }
}
