//! Requests for one thing more than a sandbox gives.

use std::path::Path;
use std::sync::Arc;

use super::Cause;
use crate::call::Permissions;
use crate::decision::{Decision, Rule};
use crate::grant::{Access, Grant, PathPattern, Ruling, resolve, within};
use crate::host::HostPattern;
use crate::policy::Policy;
use crate::rules::Head;
use crate::verdict::Verdict;

/// Why a request is denied, and by which rule.
type Refusal = (String, Option<Rule>);

impl Policy {
    /// Judges a request for more than `grant` gives: `deny`, or `ask` with the wider grant.
    pub fn decide_grant(&self, grant: &Arc<Grant>, wanted: &Permissions, cwd: &Path) -> Verdict {
        let mut verdict = Verdict::denial(String::new(), Arc::clone(grant));
        match self.widen(grant, wanted, cwd) {
            Ok((wider, asked)) => {
                verdict.reason = format!("the call asks to {}", asked.join(", and to "));
                (verdict.decision, verdict.grant) = (Decision::Ask, Arc::new(wider));
            }
            Err((reason, rule)) => verdict.overrule(rule, reason),
        }
        verdict
    }

    /// The wider grant, and each addition in words.
    fn widen(
        &self,
        grant: &Grant,
        wanted: &Permissions,
        cwd: &Path,
    ) -> Result<(Grant, Vec<String>), Refusal> {
        if let Some(head) = &self.compiled.rules.no_grants {
            return Err(self.refuse("asking for more than the sandbox gives", &Cause::Rule(head)));
        }
        if self.is_read_only() {
            return Err(self.refuse("the call", &Cause::ReadOnly));
        }
        let (mut wider, mut asked) = (grant.clone(), Vec::new());
        for (text, access) in wanted.paths() {
            asked.push(self.add_path(&mut wider, text, access, cwd)?);
        }
        for text in &wanted.net {
            wider.net.push(self.requested_host(text)?);
            asked.push(format!("reach {text}"));
        }
        if wanted.sign {
            wider.sign = true;
            asked.push("sign commits and tags with your key".into());
        }
        if asked.is_empty() {
            asked.push("keep the sandbox it has".into());
        }
        Ok((wider, asked))
    }

    fn add_path(
        &self,
        grant: &mut Grant,
        text: &str,
        access: Access,
        cwd: &Path,
    ) -> Result<String, Refusal> {
        if text.is_empty() || text.contains('\0') {
            return Err((format!("{text:?} is not a path"), None));
        }
        let home = &self.places().home;
        let locate = |text: &str| resolve(&self.places().anchor(text.as_ref(), cwd));
        let (folder, wildcards) = at_first_star(text)
            .filter(|_| !locate(text).exists())
            .unwrap_or((text, ""));
        let path = locate(folder);
        let pattern = PathPattern::under(&path, wildcards)
            .map_err(|error| (format!("{text:?}: {}", error.message), None))?;
        let mut asked = format!("{} {pattern}", access.verb());
        // `readonly` lifts no protection, so a protected path is reported even if `grant` already has it.
        match self.readonly().path(&path, access) {
            ruling @ (Ruling::Denied(_) | Ruling::Own) => {
                return Err(self.refuse("the call", &Cause::Refused(ruling, access, path)));
            }
            Ruling::Protected(why) if !wildcards.is_empty() => {
                let remedy = "no wildcard lifts that, so name each path";
                return Err((format!("{pattern} is protected ({why}): {remedy}"), None));
            }
            Ruling::Protected(why) => {
                self.check_breadth(&asked)?;
                asked.push_str(&format!(", which is protected ({why})"));
            }
            _ if within(home, &path) => self.check_breadth(&asked)?,
            Ruling::Granted | Ruling::Unmentioned => {}
        }

        match access {
            Access::Read => grant.read.push(pattern),
            Access::Write => grant.write.push(pattern),
        }
        Ok(asked)
    }

    fn requested_host(&self, text: &str) -> Result<HostPattern, Refusal> {
        let pattern = HostPattern::parse(text).map_err(|error| match error.help {
            Some(help) => (format!("{}: {help}", error.message), None),
            None => (error.message, None),
        })?;
        if pattern.is_any() {
            self.check_breadth("reach any host")?;
            return Ok(pattern);
        }
        let port = text
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let denial = match port {
            Some((host, port)) => self.host_denial(host, port),
            None => self.host_denial(text, 80).and(self.host_denial(text, 443)),
        };
        denial.map_or(Ok(pattern), |rule| {
            Err(self.refuse("the call", &Cause::HostDenied(rule)))
        })
    }

    /// Refuses a grant that amounts to leaving the sandbox, if a `deny unsandboxed` has no pattern.
    fn check_breadth(&self, asked: &str) -> Result<(), Refusal> {
        let is_total = |head: &&Head| head.decision == Decision::Deny;
        let rules = self.compiled.rules.unsandboxed.written();
        let blanket = rules.filter(|rule| rule.matcher.patterns.is_empty());
        match blanket.map(|rule| &rule.head).find(is_total) {
            Some(head) => Err(self.refuse(
                &format!("a grant to {asked} is as good as leaving the sandbox, which"),
                &Cause::Rule(head),
            )),
            None => Ok(()),
        }
    }

    fn refuse(&self, subject: &str, cause: &Cause<'_>) -> Refusal {
        let reason = format!("{subject} {}", cause.phrase(self));
        (reason, cause.rule(self).cloned())
    }
}

/// Splits a path before its first component that has a `*`.
fn at_first_star(text: &str) -> Option<(&str, &str)> {
    let (before, _) = text.split_once('*')?;
    text.split_at_checked(before.rfind('/').map_or(0, |slash| slash + 1))
}
