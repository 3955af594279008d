//! Asking the daemon for something, and starting it if need be.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};
use toolgate_engine::Setup;
use toolgate_engine::audit::Respondent;
use toolgate_engine::undo::Undo;

use super::launch::{FOLDER_VARIABLES, Launch};
use super::protocol::{self, Action, Answered, Incoming, Outgoing, Request, Response, VERSION};
use super::{Answer, Error, Place, Record, Sessions, Status};
use crate::agent::news_of_undo;
use crate::stored::open_log;
use crate::{Archive, Conversation, Entry, Prompt, Secret};

/// How long a daemon may take to come up, to greet, or to go away.
const TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A client of the daemon. It has the environment of this process.
#[derive(Clone, Debug)]
pub struct Client {
    /// The sessions.
    pub sessions: Sessions,
    program: PathBuf,
    device: Option<Respondent>,
}

/// A connection on which the daemon has sent its [`Status`].
pub(super) struct Connection {
    status: Status,
    incoming: Incoming,
    outgoing: Outgoing,
}

impl Connection {
    pub(super) async fn request(mut self, request: &Request) -> Result<(), Error> {
        if self.status.version != VERSION && !matches!(request, Request::Quit) {
            return Err(Error::OtherVersion(self.status.version, VERSION));
        }
        let sent = self.outgoing.send(request).await;
        sent.map_err(Error::io("writing to the daemon"))?;
        let received = self.incoming.next::<Response>().await;
        let response = received.map_err(Error::io("waiting for the daemon"))?;
        response.map_err(Error::Refused)
    }
}

impl Client {
    /// `program daemon serve` must call [`serve`](super::serve), and `program daemon work` must
    /// call [`work`](super::work).
    pub fn new(sessions: Sessions, program: PathBuf) -> Self {
        Self {
            sessions,
            program,
            device: None,
        }
    }

    /// This client, acting for a paired device, which the log and the transcript then name.
    #[must_use]
    pub fn for_device(self, device: Respondent) -> Self {
        Self {
            device: Some(device),
            ..self
        }
    }

    pub(super) fn device_name(&self) -> Option<String> {
        self.device.as_ref().map(|device| device.name.clone())
    }

    /// The workspace, policy and settings that a session runs under.
    pub fn setup(&self, id: &str) -> Result<Setup, Error> {
        Ok(Launch::read(&self.sessions, id)?.setup()?)
    }

    async fn try_connect(&self) -> Option<Connection> {
        let stream = self.sessions.with_short_socket(UnixStream::connect);
        let (mut incoming, outgoing) = stream.and_then(protocol::adopt).ok()?;
        let status = incoming.next().await.ok()?;
        Some(Connection {
            status,
            incoming,
            outgoing,
        })
    }

    async fn in_time<T>(&self, wait: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        timeout(TIMEOUT, wait)
            .await
            .unwrap_or_else(|_| Err(Error::NoAnswer(self.sessions.daemon_log())))
    }

    /// The daemon, if there is one. One that is starting or stopping is waited for.
    async fn running(&self) -> Result<Option<Connection>, Error> {
        self.in_time(async {
            loop {
                match self.try_connect().await {
                    None if self.sessions.has_daemon() => sleep(POLL_INTERVAL).await,
                    connection => return Ok(connection),
                }
            }
        })
        .await
    }

    /// The daemon, started now if there is none.
    pub(super) async fn connect(&self) -> Result<Connection, Error> {
        self.in_time(async {
            let mut started: Option<Child> = None;
            loop {
                if let Some(connection) = self.running().await? {
                    return Ok(connection);
                }
                // A daemon that lost the race for the lock exits with 0, and the winner is used.
                match started.as_mut().map(Child::try_wait) {
                    Some(Ok(None)) => sleep(POLL_INTERVAL).await,
                    Some(Ok(Some(status))) if !status.success() => {
                        return Err(Error::NoAnswer(self.sessions.daemon_log()));
                    }
                    _ => started = Some(self.start_daemon()?),
                }
            }
        })
        .await
    }

    /// The daemon gets none of the caller's secrets: each session brings its own.
    fn start_daemon(&self) -> Result<Child, Error> {
        if self.sessions.is_share() {
            return Err(Error::Refused("the session has ended".to_owned()));
        }
        self.sessions.prepare()?;
        let folders = FOLDER_VARIABLES
            .iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?)));
        Command::new(&self.program)
            .args(["daemon", "serve"])
            .env_clear()
            .envs(folders)
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(open_log(&self.sessions.daemon_log())?)
            .spawn()
            .map_err(Error::io("starting the daemon"))
    }

    /// What the daemon says of itself, if there is one.
    pub async fn status(&self) -> Result<Option<Status>, Error> {
        Ok(self.running().await?.map(|connection| connection.status))
    }

    /// Stops every session and then the daemon, and says whether there was one.
    pub async fn stop_daemon(&self) -> Result<bool, Error> {
        let Some(connection) = self.running().await? else {
            return Ok(false);
        };
        connection.request(&Request::Quit).await?;
        // `running` waits until the stopping daemon has released its lock.
        self.running().await.map(|_| true)
    }

    async fn act(&self, id: &str, action: Action) -> Result<(), Error> {
        let id = id.to_owned();
        let connection = self.connect().await?;
        connection.request(&Request::Session { id, action }).await
    }

    /// Gives the model a prompt: at its next turn if it is working, or else in a new worker.
    pub async fn say(&self, id: &str, text: &str) -> Result<(), Error> {
        let env: Vec<_> = std::env::vars_os().collect();
        let mut prompt = prompt(text, &Secret::from_env(&env))?;
        prompt.device = self.device_name();
        self.act(id, Action::Say(prompt, env)).await
    }

    /// Answers the [`Ask`](super::Ask) with this token, if the session still waits on that one.
    pub async fn answer(&self, id: &str, token: &str, answer: Answer) -> Result<(), Error> {
        let (token, by) = (token.to_owned(), self.device.clone());
        self.act(id, Action::Answer(Answered { token, answer, by }))
            .await
    }

    /// Tells the model, with its next request, of an undo. The session must be at rest.
    pub async fn tell_of_undo(&self, id: &str, undo: &Undo) -> Result<(), Error> {
        let news = news_of_undo(undo);
        if self.sessions.is_share() {
            return self.act(id, Action::Undone(news)).await;
        }
        let (setup, saved) = (self.setup(id)?, self.sessions.get(id)?.session_id);
        if Archive::new(&setup.dirs).transcript(&saved).exists() {
            Conversation::resume(&setup, &saved)?.add(Entry::Undone(news))?;
        }
        Ok(())
    }

    /// Goes on from the saved conversation, unless the session is running already.
    pub async fn respawn(&self, id: &str) -> Result<(), Error> {
        self.act(id, Action::Revive(std::env::vars_os().collect()))
            .await
    }

    /// Ends the session's calls and its worker, and keeps all else.
    pub async fn stop(&self, id: &str) -> Result<(), Error> {
        match self.sessions.has_daemon() {
            true => self.act(id, Action::Stop).await,
            false => Ok(()),
        }
    }

    /// Stops a session and deletes it, with its worktree but not its transcript. Without `force`,
    /// fails if the worktree has uncommitted or unmerged work. Returns the session's record, unless
    /// that was damaged.
    pub async fn remove(&self, id: &str, force: bool) -> Result<Option<Record>, Error> {
        let record = match self.sessions.get(id) {
            Err(_) if force => None,
            record => Some(record?),
        };
        if let Some(record) = &record
            && let Place::Worktree(worktree) = &record.place
        {
            if !force {
                worktree.check_saved()?;
            }
            self.stop(id).await?;
            // Check again: the session may have written more before it stopped.
            if !force {
                worktree.check_saved()?;
            }
            worktree.remove()?;
            worktree.remove_caches(&record.cwd)?;
        }
        match self.sessions.has_daemon() {
            true => self.act(id, Action::Delete).await?,
            false => self.sessions.delete(id)?,
        }
        Ok(record)
    }
}

/// A prompt waits in the session's record until it is read, so it must not hold the key.
pub(super) fn prompt(text: &str, secret: &Secret) -> Result<Prompt, Error> {
    match text.trim() {
        "" => Err(crate::Error::EmptyPrompt.into()),
        text => Ok(Prompt::new(secret.redact(text.to_owned()))),
    }
}
