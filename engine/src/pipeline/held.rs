//! The step after a run: asks the approver about changes to protected paths, which the sandbox held back.

use std::path::Path;

use toolgate_policy::Permissions;
use toolgate_sandboxes::fs::Held;
use toolgate_sandboxes::{MAX_ENTRIES, Sandbox};

use super::record::HeldPaths;
use super::state::CallState;
use super::{approve, record};
use crate::audit::{Decider, Durability, Kind, digest};
use crate::diff::held_diff;
use crate::message::Holding::{self, Applied, Dropped, Waiting};
use crate::text::{shown_path, visible};
use crate::tool::ToolError;

/// The most paths that a message names.
const LISTED_PATHS: usize = 8;

/// Shows the diff of `held` to the approver, and applies it on a yes. With no answer, it is kept in the
/// journal.
pub(super) async fn settle(running: &CallState, sandbox: &Sandbox, held: Vec<Held>) -> HeldPaths {
    let workspace = running.call.session.workspace();
    let paths = record::as_text(held.iter().take(MAX_ENTRIES).map(|held| &held.path));
    let (names, preview) = (names(&held, workspace), held_diff(&held, workspace));
    let mut state = running.clone();
    (state.ruling.kind, state.approver) = (Kind::Change, None);
    state.ruling.wanted = Some(Permissions {
        write: paths.clone(),
        ..Permissions::default()
    });
    state.ruling.verdict.rule = None;
    // The logged reason carries the start of the diff's digest, which ties the answer to what was shown.
    let digest = digest(preview.as_bytes());
    let reason = format!("It changed protected paths: {names} (diff {digest:.23})");
    let (holding, fate) = match approve::ask_about_change(&mut state, reason, preview).await {
        Ok(()) => apply_accepted(&state, sandbox, held).await,
        Err(denial) if let Some(who) = &state.approver => {
            let words = who.reason.as_ref().filter(|_| !denial.meta.failed);
            let words = words.map_or(".".into(), |words| format!(": {words}"));
            let fate = format!("They are as they were, because the user said no{words}");
            (Dropped, fate)
        }
        Err(_) => {
            sandbox.keep_held(&held);
            (Waiting, "Nobody could be asked.".to_owned())
        }
    };
    let note = format!(
        "Changes to protected paths were held: {names}. {}",
        visible(&fate)
    );
    HeldPaths {
        paths,
        holding,
        note,
    }
}

/// Logs the approval, then applies `held`. Returns what became of it, and a sentence for the model.
async fn apply_accepted(
    state: &CallState,
    sandbox: &Sandbox,
    held: Vec<Held>,
) -> (Holding, String) {
    let apply = async || -> Result<(), ToolError> {
        record::decision(state, Durability::Synced)?;
        let sandbox = sandbox.clone();
        Ok(tokio::task::spawn_blocking(move || sandbox.apply_held(&held)).await??)
    };
    let Err(cause) = apply().await else {
        let fate = "The user accepted the change, and it was applied.";
        return (Applied, fate.to_owned());
    };
    let reason = format!("The accepted change was not applied: {cause}");
    state.deny(Decider::Engine, reason);
    let fate = format!("The user accepted the change, but {cause}.");
    (Dropped, fate)
}

fn names(held: &[Held], workspace: &Path) -> String {
    let name = |held: &Held| shown_path(&held.path, workspace);
    let mut names: Vec<_> = held.iter().take(LISTED_PATHS).map(name).collect();
    if let more @ 1.. = held.len().saturating_sub(LISTED_PATHS) {
        names.push(format!("and {more} more"));
    }
    names.join(", ")
}
