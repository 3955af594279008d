//! A change as one line of JSON.

use std::io::Write;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};
use toolgate_engine::audit::mask;
use toolgate_engine::changes::{Difference, FileChange, Held, Viewer};
use toolgate_engine::journal::{Change, State};

use crate::common::without_nulls;
use crate::show::write_json;

pub fn write(
    out: &mut impl Write,
    viewer: &Viewer,
    change: &Change,
    files: &[FileChange],
    with_diff: bool,
) -> Result<()> {
    let (label, summary) = (&change.header.label, &change.summary);
    let files = files
        .iter()
        .map(|it| file(it, with_diff.then(|| viewer.difference(it))));
    let line = json!({
        "id": change.id(),
        "time": Timestamp::from_nanosecond(summary.ended.into()).ok(),
        "session": label.session,
        "parent": label.parent,
        "tool_use_id": label.tool_use_id,
        "tool": label.tool,
        "text": mask(&label.text),
        "undoes": label.undoes,
        "undone_by": change.undone_by,
        "digest": summary.digest,
        "bytes": summary.bytes,
        "unsaved": summary.unsaved,
        "interrupted": summary.interrupted,
        "pruned": summary.pruned,
        "files": files.collect::<Value>(),
        "refused": change.refusals()?,
        "held": Held::waiting_in(change)?.iter().map(|held| held.path.to_string_lossy()).collect::<Value>(),
    });
    Ok(write_json(out, &serde_json::to_vec(&line)?)?)
}

fn file(file: &FileChange, difference: Option<Difference>) -> Value {
    let state = |state: &State| json!({"kind": state.kind, "mode": format!("{:o}", state.mode), "size": state.size});
    let (diff, not_shown) = match difference {
        None | Some(Difference::None) => (None, None),
        Some(Difference::Lines(hunks)) => (Some(hunks), None),
        Some(Difference::Binary) => (None, Some("binary")),
        Some(Difference::Large) => (None, Some("large")),
        Some(Difference::Hidden) => (None, Some("secret")),
        Some(Difference::NotKept) => (None, Some("not_kept")),
    };
    without_nulls(json!({
        "path": file.entry.path.to_string_lossy(),
        "change": file.verb(),
        "from": file.from.as_ref().map(|it| it.to_string_lossy()),
        "before": file.entry.before.as_ref().map(state),
        "after": file.entry.after.as_ref().map(state),
        "diff": diff,
        "not_shown": not_shown,
    }))
}
