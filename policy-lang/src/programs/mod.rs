//! What is known about programs: their options, and how they start other programs.
//!
//! The knowledge is data, in `presets/programs.policy`. A program's block is parsed when a command
//! first names it, and a policy's own `program` blocks add to it.

mod args;
mod facts;
mod script;

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use rustc_hash::FxHashMap;

use crate::error::Fault;
use crate::grant::name_matches;
use crate::presets;
use crate::shell::Assignment;
use crate::syntax::{self, Kind, Setting};
pub(crate) use args::{Args, Opt, Scope};
pub(crate) use facts::{Program, Start, WrapperKind};

/// The built-in knowledge of programs, in the policy language.
pub const PROGRAMS: &str = include_str!("../../presets/programs.policy");

/// The name under which facts about every program are kept.
const EVERY_PROGRAM: &str = "*";

static UNKNOWN: LazyLock<Program> = LazyLock::new(Program::default);
static BUILT_IN: LazyLock<FxHashMap<&str, Block>> = LazyLock::new(index);

#[derive(Default)]
struct Block {
    span: Range<usize>,
    has_subcommands: bool,
    parsed: OnceLock<Box<Program>>,
}

/// The built-in knowledge, with a policy's additions.
#[derive(Clone, Debug, Default)]
pub(crate) struct Programs {
    declared: FxHashMap<String, Program>,
    /// How many blocks have been declared.
    pub blocks: usize,
    /// The variables that some sandbox passes on.
    pub passed: Vec<String>,
}

/// What one policy knows of programs.
#[derive(Debug)]
pub(crate) struct Knowledge {
    pub all: Programs,
    /// For each layer, the knowledge without the `program` blocks of nearer layers or of the
    /// workspace, which must not hide a command from its rules. `None` if that is the same as `all`.
    pub by_layer: Vec<Option<Programs>>,
}

impl Knowledge {
    /// The knowledge that a layer's denies and asks are matched with, in addition to `all`.
    pub fn of(&self, layer: usize) -> Option<&Programs> {
        self.by_layer.get(layer)?.as_ref()
    }
}

impl Programs {
    /// `name` is a program, or a program and its subcommands.
    pub fn get(&self, name: &str) -> &Program {
        self.declared.get(name).unwrap_or_else(|| built_in(name))
    }

    pub fn knows(&self, name: &str) -> bool {
        self.declared.contains_key(name) || block(name).is_some()
    }

    /// The subcommands of a program that have a block, each by its first word.
    pub fn subcommands<'a>(
        &'a self,
        name: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a Program)> {
        let names = self.declared.keys().map(String::as_str);
        names
            .chain(BUILT_IN.keys().map(|it| &**it))
            .filter_map(move |whole| {
                let word = whole
                    .strip_prefix(name)?
                    .strip_prefix(' ')?
                    .split(' ')
                    .next()?;
                Some((word, self.get(whole)))
            })
    }

    pub fn declare(&mut self, name: &str, facts: &[Setting], text: &str) -> Result<(), Fault> {
        let name = name.split_whitespace().collect::<Vec<_>>().join(" ");
        for parent in parents(&name) {
            self.entry(parent).has_subcommands = true;
        }
        self.blocks += 1;
        let program = self.entry(&name);
        facts.iter().try_for_each(|fact| program.learn(fact, text))
    }

    fn entry(&mut self, name: &str) -> &mut Program {
        self.declared
            .entry(name.to_owned())
            .or_insert_with(|| built_in(name).clone())
    }

    /// Whether an allow still matches a command that has this assignment in front.
    pub fn is_harmless(&self, program: Option<&str>, assignment: &Assignment) -> bool {
        let names = [EVERY_PROGRAM].into_iter().chain(program);
        names
            .flat_map(|name| &self.get(name).env)
            .any(|entry| match entry.split_once('=') {
                Some((name, value)) => {
                    name == assignment.name && assignment.value.literal() == Some(value)
                }
                None => name_matches(entry, &assignment.name),
            })
    }

    /// Whether setting this shell variable may change what later commands do.
    pub fn is_sensitive(&self, assignment: &Assignment) -> bool {
        self.is_sensitive_name(&assignment.name) && !self.is_harmless(None, assignment)
    }

    /// Whether a variable is declared `sensitive`, or some sandbox passes it on.
    pub fn is_sensitive_name(&self, name: &str) -> bool {
        let mut patterns = self.get(EVERY_PROGRAM).sensitive.iter().chain(&self.passed);
        patterns.any(|pattern| name_matches(pattern, name))
    }
}

fn parents(name: &str) -> impl Iterator<Item = &str> {
    let spaces = name.bytes().enumerate().filter(|(_, byte)| *byte == b' ');
    spaces.filter_map(|(at, _)| name.get(..at))
}

/// A program's built-in block. A version suffix is ignored, so `python3.13` finds `python`.
fn block(name: &str) -> Option<&'static Block> {
    let unversioned = || name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
    BUILT_IN.get(name).or_else(|| BUILT_IN.get(unversioned()))
}

fn built_in(name: &str) -> &'static Program {
    let Some(block) = block(name) else {
        return &UNKNOWN;
    };
    block.parsed.get_or_init(|| {
        let mut program = parse(block.span.clone()).unwrap_or_else(|_| Program::unreadable());
        program.has_subcommands = block.has_subcommands;
        Box::new(program)
    })
}

fn parse(span: Range<usize>) -> Result<Program, Fault> {
    let mut program = Program::default();
    for statement in syntax::parse(PROGRAMS, span, 1)? {
        if let Kind::Program { facts, .. } = &statement.kind {
            facts
                .iter()
                .try_for_each(|fact| program.learn(fact, PROGRAMS))?;
        }
    }
    Ok(program)
}

fn index() -> FxHashMap<&'static str, Block> {
    let mut blocks =
        FxHashMap::<_, Block>::with_capacity_and_hasher(200, rustc_hash::FxBuildHasher);
    for (span, _) in presets::statement_spans(PROGRAMS) {
        let pieces = presets::split(PROGRAMS.get(span.clone()).unwrap_or_default(), b'"');
        let head = pieces.take_while(|piece| !piece.starts_with(" {"));
        for name in head.skip(1).step_by(2) {
            blocks.entry(name).or_default().span = span.clone();
            parents(name)
                .for_each(|parent| blocks.entry(parent).or_default().has_subcommands = true);
        }
    }
    blocks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_finds_each_block_once_and_each_block_parses() {
        let mut seen = Vec::new();
        for statement in syntax::parse(PROGRAMS, 0..PROGRAMS.len(), 1).unwrap() {
            let Kind::Program { names, .. } = statement.kind else {
                panic!("line {}", statement.line)
            };
            parse(statement.span.clone()).unwrap();
            for name in names.iter().map(|name| name.read(PROGRAMS)) {
                assert_eq!(BUILT_IN[&*name].span, statement.span, "{name}");
                seen.push(name);
            }
        }
        assert!(seen.len() > 50);
    }
}
