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
    let given = |it: &Claim<'_>| {
        (
            it.decision(),
            Grant::clone(policy.sandbox_at(it.head.sandbox)),
        )
    };
    claims
        .iter()
        .filter(covers)
        .map(given)
        .reduce(|a, b| unite(&a, &b))
}

fn unite(a: &(Decision, Grant), b: &(Decision, Grant)) -> (Decision, Grant) {
    (a.0.max(b.0), a.1.union(&b.1))
}

/// Each thing that some calls can do under `ours` and could not under `theirs`.
pub(super) fn sandbox_gains<'a>(ours: Side<'a>, theirs: Side<'a>) -> Vec<(Claim<'a>, String)> {
    let running = |(_, claims): Side<'a>| claims.iter().filter(|it| it.gives_sandbox());
    let both = |calls: &Claim<'_>| [terms(ours, calls), terms(theirs, calls)];
    let spelled = |claim: &'a Claim<'a>| {
        let parts = claim.spellings().into_iter().map(|it| (both(&it), it));
        (claim, parts.collect::<Vec<_>>())
    };
    let others: Vec<_> = running(theirs).map(spelled).collect();
    let usual = theirs.0.sandbox_at(WORKSPACE);
    let compare = |claim: &Claim<'_>, [now, before]: [Terms; 2]| {
        let Some((is, now)) = now else {
            return Vec::new();
        };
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
            ..Grant::clone(ours.0.sandbox_at(claim.head.sandbox))
        };
        gains(&usable(claim, now), &usable(claim, before))
    };
    let of = |part: &Claim<'a>| {
        let alone = both(part);
        let mut found = Vec::from_iter(
            compare(part, alone.clone())
                .into_iter()
                .map(|it| (part.clone(), it)),
        );
        let meets = |other: &Claim<'_>| {
            part.may_meet(
                other,
                part.wrapping.needs_no_rule || other.wrapping.needs_no_rule,
            )
        };
        let near = others.iter().filter(|it| meets(it.0)).flat_map(|it| &it.1);
        for (terms, other) in near.filter(|it| meets(&it.1)) {
            let united = std::array::from_fn(|side| {
                let each = [alone.get(side), terms.get(side)]
                    .into_iter()
                    .flatten()
                    .flatten();
                each.cloned().reduce(|a, b| unite(&a, &b))
            });
            let calls = if part.includes_as(other, Reading::Narrow) {
                other
            } else {
                part
            };
            found.extend(
                compare(part, united)
                    .into_iter()
                    .map(|it| (calls.clone(), it)),
            );
        }
        found
    };
    let changed = running(ours).flat_map(|claim| claim.parts_that(|part| !of(part).is_empty()));
    // A gain is listed only for the widest calls that have it.
    let mut widest: Vec<(Claim<'_>, String)> = Vec::new();
    for (calls, gain) in changed.flat_map(|part| of(&part)) {
        if !widest
            .iter()
            .any(|it| it.1 == gain && it.0.includes_as(&calls, Reading::Narrow))
        {
            widest.retain(|it| it.1 != gain || !calls.includes_as(&it.0, Reading::Narrow));
            widest.push((calls, gain));
        }
    }
    widest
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
