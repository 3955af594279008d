//! The cases of a `test` block.

use super::subject::Subject;
use crate::error::LoadError;
use crate::source::File;
use crate::syntax::{Kind, RuleSyntax, Statement};

/// Refuses a case that cannot be run, so that a mistyped test fails the load as a mistyped rule does.
pub(super) fn check(file: &File, cases: &[Statement]) -> Result<(), LoadError> {
    for case in rules(cases) {
        for token in &case.subjects {
            let subject = Subject::read(file, token)?;
            let problem = match (subject, case.patterns.first()) {
                (Subject::Grant, _) => Some("cannot be tested"),
                (Subject::Plain, Some(_)) => Some("takes no example"),
                (Subject::Plain, None) | (_, Some(_)) => None,
                (_, None) => Some("needs an example after it"),
            };
            if let Some(problem) = problem {
                return Err(file.error(token.fault(format!("`{}` {problem}", file.read(token)))));
            }
        }
        if let Some(name) = case.patterns.iter().find(|token| !token.is_string) {
            return Err(file.error(name.fault("a test's example is a string")));
        }
        if let Some(clause) = case.clauses.iter().find(|it| file.read(&it.key) != "in") {
            let fault = clause.key.fault("a test's only clause is `in`");
            return Err(file.error(fault.help("write the whole command in the string")));
        }
    }
    Ok(())
}

pub(crate) fn rules(cases: &[Statement]) -> impl Iterator<Item = &RuleSyntax> {
    cases.iter().filter_map(|case| match &case.kind {
        Kind::Rule(rule) => Some(rule),
        _ => None,
    })
}
