//! Work that may be slow, kept off the runtime's thread.

use std::io;

use tokio_util::sync::CancellationToken;

use crate::tool::ToolError;

/// Runs `work` on another thread. Its token is cancelled if this future is dropped, as it is
/// when a call is cancelled or runs out of time.
pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce(&CancellationToken) -> Result<T, ToolError> + Send + 'static,
) -> Result<T, ToolError> {
    let stop = CancellationToken::new();
    let _on_drop = stop.clone().drop_guard();
    tokio::task::spawn_blocking(move || work(&stop)).await?
}

/// Fails if the work has been cancelled.
pub(super) fn check(stop: &CancellationToken) -> io::Result<()> {
    if stop.is_cancelled() {
        return Err(io::Error::other("the call was cancelled"));
    }
    Ok(())
}

/// A reader that fails once its token is cancelled.
pub(super) struct Stoppable<'a, R>(pub(super) R, pub(super) &'a CancellationToken);

impl<R: io::Read> io::Read for Stoppable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        check(self.1)?;
        self.0.read(buffer)
    }
}
