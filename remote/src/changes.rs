//! What a session has changed, and taking that back.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use toolgate_agent::background::{Client, Record};
use toolgate_engine::audit::{self, Respondent};
use toolgate_engine::changes::{self, Difference, FileChange, Viewer};
use toolgate_engine::journal::{Change, Kind, Store};
use toolgate_engine::undo::{OnConflict, Target, Undo};
use toolgate_engine::{Engine, Judge, visible};
use toolgate_policy::Access;
use toolgate_policy::grant::Ruling;

use crate::Error;
use crate::view::shortened;

/// The most files that are shown, and the most of each one's diff.
const MAX_FILES: usize = 200;
const DIFF_CHARS: usize = 100_000;
const LISTED_OBSTACLES: usize = 5;

/// The session's change with this `id`, or with `None` all that are not undone, the oldest first.
fn select(store: &Store, record: &Record, id: Option<&str>) -> Result<Vec<Change>, Error> {
    let (mut changes, _) = store.changes()?;
    changes.retain(|it| it.is_of_session(&record.session_id) && !it.is_undo());
    changes.retain(|it| id.map_or(it.undone_by.is_none(), |id| it.id() == id));
    match id {
        Some(_) if changes.is_empty() => Err(Error::NotFound("change in the journal")),
        _ => Ok(changes),
    }
}

fn name(path: &Path, workspace: &Path) -> String {
    let near = path.strip_prefix(workspace).unwrap_or(path);
    visible(&near.to_string_lossy()).into_owned()
}

/// The net effect, file by file. As in `toolgate changes`, a secret's content is left out.
pub(crate) fn diff(client: &Client, record: &Record, id: Option<&str>) -> Result<Value, Error> {
    let viewer = Viewer::new(&Judge::new(&client.setup(&record.id)?)?);
    let changes = select(viewer.store(), record, id)?;
    let (mut files, mut folders) = (Vec::new(), BTreeMap::<_, usize>::new());
    for file in changes::files(&changes)? {
        match file.bulk() {
            Some(folder) => *folders.entry(name(folder, viewer.workspace())).or_default() += 1,
            None => files.push(file),
        }
    }
    Ok(json!({
        "files": files.iter().take(MAX_FILES).map(|it| file(&viewer, it)).collect::<Value>(),
        "more": files.len().saturating_sub(MAX_FILES),
        "folders": folders,
        "undone": changes.iter().any(|it| it.undone_by.is_some()),
    }))
}

fn file(viewer: &Viewer, file: &FileChange) -> Value {
    let difference = viewer.difference(file);
    let (added, removed) = difference.counts().unwrap_or_default();
    let (diff, instead) = match &difference {
        Difference::None => (None, None),
        Difference::Lines(hunks) => (Some(shortened(hunks, DIFF_CHARS)), None),
        Difference::Binary => (None, Some("It is not text.")),
        Difference::Large => (None, Some("It is too large to compare.")),
        Difference::Hidden => (None, Some("It holds secrets, so it is not shown.")),
        Difference::NotKept => (None, Some("Its content was not kept.")),
    };
    let slash = if file.kind() == Some(Kind::Dir) {
        "/"
    } else {
        ""
    };
    json!({
        "path": name(&file.entry.path, viewer.workspace()) + slash,
        "from": file.from.as_ref().map(|it| name(it, viewer.workspace())),
        "verb": file.verb(),
        "added": added,
        "removed": removed,
        "diff": diff,
        "instead": instead,
    })
}

/// Takes back one change, or all of the session's, and tells its model. A conflict stops it: only
/// the terminal can overwrite what has changed since.
pub(crate) async fn undo(
    client: &Client,
    record: &Record,
    id: Option<&str>,
    who: Respondent,
) -> Result<(), Error> {
    if record.state.is_live() {
        return Err(Error::refused("the session is at work; stop it first"));
    }
    let setup = client.setup(&record.id)?;
    let engine = Engine::builder(setup).interface("remote").build()?;
    let changes = select(&engine.journal(), record, id)?;
    if changes.iter().all(|it| it.undone_by.is_some()) {
        return Err(Error::refused("that has been undone already"));
    }
    let target = match id {
        Some(id) => Target::Change(id.to_owned()),
        None => Target::Session(record.session_id.clone()),
    };
    let undo = Arc::new(engine.plan_undo(&target, OnConflict::Stop)?);
    if !undo.obstacles.is_empty() {
        let obstacles = undo.obstacles.iter().take(LISTED_OBSTACLES);
        let obstacles =
            obstacles.map(|(path, why)| format!("{}: {why}", name(path, engine.workspace())));
        let obstacles = obstacles.collect::<Vec<_>>().join("; ");
        return Err(Error::Refused(format!("nothing was undone. {obstacles}")));
    }
    check_reach(&undo, &engine)?;
    engine.undo(Some(who), Arc::clone(&undo)).await?;
    let told = client.tell_of_undo(&record.id, &undo).await;
    told.map_err(|why| Error::Refused(format!("it was undone, but the model was not told: {why}")))
}

/// An undo writes files, and can restore a git hook that was removed. So it needs the same settings as a
/// device's approval of those writes would.
fn check_reach(undo: &Undo, engine: &Engine) -> Result<(), Error> {
    let (setup, grant) = (engine.setup(), engine.judge().policy().readonly());
    let remote = &setup.config.remote;
    remote.check_enabled()?;
    for entry in undo.changes.iter().flat_map(|(_, entries)| entries) {
        let ruling = grant.path(&entry.path, Access::Write);
        if entry.guarded || !matches!(ruling, Ruling::Granted | Ruling::Unmentioned) {
            remote.check_approval(audit::Kind::Change)?;
        }
        if !entry.path.starts_with(engine.workspace()) {
            remote.check_approval(audit::Kind::Grant)?;
        }
    }
    Ok(())
}
