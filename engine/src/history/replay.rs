//! The past calls that a policy would judge differently.

use std::collections::hash_map::{Entry, HashMap};
use std::path::Path;

use serde::{Deserialize, Serialize};
use toolgate_policy::Decision;

use super::calls::{Call, each_call};
use super::past::PastCall;
use super::spool::{Counter, Spool};
use super::{Error, Filter, Walk, words};
use crate::{Judge, Options, Setup};

/// A call that would be judged differently.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
#[derive(Debug, Default)]
pub struct Replay {
    /// How many calls were judged again.
    pub replayed: u64,
    /// How many of those got another verdict or sandbox.
    pub changed: u64,
    /// Each distinct change, with the sequence number of its first record.
    distinct: Spool<(u64, Change)>,
    times: Counter,
}

impl Replay {
    /// Each distinct change, in the order in which their calls first ended.
    pub fn changes(&mut self) -> Result<impl Iterator<Item = Result<Repeated, Error>>, Error> {
        let times = &self.times;
        Ok(self.distinct.read()?.map(|item| {
            let (seq, change) = item?;
            let times = times.count(&change);
            Ok(Repeated { seq, times, change })
        }))
    }
}

/// Judges the calls that `filter` takes again, under the policy of `setup`. Nothing runs.
pub fn replay(setup: &Setup, walk: &mut Walk, filter: &Filter) -> Result<Replay, Error> {
    let mut judges = HashMap::from([(setup.workspace().to_owned(), Judge::new(setup)?)]);
    let mut found = Replay::default();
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
            found.replayed += 1;
            if let Some(change) = change(&call, &past, judge) {
                found.changed += 1;
                if found.times.add(&change) {
                    found.distinct.push(&(call.seq, change))?;
                }
            }
        }
        Ok(())
    };
    each_call::<Error>(walk, |_| (), visit)?;
    Ok(found)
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
    let sandboxes = was.sandbox.clone().zip(Some(sandbox));
    let sandboxes = sandboxes.filter(|(old, new)| is_comparable && old != new);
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
