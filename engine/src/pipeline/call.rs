//! One call in flight: its context, and the channel back to its caller.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::relay::Relay;
use super::streams::Streams;
use crate::approval::Approver;
use crate::jobs::Job;
use crate::message::ToolResult;
use crate::session::{Session, Turn};

pub(super) struct Call {
    pub(super) session: Arc<Session>,
    /// The call's number within the session, from 1.
    pub(super) number: u64,
    pub(super) cwd: PathBuf,
    pub(super) approver: Option<Arc<dyn Approver>>,
    pub(super) streams: Option<Streams>,
    pub(super) relay: Option<Relay>,
    pub(super) cancel: CancellationToken,
    /// Whether the call gives up its turn in the queue while it waits for the approver.
    pub(super) step_aside: bool,
    /// Set once the caller has been answered early and the call continues as a background job.
    pub(super) job: OnceLock<Arc<Job>>,
    /// The channel to the caller and the call's turn in the queue. Answering the caller releases both.
    pub(super) caller: Mutex<Option<(oneshot::Sender<ToolResult>, Turn)>>,
}

impl Call {
    /// The session's next call, with no approver and no turn in the queue.
    pub(super) fn new(session: &Arc<Session>) -> Self {
        Self {
            session: Arc::clone(session),
            number: session.calls.fetch_add(1, Ordering::Relaxed) + 1,
            cwd: session.cwd(),
            approver: None,
            streams: None,
            relay: None,
            cancel: session.ending.child_token(),
            step_aside: false,
            job: OnceLock::new(),
            caller: Mutex::new(None),
        }
    }

    /// Answers the caller, if it still waits, and lets the next call go.
    pub(super) fn reply(&self, result: ToolResult) {
        if let Some((caller, _turn)) = self.caller.lock().take() {
            // A caller that has gone away has cancelled the call, and the outcome is in the log.
            let _ = caller.send(result);
        }
    }

    /// Awaits the approver's `answer`. With `step_aside`, the call leaves the queue meanwhile and then
    /// rejoins it.
    pub(super) async fn wait_for<T>(&self, answer: impl Future<Output = T>) -> T {
        if !self.step_aside || self.job.get().is_some() {
            return answer.await;
        }
        self.replace_turn(Turn::default());
        let answer = answer.await;
        self.replace_turn(self.session.queue.join(false).await);
        answer
    }

    fn replace_turn(&self, turn: Turn) {
        if let Some((_, held)) = &mut *self.caller.lock() {
            *held = turn;
        }
    }
}
