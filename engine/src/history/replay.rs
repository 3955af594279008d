//! The past calls that a policy would judge differently.

use std::collections::hash_map::{Entry, HashMap};
use std::path::Path;

use serde::Serialize;
use toolgate_policy::Decision;

use super::calls::{Call, each_call};
use super::past::PastCall;
use super::{Error, Filter, Walk, words};
use crate::{Judge, Options, Setup};

/// A call that would be judged differently.
#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// Its tool.
    pub tool: String,
    /// Its command, path or URL, neither masked nor escaped.
    pub subject: String,
    /// The verdict in the log.
    pub was: Decision,
    /// The verdict now.
    pub now: Decision,
    /// The sandbox then and now, if that is all that differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandboxes: Option<(String, String)>,
    /// The rule that decides now, as `file:line`.
    pub rule: Option<String>,
    /// Why.
    pub reason: String,
}

/// A change, and how often the log has its call.
#[derive(Debug, Serialize)]
pub struct Repeated {
    /// The first record that it applies to.
    pub seq: u64,
    /// How many calls it applies to.
    pub times: u64,
    /// The change.
    #[serde(flatten)]
    pub change: Change,
}

/// What [`replay`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Replay {
    /// How many calls were judged again.
    pub replayed: u64,
    /// Those with another verdict or sandbox, in the log's order.
    pub changes: Vec<Repeated>,
}

/// Judges the calls that `filter` takes again, under the policy of `setup`. Nothing runs.
pub fn replay(setup: &Setup, walk: &mut Walk, filter: &Filter) -> Result<Replay, Error> {
    let mut judges = HashMap::from([(setup.workspace().to_owned(), Judge::new(setup)?)]);
    let (mut replayed, mut changes) = (0, HashMap::new());
    let visit = |call: Call| {
        if !filter.admits_call(&call) {
            return Ok(());
        }
        // A workspace that is not on this machine, such as a CI runner's, is taken to be this one.
        let workspace = match call.origin.workspace.as_path() {
            recorded if recorded == setup.workspace() || recorded.is_dir() => recorded,
            _ => setup.workspace(),
        };
        let judge = match judges.entry(workspace.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(judge_in(workspace, setup)?),
        };
        if let Some(past) = PastCall::of(&call, workspace) {
            replayed += 1;
            if let Some(change) = change(&call, &past, judge) {
                changes.entry(change).or_insert((call.seq, 0)).1 += 1;
            }
        }
        Ok(())
    };
    each_call::<Error>(walk, |_| (), visit)?;
    let mut changes: Vec<_> = changes
        .into_iter()
        .map(|(change, (seq, times))| Repeated { seq, times, change })
        .collect();
    changes.sort_by_key(|repeated| repeated.seq);
    Ok(Replay { replayed, changes })
}

/// The policy of `setup`, which is the one being replayed, as it applies in another workspace.
fn judge_in(workspace: &Path, setup: &Setup) -> Result<Judge, Error> {
    let options = Options {
        workspace: Some(workspace.to_owned()),
        project: Some(setup.workspace().to_owned()),
        ..setup.options.clone()
    };
    Ok(Judge::new(&Setup::load(&options)?)?)
}

fn change(call: &Call, past: &PastCall, judge: &Judge) -> Option<Change> {
    let was = &call.first;
    let (now, sandbox, rule, reason) = match past.ruling(judge) {
        Ok(ruling) => {
            let (sandbox, verdict) = (ruling.sandbox().to_owned(), ruling.verdict);
            let rule = verdict.rule.as_ref().map(ToString::to_string);
            (verdict.decision, sandbox, rule, verdict.reason)
        }
        Err(error) => (Decision::Deny, String::new(), None, error.to_string()),
    };
    // A trial's record names `readonly`, not the sandbox that the policy had for it.
    let is_comparable = now == was.verdict && matches!(now, Decision::Allow | Decision::Ask);
    let sandboxes = was
        .sandbox
        .clone()
        .filter(|old| is_comparable && *old != sandbox)
        .map(|old| (old, sandbox));
    (now != was.verdict || sandboxes.is_some()).then(|| Change {
        tool: was.tool.clone(),
        subject: words::subject(&was.tool, &was.input).into_owned(),
        was: was.verdict,
        now,
        sandboxes,
        rule,
        reason,
    })
}
