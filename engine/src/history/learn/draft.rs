//! Learned rules, and how they are written as a short policy.

use std::collections::{BTreeMap, BTreeSet};

use toolgate_policy::quote_string;

use super::needs::Needs;

/// Patterns are wrapped onto another rule past this width.
const WIDTH: usize = 90;

/// One `allow` rule, without its sandbox.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allow {
    pub tool: String,
    pub pattern: Option<String>,
    /// Clauses that follow the pattern and narrow it, such as `without "-f"`.
    pub clauses: Option<&'static str>,
}

#[derive(Default)]
pub struct Draft {
    rules: BTreeMap<Allow, Needs>,
    /// Whether the policy needs `default try`, because some call that gets no rule ran as a trial.
    pub needs_trials: bool,
}

impl Draft {
    pub fn add(&mut self, allow: Allow, needs: &Needs) {
        self.rules.entry(allow).or_default().add(needs);
    }

    pub fn text(&self) -> String {
        let mut lines = vec!["use readonly".to_owned()];
        lines.extend(self.needs_trials.then(|| "default try".to_owned()));
        let mut groups = BTreeMap::<&Needs, Vec<&Allow>>::new();
        for (allow, needs) in &self.rules {
            if !self.is_covered(allow, needs) {
                groups.entry(needs).or_default().push(allow);
            }
        }
        let mut names = BTreeSet::new();
        for (needs, allows) in groups {
            lines.push(String::new());
            let place = match (needs.is_built_in(), needs.workspace) {
                (true, true) => String::new(),
                (true, false) => " in readonly".to_owned(),
                (false, _) => {
                    let name = fresh_name(&allows, &mut names);
                    lines.extend(sandbox(&name, needs));
                    format!(" in {name}")
                }
            };
            lines.extend(statements(&allows).into_iter().map(|rule| rule + &place));
        }
        lines.join("\n") + "\n"
    }

    /// The rules without their sandboxes, one to a line, so that a verdict's line number identifies its rule.
    pub fn one_to_a_line(&self) -> String {
        let lines = self.rules.keys().flat_map(|allow| statements(&[allow]));
        Vec::from_iter(lines).join("\n")
    }

    /// The rule on a line of [`Self::one_to_a_line`].
    pub fn on_line(&self, line: usize) -> Option<&Allow> {
        self.rules.keys().nth(line.checked_sub(1)?)
    }

    /// Whether a wider rule for the same sandbox makes this one needless.
    fn is_covered(&self, allow: &Allow, needs: &Needs) -> bool {
        let Some(pattern) = &allow.pattern else {
            return false;
        };
        let (separator, rest) = if allow.tool == "Bash" {
            (' ', " *")
        } else {
            ('/', "/**")
        };
        let ends = pattern
            .match_indices(separator)
            .map(|(at, _)| at)
            .chain([pattern.len()]);
        let wider = ends.map(|at| format!("{}{rest}", pattern.split_at(at).0));
        wider.filter(|wider| wider != pattern).any(|wider| {
            let wider = Allow {
                pattern: Some(wider),
                ..allow.clone()
            };
            self.rules.get(&wider) == Some(needs)
        })
    }
}

/// The `allow` statements, with tools that have the same patterns joined.
fn statements(allows: &[&Allow]) -> Vec<String> {
    let mut by_tool = BTreeMap::<&str, Vec<&str>>::new();
    let mut statements = Vec::new();
    for allow in allows {
        let (tool, pattern) = (&allow.tool, &allow.pattern);
        match pattern.as_deref().zip(allow.clauses) {
            Some((pattern, clauses)) => {
                statements.push(format!("allow {tool} {} {clauses}", quote_string(pattern)));
            }
            None => by_tool.entry(tool).or_default().extend(pattern.as_deref()),
        }
    }
    let mut by_patterns = BTreeMap::<Vec<&str>, Vec<&str>>::new();
    for (tool, patterns) in by_tool {
        by_patterns.entry(patterns).or_default().push(tool);
    }
    for (patterns, tools) in by_patterns {
        let opening = format!("allow {}", tools.join(", "));
        if patterns.is_empty() {
            statements.push(opening);
        } else if tools == ["Bash"] {
            statements.extend(wrapped(&opening, join_subcommands(&patterns)));
        } else {
            statements.extend(wrapped(&opening, patterns));
        }
    }
    statements.sort();
    statements
}

/// Makes `git add|commit *` of `git add *` and `git commit *`.
fn join_subcommands(patterns: &[&str]) -> BTreeSet<String> {
    let (mut joined, mut verbs) = (BTreeSet::new(), BTreeMap::<&str, Vec<&str>>::new());
    let is_letter = |c: char| c.is_alphanumeric() || "-_".contains(c);
    let is_plain =
        |word: &str| word.starts_with(char::is_alphanumeric) && word.chars().all(is_letter);
    for pattern in patterns {
        let words = pattern.strip_suffix(" *");
        match words.and_then(|words| words.rsplit_once(' ')) {
            Some((start, verb)) if is_plain(verb) && start.split(' ').all(is_plain) => {
                verbs.entry(start).or_default().push(verb);
            }
            _ => _ = joined.insert((*pattern).to_owned()),
        }
    }
    for (start, verbs) in verbs {
        joined.insert(format!("{start} {} *", verbs.join("|")));
    }
    joined
}

/// `opening` and the quoted items, on as many lines as they need.
fn wrapped(opening: &str, items: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for item in items.into_iter().map(|item| quote_string(item.as_ref())) {
        match lines.last_mut() {
            Some(line) if line.len() + item.len() < WIDTH => line.extend([", ", &item]),
            _ => lines.push(format!("{opening} {item}")),
        }
    }
    lines
}

fn sandbox(name: &str, needs: &Needs) -> Vec<String> {
    let base = match needs.workspace {
        true => "workspace",
        false => "readonly",
    };
    let mut lines = vec![format!("sandbox {name} from {base} {{")];
    for (verb, items) in [
        ("read", &needs.read),
        ("write", &needs.write),
        ("net", &needs.net),
    ] {
        lines.extend(wrapped(&format!("    {verb}"), items));
    }
    lines.extend(needs.lines.iter().map(|line| format!("    {line}")));
    lines.push("}".to_owned());
    lines
}

/// Names a sandbox after the first program or tool that runs in it.
fn fresh_name(allows: &[&Allow], taken: &mut BTreeSet<String>) -> String {
    let first = allows.first().map_or("", |allow| match &allow.pattern {
        Some(pattern) if allow.tool == "Bash" => pattern.split(' ').next().unwrap_or_default(),
        _ => &allow.tool,
    });
    let plain = first.replace(|c: char| !c.is_ascii_alphanumeric(), "");
    let stem = format!("for_{}", plain.to_lowercase());
    let mut candidates = std::iter::once(stem.clone()).chain((2..).map(|n| format!("{stem}_{n}")));
    candidates
        .find(|name| taken.insert(name.clone()))
        .unwrap_or_default()
}
