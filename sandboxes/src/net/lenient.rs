//! A connection to a server that may hang up rudely, read as curl reads it.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Leaves it to HTTP to say whether a response is whole.
///
/// TLS that ends with no `close_notify` just ends, and a body that is short of its length or its last
/// chunk still fails. What is written after the server has gone is dropped, since it may have answered
/// first, as with a 413 during an upload. If it has not, reading fails.
pub(super) struct Lenient<S>(pub S);

const ENDED: &[ErrorKind] = &[ErrorKind::UnexpectedEof];
const GONE: &[ErrorKind] = &[ErrorKind::BrokenPipe, ErrorKind::ConnectionReset];

fn forgive<T>(polled: Poll<io::Result<T>>, kinds: &[ErrorKind], instead: T) -> Poll<io::Result<T>> {
    match polled {
        Poll::Ready(Err(error)) if kinds.contains(&error.kind()) => Poll::Ready(Ok(instead)),
        other => other,
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Lenient<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        forgive(Pin::new(&mut self.0).poll_read(cx, buffer), ENDED, ())
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Lenient<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let all = data.iter().map(|it| it.len()).sum();
        forgive(
            Pin::new(&mut self.0).poll_write_vectored(cx, data),
            GONE,
            all,
        )
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forgive(Pin::new(&mut self.0).poll_flush(cx), GONE, ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
