//! Rules that apply to files inside a searched folder, though not to the folder itself.

use std::path::Path;

use crate::call::Target;
use crate::decision::Decision;
use crate::grant::Access;
use crate::policy::Policy;
use crate::rules::{Targets, ToolRule};

/// The files that a search must leave out, because a call that named one would be denied or asked about.
#[derive(Clone, Debug)]
pub struct Withheld {
    policy: Policy,
    /// Indexes into the tool rules. There are seldom any.
    rules: Vec<usize>,
}

impl Policy {
    /// What is withheld from a call of `tool` that has been permitted to search the real path `root`.
    pub fn withheld(&self, tool: &str, root: &Path) -> Withheld {
        let may_apply_inside = |rule: &ToolRule| {
            rule.head.decision > Decision::Try && rule.binds(tool) && !rule.covers_path(root)
        };
        let rules = self.compiled.rules.tools.iter().enumerate();
        let applicable = rules.filter_map(|(place, rule)| may_apply_inside(rule).then_some(place));
        Withheld {
            policy: self.clone(),
            rules: applicable.collect(),
        }
    }
}

impl Withheld {
    /// Whether the file at this real path is to be left out.
    pub fn covers(&self, path: &Path) -> bool {
        let all = &self.policy.compiled.rules.tools;
        let mut rules = self.rules.iter().filter_map(|place| all.get(*place));
        rules.any(|rule| rule.covers_path(path))
    }
}

impl ToolRule {
    /// Whether this rule applies to `tool`. `Grep` reveals what `Read` would, so an `ask Read` of
    /// paths applies to it too.
    pub(crate) fn binds(&self, tool: &str) -> bool {
        let asks_about_paths =
            self.head.decision == Decision::Ask && matches!(self.targets, Targets::Paths(..));
        self.names(tool) || (tool == "Grep" && asks_about_paths && self.names("Read"))
    }

    fn covers_path(&self, path: &Path) -> bool {
        let access = Access::Read;
        self.covers(Target::Path { path, access }, |_| false)
    }
}
