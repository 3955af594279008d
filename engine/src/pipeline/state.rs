//! A call, and where its decision stands.

use std::sync::Arc;

use toolgate_policy::{Access, Permissions};
use toolgate_sandboxes::{Op, Refusal};

use super::call::Call;
use super::{record, result};
use crate::audit::Decider;
use crate::judge::sentence;
use crate::toolbox::{Invocation, RegisteredTool};
use crate::{Decision, Denial, Judge, Ruling, Subject, ToolResult, ToolUse};

/// A step on the pipeline. The error is the result of a call that goes no further.
pub(super) type Step<T> = Result<T, Box<ToolResult>>;

/// A call on its way to being allowed or denied.
#[derive(Clone)]
pub(crate) struct CallState {
    pub(crate) call: Arc<Call>,
    pub(crate) request: ToolUse,
    /// `None` if there is no such tool.
    pub(crate) tool: Option<Arc<RegisteredTool>>,
    /// The policy that it was decided by.
    pub(crate) judge: Judge,
    /// What that policy said.
    pub(crate) ruling: Ruling,
    /// Where it stands after the hooks, a trial and the approver.
    pub(crate) decision: Decision,
    /// Who put it there.
    pub(crate) by: Decider,
    /// Why.
    pub(crate) reason: String,
    /// What the sandbox refused on the way: to a trial, or to a path as it was judged.
    pub(crate) refused: Vec<Refusal>,
    /// What the `PreToolUse` hooks want the model to be told.
    pub(crate) notes: Vec<String>,
}

impl CallState {
    /// Validates a request and has the policy decide it.
    pub(super) fn decide(call: &Arc<Call>, request: ToolUse) -> Step<(Self, Box<dyn Invocation>)> {
        let judge = call.engine.judge();
        let tool = call.engine.session.toolbox.read().find(&request.name);
        let judged = tool.clone().and_then(|tool| {
            let invalid = |cause| format!("Invalid input for {}: {cause}", request.name);
            let ready = tool.accept(&request.input).map_err(invalid)?;
            let ruling = judge
                .rule(&request.name, &request.input, &call.cwd)
                .map_err(invalid)?;
            if matches!(ruling.subject, Subject::Line { .. }) {
                check_directory(call)?;
            }
            Ok((ruling, ready))
        });
        let (ruling, ready) = match judged {
            Ok((ruling, ready)) => (ruling, Some(ready)),
            Err(reason) => (judge.rejection(reason), None),
        };
        let state = Self::new(call, request, tool.ok(), judge, ruling);
        match ready {
            None => Err(state.reject(state.reason.clone(), false)),
            Some(_) if state.decision == Decision::Deny => {
                Err(state.deny(Decider::Rule, state.reason.clone()))
            }
            Some(ready) => Ok((state, ready)),
        }
    }

    pub(super) fn new(
        call: &Arc<Call>,
        request: ToolUse,
        tool: Option<Arc<RegisteredTool>>,
        judge: Judge,
        mut ruling: Ruling,
    ) -> Self {
        if let Some(own) = tool.as_ref().and_then(|tool| tool.about.sandbox.as_ref()) {
            ruling.verdict.grant = Arc::clone(own);
        }
        let decision = match (ruling.verdict.decision, &ruling.subject) {
            (decision, Subject::Line { .. }) => decision,
            // Only a command can be stopped at its first change.
            (Decision::Try, _) => Decision::Ask,
            (decision, _) => decision,
        };
        Self {
            call: Arc::clone(call),
            decision,
            by: Decider::Rule,
            reason: ruling.verdict.reason.clone(),
            refused: ruling.refusal.iter().cloned().collect(),
            notes: Vec::new(),
            request,
            tool,
            judge,
            ruling,
        }
    }

    /// Moves the decision on.
    pub(super) fn settle(&mut self, decision: Decision, by: Decider, reason: String) {
        (self.decision, self.by, self.reason) = (decision, by, reason);
    }

    /// A trial needed more than `readonly`, so the call is now one to ask about.
    pub(super) fn note_stopped_trial(&mut self, refused: Vec<Refusal>) -> Step<()> {
        let mut wanted = Permissions::default();
        let mut needs = Vec::new();
        for refusal in &refused {
            match refusal.op {
                Op::Write => wanted.write.push(refusal.target.clone()),
                Op::Connect => wanted.net.push(refusal.target.clone()),
                Op::Signal => {}
                Op::Read | Op::Exec => continue,
            }
            let to = if refusal.op == Op::Connect { " to" } else { "" };
            needs.push(format!("{}{to} {}", refusal.op, refusal.target));
        }
        let mut reason = format!(
            "{} Tried in `readonly`, it was stopped, having changed nothing, when it went to {}.",
            sentence(&self.reason),
            needs.first().map_or("do more than read", String::as_str),
        );
        let grant = &self.ruling.verdict.grant;
        let sandbox = self.judge.sandboxes.sandbox(Arc::clone(grant));
        let is_beyond = |path: &String| sandbox.judge(path.as_ref(), Access::Write).is_err();
        if wanted.write.first().is_some_and(is_beyond) {
            reason += &format!(" The sandbox `{}` would refuse that too.", grant.name);
        }
        self.settle(Decision::Ask, Decider::Rule, reason);
        self.ruling.wanted = Some(wanted);
        self.refused = refused;
        if self.judge.policy.is_read_only() {
            return Err(self.deny(
                Decider::Rule,
                format!("{} This session only reads.", self.reason),
            ));
        }
        Ok(())
    }

    /// Waits for a step before the run, unless the call is cancelled first.
    pub(super) async fn unless_cancelled<T>(&self, step: impl Future<Output = T>) -> Step<T> {
        let done = self.call.cancel.run_until_cancelled(step).await;
        done.ok_or_else(|| self.reject("The call was cancelled before it started.".into(), false))
    }

    /// Ends a call that is not permitted.
    pub(super) fn deny(&self, by: Decider, reason: String) -> Box<ToolResult> {
        let text = format!(
            "Denied: {}{}",
            sentence(&reason),
            result::advice_on_denial(self, by)
        );
        self.call.engine.note_denial(Denial {
            request: ToolUse {
                input: record::without_contents(&self.request),
                id: self.request.id.clone(),
                name: self.request.name.clone(),
            },
            rule: self.rule(),
            reason: reason.clone(),
        });
        self.end(by, reason, text, false)
    }

    /// Ends a call that cannot be run as it is, or that toolgate has `failed`.
    pub(super) fn reject(&self, reason: String, failed: bool) -> Box<ToolResult> {
        self.end(Decider::Engine, reason.clone(), reason, failed)
    }

    fn end(&self, by: Decider, reason: String, text: String, failed: bool) -> Box<ToolResult> {
        let mut state = self.clone();
        state.settle(Decision::Deny, by, reason);
        let mut result = result::denied(self, text);
        // The call is denied whether or not the log takes this; the caller should still know.
        result.meta.failed = record::denial(&state).is_err() || failed;
        Box::new(result)
    }

    /// The deciding rule, as `file:line`.
    pub(super) fn rule(&self) -> Option<String> {
        self.ruling.verdict.rule.as_ref().map(ToString::to_string)
    }
}

/// A command meant for a folder that has gone must not run in another one unawares.
fn check_directory(call: &Call) -> Result<(), String> {
    if call.cwd.is_dir() {
        return Ok(());
    }
    let workspace = call.engine.workspace();
    workspace.clone_into(&mut call.engine.session.cwd.lock());
    Err(format!(
        "The working directory {} is gone, so nothing ran. The next call starts in {}.",
        call.cwd.display(),
        workspace.display()
    ))
}
