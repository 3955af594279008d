//! Starting commands, and waiting for them, from async code.

use std::sync::{Arc, OnceLock};

use nix::sys::stat::stat;
use nix::unistd::{getegid, geteuid};
use tokio::sync::oneshot;
use toolgate_policy::Access;
use toolgate_policy::grant::PathPattern;

use super::cell::{Cell, Job, Plan};
use super::control::{Control, PATIENCE};
use super::keeper::Order;
use super::kernel::{self, Kernel};
use super::limits::Bounds;
use super::spare::Spare;
use super::supervisor::{Roster, Session, Terms};
use super::{Command, Confinement, End, LaunchError, LauncherOptions, Outcome, Tier};
use crate::Sandbox;
use crate::net::Network;

/// Starts the commands of one session. Making one costs nothing. Clones share the session.
#[derive(Clone, Debug)]
pub struct Launcher {
    options: LauncherOptions,
    kernel: OnceLock<Kernel>,
    session: Arc<Session>,
    spare: Arc<Spare>,
}

impl Launcher {
    /// Starts a session.
    pub fn new(options: LauncherOptions) -> Self {
        Self {
            options,
            kernel: OnceLock::new(),
            session: Arc::default(),
            spare: Arc::default(),
        }
    }

    /// Makes its commands part of the session that `roster` is for.
    #[must_use]
    pub fn joining(mut self, roster: Roster) -> Self {
        self.session = Arc::new(Session::with_roster(roster));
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

    /// Starts a command. Must be called inside a tokio runtime, which may have a single thread.
    pub async fn spawn(
        &self,
        command: Command,
        confinement: Confinement,
    ) -> Result<Running, LaunchError> {
        let Confinement::Sandboxed {
            sandbox,
            network,
            trial,
        } = confinement
        else {
            kernel::can_keep()?;
            return Running::start(self.spare.take(None)?, command, None).await;
        };
        let plan = self.plan(&sandbox)?;
        let cell = self.spare.take(Some(&plan))?;
        let terms = self.terms(sandbox, network, trial, cell.control())?;
        let running = Running::start(cell, command, Some(terms)).await?;
        self.spare.renew(plan);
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
        let roots = sandbox
            .roots()
            .map_err(|error| LaunchError::step("prepare the sandbox", error))?;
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

    fn terms(
        &self,
        sandbox: Sandbox,
        network: Network,
        trial: bool,
        control: &Arc<Control>,
    ) -> Result<Arc<Terms>, LaunchError> {
        let control = Arc::clone(control);
        let on_refusal = move || {
            if trial {
                control.end(End::NeedsMore);
            }
        };
        let proxy = network.proxy(Box::new(on_refusal));
        Ok(Arc::new(Terms {
            proxy: proxy.map_err(|error| LaunchError::step("start the proxy", error))?,
            session: Arc::clone(&self.session),
            sandbox,
            network,
            trial,
        }))
    }
}

/// A command and all its descendants. Dropping it ends them.
#[derive(Debug)]
pub struct Running {
    control: Arc<Control>,
    has_ended: oneshot::Receiver<Outcome>,
    outcome: Option<Outcome>,
    /// Kept so that the last hold on the sandbox is never the confined thread's, which could not clear up.
    terms: Option<Arc<Terms>>,
}

impl Running {
    async fn start(
        cell: Cell,
        command: Command,
        terms: Option<Arc<Terms>>,
    ) -> Result<Self, LaunchError> {
        let environment = terms.as_deref().map(Terms::environment).transpose();
        let environment =
            environment.map_err(|error| LaunchError::step("prepare the sandbox", error))?;
        let bounds = Bounds::new(
            command.timeout,
            terms.as_ref().map(|terms| terms.sandbox.grant().limits),
        );
        let order = Order::new(
            &command,
            &environment.unwrap_or_default(),
            bounds.most_tasks(),
        )?;

        let ((started, has_started), (outcome, has_ended)) =
            (oneshot::channel(), oneshot::channel());
        let running = Self {
            control: Arc::clone(cell.control()),
            has_ended,
            outcome: None,
            terms: terms.clone(),
        };
        cell.run(Job {
            order,
            command,
            bounds,
            terms,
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
        let outcome = (&mut self.has_ended).await.unwrap_or_else(|_| Outcome {
            end: End::Failed("the supervisor stopped".into()),
            stragglers: false,
            cwd: None,
        });
        self.release();
        self.outcome.insert(outcome).clone()
    }

    /// Ends every process. [`Running::wait`] then returns.
    pub fn stop(&self) {
        self.control.end(End::Stopped);
    }

    fn release(&mut self) {
        if let Some(terms) = self.terms.take() {
            terms.sandbox.finish();
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.outcome.is_none() {
            self.stop();
            self.control.await_over(PATIENCE);
            self.release();
        }
    }
}
