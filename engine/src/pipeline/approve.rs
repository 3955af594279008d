//! Asks the approver: about a call before it runs, about a host, a signature or an unsaved file while
//! it runs, and about held changes afterwards.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt;
use toolgate_policy::{Access, Decision, Permissions};
use toolgate_sandboxes::Reader;
use toolgate_sandboxes::net::Ask;

use super::deny::Step;
use super::record;
use super::state::CallState;
use crate::approval::{Approval, ApprovalRequest};
use crate::audit::{Decider, Durability, Kind, REMOTE_CHANNEL};
use crate::judge::sentence;
use crate::session::FileVersions;
use crate::subject::Subject;
use crate::text::head;
use crate::tool::ToolError;

/// What the approver is told that a command with no sandbox can do.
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

/// Asks about a call before it runs. `Ok` means that the call is now allowed.
pub(super) async fn ask(
    state: &mut CallState,
    describe: impl FnOnce(PreviewContext<'_>) -> Preview,
) -> Step<()> {
    if state.call.approver.is_none() {
        let reason = sentence(&state.reason) + " That needs approval, and nobody can be asked.";
        return Err(state.deny(Decider::Engine, reason));
    }
    let request = ApprovalRequest {
        preview: preview(state, describe)?,
        suggestion: suggestion(state, false),
        ..request_for(state)
    };
    send_request(state, &request).await
}

/// What the approver is shown of the call's effect. A call that is bound to fail is ended without
/// asking, unless its error would reveal something of a file that the model may not freely read.
fn preview(
    state: &CallState,
    describe: impl FnOnce(PreviewContext<'_>) -> Preview,
) -> Step<Option<String>> {
    let context = PreviewContext {
        subject: &state.ruling.subject,
        sandbox: &state.judge.reader_for(&state.ruling.verdict.grant),
        workspace: state.call.session.workspace(),
        file_versions: &state.call.session.file_versions,
    };
    match describe(context) {
        Ok(preview) => Ok(preview),
        Err(error) if is_free_to_read(state) => Err(state.abandon(error.to_string())),
        Err(error) => Ok(Some(format!("This call would fail: {error}"))),
    }
}

/// Whether an error about the call's subject may go to the model without approval.
fn is_free_to_read(state: &CallState) -> bool {
    let Subject::Path { path, .. } = &state.ruling.subject else {
        return matches!(state.ruling.subject, Subject::Host { .. });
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
    // The call itself is already allowed, so only the extra permission is judged.
    ruling.verdict.decision = Decision::Allow;
    let mut state = (*running).clone();
    state
        .judge
        .request_grant(&mut ruling, wanted, &state.call.cwd);
    state.set_ruling(ruling);
    match state.decision {
        Decision::Allow => {}
        Decision::Ask => {
            let request = ApprovalRequest {
                suggestion: suggestion(&state, true),
                ..request_for(&state)
            };
            send_request(&mut state, &request).await?;
        }
        _ => return Err(state.deny(Decider::Rule, state.reason.clone())),
    }
    record::decision(&state, Durability::Synced).map_err(|error| state.fail(error.to_string()))
}

/// Asks whether a running call may go on to change `path`, whose old state cannot be saved.
pub(super) async fn ask_about_unsaved(
    running: Arc<CallState>,
    path: PathBuf,
    cause: String,
) -> Step<()> {
    let mut state = (*running).clone();
    let reason = format!(
        "It is about to change {}, which could not be saved for undo: {cause}.",
        path.display()
    );
    state.set_decision(Decision::Ask, Decider::Engine, reason);
    let request = request_for(&state);
    send_request(&mut state, &request).await?;
    record::decision(&state, Durability::Synced).map_err(|error| state.fail(error.to_string()))
}

/// Asks whether the held changes that `diff` shows may be applied.
pub(super) async fn ask_about_change(
    state: &mut CallState,
    reason: String,
    diff: String,
) -> Step<()> {
    state.set_decision(Decision::Ask, Decider::Engine, reason);
    if state.call.approver.is_none() || state.call.cancel.is_cancelled() {
        let reason = format!("{}, and nobody can be asked.", state.reason);
        return Err(state.deny(Decider::Engine, reason));
    }
    let request = ApprovalRequest {
        preview: Some(diff),
        ..request_for(state)
    };
    send_request(state, &request).await
}

/// Sends a request to the approver. `Ok` means that the answer was yes, and that any "always" rule is saved.
async fn send_request(state: &mut CallState, request: &ApprovalRequest) -> Step<()> {
    let Some(approver) = state.call.approver.clone() else {
        return Err(state.deny(Decider::Engine, "Nobody can be asked.".to_owned()));
    };
    let (session, gist) = (Arc::clone(&state.call.session), state.request.gist());
    let message = format!("{} needs approval: {}", request.name, head(&gist, 200));
    // The `Notification` hooks run in their own task, so that a slow one does not delay the prompt.
    let notifier = Arc::clone(&session);
    let notice = async move { notifier.notify_user("permission_prompt", &message).await };
    session.tasks.spawn(notice);

    let mut reason = sentence(&state.reason);
    let answer = state.call.wait_for(approver.respond(request));
    let (approval, mut who) = (state.unless_cancelled(answer).await?).map_err(|error| {
        let reason = format!("{reason} No approval came: {error}");
        state.deny(Decider::Engine, reason)
    })?;
    if let Approval::No(words) = &approval {
        who.reason.clone_from(words);
    }
    // `[remote]` in `config.toml` limits which kinds of request a paired device may approve.
    if who.channel == REMOTE_CHANNEL && !matches!(approval, Approval::No(_)) {
        let remote = &session.setup().config.remote;
        remote.check_approval(request.kind).map_err(|forbidden| {
            let reason = format!("{reason} {} said yes, but {forbidden}.", who.name);
            state.deny(Decider::Engine, reason)
        })?;
    }
    state.approver = Some(who.clone());
    match (&approval, &request.suggestion) {
        (Approval::No(words), _) => {
            let words = words.as_ref().map_or(".".into(), |it| format!(": {it}"));
            return Err(state.deny(who.decider(), format!("{reason} The user said no{words}")));
        }
        (Approval::Always | Approval::Share, Some(rule)) => {
            let saved = session.save_rule(rule, approval == Approval::Share, &who);
            let unsaved = |error| format!("The rule could not be saved, so nothing ran: {error}");
            let file = saved.map_err(|error| state.fail(unsaved(error)))?;
            reason += &format!(" Saved in {}: {rule}", file.display());
        }
        _ => {}
    }
    state.set_decision(Decision::Allow, who.decider(), reason);
    Ok(())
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
            Kind::Change => Vec::new(),
        },
        wanted: ruling.wanted.clone(),
        ..ApprovalRequest::new(state.request.clone(), state.reason.clone(), sandbox)
    }
}

/// The rule that an answer of "always" would save. There is none for an escape, nor when a hook asks,
/// since the hook would ask again. A call that `is_running` is allowed already, so only its grant is
/// suggested.
pub(super) fn suggestion(state: &CallState, is_running: bool) -> Option<String> {
    let (ruling, policy, cwd) = (&state.ruling, &state.judge.policy, &state.call.cwd);
    let call = ruling.subject.as_call(&state.request.name, cwd);
    match (ruling.kind, &ruling.wanted) {
        _ if state.by != Decider::Rule || !state.call.session.setup().can_save_rules() => None,
        (Kind::Call, _) => policy.suggest(&call),
        (Kind::Grant, Some(wanted)) => {
            let call = Some(&call).filter(|_| !is_running);
            policy.suggest_grant(call, &ruling.verdict.grant, wanted, cwd)
        }
        _ => None,
    }
}
