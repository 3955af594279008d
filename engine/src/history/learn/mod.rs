//! Learns the smallest policy that would have let a log's approved work run.
//!
//! Each approved call proposes rules, in a general form and an exact one. The draft is then
//! compiled and tried on the log. Where it allows a call that was denied, the exact forms replace
//! the general ones. Approved calls that it still does not allow are listed in a comment.

mod draft;
mod evidence;
mod needs;
mod propose;

use std::collections::{BTreeSet, HashMap};

use toolgate_policy::{Access, Decision, Layer, Rule, Source};

use self::draft::{Allow, Draft};
use self::evidence::{Evidence, Work};
use self::needs::{Needs, Obstacle};
use self::propose::{Proposal, propose};
use super::calls::{Call, each_call};
use super::past::PastCall;
use super::spool::Counter;
use super::{Error, Filter, Walk, words};
use crate::audit::{MASKED, mask};
use crate::text::count;
use crate::{Judge, Setup, Subject, visible};

/// The most calls that one comment lists.
const MAX_LISTED: usize = 20;
/// The most compiled candidate policies that are cached.
const MAX_CACHED: usize = 64;

const NO_RULE: Obstacle = "no safe rule covers all of it";
const NOT_WRITTEN_OUT: Obstacle = "it needs a grant, and its arguments are not all written out";

/// The text of the smallest policy that would have let the approved calls that `filter` takes run
/// in the workspace of `setup`. Comments at its end list what it leaves out or newly allows.
pub fn learn(setup: &Setup, walk: &mut Walk, filter: &Filter) -> Result<String, Error> {
    let base = compile(setup, &Draft::default().text())?;
    let mut evidence = Evidence::default();
    let visit = |call: Call| match filter.admits_call(&call) {
        true => evidence.add(&call, &base),
        false => Ok(()),
    };
    each_call(walk, |_| (), visit)?;
    if walk.faults.count > 0 {
        return Err(Error::Damaged);
    }
    if evidence.calls == 0 {
        return Err(Error::NothingToLearn);
    }

    let mut drafter = Drafter {
        setup,
        base: &base,
        too_wide: BTreeSet::new(),
        compiled: HashMap::new(),
    };
    // Repeat until nothing changes: narrowing one rule can uncover another that allows the same denied call.
    let (policy, learned) = loop {
        let (draft, known) = (drafter.draft(&mut evidence)?, drafter.too_wide.len());
        let learned = compile(setup, &draft.text())?;
        let listed = compile(setup, &draft.one_to_a_line())?;
        evidence.denied_but_allowed(&learned, |_, past| {
            let rules = allowing(past, &listed).into_iter();
            let allows = rules.filter_map(|rule| draft.on_line(rule.line).cloned());
            drafter.too_wide.extend(allows);
        })?;
        if drafter.too_wide.len() == known {
            break (draft.text(), learned);
        }
    };

    let mut conflicts = Comment::default();
    evidence.denied_but_allowed(&learned, |label, _| conflicts.add(label, "denied"))?;
    let still_asking = drafter.still_asking(&mut evidence, &learned)?;
    Ok(format!(
        "# Learned from {}. Read it before you use it.\n{policy}{}{}",
        count(evidence.calls, "approved call"),
        still_asking.under("These would still need approval:"),
        conflicts.under("These would now be allowed:"),
    ))
}

/// The rules of `judge` that decide a call, or any command of its line.
fn allowing(past: &PastCall, judge: &Judge) -> Vec<Rule> {
    let Subject::Line { text, .. } = &past.subject else {
        return Vec::from_iter(past.ruling(judge).ok().and_then(|it| it.verdict.rule));
    };
    let parts = judge.policy().explain(text, &past.cwd).parts;
    parts.into_iter().filter_map(|part| part.rule).collect()
}

/// Finds the rules for permitted work.
struct Drafter<'a> {
    setup: &'a Setup,
    /// The policy with no learned rule.
    base: &'a Judge,
    /// The general rules that would allow a call that was denied.
    too_wide: BTreeSet<Allow>,
    /// Policies by their text; `None` for one that does not load.
    compiled: HashMap<String, Option<Judge>>,
}

impl Drafter<'_> {
    /// A draft with the rules of every permitted call that can be given rules.
    fn draft(&mut self, evidence: &mut Evidence) -> Result<Draft, Error> {
        let mut draft = Draft::default();
        draft.needs_trials = evidence.has_failed_trials;
        for work in evidence.permitted.read()? {
            let work = work?;
            match self.rules(&work) {
                Ok((allows, needs)) => allows
                    .into_iter()
                    .for_each(|allow| draft.add(allow, &needs)),
                Err(_) => draft.needs_trials |= work.passed_trial,
            }
        }
        Ok(draft)
    }

    /// Lists the permitted calls that would still need approval under `learned`.
    fn still_asking(&mut self, evidence: &mut Evidence, learned: &Judge) -> Result<Comment, Error> {
        let mut comment = Comment::default();
        for work in evidence.permitted.read()? {
            let work = work?;
            let is_settled = match work.past.ruling(learned).map(|it| it.verdict.decision) {
                Ok(Decision::Allow) => work.needs.is_ok(),
                Ok(Decision::Try) => work.passed_trial,
                _ => false,
            };
            if !is_settled {
                comment.add(&work.label, self.rules(&work).err().unwrap_or(NO_RULE));
            }
        }
        Ok(comment)
    }

    /// The rules and the sandbox that allow a call, or why it gets none. A line gets rules for all
    /// of its commands or for none.
    fn rules<'w>(&mut self, work: &'w Work) -> Result<(Vec<Allow>, Needs), &'w str> {
        let mut needs = work.needs.as_ref().map_err(String::as_str)?.clone();
        match work.past.subject {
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
        if needs.is_built_in() && work.past.is_allowed(self.base) {
            return Ok((Vec::new(), needs));
        }
        let proposals = propose(&work.past, self.base)?;
        let only_reads = proposals.iter().any(|it| it.only_reads);
        let is_line = matches!(work.past.subject, Subject::Line { .. });
        if only_reads && let Subject::Line { text, .. } = &work.past.subject {
            // No pattern limits a redirection, so in `workspace` even `echo hi` could write any file.
            let policy = self.base.policy();
            let files = policy.redirected_writes(text, &work.past.cwd);
            needs.write_only(&files, &policy.readonly())?;
        }
        // A command that needs a grant gets an exact rule, so that similar commands do not gain the grant.
        let needs_exact_rule = is_line && (only_reads || !needs.is_built_in());
        let choose = |Proposal { general, exact, .. }| match exact {
            exact if needs_exact_rule => exact.ok_or(NOT_WRITTEN_OUT),
            exact if self.too_wide.contains(&general) => {
                exact.ok_or("its rule would also allow a call that was denied")
            }
            _ => Ok(general),
        };
        let allows: Vec<Allow> = (proposals.into_iter().map(choose)).collect::<Result<_, _>>()?;
        let grants = needs.read.iter().chain(&needs.write).chain(&needs.net);
        let patterns = allows.iter().filter_map(|allow| allow.pattern.as_ref());
        if !patterns.chain(grants).all(|text| is_safe_to_print(text)) {
            return Err("its rule would hold a secret or a control character");
        }
        if !self.suffice_for(&work.past, &allows, &needs) {
            return Err(NO_RULE);
        }
        Ok((allows, needs))
    }

    /// Whether these rules, compiled on their own, do allow `past`.
    fn suffice_for(&mut self, past: &PastCall, allows: &[Allow], needs: &Needs) -> bool {
        let mut alone = Draft::default();
        for allow in allows {
            alone.add(allow.clone(), needs);
        }
        if self.compiled.len() >= MAX_CACHED {
            self.compiled.clear();
        }
        let compiled = self.compiled.entry(alone.text());
        let judge = compiled.or_insert_with_key(|text| compile(self.setup, text).ok());
        judge.as_ref().is_some_and(|judge| past.is_allowed(judge))
    }
}

/// Whether `text` has no secret, masked or not, and no control character.
fn is_safe_to_print(text: &str) -> bool {
    !text.contains(MASKED) && mask(text) == text && visible(text) == text
}

/// Compiles `text` as the only policy layer, in the workspace of `setup`.
fn compile(setup: &Setup, text: &str) -> Result<Judge, Error> {
    let mut setup = setup.clone();
    setup.sources.layers = vec![Source::new("learned", text.to_owned(), Layer::Trusted)];
    (setup.sources.default, setup.options.read_only) = (None, false);
    Judge::new(&setup).map_err(Error::Learned)
}

/// A list of calls, each with a reason, of which the first few are shown.
#[derive(Default)]
struct Comment {
    first: BTreeSet<(String, String)>,
    all: Counter,
}

impl Comment {
    fn add(&mut self, label: &str, why: &str) {
        self.all.add((label, why));
        self.first.insert((label.to_owned(), why.to_owned()));
        if self.first.len() > MAX_LISTED {
            self.first.pop_last();
        }
    }

    /// As comment lines under a heading. Empty if there are no calls.
    fn under(&self, heading: &str) -> String {
        if self.first.is_empty() {
            return String::new();
        }
        let mut text = format!("\n# {heading}\n");
        for (label, why) in &self.first {
            let label = words::shortened(&mask(label), 80).into_owned();
            text += &format!("#   {}  ({why})\n", visible(&label));
        }
        if self.all.distinct() > MAX_LISTED {
            text += &format!("#   and {} more\n", self.all.distinct() - MAX_LISTED);
        }
        text
    }
}
