//! What a device asks about itself: to be paired, notified or forgotten.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::json;

use super::App;
use super::auth::Viewer;
use crate::Error;
use crate::context::{Context, settings};
use crate::devices::Subscription;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Claim {
    secret: String,
    name: String,
}

/// The answer is two events: the code to show, and then a token, or none.
pub(super) async fn pair(
    State(context): State<Arc<Context>>,
    Json(claim): Json<Claim>,
) -> Result<impl IntoResponse, Error> {
    settings()?;
    let (code, token) = context.offers.claim(&claim.secret, &claim.name)?;
    let outcome = stream::once(async { json!({"token": token.await.ok()}) });
    let events = stream::iter([json!({"code": code})]).chain(outcome);
    Ok(Sse::new(events.map(|it| Event::default().json_data(it))))
}

pub(super) async fn unpair(State(context): State<Arc<Context>>, who: Viewer) -> Result<(), Error> {
    context
        .devices
        .revoke(Some(&who.device.id), &who.device.respondent())?;
    context.note(&who.device, "unpaired itself");
    Ok(())
}

pub(super) async fn subscribe(
    State(app): State<App>,
    who: Viewer,
    Json(subscription): Json<Subscription>,
) -> Result<(), Error> {
    app.notifier
        .subscribe(&who.device, subscription, &who.settings)
        .await
}

pub(super) async fn unsubscribe(
    State(context): State<Arc<Context>>,
    who: Viewer,
) -> Result<(), Error> {
    context.devices.set_push(&who.device.id, None)
}
