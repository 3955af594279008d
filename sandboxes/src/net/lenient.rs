//! Tolerates servers that close a connection abruptly, as curl does.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A stream to a server that leaves the detection of a truncated response to HTTP's framing.
///
/// A TLS stream that ends without `close_notify` reads as a plain end of file. Writes that fail because the
/// server has closed are discarded, since it may have responded first, as with a 413 during an upload.
pub(super) struct Lenient<S> {
    stream: S,
    /// A failed write consumes the socket's pending reset, after which a read would see a clean end of file. So
    /// once this is set, end of file is reported as a reset.
    write_failed: bool,
}

impl<S> Lenient<S> {
    pub fn new(stream: S) -> Self {
        Self {
            stream,
            write_failed: false,
        }
    }

    fn ignore_closed<T>(&mut self, polled: Poll<io::Result<T>>, instead: T) -> Poll<io::Result<T>> {
        match polled {
            Poll::Ready(Err(error))
                if matches!(
                    error.kind(),
                    ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
                ) =>
            {
                self.write_failed = true;
                Poll::Ready(Ok(instead))
            }
            other => other,
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Lenient<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        Poll::Ready(
            match ready!(Pin::new(&mut self.stream).poll_read(cx, buffer)) {
                Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error),
                _ if self.write_failed && buffer.filled().len() == before => {
                    Err(ErrorKind::ConnectionReset.into())
                }
                _ => Ok(()),
            },
        )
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
        let polled = Pin::new(&mut self.stream).poll_write_vectored(cx, data);
        self.ignore_closed(polled, all)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_flush(cx);
        self.ignore_closed(polled, ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn an_answer_is_read_after_a_failed_write_but_its_end_is_not_trusted() {
        let (ours, mut theirs) = duplex(64);
        theirs.write_all(b"part").await.unwrap();
        drop(theirs);
        let (mut ours, mut answer) = (Lenient::new(ours), Vec::new());
        ours.write_all(b"upload").await.unwrap();
        assert!(ours.read_to_end(&mut answer).await.is_err() && answer == b"part");
    }
}
