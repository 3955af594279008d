//! What it takes for a rule to match a command.
//!
//! An allow reads a command narrowly, and must be sure. A deny or an ask reads it broadly: by the
//! program's last name, past assignments, with options anywhere and in any spelling. An `except`
//! takes the opposite reading to its rule's, so that doubt always leads to the stricter verdict.

use std::cell::OnceCell;

use super::{Choice, CommandPattern, Slot, Truth, sequence};
use crate::line::Command;
use crate::programs::{Args, Opt, Programs, Scope};
use crate::shell::{Spread, Word, last_name};

/// The patterns and clauses of one rule.
#[derive(Clone, Debug, Default)]
pub(crate) struct Matcher {
    /// An empty list matches every command.
    pub patterns: Vec<CommandPattern>,
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Conditions {
    /// One option from each of these must be present.
    pub with: Vec<Vec<String>>,
    /// None of these options may be present.
    pub without: Vec<String>,
    pub printing: bool,
    pub except: Vec<CommandPattern>,
}

/// A command being judged. Its options are parsed lazily, since most rules do not need them.
pub(crate) struct Invocation<'a> {
    pub command: &'a Command,
    programs: &'a Programs,
    args: OnceCell<Args<'a>>,
}

impl<'a> Invocation<'a> {
    pub fn new(command: &'a Command, programs: &'a Programs) -> Self {
        Self {
            command,
            programs,
            args: OnceCell::new(),
        }
    }

    pub fn args(&self) -> &Args<'a> {
        self.args.get_or_init(|| {
            let name = self.command.name().unwrap_or_default();
            Args::read(name, self.command.arguments(), self.programs)
        })
    }
}

impl Conditions {
    pub fn is_empty(&self) -> bool {
        !self.names_options() && !self.printing && self.except.is_empty()
    }

    pub(super) fn names_options(&self) -> bool {
        !(self.with.is_empty() && self.without.is_empty())
    }

    fn names(&self, spelling: impl Fn(&str) -> bool) -> bool {
        self.with.iter().flatten().any(|name| spelling(name))
    }
}

impl Matcher {
    /// Whether the rule, as an allow, surely covers the command.
    pub fn allows(&self, call: &Invocation<'_>) -> bool {
        let conditions = &self.conditions;
        let is_named =
            |pattern: &CommandPattern| pattern.names(call) && pattern.fits(call, conditions);
        let has = |name: &String| call.args().surely_has(name, self.scope());
        let lacks = |name: &String| call.args().has(name, self.scope()) == Truth::No;
        let misses = |pattern: &CommandPattern| pattern.catches(call, false) == Truth::No;
        (self.patterns.is_empty() || self.patterns.iter().any(is_named))
            && conditions.with.iter().all(|names| names.iter().any(has))
            && conditions.without.iter().all(lacks)
            && (!conditions.printing || call.args().only_prints())
            && conditions.except.iter().all(misses)
    }

    /// Whether the rule, as a deny or an ask, catches the command.
    pub fn catches(&self, call: &Invocation<'_>) -> Truth {
        if call.command.doubt().is_some() {
            let is_total = self.patterns.is_empty() && self.conditions.is_empty();
            return if is_total { Truth::Yes } else { Truth::Maybe };
        }
        let any_options = self.conditions.names_options();
        let catches = |pattern: &CommandPattern| pattern.catches(call, any_options);
        let mut truth = match self.patterns.as_slice() {
            [] => Truth::Yes,
            patterns => Truth::any(patterns.iter().map(catches)),
        };
        if truth == Truth::No {
            return truth;
        }
        for names in &self.conditions.with {
            let each = names.iter().map(|name| call.args().has(name, self.scope()));
            truth = truth.min(Truth::any(each));
        }
        for name in &self.conditions.without {
            let spares = if call.args().surely_has(name, self.scope()) {
                Truth::Yes
            } else {
                call.args().has(name, self.scope()).min(Truth::Maybe)
            };
            truth = truth.min(spares.not());
        }
        self.conditions.except.iter().fold(truth, |truth, pattern| {
            truth.min(pattern.spares(call).not())
        })
    }

    /// Whether its clauses refer to the program's options or to a subcommand's.
    pub(super) fn scope(&self) -> Scope {
        let names_subcommand =
            |it: &CommandPattern| it.arguments.first().is_some_and(Slot::is_subcommand);
        if !self.patterns.is_empty() && self.patterns.iter().all(names_subcommand) {
            Scope::Subcommand
        } else {
            Scope::Program
        }
    }

    /// Whether a pattern names, word for word, the command's arguments up to and including `index`.
    pub fn spells_out(&self, call: &Invocation<'_>, index: usize) -> bool {
        self.patterns.iter().any(|pattern| {
            let pairs = pattern.arguments.iter().zip(call.command.arguments());
            pattern.arguments.get(index).is_some_and(Slot::is_exact)
                && pairs
                    .take(index + 1)
                    .all(|(slot, word)| *slot != Slot::Rest && slot.test(word) == Truth::Yes)
        })
    }
}

impl CommandPattern {
    /// Whether the command starts the very program that is named, in an ordinary environment.
    fn names(&self, call: &Invocation<'_>) -> bool {
        let command = call.command;
        let Some(written) = command.words().first().and_then(Word::literal) else {
            return false;
        };
        let is_program = |choice: &Choice| {
            if choice.is_path() {
                choice.matches(written) && !climbs_out(choice, written) && !command.may_be_outside
            } else {
                command.system_name().is_some_and(|it| choice.matches(it))
            }
        };
        let is_listed = |name: &str, value: &Word| {
            self.assignments
                .iter()
                .any(|(own, slot)| own == name && slot.test(value) == Truth::Yes)
        };
        self.program.iter().any(is_program)
            && self.has_assignments(command) == Truth::Yes
            && command.assignments.iter().all(|set| {
                is_listed(&set.name, &set.value) || call.programs.is_harmless(command.name(), set)
            })
    }

    fn has_assignments(&self, command: &Command) -> Truth {
        let is_set = |(name, slot): &(String, Slot)| {
            let sets = command.assignments.iter().filter(|set| set.name == *name);
            Truth::any(sets.map(|set| slot.test(&set.value)))
        };
        let each = self.assignments.iter().map(is_set);
        each.min().unwrap_or(Truth::Yes)
    }

    /// Whether the arguments surely fit, past harmless leading options.
    fn fits(&self, call: &Invocation<'_>, conditions: &Conditions) -> bool {
        let words = call.command.arguments();
        if self.fits_words(words.iter()) {
            return true;
        }
        let args = call.args();
        let leading = args.leading(|option| option.is_harmless_to(args.base));
        if leading > 0 && self.fits_words(words.iter().skip(leading)) {
            return true;
        }
        // If the rule has clauses about options, its pattern is matched against the operands alone.
        let starts_with_subcommand = self.arguments.first().is_some_and(Slot::is_exact);
        let first_operand = args.operands.first().map(|first| first.index);
        conditions.names_options()
            && !self.is_open_ended()
            && args.unknown.is_empty()
            && (!starts_with_subcommand || first_operand == Some(leading))
            && args.options.iter().all(|option| {
                option.index < leading
                    || !conditions.without.is_empty()
                    || conditions.names(|name| option.is(name))
            })
            && self.fits_words(args.operands.iter().map(|operand| operand.word))
    }

    fn fits_words<'a>(&self, words: impl Iterator<Item = &'a Word> + Clone) -> bool {
        (self.arguments == [Slot::Rest] || self.in_order(words.clone()) == Truth::Yes)
            && self.traverses(words) == Truth::No
    }

    /// Whether a word uses `..` to leave the folder that a starred path of the pattern names.
    fn traverses<'a>(&self, words: impl Iterator<Item = &'a Word>) -> Truth {
        let choices = || self.arguments.iter().flat_map(Slot::choices);
        let leaves = |choice: &Choice, word: &Word| {
            if !choice.is_starred_path() || choice.test(word) != Truth::Yes {
                return Truth::No;
            }
            // An expansion may produce `..`. A glob is sure only if the pattern has the same glob.
            let has_expansion = word.literal().is_none() && word.spread() == Spread::One;
            Truth::maybe_if(has_expansion).max(climbs_out(choice, &word.text).into())
        };
        Truth::any(words.flat_map(|word| choices().map(move |choice| leaves(choice, word))))
    }

    fn in_order<'a>(&self, words: impl Iterator<Item = &'a Word>) -> Truth {
        let slots: Vec<_> = self.arguments.iter().collect();
        sequence::test(&slots, words.map(|word| (word, false)))
    }

    /// The broad reading. With `any_options`, options that the pattern does not name are free anywhere.
    fn catches(&self, call: &Invocation<'_>, any_options: bool) -> Truth {
        let command = call.command;
        // A program that is not known may be a wrapper, so its arguments prove nothing.
        if command.name().is_none() {
            return Truth::maybe_if(!command.words().is_empty());
        }
        let named = self.has_name(command);
        if named == Truth::No {
            return named;
        }
        match self.in_order(command.arguments().iter()) {
            Truth::Yes => named,
            in_order => named.min(in_order.max(self.in_any_order(call.args(), any_options))),
        }
    }

    /// Whether the command has the program, by its last name, and the assignments.
    fn has_name(&self, command: &Command) -> Truth {
        let (Some(written), Some(name)) = (command.words().first(), command.name()) else {
            return Truth::No;
        };
        let is_it = |choice: &Choice| match choice.exactly() {
            Some(own) => last_name(own) == name,
            None => {
                let bare = written.text.trim_start_matches("./");
                choice.matches(name) || choice.matches(bare) || choice.matches(&format!("./{bare}"))
            }
        };
        Truth::from(self.program.iter().any(is_it)).min(self.has_assignments(command))
    }

    /// Matches the pattern's options in any order, and its other slots against the operands.
    fn in_any_order(&self, args: &Args<'_>, mut any_options: bool) -> Truth {
        let mut truth = Truth::Yes;
        let mut operands = Vec::new();
        let mut slots = self.arguments.iter().peekable();
        while let Some(slot) = slots.next() {
            if !slot.is_option() {
                operands.push(slot);
            } else if slot.choices() != [Choice::Exactly("--".into())] {
                any_options = true;
                let value = slots
                    .peek()
                    .filter(|next| !next.is_option() && ***next != Slot::Rest);
                let scope = if operands.iter().any(|slot| slot.is_exact()) {
                    Scope::Subcommand
                } else {
                    Scope::Program
                };
                let (present, took_value) = has_option(args, slot, value.copied(), scope);
                truth = truth.min(present);
                slots.next_if(|_| took_value);
            }
        }
        let last_operand = args.operands.last().map_or(0, |operand| operand.index);
        let is_trailing = |option: &Opt<'_>| option.index >= last_operand;
        if !any_options && !self.is_open_ended() && args.options.iter().any(is_trailing) {
            return Truth::No;
        }
        let steps = args.operands.iter().map(|it| (it.word, it.optional));
        truth.min(sequence::test(&operands, steps))
    }

    /// Whether this pattern, as the `except` of a deny or an ask, exempts the command. That is sure
    /// only if every option before the subcommand is known.
    fn spares(&self, call: &Invocation<'_>) -> Truth {
        let words = call.command.arguments();
        let leading = call.args().leading(|option| option.is_known());
        if self.has_name(call.command) == Truth::Yes
            && (self.fits_words(words.iter()) || self.fits_words(words.iter().skip(leading)))
        {
            return Truth::Yes;
        }
        let has_options = self.arguments.iter().any(Slot::is_option);
        let is_vague = words
            .iter()
            .take(leading + self.arguments.len())
            .any(|word| word.text.starts_with('-'))
            || self.traverses(words.iter()) == Truth::Maybe;
        match self.catches(call, false) {
            Truth::No => Truth::No,
            truth => Truth::maybe_if(truth == Truth::Maybe || has_options || is_vague),
        }
    }
}

/// Whether an option of the pattern is present, and whether the slot after it stood for its value.
fn has_option(args: &Args<'_>, slot: &Slot, value: Option<&Slot>, scope: Scope) -> (Truth, bool) {
    let mut best = (Truth::No, false);
    for choice in slot.choices() {
        let Some(written) = choice.exactly() else {
            let each = args.words.iter().map(|word| choice.test(word));
            best = best.max((Truth::any(each), false));
            continue;
        };
        let attached = written
            .split_once('=')
            .map(|(name, value)| (name, Slot::OneOf(vec![Choice::Exactly(value.into())])));
        let (name, wanted) = attached
            .as_ref()
            .map_or((written, value), |(name, value)| (name, Some(value)));
        let values: Vec<_> = args.values(name, scope).collect();
        let found = match wanted {
            Some(wanted) if !values.is_empty() => {
                let truth = Truth::any(values.iter().map(|value| wanted.test(value)));
                let may_be_hidden = Truth::maybe_if(!args.unknown.is_empty());
                (truth.max(may_be_hidden), attached.is_none())
            }
            // The option is not known to take a value, so its value is among the operands.
            Some(wanted) if attached.is_some() => {
                let truth = Truth::any(args.words.iter().map(|word| wanted.test(word)));
                (truth.min(args.has(name, scope)), false)
            }
            _ => (args.has(name, scope), false),
        };
        best = best.max(found);
    }
    best
}

/// Whether a star would have to stand for a `..`, as `./build/*` would in `./build/../src`.
fn climbs_out(choice: &Choice, text: &str) -> bool {
    let climbs = |text: &str| text.split('/').filter(|part| *part == "..").count();
    choice.is_starred_path() && climbs(text) > climbs(&choice.parts().join("*"))
}
