//! The order of calls: those that only read run side by side, and any other has the session to itself.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The most calls that run side by side.
const WIDTH: u32 = 64;

/// A first-come, first-served queue.
pub(crate) struct Queue(Arc<Semaphore>);

/// A call's turn, which lasts until this is dropped.
#[derive(Default)]
pub(crate) struct Turn {
    _places: Option<OwnedSemaphorePermit>,
}

impl Default for Queue {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(WIDTH as usize)))
    }
}

impl Queue {
    /// Takes a place in the queue at once, however late the future is awaited.
    pub(crate) fn join(&self, only_reads: bool) -> impl Future<Output = Turn> + use<> {
        let places = Arc::clone(&self.0).acquire_many_owned(if only_reads { 1 } else { WIDTH });
        // The first poll is what takes the place, so the runtime must not put it off.
        let mut places = Box::pin(tokio::task::unconstrained(places));
        let at_once = places.as_mut().now_or_never();
        async move {
            let places = match at_once {
                Some(places) => places,
                None => places.await,
            };
            Turn {
                _places: places.ok(),
            }
        }
    }
}
