//! Everything that starts with `$` or a backquote, and arithmetic.

use std::mem;

use super::cursor::{Parsed, Parser, Substitution};
use super::piece::Piece;
use super::word::Quoting;
use super::{
    Assignment, Content, DIRECTORIES, Input, Item, Span, Spread, Word, is_name, is_name_byte,
};
use crate::grant::Access;

/// What an expansion gives.
enum Value {
    Number,
    /// A variable's value, perhaps with a numeric default as in `${n:-1}`.
    Variable(String),
    /// Numbers, one to a line.
    Numbers,
    /// An absolute path.
    Path,
    /// Several words, even in quotes.
    List,
    Text(String),
    Unknown,
}

impl<'a> Parser<'a> {
    /// Reads what starts with a `$` or a backquote.
    pub fn expansion(&mut self, quoting: Quoting, pieces: &mut Vec<Piece<'a>>) -> Parsed {
        let start = self.pos;
        let bare = quoting == Quoting::None;
        if bare && self.eat("$'") {
            pieces.push(Piece::Quoted(self.ansi_quoted(start)?.into()));
            return Ok(());
        }
        if bare && self.at("$\"") {
            self.out.needs_bash = true;
            return self.expect("$");
        }
        let value = self.value(quoting)?;
        let written = self.since(start);
        pieces.push(match value {
            None if bare => Piece::Bare("$"),
            None => Piece::Quoted("$".into()),
            Some(Value::Number) => Piece::Expansion(written, Spread::One, Content::Number),
            Some(Value::Numbers) if bare => {
                Piece::Expansion(written, Spread::Many, Content::Number)
            }
            // An unquoted `$PWD` may split, since a command can `cd` to a name with a space in it.
            Some(Value::Variable(name))
                if DIRECTORIES.contains(&name.as_str()) && !(bare && name == "PWD") =>
            {
                Piece::Expansion(written, Spread::One, Content::Operand)
            }
            Some(Value::Path) if !bare => Piece::Expansion(written, Spread::One, Content::Operand),
            Some(Value::List) => Piece::Expansion(written, Spread::Many, Content::Anything),
            Some(_) if bare => Piece::Expansion(written, Spread::Many, Content::Anything),
            Some(Value::Text(text)) => Piece::Quoted(text.into()),
            Some(_) => Piece::Expansion(written, Spread::One, Content::Anything),
        });
        Ok(())
    }

    /// Reads one expansion. Returns `None` for a literal `$`.
    fn value(&mut self, quoting: Quoting) -> Parsed<Option<Value>> {
        let start = self.pos;
        if self.eat("`") {
            return self.backquoted(quoting).map(Some);
        }
        self.expect("$")?;
        let value = if self.eat("((") {
            self.arithmetic("))")?;
            Value::Number
        } else if self.eat("[") {
            self.out.needs_bash = true;
            self.arithmetic("]")?;
            Value::Number
        } else if self.eat("(") {
            self.substitution()?
        } else if self.eat("{") {
            self.deeper(|parser| parser.parameter(quoting, start))?
        } else if self.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            self.pos += 1;
            Value::Unknown
        } else {
            return Ok(self.parameter_name());
        };
        Ok(Some(value))
    }

    fn parameter_name(&mut self) -> Option<Value> {
        let value = match self.peek()? {
            b'#' | b'?' | b'$' => Value::Number,
            b'@' => Value::List,
            b'*' | b'-' | b'!' => Value::Unknown,
            byte if is_name_byte(byte) => {
                let name = Some(self.take_name()).filter(|name| is_name(name));
                return Some(name.map_or(Value::Unknown, Value::Variable));
            }
            _ => return None,
        };
        self.pos += 1;
        Some(value)
    }

    pub fn process_substitution(&mut self) -> Parsed<Piece<'a>> {
        let start = self.pos;
        self.pos += 1;
        self.expect("(")?;
        if self.at("(") {
            return self.fail("a process substitution that starts like arithmetic", start);
        }
        self.substitution()?;
        let written = self.since(start);
        Ok(Piece::Expansion(written, Spread::One, Content::Operand))
    }

    /// Reads commands up to a `)`. Heredocs that were opened outside wait until after it.
    fn substitution(&mut self) -> Parsed<Value> {
        let (start, first) = (self.pos, self.out.items.len());
        let pending = mem::take(&mut self.pending);
        let outer = self.substitution.replace(Substitution::default());
        self.deeper(Self::list)?;
        self.expect(")")?;
        if !self.pending.is_empty() {
            return self.fail("a heredoc that outlasts its substitution", start);
        }
        // Bash 5.2 prints a substitution and reads it again, and after a heredoc it drops a separator.
        let inside = self.substitution.unwrap_or_default();
        if inside.has_heredoc && inside.pipelines > 1 {
            self.doubt("a heredoc among several commands in a substitution", start);
        }
        (self.pending, self.substitution) = (pending, outer);
        let value = self
            .literal_text(first)
            .map_or_else(|| self.predicted(first), Value::Text);
        self.mark_subshell(first);
        Ok(value)
    }

    /// The text of `$(cat <<'EOF' … EOF)`, if the items from `first` on are just that.
    fn literal_text(&mut self, first: usize) -> Option<String> {
        let [Item::Command(command)] = self.out.items.get_mut(first..)? else {
            return None;
        };
        let ([program], [], Input::Text(index)) =
            (&*command.words, &*command.assignments, command.input)
        else {
            return None;
        };
        let text = self.out.texts.get(index)?.literal()?;
        command.is_string_literal = program.literal() == Some("cat") && command.redirections == 1;
        command
            .is_string_literal
            .then(|| text.trim_end_matches('\n').to_owned())
    }

    /// What is known of a substitution's output, if its items from `first` on are one command such as `nproc`.
    fn predicted(&self, first: usize) -> Value {
        let ([Item::Command(command)] | [Item::Redirect(_, Access::Read), Item::Command(command)]) =
            self.out.items.get(first..).unwrap_or_default()
        else {
            return Value::Unknown;
        };
        let words: Vec<_> = command.words.iter().map(Word::literal).collect();
        // `2>&1` would mix an error, and any name in it, into the output.
        let is_plain = command.assignments.is_empty()
            && command.redirections == usize::from(command.opens_files);
        let is_number = |word: &Word| word.content() == Content::Number;
        match words.as_slice() {
            _ if !is_plain => Value::Unknown,
            [Some("nproc")]
            | [Some("date"), Some("+%s" | "+%s%N")]
            | [Some("wc"), Some("-l" | "-c")] => Value::Number,
            [Some("pwd")] => Value::Path,
            [Some("seq"), ..] if command.words.iter().skip(1).all(is_number) => Value::Numbers,
            _ => Value::Unknown,
        }
    }

    fn backquoted(&mut self, quoting: Quoting) -> Parsed<Value> {
        let start = self.pos;
        let mut text = String::new();
        loop {
            match self.peek() {
                None => return self.fail("an unclosed backquote", start - 1),
                Some(b'`') => break,
                Some(b'\\') => match (self.escaped(), quoting) {
                    (next @ ("$" | "`" | "\\"), _) | (next @ "\"", Quoting::Double) => {
                        text.push_str(next)
                    }
                    ("\"", Quoting::Heredoc | Quoting::Expansion) => {
                        return self.fail("an escaped quote in nested backquotes", start);
                    }
                    (next, _) => text.extend(["\\", next]),
                },
                Some(_) => text.push_str(self.take_char()),
            }
        }
        let first = self.out.items.len();
        self.reread(&text, start, |parser| parser.script())?;
        self.mark_subshell(first);
        self.pos += 1;
        Ok(Value::Unknown)
    }

    /// Reads the inside of `${…}`.
    fn parameter(&mut self, quoting: Quoting, start: usize) -> Parsed<Value> {
        let counts = !self.at("#}") && self.eat("#");
        let indirect = !self.at("!}") && self.eat("!");
        // `${$(…)}` is an error to Bash, but only after it has matched the parentheses.
        let name = if self.at("$") && !self.at("$}") {
            None
        } else {
            self.parameter_name()
        };
        let Some(mut value) = name else {
            return self.fail("an unknown kind of `${…}`", start);
        };
        let variable = match &value {
            Value::Variable(name) => Some(name.clone()),
            _ => None,
        };
        let lists = self.eat("[@]") || self.eat("[*]");
        if lists {
            value = Value::List;
        } else if self.eat("[") {
            self.arithmetic("]")?;
        }
        if indirect {
            value = Value::List;
            if !(lists && self.at("}")) {
                self.doubt("an indirect expansion", start);
            }
        }
        if self.eat("}") {
            return Ok(if counts { Value::Number } else { value });
        }
        let (first, colon) = (self.pos, self.eat(":"));
        match (self.peek(), variable) {
            (Some(b'='), Some(name)) => self.set(name, Content::Anything, self.span(start)),
            (Some(b'-' | b'=' | b'+' | b'?'), _) => {}
            _ if colon => {
                self.arithmetic("}")?;
                let is_list = matches!(value, Value::List);
                return Ok(if is_list { value } else { Value::Unknown });
            }
            (Some(b'@'), _) if self.at("@P") => self.doubt("a prompt expansion", start),
            (Some(b'#' | b'%' | b'/' | b'^' | b',' | b'@'), _) => {}
            _ => return self.fail("an unknown kind of `${…}`", start),
        }
        self.parameter_word(quoting, start)?;
        let operation = self.since(first);
        let falls_back_on_number = operation
            .strip_prefix(":-")
            .is_some_and(|rest| rest.trim_end_matches('}').parse::<u64>().is_ok());
        Ok(match value {
            _ if operation.contains('@') => Value::List,
            Value::Variable(_) if falls_back_on_number => value,
            Value::List => value,
            _ => Value::Unknown,
        })
    }

    /// Reads up to the `}` of a `${…}`.
    fn parameter_word(&mut self, quoting: Quoting, start: usize) -> Parsed {
        let is_quoted = quoting != Quoting::None;
        let quoting = if is_quoted {
            Quoting::Expansion
        } else {
            quoting
        };
        let mut ignored = Vec::new();
        while !self.eat("}") {
            match self.peek() {
                None => return self.fail("an unclosed `${`", start),
                Some(b'\\') => drop(self.escaped()),
                Some(b'\'') => {
                    // In double quotes, whether these quote depends on the operator and the shell's mode.
                    let text = self.single_quoted()?;
                    if is_quoted && text.contains(['$', '`', '"', '}', '\\', '(']) {
                        return self.fail("single quotes in a quoted `${…}`", start);
                    }
                }
                Some(b'"') => {
                    let first = self.pos;
                    self.double_quoted(&mut ignored)?;
                    // Bash strips these inner quotes, and the backslashes in them, before it expands.
                    let inside = self.since(first);
                    if is_quoted && (inside.contains('\\') || inside.ends_with("$\"")) {
                        return self.fail("escapes in nested quotes in a `${…}`", start);
                    }
                }
                Some(b'$') if is_quoted && self.at("$\"") => {
                    return self.fail("a `$` before nested quotes in a `${…}`", start);
                }
                Some(b'$' | b'`') => self.expansion(quoting, &mut ignored)?,
                Some(b'<' | b'>') if self.at_process_substitution() => {
                    if is_quoted {
                        return self.fail("a process substitution in a quoted `${…}`", start);
                    }
                    self.process_substitution()?;
                }
                Some(_) => drop(self.take_char()),
            }
        }
        Ok(())
    }

    /// Reads arithmetic up to `closer`, noting each variable that it reads or may set.
    pub fn arithmetic(&mut self, closer: &str) -> Parsed {
        self.deeper(|parser| {
            let start = parser.pos;
            let follows_base = |text: &str| text.ends_with(|last: char| last.is_ascii_digit());
            let mut names = Vec::new();
            let mut open = 0_usize;
            while open > 0 || !parser.eat(closer) {
                match parser.peek() {
                    Some(b'(' | b'[') => open += 1,
                    Some(b')' | b']') if open > 0 => open -= 1,
                    Some(b'#') if follows_base(parser.since(start)) => {}
                    None | Some(b')' | b']' | b'\'' | b'\\' | b'#' | b'{' | b'}') => {
                        return parser.fail("arithmetic that may be something else", start);
                    }
                    Some(_) => {
                        let term = parser.pos;
                        let name = parser.arithmetic_term()?;
                        names.extend(name.map(|name| (name, parser.span(term))));
                        continue;
                    }
                }
                parser.pos += 1;
            }
            let assigns = sets(parser.since(start));
            for (name, span) in names {
                parser.push(Item::Evaluate(name.clone(), span));
                if assigns {
                    parser.set(name, Content::Number, parser.span(start));
                }
            }
            Ok(())
        })
    }

    /// Reads a name, a number, an expansion or one sign, and gives the variable that it reads.
    fn arithmetic_term(&mut self) -> Parsed<Option<String>> {
        let start = self.pos;
        // `Ok` is a variable's name, `Err(true)` a number, and `Err(false)` text that could be anything.
        let name = match self.peek() {
            Some(b'"') => {
                let mut pieces = Vec::new();
                self.double_quoted(&mut pieces)?;
                let word = Word::from_pieces(&pieces, self.span(start));
                word.variable()
                    .map(str::to_owned)
                    .ok_or(word.content() == Content::Number)
            }
            Some(b'$' | b'`') => match self.value(Quoting::Expansion)? {
                Some(Value::Variable(name)) => Ok(name),
                value => Err(matches!(value, Some(Value::Number))),
            },
            Some(byte) if is_name_byte(byte) => Some(self.take_name())
                .filter(|name| is_name(name))
                .ok_or(true),
            _ => {
                self.take_char();
                return Ok(None);
            }
        };
        // Adjacent parts are concatenated: `a$b` names a variable that is neither `a` nor `b`.
        let is_joined = self
            .peek()
            .is_some_and(|next| matches!(next, b'$' | b'`' | b'"') || is_name_byte(next));
        if is_joined || name == Err(false) {
            self.doubt("arithmetic on computed text", start);
        }
        Ok(name.ok())
    }

    /// Notes that a variable is set to a value of which only `content` is known.
    pub fn set(&mut self, name: String, content: Content, span: Span) {
        let value = Word::unknown(Spread::One, content, span);
        self.push(Item::Set(Assignment::new(&name, value)));
    }

    /// Decodes the inside of `$'…'`.
    fn ansi_quoted(&mut self, start: usize) -> Parsed<String> {
        self.out.needs_bash = true;
        let mut text = String::new();
        loop {
            match self.take_char() {
                "" => return self.fail("an unclosed quote", start),
                "'" => return Ok(text),
                // Bash cuts the string at a NUL, as in `read -d $'\0'`.
                "\\" if self.rest().starts_with("0'") => self.pos += 1,
                "\\" => match self.ansi_escape() {
                    Some(decoded) => text.push(decoded),
                    None => return self.fail("an unusual escape in `$'…'`", start),
                },
                other => text.push_str(other),
            }
        }
    }

    /// Decodes one escape. Returns `None` if it may give a NUL, or gives only part of a character.
    fn ansi_escape(&mut self) -> Option<char> {
        let (radix, most, limit) = match self.rest().chars().next()? {
            '0'..='7' => (8, 3, 0x7f),
            'x' => (16, 2, 0x7f),
            'u' => (16, 4, u32::MAX),
            'U' => (16, 8, u32::MAX),
            'c' | '\n' => return None,
            letter => {
                let Some(at) = "abeEfnrtv\\'\"?".find(letter) else {
                    return Some('\\');
                };
                self.pos += 1;
                return "\x07\x08\x1b\x1b\x0c\n\r\t\x0b\\'\"?".chars().nth(at);
            }
        };
        self.pos += usize::from(radix == 16);
        let start = self.pos;
        let digits = self.rest().chars().take(most);
        self.pos += digits.take_while(|digit| digit.is_digit(radix)).count();
        let code = u32::from_str_radix(self.since(start), radix).ok()?;
        char::from_u32(code).filter(|_| (1..=limit).contains(&code))
    }
}

/// Whether arithmetic may assign to a variable.
fn sets(arithmetic: &str) -> bool {
    let joined = arithmetic.replace("\\\n", "");
    ["=", "++", "--"]
        .iter()
        .any(|operator| joined.contains(operator))
}
