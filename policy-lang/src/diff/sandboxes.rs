//! What the calls that both policies let run gain in their sandboxes.
//!
//! A call gets the union of the sandboxes of the rules that match it, or else `workspace`. So each of
//! our claims is compared on its own, and again where it overlaps each of theirs.

use super::claim::Claim;
use super::privileges::{gains, stated};
use crate::decision::Decision;
use crate::grant::{Base, Grant, Limits, Secret};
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
    let covering = claims.iter().filter(covers);
    covering.fold(None, |all, it| {
        unite(&all, &Some((it.decision(), sandbox_of(policy, it).clone())))
    })
}

fn sandbox_of<'p>(policy: &'p Policy, claim: &Claim<'_>) -> &'p Grant {
    policy.sandbox_at(claim.head.sandbox)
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
    let commands = running(theirs).filter(|it| it.tool().is_none());
    let mut limits: Vec<_> = commands.map(|it| sandbox_of(theirs.0, it).limits).collect();
    limits.dedup();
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
        if !is_new && part.tool().is_none() {
            let before = before.map(|it| it.1.limits).unwrap_or_default();
            let raised = raises(sandbox_of(ours.0, part).limits, before, &limits);
            found.extend(raised.map(|it| (part.clone(), it)));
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

/// A line gets the highest limit that any of its commands states. So one that is stated `now`, and
/// was not `before`, raises those of `others` that are lower.
fn raises(now: Limits, before: Limits, others: &[Limits]) -> impl Iterator<Item = String> {
    let new = std::iter::zip(stated(now), stated(before)).filter(|(_, was)| was.1.is_none());
    new.filter_map(|((name, amount), _)| {
        let mut others = others.iter().flat_map(|it| stated(*it));
        let is_raised = others.any(|(its, it)| its == name && it.is_some() && it < amount);
        is_raised.then(|| format!("raise the limit on {name} of another command in its line"))
    })
}

/// What commands gain when a new rule for a wrapper takes the place of their allows, and so of the
/// restrictions in those allows' sandboxes.
pub(super) fn gains_under_wrappers(ours: Side<'_>, theirs: Side<'_>) -> Vec<String> {
    // A wrapper that is newly allowed is listed as that.
    let is_new = |part: &Claim<'_>| {
        let covers = |it: &Claim<'_>| {
            it.may_displace()
                && it.wrapping.reaches_as_far(part.wrapping)
                && it.includes_as(part, Reading::Narrow)
        };
        let could_run = part.decision() >= part.fallback(theirs.0) || terms(theirs, part).is_some();
        could_run && !theirs.1.iter().any(covers)
    };
    let is_displaced = |it: &&Claim<'_>| {
        it.gives_sandbox() && it.decision() == Decision::Allow && it.tool().is_none()
    };
    let (usual, mut found) = (theirs.0.sandbox_at(WORKSPACE), Vec::new());
    let wrappers = ours.1.iter().filter(|it| it.may_displace());
    for wrapper in wrappers.flat_map(|it| it.parts_that(is_new)) {
        let own = sandbox_of(ours.0, &wrapper);
        let all = terms(ours, &wrapper).map_or_else(|| own.clone(), |it| it.1);
        let beyond = |before| gained(&wrapper, ours.0, [own, &all], before);
        let listed = beyond(Grant::clone(usual));
        for command in theirs.1.iter().filter(is_displaced) {
            let more = beyond(sandbox_of(theirs.0, command).union(usual)).into_iter();
            let more = more.filter(|it| !listed.contains(it));
            found.extend(more.map(|it| format!("{command} {it}, when started by {wrapper}")));
        }
    }
    found
}

/// Under a runner such as `uv run`, an allow counts only if its sandbox can change something.
fn holds_under_runners(policy: &Policy, claim: &Claim<'_>) -> bool {
    claim.decision() != Decision::Allow
        || claim.tool().is_some()
        || sandbox_of(policy, claim).can_change()
}

/// [`sandbox_gains`] under a runner, where the limit of an allow that does not count may be missed.
pub(super) fn gains_under_runners(ours: Side<'_>, theirs: Side<'_>) -> Vec<String> {
    let is_limited = |it: &Claim<'_>| sandbox_of(ours.0, it).limits != Limits::default();
    if !ours
        .1
        .iter()
        .any(|it| is_limited(it) && !holds_under_runners(ours.0, it))
    {
        return Vec::new();
    }
    let (mut own, mut other) = (ours.1.to_vec(), theirs.1.to_vec());
    own.retain(|it| holds_under_runners(ours.0, it));
    other.retain(|it| holds_under_runners(theirs.0, it));
    let gained = sandbox_gains((ours.0, &own), (theirs.0, &other)).into_iter();
    gained.map(|(it, gain)| format!("{it} {gain}")).collect()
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
    gained(claim, ours, [sandbox_of(ours, claim), &now], before)
}

/// What the sandbox `own` gives that `before` did not, to calls that have the union `all`.
fn gained(
    claim: &Claim<'_>,
    ours: &Policy,
    [own, all]: [&Grant; 2],
    mut before: Grant,
) -> Vec<String> {
    // What other rules grant is listed under them, but their restrictions hold here too.
    let mut now = Grant {
        limits: all.limits,
        only: all.only.clone(),
        held: all.held.clone(),
        ..own.clone()
    };
    let was_hidden = |it: &&Secret| before.secrets.iter().any(|old| old.name == it.name);
    let hidden = all.secrets.iter().filter(was_hidden).cloned();
    now.secrets.extend(hidden);
    // The hosts of `grant` statements are only for calls that hold no credentials.
    for (holds, grant) in [
        (all.holds_credentials(), &mut now),
        (before.holds_credentials(), &mut before),
    ] {
        grant.net.extend(
            ours.compiled
                .rules
                .standing
                .net
                .iter()
                .filter(|_| !holds)
                .cloned(),
        );
    }
    gains(&usable(claim, now), &usable(claim, before))
}

/// Whether calls that `theirs` holds to a narrow sandbox get `workspace` from our default.
pub(super) fn is_freed(calls: &Claim<'_>, ours: Side<'_>, theirs: Side<'_>) -> bool {
    // Even under `default deny`, they may run by a wrapper's rule, or by an ask in its broad reading.
    let may_ask = |it: &Claim<'_>| {
        (it.decision() == Decision::Ask && it.may_meet(calls, false))
            || (calls.decision() == Decision::Ask && it.may_displace())
    };
    let is = match calls.fallback(ours.0) {
        Decision::Deny if calls.tool().is_none() && ours.1.iter().any(may_ask) => Decision::Ask,
        default => default,
    };
    if !calls.gives_sandbox() || is == Decision::Deny || is < calls.decision() {
        return false;
    }
    let still_holds = |it: &Claim<'_>| {
        it.includes_as(calls, Reading::Narrow)
            && (holds_under_runners(ours.0, it) || !holds_under_runners(theirs.0, calls))
    };
    let usual = ours.0.sandbox_at(WORKSPACE);
    let is_wider = |(_, before): (_, Grant)| {
        // An approver expects a call to write the workspace, but not to lose its limits.
        let before = if is == calls.decision() {
            before
        } else {
            before.union(usual)
        };
        !gained(calls, ours.0, [usual, usual], before).is_empty()
    };
    !ours.1.iter().any(still_holds) && terms(theirs, calls).is_some_and(is_wider)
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
