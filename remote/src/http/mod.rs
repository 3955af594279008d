//! The page's HTTP interface. Every request passes [`guard`]; each handler then takes a
//! [`Viewer`](auth::Viewer) or a [`Controller`](auth::Controller), which only a token yields.

mod actions;
mod assets;
mod auth;
mod events;
mod guard;
mod own_device;
mod reading;

use std::sync::Arc;

use axum::extract::FromRef;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use axum::{Json, Router, middleware};
use serde_json::json;
use toolgate_engine::visible_lines;

use crate::Error;
use crate::context::Context;
use crate::notify::Notifier;

#[derive(Clone)]
struct App {
    context: Arc<Context>,
    notifier: Arc<Notifier>,
}

impl FromRef<App> for Arc<Context> {
    fn from_ref(app: &App) -> Self {
        Arc::clone(&app.context)
    }
}

pub(crate) fn router(context: Arc<Context>, notifier: Arc<Notifier>) -> Router {
    let guard = middleware::from_fn_with_state(Arc::clone(&context), guard::guard);
    let push = put(own_device::subscribe).delete(own_device::unsubscribe);
    Router::new()
        .route("/api/pair", post(own_device::pair))
        .route("/api/device", delete(own_device::unpair))
        .route("/api/push", push)
        .route("/api/events", get(events::follow))
        .route("/api/sessions", post(actions::start))
        .route("/api/sessions/{id}/earlier", get(reading::earlier))
        .route("/api/sessions/{id}/changes", get(reading::changes))
        .route("/api/sessions/{id}/answer", post(actions::answer))
        .route("/api/sessions/{id}/say", post(actions::say))
        .route("/api/sessions/{id}/stop", post(actions::stop))
        .route("/api/sessions/{id}/respawn", post(actions::respawn))
        .route("/api/sessions/{id}/undo", post(actions::undo))
        .fallback(get(assets::serve))
        .layer(guard)
        .with_state(App { context, notifier })
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Self::NotPaired => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) | Self::ViewOnly | Self::BadLink => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::TooManyAttempts => StatusCode::TOO_MANY_REQUESTS,
            Self::Refused(_) | Self::Session(_) | Self::Undo(_) => StatusCode::CONFLICT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        // The message of a file that does not parse quotes it, and it may hold a credential.
        let text = match self {
            Self::Setup(_) => {
                "the policy or the settings do not load; `toolgate doctor` says why".into()
            }
            other => other.to_string(),
        };
        (status, Json(json!({"error": visible_lines(&text)}))).into_response()
    }
}

/// Runs slow, blocking work, such as a checkout or a diff, on its own thread. The work runs to completion even
/// if the device disconnects.
async fn run_blocking<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let runtime = tokio::runtime::Handle::current();
    let done = tokio::task::spawn_blocking(move || runtime.block_on(work)).await;
    done.map_err(|error| Error::io("serving a request")(error.into()))?
}
