//! Sending requests to a collector, as the OTLP/HTTP specification asks.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Url, redirect};
use serde_json::Value;
use tokio::runtime::Runtime;
use toolgate_engine::{head, visible};

use crate::style;

const PATH: &str = "/v1/logs";
const RETRYABLE: [u16; 4] = [429, 502, 503, 504];
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Collector {
    pub url: Url,
    client: Client,
    runtime: Runtime,
    retries: u32,
}

/// Why one attempt did not deliver.
enum Failure {
    /// It may work later, after the pause that the collector asked for if it did.
    Passing(anyhow::Error, Option<Duration>),
    Lasting(anyhow::Error),
}

impl Collector {
    /// Finds the endpoint and the headers in the flags, or in OpenTelemetry's usual variables.
    pub fn new(endpoint: Option<&str>, headers: &[String], retries: u32) -> Result<Self> {
        let client = toolgate_engine::http_client()
            .default_headers(header_map(headers)?)
            // A redirect would carry the log and the headers to a host that nobody chose.
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT)
            .build()?;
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
    pub fn send(&self, request: &Value) -> Result<u64> {
        let (mut pause, mut retries) = (FIRST_PAUSE, self.retries);
        loop {
            match self.runtime.block_on(self.attempt(request)) {
                Ok(rejected) => return Ok(rejected),
                Err(Failure::Passing(error, asked)) if retries > 0 => {
                    if retries == self.retries {
                        style::warning(&format!("{}; trying again", error.root_cause()));
                    }
                    std::thread::sleep(asked.unwrap_or(pause).min(LONGEST_PAUSE));
                    (pause, retries) = (pause.saturating_mul(2), retries - 1);
                }
                Err(Failure::Passing(error, _) | Failure::Lasting(error)) => {
                    let origin = self.url.origin().ascii_serialization();
                    return Err(error.context(format!("cannot export to {origin}")));
                }
            }
        }
    }

    async fn attempt(&self, request: &Value) -> Result<u64, Failure> {
        let broken = |error: reqwest::Error| Failure::Passing(error.without_url().into(), None);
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
            return Ok(rejected(&body));
        }
        let error = anyhow!(
            "the collector answered {status} {}",
            visible(head(body.trim(), 300))
        );
        Err(if RETRYABLE.contains(&status.as_u16()) {
            Failure::Passing(error, asked.map(Duration::from_secs))
        } else {
            Failure::Lasting(error)
        })
    }
}

/// Reads a partial success, after which the specification forbids sending the records again.
fn rejected(body: &str) -> u64 {
    let answer: Value = serde_json::from_str(body).unwrap_or_default();
    let message = answer
        .pointer("/partialSuccess/errorMessage")
        .and_then(Value::as_str);
    if let Some(message) = message.filter(|message| !message.is_empty()) {
        style::warning(&format!("the collector says: {}", head(message, 300)));
    }
    let count = answer.pointer("/partialSuccess/rejectedLogRecords");
    count
        .and_then(|count| count.as_u64().or_else(|| count.as_str()?.parse().ok()))
        .unwrap_or(0)
}

fn logs_url(flag: Option<&str>) -> Result<Url> {
    let (text, is_whole) = match (flag, variable("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT")) {
        (Some(text), _) => (text.to_owned(), text.trim_end_matches('/').ends_with(PATH)),
        (None, Some(text)) => (text, true),
        (None, None) => match variable("OTEL_EXPORTER_OTLP_ENDPOINT") {
            Some(text) => (text, false),
            None => bail!("name a collector with --endpoint or OTEL_EXPORTER_OTLP_ENDPOINT"),
        },
    };
    let mut url = Url::parse(&text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .context("the endpoint must be a URL such as https://collector.example.com:4318")?;
    if !is_whole {
        url.set_path(&format!("{}{PATH}", url.path().trim_end_matches('/')));
    }
    Ok(url)
}

fn header_map(flags: &[String]) -> Result<HeaderMap> {
    let mut all = pairs("OTEL_EXPORTER_OTLP_HEADERS")?;
    all.extend(pairs("OTEL_EXPORTER_OTLP_LOGS_HEADERS")?);
    for flag in flags {
        let (name, value) = flag
            .split_once([':', '='])
            .context("--header takes NAME: VALUE")?;
        all.push((name.trim().to_owned(), value.trim().to_owned()));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in all {
        let name = HeaderName::try_from(name).context("a header has a name that HTTP forbids")?;
        let mut value = HeaderValue::try_from(value)
            .with_context(|| format!("the header {name} has a value that HTTP forbids"))?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

/// The `a=1,b=2` list in a variable, whose values are percent-encoded.
pub fn pairs(name: &str) -> Result<Vec<(String, String)>> {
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
        .with_context(|| format!("{name} must be a list such as a=1,b=2"))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
