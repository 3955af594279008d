//! What one policy allows that another does not.
//!
//! Compiled rules are compared, so order, layout, names and lists make no difference. Where it is
//! not sure that one pattern covers another, it reports a difference: a loosening is never missed.

mod claim;
mod privileges;

use self::claim::{Claim, claims};
use self::privileges::{gains, lost_denials, standing};
use crate::decision::Decision;
use crate::error::LoadError;
use crate::grant::{Grant, Places};
use crate::policy::Policy;
use crate::rules::WORKSPACE;
use crate::source::{Source, Sources};

/// The difference between two policies, in words.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Diff {
    /// What the new one allows and the old one did not.
    pub looser: Vec<String>,
    /// What the old one allowed and the new one does not.
    pub stricter: Vec<String>,
}

impl Diff {
    /// Compares two compiled policies.
    pub fn between(old: &Policy, new: &Policy) -> Self {
        let mut diff = Self::default();
        diff.add(old, new);
        diff
    }

    /// Compares two files both as `--policy` reads them, and as layers over the built-in one.
    pub fn of_files(old: &Source, new: &Source, places: &Places) -> Result<Self, LoadError> {
        let mut diff = Self::default();
        for below in [None, Some(Source::embedded())] {
            let load = |source: &Source| {
                Policy::load(&Sources {
                    layers: below.iter().chain([source]).cloned().collect(),
                    ..Sources::single("", places.clone())
                })
            };
            diff.add(&load(old)?, &load(new)?);
        }
        Ok(diff)
    }

    fn add(&mut self, old: &Policy, new: &Policy) {
        let looser = loosenings(new, old, "now", "no longer");
        let stricter = loosenings(old, new, "no longer", "now");

        let (was, is) = (old.default_decision().0, new.default_decision().0);
        let default = format!("the default is now `{is}`, for every call that no rule matches");
        let (down, up) = (
            (is < was).then(|| default.clone()),
            (is > was).then_some(default),
        );
        // A fact can hide a command from a denial, or show it, so any change counts as a loosening.
        let (before, after) = (&old.compiled.declarations, &new.compiled.declarations);
        let added = after.iter().filter(|it| !before.contains(it));
        let removed = before.iter().filter(|it| !after.contains(it));
        let facts = added
            .map(|it| format!("now has `{it}`"))
            .chain(removed.map(|it| format!("no longer has `{it}`")));
        let looser = down.into_iter().chain(looser).chain(facts);
        extend(&mut self.looser, looser);
        extend(&mut self.stricter, up.into_iter().chain(stricter));
    }
}

fn extend(list: &mut Vec<String>, more: impl Iterator<Item = String>) {
    let mut seen: rustc_hash::FxHashSet<_> = list.iter().cloned().collect();
    list.extend(more.filter(|line| seen.insert(line.clone())));
}

/// The ways in which `ours` is looser than `theirs`. `has` goes before what only `ours` permits,
/// and `lacks` before a restriction that only `theirs` has.
fn loosenings(ours: &Policy, theirs: &Policy, has: &str, lacks: &str) -> Vec<String> {
    let (own, other) = (claims(ours), claims(theirs));
    let mut loosenings = Vec::new();
    for claim in own.iter().filter(|it| it.decision() != Decision::Deny) {
        let is_new = |part: &Claim<'_>| {
            let mut covering = other.iter().filter(|it| it.includes(part));
            part.decision() < part.fallback(theirs)
                && !covering.any(|it| it.decision() <= part.decision())
        };
        let verb = match claim.decision() {
            Decision::Allow => "allows",
            _ => "lets an approver allow",
        };
        let fresh = claim.parts_that(is_new);
        // The preset `readonly` gets one line, since its hundred rules would bury the rest.
        let only_reads = &*claim.head.rule.file == "preset readonly";
        loosenings.extend(fresh.iter().map(|part| match only_reads {
            true => format!("{has} allows the calls of the preset `readonly`"),
            false => format!("{has} {verb} {part}"),
        }));
        for (subject, gain) in sandbox_gains(claim, (ours, &own), (theirs, &other), &fresh) {
            loosenings.push(format!("{has} lets {subject} {gain}"));
        }
    }
    for claim in &other {
        let is_lost = |part: &Claim<'_>| {
            let mut covering = own.iter().filter(|it| it.includes(part));
            let mut looser = own.iter().filter(|it| it.decision() < part.decision());
            !covering.any(|it| it.decision() >= part.decision())
                && (part.fallback(ours) < part.decision()
                    || part.denies_commands()
                    || looser.any(|it| it.may_overlap(part) || it.may_wrap(ours)))
        };
        // Without its rule, a call that was held to a narrow sandbox runs in `workspace`.
        let is_freed = |part: &Claim<'_>| {
            part.fallback(ours) == Decision::Allow
                && !own.iter().any(|it| it.includes(part))
                && !gains(ours.sandbox_at(WORKSPACE), part.sandbox(theirs)).is_empty()
        };
        let (verb, parts) = match claim.decision() {
            Decision::Deny => ("denies", claim.parts_that(is_lost)),
            Decision::Allow => ("narrows the sandbox of", claim.parts_that(is_freed)),
            _ => ("asks about", claim.parts_that(is_lost)),
        };
        loosenings.extend(parts.iter().map(|it| format!("{lacks} {verb} {it}")));
    }
    // A sandbox that no rule names may still be an MCP server's, through `config.toml`.
    for (place, sandbox) in ours.compiled.sandboxes.iter().enumerate() {
        let is_unused = !own.iter().any(|claim| claim.head.sandbox == place);
        if let Some(before) = theirs.sandbox(&sandbox.name).filter(|_| is_unused) {
            let name = &sandbox.name;
            let gained = gains(sandbox, &before).into_iter();
            loosenings.extend(gained.map(|it| format!("{has} lets the sandbox `{name}` {it}")));
        }
    }
    let lost = lost_denials(ours, theirs).into_iter();
    loosenings.extend(lost.map(|it| format!("{lacks} denies {it}")));
    let granted = gains(&standing(ours), &standing(theirs)).into_iter();
    loosenings.extend(granted.map(|it| format!("{has} lets any call {it}")));
    loosenings
}

/// What a claim's calls can do in its sandbox that they could not under the other policy.
fn sandbox_gains(
    claim: &Claim<'_>,
    (ours, own): (&Policy, &[Claim<'_>]),
    (theirs, other): (&Policy, &[Claim<'_>]),
    fresh: &[Claim<'_>],
) -> Vec<(String, String)> {
    let united = |claims: &[Claim<'_>], policy, part: &Claim<'_>| {
        let covering = claims
            .iter()
            .filter(|it| it.decision() != Decision::Deny && it.includes(part));
        covering
            .map(|it| Grant::clone(it.sandbox(policy)))
            .reduce(|a, b| a.union(&b))
    };
    let of = |part: &Claim<'_>| {
        let before = united(other, theirs, part);
        let mut sandbox = Grant::clone(claim.sandbox(ours));
        // Another rule for the same call may state a limit that this one leaves out.
        sandbox.limits = united(own, ours, part).map_or(sandbox.limits, |it| it.limits);
        // For a newly allowed call, only what it gets beyond `workspace` is worth listing.
        let is_fresh = fresh.iter().any(|it| it.includes(part));
        let usual = theirs.sandbox_at(WORKSPACE);
        let before = before.map_or_else(
            || Grant::clone(usual),
            |it| if is_fresh { it.union(usual) } else { it },
        );
        gains(&sandbox, &before)
    };
    let parts = claim.parts_that(|part| !of(part).is_empty());
    let named = |part: &Claim<'_>| std::iter::repeat(part.to_string()).zip(of(part));
    parts.iter().flat_map(named).collect()
}
