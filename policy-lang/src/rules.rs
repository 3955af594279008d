//! Compiled rules, indexed so that a command meets only the few that could match it.

use std::hash::BuildHasher as _;
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::decision::{Decision, Rule};
use crate::exec::ExecMatcher;
use crate::grant::PathPattern;
use crate::host::HostPattern;
use crate::line::Command;
use crate::pattern::{Choice, CommandPattern, Invocation, Matcher, Slot};
use crate::presets;
use crate::programs::Knowledge;
use crate::shell::{Word, last_name};
use crate::source::{File, Layer};
use crate::truth::Truth;

/// The indexes of the built-in sandboxes among a policy's.
pub(crate) const READONLY: usize = 0;
pub(crate) const WORKSPACE: usize = 1;

/// What every rule has besides its patterns: its decision, and where it came from.
#[derive(Clone, Debug)]
pub(crate) struct Head {
    pub decision: Decision,
    pub layer: Layer,
    /// An index into the policy's layers.
    pub source: usize,
    /// An index into the policy's sandboxes.
    pub sandbox: usize,
    pub rule: Rule,
}

#[derive(Debug)]
pub(crate) struct CommandRule {
    pub head: Head,
    pub matcher: Matcher,
    pub only_monitor: bool,
}

/// A rule for a tool that takes no Bash line.
#[derive(Debug)]
pub(crate) struct ToolRule {
    pub head: Head,
    /// A name, in which `*` matches anything.
    pub tool: String,
    pub targets: Targets,
}

/// A rule's patterns and its exceptions. An empty list of patterns matches every target.
#[derive(Debug)]
pub(crate) enum Targets {
    Any,
    Paths(Vec<PathPattern>, Vec<PathPattern>),
    Hosts(Vec<HostPattern>, Vec<HostPattern>),
}

/// Compiles the statement at this index of a file.
type Compile = fn(&File, usize) -> Option<CommandRule>;

#[derive(Debug)]
enum Entry {
    Ready(Box<CommandRule>),
    /// A preset's statement, compiled on first use. Only allows are deferred, so a compile error fails closed.
    Deferred(
        Arc<File>,
        usize,
        Compile,
        OnceLock<Option<Box<CommandRule>>>,
    ),
}

/// What a rule is indexed by, along with its program.
#[derive(Clone, Copy, Hash)]
enum Key<'a> {
    /// A word that the command must have.
    Word(&'a str),
    /// The rule requires no particular word.
    Wordless,
    /// The rule is indexed by some `Word`. Commands with unknown words find it by this key.
    Worded,
}

#[derive(Debug, Default)]
pub(crate) struct CommandRules {
    entries: Vec<Entry>,
    /// From a key's hash to the last link of its chain. A collision only adds a rule to try.
    chains: FxHashMap<u64, usize>,
    /// An entry, and the link before it in its chain.
    links: Vec<(usize, Option<usize>)>,
    /// The rules that cannot be indexed by program: those with no pattern, or a wildcard program.
    general: Vec<usize>,
    /// The denies and asks, in ascending order for binary search.
    restrictive: Vec<usize>,
}

impl CommandRules {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The denies and asks.
    pub fn restrictions(&self) -> impl Iterator<Item = &CommandRule> {
        self.restrictive.iter().filter_map(|entry| self.get(*entry))
    }

    pub fn reserve(&mut self, rules: usize) {
        self.entries.reserve(rules);
        // A preset's rule names several programs.
        self.chains.reserve(rules + 256);
        self.links.reserve(rules * 2 + 512);
    }

    pub fn add(&mut self, rule: CommandRule) {
        let entry = self.entries.len();
        if rule.head.decision != Decision::Allow {
            self.restrictive.push(entry);
        }
        let is_specific = |it: &CommandPattern| it.program.iter().all(|c| c.exactly().is_some());
        if rule.matcher.patterns.is_empty() || !rule.matcher.patterns.iter().all(is_specific) {
            self.general.push(entry);
        }
        for pattern in &rule.matcher.patterns {
            let first = pattern.arguments.first().filter(|slot| slot.is_exact());
            let choices = first.map(Slot::choices).unwrap_or_default();
            let words = choices.iter().filter_map(Choice::exactly);
            let programs = pattern.program.iter().filter_map(Choice::exactly);
            self.index(entry, programs, words);
        }
        self.entries.push(Entry::Ready(Box::new(rule)));
    }

    /// Indexes a preset's rule by the first two words of its one pattern, without parsing it.
    pub fn defer(&mut self, file: &Arc<File>, statement: usize, compile: Compile) {
        let written = file.statements.get(statement).map(|it| file.written(it));
        let rest = written.and_then(|text| text.get(presets::DEFERRED.len()..));
        let pattern = rest.and_then(|rest| presets::split(rest, b'"').next());
        let mut words = presets::split(pattern.unwrap_or_default(), b' ');
        let programs = presets::split(words.next().unwrap_or_default(), b'|');
        let first = words.next().filter(|word| !word.contains(['*', '\'']));
        let words = first.into_iter().flat_map(|it| presets::split(it, b'|'));
        self.index(self.entries.len(), programs, words);
        let entry = Entry::Deferred(Arc::clone(file), statement, compile, OnceLock::new());
        self.entries.push(entry);
    }

    fn index<'a>(
        &mut self,
        entry: usize,
        programs: impl Iterator<Item = &'a str>,
        words: impl Iterator<Item = &'a str> + Clone,
    ) {
        // Options are not indexed, since they have other spellings; nor are long lists of
        // alternatives, which would multiply with the programs.
        let is_worded = (1..=64).contains(&words.clone().count())
            && !words.clone().any(|word| word.starts_with('-'));
        for program in programs.map(last_name) {
            if !is_worded {
                self.link(program, Key::Wordless, entry);
                continue;
            }
            for key in words.clone().map(Key::Word).chain([Key::Worded]) {
                self.link(program, key, entry);
            }
        }
    }

    fn link(&mut self, program: &str, key: Key<'_>, entry: usize) {
        let hash = FxBuildHasher.hash_one((program, key));
        let previous = self.chains.insert(hash, self.links.len());
        self.links.push((entry, previous));
    }

    fn chain(&self, program: &str, key: Key<'_>) -> impl Iterator<Item = usize> + use<'_> {
        let hash = FxBuildHasher.hash_one((program, key));
        let last = self.chains.get(&hash).and_then(|&it| self.links.get(it));
        std::iter::successors(last, |(_, previous)| self.links.get((*previous)?))
            .map(|&(entry, _)| entry)
    }

    /// The rules that may match a command, in the order in which they were loaded.
    pub fn candidates(&self, command: &Command) -> impl Iterator<Item = &CommandRule> + use<'_> {
        let mut entries = self.general.clone();
        if let Some(program) = command.name() {
            entries.extend(self.chain(program, Key::Wordless));
            if self.chain(program, Key::Worded).next().is_some() {
                self.add_by_word(program, command, &mut entries);
            }
        } else if command.doubt().is_some() || !command.words.is_empty() {
            entries.extend(&self.restrictive);
        }
        entries.sort_unstable();
        entries.dedup();
        entries.into_iter().filter_map(|entry| self.get(entry))
    }

    /// Adds the rules that are indexed by one of the command's arguments.
    fn add_by_word(&self, program: &str, command: &Command, entries: &mut Vec<usize>) {
        let mut words: Vec<_> = command.arguments().iter().map(|word| word.text()).collect();
        words.sort_unstable();
        words.dedup();
        for word in words {
            entries.extend(self.chain(program, Key::Word(word)));
        }
        // An unknown word never matches an allow's exact word, but it may match a deny's or an ask's.
        let is_unknown = |word: &Word| word.literal().is_none();
        if !self.restrictive.is_empty() && command.arguments().iter().any(is_unknown) {
            let worded = self.chain(program, Key::Worded);
            entries.extend(worded.filter(|entry| self.restrictive.binary_search(entry).is_ok()));
        }
    }

    /// Whether a deny or an ask has a pattern for a program of this name.
    pub fn restricts(&self, program: &str) -> bool {
        let indexed = [Key::Wordless, Key::Worded].map(|key| self.chain(program, key));
        let is_it =
            |it: &Choice| it.matches(program) || it.exactly().map(last_name) == Some(program);
        let general = self.general.iter().copied();
        let entries = indexed.into_iter().flatten().chain(general);
        entries
            .filter(|entry| self.restrictive.binary_search(entry).is_ok())
            .filter_map(|entry| self.get(entry))
            .flat_map(|rule| &rule.matcher.patterns)
            .any(|pattern| pattern.program.iter().any(is_it))
    }

    /// Every rule.
    pub fn all(&self) -> impl Iterator<Item = &CommandRule> {
        (0..self.entries.len()).filter_map(|entry| self.get(entry))
    }

    /// Every rule but the allows of presets.
    pub fn written(&self) -> impl Iterator<Item = &CommandRule> {
        self.entries.iter().filter_map(|entry| match entry {
            Entry::Ready(rule) => Some(&**rule),
            Entry::Deferred(..) => None,
        })
    }

    fn get(&self, entry: usize) -> Option<&CommandRule> {
        match self.entries.get(entry)? {
            Entry::Ready(rule) => Some(rule),
            Entry::Deferred(file, statement, compile, compiled) => compiled
                .get_or_init(|| compile(file, *statement).map(Box::new))
                .as_deref(),
        }
    }
}

/// A `deny exec` rule is tried with all `program` blocks, and with only those that its own layer trusts.
impl ExecMatcher for (Arc<CommandRules>, Arc<Knowledge>) {
    fn denial(&self, argv: &mut dyn Iterator<Item = &str>) -> Option<&Rule> {
        let (rules, knowledge) = self;
        let command = Command::new(argv.map(|word| Word::new(word, 0..0)).collect(), 0..0);
        let call = Invocation::new(&command, &knowledge.all);
        let caught = |rule: &&CommandRule| {
            let own = knowledge.of(rule.head.source);
            let own = own.map(|programs| Invocation::new(&command, programs));
            own.iter()
                .chain([&call])
                .any(|it| rule.matcher.catches(it) != Truth::No)
        };
        Some(&rules.candidates(&command).find(caught)?.head.rule)
    }
}
