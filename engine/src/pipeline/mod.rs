//! The one pipeline that every call takes, whichever way it came in.

mod approve;
mod call;
mod permit;
mod queue;
mod record;
mod result;
mod review;
mod state;

use std::sync::Arc;

pub use call::CallOptions;
pub use permit::Permit;
pub(crate) use queue::Queue;
pub use review::{Clearance, ClientCall, Review};

use self::call::Call;
use self::state::{CallState, Step};
use crate::audit::{Decider, Kind, Status};
use crate::toolbox::Invocation;
use crate::{Decision, Subject, ToolResult, ToolUse, hooks};

/// Takes a call from its input to its result. Each `?` is a denial, already recorded.
async fn process(call: &Arc<Call>, request: ToolUse) -> Step<ToolResult> {
    let (mut state, mut tool) = CallState::decide(call, request)?;
    match &call.clearance {
        Some(clearance) => clearance.apply(&mut state)?,
        None => (state, tool) = consult_hooks(state, tool).await?,
    }

    if state.decision == Decision::Try {
        let trial = run(&state, &*tool).await?;
        if trial.status != Status::NeedsMore {
            return Ok(trial.deliver(&state).await);
        }
        state.note_stopped_trial(trial.result.meta.refused)?;
    }
    if state.decision == Decision::Ask {
        approve::ask(&mut state, &*tool).await?;
    }
    Ok(run(&state, &*tool).await?.deliver(&state).await)
}

/// Hooks run once. They can tighten a verdict, or answer an `ask` about the call itself; a denied
/// call never reaches them, and input that they rewrite is decided again.
async fn consult_hooks(
    state: CallState,
    tool: Box<dyn Invocation>,
) -> Step<(CallState, Box<dyn Invocation>)> {
    let advice = state
        .unless_cancelled(hooks::before(&state.call.engine, &state.request))
        .await?;
    let (mut state, tool) = match advice.input {
        Some(input) => CallState::decide(
            &state.call,
            ToolUse {
                input,
                ..state.request
            },
        )?,
        None => (state, tool),
    };
    state.notes = advice.notes;
    state.apply_hook_answer(advice.answer)?;
    Ok((state, tool))
}

/// A run that has ended and been recorded.
struct Finished {
    status: Status,
    result: ToolResult,
}

impl Finished {
    async fn deliver(mut self, state: &CallState) -> ToolResult {
        for note in &state.notes {
            hooks::append(&mut self.result.content, note);
        }
        hooks::after(&state.call.engine, &state.request, &mut self.result).await;
        self.result
    }
}

/// Records the decision, runs the tool, and records what it did.
async fn run(state: &CallState, tool: &dyn Invocation) -> Step<Finished> {
    let permit = Permit::issue(state)?;
    let started = std::time::Instant::now();
    let running = tool.run(&permit);
    let output = if state.must_finish() {
        Some(running.await)
    } else {
        permit.cancellation().run_until_cancelled(running).await
    };
    let output = result::bounded(&permit, output);
    let report = permit.walls().recorder().report();
    let recorded = record::outcome(&permit, &output, &report, started.elapsed());
    Ok(Finished {
        status: output.status,
        result: result::ran(&permit, output, report, recorded),
    })
}

impl CallState {
    /// Takes in the hooks' answer.
    fn apply_hook_answer(&mut self, answer: Option<(Decision, String)>) -> Step<()> {
        match answer {
            Some((Decision::Deny, reason)) => return Err(self.deny(Decider::Hook, reason)),
            Some((Decision::Ask, reason)) if self.decision < Decision::Ask => {
                self.settle(Decision::Ask, Decider::Hook, reason);
            }
            Some((Decision::Allow, reason)) if self.hook_may_answer() => {
                self.settle(Decision::Allow, Decider::Hook, reason);
            }
            _ => {}
        }
        Ok(())
    }

    /// Only the approver answers a grant request or the escape.
    fn hook_may_answer(&self) -> bool {
        self.decision != Decision::Allow && self.ruling.kind == Kind::Call
    }

    /// Whether the tool must be left to end by itself: a command keeps its output so far, and a
    /// write is never left half done.
    fn must_finish(&self) -> bool {
        use toolgate_policy::Access::Write;
        matches!(
            self.ruling.subject,
            Subject::Line { .. } | Subject::Path { access: Write, .. }
        )
    }
}
