//! The user of an interactive session: at the terminal, and at their devices while it is shared.

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use toolgate_agent::background::{Link, Share};
use toolgate_agent::{Event, Observer};
use toolgate_engine::audit::Respondent;
use toolgate_engine::{Answers, Approval, ApprovalRequest, Approver, Awaited, Question, visible};

use super::event_printer::EventPrinter;
use crate::approver::terminal::{PAUSE_AFTER_OTHERS_ANSWER, Terminal};
use crate::style::DIM;

/// Whose turn it is at the keyboard: the prompt's, or an approval's.
#[derive(Default)]
pub struct Turns {
    pub keyboard: Arc<tokio::sync::Mutex<()>>,
    /// Asks an idle prompt to give up its turn.
    pub wanted: Notify,
}

/// The session's approver and observer. A background job may ask while the prompt is waiting for keys.
pub struct Person {
    pub printer: EventPrinter,
    pub turns: Turns,
    pub share: Mutex<Option<Arc<Share>>>,
    terminal: Option<Terminal>,
    /// The earliest time at which the terminal may ask again. The lock is held for the whole of
    /// each question, so that the terminal and the devices show the same one.
    asking: tokio::sync::Mutex<Instant>,
}

impl Person {
    pub fn new(printer: EventPrinter, has_terminal: bool) -> Self {
        let turns = Turns::default();
        let terminal = has_terminal.then(|| Terminal::open(Arc::clone(&turns.keyboard)));
        Self {
            printer,
            turns,
            share: Mutex::default(),
            terminal: terminal.and_then(Result::ok),
            asking: Instant::now().into(),
        }
    }

    pub fn has_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    /// Calls `use_it` if the session is shared.
    pub fn with_share<T>(&self, use_it: impl FnOnce(&Share) -> T) -> Option<T> {
        // Unlock first: `use_it` may emit an event, and `observe` would then deadlock on `share`.
        let share = self.share.lock().clone();
        share.as_deref().map(use_it)
    }

    fn link(&self) -> Option<Arc<Link>> {
        self.with_share(Share::link)
    }

    /// Asks at the terminal and on the devices, and takes the first answer. If a device answered,
    /// the terminal shows what `describe` returns.
    async fn ask<'a, T>(
        &'a self,
        at_terminal: impl FnOnce(&'a Terminal) -> Awaited<'a, T>,
        at_devices: Option<Awaited<'_, T>>,
        describe: impl FnOnce(&T) -> String,
    ) -> io::Result<T> {
        let mut asking = self.asking.lock().await;
        let resumes = *asking;
        let at_terminal = self.terminal.as_ref().map(|terminal| async {
            sleep_until(resumes).await;
            self.turns.wanted.notify_one();
            // Yield, so that the previous call's result is drawn before this question.
            tokio::task::yield_now().await;
            at_terminal(terminal).await
        });
        tokio::select! {
            // A device's answer wins a tie, because the device has already been told that it counts.
            biased;
            Some(answer) = OptionFuture::from(at_devices) => {
                *asking = Instant::now() + PAUSE_AFTER_OTHERS_ANSWER;
                let said = answer.as_ref().map_or_else(|_| "A device skipped it.".into(), describe);
                self.printer.print(&format!("\n  {DIM}{}{DIM:#}\n", visible(&said)));
                answer
            }
            Some(answer) = OptionFuture::from(at_terminal) => answer,
            else => Err(io::Error::other("nobody can be asked")),
        }
    }
}

impl Approver for Person {
    fn channel(&self) -> &'static str {
        "terminal"
    }

    fn approve<'a>(&'a self, request: &'a ApprovalRequest) -> Awaited<'a, Approval> {
        self.respond(request).map(|reply| Ok(reply?.0)).boxed()
    }

    fn respond<'a>(&'a self, request: &'a ApprovalRequest) -> Awaited<'a, (Approval, Respondent)> {
        let describe = |(approval, who): &(Approval, Respondent)| match approval {
            Approval::No(_) => format!("{} said no.", who.name),
            _ => format!("{} said yes.", who.name),
        };
        Box::pin(async move {
            let link = self.link();
            let at_devices = link.as_ref().map(|link| link.respond(request));
            self.ask(|it| it.respond(request), at_devices, describe)
                .await
        })
    }

    fn answer<'a>(&'a self, id: &'a str, questions: &'a [Question]) -> Awaited<'a, Answers> {
        Box::pin(async { Ok(self.interview(id, questions).await?.0) })
    }

    fn interview<'a>(
        &'a self,
        id: &'a str,
        questions: &'a [Question],
    ) -> Awaited<'a, (Answers, Respondent)> {
        let describe = |(_, who): &(Answers, Respondent)| format!("{} answered.", who.name);
        Box::pin(async move {
            let (link, mut answers, mut all) = (self.link(), Answers::new(), Vec::new());
            // Questions are asked one at a time, so that each can be answered from either place.
            for question in questions.chunks(1) {
                let at_devices = link.as_ref().map(|link| link.interview(id, question));
                let asking = self.ask(|it| it.interview(id, question), at_devices, describe);
                let (answer, who) = asking.await?;
                answers.extend(answer);
                all.push(who);
            }
            Ok((answers, Respondent::of_all(all, self.channel())))
        })
    }
}

impl Observer for Person {
    fn observe(&self, parent: Option<&str>, event: Event<'_>) {
        self.printer.observe(parent, event);
        if let Some(link) = self.link() {
            link.observe(parent, event);
        }
    }

    fn call_user(&self) -> bool {
        self.link().is_some_and(|link| link.call_user())
    }
}
