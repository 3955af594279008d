//! What every request must pass, and what every response carries.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use url::Url;

use crate::context::Context;

const MAX_BODY_BYTES: usize = 256 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// The page runs only its own scripts, talks only to this server, cannot be framed, and cannot
/// turn a string into markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; manifest-src 'self'; worker-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types worker";

const HEADERS: [(&str, &str); 8] = [
    ("cache-control", "no-store"),
    ("content-security-policy", CONTENT_POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    // Tells nginx to pass events on as they come.
    ("x-accel-buffering", "no"),
];

type Objection = (StatusCode, &'static str);

const WRONG_NAME: Objection = (
    StatusCode::MISDIRECTED_REQUEST,
    "The page is not served under this name. If it is yours, give it to `toolgate remote --url`.\n",
);
const OTHER_SITE: Objection = (
    StatusCode::FORBIDDEN,
    "Other sites may not use this page.\n",
);
const TOO_LARGE: Objection = (
    StatusCode::PAYLOAD_TOO_LARGE,
    "The request is too large: the limit is 256 KiB.\n",
);
const TOO_SLOW: Objection = (StatusCode::REQUEST_TIMEOUT, "The request took too long.\n");

pub(super) async fn guard(
    State(context): State<Arc<Context>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match admit(request, &context.url).await {
        Ok(request) => next.run(request).await,
        Err(objection) => objection.into_response(),
    };
    for (name, value) in HEADERS {
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
    }
    response
}

async fn admit(request: Request, url: &Url) -> Result<Request, Objection> {
    let (head, body) = request.into_parts();
    check_source(&head, url)?;
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(TOO_LARGE);
    }
    let body = tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await;
    let body = body.or(Err(TOO_SLOW))?.or(Err(TOO_LARGE))?;
    toolgate_engine::json::check(&body).or(Err(TOO_LARGE))?;
    Ok(Request::from_parts(head, body.into()))
}

fn check_source(head: &Parts, url: &Url) -> Result<(), Objection> {
    let header = |name: &str| Some(head.headers.get(name)?.to_str().unwrap_or("?"));
    // Against DNS rebinding: another site can point its name at this machine, but its requests then carry that
    // name in `Host`. The port is not checked, since `ssh -L` may change it.
    let host = header("host").ok_or(WRONG_NAME)?;
    let name = host.parse::<Authority>().or(Err(WRONG_NAME))?;
    let mut names = ["localhost", "127.0.0.1", "[::1]"]
        .into_iter()
        .chain(url.host_str());
    if !names.any(|ours| name.host().eq_ignore_ascii_case(ours)) {
        return Err(WRONG_NAME);
    }
    // Against cross-site requests. `Origin` may match the public URL instead of `Host`, which a tunnel can rewrite.
    let is_ours = |origin: &str| {
        origin == url.origin().ascii_serialization()
            || origin
                .split_once("://")
                .is_some_and(|(_, from)| from == host)
    };
    // A link from elsewhere, as in a notification, may open the page itself.
    let opens_page = head.uri.path() == "/" && header("sec-fetch-dest") == Some("document");
    let is_foreign =
        header("sec-fetch-site").is_some_and(|it| !matches!(it, "same-origin" | "none"));
    match header("origin").is_some_and(|it| !is_ours(it)) || is_foreign && !opens_page {
        true => Err(OTHER_SITE),
        false => Ok(()),
    }
}
