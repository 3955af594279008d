//! A worker's front end: it shows the work to its manager, and asks through it.

use std::io;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use toolgate_engine::audit::mask;
use toolgate_engine::{
    Answers, Approval, ApprovalRequest, Approver, Awaited, Decision, Question, head,
};

use crate::background::protocol::Report;
use crate::background::{Answer, Ask, Topic};
use crate::stored::random_digits;
use crate::{Entry, Event, Observer};

const ACTION_CHARS: usize = 300;

pub(super) struct Link {
    reports: mpsc::UnboundedSender<Report>,
    /// A person is asked one thing at a time.
    turn: tokio::sync::Mutex<()>,
    asked: Mutex<Option<(String, oneshot::Sender<Answer>)>>,
}

/// Takes a request back when it is answered, or its call is cancelled.
struct Asking<'a>(&'a Link);

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        self.0.report(Report::Waiting(None));
    }
}

/// Text as a list of sessions has it: one short line, with no secret in it.
pub(super) fn gist(text: &str) -> String {
    let words: Vec<_> = head(text, ACTION_CHARS * 4).split_whitespace().collect();
    head(&mask(&words.join(" ")), ACTION_CHARS).to_owned()
}

impl Link {
    pub(super) fn new(reports: mpsc::UnboundedSender<Report>) -> Self {
        Self {
            reports,
            turn: tokio::sync::Mutex::default(),
            asked: Mutex::default(),
        }
    }

    /// With the daemon gone there is nobody to tell, and the worker is about to end.
    pub(super) fn report(&self, report: Report) {
        let _ = self.reports.send(report);
    }

    pub(super) fn doing(&self, action: &str) {
        self.report(Report::Doing(gist(action)));
    }

    pub(super) fn deliver(&self, token: &str, answer: Answer) {
        if let Some((_, asker)) = self.asked.lock().take_if(|(asked, _)| asked == token) {
            let _ = asker.send(answer);
        }
    }

    async fn ask(&self, topic: Topic) -> io::Result<Answer> {
        let _turn = self.turn.lock().await;
        let (token, (asker, answer)) = (random_digits(16), oneshot::channel());
        *self.asked.lock() = Some((token.clone(), asker));
        let _asking = Asking(self);
        self.report(Report::Waiting(Some(Ask { token, topic })));
        answer.await.map_err(io::Error::other)
    }
}

impl Approver for Link {
    fn channel(&self) -> &'static str {
        "agents"
    }

    fn approve<'a>(&'a self, request: &'a ApprovalRequest) -> Awaited<'a, Approval> {
        let topic = Topic::Approval(Box::new(request.clone()));
        Box::pin(async move {
            Ok(match self.ask(topic).await? {
                Answer::Verdict(verdict) => verdict,
                Answer::Words(why) => Approval::No(Some(why)),
            })
        })
    }

    fn answer<'a>(&'a self, _: &'a str, questions: &'a [Question]) -> Awaited<'a, Answers> {
        Box::pin(async move {
            let mut answers = Answers::new();
            for question in questions {
                let topic = Topic::Question(question.clone());
                let Answer::Words(words) = self.ask(topic).await? else {
                    return Err(io::Error::other("the user declined to answer"));
                };
                answers.insert(question.question.clone(), words);
            }
            Ok(answers)
        })
    }
}

impl Observer for Link {
    fn observe(&self, parent: Option<&str>, event: Event<'_>) {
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
}
