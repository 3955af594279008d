//! How a pattern's commands may start others, whose rules then have a say in the same line.

use crate::line::{Line, Role, may_be_passive};
use crate::pattern::{Choice, CommandPattern, quote_word};
use crate::policy::Policy;
use crate::programs::{Program, WrapperKind};

/// Each of these errs toward yes.
#[derive(Clone, Copy, Default)]
pub(super) struct Wrapping {
    /// Its arguments may be any command, which its rule covers: `sudo *`, `python3 *`, an unknown program.
    pub covers_any: bool,
    /// It names a command that it starts, which its rule covers: `timeout 9 make`.
    pub names_one: bool,
    /// It needs no rule, if what it starts has one: `timeout *`, `uv run *`.
    pub needs_no_rule: bool,
    /// Its rule takes the place of the allows for what it starts: `sudo *`, `uv run *`, `timeout 9 make`.
    pub displaces: bool,
}

impl Wrapping {
    pub fn of(pattern: &CommandPattern, policy: &Policy) -> Self {
        let (programs, places) = (policy.programs(), policy.places());
        let mut found = Self::default();
        for pattern in pattern.spellings() {
            let words = pattern
                .arguments
                .iter()
                .map_while(|it| it.choices().first());
            let words = pattern.program.first().into_iter().chain(words);
            let words: Vec<_> = words.map(|it| quote_word(&it.parts().join("1"))).collect();
            let line = Line::read(&words.join(" "), &places.workspace, places, programs);
            for started in line.commands.iter().filter(|it| it.parent.is_some()) {
                found.names_one = true;
                found.displaces |= !matches!(started.role, Role::Script);
            }
            for program in &pattern.program {
                let Some(name) = program.exactly().map(crate::shell::last_name) else {
                    (found.covers_any, found.needs_no_rule, found.displaces) = (true, true, true);
                    continue;
                };
                found.covers_any |= !programs.knows(name);
                found.needs_no_rule |= may_be_passive(name);
                found.add(programs.get(name));
                let first = pattern
                    .arguments
                    .first()
                    .filter(|it| it.is_exact() && !it.is_option());
                for (word, facts) in programs.subcommands(name) {
                    if first.is_none_or(|it| it.choices().contains(&Choice::Exactly(word.into()))) {
                        found.add(facts);
                    }
                }
            }
        }
        found
    }

    fn add(&mut self, program: &Program) {
        self.needs_no_rule |= program.wrapper != WrapperKind::Opaque;
        let (starts, is_transparent) = (
            program.start.is_some(),
            program.wrapper == WrapperKind::Transparent,
        );
        self.displaces |= starts && !is_transparent;
        self.covers_any |= match starts {
            true => !is_transparent,
            false => program.interprets && program.script.is_none(),
        };
    }

    /// Whether a line that its rule allows may also have another program, which `restricted` is about.
    pub fn may_nest_with(self, restricted: Self) -> bool {
        self.covers_any || self.names_one || restricted.needs_no_rule
    }

    /// Whether its rule covers what a narrower one's starts. `timeout *` does not allow `timeout 9 make`.
    pub fn reaches_as_far(self, narrower: Self) -> bool {
        self.names_one || narrower.covers_any || !narrower.names_one
    }
}
