//! The handle that a host holds on a session.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio_util::sync::DropGuard;
use toolgate_sandboxes::fs::{Held, HeldError};
use toolgate_sandboxes::journal::{Change, Store};
use toolgate_sandboxes::process::{LaunchError, Tier};
use toolgate_sandboxes::undo::{OnConflict, Target, Undo, UndoError};

use crate::audit::{Changed, Respondent, digest};
use crate::diff::held_diff;
use crate::hooks::Hooks;
use crate::jobs::JobSummary;
use crate::judge::Judge;
use crate::message::{Notification, ToolResult, ToolUse};
use crate::pipeline::{self, CallOptions, ClientCall, Review};
use crate::session::{Denial, Session};
use crate::setup::Setup;
use crate::subject::InputError;
use crate::tool::{Definition, ToolList};
use crate::toolbox::{Tool, Toolbox};

/// The reason that the log gives for an undo, and for settling a held change.
const ASKED_FOR: &str = "The user asked for it.";

/// One session of tool calls. Clones share it; when the last is dropped, its commands are ended.
#[derive(Clone)]
pub struct Engine {
    pub(crate) session: Arc<Session>,
    pub(crate) toolbox: Arc<Toolbox>,
    /// Ends the session when the host's last handle is dropped. Calls do not hold it, or a running job
    /// would keep its session open.
    pub(crate) _ends_session: Option<Arc<DropGuard>>,
}

/// A handle that does not keep its session open, for a tool that a host trusts with the engine. The
/// session owns its tools, so a tool that held an [`Engine`] would form a reference cycle.
#[derive(Clone, Debug)]
pub struct WeakEngine(Weak<Session>, Weak<Toolbox>);

impl WeakEngine {
    /// The engine, while it exists. The session still ends when the host drops its own handles.
    pub fn upgrade(&self) -> Option<Engine> {
        Some(Engine {
            session: self.0.upgrade()?,
            toolbox: self.1.upgrade()?,
            _ends_session: None,
        })
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Engine").field(&self.id()).finish()
    }
}

impl Engine {
    /// Sends a call through the pipeline. It must be made inside a tokio runtime, which may have one thread.
    ///
    /// The call takes its place at once, not when the future is awaited: calls that only read run
    /// side by side, and all others in the order they were made. Dropping the future cancels it.
    pub fn call(&self, request: ToolUse) -> impl Future<Output = ToolResult> + Send + use<> {
        self.call_with(request, CallOptions::default())
    }

    /// As [`Engine::call`], with options for this call alone.
    pub fn call_with(
        &self,
        request: ToolUse,
        options: CallOptions,
    ) -> impl Future<Output = ToolResult> + Send + use<> {
        pipeline::submit(&self.session, self.toolbox.clone(), request, options)
    }

    /// Denies and records a call that was too large to read. `outline` is what is known of it.
    pub fn refuse_unread(&self, outline: ToolUse, cause: &dyn Display) -> Box<ToolResult> {
        let reason = format!("The call was not read, and nothing ran: {cause}.");
        pipeline::refuse(&self.session, outline, reason)
    }

    /// Decides a call that a client will carry out, and consults the hooks. `read` says what the call
    /// acts on, and is called again if a hook rewrites the input. An error is a logged denial.
    pub async fn review(
        &self,
        request: ToolUse,
        read: impl Fn(&ToolUse) -> Result<ClientCall, InputError>,
    ) -> Result<Review, Box<ToolResult>> {
        Review::begin(&self.session, request, read).await
    }

    /// Records that the client has carried out a reviewed call, in `took`. This closes the call's
    /// change in the journal, so that later edits are not attributed to it.
    pub fn carried_out(&self, request: ToolUse, took: Duration) -> std::io::Result<()> {
        pipeline::direct::carried_out(&self.session, request, took)
    }

    /// A handle that a tool of this session can keep.
    pub fn downgrade(&self) -> WeakEngine {
        WeakEngine(Arc::downgrade(&self.session), Arc::downgrade(&self.toolbox))
    }

    /// This session's hooks.
    pub fn hooks(&self) -> Hooks {
        self.session.hooks()
    }

    /// Runs the `Notification` hooks. The engine does so itself whenever it asks the approver.
    pub async fn notify_user(&self, kind: &str, message: &str) {
        self.session.notify_user(kind, message).await;
    }

    /// The session's id, as the log has it.
    pub fn id(&self) -> &str {
        &self.session.origin.session
    }

    /// The workspace.
    pub fn workspace(&self) -> &Path {
        self.session.workspace()
    }

    /// Where the next call starts. A `cd` within the workspace carries over.
    pub fn cwd(&self) -> PathBuf {
        self.session.cwd()
    }

    /// What the session was started from, with any rule saved since.
    pub fn setup(&self) -> Arc<Setup> {
        self.session.setup()
    }

    /// The policy as it applies to this session now.
    pub fn judge(&self) -> Judge {
        self.session.judge()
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
        self.session.is_read_only()
    }

    /// The tools, as a model is told of them.
    pub fn definitions(&self) -> Vec<Definition> {
        self.toolbox.definitions()
    }

    /// Whether a tool with this name exists.
    pub fn has_tool(&self, name: &str) -> bool {
        self.toolbox.about(name).is_some()
    }

    /// Adds a tool, in place of any with its name, unless the session's list of tools leaves it out.
    pub fn add_tool(&self, tool: impl Tool) {
        self.toolbox.add(tool);
    }

    /// The names given to [`Builder::only_tools`](crate::Builder::only_tools) that no tool has.
    pub fn missing_tools(&self) -> Vec<String> {
        self.toolbox.missing()
    }

    /// The changes that calls have made in this workspace, in any session.
    pub fn journal(&self) -> Arc<Store> {
        Arc::clone(self.judge().sandboxes.journal())
    }

    /// Works out how to take `target` back. It changes nothing.
    pub fn plan_undo(&self, target: &Target, on_conflict: OnConflict) -> Result<Undo, UndoError> {
        Undo::plan(&self.judge().sandboxes, target, on_conflict)
    }

    /// Carries out and logs an undo that a person asked for. `who` names that person, if they are not
    /// this process's account. Returns the undo's own change.
    pub async fn undo(
        &self,
        who: Option<Respondent>,
        undo: Arc<Undo>,
    ) -> Result<Changed, UndoError> {
        let ids: Vec<_> = undo.changes.iter().map(|(change, _)| change.id()).collect();
        let input = serde_json::json!({ "changes": ids.join(" ") });
        let planned = Arc::clone(&undo);
        let run = move |label| planned.run(label);
        let done = pipeline::direct::act(&self.session, "undo", input, who, ASKED_FOR, run).await?;
        self.session.file_versions.forget(undo.paths());
        Ok(done)
    }

    /// Applies the held changes in `change`, or drops them if `accept` is false, on a person's word.
    /// Either is logged.
    pub async fn settle_held(&self, change: Change, accept: bool) -> Result<Changed, HeldError> {
        let (sandboxes, held) = (self.judge().sandboxes, Held::waiting_in(&change)?);
        let diff = digest(held_diff(&held, self.workspace()).as_bytes());
        let input = serde_json::json!({ "change": change.id(), "diff": diff });
        let tool = if accept { "accept" } else { "drop" };
        let settle = move |label| {
            let outcome = accept
                .then(|| sandboxes.apply_held(&held, label))
                .transpose()?;
            Held::discard(&change)?;
            Ok(outcome.unwrap_or_default())
        };
        pipeline::direct::act(&self.session, tool, input, None, ASKED_FOR, settle).await
    }

    /// The background jobs, oldest first.
    pub fn jobs(&self) -> Vec<JobSummary> {
        self.session.jobs.summaries()
    }

    /// Waits for the next notification from a background job. Cancel-safe.
    pub async fn notification(&self) -> Notification {
        self.session.jobs.next_notification().await
    }

    /// The notifications that are waiting now. A job's last one is here before [`Engine::jobs`] shows its end.
    pub fn take_notifications(&self) -> Vec<Notification> {
        self.session.jobs.take_notifications()
    }

    /// The first thousand calls that were denied or had something refused, subagents' included.
    pub fn denials(&self) -> Vec<Denial> {
        self.session.shared.denials.lock().clone()
    }

    /// Ends every call and job, and waits until their ends are in the log. Later calls are denied.
    pub async fn shutdown(&self) {
        self.session.ending.cancel();
        self.session.tasks.close();
        self.session.tasks.wait().await;
    }
}
