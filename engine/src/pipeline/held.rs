//! The step after a run that asks about the changes that the sandbox has held.

use std::path::Path;

use toolgate_policy::Permissions;
use toolgate_sandboxes::fs::Held;
use toolgate_sandboxes::{MAX_ENTRIES, Sandbox};

use super::state::CallState;
use super::{approve, record};
use crate::audit::{Decider, Durability, Kind, digest};
use crate::diff::held_diff;
use crate::message::Holding;
use crate::text::{head, visible};

/// The most paths that a sentence names.
const NAMED: usize = 8;

/// What became of a call's held changes.
pub(super) struct Settled {
    /// The first of their paths.
    pub(super) paths: Vec<String>,
    pub(super) holding: Holding,
    /// The paths and their fate, for the model.
    note: String,
}

impl Settled {
    /// What the model is told. `change` is the id under which they are kept.
    pub(super) fn note(&self, change: Option<&str>) -> String {
        match (self.holding, change) {
            (Holding::Waiting, Some(id)) => format!(
                "{} They are as they were until the user runs `toolgate changes accept {id}`; `toolgate changes {id} --diff` shows the change.",
                self.note
            ),
            (Holding::Waiting, None) => format!(
                "{} The change could not be kept, so they are as they were.",
                self.note
            ),
            _ => self.note.clone(),
        }
    }
}

/// Puts `held` to the approver, and applies it on a yes. With no answer it is kept in the journal.
pub(super) async fn settle(running: &CallState, sandbox: &Sandbox, held: Vec<Held>) -> Settled {
    let workspace = running.call.session.workspace();
    let paths: Vec<_> = held
        .iter()
        .take(MAX_ENTRIES)
        .map(|held| held.path.display().to_string())
        .collect();
    let (names, preview) = (names(&held, workspace), held_diff(&held, workspace));
    let mut state = running.clone();
    (state.ruling.kind, state.approver) = (Kind::Change, None);
    state.ruling.wanted = Some(Permissions {
        write: paths.clone(),
        ..Permissions::default()
    });
    state.ruling.verdict.rule = None;
    let reason = format!(
        "It changed protected paths: {names} (diff {})",
        head(&digest(preview.as_bytes()), 23)
    );
    let (holding, fate) = match approve::ask_about_change(&mut state, reason, preview).await {
        Ok(()) => match apply(&state, sandbox, held).await {
            Ok(()) => (
                Holding::Applied,
                "The user accepted the change, and it was applied.".to_owned(),
            ),
            Err(cause) => {
                state.deny(
                    Decider::Engine,
                    format!("The accepted change was not applied: {cause}"),
                );
                (
                    Holding::Dropped,
                    format!("The user accepted the change, but {cause}."),
                )
            }
        },
        Err(denial) if state.approver.is_some() => {
            let words = state
                .approver
                .and_then(|who| who.reason)
                .filter(|_| !denial.meta.failed);
            let words = words.map_or(".".into(), |words| format!(": {words}"));
            (
                Holding::Dropped,
                format!("They are as they were, because the user said no{words}"),
            )
        }
        Err(_) => {
            sandbox.keep_held(&held);
            (Holding::Waiting, "Nobody could be asked.".to_owned())
        }
    };
    let note = format!(
        "Changes to protected paths were held: {}. {}",
        visible(&names),
        visible(&fate)
    );
    Settled {
        paths,
        holding,
        note,
    }
}

async fn apply(state: &CallState, sandbox: &Sandbox, held: Vec<Held>) -> Result<(), String> {
    record::decision(state, Durability::Synced).map_err(|error| error.to_string())?;
    let sandbox = sandbox.clone();
    let applied = tokio::task::spawn_blocking(move || sandbox.apply_held(&held)).await;
    applied
        .map_err(|error| error.to_string())?
        .map_err(|error| error.to_string())
}

fn names(held: &[Held], workspace: &Path) -> String {
    let name = |held: &Held| {
        held.path
            .strip_prefix(workspace)
            .unwrap_or(&held.path)
            .display()
            .to_string()
    };
    let mut names: Vec<_> = held.iter().take(NAMED).map(name).collect();
    if let more @ 1.. = held.len().saturating_sub(NAMED) {
        names.push(format!("and {more} more"));
    }
    names.join(", ")
}
