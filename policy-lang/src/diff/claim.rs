//! A rule, taken apart into one claim for each of its patterns.

use std::fmt;

use super::wrapping::Wrapping;
use crate::decision::Decision;
use crate::grant::{PathPattern, name_matches};
use crate::host::HostPattern;
use crate::pattern::{CommandPattern, Matcher, Reading};
use crate::policy::Policy;
use crate::rules::{Head, Targets, ToolRule};
use crate::source::Layer;
use crate::tools::MCP_PREFIX;

/// What one pattern of a rule says.
#[derive(Clone)]
pub(super) struct Claim<'p> {
    pub head: &'p Head,
    calls: Calls<'p>,
    pub wrapping: Wrapping,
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
                // The preset is made of commands that start no others.
                wrapping: match patterns.get(at).filter(|_| !is_readonly_preset(&rule.head)) {
                    Some(pattern) => Wrapping::of(pattern, policy),
                    None => Wrapping::default(),
                },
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
            wrapping: Wrapping::default(),
        }));
    }
    claims
}

pub(super) fn is_readonly_preset(head: &Head) -> bool {
    &*head.rule.file == "preset readonly"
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

    /// The tool that it is about, unless that takes a command.
    pub fn tool(&self) -> Option<&str> {
        match self.calls {
            Calls::Commands(..) => None,
            Calls::Tool(rule, _) => Some(&rule.tool),
        }
    }

    /// Whether it lets its calls run, and in a sandbox.
    pub fn gives_sandbox(&self) -> bool {
        self.decision() != Decision::Deny && !matches!(self.calls, Calls::Commands(ESCAPE, _))
    }

    /// Whether it may cover a wrapper, whose command then runs in its sandbox and not in that of its own allow.
    pub fn may_displace(&self) -> bool {
        let is_for_all = matches!(&self.calls, Calls::Commands(_, it) if it.patterns.is_empty());
        self.gives_sandbox()
            && self.head.layer != Layer::Untrusted
            && (is_for_all || self.wrapping.displaces)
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

    /// One claim for each combination of its alternatives.
    pub fn spellings(&self) -> Vec<Self> {
        match &self.calls {
            Calls::Commands(subject, matcher) if !matcher.patterns.is_empty() => {
                let all = matcher.patterns.iter().flat_map(CommandPattern::spellings);
                let part = |pattern| Self {
                    calls: Calls::Commands(subject, narrowed(matcher, Some(pattern))),
                    ..*self
                };
                all.map(part).collect()
            }
            _ => vec![self.clone()],
        }
    }

    /// Itself if `test` holds for each of its spellings; otherwise those for which it does.
    pub fn parts_that(&self, test: impl Fn(&Self) -> bool) -> Vec<Self> {
        let spellings = self.spellings();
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
        let is_broad = |it: &Claim<'_>| it.decision() != Decision::Allow;
        match (&self.calls, &other.calls) {
            (Calls::Commands(..), _) if is_broad(other) => {
                is_broad(self) && self.includes_as(other, Reading::Broad)
            }
            // `ask Read` binds Grep too, as does a `deny Read` that has a path.
            (Calls::Tool(outer, _), Calls::Tool(inner, _))
                if inner.binds("Grep") && !outer.binds("Grep") =>
            {
                let has_path = matches!(&outer.targets, Targets::Paths(all, _) if !all.is_empty());
                self.decision() == Decision::Deny
                    && has_path
                    && self.includes_as(other, Reading::Broad)
            }
            _ => self.includes_as(other, Reading::Narrow),
        }
    }

    /// The same, with both read in one way.
    pub fn includes_as(&self, other: &Claim<'_>, reading: Reading) -> bool {
        match (&self.calls, &other.calls) {
            (Calls::Commands(own, outer), Calls::Commands(subject, inner)) => {
                let mut spellings = outer.patterns.iter().flat_map(CommandPattern::spellings);
                (own == subject || (*own, *subject) == ("Bash", "Monitor"))
                    && outer.includes(inner, reading)
                    && (reading == Reading::Broad
                        || (outer.patterns.is_empty() && outer.conditions.is_empty())
                        || self.wrapping.reaches_as_far(other.wrapping)
                        || spellings.any(|it| inner.patterns.contains(&it)))
            }
            (Calls::Tool(outer, own), Calls::Tool(inner, at))
                if outer.names(&any_tool(&inner.tool)) =>
            {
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

    /// Whether `other` may have a say in one of its calls. With `is_nested`, one's command may
    /// stand inside the other's.
    pub fn may_meet(&self, other: &Claim<'_>, is_nested: bool) -> bool {
        match (&self.calls, &other.calls) {
            (Calls::Commands(own, a), Calls::Commands(subject, b)) => {
                (*own == ESCAPE || *subject != ESCAPE) && (is_nested || a.may_overlap(b))
            }
            (Calls::Tool(a, _), Calls::Tool(b, _)) => {
                let reaches = |a: &ToolRule, b: &ToolRule| match a.tool.split_once('*') {
                    Some((start, _)) => start.starts_with(&b.tool) || b.tool.starts_with(start),
                    None => a.binds(&b.tool),
                };
                reaches(a, b) || reaches(b, a)
            }
            _ => false,
        }
    }
}

/// A name that only a rule for all the tools that `name` covers can match. Only a `*` matches a NUL.
fn any_tool(name: &str) -> String {
    let is_server = name
        .strip_prefix(MCP_PREFIX)
        .is_some_and(|rest| !rest.contains("__") && !rest.contains('*'));
    name.replace('*', "\0") + if is_server { "__\0" } else { "" }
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
