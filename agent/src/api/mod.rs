//! A client for the Messages API: one streamed request, and its retries.

mod error;
mod reply;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes, BytesMut};
use eventsource_stream::{EventStreamError, Eventsource};
use futures_util::StreamExt;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Response, Url};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use toolgate_engine::{json, root_cause, system, web_url};

pub use error::{ApiError, Rejection};
use reply::PartialReply;
pub(crate) use reply::text_of;
pub use reply::{Reply, Usage};

/// The variable that holds the API key.
pub const KEY_VARIABLE: &str = "ANTHROPIC_API_KEY";
/// The variable that names another server than Anthropic's.
pub const BASE_URL_VARIABLE: &str = "ANTHROPIC_BASE_URL";

const DEFAULT_BASE_URL: &str = "https://api.anthropic.com";
const API_VERSION: &str = "2023-06-01";
/// The most that one reply may stream, several times what the longest real one does.
const MAX_REPLY_BYTES: usize = 128 << 20;
/// How many times [`Client::ask`] resumes a reply that ended with `pause_turn`.
const MAX_PAUSES: u32 = 8;
/// A shorter key is not redacted: it is a placeholder for a local server, such as the word `none`.
const SHORTEST_SECRET: usize = 12;

/// Where the model is, and the key to it.
#[derive(Clone)]
pub struct Endpoint {
    url: Url,
    key: HeaderValue,
    secret: Secret,
}

/// Whether requests go to Anthropic's own API. Other servers may ignore its newer fields in silence.
pub(crate) fn is_anthropics(env: &[(OsString, OsString)]) -> bool {
    let origin = |address: &str| Url::parse(address).ok().map(|url| url.origin());
    variable(env, BASE_URL_VARIABLE).is_none_or(|base| origin(&base) == origin(DEFAULT_BASE_URL))
}

impl Endpoint {
    /// Reads [`KEY_VARIABLE`] and [`BASE_URL_VARIABLE`].
    pub fn from_env(env: &[(OsString, OsString)]) -> Result<Self, ApiError> {
        let key = variable(env, KEY_VARIABLE).ok_or(ApiError::NoKey)?;
        let mut header = HeaderValue::from_str(&key).map_err(|_| ApiError::BadKey)?;
        header.set_sensitive(true);
        let base = variable(env, BASE_URL_VARIABLE);
        let base = base.as_deref().unwrap_or(DEFAULT_BASE_URL);
        let base = base.trim_end_matches('/').trim_end_matches("/v1");
        let url = web_url(&format!("{base}/v1/messages"));
        Ok(Self {
            url: url.ok_or(ApiError::BadAddress)?,
            key: header,
            secret: Secret::from_env(env),
        })
    }
}

/// A variable's text, unless it is blank.
pub(crate) fn variable(env: &[(OsString, OsString)], name: &str) -> Option<String> {
    let value = system::variable(env, name)?;
    Some(value.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}

/// Redacts the API key from text.
#[derive(Clone, Default)]
pub struct Secret(Option<String>);

impl Secret {
    /// The key in this process's environment, if there is one.
    pub fn of_this_process() -> Self {
        Self::from_env(&std::env::vars_os().collect::<Vec<_>>())
    }

    /// The key in `env`, if there is one.
    pub fn from_env(env: &[(OsString, OsString)]) -> Self {
        Self(variable(env, KEY_VARIABLE).filter(|key| key.len() >= SHORTEST_SECRET))
    }

    pub(crate) fn is_in(&self, text: &str) -> bool {
        self.0.as_ref().is_some_and(|key| text.contains(key))
    }

    /// `text` with a placeholder wherever the key was.
    pub fn redact(&self, text: String) -> String {
        match &self.0 {
            Some(key) if text.contains(key) => text.replace(key, "[API key]"),
            _ => text,
        }
    }
}

/// The body of a request. The large fields are already serialised, and are only copied.
#[derive(Serialize)]
pub(crate) struct Request<'a> {
    /// Always true: the client reads nothing but streams.
    pub(crate) stream: bool,
    pub(crate) model: &'a str,
    pub(crate) max_tokens: u32,
    /// Further top-level fields.
    #[serde(flatten)]
    pub(crate) options: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tools: Option<&'a RawValue>,
    pub(crate) system: &'a RawValue,
    pub(crate) messages: Vec<&'a RawValue>,
}

/// Serialises one of this crate's own values, whose keys are all text.
#[expect(
    clippy::expect_used,
    reason = "only a map with other keys than text can fail"
)]
pub(crate) fn raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("a JSON value")
}

/// What all of a session's requests have cost, its subagents' and tools' included.
#[derive(Clone, Debug, Default)]
pub struct Spending {
    /// The tokens, by model.
    pub models: BTreeMap<String, Usage>,
    /// The time spent waiting for replies.
    pub time: Duration,
}

impl Spending {
    /// The tokens of all models together.
    pub fn usage(&self) -> Usage {
        let mut sum = Usage::default();
        self.models.values().for_each(|usage| sum += *usage);
        sum
    }
}

/// Makes requests. A session's subagents and tools share one.
pub(crate) struct Client {
    http: reqwest::Client,
    endpoint: Endpoint,
    retries: u32,
    timeout: Duration,
    spending: Mutex<Spending>,
    /// A reused buffer for request bodies. In a long conversation, the page faults of a new buffer
    /// would cost more than the rest of a turn.
    buffer: Mutex<BytesMut>,
}

/// News of a request that is under way.
pub(crate) enum Progress<'a> {
    /// An event of the reply's stream.
    Stream(&'a Value),
    /// An attempt failed and will be repeated, in words for the user.
    Retry(&'a str),
}

/// A callback for a request's progress.
pub(crate) type Listener<'a> = &'a (dyn Fn(Progress<'_>) + Sync);

impl Client {
    pub(crate) fn new(
        endpoint: Endpoint,
        retries: u32,
        timeout: Duration,
    ) -> Result<Self, ApiError> {
        // A redirect would carry the key to whichever host it names.
        let mut http = toolgate_engine::http_client().redirect(Policy::none());
        if endpoint.url.scheme() == "http" {
            // Loading the system's certificates is slow, and a container may have none.
            http = http.tls_certs_only([]);
        }
        let http = http.read_timeout(timeout).build();
        Ok(Self {
            http: http.map_err(|error| ApiError::Unreachable(root_cause(&error).to_string()))?,
            endpoint,
            retries,
            timeout,
            spending: Mutex::default(),
            buffer: Mutex::default(),
        })
    }

    pub(crate) fn secret(&self) -> &Secret {
        &self.endpoint.secret
    }

    pub(crate) fn spending(&self) -> Spending {
        self.spending.lock().clone()
    }

    /// Gets one whole reply, and retries after a transient failure.
    pub(crate) async fn send(
        &self,
        request: &Request<'_>,
        tell: Listener<'_>,
    ) -> Result<Reply, ApiError> {
        let (body, started) = (self.body(request), Instant::now());
        let mut retries = 0;
        let reply = loop {
            let error = match self.attempt(body.clone(), tell).await {
                Ok(reply) => break reply,
                Err(error) => error,
            };
            let Some(delay) = error.delay(retries).filter(|_| retries < self.retries) else {
                return Err(error);
            };
            retries += 1;
            let (seconds, most) = (delay.as_secs_f64(), self.retries);
            tell(Progress::Retry(&format!(
                "{error}; retry {retries} of {most} in {seconds:.1} s"
            )));
            tokio::time::sleep(delay).await;
        };
        let mut spending = self.spending.lock();
        spending.time += started.elapsed();
        *spending.models.entry(request.model.to_owned()).or_default() += reply.usage;
        Ok(reply)
    }

    #[expect(
        clippy::expect_used,
        reason = "as for `raw`; and memory takes every write"
    )]
    fn body(&self, request: &Request<'_>) -> Bytes {
        let mut buffer = self.buffer.lock();
        serde_json::to_writer((&mut *buffer).writer(), request).expect("a JSON value");
        buffer.split().freeze()
    }

    /// One question with no history, and no listener. If the server pauses a tool of its own, it
    /// is asked to go on, and the reply has the blocks of every part.
    pub(crate) async fn ask(
        &self,
        model: &str,
        max_tokens: u32,
        system: &str,
        question: &str,
        tools: Option<&RawValue>,
    ) -> Result<Reply, ApiError> {
        let content = [json!({"type": "text", "text": question})];
        let question = raw(&json!({"role": "user", "content": content}));
        let system = raw(&system);
        let mut answer = Reply::default();
        for _ in 0..=MAX_PAUSES {
            let so_far = raw(&json!({"role": "assistant", "content": answer.content}));
            let so_far = (!answer.content.is_empty()).then_some(&*so_far);
            let request = Request {
                stream: true,
                model,
                max_tokens,
                options: json!({}),
                tools,
                system: &system,
                messages: [&*question].into_iter().chain(so_far).collect(),
            };
            let mut reply = self.send(&request, &|_| {}).await?;
            reply.content.splice(..0, answer.content);
            answer = reply;
            if answer.stop_reason != "pause_turn" {
                break;
            }
        }
        Ok(answer)
    }

    async fn attempt(&self, body: Bytes, tell: Listener<'_>) -> Result<Reply, ApiError> {
        let request = self.http.post(self.endpoint.url.clone());
        let request = request
            .header("x-api-key", self.endpoint.key.clone())
            .header("anthropic-version", API_VERSION)
            .header(CONTENT_TYPE, "application/json");
        let response = request.body(body).send().await.map_err(|error| {
            let server = self.endpoint.url.origin().ascii_serialization();
            self.failure(&error, |cause| {
                ApiError::Unreachable(format!("{server}: {cause}"))
            })
        })?;
        if !response.status().is_success() {
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            let body = response.text().await.unwrap_or_default();
            let body = self.secret().redact(body);
            return Err(Rejection::from_response(status, &headers, &body).into());
        }
        let kind = response.headers().get(CONTENT_TYPE);
        match kind.map(HeaderValue::to_str) {
            Some(Ok(kind)) if !kind.contains("event-stream") => Err(ApiError::Malformed(format!(
                "it is {kind}; check {BASE_URL_VARIABLE}"
            ))),
            _ => self.read(response, tell).await,
        }
    }

    async fn read(&self, response: Response, tell: Listener<'_>) -> Result<Reply, ApiError> {
        let mut events = Box::pin(response.bytes_stream().eventsource());
        let (mut partial, mut bytes) = (PartialReply::default(), 0);
        while let Some(event) = events.next().await {
            let event = event.map_err(|error| match error {
                EventStreamError::Transport(error) => self.failure(&error, ApiError::Broken),
                other => ApiError::Broken(other.to_string()),
            })?;
            bytes += event.data.len();
            if bytes > MAX_REPLY_BYTES {
                return Err(ApiError::Malformed("it does not end".to_owned()));
            }
            let event = json::from_str(&self.secret().redact(event.data))
                .map_err(|error| ApiError::Broken(format!("an event is not JSON: {error}")))?;
            let is_last = partial.take(&event)?;
            tell(Progress::Stream(&event));
            if is_last {
                // Drain the stream, so that its connection returns to the pool.
                tokio::spawn(async move { events.next().await.is_none() });
                return partial.finish();
            }
        }
        Err(ApiError::Broken("the connection closed".to_owned()))
    }

    fn failure(
        &self,
        error: &reqwest::Error,
        otherwise: impl FnOnce(String) -> ApiError,
    ) -> ApiError {
        match error.is_timeout() {
            true => ApiError::Stalled(self.timeout),
            false => otherwise(root_cause(error).to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(key: &str, base: &str) -> Result<String, ApiError> {
        let env = [
            (KEY_VARIABLE.into(), key.into()),
            (BASE_URL_VARIABLE.into(), base.into()),
        ];
        Endpoint::from_env(&env).map(|endpoint| endpoint.url.into())
    }

    #[test]
    fn only_the_default_address_is_anthropics() {
        let at = |base: &str| is_anthropics(&[(BASE_URL_VARIABLE.into(), base.into())]);
        assert!(is_anthropics(&[]) && at("https://api.anthropic.com/v1/"));
        assert!(!at("http://localhost:8080") && !at("https://api.anthropic.com.example"));
    }

    #[test]
    fn an_address_and_a_key_are_taken_as_people_paste_them() {
        for base in [
            "http://example.com/a",
            "http://example.com/a/",
            " http://example.com/a/v1/\r",
        ] {
            assert_eq!(
                endpoint("k\r\n", base).unwrap(),
                "http://example.com/a/v1/messages"
            );
        }
        assert!(matches!(endpoint(" ", ""), Err(ApiError::NoKey)));
        assert!(matches!(endpoint("a\nb", ""), Err(ApiError::BadKey)));
        assert!(matches!(
            endpoint("k", "localhost:8080"),
            Err(ApiError::BadAddress)
        ));
    }
}
