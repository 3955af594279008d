//! The order of calls: those that only read run side by side, and any other has the session to itself.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The most calls that run side by side.
const MAX_PARALLEL: u32 = 64;

/// A first-come, first-served queue.
pub(crate) struct Queue(Arc<Semaphore>);

/// A call's turn, which lasts until this is dropped.
#[derive(Default)]
pub(crate) struct Turn {
    _permits: Option<OwnedSemaphorePermit>,
}

impl Default for Queue {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_PARALLEL as usize)))
    }
}

impl Queue {
    /// Takes a place in the queue at once, however late the future is awaited.
    pub(crate) fn join(&self, only_reads: bool) -> impl Future<Output = Turn> + use<> {
        let permits =
            Arc::clone(&self.0).acquire_many_owned(if only_reads { 1 } else { MAX_PARALLEL });
        // The first poll takes the place in line, so it is made now, and exempt from tokio's
        // cooperative budget.
        let mut permits = Box::pin(tokio::task::unconstrained(permits));
        let at_once = permits.as_mut().now_or_never();
        async move {
            let permits = match at_once {
                Some(permits) => permits,
                None => permits.await,
            };
            Turn {
                _permits: permits.ok(),
            }
        }
    }
}
