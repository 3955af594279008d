//! Widens a request for approval to everything that the call is known to need, so that one yes lets it
//! work. A call that no approval could help is denied without asking.

use std::path::Path;
use std::sync::Arc;

use toolgate_policy::grant::Ruling;
use toolgate_policy::{Access, Decision, HostPattern, Permissions};
use toolgate_sandboxes::{Op, Refusal};

use super::deny::Step;
use super::state::CallState;
use crate::audit::{Decider, Kind};
use crate::judge::sentence;
use crate::subject::Subject;

/// Decides a call whose trial needed more than `readonly`: a `grant` statement allows it, or it must be
/// asked about.
pub(super) fn escalate_trial(state: &mut CallState, refused: Vec<Refusal>) -> Step<()> {
    let stops = |refusal: &&Refusal| !matches!(refusal.op, Op::Read | Op::Exec);
    let targets = |op| {
        let of_kind = refused.iter().filter(|it| it.op == op);
        of_kind.map(|it| it.target.clone()).collect()
    };
    let mut wanted = Permissions {
        write: targets(Op::Write),
        net: targets(Op::Connect),
        ..Permissions::default()
    };
    let need = match refused.iter().find(stops) {
        Some(it) if it.op == Op::Connect => format!("connect to {}", it.target),
        Some(it) => format!("{} {}", it.op, it.target),
        None => "do more than read".into(),
    };
    let tried = format!("{} Tried in `readonly`,", sentence(&state.reason));
    state.refused = refused;
    state.ruling.wanted = Some(wanted.clone());
    let (policy, cwd) = (&state.judge.policy, &state.call.cwd);
    // A matching `grant` statement adds only what the trial wanted, to the trial's own sandbox.
    if let Some(grant) = policy.standing_grant(&policy.trial(), &wanted, cwd)
        && !wanted.is_empty()
    {
        state.ruling.verdict.grant = grant;
        let reason = format!("{tried} it went to {need}, which a `grant` statement gives.");
        state.set_decision(Decision::Allow, Decider::Rule, reason);
        return Ok(());
    }
    let reason = format!("{tried} it was stopped, having changed nothing, when it went to {need}.");
    state.set_decision(Decision::Ask, Decider::Rule, reason);
    if state.judge.policy.is_read_only() {
        let reason = format!("{} This session only reads.", state.reason);
        return Err(state.deny(Decider::Rule, reason));
    }
    let sandbox = state.judge.reader();
    wanted
        .write
        .retain(|path| !sandbox.is_host_cache(path.as_ref()));
    widen(state, &wanted)
}

/// Adds to the request the files outside its sandbox that a command redirects output to.
pub(super) fn add_redirections(state: &mut CallState) -> Step<()> {
    let (Subject::Line { text, .. }, Kind::Call) = (&state.ruling.subject, state.ruling.kind)
    else {
        return Ok(());
    };
    let paths = state.judge.policy.redirected_writes(text, &state.call.cwd);
    let needs = Permissions {
        write: paths.iter().map(|it| it.display().to_string()).collect(),
        ..Permissions::default()
    };
    widen(state, &needs)
}

/// Turns the request into a grant request, if the call's sandbox lacks some of `needs`.
fn widen(state: &mut CallState, needs: &Permissions) -> Step<()> {
    let grant = Arc::clone(&state.ruling.verdict.grant);
    let sandbox = state.judge.reader_for(&grant);
    let futile = |why: String| {
        let reason = sentence(&state.reason) + " No approval would let it: " + &why;
        state.deny(Decider::Engine, reason)
    };
    let mut lacking = Permissions::default();
    for path in &needs.write {
        let judged = sandbox.judge_for_tool(path.as_ref(), Access::Write);
        match (judged, grant.path(path.as_ref(), Access::Write)) {
            (Ok(()), _) => {}
            (Err(refusal), Ruling::Unmentioned) if refusal.grantable => {
                lacking.write.push(path.clone())
            }
            // Approval can still help: the content may pass vetting, or the change may be held and then
            // accepted.
            (Err(_), Ruling::Granted | Ruling::Protected(_)) => {}
            (Err(refusal), _) => return Err(futile(refusal.to_string())),
        }
    }
    for target in &needs.net {
        let path = Path::new(target);
        if let Ok(host) = HostPattern::parse(target) {
            if !grant.net.iter().any(|it| it.includes(&host)) {
                lacking.net.push(target.clone());
            }
        } else if path.is_absolute() {
            // A socket in a place that the sandbox can write may be the session's own, which needs no grant.
            let may_reach = grant.sockets.iter().any(|it| it.matches(path))
                || sandbox.judge(path, Access::Write).is_ok();
            if !may_reach {
                let name = &grant.name;
                return Err(futile(format!("`{name}` has no `socket` grant for it")));
            }
        }
    }
    if lacking.is_empty() {
        return Ok(());
    }
    let (policy, cwd) = (&state.judge.policy, &state.call.cwd);
    let wider = policy.decide_grant(&grant, &lacking, cwd);
    if wider.decision == Decision::Deny {
        let is_local = |target: &String| {
            let host = HostPattern::parse(target).ok().and_then(|it| it.literal());
            host.is_some_and(|(host, _)| host.is_loopback())
        };
        // A port of this machine may be one of the session's own servers, which need no grant.
        let may_work = lacking.write.is_empty() && lacking.net.iter().all(is_local);
        return may_work.then_some(()).ok_or_else(|| futile(wider.reason));
    }
    let ruling = &mut state.ruling;
    (ruling.kind, ruling.verdict.grant, ruling.wanted) = (Kind::Grant, wider.grant, Some(lacking));
    Ok(())
}
