//! Rules that can never apply, allows that amount to "anything", and credentials that could leak.
//!
//! A command pattern is checked by making up the most general commands that it stands for and
//! putting them to the real matcher, so the lint cannot disagree with the verdicts.

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::decision::{Decision, Rule};
use crate::error::{Diagnostic, Fault};
use crate::grant::{Access, Denial, Grant, PathPattern, Ruling, SecretSource};
use crate::host::HostPattern;
use crate::line::Command;
use crate::pattern::{Choice, CommandPattern, Invocation, Matcher, Slot};
use crate::policy::Policy;
use crate::programs::Start;
use crate::rules::{CommandRule, CommandRules, Head, Targets, ToolRule};
use crate::shell::{Assignment, Content, Spread, Word};
use crate::source::statements;
use crate::syntax::{Kind, Sandbox, Setting};
use crate::tools::writes_file;
use crate::truth::Truth;

/// Patterns with more combinations of alternatives than this are not checked.
const MAX_WITNESSES: usize = 256;

/// Parts of the names of variables that hold credentials.
const CREDENTIAL_NAMES: [&str; 9] = [
    "TOKEN",
    "KEY",
    "SECRET",
    "PASS",
    "CREDENTIAL",
    "AUTH",
    "_PAT",
    "DSN",
    "DATABASE_URL",
];

/// A message, and the help that goes with it.
type Remark = (String, &'static str);

/// A rule, with a message and help.
type Finding<'p> = (&'p Rule, String, &'static str);

impl Policy {
    /// What is probably a mistake in the policy's own files, in their order.
    pub fn lint(&self) -> Vec<Diagnostic> {
        let rules = &self.compiled.rules;
        let (bash, escapes) = (&rules.bash, &rules.unsandboxed);
        let mut findings = Vec::new();
        findings.extend(bash.written().map(|it| self.dead(it, &[bash, &rules.exec])));
        findings.extend(escapes.written().map(|it| self.dead(it, &[escapes, bash])));
        for rule in &rules.tools {
            findings.extend([self.dead_tool_rule(rule), self.names_protected(rule)]);
        }
        findings.extend(bash.written().map(|rule| self.too_open(rule, false)));
        findings.extend(escapes.written().map(|rule| self.too_open(rule, true)));
        findings.extend(bash.written().map(|rule| self.leak_by_union(rule)));
        let all = [bash, escapes, &rules.exec]
            .into_iter()
            .flat_map(CommandRules::written);
        findings.extend(all.map(colon_star));
        let mut by_place = FxHashMap::default();
        for (rule, message, help) in findings.into_iter().flatten() {
            let place = (&*rule.file, rule.line);
            by_place.entry(place).or_insert((message, help));
        }
        let used = self.used_names();
        let mut found = Vec::new();
        for (file, statement) in statements(&self.compiled.files).filter(|it| !it.0.is_preset) {
            let mut fault = by_place
                .remove(&(&*file.name, statement.line))
                .map(|(message, help)| Fault::new(message, statement.span.clone()).help(help));
            if let Kind::Sandbox(Sandbox { name, .. }) = &statement.kind
                && let Some(sandbox) = self.sandbox(&file.read(name))
            {
                let at_name = |(message, help): Remark| name.fault(message).help(help);
                let misleading = self.misleading_grant(&sandbox).map(at_name);
                found.extend(misleading.map(|fault| file.diagnostic(fault)));
                fault = fault.or_else(|| leak(&sandbox).map(at_name));
            }
            if let Kind::Sandbox(Sandbox { name, .. }) | Kind::Let(Setting { key: name, .. }) =
                &statement.kind
                && !used.contains(&*file.read(name))
            {
                let unused = name.fault(format!("`{}` is never used", file.read(name)));
                fault.get_or_insert(unused.help("name it in a rule, or remove it"));
            }
            found.extend(fault.map(|fault| file.diagnostic(fault)));
        }
        found
    }

    fn used_names(&self) -> FxHashSet<String> {
        let mut names = FxHashSet::default();
        for (file, statement) in statements(&self.compiled.files) {
            let (direct, settings): (_, Vec<_>) = match &statement.kind {
                Kind::Rule(rule) => (rule.patterns.as_slice(), rule.clauses.iter().collect()),
                Kind::Sandbox(block) => {
                    let lines = block.grants.iter();
                    let parts = lines.flat_map(|it| it.terms.iter().chain([&it.setting]));
                    (std::slice::from_ref(&block.base), parts.collect())
                }
                Kind::Let(list) | Kind::Grant(list) => (list.values.as_slice(), Vec::new()),
                Kind::Program { names, .. } => (names.as_slice(), Vec::new()),
                _ => continue,
            };
            let values = settings.iter().flat_map(|setting| &setting.values);
            let bare = direct.iter().chain(values).filter(|it| !it.is_string);
            names.extend(bare.map(|token| file.read(token).into_owned()));
        }
        names
    }

    /// A `secret` or an `only` that does not do what it seems to, and what to do.
    fn misleading_grant(&self, grant: &Grant) -> Option<Remark> {
        for secret in &grant.secrets {
            let name = &secret.name;
            // A sandbox that builds on this one may be the one to grant the host.
            let sandboxes = self.compiled.sandboxes.iter();
            let holders = sandboxes.filter(|it| it.secrets.contains(secret));
            let reached: Vec<_> = holders.flat_map(|it| &it.net).collect();
            let is_reached = |host: &&HostPattern| reached.iter().any(|net| net.overlaps(host));
            if let Some(host) = secret.hosts.iter().find(|host| !is_reached(host)) {
                let message = format!("no `net` grant covers {host}, which `{name}` is for");
                return Some((message, "grant the host too"));
            } else if grant.passes_variable(name) {
                let message =
                    format!("`env` passes `{name}` on, but a command gets a dummy for a secret");
                return Some((message, "leave it out of `env`"));
            } else if let SecretSource::File(file) = &secret.source
                && grant.path(file.root(), Access::Read) == Ruling::Granted
                && !file.root().ends_with(".npmrc")
                && !file.root().ends_with(".git/config")
            {
                return Some((
                    format!("commands can read {file}, which holds the secret `{name}`"),
                    "keep it in a protected file such as `./.env`, and grant no reading of that",
                ));
            }
        }
        let limited = || grant.only.iter().map(|only| &only.host);
        let host = limited().find(|host| {
            let granted = grant.net.iter().filter(|it| it == host);
            granted.count() > limited().filter(|it| it == host).count()
        })?;
        let message =
            format!("{host} is also granted with no `only`, but the `only` still limits it");
        Some((message, "remove one of the two grants"))
    }

    /// A rule one of whose patterns is wholly excepted, or wholly caught by something stricter.
    fn dead<'p>(&self, rule: &'p CommandRule, others: &[&CommandRules]) -> Option<Finding<'p>> {
        let CommandRule { head, matcher, .. } = rule;
        let conditions = &matcher.conditions;
        let is_forbidden = |names: &Vec<_>| names.iter().all(|it| conditions.without.contains(it));
        if conditions.with.iter().any(is_forbidden) {
            let message = "this rule never applies: it needs an option that it also forbids";
            return Some((&head.rule, message.into(), "remove one of the two"));
        }
        let excepted = Matcher {
            patterns: conditions.except.clone(),
            ..Matcher::default()
        };
        let catches = |matcher: &Matcher, command: &Command| {
            matcher.catches(&Invocation::new(command, self.programs())) == Truth::Yes
        };
        let overrides = |other: &&CommandRule| {
            other.head.decision > head.decision && (rule.only_monitor || !other.only_monitor)
        };
        let stricter = |command: &Command| {
            let candidates = others.iter().flat_map(|rules| rules.candidates(command));
            let mut stricter = candidates.filter(overrides);
            Some(&stricter.find(|it| catches(&it.matcher, command))?.head)
        };
        let every = [CommandPattern::anything()];
        let (patterns, part) = match matcher.patterns.as_slice() {
            [] => (&every[..], "this rule"),
            one @ [_] => (one, "this rule"),
            several => (several, "a pattern of this rule"),
        };
        patterns.iter().find_map(|pattern| {
            let commands = witnesses(pattern, &conditions.with)?;
            if !excepted.patterns.is_empty()
                && commands.iter().all(|command| catches(&excepted, command))
            {
                let message = format!("{part} never applies: its `except` covers all of it");
                return Some((&head.rule, message, "narrow the exception"));
            }
            let others: Option<Vec<_>> = commands.iter().map(stricter).collect();
            Some(overridden(head, part, others?.first()?))
        })
    }

    fn dead_tool_rule<'p>(&self, rule: &'p ToolRule) -> Option<Finding<'p>> {
        let ToolRule { head, targets, .. } = rule;
        if head.decision == Decision::Deny {
            return None;
        }
        let stricter = |other: &&ToolRule| {
            other.head.decision > head.decision
                && other.names(&rule.tool)
                && includes(&other.targets, targets)
        };
        if let Some(other) = self.compiled.rules.tools.iter().find(stricter) {
            return Some(overridden(head, "this rule", &other.head));
        }
        let denials = &self.compiled.denials;
        let denial = match targets {
            Targets::Paths(patterns, _) if !patterns.is_empty() => {
                let writes = writes_file(&rule.tool);
                let covers = |denial: &&Denial<PathPattern>| {
                    denial.except.is_empty() && covers_paths(&denial.patterns, patterns)
                };
                let more = denials.write.iter().filter(|_| writes);
                &denials.read.iter().chain(more).find(covers)?.rule
            }
            Targets::Hosts(patterns, _) if !patterns.is_empty() => {
                let covers = |denial: &&Denial<_>| {
                    denial.except.is_empty() && covers_hosts(&denial.patterns, patterns)
                };
                &denials.net.iter().find(covers)?.rule
            }
            _ => return None,
        };
        let message = format!("this rule never applies: {denial} denies all that it matches");
        Some((&head.rule, message, "give that rule an `except`"))
    }

    /// An allow of a file tool lifts no protection: only its sandbox can.
    fn names_protected<'p>(&self, rule: &'p ToolRule) -> Option<Finding<'p>> {
        let (Decision::Allow, Targets::Paths(patterns, _)) = (rule.head.decision, &rule.targets)
        else {
            return None;
        };
        let writes = writes_file(&rule.tool);
        let access = if writes { Access::Write } else { Access::Read };
        let sandbox = self.sandbox_at(rule.head.sandbox);
        patterns.iter().find_map(|pattern| {
            let help = match self.ruling_on(sandbox, pattern.literal()?, access) {
                Ruling::Protected(_) => "run it `in` a sandbox that grants this very path",
                Ruling::Own => "nothing lifts the protection of toolgate's own files",
                _ => return None,
            };
            let message = format!("this rule never applies to {pattern}, which is protected");
            Some((&rule.head.rule, message, help))
        })
    }

    /// An allow that can run any command, either with no sandbox or in one that reaches the network.
    fn too_open<'p>(&self, rule: &'p CommandRule, escapes: bool) -> Option<Finding<'p>> {
        let CommandRule { head, matcher, .. } = rule;
        let sandbox = self.compiled.sandboxes.get(head.sandbox)?;
        let has_only = |host| sandbox.only.iter().any(|it| it.host.includes(host));
        let is_limited = sandbox.net.iter().all(has_only)
            && sandbox.sockets.is_empty()
            && sandbox.ssh.is_empty();
        if head.decision != Decision::Allow
            || matcher.conditions.printing
            || (is_limited && !escapes)
        {
            return None;
        }
        let place = match escapes {
            true => "with no sandbox".to_owned(),
            false => format!("in `{}`, which reaches the network", sandbox.name),
        };
        let patterns = matcher.patterns.iter();
        let mut commands = patterns.filter_map(|it| witnesses(it, &[])).flatten();
        let what = match commands.find(|command| self.runs_anything(command)) {
            Some(command) => {
                let name = command.name().unwrap_or("*");
                format!("`{name}` can run anything, and this allows it")
            }
            None if matcher.patterns.is_empty() => "this allows every command".to_owned(),
            None => return None,
        };
        let help = "name the script or the command that it should run, or make this an `ask`";
        Some((&head.rule, format!("{what} {place}"), help))
    }

    /// A command that two rules match gets both sandboxes, which may leak though neither does alone.
    fn leak_by_union<'p>(&self, rule: &'p CommandRule) -> Option<Finding<'p>> {
        let own = self.sandbox_at(rule.head.sandbox);
        if open_host(own).is_none() || leak(own).is_some() {
            return None;
        }
        let may_match = |a: &CommandRule, b: &CommandRule| {
            let every = [CommandPattern::anything()];
            let patterns = &b.matcher.patterns[..];
            let patterns = if patterns.is_empty() {
                &every
            } else {
                patterns
            };
            let commands = patterns
                .iter()
                .filter_map(|it| witnesses(it, &b.matcher.conditions.with));
            let catches = |it: Command| a.matcher.catches(&Invocation::new(&it, self.programs()));
            commands.flatten().any(|it| catches(it) != Truth::No)
        };
        self.compiled.rules.bash.written().find_map(|other| {
            let theirs =
                Some(self.sandbox_at(other.head.sandbox)).filter(|it| leak(it).is_none())?;
            let (message, help) = leak(&own.union(theirs))?;
            let message = format!(
                "a command that {} matches too gets both sandboxes: {message}",
                other.head.rule
            );
            (may_match(rule, other) && may_match(other, rule)).then_some((
                &rule.head.rule,
                message,
                help,
            ))
        })
    }

    /// Whether a witness has a wildcard in place of its program, or of the code or command that it runs.
    fn runs_anything(&self, command: &Command) -> bool {
        let call = Invocation::new(command, self.programs());
        let (args, program) = (call.args(), call.args().program);
        let skipped = match program.start {
            Some(Start::After(operands)) => operands,
            _ => 0,
        };
        let values = args.options.iter().filter_map(|it| it.value.as_deref());
        let operands = args.own_operands().iter().take(skipped + 1);
        let deciding = operands.map(|operand| operand.word);
        let takes_code = program.interprets || program.start.is_some() || !program.execs.is_empty();
        command.name().is_none() || (takes_code && deciding.chain(values).any(Word::may_be_option))
    }
}

/// A credential that a sandbox's commands hold, and could send anywhere.
fn leak(sandbox: &Grant) -> Option<Remark> {
    let open = open_host(sandbox)?;
    let is_credential = |name: &&String| {
        let name = name.to_uppercase();
        name.ends_with('*') || CREDENTIAL_NAMES.iter().any(|part| name.contains(part))
    };
    let mut variables = sandbox.env.iter().filter(is_credential);
    let variable = variables.find(|name| sandbox.passes_variable(name));
    let (places, denials) = (sandbox.places.clone(), sandbox.denials.clone());
    let closed = Grant::builtin(sandbox.base, places, denials);
    let is_hidden = |path: &&Path| matches!(closed.path(path, Access::Read), Ruling::Protected(_));
    let file = sandbox.lifted().map(|(path, _)| path).find(is_hidden);
    let file = file.map(|path| path.display().to_string());
    let (name, held) = (&sandbox.name, variable.cloned().or(file)?);
    Some((
        format!("`{name}` holds a credential, {held}, and its network is open: \"{open}\""),
        "name the hosts, or lend the credential with `secret … for HOST`",
    ))
}

fn open_host(sandbox: &Grant) -> Option<&HostPattern> {
    sandbox.net.iter().find(|host| host.literal().is_none())
}

/// In Claude Code a last `:*` stands for any further arguments. Here it stays within its word.
fn colon_star(rule: &CommandRule) -> Option<Finding<'_>> {
    let last_words = rule
        .matcher
        .patterns
        .iter()
        .filter_map(|it| it.arguments.last());
    let mut words = last_words
        .flat_map(Slot::choices)
        .filter(|_| rule.head.decision != Decision::Allow);
    let word = words.find_map(|it| match it.parts() {
        [.., before, last] if last.is_empty() => before.strip_suffix(':'),
        _ => None,
    })?;
    Some((
        &rule.head.rule,
        format!("`{word}:*` is Claude Code's spelling, and does not match `{word}`"),
        "write ` *` in place of `:*`; if the colon is part of the word, add ` *` after it",
    ))
}

fn overridden<'p>(head: &'p Head, part: &str, other: &Head) -> Finding<'p> {
    let Head { decision, rule, .. } = other;
    (
        &head.rule,
        format!("{part} never applies: the {decision} at {rule} covers all that it matches"),
        "deny beats ask and ask beats allow, in any order; give the stricter rule an `except`",
    )
}

fn includes(outer: &Targets, inner: &Targets) -> bool {
    match (outer, inner) {
        (Targets::Paths(outer, except), Targets::Paths(inner, _)) => {
            except.is_empty() && (outer.is_empty() || covers_paths(outer, inner))
        }
        (Targets::Hosts(outer, except), Targets::Hosts(inner, _)) => {
            except.is_empty() && (outer.is_empty() || covers_hosts(outer, inner))
        }
        (outer, _) => matches!(outer, Targets::Any),
    }
}

fn covers_paths(outer: &[PathPattern], inner: &[PathPattern]) -> bool {
    let covers = |a: &PathPattern, b: &PathPattern| a == b || a.reaches(b.root());
    !inner.is_empty() && inner.iter().all(|b| outer.iter().any(|a| covers(a, b)))
}

fn covers_hosts(outer: &[HostPattern], inner: &[HostPattern]) -> bool {
    // No pattern names port 0, so `a` matches only if it covers every port.
    let covers = |a: &HostPattern, b: &HostPattern| a == b || a.matches(&b.to_string(), 0);
    !inner.is_empty() && inner.iter().all(|b| outer.iter().any(|a| covers(a, b)))
}

/// One command for each combination of a pattern's alternatives, with unknown words for its wildcards.
fn witnesses(pattern: &CommandPattern, with: &[Vec<String>]) -> Option<Vec<Command>> {
    let words = |slot: &Slot| match slot {
        Slot::Rest => vec![Word::unknown(Spread::Many, Content::Anything, 0..0)],
        Slot::OneOf(choices) => choices.iter().map(word).collect(),
    };
    let options = with
        .iter()
        .map(|names| names.iter().map(|name| Word::new(name, 0..0)).collect());
    let (fixed, rest) = pattern
        .arguments
        .split_at(pattern.arguments.len() - usize::from(pattern.is_open_ended()));
    let columns = [pattern.program.iter().map(word).collect()]
        .into_iter()
        .chain(fixed.iter().map(words));
    let mut rows = vec![Vec::new()];
    for column in columns.chain(options).chain(rest.iter().map(words)) {
        let column: Vec<Word> = column;
        if rows.len() * column.len() > MAX_WITNESSES {
            return None;
        }
        let longer = rows
            .iter()
            .flat_map(|row| std::iter::repeat(row).zip(&column));
        let longer = longer.map(|(row, next)| [row.clone(), vec![next.clone()]].concat());
        rows = longer.collect();
    }
    let assignment =
        |(name, slot): &(String, Slot)| Some(Assignment::new(name, words(slot).pop()?));
    let assignments: Vec<_> = pattern.assignments.iter().filter_map(assignment).collect();
    let command = |words| Command {
        words,
        assignments: assignments.clone(),
        ..Command::default()
    };
    Some(rows.into_iter().map(command).collect())
}

fn word(choice: &Choice) -> Word {
    Word::new(choice.parts().join("\0"), 0..0).replacing("\0", Spread::One, Content::Anything)
}
