//! All that one session has changed, as one diff.

use anyhow::Result;
use toolgate_engine::changes::{self, Viewer};
use toolgate_engine::{Judge, Options};

use super::draw::{self, Detail};
use crate::common;

const NOTHING: &str = "This session has no changes in the journal.\n";

/// The net effect of the calls that are not undone, subagents' included.
pub fn diff(viewer: &Viewer, session: &str) -> Result<String> {
    let (mut changes, errors) = viewer.store().changes()?;
    changes.retain(|it| it.is_of_session(session) && !it.is_undo() && it.undone_by.is_none());
    let files = changes::files(&changes)?;
    let mut text = Vec::new();
    if files.is_empty() {
        text.extend(NOTHING.as_bytes());
    } else {
        let detail = Detail {
            every_path: false,
            lines: true,
        };
        draw::files(&mut text, viewer, &files, detail)?;
    }
    let warning = errors
        .first()
        .map(|_| "Some changes cannot be read; `toolgate changes` says why.\n");
    Ok(String::from_utf8(text)? + warning.unwrap_or_default())
}

/// As [`diff`], for a session that may have worked in another workspace, such as a worktree.
pub fn diff_anywhere(mut options: Options, session: &str) -> Result<String> {
    let viewer = |options: &Options| anyhow::Ok(Viewer::new(&Judge::new(&common::load(options)?)?));
    let Some(workspace) = viewer(&options)?.store().workspace_of(session)? else {
        return Ok(NOTHING.to_owned());
    };
    (options.cwd, options.workspace) = (Some(workspace.clone()), Some(workspace));
    diff(&viewer(&options)?, session)
}
