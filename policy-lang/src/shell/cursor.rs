//! The reader's position in a text. Line continuations vanish here, as they do in Bash.

use std::mem;

use super::{Doubt, Item, MAX_DEPTH, Origin, Script, Span, is_name_byte};

pub(super) type Parsed<T = ()> = Result<T, Doubt>;

/// How many words brace expansion may make in one text.
const BRACE_BUDGET: usize = 4096;

pub(super) struct Parser<'a> {
    pub text: &'a str,
    pub pos: usize,
    pub depth: usize,
    pub out: Script,
    /// Heredocs whose bodies start after the next newline.
    pub pending: Vec<Heredoc>,
    /// The innermost `$(…)` or `<(…)` being read.
    pub substitution: Option<Substitution>,
    pub brace_budget: usize,
    origin: Origin,
}

/// A heredoc whose body has not been read yet.
pub(super) struct Heredoc {
    pub delimiter: String,
    pub expands: bool,
    pub strips_tabs: bool,
    /// Its index in `Script::texts`.
    pub index: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Substitution {
    pub pipelines: usize,
    pub has_heredoc: bool,
}

/// Whether a byte ends an unquoted word.
pub(super) fn is_delimiter(byte: u8) -> bool {
    matches!(
        byte,
        b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>'
    )
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, origin: Origin) -> Self {
        Self {
            text,
            pos: 0,
            depth: 0,
            out: Script::default(),
            pending: Vec::new(),
            substitution: None,
            brace_budget: BRACE_BUDGET,
            origin,
        }
    }

    pub fn push(&mut self, item: Item) {
        self.out.items.push(item);
    }

    /// The unread text, with its line continuations.
    pub fn rest(&self) -> &'a str {
        self.text.get(self.pos..).unwrap_or_default()
    }

    pub fn since(&self, start: usize) -> &'a str {
        self.text.get(start..self.pos).unwrap_or_default()
    }

    pub fn span(&self, start: usize) -> Span {
        match &self.origin {
            Origin::At(offset) => offset + start..offset + self.pos,
            Origin::Within(span) => span.clone(),
        }
    }

    pub fn peek(&mut self) -> Option<u8> {
        let bytes = self.text.as_bytes();
        loop {
            let byte = *bytes.get(self.pos)?;
            if byte != b'\\' || bytes.get(self.pos + 1) != Some(&b'\n') {
                return Some(byte);
            }
            self.pos += 2;
        }
    }

    /// Takes one character, even a backslash before a newline.
    pub fn take_char(&mut self) -> &'a str {
        let start = self.pos;
        self.pos += self.rest().chars().next().map_or(0, char::len_utf8);
        self.since(start)
    }

    /// Takes bytes while `wanted` holds, with no regard for continuations.
    pub fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let start = self.pos;
        self.pos += self.rest().bytes().take_while(|&byte| wanted(byte)).count();
        self.since(start)
    }

    /// Takes letters, digits and underscores.
    pub fn take_name(&mut self) -> String {
        let mut name = String::new();
        while self.peek().is_some_and(is_name_byte) {
            name.push_str(self.take_while(is_name_byte));
        }
        name
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let start = self.pos;
        for byte in token.bytes() {
            if self.peek() != Some(byte) {
                self.pos = start;
                return false;
            }
            self.pos += 1;
        }
        true
    }

    /// Runs `test` as a lookahead, without consuming any text.
    pub fn ahead<T>(&mut self, test: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.pos;
        let found = test(self);
        self.pos = start;
        found
    }

    /// Runs `read`, and restores the position if it returns false.
    pub fn attempt(&mut self, read: impl FnOnce(&mut Self) -> bool) -> bool {
        let start = self.pos;
        let found = read(self);
        if !found {
            self.pos = start;
        }
        found
    }

    pub fn at(&mut self, token: &str) -> bool {
        self.ahead(|parser| parser.eat(token))
    }

    pub fn at_process_substitution(&mut self) -> bool {
        self.at("<(") || self.at(">(")
    }

    pub fn at_word(&mut self) -> bool {
        self.peek().is_some_and(|byte| !is_delimiter(byte)) || self.at_process_substitution()
    }

    /// Takes a reserved word, which counts only when it is whole and unquoted.
    pub fn keyword(&mut self, word: &str) -> bool {
        self.attempt(|parser| parser.eat(word) && !parser.at_word())
    }

    pub fn expect_keyword(&mut self, word: &str) -> Parsed {
        if self.keyword(word) {
            Ok(())
        } else {
            self.syntax_error()
        }
    }

    pub fn expect(&mut self, token: &str) -> Parsed {
        if self.eat(token) {
            Ok(())
        } else {
            self.syntax_error()
        }
    }

    /// Skips blanks and a comment. Call it only where a word may start.
    pub fn skip_blanks(&mut self) {
        while matches!(self.peek(), Some(b' ' | b'\t')) {
            self.pos += 1;
        }
        if self.peek() == Some(b'#') {
            self.take_while(|byte| byte != b'\n');
        }
    }

    /// Skips blanks, comments and newlines, and reads the bodies of pending heredocs.
    pub fn skip_lines(&mut self) -> Parsed {
        self.skip_blanks();
        while self.eat("\n") {
            self.heredoc_bodies()?;
            self.skip_blanks();
        }
        Ok(())
    }

    /// Records a doubt about the text since `start`. Parsing continues.
    pub fn doubt(&mut self, what: &'static str, start: usize) {
        self.push(Item::Doubt(Doubt::new(what, self.span(start))));
    }

    /// Gives up on the rest of the text.
    pub fn fail<T>(&mut self, what: &'static str, start: usize) -> Parsed<T> {
        self.pos = self.text.len();
        Err(Doubt::new(what, self.span(start)))
    }

    pub fn syntax_error<T>(&mut self) -> Parsed<T> {
        match self.peek() {
            Some(_) => self.fail("unexpected syntax", self.pos),
            None => self.fail("an unfinished command", 0),
        }
    }

    /// Reads one level deeper. Every recursion passes through here, which bounds the stack.
    pub fn deeper<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= MAX_DEPTH {
            let start = mem::replace(&mut self.pos, self.text.len());
            return Err(Doubt::limit(
                "nesting more than 64 levels deep",
                self.span(start),
            ));
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Reads `text`, which was unquoted from the bytes since `start`.
    pub fn reread<T>(
        &mut self,
        text: &str,
        start: usize,
        read: impl FnOnce(&mut Parser<'_>) -> Parsed<T>,
    ) -> Parsed<T> {
        let span = self.span(start);
        let origin = match self.origin {
            Origin::At(_) if self.since(start).starts_with(text) => Origin::At(span.start),
            _ => Origin::Within(span),
        };
        let mut inner = Parser::new(text, origin);
        inner.depth = self.depth;
        inner.brace_budget = self.brace_budget;
        inner.out = mem::take(&mut self.out);
        let result = inner.deeper(read);
        self.brace_budget = inner.brace_budget;
        self.out = inner.out;
        result
    }

    /// Marks the items from `first` on as a subshell, whose `cd` does not affect later commands.
    pub fn mark_subshell(&mut self, first: usize) {
        self.out.items.insert(first, Item::Enter);
        self.push(Item::Leave);
    }
}
