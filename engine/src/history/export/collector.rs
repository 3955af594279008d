//! Sending requests to a collector, as the OTLP/HTTP specification asks.

use std::io;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Url, redirect};
use serde_json::Value;
use tokio::runtime::Runtime;

use super::{ExportError, Warn};
use crate::{head, visible};

const PATH: &str = "/v1/logs";
const RETRYABLE: [u16; 4] = [429, 502, 503, 504];
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(30);

/// An OTLP/HTTP endpoint.
#[derive(Debug)]
pub struct Collector {
    pub(super) url: Url,
    client: Client,
    runtime: Runtime,
    retries: u32,
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why one attempt did not deliver.
enum Failure {
    /// It may work later, after the pause that the collector asked for if it did.
    Transient(Cause, Option<Duration>),
    Permanent(Cause),
}

impl Collector {
    /// The collector at `endpoint`, or else the one in OpenTelemetry's usual variables, which also
    /// give headers besides `headers`. A failure that may pass is retried `retries` times.
    pub fn new(
        endpoint: Option<&str>,
        headers: &[(String, String)],
        retries: u32,
    ) -> Result<Self, ExportError> {
        let client = crate::http_client()
            .default_headers(header_map(headers)?)
            // A redirect would carry the log and the headers to a host that nobody chose.
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT)
            .build()
            .map_err(io::Error::other)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        Ok(Self {
            url: logs_url(endpoint)?,
            client,
            runtime,
            retries,
        })
    }

    /// Delivers one request, and returns how many of its records the collector turned down.
    pub(super) fn send(&self, request: &Value, warn: &Warn) -> Result<u64, ExportError> {
        let (mut pause, mut retries) = (FIRST_PAUSE, self.retries);
        loop {
            match self.runtime.block_on(self.attempt(request)) {
                Ok(body) => return Ok(rejected(&body, warn)),
                Err(Failure::Transient(error, asked)) if retries > 0 => {
                    if retries == self.retries {
                        warn(&format!("{}; trying again", crate::root_cause(&*error)));
                    }
                    std::thread::sleep(asked.unwrap_or(pause).min(LONGEST_PAUSE));
                    (pause, retries) = (pause.saturating_mul(2), retries - 1);
                }
                Err(Failure::Transient(error, _) | Failure::Permanent(error)) => {
                    let origin = self.url.origin().ascii_serialization();
                    return Err(ExportError::Delivery(origin, error));
                }
            }
        }
    }

    /// Returns the body of a successful response.
    async fn attempt(&self, request: &Value) -> Result<String, Failure> {
        let broken = |error: reqwest::Error| Failure::Transient(error.without_url().into(), None);
        let response = self
            .client
            .post(self.url.clone())
            .json(request)
            .send()
            .await
            .map_err(broken)?;
        let status = response.status();
        let asked = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|it| it.to_str().ok()?.parse().ok());
        let body = response.text().await.map_err(broken)?;
        if status.is_success() {
            return Ok(body);
        }
        let error = format!(
            "the collector answered {status} {}",
            visible(head(body.trim(), 300))
        )
        .into();
        Err(if RETRYABLE.contains(&status.as_u16()) {
            Failure::Transient(error, asked.map(Duration::from_secs))
        } else {
            Failure::Permanent(error)
        })
    }
}

/// Reads a partial success, after which the specification forbids sending the records again.
fn rejected(body: &str, warn: &Warn) -> u64 {
    let answer: Value = crate::json::from_str(body).unwrap_or_default();
    let message = answer
        .pointer("/partialSuccess/errorMessage")
        .and_then(Value::as_str);
    if let Some(message) = message.filter(|message| !message.is_empty()) {
        warn(&format!("the collector says: {}", head(message, 300)));
    }
    let count = answer.pointer("/partialSuccess/rejectedLogRecords");
    count
        .and_then(|count| count.as_u64().or_else(|| count.as_str()?.parse().ok()))
        .unwrap_or(0)
}

fn logs_url(given: Option<&str>) -> Result<Url, ExportError> {
    let (text, is_whole) = match (given, variable("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT")) {
        (Some(text), _) => (text.to_owned(), text.trim_end_matches('/').ends_with(PATH)),
        (None, Some(text)) => (text, true),
        (None, None) => match variable("OTEL_EXPORTER_OTLP_ENDPOINT") {
            Some(text) => (text, false),
            None => return Err(ExportError::NoEndpoint),
        },
    };
    let mut url = Url::parse(&text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or(ExportError::Endpoint)?;
    if !is_whole {
        url.set_path(&format!("{}{PATH}", url.path().trim_end_matches('/')));
    }
    Ok(url)
}

fn header_map(given: &[(String, String)]) -> Result<HeaderMap, ExportError> {
    let mut all = pairs("OTEL_EXPORTER_OTLP_HEADERS")?;
    all.extend(pairs("OTEL_EXPORTER_OTLP_LOGS_HEADERS")?);
    all.extend_from_slice(given);
    let mut headers = HeaderMap::new();
    for (name, value) in all {
        let name = HeaderName::try_from(name).map_err(|_| ExportError::HeaderName)?;
        let mut value =
            HeaderValue::try_from(value).map_err(|_| ExportError::HeaderValue(name.to_string()))?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

/// The `a=1,b=2` list in a variable, whose values are percent-encoded.
pub fn pairs(name: &'static str) -> Result<Vec<(String, String)>, ExportError> {
    let list = variable(name).unwrap_or_default();
    let pair = |item: &str| {
        let (key, value) = item.split_once('=')?;
        Some((
            key.trim().to_owned(),
            percent_decode_str(value.trim()).decode_utf8().ok()?.into(),
        ))
    };
    let items = list.split(',').filter(|item| !item.trim().is_empty());
    items
        .map(pair)
        .collect::<Option<_>>()
        .ok_or(ExportError::Variable(name))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
