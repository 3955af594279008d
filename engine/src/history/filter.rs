//! Choosing calls from a log.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::Deserialize;
use toolgate_policy::Decision;

use super::calls::Call;
use crate::audit::{Decided, Kind, Origin};

/// Which calls to take. Each field that is set narrows the choice, and the default takes all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Only calls made in this workspace.
    pub workspace: Option<PathBuf>,
    /// Only the session whose id starts with this, and its subagents.
    pub session: Option<String>,
    /// Only calls from this time on.
    pub since: Option<Timestamp>,
    /// Only calls before this time.
    pub until: Option<Timestamp>,
    /// Only calls of these tools.
    pub tool: Vec<String>,
    /// Only calls with one of these verdicts.
    pub verdict: Vec<Verdict>,
    /// Only calls that asked to run with no sandbox.
    pub escapes: bool,
}

/// What became of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// It was allowed in the end.
    Allow,
    /// The policy said to try it.
    Try,
    /// The policy said to ask.
    Ask,
    /// It was denied in the end.
    Deny,
}

impl Filter {
    /// Whether it takes every call.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it takes any of the call's decisions.
    pub fn admits_call(&self, call: &Call) -> bool {
        call.decisions()
            .any(|decided| self.admits(call.time, &call.origin, decided))
    }

    /// Whether it takes one decision.
    pub fn admits(&self, time: Timestamp, origin: &Origin, decided: &Decided) -> bool {
        let mut sessions = std::iter::once(&origin.session).chain(&origin.parent);
        let is_tool = |tool: &String| tool.eq_ignore_ascii_case(&decided.tool);
        let is_verdict = |verdict: &Verdict| match verdict {
            Verdict::Allow => decided.allowed,
            Verdict::Deny => !decided.allowed,
            Verdict::Try => decided.verdict == Decision::Try,
            Verdict::Ask => decided.verdict == Decision::Ask,
        };
        let is_session = |id: &String| sessions.any(|session| session.starts_with(id));
        let is_workspace = |workspace: &PathBuf| *workspace == origin.workspace;
        self.session.as_ref().is_none_or(is_session)
            && self.workspace.as_ref().is_none_or(is_workspace)
            && self.since.is_none_or(|since| time >= since)
            && self.until.is_none_or(|until| time < until)
            && (self.tool.is_empty() || self.tool.iter().any(is_tool))
            && (self.verdict.is_empty() || self.verdict.iter().any(is_verdict))
            && (!self.escapes || decided.kind == Kind::Unsandboxed)
    }
}
