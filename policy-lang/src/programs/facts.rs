//! The facts that a `program` block can state.

use super::script::Language;
use crate::error::Fault;
use crate::syntax::Setting;

/// What is known about one program or subcommand. The manual describes each fact.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub options: Vec<OptionSpec>,
    /// Options are whole words after one dash, and never bundled.
    pub single_dash: bool,
    /// Its own options end at its first operand.
    pub dispatches: bool,
    /// What looks like an option after an operand may be an operand.
    pub ordered: bool,
    /// Its first operand says what it does.
    pub needs_subcommand: bool,
    /// Some subcommand has a block of its own.
    pub has_subcommands: bool,
    pub harmless: Vec<String>,
    pub env: Vec<String>,
    pub sensitive: Vec<String>,
    /// Arguments that act as an option, each as `PATTERN=OPTION`.
    pub implies: Vec<String>,

    pub start: Option<Start>,
    pub wrapper: WrapperKind,
    /// `NAME=value` may come before the command.
    pub assigns: bool,
    /// It adds arguments of its own to the command.
    pub appends: bool,
    /// Options whose value it replaces in the command.
    pub replaces: Vec<String>,
    /// Options that start a command, which `;` or `+` ends.
    pub execs: Vec<String>,
    /// Options whose value is a shell line.
    pub lines: Vec<String>,
    /// Options with which it starts nothing.
    pub inert: Vec<String>,
    /// Options with which it runs text that cannot be read here. An empty list means that it always does.
    pub evaluates: Option<Vec<String>>,

    /// Its arguments can make it do anything.
    pub interprets: bool,
    /// Its arguments decide what it destroys, or where it sends data.
    pub sweeping: bool,
    pub script: Option<Language>,
    /// Options whose value is a script.
    pub script_options: Vec<String>,
    /// How many operands it only reads.
    pub inputs: Option<usize>,
    /// It only transforms its input, given no more than this many operands and no other options than these.
    pub filters: Option<(usize, Vec<String>)>,
}

/// One option, in all its spellings.
#[derive(Clone, Debug)]
pub(crate) struct OptionSpec {
    pub spellings: Vec<String>,
    pub takes: Takes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Takes {
    Nothing,
    Value,
    /// A value only in the same word, as in `-i.bak`.
    Attached,
}

/// Where a wrapper finds what it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    /// A command, after this many operands.
    After(usize),
    /// A command, after `--`.
    Separator,
    /// A shell line, made of its operands.
    Joined,
    Shell {
        is_bash: bool,
    },
}

/// Whether a wrapper needs a rule of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum WrapperKind {
    /// It needs a rule, which also covers the command that it starts.
    #[default]
    Opaque,
    /// It needs no rule if the command that it starts is allowed to write.
    Runner,
    /// It needs no rule: only the command that it starts is judged.
    Transparent,
}

type Learn = fn(&mut Program, Option<usize>, Vec<String>);

/// What may follow a fact's name.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Bare,
    Options,
    Names,
    /// Each fact of this shape checks its own words.
    Other,
}

#[rustfmt::skip]
const FACTS: &[(&str, Shape, Learn)] = &[
    ("flags", Shape::Options, |program, _, words| program.add_options(&words, Takes::Nothing)),
    ("values", Shape::Options, |program, _, words| program.add_options(&words, Takes::Value)),
    ("attached", Shape::Options, |program, _, words| program.add_options(&words, Takes::Attached)),
    ("single-dash", Shape::Bare, |program, _, _| program.single_dash = true),
    ("dispatches", Shape::Bare, |program, _, _| program.dispatches = true),
    ("ordered", Shape::Bare, |program, _, _| program.ordered = true),
    ("harmless", Shape::Options, |program, _, words| program.harmless.extend(spellings(&words))),
    ("env", Shape::Names, |program, _, words| program.env.extend(words)),
    ("sensitive", Shape::Names, |program, _, words| program.sensitive.extend(words)),
    ("wraps", Shape::Other, |program, count, words| {
        program.start = Some(if words.is_empty() { Start::After(count.unwrap_or(0)) } else { Start::Separator });
    }),
    ("joins", Shape::Bare, |program, _, _| program.start = Some(Start::Joined)),
    ("shell", Shape::Other, |program, _, words| program.start = Some(Start::Shell { is_bash: !words.is_empty() })),
    ("transparent", Shape::Bare, |program, _, _| program.wrapper = WrapperKind::Transparent),
    ("runner", Shape::Bare, |program, _, _| program.wrapper = WrapperKind::Runner),
    ("assigns", Shape::Bare, |program, _, _| program.assigns = true),
    ("appends", Shape::Bare, |program, _, _| program.appends = true),
    ("replaces", Shape::Options, |program, _, words| program.replaces.extend(spellings(&words))),
    ("execs", Shape::Options, |program, _, words| program.execs.extend(spellings(&words))),
    ("lines", Shape::Options, |program, _, words| {
        program.add_options(&words, Takes::Value);
        program.lines.extend(spellings(&words));
    }),
    ("inert", Shape::Options, |program, _, words| program.inert.extend(spellings(&words))),
    ("evaluates", Shape::Other, |program, _, words| program.evaluates.get_or_insert_default().extend(words)),
    ("interprets", Shape::Bare, |program, _, _| program.interprets = true),
    ("implies", Shape::Other, |program, _, words| program.implies.extend(words)),
    ("sweeping", Shape::Bare, |program, _, _| program.sweeping = true),
    ("subcommands", Shape::Bare, |program, _, _| program.needs_subcommand = true),
    ("script", Shape::Other, |program, _, words| {
        program.script = words.first().and_then(|name| Language::named(name));
        program.script_options.extend(words.into_iter().skip(1));
    }),
    ("inputs", Shape::Other, |program, count, _| program.inputs = count),
    ("filters", Shape::Other, |program, count, words| program.filters = Some((count.unwrap_or(0), spellings(&words).collect()))),
];

impl Program {
    /// The fail-closed substitute for a built-in block that does not parse: it may run anything.
    pub(super) fn unreadable() -> Self {
        Self {
            evaluates: Some(Vec::new()),
            ..Self::default()
        }
    }

    pub(super) fn learn(&mut self, fact: &Setting, text: &str) -> Result<(), Fault> {
        let key = fact.key.read(text);
        let Some((_, shape, learn)) = FACTS.iter().find(|(name, ..)| *name == key) else {
            let message = format!("`{key}` is not a fact about a program");
            let known = FACTS.iter().map(|(name, ..)| *name);
            return Err(fact.key.fault(message).suggest(&key, known));
        };
        let (mut count, mut words) = (None, Vec::new());
        for value in &fact.values {
            let written = value.read(text);
            if value.is_string {
                words.extend(written.split_whitespace().map(String::from));
            } else {
                let fault = |_| value.fault("expected a string or a whole number");
                count = Some(written.parse().map_err(fault)?);
            }
        }
        if let Some(usage) = misuse(&key, *shape, count, &words) {
            return Err(fact.key.fault(format!("`{key}` takes {usage}")));
        }
        learn(self, count, words);
        Ok(())
    }

    fn add_options(&mut self, words: &[String], takes: Takes) {
        let spec = |word: &String| OptionSpec {
            spellings: word.split('|').map(String::from).collect(),
            takes,
        };
        self.options.extend(words.iter().map(spec));
    }

    pub fn takes_subcommand(&self) -> bool {
        self.needs_subcommand || self.has_subcommands
    }

    /// Whether it is an interpreter such as `python`, whose code is not read here.
    pub fn runs_files(&self) -> bool {
        self.interprets && self.start.is_none() && self.script.is_none()
    }

    pub fn starts_others(&self) -> bool {
        self.start.is_some()
            || self.evaluates.is_some()
            || !(self.execs.is_empty() && self.lines.is_empty())
    }
}

/// The fact's usage text, if its arguments do not fit it.
fn misuse(key: &str, shape: Shape, count: Option<usize>, words: &[String]) -> Option<&'static str> {
    let are_options = |words: &[String]| spellings(words).all(|word| word.starts_with('-'));
    let (fits, usage) = match (shape, key) {
        (Shape::Bare, _) => (count.is_none() && words.is_empty(), "nothing after it"),
        (Shape::Options, _) => (
            count.is_none() && !words.is_empty() && are_options(words),
            "options, such as \"-n|--name -v\"",
        ),
        (Shape::Names, _) => (
            count.is_none() && !words.is_empty(),
            "names of variables, such as \"APP_*\"",
        ),
        (_, "wraps") => (
            words.is_empty() || (count.is_none() && words == ["--"]),
            "nothing, a number of operands to skip, or \"--\"",
        ),
        (_, "shell") => (
            count.is_none() && (words.is_empty() || words == ["bash"]),
            "nothing, or \"bash\"",
        ),
        (_, "implies") => (
            !words.is_empty() && words.iter().all(|word| word.contains("=-")),
            "arguments and the options that they act as, such as \"+*=-f\"",
        ),
        (_, "inputs") => (count.is_some() && words.is_empty(), "a number"),
        (_, "script") => (
            words
                .split_first()
                .is_some_and(|(name, rest)| Language::named(name).is_some() && are_options(rest)),
            "\"sed\", \"awk\" or \"jq\", then any options whose value is a script",
        ),
        _ => (are_options(words), "options, such as \"-n -v\""),
    };
    (!fits).then_some(usage)
}

fn spellings(words: &[String]) -> impl Iterator<Item = String> {
    words
        .iter()
        .flat_map(|word| word.split('|'))
        .map(String::from)
}
