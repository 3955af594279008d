//! The step that asks the approver: about a call before it runs, or about a host or a signature while it does.

use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;
use toolgate_policy::{Access, Decision, Permissions};
use toolgate_sandboxes::net::Ask;
use toolgate_sandboxes::{Op, Reader, Refusal};

use super::deny::Step;
use super::record;
use super::state::CallState;
use crate::approval::{Approval, ApprovalRequest};
use crate::audit::{Decider, Durability, Kind};
use crate::judge::sentence;
use crate::session::FileVersions;
use crate::subject::Subject;
use crate::text::head;
use crate::tool::ToolError;

/// What an escape gives up, as its prompt says it.
const UNSANDBOXED: [&str; 2] = [
    "everything that you can do: every file, every variable, the whole network",
    "`deny read`, `write`, `net` and `exec` rules and the protected paths do not hold",
];

/// What a tool may look at to describe a call that has yet to be approved.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct PreviewContext<'a> {
    /// What the call acts on.
    pub subject: &'a Subject,
    /// The sandbox that it would run in.
    pub sandbox: &'a Reader,
    /// The workspace.
    pub workspace: &'a Path,
    pub(crate) file_versions: &'a FileVersions,
}

type Preview = Result<Option<String>, ToolError>;

/// A trial needed more than `readonly`, so the call is now one to ask about.
pub(super) fn escalate_trial(state: &mut CallState, refused: Vec<Refusal>) -> Step<()> {
    let mut wanted = Permissions::default();
    let mut needs = Vec::new();
    for refusal in &refused {
        match refusal.op {
            Op::Write => wanted.write.push(refusal.target.clone()),
            Op::Connect => wanted.net.push(refusal.target.clone()),
            Op::Signal | Op::Sign => {}
            Op::Read | Op::Exec => continue,
        }
        let to = if refusal.op == Op::Connect { " to" } else { "" };
        needs.push(format!("{}{to} {}", refusal.op, refusal.target));
    }
    let mut reason = format!(
        "{} Tried in `readonly`, it was stopped, having changed nothing, when it went to {}.",
        sentence(&state.reason),
        needs.first().map_or("do more than read", String::as_str),
    );
    let grant = &state.ruling.verdict.grant;
    let sandbox = state.judge.sandboxes.reader(Arc::clone(grant));
    let is_beyond = |path: &String| sandbox.judge(path.as_ref(), Access::Write).is_err();
    if wanted.write.first().is_some_and(is_beyond) {
        reason += &format!(" The sandbox `{}` would refuse that too.", grant.name);
    }
    state.settle(Decision::Ask, Decider::Rule, reason);
    state.ruling.wanted = Some(wanted);
    state.refused = refused;
    if state.judge.policy.is_read_only() {
        let reason = format!("{} This session only reads.", state.reason);
        return Err(state.deny(Decider::Rule, reason));
    }
    Ok(())
}

/// Asks about a call. When this returns, the call is allowed.
pub(super) async fn ask(
    state: &mut CallState,
    describe: impl FnOnce(PreviewContext<'_>) -> Preview,
) -> Step<()> {
    if state.call.approver.is_none() {
        let reason = format!(
            "{} That needs approval, and nobody can be asked.",
            sentence(&state.reason)
        );
        return Err(state.deny(Decider::Engine, reason));
    }
    let file = state.call.session.setup().file_for_saved_rules();
    let request = ApprovalRequest {
        preview: preview(state, describe)?,
        suggestion: file.as_ref().and_then(|_| suggestion(state)),
        ..request_for(state)
    };
    let mut reason = sentence(&state.reason);
    if put(state, &request).await? == Approval::Always
        && let (Some(rule), Some(file)) = (&request.suggestion, &file)
    {
        reason += &match state.call.session.save_rule(rule, file) {
            Ok(()) => format!(" Saved in {}: {rule}", file.display()),
            Err(error) => {
                let reason = format!("The rule could not be saved, so nothing ran: {error}");
                return Err(state.fail(reason));
            }
        };
    }
    state.settle(Decision::Allow, Decider::Person, reason);
    Ok(())
}

/// What the approver is shown of the call's effect. A call that is bound to fail is rejected without
/// asking, unless its error would reveal something of a file that the model may not freely read.
fn preview(
    state: &CallState,
    describe: impl FnOnce(PreviewContext<'_>) -> Preview,
) -> Step<Option<String>> {
    let grant = Arc::clone(&state.ruling.verdict.grant);
    let context = PreviewContext {
        subject: &state.ruling.subject,
        sandbox: &state.judge.sandboxes.reader(grant),
        workspace: state.call.session.workspace(),
        file_versions: &state.call.session.file_versions,
    };
    match describe(context) {
        Ok(preview) => Ok(preview),
        Err(error) if is_free_to_read(state) => Err(state.reject(error.to_string())),
        Err(error) => Ok(Some(format!("This call would fail: {error}"))),
    }
}

fn is_free_to_read(state: &CallState) -> bool {
    let Subject::Path { path, .. } = &state.ruling.subject else {
        return false;
    };
    let reading = Subject::Path {
        path: path.clone(),
        access: Access::Read,
    };
    let ruling = state.judge.rule_on("Read", reading, &state.call.cwd);
    ruling.is_ok_and(|ruling| ruling.verdict.decision == Decision::Allow)
}

/// What the proxy calls when a command of `state` wants a host or a signature that its sandbox does not give.
pub(super) fn asker(state: &Arc<CallState>) -> Ask {
    let state = Arc::clone(state);
    Arc::new(move |wanted| {
        ask_for_more(Arc::clone(&state), wanted)
            .map(|asked| asked.is_ok())
            .boxed()
    })
}

async fn ask_for_more(running: Arc<CallState>, wanted: Permissions) -> Step<()> {
    let mut ruling = running.ruling.clone();
    // The call itself is allowed by now: only the addition is in question.
    ruling.verdict.decision = Decision::Allow;
    let mut state = (*running).clone();
    state.judge.request(&mut ruling, wanted, &state.call.cwd);
    state.set_ruling(ruling);
    if state.decision != Decision::Ask {
        return Err(state.deny(Decider::Rule, state.reason.clone()));
    }
    put(&state, &request_for(&state)).await?;
    state.settle(Decision::Allow, Decider::Person, state.reason.clone());
    record::decision(&state, Durability::Synced).map_err(|error| state.fail(error.to_string()))
}

/// Puts a request to the approver, and returns a yes.
async fn put(state: &CallState, request: &ApprovalRequest) -> Step<Approval> {
    let Some(approver) = &state.call.approver else {
        return Err(state.deny(Decider::Engine, "Nobody can be asked.".to_owned()));
    };
    let session = Arc::clone(&state.call.session);
    let gist = state.request.gist();
    let message = format!("{} needs approval: {}", request.name, head(&gist, 200));
    let tasks = &state.call.session.tasks;
    tasks.spawn(async move { session.notify_user("permission_prompt", &message).await });

    let answer = state.call.wait_for(approver.approve(request));
    let (by, outcome) = match state.unless_cancelled(answer).await? {
        Ok(Approval::No(None)) => (Decider::Person, "The user said no.".to_owned()),
        Ok(Approval::No(Some(words))) => (Decider::Person, format!("The user said no: {words}")),
        Ok(yes) => return Ok(yes),
        Err(error) => (Decider::Engine, format!("No approval came: {error}")),
    };
    Err(state.deny(by, format!("{} {outcome}", sentence(&state.reason))))
}

fn request_for(state: &CallState) -> ApprovalRequest {
    let ruling = &state.ruling;
    let sandbox = ruling.sandbox().to_owned();
    ApprovalRequest {
        kind: ruling.kind,
        rule: state.rule(),
        allows: match ruling.kind {
            Kind::Unsandboxed => UNSANDBOXED.map(String::from).into(),
            Kind::Call | Kind::Grant => ruling.verdict.grant.describe(),
        },
        wanted: ruling.wanted.clone(),
        ..ApprovalRequest::new(state.request.clone(), state.reason.clone(), sandbox)
    }
}

/// The rule that "always" would save. There is none for a grant or an escape, which cover one call,
/// nor when a hook asks, since it would ask again whatever the rules say.
pub(super) fn suggestion(state: &CallState) -> Option<String> {
    let (subject, name) = (&state.ruling.subject, &state.request.name);
    let call = subject.as_call(name, &state.call.cwd);
    let savable = state.ruling.kind == Kind::Call && state.by == Decider::Rule;
    savable.then(|| state.judge.policy.suggest(&call)).flatten()
}
