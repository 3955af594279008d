//! The page's static files, embedded in the binary. They hold no user data, so they need no token.

use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};

macro_rules! assets {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_bytes!(concat!("../../page/", $name)))),*]
    };
}

#[rustfmt::skip]
const ASSETS: &[(&str, &[u8])] = assets![
    "index.html", "page.css", "manifest.json", "icon.svg", "icon.png", "worker.js",
    "api.js", "ask.js", "changes.js", "conversation.js", "device.js", "dom.js", "list.js", "live.js",
    "main.js", "pair.js", "session.js", "task.js", "text.js",
];

pub(super) async fn serve(uri: Uri) -> Response {
    let wanted = match uri.path() {
        "/" => "index.html",
        path => path.strip_prefix('/').unwrap_or(path),
    };
    let Some((name, bytes)) = ASSETS.iter().find(|(name, _)| *name == wanted) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("png") => "image/png",
        _ => "application/json",
    };
    ([(CONTENT_TYPE, kind)], *bytes).into_response()
}
