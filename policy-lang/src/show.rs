//! The effective policy, written out.

use std::fmt;

use crate::decision::Decision;
use crate::policy::Policy;
use crate::source::{File, Layer};
use crate::syntax::{Kind, Statement};

/// The column at which origins start, where the statement leaves room.
const MARGIN: usize = 64;

/// Every statement of every layer and preset, each with its origin. What has no effect is commented out.
impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (default, rule) = self.default_decision();
        let origin = rule.map_or_else(|| "no file sets it".to_owned(), ToString::to_string);
        writeln!(f, "{:MARGIN$}  # {origin}", format!("default {default}"))?;
        for file in &self.compiled.files {
            let is_listed = |it: &&Statement| {
                !matches!(it.kind, Kind::Use(_) | Kind::Default(_) | Kind::Test { .. })
            };
            let mut statements = file.statements.iter().filter(is_listed).peekable();
            let standing = file.layer.remark();
            if statements.peek().is_some() {
                writeln!(f, "\n# {}{standing}", file.name)?;
            }
            statements.try_for_each(|statement| write_statement(f, file, statement))?;
        }
        Ok(())
    }
}

fn write_statement(f: &mut fmt::Formatter<'_>, file: &File, statement: &Statement) -> fmt::Result {
    let tightens = match &statement.kind {
        Kind::Rule(rule) => rule.decision != Decision::Allow,
        kind => matches!(kind, Kind::Let(_)),
    };
    let is_ignored = file.layer == Layer::Untrusted && !tightens;
    let mark = if is_ignored { "# ignored: " } else { "" };
    let text = file.written(statement).trim_end();
    for (index, line) in text.lines().map(|line| format!("{mark}{line}")).enumerate() {
        match index {
            0 => writeln!(f, "{line:MARGIN$}  # {}", file.rule(statement))?,
            _ => writeln!(f, "{line}")?,
        }
    }
    Ok(())
}
