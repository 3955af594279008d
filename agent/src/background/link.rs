//! The front end of a worker or a share: it reports the work to whoever keeps the session's
//! record, and asks through that.

use std::io;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use toolgate_engine::audit::{Respondent, mask};
use toolgate_engine::{
    Answers, Approval, ApprovalRequest, Approver, Awaited, Decision, Question, head,
};

use super::draft::Draft;
use super::protocol::{Answered, Report};
use super::{Answer, Ask, ProcessLock, Sessions, Topic};
use crate::stored::random_digits;
use crate::{Entry, Event, Observer};

const ACTION_CHARS: usize = 300;

/// An approver and an observer, for a person who is somewhere else.
pub struct Link {
    reports: mpsc::UnboundedSender<Report>,
    /// Held for the length of a request, so that only one is pending at a time.
    turn: tokio::sync::Mutex<()>,
    asked: Mutex<Option<(String, oneshot::Sender<Answered>)>>,
    draft: Mutex<Draft>,
    remote_page: ProcessLock,
}

/// Clears the pending request when dropped: it was answered, or its call was cancelled.
struct Asking<'a>(&'a Link);

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        self.0.report(Report::Waiting(None));
    }
}

/// Shortens text to one line for the list of sessions, and masks credentials in it.
pub(super) fn gist(text: &str) -> String {
    let words: Vec<_> = head(text, ACTION_CHARS * 4).split_whitespace().collect();
    head(&mask(&words.join(" ")), ACTION_CHARS).to_owned()
}

impl Link {
    pub(super) fn new(
        reports: mpsc::UnboundedSender<Report>,
        sessions: Sessions,
        id: &str,
    ) -> Self {
        Self {
            remote_page: sessions.remote_page(),
            draft: Mutex::new(Draft::new(sessions, id)),
            reports,
            turn: tokio::sync::Mutex::default(),
            asked: Mutex::default(),
        }
    }

    /// Sends a report. A failure is ignored: it means that the daemon has gone, and the worker is ending.
    pub(super) fn report(&self, report: Report) {
        if matches!(report, Report::Ended(..)) {
            self.draft.lock().discard();
        }
        let _ = self.reports.send(report);
    }

    pub(super) fn doing(&self, action: &str) {
        self.report(Report::Doing(gist(action)));
    }

    /// Hands over an answer, and says whether its request was still waiting for one.
    pub(super) fn deliver(&self, answered: Answered) -> bool {
        let asked = self.asked.lock().take_if(|it| it.0 == answered.token);
        asked.is_some_and(|(_, asker)| asker.send(answered).is_ok())
    }

    async fn ask(&self, topic: Topic) -> io::Result<(Answer, Respondent)> {
        let _turn = self.turn.lock().await;
        let (token, (asker, answer)) = (random_digits(16), oneshot::channel());
        *self.asked.lock() = Some((token.clone(), asker));
        let _asking = Asking(self);
        self.report(Report::Waiting(Some(Ask { token, topic })));
        let Answered { answer, by, .. } = answer.await.map_err(io::Error::other)?;
        Ok((answer, by.unwrap_or_else(|| Respondent::on(self.channel()))))
    }
}

impl Approver for Link {
    fn channel(&self) -> &'static str {
        "agents"
    }

    fn approve<'a>(&'a self, request: &'a ApprovalRequest) -> Awaited<'a, Approval> {
        Box::pin(async { Ok(self.respond(request).await?.0) })
    }

    fn respond<'a>(&'a self, request: &'a ApprovalRequest) -> Awaited<'a, (Approval, Respondent)> {
        let topic = Topic::Approval(Box::new(request.clone()));
        Box::pin(async move {
            Ok(match self.ask(topic).await? {
                (Answer::Verdict(verdict), by) => (verdict, by),
                (Answer::Words(why), by) => (Approval::No(Some(why)), by),
            })
        })
    }

    fn answer<'a>(&'a self, id: &'a str, questions: &'a [Question]) -> Awaited<'a, Answers> {
        Box::pin(async { Ok(self.interview(id, questions).await?.0) })
    }

    fn interview<'a>(
        &'a self,
        _: &'a str,
        questions: &'a [Question],
    ) -> Awaited<'a, (Answers, Respondent)> {
        Box::pin(async move {
            let (mut answers, mut all) = (Answers::new(), Vec::new());
            for question in questions {
                let topic = Topic::Question(question.clone());
                let (Answer::Words(words), by) = self.ask(topic).await? else {
                    return Err(io::Error::other("the user declined to answer"));
                };
                answers.insert(question.question.clone(), words);
                all.push(by);
            }
            Ok((answers, Respondent::of_all(all, self.channel())))
        })
    }
}

impl Observer for Link {
    fn observe(&self, parent: Option<&str>, event: Event<'_>) {
        if parent.is_none() {
            self.draft.lock().follow(event);
        }
        match event {
            Event::Remark(text) => self.doing(text),
            Event::Entry(Entry::Prompt(prompt)) if parent.is_none() => {
                self.report(Report::Read(prompt.id.clone()))
            }
            Event::Entry(Entry::Reply(reply)) => {
                if let Some(call) = reply.calls().first() {
                    self.doing(&format!("{} {}", call.name, call.gist()));
                }
            }
            Event::Entry(Entry::Result(result)) if result.meta.decision == Decision::Deny => {
                self.report(Report::Denied)
            }
            _ => {}
        }
    }

    fn call_user(&self) -> bool {
        self.report(Report::CallsUser);
        self.remote_page.is_held()
    }
}
