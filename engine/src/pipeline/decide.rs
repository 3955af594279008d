//! The first half of the pipeline, which calls and reviews share: the policy, then the hooks.

use std::sync::Arc;

use toolgate_policy::Decision;

use super::call::Call;
use super::deny::Step;
use super::state::CallState;
use crate::audit::{Decider, Kind};
use crate::hooks;
use crate::message::ToolUse;
use crate::subject::InputError;

/// Decides a call. `read` validates the input and sets the ruling, and its value is returned too.
///
/// Hooks run once. They can tighten a verdict, or answer an `ask` about the call itself; a denied
/// call never reaches them, and input that they rewrite is judged again.
pub(super) async fn decide<T>(
    call: &Arc<Call>,
    request: ToolUse,
    read: impl Fn(&mut CallState) -> Result<T, InputError>,
) -> Step<(CallState, T)> {
    let (mut state, mut accepted) = judge(call, request, &read)?;
    let advice = hooks::before(&call.session, &state.request);
    let advice = state.unless_cancelled(advice).await?;
    if let Some(input) = advice.input {
        state.request.input = input;
        (state, accepted) = judge(call, state.request, &read)?;
        state.is_rewritten = true;
    }
    state.notes = advice.notes;
    // A hook cannot approve a wider sandbox or an escape, and only a managed hook can answer for the
    // managed policy.
    let hook_may_allow = state.decision != Decision::Allow
        && state.ruling.kind == Kind::Call
        && (advice.is_managed || !state.ruling.is_managed);
    match advice.answer {
        Some((Decision::Deny, reason)) => return Err(state.deny(Decider::Hook, reason)),
        Some((Decision::Ask, reason)) if state.decision < Decision::Ask => {
            state.set_decision(Decision::Ask, Decider::Hook, reason);
        }
        Some((Decision::Allow, reason)) if hook_may_allow => {
            state.set_decision(Decision::Allow, Decider::Hook, reason);
        }
        _ => {}
    }
    Ok((state, accepted))
}

/// As [`decide`], without the hooks.
pub(super) fn judge<T>(
    call: &Arc<Call>,
    request: ToolUse,
    read: impl Fn(&mut CallState) -> Result<T, InputError>,
) -> Step<(CallState, T)> {
    let mut state = CallState::new(call, request);
    match read(&mut state) {
        Ok(_) if state.decision == Decision::Deny => {
            Err(state.deny(Decider::Rule, state.reason.clone()))
        }
        Ok(accepted) => Ok((state, accepted)),
        Err(error @ (InputError::NoSuchTool(..) | InputError::DirectoryGone(..))) => {
            Err(state.reject(error.to_string()))
        }
        Err(error) => {
            Err(state.reject(format!("Invalid input for {}: {error}", state.request.name)))
        }
    }
}
