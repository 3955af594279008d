//! Runs a whole agent in a sandbox, and each of its commands in another.
//!
//! ```text
//! toolgate wrap ─┬─ the agent's sandbox:  agent ─ hook, `toolgate run` ─┐
//!                │                                                      │ channel
//!                ├──────────────────────────────────────────────────────┘
//!                └─ a sandbox for each command
//! ```
//!
//! The two sides are two engines that share only a session id and a log. So a command cannot reach the
//! agent's keys, servers, processes, temporary files or caches.

mod channel;
mod plan;
mod profile;
mod tickets;

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use toolgate_policy::Source;
use toolgate_policy::grant::resolve;

pub use self::channel::{
    Asked, Command, HookEvent, HookReply, forward_command, forward_hook, ticket_at,
};
use self::channel::{Connection, Outputs, Request};
use self::plan::Needs;
pub use self::profile::{PROFILE_SANDBOX, PROFILES, Profile};
use self::tickets::Tickets;
use crate::approval::Approver;
use crate::engine::Engine;
use crate::message::ToolResult;
use crate::pipeline::{CallOptions, Streams, Wrapped};
use crate::program;
pub use crate::program::SOCKET_VARIABLE;
use crate::setup::{Setup, SetupError, make_private_dir};

/// The most requests that are served at once, and the most that are buffered while being read. Others wait.
const MAX_OPEN: usize = 128;
const MAX_READING: usize = 4;

/// Why a program was not started.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WrapError {
    /// A policy does not load, or the log cannot be opened.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// The profile does not say what the program may reach.
    #[error("the profile declares no `sandbox {PROFILE_SANDBOX}`")]
    NoSandbox,
    /// The program cannot be found, or the folder that it shares with toolgate cannot be made.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A program to wrap.
#[derive(Debug, Default)]
pub struct Program {
    /// Its name or path, and its arguments.
    pub argv: Vec<String>,
    /// Variables to set for it.
    pub env: Vec<(String, OsString)>,
    /// The layers that declare its sandbox. With none it gets the one that the policy gives it as a command.
    pub profile: Vec<Source>,
    /// More to read, such as the toolgate that its hook runs.
    pub read: Vec<PathBuf>,
}

/// The private folder that a wrapped program shares with the toolgate outside. It is removed when dropped.
#[derive(Debug)]
pub struct Folder {
    _removal: TempDir,
    /// The files that install toolgate's hook in the program, which can read them but not change them.
    pub hooks: PathBuf,
    /// Its `$TMPDIR`.
    pub temp_dir: PathBuf,
    /// Where toolgate listens.
    pub socket: PathBuf,
}

impl Folder {
    /// Creates the folder in the system's temporary directory.
    pub fn new() -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder
            .prefix("toolgate-wrap-")
            .permissions(PermissionsExt::from_mode(0o700));
        let removal = builder.tempdir()?;
        let root = removal.path().canonicalize()?;
        let folder = Self {
            hooks: root.join("hooks"),
            temp_dir: root.join("tmp"),
            socket: root.join("socket"),
            _removal: removal,
        };
        make_private_dir(&folder.hooks)?;
        make_private_dir(&folder.temp_dir)?;
        Ok(folder)
    }
}

/// A program that is ready to run.
pub struct Wrap {
    line: String,
    /// `None` if the policy denies the program.
    grant: Option<toolgate_policy::Grant>,
    /// The engine whose one call is the program.
    own: Engine,
    commands: Engine,
    wrapped: Wrapped,
    tickets: Tickets,
    reading: Semaphore,
    folder: Folder,
}

impl Wrap {
    /// Makes the two engines. `approver` is asked about the program's commands and held changes.
    pub fn new(
        setup: Setup,
        mut program: Program,
        folder: Folder,
        approver: Option<Arc<dyn Approver>>,
    ) -> Result<Self, WrapError> {
        let (line, path) = find(&setup, &program)?;
        let installation = plan::installation(&path);
        program
            .read
            .extend([installation.clone(), folder.hooks.clone()]);
        let variables = [
            (SOCKET_VARIABLE, &folder.socket),
            ("TMPDIR", &folder.temp_dir),
        ];
        program
            .env
            .extend(variables.map(|(name, path)| (name.into(), path.into())));
        let needs = Needs {
            read: std::mem::take(&mut program.read),
            socket: folder.socket.clone(),
            temp_dir: folder.temp_dir.clone(),
            variables: program.env.iter().map(|(name, _)| name.clone()).collect(),
            has_profile: !program.profile.is_empty(),
        };
        let build = |setup: Setup, session: Option<&str>| {
            let mut builder = Engine::builder(setup).interface("wrap");
            if let Some(approver) = &approver {
                builder = builder.approver(Arc::clone(approver));
            }
            match session {
                // The program itself is call 1 of the shared session.
                Some(id) => builder.session(id).after_calls(1).build(),
                None => builder.build(),
            }
        };

        // A command that could change the agent or its profile would choose what the next run does.
        let mut frozen = Vec::from_iter(needs.has_profile.then_some(installation));
        for source in &program.profile {
            let includes = source.includes(&setup.sources.places);
            frozen.extend(includes.map_err(SetupError::from)?);
            frozen.extend(source.path.as_deref().map(resolve));
        }
        let own = build(for_program(setup.clone(), program, &path, &folder), None)?;
        let judge = own.judge();
        if needs.has_profile && judge.policy.sandbox(PROFILE_SANDBOX).is_none() {
            return Err(WrapError::NoSandbox);
        }
        let call = serde_json::json!({ "command": line });
        let ruling = judge
            .rule("Bash", &call, &setup.cwd)
            .map_err(io::Error::other)?;
        let grant = needs.grant(&setup, &judge.policy, &ruling.verdict);

        let mut commands =
            plan::for_commands(setup, grant.as_ref().unwrap_or(&ruling.verdict.grant));
        let files = &mut commands.sources.own;
        files
            .secret
            .extend(folder.socket.parent().map(Path::to_owned));
        files.frozen.extend(frozen);
        Ok(Self {
            commands: build(commands, Some(own.id()))?,
            wrapped: Wrapped::default(),
            tickets: Tickets::default(),
            reading: Semaphore::new(MAX_READING),
            line,
            grant,
            own,
            folder,
        })
    }

    /// The engine that runs the program's commands.
    pub fn engine(&self) -> &Engine {
        &self.commands
    }

    /// The folder that it shares with the program.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// Whether the program's own sandbox gives it a real path.
    pub fn gives(&self, path: &Path, access: toolgate_policy::Access) -> bool {
        self.grant.as_ref().is_some_and(|it| it.gives(path, access))
    }

    /// Lets the program reach a public host from now on, for a web fetch that has been allowed.
    pub fn admit(&self, host: &str, port: u16) {
        let host = if host.contains(':') {
            &format!("[{host}]")
        } else {
            host
        };
        let url = format!("https://{host}:{port}/").parse();
        if let (Some(network), Ok(url)) = (self.wrapped.network(), url) {
            network.allow_public(&url);
        }
    }

    /// Whether there is an approver that does not use the program's own terminal.
    pub fn has_approver_elsewhere(&self) -> bool {
        let approver = self.commands.session.shared.approver.as_ref();
        approver.is_some_and(|it| it.channel() != "terminal")
    }

    /// Issues a ticket for `command`. Returns a path that [`ticket_at`] parses inside the sandbox.
    pub fn issue(&self, command: Command) -> PathBuf {
        let number = self.tickets.issue(command);
        self.folder.socket.join(number.to_string())
    }

    /// Whether the latest ticket that was issued for `line` has not been used.
    pub fn is_unused(&self, line: &str) -> bool {
        self.tickets.is_unused(line)
    }

    /// Runs the program to its end, or until `cancel`. `hook` answers each event that its hook passes on.
    pub async fn run(
        &self,
        streams: Streams,
        cancel: CancellationToken,
        hook: impl AsyncFn(HookEvent) -> HookReply,
    ) -> Result<ToolResult, WrapError> {
        let listener = UnixListener::bind(&self.folder.socket)?;
        let session = &self.own.session;
        let (call, ended) = ((streams, cancel), CancellationToken::new());
        let running = async {
            let _ended = ended.drop_guard_ref();
            self.wrapped
                .run(session, &self.line, self.grant.clone(), call)
                .await
        };
        let serving = async {
            let mut open = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Ok((stream, _)) = listener.accept(), if open.len() < MAX_OPEN => {
                        open.push(self.serve(Connection(stream), &hook));
                    }
                    // After a failure the connection is closed, which the client reports.
                    Some(_) = open.next() => {}
                    // Retries `accept` after an error, when no open request would wake the loop.
                    () = tokio::time::sleep(std::time::Duration::from_secs(1)) => {}
                }
            }
        };
        let (result, _) = tokio::join!(running, ended.run_until_cancelled(serving));
        self.commands.shutdown().await;
        Ok(result)
    }

    async fn serve(
        &self,
        mut connection: Connection,
        hook: &impl AsyncFn(HookEvent) -> HookReply,
    ) -> io::Result<()> {
        let request = {
            let _room = self.reading.acquire().await;
            connection.request().await?
        };
        // The agent's own edits so far are journalled first, so that the changes stay in order.
        self.wrapped
            .checkpoint(&self.commands.session, &self.line)
            .await;
        match request {
            Request::Hook(event) => {
                let reply = tokio::select! {
                    reply = hook(event) => reply,
                    () = connection.hung_up() => return Ok(()),
                };
                connection.reply(&reply).await
            }
            Request::Run(asked, cwd, outputs) => {
                let command = match asked {
                    Asked::Command(command) => Some(command),
                    Asked::Ticket(number, line) => self.tickets.redeem(number, &line),
                };
                let command = command.ok_or(io::ErrorKind::NotFound)?;
                self.command(connection, command, &cwd, outputs).await
            }
        }
    }

    async fn command(
        &self,
        mut connection: Connection,
        command: Command,
        cwd: &Path,
        outputs: Outputs,
    ) -> io::Result<()> {
        let engine = self.commands.for_one_call(cwd, command.read_only);
        let options = CallOptions {
            streams: Some(connection.streams(outputs)?),
            ..CallOptions::default()
        };
        // Dropping a call cancels it.
        tokio::select! {
            result = engine.call_with(command.request(), options) => connection.reply(&result).await,
            () = connection.hung_up() => Ok(()),
        }
    }
}

/// `setup` for the program's own process, whose file is `path`.
fn for_program(mut setup: Setup, program: Program, path: &Path, folder: &Folder) -> Setup {
    setup.options.read_only = false;
    setup.sources.layers.extend(program.profile);
    setup.sources.own.frozen.push(folder.hooks.clone());
    let is_set = |name: &OsString| program.env.iter().any(|(set, _)| name == set.as_str());
    setup.env.retain(|(name, _)| !is_set(name));
    let variables = program.env.into_iter();
    setup
        .env
        .extend(variables.map(|(name, value)| (name.into(), value)));
    // Agents unpack themselves and their plugins into a cache, where no command may leave code.
    setup.dirs.cache.push("wrapped");
    setup.dirs.cache.push(path.file_name().unwrap_or_default());
    setup
}

/// The command line that starts a program, and the program's file. A program with a profile is lent a
/// key, so it is never looked up in the workspace, where a command could have planted it.
fn find(setup: &Setup, program: &Program) -> io::Result<(String, PathBuf)> {
    let mut argv = program.argv.clone();
    let name = argv.first_mut().ok_or(io::ErrorKind::InvalidInput)?;
    let path = match name.contains('/') {
        true => setup.cwd.join(&name),
        false => {
            let has_profile = !program.profile.is_empty();
            let excluded = has_profile.then(|| setup.workspace());
            let folders = program::search_path(&setup.env, excluded.as_slice());
            program::find(name, &folders, &setup.sources.places)?
        }
    };
    if !program.profile.is_empty() {
        *name = path.display().to_string();
    }
    let line = shlex::try_join(argv.iter().map(String::as_str));
    Ok((line.map_err(io::Error::other)?, path))
}
