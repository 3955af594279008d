//! The handlers for what a device fetches on demand: earlier history, and diffs.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::Deserialize;
use serde_json::Value;

use super::auth::Viewer;
use super::run_blocking;
use crate::context::Context;
use crate::feed::{Cursor, Feed};
use crate::{Error, changes, view};

#[derive(Deserialize)]
pub(super) struct Before {
    before: Cursor,
}

pub(super) async fn earlier(
    State(context): State<Arc<Context>>,
    _: Viewer,
    Path(id): Path<String>,
    Query(Before { before }): Query<Before>,
) -> Result<Json<Value>, Error> {
    let listed = context.session(&id)?;
    let read = |path| Feed::open(path)?.map_or(Ok(None), |feed| feed.before(before));
    let page = listed.history.as_deref().map_or(Ok(None), read);
    let page = page.map_err(Error::io("reading the history"))?;
    let page = page.ok_or(Error::NotFound("place in the history"))?;
    Ok(Json(view::history::page(&page, &listed.record)))
}

/// Selects one change, or with `None` all of the session's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Which {
    pub change: Option<String>,
}

pub(super) async fn changes(
    State(context): State<Arc<Context>>,
    who: Viewer,
    Path(id): Path<String>,
    Query(Which { change }): Query<Which>,
) -> Result<Json<Value>, Error> {
    let (client, record) = context.reach(&id, &who.device)?;
    let diff = async move { changes::diff(&client, &record, change.as_deref()) };
    run_blocking(diff).await.map(Json)
}
