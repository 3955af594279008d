//! A client's `Grep` is ripgrep with no sandbox around it. Even a list of matching files gives
//! their content away bit by bit, so each file that the sandbox hides is taken out of the search.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ignore::WalkBuilder;
use ignore::overrides::{Override, OverrideBuilder};
use serde_json::Value;
use toolgate_engine::{Engine, Reader, Review};
use toolgate_policy::grant::resolve;
use toolgate_policy::tools::Operand;
use toolgate_policy::{Access, Withheld};

use super::{Client, reading};

const MAX_ENTRIES: usize = 2_000_000;
const MAX_EXCLUSIONS: usize = 500;
/// How many of the hidden paths the model is told of.
const NAMED: usize = 5;
/// Where Gemini CLI looks for ripgrep. Without one it uses programs whose filter cannot exclude.
const SYSTEM_RIPGREP: [&str; 2] = ["/usr/bin/rg", "/usr/local/bin/rg"];

/// A search that leaves the hidden files out.
pub struct FilteredSearch {
    pub input: Value,
    /// Tells the model, so that it does not take silence for absence.
    pub note: String,
}

/// The search of `review` without the files that it may not read; `None` if there are none.
pub fn without_hidden_files(
    client: Client,
    review: &Review,
    engine: &Engine,
) -> Result<Option<FilteredSearch>> {
    // A call left to the client searches its own folder, all of which the sandbox would hide.
    if review.decision().is_none() {
        return Ok(None);
    }
    let input = &review.request().input;
    let globs = input.get("glob").and_then(Value::as_str).unwrap_or("");
    let pattern = input.get("pattern").and_then(Value::as_str).unwrap_or("");
    // Gemini CLI may pass the pattern to `git grep` as an option, and one of those starts a program.
    ensure!(
        client != Client::Gemini || !pattern.starts_with('-'),
        "A pattern may not start with `-`. Write `[-]`"
    );
    let (cwd, mut hidden, mut exclusions) = (engine.cwd(), Vec::new(), BTreeSet::new());
    let places = engine.setup().sources.places.clone();
    let mut roots = Vec::new();
    for root in reading::search_roots(input, Operand::Tree)? {
        let root = places.anchor(&root, &cwd);
        // Given anything but a folder, opencode searches the folder that it is in.
        if client == Client::Opencode && !root.is_dir() {
            roots.extend(
                [resolve(&root), root.clone()]
                    .iter()
                    .filter_map(|it| it.parent().map(resolve)),
            );
        }
        roots.push(resolve(&root));
    }
    roots.dedup();
    for root in roots.into_iter().filter(|root| root.is_dir()) {
        // New processes appear there faster than they could be left out.
        ensure!(
            !root.starts_with("/proc") && root.parent().is_some(),
            "A search may not go through /proc. Search a narrower `path`, or run `rg` with Bash"
        );
        let filter = ReadFilter {
            sandbox: review.sandbox(),
            withheld: engine.judge().policy().withheld("Grep", &root),
        };
        ensure!(!filter.hides(&root), "{} may not be read", root.display());
        let mut walk = WalkBuilder::new(&root);
        // Gemini CLI may be set, or told by the model, to search what git ignores.
        walk.standard_filters(client != Client::Gemini);
        if client != Client::Gemini {
            walk.add_custom_ignore_filename(".rgignore")
                .overrides(overrides(globs, &cwd)?);
        }
        let found = hidden_under(&root, walk, &filter)?;
        let starts = [root.as_path(), &cwd, engine.workspace()];
        exclusions.extend(found.iter().map(|path| exclusion(path, &starts)));
        hidden.extend(found);
    }
    if hidden.is_empty() {
        return Ok(None);
    }
    let named = hidden.iter().take(NAMED);
    let named: Vec<_> = named.map(|path| path.to_string_lossy()).collect();
    let named = named.join(", ") + hidden.get(NAMED).map_or("", |_| ", and more");
    let exclusions = Vec::from_iter(exclusions);
    let narrowed = if client == Client::Claude {
        // Among ripgrep's globs the last one to match decides.
        let exclusions = exclusions.iter().map(|it| format!("!**/{it}"));
        Vec::from_iter(split(globs).map(String::from).chain(exclusions)).join(" ")
    } else {
        // The other clients pass ripgrep a single glob, which can choose files or exclude them, but not both.
        if passes_over(globs, &hidden) {
            return Ok(None);
        }
        let narrowed = format!("!**/{{{}}}", exclusions.join(","));
        let has_ripgrep = || SYSTEM_RIPGREP.iter().any(|it| Path::new(it).exists());
        ensure!(
            (globs.is_empty() || globs == narrowed) && (client != Client::Gemini || has_ripgrep()),
            "This search could reach what may not be read: {named}. Limit it to an ending, such as `*.rs`, or run `rg` or `grep` in the shell"
        );
        narrowed
    };
    ensure!(
        exclusions.len() <= MAX_EXCLUSIONS,
        "There are too many files there that may not be read. Search a narrower `path`, or run `rg` with Bash"
    );
    Ok(Some(FilteredSearch {
        input: super::with_field(input.clone(), "glob", narrowed),
        note: format!("toolgate left out of this search what may not be read: {named}."),
    }))
}

/// Whether `glob` selects only extensions that no hidden file has, as `src/*.{js,ts}` might. Every
/// program that reads globs agrees on such a simple one.
fn passes_over(glob: &str, hidden: &[PathBuf]) -> bool {
    let is_plain = |text: &str, signs: &str| {
        text.chars()
            .all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
    };
    let (start, last) = glob.rsplit_once('.').unwrap_or_default();
    let endings = match last.strip_prefix('{').and_then(|it| it.strip_suffix('}')) {
        Some(list) => list.split(',').collect(),
        None => vec![last],
    };
    let has_ending = |path: &Path| {
        let names = path.to_string_lossy().to_ascii_lowercase() + "/";
        endings
            .iter()
            .any(|it| names.contains(&format!(".{}/", it.to_ascii_lowercase())))
    };
    let has_none = |top: &PathBuf| {
        let mut inside = WalkBuilder::new(top).standard_filters(false).build();
        inside.all(|entry| entry.is_ok_and(|entry| !has_ending(entry.path())))
    };
    is_plain(start, "*/._-")
        && endings.iter().all(|it| !it.is_empty() && is_plain(it, ""))
        && hidden.iter().all(has_none)
}

/// The globs in a `glob` field, as Claude Code cuts it up.
fn split(globs: &str) -> impl Iterator<Item = &str> {
    let words = globs.split(|c: char| c.is_whitespace() || c == '\u{feff}');
    let parts = words.flat_map(|word| {
        let has_braces = word.contains('{') && word.contains('}');
        word.split(move |c| c == ',' && !has_braces)
    });
    parts.filter(|glob| !glob.is_empty())
}

/// The search's globs as overrides for the walk, since a glob can bring an ignored folder back.
/// Negated globs are left out, so that this walk reaches everything that ripgrep's does.
fn overrides(globs: &str, cwd: &Path) -> Result<Override> {
    let mut builder = OverrideBuilder::new(cwd);
    for glob in split(globs).filter(|glob| !glob.starts_with('!')) {
        builder.add(glob)?;
        // Which folder ripgrep matches from is the client's choice, so the last name alone counts too.
        let name = glob.trim_end_matches('/').rsplit('/').next();
        builder.add(name.unwrap_or(glob)).ok();
    }
    Ok(builder.build()?)
}

/// What may not be read in each folder that ripgrep would enter, whether git ignores it or not.
pub fn hidden_under(
    root: &Path,
    mut walk: WalkBuilder,
    filter: &ReadFilter,
) -> Result<Vec<PathBuf>> {
    let entering = filter.clone();
    let folders = walk
        .hidden(false)
        .git_global(false)
        .filter_entry(move |entry| {
            entry.file_type().is_some_and(|kind| kind.is_dir()) && !entering.hides(entry.path())
        })
        .build();
    let (mut hidden, mut seen) = (Vec::new(), 0);
    // ripgrep would fail on these errors too. Any other might not stop it, so skipping would expose hidden files.
    let is_beyond_ripgrep = |error: &io::Error| {
        matches!(
            error.kind(),
            ErrorKind::NotFound | ErrorKind::PermissionDenied
        )
    };
    for folder in folders {
        let folder = match folder {
            Err(error) if error.io_error().is_none_or(is_beyond_ripgrep) => continue,
            folder => folder?,
        };
        let entries = match folder.path().read_dir() {
            Err(error) if is_beyond_ripgrep(&error) => continue,
            entries => entries.with_context(|| folder.path().display().to_string())?,
        };
        for entry in entries {
            let entry = entry.with_context(|| folder.path().display().to_string())?;
            let (path, kind) = (entry.path(), entry.file_type()?);
            seen += 1;
            // ripgrep follows no symlink that it comes across.
            if !kind.is_symlink() && filter.hides(&path) {
                hidden.push(path);
            }
        }
        ensure!(
            seen <= MAX_ENTRIES,
            "{} holds too many files to check. Search a narrower `path`",
            root.display()
        );
    }
    hidden.sort();
    Ok(hidden)
}

/// What toolgate's own `Grep` would leave out.
#[derive(Clone)]
pub struct ReadFilter {
    pub sandbox: Reader,
    pub withheld: Withheld,
}

impl ReadFilter {
    fn hides(&self, path: &Path) -> bool {
        self.withheld.covers(path) || self.sandbox.judge_for_outsider(path, Access::Read).is_err()
    }
}

/// A glob for the end of `path`, whichever of `starts` ripgrep spells it from.
fn exclusion(path: &Path, starts: &[&Path]) -> String {
    let spellings = starts
        .iter()
        .filter_map(|start| path.strip_prefix(start).ok());
    let shortest = spellings
        .filter(|rest| rest.file_name().is_some())
        .min_by_key(|rest| rest.as_os_str().len());
    let mut glob = String::new();
    for &byte in shortest.unwrap_or(path).as_os_str().as_encoded_bytes() {
        // `?` is any one byte. Spaces and commas would cut the glob in two, and no escape prevents that.
        let is_plain = byte.is_ascii_alphanumeric() || b"/._-".contains(&byte);
        glob.push(if is_plain { byte.into() } else { '?' });
    }
    glob
}
