//! Writes to a caller's own output, which may be slow and is shared with other processes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Writes from another thread, so that a slow reader holds up neither a timeout nor a signal.
pub(crate) async fn send(
    destination: &Arc<File>,
    mut source: impl Read + Send + 'static,
) -> io::Result<()> {
    let destination = Arc::clone(destination);
    let copy = move || io::copy(&mut source, &mut BlockingWriter(&destination)).map(drop);
    tokio::task::spawn_blocking(copy).await?
}

/// Waits for room even in a pipe that the caller has made non-blocking, as Node does.
pub(crate) struct BlockingWriter<'a>(pub(crate) &'a File);

impl Write for BlockingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let room = PollFd::new(self.0.as_fd(), PollFlags::POLLOUT);
                    poll(&mut [room], PollTimeout::NONE)?;
                }
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
