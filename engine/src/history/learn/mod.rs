//! Learns the smallest policy that would have let a log's approved work run.
//!
//! Each approved call proposes rules, a general form and an exact one. The draft is then compiled
//! and tried on the log. Where it allows a call that was denied, the general forms give way to the
//! exact ones; what it still does not allow is listed, so that the output never claims too much.

mod draft;
mod needs;
mod propose;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use toolgate_policy::{Access, Decision, Layer, Source};

use self::draft::{Allow, Draft};
use self::needs::{Needs, Obstacle};
use self::propose::{Proposal, propose};
use super::calls::{Call, each_call};
use super::past::PastCall;
use super::words::{self, count};
use super::{Error, Filter, Walk};
use crate::audit::{Decider, MASKED, Status, mask};
use crate::{Judge, Permissions, Setup, Subject, visible};

/// The most calls that one comment lists.
const MAX_LISTED: usize = 20;

const NO_RULE: Obstacle = "no safe rule covers all of it";

/// A call that was permitted, however often it was made.
struct Work {
    past: PastCall,
    needs: Result<Needs, Obstacle>,
    /// Whether it ran as a trial and needed nothing more.
    passed_trial: bool,
}

/// What the log shows, by each call's label and directory.
#[derive(Default)]
struct Evidence {
    calls: u64,
    has_failed_trials: bool,
    permitted: BTreeMap<(String, PathBuf), Work>,
    denied: BTreeMap<(String, PathBuf), PastCall>,
}

/// The text of the smallest policy that would have let the approved calls that `filter` takes run
/// in the workspace of `setup`. Comments at its end list what it leaves out or newly allows.
pub fn learn(setup: &Setup, walk: &mut Walk, filter: &Filter) -> Result<String, Error> {
    let base = compile(setup, &Draft::default())?;
    let mut evidence = Evidence::default();
    let visit = |call: Call| {
        if filter.admits_call(&call) {
            evidence.add(&call, setup, &base);
        }
        Ok(())
    };
    each_call::<Error>(walk, |_| (), visit)?;
    if walk.faults.count > 0 {
        return Err(Error::Damaged);
    }
    if evidence.calls == 0 {
        return Err(Error::NothingToLearn);
    }

    let general = compile(setup, &evidence.draft(setup, &base, &BTreeSet::new()).0)?;
    let proposals = evidence
        .denied_but_allowed(&general)
        .filter_map(|(_, past)| propose(past, &base).ok());
    let too_wide = proposals
        .flatten()
        .map(|proposal| proposal.general)
        .collect();
    let (draft, obstacles) = evidence.draft(setup, &base, &too_wide);
    let learned = compile(setup, &draft)?;

    let conflicts = evidence
        .denied_but_allowed(&learned)
        .map(|(label, _)| (label, "denied"));
    let still_asking = evidence.still_asking(&learned, &obstacles);
    Ok(format!(
        "# Learned from {}. Read it before you use it.\n{}{}{}",
        count(evidence.calls, "approved call"),
        draft.text(),
        comment("These would still need approval:", still_asking),
        comment("These would now be allowed:", conflicts),
    ))
}

impl Evidence {
    fn add(&mut self, call: &Call, setup: &Setup, base: &Judge) {
        let Some(mut past) = PastCall::of(call, setup.workspace()) else {
            return;
        };
        let escape = if call.is_escape() { "unsandboxed " } else { "" };
        let label = format!(
            "{escape}{} {}",
            past.tool,
            words::subject(&past.tool, &call.first.input)
        );
        let key = (label, past.cwd.clone());
        if !call.was_permitted() {
            // A denial for want of an approver says nothing of what the user wants.
            let ruling = call.ruling();
            if !ruling.allowed
                && matches!(
                    ruling.by,
                    Decider::Rule | Decider::Person | Decider::Program | Decider::Hook
                )
            {
                self.denied.insert(key, past);
            }
            return;
        }
        // Once its sandbox gives what it asked for, the call has no need to ask.
        if let Subject::Line { wanted, .. } = &mut past.subject {
            *wanted = Permissions::default();
        }
        self.calls += 1;
        let (ruling, status) = (call.ruling(), call.outcome.as_ref().map(|it| it.status));
        let mut passed_trial = ruling.verdict == Decision::Try && ruling.by == Decider::Rule;
        // A trial that failed does not show that `readonly` is enough for its command.
        if passed_trial && status != Some(Status::Ok) {
            self.has_failed_trials = true;
            return;
        }
        let mut needs = Needs::of(call, &base.policy().readonly());
        if let Some(earlier) = self.permitted.remove(&key) {
            passed_trial &= earlier.passed_trial;
            needs = needs.and_then(|mut needs| {
                needs.add(&earlier.needs?);
                Ok(needs)
            });
        }
        let work = Work {
            past,
            needs,
            passed_trial,
        };
        self.permitted.insert(key, work);
    }

    /// The rules for all the permitted work, and why some of it has none.
    fn draft(
        &self,
        setup: &Setup,
        base: &Judge,
        too_wide: &BTreeSet<Allow>,
    ) -> (Draft, BTreeMap<&str, Obstacle>) {
        let (mut draft, mut obstacles) = (Draft::default(), BTreeMap::new());
        draft.needs_trials = self.has_failed_trials;
        for ((label, _), work) in &self.permitted {
            match work.rules(setup, base, too_wide) {
                Ok((allows, needs)) => allows
                    .into_iter()
                    .for_each(|allow| draft.add(allow, &needs)),
                Err(obstacle) => {
                    draft.needs_trials |= work.passed_trial;
                    obstacles.insert(label.as_str(), obstacle);
                }
            }
        }
        (draft, obstacles)
    }

    fn denied_but_allowed<'a>(
        &'a self,
        judge: &'a Judge,
    ) -> impl Iterator<Item = (&'a str, &'a PastCall)> {
        let denied = self
            .denied
            .iter()
            .filter(|(key, _)| !self.permitted.contains_key(key));
        denied
            .filter(|(_, past)| is_allowed(past, judge))
            .map(|((label, _), past)| (label.as_str(), past))
    }

    fn still_asking<'a>(
        &'a self,
        learned: &'a Judge,
        obstacles: &'a BTreeMap<&str, Obstacle>,
    ) -> impl Iterator<Item = (&'a str, Obstacle)> {
        self.permitted.iter().filter_map(|((label, _), work)| {
            let ruling = work.past.ruling(learned);
            let is_settled = match ruling.map(|ruling| ruling.verdict.decision) {
                Ok(Decision::Allow) => work.needs.is_ok(),
                Ok(Decision::Try) => work.passed_trial,
                _ => false,
            };
            let obstacle = obstacles.get(label.as_str()).copied();
            (!is_settled).then(|| (label.as_str(), obstacle.unwrap_or(NO_RULE)))
        })
    }
}

impl Work {
    /// All the rules that this call needs, or none: part of a line is of no use.
    fn rules(
        &self,
        setup: &Setup,
        base: &Judge,
        too_wide: &BTreeSet<Allow>,
    ) -> Result<(Vec<Allow>, Needs), Obstacle> {
        let mut needs = self.needs.clone()?;
        match self.past.subject {
            Subject::Line { .. } | Subject::None => {}
            // The rule itself lets such a tool reach its host, and a `Read` never writes.
            Subject::Host { .. } => {
                needs = Needs {
                    workspace: true,
                    ..Needs::default()
                }
            }
            Subject::Path { access, .. } => needs.workspace = access == Access::Write,
        }
        if needs.is_built_in() && is_allowed(&self.past, base) {
            return Ok((Vec::new(), needs));
        }
        let choose = |Proposal { general, exact }| match too_wide.contains(&general) {
            true => exact.ok_or("its rule would also allow a call that was denied"),
            false => Ok(general),
        };
        let allows: Vec<Allow> = propose(&self.past, base)?
            .into_iter()
            .map(choose)
            .collect::<Result<_, _>>()?;
        let grants = needs.read.iter().chain(&needs.write).chain(&needs.net);
        let patterns = allows.iter().filter_map(|allow| allow.pattern.as_ref());
        for text in patterns.chain(grants) {
            if text.contains(MASKED)
                || mask(text) != text.as_str()
                || visible(text) != text.as_str()
            {
                return Err("its rule would hold a secret or a control character");
            }
        }
        // The rules are kept only if, compiled on their own, they do allow the call.
        let mut alone = Draft::default();
        allows
            .iter()
            .for_each(|allow| alone.add(allow.clone(), &needs));
        match compile(setup, &alone) {
            Ok(judge) if is_allowed(&self.past, &judge) => Ok((allows, needs)),
            _ => Err(NO_RULE),
        }
    }
}

fn is_allowed(past: &PastCall, judge: &Judge) -> bool {
    past.ruling(judge)
        .is_ok_and(|ruling| ruling.verdict.decision == Decision::Allow)
}

/// A draft as the only policy, in this workspace.
fn compile(setup: &Setup, draft: &Draft) -> Result<Judge, Error> {
    let mut setup = setup.clone();
    setup.sources.layers = vec![Source::new("learned", draft.text(), Layer::Trusted)];
    (setup.sources.default, setup.options.read_only) = (None, false);
    Judge::new(&setup).map_err(Error::Learned)
}

/// Lists calls under a heading, as comment lines. Empty if there are none.
fn comment<'a>(heading: &str, calls: impl Iterator<Item = (&'a str, Obstacle)>) -> String {
    let calls: BTreeSet<_> = calls.collect();
    if calls.is_empty() {
        return String::new();
    }
    let mut text = format!("\n# {heading}\n");
    for (label, why) in calls.iter().take(MAX_LISTED) {
        text += &format!(
            "#   {}  ({why})\n",
            visible(&words::shortened(&mask(label), 80))
        );
    }
    if calls.len() > MAX_LISTED {
        text += &format!("#   and {} more\n", calls.len() - MAX_LISTED);
    }
    text
}
