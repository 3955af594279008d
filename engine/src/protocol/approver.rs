//! Asks the program that drives the session, in the protocol's own messages.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::message::{Outgoing, Sink};
use crate::audit::Respondent;
use crate::{Answers, Approval, ApprovalRequest, Approver, Awaited, Question};

/// What the program answered.
pub(super) enum Reply {
    Approval(Approval, Respondent),
    Answers(Answers),
}

type Waiting = VecDeque<(String, oneshot::Sender<Reply>)>;

/// The program at the other end, as an approver. Give it to both the engine and [`serve`](super::serve).
pub struct PeerApprover<S> {
    sink: Arc<S>,
    /// The requests in the order they were sent; `None` once input has ended. A request stays here
    /// until it is answered, even if its call is over, so that a late yes cannot approve a later
    /// request with the same id.
    waiting: Mutex<Option<Waiting>>,
}

impl<S: Sink> PeerApprover<S> {
    /// Asks through `sink`.
    pub fn new(sink: Arc<S>) -> Self {
        let waiting = Mutex::new(Some(Waiting::new()));
        Self { sink, waiting }
    }

    /// Hands a reply to the oldest request with this id.
    pub(super) fn deliver(&self, id: &str, reply: Reply) -> Result<(), String> {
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
    pub(super) fn close(&self) {
        self.waiting.lock().take();
    }

    async fn ask(&self, id: &str, request: Outgoing<'_>) -> io::Result<Reply> {
        let ended = || io::Error::other("the approver's input has ended");
        let (asker, reply) = oneshot::channel();
        match &mut *self.waiting.lock() {
            Some(waiting) => waiting.push_back((id.to_owned(), asker)),
            None => return Err(ended()),
        }
        self.sink.send(request).await?;
        reply.await.map_err(|_| ended())
    }
}

impl<S: Sink> Approver for PeerApprover<S> {
    fn approve<'a>(&'a self, request: &'a ApprovalRequest) -> Awaited<'a, Approval> {
        self.respond(request).map(|reply| Ok(reply?.0)).boxed()
    }

    fn respond<'a>(&'a self, request: &'a ApprovalRequest) -> Awaited<'a, (Approval, Respondent)> {
        Box::pin(async {
            let message = Outgoing::ApprovalRequest(request);
            match self.ask(&request.id, message).await? {
                Reply::Approval(approval, who) => Ok((approval, who)),
                Reply::Answers(_) => Err(io::Error::other("the reply was not an `approval`")),
            }
        })
    }

    fn answer<'a>(&'a self, id: &'a str, questions: &'a [Question]) -> Awaited<'a, Answers> {
        Box::pin(async move {
            match self.ask(id, Outgoing::Question { id, questions }).await? {
                Reply::Answers(answers) => Ok(answers),
                Reply::Approval(..) => Err(io::Error::other("the reply was not an `answer`")),
            }
        })
    }
}
