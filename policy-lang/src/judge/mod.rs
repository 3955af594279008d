//! Calls to verdicts. Every rule is tried and the results are combined, so their order is irrelevant.

mod arguments;
mod cause;
mod escape;
mod grant;
mod line;
mod search;
mod standing;
mod tool;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::call::{Call, Permissions, Target};
use crate::decision::{Decision, Rule};
use crate::grant::{Base, Grant};
use crate::line::{Line, Role};
use crate::policy::Policy;
use crate::rules::{Head, READONLY, WORKSPACE};
use crate::shell::Span;
use crate::source::Layer;
use crate::verdict::Verdict;
pub(crate) use cause::Cause;
pub use search::Withheld;

/// A verdict on a line, with the verdict on each of its parts.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// The verdict on the whole.
    pub verdict: Verdict,
    /// Its commands, then the redirections that matter.
    pub parts: Vec<Part>,
}

/// A command or a redirection, judged.
#[derive(Clone, Debug)]
pub struct Part {
    /// Where it stands in the line, in bytes.
    pub span: Range<usize>,
    /// What the policy says of it alone.
    pub decision: Decision,
    /// The statement that decided, if one did.
    pub rule: Option<Rule>,
    /// Why, as a phrase whose subject is the part.
    pub reason: String,
    /// The sandbox that it adds to the line's. A wrapper such as `timeout` adds none.
    pub sandbox: Option<String>,
    /// Whether no rule matches it, so that it fell to the default.
    pub is_unmatched: bool,
    /// For an unmatched command, the short pattern that would allow it, unless that would hold a secret
    /// or amount to "anything". Pass it through [`quote_string`](crate::quote_string).
    pub pattern: Option<String>,
    /// Whether it is or starts a `sweeping` program, for which that pattern would allow too much.
    pub is_sweeping: bool,
}

/// What the policy says of one part of a line.
pub(crate) struct Finding<'p> {
    pub decision: Decision,
    pub cause: Cause<'p>,
    pub span: Span,
    pub grant: Option<Arc<Grant>>,
}

/// The findings on a line. They start with one for each of its commands, in the same order.
pub(crate) struct Judgement<'p> {
    pub line: Line,
    pub findings: Vec<Finding<'p>>,
    pub grant: Arc<Grant>,
}

impl Judgement<'_> {
    pub fn verdict(&self, policy: &Policy, text: &str) -> Verdict {
        let weight = |finding: &&Finding<'_>| (finding.decision, finding.cause.weight());
        let grant = Arc::clone(&self.grant);
        // `max_by_key` returns the last of equal findings, so reversing reports the first.
        let Some(finding) = self.findings.iter().rev().max_by_key(weight) else {
            return Verdict::denial("nothing was judged".into(), grant);
        };
        let subject = text.get(finding.span.clone()).unwrap_or(text);
        finding.verdict(policy, subject, grant)
    }

    fn explain(&self, policy: &Policy, text: &str) -> Explanation {
        let sweeping = policy.sweeping(&self.line);
        let part = |(index, finding): (usize, &Finding<'_>)| Part {
            span: finding.span.clone(),
            decision: finding.decision,
            rule: finding.cause.rule(policy).cloned(),
            reason: finding.cause.phrase(policy),
            sandbox: finding.grant.as_ref().map(|grant| grant.name.clone()),
            is_unmatched: matches!(finding.cause, Cause::Unmatched),
            pattern: matches!(finding.cause, Cause::Unmatched)
                .then(|| policy.pattern_for(&self.line, index))
                .flatten(),
            is_sweeping: sweeping.contains(&index),
        };
        // A script is listed as a command only so that deny rules can match it.
        let is_shown = |(index, finding): &(usize, &Finding<'_>)| {
            let command = self.line.commands.get(*index);
            finding.decision != Decision::Allow
                || !command.is_some_and(|command| matches!(command.role, Role::Script))
        };
        let shown = self.findings.iter().enumerate().filter(is_shown);
        Explanation {
            verdict: self.verdict(policy, text),
            parts: shown.map(part).collect(),
        }
    }
}

impl Policy {
    /// Judges a call.
    pub fn decide(&self, call: &Call<'_>) -> Verdict {
        match call.target {
            Target::Line { text, cwd } => self
                .judge_line(call.tool, text, cwd, None)
                .verdict(self, text),
            _ => self.judge_tool(call),
        }
    }

    /// Judges a Bash line that asks for `wanted` too, and so may redirect there. The request itself
    /// is for [`Policy::decide_grant`], and the verdict's sandbox does not have it yet.
    pub fn decide_wanting(&self, line: &str, cwd: &Path, wanted: &Permissions) -> Verdict {
        self.judge_line("Bash", line, cwd, Some(wanted))
            .verdict(self, line)
    }

    /// Judges a Bash line that asks to run with no sandbox. Never `try`.
    pub fn decide_escape(&self, line: &str, cwd: &Path) -> Verdict {
        self.judge_escape(line, cwd).verdict(self, line)
    }

    /// Judges a Bash line as [`Policy::decide`] does, and says what decided each of its parts.
    pub fn explain(&self, line: &str, cwd: &Path) -> Explanation {
        self.judge_line("Bash", line, cwd, None).explain(self, line)
    }

    /// Judges a Bash line as [`Policy::decide_escape`] does, and says what decided each of its parts.
    pub fn explain_escape(&self, line: &str, cwd: &Path) -> Explanation {
        self.judge_escape(line, cwd).explain(self, line)
    }
}

/// The rules that match one command or call.
#[derive(Default)]
struct Matches<'p> {
    deny: Option<&'p Head>,
    ask: Option<&'p Head>,
    allow: Option<&'p Head>,
    /// A deny or an ask that may match.
    maybe: Option<&'p Head>,
    /// An untrusted ask, which must not turn a default of `deny` into a prompt.
    untrusted_ask: Option<&'p Head>,
    grant: Option<Arc<Grant>>,
}

impl<'p> Matches<'p> {
    fn add(&mut self, head: &'p Head, policy: &Policy) {
        let (first, runs) = match head.decision {
            Decision::Deny => (&mut self.deny, false),
            _ if head.layer == Layer::Untrusted => (&mut self.untrusted_ask, false),
            Decision::Allow => (&mut self.allow, true),
            Decision::Ask | Decision::Try => (&mut self.ask, true),
        };
        first.get_or_insert(head);
        if runs {
            self.grant = Some(policy.unite(self.grant.take(), policy.sandbox_at(head.sandbox)));
        }
    }

    /// Adds an ask that matches only in its broad reading. The command gets the base of the rule's
    /// sandbox, without its privileges.
    fn add_broad_ask(&mut self, head: &'p Head, policy: &Policy) {
        self.ask.get_or_insert(head);
        let is_readonly = policy.sandbox_at(head.sandbox).base == Base::Readonly;
        let sandbox = policy.sandbox_at(if is_readonly { READONLY } else { WORKSPACE });
        self.grant = Some(policy.unite(self.grant.take(), sandbox));
    }

    fn add_maybe(&mut self, head: &'p Head) {
        if self.maybe.is_none_or(|it| it.decision < head.decision) {
            self.maybe = Some(head);
        }
    }

    /// Combines the matches: deny beats ask, ask beats allow, and with none the cause is `otherwise`.
    /// A possible match or an untrusted ask then raises the result to at least `ask`.
    fn conclude(self, policy: &Policy, span: Span, otherwise: Cause<'p>) -> Finding<'p> {
        let mut finding = match self.deny.or(self.ask).or(self.allow) {
            Some(head) => Finding {
                grant: self.grant,
                ..Finding::new(policy, Cause::Rule(head), span)
            },
            None => Finding::new(policy, otherwise, span),
        };
        let untrusted_ask = self.untrusted_ask.map(Cause::Rule);
        if let Some(cause) = untrusted_ask.or(self.maybe.map(Cause::MayMatch)) {
            finding.raise(Decision::Ask, cause);
        }
        finding
    }
}

impl<'p> Finding<'p> {
    /// A cause that falls to the default runs in `workspace`. Any other cause adds no sandbox here.
    fn new(policy: &Policy, cause: Cause<'p>, span: Span) -> Self {
        let (decision, grant) = match cause.decision() {
            Some(decision) => (decision, None),
            None => (
                policy.compiled.default.0,
                Some(policy.sandbox_at(WORKSPACE)),
            ),
        };
        Self {
            decision,
            cause,
            span,
            grant: grant.cloned(),
        }
    }

    /// The verdict on a call that this finding decides. `subject` is what it was found about.
    fn verdict(&self, policy: &Policy, subject: &str, grant: Arc<Grant>) -> Verdict {
        let (basis, rule) = self.cause.basis(policy);
        Verdict {
            decision: self.decision,
            basis,
            rule: rule.cloned(),
            reason: self.cause.sentence(subject, policy),
            grant,
        }
    }

    /// Raises the finding to at least `decision`. On a tie, `cause` replaces any cause but a matching rule.
    fn raise(&mut self, decision: Decision, cause: Cause<'p>) {
        if decision > self.decision
            || (decision == self.decision && !matches!(self.cause, Cause::Rule(_)))
        {
            (self.decision, self.cause) = (decision, cause);
        }
    }
}
