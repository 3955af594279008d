//! Serves one stream of messages.

use std::future::ready;
use std::io::{self, Read};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::approver::{PeerApprover, Reply};
use super::lines::{Line, read_lines};
use super::message::{Hello, Incoming, Labelled, Outgoing, Sink, VERSION};
use crate::audit::Respondent;
use crate::{Approval, CallOptions, Engine, Progress, Relay, Subprocess, ToolResult, ToolUse};

/// With this many calls unanswered, no more input is read, unless the client is interactive.
const MAX_UNANSWERED: usize = 256;
/// How long a result waits for those before it. Quick calls come out in the order they went in,
/// which keeps a script's output stable, and a slow one holds up nothing.
const ORDER_TIMEOUT: Duration = Duration::from_millis(100);

/// A call, or a bad line, whose answer has not been sent yet.
struct Unanswered {
    id: Option<String>,
    cancel: CancellationToken,
    sent: CancellationToken,
}

/// Why [`serve`] stopped early.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// Reading failed.
    #[error("the input could not be read")]
    Input(#[source] io::Error),
    /// Writing failed.
    #[error("{0}")]
    Output(#[from] io::Error),
}

/// Answers every call in `input`, then shuts the engine down and sends its jobs' last news.
///
/// A bad line gets an [`Outgoing::Error`], and the next is read. `input` is read on a thread of its
/// own, which lives until it ends. After an error, or if the future is dropped, the caller must
/// call [`Engine::shutdown`].
pub async fn serve<S: Sink>(
    engine: &Engine,
    input: impl Read + Send + 'static,
    sink: &S,
    approver: Option<&PeerApprover<S>>,
) -> Result<(), ServeError> {
    let session = Session {
        engine,
        sink,
        approver,
        has_said_hello: false,
        unanswered: Vec::new(),
        answering: FuturesUnordered::new(),
    };
    session.serve(read_input(input)).await
}

struct Session<'a, S> {
    engine: &'a Engine,
    sink: &'a S,
    approver: Option<&'a PeerApprover<S>>,
    has_said_hello: bool,
    unanswered: Vec<Unanswered>,
    answering: FuturesUnordered<BoxFuture<'a, io::Result<()>>>,
}

impl<'a, S: Sink> Session<'a, S> {
    async fn serve(mut self, mut input: Input) -> Result<(), ServeError> {
        let mut reading = true;
        while reading || !self.answering.is_empty() {
            // An approval or a `cancel` may be queued behind any number of calls, so an interactive
            // client's input is always read.
            let is_live = self.approver.is_some() || self.has_said_hello;
            let has_room = is_live || self.answering.len() < MAX_UNANSWERED;
            tokio::select! {
                biased;
                Some(sent) = self.answering.next() => {
                    sent?;
                    self.unanswered.retain(|entry| !entry.sent.is_cancelled());
                }
                news = self.engine.notification() => self.say(Outgoing::Notification(news)),
                line = input.recv(), if reading && has_room => match line {
                    Some(line) => self.take(line.map_err(ServeError::Input)?),
                    None => {
                        reading = false;
                        self.approver.iter().for_each(|approver| approver.close());
                        if self.has_said_hello {
                            self.unanswered.iter().for_each(|entry| entry.cancel.cancel());
                        }
                    }
                },
            }
        }
        self.engine.shutdown().await;
        for news in self.engine.take_notifications() {
            self.sink.send(Outgoing::Notification(news)).await?;
        }
        Ok(())
    }

    fn take(&mut self, line: Line<Incoming>) {
        let (cause, tool_use_id) = match (line.message, line.unread_call) {
            (Ok(message), _) => match self.handle(message) {
                Ok(()) => return,
                Err(cause) => (cause, None),
            },
            (Err(error), Some(call)) if error.is_limit() => {
                let label = self.sink.label(&call);
                let result = self.engine.refuse_unread(call, &error);
                return self.say(Outgoing::Result(Labelled(result, label)));
            }
            (Err(error), call) => (error.to_string(), call.map(|call| call.id)),
        };
        self.say(Outgoing::Error {
            message: format!("line {}: {cause}", line.number),
            tool_use_id,
        });
    }

    fn handle(&mut self, message: Incoming) -> Result<(), String> {
        match message {
            Incoming::Hello => self.greet(),
            Incoming::ListTools { id } => {
                // The client gets every definition at once, so there is nothing to search for.
                let mut tools = self.engine.definitions();
                tools.retain(|tool| tool.name != "ToolSearch");
                self.say(Outgoing::Tools { id, tools });
            }
            Incoming::ToolUse(request) => self.call(request, None),
            Incoming::StreamToolUse(request) => self.call(request, Some(Relay::new(None))),
            Incoming::Run {
                id,
                input,
                stdin,
                merge_stderr,
                linger,
            } => {
                let relay = Relay::new(Some(Subprocess {
                    stdin,
                    merge_stderr,
                    linger,
                }));
                self.call(ToolUse::new(id, "Bash", input), Some(relay));
            }
            Incoming::Cancel { id } => {
                let named = self
                    .unanswered
                    .iter()
                    .filter(|it| it.id.as_ref() == Some(&id));
                named.for_each(|entry| entry.cancel.cancel());
            }
            Incoming::Answer { id, answers } => self.deliver(&id, Reply::Answers(answers))?,
            Incoming::Approval {
                id,
                allow,
                always,
                share,
                by,
                reason,
            } => {
                let approval = match (allow, always) {
                    (true, true) if share => Approval::Share,
                    (true, true) => Approval::Always,
                    (true, false) => Approval::Once,
                    (false, _) => Approval::No(reason.clone()),
                };
                let mut who = Respondent::on("stdio");
                who.name = by.filter(|name| !name.is_empty()).unwrap_or(who.name);
                who.reason = reason;
                self.deliver(&id, Reply::Approval(approval, who))?;
            }
        }
        Ok(())
    }

    fn deliver(&self, id: &str, reply: Reply) -> Result<(), String> {
        let unasked = "answers are taken only with --approver stdio";
        self.approver.ok_or(unasked)?.deliver(id, reply)
    }

    fn greet(&mut self) {
        self.has_said_hello = true;
        self.say(Outgoing::Hello(Hello {
            version: VERSION,
            toolgate: env!("CARGO_PKG_VERSION"),
            session: self.engine.id().to_owned(),
            workspace: self.engine.workspace().display().to_string(),
            cwd: self.engine.setup().cwd.display().to_string(),
        }));
    }

    fn call(&mut self, request: ToolUse, relay: Option<(Relay, mpsc::Receiver<Progress>)>) {
        let (sink, id, label) = (self.sink, request.id.clone(), self.sink.label(&request));
        let cancel = CancellationToken::new();
        let handle = Some((id.clone(), cancel.clone()));
        let (relay, progress) = relay.unzip();
        let options = CallOptions {
            cancel: Some(cancel),
            relay,
            ..CallOptions::default()
        };
        let result = self.engine.call_with(request, options);
        self.send(handle, async move {
            let result = match progress {
                Some(progress) => after_progress(result, progress, &id, sink).await?,
                None => result.await,
            };
            Ok(Outgoing::Result(Labelled(Box::new(result), label)))
        });
    }

    fn say(&mut self, message: Outgoing<'a>) {
        self.send(None, ready(Ok(message)));
    }

    /// Sends the message that `work` produces, once the previous message has gone or [`ORDER_TIMEOUT`]
    /// has passed.
    fn send(
        &mut self,
        call: Option<(String, CancellationToken)>,
        work: impl Future<Output = io::Result<Outgoing<'a>>> + Send + 'a,
    ) {
        let sink = self.sink;
        let earlier = self.unanswered.last().filter(|_| !self.has_said_hello);
        let earlier = earlier.map(|entry| entry.sent.clone());
        let (id, cancel) = call.unzip();
        let sent = CancellationToken::new();
        self.unanswered.push(Unanswered {
            id,
            cancel: cancel.unwrap_or_default(),
            sent: sent.clone(),
        });
        let answer = async move {
            let _sent = sent.drop_guard();
            let done = work.await?;
            if let Some(earlier) = earlier {
                let _ = tokio::time::timeout(ORDER_TIMEOUT, earlier.cancelled()).await;
            }
            sink.send(done).await
        };
        self.answering.push(answer.boxed());
    }
}

/// Awaits a call's result, sending all of its progress messages first.
async fn after_progress(
    result: impl Future<Output = ToolResult>,
    mut progress: mpsc::Receiver<Progress>,
    id: &str,
    sink: &impl Sink,
) -> io::Result<ToolResult> {
    let is_answered = CancellationToken::new();
    let sending = async {
        loop {
            let news = is_answered.run_until_cancelled(progress.recv()).await;
            // A call that continues as a job keeps its sender, so the channel is closed from this end
            // and drained.
            let news = news.unwrap_or_else(|| {
                progress.close();
                progress.try_recv().ok()
            });
            match news {
                Some(news) => sink.send(Outgoing::progress(id, &news)).await?,
                None => return io::Result::Ok(()),
            }
        }
    };
    // The two run concurrently, so that a client which is slow to read can still cancel the call.
    let answering = result.inspect(|_| is_answered.cancel()).map(Ok);
    Ok(tokio::try_join!(answering, sending)?.0)
}

type Input = mpsc::Receiver<io::Result<Line<Incoming>>>;

fn read_input(input: impl Read + Send + 'static) -> Input {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        read_lines(input).try_for_each(|line| sender.blocking_send(line).ok())
    });
    receiver
}
