//! Reduces a log to what a report shows, in bounded memory.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use jiff::Timestamp;
use minijinja::{Value, context};
use serde::Serialize;
use toolgate_policy::Decision;

use crate::audit::{Decided, Decider, Status, mask, mask_json};
use crate::history::calls::Call;
use crate::history::words;
use crate::visible_lines;

/// The most names that one tally tells apart.
const MAX_NAMES: usize = 100_000;
const MAX_BARS: i64 = 120;

/// How much a format has room for.
#[derive(Clone, Copy)]
pub struct Limits {
    pub calls: usize,
    /// The most rows in the lists of escapes and denials, and in each tally.
    pub rows: usize,
    /// The most lines of detail about one call.
    pub details: usize,
    pub characters: usize,
}

impl Limits {
    /// Masks, shortens and escapes `text`. Masking comes first, since a cut token might not be recognized.
    pub fn fit(&self, text: &str) -> String {
        visible_lines(&words::shortened(&mask(text), self.characters)).into_owned()
    }
}

/// One call, ready to print.
#[derive(Serialize)]
pub struct Row {
    seq: u64,
    time: String,
    session: String,
    who: String,
    result: &'static str,
    /// The class that styles and filters it.
    kind: &'static str,
    tool: String,
    subject: String,
    terms: String,
    /// Why it was denied, if it was.
    reason: Option<String>,
    ending: Option<String>,
    details: Vec<(&'static str, String)>,
}

/// The latest calls of some kind.
#[derive(Default)]
struct Latest {
    total: u64,
    calls: BTreeMap<u64, Call>,
}

impl Latest {
    fn add(&mut self, call: Call, limit: usize) {
        self.total += 1;
        self.calls.insert(call.seq, call);
        if self.calls.len() > limit {
            self.calls.pop_first();
        }
    }

    fn excerpt(self, limits: &Limits) -> Value {
        let rows = self.calls.into_values().map(|call| row(call, limits));
        context! { total => self.total, rows => rows.collect::<Vec<_>>() }
    }
}

/// How often each name came up, and how often it was refused.
#[derive(Default)]
struct Tally(HashMap<String, (u64, u64)>);

impl Tally {
    fn add(&mut self, name: &str, was_refused: bool) {
        if self.0.len() < MAX_NAMES || self.0.contains_key(name) {
            let (times, refused) = self.0.entry(name.to_owned()).or_default();
            *times += 1;
            *refused += u64::from(was_refused);
        }
    }

    fn excerpt(self, limits: &Limits) -> Value {
        let mut all: Vec<_> = self.0.into_iter().collect();
        all.sort_by(|(a, a_counts), (b, b_counts)| b_counts.cmp(a_counts).then_with(|| a.cmp(b)));
        let rows = all.iter().take(limits.rows);
        let rows = rows
            .map(|(name, (times, refused))| context! { name => limits.fit(name), times, refused });
        context! { total => all.len(), rows => rows.collect::<Value>() }
    }
}

/// Calls over time. The buckets double in length whenever there are too many.
#[derive(Default)]
struct Activity {
    /// Each bucket spans `2^scale` milliseconds.
    scale: u32,
    buckets: BTreeMap<i64, Bar>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Bar {
    calls: u64,
    flagged: u64,
}

impl Activity {
    fn add(&mut self, time: Timestamp, is_flagged: bool) {
        let (at, flagged) = (time.as_millisecond() >> self.scale, is_flagged.into());
        self.put(at, Bar { calls: 1, flagged });
        while self.span().end - self.span().start > MAX_BARS {
            self.scale += 1;
            for (at, bar) in std::mem::take(&mut self.buckets) {
                self.put(at >> 1, bar);
            }
        }
    }

    fn put(&mut self, at: i64, more: Bar) {
        let bar = self.buckets.entry(at).or_default();
        bar.calls += more.calls;
        bar.flagged += more.flagged;
    }

    fn span(&self) -> std::ops::Range<i64> {
        let first = self.buckets.first_key_value().map_or(0, |(at, _)| *at);
        first..self.buckets.last_key_value().map_or(0, |(at, _)| at + 1)
    }

    fn bars(&self) -> Vec<Bar> {
        self.span()
            .map(|at| self.buckets.get(&at).copied().unwrap_or_default())
            .collect()
    }
}

/// The calls seen so far.
#[derive(Default)]
pub struct Collected {
    period: Option<(Timestamp, Timestamp)>,
    sessions: HashSet<String>,
    activity: Activity,
    timeline: Latest,
    escapes: Latest,
    denials: Latest,
    asked: u64,
    prompts: Tally,
    refusals: Tally,
    files: Tally,
    hosts: Tally,
}

impl Collected {
    pub fn add(&mut self, call: Call, limits: &Limits) {
        let (first, last) = self.period.unwrap_or((call.time, call.time));
        self.period = Some((first.min(call.time), last.max(call.time)));
        if self.sessions.len() < MAX_NAMES {
            self.sessions.insert(call.origin.session.clone());
        }
        for decided in call.decisions().filter(|decided| needed_a_person(decided)) {
            self.asked += 1;
            let no_rule = || format!("no rule for {}", decided.tool);
            let rule = decided.rule.clone().unwrap_or_else(no_rule);
            self.prompts.add(&rule, !decided.allowed);
        }
        if let Some(ended) = &call.outcome {
            words::changed(ended).for_each(|path| self.files.add(path, false));
            for to in &ended.connections {
                self.hosts.add(&to.target, !to.allowed);
            }
            // A trial that was stopped for needing more went on to ask, so it counts as a prompt.
            if ended.status != Status::NeedsMore {
                for refusal in &ended.refused {
                    self.refusals.add(&refusal.to_string(), true);
                }
            }
        }
        let is_denied = call.decisions().any(|decided| !decided.allowed);
        self.activity.add(call.time, is_denied || call.is_escape());
        if is_denied {
            self.denials.add(call.clone(), limits.rows);
        } else if call.is_escape() {
            self.escapes.add(call.clone(), limits.rows);
        }
        self.timeline.add(call, limits.calls);
    }

    /// What the templates are given. Every text in it is masked and free of control characters.
    pub fn summary(self, limits: &Limits) -> Value {
        context! {
            period => self.period.map(|(first, last)| (utc(first), utc(last))),
            sessions => self.sessions.len(),
            bars => self.activity.bars(),
            timeline => self.timeline.excerpt(limits),
            escapes => self.escapes.excerpt(limits),
            denials => self.denials.excerpt(limits),
            asked => self.asked,
            prompts => self.prompts.excerpt(limits),
            refusals => self.refusals.excerpt(limits),
            files => self.files.excerpt(limits),
            hosts => self.hosts.excerpt(limits),
        }
    }
}

/// Whether the policy left this to a person, whether or not there was one to ask.
fn needed_a_person(decided: &Decided) -> bool {
    matches!(
        (decided.verdict, decided.by),
        (Decision::Ask, _)
            | (_, Decider::Person | Decider::Program)
            | (Decision::Try, Decider::Engine)
    )
}

fn row(mut call: Call, limits: &Limits) -> Row {
    mask_json(&mut call.first.input);
    let ruling = call.ruling();
    let denial = call.decisions().find(|decided| !decided.allowed);
    let (ended, origin) = (call.outcome.as_ref(), &call.origin);
    let was_refused = ended.is_some_and(|ended| !ended.refused.is_empty());
    let (user, interface, cwd) = (&call.user, &origin.interface, ruling.cwd.display());
    let mut details: Vec<_> = details(&call)
        .take(limits.details + 1)
        .map(|(verb, what)| (verb, limits.fit(&what)))
        .collect();
    if let Some(extra) = details.get_mut(limits.details) {
        *extra = ("and more", "in the log".into());
    }
    Row {
        seq: call.seq,
        time: utc(call.time),
        session: crate::visible(crate::head(&call.origin.session, 8)).into(),
        who: limits.fit(&format!("{user} through {interface} in {cwd}")),
        result: words::result(ruling),
        kind: match (denial, call.is_escape()) {
            (Some(_), _) => "denied",
            (None, true) => "escape",
            (None, false) if was_refused => "refused",
            (None, false) if ruling.by.is_approver() => "approved",
            (None, false) => "allowed",
        },
        tool: limits.fit(&ruling.tool),
        subject: limits.fit(&words::subject(&call.first.tool, &call.first.input)),
        terms: limits.fit(&words::decided_by(ruling, &call.origin.workspace).to_string()),
        reason: denial.map(|decided| limits.fit(&decided.reason)),
        ending: ended.map(|ended| words::ending(ended).to_string()),
        details,
    }
}

fn details(call: &Call) -> impl Iterator<Item = (&'static str, String)> {
    let requests = call.decisions().flat_map(|decided| {
        let answer = match decided.allowed {
            true => "granted",
            false => "not granted",
        };
        words::wanted(decided).map(move |(verb, what)| (answer, format!("{verb} {what}")))
    });
    let effects = call.outcome.iter().flat_map(|ended| {
        let effects = words::effects(ended, &call.origin.workspace);
        let paths = ended.programs.iter().map(Path::new);
        let names: Vec<_> = paths.filter_map(|it| it.file_name()?.to_str()).collect();
        let started = (!ended.programs.is_empty()).then(|| ("started", names.join(" ").into()));
        effects.chain(started)
    });
    requests.chain(effects.map(|(verb, what)| (verb, what.into_owned())))
}

fn utc(time: Timestamp) -> String {
    time.strftime("%F %T").to_string()
}
