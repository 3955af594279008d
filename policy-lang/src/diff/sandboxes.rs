//! What the calls that both policies let run gain in their sandboxes.
//!
//! A call gets the union of the sandboxes of the rules that match it, or else `workspace`. So each of
//! our claims is compared on its own, and again where it overlaps each of theirs.

use super::claim::Claim;
use super::privileges::gains;
use crate::decision::Decision;
use crate::grant::{Base, Grant, Limits};
use crate::pattern::Reading;
use crate::policy::Policy;
use crate::rules::WORKSPACE;
use crate::tools::{Effect, ToolSpec};

/// A policy and its claims.
pub(super) type Side<'a> = (&'a Policy, &'a [Claim<'a>]);

/// The verdict and the sandbox that rules give to all of some calls, if any rule covers them all.
type Terms = Option<(Decision, Grant)>;

fn terms((policy, claims): Side<'_>, calls: &Claim<'_>) -> Terms {
    let covers = |it: &&Claim<'_>| it.gives_sandbox() && it.includes_as(calls, Reading::Narrow);
    let sandbox = |it: &Claim<'_>| Grant::clone(policy.sandbox_at(it.head.sandbox));
    let covering = claims.iter().filter(covers);
    covering.fold(None, |all, it| {
        unite(&all, &Some((it.decision(), sandbox(it))))
    })
}

fn unite(one: &Terms, other: &Terms) -> Terms {
    match (one, other) {
        (Some(a), Some(b)) => Some((a.0.max(b.0), a.1.union(&b.1))),
        _ => one.as_ref().or(other.as_ref()).cloned(),
    }
}

/// Each thing that some calls can do under `ours` and could not under `theirs`.
pub(super) fn sandbox_gains<'a>(ours: Side<'a>, theirs: Side<'a>) -> Vec<(Claim<'a>, String)> {
    let running = |(_, claims): Side<'a>| claims.iter().filter(|it| it.gives_sandbox());
    let with_terms = |it: Claim<'a>| (terms(ours, &it), terms(theirs, &it), it);
    // Grouped by claim, so that one test can rule out all of its spellings.
    let spelled = |it: &'a Claim<'a>| (it, it.spellings().into_iter().map(with_terms).collect());
    let others: Vec<(_, Vec<_>)> = running(theirs).map(spelled).collect();
    let of = |part: &Claim<'a>| {
        let mut found = Vec::new();
        let mut add = |calls: &Claim<'a>, now, before| {
            let gained = compare(part, (ours.0, now), (theirs.0, before));
            found.extend(gained.into_iter().map(|it| (calls.clone(), it)));
        };
        let (now, before) = (terms(ours, part), terms(theirs, part));
        add(part, now.clone(), before.clone());
        // Calls that are newly allowed are listed as that, whatever they overlap.
        let is_new = before.is_none() && part.decision() < part.fallback(theirs.0);
        let meets = |other: &Claim<'_>| {
            let is_nested = part.wrapping.needs_no_rule || other.wrapping.needs_no_rule;
            !is_new && part.may_meet(other, is_nested)
        };
        let near = others.iter().filter(|it| meets(it.0)).flat_map(|it| &it.1);
        for (its_now, its_before, other) in near.filter(|it| meets(&it.2)) {
            let is_inside = part.includes_as(other, Reading::Narrow);
            let calls = if is_inside { other } else { part };
            add(calls, unite(&now, its_now), unite(&before, its_before));
        }
        found
    };
    let changed = running(ours).flat_map(|claim| claim.parts_that(|part| !of(part).is_empty()));
    // A gain is listed only for the widest calls that have it.
    let includes = |a: &Claim<'_>, b: &Claim<'_>| a.includes_as(b, Reading::Narrow);
    let mut widest: Vec<(Claim<'_>, String)> = Vec::new();
    for (calls, gain) in changed.flat_map(|part| of(&part)) {
        let is_listed = |it: &(Claim<'_>, String)| it.1 == gain && includes(&it.0, &calls);
        if !widest.iter().any(is_listed) {
            widest.retain(|it| it.1 != gain || !includes(&calls, &it.0));
            widest.push((calls, gain));
        }
    }
    widest
}

/// What one of our claims gives to calls that have these terms under each policy.
fn compare(
    claim: &Claim<'_>,
    (ours, now): (&Policy, Terms),
    (theirs, before): (&Policy, Terms),
) -> Vec<String> {
    let Some((is, now)) = now else {
        return Vec::new();
    };
    let usual = theirs.sandbox_at(WORKSPACE);
    let before = match before {
        Some((was, before)) if was == is => before,
        // Where the verdict changes too, only what is beyond `workspace` is worth listing.
        Some((_, before)) => before.union(usual),
        None => Grant::clone(usual),
    };
    // What other rules grant is listed under them, but their restrictions hold here too.
    let now = Grant {
        limits: now.limits,
        only: now.only,
        held: now.held,
        ..Grant::clone(ours.sandbox_at(claim.head.sandbox))
    };
    gains(&usable(claim, now), &usable(claim, before))
}

/// Whether calls that `theirs` holds to a narrow sandbox get the same verdict, and `workspace`, from our default.
pub(super) fn is_freed(calls: &Claim<'_>, ours: Side<'_>, theirs: Side<'_>) -> bool {
    let usual = || usable(calls, Grant::clone(ours.0.sandbox_at(WORKSPACE)));
    calls.gives_sandbox()
        && calls.fallback(ours.0) == calls.decision()
        && !ours
            .1
            .iter()
            .any(|it| it.includes_as(calls, Reading::Narrow))
        && terms(theirs, calls)
            .is_some_and(|(_, before)| !gains(&usual(), &usable(calls, before)).is_empty())
}

/// As much of a sandbox as the claim's tool can use, with that tool's default limits.
fn usable(claim: &Claim<'_>, mut grant: Grant) -> Grant {
    let Some(tool) = claim.tool() else {
        return grant;
    };
    grant.limits.time.get_or_insert(Limits::TOOL_TIME);
    grant.limits.output.get_or_insert(Limits::PLUGIN_OUTPUT);
    let net = match ToolSpec::built_in(tool).map(|it| it.effect) {
        Some(Effect::Reads | Effect::ChangesMode) => Vec::new(),
        Some(Effect::Fetches) => grant.net,
        _ => return grant,
    };
    Grant {
        read: [grant.read, grant.write].concat(),
        net,
        only: grant.only,
        limits: grant.limits,
        ..Grant::builtin(Base::Readonly, grant.places, grant.denials)
    }
}
