//! The rules that would allow one call.

use std::ops::Range;
use std::path::Path;

use toolgate_policy::grant::PathPattern;
use toolgate_policy::{Decision, Host, Line, Part, Places, Policy, Sources, quote_word};

use super::draft::Allow;
use super::needs::{Obstacle, path_pattern};
use crate::history::past::PastCall;
use crate::{Judge, Subject};

const TOO_WIDE: Obstacle = "a rule for it would allow any code";
const SWEEPING: Obstacle = "its arguments decide what it does, and are not all written out";
/// `sed *` alone would allow any code. With these clauses it can only edit the files that it is given.
const ONLY_EDITING: &str = "printing without \"-f\"";

/// A candidate rule, in a general and an exact form.
pub struct Proposal {
    /// Allows the same work on other files.
    pub general: Allow,
    /// Allows only this call; `None` if no pattern can express that.
    pub exact: Option<Allow>,
    /// Whether the command only reads, and is named just to put its line in a wider sandbox.
    pub only_reads: bool,
}

/// The rules that `past` needs besides those of `base`.
pub fn propose(past: &PastCall, base: &Judge) -> Result<Vec<Proposal>, Obstacle> {
    // The name goes into the policy as it is, where `*` would be a wildcard.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    if !past.tool.chars().all(is_plain) {
        return Err("no rule can name its tool");
    }
    if past.tool == "TaskInput" {
        return Err(TOO_WIDE);
    }
    let places = base.policy().places();
    let allow = |pattern| Allow {
        tool: past.tool.clone(),
        pattern,
        clauses: None,
    };
    let ruling = past.ruling(base);
    let (general, exact) = match ruling.map_err(|_| "its path cannot be resolved")?.subject {
        Subject::Line { text, .. } => return for_line(&text, &past.cwd, base.policy()),
        Subject::Path { path, .. } => (
            Some(paths_like(&path, places)),
            Some(path_pattern(&path, places)),
        ),
        Subject::Host { host, port } => {
            let host = Host::parse(&host).ok_or("no rule can name its host")?;
            let exact = format!("{host}:{port}");
            let is_web = matches!(port, 80 | 443) && !host.is_loopback();
            let general = is_web.then(|| host.to_string());
            (general.or(Some(exact.clone())), Some(exact))
        }
        Subject::None => (None, None),
    };
    Ok(vec![Proposal {
        general: allow(general),
        exact: exact.map(Some).map(allow),
        only_reads: false,
    }])
}

/// The general pattern for a path: everything in its folder. In the workspace's root, where that would be
/// everything, it is the files with the same extension. Outside the workspace it is the file alone.
fn paths_like(path: &Path, places: &Places) -> String {
    match (path.parent(), path.extension()) {
        (Some(folder), Some(extension)) if folder == places.workspace => {
            format!("./*.{}", PathPattern::escape(&extension.to_string_lossy()))
        }
        (Some(folder), _)
            if folder != places.workspace && folder.starts_with(&places.workspace) =>
        {
            path_pattern(folder, places) + "/**"
        }
        _ => path_pattern(path, places),
    }
}

fn for_line(text: &str, cwd: &Path, base: &Policy) -> Result<Vec<Proposal>, Obstacle> {
    let parts = base.explain(text, cwd).parts;
    let line = Line::parse(text);
    let is_sed = |part: &Part| {
        let mut commands = line.commands();
        part.is_unmatched && commands.any(|it| it.span() == part.span && it.name() == Some("sed"))
    };
    let mut chosen: Vec<_> = parts
        .iter()
        .filter(|part| part.pattern.is_some() || is_sed(part))
        .cloned()
        .collect();
    let only_reads = chosen.is_empty();
    if only_reads {
        if parts.iter().any(|part| part.is_unmatched) {
            return Err(TOO_WIDE);
        }
        let redirection = parts.iter().find(|part| part.decision != Decision::Allow);
        chosen.push(command_to_allow(text, cwd, redirection, base.places()).ok_or(TOO_WIDE)?);
    }
    let allow = |pattern, clauses| Allow {
        tool: "Bash".to_owned(),
        pattern: Some(pattern),
        clauses,
    };
    let proposal = |part: Part| -> Result<Proposal, Obstacle> {
        let exact = exactly(&line, &part.span).map(|pattern| allow(pattern, None));
        let general = match part.pattern {
            _ if part.is_sweeping => exact.clone().ok_or(SWEEPING)?,
            Some(pattern) => allow(pattern, None),
            None => allow("sed *".to_owned(), Some(ONLY_EDITING)),
        };
        Ok(Proposal {
            general,
            exact,
            only_reads,
        })
    };
    chosen.into_iter().map(proposal).collect()
}

/// Picks the command that a rule should name when every command on the line only reads, but a
/// redirection or a grant needs a wider sandbox. That is the redirected command, or else the first.
fn command_to_allow(
    text: &str,
    cwd: &Path,
    redirection: Option<&Part>,
    places: &Places,
) -> Option<Part> {
    let without_rules = Policy::load(&Sources::single("", places.clone())).ok()?;
    let parts = without_rules.explain(text, cwd).parts.into_iter();
    let mut commands =
        parts.filter(|part| part.is_unmatched && part.pattern.as_deref() != Some("cd *"));
    let command_to_allow = match redirection {
        Some(redirection) => commands.rfind(|part| part.span.start <= redirection.span.start),
        None => commands.next(),
    };
    command_to_allow.filter(|part| part.pattern.is_some())
}

/// The pattern that matches only the command at `span`, if all of its words are known.
fn exactly(line: &Line, span: &Range<usize>) -> Option<String> {
    // Commands inside a quoted script share its span, and cannot be told apart by it.
    let mut commands = line.commands().filter(|command| command.span() == *span);
    let command = commands.next().filter(|_| commands.next().is_none())?;
    let words = command
        .words()
        .iter()
        .map(|it| it.literal().map(quote_word));
    Some(words.collect::<Option<Vec<_>>>()?.join(" "))
}
