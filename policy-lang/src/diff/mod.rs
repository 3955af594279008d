//! What one policy allows that another does not.
//!
//! Compiled rules are compared, so order, layout, names and lists make no difference. Where it is
//! not sure that one pattern covers another, it reports a difference: a loosening is never missed.

mod claim;
mod privileges;
mod sandboxes;
mod wrapping;

use self::claim::{Claim, claims, is_readonly_preset};
use self::privileges::{freed_variables, gains, lost_denials, standing};
use self::sandboxes::{gains_under_runners, gains_under_wrappers, is_freed, sandbox_gains};
use crate::decision::Decision;
use crate::error::LoadError;
use crate::grant::Places;
use crate::pattern::Reading;
use crate::policy::Policy;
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
            let covers =
                |it: &&Claim<'_>| it.includes(part) && it.includes_as(part, Reading::Narrow);
            let mut covering = other.iter().filter(covers);
            part.decision() < part.fallback(theirs)
                && !covering.any(|it| it.decision() <= part.decision())
        };
        let verb = match claim.decision() {
            Decision::Allow => "allows",
            _ => "lets an approver allow",
        };
        let fresh = claim.parts_that(is_new);
        loosenings.extend(fresh.iter().map(|it| format!("{has} {verb} {}", label(it))));
    }
    let gained = sandbox_gains((ours, &own), (theirs, &other)).into_iter();
    loosenings.extend(gained.map(|(it, gain)| format!("{has} lets {} {gain}", label(&it))));
    let gained = gains_under_wrappers((ours, &own), (theirs, &other)).into_iter();
    let gained = gained.chain(gains_under_runners((ours, &own), (theirs, &other)));
    loosenings.extend(gained.map(|it| format!("{has} lets {it}")));
    for claim in &other {
        // Whether its calls would now get a looser verdict, from the default or from a rule.
        let is_needed = || {
            let mut looser = own.iter().filter(|it| it.decision() < claim.decision());
            claim.fallback(ours) < claim.decision()
                || claim.denies_commands()
                || looser.any(|it| it.may_meet(claim, it.wrapping.may_nest_with(claim.wrapping)))
        };
        let is_lost = |part: &Claim<'_>| {
            let covers = |it: &Claim<'_>| it.decision() >= part.decision() && it.includes(part);
            part.decision() != Decision::Allow && !own.iter().any(covers) && is_needed()
        };
        let verb = match claim.decision() {
            Decision::Deny => "denies",
            _ => "asks about",
        };
        let lost = claim.parts_that(is_lost);
        loosenings.extend(lost.iter().map(|it| format!("{lacks} {verb} {it}")));
        let freed = claim.parts_that(|part| is_freed(part, (ours, &own), (theirs, &other)));
        loosenings.extend(
            freed
                .iter()
                .map(|it| format!("{lacks} narrows the sandbox of {}", label(it))),
        );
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
    let freed = freed_variables(ours, theirs).into_iter();
    loosenings.extend(freed.map(|it| format!("{has} lets any line set the variable \"{it}\"")));
    let granted = gains(&standing(ours), &standing(theirs)).into_iter();
    loosenings.extend(granted.map(|it| format!("{has} lets any call {it}")));
    loosenings
}

/// The preset `readonly` gets one line, since its hundred rules would bury the rest.
fn label(claim: &Claim<'_>) -> String {
    match is_readonly_preset(claim.head) {
        true => "the calls of the preset `readonly`".to_owned(),
        false => claim.to_string(),
    }
}
