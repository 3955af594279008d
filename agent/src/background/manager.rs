//! The task that manages one session. Nothing else starts that session's workers or writes its
//! record, so neither needs a lock.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use tokio::process::{Child, Command};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::launch::{Environment, Launch};
use super::protocol::{self, Action, Incoming, Order, Outgoing, Report};
use super::{Error, Record, Sessions, State};
use crate::Prompt;
use crate::stored::open_log;

/// How long a worker may take to end its calls and run its hooks, before it is killed.
const GRACE: Duration = Duration::from_secs(15);

type Responder = oneshot::Sender<Result<(), Error>>;

/// What the daemon shares with its managers.
#[derive(Clone)]
pub(super) struct Shared {
    pub(super) sessions: Sessions,
    pub(super) quitting: CancellationToken,
    /// Counts the running workers, each of which holds a token.
    pub(super) workers: TaskTracker,
    /// The managers, and whatever else must end before the daemon does.
    pub(super) tasks: TaskTracker,
}

/// A client's request, and the way back to that client.
pub(super) type ClientRequest = (Action, Responder);

pub(super) struct Manager {
    shared: Shared,
    record: Record,
    /// The whole environment, secrets included. It is only ever in memory.
    env: Option<Environment>,
    worker: Option<Worker>,
    /// The client that waits to hear whether the worker started.
    waiting: Option<Responder>,
}

struct Worker {
    process: Child,
    reports: Incoming,
    orders: Outgoing,
    counted: TaskTrackerToken,
}

impl Manager {
    pub(super) fn new(shared: Shared, record: Record, env: Option<Environment>) -> Self {
        Self {
            shared,
            record,
            env,
            worker: None,
            waiting: None,
        }
    }

    pub(super) async fn run(mut self, mut requests: mpsc::UnboundedReceiver<ClientRequest>) {
        let quitting = self.shared.quitting.clone();
        loop {
            tokio::select! {
                biased;
                () = quitting.cancelled() => return self.stop().await,
                report = next_report(&mut self.worker) => self.on_report(report).await,
                Some((action, respond)) = requests.recv() => {
                    let (is_last, was_idle) = (matches!(action, Action::Delete), self.worker.is_none());
                    match self.act(action).await {
                        Ok(()) if was_idle && self.worker.is_some() => self.waiting = Some(respond),
                        // A client that has left needs no answer.
                        done => drop(respond.send(done)),
                    }
                    if is_last {
                        return;
                    }
                }
            }
        }
    }

    async fn act(&mut self, action: Action) -> Result<(), Error> {
        match action {
            Action::Revive(_) if self.worker.is_some() => Ok(()),
            Action::Revive(caller) => self.start(&caller, None).await,
            Action::Say(prompt, caller) if self.worker.is_none() => {
                self.start(&caller, Some(prompt)).await
            }
            Action::Say(..) if self.record.command.is_some() => Err(no_conversation()),
            Action::Say(prompt, _) => {
                self.record.unread.push(prompt.clone());
                self.shared.sessions.write(&self.record)?;
                self.order(&Order::Say(prompt)).await;
                Ok(())
            }
            Action::Answer(answered) => {
                let waiting = &mut self.record.waiting;
                if waiting.take_if(|ask| ask.token == answered.token).is_none() {
                    return Err(Error::Refused(protocol::TOO_LATE.to_owned()));
                }
                self.record.state = State::Working;
                self.save();
                self.order(&Order::Answer(answered)).await;
                Ok(())
            }
            Action::Undone(_) => Err(Error::Refused("only a shared session takes that".into())),
            Action::Stop => {
                self.stop().await;
                Ok(())
            }
            Action::Delete => {
                self.stop().await;
                Ok(self.shared.sessions.delete(&self.record.id)?)
            }
        }
    }

    async fn start(&mut self, caller: &Environment, prompt: Option<Prompt>) -> Result<(), Error> {
        // Only a session that has just been dispatched is live and has no worker.
        if self.record.command.is_some() && !self.record.state.is_live() {
            return Err(no_conversation());
        }
        let launch = Launch::read(&self.shared.sessions, &self.record.id)?;
        if self.env.is_none() {
            self.env = Some(launch.restore(caller)?);
        }
        let mut record = Record {
            state: State::Working,
            last_action: "Starting".to_owned(),
            ..self.record.clone()
        };
        record.unread.extend(prompt);
        // On disk before any work is done, so that a crash cannot leave work that no list shows.
        self.shared.sessions.write(&record)?;
        self.record = record;
        let order = Order::Begin(Box::new(self.record.clone()), Box::new(launch));
        match self.spawn(&order).await {
            Ok(worker) => self.worker = Some(worker),
            Err(error) => {
                self.record.end(State::Failed, error.to_string());
                self.save();
                return Err(error);
            }
        }
        Ok(())
    }

    async fn spawn(&self, first: &Order) -> Result<Worker, Error> {
        let output = open_log(&self.shared.sessions.output(&self.record.id))?;
        let spawn = async {
            let (ours, theirs) = UnixStream::pair()?;
            // This very program, even if its file has since been replaced by another release.
            let process = Command::new("/proc/self/exe")
                .arg0(std::env::args_os().next().unwrap_or_default())
                .args(["daemon", "work"])
                .env_clear()
                .envs(self.env.iter().flatten().cloned())
                .stdin(OwnedFd::from(theirs))
                .stdout(output.try_clone()?)
                .stderr(output)
                .kill_on_drop(true)
                .spawn()?;
            let (reports, mut orders) = protocol::adopt(ours)?;
            orders.send(first).await?;
            Ok(Worker {
                process,
                reports,
                orders,
                counted: self.shared.workers.token(),
            })
        };
        spawn.await.map_err(Error::io("starting a worker"))
    }

    /// Sends an order, and kills a worker that does not read it in time. A dead worker is noticed
    /// when its reports end.
    async fn order(&mut self, order: &Order) {
        if let Some(worker) = &mut self.worker
            && timeout(GRACE, worker.orders.send(order)).await.is_err()
        {
            let _ = worker.process.start_kill();
        }
    }

    async fn on_report(&mut self, report: Option<Report>) {
        match report {
            Some(Report::Ended(state, how)) => {
                self.end(state, how);
                // A prompt that arrived as the worker was ending needs a new one.
                if state == State::Done
                    && !self.record.unread.is_empty()
                    && let Err(error) = self.start(&Vec::new(), None).await
                {
                    self.end(State::Failed, error.to_string());
                }
            }
            Some(report) => self.apply_report(report),
            None => {
                let log = self.shared.sessions.output(&self.record.id);
                let how = format!("Its worker died; any last words are in {}", log.display());
                self.end(State::Failed, how);
                self.announce_death().await;
            }
        }
    }

    fn apply_report(&mut self, report: Report) {
        let record = &mut self.record;
        match report {
            Report::Started => return self.answer_waiting(Ok(())),
            Report::Relaunch(launch) => {
                return log_failure(launch.write(&self.shared.sessions, &record.id));
            }
            Report::Ended(..) => return,
            report => report.apply_to(record),
        }
        self.save();
    }

    /// Records the end, and leaves the worker to run its hooks and exit.
    fn end(&mut self, state: State, how: String) {
        self.record.end(state, how);
        self.save();
        let (id, how) = (&self.record.id, &self.record.last_action);
        let failure = Error::Refused(format!("session {id} did not start: {how}"));
        self.answer_waiting(Err(failure));
        if let Some(worker) = self.worker.take() {
            self.reap(worker);
        }
    }

    fn answer_waiting(&mut self, started: Result<(), Error>) {
        if let Some(client) = self.waiting.take() {
            let _ = client.send(started);
        }
    }

    fn reap(&self, mut worker: Worker) {
        drop(worker.counted);
        self.shared.tasks.spawn(async move {
            if timeout(GRACE, worker.process.wait()).await.is_err() {
                let _ = worker.process.kill().await;
            }
            drop((worker.reports, worker.orders));
        });
    }

    /// Starts a worker that only runs the `Notification` hooks, since they need the session's settings
    /// and environment.
    async fn announce_death(&mut self) {
        let announce = async {
            let launch = Launch::read(&self.shared.sessions, &self.record.id)?;
            let order = Order::Announce(Box::new(self.record.clone()), Box::new(launch));
            self.reap(self.spawn(&order).await?);
            Ok::<_, Error>(())
        };
        log_failure(announce.await);
    }

    /// Returns when the worker has ended its calls, or has been killed.
    async fn stop(&mut self) {
        if self.worker.is_none() {
            return;
        }
        self.order(&Order::Stop).await;
        let final_report = async {
            loop {
                match next_report(&mut self.worker).await? {
                    Report::Ended(state, how) => return Some((state, how)),
                    report => self.apply_report(report),
                }
            }
        };
        let end = timeout(GRACE, final_report).await.ok().flatten();
        if let Some(worker) = self.worker.as_mut().filter(|_| end.is_none()) {
            let _ = worker.process.kill().await;
        }
        let (state, how) = end.unwrap_or((State::Stopped, "Stopped by force".to_owned()));
        self.end(state, how);
    }

    /// The session goes on even if its record cannot be written: its transcript is what counts.
    fn save(&self) {
        log_failure(self.shared.sessions.write(&self.record));
    }
}

/// The worker's next report, or `None` if it has died. With no worker, this never completes.
async fn next_report(worker: &mut Option<Worker>) -> Option<Report> {
    match worker {
        Some(worker) => worker.reports.next().await.ok(),
        None => std::future::pending().await,
    }
}

fn no_conversation() -> Error {
    Error::Refused("this session is one command, which takes no prompt and is never run twice; dispatch it anew".to_owned())
}

/// Notes, in the daemon's log, a failure that no client waits to hear of.
pub(super) fn log_failure(done: Result<(), impl std::fmt::Display>) {
    use std::io::Write;
    if let Err(error) = done {
        let _ = writeln!(std::io::stderr(), "{} {error}", jiff::Timestamp::now());
    }
}
