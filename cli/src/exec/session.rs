//! The JSON Lines protocol of `exec`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::future::{FutureExt, LocalBoxFuture};
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use toolgate_engine::{Approval, CallOptions, Engine, ToolUse};

use super::Printer;
use super::message::Message;
use crate::approver::{Reply, Stdio};
use crate::lines::{self, Line};

/// With this many calls unanswered, input waits.
const MAX_UNANSWERED: usize = 256;
/// How long a result waits for those before it. Quick calls come out in the order they went in,
/// which keeps a script's output stable, and a slow one holds up nothing.
const PATIENCE: Duration = Duration::from_millis(100);

/// A call, or a bad line, whose answer has not been printed yet.
struct Unanswered {
    id: Option<String>,
    cancel: CancellationToken,
    printed: CancellationToken,
}

pub struct Session {
    engine: Engine,
    printer: Arc<Printer>,
    stdio: Option<Arc<Stdio>>,
    unanswered: Vec<Unanswered>,
    answering: FuturesUnordered<LocalBoxFuture<'static, io::Result<()>>>,
}

impl Session {
    pub fn new(engine: Engine, printer: Arc<Printer>, stdio: Option<Arc<Stdio>>) -> Self {
        Self {
            engine,
            printer,
            stdio,
            unanswered: Vec::new(),
            answering: FuturesUnordered::new(),
        }
    }

    /// Answers every call, then ends the jobs and prints their last news.
    pub async fn serve(mut self) -> Result<()> {
        let mut input = read_input();
        let mut reading = true;
        while reading || !self.answering.is_empty() {
            // An approval may lie behind any number of calls, so with that approver input never waits.
            let has_room = self.stdio.is_some() || self.answering.len() < MAX_UNANSWERED;
            tokio::select! {
                biased;
                Some(printed) = self.answering.next() => {
                    printed?;
                    self.unanswered.retain(|entry| !entry.printed.is_cancelled());
                }
                news = self.engine.notification() => {
                    let printer = Arc::clone(&self.printer);
                    self.print(None, async {}, async move |()| printer.notification(&news).await);
                }
                line = input.recv(), if reading && has_room => match line {
                    Some(line) => self.take(line.context("standard input could not be read")?),
                    None => {
                        reading = false;
                        self.stdio.iter().for_each(|stdio| stdio.close());
                    }
                },
            }
        }
        self.engine.shutdown().await;
        for news in self.engine.take_notifications() {
            self.printer.notification(&news).await?;
        }
        Ok(())
    }

    fn take(&mut self, line: Line<Message>) {
        if let Err(cause) = line.message.and_then(|message| self.obey(message)) {
            let (printer, text) = (
                Arc::clone(&self.printer),
                format!("line {}: {cause}", line.number),
            );
            self.print(None, async {}, async move |()| printer.error(&text).await);
        }
    }

    fn obey(&mut self, message: Message) -> Result<(), String> {
        let (id, reply) = match message {
            Message::ToolUse(request) => {
                self.call(request);
                return Ok(());
            }
            Message::Cancel { id } => {
                let named = self
                    .unanswered
                    .iter()
                    .filter(|entry| entry.id.as_ref() == Some(&id));
                named.for_each(|entry| entry.cancel.cancel());
                return Ok(());
            }
            Message::Answer { id, answers } => (id, Reply::Answers(answers)),
            Message::Approval {
                id,
                allow,
                always,
                reason,
            } => {
                let approval = match (allow, always) {
                    (true, true) => Approval::Always,
                    (true, false) => Approval::Once,
                    (false, _) => Approval::No(reason),
                };
                (id, Reply::Approval(approval))
            }
        };
        let stdio = self
            .stdio
            .as_ref()
            .ok_or("answers are taken only with --approver stdio")?;
        stdio.deliver(&id, reply)
    }

    fn call(&mut self, request: ToolUse) {
        let (printer, heading) = (Arc::clone(&self.printer), self.printer.heading(&request));
        let cancel = CancellationToken::new();
        let handle = Some((request.id.clone(), cancel.clone()));
        let options = CallOptions {
            cancel: Some(cancel),
            ..CallOptions::default()
        };
        let result = self.engine.call_with(request, options);
        self.print(handle, result, async move |result| {
            printer.result(&heading, &result).await
        });
    }

    /// Prints what `work` gives, after whatever came before it or [`PATIENCE`].
    fn print<T: 'static>(
        &mut self,
        call: Option<(String, CancellationToken)>,
        work: impl Future<Output = T> + 'static,
        print: impl AsyncFnOnce(T) -> io::Result<()> + 'static,
    ) {
        let earlier = self.unanswered.last().map(|entry| entry.printed.clone());
        let (id, cancel) = call.unzip();
        let printed = CancellationToken::new();
        self.unanswered.push(Unanswered {
            id,
            cancel: cancel.unwrap_or_default(),
            printed: printed.clone(),
        });
        let answer = async move {
            let _printed = printed.drop_guard();
            let done = work.await;
            if let Some(earlier) = earlier {
                let _ = tokio::time::timeout(PATIENCE, earlier.cancelled()).await;
            }
            print(done).await
        };
        self.answering.push(answer.boxed_local());
    }
}

/// Reads and parses on a thread of its own, which ends with the process.
fn read_input() -> mpsc::Receiver<io::Result<Line<Message>>> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        lines::read(io::stdin()).try_for_each(|line| sender.blocking_send(line).ok())
    });
    receiver
}
