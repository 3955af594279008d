//! A rule, taken apart into one claim for each of its patterns.

use std::fmt;
use std::sync::Arc;

use crate::decision::Decision;
use crate::grant::{Grant, PathPattern, name_matches};
use crate::host::HostPattern;
use crate::pattern::{Choice, CommandPattern, Matcher};
use crate::policy::Policy;
use crate::rules::{Head, Targets, ToolRule};

/// What one pattern of a rule says.
#[derive(Clone)]
pub(super) struct Claim<'p> {
    pub head: &'p Head,
    calls: Calls<'p>,
}

#[derive(Clone)]
enum Calls<'p> {
    /// The subject, and a matcher with one pattern at most.
    Commands(&'static str, Matcher),
    /// The rule, and the place of one of its patterns if it has any.
    Tool(&'p ToolRule, usize),
}

const ESCAPE: &str = "unsandboxed";
const EXEC: &str = "exec";

pub(super) fn claims(policy: &Policy) -> Vec<Claim<'_>> {
    let rules = &policy.compiled.rules;
    let mut claims = Vec::new();
    for (subject, rules) in [
        ("Bash", &rules.bash),
        (ESCAPE, &rules.unsandboxed),
        (EXEC, &*rules.exec),
    ] {
        for rule in rules.all() {
            let is_monitor = rule.only_monitor;
            let subject = if is_monitor { "Monitor" } else { subject };
            let patterns = &rule.matcher.patterns;
            claims.extend((0..patterns.len().max(1)).map(|at| Claim {
                head: &rule.head,
                calls: Calls::Commands(subject, narrowed(&rule.matcher, patterns.get(at).cloned())),
            }));
        }
    }
    for rule in &rules.tools {
        let count = match &rule.targets {
            Targets::Any => 0,
            Targets::Paths(patterns, _) => patterns.len(),
            Targets::Hosts(patterns, _) => patterns.len(),
        };
        claims.extend((0..count.max(1)).map(|at| Claim {
            head: &rule.head,
            calls: Calls::Tool(rule, at),
        }));
    }
    claims
}

fn narrowed(matcher: &Matcher, pattern: Option<CommandPattern>) -> Matcher {
    Matcher {
        patterns: pattern.into_iter().collect(),
        conditions: matcher.conditions.clone(),
    }
}

impl<'p> Claim<'p> {
    pub fn decision(&self) -> Decision {
        self.head.decision
    }

    pub fn sandbox<'a>(&self, policy: &'a Policy) -> &'a Arc<Grant> {
        policy.sandbox_at(self.head.sandbox)
    }

    /// What `policy` says of these calls if no rule matches them.
    pub fn fallback(&self, policy: &Policy) -> Decision {
        match (&self.calls, policy.default_decision().0) {
            (Calls::Commands(ESCAPE, _), _) | (Calls::Tool(..), Decision::Try) => Decision::Ask,
            (Calls::Commands(EXEC, _), _) => Decision::Allow,
            (_, default) => default,
        }
    }

    /// A `deny` of commands also forbids running them unsandboxed, which `default deny` does not.
    pub fn denies_commands(&self) -> bool {
        matches!(self.calls, Calls::Commands(..)) && self.decision() == Decision::Deny
    }

    /// Itself if `test` holds for each of its spellings; otherwise those for which it does.
    pub fn parts_that(&self, test: impl Fn(&Self) -> bool) -> Vec<Self> {
        let spellings = match &self.calls {
            Calls::Commands(subject, matcher) if !matcher.patterns.is_empty() => {
                let all = matcher.patterns.iter().flat_map(CommandPattern::spellings);
                let part = |pattern| Self {
                    head: self.head,
                    calls: Calls::Commands(subject, narrowed(matcher, Some(pattern))),
                };
                all.map(part).collect()
            }
            _ => vec![self.clone()],
        };
        let count = spellings.len();
        let parts: Vec<_> = spellings.into_iter().filter(test).collect();
        if parts.len() == count {
            vec![self.clone()]
        } else {
            parts
        }
    }

    /// Whether it surely speaks of every call that `other` does.
    pub fn includes(&self, other: &Claim<'_>) -> bool {
        match (&self.calls, &other.calls) {
            (Calls::Commands(own, outer), Calls::Commands(subject, inner)) => {
                let pattern = match inner.patterns.first() {
                    Some(pattern) => pattern,
                    None if outer.patterns.is_empty() => &CommandPattern::anything(),
                    None => return false,
                };
                (own == subject || (*own, *subject) == ("Bash", "Monitor"))
                    && outer.includes(pattern, &inner.conditions)
            }
            (Calls::Tool(outer, own), Calls::Tool(inner, at)) if outer.names(&inner.tool) => {
                match (&outer.targets, &inner.targets) {
                    (Targets::Paths(a, holes), Targets::Paths(b, gaps)) => {
                        covers((a.get(*own), holes), (b.get(*at), gaps))
                    }
                    (Targets::Hosts(a, holes), Targets::Hosts(b, gaps)) => {
                        covers((a.get(*own), holes), (b.get(*at), gaps))
                    }
                    (targets, _) => matches!(targets, Targets::Any),
                }
            }
            _ => false,
        }
    }

    /// Whether its commands may start any other, in a sandbox that can change something.
    pub fn may_wrap(&self, policy: &Policy) -> bool {
        let Calls::Commands(_, matcher) = &self.calls else {
            return false;
        };
        let programs = policy.programs();
        let starts =
            |name: &str| programs.get(name).starts_others() || programs.get(name).interprets;
        let wraps = |pattern: CommandPattern| {
            let name = pattern.program.first().and_then(Choice::exactly);
            let name = name.unwrap_or_default();
            let next = || pattern.arguments.first()?.choices().first()?.exactly();
            let inner = next().map(|word| format!("{name} {word}"));
            pattern.is_open_ended()
                && (!programs.knows(name) || starts(name) || inner.is_some_and(|it| starts(&it)))
        };
        let mut spellings = matcher.patterns.iter().flat_map(CommandPattern::spellings);
        self.sandbox(policy).can_change() && spellings.any(wraps)
    }

    /// Whether some call may match both.
    pub fn may_overlap(&self, other: &Claim<'_>) -> bool {
        match (&self.calls, &other.calls) {
            (Calls::Commands(own, a), Calls::Commands(subject, b)) => {
                let patterns = a.patterns.first().zip(b.patterns.first());
                (*own == ESCAPE || *subject != ESCAPE)
                    && patterns.is_none_or(|(a, b)| a.may_overlap(b))
            }
            (Calls::Tool(a, _), Calls::Tool(b, _)) => {
                a.tool.contains('*') || a.names(&b.tool) || b.binds(&a.tool)
            }
            _ => false,
        }
    }
}

/// A pattern for paths, hosts or variables.
pub(super) trait Pattern: fmt::Display + Sized {
    /// Whether it surely matches all that `other` does.
    const INCLUDES: fn(&Self, &Self) -> bool;

    fn is_in(&self, others: &[Self]) -> bool {
        others.iter().any(|other| Self::INCLUDES(other, self))
    }
}

impl Pattern for PathPattern {
    const INCLUDES: fn(&Self, &Self) -> bool = Self::includes;
}

impl Pattern for HostPattern {
    const INCLUDES: fn(&Self, &Self) -> bool = Self::includes;
}

impl Pattern for String {
    const INCLUDES: fn(&Self, &Self) -> bool = |outer, inner| name_matches(outer, inner);
}

/// Whether one pattern, less its exceptions, covers another, less its own. No pattern means all.
pub(super) fn covers<P: Pattern>(
    (outer, holes): (Option<&P>, &[P]),
    (inner, gaps): (Option<&P>, &[P]),
) -> bool {
    outer.is_none_or(|outer| inner.is_some_and(|inner| P::INCLUDES(outer, inner)))
        && holes.iter().all(|hole| hole.is_in(gaps))
}

/// A pattern and its exceptions, as a policy writes them, after a space.
pub(super) fn written<P: fmt::Display>(pattern: Option<&P>, except: &[P]) -> String {
    let except = except.iter().map(|it| format!(" except \"{it}\""));
    let pattern = pattern.map(|it| format!(" \"{it}\""));
    pattern.into_iter().chain(except).collect()
}

impl fmt::Display for Claim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.calls {
            Calls::Commands(subject, matcher) => match matcher.patterns.first() {
                Some(pattern) => write!(f, "{subject} {pattern}{}", matcher.conditions),
                None => write!(f, "any {subject} command{}", matcher.conditions),
            },
            Calls::Tool(ToolRule { tool, targets, .. }, at) => match targets {
                Targets::Any => f.write_str(tool),
                Targets::Paths(all, except) => write!(f, "{tool}{}", written(all.get(*at), except)),
                Targets::Hosts(all, except) => write!(f, "{tool}{}", written(all.get(*at), except)),
            },
        }
    }
}
