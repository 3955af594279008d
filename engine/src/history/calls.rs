//! Puts the records of each call back together. Calls overlap, so their records are interleaved.

use std::collections::HashMap;

use jiff::Timestamp;

use super::Error;
use super::walk::Walk;
use crate::audit::{Decided, Decider, Ended, Entry, Event, Kind, Origin, Record, Status};

/// The most calls that are tracked at once. A killed session's last call never ends, and would stay for good.
const MAX_OPEN: usize = 8192;

/// The key that joins the records of one call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CallKey {
    /// The process, the session and the call's number.
    Run(u32, String, u64),
    /// The session and the `tool_use` id. `toolgate hook` records its answer, and if the guarded
    /// agent then runs the command, another process records the same call again.
    Answer(String, String),
}

impl CallKey {
    /// The key of the call that `record` is about; `None` if it is about none.
    pub fn of(record: &Record) -> Option<Self> {
        let call = match record.event.as_ref()? {
            Event::Decision(decided) => match Self::answer(&record.origin, decided) {
                Some(answer) if is_hook_answer(decided) => return Some(answer),
                _ => decided.call,
            },
            Event::Outcome(ended) => match &ended.tool_use_id {
                Some(id) => return Some(Self::Answer(record.origin.session.clone(), id.clone())),
                None => ended.call,
            },
            Event::Policy(_) => return None,
        };
        Some(Self::Run(record.pid, record.origin.session.clone(), call))
    }

    /// The key that the hook's record of this call would have, if the call came through `hook` or `wrap`.
    pub fn answer(origin: &Origin, decided: &Decided) -> Option<Self> {
        (matches!(&*origin.interface, "hook" | "wrap") && !decided.tool_use_id.is_empty())
            .then(|| Self::Answer(origin.session.clone(), decided.tool_use_id.clone()))
    }
}

/// Whether this is the hook's answer to a guarded agent, which allows a call and names no sandbox.
/// An approver's grant of a host during a run names none either, and is told apart by `by`.
fn is_hook_answer(decided: &Decided) -> bool {
    decided.allowed && decided.sandbox.is_none() && !decided.by.is_approver()
}

/// A value for each call in progress, with the number of the record that began it.
#[derive(Debug)]
pub struct OpenCalls<T>(HashMap<CallKey, (u64, T)>);

impl<T> Default for OpenCalls<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> OpenCalls<T> {
    /// Removes a call.
    pub fn take(&mut self, key: &CallKey) -> Option<(u64, T)> {
        self.0.remove(key)
    }

    /// Adds a call. If that makes too many, evicts the older half and returns them, oldest first.
    pub fn put(&mut self, key: CallKey, seq: u64, value: T) -> Vec<T> {
        self.0.insert(key, (seq, value));
        if self.0.len() < MAX_OPEN {
            return Vec::new();
        }
        let mut seqs: Vec<_> = self.0.values().map(|(seq, _)| *seq).collect();
        let median = *seqs.select_nth_unstable(MAX_OPEN / 2).1;
        let oldest = self.0.extract_if(|_, (seq, _)| *seq <= median);
        in_order(oldest.map(|(_, entry)| entry))
    }
}

fn in_order<T>(entries: impl Iterator<Item = (u64, T)>) -> Vec<T> {
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|(seq, _)| *seq);
    entries.into_iter().map(|(_, value)| value).collect()
}

/// All that the log says about one call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// The number of its first record.
    pub seq: u64,
    /// When it was first decided.
    pub time: Timestamp,
    /// The account that made it.
    pub user: String,
    /// The session that made it.
    pub origin: Origin,
    /// What was first decided.
    pub first: Decided,
    /// The decision after a trial that needed more.
    pub retried: Option<Decided>,
    /// Requests that it made while it ran.
    pub requests: Vec<Decided>,
    /// How its last run ended, unless it never ran or toolgate was killed first.
    pub outcome: Option<Ended>,
}

impl Call {
    /// The decision on which it last ran, or was refused.
    pub fn ruling(&self) -> &Decided {
        self.retried.as_ref().unwrap_or(&self.first)
    }

    /// Every decision about it.
    pub fn decisions(&self) -> impl Iterator<Item = &Decided> {
        std::iter::once(&self.first)
            .chain(&self.retried)
            .chain(&self.requests)
    }

    /// Whether it asked to run with no sandbox.
    pub fn is_escape(&self) -> bool {
        self.first.kind == Kind::Unsandboxed
    }

    /// Whether it was permitted. A call left to the guarded agent's own rules counts only if it has an outcome.
    pub fn was_permitted(&self) -> bool {
        let ruling = self.ruling();
        match &self.outcome {
            Some(ended) => ended.status != Status::NeedsMore,
            None => ruling.allowed && ruling.by != Decider::Client,
        }
    }

    /// Adds a later decision, and says whether the call is over.
    fn decide(&mut self, decided: Decided) -> bool {
        if self.outcome.is_none() {
            self.requests.push(decided);
            return false;
        }
        // An open call with an outcome is a trial that needed more, and this decides its second run.
        let is_denied = !decided.allowed;
        if !is_denied {
            self.outcome = None;
        }
        self.retried = Some(decided);
        is_denied
    }
}

/// Visits each call of a log when its last record has been read. `note` sees every record first.
pub fn each_call<E: From<Error>>(
    walk: &mut Walk,
    mut note: impl FnMut(&Entry<'_>),
    mut visit: impl FnMut(Call) -> Result<(), E>,
) -> Result<(), E> {
    let mut open = OpenCalls::<Call>::default();
    walk.all(|entry, record| {
        note(entry);
        let Some(key) = CallKey::of(&record) else {
            return Ok(());
        };
        let (is_over, call) = match (open.take(&key), record.event) {
            (Some((_, mut call)), Some(Event::Decision(decided))) => (call.decide(decided), call),
            (Some((_, mut call)), Some(Event::Outcome(ended))) => {
                (call.outcome.insert(ended).status != Status::NeedsMore, call)
            }
            (None, Some(Event::Decision(first))) => {
                // The hook recorded this call before it ran. The run's records replace that one.
                CallKey::answer(&record.origin, &first).and_then(|answer| open.take(&answer));
                let call = Call {
                    seq: record.seq,
                    time: record.time,
                    user: record.user,
                    origin: record.origin,
                    first,
                    retried: None,
                    requests: Vec::new(),
                    outcome: None,
                };
                (!call.first.allowed, call)
            }
            _ => return Ok(()),
        };
        if is_over {
            return visit(call);
        }
        open.put(key, call.seq, call)
            .into_iter()
            .try_for_each(&mut visit)
    })?;
    in_order(open.0.into_values())
        .into_iter()
        .try_for_each(visit)
}
