//! One call in flight: its context, and how its caller hears back.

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
    /// Its number within the session.
    pub(super) number: u64,
    pub(super) cwd: PathBuf,
    pub(super) approver: Option<Arc<dyn Approver>>,
    pub(super) streams: Option<Streams>,
    pub(super) relay: Option<Relay>,
    pub(super) cancel: CancellationToken,
    /// Whether it leaves the queue while it waits for the approver.
    pub(super) step_aside: bool,
    /// The job that it goes on as, once its caller has been answered early.
    pub(super) job: OnceLock<Arc<Job>>,
    /// The caller, until it is answered, and the call's turn in the queue, which ends at that moment.
    pub(super) waiting: Mutex<Option<(oneshot::Sender<ToolResult>, Turn)>>,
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
            waiting: Mutex::new(None),
        }
    }

    /// Answers the caller, if it still waits, and lets the next call go.
    pub(super) fn reply(&self, result: ToolResult) {
        if let Some((caller, _turn)) = self.waiting.lock().take() {
            // A caller that has gone away has cancelled the call, and the log has its end.
            let _ = caller.send(result);
        }
    }

    /// Waits for the approver, out of the queue if the call steps aside.
    pub(super) async fn wait_for<T>(&self, answer: impl Future<Output = T>) -> T {
        if !self.step_aside || self.job.get().is_some() {
            return answer.await;
        }
        self.hold(Turn::default());
        let answer = answer.await;
        self.hold(self.session.queue.join(false).await);
        answer
    }

    fn hold(&self, turn: Turn) {
        if let Some((_, held)) = &mut *self.waiting.lock() {
            *held = turn;
        }
    }
}
