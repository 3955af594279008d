//! A recorded call, in the form in which a policy can judge it again.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toolgate_policy::Decision;

use super::calls::Call;
use crate::audit::Decider;
use crate::judge::FOLLOWS_JOB;
use crate::{InputError, Judge, Ruling, Subject};

/// What a policy needs to know of a recorded call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PastCall {
    pub tool: String,
    pub subject: Subject,
    pub cwd: PathBuf,
}

impl PastCall {
    /// The call as if it had been made in `workspace`. `None` if it never reached the policy.
    pub fn of(call: &Call, workspace: &Path) -> Option<Self> {
        let first = &call.first;
        // These are the user's own actions, which no policy judges.
        let is_users_own = matches!(&*first.tool, "wrap" | "undo" | "accept" | "drop");
        // Input to a job is allowed because the job's command was, and has no verdict of its own.
        let follows = first.reason == FOLLOWS_JOB;
        if is_users_own || follows || (first.verdict, first.by) == (Decision::Deny, Decider::Engine)
        {
            return None;
        }
        let mut subject = Subject::of(&first.tool, &first.input).ok()?;
        if let Subject::Path { path, .. } = &mut subject {
            *path = moved(path, &call.origin.workspace, workspace);
        }
        let cwd = moved(&first.cwd, &call.origin.workspace, workspace);
        Some(Self {
            tool: first.tool.clone(),
            subject,
            cwd,
        })
    }

    pub fn is_allowed(&self, judge: &Judge) -> bool {
        let ruling = self.ruling(judge);
        ruling.is_ok_and(|ruling| ruling.verdict.decision == Decision::Allow)
    }

    pub fn ruling(&self, judge: &Judge) -> Result<Ruling, InputError> {
        judge.rule_on(&self.tool, self.subject.clone(), &self.cwd)
    }
}

/// Where `path` would be if the folder `from` were `to`.
pub fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    let inside = path.strip_prefix(from);
    inside.map_or(path.to_owned(), |rest| to.join(rest).components().collect())
}
