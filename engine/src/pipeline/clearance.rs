//! Carries the outcome of a review to the run of the same call, which may be in another process.

use serde::{Deserialize, Serialize};
use serde_json::json;
use toolgate_policy::Decision;

use super::deny::Step;
use super::state::CallState;
use crate::audit::{Decider, Kind, Respondent, digest};
use crate::judge::sentence;
use crate::subject::Subject;

/// The outcome of a [`Review`](super::Review), good only for the call that was reviewed: the same
/// session, `tool_use` id and command. Whoever can forge one can skip the hooks and the approver,
/// so keep it where no sandbox reaches, and honour it once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Clearance {
    /// The digest of the call.
    call: String,
    kind: Kind,
    sandbox: String,
    by: Decider,
    /// Who said yes, if the review asked the approver.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    approver: Option<Respondent>,
    reason: String,
}

impl Clearance {
    pub(super) fn of(state: &CallState) -> Self {
        Self {
            call: identify(state),
            kind: state.ruling.kind,
            sandbox: state.ruling.sandbox().to_owned(),
            by: state.by,
            approver: state.approver.clone(),
            reason: state.reason.clone(),
        }
    }

    /// What the client's user has to be asked before the call runs, if anything.
    pub fn question(&self) -> Option<String> {
        let (reason, sandbox) = (sentence(&self.reason), &self.sandbox);
        (self.by == Decider::Client)
            .then(|| format!("{reason} It runs in the sandbox `{sandbox}`."))
    }

    /// Stands in for the hooks and the approver, provided that the policy still gives the same kind and
    /// sandbox.
    pub(super) fn apply(self, mut state: CallState) -> Step<CallState> {
        if self.call != identify(&state) {
            let reason = "This is not the call that was reviewed.";
            return Err(state.deny(Decider::Engine, reason.into()));
        }
        let is_same = self.kind == state.ruling.kind && self.sandbox == state.ruling.sandbox();
        let was_answered =
            matches!(self.by, Decider::Client | Decider::Hook) || self.by.is_approver();
        if is_same && was_answered {
            state.approver = self.approver;
            state.set_decision(Decision::Allow, self.by, self.reason);
        } else if state.decision != Decision::Allow {
            let changed = "The verdict is not what it was when the call was reviewed.";
            return Err(state.deny(Decider::Engine, format!("{changed} {}", state.reason)));
        }
        Ok(state)
    }
}

/// The digest that binds a clearance to its call. A command is identified by its line and the
/// permissions that it asks for, not by its tool or its other input: a client handles timeouts and
/// backgrounding itself, and sends every command back as `Bash`.
fn identify(state: &CallState) -> String {
    let action = match &state.ruling.subject {
        Subject::Line {
            text,
            escape,
            wanted,
        } => json!([text, escape, wanted]),
        _ => json!([state.request.name, state.request.input]),
    };
    let call = json!([state.call.session.origin.session, state.request.id, action]);
    digest(call.to_string().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Approval, ApprovalRequest, Approver, Awaited};
    use crate::{CallOptions, ClientCall, Engine, Options, Setup, ToolUse};

    struct Yes;

    impl Approver for Yes {
        fn approve<'a>(&'a self, _: &'a ApprovalRequest) -> Awaited<'a, Approval> {
            Box::pin(async { Ok(Approval::Once) })
        }
    }

    #[tokio::test]
    async fn a_clearance_runs_the_call_that_was_reviewed_and_no_other() {
        let (home, project) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let session = |id: &str| {
            let options = Options {
                cwd: Some(project.path().into()),
                workspace: Some(project.path().into()),
                default: Some(Decision::Ask),
                ..Options::default()
            };
            let env = [("HOME", home.path()), ("PATH", "/usr/bin:/bin".as_ref())];
            let env = env.map(|(name, value)| (name.into(), value.into()));
            let setup = Setup::load_in(&options, env.into()).unwrap();
            Engine::builder(setup).session(id)
        };
        let bash = |id, line| ToolUse::new(id, "Bash", json!({"command": line}));
        let read = |request: &ToolUse| {
            let subjects = vec![("Bash".to_owned(), Subject::of("Bash", &request.input)?)];
            Ok(ClientCall {
                subjects,
                ..ClientCall::default()
            })
        };
        let review = session("s")
            .build()
            .unwrap()
            .review(bash("1", "touch a"), read)
            .await
            .unwrap();
        assert_eq!(review.decision(), Some(Decision::Ask));
        let clearance = review.conclude().unwrap();
        let run = async |id, request| {
            let options = CallOptions {
                clearance: Some(clearance.clone()),
                ..CallOptions::default()
            };
            let engine = session(id).build().unwrap();
            engine.call_with(request, options).await
        };

        for (id, other) in [
            ("s", bash("1", "touch b")),
            ("s", bash("2", "touch a")),
            ("t", bash("1", "touch a")),
            // The policy allows this one, but a clearance would let it skip the hooks.
            ("s", bash("1", "ls")),
            (
                "s",
                ToolUse::new("1", "Write", json!({"file_path": "a", "content": ""})),
            ),
        ] {
            let text = run(id, other).await.content.text().into_owned();
            assert_eq!(text, "Denied: This is not the call that was reviewed.");
        }
        assert_eq!(project.path().read_dir().unwrap().count(), 0);
        assert!(!run("s", bash("1", "touch a")).await.is_error);
        assert!(project.path().join("a").exists());

        // The approver's yes during a review is carried to an engine that has nobody to ask.
        let asking = session("s")
            .approver(std::sync::Arc::new(Yes))
            .build()
            .unwrap();
        let mut review = asking.review(bash("3", "touch c"), read).await.unwrap();
        review.ask_approver().await.unwrap();
        let options = CallOptions {
            clearance: Some(review.conclude().unwrap()),
            ..CallOptions::default()
        };
        let engine = session("s").build().unwrap();
        let result = engine.call_with(bash("3", "touch c"), options).await;
        assert!(!result.is_error, "{}", result.content.text());
    }
}
