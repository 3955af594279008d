//! How a request to the model fails, and which failures are worth another try.

use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::Value;
use toolgate_engine::{Backoff, head, json, retry_after};

use super::{BASE_URL_VARIABLE, KEY_VARIABLE};

const BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(500),
    longest: Duration::from_secs(8),
};
/// A server that asks for a longer wait than this is reported instead of waited for.
const LONGEST_REQUESTED_DELAY: Duration = Duration::from_secs(300);

/// The HTTP status that goes with each type of error, for those that arrive inside a stream.
const STATUSES: [(&str, u16); 9] = [
    ("invalid_request_error", 400),
    ("authentication_error", 401),
    ("billing_error", 402),
    ("permission_error", 403),
    ("not_found_error", 404),
    ("request_too_large", 413),
    ("rate_limit_error", 429),
    ("timeout_error", 504),
    ("overloaded_error", 529),
];

/// What servers say when a request does not fit the model.
const TOO_LONG: [&str; 4] = [
    "too long",
    "context window",
    "context size",
    "context limit",
];

/// Why the model gave no reply.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ApiError {
    /// There is no key.
    #[error(
        "{KEY_VARIABLE} is not set; set it to your API key (any text will do for a local server)"
    )]
    NoKey,
    /// The key cannot be sent.
    #[error("{KEY_VARIABLE} holds a character that no key has; copy it again")]
    BadKey,
    /// The server's address is not an HTTP or HTTPS URL.
    #[error("{BASE_URL_VARIABLE} must be an address that starts with http:// or https://")]
    BadAddress,
    /// The request did not get through.
    #[error("the model's server cannot be reached: {0}")]
    Unreachable(String),
    /// The server answered with an error.
    #[error(transparent)]
    Rejected(#[from] Rejection),
    /// The reply ended before it was whole.
    #[error("the model's reply broke off: {0}")]
    Broken(String),
    /// Nothing came for too long.
    #[error("the model's reply stalled: nothing came for {} s (`timeout` under [model] in config.toml)", .0.as_secs())]
    Stalled(Duration),
    /// The server does not speak the Messages API.
    #[error("the server's answer is not a Messages API stream: {0}")]
    Malformed(String),
}

/// An error that the server sent.
#[derive(Debug, thiserror::Error)]
#[error("{} (HTTP {status}): {message}", self.headline())]
pub struct Rejection {
    /// The HTTP status, or the one that goes with an error inside a stream.
    pub status: u16,
    /// The server's words.
    pub message: String,
    should_retry: Option<bool>,
    retry_after: Option<Duration>,
}

impl Rejection {
    pub(super) fn from_response(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let header = |name| headers.get(name)?.to_str().ok();
        let json = json::from_str(body).unwrap_or(Value::Null);
        Self {
            status,
            message: error_message(&json).unwrap_or_else(|| head(body.trim(), 300).to_owned()),
            should_retry: header("x-should-retry").and_then(|text| text.parse().ok()),
            retry_after: retry_after(headers),
        }
    }

    pub(super) fn from_event(event: &Value) -> Self {
        let kind = event.pointer("/error/type").and_then(Value::as_str);
        let known = STATUSES.iter().find(|(name, _)| Some(*name) == kind);
        Self {
            status: known.map_or(500, |(_, status)| *status),
            message: error_message(event).unwrap_or_default(),
            should_retry: None,
            retry_after: None,
        }
    }

    fn headline(&self) -> String {
        match self.status {
            300..=399 => format!("{BASE_URL_VARIABLE} redirects, and the key is not sent on"),
            401 => format!("the server refused the key in {KEY_VARIABLE}"),
            404 => "the server does not know this model or this address".to_owned(),
            429 => "the rate limit is reached".to_owned(),
            500.. => "the model's server failed or is overloaded".to_owned(),
            _ => "the server refused the request".to_owned(),
        }
    }
}

fn error_message(error: &Value) -> Option<String> {
    let message = head(error.pointer("/error/message")?.as_str()?, 1000);
    Some(match error.get("request_id").and_then(Value::as_str) {
        Some(id) => format!("{message} [{}]", head(id, 100)),
        None => message.to_owned(),
    })
}

impl ApiError {
    /// How long to wait before the next try, after `retries` earlier ones; `None` if it would fail again.
    pub(super) fn delay(&self, retries: u32) -> Option<Duration> {
        match self {
            Self::Unreachable(_) | Self::Broken(_) | Self::Stalled(_) => {
                Some(BACKOFF.pause(retries, None))
            }
            Self::Rejected(rejection) => {
                let is_transient = matches!(rejection.status, 408 | 409 | 429 | 500..);
                let asked = rejection.retry_after;
                let retry = rejection.should_retry.unwrap_or(is_transient);
                (retry && asked <= Some(LONGEST_REQUESTED_DELAY))
                    .then(|| BACKOFF.pause(retries, asked))
            }
            _ => None,
        }
    }

    /// Whether the server rejected the request as too long.
    pub(crate) fn is_overflow(&self) -> bool {
        let Self::Rejected(rejection) = self else {
            return false;
        };
        let says_so = TOO_LONG.iter().any(|sign| rejection.message.contains(sign));
        rejection.status == 413 || (rejection.status == 400 && says_so)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rejected(status: u16, headers: &[(&'static str, &str)]) -> ApiError {
        let headers = headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        ApiError::Rejected(Rejection::from_response(status, &headers.collect(), ""))
    }

    #[test]
    fn only_passing_failures_are_retried_unless_the_server_says_otherwise() {
        let retried = |status| rejected(status, &[]).delay(0).is_some();
        assert!([408, 409, 429, 500, 504, 529].into_iter().all(retried));
        assert!(![307, 400, 401, 402, 403, 404, 413].into_iter().any(retried));
        assert!(
            rejected(400, &[("x-should-retry", "true")])
                .delay(0)
                .is_some()
        );
        assert!(
            rejected(500, &[("x-should-retry", "false")])
                .delay(0)
                .is_none()
        );
    }

    #[test]
    fn the_wait_doubles_to_a_cap_or_is_the_servers() {
        for (retries, millis) in [(0, 500), (1, 1000), (4, 8000), (99, 8000)] {
            let delay = rejected(529, &[]).delay(retries).unwrap().as_millis();
            assert!(
                (millis * 3 / 4..=millis).contains(&delay),
                "{retries}: {delay}"
            );
        }
        let after = |value| rejected(429, &[("retry-after", value)]).delay(0);
        assert!((12..=15).contains(&after("12").unwrap().as_secs()));
        assert_eq!(after("86400"), None);
        assert!(
            ["-1", "NaN", "soon"]
                .into_iter()
                .all(|odd| after(odd) <= Some(BACKOFF.first))
        );
    }
}
