//! The pipeline that every call goes through, whichever interface it came from.
//!
//! [`submit`] queues a call, and [`process`] takes it through the steps: [`decide`] (the policy, then
//! the hooks), [`approve`], [`Permit::issue`], the tool, and the [`result`]. A [`Review`] stops after
//! `decide`, because a guarded agent asks its own user and runs the call itself.

mod approve;
mod call;
mod clearance;
mod decide;
mod deny;
pub(crate) mod direct;
mod effects;
mod fit;
mod held;
mod permit;
mod record;
mod relay;
mod result;
mod review;
mod state;
mod streams;
mod wrapped;

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use toolgate_policy::tools::canonical;
use toolgate_policy::{Access, Decision, Line};

pub use self::approve::PreviewContext;
use self::call::Call;
pub use self::clearance::Clearance;
use self::decide::{decide, judge};
use self::deny::Step;
pub use self::permit::Permit;
pub use self::relay::{Channel, Progress, Relay, Subprocess};
pub use self::review::{ClientCall, Review};
use self::state::CallState;
pub use self::streams::Streams;
pub(crate) use self::streams::standard_streams;
pub(crate) use self::wrapped::Wrapped;
use crate::approval::Approver;
use crate::audit::{Kind, Status};
use crate::hooks;
use crate::message::{ToolResult, ToolUse};
use crate::session::Session;
use crate::subject::{InputError, Subject};
use crate::tool::{About, Output, ToolError};

/// Options for one call. Build it with `..CallOptions::default()`, since fields are added.
#[derive(Default)]
pub struct CallOptions {
    /// Who is asked about this call, in place of the session's approver.
    pub approver: Option<Arc<dyn Approver>>,
    /// Ends the call. Its result then holds the output so far. It does not end a background job.
    pub cancel: Option<CancellationToken>,
    /// A command's input and output, for a caller that streams them. Such a command has no default timeout.
    pub streams: Option<Streams>,
    /// Takes a command's output to the caller while it runs.
    pub relay: Option<Relay>,
    /// The outcome of a [`Review`] of this same call. It takes the place of the hooks and the approver.
    pub clearance: Option<Clearance>,
    /// Let later calls run while this one waits for the approver, for a host that may never answer.
    pub step_aside: bool,
}

/// A tool's properties, and the tool bound to its parsed input.
pub(crate) type Accepted = (Arc<About>, Box<dyn Invocation>);

/// Where the pipeline finds tools.
pub(crate) trait ToolSource: Send + Sync {
    /// Checks `input` against the named tool's input type and its own validation.
    fn accept(&self, name: &str, input: &Value) -> Result<Accepted, InputError>;
}

/// A tool together with input that it has accepted.
pub(crate) trait Invocation: Send + Sync {
    fn preview(&self, context: PreviewContext<'_>) -> Result<Option<String>, ToolError>;
    fn run<'a>(&'a self, permit: &'a Permit) -> BoxFuture<'a, Result<Output, ToolError>>;
}

/// Takes a call from its input to its result. Each `?` is a denial that is already in the log.
async fn process(
    call: &Arc<Call>,
    tools: &dyn ToolSource,
    request: ToolUse,
    clearance: Option<Clearance>,
) -> Step<ToolResult> {
    let read = |state: &mut CallState| read_input(state, tools);
    let (mut state, tool) = match clearance {
        None => decide(call, request, read).await?,
        Some(clearance) => {
            let (state, tool) = judge(call, request, read)?;
            (clearance.apply(state)?, tool)
        }
    };
    // A trial runs the command in `readonly`, and leads to a question only if it needs more.
    if state.decision == Decision::Try {
        let (status, result) = run(&state, &*tool).await?;
        if status != Status::NeedsMore {
            return Ok(deliver(&state, result).await);
        }
        fit::escalate_trial(&mut state, result.meta.refused)?;
    }
    if state.decision == Decision::Ask {
        fit::add_redirections(&mut state)?;
        approve::ask(&mut state, |context| tool.preview(context)).await?;
    }
    let (_, result) = run(&state, &*tool).await?;
    Ok(deliver(&state, result).await)
}

/// Has the tool validate a call's input, and stores the policy's ruling on it in `state`.
fn read_input(
    state: &mut CallState,
    tools: &dyn ToolSource,
) -> Result<Box<dyn Invocation>, InputError> {
    let (ToolUse { name, input, .. }, call) = (&state.request, &state.call);
    let (about, tool) = tools.accept(name, input)?;
    // Input for a job's terminal may inherit the verdict that started the job.
    let task_id = input.get("task_id").filter(|_| name == "TaskInput");
    let job = task_id.and_then(|id| call.session.jobs.find(id.as_str()?).ok());
    let job_verdict = job.and_then(|job| job.start_verdict());
    let mut ruling = (state.judge).rule_with_job(name, input, job_verdict, &call.cwd)?;
    // A command meant for a deleted directory is refused, so that it does not silently run in another.
    if matches!(ruling.subject, Subject::Line { .. }) && !call.cwd.is_dir() {
        let workspace = call.session.workspace();
        workspace.clone_into(&mut call.session.cwd.lock());
        return Err(InputError::DirectoryGone(
            call.cwd.clone(),
            workspace.into(),
        ));
    }
    // An MCP server's tool runs in that server's sandbox, whichever one the rule names.
    if let Some(own) = &about.sandbox {
        ruling.verdict.grant = Arc::clone(own);
    }
    state.about = Some(about);
    state.set_ruling(ruling);
    Ok(tool)
}

/// Records the decision, runs the tool, and records what it did. No tool runs anywhere else.
async fn run(state: &CallState, tool: &dyn Invocation) -> Step<(Status, ToolResult)> {
    let permit = Permit::issue(state)?;
    let started = Instant::now();
    let running = tool.run(&permit);
    let output = match permit.subject() {
        // These are not dropped on cancellation: a command keeps its output so far, and a write is
        // never left half done.
        Subject::Line { .. }
        | Subject::Path {
            access: Access::Write,
            ..
        } => Some(running.await),
        _ => permit.cancellation().run_until_cancelled(running).await,
    };
    let output = result::bounded(&permit, output);
    let effects = effects::collect(state, permit.walls()).await;
    let recorded = record::outcome(state, &output, &effects, started.elapsed());
    let status = output.status;
    Ok((status, result::ran(&permit, output, effects, recorded)))
}

/// Counts a refusal by the sandbox as a denial, and lets the hooks add to the result.
async fn deliver(state: &CallState, mut result: ToolResult) -> ToolResult {
    if let Some(refusal) = result.meta.refused.first() {
        state.note_denial(format!("the sandbox refused: {refusal}"));
    }
    for note in &state.notes {
        hooks::append(&mut result.content, note);
    }
    hooks::after(&state.call.session, &state.request, &mut result).await;
    result
}

/// Denies a call without judging it, and records that.
pub(crate) fn refuse(session: &Arc<Session>, request: ToolUse, reason: String) -> Box<ToolResult> {
    CallState::outside_queue(session, request).reject(reason)
}

/// Queues a call now, and returns the future of its result. Dropping that cancels the call.
pub(crate) fn submit(
    session: &Arc<Session>,
    tools: Arc<dyn ToolSource>,
    mut request: ToolUse,
    options: CallOptions,
) -> impl Future<Output = ToolResult> + Send + use<> {
    request.name = canonical(&request.name).to_owned();
    let is_subprocess = matches!(&options.relay, Some(relay) if relay.subprocess.is_some());
    let mut call = Call {
        approver: options.approver.or_else(|| session.shared.approver.clone()),
        streams: options.streams,
        relay: options.relay,
        step_aside: options.step_aside,
        ..Call::new(session)
    };
    let turn = session
        .queue
        .join(is_subprocess || only_reads(session, &request));
    let (cancel, id) = (call.cancel.clone(), request.id.clone());
    let cancel_on_drop = cancel.clone().drop_guard();
    let callers_cancel = options.cancel.unwrap_or_default();
    if callers_cancel.is_cancelled() {
        cancel.cancel();
    }
    let (caller, mut answer) = oneshot::channel();

    // The call runs as its own task, so that its end is logged even if the caller drops the future.
    session.tasks.spawn(async move {
        *call.caller.get_mut() = Some((caller, turn.await));
        // The calls that were ahead in the queue may have changed directory.
        call.cwd = match is_subprocess {
            true => call.session.setup().cwd.clone(),
            false => call.session.cwd(),
        };
        let call = Arc::new(call);
        let result = process(&call, &*tools, request, options.clearance).await;
        let result = result.unwrap_or_else(|denied| *denied);
        match call.job.get() {
            Some(job) => call.session.jobs.finish(job, &result),
            None => call.reply(result),
        }
    });

    async move {
        let result = match callers_cancel.run_until_cancelled(&mut answer).await {
            Some(result) => result,
            None => {
                cancel.cancel();
                answer.await
            }
        };
        cancel_on_drop.disarm();
        result.unwrap_or_else(|_| deny::panicked(id))
    }
}

/// Whether a call changes neither a file nor the working directory, and so may run beside others.
fn only_reads(session: &Session, ToolUse { name, input, .. }: &ToolUse) -> bool {
    let Ok(Subject::Line { text, .. }) = Subject::of(name, input) else {
        return session
            .tools
            .about(name)
            .is_none_or(|about| about.read_only);
    };
    let ruling = session.judge().rule(name, input, &session.cwd());
    ruling.is_ok_and(|ruling| {
        ruling.kind == Kind::Call
            && ruling.verdict.decision == Decision::Allow
            && !ruling.verdict.grant.can_change()
            && !Line::parse(&text).may_change_directory()
    })
}
