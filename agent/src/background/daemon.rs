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
use toolgate_engine::system::AtPath;

use super::launch::Environment;
use super::manager::{ClientRequest, Manager, Shared, log_failure};
use super::protocol::{self, Action, Request, Response};
use super::{Error, Record, Sessions};
use crate::StoreError;

/// The pause after a connection could not be accepted, as when descriptors have run out.
pub(super) const ACCEPT_RETRY: Duration = Duration::from_millis(100);

struct Daemon {
    shared: Shared,
    managers: Mutex<HashMap<String, mpsc::UnboundedSender<ClientRequest>>>,
}

/// Runs the daemon until a client stops it. Returns at once if one is running already.
pub async fn serve(sessions: Sessions) -> Result<(), Error> {
    sessions.prepare()?;
    let Some(_lock) = sessions.daemon().claim()? else {
        return Ok(());
    };
    mark_orphans(&sessions)?;
    let listener = listen(&sessions).at(&sessions.socket())?;
    let shared = Shared {
        sessions,
        quitting: CancellationToken::new(),
        workers: TaskTracker::new(),
        tasks: TaskTracker::new(),
    };
    let managers = Mutex::default();
    let daemon = Arc::new(Daemon { shared, managers });
    let (connections, quitting) = (TaskTracker::new(), &daemon.shared.quitting);
    while let Some(accepted) = quitting.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => drop(connections.spawn(Arc::clone(&daemon).serve_client(stream))),
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
    drop(listener);
    let _ = fs::remove_file(daemon.shared.sessions.socket());
    for tasks in [&daemon.shared.tasks, &connections] {
        tasks.close();
        tasks.wait().await;
    }
    Ok(())
}

/// Marks the live sessions as failed, since their daemon has died. A damaged record is left as it is.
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

pub(super) fn listen(sessions: &Sessions) -> std::io::Result<UnixListener> {
    // This process holds the lock, so whatever has the socket's name is stale.
    let _ = fs::remove_file(sessions.socket());
    let listener = sessions.with_short_socket(UnixListener::bind)?;
    fs::set_permissions(sessions.socket(), Permissions::from_mode(0o600))?;
    Ok(listener)
}

impl Daemon {
    /// Serves one connection: a greeting, a request and a response.
    async fn serve_client(self: Arc<Self>, stream: UnixStream) -> std::io::Result<()> {
        let (mut incoming, mut outgoing) =
            protocol::greet(stream, self.shared.workers.len()).await?;
        let quitting = &self.shared.quitting;
        let Some(request) = quitting.run_until_cancelled(incoming.next()).await else {
            return Ok(());
        };
        let done = self.respond(request?).await;
        let response: Response = done.map_err(|error| error.to_string());
        outgoing.send(&response).await
    }

    async fn respond(&self, request: Request) -> Result<(), Error> {
        match request {
            Request::Quit => {
                self.shared.quitting.cancel();
                self.shared.tasks.close();
                self.shared.tasks.wait().await;
                Ok(())
            }
            Request::Dispatch {
                record,
                launch,
                env,
            } => {
                let id = record.id.clone();
                let folder = self.shared.sessions.folder(&id);
                let made = make_private_dir(&self.shared.sessions.folder(""))
                    .and_then(|()| fs::create_dir(&folder));
                made.at(&folder)?;
                launch.write(&self.shared.sessions, &id)?;
                self.manage(*record, Some(env));
                self.send(&id, Action::Revive(Vec::new())).await
            }
            Request::Session { id, action } => {
                let manager = self.managers.lock().get(&id).cloned();
                if manager.is_none_or(|manager| manager.is_closed()) {
                    match self.shared.sessions.read(&id) {
                        Err(_) if matches!(action, Action::Delete) => {
                            return Ok(self.shared.sessions.delete(&id)?);
                        }
                        record => self.manage(record?, None),
                    }
                }
                self.send(&id, action).await
            }
        }
    }

    fn manage(&self, record: Record, env: Option<Environment>) {
        let (sender, requests) = mpsc::unbounded_channel();
        let mut managers = self.managers.lock();
        managers.retain(|_, manager| !manager.is_closed());
        managers.insert(record.id.clone(), sender);
        let manager = Manager::new(self.shared.clone(), record, env);
        self.shared.tasks.spawn(manager.run(requests));
    }

    async fn send(&self, id: &str, action: Action) -> Result<(), Error> {
        let (respond, response) = oneshot::channel();
        if let Some(manager) = self.managers.lock().get(id) {
            // If the manager has ended, `respond` is dropped, and the wait below fails.
            let _ = manager.send((action, respond));
        }
        let gone =
            || Error::Refused("the session was removed, or the daemon is stopping".to_owned());
        response.await.unwrap_or_else(|_| Err(gone()))
    }
}
