//! A call in flight, as a sequence of questions for the user and then a result. Both revisions of
//! the protocol are built on it.

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rmcp::model::{ElicitRequestParams, ElicitResult};
use tokio::sync::{mpsc, oneshot};
use toolgate_engine::{
    Answers, Approval, ApprovalRequest, Approver, Awaited, CallOptions, Engine, Question,
    ToolResult, ToolUse,
};

use super::forms;

/// Where the user's answer goes.
pub type Reply = oneshot::Sender<io::Result<ElicitResult>>;

/// What a call needs next.
pub enum Progress {
    Asks(Box<ElicitRequestParams>, Reply),
    Done(Box<ToolResult>),
}

/// A running call. Dropping it cancels the call, and ends its processes.
pub struct Call {
    result: BoxFuture<'static, ToolResult>,
    questions: mpsc::UnboundedReceiver<(ElicitRequestParams, Reply)>,
}

impl Call {
    pub fn start(engine: &Engine, request: ToolUse, can_ask: bool) -> Self {
        let (asker, questions) = mpsc::unbounded_channel();
        let options = CallOptions {
            approver: can_ask.then(|| Arc::new(Asker(asker)) as _),
            step_aside: true,
            ..CallOptions::default()
        };
        Self {
            result: engine.call_with(request, options).boxed(),
            questions,
        }
    }

    /// Waits for a question or the result. Must not be called again after the result.
    pub async fn next(&mut self) -> Progress {
        tokio::select! {
            biased;
            result = &mut self.result => Progress::Done(Box::new(result)),
            Some((form, reply)) = self.questions.recv() => Progress::Asks(Box::new(form), reply),
        }
    }
}

/// The approver of one call.
struct Asker(mpsc::UnboundedSender<(ElicitRequestParams, Reply)>);

impl Asker {
    async fn ask(&self, form: ElicitRequestParams) -> io::Result<ElicitResult> {
        let (reply, answer) = oneshot::channel();
        // MCP lets a server ask only while the client waits for a result.
        let too_late = || io::Error::other("the client can no longer be asked about this call");
        self.0.send((form, reply)).map_err(|_| too_late())?;
        answer.await.map_err(|_| too_late())?
    }
}

impl Approver for Asker {
    fn channel(&self) -> &'static str {
        "mcp"
    }

    fn approve<'a>(&'a self, request: &'a ApprovalRequest) -> Awaited<'a, Approval> {
        async { forms::read_approval(self.ask(forms::approval(request)?).await?) }.boxed()
    }

    fn answer<'a>(&'a self, _: &'a str, questions: &'a [Question]) -> Awaited<'a, Answers> {
        async { forms::read_answers(questions, &self.ask(forms::questions(questions)?).await?) }
            .boxed()
    }
}
