//! The short rule behind "always allow".
//!
//! A rule names a program and its subcommands, never a value, since a value may be a secret.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use crate::call::{Call, Permissions, Target};
use crate::compile::Subject;
use crate::decision::Decision;
use crate::grant::{Grant, Ruling, resolve, within};
use crate::host::Host;
use crate::line::{Command, Line, Role};
use crate::pattern::{CommandPattern, Invocation, Matcher, quote_word};
use crate::policy::Policy;
use crate::shell::Word;
use crate::source::{Layer, Source};
use crate::syntax::quote_string;
use crate::verdict::Basis;

impl Policy {
    /// The short rule that would allow calls like this one.
    ///
    /// Returns `None` if the rule would hold a secret, amount to "anything", or still not allow the call.
    pub fn suggest(&self, call: &Call<'_>) -> Option<String> {
        let subject = Subject::named(call.tool)
            .filter(|subject| subject.is_tool() && !call.tool.contains('*'))?;
        let patterns = match call.target {
            Target::Line { text, cwd } => {
                let parts = self.explain(text, cwd).parts;
                if (parts.iter()).any(|part| part.is_sweeping && part.decision != Decision::Allow) {
                    return None;
                }
                let mut patterns: Vec<_> = parts.into_iter().filter_map(|it| it.pattern).collect();
                patterns.sort_unstable();
                patterns.dedup();
                return self
                    .if_it_allows(call, rule("Bash", &patterns))
                    .filter(|_| !patterns.is_empty());
            }
            _ if self.judge_tool(call).basis != Basis::Default => return None,
            Target::Path { path, .. } => {
                let Ok(relative) = path.strip_prefix(&self.places().workspace) else {
                    return self.if_it_allows(call, rule(call.tool, &[self.path_pattern(path)?]));
                };
                let folder = relative.parent().filter(|it| !it.as_os_str().is_empty());
                let name = escaped(folder.unwrap_or(relative))?;
                vec![format!("./{name}{}", folder.map_or("", |_| "/**"))]
            }
            Target::Host { host, port } => match Host::parse(host)? {
                host if matches!(port, 80 | 443) && !host.is_loopback() => vec![host.to_string()],
                host => vec![format!("{host}:{port}")],
            },
            Target::None if subject == Subject::Plain => Vec::new(),
            Target::None => return None,
        };
        self.if_it_allows(call, rule(call.tool, &patterns))
    }

    /// The statements that would give `wanted` without a prompt, and also allow `call` if it has not run yet.
    ///
    /// Returns `None` for a protected path, the home or a folder above it, or a wildcard.
    pub fn suggest_grant(
        &self,
        call: Option<&Call<'_>>,
        grant: &Arc<Grant>,
        wanted: &Permissions,
        cwd: &Path,
    ) -> Option<String> {
        let mut lines = Vec::new();
        for (text, access) in wanted.paths() {
            let path = resolve(&self.places().anchor(text.as_ref(), cwd));
            let is_ordinary = self.readonly().path(&path, access) == Ruling::Unmentioned
                && !within(&self.places().home, &path)
                && !path.starts_with(&self.places().workspace)
                && !text.contains('*');
            let pattern = self.path_pattern(&path).filter(|_| is_ordinary)?;
            let verb = access.verb();
            lines.push(format!("grant {verb} {}", quote_string(&pattern)));
        }
        for host in &wanted.net {
            (!host.contains(['*', '/'])).then_some(())?;
            lines.push(format!("grant net {}", quote_string(host)));
        }
        let extended = self.extended(&lines.join("\n"), self.default_decision().0)?;
        extended.standing_grant(grant, wanted, cwd)?;
        if let Some(call) = call {
            let decision = extended.decide(call).decision;
            let rule = extended
                .suggest(call)
                .filter(|_| decision != Decision::Allow);
            // `try` needs no rule: a trial that lacks only what `grant` statements give is rerun without a prompt.
            (rule.is_some() || decision <= Decision::Try).then_some(())?;
            lines.extend(rule);
        }
        Some(lines.join("\n"))
    }

    /// Returns `rule` if this policy, recompiled with the rule added, allows the call.
    fn if_it_allows(&self, call: &Call<'_>, rule: String) -> Option<String> {
        let extended = self.extended(&rule, Decision::Ask)?;
        (extended.decide(call).decision == Decision::Allow).then_some(rule)
    }

    fn extended(&self, text: &str, default: Decision) -> Option<Self> {
        let is_printable = !text.contains(|it: char| it.is_control() && it != '\n');
        let mut layers = self.compiled.layers.clone();
        layers.push(Source::new("suggestion", text, Layer::Trusted));
        let extended = Self::load(&self.sources(layers, default)).ok();
        extended.filter(|_| is_printable && !self.is_read_only())
    }

    /// The pattern for one path outside the workspace.
    fn path_pattern(&self, path: &Path) -> Option<String> {
        match path.strip_prefix(&self.places().home) {
            _ if within(&self.places().home, path) => None,
            Ok(rest) => Some(format!("~/{}", escaped(rest)?)),
            Err(_) => escaped(path),
        }
    }

    /// The indices of the line's `sweeping` commands, and of the wrappers that start them.
    pub(crate) fn sweeping(&self, line: &Line) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        // A wrapper comes before what it starts.
        for (index, command) in line.commands.iter().enumerate().rev() {
            let call = Invocation::new(command, self.programs());
            if found.contains(&index) || call.args().program.sweeping {
                found.insert(index);
                found.extend(command.parent.map(|parent| parent.command));
            }
        }
        found
    }

    /// The pattern for the line's command at `index`.
    pub(crate) fn pattern_for(&self, line: &Line, index: usize) -> Option<String> {
        let command = line.commands.get(index)?;
        // The pattern suggested for its wrapper already includes it.
        if let Some(parent) = command.parent
            && matches!(line.commands.get(parent.command)?.role, Role::Opaque)
        {
            return None;
        }
        let call = Invocation::new(command, self.programs());
        let pattern = match self.naming_words(line, index) {
            Some(words) => Vec::from_iter(words.into_iter().map(quote_word)).join(" ") + " *",
            // With no arguments, an interpreter runs whatever it is sent.
            None if call.args().program.interprets => return None,
            None if command.arguments().is_empty() => quote_word(command.words.first()?.literal()?),
            None => return None,
        };
        let matcher = Matcher {
            patterns: vec![CommandPattern::parse(&pattern).ok()?],
            ..Matcher::default()
        };
        matcher.allows(&call).then_some(pattern)
    }

    /// The words that say which program and subcommand this is.
    fn naming_words<'a>(&'a self, line: &'a Line, index: usize) -> Option<Vec<&'a str>> {
        let command = line.commands.get(index)?;
        // `export *` would pass any variable to every later command.
        let (name, program) = (command.name()?, command.words.first()?.literal()?);
        if matches!(name, "export" | "declare" | "typeset" | "set") {
            return None;
        }
        let call = Invocation::new(command, self.programs());
        let args = call.args();
        let is_started =
            |other: &Command| other.parent.is_some_and(|parent| parent.command == index);
        let mut words = vec![program];
        if matches!(command.role, Role::Opaque) && args.program.start.is_some() {
            let inner = index + line.commands.iter().skip(index).position(is_started)?;
            let start = line.commands.get(inner)?.parent?.argument;
            for word in args.words.get(..start)? {
                let text = word.literal()?;
                words.push((is_subcommand(text) || text == "--").then_some(text)?);
            }
            words.extend(self.naming_words(line, inner)?);
        } else if args.program.interprets || args.program.start.is_some() {
            let runs_script = args.program.interprets && args.program.script.is_none();
            words.extend(script(args.words).filter(|_| runs_script)?);
        } else {
            let leading = args.leading(|option| option.is_harmless_to(args.base));
            let mut rest = args.words.iter().skip(leading);
            let mut next = || rest.next()?.literal().filter(|text| is_subcommand(text));
            let mut path = name.to_owned();
            while self.programs().get(&path).takes_subcommand() {
                let word = next()?;
                path.extend([" ", word]);
                words.push(word);
            }
            // For an unknown program, a long first word is left out: it may be a password and not a subcommand.
            if !self.programs().knows(name) {
                words.extend(next().filter(|word| word.len() <= 10));
            }
        }
        Some(words)
    }
}

/// A path as a pattern with no wildcard.
fn escaped(path: &Path) -> Option<String> {
    path.to_str().map(crate::grant::PathPattern::escape)
}

/// What an interpreter runs: a file, or `-m module`.
fn script(arguments: &[Word]) -> Option<Vec<&str>> {
    let first = arguments.first()?.literal()?;
    if first == "-m" {
        return Some(vec![first, arguments.get(1)?.literal()?]);
    }
    let is_file = first.contains('.')
        && !first.starts_with(['-', '/', '~'])
        && !first.contains([' ', '(', '{', ';', '=']);
    is_file.then(|| vec![first])
}

fn is_subcommand(word: &str) -> bool {
    let is_plain = |next: char| next.is_ascii_lowercase() || matches!(next, '-' | ':');
    word.len() <= 20
        && word.starts_with(|it: char| it.is_ascii_lowercase())
        && word.chars().all(is_plain)
}

fn rule(tool: &str, patterns: &[String]) -> String {
    let quoted: Vec<_> = patterns.iter().map(|it| quote_string(it)).collect();
    let rule = format!("allow {tool} {}", quoted.join(", "));
    rule.trim_end().to_owned()
}
