//! Messages that point into a policy.

use std::fmt;
use std::io;
use std::ops::Range;
use std::path::PathBuf;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// Why a path or host pattern cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct PatternError {
    /// What is wrong.
    pub message: String,
    /// What to write instead.
    pub help: Option<String>,
}

impl PatternError {
    pub(crate) fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        let (message, help) = (message.into(), Some(help.into()));
        Self { message, help }
    }
}

/// A policy that cannot be loaded. Displays as an annotated excerpt of its source.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The file is missing, too long, or not text.
    #[error("cannot read the policy {}: {cause}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// The text has a mistake.
    #[error("{0}")]
    Invalid(Box<Diagnostic>),
}

/// A remark about one place in a policy. Displays as an annotated excerpt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
    /// The name of the file.
    pub file: String,
    /// The line, counted from 1.
    pub line: usize,
    /// The lines in question.
    excerpt: String,
    /// The part of `excerpt` to underline.
    span: Range<usize>,
}

impl Diagnostic {
    pub(crate) fn new(fault: Fault, file: &str, text: &str) -> Self {
        let before = text.get(..fault.span.start).unwrap_or(text);
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let after = text.get(fault.span.end..).unwrap_or_default();
        let end = text.len() - after.len() + after.find('\n').unwrap_or(after.len());
        let visible = |text: String| {
            let start: String = text.chars().take(400).collect();
            start.replace(char::is_control, "\u{fffd}")
        };
        Self {
            message: visible(fault.message),
            help: fault.help.map(visible),
            file: file.to_owned(),
            line: before.matches('\n').count() + 1,
            excerpt: text.get(start..end).unwrap_or_default().to_owned(),
            span: before.len() - start..fault.span.end.min(end) - start,
        }
    }

    /// The excerpt as a warning, with colours for a terminal.
    pub fn warning(&self) -> String {
        self.render(Level::WARNING, Renderer::styled())
    }

    fn render(&self, level: Level<'_>, renderer: Renderer) -> String {
        let snippet = Snippet::source(&self.excerpt)
            .path(&self.file)
            .line_start(self.line)
            .annotation(AnnotationKind::Primary.span(self.span.clone()));
        let help = self.help.iter().map(|help| Level::HELP.message(help));
        renderer.render(&[level
            .primary_title(&self.message)
            .element(snippet)
            .elements(help)])
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(Level::ERROR.no_name(), Renderer::plain()))
    }
}

/// A mistake in a text whose name is not known here.
#[derive(Debug)]
pub(crate) struct Fault {
    message: String,
    help: Option<String>,
    span: Range<usize>,
}

impl Fault {
    pub fn new(message: impl Into<String>, span: Range<usize>) -> Self {
        Self {
            message: message.into(),
            help: None,
            span,
        }
    }

    pub fn in_pattern(error: PatternError, span: Range<usize>) -> Self {
        Self {
            message: error.message,
            help: error.help,
            span,
        }
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Suggests the word nearest to `found` or, if none is near, lists them.
    pub fn suggest<'a>(self, found: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let mut known: Vec<_> = known.into_iter().collect();
        known.sort_unstable();
        known.dedup();
        let quoted = known.iter().map(|word| format!("`{word}`"));
        self.help(match nearest(found, known.iter().copied()) {
            Some(word) => format!("did you mean `{word}`?"),
            None => format!("write {}", one_of(quoted)),
        })
    }
}

/// The known word that `found` is probably a typo of. Case only breaks ties.
pub(crate) fn nearest<'a>(found: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let found: String = found.chars().take(64).collect();
    let distances = known.map(|word| {
        let caseless = strsim::damerau_levenshtein(&found.to_lowercase(), &word.to_lowercase());
        (caseless, strsim::damerau_levenshtein(&found, word), word)
    });
    distances
        .min()
        .filter(|(distance, _, word)| *distance <= word.len().div_ceil(3))
        .map(|(.., word)| word)
}

/// Joins alternatives as in "a, b or c".
pub(crate) fn one_of(things: impl IntoIterator<Item = impl Into<String>>) -> String {
    let mut things: Vec<String> = things.into_iter().map(Into::into).collect();
    match things.pop() {
        Some(last) if !things.is_empty() => format!("{} or {last}", things.join(", ")),
        last => last.unwrap_or_default(),
    }
}
