//! Bash lines: each command, then the redirections, then what the commands would share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::cause::is_refusal;
use super::{Cause, Finding, Judgement, Matches};
use crate::call::Permissions;
use crate::decision::Decision;
use crate::grant::{Access, Base, Grant, Ruling, SHARED_DIRS, resolve, within};
use crate::host::Host;
use crate::line::{Command, Line, Redirect, Role};
use crate::pattern::{Invocation, Matcher};
use crate::policy::Policy;
use crate::programs::Programs;
use crate::rules::{CommandRule, CommandRules, READONLY};
use crate::source::Layer;
use crate::truth::Truth;

/// What a wrapper's rules mean for the commands that it starts.
#[derive(Default)]
pub(super) struct Cover<'p> {
    /// Whether the wrapper's rule covers every command that the wrapper starts.
    pub is_total: bool,
    /// Whether the wrapper may write. If so, an allow in a read-only sandbox does not apply to its command.
    pub writes: bool,
    /// The wrapper's matching rules. Each also covers a wrapped command that its pattern spells out.
    pub matchers: Vec<&'p Matcher>,
}

impl Cover<'_> {
    /// Whether a wrapper's rule covers a command, and whether it runs under a wrapper that writes.
    /// `covers` has one item for each earlier command of the line.
    pub(super) fn inherited(
        command: &Command,
        covers: &[Self],
        line: &Line,
        programs: &Programs,
    ) -> (bool, bool) {
        if let Some(parent) = command.parent
            && let Some(cover) = covers.get(parent.command)
            && let Some(wrapper) = line.commands.get(parent.command)
        {
            let call = Invocation::new(wrapper, programs);
            let spells_out = |matcher: &&Matcher| matcher.spells_out(&call, parent.argument);
            let is_covered = cover.is_total || cover.matchers.iter().any(spells_out);
            return (is_covered, cover.writes);
        }
        (false, false)
    }
}

impl Policy {
    /// Redirections are judged as if `wanted` had been granted, since the line runs only if it is.
    pub(crate) fn judge_line(
        &self,
        tool: &str,
        text: &str,
        cwd: &Path,
        wanted: Option<&Permissions>,
    ) -> Judgement<'_> {
        let line = Line::read(text, cwd, self.places(), self.programs());
        let mut findings = self.judge_commands(tool, &line);
        let grants = findings.iter().filter_map(|finding| finding.grant.as_ref());
        let united = grants.fold(None, |united, grant| Some(self.unite(united, grant)));
        let mut grant = united.unwrap_or_else(|| self.readonly());
        self.check_borrowing(&line, &grant, &mut findings);
        let mut wider = self.with_standing(Arc::clone(&grant));
        if let Some(wanted) = wanted {
            wider = self.decide_grant(&wider, wanted, cwd).grant;
        }
        for redirect in &line.redirects {
            let cause = match &redirect.path {
                Some(path) => self.judge_redirect(redirect, path, &wider),
                None => self.judge_computed(redirect, text, &wider),
            };
            let Some(cause) = cause else { continue };
            let finding = Finding::new(self, cause, redirect.target.span.clone());
            if let Some(other) = &finding.grant {
                grant = self.unite(Some(grant), other);
            }
            findings.push(finding);
        }
        findings.extend(self.findings_by_layer(&self.compiled.rules.bash, tool, text, cwd));
        Judgement {
            line,
            findings,
            grant: self.with_standing(grant),
        }
    }

    /// The real paths that a line is sure to write by redirection.
    pub fn redirected_writes(&self, text: &str, cwd: &Path) -> Vec<PathBuf> {
        let line = Line::read(text, cwd, self.places(), self.programs());
        let redirects = line.redirects.into_iter();
        let writes = redirects.filter(|it| it.is_certain && it.access == Access::Write);
        let paths = writes.filter_map(|redirect| redirect.path);
        paths
            .filter(|path| !path.starts_with("/dev") && !path.starts_with("/proc"))
            .map(|path| resolve(&path))
            .collect()
    }

    /// Judges the line again for each layer's denies and asks, with only the `program` blocks that
    /// the layer trusts. A nearer layer's block could otherwise hide a command from them.
    pub(super) fn findings_by_layer<'p>(
        &'p self,
        rules: &'p CommandRules,
        tool: &str,
        text: &str,
        cwd: &Path,
    ) -> Vec<Finding<'p>> {
        let mut findings = Vec::new();
        for (source, programs) in self.compiled.knowledge.by_layer.iter().enumerate() {
            let applies = |rule: &CommandRule| {
                rule.head.source == source
                    && rule.head.decision != Decision::Allow
                    && (!rule.only_monitor || tool == "Monitor")
            };
            let Some(programs) = programs
                .as_ref()
                .filter(|_| rules.restrictions().any(applies))
            else {
                continue;
            };
            for command in &Line::read(text, cwd, self.places(), programs).commands {
                let call = Invocation::new(command, programs);
                let candidates = rules.candidates(command).filter(|rule| applies(rule));
                let (mut matches, _) = self.match_rules(candidates, &call);
                matches.add_from_arguments(rules, applies, command, programs);
                findings.push(matches.conclude(self, command.span(), Cause::Passive));
            }
        }
        findings.retain(|it| it.decision != Decision::Allow);
        findings
    }

    fn judge_commands(&self, tool: &str, line: &Line) -> Vec<Finding<'_>> {
        let (bash, programs) = (&self.compiled.rules.bash, self.programs());
        let mut covers = Vec::with_capacity(line.commands.len());
        let mut findings = Vec::with_capacity(line.commands.len());
        for command in &line.commands {
            let (is_covered, writes) = Cover::inherited(command, &covers, line, programs);
            let call = Invocation::new(command, programs);
            let can_write = |rule: &CommandRule| {
                let sandbox = self.compiled.sandboxes.get(rule.head.sandbox);
                sandbox.is_some_and(|grant| grant.can_change())
            };
            let applies = |rule: &&CommandRule| {
                let ignores_allows = is_covered
                    || matches!(command.role, Role::Script)
                    || (writes && !can_write(rule));
                (!rule.only_monitor || tool == "Monitor")
                    && !(ignores_allows && rule.head.decision == Decision::Allow)
            };
            let candidates = bash.candidates(command).filter(applies);
            let (mut matches, matchers) = self.match_rules(candidates, &call);
            self.match_exec(&call, &mut matches);
            matches.add_from_arguments(bash, |rule| applies(&rule), command, programs);
            let is_total = is_covered
                || (!matchers.is_empty() && matches!(command.role, Role::Opaque | Role::Runner));
            covers.push(Cover {
                is_total,
                writes: writes || matches!(command.role, Role::Runner),
                matchers,
            });
            let otherwise = match &command.role {
                _ if is_covered => Cause::Covered,
                Role::Passive | Role::Script | Role::Runner => Cause::Passive,
                Role::Setting(name) => Cause::Setting(name.clone()),
                Role::Doubt(doubt) => Cause::Doubt(doubt.what, None),
                Role::Program | Role::Opaque => Cause::Unmatched,
            };
            let finding = matches.conclude(self, command.span(), otherwise);
            findings.push(with_doubt(finding, command));
        }
        findings
    }

    /// The rules that match, and the matchers of those that let the command run.
    pub(super) fn match_rules<'p>(
        &self,
        rules: impl Iterator<Item = &'p CommandRule>,
        call: &Invocation<'_>,
    ) -> (Matches<'p>, Vec<&'p Matcher>) {
        let (mut matches, mut matchers) = (Matches::default(), Vec::new());
        for CommandRule { head, matcher, .. } in rules {
            let truth = if head.decision == Decision::Allow {
                matcher.allows(call).into()
            } else {
                matcher.catches(call)
            };
            match truth {
                Truth::No => {}
                Truth::Maybe => matches.add_maybe(head),
                // An ask also matches `PATH=x git` and `./git`, which may be other programs. Those
                // are asked about, but do not get the sandbox that the rule names.
                Truth::Yes
                    if head.decision == Decision::Ask
                        && head.layer != Layer::Untrusted
                        && !matcher.allows(call) =>
                {
                    matches.add_broad_ask(head, self);
                }
                Truth::Yes => {
                    matches.add(head, self);
                    matchers.extend(Some(matcher).filter(|_| head.layer != Layer::Untrusted));
                }
            }
        }
        (matches, matchers)
    }

    /// Applies `deny exec` rules. The sandbox enforces them anyway, but denying now
    /// stops the line before any of it runs.
    pub(super) fn match_exec<'p>(&'p self, call: &Invocation<'_>, matches: &mut Matches<'p>) {
        let rules = &self.compiled.rules.exec;
        if call.command.name().is_some() && !rules.is_empty() {
            let catches = |rule: &&CommandRule| rule.matcher.catches(call) == Truth::Yes;
            if let Some(rule) = rules.candidates(call.command).find(catches) {
                matches.add(&rule.head, self);
            }
        }
    }

    /// One command must not get another's variables, secrets, hosts, sockets or protected paths.
    fn check_borrowing(&self, line: &Line, united: &Arc<Grant>, findings: &mut [Finding<'_>]) {
        if !united.has_privilege_beyond(self.sandbox_at(READONLY)) {
            return;
        }
        for (command, finding) in line.commands.iter().zip(findings) {
            let own = finding.grant.as_deref();
            let borrows = own.is_some_and(|own| united.has_privilege_beyond(own));
            if borrows && finding.decision < Decision::Ask && !self.is_inert(command) {
                finding.raise(Decision::Ask, Cause::Borrows(united.name.clone()));
            }
        }
    }

    /// Whether a command cannot use a privilege: it is transparent, a plain `cd`, or only filters a pipe.
    fn is_inert(&self, command: &Command) -> bool {
        let is_plain = command.assignments.is_empty()
            && command.words.iter().all(|word| word.literal().is_some());
        let call = Invocation::new(command, self.programs());
        let is_harmless = |name| name == "cd" || (command.is_piped && call.args().only_filters());
        command.is_transparent() || (is_plain && command.system_name().is_some_and(is_harmless))
    }

    /// Judges a redirection to `/dev/tcp/HOST/PORT`, which Bash turns into a connection.
    fn judge_connection(&self, endpoint: &str, grant: &Grant) -> Option<Cause<'_>> {
        let (host, port) = endpoint.split_once('/').unwrap_or((endpoint, ""));
        // A service's name is left to the sandbox, which sees the port number.
        let port = port.parse().unwrap_or(0);
        if let Some(rule) = self.host_denial(host, port) {
            return Some(Cause::HostDenied(rule));
        }
        let may_be_own = grant.base == Base::Workspace
            && Host::parse(host).is_some_and(|host| host.is_loopback());
        let is_granted = may_be_own || grant.net.iter().any(|pattern| pattern.matches(host, port));
        (!is_granted).then_some(Cause::Connects)
    }

    /// Judges a redirection whose target is unknown, as in `echo >"$file"`. The sandbox enforces the
    /// path. Under `default allow` the write falls to the default, so that an allow of `echo` in
    /// `readonly` does not make the line fail.
    fn judge_computed(&self, redirect: &Redirect, text: &str, grant: &Grant) -> Option<Cause<'_>> {
        let may_write = self.compiled.default.0 == Decision::Allow && !self.is_read_only();
        let target = text.get(redirect.target.span.clone()).unwrap_or_default();
        (redirect.access == Access::Write && may_write && !grant.can_change())
            .then(|| Cause::Unwritable(target.into()))
    }

    fn judge_redirect(&self, redirect: &Redirect, path: &Path, grant: &Grant) -> Option<Cause<'_>> {
        let (access, is_certain) = (redirect.access, redirect.is_certain);
        if let Ok(endpoint) = path
            .strip_prefix("/dev/tcp")
            .or(path.strip_prefix("/dev/udp"))
        {
            return self.judge_connection(&endpoint.to_string_lossy(), grant);
        }
        // Resolved here, `/proc/self` would be toolgate's process and not the command's.
        let path = match path.starts_with("/proc") {
            true => path.to_owned(),
            false => resolve(path),
        };
        let ruling = self.ruling_on(grant, &path, access);
        if is_refusal(&ruling) && is_certain {
            return Some(Cause::Refused(ruling, access, path));
        }
        let is_shared = SHARED_DIRS.iter().any(|dir| within(&path, Path::new(dir)));
        let is_writable = ruling == Ruling::Granted
            || (grant.base == Base::Workspace && (is_shared || !is_certain));
        match access {
            Access::Write if self.is_read_only() && is_certain => Some(Cause::ReadOnly),
            Access::Write if !is_writable => Some(Cause::Unwritable(path)),
            Access::Write | Access::Read => None,
        }
    }
}

/// Adds the unparsed construct to the finding's reason. A parser limit makes the finding at least `ask`.
pub(super) fn with_doubt<'p>(mut finding: Finding<'p>, command: &Command) -> Finding<'p> {
    if let Some(doubt) = command.doubt() {
        if let Cause::MayMatch(head) = finding.cause {
            finding.cause = Cause::Doubt(doubt.what, Some(head));
        }
        if doubt.over_limit {
            finding.raise(Decision::Ask, Cause::OverLimit(doubt.what));
        }
    }
    finding
}
