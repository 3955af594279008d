//! MCP over a pair of byte streams, with the limits on JSON applied before a line is parsed.

use std::io::{self, Cursor};

use futures_util::{StreamExt, stream};
use rmcp::ErrorData;
use rmcp::model::RequestId;
use rmcp::service::{RxJsonRpcMessage, ServiceRole, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;

use crate::json;

/// The longest message, in bytes.
pub(super) const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// rmcp's own transport, for a client or a server, reading lines that have been screened.
pub struct Stdio<Role: ServiceRole, W: AsyncWrite> {
    inner: AsyncRwTransport<Role, Box<dyn AsyncRead + Send + Unpin>, W>,
    /// The errors that answer requests which were not passed on.
    refusals: mpsc::UnboundedReceiver<TxJsonRpcMessage<Role>>,
}

impl<Role: ServiceRole, W: AsyncWrite + Send + Unpin + 'static> Stdio<Role, W> {
    /// A request that passes a limit, or is not valid JSON, is answered with an error. `on_refusal` is given its
    /// [outline](json::outline), and the cause.
    pub fn new(
        input: impl AsyncRead + Send + Unpin + 'static,
        output: W,
        on_refusal: impl Fn(&Value, &str) + Send + 'static,
    ) -> Self {
        let (refuse, refusals) = mpsc::unbounded_channel();
        let screen = move |piece: Piece| match piece {
            // rmcp drops a line that is too long, unparsed, and answers it if it can.
            Piece::Start(bytes) => {
                let cause = format!("it is longer than the limit of {} MiB", bytes.len() >> 20);
                on_refusal(&json::outline(&bytes), &cause);
                bytes
            }
            Piece::Rest(bytes) => bytes,
            Piece::Line(bytes) => {
                let Some((message, cause)) = unreadable(&bytes) else {
                    return bytes;
                };
                if message.get("method").is_none() {
                    return format!("{}\n", unread_response(&message, &cause)).into();
                }
                on_refusal(&message, &cause);
                if let Some(Ok(id)) = message.get("id").map(RequestId::deserialize) {
                    let error = ErrorData::invalid_request(cause, None);
                    // It fails only once the transport has been dropped.
                    let _ = refuse.send(TxJsonRpcMessage::<Role>::error(error, Some(id)));
                }
                b"\n".into()
            }
        };
        let lines = pieces(input).map(move |piece| piece.map(|piece| Cursor::new(screen(piece))));
        let input: Box<dyn AsyncRead + Send + Unpin> = Box::new(StreamReader::new(lines.boxed()));
        let inner = AsyncRwTransport::new(input, output).with_max_line_length(MAX_MESSAGE_BYTES);
        Self { inner, refusals }
    }
}

impl<Role: ServiceRole, W: AsyncWrite + Send + Unpin + 'static> Transport<Role> for Stdio<Role, W> {
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<Role>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<Role>> {
        loop {
            tokio::select! {
                biased;
                // As a task, since this future may be dropped at any point.
                Some(refusal) = self.refusals.recv() => drop(tokio::spawn(self.inner.send(refusal))),
                message = self.inner.receive() => return message,
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.inner.close().await
    }
}

/// If a message exceeds a limit or is not valid JSON, returns its outline and the cause. rmcp would drop
/// it and leave the sender waiting. Invalid JSON with no `id`, such as a log line, gives `None`.
pub(super) fn unreadable(text: &[u8]) -> Option<(Value, String)> {
    let cause = match json::check(text) {
        Err(excess) => return Some((json::outline(text), excess.to_string())),
        Ok(_) => {
            serde_json::from_slice::<Value>(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text))
                .err()?
        }
    };
    // Repair bad UTF-8 and control characters, so that an `id` after the mistake is still found.
    let mended = String::from_utf8_lossy(text).replace(char::is_control, " ");
    let message = json::outline(mended.as_bytes());
    message
        .get("id")
        .is_some()
        .then(|| (message, format!("it is not valid JSON: {cause}")))
}

/// The error that takes the place of a response which is [`unreadable`].
pub(super) fn unread_response(outline: &Value, cause: &str) -> Value {
    let error = ErrorData::internal_error(format!("The answer was not read: {cause}."), None);
    json!({"jsonrpc": "2.0", "id": outline.get("id"), "error": error})
}

/// A chunk of input that is small enough to hold in memory.
enum Piece {
    Line(Vec<u8>),
    /// The first chunk of a line that is too long.
    Start(Vec<u8>),
    /// A later chunk of such a line.
    Rest(Vec<u8>),
}

fn pieces(input: impl AsyncRead + Unpin) -> impl futures_util::Stream<Item = io::Result<Piece>> {
    stream::try_unfold(
        (BufReader::new(input), false),
        async |(mut input, is_mid_line)| {
            let mut bytes = Vec::new();
            let mut bounded = (&mut input).take(MAX_MESSAGE_BYTES as u64 + 1);
            if bounded.read_until(b'\n', &mut bytes).await? == 0 {
                return Ok(None);
            }
            let goes_on = !bytes.ends_with(b"\n");
            let piece = match bytes.len() {
                _ if is_mid_line => Piece::Rest(bytes),
                ..=MAX_MESSAGE_BYTES => Piece::Line(bytes),
                _ => Piece::Start(bytes),
            };
            Ok(Some((piece, (input, goes_on))))
        },
    )
}
