//! Asks the program that drives `exec`, in the session's own JSON Lines.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use tokio::sync::oneshot;
use toolgate_engine::{Answers, Approval, ApprovalRequest, Approver, Question};

use crate::exec::Printer;

/// What the program answered.
pub enum Reply {
    Approval(Approval),
    Answers(Answers),
}

type Waiting = VecDeque<(String, oneshot::Sender<Reply>)>;

/// The program at the other end.
pub struct Stdio {
    printer: Arc<Printer>,
    /// The requests in the order they were printed; `None` once input has ended. One whose call is
    /// over stays until its answer comes, so that a late yes cannot land on the next with its id.
    waiting: Mutex<Option<Waiting>>,
}

impl Stdio {
    pub fn new(printer: Arc<Printer>) -> Self {
        let waiting = Mutex::new(Some(Waiting::new()));
        Self { printer, waiting }
    }

    /// Hands a reply to the oldest request with this id.
    pub fn deliver(&self, id: &str, reply: Reply) -> Result<(), String> {
        let mut waiting = self.waiting.lock();
        let oldest = waiting
            .as_mut()
            .and_then(|waiting| waiting.remove(waiting.iter().position(|(asked, _)| asked == id)?));
        let (_, asker) =
            oldest.ok_or_else(|| format!("nothing with the id `{id}` waits for an answer"))?;
        let _ = asker.send(reply);
        Ok(())
    }

    /// Input has ended, so every request, now or later, fails.
    pub fn close(&self) {
        self.waiting.lock().take();
    }

    async fn ask(&self, id: &str, request: &impl Serialize) -> io::Result<Reply> {
        let ended = || io::Error::other("the approver's input has ended");
        let (asker, reply) = oneshot::channel();
        self.waiting
            .lock()
            .as_mut()
            .ok_or_else(ended)?
            .push_back((id.to_owned(), asker));
        self.printer.json(request).await?;
        reply.await.map_err(|_| ended())
    }
}

impl Approver for Stdio {
    fn approve<'a>(&'a self, request: &'a ApprovalRequest) -> BoxFuture<'a, io::Result<Approval>> {
        async {
            match self.ask(&request.id, request).await? {
                Reply::Approval(approval) => Ok(approval),
                Reply::Answers(_) => Err(io::Error::other("the reply was not an `approval`")),
            }
        }
        .boxed()
    }

    fn answer<'a>(
        &'a self,
        id: &'a str,
        questions: &'a [Question],
    ) -> BoxFuture<'a, io::Result<Answers>> {
        async move {
            let request = json!({"type": "question", "id": id, "questions": questions});
            match self.ask(id, &request).await? {
                Reply::Answers(answers) => Ok(answers),
                Reply::Approval(_) => Err(io::Error::other("the reply was not an `answer`")),
            }
        }
        .boxed()
    }
}
