//! What a policy answers.

use std::sync::Arc;

use crate::decision::{Decision, Rule};
use crate::grant::Grant;

/// A decision, with its cause and the terms on which the call may run.
#[derive(Clone, Debug)]
#[must_use]
pub struct Verdict {
    /// What to do.
    pub decision: Decision,
    /// What kind of thing decided.
    pub basis: Basis,
    /// The statement that decided, if one did.
    pub rule: Option<Rule>,
    /// Why, in a sentence for a person or a model. It includes the rule's `because`.
    pub reason: String,
    /// The sandbox of an allowed or approved run. A trial runs in [`Policy::readonly`] instead.
    ///
    /// [`Policy::readonly`]: crate::Policy::readonly
    pub grant: Arc<Grant>,
}

/// What decided a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Basis {
    /// A rule with this decision. The verdict may differ: a `deny` that only might match gives `ask`.
    Rule(Decision),
    /// The policy's default, because no rule matches the call.
    Default,
    /// Something that holds under any policy, such as a protected path or `--read-only`.
    BuiltIn,
}

impl Verdict {
    /// A denial that comes from no rule.
    pub fn denial(reason: String, grant: Arc<Grant>) -> Self {
        Self {
            decision: Decision::Deny,
            basis: Basis::BuiltIn,
            rule: None,
            reason,
            grant,
        }
    }

    /// Turns this verdict into a denial. `rule` must be a `deny`; with `None`, the denial is built in.
    pub fn overrule(&mut self, rule: Option<Rule>, reason: String) {
        self.basis = rule
            .as_ref()
            .map_or(Basis::BuiltIn, |_| Basis::Rule(Decision::Deny));
        (self.decision, self.rule, self.reason) = (Decision::Deny, rule, reason);
    }

    /// Whether a rule gives exactly this decision.
    pub fn is_explicit(&self) -> bool {
        self.basis == Basis::Rule(self.decision)
    }
}
