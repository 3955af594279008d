//! The one path that every call takes, whichever way it came in.

mod approve;
mod call;
mod case;
mod permit;
mod queue;
mod record;
mod result;
mod review;

use std::sync::Arc;

pub use call::CallOptions;
pub use permit::Permit;
pub(crate) use queue::Queue;
pub use review::{Clearance, Reading, Review};

use self::call::Call;
use self::case::{Case, Step};
use crate::audit::{Decider, Kind, Status};
use crate::toolbox::Ready;
use crate::{Decision, Subject, ToolResult, ToolUse, hooks};

/// Takes a call from its input to its result. Each `?` is a denial, already recorded.
async fn walk(call: &Arc<Call>, request: ToolUse) -> Step<ToolResult> {
    let (mut case, mut tool) = Case::decide(call, request)?;
    match &call.clearance {
        Some(clearance) => clearance.apply(&mut case)?,
        None => (case, tool) = consult_hooks(case, tool).await?,
    }

    if case.decision == Decision::Try {
        let trial = run(&case, &*tool).await?;
        if trial.status != Status::NeedsMore {
            return Ok(trial.deliver(&case).await);
        }
        case.note_stopped_trial(trial.result.meta.refused)?;
    }
    if case.decision == Decision::Ask {
        approve::ask(&mut case, &*tool).await?;
    }
    Ok(run(&case, &*tool).await?.deliver(&case).await)
}

/// Hooks run once. They can tighten a verdict, or answer an `ask` about the call itself; a denied
/// call never reaches them, and input that they rewrite is decided again.
async fn consult_hooks(case: Case, tool: Box<dyn Ready>) -> Step<(Case, Box<dyn Ready>)> {
    let advice = case
        .unless_cancelled(hooks::before(&case.call.engine, &case.request))
        .await?;
    let (mut case, tool) = match advice.input {
        Some(input) => Case::decide(
            &case.call,
            ToolUse {
                input,
                ..case.request
            },
        )?,
        None => (case, tool),
    };
    case.notes = advice.notes;
    case.heed(advice.answer)?;
    Ok((case, tool))
}

/// A run that has ended and been recorded.
struct Ran {
    status: Status,
    result: ToolResult,
}

impl Ran {
    async fn deliver(mut self, case: &Case) -> ToolResult {
        for note in &case.notes {
            hooks::append(&mut self.result.content, note);
        }
        hooks::after(&case.call.engine, &case.request, &mut self.result).await;
        self.result
    }
}

/// Records the decision, runs the tool, and records what it did.
async fn run(case: &Case, tool: &dyn Ready) -> Step<Ran> {
    let permit = Permit::issue(case)?;
    let started = std::time::Instant::now();
    let running = tool.run(&permit);
    let output = if case.must_finish() {
        Some(running.await)
    } else {
        permit.cancellation().run_until_cancelled(running).await
    };
    let output = result::bounded(&permit, output);
    let report = permit.walls().recorder().report();
    let recorded = record::outcome(&permit, &output, &report, started.elapsed());
    Ok(Ran {
        status: output.status,
        result: result::ran(&permit, output, report, recorded),
    })
}

impl Case {
    /// Takes in the hooks' answer.
    fn heed(&mut self, answer: Option<(Decision, String)>) -> Step<()> {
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
