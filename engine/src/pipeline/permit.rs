//! The [`Permit`]: the right to run one call, and everything that a tool gets to run it with.

use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;
use toolgate_policy::grant::Base;
use toolgate_policy::{Decision, Grant, Verdict};
use toolgate_sandboxes::fs::Deferral;
use toolgate_sandboxes::net::Network;
use toolgate_sandboxes::process::{Confinement, LaunchError};
use toolgate_sandboxes::{Sandbox, known_values};

use super::deny::{CANCELLED, Step};
use super::relay::Relay;
use super::state::CallState;
use super::streams::Streams;
use super::{approve, effects, record};
use crate::approval::Approver;
use crate::audit::{Durability, Kind};
use crate::capture::Capture;
use crate::jobs::Job;
use crate::message::{Content, Meta, ToolResult};
use crate::redact::Redactor;
use crate::session::Session;
use crate::subject::Subject;
use crate::tool::ToolError;

/// Proof that a call was allowed and that the log says so. Only the engine's pipeline makes one.
pub struct Permit {
    pub(super) state: Arc<CallState>,
    /// What enforces the sandbox, as the log and the result name it.
    tier: Option<String>,
    sandbox: Sandbox,
    network: OnceLock<Network>,
    redactor: Arc<Redactor>,
}

impl Permit {
    /// The only constructor: no permit exists until its decision is in the log.
    pub(super) fn issue(state: &CallState) -> Step<Self> {
        if state.decision > Decision::Try || state.call.cancel.is_cancelled() {
            return Err(state.abandon(CANCELLED.to_owned()));
        }
        let failed = |cause: &dyn Display| state.fail(format!("Nothing ran: {cause}"));
        let grant = match state.decision {
            Decision::Try => state.judge.policy.trial(),
            _ => Arc::clone(&state.ruling.verdict.grant),
        };
        let shared = &state.call.session.shared;
        let is_escape = state.ruling.kind == Kind::Unsandboxed;
        let is_line = matches!(state.ruling.subject, Subject::Line { .. });
        let tier = tier(state).map_err(|error| failed(&error))?;
        let can_change = match is_line {
            true => is_escape || grant.can_change(),
            false => state.about.as_ref().is_none_or(|about| !about.read_only),
        };
        // The record is synced before any change, so that a power cut cannot leave one unlogged.
        let durability = match can_change {
            true => Durability::Synced,
            false => Durability::Written,
        };
        let permit = Self {
            state: Arc::new(state.clone()),
            tier: tier.clone(),
            redactor: Arc::new(Redactor::new(&shared.credentials, &grant)),
            sandbox: state.judge.sandboxes.sandbox(grant),
            network: OnceLock::new(),
        };
        // The secrets of all the policy's sandboxes are redacted, since this call may print a file that
        // holds one.
        for known in known_values(state.judge.policy.secrets(), &permit.sandbox) {
            permit.conceal(&known.real, &known.dummy);
        }
        // Only commands and file tools have protected changes held. Another tool would report a held
        // change as made.
        let is_file_tool = matches!(state.ruling.subject, Subject::Path { .. });
        if state.decision != Decision::Try && (is_line || is_file_tool) {
            permit.sandbox.defer(Deferral::Hold);
        }
        let (label, ask) = (effects::label(state), effects::unsaved_asker(&permit.state));
        permit.sandbox.journal().describe(label, ask);
        if is_line && !is_escape {
            // The sandbox is prepared on another thread while the record is written.
            shared.launcher.prepare(&permit.sandbox);
        }
        record::start(state, permit.sandbox_name(), tier, durability)
            .map_err(|error| failed(&error))?;
        Ok(permit)
    }

    /// The `tool_use` block's id.
    pub fn id(&self) -> &str {
        &self.state.request.id
    }

    /// What was judged. A path in it is the real one, whatever the input's spelling.
    pub fn subject(&self) -> &Subject {
        &self.state.ruling.subject
    }

    /// The real path that a file tool was judged on; the working directory for any other tool.
    pub fn path(&self) -> &Path {
        match self.subject() {
            Subject::Path { path, .. } => path,
            _ => self.cwd(),
        }
    }

    /// What relative paths start from.
    pub fn cwd(&self) -> &Path {
        &self.state.call.cwd
    }

    /// The call's sandbox, through which a tool must reach every file. What the sandbox refuses or
    /// changes ends up in the result and the log.
    pub fn walls(&self) -> &Sandbox {
        &self.sandbox
    }

    /// The terms of the sandbox.
    pub fn grant(&self) -> &Grant {
        self.sandbox.grant()
    }

    /// The call's network, through which a tool must reach every host. In a sandbox that writes, a host
    /// that is not granted waits for the approver.
    pub fn network(&self) -> &Network {
        self.network.get_or_init(|| {
            let may_ask = self.grant().base == Base::Workspace && self.approver().is_some();
            let ask = may_ask.then(|| approve::asker(&self.state));
            Network::new(self.sandbox.clone(), ask)
        })
    }

    /// As [`Permit::network`], but a host that is not granted is refused at once. Whichever of the two
    /// is called first decides for the whole call.
    pub(super) fn network_without_asking(&self) -> &Network {
        self.network
            .get_or_init(|| Network::new(self.sandbox.clone(), None))
    }

    /// Replaces `real` with `dummy`, of the same length, in all that the session tells a model from now
    /// on. A value under 12 bytes is ignored, since replacing it would confirm guesses at it.
    pub fn conceal(&self, real: &[u8], dummy: &[u8]) {
        self.session().shared.credentials.add(real, dummy);
    }

    pub(crate) fn redactor(&self) -> &Arc<Redactor> {
        &self.redactor
    }

    /// Cancelled when the call should stop.
    pub fn cancellation(&self) -> &CancellationToken {
        &self.state.call.cancel
    }

    /// Whoever answers for the user, if anyone does.
    pub fn approver(&self) -> Option<&Arc<dyn Approver>> {
        self.state.call.approver.as_ref()
    }

    /// The workspace.
    pub fn workspace(&self) -> &Path {
        self.session().workspace()
    }

    /// Not public: only the built-in tools may reach the session's jobs, output files and working directory.
    pub(crate) fn session(&self) -> &Session {
        &self.state.call.session
    }

    /// Answers the caller now, with a task id, and goes on as a background job. What the tool
    /// returns in the end becomes that job's notification.
    pub fn continue_in_background(&self, description: &str) -> Result<(), ToolError> {
        self.detach(description, None, "").map(drop)
    }

    /// As [`Permit::continue_in_background`], for a job whose `output` can be read while it runs.
    pub(crate) fn detach(
        &self,
        description: &str,
        output: Option<&Capture>,
        preface: &str,
    ) -> Result<Arc<Job>, ToolError> {
        let job = self.become_job(description, output)?;
        let text = format!(
            "{preface}Running in the background as task {}. You will be notified when it ends, so do \
             not poll. TaskOutput reads its output, and TaskStop ends it.",
            job.id
        );
        self.state.call.reply(ToolResult {
            tool_use_id: self.id().to_owned(),
            is_error: false,
            content: Content::Text(text),
            meta: Meta {
                task_id: Some(job.id.clone()),
                ..self.meta()
            },
        });
        Ok(job)
    }

    /// The policy's verdict, if that let the call run with no question and no trial.
    pub(crate) fn allowed_by_policy(&self) -> Option<Verdict> {
        let verdict = &self.state.ruling.verdict;
        (verdict.decision == Decision::Allow && self.state.approver.is_none())
            .then(|| verdict.clone())
    }

    /// Registers the call as a background job, without answering the caller.
    pub(super) fn become_job(
        &self,
        description: &str,
        output: Option<&Capture>,
    ) -> Result<Arc<Job>, ToolError> {
        let call = &self.state.call;
        let description = match self.subject() {
            Subject::Line { text, .. } if description.is_empty() => text,
            _ => description,
        };
        // If the call's trial already became a job, the second run keeps that job's id.
        let job = match call.job.get() {
            Some(job) => job,
            None => {
                let job = call.session.jobs.start(description, call.cancel.clone())?;
                call.job.get_or_init(|| job)
            }
        };
        if let Some(output) = output {
            job.set_output(output, &self.redactor);
        }
        Ok(Arc::clone(job))
    }

    /// Whether the caller has been answered already.
    pub(crate) fn is_detached(&self) -> bool {
        self.state.call.job.get().is_some()
    }

    /// What a command runs inside.
    pub(crate) fn confinement(&self) -> Confinement {
        if self.is_escape() {
            return Confinement::None;
        }
        Confinement::Sandboxed {
            sandbox: self.sandbox.clone(),
            network: self.network().clone(),
            trial: self.is_trial(),
        }
    }

    pub(crate) fn is_escape(&self) -> bool {
        self.state.ruling.kind == Kind::Unsandboxed
    }

    pub(crate) fn is_trial(&self) -> bool {
        self.state.decision == Decision::Try
    }

    /// Whether this is a trial that a second run may follow.
    pub(crate) fn may_run_again(&self) -> bool {
        self.is_trial() && self.approver().is_some() && !self.state.judge.policy.is_read_only()
    }

    pub(crate) fn streams(&self) -> Option<&Streams> {
        self.state.call.streams.as_ref()
    }

    pub(crate) fn relay(&self) -> Option<&Relay> {
        self.state.call.relay.as_ref()
    }

    /// The fields of a result's `meta` that say how the call was allowed.
    pub(super) fn meta(&self) -> Meta {
        Meta {
            decision: Decision::Allow,
            verdict: self.state.ruling.verdict.decision,
            rule: self.state.rule(),
            sandbox: Some(self.sandbox_name().to_owned()),
            tier: self.tier.clone(),
            ..Meta::default()
        }
    }

    /// The sandbox's name for the log and the result; `none` for an escape.
    pub(super) fn sandbox_name(&self) -> &str {
        match self.is_escape() {
            true => "none",
            false => &self.grant().name,
        }
    }
}

/// What will enforce the call's sandbox; `None` for an escape, and for a tool that runs in this process.
fn tier(state: &CallState) -> Result<Option<String>, LaunchError> {
    let about = state.about.as_deref();
    let is_line = matches!(state.ruling.subject, Subject::Line { .. });
    let is_process = is_line || about.is_some_and(|about| about.sandbox.is_some());
    if is_process && state.ruling.kind != Kind::Unsandboxed {
        return Ok(Some(state.call.session.shared.launcher.tier()?.to_string()));
    }
    let is_plugin = about.is_some_and(|about| about.module.is_some());
    Ok(is_plugin.then(|| "wasi".to_owned()))
}
