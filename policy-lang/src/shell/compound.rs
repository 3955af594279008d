//! Lists, pipelines and compound commands.

use super::cursor::{Parsed, Parser};
use super::{Content, Function, Input, Item, Simple, Spread, Word, is_name};

/// Reserved words that end a list.
const CLOSERS: [&str; 8] = ["}", "then", "elif", "else", "fi", "do", "done", "esac"];
/// Operators of `[[ ]]` whose operands are arithmetic.
const COMPARISONS: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];
/// Operators of `[[ ]]` that are not words.
const CONNECTIVES: [&str; 6] = ["&&", "||", "(", ")", "<", ">"];

impl Parser<'_> {
    pub fn script(&mut self) -> Parsed {
        if self.text.contains('\0') {
            return self.fail("a NUL character", 0);
        }
        self.list()?;
        match self.peek() {
            Some(_) => self.syntax_error(),
            None => self.heredoc_bodies(),
        }
    }

    /// Reads commands up to whatever closes the construct around them.
    pub fn list(&mut self) -> Parsed {
        loop {
            self.skip_lines()?;
            if self.at_list_end() {
                return Ok(());
            }
            let first = self.out.items.len();
            self.and_or()?;
            if self.eat("&") {
                self.mark_subshell(first);
                continue;
            }
            if let (0, Some(Item::Function(function))) = (self.depth, self.out.items.last_mut()) {
                function.certain = true;
            }
            if !self.at_list_end() && self.peek() != Some(b'\n') {
                self.expect(";")?;
            }
        }
    }

    fn at_list_end(&mut self) -> bool {
        match self.peek() {
            None | Some(b')') => true,
            Some(b';') => self.at(";;") || self.at(";&"),
            Some(b'}' | b't' | b'e' | b'f' | b'd') => CLOSERS
                .iter()
                .any(|word| self.ahead(|parser| parser.keyword(word))),
            Some(_) => false,
        }
    }

    fn and_or(&mut self) -> Parsed {
        self.pipeline()?;
        while self.eat("&&") || self.eat("||") {
            let first = self.out.items.len();
            self.skip_lines()?;
            self.pipeline()?;
            // `list` marks a trailing function definition as certain, but this one may be skipped.
            if matches!(self.out.items.last(), Some(Item::Function(_))) {
                self.mark_subshell(first);
            }
        }
        Ok(())
    }

    fn pipeline(&mut self) -> Parsed {
        if let Some(inside) = &mut self.substitution {
            inside.pipelines += 1;
        }
        self.pipeline_prefix();
        let mut first = self.out.items.len();
        self.command(Input::Unknown)?;
        let mut piped = false;
        while !self.at("||") && (self.eat("|&") || self.eat("|")) {
            piped = true;
            self.mark_subshell(first);
            self.skip_lines()?;
            first = self.out.items.len();
            self.command(Input::Pipe)?;
        }
        if piped {
            self.mark_subshell(first);
        }
        Ok(())
    }

    /// Skips `!` and the keyword `time`. With an option that the keyword lacks, `time` is read as a program.
    fn pipeline_prefix(&mut self) {
        loop {
            let start = self.pos;
            if self.keyword("time") {
                for option in ["-p", "--"] {
                    self.skip_blanks();
                    self.keyword(option);
                }
                self.skip_blanks();
                if self.peek() == Some(b'-') {
                    self.pos = start;
                    return;
                }
            } else if !self.keyword("!") {
                return;
            }
            self.skip_blanks();
        }
    }

    fn command(&mut self, input: Input) -> Parsed {
        let start = self.pos;
        if self.keyword("function") {
            self.out.needs_bash = true;
            self.skip_blanks();
            let name = self.word()?;
            self.skip_blanks();
            self.empty_parentheses();
            self.function(&name, start)?;
        } else if self.keyword("coproc") {
            return self.fail("a coprocess", start);
        } else if self.at_list_end() {
            return self.syntax_error();
        } else if !self.compound()? {
            self.simple(input)?;
        }
        self.skip_blanks();
        Ok(())
    }

    pub fn empty_parentheses(&mut self) -> bool {
        self.attempt(|parser| {
            parser.eat("(") && {
                parser.skip_blanks();
                parser.eat(")")
            }
        })
    }

    /// Reads a function's body, which is judged whether or not it is called.
    pub fn function(&mut self, name: &Word, start: usize) -> Parsed {
        // Bash refuses a name with quotes in it and carries on, leaving the real program in place.
        if name.literal().is_none() || self.since(start).contains(['\'', '"', '\\', '/', ',', '{'])
        {
            self.doubt("a function with an odd name", start);
        }
        self.skip_lines()?;
        let first = self.out.items.len();
        if !self.compound()? {
            return self.syntax_error();
        }
        let calls_itself = self.out.items.iter().skip(first).any(|item| {
            matches!(item, Item::Command(call) if call.words.first().is_some_and(|word| word.text == name.text))
        });
        if calls_itself {
            self.doubt("a function that calls itself", start);
        }
        self.mark_subshell(first);
        let (name, span) = (name.text.clone(), self.span(start));
        self.push(Item::Function(Function {
            name,
            certain: false,
            span,
        }));
        Ok(())
    }

    /// Reads a compound command and its redirections, if one starts here.
    fn compound(&mut self) -> Parsed<bool> {
        let read: fn(&mut Self) -> Parsed = match self.peek() {
            Some(b'(') if self.eat("((") => Self::arithmetic_command,
            Some(b'(') if self.eat("(") => Self::subshell,
            Some(b'{') if self.keyword("{") => |parser| parser.list_until("}"),
            Some(b'[') if self.keyword("[[") => Self::conditional,
            Some(b'i') if self.keyword("if") => Self::if_clause,
            Some(b'c') if self.keyword("case") => Self::case_clause,
            Some(b'f' | b's') if self.keyword("for") || self.keyword("select") => Self::for_clause,
            Some(b'w' | b'u') if self.keyword("while") || self.keyword("until") => |parser| {
                parser.list_until("do")?;
                parser.list_until("done")
            },
            _ => return Ok(false),
        };
        let first = self.out.items.len();
        self.deeper(read)?;
        // `list` marks a trailing function definition as certain, but the body may not run.
        if matches!(self.out.items.last(), Some(Item::Function(_))) {
            self.mark_subshell(first);
        }
        let body = self.out.items.len();
        self.skip_blanks();
        while self.redirection(&mut Simple::default())? {
            self.skip_blanks();
        }
        // The files are opened first, before any `cd` in the body.
        if let Some(items) = self.out.items.get_mut(first..) {
            items.rotate_left(body - first);
        }
        Ok(true)
    }

    fn list_until(&mut self, closer: &str) -> Parsed {
        self.list()?;
        self.expect_keyword(closer)
    }

    fn subshell(&mut self) -> Parsed {
        self.push(Item::Enter);
        self.list()?;
        self.push(Item::Leave);
        self.expect(")")
    }

    fn arithmetic_command(&mut self) -> Parsed {
        self.out.needs_bash = true;
        self.arithmetic("))")
    }

    fn if_clause(&mut self) -> Parsed {
        loop {
            self.list_until("then")?;
            self.list()?;
            if !self.keyword("elif") {
                break;
            }
        }
        if self.keyword("else") {
            self.list()?;
        }
        self.expect_keyword("fi")
    }

    fn for_clause(&mut self) -> Parsed {
        self.skip_blanks();
        if self.eat("((") {
            self.arithmetic_command()?;
        } else {
            self.loop_variable()?;
        }
        self.skip_blanks();
        self.eat(";");
        self.skip_lines()?;
        if self.keyword("{") {
            return self.list_until("}");
        }
        self.expect_keyword("do")?;
        self.list_until("done")
    }

    fn loop_variable(&mut self) -> Parsed {
        let start = self.pos;
        let name = self.word()?.text;
        if !is_name(&name) {
            return self.fail("a loop over something other than a variable", start);
        }
        let span = self.span(start);
        let mut values = Vec::new();
        self.skip_lines()?;
        if self.keyword("in") {
            self.skip_blanks();
            while self.at_word() {
                self.words(&mut values)?;
                self.skip_blanks();
            }
        }
        let content = values.iter().map(Word::content).min();
        self.set(name, content.unwrap_or(Content::Anything), span);
        Ok(())
    }

    fn case_clause(&mut self) -> Parsed {
        self.skip_blanks();
        self.word()?;
        self.skip_lines()?;
        self.expect_keyword("in")?;
        loop {
            self.skip_lines()?;
            if self.keyword("esac") {
                return Ok(());
            }
            self.eat("(");
            loop {
                self.skip_blanks();
                self.word()?;
                self.skip_blanks();
                if !self.eat("|") {
                    break;
                }
            }
            self.expect(")")?;
            self.list()?;
            if !(self.eat(";;&") || self.eat(";;") || self.eat(";&")) {
                return self.expect_keyword("esac");
            }
        }
    }

    /// Reads `[[ … ]]` as a command named `[[`.
    fn conditional(&mut self) -> Parsed {
        self.out.needs_bash = true;
        let start = self.pos.saturating_sub(2);
        let mut words = vec![Word::new("[[", self.span(start))];
        loop {
            self.skip_lines()?;
            if self.keyword("]]") {
                break;
            }
            if words.last().is_some_and(|word| word.text == "=~") {
                words.push(self.regular_expression()?);
            } else if self.at_word() {
                words.push(self.word()?);
            } else if !CONNECTIVES.iter().any(|operator| self.eat(operator)) {
                return self.syntax_error();
            }
        }
        for [before, after] in words.array_windows() {
            if COMPARISONS.contains(&after.text.as_str()) {
                self.evaluate(before, start);
            } else if COMPARISONS.contains(&before.text.as_str()) {
                self.evaluate(after, start);
            } else if before.text == "-v" && !after.literal().is_some_and(is_name) {
                self.doubt("a test of a computed variable name", start);
            }
        }
        let span = self.span(start);
        self.push(Item::Command(Simple {
            words,
            span,
            ..Simple::default()
        }));
        Ok(())
    }

    /// Reads the right side of `=~`, where `|` and parentheses are part of the word.
    fn regular_expression(&mut self) -> Parsed<Word> {
        let start = self.pos;
        let mut open = 0_usize;
        loop {
            match self.peek() {
                _ if self.at_word() => {
                    self.word()?;
                    continue;
                }
                Some(b'(') => open += 1,
                Some(b')') if open > 0 => open -= 1,
                Some(b'|') => {}
                Some(_) if open > 0 => {}
                _ => break,
            }
            self.pos += 1;
        }
        let span = self.span(start);
        Ok(Word::unknown(Spread::One, Content::Anything, span))
    }

    fn evaluate(&mut self, word: &Word, start: usize) {
        let bare_name = word.literal().filter(|text| is_name(text));
        match word.variable().or(bare_name) {
            Some(name) => self.push(Item::Evaluate(name.to_owned(), word.span.clone())),
            None if word.content() == Content::Number => {}
            None => self.doubt("arithmetic on computed text", start),
        }
    }
}
