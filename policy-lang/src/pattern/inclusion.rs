//! Compares command patterns with one another, and prints them. The tests are conservative: an
//! inclusion may be missed, and an overlap may be reported where there is none.

use std::fmt;

use super::{Choice, CommandPattern, Conditions, Matcher, Slot, join_with_stars};
use crate::shell::last_name;
use crate::syntax::quote_string;

/// A pattern with more combinations of alternatives than this is compared whole.
const MAX_SPELLINGS: usize = 256;

/// How a pattern is matched against a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    /// As an allow does: word for word.
    Narrow,
    /// As a deny or an ask does: with its options anywhere, in any spelling.
    Broad,
}

impl Matcher {
    /// Whether it surely covers every command that `other`, which has one pattern at most, does.
    pub fn includes(&self, other: &Self, reading: Reading) -> bool {
        let (own, theirs) = (&self.conditions, &other.conditions);
        let Some(pattern) = other.patterns.first() else {
            return self.patterns.is_empty()
                && own.follow_from(theirs, &CommandPattern::anything());
        };
        // With clauses about options, a pattern with no last `*` describes the operands alone.
        let reads_alike =
            own.with == theirs.with && own.without.is_empty() == theirs.without.is_empty();
        let has_it = |it: &CommandPattern| {
            it.includes(pattern, reading) && (it.is_open_ended() || reads_alike)
        };
        // Only a rule with a pattern is also tried among another program's arguments.
        let has_all = self.patterns.is_empty() && (reading == Reading::Narrow || own.is_empty());
        (has_all || self.patterns.iter().any(has_it))
            && (!own.names_options() || self.scope() == other.scope())
            && own.follow_from(theirs, pattern)
    }

    /// Whether some command may match both. Each has one pattern at most.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let any_options = self.conditions.names_options() || other.conditions.names_options();
        let patterns = self.patterns.first().zip(other.patterns.first());
        patterns.is_none_or(|(a, b)| a.may_overlap(b, any_options))
    }
}

impl Conditions {
    /// Whether every command that matches `pattern` under `other` also meets these conditions.
    fn follow_from(&self, other: &Self, pattern: &CommandPattern) -> bool {
        let is_implied = |either: &Vec<String>| {
            let mut needed = other.with.iter();
            needed.any(|names| names.iter().all(|name| either.contains(name)))
        };
        let is_left_out = |hole: &CommandPattern| {
            !hole.may_overlap(pattern, true)
                || other
                    .except
                    .iter()
                    .any(|it| it.includes(hole, Reading::Broad))
        };
        self.with.iter().all(is_implied)
            && self.without.iter().all(|it| other.without.contains(it))
            && (other.printing || !self.printing)
            && self.except.iter().all(is_left_out)
    }
}

impl CommandPattern {
    /// One pattern for each combination of its alternatives.
    pub fn spellings(&self) -> Vec<Self> {
        let with = |choice: &Choice| Self {
            program: vec![choice.clone()],
            ..self.clone()
        };
        let mut all: Vec<_> = self.program.iter().map(with).collect();
        for (at, slot) in self.arguments.iter().enumerate() {
            if all.len() * slot.choices().len() > MAX_SPELLINGS {
                return vec![self.clone()];
            } else if slot.choices().len() > 1 && !slot.is_mixed() {
                let pairs = all
                    .iter()
                    .flat_map(|it| std::iter::repeat(it).zip(slot.choices()));
                let chosen = pairs.map(|(pattern, choice)| {
                    let mut pattern = pattern.clone();
                    let slot = Slot::OneOf(vec![choice.clone()]);
                    pattern.arguments.splice(at..=at, [slot]);
                    pattern
                });
                all = chosen.collect();
            }
        }
        all
    }

    /// Whether some command may match both. Only the programs and their first words are compared.
    /// With `any_options`, a pattern may leave options out.
    fn may_overlap(&self, other: &Self, any_options: bool) -> bool {
        let may_be_same = |a: &Choice, b: &Choice| {
            let names = a.exactly().zip(b.exactly());
            names.is_none_or(|(a, b)| last_name(a) == last_name(b))
        };
        let meets = |a| other.program.iter().any(|b| may_be_same(a, b));
        let is_word = |slot: &Slot| slot.is_subcommand() && !slot.is_mixed();
        let has_no_operand = |it: &Self| it.arguments.iter().all(Slot::is_option);
        let are_apart = match (self.arguments.first(), other.arguments.first()) {
            (Some(slot), _) if has_no_operand(other) && is_word(slot) => true,
            (_, Some(slot)) if has_no_operand(self) && is_word(slot) => true,
            (Some(a), Some(b)) => {
                let share_one = a.choices().iter().any(|it| b.choices().contains(it));
                is_word(a) && is_word(b) && !share_one
            }
            (Some(slot), None) => slot.is_exact() && !any_options,
            // An allow with no arguments still matches a command that has only harmless options.
            (None, _) => false,
        };
        self.program.iter().any(meets) && !are_apart
    }

    fn includes(&self, other: &Self, reading: Reading) -> bool {
        // An allow's `*` stands for a system program, and never for a path.
        let covers = |a: &Choice, b: &Choice| a.includes(b) && a.is_path() == b.is_path();
        let has = |b| self.program.iter().any(|a| covers(a, b));
        self.assignments == other.assignments
            && other.program.iter().all(has)
            && includes_slots(&self.arguments, &other.arguments)
            && (reading == Reading::Narrow || keeps_options(&self.arguments, &other.arguments))
    }
}

/// Whether `outer` has each option of `inner`, and its value, in the same place or under a last `*`.
/// No other wildcard stands for an option's other spellings: `--force*` misses `-f`.
fn keeps_options(outer: &[Slot], inner: &[Slot]) -> bool {
    let last = inner.iter().rposition(Slot::is_option);
    for (at, slot) in inner.iter().enumerate().take(last.map_or(0, |at| at + 2)) {
        let own = match outer.get(at..) {
            Some([Slot::Rest]) => return true,
            Some([own, ..]) => own,
            _ => return false,
        };
        let has_all =
            *slot != Slot::Rest && slot.choices().iter().all(|it| own.choices().contains(it));
        if own != slot && !(has_all && own.is_option() == slot.is_option()) {
            return false;
        }
    }
    true
}

impl Slot {
    /// Whether only some of its alternatives are options. Such a slot is matched as an operand.
    fn is_mixed(&self) -> bool {
        !self.is_option() && self.choices().iter().any(|it| it.start().starts_with('-'))
    }
}

/// Whether `outer` matches every list of arguments that `inner` does.
fn includes_slots(outer: &[Slot], inner: &[Slot]) -> bool {
    // How many of the inner slots the outer ones so far can have used, in rising order.
    let mut used = vec![0];
    for slot in outer {
        let has = |b| slot.choices().iter().any(|a| a.includes(b));
        let fits =
            |at: &&usize| matches!(inner.get(**at), Some(Slot::OneOf(all)) if all.iter().all(has));
        used = match (slot, used.first()) {
            (Slot::Rest, Some(&least)) => (least..=inner.len()).collect(),
            _ => used.iter().filter(fits).map(|at| at + 1).collect(),
        };
    }
    used.last() == Some(&inner.len())
}

impl Choice {
    /// Whether this matches all that `other` does. Its stars become NULs, which only a star can match.
    fn includes(&self, other: &Self) -> bool {
        // Most choices are plain words, and `policy diff` compares each with every other.
        self == other
            || (self.exactly().is_none() && {
                let text = other.parts().join("\0");
                self.matches(&text) && !text.contains("..")
            })
    }
}

fn written(choices: &[Choice]) -> String {
    let choice = |it: &Choice| join_with_stars(it.parts().iter().map(String::as_str));
    choices.iter().map(choice).collect::<Vec<_>>().join("|")
}

/// As a string of the policy language.
impl fmt::Display for CommandPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let assignments = self.assignments.iter();
        let mut words: Vec<_> = assignments
            .map(|(name, slot)| format!("{name}={}", written(slot.choices())))
            .chain([written(&self.program)])
            .collect();
        for (at, slot) in self.arguments.iter().enumerate() {
            words.push(match slot {
                Slot::Rest if at + 1 == self.arguments.len() => "*".to_owned(),
                Slot::Rest => "**".to_owned(),
                Slot::OneOf(choices) => written(choices),
            });
        }
        f.write_str(&quote_string(&words.join(" ")))
    }
}

/// As clauses, each after a space.
impl fmt::Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with = self.with.iter().map(|names| ("with", names));
        for (word, names) in with.chain([("without", &self.without)]) {
            if !names.is_empty() {
                write!(f, " {word} \"{}\"", names.join("|"))?;
            }
        }
        f.write_str(if self.printing { " printing" } else { "" })?;
        self.except
            .iter()
            .try_for_each(|it| write!(f, " except {it}"))
    }
}
