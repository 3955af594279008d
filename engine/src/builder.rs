//! Starting a session, or a narrower one inside another.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::RwLock;
use toolgate_sandboxes::process::{Launcher, LauncherOptions};

use crate::audit::{Log, Origin};
use crate::engine::{Family, Rules};
use crate::toolbox::Toolbox;
use crate::{Approver, Engine, Judge, Setup, SetupError, Tool, tools};

/// Chooses how an [`Engine`] meets its host.
#[must_use]
pub struct Builder {
    setup: Setup,
    interface: String,
    session: Option<String>,
    earlier_calls: u64,
    approver: Option<Arc<dyn Approver>>,
    toolbox: Toolbox,
    move_slow_commands: bool,
}

/// How a child session is narrower than its parent.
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
        }
    }

    /// A session for a subagent: the same policy, approver and log, which names this session as its
    /// parent; its own jobs and working directory. It ends when this one does.
    pub fn child(&self, narrowing: &Narrowing) -> Result<Self, SetupError> {
        let origin = Origin {
            session: new_session_id()?,
            parent: Some(self.id().to_owned()),
            ..self.origin().clone()
        };
        let mut toolbox = self.session.toolbox.read().clone();
        if let Some(names) = &narrowing.tools {
            toolbox.restrict(names);
        }
        let family = Arc::clone(&self.session.family);
        let child = Self::start(family, origin, toolbox, self.cwd(), Some(self));
        child.set_read_only(narrowing.read_only);
        Ok(child)
    }
}

impl Builder {
    /// Names the way in, for the log.
    pub fn interface(mut self, name: &str) -> Self {
        name.clone_into(&mut self.interface);
        self
    }

    /// Uses this session id in the log, in place of a random one.
    pub fn session(mut self, id: impl Into<String>) -> Self {
        self.session = Some(id.into());
        self
    }

    /// Numbers calls from after `count`, for a session that goes on from one with the same id.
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
    pub fn tool(mut self, tool: impl Tool) -> Self {
        self.toolbox.add(tool);
        self
    }

    /// Limits which tools exist, among those added before and after.
    pub fn only_tools(mut self, names: &[String]) -> Self {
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
        let family = Family {
            log: Log::open(&setup.log, &setup.config.audit)?,
            launcher: Launcher::new(LauncherOptions {
                tier: setup.options.tier,
                watch_reads: setup.config.sandbox.watch_reads,
                ..LauncherOptions::default()
            }),
            approver: self.approver,
            move_slow_commands: self.move_slow_commands,
            denials: Default::default(),
            rules: RwLock::new(Rules {
                setup: Arc::new(setup),
                judge,
            }),
        };
        let engine = Engine::start(Arc::new(family), origin, self.toolbox, cwd, None);
        let calls = &engine.session.calls;
        calls.store(self.earlier_calls, Ordering::Relaxed);
        Ok(engine)
    }
}

fn new_session_id() -> Result<String, SetupError> {
    let mut bytes = [0; 12];
    getrandom::fill(&mut bytes).map_err(SetupError::Random)?;
    Ok(hex::encode(bytes))
}
