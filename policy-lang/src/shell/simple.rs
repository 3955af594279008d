//! Simple commands: assignments, words and redirections, in any order.

use super::cursor::{Parsed, Parser};
use super::{Assignment, Content, DECLARING, Input, Item, Simple, Spread, Word, is_name};

impl Parser<'_> {
    pub fn simple(&mut self, input: Input) -> Parsed {
        let start = self.pos;
        let mut command = Simple {
            input,
            ..Simple::default()
        };
        let mut named = false;
        let mut end = start;
        loop {
            if self.redirection(&mut command)? {
            } else if !self.at_word() {
                break;
            } else if !named && let Some(assignment) = self.assignment()? {
                command.assignments.push(assignment);
            } else {
                named = true;
                self.argument(&mut command.words)?;
            }
            end = self.pos;
            self.skip_blanks();
        }
        if end == start {
            return self.syntax_error();
        }
        if let ([name], []) = (command.words.as_slice(), command.assignments.as_slice())
            && self.empty_parentheses()
        {
            return self.function(name, start);
        }
        self.pos = end;
        command.span = self.span(start);
        if command.words.is_empty() {
            self.out
                .items
                .extend(command.assignments.drain(..).map(Item::Set));
        }
        if !command.words.is_empty() || command.opens_files {
            self.push(Item::Command(command));
        }
        Ok(())
    }

    fn argument(&mut self, words: &mut Vec<Word>) -> Parsed {
        self.words(words)?;
        let declares = words
            .first()
            .is_some_and(|word| DECLARING.contains(&word.text.as_str()));
        if declares && words.last().is_some_and(|word| word.text.ends_with('=')) && self.eat("(") {
            self.array()?;
        }
        Ok(())
    }

    /// Reads `name=value`, `name+=value`, `name[index]=value` or `name=(values)`, if one starts here.
    fn assignment(&mut self) -> Parsed<Option<Assignment>> {
        let start = self.pos;
        let name = self.take_name();
        let indexed = is_name(&name) && self.eat("[");
        if indexed {
            self.out.needs_bash = true;
            self.arithmetic("]")?;
        }
        let appends = self.eat("+=");
        if !(is_name(&name) && (appends || self.eat("="))) {
            if indexed {
                return self.fail("a command name with a subscript", start);
            }
            self.pos = start;
            return Ok(None);
        }
        self.out.needs_bash |= appends;
        let value = if self.eat("(") {
            self.array()?;
            Word::unknown(Spread::Many, Content::Anything, self.span(start))
        } else if self.at_word() {
            self.word()?
        } else {
            Word::new("", self.span(self.pos))
        };
        Ok(Some(Assignment {
            name,
            value,
            span: self.span(start),
        }))
    }

    fn array(&mut self) -> Parsed {
        loop {
            self.skip_lines()?;
            if self.eat(")") {
                // If text touches the `)`, Bash reads the whole value as a string and not as an array.
                return if self.at_word() {
                    self.syntax_error()
                } else {
                    Ok(())
                };
            }
            if self.eat("[") {
                self.arithmetic("]")?;
                if !self.at_word() {
                    continue;
                }
            }
            self.words(&mut Vec::new())?;
        }
    }
}
