//! The server: its listeners, and the limits on each connection.

use std::fs::File;
use std::io::PipeWriter;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::future::join_all;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use toolgate_agent::background::ProcessLock;
use toolgate_engine::setup::make_private_dir;
use toolgate_engine::system::AtPath;
use tower_service::Service;
use url::Url;

use crate::address::Bound;
use crate::context::{Context, own_setup};
use crate::notify::Notifier;
use crate::pairing::Offers;
use crate::{Address, Devices, Error, board, http};

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 16 << 10;
/// How long a handshake or a request's head may take, and a connection may be idle.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// The pause after a connection could not be accepted, as when descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// What a [`Server`] is started with.
pub struct Options {
    /// Where it is served.
    pub address: Address,
    /// Where a device may start a task, besides where the settings say.
    pub workspaces: Vec<PathBuf>,
    /// The toolgate program, which the daemon is started from.
    pub program: PathBuf,
    /// Called with a line for each action of a device, and each notification that could not be sent.
    pub report: Box<dyn Fn(&str) + Send + Sync>,
}

/// The remote page of this process's user. Only one exists at a time.
pub struct Server {
    context: Arc<Context>,
    notifier: Arc<Notifier>,
    router: Router,
    bound: Bound,
    terminals: UnixListener,
    _watching: PipeWriter,
    lock: File,
}

impl Server {
    /// Listens. Nothing is answered until [`Server::run`].
    pub async fn start(options: Options) -> Result<Self, Error> {
        let setup = own_setup()?;
        let devices = Devices::new(&setup.dirs);
        let folder = devices.folder();
        make_private_dir(&folder).at(&folder)?;
        let lock = ProcessLock::of_remote_page(&setup.dirs.state).claim()?;
        let lock = lock.ok_or(Error::AlreadyRunning)?;
        devices.list()?;
        let mut workspaces = options.workspaces;
        for path in &mut workspaces {
            *path = path.join("").canonicalize().at(path)?;
        }
        let bound = options.address.bind(&setup).await?;
        let terminals = Offers::listen(&devices).at(&folder)?;
        let (board, _watching) = board::watch(&setup.dirs)?;
        let context = Arc::new(Context {
            dirs: setup.dirs,
            home: setup.sources.places.home,
            url: bound.url.clone(),
            devices,
            offers: Offers::default(),
            board,
            program: options.program,
            workspaces,
            report: options.report,
        });
        let notifier = Arc::new(Notifier::new(Arc::clone(&context))?);
        Ok(Self {
            router: http::router(Arc::clone(&context), Arc::clone(&notifier)),
            context,
            notifier,
            bound,
            terminals,
            _watching,
            lock,
        })
    }

    /// The address that the server listens on.
    pub fn local_address(&self) -> std::net::SocketAddr {
        self.bound.local
    }

    /// The URL that devices use.
    pub fn url(&self) -> &Url {
        &self.context.url
    }

    /// Serves until it is dropped, which closes every connection. It has no timers while no page is open.
    pub async fn run(&self) {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let listeners = self.bound.listeners.iter();
        tokio::join!(
            join_all(listeners.map(|it| self.accept_devices(it, &slots))),
            self.accept_terminals(),
            self.notifier.run(),
        );
    }

    /// Answers the HTTP requests on one connection, until it closes.
    pub fn converse<C>(&self, connection: C) -> impl Future<Output = ()> + use<C>
    where
        C: AsyncRead + AsyncWrite + Unpin,
    {
        converse(self.router.clone(), connection)
    }

    /// Stops listening. If no device is paired, sandboxes may use its address again.
    pub fn close(self) -> Result<(), Error> {
        drop((self.bound, self.lock));
        self.context.devices.release_addresses()
    }

    async fn accept_devices(&self, listener: &TcpListener, slots: &Arc<Semaphore>) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let Ok(slot) = Arc::clone(slots).try_acquire_owned() else {
                continue;
            };
            let (router, tls) = (self.router.clone(), self.bound.tls.clone());
            connections.spawn(async move {
                let _ = stream.set_nodelay(true);
                match tls {
                    None => converse(router, stream).await,
                    Some(tls) => {
                        if let Ok(Ok(stream)) = timeout(IDLE_TIMEOUT, tls.accept(stream)).await {
                            converse(router, stream).await;
                        }
                    }
                }
                drop(slot);
            });
        }
    }

    async fn accept_terminals(&self) {
        let mut pairings = JoinSet::new();
        loop {
            let Ok((stream, _)) = self.terminals.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            while pairings.try_join_next().is_some() {}
            let it = Arc::clone(&self.context);
            pairings.spawn(async move { it.offers.serve(stream, &it.devices, &it.url).await });
        }
    }
}

async fn converse(router: Router, connection: impl AsyncRead + AsyncWrite + Unpin) {
    let service = service_fn(move |request| router.clone().call(request));
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES);
    // A broken connection is its client's concern.
    let _ = builder
        .serve_connection(TokioIo::new(connection), service)
        .await;
}
