//! Redirections and heredocs.

use std::mem;

use super::cursor::{Heredoc, Parsed, Parser};
use super::word::Quoting;
use super::{Content, Input, Item, Simple, Spread, Word, is_name, may_be_stream};
use crate::grant::Access;

#[derive(Clone, Copy)]
enum Operator {
    Open(Access),
    /// Copies a descriptor, unless its target is a file name.
    Copy(Access),
    Heredoc {
        strips_tabs: bool,
    },
    HereString,
}

/// Longer spellings come before their prefixes.
const OPERATORS: [(&str, Operator); 12] = [
    ("<<<", Operator::HereString),
    ("<<-", Operator::Heredoc { strips_tabs: true }),
    ("<<", Operator::Heredoc { strips_tabs: false }),
    ("<&", Operator::Copy(Access::Read)),
    ("<>", Operator::Open(Access::Write)),
    ("<", Operator::Open(Access::Read)),
    (">>", Operator::Open(Access::Write)),
    (">|", Operator::Open(Access::Write)),
    (">&", Operator::Copy(Access::Write)),
    (">", Operator::Open(Access::Write)),
    ("&>>", Operator::Open(Access::Write)),
    ("&>", Operator::Open(Access::Write)),
];

impl Parser<'_> {
    /// Reads a redirection of `command`, if one starts here.
    pub fn redirection(&mut self, command: &mut Simple) -> Parsed<bool> {
        if !matches!(self.peek(), Some(b'<' | b'>' | b'&' | b'{' | b'0'..=b'9')) {
            return Ok(false);
        }
        let start = self.pos;
        let Some((descriptor, spelling, operator)) = self.operator() else {
            self.pos = start;
            return Ok(false);
        };
        self.out.needs_bash |= spelling.starts_with('&') || descriptor.len() > 1;
        let is_input = match descriptor.as_str() {
            "" => spelling.starts_with('<'),
            number => number.parse() == Ok(0),
        };
        if is_name(&descriptor) {
            self.set(descriptor, Content::Number, self.span(start));
        }
        self.skip_blanks();
        let input = match operator {
            Operator::Heredoc { strips_tabs } => self.heredoc(strips_tabs)?,
            Operator::HereString => {
                let text = self.word()?;
                self.out.texts.push(text);
                Input::Text(self.out.texts.len() - 1)
            }
            Operator::Open(access) | Operator::Copy(access) => {
                let copies = matches!(operator, Operator::Copy(_));
                self.target(access, copies, start, command)?
            }
        };
        command.redirections += 1;
        if is_input {
            command.input = input;
        }
        Ok(true)
    }

    /// Reads an operator, with the number or `{name}` before it.
    fn operator(&mut self) -> Option<(String, &'static str, Operator)> {
        let braced = self.eat("{");
        let descriptor = self.take_name();
        let is_valid = if braced {
            is_name(&descriptor) && self.eat("}")
        } else {
            descriptor.is_empty() || descriptor.parse::<i32>().is_ok()
        };
        if !is_valid || self.at_process_substitution() || (!descriptor.is_empty() && self.at("&")) {
            return None;
        }
        let &(spelling, operator) = OPERATORS.iter().find(|(spelling, _)| self.eat(spelling))?;
        Some((descriptor, spelling, operator))
    }

    fn target(
        &mut self,
        access: Access,
        copies: bool,
        start: usize,
        command: &mut Simple,
    ) -> Parsed<Input> {
        // `>&-` is a whole token: a word that touches it is the next argument.
        if copies && self.eat("-") {
            return Ok(Input::Unknown);
        }
        let mut input = Input::Unknown;
        let mut targets = Vec::new();
        self.words(&mut targets)?;
        for mut target in targets {
            let is_descriptor = |text: &str| text.trim_end_matches('-').parse::<u32>().is_ok();
            if copies && target.literal().is_some_and(is_descriptor) {
                continue;
            }
            // Bash expands the file name after `>&` a second time.
            let may_expand = |text: &str| text.contains(['$', '`', '(', '\\', '\'', '"']);
            if copies && target.literal().is_none_or(may_expand) {
                self.doubt("a computed target for `>&`", start);
            }
            if target.literal().is_some() && !may_be_stream(&target) {
                input = Input::File;
            }
            if !target.literal().is_some_and(is_standard_device) {
                command.opens_files = true;
                target.span = self.span(start);
                self.push(Item::Redirect(target, access));
            }
        }
        Ok(input)
    }

    fn heredoc(&mut self, strips_tabs: bool) -> Parsed<Input> {
        let start = self.pos;
        let delimiter = self.word()?;
        let written = self.since(start).replace("\\\n", "");
        if written.contains(['$', '`', '(', '\n']) {
            return self.fail("a heredoc delimiter that looks like an expansion", start);
        }
        if let Some(inside) = &mut self.substitution {
            inside.has_heredoc = true;
        }
        let index = self.out.texts.len();
        let unread = Word::unknown(Spread::One, Content::Anything, self.span(start));
        self.out.texts.push(unread);
        let expands = !written.contains(['\'', '"', '\\']);
        self.pending.push(Heredoc {
            delimiter: delimiter.text,
            expands,
            strips_tabs,
            index,
        });
        Ok(Input::Text(index))
    }

    pub fn heredoc_bodies(&mut self) -> Parsed {
        for heredoc in mem::take(&mut self.pending) {
            let start = self.pos;
            let body = self.heredoc_body(&heredoc)?;
            let text = if heredoc.expands {
                self.reread(&body, start, |parser| parser.quoted_word(Quoting::Heredoc))?
            } else {
                Word::new(body, self.span(start))
            };
            if let Some(place) = self.out.texts.get_mut(heredoc.index) {
                *place = text;
            }
        }
        Ok(())
    }

    fn heredoc_body(&mut self, heredoc: &Heredoc) -> Parsed<String> {
        let mut body = String::new();
        let mut whole = String::new();
        while self.pos < self.text.len() {
            let start = self.pos;
            self.heredoc_line(heredoc.expands, &mut whole);
            let line = if heredoc.strips_tabs {
                whole.trim_start_matches('\t')
            } else {
                &whole
            };
            if line == heredoc.delimiter || whole == heredoc.delimiter {
                break;
            }
            // Versions of Bash disagree on whether this ends the heredoc and the substitution.
            if self.substitution.is_some()
                && line.starts_with(&heredoc.delimiter)
                && line.contains(')')
            {
                return self.fail("a heredoc that may end in the middle of a line", start);
            }
            body.push_str(line);
            body.push('\n');
        }
        Ok(body)
    }

    fn heredoc_line(&mut self, joins: bool, line: &mut String) {
        line.clear();
        loop {
            let part = self.take_while(|byte| byte != b'\n');
            line.push_str(part);
            let backslashes = part.bytes().rev().take_while(|&byte| byte == b'\\').count();
            if self.take_char().is_empty() || !joins || backslashes % 2 == 0 {
                return;
            }
            line.pop();
        }
    }
}

/// Whether this is `/dev/null`, the terminal or an open descriptor, none of which is judged as a file.
fn is_standard_device(path: &str) -> bool {
    match path.strip_prefix("/dev/") {
        Some("null" | "tty" | "stdin" | "stdout" | "stderr") => true,
        Some(rest) => rest
            .strip_prefix("fd/")
            .is_some_and(|number| number.parse::<u32>().is_ok()),
        None => false,
    }
}
