//! What a line's variables may hold.
//!
//! Loops and functions make the order of assignments unknowable, so each variable is taken to hold,
//! everywhere, anything that the line ever gives it. One that the line never sets comes from the user.

use super::{Context, Reader, Role};
use crate::shell::{Assignment, Content, DIRECTORIES};

impl Reader<'_> {
    /// Records an assignment that holds for one command.
    pub(super) fn assign(&mut self, assignment: Assignment, context: &mut Context<'_>) {
        self.record(&assignment, context);
        context.assignments.push(assignment);
    }

    /// Records an assignment that holds for the rest of the line.
    pub(super) fn set(&mut self, assignment: Assignment, context: &Context<'_>) {
        self.record(&assignment, context);
        if self.programs.is_sensitive(&assignment) {
            self.directory.is_certain &= !matches!(assignment.name.as_str(), "CDPATH" | "HOME");
            let Assignment { name, span, .. } = assignment;
            self.add(Vec::new(), span, Role::Setting(name), context.parent);
        }
    }

    fn record(&mut self, assignment: &Assignment, context: &Context<'_>) {
        self.line.assigns = true;
        let is_operand = assignment.value.content() != Content::Anything;
        *self
            .never_option
            .entry(assignment.name.clone())
            .or_insert(true) &= is_operand;
        if assignment.value.content() != Content::Number {
            self.non_numeric.push(assignment.name.clone());
            if is_run_by_bash(&assignment.name) {
                let what = "a variable whose value Bash runs";
                self.doubt(what, &assignment.span, context);
            }
        }
    }

    /// Applies what is known of each variable, once all the assignments have been read.
    pub(super) fn apply_variables(&mut self, text: &str) {
        self.non_numeric.sort_unstable();
        for (name, span) in std::mem::take(&mut self.evaluated) {
            if is_set_by_bash(&name) || self.non_numeric.binary_search(&name).is_ok() {
                let what = "a variable that may hold a command, where Bash evaluates it";
                self.doubt(what, &span, &Context::default());
            }
        }
        // The parser assumed that these hold one absolute path. The first mention is the assignment.
        let is_used = |name: &str| {
            text.matches(name).nth(1).is_some() || (name == "HOME" && text.contains('~'))
        };
        let is_moved = |name: &str| self.never_option.contains_key(name) && is_used(name);
        if DIRECTORIES.into_iter().any(is_moved) {
            let what = "a line that sets and uses `HOME`, `PWD` or `TMPDIR`";
            self.doubt(what, &(0..text.len()), &Context::default());
        }
        if self.never_option.is_empty() || self.reads_script || !self.line.is_understood() {
            return;
        }
        // `for f in src/*; do sort "$f"; done` passes no option.
        let is_operand =
            |name: &str| self.never_option.get(name) == Some(&true) && !is_set_by_bash(name);
        for word in self.line.commands.iter_mut().flat_map(|it| &mut it.words) {
            if word.leading_variable().is_some_and(is_operand) {
                word.assume_operand();
            }
        }
    }
}

/// Whether Bash runs or evaluates what this variable is set to.
fn is_run_by_bash(name: &str) -> bool {
    const NAMES: [&str; 13] = [
        "PS0",
        "PS1",
        "PS2",
        "PS4",
        "PROMPT_COMMAND",
        "BASH_ENV",
        "BASH_ALIASES",
        "BASH_CMDS",
        "RANDOM",
        "SRANDOM",
        "OPTIND",
        "HISTCMD",
        "SECONDS",
    ];
    NAMES.contains(&name) || name.starts_with("BASH_FUNC_")
}

/// Whether Bash itself fills this variable with text from the line.
fn is_set_by_bash(name: &str) -> bool {
    const NAMES: [&str; 8] = [
        "_", "REPLY", "MAPFILE", "OPTARG", "PWD", "OLDPWD", "DIRSTACK", "FUNCNAME",
    ];
    NAMES.contains(&name) || name.starts_with("BASH_")
}
