//! What a run did to files and hosts. The journal keeps all of it; the log and the result get a capped list.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::runtime::Handle;
use toolgate_sandboxes::journal::{AskUnsaved, Label};
use toolgate_sandboxes::{MAX_ENTRIES, Sandbox};

use super::record::Effects;
use super::state::CallState;
use super::{approve, held};
use crate::audit::{Changed, without_credentials};
use crate::message::Holding;
use crate::text::head;

/// The most characters of a call's input that its change is labelled with.
const LABEL_CHARS: usize = 500;

/// The label under which the journal records this call's changes.
pub(super) fn label(state: &CallState) -> Label {
    let origin = &state.call.session.origin;
    Label {
        session: origin.session.clone(),
        parent: origin.parent.clone(),
        call: state.call.number,
        tool_use_id: state.request.id.clone(),
        tool: state.request.name.clone(),
        // Masked as in the log. `audit::mask` finds more but is slow to start, so it is applied only
        // for display.
        text: head(&without_credentials(&state.request.gist()), LABEL_CHARS).to_string(),
        ..Label::default()
    }
}

/// The journal's callback for a file that cannot be saved for undo. It asks the approver, and blocks
/// the calling thread (a supervisor's or a tool's) until the answer comes.
pub(super) fn unsaved_asker(state: &Arc<CallState>) -> Option<AskUnsaved> {
    state.call.approver.as_ref()?;
    let (state, runtime) = (Arc::clone(state), Handle::current());
    let runtimes_thread = std::thread::current().id();
    Some(Arc::new(move |path: &Path, cause: &io::Error| {
        // Blocking the runtime's own thread would deadlock, since the answer arrives on it. Fail closed.
        if std::thread::current().id() == runtimes_thread {
            return false;
        }
        let (answer, answered) = std::sync::mpsc::channel();
        let asking = approve::ask_about_unsaved(Arc::clone(&state), path.into(), cause.to_string());
        runtime.spawn(async move { answer.send(asking.await.is_ok()) });
        answered.recv() == Ok(true)
    }))
}

/// Settles any held changes, closes the call's journal entry, and collects what the sandbox saw.
pub(super) async fn collect(state: &CallState, sandbox: &Sandbox) -> Effects {
    if sandbox.is_untouched() {
        return conclude(sandbox);
    }
    let held = off_thread(sandbox, Sandbox::take_held).await;
    let mut settled = match held.is_empty() {
        true => None,
        false => Some(held::settle(state, sandbox, held).await),
    };
    let mut effects = off_thread(sandbox, conclude).await;
    if let Some(held) = settled.as_mut().filter(|it| it.holding == Holding::Waiting) {
        held.note += &match &effects.changed.id {
            Some(id) => format!(
                " They are as they were until the user runs `toolgate changes accept {id}`; `toolgate changes {id} --diff` shows the change."
            ),
            None => " The change could not be kept, so they are as they were.".to_owned(),
        };
    }
    effects.held = settled;
    effects
}

/// Runs `work` off the runtime's thread, since its time grows with the number of files touched.
async fn off_thread<T: Send + 'static>(sandbox: &Sandbox, work: fn(&Sandbox) -> T) -> T {
    let ours = sandbox.clone();
    let done = tokio::task::spawn_blocking(move || work(&ours)).await;
    done.unwrap_or_else(|_| work(sandbox))
}

fn conclude(sandbox: &Sandbox) -> Effects {
    sandbox.finish();
    let mut report = sandbox.recorder().report();
    // Refusals go to the journal only if there are too many for the log.
    let is_listed = report.refused.len() <= MAX_ENTRIES;
    let outcome = (sandbox.journal()).finish(if is_listed { &[] } else { &report.refused });
    report.refused.truncate(MAX_ENTRIES);
    report.truncated |= !is_listed || outcome.paths.len() > MAX_ENTRIES;
    Effects {
        report,
        changed: Changed::of(outcome),
        held: None,
    }
}
