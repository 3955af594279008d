//! `deny exec` rules, matched against programs as they start.

use std::path::Path;

use crate::Rule;

/// A policy's `deny exec` rules.
#[derive(Clone, Debug, Default)]
pub struct ExecRules;

impl ExecRules {
    /// Whether there are none, so that arguments need not be read.
    pub fn is_empty(&self) -> bool {
        true
    }

    /// The rule that forbids starting `program` with `argv`, whose first item is the name it is given.
    pub fn denial(&self, program: &Path, argv: &[String]) -> Option<&Rule> {
        todo!()
    }
}
