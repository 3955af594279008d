//! One call in flight: how it enters the pipeline, and how its caller hears back.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::queue::{Turn, only_reads};
use crate::jobs::Job;
use crate::toolbox::canonical;
use crate::{Approver, Clearance, Engine, Streams, ToolResult, ToolUse};

/// What may differ from one call to the next.
#[derive(Default)]
pub struct CallOptions {
    /// Who is asked about this call, in place of the session's approver.
    pub approver: Option<Arc<dyn Approver>>,
    /// Ends the call. Its result then holds the output so far. It has no hold on a background job.
    pub cancel: Option<CancellationToken>,
    /// A command's input and output, for a caller that streams them. Such a command has no default timeout.
    pub streams: Option<Streams>,
    /// What came of [`Engine::review`] for this same call. It stands in for the hooks and the approver.
    pub clearance: Option<Clearance>,
    /// Let later calls pass while this one waits for the approver, for a host that may never answer.
    pub step_aside: bool,
}

/// A call that has its turn.
pub(crate) struct Call {
    pub(crate) engine: Engine,
    /// Its number within the session.
    pub(crate) number: u64,
    pub(crate) cwd: PathBuf,
    pub(crate) approver: Option<Arc<dyn Approver>>,
    pub(crate) streams: Option<Streams>,
    pub(crate) cancel: CancellationToken,
    pub(super) clearance: Option<Clearance>,
    step_aside: bool,
    /// The job that it goes on as, once its caller has been answered early.
    pub(crate) job: OnceLock<Arc<Job>>,
    waiting: Mutex<Option<(oneshot::Sender<ToolResult>, Turn)>>,
}

impl Call {
    /// A call that will run nothing, and so needs no turn.
    pub(super) fn unqueued(engine: &Engine) -> Arc<Self> {
        Arc::new(Self {
            engine: engine.borrowed(),
            number: engine.session.calls.fetch_add(1, Ordering::Relaxed) + 1,
            cwd: engine.cwd(),
            approver: None,
            streams: None,
            cancel: engine.session.ending.child_token(),
            clearance: None,
            step_aside: false,
            job: OnceLock::new(),
            waiting: Mutex::new(None),
        })
    }

    /// Answers the caller, if it still waits, and lets the next call go.
    pub(super) fn reply(&self, result: ToolResult) {
        if let Some((caller, _turn)) = self.waiting.lock().take() {
            // A caller that has gone away has cancelled the call, and the log has its end.
            let _ = caller.send(result);
        }
    }

    /// Waits for the approver, out of the queue if [`CallOptions::step_aside`] says so.
    pub(super) async fn wait_for<T>(&self, answer: impl Future<Output = T>) -> T {
        if !self.step_aside || self.job.get().is_some() {
            return answer.await;
        }
        self.hold(Turn::default());
        let answer = answer.await;
        self.hold(self.engine.session.queue.join(false).await);
        answer
    }

    fn hold(&self, turn: Turn) {
        if let Some((_, held)) = &mut *self.waiting.lock() {
            *held = turn;
        }
    }

    async fn pass(self: Arc<Self>, request: ToolUse) {
        let result = super::process(&self, request)
            .await
            .unwrap_or_else(|denied| *denied);
        match self.job.get() {
            Some(job) => self.engine.session.jobs.finish(job, &result),
            None => self.reply(result),
        }
    }
}

impl Engine {
    /// Sends a call down the pipeline. It must be made inside a tokio runtime, which may have one thread.
    ///
    /// The call takes its place at once, not when the future is awaited: calls that only read run
    /// side by side, and all others in the order they were made. Dropping the future cancels it.
    pub fn call(&self, request: ToolUse) -> impl Future<Output = ToolResult> + Send + use<> {
        self.call_with(request, CallOptions::default())
    }

    /// As [`Engine::call`], with options for this call alone.
    pub fn call_with(
        &self,
        mut request: ToolUse,
        options: CallOptions,
    ) -> impl Future<Output = ToolResult> + Send + use<> {
        request.name = canonical(&request.name).to_owned();
        let session = &self.session;
        let number = session.calls.fetch_add(1, Ordering::Relaxed) + 1;
        let turn = session.queue.join(only_reads(self, &request));
        let cancel = session.ending.child_token();
        let abandoned = cancel.clone().drop_guard();
        let (caller, mut answer) = oneshot::channel();
        let (engine, id) = (self.borrowed(), request.id.clone());

        // A task of its own, so that the call's end is recorded whatever becomes of the caller.
        let call_cancel = cancel.clone();
        session.tasks.spawn(async move {
            let turn = turn.await;
            let shared = &engine.session.shared;
            let call = Call {
                number,
                cwd: engine.cwd(),
                approver: options.approver.or_else(|| shared.approver.clone()),
                streams: options.streams,
                cancel: call_cancel,
                clearance: options.clearance,
                step_aside: options.step_aside,
                job: OnceLock::new(),
                waiting: Mutex::new(Some((caller, turn))),
                engine,
            };
            Arc::new(call).pass(request).await;
        });

        let callers_cancel = options.cancel.unwrap_or_default();
        if callers_cancel.is_cancelled() {
            cancel.cancel();
        }
        async move {
            let result = match callers_cancel.run_until_cancelled(&mut answer).await {
                Some(result) => result,
                None => {
                    cancel.cancel();
                    answer.await
                }
            };
            abandoned.disarm();
            result.unwrap_or_else(|_| super::result::lost(id))
        }
    }
}
