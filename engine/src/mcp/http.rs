//! Streamable HTTP, with every request made through the [`Network`] of the server's sandbox.
//!
//! rmcp keeps the session and resumes streams. This file is the HTTP client under it.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Method, Request, Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::http_header::{
    EVENT_STREAM_MIME_TYPE, HEADER_LAST_EVENT_ID, HEADER_SESSION_ID, JSON_MIME_TYPE,
};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse as Posted,
};
use sse_stream::{Sse, SseStream};
use toolgate_sandboxes::net::{NetError, Network, root_cause};
use url::Url;

use super::stdio::{MAX_MESSAGE_BYTES, unread_response, unreadable};
use crate::json;
use crate::text::head;

const MAX_REDIRECTS: usize = 5;
/// How much of an error page is quoted.
const QUOTED_CHARS: usize = 300;

type Failure = StreamableHttpError<io::Error>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
/// The headers that rmcp adds to a request, such as the protocol's revision.
type ProtocolHeaders = HashMap<HeaderName, HeaderValue>;

/// The HTTP client for one server. Clones share its state.
#[derive(Clone)]
pub(super) struct Http {
    network: Network,
    url: Url,
    /// The headers from `config.toml`, with a dummy for each secret. [`Network`] swaps in the real values.
    headers: HeaderMap,
    /// Whether the host's secret, if it has one, is sent as a bearer token.
    logs_in: bool,
    /// Why the latest request failed. rmcp's own errors bury that under the names of its types.
    failure: Arc<Mutex<Option<String>>>,
}

impl Http {
    /// `$NAME` in a header stands for the secret of that name which the network's sandbox has.
    pub(super) fn new(
        network: Network,
        url: &Url,
        headers: &BTreeMap<String, String>,
    ) -> Result<Self, String> {
        let mut dummies = network.dummies();
        // Longest first, so that `$TOKEN` does not match the start of `$TOKEN_2`.
        dummies.sort_by_key(|(name, _)| std::cmp::Reverse(name.len()));
        let header = |(name, template): (&String, &String)| {
            let mut value = template.clone();
            let mut without_secrets = template.clone();
            for (secret, dummy) in &dummies {
                let (secret, dummy) = (secret.display(), dummy.to_string_lossy());
                for spelling in [format!("${{{secret}}}"), format!("${secret}")] {
                    value = value.replace(&spelling, &dummy);
                    without_secrets = without_secrets.replace(&spelling, "");
                }
            }
            if without_secrets.contains('$') {
                return Err(format!(
                    "its header `{name}` has a `$` that names no `secret` of its sandbox"
                ));
            }
            let parsed = HeaderName::try_from(name).ok().zip(value.try_into().ok());
            parsed.ok_or_else(|| format!("its header `{name}` is not valid in HTTP"))
        };
        Ok(Self {
            headers: headers.iter().map(header).collect::<Result<_, _>>()?,
            logs_in: !headers.values().any(|template| template.contains('$')),
            network,
            url: url.clone(),
            failure: Arc::default(),
        })
    }

    pub(super) fn transport(&self) -> StreamableHttpClientTransport<Self> {
        let config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str());
        StreamableHttpClientTransport::with_client(self.clone(), config)
    }

    pub(super) fn take_failure(&self) -> Option<String> {
        self.failure.lock().take()
    }

    fn fail(&self, cause: String) -> io::Error {
        io::Error::other(self.failure.lock().insert(cause).clone())
    }

    /// Sends a request, and follows 307 and 308 redirects. The policy judges each hop. The configured
    /// headers and the login go only to the server's origin, and never again once a hop has left it.
    async fn send(
        &self,
        method: Method,
        session: Option<&str>,
        protocol: ProtocolHeaders,
        body: Option<Vec<u8>>,
    ) -> Result<Response, Failure> {
        self.take_failure();
        let mut headers: HeaderMap = protocol.into_iter().collect();
        let accepted = format!("{JSON_MIME_TYPE}, {EVENT_STREAM_MIME_TYPE}");
        headers.extend([header(ACCEPT.as_str(), &accepted)?]);
        if let Some(id) = session {
            headers.extend([header(HEADER_SESSION_ID, id)?]);
        }
        if body.is_some() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON_MIME_TYPE));
        }

        let (mut url, mut is_on_origin) = (self.url.clone(), true);
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::new(method.clone(), url.clone());
            is_on_origin &= url.origin() == self.url.origin();
            if is_on_origin {
                self.headers.clone_into(request.headers_mut());
            }
            request.headers_mut().extend(headers.clone());
            *request.body_mut() = body.clone().map(Into::into);
            let sent = match is_on_origin && self.logs_in {
                true => self.network.send_logged_in(request).await,
                false => self.network.send(request).await,
            };
            let response = sent.map_err(|error| match error {
                NetError::Refused(_) => self.fail("the policy does not let it be reached".into()),
                NetError::Os(error) => {
                    self.fail(format!("it cannot be reached: {}", root_cause(&error)))
                }
            })?;
            match response.status() {
                StatusCode::NOT_FOUND if session.is_some() => return Err(Failure::SessionExpired),
                StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
                    let next =
                        text_of(&response, LOCATION.as_str()).and_then(|to| url.join(to).ok());
                    let is_safe = |next: &Url| ["https", url.scheme()].contains(&next.scheme());
                    let bad =
                        || self.fail("it redirects to a bad address, or from HTTPS to HTTP".into());
                    url = next.filter(is_safe).ok_or_else(bad)?;
                }
                _ => return Ok(response),
            }
        }
        Err(self
            .fail(format!("it redirects more than {MAX_REDIRECTS} times"))
            .into())
    }

    /// A response's body, which ends with an error if it is too long.
    fn body(
        &self,
        response: Response,
    ) -> impl Stream<Item = io::Result<io::Cursor<Vec<u8>>>> + use<> {
        let (http, mut total) = (self.clone(), 0);
        response.bytes_stream().map(move |chunk| {
            let broke = |error| http.fail(format!("its answer broke off: {}", root_cause(&error)));
            let chunk = chunk.map_err(broke)?;
            total += chunk.len();
            if total > MAX_MESSAGE_BYTES {
                let most = MAX_MESSAGE_BYTES >> 20;
                return Err(http.fail(format!("its answer is longer than the limit of {most} MiB")));
            }
            Ok(io::Cursor::new(chunk.into()))
        })
    }

    fn events(&self, response: Response) -> Events {
        let events = SseStream::from_bytes_stream(self.body(response));
        let screened = events.map_ok(|mut event| {
            let data = event.data.as_deref().unwrap_or_default().as_bytes();
            if let Some((message, cause)) = unreadable(data) {
                let is_response = message.get("method").is_none();
                event.data = is_response.then(|| unread_response(&message, &cause).to_string());
            }
            event
        });
        screened.boxed()
    }

    /// The one message in a response that is not a stream of events.
    async fn message(&self, response: Response) -> io::Result<ServerJsonRpcMessage> {
        let status = response.status();
        let moved = text_of(&response, LOCATION.as_str()).map(|to| format!("It points to {to}"));
        let (mut chunks, mut body) = (self.body(response).boxed(), Vec::new());
        while let Some(chunk) = chunks.try_next().await? {
            body.extend(chunk.into_inner());
        }
        let is_about_login = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        match json::from_slice(&body) {
            Ok(message) if status.is_success() => Ok(message),
            Ok(error @ JsonRpcMessage::Error(_)) if !is_about_login => Ok(error),
            Err(error) if status.is_success() => {
                Err(self.fail(format!("its answer cannot be read: {error}")))
            }
            _ => {
                let said = moved.unwrap_or_else(|| String::from_utf8_lossy(&body).into());
                let told = format!("it answered {status}. {}", head(said.trim(), QUOTED_CHARS));
                Err(self.fail(told.trim_end().to_owned()))
            }
        }
    }
}

impl StreamableHttpClient for Http {
    type Error = io::Error;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: ProtocolHeaders,
    ) -> Result<Posted, Failure> {
        let body = Some(serde_json::to_vec(&message)?);
        let response = self
            .send(Method::POST, session.as_deref(), headers, body)
            .await?;
        let request_id = match message {
            JsonRpcMessage::Request(request) => Some(request.id),
            _ if response.status().is_success() => return Ok(Posted::Accepted),
            _ => None,
        };
        let session = text_of(&response, HEADER_SESSION_ID).map(String::from);
        if is_stream(&response) {
            return Ok(Posted::Sse(self.events(response), session));
        }
        let mut answer = self.message(response).await?;
        // A server that rejects a request unread cannot echo its id, so fill that in.
        if let JsonRpcMessage::Error(error) = &mut answer {
            error.id = request_id;
        }
        Ok(Posted::Json(answer, session))
    }

    /// Opens a stream only to resume a response that broke off. Unsolicited server messages are not wanted.
    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        mut headers: ProtocolHeaders,
    ) -> Result<Events, Failure> {
        let last_event = last_event.ok_or(Failure::ServerDoesNotSupportSse)?;
        headers.extend([header(HEADER_LAST_EVENT_ID, &last_event)?]);
        let response = self
            .send(Method::GET, session.as_deref(), headers, None)
            .await?;
        match is_stream(&response) {
            true => Ok(self.events(response)),
            false => Err(Failure::ServerDoesNotSupportSse),
        }
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: ProtocolHeaders,
    ) -> Result<(), Failure> {
        self.send(Method::DELETE, Some(&session), headers, None)
            .await
            .map(drop)
    }
}

fn header(name: &str, value: &str) -> io::Result<(HeaderName, HeaderValue)> {
    let name = name.parse().map_err(io::Error::other)?;
    Ok((name, value.parse().map_err(io::Error::other)?))
}

fn text_of<'a>(response: &'a Response, header: &str) -> Option<&'a str> {
    response.headers().get(header)?.to_str().ok()
}

fn is_stream(response: &Response) -> bool {
    let kind = text_of(response, CONTENT_TYPE.as_str()).unwrap_or_default();
    let kind = kind.to_ascii_lowercase();
    response.status().is_success() && kind.starts_with(EVENT_STREAM_MIME_TYPE)
}
