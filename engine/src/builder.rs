//! Starts a session, or a narrower one inside another.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::RwLock;
use toolgate_policy::grant::resolve;
use toolgate_sandboxes::process::{Launcher, LauncherOptions, Registry};

use crate::approval::Approver;
use crate::audit::{Origin, digest};
use crate::capture::OverflowFiles;
use crate::engine::Engine;
use crate::judge::Judge;
use crate::session::{Rules, Session, Shared};
use crate::setup::{Setup, SetupError, make_private_dir};
use crate::system::random_hex;
use crate::toolbox::{Tool, Toolbox};
use crate::tools;

/// Configures an [`Engine`].
#[must_use]
pub struct Builder {
    setup: Setup,
    interface: String,
    session: Option<String>,
    earlier_calls: u64,
    approver: Option<Arc<dyn Approver>>,
    toolbox: Toolbox,
    move_slow_commands: bool,
    spans_processes: bool,
    transcript: PathBuf,
}

/// How a child session is narrower than its parent. Build it with `..Narrowing::default()`.
#[derive(Clone, Debug, Default)]
pub struct Narrowing {
    /// Run everything in `readonly`, and deny what needs more.
    pub read_only: bool,
    /// Keep only these of the parent's tools.
    pub tools: Option<Vec<String>>,
}

impl Engine {
    /// Starts to make a session, with the built-in tools and no approver.
    pub fn builder(setup: Setup) -> Builder {
        Builder {
            setup,
            interface: "library".to_owned(),
            session: None,
            earlier_calls: 0,
            approver: None,
            toolbox: tools::built_in(),
            move_slow_commands: false,
            spans_processes: false,
            transcript: PathBuf::new(),
        }
    }

    /// A session for a subagent: the same policy, approver and log, which names this session as its
    /// parent; its own jobs and working directory. It ends when this one does.
    pub fn child(&self, narrowing: &Narrowing) -> Result<Self, SetupError> {
        let origin = Origin {
            session: new_session_id()?,
            parent: Some(self.id().to_owned()),
            ..self.session.origin.clone()
        };
        let toolbox = self.toolbox.duplicate();
        if let Some(names) = &narrowing.tools {
            toolbox.restrict(names);
        }
        let shared = Arc::clone(&self.session.shared);
        let child = Self::start(shared, origin, toolbox, self.cwd(), Some(self));
        child.set_read_only(narrowing.read_only);
        Ok(child)
    }

    /// A handle for one call of this session that bypasses the queue, for a host that orders its calls
    /// itself. The call starts in `cwd`, and with `read_only` is held to `readonly`.
    #[must_use]
    pub fn for_one_call(&self, cwd: &Path, read_only: bool) -> Self {
        let session = &self.session;
        let cwd = resolve(&self.workspace().join(cwd));
        let (shared, origin) = (Arc::clone(&session.shared), session.origin.clone());
        let engine = Self::start(shared, origin, self.toolbox.duplicate(), cwd, Some(self));
        // Reserve the call's number in this session's sequence.
        let earlier = session.calls.fetch_add(1, Ordering::Relaxed);
        engine.session.calls.store(earlier, Ordering::Relaxed);
        engine.set_read_only(read_only);
        engine
    }

    /// Adds the installed plugins and the tools of the configured MCP servers. Returns what the
    /// user should be told about those that could not be added.
    pub async fn add_extensions(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        #[cfg(feature = "wasi")]
        warnings.extend(crate::plugins::add_to(self));
        #[cfg(feature = "mcp")]
        warnings.extend(crate::mcp::add_to(self).await);
        #[cfg(not(feature = "mcp"))]
        warnings.extend(self.setup().config.mcp_servers.keys().map(|server| {
            format!("the MCP server `{server}` is left out: this program was built without MCP")
        }));
        warnings
    }

    fn start(
        shared: Arc<Shared>,
        origin: Origin,
        toolbox: Toolbox,
        cwd: PathBuf,
        parent: Option<&Self>,
    ) -> Self {
        let (toolbox, parent) = (Arc::new(toolbox), parent.map(|parent| &parent.session));
        let sandboxes = shared.rules.read().judge.sandboxes.clone();
        let same = parent.filter(|it| it.origin.session == origin.session);
        let session = Session {
            shared,
            origin,
            tools: toolbox.clone(),
            cwd: cwd.into(),
            calls: 0.into(),
            read_only: false.into(),
            queue: Default::default(),
            jobs: Default::default(),
            file_versions: Default::default(),
            // A `for_one_call` handle shares the tracker, so that `shutdown` waits for its call too.
            tasks: same.map(|it| it.tasks.clone()).unwrap_or_default(),
            overflow_files: Arc::new(OverflowFiles::new(sandboxes)),
            ending: parent.map(|it| it.ending.child_token()).unwrap_or_default(),
            parent: parent.cloned(),
        };
        Self {
            _ends_session: Some(Arc::new(session.ending.clone().drop_guard())),
            session: Arc::new(session),
            toolbox,
        }
    }
}

impl Builder {
    /// What the session will be started from.
    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// Names the interface that calls come through, for the log.
    pub fn interface(mut self, name: &str) -> Self {
        name.clone_into(&mut self.interface);
        self
    }

    /// Uses this session id in the log, in place of a random one.
    pub fn session(mut self, id: impl Into<String>) -> Self {
        self.session = Some(id.into());
        self
    }

    /// For a session that is spread over several processes, in one workspace and under one
    /// [session id](Self::session): lets its commands reach each other's servers and processes.
    pub fn spans_processes(mut self) -> Self {
        self.spans_processes = true;
        self
    }

    /// Tells hooks where the host keeps the conversation.
    pub fn transcript(mut self, path: impl Into<PathBuf>) -> Self {
        self.transcript = path.into();
        self
    }

    /// Numbers calls from `count + 1`, for a session that resumes an earlier one with the same id.
    pub fn after_calls(mut self, count: u64) -> Self {
        self.earlier_calls = count;
        self
    }

    /// Sets who is asked.
    pub fn approver(mut self, approver: Arc<dyn Approver>) -> Self {
        self.approver = Some(approver);
        self
    }

    /// Adds a tool, in place of any with its name.
    pub fn tool(self, tool: impl Tool) -> Self {
        self.toolbox.add(tool);
        self
    }

    /// Limits which tools exist, among those added before and after.
    pub fn only_tools(self, names: &[String]) -> Self {
        self.toolbox.restrict(names);
        self
    }

    /// Lets a command that outlasts its timeout go on as a background job, instead of ending it.
    pub fn move_slow_commands(mut self) -> Self {
        self.move_slow_commands = true;
        self
    }

    /// Keeps a variable from every command, whatever the policy grants, and from an escape too.
    pub fn withhold(mut self, variable: &str) -> Self {
        self.setup.env.retain(|(name, _)| name != variable);
        self
    }

    /// Compiles the policy and opens the log.
    pub fn build(self) -> Result<Engine, SetupError> {
        let setup = self.setup;
        let judge = Judge::new(&setup)?;
        let origin = Origin {
            session: self.session.map_or_else(new_session_id, Ok)?,
            parent: None,
            interface: self.interface,
            workspace: setup.workspace().to_owned(),
        };
        let cwd = setup.cwd.clone();
        let mut launcher = Launcher::new(LauncherOptions {
            tier: setup.options.tier,
            ..LauncherOptions::default()
        });
        // If the registry cannot be opened, commands cannot reach each other's processes. That fails closed.
        if self.spans_processes
            && let Ok(registry) = open_registry(&setup, &origin.session)
        {
            launcher = launcher.joining(registry);
        }
        let log = setup.open_log()?;
        setup.keep(&judge.policy)?;
        let shared = Shared {
            log,
            launcher,
            transcript: self.transcript,
            approver: self.approver,
            move_slow_commands: self.move_slow_commands,
            denials: Default::default(),
            credentials: Arc::default(),
            rules: RwLock::new(Rules {
                setup: Arc::new(setup),
                judge,
            }),
        };
        let engine = Engine::start(Arc::new(shared), origin, self.toolbox, cwd, None);
        let calls = &engine.session.calls;
        calls.store(self.earlier_calls, Ordering::Relaxed);
        Ok(engine)
    }
}

/// The list of a workspace's running commands. It is in the state folder, which no sandbox reaches.
fn open_registry(setup: &Setup, session: &str) -> std::io::Result<Registry> {
    let folder = setup.dirs.state.join("rosters");
    make_private_dir(&folder)?;
    let name = digest(setup.workspace().as_os_str().as_encoded_bytes());
    Registry::open(&folder.join(name.trim_start_matches("sha256:")), session)
}

fn new_session_id() -> Result<String, SetupError> {
    random_hex::<12>().map_err(SetupError::Random)
}
