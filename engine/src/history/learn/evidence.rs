//! What a log shows of the work that was permitted, and of the calls that were denied.

use serde::{Deserialize, Serialize};
use toolgate_policy::Decision;

use super::needs::Needs;
use crate::audit::{Decider, Status};
use crate::history::calls::Call;
use crate::history::past::PastCall;
use crate::history::spool::{Counter, Spool};
use crate::history::{Error, words};
use crate::{Judge, Permissions, Subject};

/// A permitted call. Repeats of it with the same needs are stored once.
#[derive(Serialize, Deserialize)]
pub struct Work {
    pub label: String,
    pub past: PastCall,
    /// What its sandbox must give, or the reason why that must not become a rule.
    pub needs: Result<Needs, String>,
    /// Whether it ran as a trial and needed nothing more.
    pub passed_trial: bool,
}

/// The permitted and denied calls of a log, deduplicated by label and working directory.
#[derive(Default)]
pub struct Evidence {
    pub calls: u64,
    pub has_failed_trials: bool,
    pub permitted: Spool<Work>,
    denied: Spool<(String, PastCall)>,
    permitted_calls: Counter,
    /// Deduplicates `permitted` by label, directory, needs and trial result.
    variants: Counter,
    denied_calls: Counter,
}

impl Evidence {
    pub fn add(&mut self, call: &Call, base: &Judge) -> Result<(), Error> {
        let Some(mut past) = PastCall::of(call, &base.policy().places().workspace) else {
            return Ok(());
        };
        let escape = if call.is_escape() { "unsandboxed " } else { "" };
        let subject = words::subject(&past.tool, &call.first.input);
        let (label, ruling) = (format!("{escape}{} {subject}", past.tool), call.ruling());
        if !call.was_permitted() {
            // A denial for want of an approver says nothing of what the user wants.
            let was_meant = matches!(
                ruling.by,
                Decider::Rule | Decider::Person | Decider::Program | Decider::Hook
            );
            if !ruling.allowed && was_meant && self.denied_calls.add((&label, &past.cwd)) {
                self.denied.push(&(label, past))?;
            }
            return Ok(());
        }
        // The learned sandbox will hold what the call asked for, so judge the call without its request.
        if let Subject::Line { wanted, .. } = &mut past.subject {
            *wanted = Permissions::default();
        }
        self.calls += 1;
        let passed_trial = ruling.verdict == Decision::Try && ruling.by == Decider::Rule;
        // A trial that failed does not show that `readonly` is enough for its command.
        if passed_trial && call.outcome.as_ref().map(|it| it.status) != Some(Status::Ok) {
            self.has_failed_trials = true;
            return Ok(());
        }
        let needs = Needs::of(call, &base.policy().readonly()).map_err(String::from);
        self.permitted_calls.add((&label, &past.cwd));
        if !self.variants.add((&label, &past.cwd, &needs, passed_trial)) {
            return Ok(());
        }
        self.permitted.push(&Work {
            label,
            past,
            needs,
            passed_trial,
        })
    }

    /// Visits each call that was denied and never permitted, but which `judge` allows.
    pub fn denied_but_allowed(
        &mut self,
        judge: &Judge,
        mut visit: impl FnMut(&str, &PastCall),
    ) -> Result<(), Error> {
        for denied in self.denied.read()? {
            let (label, past) = denied?;
            if self.permitted_calls.count((&label, &past.cwd)) == 0 && past.is_allowed(judge) {
                visit(&label, &past);
            }
        }
        Ok(())
    }
}
