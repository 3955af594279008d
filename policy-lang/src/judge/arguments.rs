//! Commands among the arguments of a program that may be a wrapper, as in `mywrap git push -f`.

use super::Matches;
use crate::decision::Decision;
use crate::line::{Command, Line, Role};
use crate::pattern::Invocation;
use crate::programs::Programs;
use crate::rules::{CommandRule, CommandRules, Head};
use crate::shell::{Word, last_name};
use crate::truth::Truth;

/// How many commands are tried among one command's arguments. Past that, any rule may match.
const MAX_TRIES: usize = 64;

impl<'p> Matches<'p> {
    /// Records a possible match if a deny or an ask catches a command among `command`'s arguments.
    pub(super) fn add_from_arguments(
        &mut self,
        rules: &'p CommandRules,
        applies: impl Fn(&CommandRule) -> bool,
        command: &Command,
        programs: &Programs,
    ) {
        let mut search = Search {
            rules,
            applies: &|rule| {
                // A rule without a pattern has already been applied to the outer command.
                rule.head.decision != Decision::Allow
                    && !rule.matcher.patterns.is_empty()
                    && applies(rule)
            },
            programs,
            tries: 0,
        };
        if rules.restrictions().any(search.applies)
            && let Some(head) = search.inside(command)
        {
            self.add_maybe(head);
        }
    }
}

struct Search<'p, 'a> {
    rules: &'p CommandRules,
    applies: &'a dyn Fn(&CommandRule) -> bool,
    programs: &'a Programs,
    tries: usize,
}

impl<'p> Search<'p, '_> {
    /// Searches the arguments of an unknown program or an interpreter, either of which may run them.
    fn inside(&mut self, command: &Command) -> Option<&'p Head> {
        let name = command.name()?;
        let call = Invocation::new(command, self.programs);
        let may_wrap = !self.programs.knows(name) || call.args().program.runs_files();
        if !may_wrap || matches!(command.role, Role::Passive) {
            return None;
        }
        let arguments = command.arguments();
        arguments.iter().enumerate().find_map(|(at, word)| {
            if word.text.contains(char::is_whitespace) {
                return self.in_text(word);
            }
            let name = last_name(word.literal()?);
            // `--` and the like are never commands, though a pattern's `*` would match them.
            if name.starts_with('-') || !self.rules.restricts(name) {
                return None;
            }
            self.catching(&Command::new(arguments.get(at..)?.to_vec(), 0..0))
        })
    }

    /// Reads an argument, or an option's value, as a line.
    fn in_text(&mut self, word: &Word) -> Option<&'p Head> {
        let text = word.prefix();
        let value = text.split_once('=').filter(|_| text.starts_with('-'));
        let text = value.map_or(text, |(_, value)| value);
        let mut names = text.split(|next: char| next.is_whitespace() || ";&|()`'\"".contains(next));
        if !names.any(|name| self.rules.restricts(last_name(name))) {
            return None;
        }
        let line = Line::parse(text);
        let mut named = line.commands().filter(|command| command.name().is_some());
        named.find_map(|command| self.catching(command).or_else(|| self.inside(command)))
    }

    fn catching(&mut self, command: &Command) -> Option<&'p Head> {
        self.tries += 1;
        let applies = |rule: &&CommandRule| (self.applies)(rule);
        if self.tries > MAX_TRIES {
            return Some(&self.rules.restrictions().find(applies)?.head);
        }
        let call = Invocation::new(command, self.programs);
        let mut rules = self.rules.candidates(command).filter(applies);
        let rule = rules.find(|rule| rule.matcher.catches(&call) != Truth::No)?;
        Some(&rule.head)
    }
}
