//! The daemon: it listens, and hands each request to the manager of its session. It has no timers,
//! so while nothing happens it does not run.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolgate_engine::setup::make_private_dir;

use super::manager::{ClientRequest, Manager, log_failure};
use super::protocol::{self, Action, Request, Response, VERSION};
use super::{Error, Record, Sessions, Status};
use crate::StoreError;

/// The pause after a connection could not be accepted, as when descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// What the daemon's tasks share.
pub(super) struct Daemon {
    pub(super) sessions: Sessions,
    pub(super) quitting: CancellationToken,
    /// Has a token for each running worker.
    pub(super) workers: TaskTracker,
    /// The managers, and whatever else must end before the daemon does.
    pub(super) tasks: TaskTracker,
    managers: Mutex<HashMap<String, mpsc::UnboundedSender<ClientRequest>>>,
}

/// Is the daemon until a client stops it. Returns at once if another process is.
pub async fn serve(sessions: Sessions) -> Result<(), Error> {
    sessions.prepare()?;
    let Some(_lock) = sessions.claim()? else {
        return Ok(());
    };
    mark_orphans(&sessions)?;
    let listener = listen(&sessions).map_err(StoreError::at(&sessions.socket()))?;
    let daemon = Arc::new(Daemon {
        sessions,
        quitting: CancellationToken::new(),
        workers: TaskTracker::new(),
        tasks: TaskTracker::new(),
        managers: Mutex::default(),
    });
    let connections = TaskTracker::new();
    while let Some(accepted) = daemon.quitting.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => drop(connections.spawn(Arc::clone(&daemon).serve_client(stream))),
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
    drop(listener);
    let _ = fs::remove_file(daemon.sessions.socket());
    for tasks in [&daemon.tasks, &connections] {
        tasks.close();
        tasks.wait().await;
    }
    Ok(())
}

/// Whatever was running belonged to a daemon that is dead. A damaged record is left for the user.
fn mark_orphans(sessions: &Sessions) -> Result<(), StoreError> {
    for id in sessions.ids()? {
        if let Ok(mut record) = sessions.read(&id)
            && record.state.is_live()
        {
            record.mark_orphaned();
            // One session that cannot be written must not keep the daemon from the others.
            log_failure(sessions.write(&record));
        }
    }
    Ok(())
}

fn listen(sessions: &Sessions) -> std::io::Result<UnixListener> {
    // This process holds the lock, so whatever has the socket's name is stale.
    let _ = fs::remove_file(sessions.socket());
    let listener = sessions.with_short_socket(|path| UnixListener::bind(path))?;
    fs::set_permissions(sessions.socket(), Permissions::from_mode(0o600))?;
    Ok(listener)
}

impl Daemon {
    /// Serves one connection: a greeting, a request and a response.
    async fn serve_client(self: Arc<Self>, stream: UnixStream) -> std::io::Result<()> {
        if stream.peer_cred()?.uid() != nix::unistd::geteuid().as_raw() {
            return Ok(());
        }
        let (mut incoming, mut outgoing) = protocol::split(stream);
        let status = Status {
            version: VERSION.to_owned(),
            pid: std::process::id(),
            workers: self.workers.len(),
        };
        outgoing.send(&status).await?;
        let Some(request) = self.quitting.run_until_cancelled(incoming.next()).await else {
            return Ok(());
        };
        let response: Response = self
            .respond(request?)
            .await
            .map_err(|error| error.to_string());
        outgoing.send(&response).await
    }

    async fn respond(self: &Arc<Self>, request: Request) -> Result<(), Error> {
        match request {
            Request::Quit => {
                self.quitting.cancel();
                self.tasks.close();
                self.tasks.wait().await;
                Ok(())
            }
            Request::Dispatch {
                record,
                launch,
                env,
            } => {
                let id = record.id.clone();
                let folder = self.sessions.folder(&id);
                let made = make_private_dir(&self.sessions.folder(""))
                    .and_then(|()| fs::create_dir(&folder));
                made.map_err(StoreError::at(&folder))?;
                launch.write(&self.sessions, &id)?;
                self.manage(*record, Some(env));
                self.send(&id, Action::Revive(Vec::new())).await
            }
            Request::Session { id, action } => {
                if self
                    .managers
                    .lock()
                    .get(&id)
                    .is_none_or(|manager| manager.is_closed())
                {
                    match self.sessions.read(&id) {
                        Err(_) if matches!(action, Action::Delete) => {
                            return Ok(self.sessions.delete(&id)?);
                        }
                        record => self.manage(record?, None),
                    }
                }
                self.send(&id, action).await
            }
        }
    }

    fn manage(self: &Arc<Self>, record: Record, env: Option<protocol::Environment>) {
        let (sender, requests) = mpsc::unbounded_channel();
        let mut managers = self.managers.lock();
        managers.retain(|_, manager| !manager.is_closed());
        managers.insert(record.id.clone(), sender);
        self.tasks
            .spawn(Manager::new(Arc::clone(self), record, env).run(requests));
    }

    async fn send(&self, id: &str, action: Action) -> Result<(), Error> {
        let (respond, response) = oneshot::channel();
        if let Some(manager) = self.managers.lock().get(id) {
            // If the manager has gone, so has `respond`.
            let _ = manager.send(ClientRequest { action, respond });
        }
        let gone =
            || Error::Refused("the session was removed, or the daemon is stopping".to_owned());
        response.await.unwrap_or_else(|_| Err(gone()))
    }
}
