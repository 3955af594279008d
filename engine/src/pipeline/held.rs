//! The step after a run that asks about the changes that the sandbox has held.

use std::path::Path;

use toolgate_policy::Permissions;
use toolgate_sandboxes::fs::Held;
use toolgate_sandboxes::{MAX_ENTRIES, Sandbox};

use super::record::HeldPaths;
use super::state::CallState;
use super::{approve, record};
use crate::audit::{Decider, Durability, Kind, digest};
use crate::diff::held_diff;
use crate::message::Holding::{Applied, Dropped, Waiting};
use crate::text::{shown_path, visible};
use crate::tool::ToolError;

/// The most paths that a sentence names.
const NAMED: usize = 8;

/// Puts `held` to the approver, and applies it on a yes. With no answer it is kept in the journal.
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
    let digest = digest(preview.as_bytes());
    let reason = format!("It changed protected paths: {names} (diff {digest:.23})");
    let (holding, fate) = match approve::ask_about_change(&mut state, reason, preview).await {
        Ok(()) => match apply(&state, sandbox, held).await {
            Ok(()) => (
                Applied,
                "The user accepted the change, and it was applied.".into(),
            ),
            Err(cause) => {
                let reason = format!("The accepted change was not applied: {cause}");
                state.deny(Decider::Engine, reason);
                (
                    Dropped,
                    format!("The user accepted the change, but {cause}."),
                )
            }
        },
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

async fn apply(state: &CallState, sandbox: &Sandbox, held: Vec<Held>) -> Result<(), ToolError> {
    record::decision(state, Durability::Synced)?;
    let sandbox = sandbox.clone();
    Ok(tokio::task::spawn_blocking(move || sandbox.apply_held(&held)).await??)
}

fn names(held: &[Held], workspace: &Path) -> String {
    let name = |held: &Held| shown_path(&held.path, workspace);
    let mut names: Vec<_> = held.iter().take(NAMED).map(name).collect();
    if let more @ 1.. = held.len().saturating_sub(NAMED) {
        names.push(format!("and {more} more"));
    }
    names.join(", ")
}
