//! Sending requests to a collector, as the OTLP/HTTP specification asks.

use std::io;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, StatusCode, Url, redirect};
use serde_json::Value;
use tokio::runtime::Runtime;

use super::{ExportError, Warn};
use crate::{Backoff, head, retry_after, visible};

const PATH: &str = "/v1/logs";
const RETRYABLE: [u16; 4] = [429, 502, 503, 504];
const BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(250),
    longest: Duration::from_secs(60),
};
const MAX_RESPONSE_BYTES: usize = 4 << 20;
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
    /// A retry may succeed. The duration is the collector's `Retry-After`.
    Transient(Cause, Option<Duration>),
    Permanent(Cause),
}

impl Collector {
    /// The collector at `endpoint`, or else the one that the `OTEL_EXPORTER_OTLP_*` variables name. Headers from
    /// those variables are sent too, and `headers` overrides them. A transient failure is retried `retries` times.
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
        let mut retries = 0;
        let error = loop {
            let (error, retry_delay) = match self.runtime.block_on(self.attempt(request)) {
                Ok(receipt) => {
                    if !receipt.remark.is_empty() {
                        warn(&format!("the collector says: {}", receipt.remark));
                    }
                    return Ok(receipt.rejected);
                }
                Err(Failure::Transient(error, retry_delay)) => (error, retry_delay),
                Err(Failure::Permanent(error)) => break error,
            };
            // `Retry-After` is never cut short. If it exceeds the time that all retries could take, give up.
            let longest_wait = BACKOFF.longest.saturating_mul(self.retries);
            if retries == self.retries || retry_delay > Some(longest_wait) {
                break error;
            }
            if retries == 0 {
                warn(&format!("{}; trying again", crate::root_cause(&*error)));
            }
            std::thread::sleep(BACKOFF.pause(retries, retry_delay));
            retries += 1;
        };
        let origin = self.url.origin().ascii_serialization();
        Err(ExportError::Delivery(origin, error))
    }

    /// Succeeds only on what OTLP calls success: status 200, with an `ExportLogsServiceResponse`.
    /// Anything else may come from a proxy or a login page, which has kept no record.
    async fn attempt(&self, request: &Value) -> Result<Receipt, Failure> {
        let broken = |error: reqwest::Error| Failure::Transient(error.without_url().into(), None);
        let sent = self.client.post(self.url.clone()).json(request).send();
        let mut response = sent.await.map_err(broken)?;
        let (status, mut body) = (response.status(), Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_RESPONSE_BYTES {
                let error = format!("the collector answered {status} with more than 4 MiB");
                return Err(Failure::Permanent(error.into()));
            }
        }
        if status == StatusCode::OK
            && let Some(receipt) = Receipt::read(&body)
        {
            return Ok(receipt);
        }
        let body = String::from_utf8_lossy(&body);
        let answer = format!("{status} {}", visible(head(body.trim(), 300)));
        let error = format!("the collector answered {}", answer.trim_end());
        Err(if RETRYABLE.contains(&status.as_u16()) {
            Failure::Transient(error.into(), retry_after(response.headers()))
        } else if status.is_success() {
            Failure::Permanent(format!("{error}, which is not how OTLP accepts records").into())
        } else {
            Failure::Permanent(error.into())
        })
    }
}

/// What a collector says of a request that it has taken. Even if it rejected some of the records,
/// the specification forbids sending them again.
#[derive(Default)]
struct Receipt {
    rejected: u64,
    remark: String,
}

impl Receipt {
    fn read(body: &[u8]) -> Option<Self> {
        // In protobuf's own encoding, a message with nothing set is no bytes at all.
        if body.is_empty() {
            return Some(Self::default());
        }
        let answer: Value = crate::json::from_slice(body).ok()?;
        let partial = match answer.as_object()?.get("partialSuccess") {
            None | Some(Value::Null) => return Some(Self::default()),
            Some(partial) => partial.as_object()?,
        };
        let remark = partial.get("errorMessage").and_then(Value::as_str);
        Some(Self {
            rejected: match partial.get("rejectedLogRecords") {
                None | Some(Value::Null) => 0,
                Some(Value::String(digits)) => digits.parse().ok()?,
                Some(number) => number.as_u64()?,
            },
            remark: visible(head(remark.unwrap_or_default(), 300)).into_owned(),
        })
    }
}

fn logs_url(given: Option<&str>) -> Result<Url, ExportError> {
    let (text, is_whole) = match (given, variable("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT")) {
        (Some(text), _) => (text.to_owned(), text.trim_end_matches('/').ends_with(PATH)),
        (None, Some(text)) => (text, true),
        (None, None) => {
            let base = variable("OTEL_EXPORTER_OTLP_ENDPOINT");
            (base.ok_or(ExportError::NoEndpoint)?, false)
        }
    };
    let mut url = crate::web_url(&text).ok_or(ExportError::Endpoint)?;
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
        let value = percent_decode_str(value.trim()).decode_utf8().ok()?;
        Some((key.trim().to_owned(), value.into()))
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
