//! A session: what its calls share, and what a host can ask of it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use toolgate_sandboxes::process::{LaunchError, Launcher, Tier};

use crate::audit::{Log, Origin};
use crate::capture::OverflowFiles;
use crate::jobs::{JobSummary, Jobs};
use crate::pipeline::Queue;
use crate::toolbox::Toolbox;
use crate::tools::FileVersions;
use crate::{Approver, Definition, Judge, Notification, Setup, SetupError, Tool, ToolUse};

/// The most denials that a session remembers for [`Engine::denials`]. The log has them all.
const MAX_DENIALS: usize = 1000;

/// One session of tool calls. Clones share it; when the last is dropped, its commands are ended.
#[derive(Clone)]
pub struct Engine {
    pub(crate) session: Arc<Session>,
    /// The engine's own tasks hold none, or a running job would keep its session open.
    _ends_session: Option<Arc<DropGuard>>,
}

/// What one session's calls share.
pub(crate) struct Session {
    pub(crate) shared: Arc<Shared>,
    pub(crate) toolbox: RwLock<Toolbox>,
    pub(crate) cwd: Mutex<PathBuf>,
    pub(crate) calls: AtomicU64,
    pub(crate) queue: Queue,
    pub(crate) jobs: Jobs,
    pub(crate) file_versions: FileVersions,
    pub(crate) overflow_files: Arc<OverflowFiles>,
    pub(crate) tasks: TaskTracker,
    pub(crate) ending: CancellationToken,
    origin: Origin,
    read_only: AtomicBool,
    parent: Option<Engine>,
}

/// What a session shares with its subagents' sessions.
pub(crate) struct Shared {
    pub(crate) rules: RwLock<Rules>,
    pub(crate) log: Log,
    pub(crate) launcher: Launcher,
    pub(crate) approver: Option<Arc<dyn Approver>>,
    pub(crate) move_slow_commands: bool,
    /// What hooks are told of where the conversation is kept.
    pub(crate) transcript: PathBuf,
    pub(crate) denials: Mutex<Vec<Denial>>,
}

/// The policy in force, and what it was made from. "Always allow" replaces both.
pub(crate) struct Rules {
    pub(crate) setup: Arc<Setup>,
    pub(crate) judge: Judge,
}

/// A well-formed call that was not permitted.
#[derive(Clone, Debug, PartialEq)]
pub struct Denial {
    /// The call, with file contents replaced by their digests.
    pub request: ToolUse,
    /// Why.
    pub reason: String,
    /// The deciding rule, as `file:line`.
    pub rule: Option<String>,
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Engine").field(&self.id()).finish()
    }
}

impl Engine {
    pub(crate) fn start(
        shared: Arc<Shared>,
        origin: Origin,
        toolbox: Toolbox,
        cwd: PathBuf,
        parent: Option<&Self>,
    ) -> Self {
        let ending = parent.map_or_else(CancellationToken::new, |p| p.session.ending.child_token());
        let sandboxes = shared.rules.read().judge.sandboxes.clone();
        Self {
            _ends_session: Some(Arc::new(ending.clone().drop_guard())),
            session: Arc::new(Session {
                shared,
                toolbox: RwLock::new(toolbox),
                cwd: Mutex::new(cwd),
                calls: AtomicU64::new(0),
                queue: Queue::default(),
                jobs: Jobs::default(),
                file_versions: FileVersions::default(),
                overflow_files: Arc::new(OverflowFiles::new(sandboxes)),
                tasks: TaskTracker::new(),
                ending,
                origin,
                read_only: AtomicBool::new(false),
                parent: parent.map(Self::borrowed),
            }),
        }
    }

    /// A handle that does not keep the session open.
    pub(crate) fn borrowed(&self) -> Self {
        Self {
            session: Arc::clone(&self.session),
            _ends_session: None,
        }
    }

    /// The session's id, as the log has it.
    pub fn id(&self) -> &str {
        &self.session.origin.session
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.session.origin
    }

    /// The workspace.
    pub fn workspace(&self) -> &Path {
        &self.session.origin.workspace
    }

    /// Where the next call starts. A `cd` within the workspace carries over.
    pub fn cwd(&self) -> PathBuf {
        self.session.cwd.lock().clone()
    }

    /// What the session was started from, with any rule saved since.
    pub fn setup(&self) -> Arc<Setup> {
        Arc::clone(&self.session.shared.rules.read().setup)
    }

    /// The policy as it applies to this session now.
    pub fn judge(&self) -> Judge {
        let mut judge = self.session.shared.rules.read().judge.clone();
        if self.is_read_only() {
            judge.policy = judge.policy.read_only();
        }
        judge
    }

    /// How commands are confined, or the missing kernel feature.
    pub fn tier(&self) -> Result<Tier, LaunchError> {
        self.session.shared.launcher.tier()
    }

    /// Makes later calls run in `readonly`, as in plan mode, or stops doing so. It does not lift
    /// [`Options::read_only`](crate::Options::read_only), or the same setting of a parent.
    pub fn set_read_only(&self, read_only: bool) {
        self.session.read_only.store(read_only, Ordering::SeqCst);
    }

    /// Whether [`Engine::set_read_only`] is in force, here or in a parent.
    pub fn is_read_only(&self) -> bool {
        let inherited = self.session.parent.as_ref().is_some_and(Self::is_read_only);
        inherited || self.session.read_only.load(Ordering::SeqCst)
    }

    /// The tools, as a model is told of them.
    pub fn definitions(&self) -> Vec<Definition> {
        self.session.toolbox.read().definitions()
    }

    /// Whether a tool with this name exists.
    pub fn has_tool(&self, name: &str) -> bool {
        self.session.toolbox.read().get(name).is_some()
    }

    /// Adds a tool, in place of any with its name, unless the session's list of tools leaves it out.
    pub fn add_tool(&self, tool: impl Tool) {
        self.session.toolbox.write().add(tool);
    }

    /// The names given to [`Builder::only_tools`](crate::Builder::only_tools) that no tool has.
    pub fn missing_tools(&self) -> Vec<String> {
        self.session.toolbox.read().missing()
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

    /// The background jobs, oldest first.
    pub fn jobs(&self) -> Vec<JobSummary> {
        self.session.jobs.summaries()
    }

    /// Waits for the next news of a background job. Cancel-safe.
    pub async fn notification(&self) -> Notification {
        self.session.jobs.next_notification().await
    }

    /// The news that is waiting now. A job's last notification is here before [`Engine::jobs`] shows its end.
    pub fn take_notifications(&self) -> Vec<Notification> {
        self.session.jobs.take_notifications()
    }

    /// The calls that were not permitted so far, subagents' included; the first thousand.
    pub fn denials(&self) -> Vec<Denial> {
        self.session.shared.denials.lock().clone()
    }

    pub(crate) fn note_denial(&self, denial: Denial) {
        let mut denials = self.session.shared.denials.lock();
        if denials.len() < MAX_DENIALS {
            denials.push(denial);
        }
    }

    /// Ends every call and job, and waits until their ends are in the log. Later calls are denied.
    pub async fn shutdown(&self) {
        self.session.ending.cancel();
        self.session.tasks.close();
        self.session.tasks.wait().await;
    }

    /// Saves a rule for good, and puts it in force.
    pub(crate) fn save_rule(&self, rule: &str, file: &Path) -> Result<(), SetupError> {
        let mut rules = self.session.shared.rules.write();
        let setup = rules.setup.save_rule(rule, file)?;
        rules.judge.policy = setup.policy()?;
        rules.setup = Arc::new(setup);
        Ok(())
    }
}
