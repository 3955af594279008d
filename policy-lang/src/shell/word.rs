//! Words: what is known of each argument once quotes are gone and before anything has run.

use super::cursor::{Parsed, Parser, is_delimiter};
use super::piece::{Content, Piece, Spread};
use super::{Span, brace, is_name};

/// One word of a command.
#[derive(Clone, Debug)]
pub struct Word {
    /// Unquoted. Expansions stand as they were written.
    pub(crate) text: String,
    /// Whether it starts with a `~` that stands for the home.
    pub(crate) in_home: bool,
    pub(crate) span: Span,
    dynamic: Option<Dynamic>,
}

/// What is known of a word that has an expansion or a glob.
#[derive(Clone, Copy, Debug)]
struct Dynamic {
    /// How many bytes at the start of the text are literal.
    prefix: usize,
    /// How many bytes at the end of the text are literal.
    suffix: usize,
    spread: Spread,
    content: Content,
    /// Whether the text before the suffix is one expansion.
    is_single: bool,
}

/// What surrounds the text being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quoting {
    None,
    Double,
    Heredoc,
    /// Arithmetic, or the inside of a quoted `${…}`.
    Expansion,
}

impl Word {
    /// The word without its quotes. Expansions stand as they were written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its value, if that does not depend on a variable, a command or the files that exist.
    pub fn literal(&self) -> Option<&str> {
        self.dynamic.is_none().then_some(&self.text)
    }

    pub(crate) fn new(text: impl Into<String>, span: Span) -> Self {
        Self {
            text: text.into(),
            in_home: false,
            span,
            dynamic: None,
        }
    }

    pub(crate) fn unknown(spread: Spread, content: Content, span: Span) -> Self {
        Self {
            dynamic: Some(Dynamic {
                prefix: 0,
                suffix: 0,
                spread,
                content,
                is_single: false,
            }),
            ..Self::new("…", span)
        }
    }

    pub(crate) fn spread(&self) -> Spread {
        self.dynamic.map_or(Spread::One, |dynamic| dynamic.spread)
    }

    /// The text that every argument made from this word starts with.
    pub(crate) fn prefix(&self) -> &str {
        let end = self
            .dynamic
            .map_or(self.text.len(), |dynamic| dynamic.prefix);
        self.text.get(..end).unwrap_or_default()
    }

    /// The text that every argument made from this word ends with.
    pub(crate) fn suffix(&self) -> &str {
        let length = self
            .dynamic
            .map_or(self.text.len(), |dynamic| dynamic.suffix);
        let start = self.text.len().saturating_sub(length);
        self.text.get(start..).unwrap_or_default()
    }

    pub(crate) fn content(&self) -> Content {
        let is_number = || !self.text.is_empty() && self.text.bytes().all(|it| it.is_ascii_digit());
        match self.dynamic {
            None if is_number() => Content::Number,
            Some(dynamic) if dynamic.prefix == 0 => dynamic.content,
            _ if self.text.starts_with('-') || self.text.is_empty() => Content::Anything,
            _ => Content::Operand,
        }
    }

    /// Whether its value is unknown and may start with a dash.
    pub(crate) fn may_be_option(&self) -> bool {
        self.dynamic.is_some() && self.content() == Content::Anything
    }

    /// The variable that is the whole word.
    pub(crate) fn variable(&self) -> Option<&str> {
        self.leading_variable().filter(|_| self.suffix().is_empty())
    }

    /// The variable that the word starts with, if all the rest is literal.
    pub(crate) fn leading_variable(&self) -> Option<&str> {
        let name = self.text.strip_suffix(self.suffix())?.strip_prefix('$')?;
        let braced = || name.strip_prefix('{')?.strip_suffix('}');
        let name = braced().unwrap_or(name);
        (self.dynamic.is_some_and(|dynamic| dynamic.is_single) && is_name(name)).then_some(name)
    }

    pub(crate) fn assume_operand(&mut self) {
        if let Some(dynamic) = self
            .dynamic
            .as_mut()
            .filter(|dynamic| dynamic.spread == Spread::One)
        {
            dynamic.content = dynamic.content.max(Content::Operand);
        }
    }

    /// The word without the first `length` bytes of its prefix.
    pub(crate) fn after(&self, length: usize) -> Self {
        let mut word = Self::new(self.text.get(length..).unwrap_or(""), self.span.clone());
        word.dynamic = self.dynamic.map(|dynamic| Dynamic {
            prefix: dynamic.prefix.saturating_sub(length),
            content: Content::Anything,
            is_single: false,
            ..dynamic
        });
        word
    }

    /// The word once a program has put unknown text in place of each `mark`.
    pub(crate) fn replacing(&self, mark: &str, spread: Spread, content: Content) -> Self {
        let (before, after) = (self.prefix(), self.suffix());
        if self.dynamic.is_none() && !self.text.contains(mark) {
            return self.clone();
        }
        let dynamic = Dynamic {
            prefix: before.find(mark).unwrap_or(before.len()),
            suffix: after
                .rfind(mark)
                .map_or(after.len(), |at| after.len() - at - mark.len()),
            spread: spread.max(self.spread()),
            content: content.min(self.dynamic.map_or(content, |dynamic| dynamic.content)),
            is_single: false,
        };
        Self {
            dynamic: Some(dynamic),
            ..self.clone()
        }
    }

    pub(super) fn from_pieces(pieces: &[Piece<'_>], span: Span) -> Self {
        let mut word = Self::new("", span);
        let mut bracket = None;
        for piece in pieces {
            let start = word.text.len();
            match piece {
                Piece::Quoted(text) => word.text.push_str(text),
                Piece::Brace(sign) => word.text.push(*sign),
                Piece::Expansion(text, spread, content) => {
                    word.text.push_str(text);
                    word.mark_dynamic(start..word.text.len(), *spread, *content);
                }
                Piece::Bare(text) => {
                    word.text.push_str(text);
                    word.mark_globs(text, start, &mut bracket);
                }
            }
        }
        if let Some(Piece::Bare(first)) = pieces.first().filter(|_| word.text.starts_with('~')) {
            let user = first.split('/').next().unwrap_or_default();
            word.in_home = user == "~" && (first.len() > 1 || pieces.len() == 1);
            if user != "~" {
                word.mark_dynamic(0..user.len(), Spread::One, Content::Anything);
            }
        }
        word.finish();
        word
    }

    fn mark_globs(&mut self, bare: &str, offset: usize, bracket: &mut Option<usize>) {
        for (at, byte) in bare.bytes().enumerate() {
            let at = offset + at;
            match (byte, *bracket) {
                (b'*' | b'?', _) => self.mark_dynamic(at..at + 1, Spread::Glob, Content::Anything),
                (b'[', None) => *bracket = Some(at),
                (b']', Some(start)) => {
                    self.mark_dynamic(start..at + 1, Spread::Glob, Content::Anything)
                }
                _ => {}
            }
        }
    }

    /// Marks a part as unknown. Until `finish`, `suffix` is the offset at which the last such part ends.
    fn mark_dynamic(&mut self, part: Span, spread: Spread, content: Content) {
        let is_single = self.dynamic.is_none() && part.start == 0;
        let dynamic = self.dynamic.get_or_insert(Dynamic {
            prefix: part.start,
            suffix: part.end,
            spread,
            content,
            is_single,
        });
        dynamic.is_single = is_single;
        dynamic.prefix = dynamic.prefix.min(part.start);
        dynamic.suffix = dynamic.suffix.max(part.end);
        dynamic.spread = dynamic.spread.max(spread);
        if part.start <= dynamic.prefix {
            dynamic.content = dynamic.content.min(content);
        } else {
            dynamic.content = dynamic.content.min(Content::Operand);
        }
    }

    fn finish(&mut self) {
        let Some(dynamic) = &mut self.dynamic else {
            return;
        };
        dynamic.suffix = self.text.len() - dynamic.suffix;
        if dynamic.suffix > 0 {
            dynamic.content = dynamic.content.min(Content::Operand);
        }
        if dynamic.spread == Spread::Many {
            dynamic.is_single &= dynamic.suffix == 0;
            if !dynamic.is_single {
                dynamic.content = Content::Anything;
            }
            (dynamic.prefix, dynamic.suffix) = (0, 0);
        }
    }
}

impl<'a> Parser<'a> {
    /// Reads a word where braces do not expand.
    pub fn word(&mut self) -> Parsed<Word> {
        let start = self.pos;
        let pieces = self.pieces()?;
        Ok(Word::from_pieces(&pieces, self.span(start)))
    }

    /// Reads a word, and adds what its braces expand to.
    pub fn words(&mut self, words: &mut Vec<Word>) -> Parsed {
        let start = self.pos;
        let pieces = self.pieces()?;
        let span = self.span(start);
        if !pieces.iter().any(|it| matches!(it, Piece::Brace('{'))) {
            words.push(Word::from_pieces(&pieces, span));
            return Ok(());
        }
        // `{name[index]}>file` assigns to an array, and so evaluates the index.
        if matches!(self.peek(), Some(b'<' | b'>')) && self.since(start).contains('[') {
            self.doubt("a descriptor stored in an array", start);
        }
        match brace::expand(&pieces, &mut self.brace_budget) {
            Some(all) if all.len() == 1 || !pieces.iter().any(Piece::is_lone_dollar) => {
                self.out.needs_bash |= all.len() > 1;
                let kept = all.iter().filter(|pieces| !pieces.is_empty());
                words.extend(kept.map(|pieces| Word::from_pieces(pieces, span.clone())));
            }
            _ => {
                // Braces expand first, so they can put a `$` before text that was not an expansion.
                if pieces.iter().any(Piece::is_lone_dollar) || brace::spans_punctuation(&pieces) {
                    self.doubt("braces that may build an expansion", start);
                }
                let unknown = Piece::Expansion(self.since(start), Spread::Many, Content::Anything);
                words.push(Word::from_pieces(&[unknown], span));
            }
        }
        Ok(())
    }

    fn pieces(&mut self) -> Parsed<Vec<Piece<'a>>> {
        if !self.at_word() {
            return self.syntax_error();
        }
        let mut pieces = Vec::new();
        while let Some(byte) = self.peek() {
            match byte {
                b'\\' => pieces.push(Piece::Quoted(self.escaped().into())),
                b'\'' => pieces.push(Piece::Quoted(self.single_quoted()?.into())),
                b'"' => self.double_quoted(&mut pieces)?,
                b'$' | b'`' => self.expansion(Quoting::None, &mut pieces)?,
                b'{' | b',' | b'}' => {
                    self.pos += 1;
                    pieces.push(Piece::Brace(byte.into()));
                }
                b'<' | b'>' if self.at_process_substitution() => {
                    pieces.push(self.process_substitution()?)
                }
                _ if is_delimiter(byte) => break,
                _ => pieces.push(Piece::Bare(self.take_while(is_bare))),
            }
        }
        Ok(pieces)
    }

    /// Takes a backslash and what it quotes.
    pub fn escaped(&mut self) -> &'a str {
        let backslash = self.take_char();
        Some(self.take_char())
            .filter(|next| !next.is_empty())
            .unwrap_or(backslash)
    }

    pub fn single_quoted(&mut self) -> Parsed<&'a str> {
        let start = self.pos;
        self.pos += 1;
        let text = self.take_while(|byte| byte != b'\'');
        if self.take_char().is_empty() {
            self.fail("an unclosed quote", start)
        } else {
            Ok(text)
        }
    }

    pub fn double_quoted(&mut self, pieces: &mut Vec<Piece<'a>>) -> Parsed {
        let start = self.pos;
        self.pos += 1;
        pieces.push(Piece::Quoted("".into()));
        self.quoted(Quoting::Double, pieces)?;
        match self.eat("\"") {
            true => Ok(()),
            false => self.fail("an unclosed quote", start),
        }
    }

    /// Reads all that is left as one word.
    pub fn quoted_word(&mut self, quoting: Quoting) -> Parsed<Word> {
        let mut pieces = Vec::new();
        self.quoted(quoting, &mut pieces)?;
        Ok(Word::from_pieces(&pieces, self.span(0)))
    }

    fn quoted(&mut self, quoting: Quoting, pieces: &mut Vec<Piece<'a>>) -> Parsed {
        let is_special = |byte| {
            matches!(byte, b'$' | b'`' | b'\\') || (byte == b'"' && quoting == Quoting::Double)
        };
        while let Some(byte) = self.peek() {
            match byte {
                b'"' if quoting == Quoting::Double => break,
                b'$' | b'`' => self.expansion(quoting, pieces)?,
                b'\\' => {
                    let start = self.pos;
                    let next = self.escaped();
                    let is_escape = next.bytes().all(is_special);
                    let text = if is_escape { next } else { self.since(start) };
                    pieces.push(Piece::Quoted(text.into()));
                }
                _ => pieces.push(Piece::Quoted(
                    self.take_while(|byte| !is_special(byte)).into(),
                )),
            }
        }
        Ok(())
    }
}

impl Piece<'_> {
    fn is_lone_dollar(&self) -> bool {
        matches!(self, Self::Bare("$"))
    }
}

fn is_bare(byte: u8) -> bool {
    !is_delimiter(byte)
        && !matches!(
            byte,
            b'\\' | b'\'' | b'"' | b'$' | b'`' | b'{' | b',' | b'}'
        )
}
