//! Starting commands, and waiting for them, from async code.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nix::sys::stat::stat;
use nix::unistd::{getegid, geteuid};
use tokio::sync::oneshot;
use toolgate_policy::Access;
use toolgate_policy::grant::PathPattern;

use super::call_thread::{CallThread, Job, Plan};
use super::control::{Control, EXIT_TIMEOUT};
use super::kernel::{self, Kernel};
use super::limits::Bounds;
use super::pool::Pool;
use super::reaper::{Exec, FirstExit};
use super::supervisor::{CallContext, Registry, Session};
use super::{Command, Confinement, End, LaunchError, LauncherOptions, Outcome, Tier};
use crate::Sandbox;

const GIT_SETTINGS: &str = "GIT_CONFIG_PARAMETERS";
/// How often [`Running::left_behind`] polls. The reaper has closed its descriptors, so it cannot notify
/// the engine.
const LINGER_TICK: Duration = Duration::from_millis(20);

/// Starts the commands of one session. Making one costs nothing. Clones share the session.
#[derive(Clone, Debug)]
pub struct Launcher {
    options: LauncherOptions,
    kernel: OnceLock<Kernel>,
    session: Arc<Session>,
    pool: Arc<Pool>,
}

impl Launcher {
    /// Starts a session.
    pub fn new(options: LauncherOptions) -> Self {
        Self {
            options,
            kernel: OnceLock::new(),
            session: Arc::default(),
            pool: Arc::default(),
        }
    }

    /// Makes its commands part of the session that `registry` is for.
    #[must_use]
    pub fn joining(mut self, registry: Registry) -> Self {
        self.session = Arc::new(Session::with_registry(registry));
        self
    }

    /// The tier that commands run in, or the missing kernel feature.
    pub fn tier(&self) -> Result<Tier, LaunchError> {
        self.kernel().map(Kernel::tier)
    }

    /// The Landlock ABI that commands run under, if they do.
    pub fn landlock_abi(&self) -> Option<u8> {
        self.kernel().ok()?.landlock
    }

    /// The processes of the session's confined commands.
    pub fn processes(&self) -> Vec<nix::unistd::Pid> {
        let trees = self.session.owned().trees.clone();
        trees.iter().flat_map(|it| it.members(usize::MAX)).collect()
    }

    /// Builds `sandbox` on another thread for a command that is about to start in it, while the caller
    /// does something slow. No command runs. Errors are left for the start to report.
    pub fn prepare(&self, sandbox: &Sandbox) {
        if self.pool.is_empty()
            && let Ok(plan) = self.plan(sandbox)
        {
            self.pool.fill(plan);
        }
    }

    /// Starts a command. Must be called inside a tokio runtime, which may have a single thread.
    pub async fn spawn(
        &self,
        command: Command,
        confinement: Confinement,
    ) -> Result<Running, LaunchError> {
        self.start(command, confinement, None).await
    }

    /// As [`Launcher::spawn`], but the call lasts until its last process exits, and not its first.
    /// [`Running::left_behind`] reports the exit of the first.
    pub async fn spawn_lingering(
        &self,
        command: Command,
        confinement: Confinement,
    ) -> Result<Running, LaunchError> {
        self.start(command, confinement, Some(Arc::default())).await
    }

    async fn start(
        &self,
        command: Command,
        confinement: Confinement,
        lingering: Option<Arc<FirstExit>>,
    ) -> Result<Running, LaunchError> {
        let Confinement::Sandboxed {
            sandbox,
            network,
            trial,
        } = confinement
        else {
            kernel::can_reap()?;
            return Running::start(self.pool.take(None)?, command, None, lingering).await;
        };
        if trial {
            sandbox.defer(crate::fs::Deferral::Trial);
        }
        let plan = self.plan(&sandbox)?;
        let thread = self.pool.take(Some(&plan))?;
        let control = Arc::clone(thread.control());
        let proxy = network.proxy(Box::new(move || {
            if trial {
                control.end(End::NeedsMore);
            }
        }));
        let context = Arc::new(CallContext {
            proxy: proxy.map_err(|error| LaunchError::step("start the proxy", error))?,
            session: Arc::clone(&self.session),
            sandbox,
            network,
            trial,
        });
        let running = Running::start(thread, command, Some(context), lingering).await?;
        self.pool.refill(plan);
        Ok(running)
    }

    fn kernel(&self) -> Result<Kernel, LaunchError> {
        if let Some(&kernel) = self.kernel.get() {
            return Ok(kernel);
        }
        let kernel = Kernel::choose(&self.options)?;
        Ok(*self.kernel.get_or_init(|| kernel))
    }

    fn plan(&self, sandbox: &Sandbox) -> Result<Plan, LaunchError> {
        let kernel = self.kernel()?;
        let roots = sandbox.roots().map_err(unprepared)?;
        let written = roots
            .iter()
            .filter(|(_, access)| *access == Access::Write)
            .map(|(path, _)| path.as_path());
        let granted = sandbox.grant().read.iter().map(PathPattern::root);
        let changeable = written
            .chain(granted)
            .chain([sandbox.grant().places.workspace.as_path()]);
        Ok(Plan {
            inodes: changeable
                .map(|path| stat(path).ok().map(|root| (root.st_dev, root.st_ino)))
                .collect(),
            user: (geteuid(), getegid()),
            kernel,
            roots,
        })
    }
}

fn unprepared(error: std::io::Error) -> LaunchError {
    LaunchError::step("prepare the sandbox", error)
}

/// A command and all its descendants. Dropping it ends them.
#[derive(Debug)]
pub struct Running {
    control: Arc<Control>,
    has_ended: oneshot::Receiver<Outcome>,
    outcome: Option<Outcome>,
    /// Keeps the confined thread from dropping the last reference, since Landlock would stop its clean-up.
    context: Option<Arc<CallContext>>,
    lingering: Option<Arc<FirstExit>>,
}

impl Running {
    async fn start(
        thread: CallThread,
        mut command: Command,
        context: Option<Arc<CallContext>>,
        lingering: Option<Arc<FirstExit>>,
    ) -> Result<Self, LaunchError> {
        let environment = match &context {
            Some(context) => context.environment().map_err(unprepared)?,
            None => Vec::new(),
        };
        // A command's variables replace the sandbox's, but git's settings add up.
        if let Some(context) = &context {
            let mut settings = context.sandbox.settings_for_git().map_err(unprepared)?;
            for variables in [&command.env, &environment] {
                let given = variables.iter().rfind(|(name, _)| name == GIT_SETTINGS);
                settings.extend(
                    given
                        .into_iter()
                        .flat_map(|(_, value)| [" ".as_ref(), value.as_os_str()]),
                );
            }
            command.env.push((GIT_SETTINGS.into(), settings));
        }
        let limits = context.as_ref().map(|it| it.sandbox.grant().limits);
        let bounds = Bounds::new(command.timeout, limits);
        if let Some(context) = &context {
            let control = Arc::clone(thread.control());
            context
                .sandbox
                .set_patience(move || bounds.patience(&control));
        }
        let mut exec = Exec::new(&command, &environment, bounds.max_tasks())?;
        exec.lingering.clone_from(&lingering);

        let ((started, has_started), (outcome, has_ended)) =
            (oneshot::channel(), oneshot::channel());
        let running = Self {
            control: Arc::clone(thread.control()),
            has_ended,
            outcome: None,
            context: context.clone(),
            lingering,
        };
        thread.run(Job {
            exec,
            command,
            bounds,
            context,
            started,
            outcome,
        });
        has_started.await.unwrap_or(Err(LaunchError::Lost))?;
        Ok(running)
    }

    /// Waits for the first process to exit, then ends the rest. Cancel-safe.
    pub async fn wait(&mut self) -> Outcome {
        if let Some(outcome) = &self.outcome {
            return outcome.clone();
        }
        let mut outcome = (&mut self.has_ended).await.unwrap_or_else(|_| Outcome {
            end: End::Failed("the supervisor stopped".into()),
            stragglers: false,
            cwd: None,
        });
        let has_written =
            |context: &Arc<CallContext>| context.trial && context.sandbox.has_changed_copies();
        if self.context.as_ref().is_some_and(has_written) && outcome.end != End::Stopped {
            outcome.end = End::NeedsMore;
        }
        self.release();
        self.outcome.insert(outcome).clone()
    }

    /// Waits for the first process, and ends the call if that takes longer than `timeout`. Says how it
    /// exited if other processes linger; `None` means that the call is over.
    pub async fn left_behind(&mut self, timeout: Option<Duration>) -> Option<End> {
        let Some(first) = self.lingering.clone() else {
            self.wait().await;
            return None;
        };
        let began = Instant::now();
        while tokio::time::timeout(LINGER_TICK, self.wait())
            .await
            .is_err()
        {
            let is_trial = self.context.as_ref().is_some_and(|context| context.trial);
            match (first.end(), timeout) {
                _ if self.control.is_ending() => {}
                // The caller must not be answered while a trial can still be stopped and run again.
                (Some(_), _) if is_trial => self.control.end(End::NeedsMore),
                (Some(end), _) => return Some(end),
                (None, Some(time)) if began.elapsed() >= time => {
                    self.control.end(End::TimedOut(time))
                }
                (None, _) => {}
            }
        }
        None
    }

    /// Ends every process. [`Running::wait`] then returns.
    pub fn stop(&self) {
        self.control.end(End::Stopped);
    }

    fn release(&mut self) {
        if let Some(context) = self.context.take() {
            context.sandbox.finish();
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.outcome.is_none() {
            self.stop();
            self.control.await_over(EXIT_TIMEOUT);
            self.release();
        }
    }
}
