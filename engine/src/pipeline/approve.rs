//! The step that asks the approver: about a call before it runs, or about a host while it does.

use std::sync::Arc;

use futures_util::FutureExt;
use toolgate_policy::{Access, Permissions};
use toolgate_sandboxes::net::AskHost;

use super::record;
use super::state::{CallState, Step};
use crate::audit::{Decider, Kind};
use crate::judge::sentence;
use crate::toolbox::Invocation;
use crate::{Approval, ApprovalRequest, Decision, PreviewContext, Subject, head};

/// What an escape gives up, as its prompt says it.
const UNSANDBOXED: [&str; 2] = [
    "everything that you can do: every file, every variable, the whole network",
    "`deny read`, `write`, `net` and `exec` rules and the protected paths do not hold",
];

/// Asks about a call. When this returns, the call is allowed.
pub(super) async fn ask(state: &mut CallState, tool: &dyn Invocation) -> Step<()> {
    if state.call.approver.is_none() {
        let reason = format!(
            "{} That needs approval, and nobody can be asked.",
            sentence(&state.reason)
        );
        return Err(state.deny(Decider::Engine, reason));
    }
    let file = state.call.engine.setup().file_for_saved_rules();
    let request = ApprovalRequest {
        preview: preview(state, tool)?,
        suggestion: file.as_ref().and_then(|_| suggestion(state)),
        ..request_for(state)
    };
    let mut reason = sentence(&state.reason);
    if put(state, &request).await? == Approval::Always
        && let (Some(rule), Some(file)) = (&request.suggestion, &file)
    {
        reason += &match state.call.engine.save_rule(rule, file) {
            Ok(()) => format!(" Saved in {}: {rule}", file.display()),
            Err(error) => {
                let reason = format!("The rule could not be saved, so nothing ran: {error}");
                return Err(state.reject(reason, true));
            }
        };
    }
    state.settle(Decision::Allow, Decider::Person, reason);
    Ok(())
}

/// What the approver is shown of the call's effect. Nobody is asked about a call that is bound to
/// fail, unless the cause would tell of a file that cannot be read without asking.
fn preview(state: &CallState, tool: &dyn Invocation) -> Step<Option<String>> {
    let grant = Arc::clone(&state.ruling.verdict.grant);
    let context = PreviewContext {
        subject: &state.ruling.subject,
        sandbox: &state.judge.sandboxes.sandbox(grant),
        engine: &state.call.engine,
    };
    match tool.preview(context) {
        Ok(preview) => Ok(preview),
        Err(error) if is_free_to_read(state) => Err(state.reject(error.to_string(), false)),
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

/// What the proxy calls when a command of `state` reaches for a host that its sandbox does not name.
pub(super) fn host_asker(state: &Arc<CallState>) -> AskHost {
    let state = Arc::clone(state);
    Arc::new(move |host| {
        ask_about_host(Arc::clone(&state), host)
            .map(|asked| asked.is_ok())
            .boxed()
    })
}

async fn ask_about_host(running: Arc<CallState>, host: String) -> Step<()> {
    let mut ruling = running.ruling.clone();
    // The call itself is allowed by now: only the host is in question.
    ruling.verdict.decision = Decision::Allow;
    let wanted = Permissions {
        net: vec![host],
        ..Permissions::default()
    };
    running
        .judge
        .request(&mut ruling, wanted, &running.call.cwd);
    let CallState {
        call,
        request,
        tool,
        judge,
        ..
    } = (*running).clone();
    let mut state = CallState::new(&call, request, tool, judge, ruling);
    if state.decision != Decision::Ask {
        return Err(state.deny(Decider::Rule, state.reason.clone()));
    }
    put(&state, &request_for(&state)).await?;
    state.settle(Decision::Allow, Decider::Person, state.reason.clone());
    record::host_approval(&state).map_err(|error| state.reject(error.to_string(), true))
}

/// Puts a request to the approver, and returns a yes.
async fn put(state: &CallState, request: &ApprovalRequest) -> Step<Approval> {
    let Some(approver) = &state.call.approver else {
        return Err(state.deny(Decider::Engine, "Nobody can be asked.".to_owned()));
    };
    let engine = state.call.engine.borrowed();
    let message = format!(
        "{} needs approval: {}",
        request.name,
        head(&state.request.gist(), 200)
    );
    let tasks = &state.call.engine.session.tasks;
    tasks.spawn(async move { engine.notify_user("permission_prompt", &message).await });

    let asked = sentence(&state.reason);
    let answer = state.call.wait_for(approver.approve(request));
    match state.unless_cancelled(answer).await? {
        Ok(Approval::No(None)) => {
            Err(state.deny(Decider::Person, format!("{asked} The user said no.")))
        }
        Ok(Approval::No(Some(words))) => Err(state.deny(
            Decider::Person,
            format!("{asked} The user said no: {words}"),
        )),
        Ok(yes) => Ok(yes),
        Err(error) => Err(state.deny(
            Decider::Engine,
            format!("{asked} No approval came: {error}"),
        )),
    }
}

fn request_for(state: &CallState) -> ApprovalRequest {
    let ruling = &state.ruling;
    ApprovalRequest {
        id: state.request.id.clone(),
        kind: ruling.kind,
        name: state.request.name.clone(),
        input: state.request.input.clone(),
        reason: state.reason.clone(),
        rule: state.rule(),
        sandbox: ruling.sandbox().to_owned(),
        allows: match ruling.kind {
            Kind::Unsandboxed => UNSANDBOXED.map(String::from).into(),
            Kind::Call | Kind::Grant => ruling.verdict.grant.describe(),
        },
        wanted: ruling.wanted.clone(),
        preview: None,
        suggestion: None,
    }
}

/// A grant or an escape is for one call, and no rule would quiet a hook that asks.
pub(super) fn suggestion(state: &CallState) -> Option<String> {
    let call = state
        .ruling
        .subject
        .as_call(&state.request.name, &state.call.cwd);
    let savable = state.ruling.kind == Kind::Call && state.by == Decider::Rule;
    savable.then(|| state.judge.policy.suggest(&call)).flatten()
}
