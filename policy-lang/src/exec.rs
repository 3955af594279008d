//! `deny exec` rules, matched against programs as they start.

use std::path::Path;
use std::sync::Arc;

use crate::Rule;
use crate::line::Command;
use crate::pattern::{Invocation, Truth};
use crate::programs::Programs;
use crate::rules::CommandRules;
use crate::shell::Word;

/// A policy's `deny exec` rules.
#[derive(Clone, Debug, Default)]
pub struct ExecRules {
    pub(crate) rules: Arc<CommandRules>,
    /// Each state of knowledge under which a command is read: see `Compiled::knowledge`.
    pub(crate) knowledge: Arc<[Programs]>,
}

impl ExecRules {
    /// Whether there are none, so that arguments need not be read.
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// The rule that forbids starting `program` with `argv`, whose first item is the name it is given.
    ///
    /// Either name counts. Nobody can be asked at this point, so a rule that may match forbids too.
    pub fn denial(&self, program: &Path, argv: &[String]) -> Option<&Rule> {
        let path = program.to_string_lossy();
        let mut names = [&*path].into_iter().chain(argv.first().map(String::as_str));
        names.find_map(|name| {
            let words = [name]
                .into_iter()
                .chain(argv.iter().skip(1).map(String::as_str));
            let command = Command {
                words: words.map(|word| Word::new(word, 0..0)).collect(),
                ..Command::default()
            };
            self.knowledge.iter().find_map(|programs| {
                let call = Invocation::new(&command, programs);
                let mut rules = self.rules.candidates(&command);
                rules
                    .find(|rule| rule.matcher.catches(&call) != Truth::No)
                    .map(|rule| &rule.head.rule)
            })
        })
    }
}
