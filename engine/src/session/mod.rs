//! The state that one session's calls share.

mod queue;
mod versions;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolgate_sandboxes::process::Launcher;

pub(crate) use self::queue::{Queue, Turn};
pub(crate) use self::versions::{FileVersions, MAX_WHOLE_BYTES, Version};
use crate::approval::Approver;
use crate::audit::{Amended, Amendment, Log, Origin, Respondent};
use crate::capture::OverflowFiles;
use crate::jobs::Jobs;
use crate::judge::Judge;
use crate::message::ToolUse;
use crate::redact::KnownCredentials;
use crate::setup::{Setup, SetupError};
use crate::tool::ToolList;

/// The most denials that a session keeps in memory. The log has them all.
const MAX_DENIALS: usize = 1000;

pub(crate) struct Session {
    pub(crate) shared: Arc<Shared>,
    pub(crate) tools: Arc<dyn ToolList>,
    pub(crate) cwd: Mutex<PathBuf>,
    /// How many calls have been numbered.
    pub(crate) calls: AtomicU64,
    pub(crate) queue: Queue,
    pub(crate) jobs: Jobs,
    pub(crate) file_versions: FileVersions,
    pub(crate) overflow_files: Arc<OverflowFiles>,
    /// The tasks that `Engine::shutdown` waits for.
    pub(crate) tasks: TaskTracker,
    /// Cancelled when the session ends, which cancels every call and child session.
    pub(crate) ending: CancellationToken,
    pub(crate) origin: Origin,
    pub(crate) read_only: AtomicBool,
    pub(crate) parent: Option<Arc<Session>>,
}

/// What a session shares with its subagents' sessions.
pub(crate) struct Shared {
    pub(crate) rules: RwLock<Rules>,
    pub(crate) log: Log,
    pub(crate) launcher: Launcher,
    pub(crate) approver: Option<Arc<dyn Approver>>,
    pub(crate) move_slow_commands: bool,
    /// The conversation's file, which hooks get as `transcript_path`.
    pub(crate) transcript: PathBuf,
    pub(crate) denials: Mutex<Vec<Denial>>,
    pub(crate) credentials: Arc<KnownCredentials>,
}

/// The policy in force, and what it was made from. "Always allow" replaces both.
pub(crate) struct Rules {
    pub(crate) setup: Arc<Setup>,
    pub(crate) judge: Judge,
}

/// A call that was not permitted, or that its sandbox refused something.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Denial {
    /// The call, with file contents replaced by their digests.
    pub request: ToolUse,
    /// Why.
    pub reason: String,
    /// The deciding rule, as `file:line`.
    pub rule: Option<String>,
}

impl Session {
    pub(crate) fn workspace(&self) -> &Path {
        &self.origin.workspace
    }

    pub(crate) fn cwd(&self) -> PathBuf {
        self.cwd.lock().clone()
    }

    pub(crate) fn setup(&self) -> Arc<Setup> {
        Arc::clone(&self.shared.rules.read().setup)
    }

    pub(crate) fn judge(&self) -> Judge {
        let mut judge = self.shared.rules.read().judge.clone();
        if self.is_read_only() {
            judge.policy = judge.policy.read_only();
        }
        judge
    }

    pub(crate) fn is_read_only(&self) -> bool {
        let inherited = self.parent.as_deref().is_some_and(Self::is_read_only);
        inherited || self.read_only.load(Ordering::SeqCst)
    }

    pub(crate) fn note_denial(&self, denial: Denial) {
        let mut denials = self.shared.denials.lock();
        // A host that the approver refuses is reported twice: as a denial, then as the sandbox's refusal.
        let is_repeat = denials
            .last()
            .is_some_and(|last| last.request == denial.request);
        if denials.len() < MAX_DENIALS && !is_repeat {
            denials.push(denial);
        }
    }

    /// Logs an "always" rule, saves it, and puts it in force, in that order. Returns the file that it
    /// was saved in.
    pub(crate) fn save_rule(
        &self,
        rule: &str,
        share: bool,
        approver: &Respondent,
    ) -> Result<PathBuf, SetupError> {
        let mut rules = self.shared.rules.write();
        let addition = rules.setup.add_rule(rule, share)?;
        let (setup, file) = (addition.setup.clone(), addition.path.clone());
        let policy = setup.policy()?;
        let amended = Amended {
            files: vec![file.display().to_string()],
            saved: Some(rule.to_owned()),
            ..Amended::new(Amendment::Always, approver.clone())
        };
        setup.record(&self.shared.log, &self.origin, amended, Some(&policy))?;
        addition.save()?;
        rules.judge.policy = policy;
        rules.setup = Arc::new(setup);
        Ok(file)
    }
}
