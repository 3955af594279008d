//! Lines that ask to run with no sandbox.

use std::path::Path;
use std::sync::Arc;

use super::line::{Cover, with_doubt};
use super::{Cause, Finding, Judgement};
use crate::decision::Decision;
use crate::line::{Command, Line, Role};
use crate::pattern::Invocation;
use crate::policy::Policy;
use crate::rules::{CommandRule, WORKSPACE};
use crate::source::Layer;

impl Policy {
    pub(crate) fn judge_escape(&self, text: &str, cwd: &Path) -> Judgement<'_> {
        let line = Line::read(text, cwd, self.places(), self.programs());
        let mut findings = self.escape_findings(&line);
        let whole = |cause| Finding::new(self, cause, 0..text.len());
        if !is_bare(&line) && findings.iter().all(|it| it.decision == Decision::Allow) {
            let cause = Cause::Escape("no rule covers an assignment or a redirection");
            findings.push(whole(cause));
        }
        if let Some(rule) = &self.compiled.rules.managed_resource
            && !self.managed_permits(text, cwd)
        {
            findings.push(whole(Cause::Managed(rule)));
        }
        if self.is_read_only() {
            findings.push(whole(Cause::ReadOnly));
        }
        for rules in [&self.compiled.rules.bash, &self.compiled.rules.unsandboxed] {
            findings.extend(self.findings_by_layer(rules, "Bash", text, cwd));
        }
        Judgement {
            line,
            findings,
            grant: Arc::clone(self.sandbox_at(WORKSPACE)),
        }
    }

    /// Judges each command. No sandbox backs the verdict, so even a transparent wrapper needs a rule.
    fn escape_findings(&self, line: &Line) -> Vec<Finding<'_>> {
        let rules = &self.compiled.rules;
        let mut covers = Vec::new();
        let judge = |command: &Command| {
            let (is_covered, _) = Cover::inherited(command, &covers, line, self.programs());
            let call = Invocation::new(command, self.programs());
            let restricts =
                |rule: &&CommandRule| rule.head.decision != Decision::Allow && !rule.only_monitor;
            let restrictions = rules.bash.candidates(command).filter(restricts);
            let candidates = rules.unsandboxed.candidates(command).chain(restrictions);
            let (mut matches, matchers) = self.match_rules(candidates, &call);
            self.match_exec(&call, &mut matches);
            for rules in [&rules.bash, &rules.unsandboxed] {
                matches.add_from_arguments(rules, |it| !it.only_monitor, command, self.programs());
            }
            let is_total = is_covered
                || (matches.allow.is_some() && matches!(command.role, Role::Opaque | Role::Runner));
            covers.push(Cover {
                is_total,
                writes: false,
                matchers,
            });
            let otherwise = match is_covered || matches!(command.role, Role::Script) {
                true => Cause::Covered,
                false => Cause::Escape("no `unsandboxed` rule allows that"),
            };
            let mut finding = matches.conclude(self, command.span(), otherwise);
            finding.grant = None;
            with_doubt(finding, command)
        };
        line.commands.iter().map(judge).collect()
    }

    /// Whether the managed layer's own `allow` and `ask unsandboxed` rules cover the whole line.
    fn managed_permits(&self, text: &str, cwd: &Path) -> bool {
        let mut layers = self.compiled.layers.iter();
        let managed = layers.rposition(|it| it.layer == Layer::Managed);
        let managed = managed.and_then(|layer| self.compiled.knowledge.of(layer));
        let programs = managed.unwrap_or(self.programs());
        let line = Line::read(text, cwd, self.places(), programs);
        let permits = |command: &Command| {
            let covers = |rule: &CommandRule| {
                rule.head.layer == Layer::Managed
                    && rule.head.decision != Decision::Deny
                    && (is_bare(&line) || rule.matcher.patterns.is_empty())
                    && rule.matcher.allows(&Invocation::new(command, programs))
            };
            let rules = &self.compiled.rules.unsandboxed;
            matches!(command.role, Role::Script) || rules.candidates(command).any(covers)
        };
        line.commands.iter().all(permits)
    }
}

/// Whether a line has no assignment and no file redirection.
fn is_bare(line: &Line) -> bool {
    !line.assigns && !line.opens_files()
}
