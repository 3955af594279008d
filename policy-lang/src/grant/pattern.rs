//! Sets of paths.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::case::{Case, fold};
use super::glob::Glob;
use super::paths::resolve_from;
use super::{PatternError, Places};

#[derive(Clone, Debug, PartialEq, Eq)]
enum Segment {
    /// `**`
    AnyDepth,
    Name(Glob),
}

/// A set of paths: `./x`, `~/x`, `/x` or `**/x`. Naming a directory covers what is in it. Displays as written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathPattern {
    text: String,
    /// The part before the first wildcard, resolved through the symlinks that no sandbox could have made.
    root: PathBuf,
    /// The same part as written, and resolved through every symlink, where those differ from `root`.
    aliases: Vec<PathBuf>,
    /// The components from the first wildcard on.
    segments: Vec<Segment>,
    /// `segments`, case-folded.
    folded: Vec<Segment>,
}

impl PathPattern {
    /// Reads a pattern.
    pub fn parse(text: &str, places: &Places) -> Result<Self, PatternError> {
        let (anchor, rest) = anchor(text, places)?;
        let (fixed, segments) = split(rest)?;
        let root = resolve_from(anchor, &fixed, |link| !places.is_plantable(link));
        let mut aliases = vec![
            resolve_from(anchor, &fixed, |_| false),
            resolve_from(anchor, &fixed, |_| true),
        ];
        aliases.retain(|alias| *alias != root);
        Ok(Self {
            text: text.to_owned(),
            root,
            aliases,
            folded: folded(rest, &segments),
            segments,
        })
    }

    /// Part of a path as text that [`Self::parse`] takes literally.
    pub fn escape(text: &str) -> String {
        let mut escaped = String::new();
        for next in text.chars() {
            escaped.extend(r"\*?[]{}".contains(next).then_some('\\'));
            escaped.push(next);
        }
        escaped
    }

    /// The pattern for one absolute path, whatever characters it holds. Its symlinks are not resolved.
    pub fn exact(path: &Path) -> Self {
        Self {
            text: path.display().to_string(),
            root: resolve_from(Path::new("/"), path, |_| false),
            aliases: Vec::new(),
            segments: Vec::new(),
            folded: Vec::new(),
        }
    }

    /// What the relative pattern `rest` matches in `folder`, which is taken as by [`Self::exact`].
    pub(crate) fn under(folder: &Path, rest: &str) -> Result<Self, PatternError> {
        let (fixed, segments) = split(rest)?;
        let mut pattern = Self::exact(folder);
        if !rest.is_empty() {
            pattern.text = folder.join(rest).display().to_string();
            pattern.root.extend(&fixed);
            pattern.folded = folded(rest, &segments);
            pattern.segments = segments;
        }
        Ok(pattern)
    }

    /// Whether it covers an absolute path whose symlinks are resolved. This is the test for what
    /// allows or grants: a symlink that a command could have planted does not widen it.
    pub fn matches(&self, path: &Path) -> bool {
        self.covers(&self.root, path, Case::Exact)
    }

    /// Like [`Self::matches`], but follows every symlink in the pattern, and ignores case where the
    /// file system does. This is the test for what denies or asks.
    pub fn reaches(&self, path: &Path) -> bool {
        self.reaches_as(path, Case::Exact)
            || (self.reaches_as(path, Case::Ignored) && Case::of(path) == Case::Ignored)
    }

    pub(super) fn reaches_as(&self, path: &Path, case: Case) -> bool {
        self.roots().any(|root| self.covers(root, path, case))
    }

    /// Whether `dir` is a named component on the way to its matches, as `./a/b` is for `./a/*/key`.
    pub fn passes_through(&self, dir: &Path, case: Case) -> bool {
        self.roots().any(|root| match case.beneath(dir, root) {
            None => case.beneath(root, dir).is_some(),
            Some([]) => !self.segments.is_empty(),
            Some(rest) => {
                let (segments, rest) = self.comparable(rest, case);
                (1..segments.len()).any(|len| {
                    segments.get(..len).is_some_and(|start| {
                        matches!(start.last(), Some(Segment::Name(_)))
                            && segments_match(start, &rest, true)
                    })
                })
            }
        })
    }

    /// The part before its first wildcard, both as written and with its symlinks resolved at load time.
    pub fn roots(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.root).chain(&self.aliases)
    }

    /// The path that it names, if it has no wildcard.
    pub fn literal(&self) -> Option<&Path> {
        self.segments.is_empty().then_some(&self.root)
    }

    /// The deepest directory that holds everything it covers; the path itself if it has no wildcard.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether it surely covers all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let same_wildcards = self.segments == other.segments;
        self.matches(&other.root)
            || (same_wildcards && self.root == other.root)
            || (self.segments.first() == Some(&Segment::AnyDepth)
                && other.root.starts_with(&self.root)
                && other
                    .segments
                    .ends_with(self.segments.get(1..).unwrap_or_default()))
    }

    /// Whether it covers all of [`Self::root`].
    pub fn is_whole_tree(&self) -> bool {
        self.segments.iter().all(|s| *s == Segment::AnyDepth)
    }

    fn covers(&self, root: &Path, path: &Path, case: Case) -> bool {
        case.beneath(path, root).is_some_and(|rest| {
            self.is_whole_tree() || {
                let (segments, rest) = self.comparable(rest, case);
                segments_match(segments, &rest, false)
            }
        })
    }

    /// The wildcard part, and the end of a path, in the forms that are compared.
    fn comparable<'a>(&self, rest: &'a [u8], case: Case) -> (&[Segment], Cow<'a, str>) {
        let rest = String::from_utf8_lossy(rest);
        match case {
            Case::Exact => (&self.segments, rest),
            Case::Ignored => (&self.folded, fold(&rest).into()),
        }
    }
}

/// The `segments` of `text`, folded. A range such as `[Z-a]` has no folded form, and stays as it is.
fn folded(text: &str, segments: &[Segment]) -> Vec<Segment> {
    split(&fold(text)).map_or_else(|_| segments.to_vec(), |(_, folded)| folded)
}

impl std::fmt::Display for PathPattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.text)
    }
}

/// Whether `segments` match the first names of the relative `path` or, if `whole`, all of them.
fn segments_match(segments: &[Segment], path: &str, whole: bool) -> bool {
    let (mut segments, mut names) = (segments, path.split_terminator('/'));
    let mut retry = None;
    loop {
        match segments {
            [Segment::AnyDepth, rest @ ..] => {
                segments = rest;
                retry = Some((rest, names.clone()));
            }
            [] if !whole || names.next().is_none() => return true,
            [Segment::Name(glob), rest @ ..] if names.next().is_some_and(|n| glob.matches(n)) => {
                segments = rest;
            }
            _ => {
                let Some((after_stars, skipped)) = &mut retry else {
                    return false;
                };
                if skipped.next().is_none() {
                    return false;
                }
                (segments, names) = (*after_stars, skipped.clone());
            }
        }
    }
}

/// The directory that a pattern starts from, and the text after it.
fn anchor<'a>(text: &'a str, places: &'a Places) -> Result<(&'a Path, &'a str), PatternError> {
    if text.contains('\0') {
        return Err(error("a path cannot hold a NUL character", None));
    }
    let (first, rest) = text.split_once('/').unwrap_or((text, ""));
    match first {
        "" if text.is_empty() => Err(error(
            "the path is empty",
            Some("write \"./\" for the whole workspace".into()),
        )),
        "." => Ok((&places.workspace, rest)),
        ".." => Ok((&places.workspace, text)),
        "~" => Ok((&places.home, rest)),
        "" | "**" => Ok((Path::new("/"), text)),
        "$HOME" | "${HOME}" => Err(error(
            "variables are not expanded in a path",
            Some(format!("write \"~/{rest}\"")),
        )),
        _ if first.starts_with(['~', '$']) => Err(error(
            &format!("`{first}` is not expanded in a path"),
            Some("write the path in full, from `/`".into()),
        )),
        _ => Err(error(
            "a path starts with `./`, `~/`, `/` or `**/`",
            Some(format!(
                "write \"./{text}\" for the one in the workspace, or \"**/{text}\" for any"
            )),
        )),
    }
}

/// Splits a pattern at its first component that has a wildcard.
fn split(text: &str) -> Result<(PathBuf, Vec<Segment>), PatternError> {
    let (mut fixed, mut segments) = (PathBuf::new(), Vec::new());
    for name in text.split('/').filter(|name| !matches!(*name, "" | ".")) {
        if name == "**" {
            segments.push(Segment::AnyDepth);
            continue;
        }
        if name.contains("**") {
            let help = format!(
                "write `**/{}` to match at any depth",
                name.replace("**", "*")
            );
            return Err(error("`**` stands alone between slashes", Some(help)));
        }
        let glob = Glob::parse(name).map_err(|message| {
            error(
                message,
                Some("put `\\` before a character to take it literally".into()),
            )
        })?;
        match glob.literal() {
            Some(name) if segments.is_empty() => fixed.push(name),
            Some(name) if name == ".." => return Err(error("`..` cannot follow a wildcard", None)),
            _ => segments.push(Segment::Name(glob)),
        }
    }
    Ok((fixed, segments))
}

fn error(message: &str, help: Option<String>) -> PatternError {
    PatternError {
        message: message.to_owned(),
        help,
    }
}
