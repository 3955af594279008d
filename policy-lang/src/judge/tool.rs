//! Calls of the tools that take no Bash line.

use std::sync::Arc;

use super::cause::is_refusal;
use super::{Cause, Matches};
use crate::call::{Call, Target};
use crate::decision::{Decision, Rule};
use crate::grant::{Access, Denial, Grant, PathPattern, name_matches};
use crate::host::{Host, HostPattern};
use crate::policy::Policy;
use crate::rules::{READONLY, Targets, ToolRule};
use crate::tools::{Effect, MCP_PREFIX, PLUGIN_PREFIX, ToolSpec, canonical};
use crate::verdict::Verdict;

impl Policy {
    pub(crate) fn judge_tool(&self, call: &Call<'_>) -> Verdict {
        let (mut matches, mut hosts, mut only_reads) = (Matches::default(), Vec::new(), false);
        let host = match call.target {
            Target::Host { host, port } => Some((Host::parse(host), port)),
            _ => None,
        };
        let covers = |pattern: &HostPattern| match &host {
            Some((Some(host), port)) => pattern.covers(host, *port),
            _ => pattern.is_any(),
        };
        let applies = |rule: &&ToolRule| rule.binds(call.tool) && rule.covers(call.target, covers);
        for rule in self.compiled.rules.tools.iter().filter(applies) {
            matches.add(&rule.head, self);
            only_reads |= rule.head.decision == Decision::Allow && rule.head.sandbox == READONLY;
            if let Targets::Hosts(patterns, _) = &rule.targets
                && rule.head.decision != Decision::Deny
                && rule.head.layer != crate::Layer::Untrusted
            {
                hosts.extend(patterns.iter().filter(|pattern| covers(pattern)).cloned());
            }
        }
        let mut finding = matches.conclude(self, 0..0, Cause::Unmatched);
        if finding.decision == Decision::Try {
            finding.decision = Decision::Ask;
        }
        let mut grant = finding.grant.take().unwrap_or_else(|| self.readonly());
        if matches!(call.target, Target::Path { .. } | Target::Host { .. }) {
            grant = self.with_standing(grant);
        }
        if let Some(cause) = self.refusal(call, &grant, only_reads) {
            finding.raise(Decision::Deny, cause);
        } else if !hosts.is_empty() {
            Arc::make_mut(&mut grant).net.extend(hosts);
        }
        let subject = match call.target {
            Target::Path { path, .. } if !matches!(finding.cause, Cause::Refused(..)) => {
                let relative = path.strip_prefix(&self.places().workspace);
                format!("{} {}", call.tool, relative.unwrap_or(path).display())
            }
            Target::Host { host, port } => format!("{} {host}:{port}", call.tool),
            _ => call.tool.to_owned(),
        };
        finding.verdict(self, &subject, grant)
    }

    /// What forbids the call whatever its tool's rules say.
    fn refusal(&self, call: &Call<'_>, grant: &Grant, only_reads: bool) -> Option<Cause<'_>> {
        let (cause, needs_more) = match call.target {
            Target::Path { path, access } => {
                let is_directory = access == Access::Read && path.is_dir();
                let ruling = if is_directory {
                    grant.directory(path, access)
                } else {
                    self.ruling_on(grant, path, access)
                };
                let cause =
                    is_refusal(&ruling).then(|| Cause::Refused(ruling, access, path.into()));
                (cause, access == Access::Write)
            }
            Target::Host { host, port } => {
                (self.host_denial(host, port).map(Cause::HostDenied), true)
            }
            // No sandbox confines these tools, so under --read-only one that may change
            // something runs only if a rule allows it `in readonly`.
            _ => (None, !only_reads && !is_safe_when_read_only(call.tool)),
        };
        cause.or((needs_more && self.is_read_only()).then_some(Cause::ReadOnly))
    }

    pub(crate) fn host_denial(&self, host: &str, port: u16) -> Option<&Rule> {
        let covers =
            |patterns: &[HostPattern]| patterns.iter().any(|pattern| pattern.matches(host, port));
        let denies =
            |denial: &&Denial<HostPattern>| covers(&denial.patterns) && !covers(&denial.except);
        Some(&self.compiled.denials.net.iter().find(denies)?.rule)
    }
}

/// Whether a tool may run under `--read-only`. A plugin may, because its sandbox is then `readonly`.
fn is_safe_when_read_only(tool: &str) -> bool {
    let is_local = |spec: &ToolSpec| matches!(spec.effect, Effect::Reads | Effect::ChangesMode);
    tool.starts_with(PLUGIN_PREFIX) || ToolSpec::built_in(tool).is_some_and(is_local)
}

impl ToolRule {
    /// `mcp__server` names each of the server's tools.
    pub(crate) fn names(&self, tool: &str) -> bool {
        let server = tool
            .strip_prefix(MCP_PREFIX)
            .and_then(|rest| tool.get(..MCP_PREFIX.len() + rest.find("__")?));
        name_matches(&self.tool, canonical(tool)) || server == Some(&self.tool)
    }

    pub(super) fn covers(&self, target: Target<'_>, covers: impl Fn(&HostPattern) -> bool) -> bool {
        let allows = self.head.decision == Decision::Allow;
        match (&self.targets, target) {
            (Targets::Any, _) => true,
            (Targets::Paths(patterns, except), Target::Path { path, .. }) => {
                // Only a pattern that restricts follows symlinks: a command could plant one to widen an allow.
                let holds = |pattern: &PathPattern, loosens| match loosens {
                    true => pattern.matches(path),
                    false => pattern.reaches(path),
                };
                (patterns.is_empty() || patterns.iter().any(|it| holds(it, allows)))
                    && !except.iter().any(|it| holds(it, !allows))
            }
            (Targets::Hosts(patterns, except), Target::Host { .. }) => {
                (patterns.is_empty() || patterns.iter().any(&covers)) && !except.iter().any(&covers)
            }
            // With no target to match, an allow that has exceptions fails closed.
            (Targets::Paths(patterns, except), _) => {
                patterns.is_empty() && (except.is_empty() || !allows)
            }
            (Targets::Hosts(patterns, except), _) => {
                patterns.is_empty() && (except.is_empty() || !allows)
            }
        }
    }
}
