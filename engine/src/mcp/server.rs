//! One server, and the conversation with it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientCapabilities, ClientConfig, Implementation,
    ProtocolVersion, Tool,
};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::{RoleClient, ServiceError};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio_util::task::AbortOnDropHandle;
use toolgate_policy::Grant;
use toolgate_policy::grant::{PathPattern, resolve};
use toolgate_sandboxes::Sandbox;
use toolgate_sandboxes::net::Network;
use toolgate_sandboxes::process::{Confinement, End, Running};

use super::http::Http;
use super::{ServerName, ServerSettings, Stdio};
use crate::audit::Status;
use crate::pipeline::Permit;
use crate::program::{self, Program};
use crate::session::Session;

const MAX_PAGES_OF_TOOLS: usize = 100;
/// How much of a server's standard error is kept, to say why it failed.
const STDERR_TAIL_BYTES: usize = 2000;
/// How long a server that has closed its output gets to exit by itself, so that its status is known.
const GRACE: Duration = Duration::from_millis(500);

type Transport = Stdio<RoleClient, Sender>;

/// A server. It is started again when it is next needed, if it has died or had to be ended.
pub(super) struct Server {
    pub(super) name: ServerName,
    pub(super) grant: Arc<Grant>,
    settings: ServerSettings,
    connection: tokio::sync::Mutex<Option<Connection>>,
}

/// A connection to a server that has completed the handshake. Dropping it ends the server.
struct Connection {
    client: RunningService<RoleClient, ClientConfig>,
    peer: Peer,
}

/// The server's process or HTTP client, and the sandbox that it runs in or is reached from.
struct Peer {
    sandbox: Sandbox,
    endpoint: Endpoint,
}

enum Endpoint {
    Process(Process),
    Http(Box<Http>),
}

struct Process {
    running: Running,
    stderr_tail: Arc<Mutex<Vec<u8>>>,
    stderr_reader: AbortOnDropHandle<()>,
}

impl Server {
    pub(super) fn new(
        session: &Session,
        name: &ServerName,
        settings: &ServerSettings,
    ) -> Result<Self, String> {
        let policy = session.judge().policy;
        let named = match settings.is_managed {
            true => policy.managed_sandbox(&settings.sandbox),
            false => policy.sandbox(&settings.sandbox),
        };
        let named =
            named.ok_or_else(|| format!("the policy has no sandbox `{}`", settings.sandbox))?;
        let base = policy.is_read_only().then(|| policy.readonly());
        let mut grant = Arc::unwrap_or_clone(base.unwrap_or(named));
        // The server must be able to read its own program and scripts.
        let code = settings.code(&session.setup().project_places());
        grant
            .read
            .extend(code.iter().map(|file| PathPattern::exact(&resolve(file))));
        Ok(Self {
            name: name.clone(),
            grant: Arc::new(grant),
            settings: settings.clone(),
            connection: tokio::sync::Mutex::default(),
        })
    }

    /// Starts the server, and asks for its tools.
    pub(super) async fn list(&self, session: &Session) -> Result<Vec<Tool>, String> {
        let connection = self.start(session).await?;
        let listing = connection
            .client
            .list_all_tools_with_max_pages(MAX_PAGES_OF_TOOLS);
        let limit = self.settings.startup_timeout;
        let cause = match tokio::time::timeout(limit, listing).await {
            Ok(Ok(tools)) => {
                *self.connection.lock().await = Some(connection);
                return Ok(tools.items);
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => no_answer(limit),
        };
        Err(connection.peer.explain_failure(&cause).await)
    }

    /// Makes one call. Dropping the future tells the server that it is cancelled.
    pub(super) async fn call(
        &self,
        request: CallToolRequestParams,
        permit: &Permit,
    ) -> Result<CallToolResult, (Status, String)> {
        let failed = |status, cause| {
            let text = format!("The MCP server `{}` failed: {cause}", self.name);
            (status, text)
        };
        let mut slot = self.connection.lock().await;
        slot.take_if(|connection| connection.client.is_transport_closed());
        let connection = match slot.take() {
            Some(connection) => connection,
            None => {
                let started = self.start(permit.session()).await;
                started.map_err(|cause| failed(Status::Error, cause))?
            }
        };
        let Connection { client, peer } = slot.insert(connection);

        let limit = self.settings.timeout;
        let answer = tokio::select! {
            biased;
            answer = tokio::time::timeout(limit, client.call_tool(request)) => answer,
            () = peer.ended() => Ok(Err(ServiceError::TransportClosed)),
        };
        // The server's sandbox outlives calls, so all that it recorded since the last one counts as this call's.
        permit.walls().recorder().take_over(peer.sandbox.recorder());
        permit.walls().journal().take_over(peer.sandbox.journal());
        let (status, cause) = match answer {
            Ok(Ok(result)) => return Ok(result),
            Ok(Err(ServiceError::McpError(error))) => {
                return Err((Status::Error, error.message.into_owned()));
            }
            Ok(Err(error)) => (Status::Error, error.to_string()),
            // The server may still be working on the call, and only ending it stops that.
            Err(_) => (Status::TimedOut, no_answer(limit)),
        };
        let cause = match slot.take() {
            Some(connection) => connection.peer.explain_failure(&cause).await,
            None => cause,
        };
        Err(failed(
            status,
            format!("{cause}\nThe next call starts it again."),
        ))
    }

    /// Offers the older revision's handshake first. Probing for the newer one crashes some older
    /// servers, and a server that is slow to start cannot be told from one that ignores the probe.
    async fn start(&self, session: &Session) -> Result<Connection, String> {
        let newer = ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        };
        let mut refusal = String::new();
        for lifecycle in [ClientLifecycleMode::Initialize, newer] {
            let sandbox = session.judge().sandboxes.sandbox(Arc::clone(&self.grant));
            let network = Network::new(sandbox.clone(), None);
            let (endpoint, serving) = match &self.settings.url {
                Some(url) => {
                    let http = Http::new(network, url, &self.settings.headers)?;
                    let serving = identity().serve_with_lifecycle(http.transport(), lifecycle);
                    (Endpoint::Http(Box::new(http)), serving.boxed())
                }
                None => {
                    let launched = self.launch(session, network).await;
                    let (process, transport) = launched.map_err(|error| error.to_string())?;
                    let serving = identity().serve_with_lifecycle(transport, lifecycle);
                    (Endpoint::Process(process), serving.boxed())
                }
            };
            let (peer, limit) = (Peer { sandbox, endpoint }, self.settings.startup_timeout);
            let cause = match tokio::time::timeout(limit, serving).await {
                Ok(Ok(client)) => return Ok(Connection { client, peer }),
                Ok(Err(ClientInitializeError::JsonRpcError(error))) => {
                    refusal = error.message.into_owned();
                    continue;
                }
                Ok(Err(error)) => error.to_string(),
                Err(_) => no_answer(limit),
            };
            return Err(peer.explain_failure(&cause).await);
        }
        Err(format!(
            "it refused both revisions of the protocol: {refusal}"
        ))
    }

    async fn launch(
        &self,
        session: &Session,
        network: Network,
    ) -> std::io::Result<(Process, Transport)> {
        let setup = session.setup();
        let places = setup.project_places();
        let folders = program::search_path(&setup.env, &[&places.workspace, setup.workspace()]);
        let path = program::find(&self.settings.command, &folders, &places)?;
        let env = self.settings.env.iter();
        let program = Program {
            argv: program::argv(&path, &self.settings.args, &places),
            path,
            cwd: setup.workspace().to_owned(),
            env: env.map(|(key, value)| (key.into(), value.into())).collect(),
            timeout: None,
        };
        let confinement = Confinement::Sandboxed {
            sandbox: network.sandbox().clone(),
            network,
            trial: false,
        };
        let piped = program.start(&session.shared.launcher, confinement).await?;
        let stderr_tail = Arc::default();
        let stderr_reader = tokio::spawn(keep_tail(piped.errors, Arc::clone(&stderr_tail)));
        let process = Process {
            running: piped.running,
            stderr_tail,
            stderr_reader: AbortOnDropHandle::new(stderr_reader),
        };
        Ok((process, Stdio::new(piped.output, piped.input, |_, _| {})))
    }
}

impl Peer {
    /// Waits until the server's process has ended. For an HTTP server it never returns.
    async fn ended(&mut self) {
        match &mut self.endpoint {
            Endpoint::Process(process) => drop(process.running.wait().await),
            Endpoint::Http(_) => std::future::pending().await,
        }
    }

    /// Ends the server, and says all that is known about why it failed.
    async fn explain_failure(self, cause: &str) -> String {
        let mut text = match self.endpoint {
            Endpoint::Process(process) => process.explain_failure(cause).await,
            Endpoint::Http(http) => http.take_failure().unwrap_or_else(|| cause.to_owned()),
        };
        for refusal in self.sandbox.recorder().report().refused.iter().take(3) {
            text += &format!("\nIts sandbox refused: {refusal}");
        }
        text
    }
}

impl Process {
    async fn explain_failure(mut self, cause: &str) -> String {
        let end = tokio::time::timeout(GRACE, self.running.wait()).await;
        let mut text = match end.map(|outcome| outcome.end) {
            // Most servers exit with 0 when their input closes, so the status alone explains nothing.
            Ok(End::Exited(0)) => format!("{cause}, and it exited with status 0"),
            Ok(End::Exited(status)) => format!("it exited with status {status}"),
            Ok(End::Signalled(signal)) => format!("signal {signal} ended it"),
            Ok(End::Limit(limit)) => format!("it passed its sandbox's `limit {limit}`"),
            Ok(End::TimedOut(limit)) => format!("it passed its sandbox's time limit of {limit:?}"),
            Ok(End::Failed(why)) => why,
            Ok(End::NeedsMore | End::Stopped) => cause.to_owned(),
            Err(_) => {
                self.running.stop();
                self.running.wait().await;
                format!("{cause}, so it was ended")
            }
        };
        let _ = tokio::time::timeout(GRACE, self.stderr_reader).await;
        match String::from_utf8_lossy(&self.stderr_tail.lock()).trim() {
            "" => {}
            said => text += &format!("\nIt last said: {said}"),
        }
        text
    }
}

/// What servers are told of this client. It offers them nothing: no roots, sampling or elicitation.
fn identity() -> ClientConfig {
    let toolgate = Implementation::new("toolgate", env!("CARGO_PKG_VERSION"));
    ClientConfig::new(ClientCapabilities::default(), toolgate)
        .with_protocol_version(ProtocolVersion::V_2025_11_25)
}

fn no_answer(limit: Duration) -> String {
    format!("it gave no answer within {limit:?}")
}

/// Reads a stream to its end, so that its writer never blocks, and keeps the last of it.
async fn keep_tail(mut stream: Receiver, kept: Arc<Mutex<Vec<u8>>>) {
    let mut chunk = Vec::with_capacity(8192);
    while let Ok(1..) = stream.read_buf(&mut chunk).await {
        let mut kept = kept.lock();
        kept.append(&mut chunk);
        let excess = kept.len().saturating_sub(STDERR_TAIL_BYTES);
        kept.drain(..excess);
    }
}
