//! A session in a process of its own, which paired devices can follow and answer.
//!
//! It stands in for the daemon, in a folder of its own that has the same files and the same
//! socket, so a [`Client`](super::Client) treats it as it does a background session.

use std::fs::{self, File};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use toolgate_engine::Setup;
use toolgate_engine::setup::make_private_dir;
use toolgate_engine::system::AtPath;

use super::daemon::{ACCEPT_RETRY, listen};
use super::launch::Launch;
use super::link::{Link, gist};
use super::protocol::{self, Action, Report, Request, Response};
use super::{Error, Record, Sessions, State};
use crate::api::raw;
use crate::stored::random_digits;
use crate::{Agent, Choices, Prompt, Secret};

/// A shared session. It is shared until this is dropped.
pub struct Share {
    host: Arc<Host>,
    _serving: AbortOnDropHandle<()>,
}

struct Host {
    sessions: Sessions,
    record: Mutex<Record>,
    link: Arc<Link>,
    secret: Secret,
    /// Where prompts go, if there is a model.
    inbox: Option<mpsc::UnboundedSender<Prompt>>,
    /// Stops the work that is under way, if any is.
    work: Mutex<Option<CancellationToken>>,
    /// What the model has yet to be told of undone changes.
    undone: Mutex<Vec<String>>,
    _lock: File,
}

impl Share {
    /// Shares an agent that is at rest. Must be called inside a tokio runtime, which will serve it.
    pub fn of_agent(agent: &Agent) -> Result<Self, Error> {
        let (setup, conversation) = (agent.engine.setup(), &agent.conversation);
        let mut record = record(&setup, "agent");
        record.end(State::Done, "Waiting for a message".to_owned());
        conversation.id().clone_into(&mut record.session_id);
        record.name = conversation.name().map_or(record.name, String::from);
        Self::open(&setup, record, Some(agent.inbox()))
    }

    /// Shares a session that has no conversation, and only asks. `interface` is its command's name.
    pub(super) fn of_approver(setup: &Setup, interface: &str) -> Result<Self, Error> {
        Self::open(setup, record(setup, interface), None)
    }

    fn open(
        setup: &Setup,
        record: Record,
        inbox: Option<mpsc::UnboundedSender<Prompt>>,
    ) -> Result<Self, Error> {
        setup.config.remote.check_enabled()?;
        let sessions = Sessions::of_share(&setup.dirs, &record.id);
        let folder = sessions.folder(&record.id);
        make_private_dir(&folder).at(&folder)?;
        let taken = || Error::Refused("another session has the same id".to_owned());
        let _lock = sessions.daemon().claim()?.ok_or_else(taken)?;
        let listener = listen(&sessions).at(&sessions.socket())?;
        if inbox.is_some() {
            Launch::new(setup, Choices::default(), false)?.write(&sessions, &record.id)?;
        }
        // The record comes last: a folder that has one and no lock is swept away.
        sessions.write(&record)?;
        let (reports, queue) = mpsc::unbounded_channel();
        let host = Arc::new(Host {
            link: Arc::new(Link::new(reports, sessions.clone(), &record.id)),
            secret: Secret::from_env(&setup.env),
            record: Mutex::new(record),
            work: Mutex::default(),
            undone: Mutex::default(),
            sessions,
            inbox,
            _lock,
        });
        let serving = tokio::spawn(Arc::clone(&host).serve(listener, queue));
        Ok(Self {
            host,
            _serving: AbortOnDropHandle::new(serving),
        })
    }

    /// The approver that asks the devices, and the observer that shows them the work.
    pub fn link(&self) -> Arc<Link> {
        Arc::clone(&self.host.link)
    }

    /// Whether the page is being served.
    pub fn is_reachable(&self) -> bool {
        self.host.sessions.remote_page().is_held()
    }

    /// Says that the model is at work. A device that stops it cancels `cancel`.
    pub fn begin_work(&self, cancel: &CancellationToken) {
        *self.host.work.lock() = Some(cancel.clone());
        self.host.link.report(Report::Started);
    }

    /// Says how the work ended.
    pub fn end_work(&self, outcome: &Result<String, crate::Error>) {
        let (state, how) = match outcome {
            Ok(answer) => (State::Done, gist(answer)),
            Err(crate::Error::Interrupted) => (State::Stopped, "Stopped".to_owned()),
            Err(error) => (State::Failed, gist(&error.to_string())),
        };
        *self.host.work.lock() = None;
        self.host.link.report(Report::Ended(state, how));
    }

    /// Tells the model of whatever a device has undone since this was last called.
    pub fn pass_on_undos(&self, agent: &mut Agent) -> Result<(), crate::Error> {
        let undone = std::mem::take(&mut *self.host.undone.lock());
        let mut entries = undone.into_iter().map(crate::Entry::Undone);
        entries.try_for_each(|entry| agent.add(entry))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        // Whatever is left is swept away when the page is next served.
        let _ = fs::remove_dir_all(self.host.sessions.root());
    }
}

fn record(setup: &Setup, interface: &str) -> Record {
    let folder = setup.workspace().file_name().unwrap_or_default();
    Record {
        interface: Some(interface.to_owned()),
        ..Record::new(random_digits(8), folder.display().to_string(), setup)
    }
}

impl Host {
    async fn serve(
        self: Arc<Self>,
        listener: UnixListener,
        mut reports: mpsc::UnboundedReceiver<Report>,
    ) {
        let mut clients = tokio::task::JoinSet::new();
        // The state to go back to once a question is answered. A job may ask while the model rests.
        let mut unblocked = self.record.lock().state;
        loop {
            tokio::select! {
                Some(report) = reports.recv() => self.apply_report(report, &mut unblocked),
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => drop(clients.spawn(Arc::clone(&self).serve_client(stream))),
                    Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
                },
                Some(_) = clients.join_next() => {}
            }
        }
    }

    fn apply_report(&self, report: Report, unblocked: &mut State) {
        let mut record = self.record.lock();
        match report {
            Report::Started => {
                (*unblocked, record.last_action) = (State::Working, "Thinking".into())
            }
            Report::Ended(state, how) => (*unblocked, record.last_action) = (state, how),
            report => report.apply_to(&mut record),
        }
        record.state = match record.waiting {
            Some(_) => State::Blocked,
            None => *unblocked,
        };
        self.save(&record);
    }

    /// Writes the record with the API key redacted, since a preview may quote a file that has it. A
    /// failed write fails closed: no device sees the request, so none can approve it.
    fn save(&self, record: &Record) {
        let redacted = self.secret.redact(raw(record).to_string());
        if let Ok(record) = serde_json::from_str(&redacted) {
            let _ = self.sessions.write(&record);
        }
    }

    async fn serve_client(self: Arc<Self>, stream: UnixStream) -> io::Result<()> {
        let (mut incoming, mut outgoing) = protocol::greet(stream, 1).await?;
        let response = match incoming.next().await? {
            Request::Session { action, .. } => self.act(action),
            _ => Err(ONLY_AT_TERMINAL.to_owned()),
        };
        outgoing.send(&response).await
    }

    fn act(&self, action: Action) -> Response {
        match (action, &self.inbox) {
            (Action::Answer(answered), _) => {
                let is_first = self.link.deliver(answered);
                is_first.then_some(()).ok_or(protocol::TOO_LATE)?;
            }
            (Action::Say(prompt, _), Some(inbox)) => {
                inbox
                    .send(prompt.clone())
                    .or(Err("the session has ended"))?;
                let mut record = self.record.lock();
                record.unread.push(prompt);
                self.save(&record);
            }
            (Action::Stop, Some(_)) => self.work.lock().iter().for_each(|work| work.cancel()),
            (Action::Undone(text), Some(_)) => self.undone.lock().push(text),
            _ => return Err(ONLY_AT_TERMINAL.to_owned()),
        }
        Ok(())
    }
}

const ONLY_AT_TERMINAL: &str = "for this session, that can be done only where it was started";
