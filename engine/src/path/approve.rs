//! The step that asks the approver: about a call before it runs, or about a host while it does.

use std::sync::Arc;

use futures_util::FutureExt;
use toolgate_policy::{Access, Permissions};
use toolgate_sandboxes::net::AskHost;

use super::case::{Case, Step};
use super::record;
use crate::audit::{Decider, Kind};
use crate::judge::sentence;
use crate::toolbox::Ready;
use crate::{Approval, ApprovalRequest, Decision, Prospect, Subject, head};

/// What an escape gives up, as its prompt says it.
const UNSANDBOXED: [&str; 2] = [
    "everything that you can do: every file, every variable, the whole network",
    "`deny read`, `write`, `net` and `exec` rules and the protected paths do not hold",
];

/// Asks about a call. When this returns, the call is allowed.
pub(super) async fn ask(case: &mut Case, tool: &dyn Ready) -> Step<()> {
    if case.call.approver.is_none() {
        let reason = format!(
            "{} That needs approval, and nobody can be asked.",
            sentence(&case.reason)
        );
        return Err(case.deny(Decider::Engine, reason));
    }
    let file = case.call.engine.setup().file_for_saved_rules();
    let request = ApprovalRequest {
        preview: preview(case, tool)?,
        suggestion: file.as_ref().and_then(|_| suggestion(case)),
        ..request_for(case)
    };
    let mut reason = sentence(&case.reason);
    if put(case, &request).await? == Approval::Always
        && let (Some(rule), Some(file)) = (&request.suggestion, &file)
    {
        reason += &match case.call.engine.save_rule(rule, file) {
            Ok(()) => format!(" Saved in {}: {rule}", file.display()),
            Err(error) => {
                let reason = format!("The rule could not be saved, so nothing ran: {error}");
                return Err(case.reject(reason, true));
            }
        };
    }
    case.settle(Decision::Allow, Decider::Person, reason);
    Ok(())
}

/// What the approver is shown of the call's effect. Nobody is asked about a call that is bound to
/// fail, unless the cause would tell of a file that cannot be read without asking.
fn preview(case: &Case, tool: &dyn Ready) -> Step<Option<String>> {
    let grant = Arc::clone(&case.ruling.verdict.grant);
    let prospect = Prospect {
        subject: &case.ruling.subject,
        sandbox: &case.judge.sandboxes.sandbox(grant),
        engine: &case.call.engine,
    };
    match tool.preview(prospect) {
        Ok(preview) => Ok(preview),
        Err(error) if is_free_to_read(case) => Err(case.reject(error.to_string(), false)),
        Err(error) => Ok(Some(format!("This call would fail: {error}"))),
    }
}

fn is_free_to_read(case: &Case) -> bool {
    let Subject::Path { path, .. } = &case.ruling.subject else {
        return false;
    };
    let reading = Subject::Path {
        path: path.clone(),
        access: Access::Read,
    };
    let ruling = case.judge.rule_on("Read", reading, &case.call.cwd);
    ruling.is_ok_and(|ruling| ruling.verdict.decision == Decision::Allow)
}

/// What the proxy calls when a command of `case` reaches for a host that its sandbox does not name.
pub(super) fn host_asker(case: &Arc<Case>) -> AskHost {
    let case = Arc::clone(case);
    Arc::new(move |host| {
        ask_about_host(Arc::clone(&case), host)
            .map(|asked| asked.is_ok())
            .boxed()
    })
}

async fn ask_about_host(running: Arc<Case>, host: String) -> Step<()> {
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
    let Case {
        call,
        request,
        tool,
        judge,
        ..
    } = (*running).clone();
    let mut case = Case::new(&call, request, tool, judge, ruling);
    if case.decision != Decision::Ask {
        return Err(case.deny(Decider::Rule, case.reason.clone()));
    }
    put(&case, &request_for(&case)).await?;
    case.settle(Decision::Allow, Decider::Person, case.reason.clone());
    record::host_approval(&case).map_err(|error| case.reject(error.to_string(), true))
}

/// Puts a request to the approver, and returns a yes.
async fn put(case: &Case, request: &ApprovalRequest) -> Step<Approval> {
    let Some(approver) = &case.call.approver else {
        return Err(case.deny(Decider::Engine, "Nobody can be asked.".to_owned()));
    };
    let engine = case.call.engine.borrowed();
    let message = format!(
        "{} needs approval: {}",
        request.name,
        head(&case.request.gist(), 200)
    );
    let tasks = &case.call.engine.session.tasks;
    tasks.spawn(async move { engine.notify_user("permission_prompt", &message).await });

    let asked = sentence(&case.reason);
    let answer = case.call.wait_for(approver.approve(request));
    match case.unless_cancelled(answer).await? {
        Ok(Approval::No(None)) => {
            Err(case.deny(Decider::Person, format!("{asked} The user said no.")))
        }
        Ok(Approval::No(Some(words))) => Err(case.deny(
            Decider::Person,
            format!("{asked} The user said no: {words}"),
        )),
        Ok(yes) => Ok(yes),
        Err(error) => Err(case.deny(
            Decider::Engine,
            format!("{asked} No approval came: {error}"),
        )),
    }
}

fn request_for(case: &Case) -> ApprovalRequest {
    let ruling = &case.ruling;
    ApprovalRequest {
        id: case.request.id.clone(),
        kind: ruling.kind,
        name: case.request.name.clone(),
        input: case.request.input.clone(),
        reason: case.reason.clone(),
        rule: case.rule(),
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
pub(super) fn suggestion(case: &Case) -> Option<String> {
    let call = case
        .ruling
        .subject
        .as_call(&case.request.name, &case.call.cwd);
    let savable = case.ruling.kind == Kind::Call && case.by == Decider::Rule;
    savable.then(|| case.judge.policy.suggest(&call)).flatten()
}
