//! The call that runs a wrapped program's own process.
//!
//! The user started the program, so nobody is asked whether it may run. It lasts for a whole session,
//! so its changes are journalled in checkpoints.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use toolgate_policy::{Decision, Grant};
use toolgate_sandboxes::net::Network;

use super::call::Call;
use super::deny::Step;
use super::state::CallState;
use super::{Invocation, Permit, PreviewContext, Streams, direct, effects};
use crate::audit::Decider;
use crate::message::{ToolResult, ToolUse};
use crate::session::Session;
use crate::tool::{Output, ToolError, not_started};

/// What the log and the journal call the program, in place of a tool's name.
const TOOL: &str = "wrap";

/// A wrapped program.
#[derive(Default)]
pub(crate) struct Wrapped {
    running: OnceLock<(Arc<CallState>, Network)>,
}

impl Wrapped {
    /// Runs `line` under `grant`. `None` means that the policy denies the program, and that denial is logged.
    pub(crate) async fn run(
        &self,
        session: &Arc<Session>,
        line: &str,
        grant: Option<Grant>,
        (streams, cancel): (Streams, CancellationToken),
    ) -> ToolResult {
        let call = Arc::new(Call {
            approver: session.shared.approver.clone(),
            streams: Some(streams),
            cancel,
            ..Call::new(session)
        });
        let request = ToolUse::new(TOOL, TOOL, json!({ "command": line }));
        let run = async || -> Step<ToolResult> {
            let mut state = CallState::new(&call, request);
            let ruling = state.judge.rule("Bash", &state.request.input, &call.cwd);
            state.set_ruling(ruling.map_err(|error| state.reject(error.to_string()))?);
            let grant = grant.ok_or_else(|| state.deny(Decider::Rule, state.reason.clone()))?;
            state.ruling.verdict.grant = Arc::new(grant);
            state.set_decision(
                Decision::Allow,
                Decider::Person,
                "The user started it.".into(),
            );
            Ok(super::run(&state, self).await?.1)
        };
        run().await.unwrap_or_else(|denied| *denied)
    }

    /// What the program may connect to, once it runs.
    pub(crate) fn network(&self) -> Option<&Network> {
        self.running.get().map(|(_, network)| network)
    }

    /// Journals what the program has changed so far as a separate change, logged as a call of `session`.
    pub(crate) async fn checkpoint(&self, session: &Arc<Session>, line: &str) {
        let Some((state, network)) = self.running.get().cloned() else {
            return;
        };
        let sandbox = network.sandbox().clone();
        let launcher = state.call.session.shared.launcher.clone();
        // This can block, because the journal stays locked while the approver is asked about a file.
        let is_due = tokio::task::spawn_blocking({
            let (sandbox, launcher) = (sandbox.clone(), launcher.clone());
            move || sandbox.can_checkpoint(&launcher.processes())
        });
        if !is_due.await.unwrap_or(false) {
            return;
        }
        let next = (effects::label(&state), effects::unsaved_asker(&state));
        let end = move |label| Ok(sandbox.checkpoint(|| launcher.processes(), label, next));
        let input = json!({ "command": line });
        let reason = "The wrapped program did this itself.";
        // If the log cannot be written, the changes stay with the program's own call.
        let _: std::io::Result<_> = direct::act(session, TOOL, input, None, reason, end).await;
    }
}

impl Invocation for Wrapped {
    fn preview(&self, _: PreviewContext<'_>) -> Result<Option<String>, ToolError> {
        Ok(None)
    }

    fn run<'a>(&'a self, permit: &'a Permit) -> BoxFuture<'a, Result<Output, ToolError>> {
        // Agents try hosts that they can do without, so a host that is not granted is refused without a prompt.
        let network = permit.network_without_asking().clone();
        self.running
            .get_or_init(|| (Arc::clone(&permit.state), network));
        Box::pin(async {
            let streams = permit
                .streams()
                .ok_or(ToolError::new("it has no streams"))?;
            let mut output = streams.run(permit, None).await.unwrap_or_else(not_started);
            // Agents leave helper processes running, and the note about those is meant for a model.
            if output.exit_code.is_some() {
                output.notes.clear();
            }
            Ok(output)
        })
    }
}
